/*
 * The daemon. Each device has an executor: a thread that runs that device's jobs in the order of
 * their arrival. Each connection has a thread too. The main thread makes the daemon's own jobs.
 *
 *     serve.c      the options and the main thread
 *     state.c      opening and closing
 *     queue.c      jobs coming and going
 *     admit.c      what a job may be, and which device gets it
 *     executor.c   a device's thread
 *     warm.c       its worker, and waiting for other users of the device
 *     tune.c, microbenchmark.c, drift.c     the kinds of job
 *     misses.c     jobs from a miss log
 *     http.h       the server
 *     client.h     `submit` and `jobs`
 *
 * Nothing but the job file remembers a job, so a daemon that is killed loses none.
 */
#ifndef BQ_TUNER_DAEMON_DAEMON_H
#define BQ_TUNER_DAEMON_DAEMON_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "db/jobs.h"
#include "tuner/config/config.h"
#include "tuner/worker/compilers.h"

#define BQ_SOCKET_NAME "bqtune.sock"

typedef struct bq_daemon bq_daemon;

/* The latest job's worker and compilers, kept for a next that wants the same. */
typedef struct bq_warm {
    bq_worker *worker; /* NULL when it is cold */
    bq_compilers *pool;
    bq_worker_options options;
    unsigned tunings; /* the daemon's, when it started */
    double used;
} bq_warm;

typedef struct bq_executor {
    bq_daemon *daemon;
    bq_found_device found;
    pthread_t thread;
    bool started;
    bq_warm warm; /* its thread's alone */
    atomic_bool is_warm, waiting, cancelled;
    /* Set under the daemon's lock. The files are in memory, and are open while there is a job. */
    int64_t job_id;
    int output, log;
} bq_executor;

typedef struct bq_daemon_settings {
    const char *folder, *plugin, *miss_log;
    const char *allowed; /* folders, as for bq_config_source */
    int64_t most_pending;
    double keep_warm_s, miss_budget_s;
    double retime_s; /* 0 for never */
    double tolerance;
    bool share;
} bq_daemon_settings;

struct bq_daemon {
    bq_daemon_settings settings;
    int folder; /* open, and locked */
    char *results_path;
    bq_executor *executors;
    size_t executor_count;
    atomic_bool stopping;
    atomic_uint tunings; /* that have ended, and so may have changed a table */

    pthread_mutex_t lock;
    pthread_cond_t changed; /* a job came or ended, or the daemon is stopping */
    uint64_t changes;
    bq_db *jobs;

    _Atomic(bq_db *) spare_readers[4]; /* NULL where there is none */

    pthread_mutex_t report_lock;
    bq_db *results; /* for the report; being open, it also keeps `merge` from rewriting the file */
    int64_t report_edition;
    double report_began; /* 0 until there is one */
};

/* ---- state.c ---- */

/* It needs its settings and locks, and a `folder` of -1. Close it whatever the result. */
bq_status bq_daemon_open(bq_daemon *daemon);
/* Jobs are accepted before this, and run after it. */
bq_status bq_daemon_start(bq_daemon *daemon);
/* After bq_queue_stop, and once nothing else uses it. */
void bq_daemon_close(bq_daemon *daemon);

/* A handle that reads the results, for this thread until it gives it back. NULL may be given. */
bq_status bq_reader_borrow(bq_daemon *daemon, bq_db **db);
void bq_reader_give_back(bq_daemon *daemon, bq_db *db);

/* ---- queue.c. Each takes the lock. A job that is not there is BQ_ERR_MISS. ---- */

/* The id is 0 if the queue is full. */
bq_status bq_queue_add(bq_daemon *daemon, const bq_db_job *job, int64_t *id);
/*
 * Waits up to `patience_s` for it to end, while the socket `caller` stays connected. A running job
 * comes with its log so far.
 */
bq_status bq_queue_read(bq_daemon *daemon, int64_t id, double patience_s, int caller, json_t **job);
/* Leaves a job that has ended as it is. */
bq_status bq_queue_cancel(bq_daemon *daemon, int64_t id);
void bq_queue_stop(bq_daemon *daemon);

/* The executor's next job, or NULL if none came in time. */
bq_status bq_queue_claim(bq_executor *executor, double patience_s, json_t **job);
bq_status bq_queue_move(bq_executor *executor, const char *state);
/* Adds the output and the log, and frees the executor. With no ending the job stays pending. */
bq_status bq_queue_release(bq_executor *executor, const bq_db_job_ending *ending);
/* Sleeps, unless the job is to be abandoned. */
void bq_queue_pause(bq_executor *executor, double seconds);

/* For a call on daemon->jobs. */
#define BQ_WITH_JOBS(daemon, call)                                                                 \
    (pthread_mutex_lock(&(daemon)->lock), bq_queue_unlock(daemon, call))
bq_status bq_queue_unlock(bq_daemon *daemon, bq_db_status status);

/* The end of what a file in memory holds, for free(). */
char *bq_queue_tail(int file);

/* ---- admit.c ---- */

typedef struct bq_submission {
    const char *origin, *text;
    size_t bytes;
    const char *kind, *device, *budget, *compare; /* as a client gives them; each may be NULL */
} bq_submission;

/* Reads a job's config as one that a stranger wrote. */
bq_status bq_admit_config(const bq_daemon *daemon, const char *text, size_t bytes,
                          bq_config **config);
/* Checks a job and queues it. The id is 0 if the queue is full. */
bq_status bq_admit(bq_daemon *daemon, const bq_submission *submission, int64_t *id);

/* ---- executor.c ---- */

/* One attempt at a job. */
typedef struct bq_attempt {
    bq_executor *executor;
    const json_t *job;
    bq_config *config; /* NULL for a kind that has none */
    FILE *result;      /* takes an array of rows in JSON */
    int64_t drifted;
    bool again; /* it was killed, and is to be resumed */
} bq_attempt;

void *bq_executor_work(void *executor);
/* Whether its job is cancelled, or the daemon is stopping. */
bool bq_executor_abandons(void *executor);

/* ---- warm.c ---- */

/* The device's table for a timing method. BQ_ERR_MISS if it has none that is current. */
bq_status bq_executor_has_table(const bq_executor *executor, bq_method method);
/*
 * Provides a worker, once no other process is using the device. Of `wanted` it reads the method,
 * timeout, excluded families and database; NULL takes any worker.
 */
bq_status bq_executor_warm_up(bq_executor *executor, const bq_worker_options *wanted);
void bq_executor_cool_down(bq_executor *executor);

/* ---- The kinds of job ---- */

bq_status bq_attempt_tune(bq_attempt *attempt);
bq_status bq_attempt_microbenchmark(bq_attempt *attempt);
bq_status bq_attempt_drift(bq_attempt *attempt);

/* Queues a drift job for each device that is due for one. */
bq_status bq_schedule_drift(bq_daemon *daemon);

/* ---- misses.c ---- */

/* Queues what the log has gained. `seen` starts as zeros, and spares reading an unchanged file. */
bq_status bq_watch_misses(bq_daemon *daemon, struct stat *seen);

/* ---- Commands ---- */

int bq_command_serve(int argc, char **argv);
int bq_command_submit(int argc, char **argv);
int bq_command_jobs(int argc, char **argv);
int bq_command_tune_job(int argc, char **argv);

#endif
