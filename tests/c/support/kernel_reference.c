#include "support/kernel_reference.h"

#include <math.h>

static int64_t strided_span(const int64_t extents[4], const int64_t strides[4])
{
    int64_t span = 1;
    for (int i = 0; i < 4; i++) {
        if (extents[i] == 0)
            return 0;
        span += (extents[i] - 1) * strides[i];
    }
    return span;
}

static int64_t matrix_span(const stepc_matmul_problem *p, const stepc_matrix_strides *strides,
                           int64_t rows, int64_t columns)
{
    return strided_span(
        (int64_t[]){p->batch[0], p->batch[1], rows, columns},
        (int64_t[]){strides->batch[0], strides->batch[1], strides->row, strides->column});
}

kernel_sizes kernel_sizes_of(const stepc_problem *problem)
{
    if (problem->kind == STEPC_KERNEL_MATMUL) {
        const stepc_matmul_problem *p = &problem->matmul;
        return (kernel_sizes){
            {matrix_span(p, &p->a, p->m, p->k), matrix_span(p, &p->b, p->k, p->n)},
            p->batch[0] * p->batch[1] * p->m * p->n,
            p->n};
    }
    const stepc_window_problem *p = &problem->window;
    int64_t x = p->batch * p->height.input * p->width.input * p->channels;
    int64_t y = p->batch * p->height.output * p->width.output * p->filters;
    int64_t depth = p->groups > 0 ? p->channels / p->groups : 0;
    int64_t weight = strided_span((int64_t[]){p->filters, depth, p->height.taps, p->width.taps},
                                  p->weight_strides);
    switch (problem->kind) {
    case STEPC_KERNEL_CONV:
        return (kernel_sizes){{x, weight}, y, p->filters};
    case STEPC_KERNEL_CONV_INPUT_GRAD:
        return (kernel_sizes){{y, weight}, x, p->channels};
    case STEPC_KERNEL_CONV_WEIGHT_GRAD:
        return (kernel_sizes){{x, y}, weight, 1};
    case STEPC_KERNEL_MAX_POOL_GRAD:
        return (kernel_sizes){{x, y}, x, p->channels};
    case STEPC_KERNEL_SUM_POOL_GRAD:
        return (kernel_sizes){{y, 0}, x, p->channels};
    default:
        return (kernel_sizes){{x, 0}, y, p->channels};
    }
}

static void add(kernel_result *result, double term)
{
    result->value += term;
    result->magnitude += fabs(term);
}

static void multiply(const stepc_matmul_problem *p, const float *a, const float *b,
                     kernel_result *result)
{
    for (int64_t batch = 0; batch < p->batch[0] * p->batch[1]; batch++) {
        int64_t outer = batch / p->batch[1], inner = batch % p->batch[1];
        int64_t a_start = outer * p->a.batch[0] + inner * p->a.batch[1];
        int64_t b_start = outer * p->b.batch[0] + inner * p->b.batch[1];
        for (int64_t i = 0; i < p->m; i++) {
            for (int64_t j = 0; j < p->n; j++, result++) {
                for (int64_t k = 0; k < p->k; k++)
                    add(result, (double)a[a_start + i * p->a.row + k * p->a.column] *
                                    b[b_start + k * p->b.row + j * p->b.column]);
            }
        }
    }
}

/* The input pixel under a tap of an output pixel, or -1 in the padding. */
static int64_t input_pixel(const stepc_window_problem *p, int64_t pixel, int64_t tap)
{
    const stepc_window_axis *h = &p->height, *w = &p->width;
    int64_t y =
        pixel / w->output % h->output * h->stride + tap / w->taps * h->dilation - h->padding;
    int64_t x = pixel % w->output * w->stride + tap % w->taps * w->dilation - w->padding;
    if (y < 0 || y >= h->input || x < 0 || x >= w->input)
        return -1;
    return (pixel / w->output / h->output * h->input + y) * w->input + x;
}

static void convolve_tap(const stepc_problem *problem, const float *const operands[2],
                         kernel_result *results, int64_t pixel, int64_t tap)
{
    const stepc_window_problem *p = &problem->window;
    const int64_t *strides = p->weight_strides;
    int64_t input = input_pixel(p, pixel, tap), depth = p->channels / p->groups;
    int64_t tap_start = tap / p->width.taps * strides[2] + tap % p->width.taps * strides[3];
    for (int64_t filter = 0; input >= 0 && filter < p->filters; filter++) {
        int64_t x = input * p->channels + filter / (p->filters / p->groups) * depth;
        int64_t y = pixel * p->filters + filter, w = tap_start + filter * strides[0];
        for (int64_t c = 0; c < depth; c++, x++, w += strides[1]) {
            if (problem->kind == STEPC_KERNEL_CONV)
                add(&results[y], (double)operands[0][x] * operands[1][w]);
            else if (problem->kind == STEPC_KERNEL_CONV_INPUT_GRAD)
                add(&results[x], (double)operands[0][y] * operands[1][w]);
            else
                add(&results[w], (double)operands[0][x] * operands[1][y]);
        }
    }
}

static void pool_channel(const stepc_problem *problem, const float *const operands[2],
                         kernel_result *results, int64_t pixel, int64_t channel)
{
    const stepc_window_problem *p = &problem->window;
    const float *values = operands[0];
    int64_t y = pixel * p->channels + channel, best = -1;
    for (int64_t tap = 0; tap < p->height.taps * p->width.taps; tap++) {
        int64_t input = input_pixel(p, pixel, tap), x = input * p->channels + channel;
        if (input < 0)
            continue;
        if (problem->kind == STEPC_KERNEL_SUM_POOL)
            add(&results[y], values[x]);
        else if (problem->kind == STEPC_KERNEL_SUM_POOL_GRAD)
            add(&results[x], values[y]);
        else if (best < 0 || values[x] > values[best])
            best = x;
    }
    if (problem->kind == STEPC_KERNEL_MAX_POOL)
        results[y].value = best < 0 ? -INFINITY : values[best];
    else if (problem->kind == STEPC_KERNEL_MAX_POOL_GRAD && best >= 0)
        add(&results[best], operands[1][y]);
}

void kernel_reference(const stepc_problem *problem, const float *const operands[2],
                      kernel_result *results)
{
    if (problem->kind == STEPC_KERNEL_MATMUL) {
        multiply(&problem->matmul, operands[0], operands[1], results);
        return;
    }
    const stepc_window_problem *p = &problem->window;
    for (int64_t pixel = 0; pixel < p->batch * p->height.output * p->width.output; pixel++) {
        if (problem->kind >= STEPC_KERNEL_MAX_POOL) {
            for (int64_t channel = 0; channel < p->channels; channel++)
                pool_channel(problem, operands, results, pixel, channel);
        } else {
            for (int64_t tap = 0; tap < p->height.taps * p->width.taps; tap++)
                convolve_tap(problem, operands, results, pixel, tap);
        }
    }
}
