/* Runs a classifier over a data set, to score it or to label images. */
#ifndef STEPC_TRAIN_INFERENCE_H
#define STEPC_TRAIN_INFERENCE_H

#include <signal.h>

#include "train/classifier.h"

/* Starts a classifier from the run that is the first operand, and completes `settings`. Free it
 * after a failure too. */
stepc_status stepc_inference_open(stepc_classifier *classifier, stepc_settings *settings,
                                  stepc_error *err);

/* Compiles it, for a data set of this size. */
stepc_status stepc_inference_prepare(stepc_classifier *classifier, int64_t samples,
                                     stepc_error *err);

/* `features` are NULL without --embeddings. */
typedef void stepc_visitor(void *context, const stepc_sample *sample,
                           const double *log_probabilities, const float *features);

typedef struct {
    const char *label;                 /* Of the progress bar. NULL shows none. */
    const volatile sig_atomic_t *stop; /* Ends the pass early when set. May be NULL. */
    stepc_visitor *visit;
    void *context;
} stepc_pass;

/* Visits the samples in order. */
stepc_status stepc_infer(stepc_classifier *classifier, const stepc_dataset *set,
                         const stepc_pass *pass, stepc_error *err);

typedef struct {
    int64_t samples;
    double loss; /* Cross-entropy without smoothing. */
    double accuracy;
} stepc_score;

/* A pass that `stop` cuts short scores no samples. */
stepc_status stepc_evaluate(stepc_classifier *classifier, const stepc_dataset *set,
                            const volatile sig_atomic_t *stop, stepc_score *score,
                            stepc_error *err);

#endif
