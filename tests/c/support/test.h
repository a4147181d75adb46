/* cmocka, after the headers that it needs. */
#ifndef STEPC_TESTS_SUPPORT_TEST_H
#define STEPC_TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/common.h"

/* Fails the test with the error's message unless `status` is STEPC_OK. */
void expect_ok(stepc_status status, const stepc_error *err);

/* Fails the test unless the call failed with `expected` and its message contains `fragment`. */
void expect_error(stepc_status status, const stepc_error *err, stepc_status expected,
                  const char *fragment);

#endif
