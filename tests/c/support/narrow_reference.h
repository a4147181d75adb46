/* The two 16-bit formats, in float64 arithmetic on their definitions. */
#ifndef STEPC_TESTS_SUPPORT_NARROW_REFERENCE_H
#define STEPC_TESTS_SUPPORT_NARROW_REFERENCE_H

#include "runtime/kernels/kernels.h"

double reference_widen(stepc_storage storage, uint16_t bits);

/* The nearest value, and of two the even one. */
uint16_t reference_narrow(stepc_storage storage, double value);

#endif
