/*
 * The caller posts a job with a number of seats, and starts on the tasks itself. Helpers take seats
 * as they wake. When no task is left the caller withdraws the free seats and waits only for those
 * that were taken, so a helper that is slow to wake, or lost in a fork, delays nothing.
 *
 * The pool serves one job at a time. A caller that finds it busy runs its tasks alone, which gives
 * the same bits, since no result depends on which thread computes it.
 */
#include "cpu/pool.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/processors.h"
#include "bq_driver.h"

enum {
    MAX_HELPERS = 255,
    IDLE_YIELDS = 200, /* before a helper sleeps: long enough to bridge calls in a row */
};

typedef struct posting {
    bq_task *task;
    const void *job;
    int64_t tasks;
    _Atomic int64_t next;
} posting;

struct bq_pool {
    pthread_mutex_t owner; /* held for a whole job; guards everything down to `posted` */
    cpu_set_t allowed;
    int processors[MAX_HELPERS + 1];
    int pinned; /* how many of `processors` count */
    pthread_t helpers[MAX_HELPERS];
    int helper_count;
    posting *posted;

    atomic_int free_seats, vacated_seats, sleepers;
    atomic_bool stopping;
    pthread_mutex_t sleep_lock;
    pthread_cond_t wake;
};

static void run_tasks(posting *work, int seat)
{
    for (int64_t index = work->next++; index < work->tasks; index = work->next++)
        work->task(work->job, index, seat);
}

static void wait_for_seat(bq_pool *pool)
{
    for (int i = 0; i < IDLE_YIELDS; i++) {
        if (pool->free_seats > 0 || pool->stopping)
            return;
        sched_yield();
    }
    pthread_mutex_lock(&pool->sleep_lock);
    pool->sleepers++;
    if (pool->free_seats == 0 && !pool->stopping)
        pthread_cond_wait(&pool->wake, &pool->sleep_lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->sleep_lock);
}

static void *help(void *argument)
{
    bq_pool *pool = argument;
    fesetenv(FE_DFL_ENV);
    while (!pool->stopping) {
        int seat = pool->free_seats;
        if (seat == 0) {
            wait_for_seat(pool);
        } else if (atomic_compare_exchange_weak(&pool->free_seats, &seat, seat - 1)) {
            run_tasks(pool->posted, seat);
            pool->vacated_seats++;
        }
    }
    return NULL;
}

static void wake_helpers(bq_pool *pool, int count)
{
    pthread_mutex_lock(&pool->sleep_lock);
    for (int i = 0; i < count; i++)
        pthread_cond_signal(&pool->wake);
    pthread_mutex_unlock(&pool->sleep_lock);
}

static void stop_helpers(bq_pool *pool)
{
    pool->stopping = true;
    wake_helpers(pool, pool->helper_count);
    for (; pool->helper_count > 0; pool->helper_count--)
        pthread_join(pool->helpers[pool->helper_count - 1], NULL);
    pool->stopping = false;
}

/* Returns an error number. Helpers block every signal, which are the program's to handle. */
static int start_helper(bq_pool *pool)
{
    cpu_set_t place = pool->allowed;
    if (pool->pinned) {
        CPU_ZERO(&place);
        CPU_SET(pool->processors[pool->helper_count + 1], &place);
    }
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof place, &place);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&pool->helpers[pool->helper_count], &attributes, help, pool);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (!error)
        pthread_setname_np(pool->helpers[pool->helper_count++], "bq-helper");
    return error;
}

/* A helper that cannot be started only costs speed. */
static int available_helpers(bq_pool *pool, int wanted)
{
    while (!pool->pinned && pool->helper_count < wanted && pool->helper_count < MAX_HELPERS)
        if (start_helper(pool))
            break;
    return wanted < pool->helper_count ? wanted : pool->helper_count;
}

static void run_with_helpers(bq_pool *pool, int wanted, posting *work)
{
    int seats = available_helpers(pool, wanted);
    pool->posted = work;
    pool->vacated_seats = 0;
    pool->free_seats = seats;
    if (pool->sleepers > 0)
        wake_helpers(pool, seats);
    run_tasks(work, 0);
    int taken = seats - atomic_exchange(&pool->free_seats, 0);
    while (pool->vacated_seats < taken)
        sched_yield();
    pool->posted = NULL;
}

void bq_pool_run(bq_pool *pool, int threads, int64_t tasks, bq_task *task, const void *job)
{
    fenv_t modes;
    fegetenv(&modes);
    fesetenv(FE_DFL_ENV);
    posting work = { .task = task, .job = job, .tasks = tasks };
    int wanted = (tasks < threads ? (int)tasks : threads) - 1;
    if (wanted > 0 && pthread_mutex_trylock(&pool->owner) == 0) {
        run_with_helpers(pool, wanted, &work);
        pthread_mutex_unlock(&pool->owner);
    } else {
        run_tasks(&work, 0);
    }
    fesetenv(&modes);
}

bq_status bq_pool_pin(bq_pool *pool, const int *processors, size_t count)
{
    if (!processors || count == 0)
        return bq_fail(BQ_ERR_INPUT, "no processors to pin threads to");
    for (size_t i = 0; i < count; i++)
        if (processors[i] < 0 || processors[i] >= CPU_SETSIZE)
            return bq_fail(BQ_ERR_INPUT, "there is no processor %d", processors[i]);

    pthread_mutex_lock(&pool->owner);
    stop_helpers(pool);
    pool->pinned = (int)(count < BQ_COUNT(pool->processors) ? count : BQ_COUNT(pool->processors));
    memcpy(pool->processors, processors, (size_t)pool->pinned * sizeof *processors);
    bq_status status = BQ_OK;
    while (pool->helper_count + 1 < pool->pinned) {
        int error = start_helper(pool);
        if (error) {
            status = bq_fail(BQ_ERR_INPUT, "starting a thread on processor %d: %s",
                             processors[pool->helper_count + 1], strerror(error));
            stop_helpers(pool);
            pool->pinned = 0;
        }
    }
    pthread_mutex_unlock(&pool->owner);
    return status;
}

int bq_pool_processors(const bq_pool *pool)
{
    return CPU_COUNT(&pool->allowed);
}

bq_status bq_pool_create(bq_pool **pool)
{
    bq_pool *made = calloc(1, sizeof *made);
    if (!made)
        return bq_fail(BQ_ERR_MEMORY, "no memory for a thread pool");
    cpu_set_t before;
    bq_unpin(&before);
    if (sched_getaffinity(0, sizeof made->allowed, &made->allowed) != 0)
        memset(&made->allowed, 0xff, sizeof made->allowed); /* more processors than a set holds */
    bq_repin(&before);
    pthread_mutex_init(&made->owner, NULL);
    pthread_mutex_init(&made->sleep_lock, NULL);
    pthread_cond_init(&made->wake, NULL);
    *pool = made;
    return BQ_OK;
}

void bq_pool_destroy(bq_pool *pool)
{
    if (!pool)
        return;
    stop_helpers(pool);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->sleep_lock);
    pthread_mutex_destroy(&pool->owner);
    free(pool);
}
