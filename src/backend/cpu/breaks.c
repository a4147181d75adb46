#include "backend/cpu/breaks.h"

bool stepc_add_break(stepc_breaks *breaks, stepc_dim domain, stepc_dim at)
{
    if (stepc_dim_is(at, 1) || stepc_dim_equal(at, domain))
        return true;
    int place = 0;
    for (; place < breaks->count && stepc_dim_divides(breaks->at[place], at); place++)
        if (stepc_dim_equal(breaks->at[place], at))
            return true;
    if (breaks->count == (int)STEPC_COUNT(breaks->at) ||
        (place < breaks->count && !stepc_dim_divides(at, breaks->at[place])))
        return false;
    for (int i = breaks->count++; i > place; i--)
        breaks->at[i] = breaks->at[i - 1];
    breaks->at[place] = at;
    return true;
}

bool stepc_add_walk_breaks(stepc_breaks *breaks, stepc_dim domain, const stepc_walk *walk)
{
    stepc_dim inner = stepc_fixed(1);
    for (int i = walk->count - 1; i > 0; i--) {
        inner = stepc_dim_product(inner, walk->loops[i].extent);
        if (!stepc_add_break(breaks, domain, inner))
            return false;
    }
    return true;
}

bool stepc_merge_breaks(stepc_breaks *breaks, stepc_dim domain, const stepc_breaks *more,
                        stepc_dim scale)
{
    for (int i = 0; i < more->count; i++)
        if (!stepc_add_break(breaks, domain, stepc_dim_product(more->at[i], scale)))
            return false;
    return true;
}

stepc_dim stepc_innermost_loop(const stepc_breaks *breaks, stepc_dim domain)
{
    return breaks->count ? breaks->at[0] : domain;
}

stepc_shape stepc_loop_nest(const stepc_breaks *breaks, stepc_dim domain)
{
    stepc_shape nest = {.rank = breaks->count + 1};
    stepc_dim inner = stepc_fixed(1);
    for (int i = 0; i < nest.rank; i++) {
        stepc_dim whole = i < breaks->count ? breaks->at[i] : domain;
        nest.dims[nest.rank - 1 - i] = stepc_dim_quotient(whole, inner);
        inner = whole;
    }
    return nest;
}
