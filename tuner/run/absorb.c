/*
 * What an experiment teaches a study: times, failures, and which plan is the winner.
 *
 * Only the default's own experiment and a final make a winner. Any other experiment can at most
 * leave a point contested, so a plan that merely looked fast never displaces the default.
 */
#include <math.h>

#include "search/stats.h"
#include "tuner/run/study.h"

#define DISTURBED 0.05

static void set_winner(bq_point *point, bq_run_candidate *winner)
{
    if (point->winner)
        point->winner->wins--;
    point->winner = winner;
    if (winner)
        winner->wins++;
}

void bq_study_bar(bq_study *study, bq_run_candidate *candidate)
{
    candidate->failed = true;
    for (size_t i = 0; i < candidate->timing_count; i++) {
        bq_point *point = &study->points[candidate->timings[i]->point];
        if (point->winner == candidate) {
            set_winner(point, NULL);
            point->contested = true;
        }
    }
}

static bq_timing *timing_for(bq_study *study, bq_run_candidate *candidate, size_t point)
{
    bq_timing *timing = bq_candidate_timing(candidate, point);
    if (timing)
        return timing;
    timing = BQ_NEW(bq_timing, 1);
    *timing = (bq_timing){
        .candidate = candidate, .point = point, .time_us = INFINITY, .least_us = INFINITY
    };
    BQ_APPEND(study->points[point].timings, study->points[point].timing_count, timing);
    BQ_APPEND(candidate->timings, candidate->timing_count, timing);
    bq_timing **sorted = candidate->timings;
    for (size_t i = candidate->timing_count - 1; i > 0 && sorted[i - 1]->point > point; i--) {
        sorted[i] = sorted[i - 1];
        sorted[i - 1] = timing;
    }
    study->timing_count++;
    return timing;
}

/* Two rounds that disagree have no majority. A disturbance only slows, so the faster samples count.
 */
static double paired_ratio(const bq_measurement *plan, const bq_measurement *lead)
{
    double ratios[BQ_MAX_SAMPLES];
    size_t count = 0;
    for (; count < plan->sample_count && count < lead->sample_count; count++)
        ratios[count] = plan->samples_us[count] / lead->samples_us[count];
    if (count == 2 && fabs(log(ratios[0] / ratios[1])) > DISTURBED)
        return fmin(plan->samples_us[0], plan->samples_us[1]) /
               fmin(lead->samples_us[0], lead->samples_us[1]);
    return count ? bq_median(ratios, count) : plan->median_us / lead->median_us;
}

/* The lead's time on its point's scale, going by the best-known plan in the experiment. */
static double lead_time(const bq_experiment *experiment)
{
    const bq_measurement *lead = &experiment->results[0];
    double time_us = lead->median_us;
    size_t most = 0;
    for (size_t i = 0; i < experiment->set.count; i++) {
        const bq_timing *known = bq_candidate_timing(experiment->set.items[i], experiment->point);
        if (experiment->results[i].outcome != BQ_OUTCOME_OK || !known || known->samples <= most)
            continue;
        most = known->samples;
        time_us = known->time_us / paired_ratio(&experiment->results[i], lead);
    }
    return time_us;
}

static void note_times(bq_study *study, const bq_experiment *experiment)
{
    const bq_measurement *lead = &experiment->results[0];
    bool led = lead->outcome == BQ_OUTCOME_OK;
    double lead_us = led ? lead_time(experiment) : NAN;
    for (size_t i = 0; i < experiment->set.count; i++) {
        const bq_measurement *result = &experiment->results[i];
        if (result->outcome == BQ_OUTCOME_ABANDONED)
            continue;
        bq_timing *timing = timing_for(study, experiment->set.items[i], experiment->point);
        timing->least_us = fmin(timing->least_us, result->median_us);
        if (result->outcome == BQ_OUTCOME_DECLINED) {
            timing->time_us = INFINITY;
            timing->samples = 0;
        } else if (result->outcome != BQ_OUTCOME_OK) {
            bq_study_bar(study, timing->candidate);
        } else if (experiment->kind >= BQ_EXPERIMENT_RACE ||
                   result->sample_count > timing->samples) {
            /* A race replaces the samples that got a plan into it, since they flatter it. */
            timing->time_us = led ? lead_us * paired_ratio(result, lead) : result->median_us;
            timing->samples = result->sample_count;
        }
    }
}

static void note_jitters(bq_study *study, const bq_experiment *experiment)
{
    const bq_measurement *lead = experiment->results;
    for (const bq_measurement *each = lead + 1; each < lead + experiment->set.count; each++) {
        if (lead->sample_count < 2 || each->sample_count < 2)
            continue;
        double jitter = fabs(log(each->samples_us[0] / lead->samples_us[0]) -
                             log(each->samples_us[1] / lead->samples_us[1]));
        BQ_APPEND(study->jitters, study->jitter_count, jitter);
    }
}

static void decide(bq_point *point, const bq_experiment *experiment)
{
    const bq_measurement *lead = &experiment->results[0];
    set_winner(point, experiment->set.items[0]);
    point->result = (bq_result){ lead->median_us, lead->spread, lead->rel_error, NAN };
    for (size_t i = 0; i < experiment->set.count && !point->default_failed; i++)
        if (experiment->set.items[i] == point->untuned &&
            experiment->results[i].outcome == BQ_OUTCOME_OK)
            point->result.default_us =
                lead->median_us * paired_ratio(&experiment->results[i], lead);
}

/* Whether a race might go to the rival: it is faster, or it ties and comes first. */
static bool threatens(const bq_point *point, size_t index, bq_run_candidate *rival,
                      bq_run_candidate *holder)
{
    double ratio = bq_candidate_time(rival, index) / bq_candidate_time(holder, index);
    bool breaks_tie = holder == point->winner && holder != point->untuned &&
                      (rival == point->untuned || bq_candidate_order(&rival, &holder) < 0);
    return ratio < (breaks_tie ? 1 + BQ_TIE : 1 - BQ_TIE);
}

static void note_threats(bq_point *point, const bq_experiment *experiment)
{
    bq_run_candidate *holder = point->winner ? point->winner : experiment->set.items[0];
    for (size_t i = 0; i < experiment->set.count; i++)
        if (threatens(point, experiment->point, experiment->set.items[i], holder))
            point->contested = true;
}

/* A final from a merged database may not have known of the winner, and is then held again. */
static bool winner_took_part(const bq_point *point, const bq_experiment *experiment)
{
    bool found = !point->winner;
    for (size_t i = 0; i < experiment->set.count; i++)
        found |= experiment->set.items[i] == point->winner;
    return found;
}

static void note_surprise(bq_study *study, const bq_experiment *experiment)
{
    double expected_us = bq_candidate_time(experiment->set.items[0], experiment->point);
    bool surprised = false;
    for (size_t i = 1; i < experiment->set.count; i++)
        surprised |= bq_candidate_time(experiment->set.items[i], experiment->point) <
                     expected_us * (1 - 3 * BQ_TIE);
    study->points[experiment->point].surprised |= surprised;
    study->probes++;
    study->surprises += surprised;
}

/* It is not on the scale of the point's other times. False if the plan failed. */
static bool note_full_timing(const bq_experiment *experiment)
{
    const bq_measurement *result = &experiment->results[0];
    bq_timing *timing = bq_candidate_timing(experiment->set.items[0], experiment->point);
    if (timing)
        timing->full = (bq_result){ result->median_us, result->spread, result->rel_error, NAN };
    return result->outcome == BQ_OUTCOME_OK || result->outcome == BQ_OUTCOME_DECLINED;
}

void bq_study_absorb(bq_study *study, const bq_experiment *experiment)
{
    bq_point *point = &study->points[experiment->point];
    if (experiment->kind == BQ_EXPERIMENT_FULL && note_full_timing(experiment))
        return;
    note_times(study, experiment);
    note_jitters(study, experiment);
    study->experiment_count++;
    bool led = experiment->results[0].outcome == BQ_OUTCOME_OK && !experiment->set.items[0]->failed;

    switch (experiment->kind) {
    case BQ_EXPERIMENT_DEFAULT:
        if (point->timing_count > 1)
            point->contested = true;
        if (led && !point->winner)
            decide(point, experiment);
        break;
    case BQ_EXPERIMENT_CHECK:
        point->checked = experiment->set.items[0];
        note_threats(point, experiment);
        break;
    case BQ_EXPERIMENT_SCREEN:
        note_threats(point, experiment);
        break;
    case BQ_EXPERIMENT_BISECT:
        note_surprise(study, experiment);
        if (point->winner)
            note_threats(point, experiment);
        break;
    case BQ_EXPERIMENT_RACE:
        point->contested = true;
        break;
    case BQ_EXPERIMENT_FINAL:
        point->contested = !led || !winner_took_part(point, experiment);
        if (!point->contested ||
            (led && threatens(point, experiment->point, experiment->set.items[0], point->winner)))
            decide(point, experiment);
        break;
    case BQ_EXPERIMENT_FULL:
        break;
    }
}
