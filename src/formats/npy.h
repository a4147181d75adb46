/* Writes a matrix of float32 in NumPy's .npy format, row by row. */
#ifndef STEPC_FORMATS_NPY_H
#define STEPC_FORMATS_NPY_H

#include <stdint.h>

#include "base/files.h"

/* Opens `file` and writes the header. Write the values to its stream, and then commit it. Refuses
 * to replace a file with any other kind of content. */
stepc_status stepc_npy_open(stepc_atomic_file *file, const char *path, int64_t rows,
                            int64_t columns, stepc_error *err);

#endif
