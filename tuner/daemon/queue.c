/* The job file, and the threads that wait on it. */
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/process.h"
#include "tuner/daemon/daemon.h"
#include "tuner/store/store.h"

enum { MOST_LOG_BYTES = 64 << 10 };

bq_status bq_queue_unlock(bq_daemon *daemon, bq_db_status status)
{
    pthread_mutex_unlock(&daemon->lock);
    return bq_from_db(status);
}

static bq_status announce(bq_daemon *daemon, bq_db_status status)
{
    daemon->changes++;
    pthread_cond_broadcast(&daemon->changed);
    return bq_queue_unlock(daemon, status);
}

/* With the lock held. False once the time is up, or the daemon is stopping. */
static bool await_change(bq_daemon *daemon, double until)
{
    return !daemon->stopping && bq_await(&daemon->changed, &daemon->lock, until);
}

void bq_queue_stop(bq_daemon *daemon)
{
    pthread_mutex_lock(&daemon->lock);
    daemon->stopping = true;
    announce(daemon, BQ_DB_OK);
}

void bq_queue_pause(bq_executor *executor, double seconds)
{
    double until = bq_now() + seconds;
    pthread_mutex_lock(&executor->daemon->lock);
    while (!executor->cancelled && await_change(executor->daemon, until))
        continue;
    pthread_mutex_unlock(&executor->daemon->lock);
}

bq_status bq_queue_add(bq_daemon *daemon, const bq_db_job *job, int64_t *id)
{
    pthread_mutex_lock(&daemon->lock);
    return announce(daemon, bq_db_job_add(daemon->jobs, job, daemon->settings.most_pending, id));
}

char *bq_queue_tail(int file)
{
    struct stat about = { 0 };
    fstat(file, &about);
    off_t start = about.st_size > MOST_LOG_BYTES ? about.st_size - MOST_LOG_BYTES : 0;
    char *text = BQ_NEW(char, (size_t)(about.st_size - start) + 1);
    ssize_t got = pread(file, text, (size_t)(about.st_size - start), start);
    const char *line = start > 0 && got > 0 ? strchr(text, '\n') : NULL;
    if (line)
        memmove(text, line + 1, strlen(line + 1) + 1);
    return text;
}

static bq_executor *executor_running(const bq_daemon *daemon, int64_t id)
{
    for (size_t i = 0; i < daemon->executor_count; i++)
        if (daemon->executors[i].job_id == id)
            return &daemon->executors[i];
    return NULL;
}

static bool is_pending(const json_t *job)
{
    return json_is_null(json_object_get(job, "finished"));
}

static bq_status no_such_job(int64_t id)
{
    return bq_fail(BQ_ERR_MISS, "there is no job %lld", (long long)id);
}

/*
 * As await_change, and also false once the caller has left, so that its place is given up. A change
 * can come just as a spell ends, and wake no one, so they are counted.
 */
static bool await_change_for(bq_daemon *daemon, double until, int caller)
{
    static const double spell_s = 0.25;
    uint64_t seen = daemon->changes;
    while (daemon->changes == seen && bq_now() < until && !daemon->stopping &&
           poll(&(struct pollfd){ caller, POLLRDHUP, 0 }, 1, 0) <= 0)
        await_change(daemon, fmin(until, bq_now() + spell_s));
    return daemon->changes != seen && !daemon->stopping;
}

bq_status bq_queue_read(bq_daemon *daemon, int64_t id, double patience_s, int caller, json_t **job)
{
    double until = bq_now() + patience_s;
    pthread_mutex_lock(&daemon->lock);
    bq_db_status status = bq_db_job_read(daemon->jobs, id, job);
    for (bool more = patience_s > 0; more && (is_pending(*job) || executor_running(daemon, id));) {
        more = await_change_for(daemon, until, caller);
        json_decref(*job);
        status = bq_db_job_read(daemon->jobs, id, job);
    }
    const bq_executor *executor = executor_running(daemon, id);
    if (executor) {
        char *log = bq_queue_tail(executor->log);
        json_object_set_new(*job, "log", bq_json_string(log));
        free(log);
    }
    BQ_TRY(bq_queue_unlock(daemon, status));
    return *job ? BQ_OK : no_such_job(id);
}

bq_status bq_queue_cancel(bq_daemon *daemon, int64_t id)
{
    static const bq_db_job_ending ending = { "cancelled", .drifted = -1 };
    json_t *job = NULL;
    pthread_mutex_lock(&daemon->lock);
    bq_db_status status = bq_db_job_read(daemon->jobs, id, &job);
    if (is_pending(job))
        status = bq_db_job_end(daemon->jobs, id, &ending);
    bq_executor *executor = executor_running(daemon, id);
    if (executor && status == BQ_DB_OK)
        executor->cancelled = true;
    bool found = job != NULL;
    json_decref(job);
    BQ_TRY(announce(daemon, status));
    return found ? BQ_OK : no_such_job(id);
}

/* Appending keeps the lines of a job's processes from overwriting each other. */
static int open_in_memory(const char *name)
{
    int file = memfd_create(name, MFD_CLOEXEC);
    fcntl(file, F_SETFL, O_APPEND);
    return file;
}

bq_status bq_queue_claim(bq_executor *executor, double patience_s, json_t **job)
{
    bq_daemon *daemon = executor->daemon;
    double until = bq_now() + patience_s;
    bq_db_status status = BQ_DB_OK;
    *job = NULL;
    pthread_mutex_lock(&daemon->lock);
    for (bool more = true; more && !daemon->stopping;) {
        status = bq_db_job_claim(daemon->jobs, executor->found.device, job);
        more = status == BQ_DB_OK && !*job && await_change(daemon, until);
    }
    if (*job) {
        executor->job_id = bq_column_integer(*job, "id");
        executor->output = open_in_memory("output");
        executor->log = open_in_memory("log");
    }
    return bq_queue_unlock(daemon, status);
}

bq_status bq_queue_move(bq_executor *executor, const char *state)
{
    bq_daemon *daemon = executor->daemon;
    return BQ_WITH_JOBS(daemon, bq_db_job_move(daemon->jobs, executor->job_id, state));
}

static bq_db_status store_ending(const bq_executor *executor, bq_db_job_ending ending)
{
    char *output = bq_queue_tail(executor->output), *log = bq_queue_tail(executor->log);
    ending.output = output;
    ending.log = log;
    bq_db_status status = bq_db_job_end(executor->daemon->jobs, executor->job_id, &ending);
    free(output);
    free(log);
    return status;
}

bq_status bq_queue_release(bq_executor *executor, const bq_db_job_ending *ending)
{
    pthread_mutex_lock(&executor->daemon->lock);
    bq_db_status status = ending ? store_ending(executor, *ending) : BQ_DB_OK;
    close(executor->output);
    close(executor->log);
    executor->job_id = 0;
    executor->cancelled = false;
    return announce(executor->daemon, status);
}
