/* A change of environment marks the rows that it affects, and no others. */
#include <string.h>

#include "tests/support/records.h"

/* "fused" wins n = 1, "vendor" n = 2, and the plug-in's "mine" n = 3. */
static bq_db *tuned(const char *path, bq_db_run *run)
{
    static const char *const families[] = { "fused", "vendor", "mine" };
    bq_db *db = database(path);
    *run = begin_run(db, (setting){ .plugin = true });
    for (int i = 0; i < 3; i++)
        add_winner(run, problem_with_n(db, i + 1), plan_of(families[i], 8), 5);
    return db;
}

static void count_trial(void *user, const bq_db_trial *trial)
{
    ++*(int *)user;
}

static void test_each_change_marks_its_own_rows(void **state)
{
    static const struct {
        const char *name;
        setting change;
        const char *stale; /* by n */
        int stale_count, resumable;
    } cases[] = {
        { "nothing", { .plugin = true }, "", 0, 3 },
        { "no plug-in", { 0 }, "", 0, 2 },
        { "driver", { .driver = "560" }, "1;2;3", 3, 0 },
        { "compiler", { .compiler = "12.8" }, "1;2;3", 3, 0 },
        { "kernel", { .fused_code = "f2" }, "1", 1, 1 },
        { "library", { .vendor_library = "blas 2" }, "2", 1, 1 },
        { "timing", { .timing = "eager,warm" }, "", 0, 0 },
        { "timing and kernel", { .timing = "eager,warm", .fused_code = "f2" }, "1", 1, 0 },
        { "another card's driver", { .device = "Card B", .driver = "560" }, "", 0, 0 },
    };
    static const char *const views[] = { "trials", "best", "thresholds" };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_db_run run;
        bq_db *db = tuned(cases[i].name, &run);
        run = begin_run(db, cases[i].change);
        for (size_t j = 0; j < BQ_COUNT(views); j++) {
            const char *got =
                answer(db, text_format("SELECT n FROM %s WHERE stale ORDER BY n", views[j]));
            if (strcmp(got, cases[i].stale) != 0)
                fail_msg("%s: stale in %s: \"%s\"", cases[i].name, views[j], got);
        }
        int resumable = 0;
        for (int n = 1; n <= 3; n++)
            DB_OK(bq_db_trials_read(&run, problem_with_n(db, n), count_trial, &resumable));
        if (run.stale_trials != cases[i].stale_count || resumable != cases[i].resumable)
            fail_msg("%s: %d stale, %d resumable", cases[i].name, (int)run.stale_trials, resumable);
        bq_db_close(db);
    }
}

static void test_going_back_revives_the_old_rows(void **state)
{
    static const char best[] = "SELECT driver, median_us, stale FROM best WHERE n = 1";
    bq_db_run run;
    bq_db *db = tuned("a.db", &run);
    run = begin_run(db, (setting){ .driver = "560" });
    add_winner(&run, problem_with_n(db, 1), plan_of("fused", 16), 7);
    expect_answer(db, best, "560|7|0");
    expect_answer(db, "SELECT n, inline_us FROM strategies", "1|7");
    begin_run(db, (setting){ .plugin = true });
    expect_answer(db, best, "550|5|0");
    expect_answer(db, "SELECT params FROM thresholds WHERE n = 1", "{\"tile\":8}");
    expect_answer(db, "SELECT driver FROM trials WHERE stale", "560");
    bq_db_close(db);
}

static const char *table_text(bq_db *db, bq_db_selection selection)
{
    bq_db_table table;
    DB_OK(bq_db_table_read(db, &selection, &table));
    const char *text = text_format("%zu stale", table.stale_count);
    for (size_t i = 0; i < table.entry_count; i++) {
        const bq_db_range *range = table.entries[i].ranges;
        text = text_format("%s, %s%s", text, range->family, strchr(range->params, ':'));
    }
    bq_db_table_free(&table);
    return text;
}

static void test_a_table_holds_what_is_fresh_or_named(void **state)
{
    static const char original[] = "0 stale, fused:8}, vendor:8}, mine:8}";
    bq_db_run first;
    bq_db *db = tuned("a.db", &first);
    bq_db_run second = begin_run(db, (setting){ .fused_code = "f2", .plugin = true });
    assert_string_equal(table_text(db, (bq_db_selection){ 0 }), "1 stale, vendor:8}, mine:8}");
    add_winner(&second, problem_with_n(db, 1), plan_of("fused", 16), 7);
    assert_string_equal(table_text(db, (bq_db_selection){ 0 }),
                        "0 stale, fused:16}, vendor:8}, mine:8}");
    const char *name = answer(db, "SELECT environment FROM runs WHERE run_id = 1");
    assert_string_equal(table_text(db, (bq_db_selection){ .environment = name }), original);
    assert_string_equal(table_text(db, (bq_db_selection){ .run_id = first.id }), original);
    bq_db_close(db);
}

/* A threshold is a crossover between two plans, so either one's change undoes it. */
static void test_one_stale_plan_takes_its_whole_entry(void **state)
{
    static const bq_db_range ranges[] = { { 16, "fused", "{}" }, { INT64_MAX, "vendor", "{}" } };
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    const bq_db_entry entry = { NULL, "rows", 1, 96, ranges, 2 };
    DB_OK(bq_db_entry_store(&run, problem_with_n(db, 1), &entry));
    begin_run(db, (setting){ .vendor_library = "blas 2" });
    expect_answer(db, "SELECT family, stale FROM thresholds", "fused|1;vendor|1");
    bq_db_close(db);
}

static size_t failures_in(bq_db *db, bq_db_selection selection)
{
    bq_db_table table;
    DB_OK(bq_db_table_read(db, &selection, &table));
    size_t count = table.failure_count;
    bq_db_table_free(&table);
    return count;
}

static void test_a_failure_holds_under_any_timing_until_its_code_changes(void **state)
{
    bq_db_run first;
    bq_db *db = tuned("a.db", &first);
    bq_db_run other = begin_run(db, (setting){ .timing = "eager,warm" });
    bq_db_trial wrong = { 1, plan_of("fused", 32), "screen", .status = "wrong" };
    for (; wrong.tokens < 3; wrong.tokens++)
        DB_OK(bq_db_trial_add(&other, problem_with_n(db, 1), &wrong));
    assert_int_equal(failures_in(db, (bq_db_selection){ 0 }), 1);
    begin_run(db, (setting){ .fused_code = "f2" });
    assert_int_equal(failures_in(db, (bq_db_selection){ 0 }), 0);
    assert_int_equal(failures_in(db, (bq_db_selection){ .run_id = first.id }), 1);
    bq_db_close(db);
}

static void list_winner(void *user, const bq_db_winner *winner)
{
    const char **text = user;
    *text =
        text_format("%s%s:%d%d ", *text, winner->plan.family, winner->same_device, winner->fresh);
}

static const char *winners(const bq_db_run *run, int64_t problem_id)
{
    const char *text = "";
    DB_OK(bq_db_winners_read(run, problem_id, list_winner, (void *)&text));
    return text;
}

static void test_stale_and_foreign_winners_remain_as_hints(void **state)
{
    bq_db_run run;
    bq_db *db = tuned("a.db", &run);
    assert_string_equal(winners(&run, 0), "fused:11 vendor:11 mine:11 ");
    run = begin_run(db, (setting){ .fused_code = "f2" });
    assert_string_equal(winners(&run, 0), "fused:10 vendor:11 mine:10 ");
    assert_string_equal(winners(&run, problem_with_n(db, 1)), "");
    assert_string_equal(winners(&run, problem_with_n(db, 2)), "vendor:11 ");
    run = begin_run(db, (setting){ .device = "Card B" });
    assert_string_equal(winners(&run, 0), "fused:00 vendor:00 mine:00 ");
    bq_db_close(db);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_each_change_marks_its_own_rows),
        FOLDER_TEST(test_going_back_revives_the_old_rows),
        FOLDER_TEST(test_a_table_holds_what_is_fresh_or_named),
        FOLDER_TEST(test_one_stale_plan_takes_its_whole_entry),
        FOLDER_TEST(test_a_failure_holds_under_any_timing_until_its_code_changes),
        FOLDER_TEST(test_stale_and_foreign_winners_remain_as_hints),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
