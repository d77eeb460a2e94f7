/* What is written comes back, through the views and through the readers that a run resumes by. */
#include <math.h>

#include "tests/support/records.h"

#define PROBLEM                                                                                    \
    "problem_id, device, driver, timing, op, format, activation, quantize_activations, n, k,"      \
    " experts, top_k, hidden, intermediate, problem, "
#define PLAN "strategy, family, layout, params"
#define TRIAL PROBLEM "tokens, " PLAN ", status, median_us, spread, rel_error, stale"

static void test_views_have_their_promised_columns(void **state)
{
    static const struct {
        const char *view, *columns, *rows;
    } cases[] = {
        { "trials", TRIAL, "1" },
        { "best", TRIAL ", default_us, speedup, tflops, gbps, roofline", "1" },
        { "strategies", PROBLEM "tokens, inline_us, dequant_us, native_us", "1" },
        { "thresholds", PROBLEM "min_tokens, max_tokens, " PLAN, "1" },
        { "measurements", TRIAL ", samples_us, clock_mhz, celsius, throttled", "1" },
        { "failures", TRIAL ", message", "0" },
        { "layers", "model, module, tensor_parallel, count, problem_id, variant, rows_per_token",
          "0" },
        { "runs", "run_id, name, version, outcome, environment, driver, compiler, config", "1" },
        { "devices", "device_id, device, backend, units, target, driver", "1" },
    };
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    add_winner(&run, problem_with_n(db, 500), plan_of("fused", 8), 2);
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_answer(db,
                      text_format("SELECT count(*) FROM (SELECT %s FROM %s)", cases[i].columns,
                                  cases[i].view),
                      cases[i].rows);
    expect_answer(db, "SELECT device, driver, timing, op, format, activation, n, k FROM best",
                  "Card A|550|graph,cold|dense|fp8_tensor|bf16|500|1000");
    bq_db_close(db);
}

static void test_best_derives_its_rates(void **state)
{
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 500);
    bq_db_decision decision = {
        .tokens = 1, .plan = plan_of("fused", 8), .median_us = 2, .default_us = 3
    };
    DB_OK(bq_db_decide(&run, id, &decision));
    decision.tokens = 1000;
    decision.median_us = 20;
    decision.default_us = NAN;
    DB_OK(bq_db_decide(&run, id, &decision));
    /* 500,004 bytes of weights; each token is 1e6 flops and 3,000 bytes. */
    expect_answer(db, "SELECT tokens, speedup, tflops, gbps, roofline FROM best",
                  "1|1.5|0.5|251.502|0.251502;1000|NULL|50|175|0.5");
    bq_db_close(db);
}

/* A lucky screening time is the least in the database, and must not be what is reported. */
static void test_a_plan_shows_its_latest_measurement(void **state)
{
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 500);
    DB_OK(add_timing(&run, id, 1, plan_of("fused", 8), 3));
    DB_OK(add_timing(&run, id, 1, plan_of("fused", 16), 4));
    DB_OK(add_timing(&run, id, 1, plan_of("vendor", 1), 9));
    DB_OK(add_timing(&run, id, 1, plan_of("vendor", 2), 7));
    add_winner(&run, id, plan_of("fused", 8), 5);
    expect_answer(db, "SELECT median_us FROM trials ORDER BY 1", "4;5;7;9");
    expect_answer(db, "SELECT count(*) FROM measurements", "5");
    expect_answer(db, "SELECT params, median_us FROM best", "{\"tile\":8}|5");
    expect_answer(db, "SELECT inline_us, dequant_us, native_us FROM strategies", "5|7|NULL");
    bq_db_close(db);
}

static void test_a_failure_has_no_time(void **state)
{
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ .name = "x'); DROP TABLE run; --" });
    int64_t id = problem_with_n(db, 500);
    DB_OK(add_timing(&run, id, 1, plan_of("fused", 8), 3));
    bq_db_trial trial = { .tokens = 1,
                          .plan = plan_of("vendor", 1),
                          .status = "wrong",
                          .message = "it's \"off\"",
                          .median_us = 0.1,
                          .rel_error = 0.5 };
    DB_OK(bq_db_trial_add(&run, id, &trial));
    DB_OK(bq_db_run_end(&run, "done", NULL));
    expect_answer(db, "SELECT family, status, median_us, rel_error, message FROM failures",
                  "vendor|wrong|NULL|0.5|it's \"off\"");
    expect_answer(db, "SELECT inline_us, dequant_us FROM strategies", "3|NULL");
    expect_answer(db, "SELECT name, outcome, measurements, failures, config FROM runs",
                  "x'); DROP TABLE run; --|done|2|1|name: test\n");
    bq_db_close(db);
}

static const char *trial_text(const bq_db_trial *trial)
{
    const char *text = text_format(
        "%lld %s %s %s %s %s %s %g %g %g %d %g %g %g %g %d %d %d", (long long)trial->tokens,
        trial->plan.family, trial->plan.layout, trial->plan.params, trial->phase, trial->status,
        trial->message, trial->median_us, trial->spread, trial->rel_error, trial->dropped_samples,
        trial->clock_mhz, trial->memory_clock_mhz, trial->celsius, trial->watts, trial->throttled,
        trial->power_capped, trial->other_processes);
    for (size_t i = 0; i < trial->sample_count; i++)
        text = text_format("%s %.9g", text, trial->samples_us[i]);
    return text;
}

static void keep_trial_text(void *user, const bq_db_trial *trial)
{
    *(const char **)user = trial_text(trial);
}

static void test_a_later_run_reads_a_trial_back_whole(void **state)
{
    const double samples[] = { 12.3456789, 0.001, 7e6 };
    const bq_db_trial trial = {
        .tokens = 33,
        .plan = plan_of("fused", 8),
        .phase = "race",
        .status = "ok",
        .message = "note",
        .median_us = 12.5,
        .spread = 0.02,
        .rel_error = 0.003,
        .samples_us = samples,
        .sample_count = 3,
        .dropped_samples = 4,
        .clock_mhz = 1755,
        .memory_clock_mhz = 2619,
        .celsius = 61,
        .watts = 650,
        .throttled = true,
        .other_processes = 2,
    };
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    DB_OK(bq_db_trial_add(&run, problem_with_n(db, 500), &trial));
    bq_db_close(db);

    db = database("a.db");
    run = begin_run(db, (setting){ 0 });
    const char *read = "";
    DB_OK(bq_db_trials_read(&run, problem_with_n(db, 500), keep_trial_text, (void *)&read));
    assert_string_equal(read, trial_text(&trial));
    expect_answer(db, "SELECT value FROM measurements, json_each(samples_us)",
                  "12.3457;0.001;7e+06");
    bq_db_close(db);
}

static void test_ranges_are_replaced_whole_or_not_at_all(void **state)
{
    static const bq_db_range good[] = { { 16, "fused", "{}" }, { INT64_MAX, "vendor", "{}" } };
    static const bq_db_range bad[][2] = {
        { { 0, "fused", "{}" }, { INT64_MAX, "vendor", "{}" } },
        { { 16, "fused", "{}" }, { 32, "vendor", "{}" } },
        { { 8, "fused", "{}" }, { INT64_MAX, "unheard_of", "{}" } },
    };
    static const char ranges[] = "SELECT min_tokens, max_tokens, strategy FROM thresholds";
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 500);
    add_winner(&run, id, plan_of("fused", 8), 5);
    DB_OK(bq_db_entry_store(&run, id, &(bq_db_entry){ NULL, "rows", 1, 96, good, 2 }));
    for (size_t i = 0; i < BQ_COUNT(bad); i++) {
        const bq_db_entry entry = { NULL, "rows", 1, 96, bad[i], 2 };
        assert_int_equal(bq_db_entry_store(&run, id, &entry), BQ_DB_INPUT);
        expect_answer(db, ranges, "1|16|inline;17|9223372036854775807|dequant");
    }
    DB_OK(bq_db_entry_store(&run, id, &(bq_db_entry){ .layout = "rows" }));
    expect_answer(db, ranges, "");
    bq_db_close(db);
}

static void test_a_batch_is_kept_or_discarded_together(void **state)
{
    bq_db *db = database("a.db");
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t id = problem_with_n(db, 500);
    for (int keep = 0; keep <= 1; keep++) {
        DB_OK(bq_db_batch_begin(db));
        DB_OK(add_timing(&run, id, 1, plan_of("fused", 8), 3));
        assert_int_equal(add_timing(&run, id, 1, plan_of("unheard_of", 8), 3), BQ_DB_INPUT);
        DB_OK(add_timing(&run, id, 2, plan_of("fused", 8), 4));
        DB_OK(bq_db_batch_end(db, keep));
        expect_answer(db, "SELECT median_us FROM measurements", keep ? "3;4" : "");
    }
    bq_db_close(db);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_views_have_their_promised_columns),
        FOLDER_TEST(test_best_derives_its_rates),
        FOLDER_TEST(test_a_plan_shows_its_latest_measurement),
        FOLDER_TEST(test_a_failure_has_no_time),
        FOLDER_TEST(test_a_later_run_reads_a_trial_back_whole),
        FOLDER_TEST(test_ranges_are_replaced_whole_or_not_at_all),
        FOLDER_TEST(test_a_batch_is_kept_or_discarded_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
