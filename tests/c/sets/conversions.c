#include "sets/conversions.h"

#include "runtime/kernels/operand.h"

static void widen(stepc_storage storage, const uint16_t *from, float *to, int64_t count)
{
    for (int64_t i = 0; i < count; i += STEPC_LANES)
        stepc_store(to + i, stepc_read(storage, from, i));
}

static void narrow(stepc_storage storage, const float *from, uint16_t *to, int64_t count)
{
    for (int64_t i = 0; i < count; i += STEPC_LANES) {
        stepc_vector floats = stepc_load(from + i);
        *(stepc_unaligned_halves *)(to + i) =
            storage == STEPC_STORED_BF16 ? stepc_narrow_bf16(floats) : stepc_narrow_f16(floats);
    }
}

const conversions STEPC_PER_SET(conversions) = {STEPC_SET_NAME, widen, narrow};
