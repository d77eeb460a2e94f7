/*
 * A cost model knows where tiles and waves make a time step, but misjudges each plan by 10 or 20%,
 * and by much the same at nearby counts. So the steps are taken from the cost model, and its error
 * is learnt: in logarithms, as a sum of effects of the family, of each axis's value, of the kernel
 * and of the plan itself. What one token tile teaches about pipeline depth thus carries to the
 * next.
 *
 * Effects are fitted at knots an octave apart, each to the timings near it, by ridge regression
 * with backfitting. Every point has a free offset, which soaks up clock drift between experiments.
 * What remains of a plan's own timings is interpolated between them.
 */
#include "tuner/run/calibrate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define REACH 0.8   /* octaves over which a timing's say fades */
#define OUTLIER 0.1 /* a residual this large halves its timing's say */
#define SWEEPS 6
/* How many timings it takes to believe half of an effect. */
#define FAMILY_RIDGE 0.01
#define RIDGE 1.0

struct bq_calibration {
    size_t experiment_count; /* that it has taken in */
    size_t feature_count, knot_count;
    double first_octave;
    float *effects; /* [feature][knot] */
};

typedef struct sample {
    bq_timing *timing;
    double error;      /* of the cost model */
    double say, trust; /* its weight by nearness to the knot, and less for an outlier */
    double residual;
} sample;

/* Scratch for fitting one knot. Points take the indices after the features. */
typedef struct regression {
    const bq_study *study;
    sample *samples;
    size_t count;
    double *effects, *sums, *weights;
} regression;

static double log_estimate(const bq_study *study, const bq_run_candidate *candidate, size_t point)
{
    if (candidate->log_estimates)
        return candidate->log_estimates[point];
    const bq_plan *plan = &candidate->plan;
    double estimate = bq_plan_estimate_us(&study->site, plan, study->points[point].tokens);
    return (float)log(fmin(fmax(estimate, 1e-6), 1e15)); /* which also tames a NaN */
}

/* Column 0 is the point, and the rest are the candidate's features. SIZE_MAX past the last. */
static size_t index_in(const regression *fit, const sample *one, size_t column)
{
    const bq_run_candidate *candidate = one->timing->candidate;
    if (column == 0)
        return fit->study->features.count + one->timing->point;
    return column <= candidate->feature_count ? candidate->features[column - 1] : SIZE_MAX;
}

static double ridge_of(size_t column)
{
    if (column < 2)
        return column ? FAMILY_RIDGE : 1e-9;
    return RIDGE;
}

static void fit_column(regression *fit, size_t column)
{
    for (size_t i = 0; i < fit->count; i++) {
        size_t index = index_in(fit, &fit->samples[i], column);
        if (index != SIZE_MAX)
            fit->sums[index] = fit->weights[index] = 0;
    }
    for (size_t i = 0; i < fit->count; i++) {
        sample *one = &fit->samples[i];
        size_t index = index_in(fit, one, column);
        if (index == SIZE_MAX)
            continue;
        one->residual += fit->effects[index];
        fit->sums[index] += one->trust * one->residual;
        fit->weights[index] += one->trust;
    }
    for (size_t i = 0; i < fit->count; i++) {
        sample *one = &fit->samples[i];
        size_t index = index_in(fit, one, column);
        if (index == SIZE_MAX)
            continue;
        fit->effects[index] = fit->sums[index] / (fit->weights[index] + ridge_of(column));
        one->residual -= fit->effects[index];
    }
}

static void fit_knot(regression *fit, const sample *all, size_t count, double octave)
{
    const bq_study *study = fit->study;
    double nearest = INFINITY;
    for (size_t i = 0; i < count; i++)
        nearest = fmin(nearest, fabs(study->points[all[i].timing->point].octave - octave));

    size_t columns = 0;
    fit->count = 0;
    for (size_t i = 0; i < count; i++) {
        /* Far from every timing, the nearest ones still speak, but softly. */
        double distance = fabs(study->points[all[i].timing->point].octave - octave) - nearest;
        if (distance > 2.5 * REACH)
            continue;
        sample one = all[i];
        one.trust = one.say = exp(-0.5 * distance * distance / (REACH * REACH)) / (1 + nearest);
        one.residual = one.error;
        fit->samples[fit->count++] = one;
        if (columns <= one.timing->candidate->feature_count)
            columns = one.timing->candidate->feature_count + 1;
    }

    memset(fit->effects, 0, (study->features.count + study->point_count) * sizeof(double));
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        fit_column(fit, 0);
        fit_column(fit, 1);
        for (size_t i = 0; i < fit->count; i++) {
            sample *one = &fit->samples[i];
            one->trust = one->say / (1 + one->residual * one->residual / (OUTLIER * OUTLIER));
        }
        for (size_t column = 2; sweep > 0 && column < columns; column++)
            fit_column(fit, column);
    }
}

static double knot_correction(const struct bq_calibration *calibration, const size_t *features,
                              size_t count, size_t knot)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        if (features[i] < calibration->feature_count)
            sum += calibration->effects[features[i] * calibration->knot_count + knot];
    return sum;
}

static double correction(const bq_study *study, const size_t *features, size_t count, size_t point)
{
    const struct bq_calibration *calibration = study->calibration;
    if (!calibration)
        return 0;
    double place = study->points[point].octave - calibration->first_octave;
    size_t knot = (size_t)place;
    double below = knot_correction(calibration, features, count, knot);
    double above = knot_correction(calibration, features, count, knot + 1);
    return below + (above - below) * (place - (double)knot);
}

/* No plan counts as faster than a winner until it has beaten it in a final. */
static double believed_time(const bq_study *study, const bq_timing *timing)
{
    const bq_run_candidate *winner = study->points[timing->point].winner;
    double floor_us = bq_candidate_time(winner, timing->point);
    return isfinite(floor_us) ? fmax(timing->time_us, floor_us) : timing->time_us;
}

static size_t collect(const bq_study *study, sample *samples)
{
    size_t count = 0;
    for (size_t point = 0; point < study->point_count; point++) {
        for (size_t i = 0; i < study->points[point].timing_count; i++) {
            bq_timing *timing = study->points[point].timings[i];
            timing->residual = 0;
            if (timing->candidate->failed || !isfinite(timing->time_us))
                continue;
            double error =
                log(believed_time(study, timing)) - log_estimate(study, timing->candidate, point);
            samples[count++] = (sample){ .timing = timing, .error = error };
        }
    }
    return count;
}

/* Takes the samples of one point, and returns how many those were. */
static size_t set_residuals(bq_study *study, sample *samples, size_t left)
{
    size_t point = samples[0].timing->point;
    size_t count = 0;
    for (; count < left && samples[count].timing->point == point; count++) {
        const bq_run_candidate *candidate = samples[count].timing->candidate;
        samples[count].error -=
            correction(study, candidate->features, candidate->feature_count, point);
    }
    double offset = 0;
    for (int pass = 0; pass < 3; pass++) {
        double sum = 0;
        double weights = 0;
        for (size_t i = 0; i < count; i++) {
            double excess = (samples[i].error - offset) / OUTLIER;
            double weight = pass ? 1 / (1 + excess * excess) : 1;
            sum += weight * samples[i].error;
            weights += weight;
        }
        offset = sum / weights;
    }
    study->points[point].offset = offset;
    for (size_t i = 0; i < count; i++)
        samples[i].timing->residual = samples[i].error - offset;
    return count;
}

void bq_calibrate(bq_study *study)
{
    if (study->calibration && study->calibration->experiment_count == study->experiment_count)
        return;
    bq_calibration_free(study->calibration);
    struct bq_calibration *calibration = study->calibration = BQ_NEW(struct bq_calibration, 1);
    study->calibrated_timings = study->timing_count;
    calibration->experiment_count = study->experiment_count;
    calibration->feature_count = study->features.count;
    calibration->first_octave = floor(study->points[0].octave);
    calibration->knot_count =
        (size_t)(study->points[study->point_count - 1].octave - calibration->first_octave) + 2;
    calibration->effects = BQ_NEW(float, calibration->feature_count * calibration->knot_count);

    sample *samples = BQ_NEW(sample, 2 * study->timing_count);
    size_t count = collect(study, samples);
    size_t indices = study->features.count + study->point_count;
    double *scratch = BQ_NEW(double, 3 * indices);
    regression fit = { .study = study,
                       .samples = samples + count,
                       .effects = scratch,
                       .sums = scratch + indices,
                       .weights = scratch + 2 * indices };
    for (size_t knot = 0; knot < calibration->knot_count; knot++) {
        fit_knot(&fit, samples, count, calibration->first_octave + (double)knot);
        for (size_t i = 0; i < fit.count; i++) {
            const bq_run_candidate *candidate = fit.samples[i].timing->candidate;
            for (size_t j = 0; j < candidate->feature_count; j++) {
                size_t feature = candidate->features[j];
                calibration->effects[feature * calibration->knot_count + knot] =
                    (float)fit.effects[feature];
            }
        }
    }
    for (size_t i = 0; i < count;)
        i += set_residuals(study, samples + i, count - i);
    free(scratch);
    free(samples);
}

void bq_recalibrate(bq_study *study)
{
    for (size_t i = 0; i < study->candidate_count; i++) {
        free(study->candidates[i]->log_estimates);
        study->candidates[i]->log_estimates = NULL;
    }
    bq_calibration_free(study->calibration);
    study->calibration = NULL;
    study->shortlisted_timings = 0;
    bq_calibrate(study);
}

void bq_calibration_free(struct bq_calibration *calibration)
{
    if (calibration)
        free(calibration->effects);
    free(calibration);
}

static double own_residual(const bq_study *study, const bq_run_candidate *candidate, size_t point)
{
    if (candidate->timing_count == 0)
        return 0;
    size_t next = 0;
    while (next < candidate->timing_count && candidate->timings[next]->point < point)
        next++;
    const bq_timing *above = candidate->timings[next < candidate->timing_count ? next : next - 1];
    const bq_timing *below = candidate->timings[next ? next - 1 : 0];
    if (above->point == point && !isfinite(above->time_us))
        return INFINITY;
    double from_below = study->points[point].octave - study->points[below->point].octave;
    if (above == below)
        return above->residual / (1 + from_below * from_below);
    double gap = study->points[above->point].octave - study->points[below->point].octave;
    return below->residual + (above->residual - below->residual) * from_below / gap;
}

double bq_predict(const bq_study *study, const bq_run_candidate *candidate, size_t point)
{
    return log_estimate(study, candidate, point) + own_residual(study, candidate, point) +
           correction(study, candidate->features, candidate->feature_count, point);
}

void bq_predict_all(const bq_study *study, bq_run_candidate *candidate, double *predictions)
{
    if (!candidate->log_estimates) {
        float *estimates = BQ_NEW(float, study->point_count);
        for (size_t point = 0; point < study->point_count; point++)
            estimates[point] = (float)log_estimate(study, candidate, point);
        candidate->log_estimates = estimates;
    }
    const struct bq_calibration *calibration = study->calibration;
    double knots[64] = { 0 }; /* more than there are octaves of tokens */
    for (size_t knot = 0; calibration && knot < calibration->knot_count; knot++)
        knots[knot] =
            knot_correction(calibration, candidate->features, candidate->feature_count, knot);
    double first_octave = floor(study->points[0].octave);
    for (size_t point = 0; point < study->point_count; point++) {
        double place = study->points[point].octave - first_octave;
        size_t knot = (size_t)place;
        predictions[point] = candidate->log_estimates[point] +
                             own_residual(study, candidate, point) + knots[knot] +
                             (knots[knot + 1] - knots[knot]) * (place - (double)knot);
    }
}

double bq_predict_proposal(bq_study *study, const bq_candidate *proposal, size_t point)
{
    size_t features[BQ_MAX_FEATURES];
    size_t count = bq_study_axis_features(study, &proposal->plan, features);
    return log(fmin(fmax(proposal->estimate_us, 1e-6), 1e15)) +
           correction(study, features, count, point);
}
