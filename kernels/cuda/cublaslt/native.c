/*
 * The cuda_native family: the quantizer, then cuBLASLt on cuda_rows.1.
 *
 * Prequantized rows that already lie as the library wants them skip the quantizer. Where the
 * library will not write the caller's y, for its sizes, its alignment or a bias, it writes a padded
 * one in the workspace, and finish.cu moves that. Only Hopper's library applies a scale for each
 * row. Elsewhere it writes FP32 sums of the codes there, and rescale.cu makes y of those.
 */
#include <math.h>
#include <stdlib.h>

#include "bq_tensor.h"
#include "code_hashes.h"
#include "cuda/cublaslt/cublaslt.h"
#include "cuda/rows/rows.h"
#include "gpu/quantize/quantize.h"

enum { QUANTIZER, FINISH };
enum { RUNS_AXIS = BQ_GEMM_AXES, PADDING = 16, FINISH_THREADS = 256 };

static const bq_axis axes[] = { BQ_GEMM_AXIS_LIST, BQ_GPU_QUANTIZER_AXIS };

static bq_lt_mode mode_of(const bq_site *site)
{
    const bq_problem *problem = site->problem;
    bq_lt_mode own = bq_lt_mode_of(problem->format, site->device->caps.arch == 90);
    if (problem->format == BQ_FORMAT_FP8_TENSOR && problem->scaling == BQ_SCALING_STATIC)
        own.w = own.x = BQ_LT_SCALAR;
    return own;
}

static bool rescales(const bq_site *site)
{
    return mode_of(site).w == BQ_LT_UNSCALED;
}

static bool swizzles(const bq_problem *problem)
{
    return bq_format_describe(problem->format)->scale_type != BQ_SCALE_F32;
}

static bool can_skip_quantizer(const bq_problem *problem)
{
    return problem->scaling == BQ_SCALING_PREQUANTIZED && !swizzles(problem);
}

static bq_gpu_quantizer quantizer_of(const bq_problem *problem, const bq_params *params)
{
    return bq_gpu_quantizer_of(problem,
                               swizzles(problem) ? BQ_GPU_WRITES_SWIZZLED : BQ_GPU_WRITES_CODES,
                               params->values[RUNS_AXIS]);
}

/* Offsets in the workspace, which starts with the library's own. */
typedef struct places {
    int64_t alpha_beta, codes, scales, y, end;
} places;

static places places_for(const bq_site *site, int64_t tokens)
{
    const bq_problem *problem = site->problem;
    int64_t rows = bq_round_up(tokens, PADDING);
    int64_t scales = swizzles(problem)
                         ? (int64_t)bq_swizzled_bytes(problem->format, rows, problem->k)
                         : 4 * rows * bq_activation_sizes_of(problem->format, problem->k).blocks;
    places at = { BQ_GEMM_WORKSPACE_BYTES, .codes = BQ_GEMM_WORKSPACE_BYTES + BQ_ALIGNMENT };
    at.scales = at.codes + rows * bq_cuda_rows_pitch(problem->format, problem->k);
    at.y = at.scales + bq_round_up(scales, BQ_ALIGNMENT);
    at.end = at.y + (rescales(site) ? 4 : 2) * rows * bq_round_up(problem->n, PADDING);
    return at;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return places_for(&instance->site, tokens).end;
}

static bool x_suits(const bq_problem *problem, const bq_call *call, const bq_lt_product *product)
{
    bool one_block = bq_activation_sizes_of(problem->format, problem->k).blocks == 1;
    return can_skip_quantizer(problem) && product->tokens == call->tokens &&
           product->k == problem->k &&
           ((uintptr_t)call->x | (uintptr_t)call->x_scales | call->x_stride) % 16 == 0 &&
           call->x_scale_row_stride == 1 &&
           (one_block || call->x_scale_column_stride == call->tokens);
}

static bq_lt_product product_of(const bq_site *site, const bq_call *call, bool padded)
{
    const bq_problem *problem = site->problem;
    bq_lt_mode own = mode_of(site);
    padded |= rescales(site);
    places at = places_for(site, call->tokens);
    bq_cuda_rows_shape shape = bq_cuda_rows_shape_of(problem->format, problem->n, problem->k);
    int64_t codes_a_byte = 8 / bq_format_describe(problem->format)->code_bits;
    const char *weights = call->weights;
    char *workspace = call->workspace ? call->workspace : BQ_LT_SOME_ADDRESS;
    int64_t n = bq_round_up(problem->n, padded ? PADDING : 1);
    bq_lt_product product = {
        .type = own.type,
        .output = rescales(site) ? BQ_DTYPE_F32 : problem->activation,
        .tokens = bq_round_up(call->tokens, padded ? PADDING : 1),
        .n = n,
        .k = bq_round_up(problem->k, 16 * codes_a_byte),
        .w = { weights, shape.pitch * codes_a_byte, weights + shape.scales_offset, own.w },
        .x = { workspace + at.codes, shape.pitch * codes_a_byte, workspace + at.scales, own.x },
        .bias = padded ? NULL : call->bias,
        .y = padded ? workspace + at.y : call->y,
        .y_stride = padded || call->tokens == 1 ? n : call->y_stride,
        .alpha_beta =
            problem->format == BQ_FORMAT_NVFP4 ? (const void *)(workspace + at.alpha_beta) : NULL,
    };
    if (x_suits(problem, call, &product))
        product.x = (bq_lt_operand){ call->x, call->x_stride, call->x_scales, own.x };
    return product;
}

static bool sizes_suit(const bq_site *site, const bq_lt_product *product)
{
    return product->tokens % mode_of(site).tokens_multiple == 0 && product->n % 8 == 0 &&
           product->y_stride % 8 == 0;
}

/* The product that writes y itself, or else the padded one. Returns why neither will do. */
static const char *choose(const bq_instance *instance, const bq_call *call, bq_lt_product *product)
{
    const bq_site *site = &instance->site;
    *product = product_of(site, call, false);
    if (sizes_suit(site, product) && !bq_lt_declines(instance->state, product))
        return NULL;
    *product = product_of(site, call, true);
    return bq_lt_declines(instance->state, product);
}

static const char *declines(const bq_instance *instance, const bq_call *call)
{
    return choose(instance, call, &(bq_lt_product){ 0 });
}

static bq_status quantize(const bq_instance *instance, const bq_call *call,
                          const bq_lt_product *product, bq_stream stream)
{
    const bq_site *site = &instance->site;
    bq_cuda_rows_shape shape =
        bq_cuda_rows_shape_of(site->problem->format, site->problem->n, site->problem->k);
    bq_gpu_quantizer quantizer = quantizer_of(site->problem, &instance->params);
    bq_activations x = bq_call_activations(site->problem, call);
    bq_gpu_quantizing job = bq_gpu_quantizing_of(&x);
    job.rows = (int)product->tokens;
    job.out = (void *)product->x.data;
    job.out_pitch = shape.pitch;
    job.scales = (void *)product->x.scales;
    job.scale_row_stride = 1;
    job.scale_column_stride = product->tokens;
    job.alpha_beta = (float *)product->alpha_beta;
    job.weight_scale = (const void *)((const char *)call->weights + shape.tensor_scale_offset);
    return bq_gpu_quantize(site->device, instance->kernels[QUANTIZER], &quantizer, &job,
                           site->dependent_launch, stream);
}

static bq_status finish(const bq_instance *instance, bq_call call, bq_lt_product product,
                        bq_stream stream)
{
    int64_t n = instance->site.problem->n;
    bq_launch request = {
        .blocks = { call.tokens, bq_min(bq_ceil_div(n, 8 * (int64_t)FINISH_THREADS), UINT16_MAX) },
        .threads = FINISH_THREADS,
        .arguments = (void *[]){ &product.y, &product.y_stride, &call.bias, &call.y, &call.y_stride,
                                 &n, &product.w.scales, &product.x.scales },
    };
    return bq_gpu_launch(instance->site.device, instance->kernels[FINISH], &request, stream);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    bq_lt_product product;
    (void)choose(instance, call, &product);
    if (product.x.data != call->x)
        BQ_TRY(quantize(instance, call, &product, stream));
    BQ_TRY(bq_lt_run(instance->state, &product, call->workspace, stream));
    return product.y == call->y ? BQ_OK : finish(instance, *call, product, stream);
}

/* By CUDA 13.2.1's release notes. */
static bool drops_scale(bq_format format)
{
    return format == BQ_FORMAT_NVFP4 && bq_lt_version() == 130400;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    const char *reason = bq_cuda_rows_why_not(site);
    if (!reason && drops_scale(site->problem->format))
        return "cuBLASLt 13.4.0 can ignore the tensor's scale";
    return reason ? reason : bq_lt_why_not(site->device, params);
}

// clang-format off
#define CONSTANTS(X) \
    X(launch_us, 3) \
    X(math_scale, 1) \
    X(memory_scale, 1.1) \
    X(rescale_us, 2) \
    X(rescale_bytes, 6) /* for each output */
// clang-format on
BQ_COST_MODEL(bq_native_costs, "native", CONSTANTS);

/* The library's tiles have 128 rows, so few rows leave multiprocessors idle. */
static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const fitted *fit = bq_constants_of(site->constants, &bq_native_costs);
    const bq_caps *caps = &site->device->caps;
    const bq_problem *problem = site->problem;
    double tiles = (double)bq_ceil_div(problem->n, 128) * bq_ceil_div(tokens, 128);
    double math_us = ceil(tiles / caps->units) * caps->units * 2.0 * 128 * 128 * problem->k /
                     (mode_of(site).speed * caps->flops_per_us);
    double memory_us =
        bq_cuda_rows_shape_of(problem->format, problem->n, problem->k).scales_offset /
        caps->bytes_per_us;
    bq_gpu_quantizer quantizer = quantizer_of(problem, params);
    double quantizer_us =
        bq_gpu_quantizer_us(caps, site->constants, &quantizer, tokens, problem->k);
    double rescaling_us =
        fit->rescale_us + fit->rescale_bytes * tokens * problem->n / caps->bytes_per_us;
    return fit->launch_us + fmax(fit->math_scale * math_us, fit->memory_scale * memory_us) +
           (can_skip_quantizer(problem) ? 0 : quantizer_us) + (rescales(site) ? rescaling_us : 0);
}

/* Asking the library takes long the first time, so it is not asked where it cannot win. */
static void propose(const bq_site *site, bq_proposals *proposals)
{
    const bq_problem *problem = site->problem;
    const bq_axis *runs = &axes[RUNS_AXIS];
    if (bq_cuda_rows_why_not(site) || estimate_us(site, &(bq_params){ .values[RUNS_AXIS] = 1 },
                                                  proposals->tokens) > 1.1 * proposals->to_beat_us)
        return;
    bq_call call = { .tokens = proposals->tokens,
                     .weights = BQ_LT_SOME_ADDRESS,
                     .y_stride = problem->n };
    bq_params algorithms[BQ_GEMM_PROPOSALS];
    int count = 0;
    for (int padded = 0; padded < 2 && !count; padded++) {
        bq_lt_product product = product_of(site, &call, padded);
        if (sizes_suit(site, &product))
            count = bq_lt_algorithms(site->device, proposals, &product, algorithms);
    }
    for (int i = 0; i < count; i++) {
        for (size_t j = 0; j < (can_skip_quantizer(problem) ? 1 : runs->count); j++) {
            algorithms[i].values[RUNS_AXIS] = runs->values[j];
            bq_gpu_quantizer quantizer = quantizer_of(problem, &algorithms[i]);
            if (bq_gpu_quantizer_suits(&site->device->caps, &quantizer, call.tokens, problem->k))
                proposals->add(proposals, &algorithms[i]);
        }
    }
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text sources[BQ_MAX_KERNELS])
{
    bq_gpu_quantizer quantizer = quantizer_of(site->problem, params);
    sources[QUANTIZER] = bq_gpu_quantizer_source(&quantizer);
    const char *file = rescales(site) ? "cublaslt/rescale.cu" : "cublaslt/finish.cu";
    sources[FINISH].entry = rescales(site) ? "rescale" : "finish";
    sources[FINISH].text = bq_gpu_source(0, site->problem->activation, file, "");
    return 2;
}

static bq_lt_product padded_product(const bq_site *site)
{
    return product_of(site, &(bq_call){ .tokens = 128, .weights = BQ_LT_SOME_ADDRESS }, true);
}

static bq_status load(bq_instance *instance)
{
    return bq_lt_load(instance->site.device, &instance->params, padded_product(&instance->site),
                      &instance->state);
}

static void unload(bq_instance *instance)
{
    free(instance->state);
}

uint64_t bq_cuda_lacking_formats(const bq_device *device)
{
    uint64_t lacking = 0;
    for (int format = 0; device->caps.arch > 90 && format <= BQ_FORMAT_NVFP4; format++) {
        if (!bq_cuda_multiplies(&device->caps, format))
            continue;
        for (int type = BQ_DTYPE_BF16; type <= BQ_DTYPE_F16; type++) {
            bq_problem problem =
                BQ_INIT(bq_problem, .format = format, .activation = type, .n = 4096, .k = 4096);
            bq_lt_product product = padded_product(&(bq_site){ device, .problem = &problem });
            if (drops_scale(format) || !bq_lt_offers(device, &product))
                lacking |= UINT64_C(1) << format;
        }
    }
    return lacking;
}

const bq_family bq_cuda_native = {
    .name = "native",
    .strategy = BQ_STRATEGY_NATIVE,
    .layouts = bq_cuda_reads_rows,
    .axes = axes,
    .axis_count = BQ_COUNT(axes),
    .code = BQ_CODE,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .costs = (const bq_cost_model *const[]){ &bq_native_costs, &bq_quantizer_costs, NULL },
    .launch = launch,
    .library = bq_lt_library,
    .carried_over = bq_lt_carried_over,
    .propose = propose,
    .sources = sources,
    .load = load,
    .unload = unload,
    .workspace_bytes = workspace_bytes,
    .declines = declines,
    .formats = BQ_BLOCK_FORMATS & ~BQ_FORMAT_BIT(BQ_FORMAT_MXFP4),
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_QUANTIZED_ONLY,
};
