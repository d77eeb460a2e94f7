/*
 * A heat is stored as one transaction of trials, lead first. Their phases say which is the lead and
 * of what kind of heat, and that is all it takes to put the heats together again.
 */
#include "tuner/run/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *lead, *others;
} phases[] = {
    [BQ_HEAT_DEFAULT] = { "default", "screen" }, [BQ_HEAT_SCREEN] = { "anchor", "screen" },
    [BQ_HEAT_CHECK] = { "check", "screen" },     [BQ_HEAT_BISECT] = { "threshold", "bisect" },
    [BQ_HEAT_RACE] = { "leader", "race" },       [BQ_HEAT_FINAL] = { "winner", "final" },
    [BQ_HEAT_FULL] = { "full", NULL },
};

static const bq_db_run *enter(bq_lane *lane)
{
    lane->spent_s[BQ_SPENT_DATABASE] -= bq_now();
    pthread_mutex_lock(&lane->session->database_lock);
    return &lane->session->run;
}

static bool leave(bq_lane *lane, bq_status status)
{
    if (!bq_lane_accept(lane, status))
        lane->session->stopping = lane->session->database_failed = true;
    pthread_mutex_unlock(&lane->session->database_lock);
    lane->spent_s[BQ_SPENT_DATABASE] += bq_now();
    return status == BQ_OK;
}

static bq_status describe(const bq_job *job, const bq_contender *contender,
                          char params[BQ_JSON_BYTES], bq_db_plan *plan)
{
    *plan = (bq_db_plan){ contender->plan.family->name, job->site.layout->name, params };
    return bq_plan_to_json(&contender->plan, params);
}

static bq_status store_trial(const bq_db_run *run, const bq_job *job, const bq_heat *heat, size_t i)
{
    const bq_measurement *result = &heat->results[i];
    bq_db_trial trial = {
        .tokens = job->points[heat->point].tokens,
        .phase = i ? phases[heat->kind].others : phases[heat->kind].lead,
        .status = bq_outcome_name(result->outcome),
        .message = result->message[0] ? result->message : NULL,
        .median_us = result->median_us,
        .spread = result->spread,
        .rel_error = result->rel_error,
        .samples_us = result->samples_us,
        .sample_count = result->sample_count,
        .dropped_samples = result->dropped,
        .clock_mhz = result->vitals.clock_mhz,
        .memory_clock_mhz = result->vitals.memory_clock_mhz,
        .celsius = result->vitals.celsius,
        .watts = result->vitals.watts,
        .throttled = result->vitals.throttled,
        .power_capped = result->vitals.power_capped,
        .other_processes = result->vitals.other_processes,
    };
    char params[BQ_JSON_BYTES];
    BQ_TRY(describe(job, heat->field.entrants[i], params, &trial.plan));
    return bq_from_db(bq_db_trial_add(run, job->problem_id, &trial));
}

bool bq_record_heat(bq_lane *lane, bq_job *job, const bq_heat *heat)
{
    const bq_db_run *run = enter(lane);
    bq_status status = bq_from_db(bq_db_batch_begin(run->db));
    if (status != BQ_OK)
        return leave(lane, status);
    for (size_t i = 0; i < heat->field.count && status == BQ_OK; i++)
        if (heat->results[i].outcome < BQ_OUTCOME_DECLINED)
            status = store_trial(run, job, heat, i);
    if (!leave(lane, bq_end_batch(run->db, status)))
        return false;

    for (size_t i = 0; i < heat->field.count; i++) {
        bq_outcome outcome = heat->results[i].outcome;
        if (outcome >= BQ_OUTCOME_DECLINED)
            continue;
        lane->session->trials += !bq_contender_timing(heat->field.entrants[i], heat->point);
        lane->session->faults[outcome] += outcome != BQ_OUTCOME_OK;
    }
    bq_job_absorb(job, heat);
    return true;
}

static void take_count(void *user, const bq_db_winner *winner)
{
    bq_counts *counts = user;
    BQ_APPEND(counts->items, counts->count, winner->decision.tokens);
}

bq_counts bq_record_decided(bq_lane *lane)
{
    bq_counts counts = { 0 };
    const bq_db_run *run = enter(lane);
    leave(lane, bq_from_db(bq_db_winners_read(run, lane->task->problem_id, take_count, &counts)));
    return counts;
}

typedef struct replay {
    bq_job *job;
    bq_heat heat;
} replay;

static void finish_heat(replay *state)
{
    if (state->heat.field.count)
        bq_job_absorb(state->job, &state->heat);
    state->heat.field.count = 0;
}

/* Where a lead has gone stale or is no longer allowed, the rest of its heat is a mere screening. */
static void place_trial(replay *state, size_t point, const char *phase)
{
    bq_heat *heat = &state->heat;
    if (heat->field.count > 0 && heat->field.count < BQ_MAX_ENTRANTS && heat->point == point &&
        phases[heat->kind].others && strcmp(phase, phases[heat->kind].others) == 0)
        return;
    finish_heat(state);
    heat->point = point;
    heat->kind = BQ_HEAT_SCREEN;
    for (size_t kind = 0; kind < BQ_COUNT(phases); kind++)
        if (strcmp(phase, phases[kind].lead) == 0)
            heat->kind = (bq_heat_kind)kind;
}

static void replay_trial(void *user, const bq_db_trial *trial)
{
    replay *state = user;
    bq_job *job = state->job;
    bq_plan plan;
    if (strcmp(trial->plan.layout, job->site.layout->name) != 0 ||
        bq_plan_from_json(trial->plan.family, trial->plan.params, &plan) != BQ_OK)
        return;
    bq_contender *contender = bq_job_contender(job, &plan);
    bool ok = strcmp(trial->status, bq_outcome_name(BQ_OUTCOME_OK)) == 0;
    size_t point = bq_job_point_from(job, trial->tokens);
    if (point == job->point_count || job->points[point].tokens != trial->tokens ||
        !bq_workload_allows(job->workload, &plan)) {
        finish_heat(state);
        if (!ok)
            bq_job_bar(job, contender);
        return;
    }

    place_trial(state, point, trial->phase ? trial->phase : "");
    bq_measurement *result = &state->heat.results[state->heat.field.count];
    state->heat.field.entrants[state->heat.field.count++] = contender;
    result->outcome = ok ? BQ_OUTCOME_OK : BQ_OUTCOME_WRONG;
    result->median_us = trial->median_us;
    result->spread = trial->spread;
    result->rel_error = trial->rel_error;
    result->sample_count =
        trial->sample_count < BQ_MAX_SAMPLES ? trial->sample_count : BQ_MAX_SAMPLES;
    for (size_t i = 0; i < result->sample_count; i++)
        result->samples_us[i] = trial->samples_us[i];
}

bool bq_record_replay(bq_lane *lane, bq_job *job)
{
    replay *state = BQ_NEW(replay, 1);
    state->job = job;
    const bq_db_run *run = enter(lane);
    bool read =
        leave(lane, bq_from_db(bq_db_trials_read(run, job->problem_id, replay_trial, state)));
    finish_heat(state);
    free(state);
    lane->session->resumed_trials += job->timing_count;
    return read;
}

static bq_status store_decisions(const bq_db_run *run, const bq_task *task)
{
    const bq_job *job = task->chosen;
    for (size_t i = 0; i < job->point_count; i++) {
        const bq_point *point = &job->points[i];
        if (!point->listed || !point->champion)
            continue;
        bq_result result = bq_task_result(task, i);
        bq_db_decision decision = { .tokens = point->tokens,
                                    .median_us = result.median_us,
                                    .spread = result.spread,
                                    .rel_error = result.rel_error,
                                    .default_us = result.default_us,
                                    .confirmed = !point->contested && point->timing_count > 1 };
        char params[BQ_JSON_BYTES];
        BQ_TRY(describe(job, point->champion, params, &decision.plan));
        BQ_TRY(bq_from_db(bq_db_decide(run, task->problem_id, &decision)));
    }
    return BQ_OK;
}

static bq_status store_table(const bq_db_run *run, const bq_job *job)
{
    const bq_ranges *table = &job->table;
    bq_db_range *ranges = BQ_NEW(bq_db_range, table->count);
    char *texts = bq_zeroed(table->count, BQ_JSON_BYTES);
    bq_status status = BQ_OK;
    for (size_t i = 0; i < table->count && status == BQ_OK; i++) {
        const bq_plan *plan = &table->items[i].contender->plan;
        int64_t end =
            i + 1 < table->count ? job->points[table->items[i].last].tokens : BQ_ANY_TOKENS;
        ranges[i] = (bq_db_range){ end, plan->family->name, texts + i * BQ_JSON_BYTES };
        status = bq_plan_to_json(plan, texts + i * BQ_JSON_BYTES);
    }
    bq_db_entry entry = { .layout = job->site.layout->name,
                          .min_tuned = job->points[table->items[0].first].tokens,
                          .max_tuned = job->points[table->items[table->count - 1].last].tokens,
                          .ranges = ranges,
                          .range_count = table->count };
    if (status == BQ_OK)
        status = bq_from_db(bq_db_entry_store(run, job->problem_id, &entry));
    free(texts);
    free(ranges);
    return status;
}

bool bq_record_task(bq_lane *lane, bq_task *task)
{
    if (lane->session->database_failed)
        return false;
    const bq_db_run *run = enter(lane);
    if (!task->chosen) {
        bq_db_entry none = { .layout = task->jobs[0]->site.layout->name };
        return leave(lane, bq_from_db(bq_db_entry_store(run, task->problem_id, &none)));
    }
    bq_status status = bq_from_db(bq_db_batch_begin(run->db));
    if (status != BQ_OK)
        return leave(lane, status);
    status = store_decisions(run, task);
    if (status == BQ_OK)
        status = store_table(run, task->chosen);
    return leave(lane, bq_end_batch(run->db, status));
}

bool bq_record_visit(bq_lane *lane, bool finished)
{
    bq_task *task = lane->task;
    if (lane->session->database_failed)
        return false;
    task->stored.visits++;
    task->stored.finished_work = finished ? task->work : 0;
    const bq_db_run *run = enter(lane);
    return leave(lane, bq_from_db(bq_db_progress_store(run, task->problem_id, &task->stored)));
}

typedef struct hinting {
    bq_job *job;
    int64_t problem_id; /* of the rows being read */
    double distance;
} hinting;

static double problem_distance(const bq_problem *ours, const char *json)
{
    bq_problem theirs = { .size = sizeof theirs };
    if (bq_problem_from_json(json, &theirs) != BQ_OK || theirs.op != ours->op)
        return INFINITY;
    bq_geometry here = bq_problem_geometry(ours), there = bq_problem_geometry(&theirs);
    return fabs(log2((double)there.width / (double)here.width)) +
           0.5 * fabs(log2(fmax(1, (double)there.inputs) / fmax(1, (double)here.inputs))) +
           fabs(log2((double)(there.experts * here.picks) / (double)(here.experts * there.picks))) +
           (theirs.format != ours->format) + 0.25 * (theirs.activation != ours->activation);
}

static void take_hint(void *user, const bq_db_winner *winner)
{
    hinting *state = user;
    bq_job *job = state->job;
    if (winner->problem_id != state->problem_id)
        state->distance = problem_distance(job->site.problem, winner->problem);
    state->problem_id = winner->problem_id;
    size_t point = bq_job_point_from(job, winner->decision.tokens);
    if (point == job->point_count ||
        (winner->problem_id == job->problem_id && winner->same_device && winner->fresh))
        return;

    bq_hint *farthest = job->points[point].hints;
    for (bq_hint *hint = farthest; hint < job->points[point].hints + BQ_HINTS_PER_POINT; hint++)
        if (!hint->plan.family || (farthest->plan.family && hint->distance > farthest->distance))
            farthest = hint;
    bq_hint hint = { .distance = state->distance + (winner->same_device ? 0 : 0.5) };
    const bq_db_plan *plan = &winner->decision.plan;
    if (hint.distance < (farthest->plan.family ? farthest->distance : INFINITY) &&
        bq_plan_from_json(plan->family, plan->params, &hint.plan) == BQ_OK &&
        bq_workload_allows(job->workload, &hint.plan) && !bq_plan_why_not(&job->site, &hint.plan))
        *farthest = hint;
}

bool bq_record_hints(bq_lane *lane, bq_job *job)
{
    for (size_t i = 0; i < job->point_count; i++)
        memset(job->points[i].hints, 0, sizeof job->points[i].hints);
    hinting state = { .job = job, .problem_id = -1 };
    const bq_db_run *run = enter(lane);
    return leave(lane, bq_from_db(bq_db_winners_read(run, 0, take_hint, &state)));
}
