/*
 * One `bqtune run`. The session is shared; each device has a thread, with a worker of its own. A
 * thread takes a task, which is one problem, has it to itself for a visit, and hands it back.
 *
 * A failure that stops a thread is kept in the thread, and makes bq_thread_going false. So the code
 * that tunes has a single question to ask, whether time ran out, Ctrl-C was pressed or the disk is
 * full.
 */
#ifndef BQ_TUNER_RUN_SESSION_H
#define BQ_TUNER_RUN_SESSION_H

#include <pthread.h>
#include <stdatomic.h>

#include "tuner/base/cli.h"
#include "tuner/base/process.h"
#include "tuner/export/earlier.h"
#include "tuner/run/study.h"

typedef enum bq_account {
    BQ_SPENT_PLANNING, /* all that is not charged elsewhere */
    BQ_SPENT_COMPILES, /* waiting for them */
    BQ_SPENT_DEFAULTS, /* with each problem's inputs and reference */
    BQ_SPENT_SCREENING,
    BQ_SPENT_RACING,
    BQ_SPENT_THRESHOLDS,
    BQ_SPENT_FULL_TIMINGS,
    BQ_SPENT_SEQUENCES,
    BQ_SPENT_DATABASE,
    BQ_ACCOUNTS,
} bq_account;

typedef struct bq_task {
    const bq_workload *workload;
    int64_t problem_id;
    bq_study **studies; /* one for each layout and order, the usual one first */
    size_t study_count;
    bq_study *chosen;               /* whose table is stored; NULL if none has one */
    char trouble[BQ_MESSAGE_BYTES]; /* why some or all of it could not be tuned */
    bool loaded;
    bq_db_progress stored; /* by earlier runs, and then by this one */
    int64_t work;          /* a digest of what the config asks of it */
    atomic_bool foreseen;  /* its first default has been queued for compiling */

    /* Under the session's lock. */
    bool busy, done;
    int visits;
    double promise;  /* the fraction of its time that another second should save */
    double progress; /* from 0 to 1, roughly */
} bq_task;

/* These go by earlier runs until the task is loaded, which a short run may never get to. */
static inline bool bq_task_is_tuned(const bq_task *task)
{
    return task->loaded ? task->chosen != NULL : task->stored.answered;
}

static inline bool bq_task_is_finished(const bq_task *task)
{
    return task->done || task->stored.finished_work == task->work;
}

/* What is reported of a point's winner in the chosen layout. `default_us` may be NaN. */
bq_result bq_task_result(const bq_task *task, size_t point);
bool bq_task_is_timed_in_full(const bq_task *task, size_t point);
/* The time of the table's plan at such a point. Infinite if it was not timed there. */
double bq_task_table_us(const bq_task *task, size_t point);

typedef struct bq_session bq_session;

typedef struct bq_thread {
    bq_session *session;
    char device[32];
    bq_worker_options options;
    bq_worker *worker;
    bool started;
    pthread_t id;
    bq_task *task; /* being visited; set under the session's lock */
    bq_status status;
    char message[BQ_MESSAGE_BYTES];
    double busy_s, spent_s[BQ_ACCOUNTS];
    size_t kernels_seen; /* that had finished when it last asked */
} bq_thread;

struct bq_session {
    const bq_config *config;
    double start, budget_s; /* the budget may be INFINITY */
    double deadline;        /* no new work starts after it */
    double cutoff;          /* and work under way is abandoned after this */

    bq_thread *threads;
    size_t thread_count;
    bq_caps caps;
    const bq_family **families; /* that the device can run */
    size_t family_count;
    bq_context *offline;
    int compiler_count; /* 0 for the usual number */
    bq_compilers *pool;
    struct bq_learning *learning; /* NULL if no family has constants */
    bq_earlier earlier;           /* the table that the run will write over */

    pthread_mutex_t database_lock;
    bq_db *database;
    bq_db_run run;
    atomic_bool database_failed;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bq_task *tasks;
    size_t task_count, threads_running;

    atomic_bool stopping;
    atomic_bool warned_of_sharing, warned_of_throttling;
    atomic_size_t trials, resumed_trials;
    atomic_size_t faults[BQ_OUTCOME_DECLINED];
};

/* False once the time is past `until`, or the thread or the whole run has to stop. */
bool bq_thread_going(const bq_thread *thread, double until);
/* True for BQ_OK. Anything else stops the thread, with the last error. */
bool bq_thread_accept(bq_thread *thread, bq_status status);
/* The same for a request about a point, except that one too large is only closed. */
bool bq_thread_accept_at(bq_thread *thread, bq_study *study, size_t point, bq_status status);

/*
 * Kernels are compiled in this order: defaults, then whatever a thread has asked for most recently,
 * and only then guesses at what it will want.
 */
typedef enum bq_urgency { BQ_GUESSED, BQ_WANTED, BQ_ESSENTIAL } bq_urgency;
#define BQ_PRIORITY(urgency) (1e9 * (urgency))

/* Whether the plan can be timed without waiting for a compiler. */
bool bq_thread_has(const bq_thread *thread, const bq_run_candidate *candidate);
/* bq_thread_has, after queueing the plan's kernels if need be. A lower rank goes first. */
bool bq_thread_request(bq_thread *thread, const bq_study *study, const bq_run_candidate *candidate,
                       bq_urgency urgency, size_t rank);
/* Whether a kernel has finished since the last call, waiting for one as long as `until` allows. */
bool bq_thread_await(bq_thread *thread, double until);

/* Adds rounds to an experiment, for the plans with `running` set, or all if it is NULL. */
bool bq_thread_time(bq_thread *thread, bq_study *study, bq_experiment *experiment,
                    const bool *running, size_t rounds);
/* Times a new experiment and records it. False if it could not be timed. */
bool bq_run_experiment(bq_thread *thread, bq_study *study, bq_experiment_kind kind, size_t point,
                       const bq_candidate_set *set, size_t rounds);

/* progress.c. Call with the session's lock held, as often as you like. */
void bq_progress_show(const bq_session *session);
/* Notes that the thread's task is a stage further on. */
void bq_progress_advance(bq_thread *thread);

/* models.c. Fills the `layers` view, once the tasks have their problems' ids. */
bq_status bq_record_layers(const bq_session *session);

#endif
