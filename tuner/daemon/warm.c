/*
 * An executor's worker. Only a process that has the device open can ask who else has, so the worker
 * asks. While the device is in use it is stopped between looks: it would hold memory that the other
 * process may need, and two daemons would wait for each other for ever.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/base/memory.h"
#include "tuner/daemon/daemon.h"
#include "tuner/store/store.h"

static const double FIRST_PAUSE_S = 0.1, LONGEST_PAUSE_S = 15;

bq_status bq_executor_has_table(const bq_executor *executor, bq_method method)
{
    const bq_db_device kind = bq_device_for_db(&executor->found.caps);
    const bq_db_selection selection = { .kind = &kind, .timing = bq_method_name(method) };
    bq_db *db = NULL;
    bq_db_table table = { 0 };
    bq_status status = bq_reader_borrow(executor->daemon, &db);
    if (status == BQ_OK)
        status = bq_from_db(bq_db_table_read(db, &selection, &table));
    if (status == BQ_OK && table.entry_count == 0)
        status = bq_fail(BQ_ERR_MISS, "the table is stale");
    bq_db_table_free(&table);
    bq_reader_give_back(executor->daemon, db);
    return status;
}

void bq_executor_cool_down(bq_executor *executor)
{
    bq_compilers_destroy(executor->warm.pool);
    bq_worker_stop(executor->warm.worker);
    free((void *)executor->warm.options.excluded);
    executor->warm = (bq_warm){ 0 };
    executor->is_warm = false;
}

/* Families' names are constants, and so compare by address. */
static bool suits(const bq_executor *executor, const bq_worker_options *wanted)
{
    const bq_worker_options *has = &executor->warm.options;
    bool same = executor->warm.tunings == executor->daemon->tunings &&
                bq_method_name(has->method) == bq_method_name(wanted->method) &&
                has->timeout_s == wanted->timeout_s && has->database == wanted->database &&
                has->excluded_count == wanted->excluded_count;
    for (size_t i = 0; same && i < has->excluded_count; i++)
        same = has->excluded[i] == wanted->excluded[i];
    return same;
}

static bq_status start_worker(bq_executor *executor, const bq_worker_options *wanted)
{
    bq_warm *warm = &executor->warm;
    const char **excluded = BQ_NEW(const char *, wanted->excluded_count);
    for (size_t i = 0; i < wanted->excluded_count; i++)
        excluded[i] = wanted->excluded[i];
    warm->tunings = executor->daemon->tunings;
    warm->options = *wanted;
    warm->options.excluded = excluded;
    warm->options.device = executor->found.device;
    warm->options.plugins = &executor->daemon->settings.plugin;
    warm->options.plugin_count = executor->daemon->settings.plugin != NULL;
    warm->options.abandon = bq_executor_abandons;
    warm->options.context = executor;
    BQ_TRY(bq_worker_start(&warm->options, &warm->worker));
    executor->is_warm = true;
    return bq_compilers_create(&warm->options, bq_worker_caps(warm->worker), 0, &warm->pool);
}

static bq_status look(bq_executor *executor, const bq_worker_options *wanted, bool *in_use)
{
    if (!executor->warm.worker || (wanted && !suits(executor, wanted))) {
        bq_executor_cool_down(executor);
        BQ_TRY(start_worker(executor, wanted ? wanted : &(bq_worker_options){ 0 }));
    }
    bq_vitals vitals;
    BQ_TRY(bq_worker_sense(executor->warm.worker, &vitals));
    *in_use = vitals.other_processes > 0 && !executor->daemon->settings.share;
    return BQ_OK;
}

static bq_status await_device(bq_executor *executor, const bq_worker_options *wanted)
{
    for (int looks = 0; !bq_executor_abandons(executor); looks++) {
        bool in_use = false;
        BQ_TRY(look(executor, wanted, &in_use));
        if (in_use != atomic_exchange(&executor->waiting, in_use))
            BQ_TRY(bq_queue_move(executor, in_use ? "waiting" : "running"));
        if (!in_use)
            return BQ_OK;
        bq_executor_cool_down(executor);
        bq_queue_pause(executor, fmin(ldexp(FIRST_PAUSE_S, looks), LONGEST_PAUSE_S));
    }
    return bq_fail(BQ_ERR_IO, "interrupted");
}

bq_status bq_executor_warm_up(bq_executor *executor, const bq_worker_options *wanted)
{
    bq_status status = await_device(executor, wanted);
    executor->waiting = false;
    return status;
}
