/*
 * Whether a fit can be believed. It is meant for shapes that were not tuned, so it is judged on
 * shapes that it is fitted again without: by how much slower than the best timed plan its favourite
 * is there. It must beat the shipped constants at that, by more than chance would.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/fit/fit.h"

enum { LEAST_SHAPES = 3, MOST_FOLDS = 4, LEAST_PLANS = 6, LEAST_CONTESTS = 12 };
enum { ROUNDS = 3, STEPS = 4, FOLD_STEPS = 4 };

#define WILD 0.4 /* no error counts as more than this */
#define LEAST_GAIN 0.001
#define COMPUTE_BOUND_TOKENS 2048 /* beyond which times only grow in proportion */

typedef struct tally {
    double squares, weight;
} tally;

static void count_error(tally *sums, double error, double weight)
{
    sums->squares += weight * fmin(error * error, WILD * WILD);
    sums->weight += weight;
}

static double typical(tally sums)
{
    return sums.weight > 0 ? sqrt(sums.squares / sums.weight) : NAN;
}

/* A contest under some constants. Its errors have their weighted mean taken off. */
typedef struct outcome {
    double *errors, *weights; /* one array, for free() */
    double regret;
} outcome;

static outcome hold(const bq_evidence *evidence, const bq_contest *contest,
                    const bq_constants *constants)
{
    size_t count = contest->count, favourite = 0;
    double *errors = BQ_NEW(double, 2 * count), *weights = errors + count;
    bq_contest_weigh(evidence, contest, constants, errors, weights);
    double best = INFINITY, sum = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        favourite = errors[i] < errors[favourite] ? i : favourite;
        best = fmin(best, contest->samples[i].log_us);
        sum += weights[i] * (contest->samples[i].log_us - errors[i]);
        total += weights[i];
    }
    for (size_t i = 0; i < count; i++) {
        errors[i] = contest->samples[i].log_us - errors[i] - sum / total;
        weights[i] = count > 1 ? weights[i] / sqrt(total) : 0;
    }
    return (outcome){ errors, weights, count ? contest->samples[favourite].log_us - best : 0 };
}

static double score_contest(const bq_evidence *evidence, const bq_contest *contest,
                            const bq_constants *constants, size_t first_serial, tally *sums)
{
    outcome held = hold(evidence, contest, constants);
    for (size_t i = 0; i < contest->count; i++)
        if (contest->samples[i].serial >= first_serial)
            count_error(sums, held.errors[i], held.weights[i]);
    free(held.errors);
    return held.regret;
}

double bq_fit_error(const bq_evidence *evidence, const bq_constants *constants, size_t first_serial)
{
    tally sums = { 0 };
    for (size_t i = 0; i < evidence->contest_count; i++)
        score_contest(evidence, &evidence->contests[i], constants, first_serial, &sums);
    return typical(sums);
}

typedef struct comparison {
    tally errors[2]; /* shipped, and fitted */
    double regrets[2], gain_squares, contests;
    size_t shapes;
} comparison;

/* With no fold, on every contest. */
static void compare(const bq_evidence *evidence, bq_fold fold, const bq_constants *fitted,
                    comparison *sums)
{
    bq_numbering shapes = { 0 };
    for (const bq_contest *contest = evidence->contests;
         contest < evidence->contests + evidence->contest_count; contest++) {
        if (fold.count && !bq_fold_has(fold, contest))
            continue;
        double before = score_contest(evidence, contest, evidence->shipped, 0, &sums->errors[0]);
        double after = score_contest(evidence, contest, fitted, 0, &sums->errors[1]);
        if (contest->count < LEAST_PLANS)
            continue;
        sums->regrets[0] += before;
        sums->regrets[1] += after;
        sums->gain_squares += (before - after) * (before - after);
        sums->contests++;
        bq_number(&shapes, contest->shape);
    }
    sums->shapes += shapes.count;
    bq_numbering_free(&shapes);
}

static const char *lacking(const comparison *sums)
{
    if (sums->shapes < LEAST_SHAPES)
        return "it takes searches of three unlike shapes to vouch for others";
    return sums->contests < LEAST_CONTESTS ? "too few token counts were searched" : NULL;
}

static const char *why_not(const comparison *sums)
{
    if (lacking(sums))
        return lacking(sums);
    double gain = (sums->regrets[0] - sums->regrets[1]) / sums->contests;
    double variance = fmax(sums->gain_squares / sums->contests - gain * gain, 0) / sums->contests;
    return gain > LEAST_GAIN + sqrt(variance) ? NULL : "the fit chooses no better";
}

bq_judgement bq_fit_finish(const bq_evidence *evidence, bq_fitted *fit)
{
    for (int round = 0; round < ROUNDS; round++) /* each weighs the samples anew */
        bq_fit_improve(evidence, (bq_fold){ 0 }, STEPS, fit, NULL, 0);
    comparison sums = { 0 };
    size_t folds = (size_t)bq_min((int64_t)evidence->shapes.count, MOST_FOLDS);
    for (bq_fold fold = { 0, folds }; folds > 1 && fold.index < folds; fold.index++) {
        bq_fitted without = *fit;
        bq_fit_improve(evidence, fold, FOLD_STEPS, &without, NULL, 0);
        compare(evidence, fold, &without.constants, &sums);
    }
    if (folds <= 1)
        compare(evidence, (bq_fold){ 0 }, &fit->constants, &sums);
    return (bq_judgement){ evidence->sample_count,
                           evidence->shapes.count,
                           { typical(sums.errors[0]), sums.regrets[0] / sums.contests },
                           { typical(sums.errors[1]), sums.regrets[1] / sums.contests },
                           lacking(&sums),
                           why_not(&sums) };
}

void bq_judgement_print(const bq_judgement *judgement, FILE *out)
{
    const bq_score *fitted = &judgement->fitted, *shipped = &judgement->shipped;
    fprintf(out, "Cost model: fitted to %zu timings of %zu shape%s", judgement->timings,
            judgement->shapes, judgement->shapes == 1 ? "" : "s");
    if (!isnan(fitted->regret))
        fprintf(out,
                ". On %s it errs by %.1f%%, and its favourite is %.1f%% behind the best; the "
                "shipped constants, %.1f%% and %.1f%%",
                judgement->shapes > 1 ? "shapes left out" : "that shape",
                100 * expm1(fitted->error), 100 * expm1(fitted->regret),
                100 * expm1(shipped->error), 100 * expm1(shipped->regret));
    fputs(".\n", out);
}

/* A family is doubted for its errors, and for having been in few contests. */
bq_standing bq_family_standing(const bq_evidence *evidence, const bq_constants *constants,
                               const bq_family *family)
{
    bq_standing standing = { .fit = { family, BQ_ANY_TOKENS, 0, 0 } };
    bq_numbering problems = { 0 };
    tally sums = { 0 };
    double contests = 0;
    const bq_contest *end = evidence->contests + evidence->contest_count;
    for (const bq_contest *contest = evidence->contests; contest < end; contest++) {
        outcome held = { 0 };
        for (size_t i = 0; i < contest->count; i++) {
            if (contest->samples[i].plan.family != family)
                continue;
            held = held.errors ? held : hold(evidence, contest, constants);
            count_error(&sums, held.errors[i], held.weights[i]);
            standing.timings++;
            standing.models |= contest->samples[i].models;
            bq_number(&problems, (uint64_t)contest->problem_id);
        }
        contests += held.errors != NULL;
        free(held.errors);
    }
    size_t entered = problems.count;
    for (const bq_contest *contest = evidence->contests; contest < end; contest++) {
        if (contest->count < LEAST_PLANS ||
            bq_number(&problems, (uint64_t)contest->problem_id) >= entered)
            continue;
        int64_t most = contest->tokens < COMPUTE_BOUND_TOKENS ? 2 * contest->tokens : BQ_ANY_TOKENS;
        standing.fit.min_tokens = bq_min(standing.fit.min_tokens, (contest->tokens + 1) / 2);
        standing.fit.max_tokens = bq_max(standing.fit.max_tokens, most);
    }
    bq_numbering_free(&problems);
    standing.fit.doubt = fmin(typical(sums), WILD) / 2 + 0.5 / (1 + contests);
    standing.timings *= standing.fit.max_tokens > 0;
    return standing;
}
