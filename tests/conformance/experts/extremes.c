/* Examples at the edges: of what a routing kernel holds, and of what 16 bits do. */
#include "conformance.h"

static void check_crowd(const example *self, const layer *weights, entrant *entrants)
{
    bq_args few = random_args(weights, 2), many = random_args(weights, self->tokens);
    check_entrants(weights, entrants, &few, 0x71);
    const bq_answer *answers = answers_to(weights, &many);
    for (entrant *who = entrants; who->op; who++) {
        const float *y = check_call(weights, who, &many, answers, 0xff);
        if (y)
            expect_same_bits(weights, who, y, run_call(weights, who->op, &many, 0x71), many.tokens);
    }
    with_one_expert(weights, &many);
    with_bad_ids(weights, &many);
    check_entrants(weights, entrants, &many, 0xff);
}

/* A slot's rows are divided among the sort's blocks, and are more than a tile. */
static void check_long_slots(const example *self, const layer *weights, entrant *entrants)
{
    bq_args args = random_args(weights, self->tokens);
    args.slot_rows = self->tokens / 3;
    args.x_slots = 2;
    args.ids = (const int32_t[]){ 1, 0, 1 };
    args.x_ids = (const int32_t[]){ 1, 2, 0 };
    check_entrants(weights, entrants, &args, 0xff);
}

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
static void check_small_scales(const example *self, const layer *weights, entrant *entrants)
{
    bq_args args = random_args(weights, self->tokens);
    size_t element = bq_dtype_bytes(self->problem.activation);
    for (int64_t row = 0; row < args.tokens; row++)
        memset((char *)args.x + (size_t)(row * args.x_stride) * element, 0,
               (size_t)bq_format_describe(self->problem.format)->block_columns * element);
    check_entrants(weights, entrants, &args, 0xff);
    for (const entrant *who = entrants; self->problem.activation == BQ_DTYPE_F16 && who->op; who++)
        assert_true(!who->declined || who->family->strategy == BQ_STRATEGY_DEQUANT);
}

/* Down ignores the first value between the matmuls. */
static void deafen_down(layer *weights)
{
    size_t parts = (size_t)weights->sizes.parts;
    for (size_t i = parts - 1; i < weights->count; i += parts)
        zero_first_column(weights->tensors[i]);
}

/* Every answer fits F16, and what lies between the kernels does not. */
static void check_range_of_f16(const example *self, const layer *weights, entrant *entrants)
{
    static const int exponents[] = { 9, 0, -11, 14 }; /* of x; the results go as its square */
    bq_args args = random_args(weights, self->tokens);
    for (int64_t token = 0; token < args.tokens; token++) {
        int exponent = exponents[token % (int64_t)BQ_COUNT(exponents)];
        scale_token(weights, &args, token, exponent, -2 * exponent);
    }
    check_entrants(weights, entrants, &args, 0xff);

    /* One value of 2^31 beside those that make the answer, which are 2^35 times smaller. */
    args = random_args(weights, self->tokens);
    for (int64_t token = 0; token < args.tokens; token++)
        scale_token(weights, &args, token, -2, 4);
    args.bias = massive_bias(weights);
    check_entrants(weights, entrants, &args, 0x71);
}

static bool fits(bq_dtype dtype, float value)
{
    float narrowed, widened;
    bq_from_floats(dtype, &value, &narrowed, 1);
    bq_to_floats(dtype, &narrowed, &widened, 1);
    return widened == value;
}

/* Rounding to 16 bits costs about a third of the bound. An MX format's products are exact. */
static void check_float_outputs(const example *self, const layer *weights, entrant *entrants)
{
    const bq_problem *problem = &self->problem;
    bool exact = problem->op != BQ_OP_MOE &&
                 bq_format_describe(problem->format)->scale_type == BQ_SCALE_E8M0;
    bq_args args = random_args(weights, self->tokens);
    const bq_answer *answers = answers_to(weights, &args);
    int64_t count = args.tokens * weights->sizes.outputs;
    for (entrant *who = entrants; who->op; who++) {
        const float *y = check_call(weights, who, &args, answers, 0xff);
        int64_t narrow = 0;
        for (int64_t i = 0; y && i < count; i++)
            narrow += fits(problem->activation, y[i]);
        double error = bq_tally_error(&who->tally);
        if (narrow > count / 2 || (exact && !(error <= bq_problem_error_bound(problem) / 20)))
            fail_msg("%s: %lld of %lld outputs fit in 16 bits, and the relative error is %.3g",
                     describe_call(weights, who->op, args.tokens), (long long)narrow,
                     (long long)count, error);
    }
}

#define LAYER(format_name, count, picks, outer, inner, ...)                                        \
    PROBLEM(.op = BQ_OP_MOE, .format = BQ_FORMAT_##format_name, .experts = (count),                \
            .top_k = (picks), .hidden = (outer), .intermediate = (inner),                          \
            .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_STACKED, __VA_ARGS__)
#define MATMUL(op_name, format_name, count, rows, columns, ...)                                    \
    PROBLEM(.op = BQ_OP_##op_name, .format = BQ_FORMAT_##format_name, .experts = (count),          \
            .n = (rows), .k = (columns), __VA_ARGS__)
#define BF16 .activation = BQ_DTYPE_BF16
#define F16 .activation = BQ_DTYPE_F16
#define FLOAT_OUTPUTS check_float_outputs, .tokens = 32
#define WIDE_SCALES check_small_scales, spread_scales, .tokens = 12, .dispatch = true
#define BEYOND_F16 check_range_of_f16, deafen_down, .tokens = 12

const example extreme_examples[] = {
    { "float outputs", MATMUL(DENSE, MXFP4, 0, 128, 256, BF16, .f32_output = true), FLOAT_OUTPUTS },
    { "float outputs", MATMUL(DENSE, MXFP8, 0, 128, 256, F16, .f32_output = true), FLOAT_OUTPUTS },
    { "float outputs", MATMUL(GROUPED, FP8_BLOCK, 3, 128, 256, BF16, .f32_output = true),
      FLOAT_OUTPUTS },
    { "float outputs", LAYER(NVFP4, 4, 3, 128, 64, BF16, .f32_output = true), FLOAT_OUTPUTS },
    { "wide scales", MATMUL(BATCHED, MXFP4, 2, 64, 128, BF16), WIDE_SCALES },
    { "wide scales", LAYER(FP8_BLOCK, 3, 2, 256, 64, F16), WIDE_SCALES },
    { "wide scales",
      MATMUL(GROUPED, MXFP8, 2, 256, 160, F16, .function = BQ_FUNCTION_RELU,
             .gating = BQ_GATING_SEPARATE),
      check_small_scales, spread_scales, .tokens = 12, .extent = ALSO_SMALL },
    { "beyond f16", LAYER(MXFP4, 4, 2, 192, 128, F16), BEYOND_F16, .extent = ALSO_SMALL },
    { "beyond f16", LAYER(NVFP4, 4, 2, 144, 80, F16), BEYOND_F16, .dispatch = true },
    { "beyond f16", LAYER(FP8_BLOCK, 3, 3, 259, 1152, F16, .f32_output = true), BEYOND_F16 },
    { "beyond f16",
      PROBLEM(.op = BQ_OP_MOE, .format = BQ_FORMAT_FP8_CHANNEL, F16, .experts = 4, .top_k = 2,
              .hidden = 130, .intermediate = 131, .function = BQ_FUNCTION_RELU2),
      BEYOND_F16 },
    { "several tiles", LAYER(FP8_BLOCK, 3, 2, 512, 384, BF16), check_crowd, .tokens = 16 },
    { "wide tiles", MATMUL(GROUPED, MXFP8, 2, 128, 512, BF16), check_crowd, .tokens = 700 },
    { "wide tiles", MATMUL(GROUPED, FP8_TENSOR, 2, 256, 1024, F16), check_crowd, .tokens = 1000 },
    { "wide tiles", LAYER(FP8_BLOCK, 4, 2, 512, 512, BF16), check_crowd, .tokens = 500 },
    { "top 1", LAYER(MXFP4, 3, 1, 64, 64, BF16), check_crowd, .tokens = 1100, .dispatch = true },
    { "top 9", LAYER(NVFP4, 40, 9, 32, 32, BF16), check_crowd, .tokens = 130,
      .extent = ALSO_SMALL },
    { "more picks than experts", LAYER(NVFP4, 2, 17, 32, 32, BF16), check_crowd, .tokens = 20 },
    { "long slots", MATMUL(GATHER, MXFP8, 2, 16, 32, F16), check_long_slots, .tokens = 3 * 601 },
    { "300 experts", LAYER(NVFP4, 300, 9, 32, 32, BF16), check_crowd, .tokens = 400,
      .dispatch = true },
    { "300 experts", MATMUL(GATHER, MXFP8, 300, 16, 32, F16), check_crowd, .tokens = 3000 },
    { "5000 experts", MATMUL(BATCHED, NVFP4, 5000, 8, 16, BF16), check_crowd, .tokens = 3000 },
    { "5000 experts", MATMUL(GROUPED, NVFP4, 5000, 8, 16, BF16), check_crowd, .tokens = 3000 },
    { "5000 experts", LAYER(NVFP4, 5000, 2, 16, 16, BF16), check_crowd, .tokens = 1500 },
    { 0 },
};
