#include "data/distort.h"

#include <math.h>
#include <stdbool.h>

#include "base/common.h"
#include "data/resize.h"

#define JITTER_CHANCE 0.8
#define GREY_CHANCE 0.2
#define BLUR_CHANCE 0.5
/* Half of SimCLR's strength for ImageNet, which is what it uses for small images. */
#define MAX_FACTOR_CHANGE 0.4
#define MAX_HUE_TURNS 0.1
/* As shares of the image's side, so that a small image keeps its detail. */
#define MIN_BLUR (0.1 / 224)
#define MAX_BLUR (2.0 / 224)
/* In pixels. A narrower blur moves no level by more than one. */
#define MIN_VISIBLE_BLUR 0.25

enum {
    BRIGHTNESS,
    CONTRAST,
    SATURATION,
    HUE,
    JITTER_COUNT
};

enum {
    RGB = 3,
    LEVELS = 256,
    FRACTION_BITS = 14,
    ONE = 1 << FRACTION_BITS
};

/* In fixed point. Row c makes channel c. */
typedef struct {
    int32_t at[RGB][RGB];
} channel_mix;

static bool happens(stepc_draws *draws, double chance)
{
    return stepc_draw_real(draws, 0, 1) < chance;
}

static uint8_t to_level(int32_t fixed)
{
    int32_t level = fixed < 0 ? 0 : (fixed + ONE / 2) >> FRACTION_BITS;
    return (uint8_t)(level < LEVELS ? level : LEVELS - 1);
}

static int64_t value_count(const stepc_image *image)
{
    return image->width * image->height * image->channels;
}

static void scale_levels_about(stepc_image *image, double centre, double factor)
{
    uint8_t table[LEVELS];
    for (int level = 0; level < LEVELS; level++)
        table[level] = to_level((int32_t)(ONE * (centre + factor * (level - centre))));
    for (uint8_t *value = image->pixels, *end = value + value_count(image); value < end; value++)
        *value = table[*value];
}

static double mean_grey(const stepc_image *image)
{
    double mean = 0;
    for (int c = 0; c < image->channels; c++) {
        int64_t sum = 0;
        for (int64_t i = c; i < value_count(image); i += image->channels)
            sum += image->pixels[i];
        mean += (image->channels == RGB ? stepc_luma[c] : 1) * (double)sum;
    }
    return mean / (double)(image->width * image->height);
}

/* Every mix here leaves grey as it is. */
static void mix_channels(stepc_image *image, channel_mix mix)
{
    if (image->channels != RGB)
        return;
    for (uint8_t *pixel = image->pixels, *end = pixel + value_count(image); pixel < end;
         pixel += RGB) {
        int32_t red = pixel[0], green = pixel[1], blue = pixel[2];
#pragma GCC unroll 3
        for (int c = 0; c < RGB; c++)
            pixel[c] = to_level(mix.at[c][0] * red + mix.at[c][1] * green + mix.at[c][2] * blue);
    }
}

static channel_mix saturation(double factor)
{
    channel_mix mix;
    for (int c = 0; c < RGB; c++)
        for (int from = 0; from < RGB; from++)
            mix.at[c][from] =
                (int32_t)lrint(ONE * ((1 - factor) * stepc_luma[from] + (c == from ? factor : 0)));
    return mix;
}

/* Turns the colour cube about its grey diagonal. */
static channel_mix hue_rotation(double turns)
{
    channel_mix mix;
    for (int c = 0; c < RGB; c++)
        for (int from = 0; from < RGB; from++) {
            double angle = 2 * M_PI * (turns + (double)(from - c) / RGB);
            mix.at[c][from] = (int32_t)lrint(ONE * (1 + 2 * cos(angle)) / RGB);
        }
    return mix;
}

static void jitter(stepc_image *image, stepc_draws *draws)
{
    int64_t order[JITTER_COUNT];
    stepc_draw_permutation(draws, order, JITTER_COUNT);
    for (int i = 0; i < JITTER_COUNT; i++) {
        double amount = stepc_draw_real(draws, -1, 1);
        double factor = 1 + MAX_FACTOR_CHANGE * amount;
        if (order[i] == BRIGHTNESS)
            scale_levels_about(image, 0, factor);
        else if (order[i] == CONTRAST)
            scale_levels_about(image, mean_grey(image), factor);
        else if (order[i] == SATURATION)
            mix_channels(image, saturation(factor));
        else
            mix_channels(image, hue_rotation(MAX_HUE_TURNS * amount));
    }
}

stepc_status stepc_distort(stepc_image *image, stepc_draws *draws, stepc_error *err)
{
    if (happens(draws, JITTER_CHANCE))
        jitter(image, draws);
    if (happens(draws, GREY_CHANCE))
        mix_channels(image, saturation(0));
    double side = fmin((double)image->width, (double)image->height);
    double deviation = side * stepc_draw_real(draws, MIN_BLUR, MAX_BLUR);
    if (!happens(draws, BLUR_CHANCE) || deviation < MIN_VISIBLE_BLUR)
        return STEPC_OK;
    stepc_image blurred;
    STEPC_TRY(stepc_blur(image, deviation, &blurred, err));
    stepc_image_free(image);
    *image = blurred;
    return STEPC_OK;
}
