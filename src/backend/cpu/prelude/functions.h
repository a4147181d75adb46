/* The prelude, part 2: mathematical functions. Those that large tensors meet are vector code for
 * float32, within 4e-7 of the true value in relative terms. The rest call libm lane by lane. */

#define abs_f32(x) ((f32v)((i32v)(x)&__INT32_MAX__))
#define abs_f64(x) ((f64v)((i64v)(x)&__INT64_MAX__))
#define abs_i64(x) maximum_i64(x, -(x))
#define at_least_f64(x, bound) maximum_f64(x, splat_f64(bound))
#define at_least_i64(x, bound) maximum_i64(x, splat_i64(bound))

#define LANEWISE(name, type, call)                                 \
    OUT_OF_LINE void lanewise_##name(type##v *x, const type##v *y) \
    {                                                              \
        for (int i = 0; i < LANES; i++) {                          \
            type a = (*x)[i], b = (*y)[i];                         \
            (*x)[i] = call;                                        \
        }                                                          \
    }
#define UNARY_LANEWISE(name, type, function) \
    LANEWISE(name, type, function(a))        \
    INLINE type##v name(type##v x)           \
    {                                        \
        lanewise_##name(&x, &x);             \
        return x;                            \
    }
#define BINARY_LANEWISE(name, type, function) \
    LANEWISE(name, type, function(a, b))      \
    INLINE type##v name(type##v x, type##v y) \
    {                                         \
        lanewise_##name(&x, &y);              \
        return x;                             \
    }

UNARY_LANEWISE(sin_f32, f32, __builtin_sinf)
UNARY_LANEWISE(cos_f32, f32, __builtin_cosf)
BINARY_LANEWISE(pow_f32, f32, __builtin_powf)
UNARY_LANEWISE(sqrt_f64, f64, __builtin_sqrt)
UNARY_LANEWISE(exp_f64, f64, __builtin_exp)
UNARY_LANEWISE(log_f64, f64, __builtin_log)
UNARY_LANEWISE(log1p_f64, f64, __builtin_log1p)
UNARY_LANEWISE(sin_f64, f64, __builtin_sin)
UNARY_LANEWISE(cos_f64, f64, __builtin_cos)
UNARY_LANEWISE(tanh_f64, f64, __builtin_tanh)
UNARY_LANEWISE(erf_f64, f64, __builtin_erf)
UNARY_LANEWISE(floor_f64, f64, __builtin_floor)
BINARY_LANEWISE(pow_f64, f64, __builtin_pow)

/* Vector extensions cannot spell these three instructions. The bounds let NaN through. */
#if (LANES == 16 && defined(__AVX512F__)) || (LANES == 8 && defined(__AVX2__))
INLINE f32v sqrt_f32(f32v x)
{
    __asm__("vsqrtps %0, %0" : "+v"(x));
    return x;
}

INLINE f32v at_least_f32(f32v x, f32 bound)
{
    __asm__("vmaxps %0, %1, %0" : "+v"(x) : "v"(splat_f32(bound)));
    return x;
}

INLINE f32v at_most_f32(f32v x, f32 bound)
{
    __asm__("vminps %0, %1, %0" : "+v"(x) : "v"(splat_f32(bound)));
    return x;
}
#else
#if LANES == 4 && defined(__aarch64__)
INLINE f32v sqrt_f32(f32v x)
{
    __asm__("fsqrt %0.4s, %0.4s" : "+w"(x));
    return x;
}
#elif LANES == 4 && defined(__SSE2__)
#define sqrt_f32 __builtin_ia32_sqrtps
#else
UNARY_LANEWISE(sqrt_f32, f32, __builtin_sqrtf)
#endif

INLINE f32v at_least_f32(f32v x, f32 bound)
{
    return where_f32(x < bound, splat_f32(bound), x);
}

INLINE f32v at_most_f32(f32v x, f32 bound)
{
    return where_f32(x > bound, splat_f32(bound), x);
}
#endif

/* From 2^23 on, every float is an integer. */
INLINE f32v floor_f32(f32v x)
{
    flagv is_small = abs_f32(x) < 0x1p23F;
    f32v whole = to_f32(convert(where_f32(is_small, x, (f32v){0}), i32v));
    return where_f32(is_small & (whole != x), where_f32(whole > x, whole - 1, whole), x);
}

/* ln 2 in two parts; the first has so few bits that its multiples are exact. */
#define LN2_HIGH 0x1.63p-1F
#define LN2_LOW (-2.12194440e-4F)
#define ONE_BITS 0x3F800000U

/* e^x = 2^n * e^r with |r| <= ln(2) / 2. The polynomials in this file are minimax fits. */
INLINE f32v exp_f32(f32v x)
{
    const f32 rounder = 0x1.8p23F; /* Adding it leaves the nearest integer in the low bits. */
    x = at_most_f32(at_least_f32(x, -87.6F), 88.8F);
    f32v shifted = x * 1.44269504F + rounder;
    f32v n = shifted - rounder;
    f32v r = x - n * LN2_HIGH - n * LN2_LOW;
    f32v tail = ((0.00831252617F * r + 0.0418901167F) * r + 0.166671145F) * r + 0.499992318F;
    f32v power = (tail * r + 1) * r + 1;
    /* 2^n may be 2^128, which only a product can reach. Subnormal results flush to zero. */
    f32v half_scale = (f32v)(((u32v)shifted << 23) + (ONE_BITS - (1U << 23)));
    return (power + power) * half_scale;
}

/* ln(2^n * f) with f between sqrt(1/2) and sqrt(2), and ln f = 2 atanh((f - 1) / (f + 1)). */
INLINE f32v log_f32(f32v x)
{
    const __UINT32_TYPE__ root_half_bits = 0x3F3504F3U;
    i32v exponent = (i32v)((u32v)x - root_half_bits) >> 23;
    f32v f = (f32v)((u32v)x - ((u32v)exponent << 23));
    f32v n = to_f32(exponent);
    f32v s = (f - 1) / (f + 1);
    f32v t = s * s;
    f32v series = (((t * (2.0F / 9) + 2.0F / 7) * t + 2.0F / 5) * t + 2.0F / 3) * t * s + (s + s);
    f32v y = n * LN2_LOW + series + n * LN2_HIGH;
    y = where_f32(x < __builtin_inff(), y, x);
    y = where_f32(x == 0, splat_f32(-__builtin_inff()), y);
    return where_f32(x < 0, splat_f32(__builtin_nanf("")), y);
}

/* The quotient makes up for the rounding of 1 + x. */
INLINE f32v log1p_f32(f32v x)
{
    f32v rounded = 1 + x;
    f32v y = log_f32(rounded) * (x / (rounded - 1));
    return where_f32((rounded == 1) | (x == __builtin_inff()), x, y);
}

/* For odd functions that reach +-1: `inside` holds up to the limit, and the sign beyond it. */
INLINE f32v saturate(f32v x, f32 limit, f32v inside)
{
    f32v sign = (f32v)(((u32v)x & 0x80000000U) | ONE_BITS);
    return where_f32(abs_f32(x) > limit, sign, inside);
}

INLINE f32v erf_f32(f32v x)
{
    f32v t = x * x;
    f32v p = ((2.10825458e-06F * t + 0.000285676627F) * t + 0.00367403547F) * t + 0.0524800303F;
    p = (p * t + 0.187900222F) * t + 1.12837915F;
    f32v q = ((3.87317495e-05F * t + 0.00114552533F) * t + 0.0147851039F) * t + 0.113129994F;
    q = (q * t + 0.49985511F) * t + 1;
    return saturate(x, 3.85F, x * p / q);
}

INLINE f32v tanh_f32(f32v x)
{
    f32v t = x * x;
    f32v p =
        (((1.38976427e-08F * t + 2.09938384e-05F) * t + 0.00351874421F) * t + 0.134004668F) * t + 1;
    f32v q =
        (((7.99653135e-07F * t + 0.00033236484F) * t + 0.0259648944F) * t + 0.46733787F) * t + 1;
    return saturate(x, 8.7F, at_most_f32(at_least_f32(x * p / q, -1), 1));
}

/* ---- Random draws: Threefry-2x32-20, as in base/threefry.c ---- */

OUT_OF_LINE void threefry(const i64v *key, u32v *low_word, u32v *high_word)
{
    static const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    u32v keys[3] = {convert(*key, u32v), convert(*key >> 32, u32v)};
    keys[2] = keys[0] ^ keys[1] ^ 0x1BD11BDAU;
    u32v low = *low_word + keys[0];
    u32v high = *high_word + keys[1];
    for (unsigned block = 1; block <= 5; block++) {
        for (int round = 0; round < 4; round++) {
            int left = rotations[~block & 1][round];
            low += high;
            high = (high << left | high >> (32 - left)) ^ low;
        }
        low += keys[block % 3];
        high += keys[(block + 1) % 3] + block;
    }
    *low_word = low;
    *high_word = high;
}

INLINE i64v random_key(i64v key, i64v a, i64v b)
{
    u32v low = convert(a, u32v), high = convert(b, u32v);
    threefry(&key, &low, &high);
    return to_i64(high) << 21 | to_i64(low >> 11);
}

INLINE f32v random_uniform(i64v key, i64v a, i64v b)
{
    u32v low = convert(a, u32v), high = convert(b, u32v);
    threefry(&key, &low, &high);
    return to_f32((i32v)(high >> 8)) * 0x1p-24F;
}
