/* The CUDA quantizer and cuda_rows.1, bit for bit: test_quantizer DEVICE [--few] */
#include <stdio.h>

#include "bq_plans.h"
#include "bq_tensor.h"
#include "cuda/rows/rows.h"
#include "gpu/quantize/quantize.h"
#include "tests/support/check.h"

#define OK(call) expect_ok(call)

enum { EXIT_SKIP = 77, ARENA_BYTES = 32 << 20, UNWRITTEN = 0xA5 };

static bq_context *context;
static bool few;

/* The host's arena is copied whole to the device's and back, so arrays lie at the same offsets. */
static struct {
    char *host, *device;
    size_t used;
} arena;

static void *take(int64_t bytes)
{
    char *start = arena.host + arena.used;
    size_t padded = (size_t)bq_ceil_div(bytes + 1, 256) * 256;
    assert_true((arena.used += padded) <= ARENA_BYTES);
    return memset(start, UNWRITTEN, padded);
}

static void *there(const void *host)
{
    return arena.device + ((const char *)host - arena.host);
}

/* Blocks of every size that the type holds, ties, zeros, and a few values that are not finite. */
static float awkward_value(bq_dtype dtype, int64_t row, int64_t column)
{
    int64_t index = row * 100003 + column;
    float span = dtype == BQ_DTYPE_F16 ? 20 : 130;
    float size = ldexpf(1, (int)(span * scattered(row * 31 + column / 64)) - 5);
    if (row % 7 == 1)
        return (float)(int)(449 * scattered(index));
    if (row % 7 == 2)
        return column / 128 % 2 ? scattered(index) : -0.0f;
    if (row % 7 == 3 && column % 200 == 5)
        return row % 2 ? NAN : -INFINITY;
    return scattered(index) * (row % 7 < 5 ? 1 : size);
}

static bq_activations awkward_rows(const bq_gpu_quantizer *quantizer, int64_t rows, int64_t k,
                                   int64_t misalignment)
{
    int64_t element = (int64_t)bq_dtype_bytes(quantizer->input), stride = k + misalignment;
    char *x = (char *)take((rows * stride + 1) * element) + misalignment * element;
    for (int64_t i = 0; i < rows * stride; i++)
        bq_from_floats(quantizer->input,
                       &(float){ awkward_value(quantizer->input, i / stride, i % stride) },
                       x + i * element, 1);
    float *scale = take(sizeof *scale);
    *scale = 0.0123f;
    bq_activations given = {
        quantizer->format,  quantizer->input, .rows = rows,         .k = k, .x = x,
        .x_stride = stride, .scales = scale,  .tensor_scale = scale
    };
    if (quantizer->scaling == BQ_SCALING_PREQUANTIZED) {
        bq_activation_sizes sizes = bq_activation_sizes_of(given.format, k);
        char *codes = (char *)take(rows * sizes.code_bytes + 1) + misalignment;
        void *scales = take(rows * sizes.blocks * sizes.scale_bytes);
        OK(bq_activations_quantize(&given, codes, scales));
        given.x = codes, given.x_stride = sizes.code_bytes, given.scales = scales;
        given.scale_row_stride = 1, given.scale_column_stride = rows; /* any scales will do */
    }
    given.scaling = quantizer->scaling;
    return given;
}

static void run(const bq_gpu_quantizer *quantizer, bq_gpu_quantizing job)
{
    const bq_device *device = bq_context_device(context);
    bq_source_text source = bq_gpu_quantizer_source(quantizer);
    void *kernel = NULL;
    OK(bq_device_kernel(device, source.entry, source.text, &kernel));
    free(source.text);
    job.x = there(job.x), job.x_scales = there(job.x_scales), job.out = there(job.out);
    job.tensor_scale = there(job.tensor_scale), job.scales = there(job.scales);
    job.sources = job.sources ? there(job.sources) : NULL;
    OK(bq_memory_copy(context, arena.device, arena.host, arena.used, NULL));
    OK(bq_gpu_quantize(device, kernel, quantizer, &job, true, NULL));
    OK(bq_memory_copy(context, arena.host, arena.device, arena.used, NULL));
}

static void check_values(const bq_gpu_quantizer *quantizer, const bq_activations *x,
                         const bq_gpu_quantizing *job)
{
    float *want = take(x->rows * x->k * 4), *got = take(x->k * 4);
    OK(bq_activations_decode(x, want));
    for (int64_t row = 0; row < job->rows; row++) {
        int64_t source = job->sources ? job->sources[row] : row;
        bq_to_floats(quantizer->decoded, job->out + row * job->out_pitch, got, (size_t)x->k);
        for (int64_t i = 0; i < x->k; i++) {
            float value = source >= 0 && source < x->rows ? want[source * x->k + i] : 0, stored;
            bq_from_floats(quantizer->decoded, &value, &stored, 1);
            bq_to_floats(quantizer->decoded, &stored, &value, 1);
            if (!identical(got[i], value))
                fail_msg("row %d, column %d: %a; expected %a", (int)row, (int)i, got[i], value);
        }
    }
}

static void check_codes(const bq_gpu_quantizer *quantizer, const bq_activations *x,
                        const bq_gpu_quantizing *job, int64_t scale_bytes)
{
    bq_activation_sizes sizes = bq_activation_sizes_of(x->format, x->k);
    int64_t scale_row = sizes.blocks * sizes.scale_bytes;
    char *codes = take(x->rows * sizes.code_bytes), *scales = take(x->rows * scale_row);
    char *want_codes = take(job->rows * job->out_pitch), *want_scales = take(scale_bytes);
    char *plain = memset(take(job->rows * scale_row), 0, (size_t)(job->rows * scale_row));
    OK(bq_activations_quantize(x, codes, scales));
    for (int64_t row = 0; row < job->rows; row++) {
        int64_t source = job->sources ? job->sources[row] : row;
        char *to = want_codes + row * job->out_pitch;
        memset(to, 0, (size_t)bq_ceil_div(sizes.code_bytes, 16) * 16);
        if (source >= 0 && source < x->rows) {
            memcpy(to, codes + source * sizes.code_bytes, (size_t)sizes.code_bytes);
            memcpy(plain + row * scale_row, scales + source * scale_row, (size_t)scale_row);
        }
        for (int64_t i = 0; quantizer->output == BQ_GPU_WRITES_CODES && i < sizes.blocks; i++)
            memcpy(want_scales + (row + i * job->scale_column_stride) * sizes.scale_bytes,
                   plain + row * scale_row + i * sizes.scale_bytes, (size_t)sizes.scale_bytes);
    }
    if (quantizer->output == BQ_GPU_WRITES_SWIZZLED)
        OK(bq_scales_swizzle(&BQ_INIT(bq_tensor, .format = x->format, .n = job->rows, .k = x->k,
                                      .codes = codes, .scales = plain, .tensor_scale = 1),
                             want_scales));
    assert_memory_equal(job->scales, want_scales, scale_bytes + 1);
    assert_memory_equal(job->out, want_codes, job->rows * job->out_pitch + 1);
}

static void check_shape(const bq_gpu_quantizer *quantizer, int64_t rows, int64_t k, bool irregular)
{
    arena.used = 0;
    bq_activations x = awkward_rows(quantizer, rows, k, irregular);
    bq_gpu_quantizing job = bq_gpu_quantizing_of(&x);
    job.rows += 3;
    int *sources = take(job.rows * 4L);
    for (int row = 0; row < job.rows; row++)
        sources[row] = (int)rows - row;
    job.sources = irregular ? sources : NULL;
    job.out_pitch = bq_ceil_div(k, 32) * 32 * 4;
    job.out = take(job.rows * job.out_pitch);
    job.scale_row_stride = 1, job.scale_column_stride = job.rows + 1;
    int64_t scale_bytes = (job.rows + 128L) * (bq_activation_sizes_of(x.format, k).blocks + 4) * 4;
    job.scales = take(scale_bytes);
    run(quantizer, job);
    if (quantizer->output == BQ_GPU_WRITES_VALUES)
        check_values(quantizer, &x, &job);
    else
        check_codes(quantizer, &x, &job, scale_bytes);
}

static void test_the_quantizer_gives_the_hosts_bits(void **state)
{
    enum { CODES, SWIZZLED, VALUES, DYNAMIC = 0, STATIC, GIVEN };
    static const int cases[][6] = {
        /* As in bq_gpu_quantizer. The first five are enough for --few. */
        { BQ_FORMAT_FP8_BLOCK, BQ_DTYPE_BF16, DYNAMIC, CODES, 0, 2 },
        { BQ_FORMAT_FP8_CHANNEL, BQ_DTYPE_F16, DYNAMIC, CODES, 0, 1 },
        { BQ_FORMAT_NVFP4, BQ_DTYPE_BF16, DYNAMIC, SWIZZLED, 0, 4 },
        { BQ_FORMAT_MXFP8, BQ_DTYPE_F32, DYNAMIC, SWIZZLED, 0, 1 },
        { BQ_FORMAT_MXFP4, BQ_DTYPE_BF16, DYNAMIC, VALUES, BQ_DTYPE_BF16, 2 },
        { BQ_FORMAT_FP8_TENSOR, BQ_DTYPE_BF16, STATIC, CODES, 0, 2 },
        { BQ_FORMAT_FP8_TENSOR, BQ_DTYPE_F32, DYNAMIC, VALUES, BQ_DTYPE_F32, 2 },
        { BQ_FORMAT_FP8_CHANNEL, BQ_DTYPE_BF16, GIVEN, CODES, 0, 4 },
        { BQ_FORMAT_FP8_BLOCK, BQ_DTYPE_F32, DYNAMIC, CODES, 0, 4 },
        { BQ_FORMAT_FP8_BLOCK, BQ_DTYPE_F16, STATIC, VALUES, BQ_DTYPE_F16, 1 },
        { BQ_FORMAT_FP8_BLOCK, BQ_DTYPE_BF16, GIVEN, CODES, 0, 1 },
        { BQ_FORMAT_MXFP8, BQ_DTYPE_BF16, GIVEN, VALUES, BQ_DTYPE_BF16, 2 },
        { BQ_FORMAT_MXFP4, BQ_DTYPE_F16, DYNAMIC, CODES, 0, 2 },
        { BQ_FORMAT_NVFP4, BQ_DTYPE_F16, DYNAMIC, VALUES, BQ_DTYPE_F32, 1 },
        { BQ_FORMAT_NVFP4, BQ_DTYPE_BF16, GIVEN, SWIZZLED, 0, 2 },
    };
    for (size_t i = 0; i < (few ? 5 : BQ_COUNT(cases)); i++) {
        const int *c = cases[i];
        bq_gpu_quantizer quantizer = { c[0], c[1], c[2], c[3], c[4], c[5] };
        int64_t unit = bq_format_describe(quantizer.format)->k_multiple;
        print_message("%s, %s, %s\n", bq_format_name(c[0]), bq_dtype_name(c[1]),
                      bq_scaling_name(c[2]));
        check_shape(&quantizer, 1, unit, false);
        check_shape(&quantizer, 130, 261 / unit * unit + unit, true);
        check_shape(&quantizer, 14, few ? 4352 : 17408, false);
    }
}

static void check_packing(bq_format format, int64_t n, int64_t k)
{
    arena.used = 0;
    bq_problem problem = BQ_INIT(bq_problem, .format = format, .n = n, .k = k);
    bq_cuda_rows_shape shape = bq_cuda_rows_shape_of(problem.format, problem.n, problem.k);
    bq_tensor tensor = new_tensor(format, n, k), back = new_tensor(format, n, k);
    float *values = take(n * k * 4);
    for (int64_t i = 0; i < n * k; i++)
        values[i] = scattered(i) * (float)(1 + i / 16 % 11);
    OK(bq_quantize(values, BQ_SCALE_RCEIL, &tensor));
    bq_weight *weight = NULL;
    OK(bq_weight_create(context, &problem, &tensor,
                        &BQ_INIT(bq_weight_options, .layout = "cuda_rows.1",
                                 .storage = arena.device, .storage_bytes = ARENA_BYTES),
                        &weight));
    OK(bq_weight_read(weight, &back, NULL));
    assert_memory_equal(back.codes, tensor.codes, bq_codes_bytes(format, n, k));
    assert_memory_equal(back.scales, tensor.scales, bq_scales_bytes(format, n, k));

    size_t bytes = (size_t)shape.tensor_scale_offset + 4, row_bytes = bq_codes_bytes(format, 1, k);
    char *got = take((int64_t)bytes), *want = memset(take((int64_t)bytes), 0, bytes);
    float *scales = (float *)(want + shape.scales_offset);
    const float *given = tensor.scales;
    for (int64_t row = 0; row < n; row++) {
        memcpy(want + row * shape.pitch, (char *)tensor.codes + (size_t)row * row_bytes, row_bytes);
        if (format <= BQ_FORMAT_FP8_CHANNEL)
            scales[row] = given[format == BQ_FORMAT_FP8_CHANNEL ? row : 0];
        if (format == BQ_FORMAT_FP8_BLOCK)
            memcpy(scales + row / 128 * 4, given + row / 128 * 3, 3 * sizeof *given);
    }
    if (format > BQ_FORMAT_FP8_BLOCK)
        OK(bq_scales_swizzle(&tensor, scales));
    memcpy(want + shape.tensor_scale_offset, &tensor.tensor_scale, 4);
    OK(bq_memory_copy(context, got, arena.device, bytes, NULL));
    assert_memory_equal(got, want, bytes);
    bq_weight_destroy(weight);
    bq_tensor_free(&tensor);
    bq_tensor_free(&back);
}

static void test_rows_lie_as_described(void **state)
{
    for (int format = 0; format <= BQ_FORMAT_NVFP4; format++)
        if (!few || format == BQ_FORMAT_FP8_BLOCK || format == BQ_FORMAT_NVFP4)
            check_packing(format, 131, format > BQ_FORMAT_FP8_BLOCK ? 288 : 261);
}

int main(int count, char **arguments)
{
    few = count > 2;
    if (bq_context_create(count > 1 ? arguments[1] : "cuda", &context) != BQ_OK ||
        bq_memory_allocate(context, ARENA_BYTES, (void **)&arena.device) != BQ_OK) {
        printf("skipped: %s\n", bq_last_error());
        return EXIT_SKIP;
    }
    arena.host = aligned_alloc(256, ARENA_BYTES);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_quantizer_gives_the_hosts_bits),
        cmocka_unit_test(test_rows_lie_as_described),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free(arena.host);
    bq_memory_free(context, arena.device);
    bq_context_destroy(context);
    return failures != 0;
}
