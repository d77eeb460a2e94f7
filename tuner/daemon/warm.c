/*
 * A station's worker. Only a process that has the device open can ask who else has, so the worker
 * asks. While the device is in use it is stopped between looks: it would hold memory that the other
 * process may need, and two daemons would wait for each other for ever.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/daemon/daemon.h"
#include "tuner/store/store.h"

static const double FIRST_PAUSE_S = 0.1, LONGEST_PAUSE_S = 15;

bq_status bq_station_has_table(const bq_station *station, bq_method method)
{
    const bq_db_device model = bq_device_for_db(&station->found.caps);
    const bq_db_selection selection = { .model = &model, .timing = bq_method_name(method) };
    bq_db *db = NULL;
    bq_db_table table = { 0 };
    bq_status status = bq_reader_borrow(station->daemon, &db);
    if (status == BQ_OK)
        status = bq_from_db(bq_db_table_read(db, &selection, &table));
    if (status == BQ_OK && table.entry_count == 0)
        status = bq_fail(BQ_ERR_MISS, "the table is stale");
    bq_db_table_free(&table);
    bq_reader_give_back(station->daemon, db);
    return status;
}

void bq_station_cool_down(bq_station *station)
{
    bq_pool_destroy(station->warm.pool);
    bq_worker_stop(station->warm.worker);
    free((void *)station->warm.options.excluded);
    station->warm = (bq_warm){ 0 };
    station->is_warm = false;
}

/* Families' names are constants, and so compare by address. */
static bool suits(const bq_station *station, const bq_worker_options *wanted)
{
    const bq_worker_options *has = &station->warm.options;
    bool same = station->warm.tunings == station->daemon->tunings &&
                bq_method_name(has->method) == bq_method_name(wanted->method) &&
                has->timeout_s == wanted->timeout_s && has->database == wanted->database &&
                has->excluded_count == wanted->excluded_count;
    for (size_t i = 0; same && i < has->excluded_count; i++)
        same = has->excluded[i] == wanted->excluded[i];
    return same;
}

static bq_status start_worker(bq_station *station, const bq_worker_options *wanted)
{
    bq_warm *warm = &station->warm;
    const char **excluded = BQ_NEW(const char *, wanted->excluded_count);
    for (size_t i = 0; i < wanted->excluded_count; i++)
        excluded[i] = wanted->excluded[i];
    warm->tunings = station->daemon->tunings;
    warm->options = *wanted;
    warm->options.excluded = excluded;
    warm->options.device = station->found.device;
    warm->options.plugins = &station->daemon->settings.plugin;
    warm->options.plugin_count = station->daemon->settings.plugin != NULL;
    warm->options.abandon = bq_station_abandons;
    warm->options.context = station;
    BQ_TRY(bq_worker_start(&warm->options, &warm->worker));
    station->is_warm = true;
    return bq_pool_create(&warm->options, bq_worker_caps(warm->worker), 0, &warm->pool);
}

static bq_status look(bq_station *station, const bq_worker_options *wanted, bool *in_use)
{
    if (!station->warm.worker || (wanted && !suits(station, wanted))) {
        bq_station_cool_down(station);
        BQ_TRY(start_worker(station, wanted ? wanted : &(bq_worker_options){ 0 }));
    }
    bq_vitals vitals;
    BQ_TRY(bq_worker_sense(station->warm.worker, &vitals));
    *in_use = vitals.other_processes > 0 && !station->daemon->settings.share;
    return BQ_OK;
}

static bq_status await_device(bq_station *station, const bq_worker_options *wanted)
{
    for (int looks = 0; !bq_station_abandons(station); looks++) {
        bool in_use = false;
        BQ_TRY(look(station, wanted, &in_use));
        if (in_use != atomic_exchange(&station->waiting, in_use))
            BQ_TRY(bq_queue_move(station, in_use ? "waiting" : "running"));
        if (!in_use)
            return BQ_OK;
        bq_station_cool_down(station);
        bq_queue_pause(station, fmin(ldexp(FIRST_PAUSE_S, looks), LONGEST_PAUSE_S));
    }
    return bq_fail(BQ_ERR_IO, "interrupted");
}

bq_status bq_station_warm_up(bq_station *station, const bq_worker_options *wanted)
{
    bq_status status = await_device(station, wanted);
    station->waiting = false;
    return status;
}
