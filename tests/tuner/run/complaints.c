/*
 * What users of other tuners complain of, each as a test of this one. Faults, kills and shared
 * databases have files of their own.
 */
#include "tests/support/run.h"
#include "tuner/base/cli.h"

#define RANGE ONE_SHAPE ", tokens: {min: 1, max: 1024}"
#define FEW_COUNTS ONE_SHAPE ", tokens: [1, 64, 1024]"
#define WINNERS "SELECT tokens, family, params FROM best"

static void expect_untuned_plans(void)
{
    bound tuned = bind_problem("fake", "t_table.json", ONE_PROBLEM, STRICT);
    bound untuned = bind_problem("fake", NULL, ONE_PROBLEM, LENIENT);
    for (int64_t tokens = 1; tokens <= 64; tokens *= 8)
        assert_string_equal(choice_at(&tuned, tokens).params, choice_at(&untuned, tokens).params);
    unbind(&tuned);
    unbind(&untuned);
}

static void default_is_replaced_only_by_a_confirmed_win(void **state)
{
    configure("noise=0.02", "", FEW_COUNTS);
    tune();
    expect_rows("SELECT count(*), min(confirmed), min(speedup) > 1.05 FROM best", "3,1,1");
    /* Each winner met the default in its final. */
    expect_rows("SELECT count(DISTINCT tokens) FROM measurements WHERE phase = 'final' AND "
                "tokens IN (1, 64, 1024) AND "
                "(params LIKE '%\"split\":1,\"stages\":2}' OR params = '{\"algorithm\":0}')",
                "3");

    forget_results();
    configure("tie=1 noise=0.02", "", ONE_SHAPE ", tokens: [1, 8, 64]");
    tune();
    expect_rows("SELECT DISTINCT speedup = 1 FROM best", "1");
    expect_untuned_plans();
}

/* A race among equals often ends unsure, and about one in twenty wrongly sure. */
static void heavy_noise_seldom_displaces_the_default(void **state)
{
    configure("tie=1 noise=0.1", "",
              FOUR_SHAPES ", tokens: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]");
    tune();
    expect_rows("SELECT count(*), sum(speedup <> 1) <= 12 FROM best", "48,1");
}

static void noise_is_reported_and_makes_no_ranges(void **state)
{
    configure("noise=0.01", "", RANGE);
    assert_null(strstr(tune().err, "noisy"));
    double quiet_ranges = number("SELECT count(*) FROM thresholds");
    for (int seed = 1; seed <= 2; seed++) {
        forget_results();
        configure(text_format("noise=0.1 seed=%d", seed), "", RANGE);
        expect_text(tune().err, "the device is noisy");
        expect_between(number("SELECT count(*) FROM thresholds"), 2, quiet_ranges * 2 / 3);

        forget_results();
        configure(text_format("tie=1 noise=0.1 seed=%d", seed), "", RANGE);
        tune();
        expect_between(number("SELECT count(*) FROM thresholds WHERE params <> '{\"algorithm\":0}'"
                              " AND params NOT LIKE '%\"split\":1,\"stages\":2}'"),
                       0, 2); /* which are no defaults */
    }
}

static void every_count_gets_a_legal_plan_near_the_best(void **state)
{
    configure("noise=0.01", "", RANGE);
    tune();
    bound tuned = bind_problem("fake", "t_table.json", ONE_PROBLEM, STRICT);
    double sum = 0;
    for (int64_t tokens = 1; tokens <= 1024; tokens++) {
        assert_int_equal(choice_at(&tuned, tokens).source, BQ_SOURCE_TABLE);
        double ratio = scripted_us(&tuned, tokens) / best_scripted_us(tokens);
        if (!(ratio <= 1.1))
            fail_msg("%lld tokens take %g times the best", (long long)tokens, ratio);
        sum += log(ratio);
    }
    expect_between(exp(sum / 1024), 1, 1.005);
    assert_int_equal(choice_at(&tuned, 512).strategy, BQ_STRATEGY_INLINE);
    assert_int_equal(choice_at(&tuned, 513).strategy, BQ_STRATEGY_DEQUANT);
    assert_int_equal(choice_at(&tuned, BQ_MAX_EXTENT).strategy, BQ_STRATEGY_DEQUANT);
    unbind(&tuned);
}

static void any_other_key_is_a_miss(void **state)
{
    configure("", "", FEW_COUNTS);
    tune();
    bq_problem problems[5];
    for (size_t i = 0; i < BQ_COUNT(problems); i++)
        problems[i] = ONE_PROBLEM;
    problems[1].format = BQ_FORMAT_FP8_CHANNEL;
    problems[2].activation = BQ_DTYPE_F16;
    problems[3].n++;
    problems[4].k++;
    for (size_t i = 0; i < BQ_COUNT(problems); i++) {
        bound binding = bind_problem("fake", "t_table.json", problems[i], STRICT);
        assert_int_equal(binding.status, i ? BQ_ERR_MISS : BQ_OK);
        unbind(&binding);
    }
}

static void tied_plans_give_the_same_table_every_time(void **state)
{
    const char *first = NULL;
    for (int seed = 1; seed <= 10; seed++) {
        forget_results();
        configure(text_format("tie=1 noise=0.005 seed=%d", seed), "",
                  ONE_SHAPE ", tokens: {min: 1, max: 128}");
        tune();
        const char *table = file_read("t_table.json", NULL);
        first = first ? first : table;
        assert_string_equal(table, first);
    }
}

static void budget_is_kept_and_every_problem_gets_a_table(void **state)
{
    configure("bind_ms=20", "budget: 3s", FOUR_SHAPES ", tokens: {min: 1, max: 1024}");
    double began = bq_now();
    expect_text(tune().out, "Run it again"); /* all the work would take half a minute */
    expect_between(bq_now() - began, 1, 5);
    expect_rows("SELECT count(DISTINCT problem_id) FROM thresholds", "4");
}

static void timing_methods_are_recorded_and_never_mixed(void **state)
{
    configure("", "", ONE_SHAPE ", tokens: [8]");
    tune();
    configure("", "timing: {launch: eager, cache: warm}", ONE_SHAPE ", tokens: [8, 16]");
    tune();
    expect_rows("SELECT timing, tokens, round(median_us, 2) FROM best ORDER BY 1, 2",
                "\"eager,warm\",8,5.75\n\"eager,warm\",16,6\n\"graph,cold\",8,5.5");
    expect_text(file_read("t_table.json", NULL), "eager,warm");
    expect_exit(BQTUNE("export", "--db", "t.db"), 2);
}

static void another_device_is_reported_and_falls_back(void **state)
{
    configure("name=Other", "expect: sm_100", FEW_COUNTS);
    expect_text(tune().err, "expects sm_100, but Other is fake_1");
    expect_rows("SELECT DISTINCT device FROM best", "Other");

    setenv("BQ_FAKE", "", 1);
    bound binding = bind_problem("fake", "t_table.json", ONE_PROBLEM, LENIENT);
    assert_int_equal(choice_at(&binding, 24).source, BQ_SOURCE_MODEL);
    expect_text(choice_at(&binding, 24).reason, "Other");
    unbind(&binding);
}

static void a_miss_log_becomes_a_table_in_one_command(void **state)
{
    bq_problem problems[] = { ONE_PROBLEM, ONE_PROBLEM };
    problems[1].format = BQ_FORMAT_MXFP4;
    bq_op_options options = BQ_INIT(bq_op_options, .max_tokens = 8);
    setenv("BQ_MISS_LOG", "t.log", 1);
    for (size_t i = 0; i < 2 * BQ_COUNT(problems); i++) {
        bound binding = bind_problem("cpu", NULL, problems[i / 2], options);
        unbind(&binding);
    }
    const char *summary = expect_exit(BQTUNE("run", "t.log", "--device", "cpu"), 0);
    expect_text(summary, "Tuned 2 of 2 problems");
    expect_text(summary, "untuned count");

    options.strict = true;
    for (size_t i = 0; i < BQ_COUNT(problems); i++) {
        bound binding = bind_problem("cpu", "t_table.json", problems[i], options);
        assert_int_equal(choice_at(&binding, 5).source, BQ_SOURCE_TABLE);
        unbind(&binding);
    }
}

static void a_change_marks_just_the_rows_that_it_affects(void **state)
{
    static const struct {
        const char *change, *stale;
    } cases[] = {
        { "others=1 seed=2", "" },
        { "name=Other", "" },
        { "code=2", "fake_inline" },
        { "library=fakeblas-2", "fake_dequant" },
        { "driver=2.0", "fake_dequant\nfake_inline\nfake_plain" },
        { "compiler=2.0", "fake_dequant\nfake_inline\nfake_plain" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        forget_results();
        configure("", "", FEW_COUNTS);
        tune();
        const char *winners = rows(WINNERS);
        const char *kept = rows("SELECT count(*) FROM measurements");
        configure(cases[i].change, "", FEW_COUNTS);
        assert_int_equal(strstr(tune().err, "stale") != NULL, cases[i].stale[0] != 0);
        expect_rows("SELECT DISTINCT family FROM trials WHERE stale ORDER BY 1", cases[i].stale);
        expect_rows("SELECT count(*) FROM measurements WHERE run_id = 1", kept);
        expect_rows(WINNERS " WHERE run_id = 2 AND NOT stale", winners);
    }
}

static void exporting_again_gives_the_same_bytes(void **state)
{
    configure("noise=0.02", "", RANGE);
    tune();
    assert_string_equal(expect_exit(BQTUNE("export", "--db", "t.db", "--format", "header"), 0),
                        file_read("t_table.h", NULL));
    assert_string_equal(expect_exit(BQTUNE("export", "--db", "t.db", "--format", "json"), 0),
                        file_read("t_table.json", NULL));
}

static void unsteady_clocks_change_no_winner(void **state)
{
    static const char *const clocks[] = { "ramp_us=100000", "drift=0.5", "throttle=23" };
    configure("", "", FEW_COUNTS);
    tune();
    const char *winners = rows(WINNERS);
    for (size_t i = 0; i < BQ_COUNT(clocks); i++) {
        forget_results();
        configure(clocks[i], "", FEW_COUNTS);
        tune();
        expect_rows(WINNERS, winners);
    }
    expect_rows("SELECT sum(dropped_samples) > 0, min(clock_mhz), min(celsius), "
                "min(json_array_length(samples_us)) > 1 FROM measurements",
                "1,1500,50,1");
}

/* The slowest race must show the power limit, and `best` must not. */
static void expect_bench_to_confirm(int64_t tokens)
{
    configure("sag=0.17", "", text_format(ONE_SHAPE ", tokens: %lld", (long long)tokens));
    const char *row = expect_exit(
        BQTUNE("bench", "t.yaml", "--db", "t.db", "--compare=default", "--format=json"), 0);
    const char *there = text_format("tokens = %lld", (long long)tokens);
    static const char *const columns[] = { "median_us", "default_us" };
    for (size_t i = 0; i < BQ_COUNT(columns); i++) {
        double bench_us = strtod(strchr(strstr(row, columns[i]), ':') + 1, NULL);
        double best_us = number(text_format("SELECT %s FROM best WHERE %s", columns[i], there));
        expect_between(best_us / bench_us, 0.99, 1.01);
    }
    expect_between(number(text_format("SELECT max(m.median_us / b.median_us) FROM best b JOIN "
                                      "measurements m USING (tokens, params) WHERE %s",
                                      there)),
                   1.15, 1.2);
}

static void best_has_the_times_that_bench_finds(void **state)
{
    configure("sag=0.17", "search: exhaustive", ONE_SHAPE ", tokens: [64, 2048, 4096]");
    tune();
    expect_bench_to_confirm(64);
    expect_bench_to_confirm(4096);
    configure("sag=0.17", "search: exhaustive", ONE_SHAPE ", tokens: [64, 2048, 4096]");
    tune();
    expect_rows("SELECT run_id, count(*) FROM measurements WHERE phase = 'full' GROUP BY 1", "1,6");
}

static void the_budget_leaves_time_for_full_timings(void **state)
{
    configure("bind_ms=20", "budget: 4s", ONE_SHAPE ", tokens: {min: 1, max: 1024}");
    expect_text(tune().out, "Run it again");
    expect_rows("SELECT tokens FROM best b WHERE tokens >= 256 AND 2 = (SELECT max(median_us = "
                "b.median_us AND params = b.params) + max(median_us = b.default_us) FROM "
                "measurements WHERE phase = 'full' AND tokens = b.tokens)",
                "256\n512\n1024");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(default_is_replaced_only_by_a_confirmed_win),
        FOLDER_TEST(heavy_noise_seldom_displaces_the_default),
        FOLDER_TEST(noise_is_reported_and_makes_no_ranges),
        FOLDER_TEST(every_count_gets_a_legal_plan_near_the_best),
        FOLDER_TEST(any_other_key_is_a_miss),
        FOLDER_TEST(tied_plans_give_the_same_table_every_time),
        FOLDER_TEST(budget_is_kept_and_every_problem_gets_a_table),
        FOLDER_TEST(timing_methods_are_recorded_and_never_mixed),
        FOLDER_TEST(another_device_is_reported_and_falls_back),
        FOLDER_TEST(a_miss_log_becomes_a_table_in_one_command),
        FOLDER_TEST(a_change_marks_just_the_rows_that_it_affects),
        FOLDER_TEST(exporting_again_gives_the_same_bytes),
        FOLDER_TEST(unsteady_clocks_change_no_winner),
        FOLDER_TEST(best_has_the_times_that_bench_finds),
        FOLDER_TEST(the_budget_leaves_time_for_full_timings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
