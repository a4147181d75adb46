/* Built-in image classifiers, with timm's names, variable names, order and initialisation. */
#ifndef STEPC_MODELS_H
#define STEPC_MODELS_H

#include "stepc/graph.h"

STEPC_BEGIN_API

/* The layer names suit stepc_load_options, which adapts weights made for other data. */
typedef struct {
    const char *name;
    const char *stem; /* The first convolution: "conv1" stands for "conv1.weight". */
    const char *head; /* The classifier: "fc" stands for "fc.weight" and "fc.bias". */
    int64_t features; /* The width of the pooled features, which all other layers compute. */
} stepc_model_info;

/* The results are static. stepc_model_at returns NULL past the end. */
size_t stepc_model_count(void);
const stepc_model_info *stepc_model_at(size_t index);

/* For an unknown name, returns NULL with a STEPC_ERR_INPUT that lists the known ones. */
const stepc_model_info *stepc_model_find(const char *name, stepc_error *err);

typedef struct {
    int64_t classes;     /* 0 builds no classifier and gives the pooled features. */
    bool training;       /* Batch statistics and random masks. Variables are the same either way. */
    double drop;         /* The dropout rate before the classifier. */
    double drop_path;    /* The rate of the last residual block. It rises evenly from 0. */
    bool no_layer_scale; /* Leaves out ConvNeXt's "gamma". Other models have none. */
} stepc_model_options;

/* Float32 images [B, C, H, W], with any number of channels -> logits [B, classes]. */
stepc_value *stepc_model(stepc_graph *g, const char *name, stepc_value *images,
                         stepc_model_options options);

STEPC_END_API

#endif
