/*
 * A chain's order of summation is that of its matmuls. The other steps treat each row alone, and
 * in one way whatever the plan: `combine` adds in the order of the picks, and all the quantizers
 * give the same codes. So a direct plan and a sorted one can share an order.
 */
#include <stdio.h>
#include <string.h>

#include "gpu/chain/chain.h"

#define APPEND(name, ...)                                                                          \
    snprintf((name) + strlen(name), BQ_ORDER_BYTES - strlen(name), __VA_ARGS__)

/* Blocks take whole stages, so the depth of those counts only where it moves a cut. */
static void describe(const bq_matmul *matmul, bq_gpu_order order, char name[BQ_ORDER_BYTES])
{
    APPEND(name, "%s%s", *name ? "; then " : "", order.arithmetic);
    if (order.variant)
        APPEND(name, " %d", order.variant);
    if (order.k_groups > 1)
        APPEND(name, ", %d groups in %d columns", order.k_groups, order.depth);
    int64_t stages = bq_ceil_div(matmul->k, order.depth);
    for (int part = 1; part < order.split; part++)
        APPEND(name, "%s %" PRId64, part == 1 ? ", K cut at" : "",
               stages * part / order.split * order.depth);
    if (matmul->x == BQ_X_SCALED && matmul->rows == BQ_ROWS_SCATTERED)
        APPEND(name, ", scattered"); /* `redo` then mends more outputs */
}

bool bq_chain_order(const bq_site *site, const bq_params *params, char name[BQ_ORDER_BYTES])
{
    bq_chain chain;
    bq_chain_make(site, params, &chain);
    for (int i = 0; i < chain.stage_count; i++) {
        const bq_matmul_plan *plan = &chain.stages[i].plan;
        bq_gpu_order order = chain.engine->order(&plan->matmul, &plan->params);
        if (!order.arithmetic)
            return false;
        describe(&plan->matmul, order, name);
    }
    if (chain.finishes)
        APPEND(name, "; the epilogue apart");
    return true;
}
