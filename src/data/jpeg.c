/* JPEG through libjpeg-turbo, which reports failures by a long jump. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "base/common.h"
#include "data/codecs.h"
#include "data/orientation.h"

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf on_failure;
} jpeg_reader;

static void jump_out(j_common_ptr jpeg)
{
    jpeg_reader *reader = jpeg->client_data;
    longjmp(reader->on_failure, 1);
}

/* libjpeg only warns about lost data and paints it grey. Other warnings cost no pixels. */
static void on_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
        code != JWRN_ADOBE_XFORM && code != JWRN_NOT_SEQUENTIAL && code != JWRN_BOGUS_PROGRESSION)
        jump_out(jpeg);
}

static stepc_status describe_failure(jpeg_reader *reader, stepc_error *err)
{
    if (reader->errors.msg_code == JERR_OUT_OF_MEMORY)
        return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory decoding the JPEG");
    if (reader->errors.msg_code == JWRN_JPEG_EOF)
        return stepc_fail(err, STEPC_ERR_INPUT, "the JPEG is cut short");
    char reason[JMSG_LENGTH_MAX];
    reader->errors.format_message((j_common_ptr)&reader->jpeg, reason);
    return stepc_fail(err, STEPC_ERR_INPUT, "the JPEG cannot be decoded (%s)", reason);
}

static stepc_status find_orientation(j_decompress_ptr jpeg, int *orientation, stepc_error *err)
{
    size_t prefix = sizeof STEPC_EXIF_PREFIX;
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length > prefix && memcmp(marker->data, STEPC_EXIF_PREFIX, prefix) == 0)
            return stepc_read_orientation(marker->data + prefix, marker->data_length - prefix,
                                          orientation, err);
    return STEPC_OK;
}

/* Four-channel files follow Photoshop, which stores 255 for no ink. */
static void cmyk_to_rgb(stepc_image *image)
{
    uint8_t *pixels = image->pixels;
    for (int64_t i = 0; i < image->width * image->height; i++) {
        int key = pixels[4 * i + 3];
        for (int c = 0; c < 3; c++)
            pixels[3 * i + c] = (uint8_t)((pixels[4 * i + c] * key + 127) / 255);
    }
    image->channels = 3;
}

static stepc_status read_jpeg(j_decompress_ptr jpeg, stepc_decoding *job, stepc_error *err)
{
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, job->bytes, job->size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(jpeg, TRUE);
    job->extent = (stepc_extent){jpeg->image_width, jpeg->image_height};
    STEPC_TRY(stepc_check_pixel_limit(job->extent.width, job->extent.height, err));
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return stepc_fail(err, STEPC_ERR_INPUT, "the JPEG has %d channels, not 1, 3 or 4",
                          jpeg->num_components);
    STEPC_TRY(find_orientation(jpeg, &job->orientation, err));

    /* An eighth of the size reads every bit and skips most of the arithmetic. */
    jpeg->scale_num = 1;
    jpeg->scale_denom = job->check_only ? 8 : 1;
    jpeg_start_decompress(jpeg);
    stepc_image *image = &job->image;
    STEPC_TRY(stepc_image_create(image, jpeg->output_width, jpeg->output_height,
                                 jpeg->output_components, err));
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = image->pixels + jpeg->output_scanline * image->width * image->channels;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (jpeg->out_color_space == JCS_CMYK)
        cmyk_to_rgb(image);
    return STEPC_OK;
}

/* Apart from its caller, so that the jump finds no changed local variable. */
static stepc_status read_guarded(jpeg_reader *reader, stepc_decoding *job, stepc_error *err)
{
    if (setjmp(reader->on_failure))
        return describe_failure(reader, err);
    return read_jpeg(&reader->jpeg, job, err);
}

stepc_status stepc_decode_jpeg(stepc_decoding *job, stepc_error *err)
{
    jpeg_reader reader = {0};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.jpeg.client_data = &reader;
    reader.errors.error_exit = jump_out;
    reader.errors.emit_message = on_message;
    stepc_status status = read_guarded(&reader, job, err);
    jpeg_destroy_decompress(&reader.jpeg);
    return status;
}
