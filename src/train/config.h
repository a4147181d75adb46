/* config.json: all that is needed, beside the weights, to use a trained model. */
#ifndef STEPC_TRAIN_CONFIG_H
#define STEPC_TRAIN_CONFIG_H

#include <jansson.h>

#include "data/names.h"
#include "data/preprocess.h"
#include "stepc/models.h"

/* Prints 0.485 as it was typed. */
#define STEPC_JSON_DIGITS JSON_REAL_PRECISION(15)

/* Start from {0}, and free the class names. */
typedef struct {
    const stepc_model_info *model;
    stepc_names classes; /* One for each output. */
    stepc_preprocessing preprocessing;
} stepc_config;

/* `flags` is borrowed, and stored for the record. */
stepc_status stepc_config_write(const stepc_config *config, json_t *flags, const char *path,
                                stepc_error *err);
stepc_status stepc_config_read(const char *path, stepc_config *config, stepc_error *err);

/* Whether stepc wrote the file, even if this release cannot read it. */
bool stepc_config_is_ours(const char *path);

/* The keys are those of timm's create_transform. NULL without memory. */
json_t *stepc_preprocessing_to_json(const stepc_preprocessing *preprocessing);
stepc_status stepc_preprocessing_from_json(json_t *json, stepc_preprocessing *preprocessing,
                                           stepc_error *err);

#endif
