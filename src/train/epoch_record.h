/* What one epoch measured, as a line of the log and a row of metrics.jsonl. */
#ifndef STEPC_TRAIN_EPOCH_RECORD_H
#define STEPC_TRAIN_EPOCH_RECORD_H

#include "train/training.h"

typedef struct {
    double sum, weight;
} stepc_average;

/* Leaves out a value that is not finite, as a skipped step may give. */
void stepc_average_add(stepc_average *average, double value, double weight);

/* NaN without any value. */
double stepc_average_value(stepc_average average);

/* Start from {0}. */
typedef struct {
    int64_t samples, updates;
    double seconds;
    stepc_average loss, contrastive_accuracy, gradient_norm;
    stepc_score score, ema_score;
} stepc_epoch_record;

/* `seconds` are those since the first step. NULL without memory. */
json_t *stepc_epoch_to_json(const stepc_epoch_record *epoch, const stepc_training *job,
                            const stepc_training_result *result, double seconds);

void stepc_epoch_describe(const stepc_epoch_record *epoch, const stepc_training *job,
                          stepc_text *line);

#endif
