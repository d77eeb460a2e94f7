/* A job is checked in full before it is queued, so that its author hears of a mistake at once. */
#include <string.h>
#include <strings.h>

#include "tuner/base/cli.h"
#include "tuner/bench/bench.h"
#include "tuner/daemon/daemon.h"

/* A microbenchmark's calls are held in the daemon's own memory. */
enum { MOST_CALLS = 2000 };

enum { TUNE, BENCH };
static const char *const kinds[] = { [TUNE] = "tune", [BENCH] = "bench" };

bq_status bq_admit_config(const bq_daemon *daemon, const char *text, size_t bytes,
                          bq_config **config)
{
    const bq_config_source source = { .path = "job.yaml",
                                      .plugin = daemon->settings.plugin,
                                      .allowed = daemon->settings.allowed,
                                      .submitted = text,
                                      .submitted_bytes = bytes };
    return bq_config_read(&source, config);
}

static bool are_alike(const bq_executor *a, const bq_executor *b)
{
    return strcmp(a->found.backend, b->found.backend) == 0 &&
           strcmp(a->found.caps.name, b->found.caps.name) == 0 &&
           a->found.caps.units == b->found.caps.units;
}

static bool answers_to(const bq_found_device *found, const char *wanted)
{
    char numbered[sizeof found->device + 2];
    snprintf(numbered, sizeof numbered, "%s:0", found->device);
    const char *const names[] = { found->device, found->backend, numbered, "gpu", "all", "auto" };
    for (size_t i = 0; i < BQ_COUNT(names) - (found->gpu ? 0 : 3); i++)
        if (strcasecmp(wanted, names[i]) == 0)
            return true;
    return false;
}

static long long pending_on(const bq_executor *executor, const json_t *counts)
{
    long long pending = 0;
    for (size_t i = 0; i < json_array_size(counts); i++) {
        const json_t *row = json_array_get(counts, i);
        if (strcmp(bq_column_text(row, "device"), executor->found.device) == 0 &&
            strstr("queued waiting running", bq_column_text(row, "state")))
            pending += bq_column_integer(row, "count");
    }
    return pending;
}

/* Of the devices that fit and are like the first that does, the one with the fewest jobs. */
static const bq_executor *least_busy(const bq_daemon *daemon, const char *wanted,
                                     const json_t *counts)
{
    const bq_executor *chosen = NULL;
    for (size_t i = 0; i < daemon->executor_count; i++) {
        const bq_executor *next = &daemon->executors[i];
        if (answers_to(&next->found, wanted) &&
            (!chosen ||
             (are_alike(chosen, next) && pending_on(next, counts) < pending_on(chosen, counts))))
            chosen = next;
    }
    return chosen;
}

static bq_status choose_device(bq_daemon *daemon, const char *wanted, const char **device)
{
    json_t *counts = NULL;
    BQ_TRY(BQ_WITH_JOBS(daemon, bq_db_jobs_count(daemon->jobs, &counts)));
    const bq_executor *chosen = least_busy(daemon, wanted, counts);
    if (!chosen && strcasecmp(wanted, "auto") == 0)
        chosen = least_busy(daemon, "cpu", counts);
    json_decref(counts);
    if (!chosen)
        return bq_fail(BQ_ERR_NO_DEVICE,
                       "the daemon has no device \"%s\"; /v1/devices lists its own", wanted);
    *device = chosen->found.device;
    return BQ_OK;
}

static bq_status check_microbenchmark(const bq_config *config, const bq_db_job *job)
{
    size_t calls = 0;
    for (size_t i = 0; i < config->workload_count; i++)
        calls += config->workloads[i].token_count;
    if (calls > MOST_CALLS)
        return bq_fail(BQ_ERR_INPUT, "the config has %zu calls; a microbenchmark may have %d",
                       calls, MOST_CALLS);
    bool compare[BQ_COMPARISON_COUNT];
    return bq_bench_read_comparisons("compare", job->compare, compare);
}

static bq_status admit_read(bq_daemon *daemon, const bq_submission *asked, const bq_config *config,
                            int64_t *id)
{
    int kind = TUNE;
    BQ_TRY(bq_cli_choice("kind", asked->kind, kinds, BQ_COUNT(kinds), &kind));
    if (kind == BENCH ? asked->budget : asked->compare)
        return bq_fail(BQ_ERR_INPUT,
                       "only tuning has a budget, and only a microbenchmark compares");
    bq_db_job job = { kinds[kind], asked->origin, .name = config->name, .config = config->text };
    BQ_TRY(bq_duration_parse("budget", asked->budget, &job.budget_s));
    if (kind == BENCH) {
        job.compare = asked->compare ? asked->compare : "roofline";
        BQ_TRY(check_microbenchmark(config, &job));
    }
    BQ_TRY(choose_device(daemon, asked->device ? asked->device : config->device, &job.device));
    return bq_queue_add(daemon, &job, id);
}

/* One at a time: a large config takes much memory to read, and devices are to be dealt fairly. */
bq_status bq_admit(bq_daemon *daemon, const bq_submission *submission, int64_t *id)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    bq_config *config = NULL;
    pthread_mutex_lock(&lock);
    bq_status status = bq_admit_config(daemon, submission->text, submission->bytes, &config);
    if (status == BQ_OK)
        status = admit_read(daemon, submission, config, id);
    bq_config_free(config);
    pthread_mutex_unlock(&lock);
    return status;
}
