/* The prelude: float32 vectors that lie in memory in 16 bits. keep_<type> stores one, and returns
 * it as it will be read back. */
typedef __UINT16_TYPE__ f16, bf16;

PIECEWISE(half, f16, stepc_halves)

INLINE stepc_halves load_halves(const f16 *p, int m)
{
#if LANES == 16 && defined(__AVX512BW__)
    typedef VECTOR_OF(short) shorts;
    if (!IS_WHOLE(m))
        return (stepc_halves)__builtin_ia32_loaddquhi256_mask((const void *)p, (shorts){0},
                                                              (1U << m) - 1);
#endif
    return load_any_half(p, m);
}

INLINE void store_halves(f16 *p, stepc_halves v, int m)
{
#if LANES == 16 && defined(__AVX512BW__)
    typedef VECTOR_OF(short) shorts;
    if (!IS_WHOLE(m)) {
        __builtin_ia32_storedquhi256_mask((void *)p, (shorts)v, (1U << m) - 1);
        return;
    }
#endif
    store_any_half(p, v, m);
}

#define NARROW(type)                                             \
    INLINE f32v splat_##type(type x)                             \
    {                                                            \
        return stepc_widen_##type((stepc_halves){0} + x);        \
    }                                                            \
    INLINE f32v load_##type(const type *p, int m)                \
    {                                                            \
        return stepc_widen_##type(load_halves(p, m));            \
    }                                                            \
    INLINE f32v gather_##type(const type *p, i64 step, int m)    \
    {                                                            \
        return stepc_widen_##type(gather_half(p, step, m));      \
    }                                                            \
    INLINE void scatter_##type(type *p, i64 step, f32v v, int m) \
    {                                                            \
        scatter_half(p, step, stepc_narrow_##type(v), m);        \
    }                                                            \
    INLINE f32v keep_##type(type *p, f32v v, int m)              \
    {                                                            \
        stepc_halves halves = stepc_narrow_##type(v);            \
        store_halves(p, halves, m);                              \
        return stepc_widen_##type(halves);                       \
    }
NARROW(f16)
NARROW(bf16)
#define store_f16 keep_f16
#define store_bf16 keep_bf16
