/*
 * The cuda_wgmma plans worth timing. Of some hundred tiles, the model keeps the few best. Each
 * comes in its variants (stage depth, multicast, a cut tail), and those that stay close get their
 * launch settings varied too, which costs no compiling.
 */
#include <math.h>
#include <stdlib.h>

#include "cuda/sm90/wgmma/plan.h"

enum { MOST_TILES = 32 * 6 * 5, MOST_VARIANTS = 3 * 2 * 3 };

typedef struct scored {
    bq_tma_plan plan;
    double estimate_us;
} scored;

static int by_estimate(const void *first, const void *second)
{
    const scored *a = first, *b = second;
    return (a->estimate_us > b->estimate_us) - (a->estimate_us < b->estimate_us);
}

static bool cuts(const bq_matmul *matmul, const bq_tma_plan *plan, int64_t tokens)
{
    int64_t resident = bq_wgmma_resident_clusters(matmul, plan);
    bq_tma_grid grid = bq_tma_lay_out(plan, matmul, tokens, resident);
    int64_t tiles = (int64_t)grid.tiling.row_tiles * grid.tiling.token_tiles;
    return grid.deal.quota > 0 && tiles > (plan->tail - 1) * resident;
}

/* A tile's legal variants with their usual settings, best first. */
static size_t list_variants(const bq_matmul *matmul, bq_tma_plan plan, int64_t tokens,
                            scored variants[MOST_VARIANTS])
{
    size_t count = 0;
    int most_multicast = bq_tma_parts(&plan) == 1 && plan.tokens >= 96 ? 2 : 1;
    int least_records = plan.tokens <= 32 && matmul->k >= 512 ? 2 : 1;
    for (int records = least_records; records <= 4; records *= 2)
        for (plan.multicast = 1; plan.multicast <= most_multicast; plan.multicast++)
            for (plan.tail = 0; plan.tail <= 2 * bq_wgmma_shares_tiles(&plan, matmul);
                 plan.tail++) {
                plan.depth = 64 * records * plan.k_groups;
                bq_wgmma_usual_settings(matmul, tokens, &plan);
                if (!bq_wgmma_why_not(matmul, &plan.params) &&
                    (plan.tail == 0 || cuts(matmul, &plan, tokens)))
                    variants[count++] =
                        (scored){ plan, bq_wgmma_estimate_us(matmul, &plan.params, tokens) };
            }
    qsort(variants, count, sizeof *variants, by_estimate);
    return count;
}

/* A width is wanted if no narrower one needs as few tiles. */
static bool wanted_width(int width, int64_t tokens)
{
    int64_t tiles = bq_ceil_div(tokens, width);
    bool tight = width == 8 || bq_ceil_div(tokens, width - 8) > tiles;
    return tight && width >= bq_min(tokens, bq_max(16, bq_min(tokens / 8, 96)));
}

/* Each tile as its best variant, best first. */
static size_t list_tiles(const bq_matmul *matmul, int64_t tokens, scored *tiles)
{
    static const int teams[][2] = { { 64, 1 },  { 64, 2 },  { 128, 1 },
                                    { 128, 2 }, { 192, 1 }, { 256, 1 } };
    static const int splits[] = { 1, 2, 3, 4, 8 };
    size_t count = 0;
    for (int width = 8; width <= 256; width += 8)
        for (size_t i = 0; wanted_width(width, tokens) && i < BQ_COUNT(teams) * BQ_COUNT(splits);
             i++) {
            const int *team = teams[i % BQ_COUNT(teams)];
            bq_tma_plan plan = { .rows = team[0],
                                 .tokens = width,
                                 .k_groups = team[1],
                                 .split = splits[i / BQ_COUNT(teams)] };
            int64_t blocks = bq_ceil_div(matmul->n, plan.rows) * bq_ceil_div(tokens, width);
            scored variants[MOST_VARIANTS];
            if ((plan.k_groups > 1 && width > 64) ||
                (plan.split > 1 && !matmul->parts &&
                 blocks * plan.split > 8 * matmul->device->caps.units))
                continue;
            if (list_variants(matmul, plan, tokens, variants))
                tiles[count++] = variants[0];
        }
    qsort(tiles, count, sizeof *tiles, by_estimate);
    return count;
}

/* Under dependent launch much hangs on the ring's length, and little on the prefetch. */
static void vary_start(const bq_matmul *matmul, bq_tma_plan usual, bool crossed,
                       bq_proposals *proposals)
{
    static const int prefetches[] = { 6, 12, 18, 24, 36, 56 };
    bq_tma_plan plan = usual;
    int reach = matmul->dependent_launch ? 3 : crossed ? 2 : 1;
    int most = (int)bq_min(usual.stages + reach, BQ_WGMMA_MOST_STAGES);
    for (plan.stages = (int)bq_max(3, usual.stages - reach); plan.stages <= most; plan.stages++)
        for (size_t i = 0; i < BQ_COUNT(prefetches); i++) {
            plan.prefetch_kb = prefetches[i];
            bool brief = proposals->tokens <= 512 && plan.stages == usual.stages;
            if (plan.prefetch_kb == usual.prefetch_kb ||
                (!matmul->dependent_launch && (crossed || brief)))
                proposals->add(proposals, &plan.params);
        }
}

static void vary_order(bq_tma_plan plan, bq_proposals *proposals)
{
    int64_t token_tiles = bq_ceil_div(proposals->tokens, plan.tokens);
    int usual_band = plan.band;
    for (plan.band = 4; plan.band <= 16; plan.band *= 2)
        for (plan.evict_first = 0; plan.evict_first <= 1; plan.evict_first++)
            if (token_tiles > 1 && (plan.band == usual_band || token_tiles > bq_min(plan.band, 8)))
                proposals->add(proposals, &plan.params);
}

void bq_wgmma_propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    int64_t tokens = proposals->tokens;
    scored tiles[MOST_TILES];
    size_t count = list_tiles(matmul, tokens, tiles);
    size_t kept = tokens <= 256 ? 12 : tokens <= 2048 ? 9 : 5;
    for (size_t i = 0; i < count && i < kept; i++) {
        scored variants[MOST_VARIANTS];
        size_t variant_count = list_variants(matmul, tiles[i].plan, tokens, variants);
        for (size_t j = 0; j < variant_count; j++) {
            double behind = variants[j].estimate_us / tiles[0].estimate_us;
            if (behind > 1.3 || variants[j].estimate_us > proposals->to_beat_us)
                break;
            proposals->add(proposals, &variants[j].plan.params);
            if (behind > (tokens <= 256 ? 1.15 : 1.05))
                continue;
            vary_start(matmul, variants[j].plan, tokens <= 256 && behind < 1.05, proposals);
            vary_order(variants[j].plan, proposals);
        }
    }
}
