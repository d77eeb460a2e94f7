/* Medians, races and confirmations: on scripted samples, simulated noise and recorded noise. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bq_base.h"
#include "search/stats.h"
#include "tests/search/landscape.h"
#include "tests/support/support.h"

enum { PLANS = 4, ROUNDS = 16, RUNS = 400 };
#define MARGIN 0.01

static bool same(double got, double want)
{
    return isnan(want) ? isnan(got) : fabs(got - want) < 1e-12;
}

static void test_median_and_spread(void **state)
{
    static const struct {
        const char *name;
        size_t count;
        double samples[8], median, spread;
    } cases[] = {
        { "none", 0, { 0 }, NAN, NAN },
        { "one", 1, { 7 }, 7, 0 },
        { "even", 4, { 4, 1, 3, 2 }, 2.5, 0.8 },
        { "outlier", 5, { 10, 900, 9, 11, 8 }, 10, 0.2 },
        { "outlier among three", 3, { 74, 10, 9.5 }, 10, 0.1 },
        { "repeats", 7, { 2, 2, 1, 2, 2, 3, 2 }, 2, 0 },
        { "gaps", 5, { NAN, 3, 1, NAN, 2 }, 2, 1 },
        { "only gaps", 2, { NAN, NAN }, NAN, NAN },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        double median = bq_median(cases[i].samples, cases[i].count);
        double spread = bq_spread(cases[i].samples, cases[i].count);
        if (!same(median, cases[i].median) || !same(spread, cases[i].spread))
            fail_msg("%s: median %g, spread %g", cases[i].name, median, spread);
    }
    double shuffled[301];
    for (size_t i = 0; i < BQ_COUNT(shuffled); i++)
        shuffled[i] = (double)(i * 37 % BQ_COUNT(shuffled));
    assert_true(bq_median(shuffled, BQ_COUNT(shuffled)) == 150);
}

typedef struct conditions {
    double noise;   /* of each sample */
    double drift;   /* per round */
    double hiccups; /* the chance that a sample takes half as long again */
} conditions;

static double sample(double time, const conditions *device, size_t round, uint64_t *seed)
{
    double hiccup = draw_uniform(seed) < device->hiccups ? 1.5 : 1;
    return time * hiccup * exp(device->noise * draw_normal(seed) + device->drift * (double)round);
}

static void test_races(void **state)
{
    static const struct {
        const char *name;
        double times[PLANS];
        conditions device;
        size_t winner;
        double least_rate, most_rounds;
    } cases[] = {
        { "exact", { 12, 11, 10, 13 }, { 0, 0, 0 }, 2, 1, 3 },
        { "exact tie", { 12, 10.05, 10, 10 }, { 0, 0, 0 }, 1, 1, 3 },
        { "a failure", { NAN, 11, 0, 10 }, { 0, 0, 0 }, 3, 1, 3 },
        { "all fail", { NAN, INFINITY, 0, -1 }, { 0, 0, 0 }, SIZE_MAX, 1, 1 },
        { "clear", { 12, 11, 10, 13 }, { 0.005, 0, 0 }, 2, 1, 4 },
        { "close", { 10.3, 10.3, 10, 10.3 }, { 0.01, 0, 0 }, 2, 0.98, 12 },
        { "noisy tie", { 10, 10, 10, 10 }, { 0.003, 0, 0 }, 0, 0.99, 8 },
        { "clock ramp", { 10.3, 10.3, 10, 10.3 }, { 0.003, -0.05, 0 }, 2, 1, 5 },
        { "hiccups", { 10.5, 10.5, 10, 10.5 }, { 0.003, 0, 0.05 }, 2, 0.98, 8 },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        uint64_t seed = i;
        double right = 0, rounds = 0;
        for (int run = 0; run < RUNS; run++) {
            bq_race race;
            double times[PLANS];
            bq_race_start(&race, PLANS, MARGIN, ROUNDS);
            do {
                for (size_t j = 0; j < PLANS; j++)
                    times[j] = sample(cases[i].times[j], &cases[i].device, race.rounds, &seed);
            } while (bq_race_round(&race, times));
            right += bq_race_winner(&race) == cases[i].winner;
            rounds += (double)race.rounds;
        }
        if (!(right / RUNS >= cases[i].least_rate && rounds / RUNS <= cases[i].most_rounds))
            fail_msg("%s: right %g, rounds %g", cases[i].name, right / RUNS, rounds / RUNS);
    }
}

static void test_a_race_keeps_to_its_limits(void **state)
{
    bq_race race;
    double times[BQ_RACE_MAX_PLANS];
    bq_race_start(&race, 1000, 0, 1000);
    do {
        for (size_t i = 0; i < BQ_COUNT(times); i++)
            times[i] = 1 + (double)((i + race.rounds) % 2);
    } while (bq_race_round(&race, times));
    assert_false(bq_race_round(&race, times));
    assert_int_equal(race.rounds, BQ_RACE_MAX_ROUNDS);
    assert_int_equal(race.count, BQ_RACE_MAX_PLANS);
}

static void test_scripted_confirmations(void **state)
{
    static const struct {
        const char *name;
        size_t count;
        double challenger[5], incumbent[5];
        bq_confirmation want;
    } cases[] = {
        { "too few", 3, { 1, 1, 1 }, { 2, 2, 2 }, BQ_UNSURE },
        { "clear", 4, { 1, 1, 1, 1 }, { 2, 2, 2, 2 }, BQ_CONFIRMED },
        { "within the margin", 4, { 1, 1, 1, 1 }, { 1.005, 1.005, 1.005, 1.005 }, BQ_REFUTED },
        { "mixed", 4, { 1, 2, 1, 2 }, { 2, 1, 2, 1 }, BQ_UNSURE },
        { "one hiccup", 5, { 1, 1, 9, 1, 1 }, { 2, 2, 2, 2, 2 }, BQ_CONFIRMED },
        { "challenger fails", 2, { 1, NAN }, { 2, 2 }, BQ_REFUTED },
        { "incumbent fails", 4, { 3, 3, 3, 3 }, { 2, NAN, 2, 2 }, BQ_CONFIRMED },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        if (bq_confirm(cases[i].challenger, cases[i].incumbent, cases[i].count, MARGIN) !=
            cases[i].want)
            fail_msg("%s", cases[i].name);
}

/* Looks after every pair, as the tuner does. */
static bool wins(const double *challenger, const double *incumbent)
{
    bq_confirmation verdict = BQ_UNSURE;
    for (size_t count = 1; count <= ROUNDS && verdict == BQ_UNSURE; count++)
        verdict = bq_confirm(challenger, incumbent, count, MARGIN);
    return verdict == BQ_CONFIRMED;
}

static void test_noisy_confirmations(void **state)
{
    static const struct {
        const char *name;
        double challenger;
        conditions device;
        double least_rate, most_rate;
    } cases[] = {
        { "equal", 1, { 0.01, 0, 0.05 }, 0, 0.01 },
        { "equal and very noisy", 1, { 0.1, 0, 0 }, 0, 0.06 },
        { "slower as the clock rises", 1.02, { 0.01, -0.05, 0 }, 0, 0 },
        { "5% faster", 0.95, { 0.01, 0.02, 0.05 }, 0.97, 1 },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        uint64_t seed = i;
        double won = 0, challenger[ROUNDS], incumbent[ROUNDS];
        for (int run = 0; run < RUNS; run++) {
            for (size_t round = 0; round < ROUNDS; round++) {
                challenger[round] = sample(cases[i].challenger, &cases[i].device, round, &seed);
                incumbent[round] = sample(1, &cases[i].device, round, &seed);
            }
            won += wins(challenger, incumbent);
        }
        if (!(won / RUNS >= cases[i].least_rate && won / RUNS <= cases[i].most_rate))
            fail_msg("%s: won %g", cases[i].name, won / RUNS);
    }
}

/* Each row's odd repetitions challenge its even ones: as they are, and made 3% faster. */
static void test_confirmations_on_recorded_noise(void **state)
{
    const char *path = shared_path("spaces/gemm_rtx_3090.samples.csv.gz");
    char *rest = strchr(expect_exit(RUN("gzip", "-dc", path), 0), '\n');
    double rows = 0, false_wins = 0, true_wins = 0;
    for (; rest && rest[1]; rest = strchr(rest, '\n'), rows++) {
        double even[ROUNDS], odd[ROUNDS], faster[ROUNDS];
        for (size_t round = 0; round < ROUNDS; round++) {
            even[round] = strtod(rest + 1, &rest);
            odd[round] = strtod(rest + 1, &rest);
            faster[round] = odd[round] * 0.97;
        }
        false_wins += wins(odd, even);
        true_wins += wins(faster, even);
    }
    print_message("%g rows: %g false wins, %g true wins\n", rows, false_wins, true_wins);
    assert_true(rows > 1000 && false_wins < 0.001 * rows && true_wins > 0.95 * rows);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_median_and_spread),
        cmocka_unit_test(test_races),
        cmocka_unit_test(test_a_race_keeps_to_its_limits),
        cmocka_unit_test(test_scripted_confirmations),
        cmocka_unit_test(test_noisy_confirmations),
        FOLDER_TEST(test_confirmations_on_recorded_noise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
