/*
 * The processors that libbq takes in a program whose OpenMP runtime pins its threads. Each case
 * runs this program again, as `test_cpu_openmp STEPS`.
 */
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "bq_family.h"
#include "tests/support/support.h"

static const char self[] = BQ_BINARY_DIR "/test_cpu_openmp";

static int processors[2];

/* Finds two processors, if there are that many. */
static int allowed_processors(void)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int i = 0, found = 0; i < CPU_SETSIZE && found < 2; i++)
        if (CPU_ISSET(i, &allowed))
            processors[found++] = i;
    return CPU_COUNT(&allowed);
}

/* Prints libbq's units, and then the calling thread's processors. */
static int report(const char *steps)
{
    bq_context *context;
    if (strstr(steps, "openmp") && !dlopen("libgomp.so.1", RTLD_NOW | RTLD_LOCAL))
        return 1;
    if (strstr(steps, "plugin") && bq_plugin_load(BQ_BINARY_DIR "/libplanted_openmp.so") != BQ_OK)
        return 1;
    if (bq_context_create("cpu", &context) != BQ_OK)
        return 1;
    printf("%d %d", bq_context_device(context)->caps.units, allowed_processors());
    bq_context_destroy(context);
    return 0;
}

static void test_only_a_real_restriction_counts(void **state)
{
    if (allowed_processors() < 2) {
        print_message("skipped: this needs two processors\n");
        skip();
    }
    const char *one = text_format("%d", processors[1]);
    const char *two = text_format("%d,%d", processors[0], processors[1]);
    const char *places = text_format("OMP_PLACES={%d},{%d}", processors[0], processors[1]);
    const char *list = text_format("GOMP_CPU_AFFINITY=%s", two);
    const char *cases[][4] = {
        { two, "OMP_PROC_BIND=false", "openmp", "2 2" },
        { two, "OMP_PLACES=threads", "openmp", "2 1" },
        { two, places, "openmp", "2 1" },
        { two, list, "openmp", "2 1" },
        { two, "OMP_PLACES=threads", "plugin", "2 2" },
        { one, "OMP_PROC_BIND=true", "openmp", "1 1" },
        { one, "OMP_PROC_BIND=true", "nothing", "1 1" },
        { one, places, "openmp", "1 1" },
        { one, list, "openmp", "1 1" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char **row = cases[i];
        finished run = RUN("taskset", "-c", row[0], "env", row[1], self, row[2]);
        if (run.status || strcmp(run.out, row[3]) != 0)
            fail_msg("on %s with %s and %s: got \"%s\", want \"%s\"", row[0], row[1], row[2],
                     run.out, row[3]);
    }
}

int main(int count, char **arguments)
{
    if (count > 1)
        return report(arguments[1]);
    const struct CMUnitTest tests[] = { FOLDER_TEST(test_only_a_real_restriction_counts) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
