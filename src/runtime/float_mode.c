#include "runtime/float_mode.h"

#if defined(__x86_64__)

#include <xmmintrin.h>

/* MXCSR: flush results, treat operands as zero, mask all six traps, round to nearest. */
static const uint64_t STEP_MODE = 0x8000 | 0x0040 | 0x1F80;

static uint64_t current_mode(void)
{
    return _mm_getcsr();
}

void stepc_float_mode_restore(uint64_t previous)
{
    _mm_setcsr((unsigned)previous);
}

#elif defined(__aarch64__)

/* FPCR: flush to zero. The clear bits mean rounding to nearest and no traps. */
static const uint64_t STEP_MODE = 1 << 24;

static uint64_t current_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

void stepc_float_mode_restore(uint64_t previous)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(previous) : "memory");
}

#else

#include <fenv.h>

/* Standard C controls only the rounding. */
static const uint64_t STEP_MODE = FE_TONEAREST;

static uint64_t current_mode(void)
{
    return (uint64_t)fegetround();
}

void stepc_float_mode_restore(uint64_t previous)
{
    fesetround((int)previous);
}

#endif

uint64_t stepc_float_mode_enter(void)
{
    uint64_t previous = current_mode();
    stepc_float_mode_restore(STEP_MODE);
    return previous;
}
