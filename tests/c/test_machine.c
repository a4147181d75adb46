#include <sched.h>
#include <sys/resource.h>

#include "runtime/cgroup.h"
#include "runtime/machine.h"
#include "runtime/pages.h"
#include "runtime/system_files.h"
#include "support/scratch.h"

static const int64_t MIB = 1 << 20;

static void version_2_limits_come_from_all_ancestors(void **state)
{
    (void)state;
    put_text("self/cgroup", "0::/jobs/42\n");
    put_text("self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                               "30 20 0:26 / the\\040tree rw shared:4 - cgroup2 cgroup2 rw\n");
    put_text("the tree/jobs/42/cpu.max", "max 100000\n");
    put_text("the tree/jobs/42/memory.max", "max\n");
    assert_int_equal(stepc_cgroup_cores("self"), INT64_MAX);
    assert_int_equal(stepc_cgroup_available_memory("self"), INT64_MAX);

    put_text("the tree/jobs/cpu.max", "250000 100000\n");
    assert_int_equal(stepc_cgroup_cores("self"), 3);
    put_text("the tree/jobs/42/cpu.max", "5000 100000\n");
    assert_int_equal(stepc_cgroup_cores("self"), 1);

    put_text("the tree/jobs/memory.max", "1000\n");
    put_text("the tree/jobs/memory.current", "900\n");
    put_text("the tree/jobs/memory.stat", "anon 400\ninactive_file 300\nactive_file 200\n");
    assert_int_equal(stepc_cgroup_available_memory("self"), 600);
    put_text("the tree/jobs/memory.current", "1600\n");
    assert_int_equal(stepc_cgroup_available_memory("self"), 0);
}

static void version_1_limits_are_found_in_a_container(void **state)
{
    (void)state;
    put_text("self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1\n3:memory:/docker/1/a\n");
    put_text("self/mountinfo", "31 30 0:27 / cpuset rw - cgroup cgroup rw,cpuset\n"
                               "32 30 0:28 /docker/1 cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                               "33 30 0:29 /docker/1 memory rw - cgroup cgroup rw,memory\n");
    put_text("cpu/cpu.cfs_period_us", "100000\n");
    put_text("cpu/cpu.cfs_quota_us", "-1\n");
    put_text("memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(stepc_cgroup_cores("self"), INT64_MAX);
    assert_int_equal(stepc_cgroup_available_memory("self"), INT64_MAX);

    put_text("cpu/cpu.cfs_quota_us", "400000\n");
    put_text("memory/a/memory.limit_in_bytes", "1000\n");
    put_text("memory/a/memory.usage_in_bytes", "700\n");
    put_text("memory/a/memory.stat", "inactive_file 1\ntotal_inactive_file 250\n");
    assert_int_equal(stepc_cgroup_cores("self"), 4);
    assert_int_equal(stepc_cgroup_available_memory("self"), 550);
    assert_int_equal(stepc_cgroup_cores("no such process"), INT64_MAX);
}

static bool pin_to_one_cpu(void *unused)
{
    (void)unused;
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    return sched_setaffinity(0, sizeof mask, &mask) == 0 && stepc_default_threads() == 1;
}

static bool limit_address_space(void *unused)
{
    (void)unused;
    rlim_t limit =
        (rlim_t)(stepc_system_number("/proc/self", "status", "VmSize:") * 1024 + 64 * MIB);
    if (setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) != 0)
        return false;
    int64_t available = stepc_machine_available_memory();
    return available > 32 * MIB && available <= 65 * MIB && !stepc_pages_map((size_t)(128 * MIB));
}

static void limits_of_the_process_count(void **state)
{
    (void)state;
    expect_child_succeeds(start_child(pin_to_one_cpu, NULL));
    expect_child_succeeds(start_child(limit_address_space, NULL));
}

static void the_machine_is_described(void **state)
{
    (void)state;
    int count = 0;
    while (stepc_machine_kernel_set(count))
        count++;
    assert_string_equal(stepc_machine_kernel_set(count - 1)->name, "baseline");
    stepc_caches caches = stepc_machine_caches();
    assert_in_range(caches.level1, 4096, caches.level2);
}

static void pages_are_zeroed_and_aligned(void **state)
{
    (void)state;
    static const size_t sizes[] = {1, 5000, 2 << 20, (5 << 20) + 1};
    for (size_t i = 0; i < STEPC_COUNT(sizes); i++) {
        char *pages = stepc_pages_map(sizes[i]);
        assert_non_null(pages);
        assert_int_equal((uintptr_t)pages % (sizes[i] < 2 << 20 ? 4096 : 2 << 20), 0);
        assert_int_equal(pages[0] | pages[sizes[i] - 1], 0);
        pages[sizes[i] - 1] = 1;
        stepc_pages_unmap(pages, sizes[i]);
    }
    assert_null(stepc_pages_map(SIZE_MAX));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(version_2_limits_come_from_all_ancestors),
        scratch_test(version_1_limits_are_found_in_a_container),
        cmocka_unit_test(limits_of_the_process_count),
        cmocka_unit_test(the_machine_is_described),
        cmocka_unit_test(pages_are_zeroed_and_aligned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
