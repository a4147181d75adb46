/* The model's own variables among all that training keeps, and their moving averages. */
#ifndef STEPC_TRAIN_AVERAGES_H
#define STEPC_TRAIN_AVERAGES_H

#include "train/classifier.h"

/* A state that borrows the memory of the model's variables; with `averaged`, that of their moving
 * averages where they have one. Free *view after a failure too. */
stepc_status stepc_view_model(const stepc_classifier *classifier, bool averaged, stepc_state **view,
                              stepc_error *err);

/* Exchanges the values of each variable and its average, so that steps see the other. */
void stepc_swap_averages(stepc_classifier *classifier);

#endif
