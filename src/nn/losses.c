/* Cross-entropy and mean squared error. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "stepc/nn.h"

static bool same_size(stepc_dim a, stepc_dim b)
{
    return a.coefficient == b.coefficient && memcmp(a.powers, b.powers, sizeof a.powers) == 0;
}

static stepc_value *mean_of_all(stepc_graph *g, stepc_value *x)
{
    return stepc_mean(g, x, stepc_all_axes(x), false);
}

static void check_labels(stepc_graph *g, stepc_value *labels, stepc_dim classes)
{
    char message[80] = "a label is not the index of a class";
    if (stepc_dim_is_fixed(classes))
        snprintf(message, sizeof message, "a label is not a class index from 0 to %" PRId64,
                 classes.coefficient - 1);
    stepc_value *valid = stepc_logical_and(g, stepc_less_equal(g, stepc_constant(g, 0), labels),
                                           stepc_less(g, labels, stepc_size(g, classes)));
    stepc_check(g, valid, labels, STEPC_ERR_INPUT, message);
}

/* [N, C] -> [N]. Selects instead of multiplying by a one-hot row, since 0 * -inf is NaN. */
static stepc_value *pick(stepc_graph *g, stepc_value *scores, stepc_value *labels)
{
    stepc_shape shape = stepc_shape_of(scores);
    stepc_value *classes = stepc_iota(g, shape.dims[1]);
    shape.dims[1] = (stepc_dim){.coefficient = 1};
    stepc_value *is_label = stepc_equal(g, classes, stepc_reshape(g, labels, shape));
    stepc_value *picked = stepc_where(g, is_label, scores, stepc_constant(g, 0));
    return stepc_sum(g, picked, STEPC_AXES(1), false);
}

stepc_value *stepc_cross_entropy(stepc_graph *g, stepc_value *logits, stepc_value *labels,
                                 double smoothing)
{
    stepc_shape shape = stepc_shape_of(logits), label_shape = stepc_shape_of(labels);
    if (shape.rank != 2 || label_shape.rank != 1)
        return stepc_graph_fail(g, STEPC_ERR_SHAPE,
                                "cross-entropy needs logits [N, C] and labels [N], but they have "
                                "%d and %d axes",
                                shape.rank, label_shape.rank);
    if (!same_size(shape.dims[0], label_shape.dims[0]))
        return stepc_graph_fail(g, STEPC_ERR_SHAPE,
                                "cross-entropy needs one label for each row of the logits");
    if (stepc_dtype_of(labels) != STEPC_I64)
        return stepc_graph_fail(g, STEPC_ERR_SHAPE, "cross-entropy needs int64 labels, not %s",
                                stepc_dtype_name(stepc_dtype_of(labels)));
    if (!(smoothing >= 0 && smoothing <= 1))
        return stepc_graph_fail(g, STEPC_ERR_INPUT, "label smoothing must be from 0 to 1, not %g",
                                smoothing);

    check_labels(g, labels, shape.dims[1]);
    stepc_value *log_probabilities = stepc_log_softmax(g, logits, 1);
    stepc_value *of_labels = mean_of_all(g, pick(g, log_probabilities, labels));
    stepc_value *loss = stepc_mul(g, of_labels, stepc_constant(g, smoothing - 1));
    if (smoothing == 0)
        return loss;
    stepc_value *of_classes = mean_of_all(g, log_probabilities);
    return stepc_sub(g, loss, stepc_mul(g, of_classes, stepc_constant(g, smoothing)));
}

stepc_value *stepc_mean_squared_error(stepc_graph *g, stepc_value *prediction, stepc_value *target)
{
    stepc_shape predicted = stepc_shape_of(prediction), wanted = stepc_shape_of(target);
    if (predicted.rank != wanted.rank)
        return stepc_graph_fail(g, STEPC_ERR_SHAPE,
                                "mean squared error: the prediction has %d axes, the target %d",
                                predicted.rank, wanted.rank);
    for (int i = 0; i < predicted.rank; i++)
        if (!same_size(predicted.dims[i], wanted.dims[i]))
            return stepc_graph_fail(
                g, STEPC_ERR_SHAPE,
                "mean squared error: the prediction and the target differ in axis %d", i);
    stepc_value *error = stepc_sub(g, prediction, target);
    return mean_of_all(g, stepc_mul(g, error, error));
}
