/* dump_image FILE [WIDTH HEIGHT bilinear|bicubic] writes the decoded image as PGM or PPM. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/common.h"
#include "data/decode.h"
#include "data/resize.h"

static stepc_resize_axis whole_axis(int64_t length, const char *new_length)
{
    int64_t scaled = strtol(new_length, NULL, 10);
    return (stepc_resize_axis){.length = length, .scaled = scaled, .count = scaled};
}

static stepc_status resize(stepc_image *image, char **arguments, stepc_error *err)
{
    stepc_filter filter = strcmp(arguments[2], "bicubic") == 0 ? STEPC_BICUBIC : STEPC_BILINEAR;
    stepc_image resized;
    STEPC_TRY(stepc_resize(image, whole_axis(image->width, arguments[0]),
                           whole_axis(image->height, arguments[1]), filter, &resized, err));
    stepc_image_free(image);
    *image = resized;
    return STEPC_OK;
}

int main(int argc, char **argv)
{
    stepc_error err = {.message = "usage: dump_image FILE [WIDTH HEIGHT bilinear|bicubic]"};
    stepc_image image = {0};
    bool done = (argc == 2 || argc == 5) && stepc_decode_file(argv[1], &image, &err) == STEPC_OK &&
                (argc == 2 || resize(&image, argv + 2, &err) == STEPC_OK);
    if (done) {
        printf("P%d %" PRId64 " %" PRId64 " 255\n", image.channels == 1 ? 5 : 6, image.width,
               image.height);
        fwrite(image.pixels, (size_t)image.channels, (size_t)(image.width * image.height), stdout);
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    stepc_image_free(&image);
    return done ? 0 : 1;
}
