/* Opening and closing a session: its devices, its database and its tasks. */
#include "tuner/run/run.h"
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tuner/run/learn.h"

bq_worker_options bq_worker_options_of(const bq_config *config)
{
    return (bq_worker_options){
        .plugins = (const char *const *)config->plugins,
        .plugin_count = config->plugin_count,
        .method = config->timing,
        .timeout_s = config->trial_timeout_s,
    };
}

static void add_thread(bq_session *session, const char *device)
{
    bq_thread thread = { .session = session };
    (void)snprintf(thread.device, sizeof thread.device, "%s", device);
    for (char *letter = thread.device; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    BQ_APPEND(session->threads, session->thread_count, thread);
}

static bool is_same_kind(const bq_caps *a, const bq_caps *b)
{
    return strcmp(a->backend, b->backend) == 0 && strcmp(a->name, b->name) == 0 &&
           a->units == b->units && strcmp(a->driver, b->driver) == 0;
}

/* A table is for one kind of device, so `all` means all that are like the first. */
static bq_status add_identical_gpus(bq_session *session)
{
    bq_worker_options options = bq_worker_options_of(session->config);
    bq_found_device *found = NULL;
    size_t count = 0;
    BQ_TRY(bq_worker_survey(&options, &found, &count));
    const bq_found_device *first = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!found[i].gpu || !found[i].usable)
            continue;
        first = first ? first : &found[i];
        if (is_same_kind(&first->caps, &found[i].caps))
            add_thread(session, found[i].device);
        else
            bq_cli_warn("leaving out %s (%s), which is not like %s; tune it with --device %s",
                        found[i].device, found[i].caps.name, first->device, found[i].device);
    }
    if (!first)
        add_thread(session, "gpu"); /* which fails, and says why */
    free(found);
    return BQ_OK;
}

static bool should_abandon(void *context)
{
    const bq_thread *thread = context;
    return thread->started ? !bq_thread_going(thread, INFINITY) : bq_stop_signal != 0;
}

static bq_status start_workers(bq_session *session)
{
    for (bq_thread *thread = session->threads; thread < session->threads + session->thread_count;
         thread++) {
        thread->options = bq_worker_options_of(session->config);
        thread->options.device = thread->device;
        thread->options.abandon = should_abandon;
        thread->options.context = thread;
        bq_status status = bq_worker_start(&thread->options, &thread->worker);
        if (status == BQ_ERR_NO_DEVICE) {
            (void)snprintf(thread->message, sizeof thread->message, "%s", bq_last_error());
            return bq_fail(status,
                           "%s\nTo tune on this machine's CPU instead, add --device cpu. "
                           "`bqtune devices` lists what there is.",
                           thread->message);
        }
        BQ_TRY(status);
        thread->started = true;
    }
    return BQ_OK;
}

/* Emulation runs the weight-only kernels, and keeps their layout. Some native ones read it too. */
static bool is_emulated(const bq_session *session, const bq_problem *problem)
{
    const bq_layout *usual = bq_usual_layout(session->offline);
    bq_problem either = *problem;
    either.quantize_auto = true;
    either.scaling = BQ_SCALING_DYNAMIC;
    return problem->quantize_activations && !problem->quantize_auto &&
           bq_layout_for(&session->caps, problem) == usual &&
           !bq_layout_serves_both(usual, &session->caps, &either);
}

/* Once for each operation and format. */
static void warn_of_emulation(const bq_session *session)
{
    const bq_config *config = session->config;
    uint64_t told = 0;
    for (size_t i = 0; i < config->workload_count; i++) {
        const bq_problem *problem = &config->workloads[i].problem;
        if (config->workloads[i].if_native || !is_emulated(session, problem))
            continue;
        uint64_t kind = UINT64_C(1) << ((problem->op * 8 + problem->format) % 64);
        if (!(told & kind))
            bq_cli_warn(
                "%s lacks a native kernel for %s %s with quantized %s activations; "
                "emulation gives the same answers, and is slower than leaving them unquantized",
                session->caps.name, bq_operation_name((int)problem->op),
                bq_format_name((int)problem->format), bq_dtype_name((int)problem->activation));
        told |= kind;
    }
}

bq_status bq_session_open_devices(bq_session *session, const char *device)
{
    if (strlen(device) >= sizeof session->threads->device)
        return bq_fail(BQ_ERR_INPUT, "there is no device \"%s\"", device);
    if (strcasecmp(device, "all") == 0)
        BQ_TRY(add_identical_gpus(session));
    else
        add_thread(session, device);
    BQ_TRY(start_workers(session));

    const bq_worker *worker = session->threads[0].worker;
    session->caps = *bq_worker_caps(worker);
    for (size_t i = 0; bq_family_at(i); i++) {
        const bq_family *family = bq_family_at(i);
        if (strcmp(family->backend, session->caps.backend) == 0 &&
            bq_worker_library(worker, family))
            BQ_APPEND(session->families, session->family_count, family);
    }
    const char *expect = session->config->expect;
    if (expect && strcasecmp(expect, session->caps.target) != 0)
        bq_cli_warn(
            "the config expects %s, but %s is %s; the results are recorded under that device",
            expect, session->caps.name, session->caps.target);

    BQ_TRY(bq_context_create_offline(&session->caps, &session->offline));
    bq_learning_start(session);
    warn_of_emulation(session);
    return bq_compilers_create(&session->threads[0].options, &session->caps,
                               session->compiler_count, &session->pool);
}

static bq_status begin_run(bq_session *session, bq_db *db)
{
    bq_db_family *families = BQ_NEW(bq_db_family, session->family_count);
    for (size_t i = 0; i < session->family_count; i++) {
        const bq_family *family = session->families[i];
        const char *library = bq_worker_library(session->threads[0].worker, family);
        families[i] = (bq_db_family){ family->name, bq_strategy_name((int)family->strategy),
                                      family->code ? family->code : "", library[0] ? library : NULL,
                                      bq_family_is_native(family) };
    }
    const bq_config *config = session->config;
    bq_db_run_info info = { .name = config->name,
                            .version = bq_version(),
                            .config_text = config->text,
                            .device = bq_device_for_db(&session->caps),
                            .driver = session->caps.driver,
                            .compiler = session->caps.compiler,
                            .timing = bq_method_name(config->timing),
                            .families = families,
                            .family_count = session->family_count };
    bq_status status = bq_from_db(bq_db_run_begin(db, &info, &session->run));
    free(families);
    return status;
}

static int64_t digest_work(uint64_t config, const bq_workload *workload)
{
    size_t bytes = workload->token_count * sizeof *workload->tokens;
    return (int64_t)(bq_mix_bytes(config + workload->token_range, workload->tokens, bytes) | 1);
}

static bq_status add_tasks(bq_session *session)
{
    session->task_count = session->config->workload_count;
    session->tasks = BQ_NEW(bq_task, session->task_count);
    uint64_t config = bq_mix_text((uint64_t)session->config->max_plans, session->config->text);
    for (size_t i = 0; i < session->task_count; i++) {
        bq_task *task = &session->tasks[i];
        task->workload = &session->config->workloads[i];
        task->work = digest_work(config, task->workload);
        char json[BQ_JSON_BYTES];
        bq_db_problem described;
        BQ_TRY(bq_problem_for_db(&task->workload->problem, json, &described));
        BQ_TRY(bq_workload_to_json(task->workload, json));
        BQ_TRY(bq_from_db(bq_db_problem_id(session->database, &described, &task->problem_id)));
        BQ_TRY(bq_from_db(bq_db_progress_read(&session->run, task->problem_id, &task->stored)));
    }
    return bq_record_layers(session);
}

bq_status bq_session_open_database(bq_session *session, const char *path, bq_db_mode mode)
{
    BQ_TRY(bq_from_db(bq_db_open(path, mode, &session->database)));
    /* Another run holds the lock for milliseconds. A longer wait must not break the budget. */
    bq_db_set_patience(session->database, (int)(1000 * fmin(fmax(session->budget_s / 10, 2), 10)));
    BQ_TRY(begin_run(session, session->database));
    if (session->run.stale_trials > 0)
        bq_cli_warn("a driver, compiler, library or kernel has changed, so %lld stored trials are "
                    "now stale; they are kept, and will be timed again",
                    (long long)session->run.stale_trials);
    BQ_TRY(bq_from_db(bq_db_batch_begin(session->database)));
    return bq_end_batch(session->database, add_tasks(session));
}

void bq_session_close(bq_session *session)
{
    bq_compilers_destroy(session->pool);
    for (size_t i = 0; i < session->thread_count; i++)
        bq_worker_stop(session->threads[i].worker);
    for (size_t i = 0; i < session->task_count; i++) {
        for (size_t j = 0; j < session->tasks[i].study_count; j++)
            bq_study_destroy(session->tasks[i].studies[j]);
        free(session->tasks[i].studies);
    }
    bq_learning_free(session->learning);
    bq_db_close(session->database);
    bq_context_destroy(session->offline);
    bq_earlier_free(&session->earlier);
    free(session->tasks);
    free(session->families);
    free(session->threads);
}
