#include "formats/npy.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#include "base/common.h"

#define MAGIC "\x93NUMPY"

/* The values start after HEADER_BYTES, a multiple of 64 as the format asks. */
enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    HEADER_BYTES = 128,
    TEXT_BYTES = HEADER_BYTES - MAGIC_BYTES - 4
};

static bool may_replace(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0 || (S_ISREG(info.st_mode) && info.st_size == 0))
        return true;
    FILE *stream = S_ISREG(info.st_mode) ? fopen(path, "rbe") : NULL;
    if (!stream)
        return false;
    char start[MAGIC_BYTES];
    bool is_npy =
        fread(start, sizeof start, 1, stream) == 1 && memcmp(start, MAGIC, sizeof start) == 0;
    fclose(stream);
    return is_npy;
}

stepc_status stepc_npy_open(stepc_atomic_file *file, const char *path, int64_t rows,
                            int64_t columns, stepc_error *err)
{
    if (!may_replace(path))
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "%s exists and is no .npy file, so stepc will not replace it", path);
    STEPC_TRY(stepc_atomic_open(file, path, err));
    char text[TEXT_BYTES];
    snprintf(text, sizeof text,
             "{'descr': '<f4', 'fortran_order': False, 'shape': (%" PRId64 ", %" PRId64 ")}", rows,
             columns);
    /* Version 1.0, and the text's length in two bytes. */
    fprintf(file->stream, "%s%c%c%c%c%-*s\n", MAGIC, 1, 0, TEXT_BYTES, 0, TEXT_BYTES - 1, text);
    return STEPC_OK;
}
