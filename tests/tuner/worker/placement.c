/*
 * Where the tuner's workers run, on machines that hwloc makes up. The linker sends the two calls
 * about this process's affinity here, and a folder stands in for the kernel's list of PCI devices.
 */
#include <hwloc.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/support.h"
#include "tuner/worker/harness.h"

/* Linux numbers a core's threads one way on some machines, and the other way on the rest. */
#define ADJACENT "package:2 core:2 pu:2"
#define INTERLEAVED "package:2 core:2 pu:2(indexes=0,4,1,5,2,6,3,7)"

static const char *allowed, *placed;

int __wrap_hwloc_get_cpubind(hwloc_topology_t topology, hwloc_cpuset_t set, int flags)
{
    return hwloc_bitmap_list_sscanf(set, allowed);
}

int __wrap_hwloc_set_cpubind(hwloc_topology_t topology, hwloc_const_cpuset_t set, int flags)
{
    char list[64];
    hwloc_bitmap_list_snprintf(list, sizeof list, set);
    placed = text_format("%s on %s", flags == HWLOC_CPUBIND_PROCESS ? "process" : "thread", list);
    return 0;
}

static bq_status note_pins(const bq_device *device, const int *processors, size_t count)
{
    placed = "threads on";
    for (size_t i = 0; i < count; i++)
        placed = text_format("%s %d", placed, processors[i]);
    return BQ_OK;
}

typedef struct placement {
    const char *name, *machine, *allowed, *bus, *want;
} placement;

static void check(const placement *cases, size_t count, const bq_driver *driver)
{
    char folder[PATH_MAX]; /* hwloc opens only absolute paths */
    assert_non_null(getcwd(folder, sizeof folder));
    for (const placement *row = cases; row < cases + count; row++) {
        bq_device device = { .driver = driver };
        snprintf(device.caps.bus, sizeof device.caps.bus, "%s", row->bus);
        setenv("HWLOC_SYNTHETIC", row->machine, 1);
        allowed = row->allowed;
        placed = "left alone";
        bq_place_device(&device, folder);
        if (strcmp(placed, row->want) != 0)
            fail_msg("%s: got \"%s\", want \"%s\"", row->name, placed, row->want);
    }
}

static void test_threads_take_whole_cores_first(void **state)
{
    static const placement cases[] = {
        { "adjacent", ADJACENT, "0-7", "", "threads on 0 2 4 6 1 3 5 7" },
        { "interleaved", INTERLEAVED, "0-7", "", "threads on 0 1 2 3 4 5 6 7" },
        { "one package", INTERLEAVED, "2-3,6-7", "", "threads on 2 3 6 7" },
        { "half of a core", ADJACENT, "0-1,3", "", "threads on 0 3 1" },
        { "four threads a core", "core:2 pu:4", "0-7", "", "threads on 0 4 1 5 2 6 3 7" },
        { "no cores reported", "package:2 pu:2", "0-3", "", "threads on 0 1 2 3" },
    };
    check(cases, BQ_COUNT(cases), &(bq_driver){ .pin = note_pins });
}

static void add_card(const char *bus, const char *local_mask)
{
    assert_int_equal(mkdir(bus, 0700), 0);
    file_write(text_format("%s/local_cpus", bus), local_mask);
}

static void test_workers_stay_beside_their_gpus(void **state)
{
    static const placement cases[] = {
        { "first package", INTERLEAVED, "0-7", "0000:1b:00.0", "process on 0-1,4-5" },
        { "second package", INTERLEAVED, "0-7", "0001:ca:00.0", "process on 2-3,6-7" },
        { "long domain, capitals", INTERLEAVED, "0-7", "00000001:CA:00.0", "process on 2-3,6-7" },
        { "within a job's share", INTERLEAVED, "0-3", "0001:ca:00.0", "process on 2-3" },
        { "one near processor", INTERLEAVED, "0-2", "0001:ca:00.0", "left alone" },
        { "no near processor", INTERLEAVED, "0-1", "0001:ca:00.0", "left alone" },
        { "unlisted card", INTERLEAVED, "0-7", "0000:77:00.0", "left alone" },
        { "no address", INTERLEAVED, "0-7", "", "left alone" },
    };
    add_card("0000:1b:00.0", "00000000,00000033\n");
    add_card("0001:ca:00.0", "00000000,000000cc\n");
    check(cases, BQ_COUNT(cases), &(bq_driver){ .gpu = true });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_threads_take_whole_cores_first),
        FOLDER_TEST(test_workers_stay_beside_their_gpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
