/*
 * Makes a trial's inputs. The weights are its own, since the caller's may be zeros, or not yet
 * written, and a verdict outlives them.
 */
#include <stddef.h>
#include <stdlib.h>

#include "runtime/trial.h"

enum { ROW_ALIGNMENT = 16 };

static const float STATIC_SCALE = 0.0075F;

static bq_status make_weight(bq_trial *trial, bq_context *context)
{
    const bq_problem *problem = trial->site.problem;
    bq_weight_options options =
        BQ_INIT(bq_weight_options, .layout = trial->site.layout->name, .stream = trial->stream);
    if (!trial->sizes.parts)
        return bq_weight_create(context, problem, NULL, &options, &trial->weight);
    BQ_TRY(bq_parts_draw(problem, &trial->inputs, &trial->parts));
    return bq_weight_create_parts(context, problem, trial->parts.list, trial->parts.count, &options,
                                  &trial->weight);
}

/* Returns its values, which are zeros; NULL with no memory. */
static void *add_operand(bq_trial *trial, size_t member, bool per_token, size_t bytes)
{
    bq_operand *added = &trial->operands[trial->operand_count++];
    *added = (bq_operand){ member, per_token, bytes,
                           .values = calloc(per_token ? BQ_SAMPLES : 1, bytes) };
    return added->values;
}

/* Each member starts elsewhere in the pattern. */
static bq_status add_values(bq_trial *trial, size_t member, bool per_token, int64_t count)
{
    size_t bytes = (size_t)count * bq_dtype_bytes(trial->site.problem->activation);
    void *values = add_operand(trial, member, per_token, bytes);
    if (!values)
        return bq_no_memory();
    bq_pattern_read(&trial->inputs.x, 1000 * member, values, (per_token ? BQ_SAMPLES : 1) * bytes);
    return BQ_OK;
}

static bq_status add_codes(bq_trial *trial)
{
    const bq_problem *problem = trial->site.problem;
    int64_t k = trial->sizes.inputs;
    bq_activation_sizes sizes = bq_activation_sizes_of(bq_activation_format(problem), k);
    size_t bytes = (size_t)(BQ_SAMPLES * k) * bq_dtype_bytes(problem->activation);
    void *codes = add_operand(trial, offsetof(bq_args, x), true, (size_t)sizes.code_bytes);
    void *scales = add_operand(trial, offsetof(bq_args, x_scales), true,
                               (size_t)(sizes.blocks * sizes.scale_bytes));
    void *x = malloc(bytes);
    bq_status status = codes && scales && x ? BQ_OK : bq_no_memory();
    if (status == BQ_OK) {
        bq_pattern_read(&trial->inputs.x, 0, x, bytes);
        bq_activations rows = { bq_activation_format(problem), problem->activation,
                                .rows = BQ_SAMPLES, .k = k, .x = x };
        status = bq_activations_quantize(&rows, codes, scales);
    }
    free(x);
    return status;
}

/* Rows are padded, since a plan that declines a ragged K may still take its rows when aligned. */
static bq_status add_x(bq_trial *trial)
{
    const bq_problem *problem = trial->site.problem;
    if (problem->scaling == BQ_SCALING_PREQUANTIZED)
        return add_codes(trial);
    if (problem->scaling == BQ_SCALING_STATIC) {
        float *scale = add_operand(trial, offsetof(bq_args, x_scales), false, sizeof *scale);
        if (!scale)
            return bq_no_memory();
        *scale = STATIC_SCALE;
    }
    trial->x_stride = bq_round_up(trial->sizes.inputs, ROW_ALIGNMENT);
    return trial->x_stride ? add_values(trial, offsetof(bq_args, x), true, trial->x_stride) : BQ_OK;
}

static bq_status add_ids(bq_trial *trial)
{
    const bq_problem *problem = trial->site.problem;
    int64_t picks = trial->sizes.picks;
    int32_t *ids = add_operand(trial, offsetof(bq_args, ids), true, (size_t)picks * sizeof *ids);
    if (!ids)
        return bq_no_memory();
    for (int64_t i = 0; i < BQ_SAMPLES * picks; i++) {
        int64_t first = bq_group_expert(trial, i / picks / BQ_GROUP_SAMPLES);
        ids[i] = (int32_t)(problem->experts ? (first + i % picks) % problem->experts
                                            : i * (problem->n - 1) / (BQ_SAMPLES - 1));
    }
    if (!bq_takes(problem, BQ_ARG_ROUTING_WEIGHTS))
        return BQ_OK;
    float *weights = add_operand(trial, offsetof(bq_args, routing_weights), true,
                                 (size_t)picks * sizeof *weights);
    uint64_t state = 0;
    for (int64_t i = 0; weights && i < BQ_SAMPLES * picks; i++)
        weights[i] = (0.5F + bq_random_uniform(&state)) / (float)picks;
    return weights ? BQ_OK : bq_no_memory();
}

static bq_status add_fused(bq_trial *trial)
{
    const bq_problem *problem = trial->site.problem;
    if (problem->residual)
        BQ_TRY(add_values(trial, offsetof(bq_args, residual), true, problem->n));
    if (problem->starts_norm)
        BQ_TRY(add_values(trial, offsetof(bq_args, gain), false, problem->n));
    if (!problem->finishes_norm)
        return BQ_OK;
    float *squares = add_operand(trial, offsetof(bq_args, x_squares), true,
                                 (size_t)bq_square_count(problem->k) * sizeof *squares);
    if (!squares)
        return bq_no_memory();
    bq_squares_draw(BQ_SAMPLES, problem->k, squares);
    return BQ_OK;
}

static bq_status add_operands(bq_trial *trial)
{
    const bq_problem *problem = trial->site.problem;
    const bq_geometry *sizes = &trial->sizes;
    BQ_TRY(add_x(trial));
    BQ_TRY(add_fused(trial));
    if (bq_takes(problem, BQ_ARG_SAVED))
        return add_values(trial, offsetof(bq_args, saved), sizes->fixed_rows,
                          sizes->fixed_rows ? problem->k
                                            : sizes->experts * problem->n * problem->k);
    if (bq_takes(problem, BQ_ARG_IDS))
        BQ_TRY(add_ids(trial));
    if (bq_takes(problem, BQ_ARG_BIAS))
        BQ_TRY(add_values(trial, offsetof(bq_args, bias), false, sizes->experts * sizes->width));
    if (bq_takes(problem, BQ_ARG_DOWN_BIAS))
        BQ_TRY(add_values(trial, offsetof(bq_args, down_bias), false,
                          sizes->experts * sizes->outputs));
    return BQ_OK;
}

static bq_status fill(bq_trial *trial)
{
    const bq_device *device = trial->site.device;
    BQ_TRY(device->driver->stream_create(device, &trial->stream));
    trial->has_stream = true;
    BQ_TRY(bq_inputs_draw(trial->site.problem, &trial->inputs));
    BQ_TRY(make_weight(trial, bq_context_of(device)));
    return add_operands(trial);
}

bq_status bq_trial_create(const bq_site *site, bq_trial **trial)
{
    *trial = calloc(1, sizeof **trial);
    if (!*trial)
        return bq_no_memory();
    (*trial)->problem = *site->problem;
    (*trial)->site = *site;
    (*trial)->site.problem = &(*trial)->problem;
    (*trial)->sizes = bq_problem_geometry(site->problem);
    return fill(*trial);
}

void bq_trial_destroy(bq_trial *trial)
{
    if (!trial)
        return;
    bq_weight_destroy(trial->weight);
    if (trial->has_stream)
        trial->site.device->driver->stream_destroy(trial->site.device, trial->stream);
    for (size_t i = 0; i < trial->operand_count; i++)
        free(trial->operands[i].values);
    bq_inputs_free(&trial->inputs);
    bq_drawn_parts_free(&trial->parts);
    free(trial->answers[0]);
    free(trial->answers[1]);
    free(trial);
}
