#include "data/preprocess.h"

#include <math.h>
#include <stdbool.h>

#include "base/common.h"
#include "data/distort.h"

/* A random crop keeps at least this share of the area. Long ImageNet runs go down to 0.08, which
 * slows the short runs that are the usual job here. */
#define MIN_CROP_AREA 0.35
#define MIN_DISTORTED_CROP_AREA 0.2
#define MAX_CROP_ASPECT (4.0 / 3.0)

enum {
    CROP_ATTEMPTS = 10,
    SHIFT_DIVISOR = 8 /* A padded crop moves by up to 4 pixels in 32. */
};

typedef struct {
    stepc_resize_axis x, y;
    stepc_filter filter;
    int64_t shift_x, shift_y;
    bool flip;
} image_view;

stepc_preprocessing stepc_imagenet_preprocessing(void)
{
    return (stepc_preprocessing){.size = {224, 224},
                                 .crop_pct = 0.875,
                                 .filter = STEPC_BICUBIC,
                                 .mean = {0.485, 0.456, 0.406},
                                 .std = {0.229, 0.224, 0.225}};
}

/* Halves round to even, as in torchvision's centre crop. */
static stepc_resize_axis centred(int64_t length, int64_t scaled, int64_t count)
{
    return (stepc_resize_axis){0, length, scaled, lrint((double)(scaled - count) / 2), count};
}

/* Scales the image until it just covers size / crop_pct, and keeps the middle. */
static image_view centre_view(const stepc_image *image, const stepc_preprocessing *preprocessing)
{
    stepc_extent size = preprocessing->size;
    int64_t width = (int64_t)((double)size.width / preprocessing->crop_pct);
    int64_t height = (int64_t)((double)size.height / preprocessing->crop_pct);
    if (image->width * height > image->height * width)
        width = image->width * height / image->height;
    else
        height = image->height * width / image->width;
    return (image_view){.x = centred(image->width, width, size.width),
                        .y = centred(image->height, height, size.height),
                        .filter = preprocessing->filter};
}

static image_view box_view(stepc_extent corner, stepc_extent box, stepc_extent size)
{
    return (image_view){.x = {corner.width, box.width, size.width, 0, size.width},
                        .y = {corner.height, box.height, size.height, 0, size.height}};
}

/* timm's RandomResizedCropAndInterpolation. */
static image_view random_box_view(const stepc_image *image, stepc_extent size, double min_area,
                                  stepc_draws *draws)
{
    double width = (double)image->width;
    double height = (double)image->height;
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double area = width * height * stepc_draw_real(draws, min_area, 1);
        double aspect = pow(MAX_CROP_ASPECT, stepc_draw_real(draws, -1, 1));
        stepc_extent box = {lrint(sqrt(area * aspect)), lrint(sqrt(area / aspect))};
        if (box.width < 1 || box.width > image->width || box.height < 1 ||
            box.height > image->height)
            continue;
        int64_t left = stepc_draw_index(draws, image->width - box.width + 1);
        int64_t top = stepc_draw_index(draws, image->height - box.height + 1);
        return box_view((stepc_extent){left, top}, box, size);
    }
    /* A very long image: take its middle. */
    stepc_extent box = {lrint(fmin(width, height * MAX_CROP_ASPECT)),
                        lrint(fmin(height, width * MAX_CROP_ASPECT))};
    stepc_extent corner = {(image->width - box.width) / 2, (image->height - box.height) / 2};
    return box_view(corner, box, size);
}

static int64_t random_shift(int64_t size, stepc_draws *draws)
{
    int64_t most = size / SHIFT_DIVISOR;
    return stepc_draw_index(draws, 2 * most + 1) - most;
}

static image_view choose_view(const stepc_image *image, const stepc_preprocessing *preprocessing,
                              stepc_augmentation augmentation, stepc_draws *draws)
{
    image_view view = centre_view(image, preprocessing);
    if (augmentation == STEPC_RESIZED_CROP || augmentation == STEPC_DISTORTED_CROP) {
        double min_area =
            augmentation == STEPC_RESIZED_CROP ? MIN_CROP_AREA : MIN_DISTORTED_CROP_AREA;
        view = random_box_view(image, preprocessing->size, min_area, draws);
        view.filter = stepc_draw_index(draws, 2) ? STEPC_BICUBIC : STEPC_BILINEAR;
    } else if (augmentation == STEPC_PADDED_CROP) {
        view.shift_x = random_shift(preprocessing->size.width, draws);
        view.shift_y = random_shift(preprocessing->size.height, draws);
    }
    view.flip = augmentation != STEPC_CENTRE_CROP && stepc_draw_index(draws, 2);
    return view;
}

static void normalise(const stepc_image *image, const image_view *view,
                      const stepc_preprocessing *preprocessing, float *out)
{
    static const uint8_t black[STEPC_CHANNELS] = {0};
    float scale[STEPC_CHANNELS];
    float offset[STEPC_CHANNELS];
    for (int c = 0; c < STEPC_CHANNELS; c++) {
        scale[c] = (float)(1 / (255 * preprocessing->std[c]));
        offset[c] = (float)(-preprocessing->mean[c] / preprocessing->std[c]);
    }
    int64_t next_channel = image->channels == 1 ? 0 : 1;
    for (int64_t y = view->shift_y; y < view->shift_y + image->height; y++) {
        for (int64_t i = 0; i < image->width; i++) {
            int64_t x = view->shift_x + (view->flip ? image->width - 1 - i : i);
            bool inside = y >= 0 && y < image->height && x >= 0 && x < image->width;
            const uint8_t *pixel =
                inside ? image->pixels + (y * image->width + x) * image->channels : black;
#pragma GCC unroll 3
            for (int c = 0; c < STEPC_CHANNELS; c++)
                *out++ = (float)pixel[c * next_channel] * scale[c] + offset[c];
        }
    }
}

static bool changes_nothing(stepc_resize_axis axis, int64_t length)
{
    return axis.length == length && axis.scaled == length && axis.count == length;
}

stepc_status stepc_preprocess(const stepc_image *image, const stepc_preprocessing *preprocessing,
                              stepc_augmentation augmentation, stepc_draws draws, float *out,
                              stepc_error *err)
{
    image_view view = choose_view(image, preprocessing, augmentation, &draws);
    stepc_image resized = {0};
    bool distorts = augmentation == STEPC_DISTORTED_CROP;
    if (distorts || !changes_nothing(view.x, image->width) ||
        !changes_nothing(view.y, image->height)) {
        STEPC_TRY(stepc_resize(image, view.x, view.y, view.filter, &resized, err));
        image = &resized;
    }
    stepc_status status = distorts ? stepc_distort(&resized, &draws, err) : STEPC_OK;
    if (status == STEPC_OK)
        normalise(image, &view, preprocessing, out);
    stepc_image_free(&resized);
    return status;
}
