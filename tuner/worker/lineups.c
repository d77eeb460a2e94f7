/*
 * Timing a sequence of calls, as a model makes them. Each lineup is one graph, which goes through
 * the calls several times, on the next copies of their weights each time. Where the model has
 * another library's kernel, a stand-in runs, which neither starts early nor lets the next call.
 *
 * Each call keeps its own problem's inputs, and all share the output and the workspace, as they
 * may: no kernel writes before the previous one has ended. Every plan is first checked alone,
 * launched as it will be here, by the code that serves a request about that one problem.
 */
#include <math.h>
#include <string.h>

#include "search/stats.h"
#include "tuner/worker/harness.h"

enum { OTHER_THREADS = 128 }; /* as in its source */

/* Of calls' paces, which include a launch each, so a sample takes about half of this. */
static const double SAMPLE_US = 1000;

static const char other_source[] = "extern \"C\" __global__ void other(unsigned *words)\n"
                                   "{\n"
                                   "    words[blockIdx.x * 128 + threadIdx.x] += 1;\n"
                                   "}\n";

typedef struct entrant {
    bq_runner *runners[BQ_MAX_CALLS];
    void *graph;
    bq_measurement *measurement;
} entrant;

typedef struct contest {
    bq_harness *harness;
    const bq_request *request;
    entrant entrants[BQ_MAX_LINEUPS];
    void *other;
    int turns; /* through the calls, in a graph */
} contest;

static bool is_running(const entrant *lineup)
{
    return lineup->measurement->outcome == BQ_OUTCOME_OK;
}

static size_t other_bytes(const bq_harness *harness)
{
    return (size_t)harness->device->caps.units * OTHER_THREADS * sizeof(unsigned);
}

/* The harness's request is about this call alone. */
static bq_status enter_call(bq_harness *harness, const bq_named_plan *named, bq_runner **runner,
                            bq_measurement *failure)
{
    bq_plan plan;
    bq_packing *packing = NULL;
    BQ_TRY(bq_plan_find(named, &plan));
    bq_watchdog_set(harness->watchdog, BQ_STAGE_SETUP, BQ_SETUP_SECONDS);
    bq_status status = bq_runner_packing(harness, &plan, &packing);
    if (status == BQ_ERR_MEMORY && bq_fixtures_reclaim(harness))
        status = bq_runner_packing(harness, &plan, &packing);
    BQ_TRY(bq_wrap(status, "preparing the inputs"));
    packing->fixture->pinned = true;

    BQ_TRY(bq_runner_get(harness, packing, &plan, runner, failure));
    status = *runner ? bq_qualify(harness, *runner, failure) : BQ_OK;
    return status == BQ_OK ? BQ_OK : bq_runner_failed(harness, status, failure);
}

static bq_status enter_all(contest *self)
{
    static bq_request alone;
    const bq_request *request = self->request;
    alone = *request;
    self->harness->request = &alone;
    for (size_t i = 0; i < request->plan_count; i++) {
        entrant *lineup = &self->entrants[i];
        size_t number = request->plans[i].lineup;
        self->harness->watchdog->plan_index = i;
        for (size_t call = 0; call < request->call_count && is_running(lineup); call++) {
            const bq_named_call *named = &request->calls[call];
            alone.problem = named->problem;
            memcpy(alone.layout, named->layout, sizeof alone.layout);
            alone.method.dependent_launch =
                request->method.dependent_launch || named->dependent[number];
            BQ_TRY(enter_call(self->harness, &named->plans[number], &lineup->runners[call],
                              lineup->measurement));
        }
    }
    return BQ_OK;
}

/* A graph repeats the same copies, so they must come to twice the cache, unless calls are slow. */
static int turns_for(const contest *self, const entrant *lineup)
{
    double pace_us = 0, bytes = 0;
    for (size_t call = 0; call < self->request->call_count; call++) {
        pace_us += lineup->runners[call]->pace_us;
        bytes += (double)lineup->runners[call]->packing->copy_bytes;
    }
    double to_stay_cold = 2 * (double)self->harness->device->caps.cache_bytes / bytes;
    double turns = fmax(SAMPLE_US / pace_us, fmin(to_stay_cold, 10 * SAMPLE_US / pace_us));
    return (int)fmax(2, fmin(ceil(turns), BQ_MAX_COPIES));
}

static void announce(const contest *self, size_t index)
{
    const entrant *lineup = &self->entrants[index];
    const bq_runner *slowest = lineup->runners[0];
    for (size_t call = 1; call < self->request->call_count; call++)
        if (lineup->runners[call]->pace_us > slowest->pace_us)
            slowest = lineup->runners[call];
    self->harness->watchdog->plan_index = index;
    bq_runner_announce(self->harness, slowest, 2 * self->turns * (int)self->request->call_count);
}

static bq_status launch_turn(const contest *self, const entrant *lineup)
{
    bq_harness *harness = self->harness;
    const bq_launch other = { .blocks = { (unsigned)harness->device->caps.units, 1, 1 },
                              .threads = OTHER_THREADS,
                              .arguments = (void *[]){ &harness->output.start } };
    for (size_t call = 0; call < self->request->call_count; call++) {
        if (self->request->calls[call].after_other)
            BQ_TRY(harness->driver->kernel_launch(harness->device, self->other, &other,
                                                  harness->stream));
        bq_args args = bq_runner_args(harness, lineup->runners[call]);
        BQ_TRY(bq_op_run(lineup->runners[call]->op, &args, harness->stream));
    }
    return BQ_OK;
}

/* A graph's first replay also sends it to the device, so that one is not timed. */
static bq_status capture(const contest *self, entrant *lineup)
{
    bq_harness *harness = self->harness;
    for (size_t call = 0; call < self->request->call_count; call++)
        lineup->runners[call]->packing->turn = 0;
    BQ_TRY(harness->driver->capture_begin(harness->device, harness->stream));
    bq_status status = BQ_OK;
    for (int turn = 0; turn < self->turns && status == BQ_OK; turn++)
        status = launch_turn(self, lineup);
    bq_measurement cause = bq_unmeasured(BQ_OUTCOME_OK, bq_last_error());
    bq_status ended =
        harness->driver->capture_end(harness->device, harness->stream, &lineup->graph);
    if (status != BQ_OK)
        return bq_fail(status, "capturing a graph: %s", cause.message);
    BQ_TRY(ended);
    BQ_TRY(harness->driver->graph_launch(harness->device, lineup->graph, harness->stream));
    return harness->driver->synchronize(harness->device, harness->stream);
}

static bq_status sample(const contest *self, const entrant *lineup, double *turn_us)
{
    const bq_harness *harness = self->harness;
    const bq_driver *driver = harness->driver;
    BQ_TRY(driver->event_record(harness->device, harness->start, harness->stream));
    BQ_TRY(driver->graph_launch(harness->device, lineup->graph, harness->stream));
    BQ_TRY(driver->event_record(harness->device, harness->end, harness->stream));
    BQ_TRY(driver->event_elapsed(harness->device, harness->start, harness->end, turn_us));
    *turn_us /= self->turns;
    return BQ_OK;
}

/* A lineup that fails is out of the race; the status is that of the race itself. */
static bq_status excuse(const contest *self, const entrant *lineup, bq_status status)
{
    return status == BQ_OK ? BQ_OK : bq_runner_failed(self->harness, status, lineup->measurement);
}

static bq_status capture_all(contest *self)
{
    for (size_t i = 0; i < self->request->plan_count; i++) {
        entrant *lineup = &self->entrants[i];
        if (!is_running(lineup))
            continue;
        self->turns = self->turns ? self->turns : turns_for(self, lineup);
        announce(self, i);
        BQ_TRY(excuse(self, lineup, capture(self, lineup)));
    }
    return BQ_OK;
}

static bq_status race_round(const contest *self, size_t round)
{
    size_t count = self->request->plan_count;
    size_t turn = self->harness->rounds_raced++;
    self->harness->raced = true;
    for (size_t step = 0; step < count; step++) {
        size_t i = bq_racer_at(turn, step, count);
        const entrant *lineup = &self->entrants[i];
        if (!is_running(lineup))
            continue;
        announce(self, i);
        BQ_TRY(excuse(self, lineup, sample(self, lineup, &lineup->measurement->samples_us[round])));
    }
    return BQ_OK;
}

static bq_status race(contest *self)
{
    bq_harness *harness = self->harness;
    const bq_request *request = self->request;
    if (!harness->driver->capture_begin || !harness->driver->kernel_launch)
        return bq_fail(BQ_ERR_UNSUPPORTED, "this device cannot run a sequence in a graph");
    if (bq_device_kernel(harness->device, "other", other_source, &self->other) != BQ_OK)
        return bq_wrap(BQ_ERR_UNSUPPORTED, "making a stand-in for other libraries' kernels");
    BQ_TRY(bq_region_reserve(harness, &harness->output, other_bytes(harness)));
    BQ_TRY(enter_all(self));
    BQ_TRY(capture_all(self));
    for (size_t round = 0; round < request->rounds; round += !bq_is_throttled(harness))
        BQ_TRY(race_round(self, round));

    for (size_t i = 0; i < request->plan_count; i++) {
        bq_measurement *measurement = self->entrants[i].measurement;
        if (!is_running(&self->entrants[i]))
            continue;
        measurement->sample_count = request->rounds;
        measurement->median_us = bq_median(measurement->samples_us, request->rounds);
        measurement->spread = bq_spread(measurement->samples_us, request->rounds);
        measurement->calls_per_sample = self->turns;
        measurement->vitals = harness->monitor.vitals;
    }
    return BQ_OK;
}

bq_status bq_race_lineups(bq_harness *harness, bq_finding *results)
{
    contest self = { .harness = harness, .request = harness->request };
    for (size_t i = 0; i < self.request->plan_count; i++) {
        results[i].measurement = bq_unmeasured(BQ_OUTCOME_OK, "");
        self.entrants[i].measurement = &results[i].measurement;
    }
    bq_status status = race(&self);
    harness->request = self.request;
    for (size_t i = 0; i < self.request->plan_count; i++)
        if (self.entrants[i].graph)
            harness->driver->graph_destroy(harness->device, self.entrants[i].graph);
    for (bq_fixture *fixture = harness->fixtures; fixture; fixture = fixture->next)
        fixture->pinned = false;
    return status;
}
