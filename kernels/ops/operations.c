/* The operations, as rows. */
#include "ops/ops.h"

static bq_geometry matmul_geometry(const bq_problem *problem)
{
    return (bq_geometry){ .inputs = problem->k,
                          .outputs = problem->n / (problem->gating ? 2 : 1),
                          .width = problem->n,
                          .parts = problem->gating == BQ_GATING_SEPARATE ? 2 : 1 };
}

static bq_geometry moe_geometry(const bq_problem *problem)
{
    return (bq_geometry){ .inputs = problem->hidden,
                          .outputs = problem->hidden,
                          .width = problem->intermediate * (problem->gating ? 2 : 1),
                          .parts = problem->gating == BQ_GATING_SEPARATE ? 3 : 2 };
}

static bq_status check_moe(const bq_problem *problem)
{
    return problem->function
               ? BQ_OK
               : bq_fail(BQ_ERR_INPUT, "function is none; moe needs one, such as silu");
}

static bq_status check_no_epilogue(const bq_problem *problem)
{
    if (problem->function || problem->gating)
        return bq_fail(BQ_ERR_INPUT, "%s takes no function and no gating",
                       bq_operation_name((int)problem->op));
    return BQ_OK;
}

static bq_geometry embedding_geometry(const bq_problem *problem)
{
    return (bq_geometry){ .outputs = problem->k, .width = problem->k, .parts = 1 };
}

static bq_status check_embedding(const bq_problem *problem)
{
    if (problem->quantize_activations)
        return bq_fail(BQ_ERR_INPUT, "embedding has no activations to quantize");
    return check_no_epilogue(problem);
}

/* A token reads one row, and multiplies nothing. */
static void embedding_work(const bq_problem *problem, bq_work *work)
{
    size_t row = bq_codes_bytes(problem->format, 1, problem->k) +
                 bq_scales_bytes(problem->format, 1, problem->k);
    *work = (bq_work){ .bytes_per_token = work->bytes_per_token + (double)row };
}

static bq_geometry gradient_geometry(const bq_problem *problem)
{
    bool of_weights = problem->op == BQ_OP_WEIGHT_GRADIENT;
    return (bq_geometry){ .inputs = problem->n,
                          .outputs = problem->k,
                          .width = problem->k,
                          .fixed_rows = of_weights ? problem->experts * problem->n : 0 };
}

static bq_status check_gradient(const bq_problem *problem)
{
    const char *op = bq_operation_name((int)problem->op);
    if (problem->format != BQ_FORMAT_MXFP8 || problem->activation != BQ_DTYPE_BF16)
        return bq_fail(BQ_ERR_INPUT, "%s needs format mxfp8 and activation bf16", op);
    if (problem->quantize_activations)
        return bq_fail(BQ_ERR_INPUT, "%s takes backward_override, not quantize_activations", op);
    if (problem->experts * problem->n > BQ_MAX_EXTENT)
        return bq_fail(BQ_ERR_INPUT, "experts times n is over the limit of %" PRId64,
                       BQ_MAX_EXTENT);
    return check_no_epilogue(problem);
}

/* It reads W in BF16, or writes dW. */
static void gradient_work(const bq_problem *problem, bq_work *work)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    double weights = (double)problem->n * (double)problem->k;
    bq_dtype type = sizes.fixed_rows ? sizes.output : problem->activation;
    work->flops_per_token = 2 * weights;
    work->weight_bytes = (double)sizes.experts * weights * (double)bq_dtype_bytes(type);
}

// clang-format off
#define MATRIX { { "n", 8192 }, { "k", 6144 } }
#define MATRICES { { "experts", 8 }, { "n", 1536 }, { "k", 2048 } }
#define MATMUL .matmuls = 1, .geometry = matmul_geometry, .reference = bq_answer_matmuls
/* bq_reference_gradient answers a whole call, as the sums run over its rows. */
#define GRADIENT \
    MATRICES, .needs = BQ_ARG_X | BQ_ARG_OFFSETS | BQ_ARG_SAVED, .routing = BQ_BY_OFFSETS, \
    .matmuls = 1, .geometry = gradient_geometry, .check = check_gradient, .work = gradient_work

static const bq_operation_row operations[] = {
    [BQ_OP_DENSE] = {
        "dense", MATRIX, .needs = BQ_ARG_X, .allows = BQ_ARG_BIAS, MATMUL },
    [BQ_OP_BATCHED] = {
        "batched", MATRICES, .needs = BQ_ARG_X | BQ_ARG_IDS, .allows = BQ_ARG_BIAS,
        .routing = BQ_BY_IDS, MATMUL },
    [BQ_OP_GROUPED] = {
        "grouped", MATRICES, .needs = BQ_ARG_X | BQ_ARG_OFFSETS, .allows = BQ_ARG_BIAS,
        .routing = BQ_BY_OFFSETS, MATMUL },
    [BQ_OP_GATHER] = {
        "gather", MATRICES, .needs = BQ_ARG_X, .allows = BQ_ARG_BIAS | BQ_ARG_IDS | BQ_ARG_SLOTS,
        .routing = BQ_BY_IDS, MATMUL },
    [BQ_OP_MOE] = {
        "moe", { { "experts", 128 }, { "top_k", 8 }, { "hidden", 2048 }, { "intermediate", 768 } },
        .needs = BQ_ARG_X | BQ_ARG_IDS | BQ_ARG_ROUTING_WEIGHTS,
        .allows = BQ_ARG_BIAS | BQ_ARG_DOWN_BIAS, .routing = BQ_BY_IDS, .matmuls = 2,
        .geometry = moe_geometry, .reference = bq_answer_matmuls, .check = check_moe,
        .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_STACKED },
    [BQ_OP_EMBEDDING] = {
        "embedding", MATRIX, .needs = BQ_ARG_IDS, .geometry = embedding_geometry,
        .reference = bq_answer_lookups, .check = check_embedding, .work = embedding_work },
    [BQ_OP_INPUT_GRADIENT] = { "input_gradient", GRADIENT },
    [BQ_OP_WEIGHT_GRADIENT] = { "weight_gradient", GRADIENT },
};
// clang-format on

_Static_assert(1 << BQ_COUNT(operations) <= BQ_RUNS_DENSE_EPILOGUE, "each has a bit of `runs`");

const bq_operation_row *bq_operation_describe(bq_operation op)
{
    return (size_t)op < BQ_COUNT(operations) ? &operations[op] : NULL;
}

const char *bq_operation_name(int operation)
{
    const bq_operation_row *row = bq_operation_describe(operation);
    return row ? row->name : NULL;
}
