/* Interleaving the two halves of n rows, log2(n) times, transposes them. That is done first inside
 * quads of four floats and then between quads, because x86 shuffles are cheapest that way. */
#include "runtime/kernels/transpose.h"

enum {
    QUADS = STEPC_LANES / 4
};

#define FOUR_LANES(index, half, i) \
    index(half, i), index(half, (i) + 1), index(half, (i) + 2), index(half, (i) + 3)
#if STEPC_LANES == 4
#define EACH_LANE(index, half) FOUR_LANES(index, half, 0)
#elif STEPC_LANES == 8
#define EACH_LANE(index, half) FOUR_LANES(index, half, 0), FOUR_LANES(index, half, 4)
#else
#define EACH_LANE(index, half)                                                          \
    FOUR_LANES(index, half, 0), FOUR_LANES(index, half, 4), FOUR_LANES(index, half, 8), \
        FOUR_LANES(index, half, 12)
#endif

#ifdef __clang__
#define SHUFFLE(a, b, index, half) __builtin_shufflevector(a, b, EACH_LANE(index, half))
#else
#define SHUFFLE(a, b, index, half) __builtin_shuffle(a, b, (stepc_mask){EACH_LANE(index, half)})
#endif

/* Where lane i comes from when the low (0) or high (1) halves of two vectors are interleaved. */
#define INSIDE_QUADS(half, i) ((i) / 4 * 4 + (half)*2 + (i) % 4 / 2 + (i) % 2 * STEPC_LANES)
#define BETWEEN_QUADS(half, i) \
    ((half)*STEPC_LANES / 2 + (i) / 8 * 4 + (i) % 4 + (i) / 4 % 2 * STEPC_LANES)

STEPC_INLINE void interleave_inside_quads(stepc_vector rows[4])
{
    stepc_vector a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    rows[0] = SHUFFLE(a, c, INSIDE_QUADS, 0);
    rows[1] = SHUFFLE(a, c, INSIDE_QUADS, 1);
    rows[2] = SHUFFLE(b, d, INSIDE_QUADS, 0);
    rows[3] = SHUFFLE(b, d, INSIDE_QUADS, 1);
}

/* Works on every fourth row. */
STEPC_INLINE void interleave_between_quads(stepc_vector *rows)
{
    stepc_vector old[QUADS];
    STEPC_UNROLL
    for (int64_t i = 0; i < QUADS; i++)
        old[i] = rows[4 * i];
    STEPC_UNROLL
    for (int64_t i = 0; i < QUADS / 2; i++) {
        rows[8 * i] = SHUFFLE(old[i], old[i + QUADS / 2], BETWEEN_QUADS, 0);
        rows[8 * i + 4] = SHUFFLE(old[i], old[i + QUADS / 2], BETWEEN_QUADS, 1);
    }
}

STEPC_INLINE void transpose(stepc_storage storage, const void *const *from, int64_t from_offset,
                            int read, float *const *to, int64_t to_offset, int written)
{
    stepc_vector rows[STEPC_LANES];
    STEPC_UNROLL
    for (int i = 0; i < STEPC_LANES; i++)
        rows[i] = read == STEPC_LANES ? stepc_read(storage, from[i], from_offset)
                                      : stepc_read_first(storage, from[i], from_offset, read);
    STEPC_UNROLL
    for (int i = 0; i < STEPC_LANES; i += 4) {
        interleave_inside_quads(rows + i);
        interleave_inside_quads(rows + i);
    }
    STEPC_UNROLL
    for (int i = 0; i < 4 * (QUADS / 2); i++)
        interleave_between_quads(rows + i % 4);
    STEPC_UNROLL
    for (int j = 0; j < STEPC_LANES; j++) {
        if (j < read)
            stepc_store_first(to[j] + to_offset, rows[j], written);
    }
}

void stepc_transpose(stepc_storage storage, const void *const *from, int64_t from_offset, int read,
                     float *const *to, int64_t to_offset, int written)
{
    if (read == STEPC_LANES && written == STEPC_LANES)
        STEPC_SPECIALIZE(transpose, storage, from, from_offset, STEPC_LANES, to, to_offset,
                         STEPC_LANES);
    else
        STEPC_SPECIALIZE(transpose, storage, from, from_offset, read, to, to_offset, written);
}
