/* What a step was compiled into: as JSON, as a drawing, and with each kernel's time. */
#ifndef STEPC_EXPLAIN_H
#define STEPC_EXPLAIN_H

#include "stepc/step.h"

STEPC_BEGIN_API

/* One JSON object: parameters by optimizer, kernels and what each fused, memory by kind, and custom
 * operations. docs/explain.md lists its keys. Sizes are for `batch`, or if that is 0 for the batch
 * size last run or reserved, else the least. Claims no working memory and leaves outputs valid.
 * On success the caller owns *json; on failure it is NULL. */
stepc_status stepc_step_describe(const stepc_step *step, int64_t batch, char **json,
                                 stepc_error *err);

/* While on, runs time each kernel. A description at their batch size gives each kernel's best time.
 * Switching on, or running at another batch size, forgets earlier times. */
void stepc_step_profile(stepc_step *step, bool on);

/* The layers of the forward pass in Graphviz's DOT. The caller owns *dot, as above. */
stepc_status stepc_step_draw(const stepc_step *step, char **dot, stepc_error *err);

/* Frees the text of stepc_step_describe or stepc_step_draw. */
void stepc_free_string(char *string);

STEPC_END_API

#endif
