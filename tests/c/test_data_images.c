/* Decoding, resizing and preprocessing. tests/python/test_images.py compares them with Pillow. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "data/decode.h"
#include "data/distort.h"
#include "data/preprocess.h"
#include "support/image_files.h"
#include "support/scratch.h"

static stepc_image decoded(const char *path)
{
    stepc_image image;
    stepc_error err;
    expect_ok(stepc_decode_file(path, &image, &err), &err);
    stepc_extent size;
    expect_ok(stepc_check_file(path, &size, &err), &err);
    assert_int_equal(size.width, image.width);
    assert_int_equal(size.height, image.height);
    return image;
}

static void expect_refused(const char *path, const char *reason)
{
    stepc_image image;
    stepc_extent size;
    stepc_error err;
    expect_error(stepc_decode_file(path, &image, &err), &err, STEPC_ERR_INPUT, reason);
    assert_null(image.pixels);
    expect_error(stepc_check_file(path, &size, &err), &err, STEPC_ERR_INPUT, reason);
    assert_non_null(strstr(err.message, path));
}

static stepc_image noise(int64_t width, int64_t height, int channels)
{
    stepc_image image;
    assert_int_equal(stepc_image_create(&image, width, height, channels, NULL), STEPC_OK);
    stepc_draws draws = stepc_draws_for(1, STEPC_DRAW_SYNTHETIC_DATA, 0, 0);
    for (int64_t i = 0; i < width * height * channels; i++)
        image.pixels[i] = (uint8_t)stepc_draw_index(&draws, 256);
    return image;
}

static void a_red_cmyk_jpeg_is_red(void **state)
{
    (void)state;
    uint8_t inverted_inks[4] = {255, 0, 0, 255};
    put_jpeg("red.jpg", (stepc_image){1, 1, 4, inverted_inks}, (jpeg_options){0});
    stepc_image image = decoded("red.jpg");
    assert_int_equal(image.channels, 3);
    assert_memory_equal(image.pixels, ((uint8_t[]){255, 0, 0}), 3);
    stepc_image_free(&image);
}

static void each_orientation_turns_upright(void **state)
{
    (void)state;
    /* Where the stored top left corner belongs, from the EXIF standard. 0 and 9 are invalid. */
    static const struct {
        int width, x, y;
    } corners[] = {{32, 0, 0}, {32, 0, 0},  {32, 31, 0},  {32, 31, 15}, {32, 0, 15},
                   {16, 0, 0}, {16, 15, 0}, {16, 15, 31}, {16, 0, 31},  {32, 0, 0}};
    uint8_t pixels[16][32] = {0};
    for (int y = 0; y < 8; y++)
        memset(pixels[y], 255, 8);
    for (int orientation = 0; orientation <= 9; orientation++) {
        put_jpeg("turned.jpg", (stepc_image){32, 16, 1, &pixels[0][0]},
                 (jpeg_options){.orientation = orientation});
        stepc_image image = decoded("turned.jpg");
        assert_int_equal(image.width, corners[orientation].width);
        assert_int_equal(image.width * image.height, 32 * 16);
        for (int64_t y = 0; y < image.height; y++) {
            for (int64_t x = 0; x < image.width; x++) {
                bool in_corner =
                    llabs(x - corners[orientation].x) < 8 && llabs(y - corners[orientation].y) < 8;
                assert_int_equal(image.pixels[y * image.width + x] > 128, in_corner);
            }
        }
        stepc_image_free(&image);
    }
}

static void sixteen_bits_are_scaled_and_the_name_is_ignored(void **state)
{
    (void)state;
    put_png("grey.JPEG", 3, 1, PNG_FORMAT_LINEAR_Y, (uint16_t[]){0, 32768, 65535});
    stepc_image image = decoded("grey.JPEG");
    assert_memory_equal(image.pixels, ((uint8_t[]){0, 128, 255}), 3);
    stepc_image_free(&image);
}

static void transparency_lies_over_white(void **state)
{
    (void)state;
    put_png("alpha.png", 3, 1, PNG_FORMAT_RGBA,
            (uint8_t[]){9, 9, 9, 0, 0, 255, 0, 51, 1, 2, 3, 255});
    stepc_image image = decoded("alpha.png");
    assert_memory_equal(image.pixels, ((uint8_t[]){255, 255, 255, 204, 255, 204, 1, 2, 3}), 9);
    stepc_image_free(&image);
}

static void a_file_cut_anywhere_is_refused(void **state)
{
    (void)state;
    stepc_image image = noise(24, 24, 3);
    put_jpeg("baseline.jpg", image, (jpeg_options){0});
    put_jpeg("progressive.jpg", image, (jpeg_options){.progressive = true});
    put_png("plain.png", 24, 24, PNG_FORMAT_RGB, image.pixels);
    stepc_image_free(&image);

    static const char *const paths[] = {"baseline.jpg", "progressive.jpg", "plain.png"};
    for (size_t i = 0; i < STEPC_COUNT(paths); i++) {
        image = decoded(paths[i]);
        stepc_image_free(&image);
        /* The last bytes of a JPEG only mark its end. */
        for (long size = file_size(paths[i]) - 3; size > 8; size -= 7) {
            assert_int_equal(truncate(paths[i], size), 0);
            expect_refused(paths[i], "cut short");
        }
    }
}

static void other_content_is_refused_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *path, *content, *reason;
    } cases[] = {
        {"empty.jpg", "", "empty"},
        {"page.jpg", "<html>Not Found</html>", "not a JPEG or PNG"},
        {"photo.jpg", "RIFF1234WEBPVP8 ", "WebP images are not supported"},
        {"no_extension", "GIF89a......", "GIF images are not supported"},
    };
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        put_text(cases[i].path, cases[i].content);
        assert_true(stepc_looks_like_image(cases[i].path));
        expect_refused(cases[i].path, cases[i].reason);
    }
    put_text("notes.txt", "BMW photos are in another folder");
    assert_false(stepc_looks_like_image("notes.txt"));
}

static void a_header_over_the_pixel_limit_is_refused(void **state)
{
    (void)state;
    put_jpeg("huge.jpg", (stepc_image){1, 1, 1, (uint8_t[]){0}}, (jpeg_options){0});
    char *bytes;
    size_t size;
    assert_int_equal(stepc_read_file("huge.jpg", &bytes, &size, NULL), STEPC_OK);
    char *frame = memmem(bytes, size, "\xFF\xC0", 2);
    memset(frame + 5, 0xF0, 4);
    assert_int_equal(stepc_write_file("huge.jpg", bytes, size, NULL), STEPC_OK);
    free(bytes);
    expect_refused("huge.jpg", "61680x61680 pixels are over the limit");
}

static stepc_image resized(const stepc_image *image, stepc_resize_axis x, stepc_resize_axis y,
                           stepc_filter filter)
{
    stepc_image result;
    stepc_error err;
    expect_ok(stepc_resize(image, x, y, filter, &result, &err), &err);
    return result;
}

static void halving_weighs_every_source_pixel(void **state)
{
    (void)state;
    /* The weights are 1 3 3 1 over 8, and 3 3 1 over 7 at an edge. */
    stepc_image row = {6, 1, 1, (uint8_t[]){0, 80, 160, 0, 240, 40}};
    stepc_image half = resized(&row, (stepc_resize_axis){0, 6, 3, 0, 3},
                               (stepc_resize_axis){0, 1, 1, 0, 1}, STEPC_BILINEAR);
    assert_memory_equal(half.pixels, ((uint8_t[]){57, 100, 120}), 3);
    stepc_image_free(&half);
}

static stepc_image cropped(const stepc_image *image, int64_t left, int64_t top, int64_t width,
                           int64_t height)
{
    stepc_image part = noise(width, height, image->channels);
    int64_t row = width * image->channels;
    const uint8_t *corner = image->pixels + (top * image->width + left) * image->channels;
    for (int64_t i = 0; i < height * row; i++)
        part.pixels[i] = corner[i / row * image->width * image->channels + i % row];
    return part;
}

static stepc_resize_axis random_axis(int64_t size, stepc_draws *draws)
{
    stepc_resize_axis axis = {.start = stepc_draw_index(draws, size)};
    axis.length = 1 + stepc_draw_index(draws, size - axis.start);
    axis.scaled = 1 + stepc_draw_index(draws, 50);
    axis.first = stepc_draw_index(draws, axis.scaled);
    axis.count = 1 + stepc_draw_index(draws, axis.scaled - axis.first);
    return axis;
}

static void windows_equal_cropping_before_and_after(void **state)
{
    (void)state;
    for (int trial = 0; trial < 200; trial++) {
        stepc_draws draws = stepc_draws_for(2, STEPC_DRAW_SYNTHETIC_DATA, 0, trial);
        stepc_filter filter = trial % 2 ? STEPC_BICUBIC : STEPC_BILINEAR;
        stepc_resize_axis x = random_axis(61, &draws);
        stepc_resize_axis y = random_axis(47, &draws);
        stepc_image images[5] = {noise(61, 47, trial % 3 ? 3 : 1)};
        images[1] = cropped(&images[0], x.start, y.start, x.length, y.length);
        images[2] = resized(&images[1], (stepc_resize_axis){0, x.length, x.scaled, 0, x.scaled},
                            (stepc_resize_axis){0, y.length, y.scaled, 0, y.scaled}, filter);
        images[3] = cropped(&images[2], x.first, y.first, x.count, y.count);
        images[4] = resized(&images[0], x, y, filter);
        assert_memory_equal(images[3].pixels, images[4].pixels,
                            (size_t)(x.count * y.count * images[0].channels));
        for (size_t i = 0; i < STEPC_COUNT(images); i++)
            stepc_image_free(&images[i]);
    }
}

enum {
    SIDE = 16
};

/* Gives levels of 0 to 255, not normalised. */
static void view_of(const stepc_image *image, stepc_augmentation augmentation, int trial,
                    float out[SIDE][SIDE][3])
{
    stepc_preprocessing raw = {
        .size = {SIDE, SIDE}, .crop_pct = 1, .std = {1 / 255.0, 1 / 255.0, 1 / 255.0}};
    stepc_error err;
    stepc_draws draws = stepc_draws_for(3, STEPC_DRAW_AUGMENTATION, 0, trial);
    expect_ok(stepc_preprocess(image, &raw, augmentation, draws, &out[0][0][0], &err), &err);
}

/* Red counts the columns and green the rows, from 1. */
static stepc_image coordinates(int64_t width, int64_t height)
{
    stepc_image image = noise(width, height, 3);
    for (int64_t i = 0; i < width * height; i++) {
        image.pixels[3 * i] = (uint8_t)(1 + i % width);
        image.pixels[3 * i + 1] = (uint8_t)(1 + i / width);
    }
    return image;
}

static void padded_crops_are_all_the_shifts_and_flips(void **state)
{
    (void)state;
    stepc_image image = coordinates(SIDE, SIDE);
    bool seen[2][5][5] = {0};
    for (int trial = 0; trial < 600; trial++) {
        float view[SIDE][SIDE][3];
        view_of(&image, STEPC_PADDED_CROP, trial, view);
        bool flip = view[8][7][0] > view[8][8][0];
        int shift_x = (int)view[8][flip ? 7 : 8][0] - 9;
        int shift_y = (int)view[8][8][1] - 9;
        assert_true(abs(shift_x) <= 2 && abs(shift_y) <= 2);
        seen[flip][shift_x + 2][shift_y + 2] = true;
        for (int i = 0; i < SIDE * SIDE; i++) {
            int x = i % SIDE + shift_x;
            int y = i / SIDE + shift_y;
            bool inside = x >= 0 && x < SIDE && y >= 0 && y < SIDE;
            assert_true(view[i / SIDE][flip ? SIDE - 1 - i % SIDE : i % SIDE][0] ==
                        (inside ? (float)x + 1 : 0));
        }
    }
    assert_null(memchr(seen, false, sizeof seen));
    stepc_image_free(&image);
}

static void resized_crops_keep_to_their_area_and_shape(void **state)
{
    (void)state;
    stepc_image image = coordinates(240, 180);
    double least = 1;
    double most = 0;
    int flips = 0;
    for (int trial = 0; trial < 300; trial++) {
        float view[SIDE][SIDE][3];
        view_of(&image, STEPC_RESIZED_CROP, trial, view);
        double width = (view[0][13][0] - view[0][2][0]) * SIDE / 11.0;
        double height = (view[13][0][1] - view[2][0][1]) * SIDE / 11.0;
        flips += width < 0;
        assert_true(fabs(log(fabs(width) / height)) < log(4.0 / 3.0) + 0.03);
        least = fmin(least, fabs(width) * height / (240 * 180));
        most = fmax(most, fabs(width) * height / (240 * 180));
    }
    assert_true(least > 0.33 && least < 0.38 && most > 0.85 && most < 1.02);
    assert_in_range(flips, 120, 180);
    stepc_image_free(&image);
}

static void a_blur_spreads_an_edge_as_a_gaussian(void **state)
{
    (void)state;
    stepc_image image = noise(SIDE, SIDE, 1), blurred;
    for (int i = 0; i < SIDE * SIDE; i++)
        image.pixels[i] = i % SIDE >= 8 && i / SIDE >= 8 ? 255 : 0;
    stepc_error err;
    expect_ok(stepc_blur(&image, 1.5, &blurred, &err), &err);
    double edge[SIDE] = {0};
    for (int x = 0; x < SIDE; x++)
        for (int from = 8; from < 2 * SIDE; from++)
            edge[x] += exp(-pow((x - from) / 1.5, 2) / 2) / (1.5 * sqrt(2 * M_PI));
    for (int i = 0; i < SIDE * SIDE; i++)
        assert_true(fabs(blurred.pixels[i] - 255 * edge[i % SIDE] * edge[i / SIDE]) <= 1);
    stepc_image_free(&image);
    stepc_image_free(&blurred);
}

/* Jitter has a chance of 0.8 and grey of 0.2. The hue turns by up to 36 degrees either way. */
static void distortions_come_at_their_rates_and_strengths(void **state)
{
    (void)state;
    static const uint8_t colour[] = {120, 80, 80};
    stepc_image image = noise(SIDE, SIDE, 3);
    for (int i = 0; i < SIDE * SIDE * 3; i++)
        image.pixels[i] = colour[i % 3];
    int greys = 0, unchanged = 0;
    double hues[2] = {0}, levels[2] = {INFINITY, 0};
    for (int trial = 0; trial < 1000; trial++) {
        float view[SIDE][SIDE][3];
        view_of(&image, STEPC_DISTORTED_CROP, trial, view);
        double red = view[3][5][0], green = view[3][5][1], blue = view[3][5][2];
        unchanged += red == colour[0] && green == colour[1] && blue == colour[2];
        if (red == green && green == blue) {
            greys++;
        } else {
            double level = (red + green + blue) / (colour[0] + colour[1] + colour[2]);
            levels[0] = fmin(levels[0], level);
            levels[1] = fmax(levels[1], level);
            double hue = atan2(sqrt(3) * (green - blue), 2 * red - green - blue) * 180 / M_PI;
            hues[0] = fmin(hues[0], hue);
            hues[1] = fmax(hues[1], hue);
        }
    }
    assert_in_range(greys, 160, 240);
    assert_in_range(unchanged, 125, 195);
    assert_true(fabs(hues[0] + 36) < 5 && fabs(hues[1] - 36) < 5);
    assert_true(fabs(levels[0] - 0.6) < 0.05 && fabs(levels[1] - 1.4) < 0.05);
    stepc_image_free(&image);
}

/* Only a blur puts further levels into an image of two. */
static void large_images_are_blurred_and_tiny_ones_are_not(void **state)
{
    (void)state;
    static const struct {
        int64_t side;
        int least, most;
    } cases[] = {{224, 35, 60}, {SIDE, 0, 0}};
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        int64_t side = cases[i].side;
        int blurred = 0;
        for (int trial = 0; trial < 100; trial++) {
            stepc_image image = noise(side, side, 1);
            for (int64_t j = 0; j < side * side; j++)
                image.pixels[j] = j % side < side / 2 ? 30 : 170;
            stepc_draws draws = stepc_draws_for(1, STEPC_DRAW_AUGMENTATION, 0, trial);
            stepc_error err;
            expect_ok(stepc_distort(&image, &draws, &err), &err);
            blurred += image.pixels[side / 2] != image.pixels[side - 1];
            stepc_image_free(&image);
        }
        assert_in_range(blurred, cases[i].least, cases[i].most);
    }
}

static void any_shape_of_grey_gives_three_equal_channels(void **state)
{
    (void)state;
    static const stepc_extent sizes[] = {{1, 1}, {1, 5000}, {5000, 1}, {SIDE, SIDE}};
    for (size_t i = 0; i < 2 * STEPC_COUNT(sizes); i++) {
        stepc_image image = noise(sizes[i / 2].width, sizes[i / 2].height, 1);
        memset(image.pixels, 77, (size_t)(image.width * image.height));
        float view[SIDE][SIDE][3];
        view_of(&image, i % 2 ? STEPC_RESIZED_CROP : STEPC_CENTRE_CROP, 0, view);
        for (int j = 0; j < SIDE * SIDE * 3; j++)
            assert_true(view[j / 3 / SIDE][j / 3 % SIDE][j % 3] == 77);
        stepc_image_free(&image);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_red_cmyk_jpeg_is_red),
        scratch_test(each_orientation_turns_upright),
        scratch_test(sixteen_bits_are_scaled_and_the_name_is_ignored),
        scratch_test(transparency_lies_over_white),
        scratch_test(a_file_cut_anywhere_is_refused),
        scratch_test(other_content_is_refused_by_name),
        scratch_test(a_header_over_the_pixel_limit_is_refused),
        cmocka_unit_test(halving_weighs_every_source_pixel),
        cmocka_unit_test(windows_equal_cropping_before_and_after),
        cmocka_unit_test(padded_crops_are_all_the_shifts_and_flips),
        cmocka_unit_test(resized_crops_keep_to_their_area_and_shape),
        cmocka_unit_test(a_blur_spreads_an_edge_as_a_gaussian),
        cmocka_unit_test(distortions_come_at_their_rates_and_strengths),
        cmocka_unit_test(large_images_are_blurred_and_tiny_ones_are_not),
        cmocka_unit_test(any_shape_of_grey_gives_three_equal_channels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
