/*
 * A thread's visit to a task. It works in cycles: search the decided points, settle them, refine
 * the table between them, and store it. A later cycle starts from all that the earlier ones learnt,
 * and the task is done when a whole cycle finds nothing worth timing.
 *
 * Where a problem has several layouts, each is searched at the listed counts, and the best is then
 * refined. Plans of different layouts cannot share an experiment, so the usual one gets a head
 * start. A batch-invariant problem's orders of summation compete in the same way.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tuner/run/invariance.h"
#include "tuner/run/ranges.h"
#include "tuner/run/record.h"
#include "tuner/run/stages.h"

#define HEAD_START 0.03
#define LEAST_SEARCH_S 0.25
#define FIRST_CYCLE 0.6    /* of a visit */
#define DEFAULTS_SHARE 0.5 /* at most, since timing a default makes nothing faster */
#define SEARCH_SHARE_OF_RANGE 0.35
#define SEARCH_SHARE_OF_LIST 0.8

static bool layout_is_usable(const bq_session *session, const bq_study *study)
{
    for (size_t i = 0; i < session->family_count; i++)
        if (bq_study_can_use(study, session->families[i]))
            return true;
    return false;
}

static void add_study(bq_thread *thread, const bq_site *site, uint64_t order, bq_counts earlier)
{
    const bq_session *session = thread->session;
    bq_task *task = thread->task;
    bq_study *study = bq_study_create(task->workload, earlier, site, session->pool);
    study->order = order;
    study->problem_id = task->problem_id;
    study->max_plans = (size_t)session->config->max_plans;
    bool loaded = layout_is_usable(session, study) && bq_learn_defaults(thread, study);
    if (loaded) {
        bq_replace_defaults(thread, study);
        bq_enter_incumbents(thread, study);
        loaded = bq_record_replay(thread, study);
    }
    if (loaded)
        BQ_APPEND(task->studies, task->study_count, study);
    else
        bq_study_destroy(study);
}

static void add_layout(bq_thread *thread, const bq_layout *layout, bq_counts earlier)
{
    const bq_session *session = thread->session;
    const bq_task *task = thread->task;
    bq_site site = { .device = bq_context_device(session->offline),
                     .problem = &task->workload->problem,
                     .layout = layout,
                     .dependent_launch = session->config->timing.dependent_launch };
    uint64_t orders[BQ_MOST_ORDERS];
    size_t count = bq_orders_to_try(thread, &site, orders);
    for (size_t i = 0; i < count; i++)
        add_study(thread, &site, orders[i], earlier);
}

/* All or nothing: a task that lacked its best layout would store a worse table than it had. */
static bool load_task(bq_thread *thread)
{
    bq_task *task = thread->task;
    if (task->loaded)
        return true;
    const bq_caps *caps = &thread->session->caps;
    const bq_problem *problem = &task->workload->problem;
    const bq_layout *usual = bq_layout_for(caps, problem);
    bq_counts earlier = bq_record_decided(thread);
    add_layout(thread, usual, earlier);
    for (size_t i = 0; bq_layout_at(i) && bq_thread_going(thread, INFINITY); i++)
        if (bq_layout_is_rival(bq_layout_at(i), caps, problem))
            add_layout(thread, bq_layout_at(i), earlier);
    free(earlier.items);
    task->loaded = bq_thread_going(thread, INFINITY);
    while (!task->loaded && task->study_count)
        bq_study_destroy(task->studies[--task->study_count]);
    return task->loaded;
}

/* Whether a layout covers more of the listed counts than another, or the same ones faster. */
static bool is_better(const bq_study *study, const bq_study *other, double handicap)
{
    double sum = 0;
    double weights = 0;
    int covered = 0;
    for (size_t i = 0; i < study->point_count; i++) {
        const bq_point *ours = &study->points[i];
        const bq_point *theirs = &other->points[i];
        if (!ours->listed)
            continue;
        covered += (ours->winner != NULL) - (theirs->winner != NULL);
        if (ours->winner && theirs->winner) {
            sum += log(ours->result.median_us / theirs->result.median_us);
            weights++;
        }
    }
    return covered ? covered > 0 : sum + handicap * weights < 0;
}

static void choose_layout(bq_task *task)
{
    task->chosen = NULL;
    for (size_t i = 0; i < task->study_count; i++) {
        bq_study *study = task->studies[i];
        double handicap = task->chosen == task->studies[0] ? HEAD_START : 0;
        if (bq_study_is_answered(study) &&
            (!task->chosen || is_better(study, task->chosen, handicap)))
            task->chosen = study;
    }
}

/* With nothing timed there is nothing to say, and an earlier run's table stands. */
static void publish(bq_thread *thread)
{
    bq_task *task = thread->task;
    choose_layout(task);
    if (task->chosen)
        bq_fit_table(task->chosen);
    if (task->chosen || (task->study_count && task->studies[0]->timing_count))
        bq_record_task(thread, task);
}

static bq_outlook hopeless(bq_thread *thread)
{
    bq_task *task = thread->task;
    if (!bq_thread_going(thread, INFINITY))
        return (bq_outlook){ .done = false };
    bool tried = task->study_count && task->studies[0]->timing_count;
    if (!bq_backend_runs(thread->session->caps.backend, &task->workload->problem))
        (void)snprintf(task->trouble, sizeof task->trouble,
                       "unsupported on %s: that back end has no kernel for it",
                       thread->session->caps.backend);
    if (!task->trouble[0])
        (void)snprintf(task->trouble, sizeof task->trouble, "%s",
                       tried ? "every plan failed; the `failures` view says how"
                             : "no allowed family has a plan for it on this device");
    bq_record_visit(thread, true);
    return (bq_outlook){ .done = true };
}

bq_outlook bq_first_visit(bq_thread *thread, double until)
{
    bq_task *task = thread->task;
    if (!load_task(thread))
        return (bq_outlook){ .done = false };
    for (size_t i = 0; i < task->study_count; i++) {
        bq_request_defaults(thread, task->studies[i]);
        bq_prefetch(thread, task->studies[i], until);
        bq_time_defaults(thread, task->studies[i], until, false);
        if (bq_study_is_answered(task->studies[i]))
            break;
    }
    publish(thread);
    if (task->chosen && !task->stored.answered)
        task->stored.finished_work = 0; /* it was given up too soon */
    return task->chosen ? (bq_outlook){ .promise = 1 } : hopeless(thread);
}

static double part_of(double until, double share)
{
    double now = bq_now();
    return now + (until - now) * share;
}

/* Searches every layout that has not fallen hopelessly behind. Returns the best rate left. */
static double search_layouts(bq_thread *thread, double until, double settled_by, double visit_end)
{
    bq_task *task = thread->task;
    double rate = 0;
    for (size_t i = 0; i < task->study_count; i++) {
        bq_study *study = task->studies[i];
        if (study->searched && task->chosen && study != task->chosen &&
            !is_better(study, task->chosen, -0.15))
            continue;
        double share = 1.0 / (double)(task->study_count - i);
        if (!bq_time_defaults(thread, study, part_of(visit_end, share * DEFAULTS_SHARE), true))
            rate = INFINITY;
        bq_record_hints(thread, study);
        rate = fmax(rate,
                    bq_explore(thread, study, part_of(until, share), part_of(settled_by, share)));
        bq_settle_all(thread, study, thread->session->cutoff);
        study->searched = true;
    }
    return rate;
}

static size_t experiments_of(const bq_task *task)
{
    size_t experiments = 0;
    for (size_t i = 0; i < task->study_count; i++)
        experiments += task->studies[i]->experiment_count;
    return experiments;
}

static double total_weight(const bq_study *study)
{
    double weight = 0;
    for (size_t i = 0; i < study->point_count; i++)
        weight += study->points[i].weight;
    return weight;
}

static bq_outlook run_cycles(bq_thread *thread, double until)
{
    bq_task *task = thread->task;
    bool ranged = task->workload->token_range;
    double share = ranged ? SEARCH_SHARE_OF_RANGE : SEARCH_SHARE_OF_LIST;
    double end = task->visits == 1 && ranged ? part_of(until, FIRST_CYCLE) : until;
    bq_outlook outlook = { .promise = task->promise };
    while (!outlook.done && bq_thread_going(thread, until)) {
        size_t experiments = experiments_of(task);
        double begun = bq_now();
        double search_rate = search_layouts(thread, part_of(end, share), end, until);
        publish(thread);
        if (!task->chosen)
            return hopeless(thread);
        bq_progress_advance(thread);
        if (task->chosen->timing_count >= task->chosen->shortlisted_timings * 5 / 4 ||
            experiments == experiments_of(task))
            bq_shortlist(thread, task->chosen, part_of(end, 0.5));
        double refine_rate = bq_refine(thread, task->chosen, end);
        publish(thread);
        if (!task->chosen)
            return hopeless(thread);
        bq_progress_advance(thread);

        double rate = fmax(search_rate, refine_rate);
        outlook.done =
            rate == 0 && experiments == experiments_of(task) && bq_thread_going(thread, end);
        outlook.promise = fmin(fmax(rate / total_weight(task->chosen), 1e-6), 1);
        share = refine_rate > search_rate ? 0.2 : refine_rate > 0 ? 0.5 : SEARCH_SHARE_OF_LIST;
        end = until;
        if (until - bq_now() < (bq_now() - begun) / 8)
            break; /* too little is left for a cycle to pay for its planning */
    }
    return outlook;
}

/* However many share the budget, a visit lasts until it has timed something or seen the end. */
static bq_outlook search(bq_thread *thread, double until)
{
    bq_task *task = thread->task;
    double deadline = thread->session->deadline;
    double search_s = fmax(until - bq_now(), LEAST_SEARCH_S);
    size_t experiments = experiments_of(task);
    bq_outlook outlook;
    do {
        outlook = run_cycles(thread, fmin(bq_now() + search_s, deadline));
        search_s *= 2;
    } while (!outlook.done && task->chosen && experiments == experiments_of(task) &&
             bq_thread_going(thread, deadline));
    outlook.done |= experiments == experiments_of(task) && bq_task_is_finished(task);
    return outlook;
}

bq_outlook bq_visit(bq_thread *thread, double until)
{
    bq_task *task = thread->task;
    bq_outlook outlook = task->chosen ? (bq_outlook){ 0 } : bq_first_visit(thread, 0);
    if (task->chosen)
        outlook = search(thread, until - bq_full_timings_s(task, until - bq_now()));
    if (!task->chosen)
        return outlook;
    until = fmin(fmax(until, bq_now() + outlook.done * LEAST_SEARCH_S), thread->session->deadline);
    outlook.done &= bq_time_in_full(thread, until);
    publish(thread);
    bq_record_visit(thread, outlook.done);
    return outlook;
}
