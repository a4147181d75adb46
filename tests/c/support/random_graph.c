#include "support/random_builder.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/threefry.h"
#include "stepc/ops.h"
#include "support/test.h"

enum {
    MOVES = 24,
    DRAW_STREAM = 0 /* Inputs take the later streams. */
};

int below(builder *b, int64_t limit)
{
    return (int)(stepc_threefry(b->random->seed, DRAW_STREAM, b->draws++) % (uint64_t)limit);
}

bool one_in(builder *b, int odds)
{
    return below(b, odds) == 0;
}

int64_t draw_size(builder *b)
{
    static const int64_t sizes[] = {1, 2, 3, 4, 6, 7, 8, 16, 17, 35};
    return PICK(b, sizes);
}

bool is_fixed(stepc_shape shape)
{
    return stepc_shape_count(shape, 1) == stepc_shape_count(shape, 2);
}

static void note_shape(builder *b, stepc_shape shape)
{
    NOTE(b, " [");
    for (int i = 0; i < shape.rank; i++)
        NOTE(b, "%s%" PRId64 "%.*s", i ? "," : "", shape.dims[i].coefficient,
             shape.dims[i].powers[STEPC_SYMBOL_BATCH], "BBBB");
    NOTE(b, "]");
}

stepc_value *new_input(builder *b, stepc_shape shape)
{
    assert_true(b->random->input_count < RANDOM_GRAPH_CAPACITY);
    char name[32];
    snprintf(name, sizeof name, "input%d", b->random->input_count);
    b->random->inputs[b->random->input_count++] = shape;
    return stepc_input(b->g, name, STEPC_F32, shape);
}

stepc_value *new_variable(builder *b, stepc_role role, stepc_shape shape, double scale)
{
    char name[32];
    snprintf(name, sizeof name, "variable%d", b->variable_count++);
    NOTE(b, " %s", name);
    note_shape(b, shape);
    return stepc_variable(b->g, name, role, STEPC_F32, shape,
                          (stepc_init){STEPC_INIT_UNIFORM, scale});
}

stepc_value *new_leaf(builder *b, stepc_shape shape, double scale)
{
    if (is_fixed(shape))
        return new_variable(b, STEPC_ROLE_PARAMETER, shape, scale);
    NOTE(b, " input");
    note_shape(b, shape);
    return stepc_mul(b->g, new_input(b, shape), stepc_constant(b->g, scale));
}

void add_value(builder *b, stepc_value *value)
{
    NOTE(b, " -> v%d", b->value_count);
    note_shape(b, stepc_shape_of(value));
    NOTE(b, "\n");
    b->values[b->value_count++] = value;
}

/* Every value that nothing consumed, and a few others, enter the loss with random weights. */
static void add_loss_and_outputs(builder *b)
{
    random_graph *random = b->random;
    random->loss = stepc_constant(b->g, 0);
    for (int i = 0; i < b->value_count; i++) {
        stepc_value *value = b->values[i];
        if (!b->has_consumer[i] || one_in(b, 8)) {
            stepc_value *term = stepc_mul(b->g, value, new_input(b, stepc_shape_of(value)));
            term = stepc_sum(b->g, term, stepc_all_axes(term), false);
            random->loss = stepc_add(b->g, random->loss, term);
            NOTE(b, " v%d is in the loss\n", i);
        }
        if (one_in(b, b->has_consumer[i] ? 8 : 2)) {
            char name[16];
            snprintf(name, sizeof name, "%d", random->output_count);
            random->outputs[random->output_count++] = stepc_shape_of(value);
            stepc_output(b->g, name, value);
            NOTE(b, " v%d is output %s\n", i, name);
        }
    }
    stepc_output(b->g, "exact loss", stepc_cast(b->g, random->loss, STEPC_F64));
}

random_graph *random_graph_create(uint64_t seed, bool smooth)
{
    random_graph *random = test_calloc(1, sizeof *random);
    random->seed = seed;
    random->graph = stepc_graph_create();
    builder b = {.random = random, .g = random->graph};
    NOTE(&b, "seed %" PRIu64 "\n", seed);

    int64_t channels = draw_size(&b), height = 1 + below(&b, 6), width = 1 + below(&b, 9);
    stepc_value *image = new_input(&b, STEPC_SHAPE(STEPC_BATCH, channels, height, width));
    stepc_value *bias = new_leaf(&b, STEPC_SHAPE(channels, 1, 1), 1);
    add_value(&b, stepc_add(b.g, image, bias));
    stepc_error err;
    while (b.value_count <= MOVES) {
        try_move(&b, smooth);
        expect_ok(stepc_graph_status(b.g, &err), &err);
    }
    add_loss_and_outputs(&b);
    return random;
}

void random_graph_free(random_graph *random)
{
    stepc_graph_free(random->graph);
    stepc_text_free(&random->listing);
    test_free(random);
}
