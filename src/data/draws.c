#include "data/draws.h"

#include "base/threefry.h"

stepc_draws stepc_draws_for(uint64_t seed, stepc_draw_purpose purpose, int64_t epoch,
                            int64_t sample)
{
    /* The top bits keep these keys apart from what the library derives from the same seed. */
    uint64_t key = stepc_threefry(seed, 0xDA7A0000U | purpose, (uint32_t)epoch);
    return (stepc_draws){.key = key, .sample = (uint32_t)sample};
}

static uint64_t next_bits(stepc_draws *draws)
{
    return stepc_threefry(draws->key, draws->sample, draws->drawn++);
}

double stepc_draw_real(stepc_draws *draws, double low, double high)
{
    return low + (high - low) * stepc_bits_to_unit(next_bits(draws));
}

int64_t stepc_draw_index(stepc_draws *draws, int64_t count)
{
    return (int64_t)(next_bits(draws) % (uint64_t)count);
}

void stepc_draw_permutation(stepc_draws *draws, int64_t *order, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        int64_t other = stepc_draw_index(draws, i + 1);
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
}
