/*
 * A family's word on its order of summation is checked before any plan of a batch-invariant problem
 * is timed. Each order has a witness: the cost model's best for one token, so that every worker
 * picks the same. It runs a smaller batch, and every plan must give those rows the same bits.
 * Unless they are routed, the rows of x repeat, so they are compared at another place in the batch
 * too.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/worker/harness.h"

enum { MOST_ROWS = 61 };

/* With the first routing. Leaves `rows` rows from each of the `places` in `bits`. */
static bq_status run_and_fetch(bq_harness *harness, bq_runner runner, int64_t rows,
                               const int64_t *places, size_t count, char *bits)
{
    const bq_geometry *sizes = &runner.packing->fixture->sizes;
    runner.calls = 0;
    bq_args args = bq_runner_args(harness, &runner);
    BQ_TRY(bq_op_run(runner.op, &args, harness->stream));
    size_t bytes = bq_output_bytes(sizes, rows);
    for (size_t i = 0; i < count; i++)
        BQ_TRY(bq_memory_copy(harness->context, bits + i * bytes,
                              harness->output.start + bq_output_bytes(sizes, places[i]), bytes,
                              harness->stream));
    return BQ_OK;
}

/* With no plan, libbq dispatches, and its operation is its own witness. */
static bq_status testify(bq_harness *harness, const bq_runner *runner, const bq_plan *plan,
                         int64_t rows, char *bits)
{
    bq_runner witness = *runner;
    witness.tokens = rows;
    if (!plan->family)
        return run_and_fetch(harness, witness, rows, (int64_t[]){ 0 }, 1, bits);
    const bq_packing *packing = runner->packing;
    BQ_TRY(bq_op_bind_plan(packing->copies[0], &packing->fixture->problem, plan,
                           &BQ_INIT(bq_op_options, .max_tokens = rows,
                                    .dependent_launch = harness->request->method.dependent_launch),
                           &witness.op));
    witness.workspace_bytes = bq_op_workspace_bytes(witness.op, rows);
    bq_status status = bq_region_reserve(harness, &harness->workspace, witness.workspace_bytes);
    if (status == BQ_OK)
        status = run_and_fetch(harness, witness, rows, (int64_t[]){ 0 }, 1, bits);
    bq_op_destroy(witness.op);
    return status;
}

/* `plan` is of that order, and stays if there is no other. */
static bq_status find_witness(bq_packing *packing, const bq_site *site, uint64_t order,
                              bq_plan *plan)
{
    for (size_t i = 0; i < packing->witness_count; i++)
        if (bq_keeps_order(site, &packing->witnesses[i], order)) {
            *plan = packing->witnesses[i];
            return BQ_OK;
        }
    double least_us = INFINITY;
    for (size_t i = 0; bq_family_at(i); i++) {
        bq_candidate *all = NULL;
        size_t count = 0;
        BQ_TRY(bq_plan_candidates(site, bq_family_at(i), 1, &all, &count));
        for (const bq_candidate *each = all; each < all + count; each++)
            if (each->estimate_us < least_us && bq_keeps_order(site, &each->plan, order)) {
                least_us = each->estimate_us;
                *plan = each->plan;
            }
        free(all);
    }
    BQ_APPEND(packing->witnesses, packing->witness_count, *plan);
    return BQ_OK;
}

bq_status bq_check_order(bq_harness *harness, const bq_runner *runner, const bq_site *site,
                         bq_measurement *failure)
{
    bq_packing *packing = runner->packing;
    const bq_fixture *fixture = packing->fixture;
    char name[BQ_ORDER_BYTES] = "its order";
    bq_plan witness = runner->plan;
    if (witness.family)
        BQ_TRY(find_witness(packing, site, bq_plan_order(site, &witness, name), &witness));
    int64_t rows = bq_min(bq_min(MOST_ROWS, fixture->period), (runner->tokens + 1) / 2);
    int64_t repeats = fixture->draws ? 0 : (runner->tokens - rows) / fixture->period;
    const int64_t places[] = { 0, repeats * fixture->period };

    size_t bytes = bq_output_bytes(&fixture->sizes, rows);
    char *bits = bq_zeroed(1 + BQ_COUNT(places), bytes);
    bq_watchdog_set(harness->watchdog, BQ_STAGE_LOAD, harness->request->compile_timeout_s);
    bq_status status = testify(harness, runner, &witness, rows, bits);
    bq_runner_announce(harness, runner, 1);
    if (status == BQ_OK)
        status = run_and_fetch(harness, *runner, rows, places, BQ_COUNT(places), bits + bytes);
    bool same = memcmp(bits, bits + bytes, BQ_COUNT(places) * bytes) == 0;
    free(bits);
    BQ_TRY(status);
    if (!same) {
        bq_fail(BQ_ERR_INPUT, "a row's bits differ from those that %s gave it among %lld tokens",
                name, (long long)rows);
        *failure = bq_unmeasured(BQ_OUTCOME_WRONG, bq_last_error());
    }
    return BQ_OK;
}
