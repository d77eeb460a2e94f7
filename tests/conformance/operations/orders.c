/*
 * What a family's `order` promises. Parts of a batch are run alone, by the job's plan and by others
 * of its order, and must get the bits that they had in the whole. Float outputs hide no rounding.
 */
#include "tests/conformance/conformance.h"

static const void *rows_from(const void *array, int64_t first, size_t row_bytes)
{
    return array ? (const char *)array + (size_t)first * row_bytes : NULL;
}

static bq_args part_of(bq_args args, int64_t first, int64_t count)
{
    const bq_geometry *sizes = &trial.weights.sizes;
    size_t element = bq_dtype_bytes(trial.weights.problem.activation);
    args.tokens = count;
    args.x = rows_from(args.x, first, (size_t)sizes->inputs * element);
    args.ids = rows_from(args.ids, first, (size_t)sizes->picks * sizeof *args.ids);
    args.routing_weights =
        rows_from(args.routing_weights, first, (size_t)sizes->picks * sizeof(float));
    args.residual = rows_from(args.residual, first, (size_t)sizes->outputs * element);
    args.x_squares =
        rows_from(args.x_squares, first, (size_t)bq_square_count(sizes->inputs) * sizeof(float));
    return args;
}

static void expect_same_parts(const bq_op *op, const bq_args *args, const float *whole)
{
    const int64_t parts[][2] = {
        { 0, 1 }, { args->tokens - 1, 1 }, { 1, 2 }, { 3, 7 }, { 17, 37 }
    };
    int64_t outputs = trial.weights.sizes.outputs;
    for (size_t i = 0; i < BQ_COUNT(parts); i++) {
        bq_args part = part_of(*args, parts[i][0], parts[i][1]);
        bq_choice choice = BQ_INIT(bq_choice);
        OK(bq_op_explain(op, &BQ_INIT(bq_args, .tokens = part.tokens), &choice));
        announce(4, "%" PRId64 " tokens from %" PRId64 ", by %s %s", part.tokens, parts[i][0],
                 choice.family, choice.params);
        if (memcmp(run_call(&trial.weights, op, &part), whole + parts[i][0] * outputs,
                   (size_t)(part.tokens * outputs) * sizeof *whole) != 0)
            give_up("not the same bits as in the whole batch");
    }
}

/* A random one of the family's proposals with that order, or NULL. */
static const bq_plan *sibling(const bq_site *site, const bq_family *family, uint64_t order)
{
    size_t count = 0;
    const bq_candidate *all =
        proposals(site, family, family == trial.work->plan.family ? 200 : 1, &count);
    size_t start = count ? random_below((uint32_t)count) : 0;
    for (size_t i = 0; i < count; i++)
        if (bq_keeps_order(site, &all[(start + i) % count].plan, order))
            return &all[(start + i) % count].plan;
    return NULL;
}

static void in_parts(call *spec)
{
    const float *whole = checked_call(spec);
    expect_same_parts(trial.op, &spec->args, whole);
    if (!trial.work->plan.family)
        return;
    bq_site site = site_of(trial.work);
    uint64_t order = bq_plan_order(&site, &trial.work->plan, (char[BQ_ORDER_BYTES]){ 0 });
    for (size_t i = 0; bq_family_at(i); i++) {
        const bq_plan *plan = sibling(&site, bq_family_at(i), order);
        announce(20, "binding a plan of %s", bq_family_at(i)->name);
        if (plan)
            expect_same_parts(bind_weight(&trial.weights, trial.weight, plan, NULL), &spec->args,
                              whole);
    }
}

/* Such a token sends the CPU to another kernel, and must not take its neighbours along. */
static void with_a_vast_token(bq_args *args)
{
    bq_dtype type = trial.weights.problem.activation;
    size_t row_bytes = (size_t)trial.weights.sizes.inputs * bq_dtype_bytes(type);
    bq_from_floats(type, &(float){ 0x1p85f }, (char *)args->x + 12 * row_bytes, 1);
}

static bool has_range(void)
{
    const bq_problem *problem = &trial.weights.problem;
    return problem->activation != BQ_DTYPE_F16 && !problem->function && !problem->starts_norm;
}

/* F16 takes a stage that holds one by another path, and plans differ in their stages. */
static void with_far_scales(layer *weights)
{
    const bq_tensor *tensor = weights->tensors[0];
    for (size_t i = 0; i < bq_scales_bytes(tensor->format, tensor->n, tensor->k); i += 1009)
        ((uint8_t *)tensor->scales)[i] -= 25;
}

static const scenario scenarios[] = {
    { "parts of a batch", .changes = { with_biases }, .run = in_parts },
    { "parts beside a vast token", .changes = { with_a_vast_token }, .run = in_parts,
      .applies = has_range },
    { 0 },
};

#define DENSE(format, ...)                                                                         \
    PROBLEM(DENSE, format, .n = 136, .k = 1024, .batch_invariant = true, __VA_ARGS__)
#define LAYER(format, ...)                                                                         \
    PROBLEM(MOE, format, .experts = 5, .top_k = 3, .hidden = 256, .intermediate = 256, SWIGLU,     \
            .batch_invariant = true, __VA_ARGS__)
#define FLOATS .f32_output = true
#define QUANTIZED .quantize_activations = true

static const example variants[] = {
    { DENSE(NVFP4, BF16, FLOATS) },
    { DENSE(FP8_BLOCK, BF16, FLOATS, QUANTIZED) },
    { DENSE(FP8_CHANNEL, BF16, FLOATS, QUANTIZED) },
    { DENSE(MXFP4, BF16, FLOATS, QUANTIZED, .activation_format = BQ_X_FORMAT_FP8_BLOCK) },
    { DENSE(MXFP8, BF16, QUANTIZED) },
    { DENSE(FP8_BLOCK, F32), .dispatch = true },
    { DENSE(FP8_TENSOR, BF16) },
    { DENSE(INT4_G128, BF16, FLOATS) },
    { DENSE(AFFINE(3, 64), F32) },
    { DENSE(FP8_BLOCK, BF16, .residual = true, .starts_norm = true) },
    { DENSE(FP8_BLOCK, BF16, FLOATS, QUANTIZED, .finishes_norm = true) },
    { DENSE(NVFP4, BF16, FLOATS, .finishes_norm = true, SEPARATE(GELU_TANH)) },
    { PROBLEM(GATHER, MXFP4, F16, QUANTIZED, .experts = 3, .n = 72, .k = 256,
              .batch_invariant = true) },
    { LAYER(MXFP4, BF16, FLOATS), .dispatch = true },
    { LAYER(FP8_BLOCK, BF16, FLOATS, QUANTIZED) },
    { LAYER(NVFP4, F16, FLOATS) },
    { 0 },
};

void add_order_examples(void)
{
    example common = { "batch-invariant", .script = scenarios, .tokens = 150, .declines = NO_CALL,
                       .each_call = true };
    add_variants(common, variants);
    common.prepare = with_far_scales;
    add_variants(common, (const example[]){ { DENSE(MXFP8, F16, FLOATS) }, { 0 } });
    common.prepare = NULL;

    /* K in two. The other plans of the first lie in two families. The second is a narrow tile,
     * which has a loop of its own without the option. */
    common.target = common.small = "sm_90";
    common.pick = GIVEN;
    common.tokens = 70;
    add_variants(common, (const example[]){
                             { DENSE(FP8_BLOCK, BF16, FLOATS, QUANTIZED), .family = "cuda_fp8_swap",
                               .params.values = { 64, 24, 256, 1, 2, 1, 3, 0, 8, 1, 0, 1 } },
                             { DENSE(NVFP4, BF16, FLOATS), .family = "cuda_wgmma",
                               .params.values = { 64, 8, 256, 1, 2, 1, 3, 0, 8, 1, 0 } },
                             { 0 } });
}
