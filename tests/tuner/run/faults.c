/* Plans that misbehave, and machines that do: a run goes on, or stops and loses nothing. */
#include <signal.h>
#include <sqlite3.h>

#include "tests/support/run.h"

#define LONG_WORK FOUR_SHAPES ", tokens: [1, 64, 1024]"
#define FAILURES "SELECT DISTINCT family, status FROM failures ORDER BY 1"

static void fast_wrong_plans_are_recorded_and_never_chosen(void **state)
{
    configure("faults=wrong,nan,silent,sloppy,no_bias,trusting,unsteady,overrun,greedy", "",
              ONE_SHAPE ", tokens: {min: 1, max: 128}");
    expect_text(tune().out, "Failed: 9 wrong.");
    expect_rows(FAILURES, "fake_greedy,wrong\nfake_nan,wrong\nfake_no_bias,wrong\n"
                          "fake_overrun,wrong\nfake_silent,wrong\nfake_sloppy,wrong\n"
                          "fake_trusting,wrong\nfake_unsteady,wrong\nfake_wrong,wrong");
    expect_text(rows("SELECT message FROM failures WHERE family = 'fake_overrun'"),
                "out-of-bounds write");
    expect_rows("SELECT family FROM thresholds UNION SELECT family FROM best", "fake_inline");
}

static void a_plan_that_spoils_the_inputs_gets_no_other_blamed(void **state)
{
    configure("faults=vandal", "", ONE_SHAPE ", tokens: [1, 64]");
    tune();
    expect_rows(FAILURES, "fake_vandal,wrong");
}

static void crashes_hangs_and_failed_compiles_are_recorded(void **state)
{
    configure("faults=crash,hang,poison,compile,compiler_crash", "trial_timeout: 500ms",
              ONE_SHAPE ", tokens: [1, 64]");
    tune();
    expect_rows(FAILURES, "fake_compile,compile\nfake_compiler_crash,compile\nfake_crash,crash\n"
                          "fake_hang,hang\nfake_poison,crash");
    expect_rows("SELECT count(*) FROM best WHERE speedup > 1.1", "2");
    assert_null(strstr(tune().out, "Failed")); /* none is tried again */
}

static void real_faults_on_the_cpu_are_survived(void **state)
{
    file_write("t.yaml", "device: cpu\ntrial_timeout: 500ms\nplugins: ['" BQ_PLANTED_PLUGIN "']\n"
                         "workloads: [{op: dense, " ONE_SHAPE ", tokens: 4, families:\n"
                         "  [cpu_portable, planted_crash, planted_hang, planted_overrun]}]\n");
    tune();
    expect_rows(FAILURES, "planted_crash,crash\nplanted_hang,hang\nplanted_overrun,wrong");
    expect_rows("SELECT DISTINCT family FROM thresholds", "cpu_portable");
}

static void a_problem_with_no_working_plan_fails_the_run(void **state)
{
    configure("faults=wrong", "",
              ONE_SHAPE ", tokens: 4, families: fake_wrong}, "
                        "{op: dense, format: nvfp4, shapes: [{n: 64, k: 64}], tokens: 4");
    expect_message(BQTUNE("run", "t.yaml"), 1, "fp8_block bf16 n=64 k=64: every plan failed");
    expect_rows("SELECT DISTINCT format FROM thresholds", "nvfp4");
    assert_true(file_exists("t_table.h"));
}

static void the_table_carries_what_failed_even_if_nothing_worked(void **state)
{
    configure("faults=wrong,crash", "",
              ONE_SHAPE ", tokens: 4, families: [fake_wrong, fake_crash]");
    expect_exit(BQTUNE("run", "t.yaml"), 1);
    expect_text(file_read("t_table.h", NULL), "BQ_FAILED, BQ_FAILED");
    const char *table = file_read("t_table.json", NULL);
    expect_text(table, "\"bq_table\": 2");
    assert_string_equal(table,
                        expect_exit(BQTUNE("export", "--db", "t.db", "--format", "json"), 0));
    bound binding = bind_problem("fake:0", "t_table.json", ONE_PROBLEM, LENIENT);
    expect_text(choice_at(&binding, 4).reason, "passes over 2 plans, first of fake_crash");
    unbind(&binding);
}

static void counts_too_large_for_the_device_are_left_out(void **state)
{
    configure("", "", ONE_SHAPE ", tokens: [4, 100000000]");
    expect_text(tune().err, "the device has 1.1 GB");
    expect_rows("SELECT tokens FROM best", "4");
}

static void expect_resumption(void)
{
    const char *kept = rows("SELECT count(*) FROM measurements");
    assert_string_not_equal(kept, "0");
    configure("", "", LONG_WORK);
    expect_text(tune().out, "already stored");
    expect_rows("SELECT count(*) FROM measurements WHERE run_id = 1", kept);
    expect_rows("SELECT count(*) FROM best WHERE speedup > 1.05", "12");
    expect_rows("SELECT count(*) FROM failures", "0");
}

static void ctrl_c_exports_what_is_known(void **state)
{
    configure("bind_ms=20 log=log", "", LONG_WORK);
    process running = START(BQ_PROGRAM, "run", "t.yaml");
    await_text("log", "bind", 12);
    kill(-running.pid, SIGINT);
    expect_text(expect_exit(process_finish(running), 128 + SIGINT), "Run it again");
    expect_rows("SELECT outcome FROM runs", "interrupted");
    bound binding = bind_problem("fake", "t_table.json", ONE_PROBLEM, STRICT);
    assert_int_equal(binding.status, BQ_OK);
    unbind(&binding);
    expect_resumption();
}

static void a_lost_device_stops_the_run(void **state)
{
    configure("lost=gone lose_after=40", "", LONG_WORK);
    expect_message(BQTUNE("run", "t.yaml"), 1, "was lost");
    assert_true(file_exists("t_table.h"));
    expect_resumption();
}

static void a_full_disk_stops_the_run(void **state)
{
    configure("", "", LONG_WORK);
    finished result = RUN("prlimit", "--fsize=700000", BQ_PROGRAM, "run", "t.yaml");
    expect_message(result, 1, "t.db");
    expect_text(result.err, "Finished trials are kept");
    expect_resumption();
}

static void a_locked_database_stops_the_run(void **state)
{
    configure("bind_ms=20 log=log", "budget: 20s", LONG_WORK);
    process running = START(BQ_PROGRAM, "run", "t.yaml");
    await_text("log", "bind", 12);
    sqlite3 *other = NULL;
    assert_int_equal(sqlite3_open("t.db", &other), SQLITE_OK);
    sqlite3_busy_timeout(other, 10000);
    assert_int_equal(sqlite3_exec(other, "BEGIN IMMEDIATE", NULL, NULL, NULL), SQLITE_OK);
    finished result = process_finish(running);
    sqlite3_close(other);
    expect_message(result, 1, "locked");
    expect_resumption();
}

static void two_runs_share_a_database(void **state)
{
    configure("bind_ms=1", "", "format: mxfp8, shapes: [{n: 64, k: 64}], tokens: [1, 64, 1024]");
    assert_int_equal(rename("t.yaml", "u.yaml"), 0);
    configure("bind_ms=1", "", ONE_SHAPE ", tokens: [1, 64, 1024]");
    process other = START(BQ_PROGRAM, "run", "u.yaml", "--db", "t.db");
    tune();
    expect_exit(process_finish(other), 0);
    expect_rows("SELECT format, count(*) FROM best WHERE speedup > 1.05 GROUP BY 1",
                "fp8_block,3\nmxfp8,3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(fast_wrong_plans_are_recorded_and_never_chosen),
        FOLDER_TEST(a_plan_that_spoils_the_inputs_gets_no_other_blamed),
        FOLDER_TEST(crashes_hangs_and_failed_compiles_are_recorded),
        FOLDER_TEST(real_faults_on_the_cpu_are_survived),
        FOLDER_TEST(a_problem_with_no_working_plan_fails_the_run),
        FOLDER_TEST(the_table_carries_what_failed_even_if_nothing_worked),
        FOLDER_TEST(counts_too_large_for_the_device_are_left_out),
        FOLDER_TEST(ctrl_c_exports_what_is_known),
        FOLDER_TEST(a_lost_device_stops_the_run),
        FOLDER_TEST(a_full_disk_stops_the_run),
        FOLDER_TEST(a_locked_database_stops_the_run),
        FOLDER_TEST(two_runs_share_a_database),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
