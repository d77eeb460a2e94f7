/* Both gradients in each mode: against the reference, and that against values worked out by hand.
 */
#include "training.h"

enum { MODES = 3, KINDS = 2 * MODES };

static bq_problem gradient(int kind, int64_t experts, int64_t n, int64_t k)
{
    return BQ_INIT(bq_problem, .op = kind < MODES ? BQ_OP_INPUT_GRADIENT : BQ_OP_WEIGHT_GRADIENT,
                   .backward_override = kind % MODES, .format = BQ_FORMAT_MXFP8, .experts = experts,
                   .n = n, .k = k);
}

static bq_op *bind_gradient(bq_problem problem, const bq_plan *plan)
{
    layer weightless = { problem, .parts = (const bq_tensor *const[]){ NULL } };
    return bind_layer(&weightless, plan, NULL);
}

/* Binds one of the family's plans: the one that `turn` picks, or with a negative turn its
 * favourite. */
static bq_op *bind_family(bq_problem problem, const bq_family *family, int turn, int64_t tokens)
{
    bq_site site = { .device = bq_context_device(context),
                     .problem = &problem,
                     .layout = layout_of(family) };
    bq_candidate *plans = NULL;
    size_t count = 0;
    OK(bq_plan_candidates(&site, family, tokens, &plans, &count));
    bq_op *op = count ? bind_gradient(problem, &plans[turn < 0 ? 0 : turn % count].plan) : NULL;
    free(plans);
    return op;
}

static bq_op *bind_plainly(bq_problem problem)
{
    const bq_family *family = NULL;
    bq_op *op = NULL;
    for (size_t i = 0; !op && (family = bq_family_at(i)); i++)
        op = bind_family(problem, family, -1, 1);
    assert_non_null(op);
    return op;
}

static int64_t saved_count(const bq_problem *problem, int64_t tokens)
{
    return (problem->op == BQ_OP_WEIGHT_GRADIENT ? tokens : problem->experts * problem->n) *
           problem->k;
}

/* A call on the host, and the same on the device. */
typedef struct trial {
    bq_problem problem;
    const bq_op *op;
    bq_args host, device;
    bq_dtype output;
    int64_t rows;
    size_t y_bytes;
} trial;

static trial stage(bq_problem problem, const bq_op *op, bq_args host, size_t shift)
{
    bq_geometry sizes = bq_problem_geometry(&problem);
    trial self = { problem, op, host, host, sizes.output, bq_output_rows(&sizes, host.tokens), 0 };
    self.y_bytes = (size_t)(self.rows * host.y_stride) * bq_dtype_bytes(sizes.output);
    bq_args *call = &self.device;
    call->x = to_device(host.x, 2 * (size_t)(host.tokens * host.x_stride), 2 * shift);
    call->saved = to_device(host.saved, 2 * (size_t)saved_count(&problem, host.tokens), 2 * shift);
    call->offsets = to_device(host.offsets, 4 * (size_t)(problem.experts + 1), 4 * shift);
    call->y = to_device(NULL, self.y_bytes, bq_dtype_bytes(sizes.output) * shift);
    call->workspace_bytes = bq_op_workspace_bytes(op, host.tokens);
    call->workspace = to_device(NULL, call->workspace_bytes, 0);
    return self;
}

static bq_answer *answers_of(const trial *self)
{
    bq_answer *answers = scratch((size_t)(self->rows * self->problem.k), sizeof *answers);
    OK(bq_reference_gradient(&self->problem, &self->host, answers));
    return answers;
}

/* An empty sum has no terms, so its bound is 0. What the call must leave alone is still NaN. */
static void judge(const trial *self)
{
    int64_t k = self->problem.k, stride = self->host.y_stride;
    const bq_answer *answers = answers_of(self);
    float *y = scratch((size_t)(self->rows * stride), sizeof *y);
    bq_to_floats(self->output, from_device(self->device.y, self->y_bytes), y,
                 (size_t)(self->rows * stride));
    double bound = bq_error_bound(self->output), errors = 0, squares = 0;
    char json[BQ_JSON_BYTES];
    bq_choice choice = BQ_INIT(bq_choice);
    OK(bq_problem_to_json(&self->problem, json));
    OK(bq_op_explain(self->op, &BQ_INIT(bq_args, .tokens = self->host.tokens), &choice));
    for (int64_t i = 0; i < self->rows * stride; i++) {
        bq_answer wanted =
            i % stride < k ? answers[i / stride * k + i % stride] : (bq_answer){ NAN, NAN };
        if (isnan(wanted.value) && isnan(y[i]))
            continue;
        double error = fabs(y[i] - wanted.value);
        if (!(error <= bound * (2 * fabs(wanted.value) + 8 * wanted.terms)))
            fail_msg("%s, %s %s, %d tokens: row %d, column %d is %a; expected %a", json,
                     choice.family, choice.params, (int)self->host.tokens, (int)(i / stride),
                     (int)(i % stride), y[i], wanted.value);
        errors += error * error;
        squares += wanted.value * wanted.value;
    }
    assert_true(sqrt(errors) <= bound * sqrt(squares));
}

/* The second run meets the first one's workspace in place of NaN. */
static void run_twice(const trial *self)
{
    OK(bq_op_run(self->op, &self->device, NULL));
    judge(self);
    const void *first = from_device(self->device.y, self->y_bytes);
    OK(bq_op_run(self->op, &self->device, NULL));
    assert_memory_equal(first, from_device(self->device.y, self->y_bytes), self->y_bytes);
}

/*
 * Where a block lies changes only the values far below its largest, and those vanish in a long sum.
 * So one operand spans 2^24, and the other is mostly zeros, which leaves sums of a term or two.
 */
typedef enum texture { EVEN, WIDE, SPARSE } texture;

static const uint16_t *values_of(texture kind, int64_t count)
{
    uint16_t *values = random_values(BQ_DTYPE_BF16, count);
    for (int64_t i = 0; kind != EVEN && i < count; i++) {
        float factor = kind == WIDE ? ldexpf(1, -(int)random_below(24)) : (float)!random_below(48);
        values[i] = bq_bf16_encode(bq_bf16_decode(values[i]) * factor);
    }
    return values;
}

static bq_args random_call(const bq_problem *problem, int64_t tokens, const int32_t *offsets,
                           int turn, int64_t padding)
{
    static const texture pairs[][2] = { { EVEN, EVEN }, { WIDE, SPARSE }, { SPARSE, WIDE } };
    const texture *pair = pairs[turn % 3];
    return BQ_INIT(bq_args, .tokens = tokens, .offsets = offsets, .x_stride = problem->n + padding,
                   .y_stride = problem->k + (problem->op == BQ_OP_INPUT_GRADIENT ? padding : 0),
                   .x = values_of(pair[0], tokens * (problem->n + padding)),
                   .saved = values_of(pair[1], saved_count(problem, tokens)));
}

static void each_mode_rounds_what_it_names(void **state)
{
    /* 17/16 is a tie that rounds to 1, and T is lost in a block with a 1. */
    const float T = 0x1p-20F, TIE = 1.0625F;
    const float saved[2][2][2] = { { { 1, T }, { T, TIE * T } }, { { T, T }, { T, T } } };
    const float wanted[MODES][2][2] = {
        [BQ_BACKWARD_QUANTIZED] = { { 1, T }, { 0, T } },
        [BQ_BACKWARD_HIGH_PRECISION] = { { TIE, TIE * T }, { TIE * T, TIE * TIE * T } },
        [BQ_BACKWARD_DEQUANTIZED] = { { TIE, 0 }, { TIE * T, TIE * T } },
    };
    uint16_t dy[4][2] = { 0 }, operand[4][32] = { 0 };
    for (int row = 0; row < 4; row++) {
        dy[row][row % 2] = bq_bf16_encode(TIE);
        bq_from_floats(BQ_DTYPE_BF16, saved[row / 2][row % 2], operand[row], 2);
    }
    for (int kind = 0; kind < KINDS; kind++) {
        bq_problem problem = gradient(kind, 2, 2, 32);
        problem.f32_output = true;
        trial self = stage(problem, bind_plainly(problem),
                           BQ_INIT(bq_args, .tokens = 4, .x = dy, .x_stride = 2, .saved = operand,
                                   .y_stride = 32, .offsets = (int32_t[]){ 0, 2, 4 }),
                           0);
        const bq_answer *answers = answers_of(&self);
        float second_expert = kind % MODES == BQ_BACKWARD_QUANTIZED ? T : TIE * T;
        for (int i = 0; i < 8; i++)
            assert_true(answers[i / 2 * 32 + i % 2].value ==
                        (i < 4 ? wanted[kind % MODES][i / 2][i % 2] : second_expert));
        run_twice(&self);
    }
}

static void plans_match_the_reference(void **state)
{
    static const int32_t offsets[] = { 0, 0, 33, 33, 34, 171, 203, 203 };
    int turns = few ? 3 : bq_context_device(context)->driver->gpu ? 27 : 6;
    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++)
        for (int turn = 0; turn < turns; turn++)
            for (int kind = 0; kind < KINDS; kind++) {
                bq_problem problem = gradient(kind, 7, turn % 2 ? 72 : 325, turn % 2 ? 288 : 96);
                bq_op *op = bind_family(problem, family, few ? 13 * turn : turn, 203);
                if (!op)
                    continue;
                bq_args call = random_call(&problem, 203, offsets, turn, turn % 4 == 2 ? 3 : 0);
                trial self = stage(problem, op, call, turn % 4 == 2);
                run_twice(&self);
            }
}

static void any_offsets_are_safe(void **state)
{
    static const struct {
        int64_t tokens;
        int32_t offsets[4];
    } cases[] = {
        { 64, { 0, 32, 32, 64 } }, { 64, { 0, 0, 0, 0 } },
        { 0, { 0, 0, 0, 0 } },     { 1, { 0, 0, 1, 1 } },
        { 70, { 5, 9, 9, 60 } },   { 70, { -9, 40, 7, 900 } },
        { 70, { 70, 40, 7, 0 } },  { 70, { INT32_MIN, 1, INT32_MAX, INT32_MIN } },
        { 67, { 0, 1, 2, 67 } },
    };
    for (int kind = 0; kind < KINDS; kind++) {
        bq_problem problem = gradient(kind, 3, 24, 32);
        bq_op *op = bind_plainly(problem);
        for (size_t i = 0; i < BQ_COUNT(cases); i++) {
            bq_args call = random_call(&problem, cases[i].tokens, cases[i].offsets, 0, 0);
            trial self = stage(problem, op, call, 0);
            run_twice(&self);
        }
    }
}

static int32_t *random_offsets(int64_t experts, int64_t tokens)
{
    layer grouped = { BQ_INIT(bq_problem, .op = BQ_OP_GROUPED),
                      .sizes = { .experts = experts, .picks = 1 } };
    return (int32_t *)random_args(&grouped, tokens).offsets;
}

static void many_experts_and_long_sums(void **state)
{
    bool large = !few && bq_context_device(context)->driver->gpu;
    for (int kind = 0; kind < KINDS; kind++) {
        bq_problem problem = kind % 2 ? gradient(kind, large ? 300 : 70, 9, 32)
                                      : gradient(kind, 2, large ? 1100 : 40, large ? 160 : 32);
        int64_t tokens = large ? 2500 : 150;
        bq_op *op = few ? bind_plainly(problem) : bind_gradient(problem, NULL);
        bq_args call = random_call(&problem, tokens, random_offsets(problem.experts, tokens), 0, 0);
        trial self = stage(problem, op, call, 0);
        run_twice(&self);
    }
}

static void random_shapes(void **state)
{
    for (int turn = 0; turn < (few ? 12 : 60); turn++) {
        int64_t experts = 1 + random_below(6), n = 1 + random_below(140);
        int64_t tokens = 1 + random_below(200), k = 32 * (1 + (int64_t)random_below(5));
        bq_problem problem = gradient(turn % KINDS, experts, n, k);
        problem.f32_output = !few && !random_below(4);
        bq_args call = random_call(&problem, tokens, random_offsets(experts, tokens), turn / KINDS,
                                   random_below(9));
        trial self = stage(problem, bind_plainly(problem), call, random_below(2));
        run_twice(&self);
    }
}

/* The reference has NaN just where the sums of that expert, or that token, hold one. */
static void nan_stays_with_its_expert(void **state)
{
    for (int kind = 0; kind < KINDS; kind++) {
        bq_problem problem = gradient(kind, 2, 24, 32);
        bq_args call = random_call(&problem, 12, (int32_t[]){ 0, 3, 9 }, 0, 0);
        for (int64_t token = 2; token < 12; token += 8)
            ((uint16_t *)call.x)[token * 24 + 5] = bq_bf16_encode(NAN);
        trial self = stage(problem, bind_plainly(problem), call, 0);
        assert_true(isnan(answers_of(&self)[(kind < MODES ? 2 : 5) * 32].value));
        assert_true(isfinite(answers_of(&self)[(kind < MODES ? 3 : 24 + 5) * 32].value));
        run_twice(&self);
    }
}

static void a_graph_follows_new_offsets(void **state)
{
    const bq_device *device = bq_context_device(context);
    const bq_driver *driver = device->driver;
    if (!driver->capture_begin) {
        skip();
        return;
    }
    bq_stream stream = NULL;
    OK(driver->stream_create(device, &stream));
    for (int kind = 0; kind < KINDS; kind += MODES) {
        bq_problem problem = gradient(kind, 3, 24, 32);
        bq_args call = random_call(&problem, 90, random_offsets(3, 90), 0, 0);
        trial self = stage(problem, bind_plainly(problem), call, 0);
        void *graph = NULL;
        OK(driver->capture_begin(device, stream));
        OK(bq_op_run(self.op, &self.device, stream));
        OK(driver->capture_end(device, stream, &graph));
        for (int32_t cut = 0; cut < 90; cut += 35) {
            const int32_t offsets[] = { 0, cut, cut, 90 };
            self.host.offsets = offsets;
            OK(bq_memory_copy(context, (void *)self.device.offsets, offsets, sizeof offsets,
                              stream));
            OK(driver->graph_launch(device, graph, stream));
            OK(driver->synchronize(device, stream));
            judge(&self);
        }
        driver->graph_destroy(device, graph);
    }
    driver->stream_destroy(device, stream);
}

static void mistakes_are_named(void **state)
{
    static const char *const problems[][2] = {
        { "\"op\":\"input_gradient\",\"format\":\"nvfp4\"", "needs format mxfp8" },
        { "\"op\":\"input_gradient\",\"format\":\"mxfp8\",\"activation\":\"f16\"", "bf16" },
        { "\"op\":\"input_gradient\",\"format\":\"mxfp8\",\"function\":\"relu\"", "no function" },
        { "\"op\":\"grouped\",\"backward_override\":\"dequantized\"", "is for gradients" },
        { "\"backward_override\":\"exact\"", "one of quantized, high_precision, dequantized" },
    };
    bq_problem problem = BQ_INIT(bq_problem);
    for (size_t i = 0; i < BQ_COUNT(problems); i++) {
        char json[BQ_JSON_BYTES];
        snprintf(json, sizeof json, "{\"experts\":2,\"n\":8,\"k\":32,%s}", problems[i][0]);
        expect_status(bq_problem_from_json(json, &problem), BQ_ERR_INPUT, problems[i][1]);
    }

    problem = gradient(MODES, 2, 8, 32);
    bq_weight *weight = NULL;
    expect_status(bq_weight_create(context, &problem, &BQ_INIT(bq_tensor), NULL, &weight),
                  BQ_ERR_INPUT, "pass a NULL tensor");
    OK(bq_weight_create(context, &problem, NULL, NULL, &weight));
    bq_weight_destroy(weight);
    trial self = stage(problem, bind_plainly(problem),
                       random_call(&problem, 4, random_offsets(2, 4), 0, 0), 0);
    bq_args calls[] = { self.device, self.device, self.device, self.device };
    calls[0].saved = NULL;
    calls[1].bias = calls[1].x;
    calls[2].y_stride = 40;
    calls[3].saved = (char *)calls[3].y + self.y_bytes - 2;
    const char *const messages[] = { "needs saved", "takes no bias", "needs 0 or k",
                                     "y overlaps saved" };
    for (size_t i = 0; i < BQ_COUNT(calls); i++)
        expect_status(bq_op_run(self.op, &calls[i], NULL), BQ_ERR_INPUT, messages[i]);
}

int run_gradient_tests(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(each_mode_rounds_what_it_names),
        DEVICE_TEST(plans_match_the_reference),
        DEVICE_TEST(any_offsets_are_safe),
        DEVICE_TEST(many_experts_and_long_sums),
        DEVICE_TEST(random_shapes),
        DEVICE_TEST(nan_stays_with_its_expert),
        DEVICE_TEST(a_graph_follows_new_offsets),
        DEVICE_TEST(mistakes_are_named),
    };
    return cmocka_run_group_tests_name("gradients", tests, NULL, NULL);
}
