/*
 * bqtune run. However a run ends, what it has stored is exported: after the budget, Ctrl-C, a lost
 * device or a problem that cannot be tuned. Only a failing database prevents that.
 */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/output.h"
#include "tuner/commands/commands.h"
#include "tuner/config/shard.h"
#include "tuner/export/export.h"
#include "tuner/model/arguments.h"
#include "tuner/problem/label.h"
#include "tuner/run/preview.h"
#include "tuner/run/progress.h"
#include "tuner/run/ranges.h"
#include "tuner/run/schedule.h"
#include "tuner/run/setup.h"
#include "tuner/run/summary.h"

enum { MOST_COMPILERS = 64 };

typedef struct request {
    const char *database, *device, *budget, *folder, *compilers, *shard_text, *plugin;
    bool dry_run, compile_only, no_table;
    bq_model_arguments model;
    bq_shard shard; /* all zero for the whole config */
} request;

static void note_signal(int number)
{
    bq_run_signal = number;
}

/* A second Ctrl-C kills at once, which loses nothing either. */
static void catch_signals(void)
{
    struct sigaction action = { .sa_handler = note_signal, .sa_flags = SA_RESTART | SA_RESETHAND };
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

/* Warns of each problem that fell short, and returns how many could not be tuned at all. */
static size_t warn_of_tasks(const bq_session *session, size_t *tuned)
{
    size_t failed = 0;
    for (const bq_task *task = session->tasks; task < session->tasks + session->task_count;
         task++) {
        char label[BQ_LABEL_BYTES];
        bq_problem_label(&task->workload->problem, label);
        if (task->trouble[0])
            bq_cli_warn("%s: %s", label, task->trouble);
        if (task->chosen && task->chosen->table.over_cap)
            bq_cli_warn("%s: no %d plans work at every count, so the table has more", label,
                        session->config->max_plans);
        *tuned += bq_task_is_tuned(task);
        failed += !bq_task_is_tuned(task) && bq_task_is_finished(task);
    }
    return failed;
}

static bq_status judge(const bq_session *session, bool shard, size_t tuned, size_t failed)
{
    for (const bq_lane *lane = session->lanes; lane < session->lanes + session->lane_count;
         lane++) {
        bq_status status = lane->status == BQ_ERR_INPUT ? BQ_ERR_IO : lane->status;
        if (status != BQ_OK)
            return bq_fail(status,
                           "%s\nFinished trials are kept, and the next run goes on from them.",
                           lane->message);
    }
    size_t unreached = session->task_count - tuned - failed;
    if (failed)
        return bq_fail(BQ_ERR_UNSUPPORTED, "%zu of %zu problems could not be tuned", failed,
                       session->task_count);
    if (bq_run_signal)
        return BQ_OK;
    if (tuned == 0)
        return bq_fail(BQ_ERR_IO, "the budget ran out before anything was timed; raise --budget");
    if (unreached && shard)
        return bq_fail(BQ_ERR_IO,
                       "the budget ran out before %zu of %zu problems were timed; running this "
                       "shard again goes on with them",
                       unreached, session->task_count);
    if (unreached)
        bq_cli_warn(
            "the budget ran out before %zu of %zu problems were timed, which leaves them to "
            "the cost model",
            unreached, session->task_count);
    return BQ_OK;
}

/* With no `folder`, no table is written. */
static bq_status publish(bq_session *session, const char *database, const char *folder)
{
    const char *name = session->config->name;
    bq_status status = folder ? bq_export_files(&session->run, name, folder) : BQ_OK;
    if (status != BQ_OK)
        return status;
    bq_print_summary(session);
    if (folder)
        printf("Wrote %s, %s/%s_table.h and %s/%s_table.json.\n", database, folder, name, folder,
               name);
    else
        printf("Wrote %s.\n", database);
    (void)fflush(stdout);
    return BQ_OK;
}

/* A shard's part of a table would pass for the whole. */
static bool writes_table(const request *asked)
{
    return !asked->shard.count && !asked->no_table;
}

static bq_status conclude(bq_session *session, const request *asked, const char *database,
                          const char *folder)
{
    bool shard = asked->shard.count > 0;
    size_t tuned = 0;
    size_t failed = warn_of_tasks(session, &tuned);
    bq_status status = BQ_OK;
    bool faulted = false; /* then libbq needs the table, if only to keep clear of those plans */
    for (size_t i = 0; i < BQ_COUNT(session->faults); i++)
        faulted |= session->faults[i] > 0;
    if ((tuned > 0 || faulted) && !session->database_failed)
        status = publish(session, database, writes_table(asked) ? folder : NULL);
    if (status == BQ_OK)
        status = judge(session, shard, tuned, failed);

    const char *outcome = status != BQ_OK ? "failed" : bq_run_signal ? "interrupted" : "done";
    if (session->database_failed)
        bq_db_set_patience(session->database, 0);
    bq_db_status ended = bq_db_run_end(&session->run, outcome, status ? bq_last_error() : NULL);
    return status == BQ_OK ? bq_from_db(ended) : status;
}

static bq_status tune_into(bq_session *session, const request *asked, const char *database,
                           const char *folder)
{
    /* A shard's own file is likely to be on a shared file system, in reach of any program. */
    bq_db_mode mode = asked->shard.count && !asked->database ? BQ_DB_ALONE : BQ_DB_WRITE;
    bq_status status = writes_table(asked)
                           ? bq_export_prepare(session->config->name, folder, &session->earlier)
                           : bq_output_folder(folder);
    if (status == BQ_OK)
        status = bq_session_open_database(session, database, mode);
    if (status != BQ_OK)
        return status;
    (void)fprintf(stderr, "Tuning %zu problem%s on %s.\n", session->task_count,
                  session->task_count == 1 ? "" : "s", session->caps.name);
    bq_schedule_run(session);
    return conclude(session, asked, database, folder);
}

/* There are more shards than problems. A script that merges them all still finds each file. */
static bq_status leave_empty(const char *database, const char *folder)
{
    bq_db *db = NULL;
    bq_status status = bq_output_folder(folder);
    if (status == BQ_OK)
        status = bq_from_db(bq_db_open(database, BQ_DB_WRITE, &db));
    bq_db_close(db);
    if (status == BQ_OK)
        printf("This shard has no problem to tune. Wrote %s.\n", database);
    return status;
}

/* `config` is the session's. A shard may have nothing to tune, at once or on this device. */
static bq_status tune(bq_session *session, bq_config *config, const request *asked)
{
    bq_status status = BQ_OK;
    if (config->workload_count)
        status = bq_session_open_devices(session, asked->device ? asked->device : config->device);
    if (status == BQ_OK && config->workload_count)
        status = bq_config_fit_backend(config, session->caps.backend);
    if (status != BQ_OK && (config->workload_count || !asked->shard.count))
        return status;
    const char *folder = asked->folder ? asked->folder : ".";
    char *usual_path = bq_shard_database(folder, config->name, asked->shard);
    const char *database = asked->database ? asked->database : usual_path;
    status = config->workload_count ? tune_into(session, asked, database, folder)
                                    : leave_empty(database, folder);
    free(usual_path);
    return status;
}

static int run(const char *path, request *asked)
{
    bq_session session = { .start = bq_now(),
                           .database_lock = PTHREAD_MUTEX_INITIALIZER,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER };
    bq_config *config = NULL;
    bq_status status = BQ_OK;
    if (asked->dry_run && asked->compile_only)
        status = bq_fail(BQ_ERR_INPUT, "give --dry-run or --compile-only, not both");
    if (status == BQ_OK && asked->budget)
        status = bq_duration_parse("--budget", asked->budget, &session.budget_s);
    int64_t compilers = 0;
    if (status == BQ_OK && asked->compilers)
        status = bq_cli_integer("--compilers", asked->compilers, 1, MOST_COMPILERS, &compilers);
    if (status == BQ_OK && asked->shard_text)
        status = bq_shard_parse(asked->shard_text, &asked->shard);
    if (status == BQ_OK)
        status = bq_config_read(
            &(bq_config_source){ .path = path, .plugin = asked->plugin, .model = &asked->model },
            &config);
    if (status != BQ_OK)
        return bq_cli_exit(status);

    if (!asked->budget)
        session.budget_s = config->budget_s > 0 ? config->budget_s : INFINITY;
    bq_config part = bq_shard_config(config, asked->shard);
    session.config = &part;
    session.compilers = (int)compilers;
    session.deadline = session.start + session.budget_s;
    session.cutoff = session.deadline + fmax(1, session.budget_s / 20);
    catch_signals();
    if (asked->dry_run)
        status = bq_dry_run(&part, session.budget_s);
    else if (asked->compile_only)
        status = bq_compile_only(&part, session.compilers, session.deadline);
    else
        status = tune(&session, &part, asked);
    int exit_status = bq_cli_exit(status);
    bq_session_close(&session);
    free(part.workloads);
    bq_config_free(config);
    return bq_run_signal ? 128 + bq_run_signal : exit_status;
}

int bq_command_run(int argc, char **argv)
{
    request asked = { 0 };
    const bq_option options[] = {
        { .name = "db",
          .argument = "FILE",
          .value = &asked.database,
          .help = "the database to add to (default: NAME.db in the output folder)" },
        { .name = "device",
          .argument = "DEVICE",
          .value = &asked.device,
          .help = "in place of the config's: auto, gpu, all, cpu, cuda:N or hip:N" },
        { .name = "budget",
          .argument = "TIME",
          .value = &asked.budget,
          .help = "in place of the config's, such as 90s or 10m" },
        { .name = "out",
          .letter = 'o',
          .argument = "DIR",
          .value = &asked.folder,
          .help = "the output folder (default: the current one)" },
        { .name = "compilers",
          .argument = "N",
          .value = &asked.compilers,
          .help = "kernels to compile at once (default: the processors, less one)" },
        { .name = "shard",
          .argument = "I/N",
          .value = &asked.shard_text,
          .help = "tune every Nth problem from the Ith, into NAME.I-of-N.db" },
        { .name = "plugin",
          .argument = "FILE",
          .value = &asked.plugin,
          .once = true,
          .help = "a plug-in to load before the config's" },
        BQ_MODEL_OPTIONS(asked.model),
        BQ_TOKENS_OPTION(asked.model),
        { .name = "no-table", .flag = &asked.no_table, .help = "write the database alone" },
        { .name = "dry-run", .flag = &asked.dry_run, .help = "list the work, and do none" },
        { .name = "compile-only",
          .flag = &asked.compile_only,
          .help = "compile kernels for the config's `expect`, with no GPU" },
    };
    bq_usage usage = { .operands = "CONFIG|MODEL",
                       .least = 1,
                       .most = 1,
                       .summary =
                           "Tunes the problems of a config, a model or a miss log, records every "
                           "timing, and writes a dispatch table.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    return run(usage.given[0], &asked);
}
