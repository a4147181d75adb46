#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/files.h"
#include "support/scratch.h"

static unsigned permissions(const char *path)
{
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    return info.st_mode & 0777;
}

static void bytes_survive_a_round_trip(void **state)
{
    (void)state;
    static const char bytes[] = {'a', 0, '\n', 'b'};
    for (size_t length = 0; length <= sizeof bytes; length++) {
        stepc_error err;
        char *data;
        size_t size;
        expect_ok(stepc_write_file("a file", bytes, length, &err), &err);
        expect_ok(stepc_read_file("a file", &data, &size, &err), &err);
        assert_int_equal(size, length);
        assert_memory_equal(data, bytes, length);
        assert_int_equal(data[size], 0);
        free(data);
    }
    assert_int_equal(count_paths("*"), 1);
}

static void only_regular_files_are_read(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"missing", "cannot read 'missing'"},
        {"folder", "'folder': it is a folder"},
        {"pipe", "'pipe': it is not a regular file"},
    };
    assert_int_equal(mkdir("folder", 0700), 0);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    for (size_t i = 0; i < STEPC_COUNT(cases); i++) {
        stepc_error err;
        char *data;
        size_t size;
        expect_error(stepc_read_file(cases[i][0], &data, &size, &err), &err, STEPC_ERR_INPUT,
                     cases[i][1]);
        assert_null(data);
    }
}

static void folders_are_made_with_their_parents(void **state)
{
    (void)state;
    stepc_error err;
    expect_ok(stepc_make_folders("a//b/c/", 0700, &err), &err);
    expect_ok(stepc_make_folders("a/b", 0700, &err), &err);
    assert_int_equal(permissions("a/b/c"), 0700);
    put_text("a/file", "");
    expect_error(stepc_make_folders("a/file/d", 0700, &err), &err, STEPC_ERR_IO,
                 "'a/file': a file has that name");
    expect_error(stepc_write_file("a/b", "", 0, &err), &err, STEPC_ERR_IO, "it is a folder");
    expect_error(stepc_write_file("x/y", "", 0, &err), &err, STEPC_ERR_IO, "cannot write 'x/y'");
}

static void a_file_changes_only_at_the_commit(void **state)
{
    (void)state;
    stepc_error err;
    stepc_atomic_file kept, dropped;
    put_text("model", "old");
    assert_int_equal(chmod("model", 0640), 0);
    expect_ok(stepc_atomic_open(&kept, "model", &err), &err);
    expect_ok(stepc_atomic_open(&dropped, "model", &err), &err);
    assert_true(fputs("new", kept.stream) >= 0 && fputs("never", dropped.stream) >= 0);
    stepc_atomic_discard(&dropped);
    expect_text("model", "old");
    expect_ok(stepc_atomic_commit(&kept, &err), &err);
    stepc_atomic_discard(&kept);
    expect_text("model", "new");
    assert_int_equal(permissions("model"), 0640);
    assert_int_equal(count_paths("*"), 1);
}

static bool write_past_the_size_limit(void *unused)
{
    (void)unused;
    static const char large[1 << 16];
    stepc_error err;
    return signal(SIGXFSZ, SIG_IGN) != SIG_ERR &&
           setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100}) == 0 &&
           stepc_write_file("model", large, sizeof large, &err) == STEPC_ERR_IO &&
           strstr(err.message, strerror(EFBIG));
}

static void a_failed_write_keeps_the_old_file_and_names_the_cause(void **state)
{
    (void)state;
    put_text("model", "old");
    expect_child_succeeds(start_child(write_past_the_size_limit, NULL));
    expect_text("model", "old");
    assert_int_equal(count_paths("*"), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(bytes_survive_a_round_trip),
        scratch_test(only_regular_files_are_read),
        scratch_test(folders_are_made_with_their_parents),
        scratch_test(a_file_changes_only_at_the_commit),
        scratch_test(a_failed_write_keeps_the_old_file_and_names_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
