/* Reading an operand as floats, however it is stored. */
#ifndef STEPC_RUNTIME_KERNELS_OPERAND_H
#define STEPC_RUNTIME_KERNELS_OPERAND_H

#include "runtime/kernels/kernels.h"
#include "runtime/kernels/vector.h"
#include "runtime/narrow.h"

#define stepc_widen_rows STEPC_PER_SET(stepc_widen_rows)

/* Calls an inlined function whose first argument is a storage, with that argument constant. */
#define STEPC_SPECIALIZE(function, storage, ...)                                 \
    ((storage) == STEPC_STORED_F32    ? function(STEPC_STORED_F32, __VA_ARGS__)  \
     : (storage) == STEPC_STORED_BF16 ? function(STEPC_STORED_BF16, __VA_ARGS__) \
                                      : function(STEPC_STORED_F16, __VA_ARGS__))

typedef uint16_t stepc_unaligned_halves
    __attribute__((vector_size(STEPC_LANES * 2), aligned(2), may_alias));

STEPC_INLINE int64_t stepc_element_bytes(stepc_storage storage)
{
    return storage == STEPC_STORED_F32 ? sizeof(float) : sizeof(uint16_t);
}

STEPC_INLINE const void *stepc_element_at(stepc_storage storage, const void *first, int64_t index)
{
    return (const char *)first + index * stepc_element_bytes(storage);
}

STEPC_INLINE stepc_vector stepc_widen(stepc_storage storage, stepc_halves halves)
{
    return storage == STEPC_STORED_BF16 ? stepc_widen_bf16(halves) : stepc_widen_f16(halves);
}

/* The vector that starts at element `index`. */
STEPC_INLINE stepc_vector stepc_read(stepc_storage storage, const void *from, int64_t index)
{
    from = stepc_element_at(storage, from, index);
    return storage == STEPC_STORED_F32
               ? stepc_load(from)
               : stepc_widen(storage, *(const stepc_unaligned_halves *)from);
}

/* Reads only `count` elements, from 0 to STEPC_LANES. The other lanes are 0. */
STEPC_INLINE stepc_vector stepc_read_first(stepc_storage storage, const void *from, int64_t index,
                                           int count)
{
    from = stepc_element_at(storage, from, index);
    if (storage == STEPC_STORED_F32)
        return stepc_load_first(from, count);
#if STEPC_LANES == 16 && defined(__AVX512BW__)
    stepc_halves halves =
        (stepc_halves)_mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), from);
#else
    if (count == STEPC_LANES)
        return stepc_read(storage, from, 0);
    stepc_halves halves = {0};
    for (int lane = 0; lane < count; lane++)
        halves[lane] = ((const uint16_t *)from)[lane];
#endif
    return stepc_widen(storage, halves);
}

STEPC_INLINE float stepc_read_one(stepc_storage storage, const void *from, int64_t index)
{
    if (storage == STEPC_STORED_F32)
        return ((const float *)from)[index];
    return stepc_widen(storage, (stepc_halves){((const uint16_t *)from)[index]})[0];
}

/* Points each of `count` rows of `length` 16-bit elements at a copy in floats, except those that
 * are `zeros`. Copy i lies at to + i * pitch, which leaves room for whole vectors. */
void stepc_widen_rows(stepc_storage storage, const void **rows, int64_t count, int64_t length,
                      const void *zeros, float *to, int64_t pitch);

#endif
