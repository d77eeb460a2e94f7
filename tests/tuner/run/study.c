/* What a study concludes from scripted experiments: winners, times, predictions and the table. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/run.h"
#include "tuner/run/calibrate.h"
#include "tuner/run/ranges.h"
#include "tuner/run/refinements.h"

static bq_context *context;
static bq_compilers *pool;
static bq_study *study;

static void begin_study(void)
{
    static int64_t tokens[] = { 16, 32, 64 };
    static bq_workload workload = { .tokens = tokens, .token_count = 3, .token_range = true };
    workload.problem = ONE_PROBLEM;
    bq_site site = { .device = bq_context_device(context),
                     .problem = &workload.problem,
                     .layout = bq_layout_find("fake_rows.1") };
    if (study)
        bq_study_destroy(study);
    study = bq_study_create(&workload, (bq_counts){ 0 }, &site, pool);
}

static bq_run_candidate *plan(const char *family, bq_params params)
{
    return bq_study_candidate(study, &(bq_plan){ bq_family_find(family), params });
}

/* a, b and c differ only in their stages. a is the default. */
static bq_run_candidate *lettered(char letter)
{
    return letter ? plan("fake_inline", (bq_params){ { 64, 1, 2 + letter - 'a' } }) : NULL;
}

static size_t at(int64_t tokens)
{
    return bq_study_point_from(study, tokens);
}

/* A time of NaN is a wrong answer. */
static void add_result(bq_experiment *experiment, bq_run_candidate *candidate, double time_us)
{
    bq_measurement *result = &experiment->results[experiment->set.count];
    experiment->set.items[experiment->set.count++] = candidate;
    *result =
        (bq_measurement){ isnan(time_us) ? BQ_OUTCOME_WRONG : BQ_OUTCOME_OK, .median_us = time_us };
    while (result->sample_count < (experiment->kind == BQ_EXPERIMENT_SCREEN ? 2U : 4U))
        result->samples_us[result->sample_count++] = time_us;
}

typedef struct script {
    bq_experiment_kind kind;
    int64_t tokens;
    const char *plans; /* the lead first; NULL ends a list */
    double times_us[3];
} script;

/* The default takes 10 us at each listed count, and then the scripts run. */
static void play(const script *scripts)
{
    static bq_experiment experiment;
    begin_study();
    for (size_t i = 0; i < study->point_count; i++) {
        study->points[i].untuned = lettered('a');
        experiment = (bq_experiment){ BQ_EXPERIMENT_DEFAULT, .point = i };
        add_result(&experiment, lettered('a'), 10);
        if (study->points[i].listed)
            bq_study_absorb(study, &experiment);
    }
    for (; scripts->plans; scripts++) {
        experiment = (bq_experiment){ scripts->kind, .point = at(scripts->tokens) };
        for (size_t i = 0; scripts->plans[i]; i++)
            add_result(&experiment, lettered(scripts->plans[i]), scripts->times_us[i]);
        bq_study_absorb(study, &experiment);
    }
}

#define SCREEN BQ_EXPERIMENT_SCREEN
#define RACE BQ_EXPERIMENT_RACE
#define FINAL BQ_EXPERIMENT_FINAL
#define WIN(letter, tokens)                                                                        \
    {                                                                                              \
        FINAL, tokens, #letter "a",                                                                \
        {                                                                                          \
            9, 10                                                                                  \
        }                                                                                          \
    }

static void only_a_final_displaces_the_default(void **state)
{
    static const struct {
        const char *name;
        char winner; /* at 32 tokens */
        bool contested;
        double b_us; /* on the scale of that count */
        script scripts[3];
    } cases[] = {
        { "looks faster", 'a', true, 9, { { SCREEN, 32, "ab", { 10, 9 } } } },
        { "ties", 'a', false, 9.95, { { SCREEN, 32, "ab", { 10, 9.95 } } } },
        { "slow clocks", 'a', true, 9, { { SCREEN, 32, "ab", { 20, 18 } } } },
        { "wins a race", 'a', true, 9, { { RACE, 32, "ba", { 9, 10 } } } },
        { "wins a final", 'b', false, 9, { WIN(b, 32) } },
        { "was flattered", 'b', false, 9, { { SCREEN, 32, "ab", { 10, 5 } }, WIN(b, 32) } },
        { "fails elsewhere", 0, true, INFINITY, { WIN(b, 32), { SCREEN, 64, "ab", { 10, NAN } } } },
        { "ties, and is first", 'c', true, 9, { WIN(c, 32), { SCREEN, 32, "cb", { 9, 9 } } } },
        { "never met the winner", 'b', true, 9, { WIN(b, 32), WIN(c, 32) } },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        play(cases[i].scripts);
        const bq_point *point = &study->points[at(32)];
        double b_us = bq_candidate_time(lettered('b'), at(32));
        if (point->winner != lettered(cases[i].winner) || point->contested != cases[i].contested ||
            !(b_us == cases[i].b_us || fabs(b_us - cases[i].b_us) < 1e-9))
            fail_msg("%s: contested %d, b takes %g us", cases[i].name, point->contested, b_us);
    }
}

static void a_plan_serves_only_where_it_has_held_its_own(void **state)
{
    static const struct {
        const char *name, *want; /* at 16, 32 and 64 tokens */
        script scripts[4];
    } cases[] = {
        { "only screened", "aaa", { { SCREEN, 32, "ab", { 10, 5 } } } },
        { "untimed at the others", "aba", { WIN(b, 32) } },
        { "ties at the next", "abb", { WIN(b, 32), { SCREEN, 64, "ab", { 10, 10 } } } },
        { "slower between", "bab", { WIN(b, 16), WIN(b, 64), { SCREEN, 32, "ab", { 10, 10.1 } } } },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        play(cases[i].scripts);
        bq_fit_table(study);
        for (int j = 0; j < 3; j++)
            if (bq_ranges_at(&study->table, at(16 << j)) != lettered(cases[i].want[j]))
                fail_msg("%s: the plan at %d tokens", cases[i].name, 16 << j);
    }
}

static void a_threshold_between_two_winners_is_probed(void **state)
{
    play((const script[]){ WIN(b, 64), { SCREEN, 32, "ab", { 10, 12 } }, { 0 } });
    size_t count = 0, probes = 0;
    bq_refinement *all = bq_list_refinements(study, &count);
    for (const bq_refinement *each = all; each < all + count; each++)
        probes += each->kind == BQ_EXPERIMENT_BISECT && each->set.count == 2 &&
                  each->point > at(32) && each->point < at(64);
    free(all);
    assert_int_equal(probes, 1);
}

static double estimate_us(const bq_run_candidate *candidate, int64_t tokens)
{
    return bq_plan_estimate_us(&study->site, &candidate->plan, tokens);
}

/* The predicted ratio of two times over the cost model's, by each way of asking. */
static void expect_correction(bq_run_candidate *a, bq_run_candidate *b, int64_t tokens,
                              double least, double most)
{
    double logs[3] = { 0 }, all[64];
    assert_true(study->point_count <= BQ_COUNT(all));
    for (int sign = 1; sign >= -1; sign -= 2) {
        bq_run_candidate *one = sign > 0 ? a : b;
        bq_candidate proposal = { .plan = one->plan, .estimate_us = estimate_us(one, tokens) };
        bq_predict_all(study, one, all);
        double ways[] = { bq_predict(study, one, at(tokens)), all[at(tokens)],
                          bq_predict_proposal(study, &proposal, at(tokens)) };
        for (size_t i = 0; i < BQ_COUNT(ways); i++)
            logs[i] += sign * (ways[i] - log(proposal.estimate_us));
    }
    for (size_t i = 0; i < BQ_COUNT(logs); i++)
        expect_between(exp(logs[i]), least, most);
}

/* Three stages take 0.9 of their estimate and fake_dequant twice its own. Tile 128 is not timed. */
static void calibration_carries_to_untimed_plans_and_counts(void **state)
{
    static bq_experiment experiment = { .kind = SCREEN };
    begin_study();
    experiment.point = at(32);
    for (int i = 0; i < 8; i++) {
        bq_run_candidate *one = plan("fake_inline", (bq_params){ { 8 << i / 2, 1, 2 + i % 2 } });
        add_result(&experiment, one, estimate_us(one, 32) * (i % 2 ? 0.9 : 1));
    }
    bq_run_candidate *timed = plan("fake_dequant", (bq_params){ { 0 } });
    add_result(&experiment, timed, 2 * estimate_us(timed, 32));
    bq_study_absorb(study, &experiment);
    bq_calibrate(study);

    bq_run_candidate *two = plan("fake_inline", (bq_params){ { 128, 1, 2 } });
    bq_run_candidate *three = plan("fake_inline", (bq_params){ { 128, 1, 3 } });
    for (int64_t tokens = 32; tokens <= 48; tokens += 16) {
        expect_correction(three, two, tokens, 0.9, 0.96); /* the ridge holds some of it back */
        expect_correction(plan("fake_dequant", (bq_params){ { 1 } }), two, tokens, 1.9, 2.1);
    }
    for (size_t i = 0; i < experiment.set.count; i++) {
        double predicted =
            bq_predict(study, experiment.set.items[i], at(32)) + study->points[at(32)].offset;
        expect_between(exp(predicted) / experiment.results[i].median_us, 0.9999, 1.0001);
    }
}

static int open_device(void **state)
{
    bq_caps caps = { .size = sizeof caps };
    return folder_enter(state) || bq_plugin_load(BQ_FAKE_PLUGIN) ||
           bq_caps_of_target("fake_1", &caps) || bq_context_create_offline(&caps, &context) ||
           bq_compilers_create(&(bq_worker_options){ 0 }, &caps, 1, &pool);
}

static int close_device(void **state)
{
    bq_study_destroy(study);
    bq_compilers_destroy(pool);
    bq_context_destroy(context);
    return folder_leave(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_final_displaces_the_default),
        cmocka_unit_test(a_plan_serves_only_where_it_has_held_its_own),
        cmocka_unit_test(a_threshold_between_two_winners_is_probed),
        cmocka_unit_test(calibration_carries_to_untimed_plans_and_counts),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
