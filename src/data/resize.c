/* Two passes, across and then down, with the values rounded to bytes after each as Pillow does.
 * When shrinking, the filter widens with the scale, so that every source pixel counts. */
#include "data/resize.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/common.h"

/* Loops over rows go in blocks of a fixed size, which compilers turn into vector code. */
enum {
    BLOCK = 16
};

/* One pixel's channels. The lanes beyond them hold the next pixel and are thrown away. */
typedef float lanes __attribute__((vector_size(4 * sizeof(float))));

/* The source pixels that make one output pixel. */
typedef struct {
    int64_t first, count;
    const float *weights;
} footprint;

typedef struct {
    footprint *footprints;
    float *weights;
    int64_t count;
    int64_t start, length; /* The source pixels in use. Footprints count from `start`. */
} axis_plan;

/* Weights by distance. Both `reach` and the distances count in units of `width` source pixels. */
typedef struct {
    double (*weight)(double distance);
    double reach, width;
} kernel;

static double triangle(double x)
{
    return x < 1 ? 1 - x : 0;
}

/* Keys' cubic with a = -0.5. */
static double cubic(double x)
{
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static double gaussian(double x)
{
    return exp(-x * x / 2);
}

static bool plan_axis(stepc_resize_axis axis, kernel filter, axis_plan *plan)
{
    double scale = (double)axis.length / (double)axis.scaled;
    double stretch = filter.width * fmax(scale, 1);
    double reach = filter.reach * stretch;
    int64_t most = 2 * (int64_t)ceil(reach) + 1;
    plan->count = axis.count;
    plan->footprints = calloc((size_t)axis.count, sizeof *plan->footprints);
    plan->weights = calloc((size_t)(axis.count * most), sizeof *plan->weights);
    if (!plan->footprints || !plan->weights)
        return false;

    for (int64_t i = 0; i < axis.count; i++) {
        double centre = ((double)(axis.first + i) + 0.5) * scale;
        int64_t low = (int64_t)fmax(centre - reach + 0.5, 0);
        int64_t high = (int64_t)fmin(centre + reach + 0.5, (double)axis.length);
        float *weights = plan->weights + i * most;
        double total = 0;
        for (int64_t j = low; j < high; j++) {
            weights[j - low] = (float)filter.weight(fabs((double)j + 0.5 - centre) / stretch);
            total += weights[j - low];
        }
        for (int64_t j = 0; j < high - low; j++)
            weights[j] = (float)(weights[j] / total);
        if (i == 0)
            plan->start = axis.start + low;
        plan->length = axis.start + high - plan->start;
        plan->footprints[i] = (footprint){axis.start + low - plan->start, high - low, weights};
    }
    return true;
}

static void free_plan(axis_plan *plan)
{
    free(plan->footprints);
    free(plan->weights);
}

static void widen(const uint8_t *restrict in, float *restrict out, int64_t count)
{
    int64_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            out[i + j] = in[i + j];
    for (; i < count; i++)
        out[i] = in[i];
}

static uint8_t to_byte(float value)
{
    /* No filter overshoots beyond 16 bits, where every CPU has a vector minimum and maximum. */
    int16_t level = (int16_t)(value + 0.5F);
    level = (int16_t)(level < 0 ? 0 : level);
    return (uint8_t)(level > 255 ? 255 : level);
}

static void narrow(const float *restrict in, uint8_t *restrict out, int64_t count)
{
    int64_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            out[i + j] = to_byte(in[i + j]);
    for (; i < count; i++)
        out[i] = to_byte(in[i]);
}

static void add_scaled(const uint8_t *restrict in, float weight, float *restrict sums,
                       int64_t count)
{
    int64_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            sums[i + j] += weight * (float)in[i + j];
    for (; i < count; i++)
        sums[i] += weight * (float)in[i];
}

static void filter_row(const axis_plan *plan, int channels, const float *in, float *out)
{
    for (int64_t i = 0; i < plan->count; i++) {
        footprint taps = plan->footprints[i];
        const float *next = in + taps.first * channels;
        lanes sum = {0};
        for (int64_t j = 0; j < taps.count; j++, next += channels) {
            lanes pixel;
            memcpy(&pixel, next, sizeof pixel);
            sum += pixel * taps.weights[j];
        }
        memcpy(out + i * channels, &sum, sizeof sum);
    }
}

static bool resample(const stepc_image *source, const axis_plan *x, const axis_plan *y,
                     stepc_image *result)
{
    int channels = source->channels;
    int64_t row = x->count * channels;
    float *wide = calloc((size_t)(x->length * channels) + sizeof(lanes), sizeof *wide);
    float *sums = calloc((size_t)row + sizeof(lanes), sizeof *sums);
    uint8_t *between = calloc((size_t)y->length, (size_t)row);
    bool allocated = wide && sums && between;

    for (int64_t i = 0; allocated && i < y->length; i++) {
        int64_t offset = ((y->start + i) * source->width + x->start) * channels;
        widen(source->pixels + offset, wide, x->length * channels);
        filter_row(x, channels, wide, sums);
        narrow(sums, between + i * row, row);
    }
    for (int64_t i = 0; allocated && i < y->count; i++) {
        footprint taps = y->footprints[i];
        memset(sums, 0, (size_t)row * sizeof *sums);
        for (int64_t j = 0; j < taps.count; j++)
            add_scaled(between + (taps.first + j) * row, taps.weights[j], sums, row);
        narrow(sums, result->pixels + i * row, row);
    }
    free(wide);
    free(sums);
    free(between);
    return allocated;
}

static stepc_status apply(const stepc_image *source, stepc_resize_axis x, stepc_resize_axis y,
                          kernel filter, stepc_image *result, stepc_error *err)
{
    STEPC_TRY(stepc_image_create(result, x.count, y.count, source->channels, err));
    axis_plan across = {0};
    axis_plan down = {0};
    bool done = plan_axis(x, filter, &across) && plan_axis(y, filter, &down) &&
                resample(source, &across, &down, result);
    free_plan(&across);
    free_plan(&down);
    if (done)
        return STEPC_OK;
    stepc_image_free(result);
    return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory resizing an image");
}

stepc_status stepc_resize(const stepc_image *source, stepc_resize_axis x, stepc_resize_axis y,
                          stepc_filter filter, stepc_image *result, stepc_error *err)
{
    kernel chosen = filter == STEPC_BICUBIC ? (kernel){cubic, 2, 1} : (kernel){triangle, 1, 1};
    return apply(source, x, y, chosen, result, err);
}

static stepc_resize_axis whole(int64_t length)
{
    return (stepc_resize_axis){0, length, length, 0, length};
}

stepc_status stepc_blur(const stepc_image *source, double deviation, stepc_image *result,
                        stepc_error *err)
{
    kernel bell = {gaussian, (ceil(3 * deviation) + 0.5) / deviation, deviation};
    return apply(source, whole(source->width), whole(source->height), bell, result, err);
}
