#include "data/decode.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/common.h"
#include "base/files.h"
#include "data/codecs.h"
#include "data/orientation.h"

enum {
    SIGNATURE_BYTES = 16,
    MAX_FILE_GIB = 2
};

typedef struct {
    const char *name;
    const char *signature; /* '?' matches any byte. */
    size_t length;
    stepc_status (*decode)(stepc_decoding *job, stepc_error *err); /* NULL: refused by name. */
} image_format;

#define SIGNATURE(bytes) bytes, sizeof(bytes) - 1

static const image_format formats[] = {
    {"JPEG", SIGNATURE("\xFF\xD8\xFF"), stepc_decode_jpeg},
    {"PNG", SIGNATURE("\x89PNG\r\n\x1A\n"), stepc_decode_png},
    {"WebP", SIGNATURE("RIFF????WEBP"), NULL},
    {"TIFF", SIGNATURE("II*\0"), NULL},
    {"TIFF", SIGNATURE("MM\0*"), NULL},
    {"BMP", SIGNATURE("BM????\0\0\0\0"), NULL},
    {"GIF", SIGNATURE("GIF8?a"), NULL},
    {"AVIF", SIGNATURE("????ftypavi"), NULL},
    {"HEIF", SIGNATURE("????ftyphei"), NULL},
    {"HEIF", SIGNATURE("????ftypmif1"), NULL},
    {"JPEG 2000", SIGNATURE("\0\0\0\x0CjP  "), NULL},
    {"JPEG XL", SIGNATURE("\0\0\0\x0CJXL "), NULL},
};

static const char *const image_extensions[] = {
    "jpg",  "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif", "avif",
    "heic", "heif", "jp2", "jxl",  "pbm", "pgm",  "ppm", "pnm",  "tga", "psd", "exr",
    "dcm",  "dng",  "cr2", "cr3",  "nef", "arw",  "raf", "orf",  "rw2",
};

static const image_format *recognise(const uint8_t *bytes, size_t size)
{
    for (const image_format *format = formats; format < formats + STEPC_COUNT(formats); format++) {
        const uint8_t *signature = (const uint8_t *)format->signature;
        size_t i = 0;
        while (i < format->length && i < size && (signature[i] == '?' || signature[i] == bytes[i]))
            i++;
        if (i == format->length)
            return format;
    }
    return NULL;
}

bool stepc_looks_like_image(const char *path)
{
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < STEPC_COUNT(image_extensions); i++)
        if (strcasecmp(dot + 1, image_extensions[i]) == 0)
            return true;

    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return true; /* It may be one, and decoding will say why it cannot be read. */
    uint8_t head[SIGNATURE_BYTES];
    size_t size = fread(head, 1, sizeof head, file);
    fclose(file);
    return recognise(head, size) != NULL;
}

static stepc_status decode_bytes(stepc_decoding *job, stepc_error *err)
{
    const image_format *format = recognise(job->bytes, job->size);
    if (job->size == 0)
        return stepc_fail(err, STEPC_ERR_INPUT, "the file is empty");
    if (!format)
        return stepc_fail(err, STEPC_ERR_INPUT, "the file is not a JPEG or PNG image");
    if (!format->decode)
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "%s images are not supported; convert it to JPEG or PNG", format->name);
    STEPC_TRY(format->decode(job, err));
    return job->check_only ? STEPC_OK : stepc_turn_upright(&job->image, job->orientation, err);
}

static stepc_status decode_path(const char *path, stepc_decoding *job, stepc_error *err)
{
    struct stat info;
    if (stat(path, &info) == 0 && info.st_size > (int64_t)MAX_FILE_GIB << 30)
        return stepc_fail(err, STEPC_ERR_INPUT, "%s: the file is over the limit of %d GiB", path,
                          MAX_FILE_GIB);
    char *bytes;
    STEPC_TRY(stepc_read_file(path, &bytes, &job->size, err));
    job->bytes = (const uint8_t *)bytes;
    stepc_error cause;
    stepc_status status = decode_bytes(job, &cause);
    free(bytes);
    if (status == STEPC_OK)
        return STEPC_OK;
    stepc_image_free(&job->image);
    return stepc_fail(err, status, "%s: %s", path, cause.message);
}

stepc_status stepc_decode_file(const char *path, stepc_image *image, stepc_error *err)
{
    stepc_decoding job = {0};
    stepc_status status = decode_path(path, &job, err);
    *image = job.image;
    return status;
}

stepc_status stepc_check_file(const char *path, stepc_extent *size, stepc_error *err)
{
    stepc_decoding job = {.check_only = true};
    STEPC_TRY(decode_path(path, &job, err));
    stepc_image_free(&job.image);
    *size = stepc_upright_extent(job.extent, job.orientation);
    return STEPC_OK;
}
