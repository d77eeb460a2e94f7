#include "gpu/quantize/quantize.h"

#include <stdio.h>

enum { THREADS = 256, RUN = 16 };

bq_gpu_quantizer bq_gpu_quantizer_of(const bq_problem *problem, enum bq_gpu_quantizer_output output,
                                     int32_t runs)
{
    return (bq_gpu_quantizer){ bq_activation_format(problem),
                               problem->activation,
                               problem->scaling,
                               output,
                               problem->activation,
                               runs };
}

bq_source_text bq_gpu_quantizer_source(const bq_gpu_quantizer *quantizer)
{
    char definitions[128];
    snprintf(
        definitions, sizeof definitions,
        "#define Decoded %s\nconstexpr int SCALING = %d, OUTPUT = %d, THREADS = %d, RUNS = %d;\n",
        bq_gpu_type_name(quantizer->decoded), quantizer->scaling, quantizer->output, THREADS,
        quantizer->runs);
    return (bq_source_text){ "quantize", bq_gpu_source(quantizer->format, quantizer->input,
                                                       "quantize/quantize.cu", definitions) };
}

static bool takes_whole_rows(const bq_gpu_quantizer *quantizer)
{
    return !bq_format_describe(quantizer->format)->block_columns &&
           quantizer->scaling == BQ_SCALING_DYNAMIC;
}

bool bq_gpu_quantizer_suits(const bq_caps *caps, const bq_gpu_quantizer *quantizer, int64_t rows,
                            int64_t k)
{
    int64_t columns = (int64_t)THREADS * RUN * quantizer->runs; /* of a block */
    return quantizer->runs == 1 ||
           (takes_whole_rows(quantizer) ? 2 * k > columns : rows * k >= 2 * columns * caps->units);
}

// clang-format off
#define CONSTANTS(X) \
    X(launch_us, 1.5) \
    X(run_us, 0.2) \
    X(memory_scale, 1.05) \
    X(lone_run_scale, 1.15)
// clang-format on
BQ_COST_MODEL(bq_quantizer_costs, "quantizer", CONSTANTS);

/* Memory is kept busy by enough threads, each with two runs or more in flight. */
double bq_gpu_quantizer_us(const bq_caps *caps, const bq_constants *constants,
                           const bq_gpu_quantizer *quantizer, int64_t rows, int64_t k)
{
    const fitted *fit = bq_constants_of(constants, &bq_quantizer_costs);
    double code_bytes = bq_format_describe(quantizer->format)->code_bits / 8.0;
    bool reads_codes = quantizer->scaling == BQ_SCALING_PREQUANTIZED;
    bool writes_values = quantizer->output == BQ_GPU_WRITES_VALUES;
    double bytes = (reads_codes ? code_bytes : (double)bq_dtype_bytes(quantizer->input)) +
                   (writes_values ? (double)bq_dtype_bytes(quantizer->decoded) : code_bytes);
    return fit->launch_us + fit->run_us * quantizer->runs +
           (quantizer->runs > 1 ? fit->memory_scale : fit->lone_run_scale) * bytes * rows * k /
               caps->bytes_per_us;
}

bq_gpu_quantizing bq_gpu_quantizing_of(const bq_activations *x)
{
    bool codes = x->scaling == BQ_SCALING_PREQUANTIZED;
    return (bq_gpu_quantizing){
        .x = x->x,
        .x_scales = x->scales,
        .tensor_scale = x->tensor_scale,
        .x_pitch = x->x_stride * (codes ? 1 : (int64_t)bq_dtype_bytes(x->dtype)),
        .x_scale_row_stride = x->scale_row_stride,
        .x_scale_column_stride = x->scale_column_stride,
        .x_rows = (int)x->rows,
        .k = (int)x->k,
        .rows = (int)x->rows,
    };
}

bq_status bq_gpu_quantize(const bq_device *device, void *kernel, const bq_gpu_quantizer *quantizer,
                          const bq_gpu_quantizing *job, bool dependent, bq_stream stream)
{
    int64_t block_columns = bq_format_describe(quantizer->format)->block_columns;
    bool swizzles = quantizer->output == BQ_GPU_WRITES_SWIZZLED;
    bool in_words = quantizer->output == BQ_GPU_WRITES_BY_STEPS &&
                    bq_format_describe(quantizer->format)->scale_type != BQ_SCALE_F32;
    int64_t unit = bq_max(block_columns * (swizzles || in_words ? 4 : 1),
                          (int64_t)RUN * (quantizer->output == BQ_GPU_WRITES_FOR_RECORDS ? 4 : 2));
    unsigned row_runs = bq_ceil_div(job->k, unit) * unit / RUN;
    unsigned rows = swizzles ? bq_ceil_div(job->rows, 128) * 128 : job->rows;
    bq_launch launch = {
        .blocks = { takes_whole_rows(quantizer) ? rows
                                                : bq_ceil_div((int64_t)rows * row_runs,
                                                              (int64_t)THREADS * quantizer->runs) },
        .threads = THREADS,
        .shared_bytes = THREADS / 32 * sizeof(unsigned),
        .dependent = dependent,
        .arguments = (void *[]){ (void *)job, &row_runs, &rows },
    };
    return bq_gpu_launch(device, kernel, &launch, stream);
}

bq_status bq_gpu_quantize_rows(const bq_device *device, const bq_activations *rows, void *codes,
                               void *scales, bq_stream stream)
{
    bq_gpu_quantizer quantizer = { rows->format,        rows->dtype, rows->scaling,
                                   BQ_GPU_WRITES_CODES, rows->dtype, 2 };
    void *kernel = NULL;
    BQ_TRY(bq_gpu_load(device, bq_gpu_quantizer_source(&quantizer), &kernel));
    bq_activation_sizes sizes = bq_activation_sizes_of(rows->format, rows->k);
    bq_gpu_quantizing job = bq_gpu_quantizing_of(rows);
    job.out = codes;
    job.out_pitch = sizes.code_bytes;
    job.scales = scales;
    job.scale_row_stride = sizes.blocks;
    job.scale_column_stride = 1;
    return bq_gpu_quantize(device, kernel, &quantizer, &job, false, stream);
}
