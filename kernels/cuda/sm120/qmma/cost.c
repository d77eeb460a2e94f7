/*
 * How long a plan takes, and which are worth timing. Nothing here is fitted to timings. A slab's
 * time is the longest of its products, its instructions, and its bytes through shared memory and
 * from L2, at published rates. All around the main loop is priced as in the mma engine. So the
 * proposals reach far beyond the model's favourites.
 */
#include <math.h>

#include "cuda/sm120/qmma/qmma.h"

// clang-format off
#define CONSTANTS(X) \
    X(tensor_scale, 1) \
    X(issue_scale, 1) \
    X(shared_bytes, 128) /* a clock and multiprocessor, like the next */ \
    X(cache_bytes, 20)
// clang-format on
BQ_COST_MODEL(bq_qmma_costs, "qmma", CONSTANTS);

static const double SCALED_FP8_RATE = 2048; /* a clock and multiprocessor */

/* Estimates within this factor of the best may be proposed. */
static const double BREADTH = 2;

enum { FAVOURITES = 6, AXES = 7, MOST_VALUES = 6 };

/* A warp's instructions for a slab, as the disassembly has them, other than products and copies. */
static const struct {
    double strip, chunk, both;
} slots[] = {
    [BQ_FORMAT_FP8_TENSOR] = { 10, 1, 0 },  [BQ_FORMAT_FP8_CHANNEL] = { 10, 1, 0 },
    [BQ_FORMAT_FP8_BLOCK] = { 11, 1.5, 6 }, [BQ_FORMAT_MXFP8] = { 17, 3.5, 0 },
    [BQ_FORMAT_MXFP4] = { 75, 2, 0 },       [BQ_FORMAT_NVFP4] = { 80, 1, 0 },
};

static const double REPACKING = 67; /* of a strip of FP4, which row records spare */

static double slab_clocks(const bq_matmul *matmul, const bq_mma_plan *plan)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_qmma_costs);
    const bq_caps *caps = &matmul->device->caps;
    bool scaled = bq_qmma_has_scales(caps);
    double steps = bq_format_describe(matmul->x_format)->code_bits / 4.0;
    double strips = plan->rows / 64.0, chunks = plan->tokens / 8.0; /* for each scheduler */
    double w_bytes = strips * bq_matmul_record_bytes(matmul);
    double x_bytes = bq_mma_x_bytes(plan, matmul) * 64.0 / plan->depth;
    double rate = scaled ? SCALED_FP8_RATE : 2 * bq_cuda_mma_rate(caps);
    double tensor = 64 * steps * plan->rows * plan->tokens / rate;
    /* Most of them are for the integer unit, which takes two clocks. */
    double issue = 2 * (strips * (slots[matmul->format].strip - REPACKING * matmul->row_records) +
                        plan->row_teams * chunks * slots[matmul->x_format].chunk) +
                   strips * chunks * (steps + fmax(slots[matmul->format].both, scaled ? 0 : 4));
    double shared = (2 * w_bytes + x_bytes * (1 + 4 * plan->row_teams)) / fit->shared_bytes;
    double moving = fmax(shared, (w_bytes + x_bytes) / fit->cache_bytes);
    return bq_gpu_soft_maximum(fit->tensor_scale * tensor, fmax(fit->issue_scale * issue, moving),
                               4);
}

double bq_qmma_estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    bq_mma_plan plan = { *params };
    return bq_mma_time_us(matmul, &plan, tokens, slab_clocks(matmul, &plan),
                          bq_qmma_registers(matmul, &plan));
}

typedef struct scored {
    bq_params params;
    double estimate_us; /* 0 until there is a plan */
} scored;

static void keep_better(scored *best, scored *plan)
{
    if (plan->estimate_us > 0 &&
        (best->estimate_us == 0 || plan->estimate_us < best->estimate_us)) {
        scored beaten = *best;
        *best = *plan;
        *plan = beaten;
    }
}

/* The favourites, and the best plan that has each value of each axis. */
void bq_qmma_propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    scored best[FAVOURITES + AXES * MOST_VALUES] = { 0 };
    bq_mma_plan plan;
    for (size_t index = 0; bq_mma_plan_at(&bq_qmma_engine, index, &plan); index++) {
        if (!bq_mma_suits(matmul, &plan, proposals->tokens) ||
            bq_qmma_engine.why_not(matmul, &plan.params))
            continue;
        scored found = { plan.params,
                         bq_qmma_estimate_us(matmul, &plan.params, proposals->tokens) };
        for (size_t i = 0; i < AXES; i++) {
            const bq_axis *axis = &bq_qmma_engine.axes.items[i];
            for (size_t j = 0; j < axis->count; j++)
                if (axis->values[j] == plan.params.values[i])
                    keep_better(&best[FAVOURITES + i * MOST_VALUES + j],
                                &(scored){ found.params, found.estimate_us });
        }
        for (size_t i = 0; i < FAVOURITES; i++)
            keep_better(&best[i], &found);
    }
    for (size_t i = 0; i < BQ_COUNT(best); i++)
        if (best[i].estimate_us > 0 && best[i].estimate_us <= BREADTH * best->estimate_us)
            proposals->add(proposals, &best[i].params);
}
