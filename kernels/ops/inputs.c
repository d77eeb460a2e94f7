/*
 * Random inputs, drawn directly as codes and scales.
 *
 * The values matter, because a GPU's power draw, and so its clock, depends on them. They follow a
 * trained layer: normal weights with a deviation near 0.02, whose blocks fill their code's range,
 * and unit normal activations. Neighbouring scales differ widely, so that using the wrong one
 * shows.
 *
 * Only a short pattern of each is drawn, and repeated. Its length is prime, so no tile or stride
 * lines up with it, and the host can produce any part of a tensor that lies on a device.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bq_inputs.h"
#include "ops/ops.h"

enum { CODE_BYTES = 65521, SCALE_COUNT = 8179, X_COUNT = 65519, PART_STEP_BYTES = 16 * 7 };

static const float WEIGHT_DEVIATION = 0.02F;
static const float USUAL_E4M3_SCALE = 224;

static uint64_t next_bits(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

float bq_random_uniform(uint64_t *state)
{
    return (float)(next_bits(state) >> 40) * 0x1p-24F;
}

/* The sum of four uniform numbers is close enough. */
static float normal(uint64_t *state)
{
    uint64_t bits = next_bits(state);
    uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return ((float)sum - 131070) * (1.7320508F / 65536);
}

static float code_deviation(const bq_format_row *row)
{
    if (!row->element->values) /* its codes are uniform */
        return (float)(1 << row->info.code_bits) / sqrtf(12);
    return row->element->usual_deviation;
}

static void draw_codes(const bq_format_row *row, uint64_t *state, unsigned char *codes)
{
    const bq_element *element = row->element;
    for (size_t i = 0; i < CODE_BYTES; i++) {
        codes[i] = element->values ? 0 : (unsigned char)next_bits(state);
        for (int bit = 0; element->values && bit < 8; bit += row->info.code_bits)
            codes[i] |= element->encode(normal(state) * element->usual_deviation) << bit;
    }
}

/* A function multiplies small sums together, which in a narrow layer would underflow f16. */
static float weight_deviation(const bq_problem *problem)
{
    if (!problem->function)
        return WEIGHT_DEVIATION;
    return fmaxf(WEIGHT_DEVIATION, 1 / sqrtf((float)bq_problem_geometry(problem).inputs));
}

static void draw_scales(const bq_format_row *row, float deviation, uint64_t *state,
                        bq_inputs *inputs)
{
    const bq_format_info *format = &row->info;
    float usual = deviation / code_deviation(row);
    inputs->tensor_scale = row->tensor_scale ? usual / USUAL_E4M3_SCALE : 1;
    for (size_t i = 0; i < SCALE_COUNT; i++) {
        float factor = exp2f(2 * bq_random_uniform(state) - 1);
        float scale = usual * factor;
        float centred[] = { scale, -scale * (float)((1 << format->code_bits) - 1) / 2 };
        if (format->scale_type == BQ_SCALE_ZERO_POINT)
            centred[1] = (float)((1 << (format->code_bits - 1)) - (int)(i % 2));
        if (format->scale_type == BQ_SCALE_AFFINE || format->scale_type == BQ_SCALE_ZERO_POINT)
            memcpy(inputs->scales.bytes + i * sizeof centred, centred, sizeof centred);
        else if (format->scale_type == BQ_SCALE_F32 || format->scale_type == BQ_SCALE_SYMMETRIC)
            memcpy(inputs->scales.bytes + i * sizeof scale, &scale, sizeof scale);
        else if (format->scale_type == BQ_SCALE_E8M0)
            inputs->scales.bytes[i] = (unsigned char)(127 + lroundf(log2f(scale)));
        else
            inputs->scales.bytes[i] =
                bq_e4m3_encode(row->tensor_scale ? USUAL_E4M3_SCALE * factor : scale);
    }
}

/* The first is the last row, which every call therefore reads. */
static void draw_ids(int64_t rows, uint64_t *state, unsigned char *ids)
{
    for (size_t i = 0; i < X_COUNT; i++) {
        int32_t id = (int32_t)(i ? next_bits(state) % (uint64_t)rows : (uint64_t)rows - 1);
        memcpy(ids + i * sizeof id, &id, sizeof id);
    }
}

static bq_pattern new_pattern(size_t length)
{
    return (bq_pattern){ malloc(length), length };
}

bq_status bq_inputs_draw(const bq_problem *problem, bq_inputs *inputs)
{
    const bq_format_row *format = bq_format_row_of(problem->format);
    size_t scale_bytes = bq_scales_bytes(problem->format, 1, format->info.k_multiple);
    bool ids = !bq_takes(problem, BQ_ARG_X);
    *inputs = (bq_inputs){ .codes = new_pattern(CODE_BYTES),
                           .scales = new_pattern(SCALE_COUNT * scale_bytes),
                           .x = new_pattern(ids ? X_COUNT * sizeof(int32_t)
                                                : X_COUNT * bq_dtype_bytes(problem->activation)) };
    float *values = malloc(X_COUNT * sizeof *values);
    if (!inputs->codes.bytes || !inputs->scales.bytes || !inputs->x.bytes || !values) {
        free(values);
        return bq_no_memory();
    }
    uint64_t state = 0;
    draw_codes(format, &state, inputs->codes.bytes);
    draw_scales(format, weight_deviation(problem), &state, inputs);
    for (size_t i = 0; i < X_COUNT; i++)
        values[i] = normal(&state);
    if (ids)
        draw_ids(problem->n, &state, inputs->x.bytes);
    else
        bq_from_floats(problem->activation, values, inputs->x.bytes, X_COUNT);
    free(values);
    return BQ_OK;
}

void bq_inputs_free(bq_inputs *inputs)
{
    free(inputs->codes.bytes);
    free(inputs->scales.bytes);
    free(inputs->x.bytes);
}

void bq_pattern_read(const bq_pattern *pattern, size_t offset, void *to, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        size_t from = (offset + done) % pattern->length;
        size_t part = pattern->length - from < bytes - done ? pattern->length - from : bytes - done;
        memcpy((char *)to + done, pattern->bytes + from, part);
        done += part;
    }
}

void bq_inputs_bias(const bq_inputs *inputs, size_t offset, void *to, size_t bytes)
{
    size_t middle = inputs->x.length / X_COUNT * (X_COUNT / 2);
    bq_pattern_read(&inputs->x, middle + offset, to, bytes);
}

void bq_squares_draw(int64_t rows, int64_t k, float *squares)
{
    uint64_t state = 0;
    for (int64_t row = 0; row < rows; row++) {
        float usual = BQ_SQUARED_COLUMNS * exp2f(4 * bq_random_uniform(&state) - 2);
        for (int64_t i = 0; i < bq_square_count(k); i++)
            *squares++ = usual * 2 * bq_random_uniform(&state);
    }
}

void bq_inputs_add_norm_constants(const bq_problem *problem, bq_args *args)
{
    args->gain_offset = problem->starts_norm ? 1 : 0;
    args->epsilon = problem->finishes_norm ? 0.25F : 0;
}

bq_status bq_parts_draw(const bq_problem *problem, const bq_inputs *inputs, bq_drawn_parts *parts)
{
    int64_t each = bq_problem_geometry(problem).parts;
    size_t count = (size_t)bq_part_count(problem), steps = count * PART_STEP_BYTES;
    *parts = (bq_drawn_parts){ .codes_bytes = steps, .scales_bytes = steps, .count = count };
    for (int64_t i = 0; i < each; i++) {
        bq_problem part = bq_problem_part(problem, i);
        parts->codes_bytes += bq_codes_bytes(part.format, part.n, part.k);
        parts->scales_bytes += bq_scales_bytes(part.format, part.n, part.k);
    }
    parts->codes = malloc(parts->codes_bytes);
    parts->scales = malloc(parts->scales_bytes);
    parts->tensors = calloc(count, sizeof *parts->tensors);
    parts->list = calloc(count, sizeof(bq_tensor *));
    if (!parts->codes || !parts->scales || !parts->tensors || !parts->list)
        return bq_no_memory();
    bq_pattern_read(&inputs->codes, 0, parts->codes, parts->codes_bytes);
    bq_pattern_read(&inputs->scales, 0, parts->scales, parts->scales_bytes);
    for (size_t i = 0; i < count; i++) {
        bq_problem part = bq_problem_part(problem, (int64_t)i % each);
        parts->tensors[i] =
            BQ_INIT(bq_tensor, .format = part.format, .n = part.n, .k = part.k,
                    .codes = parts->codes + i * PART_STEP_BYTES,
                    .scales = parts->scales + i * PART_STEP_BYTES,
                    .tensor_scale = inputs->tensor_scale * (0.75F + (float)(i % 5) / 8));
        parts->list[i] = &parts->tensors[i];
    }
    return BQ_OK;
}

void bq_drawn_parts_free(bq_drawn_parts *parts)
{
    free(parts->codes);
    free(parts->scales);
    free(parts->tensors);
    free((void *)parts->list);
}
