/*
 * An experiment is stored as one transaction of trials, lead first. Their phases say which is the
 * lead and of what kind of experiment, and that is all it takes to put the experiments together
 * again.
 */
#include "tuner/run/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/run/descent.h"

static const struct {
    const char *lead, *others;
} phases[] = {
    [BQ_EXPERIMENT_DEFAULT] = { "default", "screen" },
    [BQ_EXPERIMENT_SCREEN] = { "anchor", "screen" },
    [BQ_EXPERIMENT_CHECK] = { "check", "screen" },
    [BQ_EXPERIMENT_BISECT] = { "threshold", "bisect" },
    [BQ_EXPERIMENT_RACE] = { "leader", "race" },
    [BQ_EXPERIMENT_FINAL] = { "winner", "final" },
    [BQ_EXPERIMENT_FULL] = { "full", NULL },
};

static const bq_db_run *enter(bq_thread *thread)
{
    thread->spent_s[BQ_SPENT_DATABASE] -= bq_now();
    pthread_mutex_lock(&thread->session->database_lock);
    return &thread->session->run;
}

static bool leave(bq_thread *thread, bq_status status)
{
    if (!bq_thread_accept(thread, status))
        thread->session->stopping = thread->session->database_failed = true;
    pthread_mutex_unlock(&thread->session->database_lock);
    thread->spent_s[BQ_SPENT_DATABASE] += bq_now();
    return status == BQ_OK;
}

static bq_status describe(const bq_study *study, const bq_run_candidate *candidate,
                          char params[BQ_JSON_BYTES], bq_db_plan *plan)
{
    *plan = (bq_db_plan){ candidate->plan.family->name, study->site.layout->name, params };
    return bq_plan_to_json(&candidate->plan, params);
}

static bq_status store_trial(const bq_db_run *run, const bq_study *study,
                             const bq_experiment *experiment, size_t i)
{
    const bq_measurement *result = &experiment->results[i];
    bq_db_trial trial = {
        .tokens = study->points[experiment->point].tokens,
        .phase = i ? phases[experiment->kind].others : phases[experiment->kind].lead,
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
    BQ_TRY(describe(study, experiment->set.items[i], params, &trial.plan));
    return bq_from_db(bq_db_trial_add(run, study->problem_id, &trial));
}

bool bq_record_experiment(bq_thread *thread, bq_study *study, const bq_experiment *experiment)
{
    const bq_db_run *run = enter(thread);
    bq_status status = bq_from_db(bq_db_batch_begin(run->db));
    if (status != BQ_OK)
        return leave(thread, status);
    for (size_t i = 0; i < experiment->set.count && status == BQ_OK; i++)
        if (experiment->results[i].outcome < BQ_OUTCOME_DECLINED)
            status = store_trial(run, study, experiment, i);
    if (!leave(thread, bq_end_batch(run->db, status)))
        return false;

    for (size_t i = 0; i < experiment->set.count; i++) {
        bq_outcome outcome = experiment->results[i].outcome;
        if (outcome >= BQ_OUTCOME_DECLINED)
            continue;
        thread->session->trials +=
            !bq_candidate_timing(experiment->set.items[i], experiment->point);
        thread->session->faults[outcome] += outcome != BQ_OUTCOME_OK;
    }
    bq_study_absorb(study, experiment);
    return true;
}

static void take_count(void *user, const bq_db_winner *winner)
{
    bq_counts *counts = user;
    BQ_APPEND(counts->items, counts->count, winner->tokens);
}

bq_counts bq_record_decided(bq_thread *thread)
{
    bq_counts counts = { 0 };
    const bq_db_run *run = enter(thread);
    leave(thread,
          bq_from_db(bq_db_winners_read(run, thread->task->problem_id, take_count, &counts)));
    return counts;
}

typedef struct replay {
    bq_study *study;
    bq_experiment experiment;
} replay;

static void finish_experiment(replay *state)
{
    if (state->experiment.set.count)
        bq_study_absorb(state->study, &state->experiment);
    state->experiment.set.count = 0;
}

/* Where a lead has gone stale or is no longer allowed, the rest count as a screening. */
static void place_trial(replay *state, size_t point, const char *phase)
{
    bq_experiment *experiment = &state->experiment;
    if (experiment->set.count > 0 && experiment->set.count < BQ_MAX_RACED &&
        experiment->point == point && phases[experiment->kind].others &&
        strcmp(phase, phases[experiment->kind].others) == 0)
        return;
    finish_experiment(state);
    experiment->point = point;
    experiment->kind = BQ_EXPERIMENT_SCREEN;
    for (size_t kind = 0; kind < BQ_COUNT(phases); kind++)
        if (strcmp(phase, phases[kind].lead) == 0)
            experiment->kind = (bq_experiment_kind)kind;
}

static void replay_trial(void *user, const bq_db_trial *trial)
{
    replay *state = user;
    bq_study *study = state->study;
    bq_plan plan;
    if (strcmp(trial->plan.layout, study->site.layout->name) != 0 ||
        bq_plan_from_json(trial->plan.family, trial->plan.params, &plan) != BQ_OK)
        return;
    bq_run_candidate *candidate = bq_study_candidate(study, &plan);
    bool ok = strcmp(trial->status, bq_outcome_name(BQ_OUTCOME_OK)) == 0;
    size_t point = bq_study_point_from(study, trial->tokens);
    if (point == study->point_count || study->points[point].tokens != trial->tokens ||
        !bq_study_allows(study, &plan)) {
        finish_experiment(state);
        if (!ok)
            bq_study_bar(study, candidate);
        return;
    }

    place_trial(state, point, trial->phase ? trial->phase : "");
    bq_measurement *result = &state->experiment.results[state->experiment.set.count];
    state->experiment.set.items[state->experiment.set.count++] = candidate;
    result->outcome = ok ? BQ_OUTCOME_OK : BQ_OUTCOME_WRONG;
    result->median_us = trial->median_us;
    result->spread = trial->spread;
    result->rel_error = trial->rel_error;
    result->sample_count =
        trial->sample_count < BQ_MAX_SAMPLES ? trial->sample_count : BQ_MAX_SAMPLES;
    for (size_t i = 0; i < result->sample_count; i++)
        result->samples_us[i] = trial->samples_us[i];
}

static void replay_pick(void *user, const bq_db_pick *stored)
{
    bq_study *study = user;
    size_t point = bq_study_point_from(study, stored->tokens);
    bq_plan plan;
    bool dependent = false;
    if (point < study->point_count && study->points[point].tokens == stored->tokens &&
        strcmp(stored->plan.layout, study->site.layout->name) == 0 &&
        bq_launch_from_json(stored->plan.family, stored->plan.params, &plan, &dependent) == BQ_OK)
        study->points[point].pick = (bq_pick){ { bq_study_candidate(study, &plan),
                                                 dependent && !study->site.dependent_launch },
                                               stored->sequence_us,
                                               stored->alone_us,
                                               stored->trials,
                                               stored->finished_work };
}

bool bq_record_replay(bq_thread *thread, bq_study *study)
{
    replay *state = BQ_NEW(replay, 1);
    state->study = study;
    const bq_db_run *run = enter(thread);
    bq_db_status status = bq_db_trials_read(run, study->problem_id, replay_trial, state);
    if (status == BQ_DB_OK)
        status = bq_db_picks_read(run, study->problem_id, replay_pick, study);
    bool read = leave(thread, bq_from_db(status));
    finish_experiment(state);
    free(state);
    thread->session->resumed_trials += study->timing_count;
    return read;
}

static bq_status store_decisions(const bq_db_run *run, const bq_task *task)
{
    const bq_study *study = task->chosen;
    for (size_t i = 0; i < study->point_count; i++) {
        const bq_point *point = &study->points[i];
        if (!point->listed || !point->winner)
            continue;
        bq_result result = bq_task_result(task, i);
        double table_us = bq_task_table_us(task, i);
        bq_db_decision decision = { .tokens = point->tokens,
                                    .median_us = result.median_us,
                                    .spread = result.spread,
                                    .rel_error = result.rel_error,
                                    .default_us = result.default_us,
                                    .table_us = isfinite(table_us) ? table_us : NAN,
                                    .estimated =
                                        !isfinite(table_us) || !bq_task_is_timed_in_full(task, i),
                                    .confirmed = !point->contested && point->timing_count > 1 };
        char params[BQ_JSON_BYTES];
        BQ_TRY(describe(study, point->winner, params, &decision.plan));
        BQ_TRY(bq_from_db(bq_db_decide(run, task->problem_id, &decision)));
    }
    return BQ_OK;
}

static bq_status store_table(const bq_db_run *run, const bq_study *study)
{
    const bq_ranges picked = bq_table_with_picks(study), *table = &picked;
    bq_db_range *ranges = BQ_NEW(bq_db_range, table->count);
    char *texts = bq_zeroed(table->count, BQ_JSON_BYTES);
    bq_status status = BQ_OK;
    for (size_t i = 0; i < table->count && status == BQ_OK; i++) {
        const bq_plan *plan = &table->items[i].candidate->plan;
        int64_t end =
            i + 1 < table->count ? study->points[table->items[i].last].tokens : BQ_ANY_TOKENS;
        ranges[i] = (bq_db_range){ end, plan->family->name, texts + i * BQ_JSON_BYTES };
        status = bq_range_to_json(study, &table->items[i], texts + i * BQ_JSON_BYTES);
    }
    bq_db_entry entry = { .layout = study->site.layout->name,
                          .min_tuned = study->points[table->items[0].first].tokens,
                          .max_tuned = study->points[table->items[table->count - 1].last].tokens,
                          .ranges = ranges,
                          .range_count = table->count };
    if (status == BQ_OK)
        status = bq_from_db(bq_db_entry_store(run, study->problem_id, &entry));
    free(picked.items);
    free(texts);
    free(ranges);
    return status;
}

bool bq_record_task(bq_thread *thread, bq_task *task)
{
    if (thread->session->database_failed)
        return false;
    const bq_db_run *run = enter(thread);
    if (!task->chosen) {
        bq_db_entry none = { .layout = task->studies[0]->site.layout->name };
        return leave(thread, bq_from_db(bq_db_entry_store(run, task->problem_id, &none)));
    }
    bq_status status = bq_from_db(bq_db_batch_begin(run->db));
    if (status != BQ_OK)
        return leave(thread, status);
    status = store_decisions(run, task);
    if (status == BQ_OK)
        status = store_table(run, task->chosen);
    return leave(thread, bq_end_batch(run->db, status));
}

static bq_status store_pick(const bq_db_run *run, const bq_descent *descent, const bq_seat *seat)
{
    const bq_pick *pick = &seat->study->points[seat->point].pick;
    const bq_plan *plan = &pick->way.candidate->plan;
    char params[BQ_JSON_BYTES];
    BQ_TRY(
        bq_launch_to_json(plan, pick->way.dependent || seat->study->site.dependent_launch, params));
    const bq_db_pick stored = { descent->tokens,
                                { plan->family->name, seat->study->site.layout->name, params },
                                descent->sequence->name,
                                (int64_t)seat->position + 1,
                                pick->sequence_us,
                                pick->alone_us,
                                pick->trials,
                                pick->finished_work };
    BQ_TRY(bq_from_db(bq_db_pick_store(run, seat->study->problem_id, &stored)));
    return store_table(run, seat->study);
}

bool bq_record_picks(bq_thread *thread, const bq_descent *descent)
{
    const bq_db_run *run = enter(thread);
    bq_status status = bq_from_db(bq_db_batch_begin(run->db));
    if (status != BQ_OK)
        return leave(thread, status);
    for (size_t i = 0; i < descent->seat_count && status == BQ_OK; i++)
        if (descent->seats[i].own)
            status = store_pick(run, descent, &descent->seats[i]);
    return leave(thread, bq_end_batch(run->db, status));
}

bool bq_record_visit(bq_thread *thread, bool finished)
{
    bq_task *task = thread->task;
    if (thread->session->database_failed)
        return false;
    task->stored.visits++;
    task->stored.finished_work = finished ? task->work : 0;
    const bq_db_run *run = enter(thread);
    return leave(thread, bq_from_db(bq_db_progress_store(run, task->problem_id, &task->stored)));
}

typedef struct hinting {
    bq_study *study;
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
    bq_study *study = state->study;
    if (winner->problem_id != state->problem_id)
        state->distance = problem_distance(study->site.problem, winner->problem);
    state->problem_id = winner->problem_id;
    size_t point = bq_study_point_from(study, winner->tokens);
    if (point == study->point_count ||
        (winner->problem_id == study->problem_id && winner->same_device && winner->fresh))
        return;

    bq_hint *farthest = study->points[point].hints;
    for (bq_hint *hint = farthest; hint < study->points[point].hints + BQ_HINTS_PER_POINT; hint++)
        if (!hint->plan.family || (farthest->plan.family && hint->distance > farthest->distance))
            farthest = hint;
    bq_hint hint = { .distance = state->distance + (winner->same_device ? 0 : 0.5) };
    if (hint.distance < (farthest->plan.family ? farthest->distance : INFINITY) &&
        bq_plan_from_json(winner->plan.family, winner->plan.params, &hint.plan) == BQ_OK &&
        bq_study_allows(study, &hint.plan) && !bq_plan_why_not(&study->site, &hint.plan))
        *farthest = hint;
}

bool bq_record_hints(bq_thread *thread, bq_study *study)
{
    for (size_t i = 0; i < study->point_count; i++)
        memset(study->points[i].hints, 0, sizeof study->points[i].hints);
    hinting state = { .study = study, .problem_id = -1 };
    const bq_db_run *run = enter(thread);
    return leave(thread, bq_from_db(bq_db_winners_read(run, 0, take_hint, &state)));
}
