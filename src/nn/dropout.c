/* Dropout and drop path, which differ only in the shape of the mask. */
#include "stepc/nn.h"

static stepc_value *drop(stepc_graph *g, const char *layer, stepc_value *x, stepc_shape mask_shape,
                         double rate)
{
    if (!(rate >= 0 && rate <= 1))
        return stepc_graph_fail(g, STEPC_ERR_INPUT, "%s: the rate must be from 0 to 1, not %g",
                                layer, rate);
    if (rate == 0)
        return x;
    stepc_value *kept = stepc_less_equal(g, stepc_constant(g, rate), stepc_uniform(g, mask_shape));
    stepc_value *scale = stepc_constant(g, rate < 1 ? 1 / (1 - rate) : 0);
    return stepc_mul(g, x, stepc_mul(g, stepc_cast(g, kept, STEPC_F32), scale));
}

stepc_value *stepc_dropout(stepc_graph *g, stepc_value *x, double rate)
{
    return drop(g, "dropout", x, stepc_shape_of(x), rate);
}

stepc_value *stepc_drop_path(stepc_graph *g, stepc_value *x, double rate)
{
    stepc_shape samples = stepc_shape_of(x);
    for (int i = 1; i < samples.rank; i++)
        samples.dims[i] = (stepc_dim){.coefficient = 1};
    return drop(g, "drop path", x, samples, rate);
}
