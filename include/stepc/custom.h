/* Operations of your own, which a step runs by calling your functions. */
#ifndef STEPC_CUSTOM_H
#define STEPC_CUSTOM_H

#include "stepc/state.h"

STEPC_BEGIN_API

enum {
    STEPC_MAX_CUSTOM_TENSORS = 8 /* Inputs of one operation, and outputs. */
};

typedef struct {
    stepc_dtype dtype;
    stepc_shape shape;
} stepc_tensor_type;

/* The tensors of one call: dense, row-major, in the declared types whatever the step's precision,
 * and valid until the callback returns. Write only to the results, which start as zeros. */
typedef struct {
    const stepc_tensor *inputs, *outputs;
    /* For `gradient` alone, whose results are the second. A tensor that is not differentiable has a
     * gradient whose `data` is NULL. An output that the loss does not use has one of zeros.
     * In float16 all are multiplied by the loss scale and may be infinite, so the callback should
     * be linear in them. */
    const stepc_tensor *output_gradients, *input_gradients;
} stepc_custom_call;

/* A callback that fails returns a status and writes err->message. The step then fails with both,
 * and changes no variable. Callbacks run on the thread that runs the step, and must not use that
 * step or its state. A call whose results nothing needs is dropped. After a numeric failure
 * calls run once more, to find its cause. */
typedef struct {
    const char *name; /* For reports and errors. */
    int input_count, output_count;
    /* Fills `outputs`. Runs when the operation is added to a graph. */
    stepc_status (*shape)(void *context, const stepc_tensor_type *inputs,
                          stepc_tensor_type *outputs, stepc_error *err);
    stepc_status (*forward)(void *context, const stepc_custom_call *call, stepc_error *err);
    /* Without it, a loss that needs this gradient is refused. */
    stepc_status (*gradient)(void *context, const stepc_custom_call *call, stepc_error *err);
    /* Bit i makes input or output i not differentiable. Integers and booleans never are. */
    unsigned constant_inputs, constant_outputs;
    void *context; /* Must outlive the graph and every step compiled from it. */
} stepc_custom_op;

/* Adds one call to the graph, and fills `outputs`, with NULL after a failure. Copies `op`. */
void stepc_custom(stepc_graph *g, const stepc_custom_op *op, stepc_value *const *inputs,
                  stepc_value **outputs);

STEPC_END_API

#endif
