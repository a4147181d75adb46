/* Converts vectors of STEPC_LANES floats to and from the two 16-bit formats, rounding to the
 * nearest, ties to even. No result depends on whether the CPU flushes subnormals. This header
 * includes nothing, because its text is also part of every generated source file. */
#ifndef STEPC_RUNTIME_NARROW_H
#define STEPC_RUNTIME_NARROW_H

typedef __UINT16_TYPE__ stepc_halves __attribute__((vector_size(STEPC_LANES * 2)));
typedef __UINT32_TYPE__ stepc_words __attribute__((vector_size(STEPC_LANES * 4)));
typedef __INT32_TYPE__ stepc_signed_words __attribute__((vector_size(STEPC_LANES * 4)));
typedef float stepc_floats __attribute__((vector_size(STEPC_LANES * 4)));

#define STEPC_CONVERSION static inline __attribute__((always_inline))

/* Assembly, because GCC 12 converts _Float16 lane by lane and widens integers in two halves. */
#if (STEPC_LANES == 16 && defined(__AVX512F__)) || (STEPC_LANES == 8 && defined(__AVX2__))
#define STEPC_CONVERTS_ON_X86
#elif STEPC_LANES == 4 && defined(__aarch64__)
#define STEPC_CONVERTS_ON_ARM
#endif

/* Given the choice, Clang would send even a register through memory. */
#ifdef __clang__
#define STEPC_REGISTER_OR_MEMORY "v"
#else
#define STEPC_REGISTER_OR_MEMORY "vm"
#endif

STEPC_CONVERSION stepc_words stepc_extend_halves(stepc_halves halves)
{
#ifdef STEPC_CONVERTS_ON_X86
    stepc_words words;
    __asm__("vpmovzxwd %1, %0" : "=v"(words) : STEPC_REGISTER_OR_MEMORY(halves));
    return words;
#else
    return __builtin_convertvector(halves, stepc_words);
#endif
}

STEPC_CONVERSION stepc_halves stepc_truncate_words(stepc_words words)
{
#if defined(STEPC_CONVERTS_ON_X86) && STEPC_LANES == 16
    stepc_halves halves;
    __asm__("vpmovdw %1, %0" : "=v"(halves) : "v"(words));
    return halves;
#else
    return __builtin_convertvector(words, stepc_halves);
#endif
}

STEPC_CONVERSION stepc_words stepc_choose_words(stepc_signed_words holds, stepc_words yes,
                                                stepc_words no)
{
    return ((stepc_words)holds & yes) | (~(stepc_words)holds & no);
}

STEPC_CONVERSION stepc_floats stepc_widen_bf16(stepc_halves halves)
{
    return (stepc_floats)(stepc_extend_halves(halves) << 16);
}

STEPC_CONVERSION stepc_halves stepc_narrow_bf16(stepc_floats floats)
{
    stepc_words bits = (stepc_words)floats;
    stepc_words rounded = bits + 0x7FFF + (bits >> 16 & 1);
    /* NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself. */
    return stepc_truncate_words((rounded | (stepc_words)(floats != floats)) >> 16);
}

STEPC_CONVERSION stepc_floats stepc_widen_f16(stepc_halves halves)
{
    stepc_floats floats;
#if defined(STEPC_CONVERTS_ON_X86)
    __asm__("vcvtph2ps %1, %0" : "=v"(floats) : STEPC_REGISTER_OR_MEMORY(halves));
#elif defined(STEPC_CONVERTS_ON_ARM)
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(floats) : "w"(halves));
#else
    stepc_words bits = stepc_extend_halves(halves);
    stepc_signed_words size = (stepc_signed_words)(bits & 0x7FFF);
    stepc_words normal = ((stepc_words)size << 13) + ((127 - 15) << 23);
    stepc_floats subnormal = __builtin_convertvector(size, stepc_floats) * 0x1p-24F;
    normal |= (stepc_words)(size >= 0x7C00) & 0x7F800000;
    floats = (stepc_floats)(stepc_choose_words(size < 0x400, (stepc_words)subnormal, normal) |
                            (bits & 0x8000) << 16);
#endif
    return floats;
}

STEPC_CONVERSION stepc_halves stepc_narrow_f16(stepc_floats floats)
{
    stepc_halves halves;
#if defined(STEPC_CONVERTS_ON_X86)
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(floats));
#elif defined(STEPC_CONVERTS_ON_ARM)
    __asm__("fcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(floats));
#else
    stepc_words size = (stepc_words)floats & 0x7FFFFFFF;
    stepc_signed_words order = (stepc_signed_words)size;
    stepc_words bits = (size - ((127 - 15) << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    /* The last digit of a half is worth 2^-24, so adding one rounds a subnormal into place. */
    stepc_words subnormal = (stepc_words)((stepc_floats)size + 0.5F) & 0x7FF;
    stepc_words beyond = 0x7C00 | ((stepc_words)(order > 0x7F800000) & 0x200);
    bits = stepc_choose_words(order < (127 - 14) << 23, subnormal, bits);
    bits = stepc_choose_words(order >= (127 + 16) << 23, beyond, bits);
    halves = stepc_truncate_words(bits | ((stepc_words)floats >> 16 & 0x8000));
#endif
    return halves;
}

#endif
