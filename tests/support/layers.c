#include "layers.h"

bq_context *context;

void expect_status(bq_status status, bq_status expected, const char *part_of_message)
{
    if (status != expected || (status != BQ_OK && !strstr(bq_last_error(), part_of_message)))
        fail_msg("got status %d, \"%s\"; expected %d, \"%s\"", status, bq_last_error(), expected,
                 part_of_message);
}

/* What the test holds, latest first. */
typedef struct held {
    struct held *next;
    void *memory;
    bq_op *op;
    bq_weight *weight;
} held;

static held *holdings;

static held *hold(void)
{
    held *item = calloc(1, sizeof *item);
    if (!item)
        abort();
    item->next = holdings;
    return holdings = item;
}

void *scratch(size_t count, size_t bytes)
{
    void *memory = hold()->memory = calloc(count ? count : 1, bytes);
    if (!memory)
        abort();
    return memory;
}

int free_scratch(void **state)
{
    while (holdings) {
        held *item = holdings;
        holdings = item->next;
        bq_op_destroy(item->op);
        bq_weight_destroy(item->weight);
        free(item->memory);
        free(item);
    }
    return 0;
}

uint32_t random_below(uint32_t bound)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((state >> 32) * bound >> 32);
}

void *random_values(bq_dtype dtype, int64_t count)
{
    char *values = scratch((size_t)count, bq_dtype_bytes(dtype));
    for (int64_t i = 0; i < count; i++) {
        float value = (float)random_below(1 << 24) * 0x1p-23F - 1;
        bq_from_floats(dtype, &value, values + (size_t)i * bq_dtype_bytes(dtype), 1);
    }
    return values;
}

static bq_tensor *random_tensor(bq_problem part)
{
    bq_tensor *tensor = scratch(1, sizeof *tensor);
    *tensor = BQ_INIT(bq_tensor, .format = part.format, .n = part.n, .k = part.k,
                      .codes = scratch(bq_codes_bytes(part.format, part.n, part.k), 1),
                      .scales = scratch(bq_scales_bytes(part.format, part.n, part.k), 1),
                      .tensor_scale = 1);
    float *values = random_values(BQ_DTYPE_F32, part.n * part.k);
    float magnitude = (float)(2000 + random_below(8000)) / 1000 / sqrtf((float)part.k);
    for (int64_t i = 0; i < part.n * part.k; i++)
        values[i] *= magnitude / (float)(1 + (i / part.k + i % part.k / 16) % 3);
    OK(bq_quantize(values, BQ_SCALE_RCEIL, tensor));
    return tensor;
}

layer random_layer(bq_problem problem)
{
    OK(bq_problem_check(&problem));
    layer self = { problem, .sizes = bq_problem_geometry(&problem) };
    self.count = (size_t)(self.sizes.experts * self.sizes.parts);
    self.tensors = scratch(self.count, sizeof(bq_tensor *));
    for (size_t i = 0; i < self.count; i++)
        self.tensors[i] = random_tensor(bq_problem_part(&problem, (int64_t)i % self.sizes.parts));
    self.parts = (const bq_tensor *const *)self.tensors;
    return self;
}

bq_args random_args(const layer *self, int64_t tokens)
{
    const bq_geometry *sizes = &self->sizes;
    bq_operation op = self->problem.op;
    int32_t *ids = scratch((size_t)(tokens * sizes->picks), sizeof *ids);
    int32_t *offsets = scratch((size_t)sizes->experts + 1, sizeof *offsets);
    for (int64_t i = 0; i < tokens * sizes->picks; i++) {
        ids[i] = (int32_t)random_below((uint32_t)sizes->experts);
        offsets[ids[i] + 1]++;
    }
    for (int64_t id = 0; id < sizes->experts; id++)
        offsets[id + 1] += offsets[id];
    return BQ_INIT(bq_args, .tokens = tokens, .x_stride = sizes->inputs, .y_stride = sizes->outputs,
                   .x = random_values(self->problem.activation, tokens * sizes->inputs),
                   .ids = op == BQ_OP_DENSE || op == BQ_OP_GROUPED ? NULL : ids,
                   .offsets = op == BQ_OP_GROUPED ? offsets : NULL,
                   .routing_weights =
                       op == BQ_OP_MOE ? random_values(BQ_DTYPE_F32, tokens * sizes->picks) : NULL);
}

void scale_token(const layer *self, const bq_args *args, int64_t token, int x, int routing)
{
    bq_dtype dtype = self->problem.activation;
    size_t inputs = (size_t)self->sizes.inputs;
    char *row = (char *)args->x + (size_t)(token * args->x_stride) * bq_dtype_bytes(dtype);
    float *values = scratch(inputs, sizeof *values);
    bq_to_floats(dtype, row, values, inputs);
    for (size_t i = 0; i < inputs; i++)
        values[i] = ldexpf(values[i], x);
    bq_from_floats(dtype, values, row, inputs);
    float *weights = (float *)args->routing_weights + token * self->sizes.picks;
    for (int64_t i = 0; i < self->sizes.picks; i++)
        weights[i] = ldexpf(weights[i], routing);
}

void *massive_bias(const layer *self)
{
    int64_t width = self->sizes.width;
    int64_t up = self->problem.gating == BQ_GATING_INTERLEAVED ? 1 : self->problem.intermediate;
    uint16_t *bias = scratch((size_t)(self->sizes.experts * width), sizeof *bias);
    for (int64_t expert = 1; expert < self->sizes.experts; expert++)
        bias[expert * width] = bias[expert * width + up % width] = 0x7a00; /* 49,152 */
    return bias;
}

void zero_first_column(bq_tensor *tensor)
{
    bool nibbles = bq_format_describe(tensor->format)->code_bits == 4;
    for (int64_t row = 0; row < tensor->n; row++)
        ((uint8_t *)tensor->codes)[row * tensor->k >> nibbles] &= nibbles ? 0xf0 : 0;
}

bq_weight *pack_layer(const layer *self, const bq_layout *layout)
{
    held *item = hold();
    OK(bq_weight_create_parts(context, &self->problem, self->parts, self->count,
                              &BQ_INIT(bq_weight_options, .layout = layout->name), &item->weight));
    return item->weight;
}

bq_op *bind_weight(const layer *self, bq_weight *weight, const bq_plan *plan,
                   const bq_op_options *options)
{
    held *item = hold();
    OK(plan ? bq_op_bind_plan(weight, &self->problem, plan, options, &item->op)
            : bq_op_bind(weight, &self->problem, options, &item->op));
    return item->op;
}

const bq_layout *layout_of(const bq_family *family)
{
    return family ? bq_layout_find(family->layouts[0]) : bq_usual_layout(context);
}

bq_op *bind_layer(const layer *self, const bq_plan *plan, bq_weight **weight)
{
    bq_weight *packed =
        pack_layer(self, plan ? layout_of(plan->family)
                              : bq_layout_for(&bq_context_device(context)->caps, &self->problem));
    if (weight)
        *weight = packed;
    return bind_weight(self, packed, plan, NULL);
}

bq_op **bind_every_family(const layer *self, size_t sample)
{
    size_t families = 0, bound = 0;
    while (bq_family_at(families))
        families++;
    bq_op **ops = scratch(2 + families * sample, sizeof(bq_op *));
    ops[bound++] = bind_layer(self, NULL, NULL);
    for (size_t i = 0; i < families; i++) {
        bq_site site = { .device = bq_context_device(context),
                         .problem = &self->problem,
                         .layout = layout_of(bq_family_at(i)) };
        bq_candidate *plans = NULL;
        size_t count = 0;
        OK(bq_plan_candidates(&site, bq_family_at(i), 16, &plans, &count));
        for (size_t j = 0; j < sample && j < count; j++)
            ops[bound++] = bind_layer(self, &plans[random_below((uint32_t)count)].plan, NULL);
        free(plans);
    }
    return ops;
}
