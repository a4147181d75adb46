/* Made-up images for the examples: noisy stripes, whose direction and spacing tell the class. */
#ifndef SYNTHETIC_H
#define SYNTHETIC_H

#include <math.h>
#include <stdint.h>

#define CLASSES 4
#define CHANNELS 3
#define SIDE 32
#define IMAGE_FLOATS (CHANNELS * SIDE * SIDE)
#define IMAGES STEPC_SHAPE(STEPC_BATCH, CHANNELS, SIDE, SIDE)

/* From -1 to 1. */
static inline float noise(void)
{
    static uint32_t state = 1;
    state = state * 1664525U + 1013904223U;
    return (float)(state >> 8) / (1 << 23) - 1;
}

static inline void draw_stripes(float *image, float across, float down)
{
    for (int i = 0; i < IMAGE_FLOATS; i++) {
        int row = i / SIDE % SIDE, column = i % SIDE;
        image[i] = sinf(across * (float)column + down * (float)row) + noise() / 2;
    }
}

static inline void draw_batch(float *images, int64_t *labels, int count)
{
    for (int i = 0; i < count; i++) {
        labels[i] = i % CLASSES;
        float frequency = labels[i] < 2 ? 0.4F : 1.6F;
        draw_stripes(images + i * IMAGE_FLOATS, i % 2 ? frequency : 0, i % 2 ? 0 : frequency);
    }
}

#endif
