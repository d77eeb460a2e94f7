/*
 * What a fixture adds for quantized activations. The host quantizes one period of x, which gives
 * the reference its values, and a prequantized call its codes and scales.
 *
 * Float scales are handed over with the tokens contiguous, as the libraries that produce them leave
 * them for cuBLASLt. Their place then depends on the token count, so each count lays them afresh.
 */
#include <stdlib.h>
#include <string.h>

#include "tuner/worker/harness.h"

enum { STATIC_SCALE, TENSOR_SCALE, ERROR_ROWS = 7 };

/* Neither is a power of two, and the largest values of x saturate under the first. */
static const float constants[] = { [STATIC_SCALE] = 0.0075F, [TENSOR_SCALE] = 0.02F };

static void add_constants(const bq_problem *problem, const float *from, bq_args *args)
{
    bool two_level = problem->quantize_activations &&
                     bq_format_row_of(bq_activation_format(problem))->tensor_scale;
    if (problem->scaling == BQ_SCALING_STATIC)
        args->x_scales = from + STATIC_SCALE;
    if (two_level)
        args->x_tensor_scale = from + TENSOR_SCALE;
    if (two_level && bq_has_intermediates(problem))
        args->intermediate_tensor_scale = from + TENSOR_SCALE;
}

bq_problem bq_quantized_on_host(const bq_problem *problem, bq_args *args)
{
    bq_problem own = *problem;
    if (own.scaling == BQ_SCALING_PREQUANTIZED)
        own.scaling = BQ_SCALING_DYNAMIC;
    add_constants(&own, constants, args);
    return own;
}

static void *first_rows(const bq_fixture *fixture, int64_t rows)
{
    size_t bytes = bq_row_bytes(&fixture->problem, rows * fixture->sizes.inputs);
    void *x = malloc(bytes);
    if (x)
        bq_pattern_read(&fixture->inputs.x, 0, x, bytes);
    return x;
}

static bq_pattern new_pattern(int64_t length)
{
    return (bq_pattern){ malloc((size_t)length), (size_t)length };
}

static bq_status quantize_period(bq_fixture *fixture, const void *x)
{
    bq_quantized *own = &fixture->quantized;
    bq_args args = { 0 };
    bq_problem problem = bq_quantized_on_host(&fixture->problem, &args);
    int64_t rows = fixture->period, k = fixture->sizes.inputs;
    bq_activation_sizes sizes = bq_activation_sizes_of(bq_activation_format(&problem), k);
    own->codes = new_pattern(rows * sizes.code_bytes);
    own->scales = new_pattern(rows * sizes.blocks * sizes.scale_bytes);
    own->values = new_pattern(rows * k * (int64_t)sizeof(float));
    if (!x || !own->codes.bytes || !own->scales.bytes || !own->values.bytes)
        return bq_out_of_memory();
    bq_activations period = { bq_activation_format(&problem),
                              problem.activation,
                              problem.scaling,
                              rows,
                              k,
                              x,
                              .scales = args.x_scales,
                              .tensor_scale = args.x_tensor_scale };
    BQ_TRY(bq_activations_quantize(&period, own->codes.bytes, own->scales.bytes));
    period.scaling = BQ_SCALING_PREQUANTIZED;
    period.x = own->codes.bytes;
    period.scales = own->scales.bytes;
    return bq_activations_decode(&period, (void *)own->values.bytes);
}

bq_status bq_quantized_make(bq_harness *harness, bq_fixture *fixture)
{
    if (!fixture->asked.quantize_activations)
        return BQ_OK;
    void *memory = NULL;
    BQ_TRY(bq_memory_allocate(harness->context, sizeof constants, &memory));
    fixture->quantized.constants = memory;
    BQ_TRY(bq_memory_copy(harness->context, memory, constants, sizeof constants, harness->stream));
    if (!fixture->problem.quantize_activations)
        return BQ_OK;
    void *x = first_rows(fixture, fixture->period);
    bq_status status = quantize_period(fixture, x);
    free(x);
    return status;
}

void bq_quantized_free(bq_harness *harness, bq_quantized *quantized)
{
    free(quantized->codes.bytes);
    free(quantized->scales.bytes);
    free(quantized->values.bytes);
    bq_memory_free(harness->context, quantized->constants);
    bq_region_free(harness, &quantized->x_scales);
    bq_region_free(harness, &quantized->window_scales);
}

static void set_strides(const bq_fixture *fixture, bq_args *args)
{
    bq_activation_sizes sizes =
        bq_activation_sizes_of(bq_activation_format(&fixture->problem), fixture->sizes.inputs);
    bool floats = sizes.scale_bytes > 1;
    args->x_scale_row_stride = floats ? 1 : sizes.blocks;
    args->x_scale_column_stride = floats ? (fixture->quantized.scaled_tokens + 3) / 4 * 4 : 1;
}

static bq_status lay_scales(bq_harness *harness, const bq_fixture *fixture, int64_t first,
                            bq_region *to)
{
    const bq_quantized *own = &fixture->quantized;
    bq_activation_sizes sizes =
        bq_activation_sizes_of(bq_activation_format(&fixture->problem), fixture->sizes.inputs);
    bq_args strides = { 0 };
    set_strides(fixture, &strides);
    size_t bytes = (size_t)((own->scaled_tokens + 3) * sizes.blocks * sizes.scale_bytes);
    BQ_TRY(bq_region_reserve(harness, to, bytes));
    char *scales = calloc(1, bytes);
    if (!scales)
        return bq_out_of_memory();
    for (int64_t row = 0; row < own->scaled_tokens; row++) {
        const unsigned char *from =
            own->scales.bytes + (first + row) % fixture->period * sizes.blocks * sizes.scale_bytes;
        for (int64_t block = 0; block < sizes.blocks; block++) {
            int64_t place =
                row * strides.x_scale_row_stride + block * strides.x_scale_column_stride;
            memcpy(scales + place * sizes.scale_bytes, from + block * sizes.scale_bytes,
                   (size_t)sizes.scale_bytes);
        }
    }
    bq_status status = bq_memory_copy(harness->context, to->start, scales, bytes, harness->stream);
    free(scales);
    return status;
}

bq_status bq_quantized_lay_scales(bq_harness *harness, bq_fixture *fixture)
{
    bq_quantized *own = &fixture->quantized;
    if (fixture->problem.scaling != BQ_SCALING_PREQUANTIZED ||
        own->scaled_tokens == harness->request->tokens)
        return BQ_OK;
    own->scaled_tokens = harness->request->tokens;
    bq_status status = lay_scales(harness, fixture, 0, &own->x_scales);
    if (status != BQ_OK)
        own->scaled_tokens = 0;
    return status;
}

void bq_quantized_add_scales(const bq_fixture *fixture, const bq_problem *bound, bq_args *args)
{
    add_constants(bound, fixture->quantized.constants, args);
    if (fixture->problem.scaling == BQ_SCALING_PREQUANTIZED) {
        args->x_scales = fixture->quantized.x_scales.start;
        set_strides(fixture, args);
    }
}

bq_status bq_quantized_move_window(bq_harness *harness, bq_fixture *fixture, int64_t first,
                                   bq_args *args)
{
    if (fixture->problem.scaling != BQ_SCALING_PREQUANTIZED)
        return BQ_OK;
    BQ_TRY(lay_scales(harness, fixture, first, &fixture->quantized.window_scales));
    args->x_scales = fixture->quantized.window_scales.start;
    return BQ_OK;
}

bq_status bq_quantized_find_error(bq_fixture *fixture, bq_problem problem,
                                  const bq_tensor *const *parts, size_t count)
{
    if (!problem.quantize_activations)
        return BQ_OK;
    problem = bq_problem_unfused(&problem);
    size_t outputs = (size_t)(ERROR_ROWS * bq_problem_geometry(&problem).outputs);
    void *x = first_rows(fixture, ERROR_ROWS);
    bq_answer *with = calloc(2 * outputs, sizeof *with);
    bq_args unquantized = BQ_INIT(bq_args, .tokens = ERROR_ROWS, .x = x), args = unquantized;
    problem = bq_quantized_on_host(&problem, &args);
    bq_status status = x && with ? bq_reference_expert(&problem, parts, count, &args, 0, with)
                                 : bq_out_of_memory();
    problem.quantize_auto = true;
    problem = bq_problem_form(&problem, false);
    if (status == BQ_OK)
        status = bq_reference_expert(&problem, parts, count, &unquantized, 0, with + outputs);
    bq_tally tally = { 0 };
    for (size_t i = 0; status == BQ_OK && with && i < outputs; i++) {
        double without = with[outputs + i].value;
        tally.error_squares += (with[i].value - without) * (with[i].value - without);
        tally.answer_squares += without * without;
    }
    fixture->quantized.error = bq_tally_error(&tally);
    free(x);
    free(with);
    return status;
}
