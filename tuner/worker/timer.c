/*
 * Timing. A sample is a batch of calls between two events, each call on the next copy of the
 * weights, replayed from a graph unless the method is eager or the device has none.
 *
 * A full timing replays at least 16 calls, in whole turns of the copies, after a rest that lets
 * every plan start from the same power state. Screening and racing shorten the batch to about a
 * millisecond, as long as its weights still overflow the cache. A call that takes longer than that
 * is launched directly: its launch no longer counts.
 *
 * With experts, a batch is whole turns of the same routings for every plan. Only calls that are
 * launched alone for their length all take the first, until they are timed in full.
 */
#include <math.h>
#include <time.h>

#include "search/stats.h"
#include "tuner/base/cli.h"
#include "tuner/worker/harness.h"

enum {
    LEAST_FULL_CALLS = 16,
    LEAST_FULL_SAMPLES = 5,
    LONG_BATCH_BURSTS = 3,
    MOST_FULL_SAMPLES = 2048,
    SCREEN_SAMPLES = 3,
    MOST_THROTTLED = 20, /* readings in a row, after which waiting is given up */
    MOST_HOST_CALLS = 200,
};

static const double BATCH_US = 400, LONG_CALL_US = 1000, SLOW_CALL_US = 20e3;
static const double FULL_US = 60e3, REST_S = 0.1, REST_AFTER_RACE_S = 0.5, COOLING_S = 0.01;
/*
 * A power limit sets in 40 ms or more after a rest, and an H200 then slows by 13%. Whether the
 * median of five longer batches falls before or after that is luck, so those get several bursts.
 */
static const double LONG_BATCH_US = 8e3;
/* What launching one call, or loading a library at its first, can add to its time. */
static const double LAUNCH_US = 50, LOADING_US = 300e3;

/* A GPU that computes in host memory is a simulated one, and most have no power limit. */
static void rest(const bq_harness *harness, double seconds)
{
    if (harness->driver->gpu &&
        (!harness->device->caps.host_memory || harness->monitor.vitals.power_capped))
        nanosleep(&(struct timespec){ .tv_nsec = (long)(seconds * 1e9) }, NULL);
}

/* Readings are spaced so that they take about a fiftieth of the time. */
bool bq_is_throttled(bq_harness *harness)
{
    bq_monitor *monitor = &harness->monitor;
    double began = bq_now();
    if (!harness->driver->sense || began < monitor->due)
        return false;
    if (harness->driver->sense(harness->device, &monitor->vitals) != BQ_OK)
        monitor->vitals = (bq_vitals){ 0 };
    monitor->throttled_run = monitor->vitals.throttled ? monitor->throttled_run + 1 : 0;
    if (monitor->throttled_run && monitor->throttled_run <= MOST_THROTTLED) {
        rest(harness, COOLING_S);
        return true;
    }
    double cost = bq_now() - began;
    monitor->due = cost < 20e-6 ? 0 : began + cost + fmin(50 * cost, 0.25);
    return false;
}

void bq_monitor_start(bq_harness *harness)
{
    if (harness->driver->sense) /* the first reading may be slow */
        harness->driver->sense(harness->device, &harness->monitor.vitals);
}

static bq_status stop_clock(bq_harness *harness, double *time_us)
{
    BQ_TRY(harness->driver->event_record(harness->device, harness->end, harness->stream));
    return harness->driver->event_elapsed(harness->device, harness->start, harness->end, time_us);
}

bq_status bq_time_call(bq_harness *harness, const bq_runner *runner, const bq_args *args,
                       double *time_us)
{
    bq_runner_announce(harness, runner, 1);
    BQ_TRY(harness->driver->event_record(harness->device, harness->start, harness->stream));
    BQ_TRY(bq_op_run(runner->op, args, harness->stream));
    return stop_clock(harness, time_us);
}

typedef struct batch {
    bq_runner *runner;
    int calls;
    bool in_graph;
    int routings; /* that its calls take in turn; with 0, they go on from the batch before */
} batch;

static batch one_call(bq_runner *runner)
{
    return (batch){ runner, 1, false, 1 };
}

/* Routings that reach every expert differ little, so a short batch does with two of them. */
static int routings_for(const bq_harness *harness, const bq_packing *packing)
{
    if (!packing->fixture->draws)
        return 1;
    return packing->reached > 0.99 && harness->request->kind != BQ_REQUEST_TIME ? 2 : BQ_DRAWS;
}

/* A graph repeats the same copies, so what it reads of them, with x and y, must come to twice the
 * cache. */
static double calls_to_stay_cold(const bq_harness *harness, const bq_runner *runner)
{
    const bq_packing *packing = runner->packing;
    const bq_fixture *fixture = packing->fixture;
    double others =
        (double)runner->tokens *
        (double)bq_row_bytes(&fixture->problem, fixture->sizes.outputs + fixture->sizes.inputs);
    double needed = 2 * (double)harness->device->caps.cache_bytes - others;
    double read = packing->reached * (double)packing->copy_bytes;
    return fmin(packing->copy_count, fmax(2, ceil(needed / read)));
}

static batch batch_for(const bq_harness *harness, bq_runner *runner)
{
    double copies = runner->packing->copy_count;
    double whole = ceil(LEAST_FULL_CALLS / copies) * copies;
    bool graphs = harness->driver->capture_begin && !harness->request->method.eager;
    bool full = harness->request->kind == BQ_REQUEST_TIME;
    int routings = routings_for(harness, runner->packing);
    if (full && harness->driver->gpu && runner->pace_us < SLOW_CALL_US)
        return (batch){ runner, (int)whole, graphs, routings };
    if (runner->pace_us >= LONG_CALL_US)
        return full ? (batch){ runner, 1, false, 0 } : one_call(runner);
    double calls = exp2(ceil(log2(BATCH_US / runner->pace_us)));
    if (graphs)
        calls = calls > copies ? ceil(calls / copies) * copies
                               : fmax(calls, calls_to_stay_cold(harness, runner));
    calls = ceil(fmax(1, fmin(calls, whole)) / routings) * routings;
    return (batch){ runner, (int)calls, graphs, routings };
}

static bq_status launch_calls(bq_harness *harness, const batch *work)
{
    for (int i = 0; i < work->calls; i++) {
        if (work->routings)
            work->runner->calls = (unsigned)(i % work->routings);
        bq_args args = bq_runner_args(harness, work->runner);
        BQ_TRY(bq_op_run(work->runner->op, &args, harness->stream));
    }
    return BQ_OK;
}

static bq_status launch_batch(bq_harness *harness, const batch *work)
{
    return work->in_graph ? harness->driver->graph_launch(harness->device, work->runner->graph,
                                                          harness->stream)
                          : launch_calls(harness, work);
}

static bool needs_capture(const bq_harness *harness, const batch *work)
{
    const bq_runner *runner = work->runner;
    return work->in_graph && !(runner->graph && runner->graph_calls == work->calls &&
                               runner->graph_routings == work->routings &&
                               runner->graph_generation == harness->generation);
}

static bq_status capture(bq_harness *harness, const batch *work)
{
    bq_runner *runner = work->runner;
    if (runner->graph)
        harness->driver->graph_destroy(harness->device, runner->graph);
    runner->graph = NULL;
    runner->graph_calls = 0;
    runner->packing->turn = 0; /* in step with the graphs that it will be raced against */
    BQ_TRY(harness->driver->capture_begin(harness->device, harness->stream));
    bq_status status = launch_calls(harness, work);
    bq_measurement cause = bq_unmeasured(BQ_OUTCOME_OK, bq_last_error());
    bq_status ended =
        harness->driver->capture_end(harness->device, harness->stream, &runner->graph);
    if (status != BQ_OK)
        return bq_fail(status, "capturing a graph: %s", cause.message);
    BQ_TRY(ended);
    runner->graph_calls = work->calls;
    runner->graph_routings = work->routings;
    runner->graph_generation = harness->generation;
    return BQ_OK;
}

/* A graph's first replay also sends it to the device, so that one is not timed. */
static bq_status warm_up(bq_harness *harness, const batch *work, double rest_s)
{
    bq_runner_announce(harness, work->runner, work->calls);
    if (needs_capture(harness, work))
        BQ_TRY(capture(harness, work));
    if (rest_s > 0) {
        BQ_TRY(harness->driver->synchronize(harness->device, harness->stream));
        rest(harness, rest_s);
        bq_runner_announce(harness, work->runner, work->calls);
    }
    return work->in_graph || work->calls > 1 ? launch_batch(harness, work) : BQ_OK;
}

static bq_status sample(bq_harness *harness, const batch *work, double *call_us)
{
    bq_runner_announce(harness, work->runner, 2 * work->calls);
    BQ_TRY(harness->driver->event_record(harness->device, harness->start, harness->stream));
    BQ_TRY(launch_batch(harness, work));
    BQ_TRY(stop_clock(harness, call_us));
    *call_us /= work->calls;
    return BQ_OK;
}

static bq_status unthrottled_sample(bq_harness *harness, const batch *work, double *call_us,
                                    int *dropped)
{
    for (;; ++*dropped) {
        BQ_TRY(sample(harness, work, call_us));
        if (!bq_is_throttled(harness))
            return BQ_OK;
    }
}

/* The check's call may have loaded a library, so a second one sets the pace. */
static bq_status find_pace(bq_harness *harness, bq_runner *runner, int *dropped)
{
    batch work = one_call(runner);
    BQ_TRY(unthrottled_sample(harness, &work, &runner->pace_us, dropped));
    runner->paced = true;
    return BQ_OK;
}

static void summarise(const bq_harness *harness, const batch *work, const double *samples,
                      size_t count, bq_measurement *measurement)
{
    measurement->rel_error = work->runner->rel_error;
    measurement->workspace_bytes = work->runner->workspace_bytes;
    measurement->median_us = bq_median(samples, count);
    measurement->spread = bq_spread(samples, count);
    measurement->calls_per_sample = work->calls;
    measurement->vitals = harness->monitor.vitals;
    measurement->sample_count = count < BQ_MAX_SAMPLES ? count : BQ_MAX_SAMPLES;
    for (size_t i = 0; i < measurement->sample_count; i++)
        measurement->samples_us[i] = samples[i * count / measurement->sample_count];
}

static bq_status screen(bq_harness *harness, bq_runner *runner, bq_measurement *measurement)
{
    double to_beat_us = harness->request->to_beat_us;
    batch work = one_call(runner);
    if (runner->pace_us > 4 * to_beat_us + LOADING_US) {
        summarise(harness, &work, &runner->pace_us, 1, measurement);
        return BQ_OK;
    }
    BQ_TRY(bq_recheck_begin(harness, runner));
    double samples[SCREEN_SAMPLES] = { runner->pace_us };
    size_t count = 0;
    if (!runner->paced) {
        BQ_TRY(find_pace(harness, runner, &measurement->dropped));
        samples[0] = runner->pace_us;
        count = runner->pace_us >= LONG_CALL_US || runner->pace_us > 3 * to_beat_us + 2 * LAUNCH_US;
    }
    if (!count) {
        work = batch_for(harness, runner);
        BQ_TRY(warm_up(harness, &work, 0));
    }
    size_t wanted = runner->pace_us >= LONG_CALL_US ? 2 : SCREEN_SAMPLES;
    /* On the CPU one sample in several is disturbed, so there it takes more to give up. */
    double hopeless_us = (harness->driver->gpu ? 1.3 : 3) * to_beat_us;
    for (; count < wanted && !(count && samples[0] > hopeless_us); count++)
        BQ_TRY(unthrottled_sample(harness, &work, &samples[count], &measurement->dropped));
    summarise(harness, &work, samples, count, measurement);
    return bq_recheck_end(harness, runner, measurement);
}

static int bursts_for(double batch_us, int calls)
{
    return calls > 1 && batch_us > LONG_BATCH_US ? LONG_BATCH_BURSTS : 1;
}

static bq_status add_burst(bq_harness *harness, const batch *work, double *samples, size_t *count,
                           int *dropped)
{
    BQ_TRY(warm_up(harness, work, harness->raced ? REST_AFTER_RACE_S : REST_S));
    harness->raced = false;
    double began = bq_now();
    double busy_us = 0;
    for (size_t taken = 0;
         taken < LEAST_FULL_SAMPLES ||
         (taken < MOST_FULL_SAMPLES && fmax(busy_us, 1e6 * (bq_now() - began)) < FULL_US);
         taken++) {
        BQ_TRY(unthrottled_sample(harness, work, &samples[*count], dropped));
        busy_us += samples[(*count)++] * work->calls;
    }
    return BQ_OK;
}

static bq_status time_in_full(bq_harness *harness, bq_runner *runner, bq_measurement *measurement)
{
    static double samples[LONG_BATCH_BURSTS * MOST_FULL_SAMPLES];
    if (!runner->paced)
        BQ_TRY(find_pace(harness, runner, &measurement->dropped));
    batch work = batch_for(harness, runner);
    BQ_TRY(bq_recheck_begin(harness, runner));
    size_t count = 0;
    int bursts = harness->driver->gpu ? bursts_for(work.calls * runner->pace_us, work.calls) : 1;
    for (int i = 0; i < bursts; i++)
        BQ_TRY(add_burst(harness, &work, samples, &count, &measurement->dropped));
    summarise(harness, &work, samples, count, measurement);
    return bq_recheck_end(harness, runner, measurement);
}

/* Whole turns of the copies make a batch half as long again, and one more batch is not timed. */
double bq_worker_time_s(double call_us, bool after_race)
{
    int calls = call_us < SLOW_CALL_US ? 3 * LEAST_FULL_CALLS / 2 : 1;
    double batch_us = calls * call_us;
    double burst_s = REST_S + 1e-6 * (batch_us + fmax(FULL_US, LEAST_FULL_SAMPLES * batch_us));
    return (after_race ? REST_AFTER_RACE_S - REST_S : 0) + bursts_for(batch_us, calls) * burst_s;
}

/* Few enough calls that the stream's queue never fills. */
static bq_status time_on_host(bq_harness *harness, bq_runner *runner, double *host_us)
{
    double times[MOST_HOST_CALLS];
    int calls = (int)fmax(3, fmin(MOST_HOST_CALLS, SLOW_CALL_US / runner->pace_us));
    bq_runner_announce(harness, runner, calls);
    for (int i = 0; i < calls; i++) {
        bq_args args = bq_runner_args(harness, runner);
        double began = bq_now();
        BQ_TRY(bq_op_run(runner->op, &args, harness->stream));
        times[i] = 1e6 * (bq_now() - began);
    }
    *host_us = bq_median(times, (size_t)calls);
    return harness->driver->synchronize(harness->device, harness->stream);
}

static bq_status describe(const bq_harness *harness, bq_runner *runner, bq_dispatch *dispatch)
{
    bq_args args = bq_runner_args(harness, runner);
    bq_choice choice = { .size = sizeof choice };
    BQ_TRY(bq_op_explain(runner->op, &args, &choice));
    dispatch->quantization_error = runner->packing->fixture->quantized.error;
    dispatch->source = choice.source;
    dispatch->strategy = choice.strategy;
    dispatch->quantized = choice.quantized;
    snprintf(dispatch->family, sizeof dispatch->family, "%s", choice.family);
    snprintf(dispatch->layout, sizeof dispatch->layout, "%s", choice.layout);
    snprintf(dispatch->params, sizeof dispatch->params, "%s", choice.params);
    snprintf(dispatch->reason, sizeof dispatch->reason, "%s", choice.reason);
    return BQ_OK;
}

static bq_status time_alone(bq_harness *harness, bq_runner *runner, bq_finding *result)
{
    if (harness->request->kind == BQ_REQUEST_SCREEN)
        return screen(harness, runner, &result->measurement);
    BQ_TRY(describe(harness, runner, &result->dispatch));
    BQ_TRY(time_in_full(harness, runner, &result->measurement));
    bool on_host = harness->request->host_time && result->measurement.outcome == BQ_OUTCOME_OK;
    return on_host ? time_on_host(harness, runner, &result->dispatch.host_us) : BQ_OK;
}

/* A plan's second call must repeat its first, before it can spoil the inputs of another. */
bq_status bq_qualify(bq_harness *harness, bq_runner *runner, bq_measurement *measurement)
{
    if (!runner->paced) {
        BQ_TRY(bq_recheck_begin(harness, runner));
        BQ_TRY(find_pace(harness, runner, &measurement->dropped));
        BQ_TRY(bq_recheck_end(harness, runner, measurement));
        runner->paced = measurement->outcome == BQ_OUTCOME_OK;
    }
    return bq_runner_doubt(harness, runner->packing, measurement);
}

static bq_status qualify(bq_harness *harness, batch *work, bq_measurement *measurement)
{
    BQ_TRY(bq_qualify(harness, work->runner, measurement));
    *work = work->runner->paced ? batch_for(harness, work->runner) : (batch){ 0 };
    return BQ_OK;
}

/* Close rivals get equal batches, so that a batch's own launch costs them the same. */
static bq_status enter_race(bq_harness *harness, batch *work, const batch *longest)
{
    if (work->in_graph == longest->in_graph && 2 * work->calls >= longest->calls)
        *work = (batch){ work->runner, longest->calls, longest->in_graph, longest->routings };
    if (!needs_capture(harness, work))
        return BQ_OK;
    BQ_TRY(warm_up(harness, work, 0));
    return harness->driver->synchronize(harness->device, harness->stream);
}

/* A plan that fails is out of the race; the status is that of the race itself. */
static bq_status excuse(bq_harness *harness, bq_status status, batch *work, bq_finding *result)
{
    if (status == BQ_OK)
        return BQ_OK;
    *work = (batch){ 0 };
    return bq_runner_failed(harness, status, &result->measurement);
}

static bq_status race_round(bq_harness *harness, batch *batches, size_t round, bq_finding *results)
{
    size_t count = harness->request->plan_count;
    size_t turn = harness->rounds_raced++;
    harness->raced = true;
    for (size_t step = 0; step < count; step++) {
        size_t i = bq_racer_at(turn, step, count);
        harness->watchdog->plan_index = i;
        if (batches[i].runner)
            BQ_TRY(excuse(harness,
                          sample(harness, &batches[i], &results[i].measurement.samples_us[round]),
                          &batches[i], &results[i]));
    }
    return BQ_OK;
}

static bq_status line_up(bq_harness *harness, batch *batches, bq_finding *results)
{
    batch longest = { 0 };
    for (size_t i = 0; i < harness->request->plan_count; i++)
        if (batches[i].calls > longest.calls)
            longest = batches[i];
    for (size_t i = 0; i < harness->request->plan_count; i++) {
        harness->watchdog->plan_index = i;
        if (batches[i].runner)
            BQ_TRY(excuse(harness, enter_race(harness, &batches[i], &longest), &batches[i],
                          &results[i]));
    }
    return BQ_OK;
}

static bq_status race(bq_harness *harness, batch *batches, bq_finding *results)
{
    const bq_request *request = harness->request;
    BQ_TRY(line_up(harness, batches, results));
    int dropped = 0;
    for (size_t round = 0; round < request->rounds;) {
        BQ_TRY(race_round(harness, batches, round, results));
        if (bq_is_throttled(harness))
            dropped++;
        else
            round++;
    }
    for (size_t i = 0; i < request->plan_count; i++) {
        bq_measurement *measurement = &results[i].measurement;
        measurement->dropped += dropped;
        if (batches[i].runner)
            summarise(harness, &batches[i], measurement->samples_us, request->rounds, measurement);
    }
    return BQ_OK;
}

static bq_status find_plans(bq_harness *harness, bq_plan *plans, bq_packing **packings)
{
    for (size_t i = 0; i < harness->request->plan_count; i++) {
        BQ_TRY(bq_plan_find(&harness->request->plans[i], &plans[i]));
        if (i && !harness->request->problem.quantize_auto)
            packings[i] = packings[0];
        else
            BQ_TRY(bq_runner_packing(harness, &plans[i], &packings[i]));
    }
    return BQ_OK;
}

bq_status bq_measure(bq_harness *harness, bq_finding *results)
{
    const bq_request *request = harness->request;
    bq_plan plans[BQ_MAX_RACED];
    bq_packing *packings[BQ_MAX_RACED] = { 0 };
    bq_status status = find_plans(harness, plans, packings);
    if (status == BQ_ERR_MEMORY && bq_fixtures_reclaim(harness))
        status = find_plans(harness, plans, packings);
    BQ_TRY(bq_wrap(status, "preparing the inputs"));

    batch batches[BQ_MAX_RACED] = { 0 };
    for (size_t i = 0; i < request->plan_count; i++) {
        harness->watchdog->plan_index = i;
        results[i].dispatch.host_us = NAN;
        BQ_TRY(bq_runner_get(harness, packings[i], &plans[i], &batches[i].runner,
                             &results[i].measurement));
        if (request->kind == BQ_REQUEST_RACE && batches[i].runner)
            BQ_TRY(excuse(harness, qualify(harness, &batches[i], &results[i].measurement),
                          &batches[i], &results[i]));
    }
    if (request->kind == BQ_REQUEST_RACE)
        return request->rounds ? race(harness, batches, results) : BQ_OK;
    if (!batches[0].runner)
        return BQ_OK;
    BQ_TRY(excuse(harness, time_alone(harness, batches[0].runner, results), batches, results));
    return bq_runner_doubt(harness, packings[0], &results->measurement);
}
