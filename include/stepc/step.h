/* Compiles a graph, with its gradients and its optimizer, into a step that runs at any batch size.
 *
 * Fill option structs with designated initialisers: zero is always the default, and later
 * releases add fields, which keeps programs working once they are compiled again. */
#ifndef STEPC_STEP_H
#define STEPC_STEP_H

#include "stepc/state.h"

STEPC_BEGIN_API

typedef struct stepc_step stepc_step;

typedef struct {
    const char *name;
    stepc_value *parameter;
    stepc_value *gradient;
} stepc_trainable;

/* An optimizer is a function that adds the update to a graph: it declares its own variables and
 * calls stepc_assign. It runs once, inside stepc_compile, on a graph of the compiler's own, so it
 * may use only the values in `trainables` and those that it builds. optim.h has the usual ones. */
typedef struct {
    void (*build)(stepc_graph *graph, const stepc_trainable *trainables, size_t count,
                  const void *config);
    const void *config; /* Read only during stepc_compile. */
} stepc_optimizer;

typedef struct {
    /* The float32 scalar to minimise, readable as the output "loss". Without it the step only
     * runs the graph forward. A loss that is not finite fails the step and changes no variable.
     * As in PyTorch, gradients are not checked: a NaN among them shows in the next loss. */
    stepc_value *loss;
    stepc_optimizer optimizer; /* Required with `loss`. */
    /* "cpu" (the default), or "reference": a slow interpreter that computes in float64 and rounds
     * only when it stores a variable or an output. Its integers are exact up to 2^53. */
    const char *device;
    int threads; /* 0 uses the cores that this process may. The results do not depend on it. */
    bool allow_unused; /* Parameters that the loss does not reach are left alone, not refused. */
} stepc_step_options;

/* Whether a gradient of `loss` reaches each of `values`, decided from the graph alone. */
stepc_status stepc_find_reached(const stepc_graph *graph, const stepc_value *loss,
                                stepc_value *const *values, size_t count, bool *reached,
                                stepc_error *err);

/* On success the caller owns *step; on failure it is NULL. The step borrows `state` for life and
 * `graph` only for this call. `options` may be NULL. The CPU device runs $CC (else cc) unless the
 * folder $STEPC_CACHE (else stepc in the user's cache folder) already holds the result. */
stepc_status stepc_compile(const stepc_graph *graph, stepc_state *state,
                           const stepc_step_options *options, stepc_step **step, stepc_error *err);

void stepc_step_free(stepc_step *step);

/* Claims the memory for a batch size now, so that a batch too large fails before any work is done.
 * stepc_step_run does this when it needs to. Never recompiles. */
stepc_status stepc_step_reserve(stepc_step *step, int64_t batch, stepc_error *err);

/* Gives that memory back, with the outputs, until the next run or reservation. */
void stepc_step_release_memory(stepc_step *step);

/* Runs one step. `inputs` holds one pointer for each stepc_input of the graph, in order. A step
 * that fails changes no variable. */
stepc_status stepc_step_run(stepc_step *step, int64_t batch, const void *const *inputs,
                            size_t input_count, stepc_error *err);

/* An output of the last run, dense and row-major, valid until the next run or reservation. NULL if
 * there is no such output or that run failed. */
const void *stepc_step_output(const stepc_step *step, const char *name);

/* The loss of the last run; NaN if there is none. */
double stepc_step_loss(const stepc_step *step);

typedef struct {
    const char *instruction_set; /* "avx512", "avx2", "neon", "baseline" or "reference". */
    int threads;
    int64_t kernels;       /* Launched in each step. */
    int64_t minimum_batch; /* Above 1 when a layer cannot train on fewer samples. */
    int64_t steps;         /* Runs that succeeded. */
    double compile_seconds;
    bool from_cache; /* The C compiler did not have to build anything. */
    /* At the batch size last run or reserved: */
    int64_t arena_bytes; /* Working memory, without the state. */
    double flops;        /* Of the matrix products and direct convolutions in one step. */
} stepc_report;

/* Owned by the step, which keeps it current. */
const stepc_report *stepc_step_report(const stepc_step *step);

STEPC_END_API

#endif
