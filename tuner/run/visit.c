/*
 * A lane's visit to a task. It works in cycles: search the decided points, settle them, refine the
 * table between them, and store it. A later cycle starts from all that the earlier ones learnt, and
 * the task is done when a whole cycle finds nothing worth timing.
 *
 * Where a problem has several layouts, each is searched at the listed counts, and the best is then
 * refined. Plans of different layouts cannot share a heat, so the usual one gets a head start.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tuner/run/ranges.h"
#include "tuner/run/record.h"
#include "tuner/run/stages.h"

#define HEAD_START 0.03
#define LEAST_SEARCH_S 0.25
#define FIRST_CYCLE 0.6    /* of a visit */
#define DEFAULTS_SHARE 0.5 /* at most, since timing a default makes nothing faster */
#define SEARCH_SHARE_OF_RANGE 0.35
#define SEARCH_SHARE_OF_LIST 0.8

static bool layout_is_usable(const bq_session *session, const bq_job *job)
{
    for (size_t i = 0; i < session->family_count; i++)
        if (bq_job_can_use(job, session->families[i]))
            return true;
    return false;
}

static void add_job(bq_lane *lane, const bq_layout *layout, bq_counts earlier)
{
    const bq_session *session = lane->session;
    bq_task *task = lane->task;
    bq_site site = { .device = bq_context_device(session->offline),
                     .problem = &task->workload->problem,
                     .layout = layout,
                     .dependent_launch = session->config->timing.dependent_launch };
    bq_job *job = bq_job_create(task->workload, earlier, &site, session->pool);
    job->problem_id = task->problem_id;
    job->max_plans = (size_t)session->config->max_plans;
    bool loaded = layout_is_usable(session, job) && bq_learn_defaults(lane, job);
    if (loaded) {
        bq_replace_defaults(lane, job);
        bq_enter_incumbents(lane, job);
        loaded = bq_record_replay(lane, job);
    }
    if (loaded)
        BQ_APPEND(task->jobs, task->job_count, job);
    else
        bq_job_destroy(job);
}

/* All or nothing: a task that lacked its best layout would store a worse table than it had. */
static bool load_task(bq_lane *lane)
{
    bq_task *task = lane->task;
    if (task->loaded)
        return true;
    const bq_layout *usual = bq_layout_for(&lane->session->caps, &task->workload->problem);
    bq_counts earlier = bq_record_decided(lane);
    add_job(lane, usual, earlier);
    for (size_t i = 0; bq_layout_at(i) && bq_lane_going(lane, INFINITY); i++)
        if (bq_layout_at(i) != usual)
            add_job(lane, bq_layout_at(i), earlier);
    free(earlier.items);
    task->loaded = bq_lane_going(lane, INFINITY);
    while (!task->loaded && task->job_count)
        bq_job_destroy(task->jobs[--task->job_count]);
    return task->loaded;
}

/* Whether a layout covers more of the listed counts than another, or the same ones faster. */
static bool is_better(const bq_job *job, const bq_job *other, double handicap)
{
    double sum = 0;
    double weights = 0;
    int covered = 0;
    for (size_t i = 0; i < job->point_count; i++) {
        const bq_point *ours = &job->points[i];
        const bq_point *theirs = &other->points[i];
        if (!ours->listed)
            continue;
        covered += (ours->champion != NULL) - (theirs->champion != NULL);
        if (ours->champion && theirs->champion) {
            sum += log(ours->result.median_us / theirs->result.median_us);
            weights++;
        }
    }
    return covered ? covered > 0 : sum + handicap * weights < 0;
}

static void choose_layout(bq_task *task)
{
    task->chosen = NULL;
    for (size_t i = 0; i < task->job_count; i++) {
        bq_job *job = task->jobs[i];
        double handicap = task->chosen == task->jobs[0] ? HEAD_START : 0;
        if (bq_job_is_answered(job) && (!task->chosen || is_better(job, task->chosen, handicap)))
            task->chosen = job;
    }
}

/* With nothing timed there is nothing to say, and an earlier run's table stands. */
static void publish(bq_lane *lane)
{
    bq_task *task = lane->task;
    choose_layout(task);
    if (task->chosen)
        bq_fit_table(task->chosen);
    if (task->chosen || (task->job_count && task->jobs[0]->timing_count))
        bq_record_task(lane, task);
}

static bq_outlook hopeless(bq_lane *lane)
{
    bq_task *task = lane->task;
    if (!bq_lane_going(lane, INFINITY))
        return (bq_outlook){ .done = false };
    bool tried = task->job_count && task->jobs[0]->timing_count;
    if (!bq_backend_runs(lane->session->caps.backend, &task->workload->problem))
        (void)snprintf(task->trouble, sizeof task->trouble,
                       "unsupported on %s: that back end has no kernel for it",
                       lane->session->caps.backend);
    if (!task->trouble[0])
        (void)snprintf(task->trouble, sizeof task->trouble, "%s",
                       tried ? "every plan failed; the `failures` view says how"
                             : "no allowed family has a plan for it on this device");
    bq_record_visit(lane, true);
    return (bq_outlook){ .done = true };
}

bq_outlook bq_first_visit(bq_lane *lane, double until)
{
    bq_task *task = lane->task;
    if (!load_task(lane))
        return (bq_outlook){ .done = false };
    for (size_t i = 0; i < task->job_count; i++) {
        bq_request_defaults(lane, task->jobs[i]);
        bq_prefetch(lane, task->jobs[i], until);
        bq_time_defaults(lane, task->jobs[i], until, false);
        if (bq_job_is_answered(task->jobs[i]))
            break;
    }
    publish(lane);
    if (task->chosen && !task->stored.answered)
        task->stored.finished_work = 0; /* it was given up too soon */
    return task->chosen ? (bq_outlook){ .promise = 1 } : hopeless(lane);
}

static double part_of(double until, double share)
{
    double now = bq_now();
    return now + (until - now) * share;
}

/* Searches every layout that has not fallen hopelessly behind. Returns the best rate left. */
static double search_layouts(bq_lane *lane, double until, double settled_by, double visit_end)
{
    bq_task *task = lane->task;
    double rate = 0;
    for (size_t i = 0; i < task->job_count; i++) {
        bq_job *job = task->jobs[i];
        if (job->searched && task->chosen && job != task->chosen &&
            !is_better(job, task->chosen, -0.15))
            continue;
        double share = 1.0 / (double)(task->job_count - i);
        if (!bq_time_defaults(lane, job, part_of(visit_end, share * DEFAULTS_SHARE), true))
            rate = INFINITY;
        bq_record_hints(lane, job);
        rate = fmax(rate, bq_explore(lane, job, part_of(until, share), part_of(settled_by, share)));
        bq_settle_all(lane, job, lane->session->cutoff);
        job->searched = true;
    }
    return rate;
}

static size_t heats_of(const bq_task *task)
{
    size_t heats = 0;
    for (size_t i = 0; i < task->job_count; i++)
        heats += task->jobs[i]->heat_count;
    return heats;
}

static double total_weight(const bq_job *job)
{
    double weight = 0;
    for (size_t i = 0; i < job->point_count; i++)
        weight += job->points[i].weight;
    return weight;
}

static bq_outlook run_cycles(bq_lane *lane, double until)
{
    bq_task *task = lane->task;
    bool ranged = task->workload->token_range;
    double share = ranged ? SEARCH_SHARE_OF_RANGE : SEARCH_SHARE_OF_LIST;
    double end = task->visits == 1 && ranged ? part_of(until, FIRST_CYCLE) : until;
    bq_outlook outlook = { .promise = task->promise };
    while (!outlook.done && bq_lane_going(lane, until)) {
        size_t heats = heats_of(task);
        double begun = bq_now();
        double search_rate = search_layouts(lane, part_of(end, share), end, until);
        publish(lane);
        if (!task->chosen)
            return hopeless(lane);
        bq_progress_advance(lane);
        if (task->chosen->timing_count >= task->chosen->shortlisted_timings * 5 / 4 ||
            heats == heats_of(task))
            bq_shortlist(lane, task->chosen, part_of(end, 0.5));
        double refine_rate = bq_refine(lane, task->chosen, end);
        publish(lane);
        if (!task->chosen)
            return hopeless(lane);
        bq_progress_advance(lane);

        double rate = fmax(search_rate, refine_rate);
        outlook.done = rate == 0 && heats == heats_of(task) && bq_lane_going(lane, end);
        outlook.promise = fmin(fmax(rate / total_weight(task->chosen), 1e-6), 1);
        share = refine_rate > search_rate ? 0.2 : refine_rate > 0 ? 0.5 : SEARCH_SHARE_OF_LIST;
        end = until;
        if (until - bq_now() < (bq_now() - begun) / 8)
            break; /* too little is left for a cycle to pay for its planning */
    }
    return outlook;
}

/* However many share the budget, a visit lasts until it has timed something or seen the end. */
static bq_outlook search(bq_lane *lane, double until)
{
    bq_task *task = lane->task;
    double deadline = lane->session->deadline;
    double search_s = fmax(until - bq_now(), LEAST_SEARCH_S);
    size_t heats = heats_of(task);
    bq_outlook outlook;
    do {
        outlook = run_cycles(lane, fmin(bq_now() + search_s, deadline));
        search_s *= 2;
    } while (!outlook.done && task->chosen && heats == heats_of(task) &&
             bq_lane_going(lane, deadline));
    outlook.done |= heats == heats_of(task) && bq_task_is_finished(task);
    return outlook;
}

bq_outlook bq_visit(bq_lane *lane, double until)
{
    bq_task *task = lane->task;
    bq_outlook outlook = task->chosen ? (bq_outlook){ 0 } : bq_first_visit(lane, 0);
    if (task->chosen)
        outlook = search(lane, until - bq_full_timings_s(task, until - bq_now()));
    if (!task->chosen)
        return outlook;
    until = fmin(fmax(until, bq_now() + outlook.done * LEAST_SEARCH_S), lane->session->deadline);
    outlook.done &= bq_time_in_full(lane, until);
    publish(lane);
    bq_record_visit(lane, outlook.done);
    return outlook;
}
