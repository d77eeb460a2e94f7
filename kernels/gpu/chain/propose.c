/*
 * The plans of a dense family worth timing: its engine's. A quantizer's axis is independent of
 * those, so each gets the usual value, and only the likeliest gets the others too.
 */
#include <math.h>

#include "gpu/chain/chain.h"

typedef struct relay {
    bq_proposals inner;
    bq_proposals *outer;
    const bq_chain *chain;
    bq_params likeliest;
    double least_us;
} relay;

static void pass_on(bq_proposals *inner, const bq_params *params)
{
    relay *self = (relay *)inner;
    const bq_engine *engine = self->chain->engine;
    const bq_matmul *matmul = &self->chain->first;
    bq_params whole = *params;
    whole.values[engine->axes.count] = bq_gpu_usual_runs(inner->tokens);
    self->outer->add(self->outer, &whole);
    inner->to_beat_us = self->outer->to_beat_us;
    double time_us = engine->why_not(matmul, params)
                         ? INFINITY
                         : engine->estimate_us(matmul, params, inner->tokens);
    if (time_us < self->least_us) {
        self->least_us = time_us;
        self->likeliest = whole;
    }
}

static void propose_in_parts(const bq_site *site, int parts, bq_proposals *proposals)
{
    bq_chain chain;
    bq_chain_make(site, &(bq_params){ 0 }, &chain);
    chain.first.parts = parts;
    const bq_engine *engine = chain.engine;
    if (!bq_engine_proposes(engine, site) || !(engine->takes & 1U << chain.first.x))
        return;
    if (!site->problem->quantize_activations) {
        engine->propose(&chain.first, proposals);
        return;
    }
    relay through = { { proposals->tokens, proposals->to_beat_us, pass_on },
                      proposals,
                      &chain,
                      .least_us = INFINITY };
    engine->propose(&chain.first, &through.inner);
    const bq_axis *axis = &site->family->axes[engine->axes.count];
    bq_gpu_quantizer quantizer = chain.stages->quantizer;
    for (size_t i = 0; isfinite(through.least_us) && i < axis->count; i++) {
        through.likeliest.values[engine->axes.count] = quantizer.runs = axis->values[i];
        if (bq_gpu_quantizer_suits(&site->device->caps, &quantizer, proposals->tokens,
                                   chain.first.k))
            proposals->add(proposals, &through.likeliest);
    }
}

/* One order must serve every count, so each has its own best plans, however poor at this one. */
void bq_propose_dense(const bq_site *site, bq_proposals *proposals)
{
    static const int parts[] = { 1, 2, 4 };
    if (!site->problem->batch_invariant)
        propose_in_parts(site, 0, proposals);
    for (size_t i = 0; site->problem->batch_invariant && i < BQ_COUNT(parts); i++)
        propose_in_parts(site, parts[i], proposals);
}
