/*
 * The parameters are the logarithms of the constants over the shipped ones, so they stay positive,
 * and those that no timing bears on stay as shipped.
 *
 * A model errs alike for a contest's neighbouring plans, so a contest with many counts as only a
 * few. Each step estimates every sample once for each constant. To bound that, a large set is
 * thinned, and the samples that count least go first.
 */
#include "tuner/fit/fit.h"

#include <math.h>
#include <stdlib.h>

#include "search/regression.h"

#define NEAR 0.15 /* a plan this far behind the best counts half */
#define LEAST_WEIGHT 0.03
#define CONTEST_WORTH 0.5 /* in independent samples, for each root of its samples' weight */
#define MOST_SAMPLES 1500.0
#define FAMILY_SAMPLES 60.0 /* are spared the thinning */
#define FIRST_BREADTH 0.4
#define REACH (BQ_CONSTANT_REACH / 3) /* which leaves room to round a value, or to vary it */

typedef struct pick {
    const bq_contest *contest;
    const bq_sample *sample;
} pick;

typedef struct selection {
    const bq_evidence *evidence;
    pick *picks;
    bq_observation *observations;
    size_t count;
} selection;

bq_fitted bq_fit_start(const bq_evidence *evidence)
{
    return (bq_fitted){ *evidence->shipped, FIRST_BREADTH };
}

void bq_contest_weigh(const bq_evidence *evidence, const bq_contest *contest,
                      const bq_constants *constants, double *estimates, double *weights)
{
    double best = INFINITY, likeliest = INFINITY;
    for (size_t i = 0; i < contest->count; i++) {
        estimates[i] = bq_sample_estimate(evidence, contest, &contest->samples[i], constants);
        best = fmin(best, contest->samples[i].log_us);
        likeliest = fmin(likeliest, estimates[i]);
    }
    for (size_t i = 0; i < contest->count; i++) {
        double behind = fmin(contest->samples[i].log_us - best, estimates[i] - likeliest) / NEAR;
        weights[i] = fmax(1 / (1 + behind * behind), LEAST_WEIGHT);
    }
}

static void add_contest(selection *all, size_t index, const bq_constants *constants)
{
    const bq_contest *contest = &all->evidence->contests[index];
    double *estimates = BQ_NEW(double, 2 * contest->count), *weights = estimates + contest->count;
    bq_contest_weigh(all->evidence, contest, constants, estimates, weights);
    double total = 0;
    for (size_t i = 0; i < contest->count; i++)
        total += weights[i];
    for (size_t i = 0; i < contest->count; i++) {
        all->picks[all->count] = (pick){ contest, &contest->samples[i] };
        all->observations[all->count++] =
            (bq_observation){ index, contest->samples[i].log_us,
                              CONTEST_WORTH * weights[i] / sqrt(total) };
    }
    free(estimates);
}

/* Systematic sampling within each family, by weight. Those that stay stand for the others. */
static void thin(selection *all)
{
    struct share {
        double weight, due;
    } *shares = BQ_NEW(struct share, all->count);
    bq_numbering families = { 0 };
    double total = 0;
    for (size_t i = 0; i < all->count; i++) {
        shares[bq_number(&families, (uintptr_t)all->picks[i].sample->plan.family)].weight +=
            all->observations[i].weight;
        total += all->observations[i].weight;
    }
    size_t kept = 0;
    for (size_t i = 0; i < all->count; i++) {
        struct share *share =
            &shares[bq_number(&families, (uintptr_t)all->picks[i].sample->plan.family)];
        bq_observation seen = all->observations[i];
        double chance =
            fmin(1, seen.weight * fmax(MOST_SAMPLES / total, FAMILY_SAMPLES / share->weight));
        share->due += chance;
        if (share->due < 0.5)
            continue;
        share->due -= 1;
        seen.weight /= chance;
        all->picks[kept] = all->picks[i];
        all->observations[kept++] = seen;
    }
    all->count = kept;
    bq_numbering_free(&families);
    free(shares);
}

static void apply(const bq_constants *shipped, const double *parameters, bq_constants *constants)
{
    *constants = *shipped;
    for (size_t j = 0; j < shipped->count; j++)
        if (parameters[j] != 0)
            constants->values[j] *= exp(parameters[j]);
}

static void predict(void *user, const double *parameters, size_t changed, double *predictions)
{
    const selection *all = user;
    bq_constants constants;
    apply(all->evidence->shipped, parameters, &constants);
    size_t model = constants.model_count - 1;
    while (constants.starts[model] > changed)
        model--;
    for (size_t i = 0; i < all->count; i++) {
        const pick *each = &all->picks[i];
        if (changed == BQ_EVERY_PARAMETER || each->sample->models >> model & 1)
            predictions[i] =
                bq_sample_estimate(all->evidence, each->contest, each->sample, &constants);
    }
}

static void regress(selection *all, int steps, bq_fitted *fit, bq_constants *rivals,
                    size_t rival_count)
{
    const bq_constants *shipped = all->evidence->shipped;
    size_t width = shipped->count;
    double parameters[BQ_MOST_CONSTANTS], least[BQ_MOST_CONSTANTS], most[BQ_MOST_CONSTANTS];
    for (size_t j = 0; j < width; j++) {
        double declared = bq_constant_describe(shipped, j, (char[BQ_CONSTANT_NAME_BYTES]){ 0 });
        parameters[j] = log(fit->constants.values[j] / shipped->values[j]);
        least[j] = fmin(0, log(declared / REACH / shipped->values[j]));
        most[j] = fmax(0, log(declared * REACH / shipped->values[j]));
    }
    bq_regression regression = { all->observations, all->count, width, least, most, predict, all };
    bq_solution solution = { parameters, fit->breadth, BQ_NEW(double, rival_count *width),
                             rival_count };
    bq_need_memory(bq_regress(&regression, steps, &solution));
    apply(shipped, parameters, &fit->constants);
    fit->breadth = solution.breadth;
    for (size_t i = 0; i < rival_count; i++)
        apply(shipped, solution.draws + i * width, &rivals[i]);
    free(solution.draws);
}

void bq_fit_improve(const bq_evidence *evidence, bq_fold left_out, int steps, bq_fitted *fit,
                    bq_constants *rivals, size_t rival_count)
{
    selection all = { evidence, BQ_NEW(pick, evidence->sample_count),
                      BQ_NEW(bq_observation, evidence->sample_count), 0 };
    for (size_t i = 0; i < evidence->contest_count; i++)
        if (!bq_fold_has(left_out, &evidence->contests[i]))
            add_contest(&all, i, &fit->constants);
    if ((double)all.count > MOST_SAMPLES)
        thin(&all);
    regress(&all, steps, fit, rivals, rival_count);
    free(all.picks);
    free(all.observations);
}
