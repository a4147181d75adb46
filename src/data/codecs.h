/* What decode.c asks of each image format. */
#ifndef STEPC_DATA_CODECS_H
#define STEPC_DATA_CODECS_H

#include <stdbool.h>
#include <stddef.h>

#include "data/image.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
    bool check_only; /* All data must be read, but `image` may be of any size and quality. */

    /* Set by the codec. The caller frees `image`, also after a failure. */
    stepc_image image;   /* As stored, before any turning. */
    stepc_extent extent; /* The stored size. */
    int orientation;     /* EXIF's 1 to 8. Anything else means upright. */
} stepc_decoding;

stepc_status stepc_decode_jpeg(stepc_decoding *job, stepc_error *err);
stepc_status stepc_decode_png(stepc_decoding *job, stepc_error *err);

#endif
