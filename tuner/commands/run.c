/*
 * bqtune run. However a run ends, what it has stored is exported: after the budget, Ctrl-C, a lost
 * device or a problem that cannot be tuned. Only a failing database prevents that.
 */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "tuner/base/cli.h"
#include "tuner/base/output.h"
#include "tuner/base/text.h"
#include "tuner/commands/commands.h"
#include "tuner/config/shard.h"
#include "tuner/export/export.h"
#include "tuner/model/arguments.h"
#include "tuner/problem/label.h"
#include "tuner/report/report.h"
#include "tuner/run/invariance.h"
#include "tuner/run/learn.h"
#include "tuner/run/ranges.h"
#include "tuner/run/run.h"

enum { MOST_COMPILERS = 64 };

typedef struct request {
    const char *database, *device, *budget, *folder, *compilers, *shard_text, *plugin, *max_plans;
    bool dry_run, compile_only, no_table;
    bq_model_arguments model;
    bq_shard shard; /* all zero for the whole config */
} request;

/* Warns of each problem that fell short, and returns how many could not be tuned at all. */
static size_t warn_of_tasks(const bq_session *session, size_t *tuned)
{
    size_t failed = 0;
    const bq_study *noisiest = NULL;
    for (const bq_task *task = session->tasks; task < session->tasks + session->task_count;
         task++) {
        char label[BQ_LABEL_BYTES];
        bq_problem_label(&task->workload->problem, label);
        if (task->trouble[0])
            bq_cli_warn("%s: %s", label, task->trouble);
        if (task->chosen && task->chosen->table.over_cap)
            bq_cli_warn("%s: no %d plans work at every count, so the table has more", label,
                        session->config->max_plans);
        if (task->chosen && (!noisiest || bq_study_noise(task->chosen) > bq_study_noise(noisiest)))
            noisiest = task->chosen;
        *tuned += bq_task_is_tuned(task);
        failed += !bq_task_is_tuned(task) && bq_task_is_finished(task);
    }
    if (noisiest && bq_ranges_tie(noisiest) > 3 * BQ_TIE)
        bq_cli_warn("the device is noisy: timings vary by up to %.0f%% from round to round, so the "
                    "table ignores differences of up to %.1f%%",
                    100 * bq_study_noise(noisiest), 100 * bq_ranges_tie(noisiest));
    return failed;
}

static bq_status judge(const bq_session *session, bool shard, size_t tuned, size_t failed)
{
    for (const bq_thread *thread = session->threads;
         thread < session->threads + session->thread_count; thread++) {
        bq_status status = thread->status == BQ_ERR_INPUT ? BQ_ERR_IO : thread->status;
        if (status != BQ_OK)
            return bq_fail(status,
                           "%s\nFinished trials are kept, and the next run goes on from them.",
                           thread->message);
    }
    size_t unreached = session->task_count - tuned - failed;
    if (failed)
        return bq_fail(BQ_ERR_UNSUPPORTED, "%zu of %zu problems could not be tuned", failed,
                       session->task_count);
    if (bq_stop_signal)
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
    BQ_TRY(bq_record_fit(session));
    if (folder)
        BQ_TRY(bq_export_files(&session->run, name, folder));
    bq_overviews overviews = { 0 };
    if (session->config->model_count)
        BQ_TRY(bq_overviews_read(session->database, &overviews));
    bq_print_summary(session, &overviews);
    bq_overviews_free(&overviews);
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
    bool publishes = (tuned > 0 || faulted) && !session->database_failed;
    if (publishes)
        status = publish(session, database, writes_table(asked) ? folder : NULL);
    bool reports = publishes && status == BQ_OK && writes_table(asked);
    if (status == BQ_OK)
        status = judge(session, shard, tuned, failed);

    const char *outcome = status != BQ_OK ? "failed" : bq_stop_signal ? "interrupted" : "done";
    if (session->database_failed)
        bq_db_set_patience(session->database, 0);
    bq_db_status ended = bq_db_run_end(&session->run, outcome, status ? bq_last_error() : NULL);
    if (status == BQ_OK)
        status = bq_from_db(ended);
    bq_status written = reports ? bq_model_report_save(session->database, session->config, folder)
                                : BQ_OK; /* with the run's outcome */
    return written == BQ_OK ? status : written;
}

static bq_status prepare_outputs(bq_session *session, const char *folder)
{
    BQ_TRY(bq_export_prepare(session->config->name, folder, &session->earlier));
    return bq_model_report_prepare(session->config, folder);
}

/* The schedule shares out what the survey of the models and the last fit leave of the budget. */
static void schedule_rest(bq_session *session, double surveyed_s)
{
    double fit_s = bq_last_fit_s(session);
    session->deadline -= fit_s;
    session->cutoff -= fit_s;
    session->start += surveyed_s;
    session->budget_s -= surveyed_s + fit_s;
    bq_tune(session);
    session->start -= surveyed_s;
    session->budget_s += surveyed_s + fit_s;
}

static bq_status tune_into(bq_session *session, const request *asked, const char *database,
                           const char *folder)
{
    /* A shard's own file is likely to be on a shared file system, in reach of any program. */
    bq_db_mode mode = asked->shard.count && !asked->database ? BQ_DB_ALONE : BQ_DB_WRITE;
    BQ_TRY(writes_table(asked) ? prepare_outputs(session, folder) : bq_output_folder(folder));
    BQ_TRY(bq_session_open_database(session, database, mode));
    (void)fprintf(stderr, "Tuning %zu problem%s on %s.\n", session->task_count,
                  bq_plural(session->task_count), session->caps.name);
    double began = bq_now();
    BQ_TRY(bq_survey_models(session, asked->shard.number <= 1));
    schedule_rest(session, bq_now() - began);
    return conclude(session, asked, database, folder);
}

/* There are more shards than problems. A script that merges them all still finds each file. */
static bq_status leave_empty(const char *database, const char *folder)
{
    bq_db *db = NULL;
    BQ_TRY(bq_output_folder(folder));
    BQ_TRY(bq_from_db(bq_db_open(database, BQ_DB_WRITE, &db)));
    bq_db_close(db);
    printf("This shard has no problem to tune. Wrote %s.\n", database);
    return BQ_OK;
}

/* `config` is the session's. A shard may have nothing to tune, at once or on this device. */
static bq_status tune(bq_session *session, bq_config *config, const request *asked)
{
    bq_status status = BQ_OK;
    if (config->workload_count)
        status = bq_session_open_devices(session, asked->device ? asked->device : config->device);
    if (status == BQ_OK && config->workload_count)
        status = bq_config_fit_device(config, session->offline);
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

static bq_status run(const char *path, request *asked)
{
    bq_session session = { .start = bq_now(),
                           .database_lock = PTHREAD_MUTEX_INITIALIZER,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER };
    bq_config *config = NULL;
    int64_t compilers = 0;
    if (asked->dry_run && asked->compile_only)
        return bq_fail(BQ_ERR_INPUT, "give --dry-run or --compile-only, not both");
    BQ_TRY(bq_duration_parse("--budget", asked->budget, &session.budget_s));
    BQ_TRY(bq_cli_integer("--compilers", asked->compilers, 1, MOST_COMPILERS, &compilers));
    int64_t max_plans = 0;
    if (asked->max_plans && strcasecmp(asked->max_plans, "unlimited") != 0)
        BQ_TRY(bq_cli_integer("--max-plans, if not unlimited,", asked->max_plans, 1, INT_MAX,
                              &max_plans));
    if (asked->shard_text)
        BQ_TRY(bq_shard_parse(asked->shard_text, &asked->shard));
    const bq_config_source source = { .path = path,
                                      .plugin = asked->plugin,
                                      .model = &asked->model };
    BQ_TRY(bq_config_read(&source, &config));

    if (!asked->budget)
        session.budget_s = config->budget_s > 0 ? config->budget_s : INFINITY;
    if (asked->max_plans)
        config->max_plans = (int)max_plans;
    bq_config part = bq_shard_config(config, asked->shard);
    bq_add_twins(&part);
    session.config = &part;
    session.compiler_count = (int)compilers;
    session.deadline = session.start + session.budget_s;
    session.cutoff = session.deadline + fmax(1, session.budget_s / 20);
    bq_catch_stop_signals(true); /* a second Ctrl-C kills at once, which loses nothing either */
    bq_status status = BQ_OK;
    if (asked->dry_run)
        bq_dry_run(&part, session.budget_s);
    else if (asked->compile_only)
        status = bq_compile_only(&part, session.compiler_count, session.deadline);
    else
        status = tune(&session, &part, asked);
    bq_session_close(&session);
    free(part.workloads);
    bq_config_free(config);
    return status;
}

int bq_command_run(int argc, char **argv)
{
    request asked = { 0 };
    const bq_option options[] = {
        { "db", 0, "the database to add to (default: NAME.db in the output folder)", "FILE",
          .value = &asked.database },
        { "device", 0, "in place of the config's: auto, gpu, all, cpu, cuda:N or hip:N", "DEVICE",
          .value = &asked.device },
        { "budget", 0, "in place of the config's, such as 90s or 10m", "TIME",
          .value = &asked.budget },
        { "max-plans", 0, "in place of the config's: a problem's most kernels, or unlimited", "N",
          .value = &asked.max_plans },
        { "out", 'o', "the output folder (default: the current one)", "DIR",
          .value = &asked.folder },
        { "compilers", 0, "kernels to compile at once (default: the processors, less one)", "N",
          .value = &asked.compilers },
        { "shard", 0, "tune every Nth problem from the Ith, into NAME.I-of-N.db", "I/N",
          .value = &asked.shard_text },
        { "plugin", 0, "a plug-in to load before the config's", "FILE", .value = &asked.plugin,
          .once = true },
        BQ_MODEL_OPTIONS(asked.model),
        BQ_TUNING_OPTIONS(asked.model),
        { "no-table", 0, "write the database alone", .flag = &asked.no_table },
        { "dry-run", 0, "list the work, and do none", .flag = &asked.dry_run },
        { "compile-only", 0, "compile kernels for the config's `expect`, with no GPU",
          .flag = &asked.compile_only },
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
    int exit_status = bq_cli_exit(run(usage.given[0], &asked));
    return bq_stop_signal ? 128 + bq_stop_signal : exit_status;
}
