/* Given plans, for the forms of the weight-only kernels that small problems are not proposed. */
#include "tests/conformance/conformance.h"

static const scenario scenarios[] = {
    { "few tokens", TOKENS(5), .changes = { with_biases, with_bad_ids } },
    { .name = "many tokens" },
    { 0 },
};

#define MATMUL(op, format, rows, columns, ...)                                                     \
    PROBLEM(op, format, .experts = BQ_OP_##op ? 3 : 0, .n = (rows), .k = (columns), __VA_ARGS__)
#define LAYER(format, outer, inner, ...)                                                           \
    PROBLEM(MOE, format, .experts = 3, .top_k = 2, .hidden = (outer), .intermediate = (inner),     \
            __VA_ARGS__)

#define WGMMA(rows, tokens, depth, k_groups, split, tail)                                          \
    .family = "cuda_wgmma",                                                                        \
    .params.values = { rows, tokens, depth, k_groups, split, 1, 3, 0, 4, 0, tail }

/* Each way in which a stage finds out whether a record of cuda_row_records.1 is odd. */
static const example hopper[] = {
    { MATMUL(DENSE, FP8_BLOCK, 130, 700, F16), WGMMA(64, 64, 64, 1, 3, 0) },
    { MATMUL(DENSE, FP8_BLOCK, 330, 701, BF16), WGMMA(128, 128, 64, 1, 1, 1) },
    { MATMUL(DENSE, FP8_BLOCK, 130, 520, BF16), WGMMA(64, 64, 128, 2, 1, 0) },
    { MATMUL(DENSE, FP8_BLOCK, 130, 300, F16), WGMMA(64, 64, 256, 1, 1, 0) },
    /* Gated tiles that share a pair of records, for each order of codes and kind of scales. */
    { MATMUL(DENSE, FP8_BLOCK, 512, 700, SWIGLU), WGMMA(192, 32, 128, 1, 2, 0) },
    { MATMUL(DENSE, MXFP8, 400, 224, SEPARATE(GELU), F16), WGMMA(192, 64, 64, 1, 1, 1) },
    { MATMUL(DENSE, NVFP4, 896, 400, SWIGLU), WGMMA(192, 48, 256, 1, 1, 0) },
    /* Integers. */
    { MATMUL(DENSE, INT4_G128, 130, 640, BF16), WGMMA(64, 32, 256, 2, 2, 0) },
    { MATMUL(DENSE, AFFINE(8, 64), 512, 320, SWIGLU), WGMMA(192, 32, 128, 1, 1, 0) },
    /* Narrow tiles, which mma.sync multiplies. */
    { MATMUL(DENSE, MXFP4, 130, 1120, BF16), WGMMA(64, 16, 512, 2, 2, 0) },
    { MATMUL(DENSE, NVFP4, 896, 400, SWIGLU, F16), WGMMA(192, 8, 64, 1, 1, 0) },
    { MATMUL(DENSE, UINT4_G32, 300, 448, F16), WGMMA(256, 16, 256, 1, 1, 0) },
    { MATMUL(DENSE, FP8_BLOCK, 130, 700, BF16), WGMMA(128, 8, 64, 1, 3, 0) },
    { MATMUL(DENSE, FP8_BLOCK, 130, 520, BF16), WGMMA(64, 8, 128, 2, 1, 0) },
    { 0 },
};

#define DENSE(tokens, depth, teams, finishers, blocks, split, stages)                              \
    .family = "cuda_tcgen05",                                                                      \
    .params.values = { tokens, depth, teams, finishers, blocks, split, stages, 24, 4, 1 }
#define EXPERTS(tokens, ...)                                                                       \
    .family = "cuda_experts_tcgen05", .params.values = { tokens, 4, 0, __VA_ARGS__ }
#define DIRECT(...) .family = "cuda_direct_tcgen05", .params.values = { 16, 0, __VA_ARGS__ }

static const example blackwell[] = {
    /* Two blocks to a multiprocessor; finishers with two sets of sums, and with one. */
    { MATMUL(DENSE, NVFP4, 260, 720, BF16), DENSE(48, 128, 2, 0, 1, 1, 5) },
    { MATMUL(DENSE, FP8_BLOCK, 391, 330, BF16), DENSE(80, 64, 1, 1, 1, 1, 3) },
    { MATMUL(DENSE, MXFP4, 768, 160, SWIGLU), DENSE(256, 128, 2, 1, 1, 1, 2) },
    /* Pairs, with and without finishers, whose second block may have no rows. */
    { MATMUL(DENSE, MXFP8, 300, 448, F16), DENSE(96, 64, 1, 1, 2, 1, 4) },
    { MATMUL(DENSE, FP8_CHANNEL, 520, 300, .f32_output = true), DENSE(256, 256, 1, 0, 2, 1, 2) },
    { MATMUL(DENSE, UINT4_G32, 300, 416, F16), DENSE(96, 128, 1, 1, 2, 1, 4) },
    /* K in three, and in more parts than the tile has chunks. */
    { MATMUL(DENSE, FP8_TENSOR, 130, 700, F16), DENSE(112, 64, 1, 0, 1, 3, 2) },
    { MATMUL(DENSE, MXFP4, 64, 1056, BF16), DENSE(32, 128, 2, 0, 1, 4, 3) },
    /* Tiles that take their width from the list. */
    { LAYER(FP8_BLOCK, 264, 192, SWIGLU), EXPERTS(192, 128, 1, 1, 2, 3, 64, 1, 0, 1, 2) },
    { MATMUL(GATHER, NVFP4, 260, 144, F16), EXPERTS(64, 64, 1, 0, 2, 2, 64, 1, 0, 1, 2) },
    { 0 },
};

void add_tile_examples(void)
{
    example common = { "weight-only tiles", .script = scenarios, .tokens = 300,
                       .pick = GIVEN,       .dependent = true,   .target = "sm_90",
                       .small = "sm_90",    .declines = NO_CALL, .each_call = true };
    add_variants(common, hopper);
    common.target = common.small = "sm_10";
    add_variants(common, blackwell);
    common.tokens = 7;
    add_variants(common,
                 (const example[]){ { LAYER(MXFP4, 160, 256, .function = BQ_FUNCTION_CLAMPED_SWIGLU,
                                            .gating = BQ_GATING_INTERLEAVED),
                                      DIRECT(128, 2, 1, 2, 128, 1, 2, 3) },
                                    { 0 } });
}
