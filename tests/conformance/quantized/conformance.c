/*
 * Every registered family that takes quantized activations, against the reference.
 *
 *     test_quantized_conformance DEVICE [--few] [--plans N] [FAMILY]
 *
 * Each problem gets N sampled plans of each family whose name holds FAMILY, and with no FAMILY the
 * dispatched operation too. --few keeps to the problems that are marked for the device's target.
 */
#include "tests/support/layers.h"

enum { EXIT_SKIP = 77, LEAST_OUTPUTS = 4096 };

static bool few;
static int plans_a_family = 1;
static const char *wanted = "";

typedef struct example {
    bq_problem problem;
    int few_on; /* an arch */
    char name[256];
} example;

#define PROBLEM(form, how, ...)                                                                    \
    .problem = { sizeof(bq_problem), .format = BQ_FORMAT_##form, .quantize_activations = true,     \
                 .scaling = BQ_SCALING_##how, __VA_ARGS__ }
#define F16 .activation = BQ_DTYPE_F16
#define F32 .activation = BQ_DTYPE_F32
#define GROUPED .op = BQ_OP_GROUPED, .experts = 5
#define MOE .op = BQ_OP_MOE, .experts = 5, .top_k = 2
#define SWIGLU .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_STACKED

static example examples[] = {
    { PROBLEM(FP8_BLOCK, PREQUANTIZED, .n = 264, .k = 640), .few_on = 90 },
    { PROBLEM(FP8_BLOCK, DYNAMIC, .n = 384, .k = 512) },
    { PROBLEM(FP8_BLOCK, STATIC, F16, .n = 131, .k = 261) },
    { PROBLEM(FP8_BLOCK, DYNAMIC, F32, .n = 70, .k = 300) },
    { PROBLEM(FP8_CHANNEL, DYNAMIC, F16, .n = 131, .k = 261), .few_on = 90 },
    { PROBLEM(FP8_CHANNEL, PREQUANTIZED, .n = 256, .k = 528) },
    { PROBLEM(FP8_TENSOR, STATIC, .n = 200, .k = 272) },
    { PROBLEM(FP8_TENSOR, DYNAMIC, .n = 24, .k = 4224) },
    { PROBLEM(MXFP8, DYNAMIC, .n = 136, .k = 288) },
    { PROBLEM(MXFP8, PREQUANTIZED, F16, .n = 136, .k = 288), .few_on = 100 },
    { PROBLEM(MXFP4, DYNAMIC, .n = 130, .k = 288) },
    { PROBLEM(NVFP4, DYNAMIC, F16, .n = 136, .k = 272), .few_on = 100 },
    { PROBLEM(NVFP4, PREQUANTIZED, .n = 129, .k = 256) },
    { PROBLEM(FP8_BLOCK, DYNAMIC, SWIGLU, .n = 512, .k = 256) },
    { PROBLEM(NVFP4, DYNAMIC, SWIGLU, .n = 128, .k = 80), .few_on = 100 },
    { PROBLEM(MXFP8, DYNAMIC, F16, .n = 40, .k = 96, .f32_output = true) },
    { PROBLEM(FP8_BLOCK, PREQUANTIZED, GROUPED, .n = 264, .k = 384) },
    { PROBLEM(FP8_CHANNEL, DYNAMIC, GROUPED, F16, .n = 131, .k = 261) },
    { PROBLEM(FP8_TENSOR, STATIC, GROUPED, .n = 128, .k = 256, .f32_output = true) },
    { PROBLEM(MXFP8, DYNAMIC, GROUPED, .n = 136, .k = 288) },
    { PROBLEM(NVFP4, PREQUANTIZED, GROUPED, F32, .n = 72, .k = 144) },
    { PROBLEM(FP8_BLOCK, DYNAMIC, .op = BQ_OP_BATCHED, .experts = 5, .n = 128, .k = 256) },
    { PROBLEM(MXFP4, PREQUANTIZED, .op = BQ_OP_GATHER, .experts = 5, .n = 128, .k = 128) },
    { PROBLEM(FP8_BLOCK, DYNAMIC, MOE, SWIGLU, .hidden = 256, .intermediate = 256), .few_on = 90 },
    { PROBLEM(FP8_BLOCK, PREQUANTIZED, MOE, .hidden = 200, .intermediate = 136,
              .function = BQ_FUNCTION_GELU, .gating = BQ_GATING_SEPARATE) },
    { PROBLEM(FP8_BLOCK, DYNAMIC, MOE, F16, .hidden = 256, .intermediate = 200,
              .function = BQ_FUNCTION_CLAMPED_SWIGLU, .gating = BQ_GATING_INTERLEAVED) },
    { PROBLEM(FP8_BLOCK, DYNAMIC, MOE, .hidden = 128, .intermediate = 300,
              .function = BQ_FUNCTION_RELU2) },
    { PROBLEM(FP8_CHANNEL, STATIC, MOE, SWIGLU, F16, .hidden = 192, .intermediate = 128) },
    { PROBLEM(FP8_BLOCK, DYNAMIC, MOE, SWIGLU, F16, .hidden = 128, .intermediate = 256) },
    { PROBLEM(MXFP8, DYNAMIC, MOE, SWIGLU, F16, .hidden = 128, .intermediate = 96), .few_on = 100 },
    { PROBLEM(MXFP4, DYNAMIC, MOE, SWIGLU, F16, .hidden = 128, .intermediate = 64) },
    { PROBLEM(FP8_BLOCK, DYNAMIC, F16, .op = BQ_OP_BATCHED, .experts = 5, .n = 128, .k = 256,
              .function = BQ_FUNCTION_RELU) },
    { PROBLEM(NVFP4, DYNAMIC, MOE, SWIGLU, .hidden = 144, .intermediate = 80) },
    { PROBLEM(MXFP4, DYNAMIC, MOE, .hidden = 160, .intermediate = 96,
              .function = BQ_FUNCTION_CLAMPED_SWIGLU, .gating = BQ_GATING_INTERLEAVED) },
    { PROBLEM(MXFP8, DYNAMIC, MOE, F32, .hidden = 96, .intermediate = 64,
              .function = BQ_FUNCTION_RELU) },
};

typedef struct scenario {
    int64_t tokens;
    bool biases, row_major_scales, odd_addresses, bad_ids;
    int64_t padding; /* of the rows of x and y */
    bool lengthy;    /* only for real cards */
    bool spoiled;    /* it is run again with a row of NaN */
} scenario;

static const scenario scenarios[] = {
    { .tokens = 1 },
    { .tokens = 36 },
    { .tokens = 8, .biases = true, .padding = 16, .bad_ids = true },
    { .tokens = 19, .biases = true, .row_major_scales = true, .spoiled = true },
    { .tokens = 5, .biases = true, .odd_addresses = true, .padding = 3 },
    { .tokens = 261, .lengthy = true },
};

/* Rows, and the blocks along them, differ in size, so that using another's scale shows. */
static void *uneven_rows(const layer *self, int64_t tokens, int64_t stride)
{
    float *values = random_values(BQ_DTYPE_F32, tokens * stride);
    for (int64_t i = 0; i < tokens * stride; i++) {
        int64_t row = i / stride, column = i % stride;
        values[i] *= row == 3 && column < 128
                         ? 0
                         : 2.0F / (float)(1 + (row + column / 16 + column / 128) % 4) /
                               (float)(1 + (row + column / 128) % 3);
    }
    void *x = scratch((size_t)(tokens * stride), sizeof *values);
    bq_from_floats(self->problem.activation, values, x, (size_t)(tokens * stride));
    return x;
}

static void prequantize(const layer *self, const scenario *how, bq_args *args)
{
    const bq_problem *problem = &self->problem;
    bq_activation_sizes sizes = bq_activation_sizes_of(problem->format, self->sizes.inputs);
    bq_activations x = { problem->format,
                         problem->activation,
                         .rows = args->tokens,
                         .k = self->sizes.inputs,
                         .x = args->x,
                         .x_stride = args->x_stride,
                         .tensor_scale = args->x_tensor_scale };
    args->x_stride = sizes.code_bytes + how->padding;
    args->x_scale_row_stride = how->row_major_scales ? sizes.blocks : 1;
    args->x_scale_column_stride = how->row_major_scales ? 1 : (x.rows + 3) / 4 * 4;
    size_t code_bytes = (size_t)(x.rows * args->x_stride), bytes = (size_t)sizes.scale_bytes;
    size_t scale_bytes = (size_t)((x.rows + 3) * sizes.blocks) * bytes;
    char *codes = memset(scratch(code_bytes, 1), 0xff, code_bytes);
    char *scales = memset(scratch(scale_bytes, 1), 0xff, scale_bytes);
    char *own = scratch((size_t)sizes.blocks, bytes);
    for (int64_t row = 0; row < x.rows; row++) {
        bq_activations one = bq_activations_rows(&x, row, 1);
        OK(bq_activations_quantize(&one, codes + row * args->x_stride, own));
        for (int64_t i = 0; i < sizes.blocks; i++)
            memcpy(scales + (row * args->x_scale_row_stride + i * args->x_scale_column_stride) *
                                sizes.scale_bytes,
                   own + i * sizes.scale_bytes, bytes);
    }
    args->x = codes;
    args->x_scales = scales;
}

/* With x not yet prequantized. */
static bq_args draw_args(const layer *self, const scenario *how)
{
    static const float static_scale = 0.004F, tensor_scales[] = { 0.0031F, 0.017F };
    const bq_problem *problem = &self->problem;
    const bq_geometry *sizes = &self->sizes;
    bool moe = problem->op == BQ_OP_MOE, two_level = problem->format == BQ_FORMAT_NVFP4;
    bq_args args = random_args(self, how->tokens);
    args.x_stride += how->padding;
    args.y_stride += how->padding;
    args.x = uneven_rows(self, args.tokens, args.x_stride);
    args.x_scales = problem->scaling == BQ_SCALING_STATIC ? &static_scale : NULL;
    args.x_tensor_scale = two_level && args.tokens > 1 ? &tensor_scales[0] : NULL;
    args.intermediate_tensor_scale = two_level && moe ? &tensor_scales[1] : NULL;
    if (how->biases)
        args.bias = random_values(problem->activation, sizes->experts * sizes->width);
    if (how->biases && moe)
        args.down_bias = random_values(problem->activation, sizes->experts * sizes->outputs);
    if (how->bad_ids && args.ids)
        ((int32_t *)args.ids)[1] = -1, ((int32_t *)args.ids)[4] = (int32_t)sizes->experts;
    if (moe)
        args.intermediates =
            scratch((size_t)(args.tokens * sizes->picks * problem->intermediate), 4);
    return args;
}

static bq_args as_given(const layer *self, const scenario *how, bq_args args)
{
    if (self->problem.scaling == BQ_SCALING_PREQUANTIZED)
        prequantize(self, how, &args);
    return args;
}

static void check_intermediates(const layer *self, const bq_op *op, const bq_args *args,
                                bq_tally *tally)
{
    bq_problem first = bq_problem_first_stage(&self->problem);
    int64_t n = self->problem.intermediate, element = (int64_t)bq_dtype_bytes(first.activation);
    bq_answer *answers = scratch((size_t)(args->tokens * n), sizeof *answers);
    for (int64_t expert = 0; expert < self->sizes.experts; expert++) {
        bq_args own = *args;
        own.ids = NULL, own.routing_weights = own.intermediate_tensor_scale = NULL;
        own.down_bias = own.intermediates = NULL;
        own.bias = args->bias ? (const char *)args->bias + expert * first.n * element : NULL;
        OK(bq_reference_call(&first, self->parts + expert * self->sizes.parts,
                             (size_t)self->sizes.parts - 1, &own, answers));
        for (int64_t pick = 0; pick < args->tokens * self->sizes.picks; pick++)
            if (args->ids[pick] == expert)
                bq_reference_compare(first.activation,
                                     (char *)args->intermediates + pick * n * element, n,
                                     answers + pick / self->sizes.picks * n, 1, n, tally);
    }
    if (tally->outliers)
        fail_msg("%s: the intermediates are wrong", describe_call(self, op, args->tokens));
}

/* Captured, where the driver can, and replayed twice on one workspace. */
static float *replay(const layer *self, const bq_op *op, const bq_args *args)
{
    const bq_device *device = bq_context_device(context);
    const bq_driver *driver = device->driver;
    if (!driver->capture_begin)
        return run_call(self, op, args, 0x71);
    bq_args call;
    bq_stream stream = NULL;
    void *graph = NULL;
    staged *stage = stage_call(self, op, args, 0x71, &call);
    OK(driver->stream_create(device, &stream));
    OK(driver->capture_begin(device, stream));
    for (int i = 0; i < 2; i++)
        OK(bq_op_run(op, &call, stream));
    OK(driver->capture_end(device, stream, &graph));
    OK(driver->graph_launch(device, graph, stream));
    OK(driver->synchronize(device, stream));
    driver->graph_destroy(device, graph);
    driver->stream_destroy(device, stream);
    float *y = take_outputs(stage);
    unstage(stage);
    return y;
}

static void check_replay(const layer *self, const bq_op *op, bq_args args, const float *y)
{
    args.intermediates = NULL;
    if (memcmp(replay(self, op, &args), y,
               (size_t)(args.tokens * self->sizes.outputs) * sizeof *y) != 0)
        fail_msg("%s: a replay gave other bits", describe_call(self, op, args.tokens));
}

static void judge(const layer *self, const bq_op *op, const bq_args *args, const float *y,
                  bq_tally tallies[2])
{
    check_outputs(self, op, y, answers_to(self, args), args->tokens, &tallies[0]);
    if (args->intermediates)
        check_intermediates(self, op, args, &tallies[1]);
}

/* The last row of x becomes NaN, and the others must still be right. */
static void check_isolation(const layer *self, const bq_op *op, const scenario *how, bq_args args)
{
    size_t row_bytes = (size_t)args.x_stride * bq_dtype_bytes(self->problem.activation);
    int64_t last = args.tokens - 1;
    memset((char *)args.x + (size_t)last * row_bytes, 0xff, row_bytes);
    args = as_given(self, how, args);
    const float *y = run_call(self, op, &args, 0xff);
    if (!self->problem.function && !isnan(y[last * self->sizes.outputs]))
        fail_msg("%s: a row of NaN gave a number", describe_call(self, op, args.tokens));
    args.tokens = last;
    judge(self, op, &args, y, (bq_tally[2]){ 0 });
}

/* F16's largest number meets zero weights, and quantizes to more. Its least make the answer. */
static void check_ends_of_f16(const layer *self, const bq_op *op)
{
    const scenario how = { .tokens = 4 };
    bq_args args = draw_args(self, &how);
    uint16_t *row = (uint16_t *)args.x + args.x_stride;
    for (int64_t i = 0; i < self->sizes.inputs; i++)
        row[i] = i ? (uint16_t)random_below(64) : 0x7bff;
    args = as_given(self, &how, args);
    const float *y = try_call(self, op, &args, 0xff);
    if (y)
        check_outputs(self, op, y, answers_to(self, &args), args.tokens, &(bq_tally){ 0 });
}

static void check_massive_intermediate(const layer *self, const bq_op *op)
{
    const scenario how = { .tokens = 4 };
    bq_args args = draw_args(self, &how);
    args.bias = massive_bias(self);
    for (int64_t token = 0; token < args.tokens; token++)
        scale_token(self, &args, token, 0, -20);
    args = as_given(self, &how, args);
    const float *y = run_call(self, op, &args, 0xff);
    check_outputs(self, op, y, answers_to(self, &args), args.tokens, &(bq_tally){ 0 });
}

static void check_operation(layer self, const bq_op *op, bool may_decline)
{
    bq_tally tallies[2] = { 0 };
    int declined = 0;
    for (const scenario *how = scenarios; how < scenarios + BQ_COUNT(scenarios); how++) {
        if (how->lengthy && (few || !bq_context_device(context)->driver->gpu))
            continue;
        self.odd_addresses = how->odd_addresses;
        bq_args drawn = draw_args(&self, how), args = as_given(&self, how, drawn);
        const float *y = (may_decline ? try_call : run_call)(&self, op, &args, 0xff);
        declined += !y;
        if (!y)
            continue;
        judge(&self, op, &args, y, tallies);
        if (!few || how->spoiled)
            check_replay(&self, op, args, y);
        if (how->spoiled)
            check_isolation(&self, op, how, drawn);
    }
    self.odd_addresses = false;
    if (self.problem.activation == BQ_DTYPE_F16)
        (self.problem.op == BQ_OP_MOE ? check_massive_intermediate : check_ends_of_f16)(&self, op);
    for (size_t i = 0; i < BQ_COUNT(tallies); i++)
        if (tallies[i].outputs >= LEAST_OUTPUTS &&
            !(bq_tally_error(&tallies[i]) <= bq_error_bound(self.problem.activation)))
            fail_msg("%s: the error of the %s is %g", describe_call(&self, op, 36),
                     i ? "intermediates" : "outputs", bq_tally_error(&tallies[i]));
    bq_choice choice = { .size = sizeof choice };
    bool named = bq_op_explain(op, &BQ_INIT(bq_args, .tokens = 36), &choice) == BQ_OK;
    print_message("  %s%s: error %.2g, %d calls declined\n", may_decline ? "" : "dispatched to ",
                  named ? choice.family : "?",
                  fmax(bq_tally_error(&tallies[0]), bq_tally_error(&tallies[1])), declined);
    assert_true(tallies[0].outputs > 0);
}

static void check_family(const layer *self, const bq_family *family)
{
    bq_site site = { .device = bq_context_device(context),
                     .problem = &self->problem,
                     .layout = layout_of(family),
                     .dependent_launch = true };
    bq_weight *weight = NULL;
    for (int i = 0; i < plans_a_family; i++) {
        bq_candidate *plans = NULL;
        size_t count = 0;
        OK(bq_plan_candidates(&site, family, i % 2 ? 260 : 36, &plans, &count));
        bq_plan plan = count ? plans[i ? random_below((uint32_t)count) : 0].plan : (bq_plan){ 0 };
        free(plans);
        if (!count)
            continue;
        weight = weight ? weight : pack_layer(self, site.layout);
        check_operation(
            *self,
            bind_weight(self, weight, &plan, &BQ_INIT(bq_op_options, .dependent_launch = true)),
            true);
    }
}

static void check_example(void **state)
{
    const example *self = *state;
    const bq_caps *caps = &bq_context_device(context)->caps;
    if (!bq_backend_runs(caps->backend, &self->problem))
        skip();
    layer weights = random_layer(self->problem);
    for (size_t i = 0; self->problem.activation == BQ_DTYPE_F16 && i < weights.count;
         i += (size_t)weights.sizes.parts)
        zero_first_column(weights.tensors[i]);
    for (size_t i = 0; bq_family_at(i); i++)
        if (strstr(bq_family_at(i)->name, wanted))
            check_family(&weights, bq_family_at(i));
    if (!*wanted)
        check_operation(weights,
                        bind_weight(&weights,
                                    pack_layer(&weights, bq_layout_for(caps, &self->problem)), NULL,
                                    &BQ_INIT(bq_op_options, .max_tokens = few ? 1 : 36)),
                        false);
}

static void name_example(example *self)
{
    const bq_problem *problem = &self->problem;
    snprintf(self->name, sizeof self->name, "%s %s %s %s", bq_operation_name((int)problem->op),
             bq_format_name((int)problem->format), bq_dtype_name((int)problem->activation),
             bq_scaling_name((int)problem->scaling));
}

int main(int count, char **arguments)
{
    for (int i = 2; i < count; i++) {
        if (strcmp(arguments[i], "--few") == 0)
            few = true;
        else if (strcmp(arguments[i], "--plans") == 0 && i + 1 < count)
            plans_a_family = (int)strtol(arguments[++i], NULL, 10);
        else
            wanted = arguments[i];
    }
    if (count < 2 || plans_a_family < 1 || *wanted == '-') {
        fputs("usage: test_quantized_conformance DEVICE [--few] [--plans N] [FAMILY]\n", stderr);
        return 2;
    }
    if (bq_context_create(arguments[1], &context) != BQ_OK) {
        printf("skipped: %s\n", bq_last_error());
        return EXIT_SKIP;
    }
    struct CMUnitTest tests[BQ_COUNT(examples)];
    size_t chosen = 0;
    for (example *each = examples; each < examples + BQ_COUNT(examples); each++) {
        name_example(each);
        if (!few || each->few_on == bq_context_device(context)->caps.arch)
            tests[chosen++] =
                (struct CMUnitTest){ each->name, check_example, NULL, free_scratch, each };
    }
    int failures = _cmocka_run_group_tests("quantized", tests, chosen, NULL, NULL);
    bq_context_destroy(context);
    return failures != 0 || chosen == 0;
}
