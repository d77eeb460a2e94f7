/* The worker, through its client: real faults on the CPU, and scripted times on the fake device. */
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/backends/fake.h"
#include "tests/support/backends/faults.h"
#include "tests/support/check.h"
#include "tests/support/support.h"
#include "tuner/base/cli.h"
#include "tuner/worker/worker.h"

static const char *const plugins[] = { BQ_FAKE_PLUGIN, BQ_PLANTED_PLUGIN };

static bq_worker *start_with(bq_worker_options options, const char *settings)
{
    setenv("BQ_FAKE", settings, 1);
    options.device = options.device ? options.device : "fake";
    options.plugins = plugins;
    options.plugin_count = BQ_COUNT(plugins);
    options.program = BQ_PROGRAM;
    bq_worker *worker = NULL;
    expect_ok(bq_worker_start(&options, &worker));
    return worker;
}

static bq_worker *start(const char *settings)
{
    return start_with((bq_worker_options){ 0 }, settings);
}

static bq_subject small(int64_t tokens)
{
    return (bq_subject){ BQ_INIT(bq_problem, .format = BQ_FORMAT_NVFP4, .n = 64, .k = 64), NULL,
                         tokens, NULL };
}

static bq_plan tiled(int tile, int split, int stages)
{
    return (bq_plan){ bq_family_find("fake_inline"), { { tile, split, stages } } };
}

static bq_plan faulty(const char *prefix, fault kind)
{
    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++)
        if (strncmp(family->name, prefix, strlen(prefix)) == 0 && family->axis_count == 1 &&
            strcmp(family->axes[0].name, "fault") == 0 && family->axes[0].values[0] == (int)kind)
            break;
    return (bq_plan){ family, { { (int32_t)kind } } };
}

static bq_measurement screen(bq_worker *worker, bq_subject subject, bq_plan plan)
{
    bq_measurement measured;
    expect_ok(bq_worker_screen(worker, &subject, &plan, INFINITY, &measured));
    return measured;
}

static bq_plan default_plan(bq_worker *worker, bq_subject subject)
{
    bq_plan plan;
    expect_ok(bq_worker_default(worker, &subject, &plan));
    return plan;
}

static void expect_outcome(const char *name, const bq_measurement *measured, bq_outcome outcome)
{
    if (measured->outcome != outcome)
        fail_msg("%s: %s (%s), expected %s", name, bq_outcome_name(measured->outcome),
                 measured->message, bq_outcome_name(outcome));
}

static void expect_time(const char *name, const bq_measurement *measured, double time_us)
{
    expect_outcome(name, measured, BQ_OUTCOME_OK);
    if (!(fabs(measured->median_us - time_us) < 1e-6 * time_us))
        fail_msg("%s: %.9g us, expected %.9g", name, measured->median_us, time_us);
}

static void right_plans_pass_in_every_format_and_type(void **state)
{
    static const struct {
        int64_t n, k, tokens;
    } shapes[] = { { 1, 32, 1 }, { 200, 416, 1 }, { 200, 416, 97 }, { 3, 64, 1400 } };
    bq_worker *worker = start_with((bq_worker_options){ .device = "cpu" }, "");
    for (int format = 0; bq_format_name(format); format++) {
        int64_t multiple = bq_format_describe(format)->k_multiple;
        for (int type = 0; bq_dtype_name(type); type++) {
            for (size_t i = 0; i < BQ_COUNT(shapes); i++) {
                int64_t k = (shapes[i].k + multiple - 1) / multiple * multiple;
                bq_subject subject = { BQ_INIT(bq_problem, .format = format, .activation = type,
                                               .n = shapes[i].n, .k = k),
                                       NULL, shapes[i].tokens, NULL };
                bq_measurement measured = screen(worker, subject, default_plan(worker, subject));
                expect_outcome(
                    text_format("%s %s shape %zu", bq_format_name(format), bq_dtype_name(type), i),
                    &measured, BQ_OUTCOME_OK);
                assert_true(measured.rel_error > 0 && measured.rel_error <= bq_error_bound(type));
                assert_true(measured.median_us > 0);
            }
        }
    }
    assert_int_equal(bq_worker_starts(worker), 1);
    bq_worker_stop(worker);
}

static void every_fault_is_named_and_spares_the_next_plan(void **state)
{
    static const struct {
        fault kind;
        bq_outcome outcome;
        const char *message;
    } cases[] = {
        { FAULT_WRONG, BQ_OUTCOME_WRONG, "1 of 6400 outputs" },
        { FAULT_NAN, BQ_OUTCOME_WRONG, "1 of 6400 outputs" },
        { FAULT_SILENT, BQ_OUTCOME_WRONG, "6400 of 6400 outputs" },
        { FAULT_SLOPPY, BQ_OUTCOME_WRONG, "relative error" },
        { FAULT_NO_BIAS, BQ_OUTCOME_WRONG, "with a bias" },
        { FAULT_TRUSTING, BQ_OUTCOME_WRONG, "1 of 6400 outputs" },
        { FAULT_UNSTEADY, BQ_OUTCOME_WRONG, "other bits" },
        { FAULT_OVERRUN, BQ_OUTCOME_WRONG, "out-of-bounds write, 1 byte past the end of the out" },
        { FAULT_UNDERRUN, BQ_OUTCOME_WRONG, "out-of-bounds write, 1 byte before the output" },
        { FAULT_GREEDY, BQ_OUTCOME_WRONG, "out-of-bounds write, 8 bytes past the end of the work" },
        { FAULT_VANDAL, BQ_OUTCOME_WRONG, "other bits" },
        { FAULT_CRASH, BQ_OUTCOME_CRASH, "signal 11" },
        { FAULT_HANG, BQ_OUTCOME_HANG, "no answer after" },
        { FAULT_POISON, BQ_OUTCOME_CRASH, "illegal memory access" },
        { FAULT_COMPILE, BQ_OUTCOME_COMPILE, "error: planted" },
        { FAULT_COMPILER_CRASH, BQ_OUTCOME_COMPILE, "signal 11" },
        { FAULT_COMPILER_HANG, BQ_OUTCOME_COMPILE, "no answer after" },
    };
    static const char *const devices[][2] = { { "cpu", "planted" }, { "fake", "fake" } };
    for (size_t d = 0; d < BQ_COUNT(devices); d++) {
        bq_worker_options options = { devices[d][0], .timeout_s = 0.4, .compile_timeout_s = 0.4 };
        bq_worker *worker = start_with(
            options, "faults=wrong,nan,silent,sloppy,no_bias,trusting,unsteady,overrun,underrun,"
                     "greedy,vandal,crash,hang,poison,compile,compiler_crash,compiler_hang");
        for (size_t i = 0; i < BQ_COUNT(cases); i++) {
            bq_plan plan = faulty(devices[d][1], cases[i].kind);
            bq_measurement measured = screen(worker, small(100), plan);
            expect_outcome(plan.family->name, &measured, cases[i].outcome);
            expect_text(measured.message, cases[i].message);
            assert_true(isnan(measured.median_us));
            measured = screen(worker, small(100), default_plan(worker, small(100)));
            expect_outcome(text_format("after %s", plan.family->name), &measured, BQ_OUTCOME_OK);
        }
        bq_worker_stop(worker);
    }
}

static void a_small_call_is_checked_on_4096_outputs(void **state)
{
    bq_worker *worker = start("faults=silent");
    expect_text(screen(worker, small(1), faulty("fake", FAULT_SILENT)).message, "4096 of 4096");
    bq_worker_stop(worker);
}

static void only_faults_cost_a_new_process(void **state)
{
    static const struct {
        fault kind;
        bq_outcome outcome;
        int new_processes;
    } cases[] = {
        { FAULT_WRONG, BQ_OUTCOME_WRONG, 0 },   { FAULT_COMPILE, BQ_OUTCOME_COMPILE, 0 },
        { FAULT_OVERRUN, BQ_OUTCOME_WRONG, 1 }, { FAULT_CRASH_ONCE, BQ_OUTCOME_OK, 1 },
        { FAULT_CRASH, BQ_OUTCOME_CRASH, 2 },   { FAULT_POISON, BQ_OUTCOME_CRASH, 2 },
    };
    bq_worker *worker = start("faults=wrong,compile,overrun,crash_once,crash,poison");
    screen(worker, small(8), tiled(8, 1, 2));
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        int before = bq_worker_starts(worker);
        bq_plan plan = faulty("fake", cases[i].kind);
        bq_measurement measured = screen(worker, small(8), plan);
        expect_outcome(plan.family->name, &measured, cases[i].outcome);
        assert_int_equal(bq_worker_starts(worker) - before, cases[i].new_processes);
    }
    bq_worker_stop(worker);
}

static void each_method_gives_its_own_time(void **state)
{
    const double cold = fake_inline_us(16, 2, 3, 40);
    const struct {
        const char *method;
        bq_method flags;
        double time_us;
    } cases[] = {
        { "graph,cold", { 0 }, cold },
        { "eager,cold", { .eager = true }, cold + 3 },
        { "graph,cold,pdl", { .dependent_launch = true }, cold - 1 },
        { "graph,warm", { .warm = true }, (cold + 15 * cold / 2) / 16 },
        { "eager,warm", { .eager = true, .warm = true }, cold / 2 + 3 },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_worker_options options = { .method = cases[i].flags };
        assert_string_equal(bq_method_name(options.method), cases[i].method);
        bq_worker *worker = start_with(options, "reference=device");
        bq_subject subject = small(40);
        bq_plan plan = tiled(16, 2, 3);
        bq_measurement measured = screen(worker, subject, plan);
        expect_time(cases[i].method, &measured, cases[i].time_us);
        expect_ok(bq_worker_time(worker, &subject, &plan, &measured));
        expect_time(cases[i].method, &measured, cases[i].time_us);
        assert_int_equal(measured.calls_per_sample, 16);
        assert_int_equal(measured.sample_count, BQ_MAX_SAMPLES);
        bq_worker_stop(worker);
    }
}

static void a_hopeless_plan_gets_one_sample(void **state)
{
    bq_worker *worker = start("");
    bq_subject subject = small(1024);
    bq_plan plan = tiled(8, 2, 3);
    bq_measurement measured;
    expect_ok(bq_worker_screen(worker, &subject, &plan, 10, &measured));
    assert_int_equal(measured.sample_count * (size_t)measured.calls_per_sample, 1);
    assert_int_equal(screen(worker, subject, plan).sample_count, 3);
    bq_worker_stop(worker);
}

static void only_throttled_samples_are_dropped(void **state)
{
    static const struct {
        const char *settings;
        double slowdown;
        bool drops, stays;
    } cases[] = {
        { "throttle=2", 1, true, false },
        { "throttle=1", 3, true, true },
        { "capped=1 others=2", 1, false, false },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_worker *worker = start(cases[i].settings);
        bq_measurement measured = screen(worker, small(8), tiled(8, 2, 3));
        expect_time(cases[i].settings, &measured, fake_inline_us(8, 2, 3, 8) * cases[i].slowdown);
        assert_true(measured.spread < 1e-9);
        assert_int_equal(measured.dropped > 0, cases[i].drops);
        assert_int_equal(measured.vitals.throttled, cases[i].stays);
        assert_int_equal(measured.vitals.other_processes, cases[i].drops ? 0 : 2);
        assert_true(measured.vitals.clock_mhz == 1500);
        bq_worker_stop(worker);
    }
}

static void drift_favours_nobody_in_a_race(void **state)
{
    bq_worker *worker = start("tie=1 drift=50");
    bq_subject subject = small(8);
    const bq_plan plans[] = { tiled(8, 1, 2), tiled(16, 1, 2), tiled(32, 1, 2) };
    double sums[3] = { 0 };
    double first = 0;
    bq_measurement measured[3];
    for (int round = 0; round < 12; round++) {
        expect_ok(bq_worker_race(worker, &subject, plans, 3, 1, measured));
        first = round ? first : measured[0].samples_us[0];
        for (int i = 0; i < 3; i++)
            sums[i] += measured[i].samples_us[0];
    }
    assert_true(measured[0].samples_us[0] > 1.25 * first);
    assert_true(fabs(sums[1] / sums[0] - 1) < 1e-3 && fabs(sums[2] / sums[0] - 1) < 1e-3);
    bq_worker_stop(worker);
}

static void a_race_goes_on_without_its_failures(void **state)
{
    bq_worker *worker = start("faults=crash,wrong,overrun");
    bq_subject subject = small(33);
    const bq_plan plans[] = { tiled(8, 1, 2),  faulty("fake", FAULT_CRASH),
                              tiled(64, 2, 3), faulty("fake", FAULT_WRONG),
                              tiled(7, 1, 2),  faulty("fake", FAULT_OVERRUN) };
    bq_measurement measured[BQ_COUNT(plans)];
    expect_ok(bq_worker_race(worker, &subject, plans, BQ_COUNT(plans), 5, measured));
    expect_time("first", &measured[0], fake_inline_us(8, 1, 2, 33));
    expect_outcome("second", &measured[1], BQ_OUTCOME_CRASH);
    expect_time("third", &measured[2], fake_inline_us(64, 2, 3, 33));
    expect_outcome("fourth", &measured[3], BQ_OUTCOME_WRONG);
    expect_outcome("fifth", &measured[4], BQ_OUTCOME_DECLINED);
    expect_outcome("sixth", &measured[5], BQ_OUTCOME_WRONG);
    assert_int_equal(measured[2].sample_count, 5);
    bq_worker_stop(worker);
}

static void checked_plans_outlast_other_problems_and_moved_buffers(void **state)
{
    bq_worker *worker = start("log=log");
    bq_subject other = small(9000);
    other.problem.n = 65;
    for (int pass = 0; pass < 2; pass++) {
        bq_measurement measured = screen(worker, small(8), tiled(8, 1, 2));
        expect_time("small", &measured, fake_inline_us(8, 1, 2, 8));
        measured = screen(worker, small(1000), tiled(8, 1, 2));
        expect_time("larger x", &measured, fake_inline_us(8, 1, 2, 1000));
        measured = screen(worker, other, tiled(128, 1, 2));
        expect_time("larger y", &measured, fake_inline_us(128, 1, 2, 9000));
    }
    assert_int_equal(occurrences(file_read("log", NULL), "bind "), 3);
    bq_worker_stop(worker);
}

static void the_device_is_described_and_asked_for_plans(void **state)
{
    bq_worker_options options = { .excluded = (const char *const[]){ "fake_dequant" },
                                  .excluded_count = 1 };
    bq_worker *worker = start_with(options, "driver=7.5 library=blas-9");
    assert_string_equal(bq_worker_caps(worker)->driver, "7.5");
    assert_string_equal(
        bq_layout_for(bq_worker_caps(worker), &BQ_INIT(bq_problem, .n = 1, .k = 1))->name,
        "fake_rows.1");
    assert_string_equal(bq_worker_library(worker, bq_family_find("fake_dequant")), "blas-9");
    assert_string_equal(bq_worker_library(worker, bq_family_find("fake_inline")), "");
    assert_string_equal(default_plan(worker, small(8192)).family->name, "fake_inline");

    bq_subject subject = small(64);
    bq_candidate *candidates = NULL;
    size_t count = 0;
    expect_ok(bq_worker_candidates(worker, &subject, tiled(0, 0, 0).family, &candidates, &count));
    assert_int_equal(count, 45);
    bq_plan best = tiled(64, 1, 2);
    assert_memory_equal(&candidates[0].plan, &best, sizeof best);
    free(candidates);
    bq_worker_stop(worker);
}

static void trouble_that_is_no_plans_fault_is_an_error(void **state)
{
    static const struct {
        const char *settings;
        int64_t n;
        bq_status status;
        const char *message;
    } cases[] = {
        { "lost=gone lose_after=1", 64, BQ_ERR_DEVICE, "was lost: " },
        { "reference=wrong", 64, BQ_ERR_DEVICE, "the device's reference gives" },
        { "", 1 << 30, BQ_ERR_MEMORY, "the device has 1.1 GB" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_worker *worker = start(cases[i].settings);
        bq_subject subject = small(8);
        subject.problem.n = cases[i].n;
        bq_plan plan = tiled(8, 1, 2);
        bq_measurement measured;
        assert_int_equal(bq_worker_screen(worker, &subject, &plan, INFINITY, &measured),
                         cases[i].status);
        expect_text(bq_last_error(), cases[i].message);
        bq_worker_stop(worker);
    }
    bq_worker *worker = NULL;
    bq_worker_options options = { "fake:3", plugins, 1, .program = BQ_PROGRAM };
    assert_int_equal(bq_worker_start(&options, &worker), BQ_ERR_NO_DEVICE);
    expect_text(bq_last_error(), "has 1 device");
}

static bool file_is_there(void *path)
{
    return file_exists(path);
}

static void a_wait_can_be_abandoned(void **state)
{
    bq_worker_options options = { .timeout_s = 600, .abandon = file_is_there, .context = "log" };
    bq_worker *worker = start_with(options, "faults=hang log=log");
    bq_measurement measured = screen(worker, small(8), faulty("fake", FAULT_HANG));
    expect_outcome("hang", &measured, BQ_OUTCOME_ABANDONED);
    bq_worker_stop(worker);
}

static pid_t first_binder(void)
{
    const char *line = NULL;
    while (!file_exists("log") || !(line = strstr(file_read("log", NULL), "bind 0 ")))
        poll(NULL, 0, 5);
    return (pid_t)strtol(line + strlen("bind 0 "), NULL, 10);
}

static void a_hung_worker_dies_with_its_parent(void **state)
{
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    pid_t parent = fork();
    if (parent == 0) {
        screen(start_with((bq_worker_options){ .timeout_s = 600 }, "faults=hang log=log"), small(8),
               faulty("fake", FAULT_HANG));
        _exit(1);
    }
    pid_t orphan = first_binder();
    kill(parent, SIGKILL);
    assert_int_equal(waitpid(parent, NULL, 0), parent);
    assert_int_equal(waitpid(orphan, NULL, 0), orphan);
}

static void *start_and_leave(void *worker)
{
    *(bq_worker **)worker = start("log=log");
    return NULL;
}

static void a_worker_outlives_an_interrupt_and_its_starting_thread(void **state)
{
    bq_worker *worker = NULL;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, start_and_leave, (void *)&worker), 0);
    pthread_join(thread, NULL);
    screen(worker, small(8), tiled(8, 1, 2));
    assert_int_not_equal(getpgid(first_binder()), getpgid(0));
    kill(first_binder(), SIGINT);
    assert_int_equal(screen(worker, small(9), tiled(8, 1, 2)).outcome, BQ_OUTCOME_OK);
    assert_int_equal(bq_worker_starts(worker), 1);

    kill(first_binder(), SIGKILL); /* as when memory runs out: no plan is blamed */
    assert_int_equal(screen(worker, small(10), tiled(8, 1, 2)).outcome, BQ_OUTCOME_OK);
    assert_int_equal(bq_worker_starts(worker), 2);
    bq_worker_stop(worker);
}

int main(void)
{
    for (size_t i = 0; i < BQ_COUNT(plugins); i++)
        if (bq_plugin_load(plugins[i]) != BQ_OK)
            return bq_cli_exit(BQ_ERR_IO);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(right_plans_pass_in_every_format_and_type),
        FOLDER_TEST(every_fault_is_named_and_spares_the_next_plan),
        FOLDER_TEST(a_small_call_is_checked_on_4096_outputs),
        FOLDER_TEST(only_faults_cost_a_new_process),
        FOLDER_TEST(each_method_gives_its_own_time),
        FOLDER_TEST(a_hopeless_plan_gets_one_sample),
        FOLDER_TEST(only_throttled_samples_are_dropped),
        FOLDER_TEST(drift_favours_nobody_in_a_race),
        FOLDER_TEST(a_race_goes_on_without_its_failures),
        FOLDER_TEST(checked_plans_outlast_other_problems_and_moved_buffers),
        FOLDER_TEST(the_device_is_described_and_asked_for_plans),
        FOLDER_TEST(trouble_that_is_no_plans_fault_is_an_error),
        FOLDER_TEST(a_wait_can_be_abandoned),
        FOLDER_TEST(a_hung_worker_dies_with_its_parent),
        FOLDER_TEST(a_worker_outlives_an_interrupt_and_its_starting_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
