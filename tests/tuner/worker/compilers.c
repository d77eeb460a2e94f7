/* The compile pool, on the fake device's compiler, which logs what it is given. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/backends/faults.h"
#include "tests/support/support.h"
#include "tuner/base/cli.h"
#include "tuner/worker/compilers.h"

static const char *const plugins[] = { BQ_FAKE_PLUGIN };

static bq_compilers *create(const char *settings, int processes, double compile_timeout_s)
{
    setenv("BQ_FAKE", settings, 1);
    bq_worker_options options = { .plugins = plugins,
                                  .plugin_count = 1,
                                  .compile_timeout_s = compile_timeout_s,
                                  .program = BQ_PROGRAM };
    bq_caps caps = { .size = sizeof caps };
    bq_compilers *pool = NULL;
    assert_int_equal(bq_caps_of_target("fake_1", &caps), BQ_OK);
    assert_int_equal(bq_compilers_create(&options, &caps, processes, &pool), BQ_OK);
    return pool;
}

static uint64_t submit(bq_compilers *pool, const char *family, bq_params params, double priority)
{
    bq_subject subject = { BQ_INIT(bq_problem, .n = 64, .k = 64), bq_layout_find("fake_rows.1"), 0,
                           NULL };
    uint64_t key = 0;
    assert_int_equal(bq_compilers_submit(pool, &subject,
                                         &(bq_plan){ bq_family_find(family), params }, priority,
                                         &key),
                     BQ_OK);
    return key;
}

static bq_compilers_counts finish(bq_compilers *pool)
{
    return bq_compilers_wait(pool, SIZE_MAX, 300);
}

static void plans_that_share_a_kernel_compile_it_once(void **state)
{
    bq_compilers *pool = create("log=log", 3, 0);
    for (int tile = 8; tile <= 128; tile *= 2)
        for (int split = 1; split <= 4; split *= 2)
            submit(pool, "fake_inline", (bq_params){ { tile, split, 2 } }, 0);
    assert_int_equal(submit(pool, "fake_plain", (bq_params){ 0 }, 0), 0);
    assert_int_equal(bq_compilers_state(pool, 0), BQ_BUILD_READY);
    assert_int_equal(finish(pool).ready, 5);
    bq_compilers_destroy(pool);

    size_t before = 0;
    size_t after = 0;
    expect_text(file_read("log", &before), "tile=128");
    pool = create("log=log", 3, 0);
    uint64_t key = submit(pool, "fake_inline", (bq_params){ { 64, 1, 2 } }, 0);
    finish(pool);
    assert_int_equal(bq_compilers_state(pool, key), BQ_BUILD_READY);
    file_read("log", &after);
    assert_int_equal(before, after); /* it came from the disk cache */
    bq_compilers_destroy(pool);
}

static void the_highest_priority_goes_first(void **state)
{
    bq_compilers *pool = create("log=log faults=compiler_hang", 1, 0.3);
    submit(pool, "fake_compiler_hang", (bq_params){ { FAULT_COMPILER_HANG } }, 100);
    submit(pool, "fake_inline", (bq_params){ { 8, 1, 2 } }, 1);
    submit(pool, "fake_inline", (bq_params){ { 16, 1, 2 } }, 2);
    submit(pool, "fake_inline", (bq_params){ { 32, 1, 2 } }, 0);
    submit(pool, "fake_inline", (bq_params){ { 32, 2, 2 } }, 3);
    finish(pool);
    const char *log = file_read("log", NULL);
    expect_text(log, "tile=32");
    assert_true(strstr(log, "tile=32") < strstr(log, "tile=16"));
    assert_true(strstr(log, "tile=16") < strstr(log, "tile=8"));
    bq_compilers_destroy(pool);
}

static void a_failing_compiler_costs_one_kernel(void **state)
{
    static const struct {
        const char *family;
        fault kind;
        const char *message;
    } cases[] = {
        { "fake_compile", FAULT_COMPILE, "error: planted" },
        { "fake_compiler_crash", FAULT_COMPILER_CRASH, "signal 11" },
        { "fake_compiler_hang", FAULT_COMPILER_HANG, "no answer" },
    };
    bq_compilers *pool = create("faults=compile,compiler_crash,compiler_hang", 1, 0.4);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        uint64_t bad = submit(pool, cases[i].family, (bq_params){ { (int32_t)cases[i].kind } }, 0);
        uint64_t good = submit(pool, "fake_inline", (bq_params){ { 8 << i, 1, 2 } }, 0);
        assert_int_equal(finish(pool).failed, i + 1);
        assert_int_equal(bq_compilers_state(pool, good), BQ_BUILD_READY);
        assert_int_equal(bq_compilers_failure(pool, bad), BQ_ERR_COMPILE);
        expect_text(bq_last_error(), cases[i].message);
    }
    bq_compilers_destroy(pool);
}

static void closing_does_not_wait_for_a_compiler(void **state)
{
    bq_compilers *pool = create("log=log faults=compiler_hang", 1, 1e5);
    uint64_t key = submit(pool, "fake_compiler_hang", (bq_params){ { FAULT_COMPILER_HANG } }, 0);
    while (!file_exists("log"))
        poll(NULL, 0, 5);
    assert_int_equal(bq_compilers_wait(pool, 0, 0.01).running, 1);
    assert_int_equal(bq_compilers_state(pool, key), BQ_BUILD_RUNNING);
    bq_compilers_destroy(pool);
}

int main(void)
{
    if (bq_plugin_load(plugins[0]) != BQ_OK)
        return bq_cli_exit(BQ_ERR_IO);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(plans_that_share_a_kernel_compile_it_once),
        FOLDER_TEST(the_highest_priority_goes_first),
        FOLDER_TEST(a_failing_compiler_costs_one_kernel),
        FOLDER_TEST(closing_does_not_wait_for_a_compiler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
