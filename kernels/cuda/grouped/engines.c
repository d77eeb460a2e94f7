/*
 * Experts by cuBLASLt's grouped GEMM. `grouped` multiplies values by decoded weights, and `native`
 * multiplies codes by cuda_rows.1. `rows_plain` is that layout's last resort on Blackwell, with a
 * slow kernel in the library's place. A matmul is:
 *
 *     describe.cu   the groups, from the list of token tiles, so that nothing waits for the host
 *     decode.cu     the active experts' weights; or scales.cu, the scales of x for each group
 *     the library
 *     finish.cu     all that the library leaves undone, unless there is nothing
 *
 * The library has no gate, no map of rows and, on Hopper, no bias and one alpha for all groups. So
 * it only sums, and in FP32 unless the sums are already the results. Their type follows from the
 * matmul alone, and every expert has its groups even when it is idle. So all calls of a plan run
 * the one algorithm that the tuner checked.
 */
#include <math.h>
#include <stdio.h>

#include "cuda/cublaslt/cublaslt.h"
#include "cuda/grouped/arguments.h"
#include "cuda/rows/rows.h"
#include "gpu/matmul/engine.h"

enum { TOKENS, MEAN_TOKENS, VERSION, RANK };
enum { DESCRIBE, FINISH, OWN };
enum { THREADS = BQ_GROUPED_THREADS, TILE = BQ_GROUPED_TILE, CELL_BYTES = 16 };

static bool has_codes(const bq_matmul *matmul)
{
    return matmul->x == BQ_X_CODES;
}

static bq_lt_mode mode_of(const bq_matmul *matmul)
{
    return has_codes(matmul) ? bq_lt_mode_of(matmul->format, false)
                             : bq_lt_mode_of_values(matmul->activation);
}

static bool moves_scales(const bq_matmul *matmul)
{
    return mode_of(matmul).x != BQ_LT_UNSCALED;
}

/* The tensor's scale, or what decoded F16 weights were divided by. */
static bool has_factor(const bq_matmul *matmul)
{
    return has_codes(matmul) ? matmul->format == BQ_FORMAT_NVFP4
                             : matmul->activation == BQ_DTYPE_F16;
}

static bool sums_are_results(const bq_matmul *matmul)
{
    return !matmul->function && !matmul->gating && !has_factor(matmul) &&
           (!has_codes(matmul) || moves_scales(matmul));
}

/* A bias would round 16-bit sums a second time, which only BF16's bound has room for. */
static bq_dtype sum_type(const bq_matmul *matmul)
{
    return sums_are_results(matmul) && !matmul->f32_output && matmul->activation == BQ_DTYPE_BF16
               ? BQ_DTYPE_BF16
               : BQ_DTYPE_F32;
}

static bool can_write_y(const bq_matmul *matmul)
{
    return sums_are_results(matmul) && matmul->rows == BQ_ROWS_LISTED && matmul->n % 8 == 0 &&
           (matmul->f32_output || matmul->activation == BQ_DTYPE_BF16) &&
           mode_of(matmul).tokens_multiple == 1;
}

static int64_t part_rows(const bq_matmul *matmul)
{
    return matmul->n / bq_matmul_parts(matmul);
}

static int group_count(const bq_matmul *matmul)
{
    return (int)matmul->experts * bq_matmul_parts(matmul);
}

/* The elements of x in so many bytes. */
static int64_t elements_in(const bq_matmul *matmul, int64_t bytes)
{
    return bytes * 8 / (has_codes(matmul) ? bq_format_describe(matmul->format)->code_bits : 16);
}

static bq_lt_product mean_product(const bq_matmul *matmul, const bq_params *params)
{
    bq_lt_mode mode = mode_of(matmul);
    return (bq_lt_product){ .type = mode.type,
                            .output = sum_type(matmul),
                            .tokens = params->values[MEAN_TOKENS],
                            .n = bq_round_up(part_rows(matmul), 8),
                            .k = bq_round_up(matmul->k, elements_in(matmul, CELL_BYTES)),
                            .w.mode = mode.w,
                            .x.mode = mode.x };
}

/* The job's sizes, which need no call. */
static bq_grouped_job sized_job(const bq_matmul *matmul, bq_dtype sums)
{
    bq_format format = matmul->format;
    bq_lt_product mean = mean_product(matmul, &(bq_params){ 0 });
    int64_t n = part_rows(matmul), part_sums = mean.n * (int64_t)bq_dtype_bytes(sums);
    bq_grouped_job job = { .sums_pitch = part_sums * bq_matmul_parts(matmul),
                           .part_sums = part_sums,
                           .parts = bq_matmul_parts(matmul),
                           .scale_rows = 1,
                           .tokens_multiple = mode_of(matmul).tokens_multiple,
                           .n = (int)mean.n,
                           .k = (int)mean.k };
    if (!has_codes(matmul)) {
        job.part_pitch = bq_round_up(bq_gpu_records_bytes(format, n, matmul->k), BQ_ALIGNMENT);
        job.factor_offset = bq_gpu_tail_offset(format, n, matmul->k);
        job.decoded_pitch = bq_lt_decoded_bytes(matmul->activation, n, matmul->k);
        job.w_stride = (int)bq_round_up(matmul->k, 64);
        return job;
    }
    job.shape = bq_cuda_rows_shape_of(format, n, matmul->k);
    job.part_pitch = bq_round_up(bq_cuda_rows_bytes(job.shape), BQ_ALIGNMENT);
    job.factor_offset = job.shape.tensor_scale_offset;
    job.w_stride = (int)elements_in(matmul, job.shape.pitch);
    if (moves_scales(matmul)) {
        bool floats = mean.x.mode == BQ_LT_PER_128;
        job.scale_rows = floats ? 4 : 128;
        job.scales_pitch =
            floats ? 4 * bq_activation_sizes_of(format, matmul->k).blocks : job.shape.scale_pitch;
    }
    return job;
}

/* Offsets in the workspace, which starts with the library's own. */
typedef struct places {
    int64_t groups, spans, decoded, scales, sums, end;
} places;

static int64_t after(int64_t offset, int64_t bytes)
{
    return offset + bq_round_up(bytes, BQ_ALIGNMENT);
}

/* Every active expert has a token tile. */
static int64_t most_actives(const bq_matmul *matmul, int64_t tokens)
{
    return bq_min(matmul->experts, tokens / TILE);
}

static places places_for(const bq_matmul *matmul, const bq_grouped_job *job, int64_t tokens)
{
    int64_t actives = most_actives(matmul, tokens);
    places at = { .groups = BQ_GEMM_WORKSPACE_BYTES };
    at.spans = after(at.groups, bq_lt_groups_bytes(group_count(matmul)));
    at.decoded = after(at.spans, actives * (int64_t)sizeof(bq_grouped_span));
    at.scales = after(at.decoded, actives * job->parts * job->decoded_pitch);
    at.sums = after(at.scales, (tokens + (actives + 1) * job->scale_rows) * job->scales_pitch);
    at.end = after(at.sums, (tokens + (actives + 1) * BQ_GROUPED_SUM_ROWS) * job->sums_pitch);
    return at;
}

/* A plan that calls the library has its algorithm as its state. */
static bq_grouped_job sized_job_of(const bq_matmul_plan *plan)
{
    return sized_job(&plan->matmul, plan->state ? sum_type(&plan->matmul) : BQ_DTYPE_F32);
}

static size_t workspace_bytes(const bq_matmul_plan *plan, int64_t tokens)
{
    bq_grouped_job job = sized_job_of(plan);
    return (size_t)places_for(&plan->matmul, &job, tokens).end;
}

static bq_grouped_job job_of(const bq_matmul_plan *plan, const bq_matmul_call *call)
{
    const bq_matmul *matmul = &plan->matmul;
    bq_grouped_job job = sized_job_of(plan);
    places at = places_for(matmul, &job, call->tokens);
    unsigned char *workspace = call->workspace;
    bool writes_y = plan->state && can_write_y(matmul) && !call->bias &&
                    ((uintptr_t)call->y.start | call->y.pitch) % CELL_BYTES == 0;
    job.product = bq_matmul_product(matmul, call);
    job.groups = bq_lt_groups_at(workspace + at.groups, group_count(matmul));
    job.spans = (bq_grouped_span *)(workspace + at.spans);
    job.decoded = has_codes(matmul) ? NULL : workspace + at.decoded;
    job.scales = workspace + at.scales;
    job.sums = writes_y ? NULL : workspace + at.sums;
    job.x_stride = (int)elements_in(matmul, call->x.pitch);
    job.y_stride = (int)((writes_y ? call->y.pitch : job.sums_pitch) / (job.part_sums / job.n));
    return job;
}

static bq_status run(const bq_matmul_plan *plan, int kernel, bq_grouped_job *job, int64_t across,
                     int64_t down, bq_stream stream)
{
    bq_launch request = { .blocks = { across, bq_min(down, BQ_GPU_MOST_GRID_HEIGHT) },
                          .threads = THREADS,
                          .arguments = (void *[]){ job } };
    return bq_gpu_launch(plan->matmul.device, plan->kernels[kernel], &request, stream);
}

static bq_status call_library(const bq_matmul_plan *plan, const bq_matmul_call *call,
                              bq_grouped_job *job, bq_stream stream)
{
    const bq_matmul *matmul = &plan->matmul;
    if (!has_codes(matmul))
        BQ_TRY(run(plan, OWN, job, bq_gpu_decoder_blocks(part_rows(matmul), job->product.slabs),
                   most_actives(matmul, call->tokens) * job->parts, stream));
    if (moves_scales(matmul))
        BQ_TRY(run(plan, OWN, job, call->tokens / TILE, 1, stream));
    bq_lt_product product = bq_lt_grouped(mean_product(matmul, &plan->params), &job->groups);
    return bq_lt_run(plan->state, &product, call->workspace, stream);
}

static bq_status launch(const bq_matmul_plan *plan, const bq_matmul_call *call, bq_stream stream)
{
    bq_grouped_job job = job_of(plan, call);
    int64_t tiles = call->tokens / TILE, n = plan->matmul.n;
    int64_t outputs = plan->matmul.gating ? n / 2 : n;
    BQ_TRY(run(plan, DESCRIBE, &job, bq_ceil_div(job.groups.count, THREADS), 1, stream));
    BQ_TRY(plan->state ? call_library(plan, call, &job, stream)
                       : run(plan, OWN, &job, tiles, bq_ceil_div(n, 32), stream));
    return job.sums ? run(plan, FINISH, &job, tiles, bq_ceil_div(outputs, THREADS), stream) : BQ_OK;
}

static void common_sources(const bq_matmul *matmul, bq_dtype sums,
                           bq_source_text texts[BQ_STEP_KERNELS])
{
    char definitions[80];
    snprintf(definitions, sizeof definitions,
             "#define Sum %s\nconstexpr bool CODES = %d, FACTOR = %d;\n", bq_gpu_type_name(sums),
             has_codes(matmul), has_factor(matmul));
    texts[DESCRIBE] =
        (bq_source_text){ "describe_groups",
                          bq_gpu_source(0, BQ_DTYPE_BF16, "grouped/describe.cu", "") };
    texts[FINISH] = (bq_source_text){ "finish_groups",
                                      bq_matmul_source(matmul, "grouped/finish.cu", definitions) };
}

static size_t sources(const bq_matmul *matmul, const bq_params *params,
                      bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)params;
    common_sources(matmul, sum_type(matmul), texts);
    if (moves_scales(matmul))
        texts[OWN] = (bq_source_text){ "move_scales", bq_gpu_source(matmul->format, BQ_DTYPE_BF16,
                                                                    "grouped/scales.cu", "") };
    else if (has_codes(matmul))
        return OWN;
    else
        texts[OWN] =
            (bq_source_text){ "decode_groups",
                              bq_gpu_source(matmul->format, matmul->activation, "grouped/decode.cu",
                                            bq_gpu_records_definition(matmul->row_records)) };
    return OWN + 1;
}

static const char *why_not_types(const bq_matmul *matmul)
{
    if (matmul->activation == BQ_DTYPE_F32)
        return "cuBLASLt's grouped GEMM is too coarse for f32";
    if (has_codes(matmul) && !bq_cuda_takes_codes(&matmul->device->caps, matmul->format))
        return "cuBLASLt has no mode for this format on this GPU";
    return NULL;
}

static const char *why_not(const bq_matmul *matmul, const bq_params *params)
{
    (void)params;
    const char *reason = why_not_types(matmul);
    if (reason)
        return reason;
    if (!has_codes(matmul) && matmul->k % 8)
        return "the rows of x are not whole cells of 16 bytes";
    if (bq_round_up(matmul->n, 64) * bq_round_up(matmul->k, 128) > INT32_MAX)
        return "an expert spans more than 2^31 elements";
    return bq_lt_why_not_grouped(matmul->device);
}

/* Offsets stay within 32 bits, as in the dense call, and so do the bytes of a row. */
static const char *declines(const bq_matmul_plan *plan, const bq_matmul_call *call)
{
    const bq_matmul *matmul = &plan->matmul;
    if (!has_codes(matmul) && call->too_narrow_across)
        return "the scales spread too widely for weights in F16";
    int64_t widest = bq_max(bq_max(elements_in(matmul, call->x.pitch), call->y.pitch / 2),
                            bq_round_up(matmul->n, 16));
    return widest > INT32_MAX / bq_max(call->tokens, 4) ? "x or y spans more than 2^31 elements"
                                                        : NULL;
}

// clang-format off
#define CONSTANTS(X) \
    X(launch_us, 12) \
    X(math_scale, 1) \
    X(memory_scale, 1) \
    X(pass_scale, 1.15)
// clang-format on
BQ_COST_MODEL(bq_grouped_costs, "grouped", CONSTANTS);

/* From published rates. `matmul` has the rows of all the active experts. */
static double estimate_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(matmul->constants, &bq_grouped_costs);
    const bq_caps *caps = &matmul->device->caps;
    double weights = (double)matmul->n * (double)matmul->k, packed = bq_matmul_weight_bytes(matmul);
    double read = has_codes(matmul) ? packed : 2 * weights;
    double math_us = 2 * weights * (double)bq_round_up(tokens, 64) /
                     (mode_of(matmul).speed * caps->flops_per_us);
    double sums = (double)tokens * (double)matmul->n;
    double passes =
        (has_codes(matmul) ? 0 : packed + read) +
        (can_write_y(matmul) ? 0 : sums * (double)(1 + bq_dtype_bytes(sum_type(matmul))));
    return (fit->launch_us +
            fmax(fit->math_scale * math_us, fit->memory_scale * read / caps->bytes_per_us) +
            fit->pass_scale * passes / caps->bytes_per_us) *
           (1 + 0.01 * params->values[RANK]);
}

static double plain_us(const bq_matmul *matmul, const bq_params *params, int64_t tokens)
{
    (void)params;
    const bq_caps *caps = &matmul->device->caps;
    double products = (double)tokens * (double)matmul->n * (double)matmul->k;
    return 30 + products / (8 * caps->units * caps->clock_mhz);
}

static void propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    bq_params params = { { TILE, bq_lt_nearest_mean(proposals->tokens) } };
    if (why_not(matmul, &params))
        return;
    params.values[VERSION] = bq_lt_version();
    int ranks = bq_lt_ranks(matmul->device, mean_product(matmul, &params), group_count(matmul));
    for (; params.values[RANK] < ranks; params.values[RANK]++)
        proposals->add(proposals, &params);
}

static bq_status load(bq_matmul_plan *plan)
{
    const bq_matmul *matmul = &plan->matmul;
    return bq_lt_load_rank(matmul->device, plan->params.values[RANK],
                           mean_product(matmul, &plan->params), group_count(matmul), &plan->state);
}

static bool carried_over(const bq_params *params)
{
    return params->values[VERSION] != bq_lt_version();
}

#define TILE_AXIS BQ_AXIS("tokens", TILE)
#define SHARED_AXES                                                                                \
    TILE_AXIS, BQ_LT_MEAN_AXIS,                                                                    \
    {                                                                                              \
        .name = "version"                                                                          \
    }

#define ALL_ENGINES                                                                                \
    .code = BQ_CODE, .experts_only = true, .epilogues = true, .launch = launch,                    \
    .workspace_bytes = workspace_bytes, .library = bq_lt_grouped_library
#define LIBRARY_ENGINES                                                                            \
    ALL_ENGINES, .needs_table = true, .axes = BQ_AXES(SHARED_AXES, BQ_LT_RANK_AXIS),               \
                 .experts = { BQ_AXES(SHARED_AXES), BQ_AXES(BQ_LT_RANK_AXIS) },                    \
                 .why_not = why_not, .estimate_us = estimate_us, .costs = &bq_grouped_costs,       \
                 .sources = sources, .propose = propose, .load = load, .declines = declines,       \
                 .carried_over = carried_over
#define ON_CODES                                                                                   \
    .formats = BQ_BLOCK_FORMATS & ~BQ_FORMAT_BIT(BQ_FORMAT_MXFP4), .layout = &bq_cuda_rows,        \
    .takes = 1U << BQ_X_CODES

const bq_engine bq_grouped_engine = {
    .name = "grouped",
    LIBRARY_ENGINES,
    .strategy = BQ_STRATEGY_DEQUANT,
    .formats = BQ_RECORD_FORMATS,
    .takes = 1U << BQ_X_VALUES | 1U << BQ_X_SCALED,
    .reads_row_records = true,
    .needs_aligned_x = true,
};

const bq_engine bq_native_engine = {
    .name = "native",
    LIBRARY_ENGINES,
    ON_CODES,
    .strategy = BQ_STRATEGY_NATIVE,
};

static const char *plain_why_not(const bq_matmul *matmul, const bq_params *params)
{
    (void)params;
    int arch = matmul->device->caps.arch;
    return arch <= 90 || arch >= 120 ? "this GPU needs no such last resort" : why_not_types(matmul);
}

static size_t plain_sources(const bq_matmul *matmul, const bq_params *params,
                            bq_source_text texts[BQ_STEP_KERNELS])
{
    (void)params;
    common_sources(matmul, BQ_DTYPE_F32, texts);
    texts[OWN] = (bq_source_text){ "plain_groups", bq_gpu_source(matmul->format, BQ_DTYPE_BF16,
                                                                 "grouped/plain.cu", "") };
    return OWN + 1;
}

static void plain_propose(const bq_matmul *matmul, bq_proposals *proposals)
{
    (void)matmul;
    proposals->add(proposals, &(bq_params){ .values[TOKENS] = TILE });
}

/* It names the library so that, without one, the tuner spends nothing on this layout. */
const bq_engine bq_rows_plain_engine = {
    .name = "rows_plain",
    ALL_ENGINES,
    ON_CODES,
    .axes = BQ_AXES(TILE_AXIS),
    .experts.shared = BQ_AXES(TILE_AXIS),
    .why_not = plain_why_not,
    .estimate_us = plain_us,
    .sources = plain_sources,
    .propose = plain_propose,
};
