#include "cuda/rows/rows.h"

#include "bq_rows.h"
#include "bq_tensor.h"

enum { THREADS = 256, ALIGNMENT = 256 };

/* Rows start on cache lines where that wastes at most a sixteenth. */
int64_t bq_cuda_rows_pitch(bq_format format, int64_t k)
{
    int64_t bytes = (int64_t)bq_codes_bytes(format, 1, k);
    return bq_round_up(bytes, bq_round_up(bytes, 128) - bytes <= bytes / 16 ? 128 : 16);
}

bq_cuda_rows_shape bq_cuda_rows_shape_of(bq_format format, int64_t n, int64_t k)
{
    bq_cuda_rows_shape shape = {
        .pitch = bq_cuda_rows_pitch(format, k),
        .scale_pitch = bq_round_up(bq_activation_sizes_of(format, k).blocks, 4),
    };
    int64_t floats =
        bq_ceil_div(n, 128) * (format == BQ_FORMAT_FP8_BLOCK ? shape.scale_pitch : 128);
    int64_t swizzled = (int64_t)bq_swizzled_bytes(format, n, k);
    shape.scales_offset = bq_round_up(bq_round_up(n, 16) * shape.pitch, ALIGNMENT);
    shape.tensor_scale_offset =
        shape.scales_offset + bq_round_up(swizzled ? swizzled : 4 * floats, ALIGNMENT);
    return shape;
}

static size_t packed_bytes(const bq_problem *problem)
{
    return bq_cuda_rows_bytes(bq_cuda_rows_shape_of(problem->format, problem->n, problem->k));
}

static bq_status survey(const bq_site *site, const bq_tensor *tensor, bq_survey *survey,
                        bq_stream stream)
{
    bq_status status = bq_gpu_records.survey(site, tensor, survey, stream);
    survey->too_narrow = survey->too_narrow_across = 0; /* scales are kept as they are */
    return status;
}

static bq_status convert(const bq_site *site, int packing, const bq_tensor *tensor,
                         const void *packed, bq_stream stream)
{
    void *kernel;
    BQ_TRY(bq_gpu_kernel(site->device, tensor->format, BQ_DTYPE_BF16, "rows/convert.cu",
                         "convert_rows", &kernel));
    bq_gpu_tensor w = bq_gpu_tensor_of(tensor);
    bq_cuda_rows_shape shape =
        bq_cuda_rows_shape_of(site->problem->format, site->problem->n, site->problem->k);
    bq_launch launch = { .blocks = { bq_ceil_div(tensor->n, THREADS / 32) },
                         .threads = THREADS,
                         .arguments = (void *[]){ &packing, &w, &shape, &packed } };
    return bq_gpu_launch(site->device, kernel, &launch, stream);
}

static bq_status pack(const bq_site *site, const bq_tensor *tensor, const bq_survey *survey,
                      void *packed, bq_stream stream)
{
    (void)survey;
    const bq_device *device = site->device;
    BQ_TRY(device->driver->fill(device, packed, 0, packed_bytes(site->problem), stream));
    return convert(site, true, tensor, packed, stream);
}

static bq_status unpack(const bq_site *site, const void *packed, bq_tensor *tensor,
                        bq_stream stream)
{
    const char *scale =
        (const char *)packed +
        bq_cuda_rows_shape_of(site->problem->format, site->problem->n, site->problem->k)
            .tensor_scale_offset;
    BQ_TRY(convert(site, false, tensor, packed, stream));
    return site->device->driver->copy(site->device, &tensor->tensor_scale, scale, sizeof(float),
                                      stream);
}

bool bq_cuda_multiplies(const bq_caps *caps, bq_format format)
{
    if (bq_format_describe(format)->scale_type == BQ_SCALE_F32)
        return caps->arch == 90;
    return caps->arch >= 100 && (format == BQ_FORMAT_MXFP8 || format == BQ_FORMAT_NVFP4);
}

bool bq_cuda_takes_codes(const bq_caps *caps, bq_format format)
{
    return bq_cuda_multiplies(caps, format) ||
           (caps->arch >= 89 && !bq_format_describe(format)->block_columns);
}

const char *bq_cuda_rows_why_not(const bq_site *site)
{
    if (site->problem->activation == BQ_DTYPE_F32)
        return "tensor cores add quantized products too coarsely for f32";
    return bq_cuda_takes_codes(&site->device->caps, site->problem->format)
               ? NULL
               : "the card's tensor cores do not take this format";
}

/* But for Hopper, only cuBLASLt runs tensor cores on this layout, and it takes 2^31 codes at most.
 */
static bool avoided(const bq_caps *caps, const bq_problem *problem)
{
    if (caps->arch == 90 || !bq_cuda_takes_codes(caps, problem->format))
        return false;
    if (problem->batch_invariant) /* cuBLASLt promises no order of summation */
        return true;
    if (!bq_problem_is_plain(problem) || !bq_cuda_multiplies(caps, problem->format))
        return !bq_cuda_has_cublaslt(caps, !bq_problem_is_plain(problem));
    int64_t bytes = bq_round_up(problem->n, 16) * bq_cuda_rows_pitch(problem->format, problem->k);
    return caps->lacking_formats >> problem->format & 1 ||
           bytes > INT32_MAX / (8 / bq_format_describe(problem->format)->code_bits);
}

/* Only Hopper has fast kernels of ours on this layout for experts and epilogues. */
static bool is_native(const bq_caps *caps, const bq_problem *problem)
{
    return problem->quantize_activations && !problem->activation_format &&
           problem->activation != BQ_DTYPE_F32 && bq_cuda_multiplies(caps, problem->format);
}

/* There a few tokens can skip the sort, on a weight-only kernel. */
bool bq_cuda_prefers_row_records(const bq_caps *caps, const bq_problem *problem)
{
    return is_native(caps, problem) && caps->arch == 90 &&
           bq_operation_describe(problem->op)->routing == BQ_BY_IDS;
}

static bool preferred(const bq_caps *caps, const bq_problem *problem)
{
    return is_native(caps, problem) && !bq_cuda_prefers_row_records(caps, problem) &&
           (caps->arch == 90 || bq_problem_is_plain(problem)) && !avoided(caps, problem);
}

#define NAME "cuda_rows.1"

const char *const bq_cuda_reads_rows[] = { NAME, NULL };

const bq_layout bq_cuda_rows = {
    .name = NAME,
    .backend = "cuda",
    .bytes = packed_bytes,
    .survey = survey,
    .pack = pack,
    .unpack = unpack,
    .preferred = preferred,
    .avoided = avoided,
};
