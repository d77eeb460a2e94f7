/* Extremes: of what a routing kernel holds, of what 16 bits do, and other projects' bugs. */
#include <float.h>

#include "tests/conformance/conformance.h"

static void with_other_garbage(call *spec)
{
    spec->garbage = 0x71;
    checked_call(spec);
}

static const scenario crowd[] = {
    { "few rows", TOKENS(2), .run = with_other_garbage },
    { "many rows", .run = twice },
    { "one expert, or none", .changes = { with_one_expert, with_bad_ids } },
    { 0 },
};

/* A slot's rows are divided among the sort's blocks, and are more than a tile. */
static const scenario long_slots[] = {
    { "three",
      .given = { .slot_rows = 601, .x_slots = 2, .ids = INTS(1, 0, 1), .x_ids = INTS(1, 2, 0) } },
    { 0 },
};

/* In the last expert's first part, each row's first block dwarfs the others. */
static void spread_scales(layer *weights)
{
    bq_tensor *part = weights->tensors[weights->count - (size_t)weights->sizes.parts];
    const bq_format_info *format = bq_format_describe(part->format);
    int exponent = weights->problem.activation == BQ_DTYPE_F16 ? 30 : 110;
    int64_t across = part->k / format->block_columns;
    for (int64_t row = 0; row * format->block_rows < part->n; row++) {
        if (format->scale_type == BQ_SCALE_F32)
            ((float *)part->scales)[row * across] *= ldexpf(1, exponent);
        else
            ((uint8_t *)part->scales)[row * across] += (uint8_t)exponent;
    }
}

/* x is zero at the large blocks, so the answers come from those that 16 bits would lose. */
static void on_small_scales(call *spec)
{
    const layer *self = &trial.weights;
    size_t element = bq_dtype_bytes(self->problem.activation);
    for (int64_t row = 0; row < spec->args.tokens; row++)
        memset((char *)spec->args.x + (size_t)(row * self->sizes.inputs) * element, 0,
               (size_t)bq_format_describe(self->problem.format)->block_columns * element);
    if (!checked_call(spec) && self->problem.activation == BQ_DTYPE_F16 &&
        trial.work->plan.family->strategy != BQ_STRATEGY_DEQUANT)
        give_up("only a family that decodes to F16 may decline it");
}

void zero_first_column(bq_tensor *tensor)
{
    bool nibbles = bq_format_describe(tensor->format)->code_bits == 4;
    for (int64_t row = 0; row < tensor->n; row++)
        ((uint8_t *)tensor->codes)[row * tensor->k >> nibbles] &= nibbles ? 0xf0 : 0;
}

/* Down ignores the first value between the matmuls. */
static void deafen_down(layer *weights)
{
    size_t parts = (size_t)weights->sizes.parts;
    for (size_t i = parts - 1; i < weights->count; i += parts)
        zero_first_column(weights->tensors[i]);
}

/* In moe with F16, multiplies a token's x and its routing weights by powers of two. */
void scale_token(const bq_args *args, int64_t token, int x, int routing)
{
    const bq_geometry *sizes = &trial.weights.sizes;
    uint16_t *row = (uint16_t *)args->x + token * sizes->inputs;
    for (int64_t i = 0; i < sizes->inputs; i++)
        row[i] = bq_f16_encode(ldexpf(bq_f16_decode(row[i]), x));
    float *weights = (float *)args->routing_weights + token * sizes->picks;
    for (int64_t i = 0; i < sizes->picks; i++)
        weights[i] = ldexpf(weights[i], routing);
}

/* An F16 bias that makes the first intermediate about 2^31 in all experts but the first. */
void with_massive_bias(bq_args *args)
{
    const layer *self = &trial.weights;
    int64_t width = self->sizes.width;
    int64_t up = self->problem.gating == BQ_GATING_INTERLEAVED ? 1 : self->problem.intermediate;
    uint16_t *bias = scratch((size_t)(self->sizes.experts * width), sizeof *bias);
    for (int64_t expert = 1; expert < self->sizes.experts; expert++)
        bias[expert * width] = bias[expert * width + up % width] = 0x7a00; /* 49,152 */
    args->bias = bias;
}

static void with_scaled_tokens(bq_args *args)
{
    static const int exponents[] = { 9, 0, -11, 14 }; /* of x; the results go as its square */
    for (int64_t token = 0; token < args->tokens; token++) {
        int exponent = args->bias ? -2 : exponents[token % (int64_t)BQ_COUNT(exponents)];
        scale_token(args, token, exponent, -2 * exponent);
    }
}

/* Every answer fits F16, and what lies between the kernels does not. */
static const scenario range_of_f16[] = {
    { "large and small tokens", .changes = { with_scaled_tokens } },
    { "2^31 beside values 2^35 times smaller", .changes = { with_massive_bias, with_scaled_tokens },
      .run = with_other_garbage },
    { 0 },
};

/* Rounding to 16 bits costs about a third of the bound. An MX format's products are exact. */
static void never_narrowed(call *spec)
{
    const bq_problem *problem = &trial.weights.problem;
    bool exact = !bq_has_intermediates(problem) &&
                 bq_format_describe(problem->format)->scale_type == BQ_SCALE_E8M0;
    const float *y = checked_call(spec);
    int64_t count = spec->args.tokens * trial.weights.sizes.outputs, narrow = 0;
    for (int64_t i = 0; y && i < count; i++) {
        float narrowed, widened;
        bq_from_floats(problem->activation, &y[i], &narrowed, 1);
        bq_to_floats(problem->activation, &narrowed, &widened, 1);
        narrow += widened == y[i];
    }
    double error = bq_tally_error(spec->tally);
    if (narrow > count / 2 || (exact && !(error <= bq_problem_error_bound(problem) / 20)))
        give_up("%" PRId64 " of %" PRId64 " outputs fit in 16 bits, and the error is %.3g", narrow,
                count, error);
}

/* Each row has them all, so its scales spread as far as MX allows. */
static int exponent_at(int64_t row, int64_t column)
{
    static const int exponents[] = { 0, -127, 127, -30, 64, -101, 101 };
    return exponents[(row + column / 32) % (int64_t)BQ_COUNT(exponents)];
}

static void use_powers_of_two(layer *weights)
{
    bq_tensor *tensor = *weights->tensors;
    memset(tensor->codes, bq_e4m3_encode(1), (size_t)(tensor->n * tensor->k));
    for (int64_t i = 0; i < tensor->n * tensor->k; i += 32)
        ((uint8_t *)tensor->scales)[i / 32] =
            (uint8_t)(127 + exponent_at(i / tensor->k, i % tensor->k));
}

/*
 * Each token has one value, so each output is known exactly. gfx11's instruction flushes
 * subnormals, and each of a piece's 32 products may move the sum by an eighth of its last bit.
 * Elsewhere only a subnormal output is inexact, as it is rounded twice.
 */
static void never_rounded(call *spec)
{
    static const union {
        uint32_t bits;
        float value;
    } given[] = { /* every bit; no middle piece; mixed bits; both ends of the range; not finite */
                  { 0x3FFFFFFF }, { 0xBF800001 }, { 0x42F6E979 }, { 0x7F7FFFFF },
                  { 0x80ABCDEF }, { 0x007FFFFF }, { 0x00000001 }, { 0x7F800000 },
                  { 0xFF800000 }, { 0x7FC00000 }, { 0x7F800001 }
    };
    int64_t n = trial.weights.problem.n, k = trial.weights.problem.k;
    uint32_t *x = scratch(BQ_COUNT(given) * k, sizeof *x);
    for (size_t token = 0; token < BQ_COUNT(given); token++)
        x[token * k + token * 37 % k] = given[token].bits;
    spec->args.x = x;
    spec->args.tokens = BQ_COUNT(given);
    const float *y = unjudged_call(spec);
    for (int64_t i = 0; i < spec->args.tokens * n; i++) {
        int exponent = exponent_at(i % n, i / n * 37 % k);
        float want = ldexpf(given[i / n].value, exponent);
        float slack = fabsf(want) < 2 * FLT_MIN ? FLT_TRUE_MIN : 0;
        if (strncmp(device->caps.target, "gfx11", 5) == 0 && !isinf(want))
            slack = fabsf(want) * 0x1p-20F + fmaxf(FLT_MIN, ldexpf(FLT_MIN, exponent));
        if (!(isnan(want) ? isnan(y[i]) : y[i] == want || fabsf(y[i] - want) <= slack))
            give_up("%a times 2^%d is %a, not %a", given[i / n].value, exponent, y[i], want);
    }
}

static void number_the_tensor_scales(layer *weights)
{
    for (size_t i = 0; i < weights->count; i++) {
        memset(weights->tensors[i]->codes, bq_e2m1_encode(1) * 0x11, 8);
        memset(weights->tensors[i]->scales, bq_e4m3_encode(1), 1);
        weights->tensors[i]->tensor_scale = (float)(i + 1);
    }
}

/* NVIDIA/TensorRT-LLM#14199. Gate and up come to 16 and 32, and in the second expert 48 and 64. */
static void on_ones(call *spec)
{
    for (int i = 0; i < 2 * 16; i++)
        ((uint16_t *)spec->args.x)[i] = bq_bf16_encode(1);
    const float *y = checked_call(spec);
    if (y && (y[0] != 16 * 16 * 32 || y[1] != 48 * 48 * 64))
        give_up("the outputs are %g and %g", y[0], y[1]);
}

/* ml-explore/mlx#3887 and #3856 */
static const scenario sorted_rows[] = { { "in order", .changes = { with_sorted_ids } }, { 0 } };

/* AMD-AGI/Primus-Turbo#425 */
static const scenario empty_experts[] = {
    { "one", .given.offsets = INTS(0, 32, 32, 64) },
    { "all", .given.offsets = INTS(0, 0, 0, 0) },
    { 0 },
};

/* vllm-project/vllm#38148: 0x7f is NaN as a scale. */
static void on_stale_bytes(call *spec)
{
    spec->garbage = 0x7f;
    checked_call(spec);
}

/* flashinfer-ai/flashinfer#3057. A graph's padding rows hold NaN, whether routed or not. */
static void beside_padding(call *spec)
{
    int64_t hidden = trial.weights.sizes.outputs, picks = trial.weights.sizes.picks;
    size_t padding = (size_t)spec->args.tokens - 1;
    memset((uint16_t *)spec->args.x + hidden, 0xff, padding * hidden * sizeof(uint16_t));
    memset((float *)spec->args.routing_weights + picks, 0xff, padding * picks * sizeof(float));
    call alone = *spec;
    alone.args.tokens = 1;
    if (!checked_call(&alone))
        return;
    judge_outputs(&alone, unjudged_call(spec));
    memset((int32_t *)spec->args.ids + picks, 0xff, padding * picks * sizeof(int32_t));
    const float *y = unjudged_call(spec);
    spec->checksum = digest_bytes(0, y, (size_t)hidden * sizeof *y);
    expect_same_bits(&alone, spec);
    for (int64_t i = hidden; i < spec->args.tokens * hidden; i++)
        if (!(y[i] == 0))
            give_up("a row with no expert holds %g", y[i]);
}

/* flashinfer-ai/flashinfer#2642. The last expert's weights start past 2^31 bytes. */
static void repeat_the_first_expert(layer *weights)
{
    enum { EXPERTS = 129 };
    const bq_tensor **parts = scratch(EXPERTS, sizeof(bq_tensor *));
    for (int i = 0; i < EXPERTS; i++)
        parts[i] = weights->parts[i == EXPERTS - 1];
    weights->parts = parts;
    weights->count = weights->sizes.experts = weights->problem.experts = EXPERTS;
}

#define LAYER(format, count, picks, outer, inner, ...)                                             \
    PROBLEM(MOE, format, SWIGLU, .experts = (count), .top_k = (picks), .hidden = (outer),          \
            .intermediate = (inner), __VA_ARGS__)
#define MATMUL(op, format, count, rows, columns, ...)                                              \
    PROBLEM(op, format, .experts = (count), .n = (rows), .k = (columns), __VA_ARGS__)
#define RUN_BY(way) SCRIPT({ #way, .run = (way) })
#define FLOAT_OUTPUTS RUN_BY(never_narrowed), .tokens = 32
#define WIDE_SCALES RUN_BY(on_small_scales), .tokens = 12, .prepare = spread_scales
#define ON_BLACKWELL(...)                                                                          \
    .pick = GIVEN, .family = "cuda_tcgen05", .params.values = { __VA_ARGS__, 2, 24, 4, 1 },        \
    .target = "sm_10", .small = "sm_10"
#define BEYOND_F16 range_of_f16, .tokens = 12, .prepare = deafen_down

static const example examples[] = {
    { "an expert beyond two gigabytes", MATMUL(BATCHED, FP8_BLOCK, 2, 4096, 4096, BF16),
      SCRIPT({ "the last", .changes = { with_one_expert } }), .tokens = 1,
      .prepare = repeat_the_first_expert, .dispatch = true, .vast = true },
    { "5000 experts", MATMUL(BATCHED, NVFP4, 5000, 8, 16, BF16), crowd, .tokens = 3000 },
    { "5000 experts", MATMUL(GROUPED, NVFP4, 5000, 8, 16, BF16), crowd, .tokens = 3000 },
    { "5000 experts", LAYER(NVFP4, 5000, 2, 16, 16, BF16), crowd, .tokens = 1500 },
    { "300 experts", LAYER(NVFP4, 300, 9, 32, 32, BF16), crowd, .tokens = 400, .dispatch = true },
    { "300 experts", MATMUL(GATHER, MXFP8, 300, 16, 32, F16), crowd, .tokens = 3000 },
    { "wide tiles", MATMUL(GROUPED, MXFP8, 2, 128, 512, BF16), crowd, .tokens = 700 },
    { "wide tiles", MATMUL(GROUPED, FP8_TENSOR, 2, 256, 1024, F16), crowd, .tokens = 1000 },
    { "wide tiles", LAYER(FP8_BLOCK, 4, 2, 512, 512, BF16), crowd, .tokens = 500 },
    { "several tiles", LAYER(FP8_BLOCK, 3, 2, 512, 384, BF16), crowd, .tokens = 16 },
    { "top 1", LAYER(MXFP4, 3, 1, 64, 64, BF16), crowd, .tokens = 1100, .dispatch = true },
    { "top 9", LAYER(NVFP4, 40, 9, 32, 32, BF16), crowd, .tokens = 130, .small = ANYWHERE },
    { "more picks than experts", LAYER(NVFP4, 2, 17, 32, 32, BF16), crowd, .tokens = 20 },
    { "long slots", MATMUL(GATHER, MXFP8, 2, 16, 32, F16), long_slots, .tokens = 3 * 601 },

    { "float outputs", MATMUL(DENSE, MXFP4, 0, 128, 256, BF16, .f32_output = true), FLOAT_OUTPUTS },
    { "float outputs", MATMUL(DENSE, MXFP8, 0, 128, 256, F16, .f32_output = true), FLOAT_OUTPUTS },
    { "float outputs", MATMUL(GROUPED, FP8_BLOCK, 3, 128, 256, BF16, .f32_output = true),
      FLOAT_OUTPUTS },
    { "float outputs", LAYER(NVFP4, 4, 3, 128, 64, BF16, .f32_output = true), FLOAT_OUTPUTS },
    { "float inputs", MATMUL(DENSE, MXFP8, 0, 64, 96, F32), RUN_BY(never_rounded), .tokens = 11,
      .prepare = use_powers_of_two, .pick = FAVOURITE, .family = "hip_matrix", .target = "gfx",
      .small = "gfx" },
    { "wide scales", MATMUL(BATCHED, MXFP4, 2, 64, 128, BF16), WIDE_SCALES, .dispatch = true },
    { "wide scales", LAYER(FP8_BLOCK, 3, 2, 256, 64, F16), WIDE_SCALES, .dispatch = true },
    { "wide scales", MATMUL(GROUPED, MXFP8, 2, 256, 160, F16, SEPARATE(RELU)), WIDE_SCALES,
      .small = ANYWHERE },
    /* Sums that are raised in tensor memory: with a second team in a pair, and with K in two. */
    { "wide scales", MATMUL(DENSE, MXFP4, 0, 260, 448, F16), WIDE_SCALES,
      ON_BLACKWELL(64, 128, 2, 1, 2, 1) },
    { "wide scales", MATMUL(DENSE, FP8_BLOCK, 0, 256, 512, F16, SEPARATE(RELU)), WIDE_SCALES,
      ON_BLACKWELL(32, 64, 1, 0, 1, 2) },
    { "beyond f16", LAYER(MXFP4, 4, 2, 192, 128, F16), BEYOND_F16, .small = ANYWHERE },
    { "beyond f16", LAYER(NVFP4, 4, 2, 144, 80, F16), BEYOND_F16, .dispatch = true },
    { "beyond f16", LAYER(FP8_BLOCK, 3, 3, 259, 1152, F16, .f32_output = true), BEYOND_F16 },
    { "beyond f16",
      PROBLEM(MOE, FP8_CHANNEL, F16, .experts = 4, .top_k = 2, .hidden = 130, .intermediate = 131,
              .function = BQ_FUNCTION_RELU2),
      BEYOND_F16 },

    { "each part keeps its tensor scale", MATMUL(BATCHED, NVFP4, 2, 2, 16, SEPARATE(RELU2)),
      SCRIPT({ "ones", { .ids = INTS(0, 1) }, .run = on_ones }), .tokens = 2,
      .prepare = number_the_tensor_scales, .dispatch = true },
    { "sorted rows", MATMUL(GATHER, MXFP4, 4, 64, 32, BF16), sorted_rows, .tokens = 80 },
    { "sorted rows", MATMUL(GATHER, MXFP4, 4, 64, 96, BF16), sorted_rows, .tokens = 80 },
    { "more rows than a short can count", MATMUL(GATHER, MXFP4, 2, 2, 64, BF16), sorted_rows,
      .tokens = 32800, .dispatch = true },
    { "empty experts", MATMUL(GROUPED, MXFP8, 3, 32, 32, BF16), empty_experts, .tokens = 64 },
    { "stale bytes", LAYER(NVFP4, 3, 2, 16, 16, BF16), RUN_BY(on_stale_bytes), .tokens = 1,
      .dispatch = true },
    { "padding rows", LAYER(NVFP4, 3, 2, 16, 16, BF16), RUN_BY(beside_padding), .tokens = 64 },
};

void add_extreme_examples(void)
{
    for (size_t i = 0; i < BQ_COUNT(examples); i++)
        add_example(examples[i]);
}
