/*
 * The forms of Hopper's W8A8 kernel that the conformance suite is too small to be proposed: each
 * named plan runs a call that leaves warpgroups idle, and one that gives each block several tiles.
 *
 *     test_fp8_tiles DEVICE
 */
#include "tests/support/layers.h"

enum { EXIT_SKIP = 77, FEW_TOKENS = 70 };

#define PROBLEM(form, ...)                                                                         \
    .problem = { sizeof(bq_problem), .format = BQ_FORMAT_##form, .quantize_activations = true,     \
                 __VA_ARGS__ }
#define SWIGLU .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_STACKED
#define DENSE(rows, tokens, multicast, stages, tail, split)                                        \
    .family = "cuda_fp8", .params.values = { rows, tokens, multicast, stages, 4, 0, tail, 1, split }
#define EXPERTS(rows, tokens, multicast, stages, tail, ...)                                        \
    .family = "cuda_experts_fp8",                                                                  \
    .params.values = { tokens, 4, 0, 1, rows, multicast, stages, tail, __VA_ARGS__ }
#define NO_DOWN 64, 1, 3, 0

static struct example {
    const char *name;
    bq_problem problem;
    const char *family;
    bq_params params;
} examples[] = {
    { "two strips, by boxes", PROBLEM(FP8_BLOCK, .n = 392, .k = 272), DENSE(128, 256, 2, 3, 0, 1) },
    { "turns, paced boxes and cut tiles",
      PROBLEM(FP8_CHANNEL, .activation = BQ_DTYPE_F16, .n = 200, .k = 1024),
      DENSE(192, 128, 1, 4, 2, 1) },
    { "held x, and a gate by boxes", PROBLEM(FP8_BLOCK, SWIGLU, .n = 384, .k = 256),
      DENSE(256, 128, 1, 3, 0, 1) },
    { "three warpgroups, and one piece", PROBLEM(FP8_BLOCK, .n = 264, .k = 100),
      DENSE(128, 192, 2, 4, 0, 1) },
    { "K in two", PROBLEM(FP8_BLOCK, .n = 200, .k = 384, .f32_output = true),
      DENSE(192, 128, 1, 3, 0, 2) },
    { "K in four", PROBLEM(FP8_TENSOR, .n = 131, .k = 640), DENSE(128, 256, 1, 3, 0, 4) },
    { "short strips, by boxes",
      PROBLEM(FP8_BLOCK, .op = BQ_OP_GROUPED, .experts = 3, .n = 392, .k = 256),
      EXPERTS(128, 256, 1, 3, 0, NO_DOWN) },
    { "a layer that quantizes a short block",
      PROBLEM(FP8_BLOCK, SWIGLU, .op = BQ_OP_MOE, .experts = 3, .top_k = 2, .hidden = 264,
              .intermediate = 192),
      EXPERTS(256, 128, 2, 4, 0, 128, 1, 5, 0) },
};

static void check_call(const layer *self, const bq_op *op, int64_t tokens)
{
    const bq_geometry *sizes = &self->sizes;
    bq_args args = random_args(self, tokens);
    if (tokens == FEW_TOKENS)
        args.bias = random_values(self->problem.activation, sizes->experts * sizes->width);
    if (self->problem.op == BQ_OP_MOE)
        args.intermediates =
            scratch((size_t)(tokens * sizes->picks * self->problem.intermediate), 2);
    const float *y = run_call(self, op, &args, 0xff);
    bq_tally tally = { 0 };
    check_outputs(self, op, y, answers_to(self, &args), tokens, &tally);
    assert_true(bq_tally_error(&tally) <= bq_error_bound(self->problem.activation));
}

static void check_example(void **state)
{
    const struct example *self = *state;
    layer weights = random_layer(self->problem);
    bq_plan plan = { bq_family_find(self->family), self->params };
    const bq_op *op = bind_weight(&weights, pack_layer(&weights, layout_of(plan.family)), &plan,
                                  &BQ_INIT(bq_op_options, .dependent_launch = true));
    check_call(&weights, op, FEW_TOKENS);
    check_call(&weights, op, 96 * bq_context_device(context)->caps.units + 20);
}

int main(int count, char **arguments)
{
    if (count < 2) {
        fputs("usage: test_fp8_tiles DEVICE\n", stderr);
        return 2;
    }
    bool opened = bq_context_create(arguments[1], &context) == BQ_OK;
    if (!opened || bq_context_device(context)->caps.arch != 90) {
        printf("skipped: %s\n", opened ? "needs sm_90" : bq_last_error());
        bq_context_destroy(context);
        return EXIT_SKIP;
    }
    struct CMUnitTest tests[BQ_COUNT(examples)];
    for (size_t i = 0; i < BQ_COUNT(examples); i++)
        tests[i] = (struct CMUnitTest){ examples[i].name, check_example, NULL, free_scratch,
                                        &examples[i] };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    bq_context_destroy(context);
    return failures != 0;
}
