/*
 * The time of a module on unquantized weights: the fastest `resident` plan, checked and timed
 * as any other. It has no epilogue, which favours it.
 *
 * Those know no routing. So experts are estimated by dense products that read as many
 * weights and do as much arithmetic: the experts that a call reaches, stacked, with their mean
 * number of rows. That leaves out sorting and imbalance, and favours the baseline again. A product
 * too large or slow for the device is timed in part and scaled, and is an estimate too.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tuner/base/memory.h"
#include "tuner/deploy/modules.h"

enum { MOST_PLANS = 8, HOPELESS = 3, STACKED_WEIGHTS = 1 << 26 };
/* Of memory, for each weight that is timed: the worker keeps copies, and the tuned problems too. */
enum { BYTES_PER_WEIGHT = 64, LONGEST_CALL_US = 100000 };

static bq_problem dense_problem(bq_dtype activation, int64_t n, int64_t k)
{
    return BQ_INIT(bq_problem, .format = BQ_FORMAT_FP8_CHANNEL, .activation = activation, .n = n,
                   .k = k);
}

static size_t bytes_per_weight(const bq_family *family, bq_dtype activation)
{
    enum { SIDE = 1024 };
    bq_problem square = dense_problem(activation, SIDE, SIDE);
    return bq_layout_find(family->layouts[0])->bytes(&square) / SIDE / SIDE;
}

/* The one that holds its weights in the fewest bytes, or NULL. */
static const bq_family *family_for(bq_worker *worker, bq_dtype activation)
{
    const bq_family *family, *best = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++) {
        if (family->strategy != BQ_STRATEGY_RESIDENT ||
            strcmp(family->backend, bq_worker_caps(worker)->backend) != 0 ||
            !bq_worker_library(worker, family))
            continue;
        bq_subject usual = { dense_problem(activation, 1024, 1024),
                             bq_layout_find(family->layouts[0]), 1, NULL };
        bq_candidate *plans = NULL;
        size_t count = 0;
        if (bq_worker_candidates(worker, &usual, family, &plans, &count) == BQ_OK && count &&
            (!best || bytes_per_weight(family, activation) < bytes_per_weight(best, activation)))
            best = family;
        free(plans);
    }
    return best;
}

bool bq_has_baseline(bq_worker *worker)
{
    return family_for(worker, BQ_DTYPE_BF16) != NULL;
}

bool bq_takes_baseline(const bq_config_layer *layer)
{
    return layer->problem.op != BQ_OP_EMBEDDING && layer->rows_per_token &&
           (layer->problem.op != BQ_OP_MOE || layer->problem.top_k);
}

/* With its sizes alone, and any gate beside up. */
static bq_problem bare_problem(const bq_problem *problem)
{
    bq_problem bare = dense_problem(problem->activation, problem->n, problem->k);
    bare.op = problem->op;
    bare.experts = problem->experts;
    bare.top_k = problem->top_k;
    bare.hidden = problem->hidden;
    bare.intermediate = problem->intermediate;
    bare.gating = problem->hidden && problem->gating ? BQ_GATING_STACKED : BQ_GATING_NONE;
    return bare;
}

const char *bq_baseline_shape(const bq_config_layer *layer, char shape[BQ_SHAPE_BYTES])
{
    bq_problem bare = bare_problem(&layer->problem), first = bq_problem_part(&bare, 0);
    int used = snprintf(shape, BQ_SHAPE_BYTES, "%s n=%" PRId64 " k=%" PRId64,
                        bq_dtype_name((int)bare.activation), first.n, first.k);
    if (bare.experts)
        (void)snprintf(shape + used, (size_t)(BQ_SHAPE_BYTES - used),
                       " experts=%" PRId64 " top_k=%" PRId64 " intermediate=%" PRId64 " %s",
                       bare.experts, bare.top_k, bare.intermediate,
                       bq_routing_name(layer->routing));
    return shape;
}

static bq_status time_fastest(bq_worker *worker, const bq_family *family, const bq_subject *subject,
                              bq_measurement *timed)
{
    bq_candidate *plans = NULL;
    size_t count = 0, fastest = 0;
    bq_status status = bq_worker_candidates(worker, subject, family, &plans, &count);
    while (count > 1 && plans[count - 1].estimate_us > HOPELESS * plans[0].estimate_us)
        count--;
    double best_us = INFINITY;
    for (size_t i = 0; status == BQ_OK && count > 1 && i < count && i < MOST_PLANS; i++) {
        status = bq_worker_screen(worker, subject, &plans[i].plan, best_us, timed);
        if (status == BQ_OK && timed->outcome == BQ_OUTCOME_ABANDONED)
            status = bq_fail(BQ_ERR_IO, "abandoned");
        if (status == BQ_OK && timed->median_us < best_us) {
            best_us = timed->median_us;
            fastest = i;
        }
    }
    if (status == BQ_OK)
        status = count ? bq_worker_time(worker, subject, &plans[fastest].plan, timed)
                       : bq_fail(BQ_ERR_UNSUPPORTED, "%s has no plan for it", family->name);
    free(plans);
    if (status == BQ_OK && timed->outcome != BQ_OUTCOME_OK)
        return bq_fail(BQ_ERR_DEVICE, "%s: %s", bq_outcome_name(timed->outcome), timed->message);
    return status;
}

bq_status bq_baseline_time(bq_worker *worker, const bq_config_layer *layer, bq_db_baseline *row)
{
    bq_problem bare = bare_problem(&layer->problem);
    const bq_family *family = family_for(worker, bare.activation);
    if (!family)
        return bq_fail(BQ_ERR_UNSUPPORTED, "the device has no GEMM for unquantized weights");
    bq_geometry sizes = bq_problem_geometry(&bare);
    double picks = (double)(row->tokens * sizes.picks);
    double reached =
        bare.op == BQ_OP_BATCHED
            ? (double)sizes.experts
            : (double)sizes.experts * bq_routing_reach(layer->routing, &bare, row->tokens);
    bq_subject subject = { .layout = bq_layout_find(family->layouts[0]),
                           .tokens = bq_max(1, llround(picks / reached)) };
    const bq_caps *caps = bq_worker_caps(worker);
    int64_t most_weights =
        (int64_t)fmin((double)caps->memory_bytes / BYTES_PER_WEIGHT,
                      LONGEST_CALL_US * caps->flops_per_us / (2 * (double)subject.tokens));
    bool floats = bytes_per_weight(family, bare.activation) >= sizeof(float);
    row->family = family->name;
    row->type = bq_dtype_name(floats ? BQ_DTYPE_F32 : (int)bare.activation);
    row->median_us = row->spread = 0;
    row->estimated = bare.experts > 0;
    for (int64_t i = 0; i < sizes.parts; i++) {
        bq_problem part = bq_problem_part(&bare, i);
        int64_t stacked = bq_max(1, bq_min(llround(reached), STACKED_WEIGHTS / (part.n * part.k)));
        int64_t n = bq_min(stacked * part.n, bq_max(128, most_weights / part.k / 128 * 128));
        subject.problem = dense_problem(bare.activation, n, part.k);
        bq_measurement timed = { 0 };
        BQ_TRY(time_fastest(worker, family, &subject, &timed));
        row->median_us += timed.median_us * reached * (double)part.n / (double)n;
        row->spread = fmax(row->spread, timed.spread);
        row->estimated |= n < part.n;
    }
    return BQ_OK;
}
