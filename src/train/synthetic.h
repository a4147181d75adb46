/* The training step that the flags describe, on no data set. */
#ifndef STEPC_TRAIN_SYNTHETIC_H
#define STEPC_TRAIN_SYNTHETIC_H

#include "train/classifier.h"

/* Compiles `classifier->training`, claims its memory and fills the batch with random samples, so
 * that stepc_classifier_train can run. Completes `settings`, and borrows them for life. Free the
 * classifier after a failure too. */
stepc_status stepc_synthetic_prepare(stepc_classifier *classifier, stepc_settings *settings,
                                     stepc_error *err);

#endif
