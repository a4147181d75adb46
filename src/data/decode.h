/* Image files, recognised by their content. Errors name the file. */
#ifndef STEPC_DATA_DECODE_H
#define STEPC_DATA_DECODE_H

#include <stdbool.h>

#include "data/image.h"

/* True when the name or the first bytes are those of an image, in a format that stepc reads or
 * not. Such a file must decode, or be reported. */
bool stepc_looks_like_image(const char *path);

/* Gives 8-bit grey or RGB, upright, with transparency over white. Free the image on success. */
stepc_status stepc_decode_file(const char *path, stepc_image *image, stepc_error *err);

/* Fails when stepc_decode_file would, but does less work. Gives the upright size. */
stepc_status stepc_check_file(const char *path, stepc_extent *size, stepc_error *err);

#endif
