/* bqtune merge: nothing is lost, and neither order nor repetition shows. */
#include <string.h>
#include <unistd.h>

#include "tests/support/records.h"

static void add_pick(const bq_db_run *run, int64_t id, int tile)
{
    DB_OK(bq_db_pick_store(
        run, id, &(bq_db_pick){ 1, plan_of("fused", tile), "s", 1, 9, 9, .trials = tile }));
}

static void add_model(const bq_db_run *run, int64_t problem_id)
{
    DB_OK(bq_db_layer_store(run->db, &(bq_db_layer){ "model", "up", 1, 2, problem_id, "v", 1 }));
    DB_OK(bq_db_model_store(run, &(bq_db_model){ 0, "model", 1, "bf16", "nvfp4", "W4A16", "[1]",
                                                 "[]", .weight_error = 0.1 }));
    DB_OK(bq_db_baseline_store(run,
                               &(bq_db_baseline){ "shape", "vendor", "bf16", 1, .median_us = 5 }));
}

static void record(const char *path, setting given, int64_t n, int tile, double median_us)
{
    bq_db *db = database(path);
    bq_db_run run = begin_run(db, given);
    int64_t id = problem_with_n(db, n);
    DB_OK(add_timing(&run, id, 1, plan_of("vendor", 1), 99));
    DB_OK(add_timing(&run, id, 1, plan_of("vendor", 1), 99));
    add_winner(&run, id, plan_of("fused", tile), median_us);
    add_pick(&run, id, tile);
    DB_OK(bq_db_fit_store(&run, text_format("{\"fused\":{\"timings\":%d}}", tile), tile));
    add_model(&run, id);
    DB_OK(bq_db_progress_store(&run, id, &(bq_db_progress){ .visits = tile }));
    DB_OK(bq_db_run_end(&run, "done", NULL));
    bq_db_close(db);
}

static const char *ask(const char *path, const char *query)
{
    bq_db *db = NULL;
    DB_OK(bq_db_open(path, BQ_DB_READ, &db));
    const char *text = answer(db, query);
    bq_db_close(db);
    return text;
}

/* Every row of every table. */
static const char *contents(const char *path)
{
    char *names =
        text_format("%s", ask(path, "SELECT name FROM sqlite_master WHERE type = 'table'"));
    const char *all = "";
    for (char *name; (name = strsep(&names, ";"));) {
        const char *rows = ask(path, text_format("SELECT * FROM %s", name));
        if (!*rows)
            fail_msg("the table %s of %s is empty", name, path);
        all = text_format("%s%s: %s\n", all, name, rows);
    }
    return all;
}

static const char *exported(const char *path)
{
    return text_format("%s%s", expect_exit(BQTUNE("export", "--db", path), 0),
                       expect_exit(BQTUNE("export", "--db", path, "--format", "csv"), 0));
}

static void test_equals_one_history(void **state)
{
    static const struct {
        const char *path;
        setting given;
        int n, tile;
    } history[] = {
        { "b.db", { .driver = "540" }, 30, 1 },
        { "a.db", { .plugin = true }, 20, 2 },
        { "c.db", { .fused_code = "f0" }, 50, 3 },
        { "b.db", { 0 }, 10, 4 },
        { "c.db", { 0 }, 40, 5 },
        { "a.db", { .name = "last" }, 10, 6 },
    };
    for (size_t i = 0; i < BQ_COUNT(history); i++) {
        record(history[i].path, history[i].given, history[i].n, history[i].tile, 10 + (double)i);
        record("one.db", history[i].given, history[i].n, history[i].tile, 10 + (double)i);
    }
    expect_text(expect_exit(BQTUNE("merge", "-o", "abc.db", "a.db", "b.db", "c.db"), 0),
                "Runs: 6. Problems: 5. Measurements: 18.");
    static const char measurements[] =
        "SELECT run_id, n, driver, family, params, median_us, "
        "samples_us, stale FROM measurements ORDER BY measurement_id";
    assert_string_equal(ask("abc.db", measurements), ask("one.db", measurements));
    assert_string_equal(ask("abc.db", "SELECT n, params, stale FROM thresholds"),
                        "10|{\"tile\":6}|0;20|{\"tile\":2}|0;30|{\"tile\":1}|1;"
                        "40|{\"tile\":5}|0;50|{\"tile\":3}|1");
    assert_string_equal(ask("abc.db", "SELECT visits FROM progress ORDER BY 1"), "1;2;3;5;6");
    assert_string_equal(exported("abc.db"), exported("one.db"));
    assert_string_equal(ask("abc.db", "PRAGMA foreign_key_check"), "");

    expect_exit(BQTUNE("merge", "-o", "cba.db", "c.db", "b.db", "a.db", "b.db", "abc.db"), 0);
    expect_exit(BQTUNE("merge", "-o", "b.db", "c.db"), 0);
    expect_exit(BQTUNE("merge", "-o", "a.db", "b.db", "a.db", "c.db"), 0);
    assert_string_equal(contents("cba.db"), contents("abc.db"));
    assert_string_equal(contents("a.db"), contents("abc.db"));
}

static void test_devices_stay_apart(void **state)
{
    record("a.db", (setting){ .device = "Card B", .driver = "1" }, 10, 1, 5);
    record("b.db", (setting){ .device = "Card A", .driver = "2" }, 10, 2, 7);
    expect_exit(BQTUNE("merge", "-o", "m.db", "a.db", "b.db"), 0);
    assert_string_equal(ask("m.db", "SELECT device, median_us, stale FROM best"),
                        "Card A|7|0;Card B|5|0");
}

static void test_copy_of_a_live_run(void **state)
{
    bq_db *db = database("live.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 10);
    add_winner(&run, id, plan_of("fused", 1), 9);
    add_pick(&run, id, 1);
    DB_OK(bq_db_fit_store(&run, NULL, 1));
    add_model(&run, id);
    DB_OK(bq_db_progress_store(&run, id, &(bq_db_progress){ .visits = 1 }));
    expect_exit(BQTUNE("merge", "-o", "early.db", "live.db"), 0);
    add_winner(&run, id, plan_of("fused", 2), 8);
    DB_OK(bq_db_run_end(&run, "done", NULL));

    expect_message(BQTUNE("merge", "-o", "live.db", "early.db"), 1, "open in another process");
    bq_db_close(db);

    expect_exit(BQTUNE("merge", "-o", "x.db", "early.db", "live.db"), 0);
    expect_exit(BQTUNE("merge", "-o", "y.db", "live.db", "early.db"), 0);
    assert_string_equal(contents("x.db"), contents("y.db"));
    assert_string_equal(exported("x.db"), exported("live.db"));
    assert_string_equal(ask("x.db", "SELECT outcome, measurements FROM runs"), "done|2");
}

/* A run that decided each power of two up to `most`, and confirmed those up to `confirmed`. */
typedef struct effort {
    int tile, trials;
    int64_t least, confirmed, most;
    const char *layout;
    int fails; /* a tile that it found wrong */
    bool plugin;
    bool faster; /* than the default, confirmed or not */
} effort;

static void record_effort(const char *path, effort made)
{
    bq_db *db = database(path);
    bq_db_run run = begin_run(db, (setting){ .plugin = made.plugin });
    int64_t id = problem_with_n(db, 10);
    for (int i = 0; i < made.trials; i++)
        DB_OK(add_timing(&run, id, made.least, plan_of("vendor", i), 99));
    if (made.fails)
        DB_OK(bq_db_trial_add(&run, id,
                              &(bq_db_trial){ .tokens = 1,
                                              .plan = plan_of("fused", made.fails),
                                              .status = "wrong" }));
    bq_db_plan plan = plan_of("fused", made.tile);
    plan.layout = made.layout ? made.layout : plan.layout;
    for (int64_t tokens = made.least; tokens <= made.most; tokens *= 2)
        DB_OK(bq_db_decide(&run, id,
                           &(bq_db_decision){ tokens, plan, 5, .default_us = 5 + made.faster,
                                              .confirmed = tokens <= made.confirmed }));
    const bq_db_range range = { INT64_MAX, plan.family, plan.params };
    DB_OK(bq_db_entry_store(&run, id,
                            &(bq_db_entry){ .layout = plan.layout,
                                            .min_tuned = made.least,
                                            .max_tuned = made.most,
                                            .ranges = &range,
                                            .range_count = 1 }));
    bq_db_close(db);
}

static void test_the_best_proven_results_stand(void **state)
{
    static const struct {
        effort later;
        const char *best, *starts; /* tiles by count; and where each range starts, with its tile */
        bool warns;
    } cases[] = {
        { { 2, 1, 1, 0, 8, .fails = 0 }, "1;1;1;1", "1:1", false },
        { { 2, 50, 1, 0, 8, .fails = 0 }, "1;1;1;1", "1:1", false },
        { { 2, 3, 1, 2, 2, .plugin = true }, "1;1;1;1", "1:1", false },
        { { 2, 3, 1, 8, 8, .fails = 0 }, "1;1;1;2", "1:1;5:2", false },
        { { 2, 3, 1, 0, 8, .faster = true }, "1;1;1;2", "1:1;5:2", false },
        { { 2, 3, 32, 64, 64, .fails = 0 }, "1;1;1;1;2;2", "1:1;9:2", false },
        { { 2, 50, 1, 1, 8, .fails = 0 }, "2;1;1;2", "1:2;2:1;5:2", false },
        { { 2, 50, 2, 2, 2, .fails = 0 }, "1;2;1;1", "1:1;2:2;3:1", false },
        { { 2, 1, 1, 0, 8, .fails = 1 }, "2;2;2;2", "1:2", false },
        { { 2, 3, 1, 2, 16, .layout = "tiles" }, "1;1;1;1;2", "1:1", true },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *later = text_format("later%zu.db", i), *merged = text_format("m%zu.db", i);
        if (i == 0)
            record_effort("earlier.db", (effort){ 1, 20, 1, 4, 8, .fails = 0 });
        record_effort(later, cases[i].later);
        for (int pass = 0; pass < 2; pass++) {
            finished result = BQTUNE("merge", "-o", merged, later, "earlier.db");
            expect_exit(result, 0);
            assert_int_equal(strstr(result.err, "for 1 of the problems") != NULL, cases[i].warns);
            assert_string_equal(ask(merged, "SELECT json_extract(params, '$.tile') FROM best"),
                                cases[i].best);
            assert_string_equal(ask(merged, "SELECT min_tokens || ':' || "
                                            "json_extract(params, '$.tile') FROM thresholds"),
                                cases[i].starts);
        }
    }
}

static void test_bad_files_change_nothing(void **state)
{
    record("a.db", (setting){ 0 }, 10, 1, 5);
    record("b.db", (setting){ 0 }, 20, 1, 5);
    record("cut.db", (setting){ 0 }, 30, 1, 5);
    assert_int_equal(truncate("cut.db", 20000), 0);
    file_write("notes.txt", "not a database");
    const char *before = contents("a.db");
    snapshot input = take_snapshot("b.db"), notes = take_snapshot("notes.txt");
    static const char *const bad[] = { "absent.db", "notes.txt", "cut.db", "." };
    for (size_t i = 0; i < BQ_COUNT(bad); i++) {
        expect_message(BQTUNE("merge", "-o", "a.db", "b.db", bad[i]), 2, bad[i]);
        expect_exit(BQTUNE("merge", "-o", "new.db", "b.db", bad[i]), 2);
        assert_string_equal(contents("a.db"), before);
        expect_unchanged(input, bad[i]);
    }
    finished circular = BQTUNE("merge", "-o", "new.db", "./new.db", "b.db");
    expect_message(circular, 2, "new.db: No such file");
    expect_unchanged(input, "naming an absent output as an input");
    expect_exit(BQTUNE("merge", "-o", "notes.txt", "b.db"), 2);
    expect_unchanged(notes, "naming it as the output");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_equals_one_history),       FOLDER_TEST(test_devices_stay_apart),
        FOLDER_TEST(test_copy_of_a_live_run),       FOLDER_TEST(test_the_best_proven_results_stand),
        FOLDER_TEST(test_bad_files_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
