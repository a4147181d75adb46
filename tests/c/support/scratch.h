/* A fresh folder for each test, and a way to run part of a test in another process. */
#ifndef STEPC_TESTS_SUPPORT_SCRATCH_H
#define STEPC_TESTS_SUPPORT_SCRATCH_H

#include <stdbool.h>
#include <sys/types.h>

#include "support/test.h"

/* The test runs inside an empty folder, which is removed afterwards. */
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int enter_scratch(void **state);
int leave_scratch(void **state);

/* Also creates the folders above `path`. */
void put_text(const char *path, const char *text);

void expect_text(const char *path, const char *text);

/* How many paths match a shell pattern. */
size_t count_paths(const char *pattern);

/* Forks. The child leads a process group, and exits with 0 if `body` returns true. It must not use
 * cmocka's assertions. */
pid_t start_child(bool (*body)(void *), void *argument);

void expect_child_succeeds(pid_t child);

#endif
