#include "support/narrow_reference.h"

#include <math.h>

enum {
    SIGN = 0x8000
};

typedef struct {
    int digits; /* After the point. */
    int least_exponent, infinity;
} format;

static format format_of(stepc_storage storage)
{
    return storage == STEPC_STORED_BF16 ? (format){7, -126, 0x7F80} : (format){10, -14, 0x7C00};
}

double reference_widen(stepc_storage storage, uint16_t bits)
{
    format f = format_of(storage);
    int size = bits % SIGN, one = 1 << f.digits;
    double value = size < one
                       ? ldexp(size, f.least_exponent - f.digits)
                       : ldexp(one + size % one, size / one - 1 + f.least_exponent - f.digits);
    if (size >= f.infinity)
        value = size == f.infinity ? INFINITY : NAN;
    return bits >= SIGN ? -value : value;
}

uint16_t reference_narrow(stepc_storage storage, double value)
{
    format f = format_of(storage);
    if (isnan(value))
        return (uint16_t)(f.infinity + 1);
    int exponent = ilogb(fmin(fmax(fabs(value), ldexp(1, f.least_exponent)), 0x1p200));
    double steps = nearbyint(ldexp(fabs(value), f.digits - exponent));
    double size = fmin(steps + ldexp(exponent - f.least_exponent, f.digits), f.infinity);
    return (uint16_t)(size + (signbit(value) ? SIGN : 0));
}
