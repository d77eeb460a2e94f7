/* Fitting ranges: scripted cases and a brute-force oracle. Probing a threshold. */
#include <math.h>
#include <string.h>

#include "bq_base.h"
#include "search/thresholds.h"
#include "tests/search/landscape.h"
#include "tests/support/support.h"

enum { PLANS = 4, POINTS = 5 };

#define X INFINITY

typedef struct example {
    const char *name;
    size_t plan_count;
    double times[PLANS * POINTS];
    const char *want; /* each point's plan, as a letter */
    size_t max_plans;
    const size_t *kernels;
    const double *weights;
    bq_fit_result result;
    double kernel_cost;
} example;

static bq_fit_result fit_letters(const example *given, double range_cost, char letters[POINTS + 1])
{
    double regrets[PLANS * POINTS];
    for (size_t i = 0; i < BQ_COUNT(regrets); i++)
        regrets[i] = log(given->times[i]);
    const double *weights = given->weights ? given->weights : (double[]){ 1, 1, 1, 1, 1 };
    const size_t *kernels = given->kernels ? given->kernels : (size_t[]){ 0, 1, 2, 3 };
    size_t chosen[POINTS];
    bq_fit fit = { POINTS,  given->plan_count, regrets,    weights,
                   kernels, given->max_plans,  range_cost, given->kernel_cost };
    bq_fit_result result = bq_fit_ranges(&fit, chosen);
    for (size_t point = 0; point <= POINTS; point++)
        letters[point] = point < POINTS && result != BQ_FIT_EMPTY ? (char)('a' + chosen[point]) : 0;
    return result;
}

static void test_scripted_fits(void **state)
{
    const example cases[] = {
        { "crossover", 2, { 1, 1, 2, 4, 8, 3, 3, 3, 3, 4 }, .want = "aaabb" },
        { "tie", 2, { 1, 1, 1, 1, 1, 1, 1, 1, 1, 1 }, .want = "aaaaa" },
        { "blip", 2, { 1, 1, 1.015, 1, 1, 2, 2, 1, 2, 2 }, .want = "aaaaa" },
        { "real dip", 2, { 1, 1, 1.1, 1, 1, 2, 2, 1, 2, 2 }, .want = "aabaa" },
        { "unknown", 2, { 1, 1, NAN, 1, 1, NAN, NAN, 1, NAN, NAN }, .want = "aabaa" },
        { "failure", 2, { 1, 1, X, 1, 1, 9, 9, 9, 9, 9 }, .want = "aabaa" },
        { "all fail at a point", 2, { 1, 1, X, 1, 1, 2, 2, X, 2, 2 }, .want = "aaaaa" },
        { "nothing works", 1, { X, NAN, X, X, X }, .want = "", .result = BQ_FIT_EMPTY },
        { "no plans", .want = "", .result = BQ_FIT_EMPTY },
        { "cap takes the all-rounder",
          3,
          { 1, 1, 2, 4, 4, 4, 4, 2, 1, 1, 1.2, 1.2, 2.2, 1.2, 1.2 },
          "ccccc",
          .max_plans = 1 },
        { "only a swap finds it",
          4,
          { 5, 1, 3, 3, 1, 1, 1, 4, 5, 3, 5, 1, 3, 2, 3, 4, 1, 2, 5, 1 },
          "bbaaa",
          .max_plans = 2 },
        { "a kernel earns its price",
          2,
          { 1, 1, 1.1, 1, 1, 2, 2, 1, 2, 2 },
          "aabaa",
          .kernel_cost = 0.07 },
        { "a kernel does not",
          2,
          { 1, 1, 1.1, 1, 1, 2, 2, 1, 2, 2 },
          "aaaaa",
          .kernel_cost = 0.08 },
        { "a launch setting is free",
          2,
          { 1, 1, 1.1, 1, 1, 2, 2, 1, 2, 2 },
          "aabaa",
          .kernels = (size_t[]){ 7, 7 },
          .kernel_cost = 1 },
        { "one does the work of two",
          3,
          { 1, 1, 2, 2, 2, 2, 2, 1, 1, 1, 1.01, 1.01, 1.01, 1.01, 1.01 },
          "ccccc",
          .kernel_cost = 0.05 },
        { "shared kernel",
          2,
          { 1, 1, 2, 4, 8, 3, 3, 3, 3, 4 },
          "aaabb",
          1,
          .kernels = (size_t[]){ 7, 7 } },
        { "weights",
          2,
          { 1, 1, 2, 4, 8, 3, 3, 3, 3, 4 },
          "bbbbb",
          1,
          .weights = (double[]){ 1, 1, 1, 1, 1e6 } },
        { "over the cap",
          2,
          { 1, 1, 1, X, X, X, X, X, 1, 1 },
          "aaabb",
          1,
          .result = BQ_FIT_OVER_CAP },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        char got[POINTS + 1];
        bq_fit_result result = fit_letters(&cases[i], 0.01, got);
        if (strcmp(got, cases[i].want) != 0 || result != cases[i].result)
            fail_msg("%s: %s, result %d", cases[i].name, got, result);
    }
}

static double objective(const example *fit, double range_cost, const char *letters)
{
    double cost = 0;
    unsigned used = 0;
    for (size_t point = 0; point < POINTS; point++) {
        cost += log(fit->times[(size_t)(letters[point] - 'a') * POINTS + point]);
        cost += point > 0 && letters[point] != letters[point - 1] ? range_cost : 0;
        used |= 1u << (letters[point] - 'a');
    }
    cost += fit->kernel_cost * __builtin_popcount(used);
    return fit->max_plans && (size_t)__builtin_popcount(used) > fit->max_plans ? INFINITY : cost;
}

/* With free kernels or just one, the fit is exact; otherwise it seldom misses. */
static void test_against_brute_force(void **state)
{
    uint64_t seed = 1;
    int misses = 0;
    for (size_t run = 0; run < 400; run++) {
        example fit = { .plan_count = PLANS, .max_plans = run % PLANS };
        fit.kernel_cost = run < 200 ? 0 : draw_uniform(&seed) / 4;
        for (size_t i = 0; i < BQ_COUNT(fit.times); i++)
            fit.times[i] = 1 + draw_uniform(&seed);
        double range_cost = draw_uniform(&seed) / 10, least = INFINITY;
        char letters[POINTS + 1];
        for (unsigned choice = 0; choice < 1u << (2 * POINTS); choice++) {
            for (size_t point = 0; point < POINTS; point++)
                letters[point] = (char)('a' + (choice >> (2 * point)) % PLANS);
            least = fmin(least, objective(&fit, range_cost, letters));
        }
        assert_int_equal(fit_letters(&fit, range_cost, letters), BQ_FIT_DONE);
        double excess = objective(&fit, range_cost, letters) - least;
        assert_true(excess <
                    (fit.max_plans == 1 || !(fit.max_plans || fit.kernel_cost) ? 1e-6 : 0.1));
        misses += excess > 1e-6;
    }
    assert_in_range(misses, 0, 4);
}

/* The lower plan wins up to `last`. Returns the number of probes that it takes to find that. */
static int bisect(int64_t low, int64_t high, int64_t last)
{
    int probes = 0;
    for (int64_t count; (count = bq_threshold_probe(low, high)); probes++) {
        assert_true(count > low && count < high);
        *(count <= last ? &low : &high) = count;
    }
    assert_int_equal(low, last);
    return probes;
}

static void test_round_thresholds_take_few_probes(void **state)
{
    assert_int_equal(bisect(4, 5, 4), 0);
    assert_int_equal(bisect(64, 128, 64), 1);
    assert_int_equal(bisect(100, 200, 128), 2);
    assert_int_equal(bisect(128, 256, 192), 3);
    for (int64_t last = 3; last < 300; last++)
        assert_in_range(bisect(3, 300, last), 1, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_scripted_fits),
        cmocka_unit_test(test_against_brute_force),
        cmocka_unit_test(test_round_thresholds_take_few_probes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
