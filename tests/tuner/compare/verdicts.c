/* bqtune compare: the verdicts, and the exit status that CI relies on. */
#include <math.h>
#include <string.h>

#include "tests/support/records.h"
#include "tuner/compare/verdict.h"

static void test_verdicts(void **state)
{
    static const struct {
        const char *name;
        double ratios[4], spread;
        const char *want;
    } cases[] = {
        { "equal", { 1, 1, 1, 1 }, 0, "same" },
        { "within the tolerance", { 1.04, 0.96, 1.04, 1.04 }, 0, "same" },
        { "one count slower", { 1, 1.06, 1, 1 }, 0, "slower" },
        { "one count faster", { 1, 1, 0.9, 1 }, 0, "faster" },
        { "gains do not hide a loss", { 0.5, 0.5, 0.5, 1.2 }, 0, "slower" },
        { "one noisy count", { 1, 1.15, 1, 1 }, 0.05, "same" },
        { "every noisy count slower", { 1.15, 1.15, 1.15, 1.15 }, 0.05, "slower" },
        { "every noisy count faster", { 0.87, 0.87, 0.87, 0.87 }, 0.05, "faster" },
        { "no spread known", { 1, 1, 1, 1.06 }, NAN, "slower" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_change change = { .tolerance = 0.05 };
        for (int j = 0; j < 4; j++)
            bq_change_add(&change, 1 << j, (bq_timed){ 10, cases[i].spread },
                          (bq_timed){ 10 * cases[i].ratios[j], cases[i].spread });
        const char *got = bq_verdict_name(bq_change_verdict(&change));
        if (strcmp(got, cases[i].want) != 0)
            fail_msg("%s: got %s, want %s", cases[i].name, got, cases[i].want);
    }
}

static void decide(const char *path, setting given, int64_t n, int64_t tokens, double median_us)
{
    bq_db *db = database(path);
    bq_db_run run = begin_run(db, given);
    const bq_db_decision decision = { tokens, plan_of("fused", 1), .median_us = median_us };
    DB_OK(bq_db_decide(&run, problem_with_n(db, n), &decision));
    bq_db_close(db);
}

static void test_command(void **state)
{
    static const struct {
        int n, tokens;
        double before_us, after_us; /* 0 where that side has none */
    } times[] = {
        { 1, 1, 10, 0 },  { 2, 1, 10, 10 }, { 2, 2, 0, 99 }, { 2, 4, 10, 40 }, { 3, 1, 10, 5 },
        { 4, 1, 10, 10 }, { 5, 1, 10, 0 },  { 5, 2, 0, 10 }, { 6, 1, 0, 10 },
    };
    for (size_t i = 0; i < BQ_COUNT(times); i++) {
        if (times[i].before_us > 0)
            decide("old.db", (setting){ 0 }, times[i].n, times[i].tokens, times[i].before_us);
        if (times[i].after_us > 0)
            decide("new.db", (setting){ .driver = "560" }, times[i].n, times[i].tokens,
                   times[i].after_us);
    }
    finished result = BQTUNE("compare", "old.db", "new.db", "--format", "csv");
    static const char *const rows[] = {
        ",1,1000,missing,,0,,,", ",2,1000,slower,2,2,4,4,", ",3,1000,faster,0.5,1,1,0.5,",
        ",4,1000,same,1,1,1,1,", ",5,1000,disjoint,,0,,,",  ",6,1000,new,,0,,,",
    };
    for (size_t i = 0; i < BQ_COUNT(rows); i++)
        expect_text(expect_exit(result, 1), rows[i]);
    expect_text(result.err, "1 faster, 1 slower, 1 the same, 3 not compared");
    expect_exit(BQTUNE("compare", "old.db", "new.db", "--tolerance", "400%"), 0);
    expect_exit(BQTUNE("compare", "new.db", "new.db"), 0);
}

/* As on an H100, where a race at the power cap takes 17% longer than the plan's other timings. */
static void record_timings(const char *path, double screened_us, double raced_us)
{
    bq_db *db = database(path);
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 1);
    DB_OK(add_timing(&run, id, 1, plan_of("fused", 2), 1));
    DB_OK(add_timing(&run, id, 2, plan_of("fused", 1), 1));
    DB_OK(add_timing(&run, id, 1, plan_of("fused", 1), screened_us));
    add_winner(&run, id, plan_of("fused", 1), raced_us);
    bq_db_close(db);
}

static void test_a_slow_race_is_no_regression(void **state)
{
    record_timings("cool.db", 100, 100);
    record_timings("hot.db", 101, 117);
    record_timings("slow.db", 110, 110);
    expect_text(expect_exit(BQTUNE("compare", "cool.db", "hot.db", "--format=csv"), 0),
                ",same,1.01,");
    expect_text(expect_exit(BQTUNE("compare", "hot.db", "slow.db", "--format=csv"), 1),
                ",slower,1.089");
}

static void test_what_cannot_be_compared(void **state)
{
    decide("a.db", (setting){ 0 }, 1, 1, 10);
    decide("b.db", (setting){ 0 }, 2, 1, 10);
    decide("two.db", (setting){ 0 }, 1, 1, 10);
    decide("two.db", (setting){ .device = "Card B" }, 1, 1, 20);
    bq_db_close(database("empty.db"));
    static const char *const cases[][3] = {
        { "b.db", "5", "in common" },
        { "two.db", "5", "choose one" },
        { "empty.db", "5", "no tuned problem" },
        { "absent.db", "5", "No such file" },
        { "a.db", "some", "a percentage" },
        { "a.db", "0.05", "a percentage" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        finished result = BQTUNE("compare", "a.db", cases[i][0], "--tolerance", cases[i][1]);
        expect_message(result, 2, cases[i][2]);
    }
    expect_exit(BQTUNE("compare", "a.db", "two.db", "--device", "card a"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_verdicts),
        FOLDER_TEST(test_command),
        FOLDER_TEST(test_a_slow_race_is_no_regression),
        FOLDER_TEST(test_what_cannot_be_compared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
