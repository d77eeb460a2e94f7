/*
 * The cuda_gradient family: list.cu cleans the offsets, stage.cu rounds and transposes each operand
 * into the workspace, and multiply.cu takes the product. Grids are sized for the worst offsets, and
 * the blocks that a call does not need return at once.
 */
#include <math.h>
#include <stdio.h>

#include "code_hashes.h"
#include "cuda/training/arguments.h"
#include "gpu/records/records.h"

enum { TILE_ROWS, TILE_COLUMNS, STAGES };
enum { LIST, STAGE, MULTIPLY, KERNELS };
enum { SLAB = BQ_CUDA_SLAB, LINE_BYTES = 2 * SLAB, ALIGNMENT = 256 };

static const bq_axis axes[] = {
    [TILE_ROWS] = BQ_AXIS("tile_rows", 32, 64, 128),
    [TILE_COLUMNS] = BQ_AXIS("tile_columns", 64, 128, 256),
    [STAGES] = BQ_AXIS("stages", 2, 3, 4),
};

static bool is_of_weights(const bq_problem *problem)
{
    return problem->op == BQ_OP_WEIGHT_GRADIENT;
}

static int warps_across(const bq_params *params)
{
    return params->values[TILE_COLUMNS] > 128 ? 4 : 2;
}

static int64_t shared_bytes(const bq_params *params)
{
    const int32_t *values = params->values;
    return (int64_t)values[STAGES] * (values[TILE_ROWS] + values[TILE_COLUMNS]) * LINE_BYTES;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return shared_bytes(params) > site->device->caps.shared_bytes
               ? "the stages exceed shared memory"
               : NULL;
}

/* The most pieces of this size that any offsets cut the tokens into. */
static int64_t most_pieces(const bq_problem *problem, int64_t tokens, int64_t size)
{
    return (tokens + bq_min(problem->experts, tokens) * (size - 1)) / size;
}

/* From first principles, and not fitted to timings. A block is bound by its tensor cores or by
 * filling its stages, and resident blocks hide each other's start and end. */
static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const bq_problem *problem = site->problem;
    const bq_caps *caps = &site->device->caps;
    double n = (double)problem->n, k = (double)problem->k, experts = (double)problem->experts;
    double rows = params->values[TILE_ROWS], columns = params->values[TILE_COLUMNS];
    double active = experts * (1 - pow(1 - 1 / experts, (double)tokens));
    double group = (double)tokens / active;
    bool of_weights = is_of_weights(problem);
    double bands = of_weights ? experts * ceil(n / rows) : active * fmax(1, group / rows + 0.5);
    double slabs = of_weights ? fmax(1, group / SLAB + 0.5) * active / experts : ceil(n / SLAB);
    double turns = ceil(bands * ceil(k / columns) / caps->units);
    double resident = fmin(fmin(turns, 32768 / (rows * columns)),
                           floor((double)caps->shared_bytes / (double)shared_bytes(params)));
    double slab_us = fmax(2 * rows * columns * SLAB * caps->units / (0.6 * caps->flops_per_us),
                          (rows + columns) * LINE_BYTES / (32 * caps->clock_mhz));
    double waiting_us = (2 + 0.4 * slabs / (params->values[STAGES] - 1)) / fmax(1, resident);
    double bytes = 6 * (double)tokens * (n + k) + (of_weights ? 2 * experts : 4 * active) * n * k;
    return 8 + bytes / caps->bytes_per_us + turns * (slabs * slab_us + waiting_us);
}

static bq_source_text source_of(const char *entry, const char *file, const char *definitions)
{
    return (bq_source_text){ entry,
                             bq_gpu_source(BQ_FORMAT_MXFP8, BQ_DTYPE_BF16, file, definitions) };
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    char definitions[160];
    snprintf(definitions, sizeof definitions,
             "#define Output %s\n"
             "constexpr int TILE_ROWS = %d, TILE_COLUMNS = %d, STAGES = %d, WARPS_ACROSS = %d;\n",
             bq_gpu_type_name(bq_problem_geometry(site->problem).output), params->values[TILE_ROWS],
             params->values[TILE_COLUMNS], params->values[STAGES], warps_across(params));
    sources[LIST] = source_of("list_groups", "training/list.cu", "");
    sources[STAGE] = source_of("stage_operand", "training/stage.cu", "");
    sources[MULTIPLY] = source_of("multiply", "training/multiply.cu", definitions);
    return KERNELS;
}

/* The workspace holds the list of groups, and then the two staged operands. */
typedef struct placement {
    int64_t left_bands, right_bands; /* of SLAB rows of the source */
    size_t left, right, end;
} placement;

static placement place(const bq_problem *problem, int64_t tokens)
{
    int64_t slabs = bq_ceil_div(problem->n, SLAB), pieces = most_pieces(problem, tokens, SLAB);
    bool of_weights = is_of_weights(problem);
    placement at = { .left_bands = of_weights ? pieces : bq_ceil_div(tokens, SLAB),
                     .right_bands = of_weights ? pieces : problem->experts * slabs };
    at.left = bq_round_up((problem->experts + 1) * (int64_t)sizeof(bq_cuda_group), ALIGNMENT);
    at.right = at.left + (size_t)(of_weights ? pieces * problem->n : slabs * tokens) * LINE_BYTES;
    at.end = at.right + (size_t)(at.right_bands * problem->k) * LINE_BYTES;
    return at;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return place(instance->site.problem, tokens).end;
}

static bq_status list_groups(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_problem *problem = instance->site.problem;
    int experts = (int)problem->experts, tokens = (int)call->tokens;
    int piece = is_of_weights(problem) ? SLAB : instance->params.values[TILE_ROWS];
    bq_launch request = { .blocks = { 1 },
                          .threads = 32,
                          .arguments = (void *[]){ (void *)&call->offsets, &experts, &tokens,
                                                   &piece, (void *)&call->workspace } };
    return bq_gpu_launch(instance->site.device, instance->kernels[LIST], &request, stream);
}

static bq_status stage(const bq_instance *instance, bq_cuda_operand *operand, int64_t bands,
                       bq_stream stream)
{
    bq_launch request = { .blocks = { bands * bq_ceil_div(operand->columns, SLAB) },
                          .threads = BQ_CUDA_STAGING_THREADS,
                          .shared_bytes = (size_t)SLAB * (LINE_BYTES + 4),
                          .arguments = (void *[]){ operand } };
    return bq_gpu_launch(instance->site.device, instance->kernels[STAGE], &request, stream);
}

static bq_status multiply(const bq_instance *instance, bq_gradient_product *job, bq_stream stream)
{
    const bq_params *params = &instance->params;
    int rows = params->values[TILE_ROWS];
    int64_t bands = job->of_weights ? job->experts * bq_ceil_div(job->n, rows)
                                    : most_pieces(instance->site.problem, job->tokens, rows);
    bq_launch request = { .blocks = { bands * bq_ceil_div(job->k, params->values[TILE_COLUMNS]) },
                          .threads = 64 * warps_across(params),
                          .shared_bytes = shared_bytes(params),
                          .arguments = (void *[]){ job } };
    return bq_gpu_launch(instance->site.device, instance->kernels[MULTIPLY], &request, stream);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_problem *problem = instance->site.problem;
    bool of_weights = is_of_weights(problem);
    placement at = place(problem, call->tokens);
    bq_cuda_operand left = {
        .from = call->x,
        .to = (void *)((char *)call->workspace + at.left),
        .groups = call->workspace,
        .stride = call->x_stride,
        .kind = of_weights ? BQ_CUDA_GROUPS_TRANSPOSED : BQ_CUDA_ROWS_AS_THEY_ARE,
        .experts = (int)problem->experts,
        .rows = (int)call->tokens,
        .columns = (int)problem->n,
        .rounds_after = problem->backward_override == BQ_BACKWARD_QUANTIZED,
    };
    bq_cuda_operand right = left;
    right.from = call->saved;
    right.to = (void *)((char *)call->workspace + at.right);
    right.stride = right.columns = (int)problem->k;
    right.kind = of_weights ? BQ_CUDA_GROUPS_TRANSPOSED : BQ_CUDA_WEIGHTS_TRANSPOSED;
    right.rows = of_weights ? left.rows : left.columns;
    right.rounds_before = problem->backward_override == BQ_BACKWARD_DEQUANTIZED;
    bq_gradient_product job = {
        left.to,    right.to,     left.groups, call->y,      call->y_stride,
        of_weights, left.experts, left.rows,   left.columns, right.columns
    };
    BQ_TRY(list_groups(instance, call, stream));
    BQ_TRY(stage(instance, &left, at.left_bands, stream));
    BQ_TRY(stage(instance, &right, at.right_bands, stream));
    return multiply(instance, &job, stream);
}

const bq_family bq_cuda_gradient = {
    .name = "gradient",
    .strategy = BQ_STRATEGY_DEQUANT,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .last_resort = true,
    .runs = BQ_RUNS_GRADIENTS,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .sources = sources,
    .workspace_bytes = workspace_bytes,
};
