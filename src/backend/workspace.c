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

static int64_t mebibytes(int64_t bytes)
{
    return (bytes + (1 << 20) - 1) >> 20;
}

stepc_status stepc_workspace_reserve(stepc_workspace *workspace, int64_t bytes, int64_t batch,
                                     stepc_error *err)
{
    if (bytes < 0)
        return stepc_fail_unaddressable(batch, err);
    stepc_budget budget = workspace->budget;
    if (budget.bytes > 0 && bytes > budget.bytes - budget.other_bytes)
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "a batch of %" PRId64 " does not fit a memory budget of %" PRId64
                          " bytes; the smallest that it fits is %" PRId64 "M: %" PRId64
                          " bytes for the batch's arena, and %" PRId64
                          " for the weights, the other state and any accumulated update",
                          batch, budget.bytes, mebibytes(budget.other_bytes + bytes), bytes,
                          budget.other_bytes);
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
    *workspace = (stepc_workspace){data, bytes, budget};
    return STEPC_OK;
}

void stepc_workspace_free(stepc_workspace *workspace)
{
    stepc_pages_unmap(workspace->data, (size_t)workspace->bytes);
    *workspace = (stepc_workspace){.budget = workspace->budget};
}
