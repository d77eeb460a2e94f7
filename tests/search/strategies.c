/* The ask/tell contract, for every strategy, and how well the Gaussian process searches. */
#include <math.h>
#include <string.h>

#include "bq_base.h"
#include "tests/search/landscape.h"
#include "tests/support/support.h"

enum { TOKENS = 100 };

static const bq_search_kind kinds[] = { BQ_SEARCH_BAYESIAN, BQ_SEARCH_RANDOM,
                                        BQ_SEARCH_EXHAUSTIVE };
static landscape land;
static double best_time; /* that try_one has found */

static bq_search *start(bq_search_kind kind, uint64_t seed, int64_t tokens, bool priors)
{
    landscape_init(&land, seed, tokens);
    best_time = INFINITY;
    for (size_t i = 0; !priors && i < LANDSCAPE_PLANS; i++)
        land.candidates[i].prior = 0;
    bq_search *search = bq_search_create(kind, seed, land.candidates, LANDSCAPE_PLANS);
    assert_non_null(search);
    return search;
}

static size_t try_one(bq_search *search, const bool *allowed, int64_t tokens)
{
    size_t plan = bq_search_ask(search, allowed);
    assert_in_range(plan, 0, LANDSCAPE_PLANS - 1);
    bq_search_tell(search, plan, landscape_time(&land, plan, tokens));
    best_time = fmin(best_time, landscape_time(&land, plan, tokens));
    return plan;
}

static double score(int64_t tokens)
{
    return landscape_time(&land, landscape_best(&land, tokens), tokens) / best_time;
}

/* There are more plans than the Gaussian process has room for, so this also covers its thinning. */
static void test_every_candidate_is_asked_once(void **state)
{
    for (size_t i = 0; i < 2 * BQ_COUNT(kinds); i++) {
        bq_search *search = start(kinds[i / 2], 1, TOKENS, i % 2);
        bool seen[LANDSCAPE_PLANS] = { 0 };
        assert_true(bq_search_gain(search, NULL) == 1);
        for (size_t trial = 0; trial < LANDSCAPE_PLANS; trial++) {
            double gain = bq_search_gain(search, NULL);
            assert_true(gain > 0 && gain <= 1);
            size_t plan = try_one(search, NULL, TOKENS);
            assert_false(seen[plan]);
            seen[plan] = true;
        }
        assert_int_equal(bq_search_ask(search, NULL), BQ_SEARCH_NONE);
        assert_true(bq_search_gain(search, NULL) == 0);
        assert_true(score(TOKENS) == 1);
        bq_search_destroy(search);
    }
}

static void test_asks_keep_to_their_mask(void **state)
{
    for (size_t i = 0; i < BQ_COUNT(kinds); i++) {
        bq_search *search = start(kinds[i], 1, TOKENS, true);
        bool ready[LANDSCAPE_PLANS] = { [7] = true, [300] = true, [301] = true };
        size_t sum = try_one(search, ready, TOKENS);
        for (int outstanding = 0; outstanding < 2; outstanding++)
            sum += bq_search_ask(search, ready);
        assert_int_equal(sum, 7 + 300 + 301);
        assert_int_equal(bq_search_ask(search, ready), BQ_SEARCH_NONE);
        assert_true(bq_search_gain(search, ready) == 0 && bq_search_gain(search, NULL) > 0);
        bq_search_destroy(search);
    }
}

static void test_a_time_that_is_told_again_replaces_the_first(void **state)
{
    static const double failures[] = { NAN, 0, -1, INFINITY };
    bq_search *once = start(BQ_SEARCH_BAYESIAN, 1, TOKENS, true);
    bq_search *twice = start(BQ_SEARCH_BAYESIAN, 1, TOKENS, true);
    for (size_t i = 0; i < BQ_COUNT(failures); i++) {
        bq_search_tell(twice, i, 1);
        bq_search_tell(twice, i, failures[i]);
        bq_search_tell(once, i, NAN);
        assert_true(bq_search_gain(twice, NULL) == 1); /* nothing has succeeded */
    }
    bq_search_tell(twice, 50, 1);
    bq_search_tell(twice, 50, land.candidates[50].prior);
    bq_search_tell(once, 50, land.candidates[50].prior);
    assert_true(bq_search_gain(twice, NULL) == bq_search_gain(once, NULL));
    bq_search_destroy(once);
    bq_search_destroy(twice);
}

static void test_wanted_names_each_kernel_once(void **state)
{
    bq_search *search = start(BQ_SEARCH_BAYESIAN, 1, TOKENS, true);
    bool ready[LANDSCAPE_PLANS], unready[LANDSCAPE_PLANS], named[LANDSCAPE_PLANS] = { 0 };
    for (size_t i = 0; i < LANDSCAPE_PLANS; i++) {
        ready[i] = land.kernels[i] % 2;
        unready[i] = !ready[i];
    }
    for (int trial = 0; trial < 5; trial++)
        try_one(search, ready, TOKENS);
    size_t wanted[LANDSCAPE_PLANS];
    size_t count = bq_search_wanted(search, unready, land.kernels, wanted, LANDSCAPE_PLANS);
    assert_int_equal(count, LANDSCAPE_PLANS / 5 / 2);
    for (size_t i = 0; i < count; i++) {
        assert_true(unready[wanted[i]] && !named[land.kernels[wanted[i]]]);
        named[land.kernels[wanted[i]]] = true;
    }
    assert_int_equal(bq_search_ask(search, unready), wanted[0]);
    bq_search_destroy(search);
}

static void test_a_seed_fixes_the_run_and_telling_resumes_it(void **state)
{
    for (size_t i = 0; i < 2 * BQ_COUNT(kinds); i++) {
        size_t asked[40];
        bq_search *search = start(kinds[i / 2], 5, TOKENS, i % 2);
        for (size_t trial = 0; trial < BQ_COUNT(asked); trial++)
            asked[trial] = try_one(search, NULL, TOKENS);
        bq_search_destroy(search);

        search = start(kinds[i / 2], 5, TOKENS, i % 2);
        for (size_t trial = 0; trial < BQ_COUNT(asked); trial++) {
            if (trial < 25)
                bq_search_tell(search, asked[trial], landscape_time(&land, asked[trial], TOKENS));
            else
                assert_int_equal(try_one(search, NULL, TOKENS), asked[trial]);
        }
        bq_search_destroy(search);
    }
}

static void test_awkward_lists(void **state)
{
    static const int32_t values[] = { INT32_MIN, INT32_MAX, 0, 3 };
    const struct {
        const char *name;
        size_t count;
        bq_search_candidate candidates[4];
        double times[4];
    } cases[] = {
        { .name = "none" },
        { "no axes", 3, { { .group = 9 }, { .group = 9 }, { .group = SIZE_MAX } }, { 1, 1, 1 } },
        { "all fail", 2, { { 0, 1, values, 1 }, { 0, 1, values + 1, 2 } }, { NAN, NAN } },
        { "odd priors",
          4,
          { { 0, 1, values, NAN },
            { 0, 1, values + 1, 1e300 },
            { 0, 1, values + 2, 1e-300 },
            { 1, 4, values, INFINITY } },
          { 1e-300, 1e300, 1, 2 } },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_search *search =
            bq_search_create(BQ_SEARCH_BAYESIAN, 0, cases[i].candidates, cases[i].count);
        size_t trials = 0;
        for (size_t index; (index = bq_search_ask(search, NULL)) != BQ_SEARCH_NONE; trials++) {
            bq_search_tell(search, index, cases[i].times[index]);
            double gain = bq_search_gain(search, NULL);
            if (!(gain >= 0 && gain <= 1))
                fail_msg("%s: gain %g", cases[i].name, gain);
        }
        if (trials != cases[i].count)
            fail_msg("%s: %zu trials", cases[i].name, trials);
        bq_search_destroy(search);
    }
}

/* What one plan is expected to gain shows the time that is predicted. */
static void test_predictions_learn_a_familys_bias(void **state)
{
    bq_search *search = start(BQ_SEARCH_BAYESIAN, 1, TOKENS, true);
    double told_best = INFINITY;
    for (size_t plan = 0; plan < LANDSCAPE_PLANS; plan += 23) {
        double time = land.candidates[plan].prior * (plan < 270 ? 3 : 2);
        bq_search_tell(search, plan, time);
        told_best = fmin(told_best, time);
    }
    for (size_t plan = 0; plan < LANDSCAPE_PLANS; plan++) {
        bool only[LANDSCAPE_PLANS] = { 0 };
        only[plan] = true;
        double saved = 1 - land.candidates[plan].prior * (plan < 270 ? 3 : 2) / told_best;
        double gain = bq_search_gain(search, only);
        if (plan % 23 && !(fabs(gain - fmax(saved, 0)) < 0.05))
            fail_msg("plan %zu: gain %g, and it saves %g", plan, gain, saved);
    }
    bq_search_destroy(search);
}

static void test_one_wild_miss_counts_as_a_bad_one(void **state)
{
    double gains[2];
    for (int wild = 0; wild < 2; wild++) {
        bq_search *search = start(BQ_SEARCH_BAYESIAN, 1, TOKENS, true);
        for (size_t plan = 0; plan < LANDSCAPE_PLANS; plan += 23)
            bq_search_tell(search, plan, land.candidates[plan].prior);
        bq_search_tell(search, 1, land.candidates[1].prior * (wild ? 1000 : 3));
        gains[wild] = bq_search_gain(search, NULL);
        bq_search_destroy(search);
    }
    assert_true(gains[0] == gains[1]);
}

static void test_a_broken_family_is_abandoned(void **state)
{
    landscape_init(&land, 1, TOKENS);
    for (size_t plan = 0; plan < LANDSCAPE_PLANS / 2; plan++)
        land.candidates[plan].prior /= 1.5;
    bq_search *search = bq_search_create(BQ_SEARCH_BAYESIAN, 0, land.candidates, LANDSCAPE_PLANS);
    int failures = 0;
    for (int trial = 0; trial < 60; trial++) {
        size_t plan = bq_search_ask(search, NULL);
        bool broken = plan < LANDSCAPE_PLANS / 2;
        bq_search_tell(search, plan, broken ? NAN : landscape_time(&land, plan, TOKENS));
        failures += broken;
    }
    assert_in_range(failures, 1, 20);
    bq_search_destroy(search);
}

/* Tells the first few of the plans that are too large to run, all of one family. */
static void tell_failures(bq_search *search, int count)
{
    for (size_t plan = 0; count > 0; plan++) {
        if (isinf(landscape_time(&land, plan, TOKENS))) {
            bq_search_tell(search, plan, NAN);
            count--;
        }
    }
}

static void test_failures_at_a_limit_spare_their_neighbours(void **state)
{
    bq_search *spared = start(BQ_SEARCH_BAYESIAN, 1, TOKENS, true);
    bq_search *failed = start(BQ_SEARCH_BAYESIAN, 1, TOKENS, true);
    bq_search_tell(spared, 0, landscape_time(&land, 0, TOKENS));
    bq_search_tell(failed, 0, NAN); /* a later result replaces this one */
    bq_search_tell(failed, 0, landscape_time(&land, 0, TOKENS));
    tell_failures(failed, 8);
    bool runnable[LANDSCAPE_PLANS];
    for (size_t plan = 0; plan < LANDSCAPE_PLANS; plan++)
        runnable[plan] = isfinite(landscape_time(&land, plan, TOKENS));
    size_t orders[2][LANDSCAPE_PLANS] = { 0 };
    bq_search_wanted(failed, runnable, NULL, orders[0], LANDSCAPE_PLANS);
    bq_search_wanted(spared, runnable, NULL, orders[1], LANDSCAPE_PLANS);
    assert_memory_equal(orders[0], orders[1], sizeof *orders);
    assert_true(bq_search_gain(failed, runnable) == bq_search_gain(spared, runnable));
    bq_search_destroy(spared);
    bq_search_destroy(failed);
}

typedef struct tally {
    double score, worst, trials;
} tally;

/* Searches many landscapes, each until `most` trials or until the gain is under `least_gain`. */
static tally survey(bq_search_kind kind, bool priors, int most, double least_gain)
{
    enum { RUNS = 100 };
    static const int64_t counts[] = { 1, 24, 100, 700, 4096 };
    tally result = { .worst = 1 };
    for (uint64_t run = 0; run < RUNS; run++) {
        int64_t tokens = counts[run % BQ_COUNT(counts)];
        bq_search *search = start(kind, run, tokens, priors);
        int trials = 0;
        for (; trials < most && bq_search_gain(search, NULL) >= least_gain; trials++)
            try_one(search, NULL, tokens);
        result.score += score(tokens) / RUNS;
        result.worst = fmin(result.worst, score(tokens));
        result.trials += (double)trials / RUNS;
        bq_search_destroy(search);
    }
    print_message("%s, %s priors, gain %g: %.1f trials, score %.4f, worst %.3f\n",
                  bq_search_kind_names[kind], priors ? "with" : "no", least_gain, result.trials,
                  result.score, result.worst);
    return result;
}

static void test_bayesian_search_beats_its_priors_and_chance(void **state)
{
    tally guided = survey(BQ_SEARCH_BAYESIAN, true, 15, 0);
    tally priors = survey(BQ_SEARCH_EXHAUSTIVE, true, 15, 0);
    assert_true(guided.score >= 0.99);
    assert_true(1 - guided.score < (1 - priors.score) / 2);
    tally blind = survey(BQ_SEARCH_BAYESIAN, false, 40, 0);
    tally chance = survey(BQ_SEARCH_RANDOM, false, 40, 0);
    assert_true(1 - blind.score < (1 - chance.score) / 2);
}

static void test_a_small_gain_means_little_is_left(void **state)
{
    const double gains[] = { 0.01, 0.003, 0.001 };
    for (size_t i = 0; i < BQ_COUNT(gains); i++) {
        tally stopped = survey(BQ_SEARCH_BAYESIAN, true, LANDSCAPE_PLANS, gains[i]);
        assert_true(1 - stopped.score < 2 * gains[i]);
        assert_true(stopped.trials < 0.1 * LANDSCAPE_PLANS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_candidate_is_asked_once),
        cmocka_unit_test(test_asks_keep_to_their_mask),
        cmocka_unit_test(test_a_time_that_is_told_again_replaces_the_first),
        cmocka_unit_test(test_wanted_names_each_kernel_once),
        cmocka_unit_test(test_a_seed_fixes_the_run_and_telling_resumes_it),
        cmocka_unit_test(test_awkward_lists),
        cmocka_unit_test(test_one_wild_miss_counts_as_a_bad_one),
        cmocka_unit_test(test_a_broken_family_is_abandoned),
        cmocka_unit_test(test_failures_at_a_limit_spare_their_neighbours),
        cmocka_unit_test(test_predictions_learn_a_familys_bias),
        cmocka_unit_test(test_bayesian_search_beats_its_priors_and_chance),
        cmocka_unit_test(test_a_small_gain_means_little_is_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
