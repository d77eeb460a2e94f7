/*
 * What a heat teaches a job: times, failures, and who is champion.
 *
 * Only the default's own heat and a final make a champion. Any other heat can at most leave a point
 * contested, so a plan that merely looked fast never displaces the default.
 */
#include <math.h>

#include "search/stats.h"
#include "tuner/run/job.h"

#define DISTURBED 0.05

static void crown(bq_point *point, bq_contender *champion)
{
    if (point->champion)
        point->champion->crowns--;
    point->champion = champion;
    if (champion)
        champion->crowns++;
}

void bq_job_bar(bq_job *job, bq_contender *contender)
{
    contender->failed = true;
    for (size_t i = 0; i < contender->timing_count; i++) {
        bq_point *point = &job->points[contender->timings[i]->point];
        if (point->champion == contender) {
            crown(point, NULL);
            point->contested = true;
        }
    }
}

static bq_timing *timing_for(bq_job *job, bq_contender *contender, size_t point)
{
    bq_timing *timing = bq_contender_timing(contender, point);
    if (timing)
        return timing;
    timing = BQ_NEW(bq_timing, 1);
    *timing = (bq_timing){
        .contender = contender, .point = point, .time_us = INFINITY, .least_us = INFINITY
    };
    BQ_APPEND(job->points[point].timings, job->points[point].timing_count, timing);
    BQ_APPEND(contender->timings, contender->timing_count, timing);
    bq_timing **sorted = contender->timings;
    for (size_t i = contender->timing_count - 1; i > 0 && sorted[i - 1]->point > point; i--) {
        sorted[i] = sorted[i - 1];
        sorted[i - 1] = timing;
    }
    job->timing_count++;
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

/* The lead's time on its point's scale, going by the best-known plan in the heat. */
static double lead_time(const bq_heat *heat)
{
    const bq_measurement *lead = &heat->results[0];
    double time_us = lead->median_us;
    size_t most = 0;
    for (size_t i = 0; i < heat->field.count; i++) {
        const bq_timing *known = bq_contender_timing(heat->field.entrants[i], heat->point);
        if (heat->results[i].outcome != BQ_OUTCOME_OK || !known || known->samples <= most)
            continue;
        most = known->samples;
        time_us = known->time_us / paired_ratio(&heat->results[i], lead);
    }
    return time_us;
}

static void note_times(bq_job *job, const bq_heat *heat)
{
    const bq_measurement *lead = &heat->results[0];
    bool led = lead->outcome == BQ_OUTCOME_OK;
    double lead_us = led ? lead_time(heat) : NAN;
    for (size_t i = 0; i < heat->field.count; i++) {
        const bq_measurement *result = &heat->results[i];
        if (result->outcome == BQ_OUTCOME_ABANDONED)
            continue;
        bq_timing *timing = timing_for(job, heat->field.entrants[i], heat->point);
        timing->least_us = fmin(timing->least_us, result->median_us);
        if (result->outcome == BQ_OUTCOME_DECLINED) {
            timing->time_us = INFINITY;
            timing->samples = 0;
        } else if (result->outcome != BQ_OUTCOME_OK) {
            bq_job_bar(job, timing->contender);
        } else if (heat->kind >= BQ_HEAT_RACE || result->sample_count > timing->samples) {
            /* A race replaces the samples that got a plan into it, since they flatter it. */
            timing->time_us = led ? lead_us * paired_ratio(result, lead) : result->median_us;
            timing->samples = result->sample_count;
        }
    }
}

static void decide(bq_point *point, const bq_heat *heat)
{
    const bq_measurement *lead = &heat->results[0];
    crown(point, heat->field.entrants[0]);
    point->result = (bq_result){ lead->median_us, lead->spread, lead->rel_error, NAN };
    for (size_t i = 0; i < heat->field.count && !point->default_failed; i++)
        if (heat->field.entrants[i] == point->untuned && heat->results[i].outcome == BQ_OUTCOME_OK)
            point->result.default_us = lead->median_us * paired_ratio(&heat->results[i], lead);
}

/* Whether a race might go to the rival: it is faster, or it ties and comes first. */
static bool threatens(const bq_point *point, size_t index, bq_contender *rival,
                      bq_contender *holder)
{
    double ratio = bq_contender_time(rival, index) / bq_contender_time(holder, index);
    bool breaks_tie = holder == point->champion && holder != point->untuned &&
                      (rival == point->untuned || bq_contender_order(&rival, &holder) < 0);
    return ratio < (breaks_tie ? 1 + BQ_TIE : 1 - BQ_TIE);
}

static void note_threats(bq_point *point, const bq_heat *heat)
{
    bq_contender *holder = point->champion ? point->champion : heat->field.entrants[0];
    for (size_t i = 0; i < heat->field.count; i++)
        if (threatens(point, heat->point, heat->field.entrants[i], holder))
            point->contested = true;
}

/* A final from a merged database may not have known of the champion, and is then held again. */
static bool champion_took_part(const bq_point *point, const bq_heat *heat)
{
    bool found = !point->champion;
    for (size_t i = 0; i < heat->field.count; i++)
        found |= heat->field.entrants[i] == point->champion;
    return found;
}

static void note_surprise(bq_job *job, const bq_heat *heat)
{
    double expected_us = bq_contender_time(heat->field.entrants[0], heat->point);
    bool surprised = false;
    for (size_t i = 1; i < heat->field.count; i++)
        surprised |= bq_contender_time(heat->field.entrants[i], heat->point) <
                     expected_us * (1 - 3 * BQ_TIE);
    job->points[heat->point].surprised |= surprised;
    job->probes++;
    job->surprises += surprised;
}

/* It is not on the scale of the point's other times. False if the plan failed. */
static bool note_full_timing(const bq_heat *heat)
{
    const bq_measurement *result = &heat->results[0];
    bq_timing *timing = bq_contender_timing(heat->field.entrants[0], heat->point);
    if (timing)
        timing->full = (bq_result){ result->median_us, result->spread, result->rel_error, NAN };
    return result->outcome == BQ_OUTCOME_OK || result->outcome == BQ_OUTCOME_DECLINED;
}

void bq_job_absorb(bq_job *job, const bq_heat *heat)
{
    bq_point *point = &job->points[heat->point];
    if (heat->kind == BQ_HEAT_FULL && note_full_timing(heat))
        return;
    note_times(job, heat);
    job->heat_count++;
    bool led = heat->results[0].outcome == BQ_OUTCOME_OK && !heat->field.entrants[0]->failed;

    switch (heat->kind) {
    case BQ_HEAT_DEFAULT:
        if (point->timing_count > 1)
            point->contested = true;
        if (led && !point->champion)
            decide(point, heat);
        break;
    case BQ_HEAT_CHECK:
        point->checked = heat->field.entrants[0];
        note_threats(point, heat);
        break;
    case BQ_HEAT_SCREEN:
        note_threats(point, heat);
        break;
    case BQ_HEAT_BISECT:
        note_surprise(job, heat);
        if (point->champion)
            note_threats(point, heat);
        break;
    case BQ_HEAT_RACE:
        point->contested = true;
        break;
    case BQ_HEAT_FINAL:
        point->contested = !led || !champion_took_part(point, heat);
        if (!point->contested ||
            (led && threatens(point, heat->point, heat->field.entrants[0], point->champion)))
            decide(point, heat);
        break;
    case BQ_HEAT_FULL:
        break;
    }
}
