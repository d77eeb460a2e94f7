/* The residual, and the halves of RMSNorm. Every call's `gained` and squares are checked exactly.
 */
#include "tests/conformance/conformance.h"

static void in_place(call *spec)
{
    if (!checked_call(spec) || !spec->args.residual)
        return;
    call again = *spec;
    const staged *stage = begin_call(&again, ", in place");
    bq_args args = stage->device;
    size_t bytes = (size_t)(args.tokens * trial.weights.problem.n) *
                   bq_dtype_bytes(trial.weights.problem.activation);
    copy_bytes(args.y, args.residual, bytes);
    args.residual = args.y;
    OK(bq_op_run(trial.op, &args, own_stream));
    take_unjudged(stage, &again);
    expect_same_bits(spec, &again);
}

static bool is_square_block(void)
{
    const bq_problem *problem = &trial.weights.problem;
    return problem->residual && problem->starts_norm && problem->finishes_norm &&
           problem->n == problem->k && problem->scaling != BQ_SCALING_PREQUANTIZED;
}

/* Each call finishes the norm that the last one started, and adds to y where it lies. */
static void as_layers(call *spec)
{
    enum { LINKS = 4 };
    const bq_problem *problem = &trial.weights.problem;
    staged *stage = begin_call(spec, ", as layers");
    if (!stage)
        return;
    bq_args links[LINKS] = { stage->device };
    size_t bytes = (size_t)(spec->args.tokens * problem->n) * bq_dtype_bytes(problem->activation);
    size_t sums = (size_t)(spec->args.tokens * bq_square_count(problem->n)) * sizeof(float);
    void *gained[] = { links->gained, device_scratch(bytes) };
    float *squares[] = { links->y_squares, device_scratch(sums) };
    for (int i = 1; i < LINKS; i++) {
        links[i] = links[i - 1];
        links[i].x = links[i].gained, links[i].x_squares = links[i].y_squares;
        links[i].gained = gained[i % 2], links[i].y_squares = squares[i % 2];
        links[i].residual = links[i].y;
    }
    char *stepwise = scratch(2, bytes), *together = stepwise + bytes;
    for (int i = 0; i < LINKS; i++) {
        OK(bq_op_run(trial.op, &links[i], own_stream));
        finish();
    }
    OK(bq_memory_copy(context, stepwise, links->y, bytes, own_stream));
    sequence all = record(links, LINKS);
    load_call(stage, &spec->args, 0x71);
    play(&all);
    OK(bq_memory_copy(context, together, links->y, bytes, own_stream));
    if (memcmp(stepwise, together, bytes) != 0)
        give_up("not the same bits as step by step");
}

static const scenario scenarios[] = {
    { "one token", TOKENS(1), .changes = { with_biases } },
    { "odd addresses", TOKENS(11), .place = { .y_pad = 3, ODD_ADDRESSES } },
    { "odd residual and gained", TOKENS(3), .place = { .other_offsets = 1 } },
    { "padded rows", TOKENS(21), .changes = { with_biases }, .place = { 16, 16, 32 } },
    { "many tokens, and then in place", .run = in_place },
    { "as layers", TOKENS(9), .run = as_layers, .applies = is_square_block },
    { 0 },
};

#define MATMUL(format, rows, columns, ...)                                                         \
    PROBLEM(DENSE, format, .n = (rows), .k = (columns), __VA_ARGS__)
#define ENDS .residual = true, .starts_norm = true
#define BEGINS .finishes_norm = true
#define QUANTIZED .quantize_activations = true

static const example everywhere[] = {
    { MATMUL(FP8_BLOCK, 256, 256, ENDS, BEGINS), .dispatch = true, .small = "sm_80 gfx942" },
    { MATMUL(NVFP4, 256, 336, SWIGLU, BEGINS) },
    { MATMUL(MXFP4, 200, 160, SWIGLU, BEGINS) },
    { MATMUL(FP8_CHANNEL, 140, 75, SEPARATE(GELU), BEGINS, F32) },
    { MATMUL(MXFP8, 131, 96, ENDS, F32) },
    { MATMUL(INT4_G128, 203, 256, ENDS) },
    { MATMUL(FP8_TENSOR, 130, 520, BEGINS, .f32_output = true) },
    { MATMUL(FP8_TENSOR, 72, 100, .starts_norm = true) },
    { MATMUL(NVFP4, 130, 144, .residual = true, F16) },
    { MATMUL(FP8_BLOCK, 256, 256, ENDS, BEGINS, QUANTIZED) },
    { MATMUL(FP8_CHANNEL, 256, 384, SWIGLU, BEGINS, QUANTIZED) },
    { MATMUL(MXFP4, 256, 256, ENDS, BEGINS, QUANTIZED,
             .activation_format = BQ_X_FORMAT_FP8_BLOCK) },
    { MATMUL(MXFP8, 128, 128, ENDS, BEGINS, QUANTIZED) },
    { MATMUL(FP8_TENSOR, 130, 144, .residual = true, F16, QUANTIZED) },
    { 0 },
};

#define WGMMA(rows, tokens, depth, k_groups, split, tail)                                          \
    .family = "cuda_wgmma",                                                                        \
    .params.values = { rows, tokens, depth, k_groups, split, 1, 3, 0, 4, 0, tail }

#define FP8(rows, tokens, split)                                                                   \
    .family = "cuda_fp8", .params.values = { rows, tokens, 1, 3, 4, 0, 0, split, 1 }

/* Residuals that are held and that roll; factors of a block's own, of a new tile, and of a kernel.
 */
static const example hopper[] = {
    { MATMUL(FP8_BLOCK, 320, 320, ENDS, BEGINS), WGMMA(64, 8, 128, 2, 2, 0), .small = "sm_90" },
    { MATMUL(NVFP4, 203, 608, ENDS, BEGINS), WGMMA(128, 56, 128, 1, 3, 0) },
    { MATMUL(NVFP4, 512, 4160, SWIGLU, BEGINS), WGMMA(128, 24, 256, 1, 1, 0) },
    { MATMUL(MXFP4, 330, 320, ENDS, BEGINS), WGMMA(128, 72, 64, 1, 1, 1), .small = "sm_90" },
    { MATMUL(FP8_BLOCK, 264, 264, ENDS, BEGINS, QUANTIZED), FP8(128, 64, 1) },
    { MATMUL(FP8_CHANNEL, 203, 300, ENDS, BEGINS, QUANTIZED), FP8(96, 128, 1), .small = "sm_90" },
    { 0 },
};

#define TCGEN05(tokens, finishers, split)                                                          \
    .family = "cuda_tcgen05", .params.values = { tokens, 64, 1, finishers, 1, split, 3, 24, 4, 1 }

static const example blackwell[] = {
    { MATMUL(NVFP4, 272, 272, ENDS, BEGINS), TCGEN05(80, 1, 1) },
    { MATMUL(FP8_BLOCK, 131, 400, ENDS, BEGINS), TCGEN05(48, 0, 2) },
    { 0 },
};

void add_fusion_examples(void)
{
    example common = {
        "residual and norm", .script = scenarios,        .tokens = is_card() ? 600 : 90,
        .dependent = true,   .declines = NOT_EVERY_CALL, .each_call = true
    };
    add_variants(common, everywhere);
    common.pick = GIVEN;
    common.target = "sm_90";
    add_variants(common, hopper);
    common.target = common.small = "sm_10";
    add_variants(common, blackwell);
}
