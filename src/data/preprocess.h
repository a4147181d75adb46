/* From a decoded image to what the model sees: crop, resize, flip and normalise. */
#ifndef STEPC_DATA_PREPROCESS_H
#define STEPC_DATA_PREPROCESS_H

#include "data/draws.h"
#include "data/resize.h"

enum {
    STEPC_CHANNELS = 3, /* Models see RGB, and grey as three equal channels. */
    STEPC_MAX_IMAGE_SIZE = 8192
};

#define STEPC_MIN_CROP_PCT 0.01

/* The part that belongs to a trained model. The meanings are timm's. */
typedef struct {
    stepc_extent size;
    double crop_pct; /* The centre crop's share of the shorter side. */
    stepc_filter filter;
    double mean[STEPC_CHANNELS], std[STEPC_CHANNELS]; /* Of levels from 0 to 1. */
} stepc_preprocessing;

typedef enum {
    STEPC_CENTRE_CROP,    /* No randomness. */
    STEPC_PADDED_CROP,    /* For small images: the centre crop, shifted over black, and a flip. */
    STEPC_RESIZED_CROP,   /* For photos: a random part, stretched to size, and a flip. */
    STEPC_DISTORTED_CROP, /* For SimCLR: that, down to a smaller part, and stepc_distort. */
} stepc_augmentation;

/* What published ImageNet models expect. */
stepc_preprocessing stepc_imagenet_preprocessing(void);

/* Writes [height, width, STEPC_CHANNELS] values to `out`. */
stepc_status stepc_preprocess(const stepc_image *image, const stepc_preprocessing *preprocessing,
                              stepc_augmentation augmentation, stepc_draws draws, float *out,
                              stepc_error *err);

#endif
