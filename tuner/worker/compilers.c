/*
 * The compile pool. Each thread feeds one child process, which it starts with its first
 * compilation, so a back end that compiles nothing costs no process. Children lower their own
 * priority.
 */
#include "tuner/worker/compilers.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/process.h"
#include "tuner/worker/child.h"

enum { MOST_PROCESSES = 64 };

typedef struct compilation {
    bq_subject subject;
    bq_plan plan;
    double priority;
    size_t ticket; /* rises with each queueing */
    bq_build state;
    bq_status failure;
    char *message;
} compilation;

struct bq_compilers {
    bq_worker_options options;
    bq_context *context; /* offline */
    atomic_bool closing;
    pthread_t threads[MOST_PROCESSES];
    int most_threads, thread_count;

    pthread_mutex_t lock; /* of all below, and of thread_count */
    pthread_cond_t has_work, has_finished;
    bq_numbering keys;
    compilation **compilations; /* by the number of their key */
    size_t count, tickets;
    bq_compilers_counts counts;
};

static compilation *compilation_for(bq_compilers *pool, uint64_t key)
{
    size_t number = bq_number(&pool->keys, key);
    if (number == pool->count)
        BQ_APPEND(pool->compilations, pool->count, BQ_NEW(compilation, 1));
    return pool->compilations[number];
}

/* NULL if none is queued. */
static compilation *most_urgent(const bq_compilers *pool)
{
    compilation *best = NULL;
    for (size_t i = 0; i < pool->count; i++) {
        compilation *each = pool->compilations[i];
        if (each->state == BQ_BUILD_QUEUED &&
            (!best || each->priority > best->priority ||
             (each->priority == best->priority && each->ticket < best->ticket)))
            best = each;
    }
    return best;
}

static bq_status compile(bq_compilers *pool, bq_child *child, const compilation *work)
{
    bq_request request = bq_request_for(BQ_REQUEST_COMPILE, &pool->options, &work->subject);
    request.caps = bq_context_device(pool->context)->caps;
    request.plans[request.plan_count++] = bq_plan_name(&work->plan);
    bq_response response = bq_child_ask(child, &pool->options, &request);
    if (response.reply.fault != BQ_OUTCOME_OK && !pool->closing)
        response = bq_child_ask(child, &pool->options, &request);
    if (response.reply.fault != BQ_OUTCOME_OK && response.stage == BQ_STAGE_LOAD)
        return bq_fail(BQ_ERR_COMPILE, "the compiler failed: %s", response.reply.message);
    return bq_response_status(&response);
}

static void run(bq_compilers *pool, bq_child *child, compilation *work)
{
    pool->counts.queued--;
    work->state = BQ_BUILD_RUNNING;
    pool->counts.running++;
    pthread_mutex_unlock(&pool->lock);

    double began = bq_now();
    bq_status status = compile(pool, child, work);

    pthread_mutex_lock(&pool->lock);
    work->failure = status;
    work->message = status == BQ_OK ? NULL : bq_obtained(strdup(bq_last_error()));
    work->state = status == BQ_OK ? BQ_BUILD_READY : BQ_BUILD_FAILED;
    pool->counts.running--;
    pool->counts.ready += status == BQ_OK;
    pool->counts.failed += status != BQ_OK;
    pool->counts.seconds += bq_now() - began;
    pthread_cond_broadcast(&pool->has_finished);
}

static void *feed(void *argument)
{
    bq_compilers *pool = argument;
    bq_child child = { 0 };
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        compilation *next = most_urgent(pool);
        if (next)
            run(pool, &child, next);
        else
            pthread_cond_wait(&pool->has_work, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    bq_child_stop(&child);
    return NULL;
}

/* Sees that a thread will take the compilation that is about to be queued. */
static bq_status ensure_thread(bq_compilers *pool)
{
    if (pool->thread_count == pool->most_threads ||
        (size_t)pool->thread_count > pool->counts.queued + pool->counts.running)
        return BQ_OK;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&pool->threads[pool->thread_count], NULL, feed, pool);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pool->thread_count += !error;
    return pool->thread_count ? BQ_OK
                              : bq_fail(BQ_ERR_MEMORY, "starting a thread: %s", strerror(error));
}

static bool is_closing(void *pool)
{
    return ((bq_compilers *)pool)->closing;
}

bq_status bq_compilers_create(const bq_worker_options *options, const bq_caps *caps, int processes,
                              bq_compilers **pool)
{
    *pool = NULL;
    bq_context *context = NULL;
    BQ_TRY(bq_context_create_offline(caps, &context));
    bq_compilers *made = BQ_NEW(bq_compilers, 1);
    made->context = context;
    if (bq_context_device(made->context)->driver->compile && bq_cache_check() != BQ_OK)
        bq_cli_warn("%s. Until then kernels are compiled one at a time, which is slow",
                    bq_last_error());
    made->options = *options;
    made->options.device = made->options.table = made->options.database = NULL;
    made->options.abandon = is_closing;
    made->options.context = made;
    int wanted = processes > 0 ? processes : bq_usable_processors() - 1;
    made->most_threads = (int)fmax(1, fmin(wanted, MOST_PROCESSES));
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->has_work, NULL);
    pthread_cond_init(&made->has_finished, NULL);
    *pool = made;
    return BQ_OK;
}

void bq_compilers_destroy(bq_compilers *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    for (size_t i = 0; i < pool->count; i++) {
        free(pool->compilations[i]->message);
        free(pool->compilations[i]);
    }
    free(pool->compilations);
    bq_numbering_free(&pool->keys);
    pthread_cond_destroy(&pool->has_finished);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    bq_context_destroy(pool->context);
    free(pool);
}

int bq_compilers_processes(const bq_compilers *pool)
{
    return pool->most_threads;
}

bq_status bq_compilers_key(bq_compilers *pool, const bq_subject *subject, const bq_plan *plan,
                           uint64_t *key)
{
    const bq_device *device = bq_context_device(pool->context);
    bq_site site = { .device = device,
                     .problem = &subject->problem,
                     .layout = subject->layout,
                     .dependent_launch =
                         pool->options.method.dependent_launch && device->caps.dependent_launch };
    return bq_plan_kernel_key(&site, plan, key);
}

bq_status bq_compilers_submit(bq_compilers *pool, const bq_subject *subject, const bq_plan *plan,
                              double priority, uint64_t *key)
{
    uint64_t own_key = 0;
    bq_status status = bq_compilers_key(pool, subject, plan, &own_key);
    if (key)
        *key = own_key;
    if (status != BQ_OK || !own_key)
        return status;

    pthread_mutex_lock(&pool->lock);
    compilation *known = compilation_for(pool, own_key);
    if (known->state == BQ_BUILD_UNKNOWN && (status = ensure_thread(pool)) == BQ_OK) {
        *known =
            (compilation){ *subject, *plan, priority, pool->tickets++, .state = BQ_BUILD_QUEUED };
        pool->counts.queued++;
        pthread_cond_signal(&pool->has_work);
    } else if (known->state == BQ_BUILD_QUEUED && priority > known->priority) {
        known->priority = priority;
        known->ticket = pool->tickets++;
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}

bq_build bq_compilers_state(bq_compilers *pool, uint64_t key)
{
    if (!key)
        return BQ_BUILD_READY;
    pthread_mutex_lock(&pool->lock);
    bq_build state = compilation_for(pool, key)->state;
    pthread_mutex_unlock(&pool->lock);
    return state;
}

bq_status bq_compilers_failure(bq_compilers *pool, uint64_t key)
{
    pthread_mutex_lock(&pool->lock);
    const compilation *known = compilation_for(pool, key);
    bq_status status = known->failure;
    if (status != BQ_OK)
        bq_fail(status, "%s", known->message);
    pthread_mutex_unlock(&pool->lock);
    return status;
}

bq_compilers_counts bq_compilers_wait(bq_compilers *pool, size_t finished, double timeout_s)
{
    double end = bq_now() + fmin(fmax(timeout_s, 0), 1e6);
    const bq_compilers_counts *counts = &pool->counts;
    pthread_mutex_lock(&pool->lock);
    bool waiting = timeout_s > 0;
    while (waiting && counts->ready + counts->failed <= finished &&
           counts->queued + counts->running > 0)
        waiting = bq_await(&pool->has_finished, &pool->lock, end);
    bq_compilers_counts now = *counts;
    pthread_mutex_unlock(&pool->lock);
    return now;
}
