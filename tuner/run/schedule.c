/*
 * Who gets the time. First every problem gets an answer. Then each has one long visit, in
 * proportion to its weight. The rest of the budget goes where a second saves most: the gain that a
 * problem still promises, as a fraction of its own time, multiplied by its weight. What a visit
 * does not need returns to the others.
 *
 * A resumed run starts with what earlier ones did not reach. Problems that they answered are loaded
 * only while the first round has time to spare, and otherwise when their visit comes. The least
 * visited go first, and those that were finished last.
 */
#include <math.h>

#include "tuner/run/run.h"
#include "tuner/run/stages.h"

#define ANSWERS_SHARE 0.15   /* of the budget, for defaults beyond each problem's first */
#define FIRST_ROUND_END 0.75 /* of the budget */
#define SHORTEST_VISIT 0.25  /* of the budget's fair share for one problem */
#define LOOK_AHEAD 32        /* problems whose defaults are compiled before their turn */

enum { ANSWERS, LONG_VISITS, FURTHER_VISITS, FINISHED_BEFORE };

static bool was_reached(const bq_task *task)
{
    return task->stored.answered || bq_task_is_finished(task);
}

static int round_of(const bq_task *task)
{
    if (task->visits == 0)
        return ANSWERS;
    if (bq_task_is_finished(task))
        return FINISHED_BEFORE;
    return task->visits == 1 ? LONG_VISITS : FURTHER_VISITS;
}

static double claim_of(const bq_task *task)
{
    return task->workload->weight * (round_of(task) == FURTHER_VISITS ? task->promise : 1);
}

static bool goes_before(const bq_task *a, const bq_task *b)
{
    if (round_of(a) != round_of(b))
        return round_of(a) < round_of(b);
    if (round_of(a) == ANSWERS && was_reached(a) != was_reached(b))
        return was_reached(b);
    if (round_of(a) == FURTHER_VISITS)
        return claim_of(a) > claim_of(b);
    return claim_of(a) * (double)(1 + b->stored.visits) >
           claim_of(b) * (double)(1 + a->stored.visits);
}

static bq_task *next_task(bq_session *session)
{
    bool late = bq_now() > session->start + ANSWERS_SHARE * session->budget_s;
    bq_task *best = NULL;
    for (bq_task *task = session->tasks; task < session->tasks + session->task_count; task++) {
        if (task->busy || task->done)
            continue;
        if (late && task->visits == 0 && was_reached(task))
            task->visits = 1;
        if (!best || goes_before(task, best))
            best = task;
    }
    return best;
}

static double end_of_visit(const bq_session *session, const bq_task *task)
{
    if (!isfinite(session->budget_s))
        return INFINITY;
    double claims = 0;
    for (const bq_task *each = session->tasks; each < session->tasks + session->task_count; each++)
        if (!each->busy && !each->done && round_of(each) == round_of(task))
            claims += claim_of(each);

    static const double round_ends[] = { ANSWERS_SHARE, FIRST_ROUND_END, 1, 1 };
    double now = bq_now();
    double threads = (double)session->threads_running;
    double end = session->start + round_ends[round_of(task)] * session->budget_s;
    if (task->visits == 1) /* however long the answers took, the round has most of the rest */
        end = fmax(end, now + (session->deadline - now) / 2);
    if (task->visits > 0 && session->task_count <= session->threads_running)
        end = session->deadline;
    double slice_s = (end - now) * fmin(1, threads * claim_of(task) / claims);
    if (task->visits > 1)
        slice_s = fmax(slice_s,
                       SHORTEST_VISIT * session->budget_s * threads / (double)session->task_count);
    return fmin(now + slice_s, session->deadline);
}

static bool any_busy(const bq_session *session)
{
    for (size_t i = 0; i < session->task_count; i++)
        if (session->tasks[i].busy)
            return true;
    return false;
}

/* Called with the lock held. An idle thread waits, in case a busy one is lost or leaves work. */
static bq_task *take_task(bq_thread *thread, double *until)
{
    bq_session *session = thread->session;
    bq_task *task = NULL;
    while (!(task = next_task(session)) && any_busy(session))
        pthread_cond_wait(&session->changed, &session->lock);
    /* A first answer is worth running a little late for. */
    if (!task || !bq_thread_going(thread, task->visits ? session->deadline : session->cutoff))
        return NULL;
    *until = end_of_visit(session, task);
    task->busy = true;
    return task;
}

/* Starts the compilers on the first default of each of the coming problems. */
static void look_ahead(bq_thread *thread)
{
    bq_session *session = thread->session;
    size_t first = (size_t)(thread->task - session->tasks);
    for (size_t i = first; i < session->task_count && i < first + LOOK_AHEAD; i++) {
        bq_task *task = &session->tasks[i];
        if (task->stored.answered || atomic_exchange(&task->foreseen, true) ||
            !bq_thread_going(thread, INFINITY))
            continue;
        const bq_workload *workload = task->workload;
        bq_subject subject = { workload->problem, bq_layout_for(&session->caps, &workload->problem),
                               workload->tokens[0], workload->routing };
        bq_plan plan;
        /* A failure here will be met again, and reported, when the problem's turn comes. */
        if (bq_worker_default(thread->worker, &subject, &plan) == BQ_OK &&
            bq_workload_allows(workload, &plan))
            (void)bq_compilers_submit(session->pool, &subject, &plan, BQ_PRIORITY(BQ_ESSENTIAL),
                                      NULL);
    }
}

static void *run_thread(void *argument)
{
    bq_thread *thread = argument;
    bq_session *session = thread->session;
    double until = 0;
    pthread_mutex_lock(&session->lock);
    while ((thread->task = take_task(thread, &until))) {
        bq_task *task = thread->task;
        pthread_mutex_unlock(&session->lock);
        double began = bq_now();
        if (task->visits == 0)
            look_ahead(thread);
        bq_outlook outlook = task->visits ? bq_visit(thread, until) : bq_first_visit(thread, until);
        thread->busy_s += bq_now() - began;

        pthread_mutex_lock(&session->lock);
        task->busy = false;
        task->done = outlook.done;
        task->promise = outlook.promise;
        task->visits += task->chosen != NULL;
        task->progress = outlook.done ? 1 : fmax(task->progress, 0.05);
        pthread_cond_broadcast(&session->changed);
    }
    session->threads_running--;
    if (thread->status != BQ_OK && session->threads_running > 0 && !session->stopping)
        bq_cli_warn("%s has dropped out, and the other devices take over its work", thread->device);
    pthread_cond_broadcast(&session->changed);
    pthread_mutex_unlock(&session->lock);
    return NULL;
}

void bq_schedule_run(bq_session *session)
{
    pthread_mutex_lock(&session->lock);
    session->threads_running = session->thread_count;
    for (size_t i = 0; i < session->thread_count; i++) {
        bq_thread *thread = &session->threads[i];
        bq_need_memory(pthread_create(&thread->id, NULL, run_thread, thread) == 0);
    }
    while (session->threads_running > 0) {
        bq_progress_show(session);
        bq_await(&session->changed, &session->lock, bq_now() + 0.2);
    }
    pthread_mutex_unlock(&session->lock);
    for (size_t i = 0; i < session->thread_count; i++)
        pthread_join(session->threads[i].id, NULL);
    bq_cli_clear_line();
}
