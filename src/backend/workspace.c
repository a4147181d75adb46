#include "backend/workspace.h"

#include <inttypes.h>

#include "base/common.h"
#include "runtime/machine.h"
#include "runtime/pages.h"

enum {
    SMALLEST_PAGE = 4096
};

stepc_status stepc_fail_unaddressable(int64_t batch, stepc_error *err)
{
    return stepc_fail(err, STEPC_ERR_MEMORY,
                      "a batch of %" PRId64 " needs more memory than can be addressed; "
                      "use a smaller batch",
                      batch);
}

stepc_status stepc_workspace_reserve(stepc_workspace *workspace, int64_t bytes, int64_t batch,
                                     stepc_error *err)
{
    if (bytes < 0)
        return stepc_fail_unaddressable(batch, err);
    if (workspace->data && bytes <= workspace->bytes)
        return STEPC_OK;

    int64_t available = stepc_machine_available_memory();
    if (bytes - workspace->bytes > available)
        return stepc_fail(err, STEPC_ERR_MEMORY,
                          "a batch of %" PRId64 " needs %.2f GB of working memory, but only "
                          "%.2f GB is available; use a smaller batch",
                          batch, 1e-9 * (double)bytes,
                          1e-9 * ((double)available + (double)workspace->bytes));
    stepc_workspace_free(workspace);
    bytes = bytes > 0 ? bytes : 1;
    char *data = stepc_pages_map((size_t)bytes);
    if (!data)
        return stepc_fail(err, STEPC_ERR_MEMORY,
                          "a batch of %" PRId64 " needs %.2f GB of working memory, which the "
                          "system refused; use a smaller batch",
                          batch, 1e-9 * (double)bytes);
    /* Touched pages count as used when the next step asks what is available. */
    for (int64_t offset = 0; offset < bytes; offset += SMALLEST_PAGE)
        data[offset] = 0;
    *workspace = (stepc_workspace){data, bytes};
    return STEPC_OK;
}

void stepc_workspace_free(stepc_workspace *workspace)
{
    stepc_pages_unmap(workspace->data, (size_t)workspace->bytes);
    *workspace = (stepc_workspace){0};
}
