/*
 * Timing one cell. Every figure is a full timing of its own, never the least of several: a rival's
 * shortlist is only screened to choose a plan.
 *
 * No plan is timed twice. A rival that is the dispatched plan takes its figure, and formats share
 * what does not depend on the format: the resident time, and the GEMM that follows a decode.
 */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/bench/bench.h"
#include "tuner/problem/label.h"
#include "tuner/store/store.h"

static void complain(bq_bench *bench, const bq_bench_cell *cell, const char *plan,
                     const bq_measurement *measurement)
{
    if (measurement->outcome == BQ_OUTCOME_OK || measurement->outcome == BQ_OUTCOME_ABANDONED)
        return;
    char label[BQ_LABEL_BYTES];
    bench->failures++;
    bq_cli_warn_to(bench->log, "%s, %" PRId64 " tokens, the %s plan: %s: %s",
                   bq_problem_label(&cell->workload->problem, label), cell->tokens, plan,
                   bq_outcome_name(measurement->outcome), measurement->message);
}

/* A problem that the device cannot hold leaves the others to be timed. */
static bq_status tolerate(bq_status status, bq_measurement *measurement)
{
    if (status != BQ_ERR_MEMORY && status != BQ_ERR_UNSUPPORTED)
        return status;
    *measurement = bq_unmeasured(BQ_OUTCOME_DECLINED, bq_last_error());
    return BQ_OK;
}

/* An earlier cell that differs in its format alone, and has a time for this rival; or NULL. */
static const bq_bench_cell *twin_of(const bq_bench *bench, const bq_bench_cell *cell, int which)
{
    bq_problem ours = cell->workload->problem;
    for (const bq_bench_cell *other = bench->cells; other < cell; other++) {
        ours.format = other->workload->problem.format;
        if (other->tokens == cell->tokens && bq_problem_equal(&other->workload->problem, &ours) &&
            other->workload->routing == cell->workload->routing && !isnan(other->times_us[which]))
            return other;
    }
    return NULL;
}

static void follow(bq_rival *rival, const bq_plan *chosen)
{
    for (size_t i = 0; i < rival->count; i++) {
        if (bq_plan_equal(&rival->shortlist[i], chosen)) {
            rival->shortlist[0] = *chosen;
            rival->count = 1;
        }
    }
}

static bq_status put_fastest_first(bq_bench *bench, const bq_subject *subject, bq_rival *rival)
{
    double best_us = INFINITY;
    for (size_t i = 0; rival->count > 1 && i < rival->count; i++) {
        bq_measurement screened;
        BQ_TRY(bq_worker_screen(bench->worker, subject, &rival->shortlist[i], best_us, &screened));
        if (screened.median_us < best_us) {
            best_us = screened.median_us;
            rival->shortlist[0] = rival->shortlist[i];
        }
    }
    return BQ_OK;
}

static bool is_dispatched(const bq_rival *rival, const bq_dispatch *dispatch)
{
    bq_plan plan;
    return strcmp(rival->layout->name, dispatch->layout) == 0 &&
           bq_plan_from_json(dispatch->family, dispatch->params, &plan) == BQ_OK &&
           bq_plan_equal(&plan, &rival->shortlist[0]);
}

static bq_status time_rival(bq_bench *bench, const bq_bench_cell *cell, bq_rival *rival,
                            const bq_bench_result *result, bq_measurement *timed)
{
    bq_subject subject = { cell->workload->problem, rival->layout, cell->tokens,
                           cell->workload->routing };
    BQ_TRY(put_fastest_first(bench, &subject, rival));
    *timed = result->measurement;
    return is_dispatched(rival, &result->dispatch)
               ? BQ_OK
               : bq_worker_time(bench->worker, &subject, &rival->shortlist[0], timed);
}

static bq_status compare_with(bq_bench *bench, bq_bench_cell *cell, int which,
                              const bq_bench_result *result)
{
    bq_rival *rival = &cell->rivals[which];
    const bq_bench_cell *twin = twin_of(bench, cell, which);
    if (twin && which == BQ_COMPARE_RESIDENT) {
        cell->times_us[which] = twin->times_us[which];
        return BQ_OK;
    }
    if (twin)
        follow(rival, &twin->rivals[which].shortlist[0]);
    bq_measurement timed;
    BQ_TRY(tolerate(time_rival(bench, cell, rival, result, &timed), &timed));
    if (timed.outcome != BQ_OUTCOME_DECLINED)
        complain(bench, cell, bq_comparison_names[which], &timed);
    cell->times_us[which] = timed.median_us;
    return BQ_OK;
}

/* As the database's `roofline` column has it, except that this knows of a skewed routing. */
static bq_status find_roofline(const bq_bench *bench, bq_bench_cell *cell)
{
    const bq_caps *caps = bq_worker_caps(bench->worker);
    char json[BQ_JSON_BYTES];
    bq_db_problem work;
    BQ_TRY(bq_problem_for_db(&cell->workload->problem, json, &work));
    double tokens = (double)cell->tokens;
    double reached =
        bq_routing_reach(cell->workload->routing, &cell->workload->problem, cell->tokens);
    cell->times_us[BQ_COMPARE_ROOFLINE] =
        fmax(tokens * work.flops_per_token / caps->flops_per_us,
             (reached * work.weight_bytes + tokens * work.bytes_per_token) / caps->bytes_per_us);
    return BQ_OK;
}

bq_status bq_bench_measure(bq_bench *bench, bq_bench_cell *cell, bq_bench_result *result)
{
    bq_subject subject = { cell->workload->problem, NULL, cell->tokens, cell->workload->routing };
    bq_status status =
        bq_worker_time_dispatched(bench->worker, &subject, bench->compare[BQ_COMPARE_HOST],
                                  &result->dispatch, &result->measurement);
    BQ_TRY(tolerate(status, &result->measurement));
    complain(bench, cell, "dispatched", &result->measurement);
    if (result->measurement.outcome != BQ_OUTCOME_OK)
        return BQ_OK;
    cell->median_us = result->measurement.median_us;
    cell->times_us[BQ_COMPARE_HOST] = result->dispatch.host_us;
    for (int which = 0; which < BQ_RIVAL_COUNT; which++)
        if (cell->rivals[which].count)
            BQ_TRY(compare_with(bench, cell, which, result));
    return find_roofline(bench, cell);
}
