/* What quantizing means, in values worked out from the formats, and the mistakes that are named. */
#include "tests/support/layers.h"

static void blocks_get_the_scales_and_codes_of_their_format(void **state)
{
    static const float half = 0.5F;
    static const struct {
        const char *name;
        bq_format format;
        bq_scaling scaling;
        int64_t other_block; /* the first column of the next, where 1000 stands; or 0 */
        float given[3], want[3];
    } cases[] = {
        { "ties go to even codes",
          BQ_FORMAT_FP8_BLOCK,
          0,
          128,
          { 896, 34, -38 },
          { 896, 32, -40 } },
        { "a row has one scale",
          BQ_FORMAT_FP8_TENSOR,
          0,
          0,
          { 112, 1.1F, 0x1p-13F },
          { 112, 1.125F, 0 } },
        { "a static scale saturates",
          BQ_FORMAT_FP8_CHANNEL,
          BQ_SCALING_STATIC,
          0,
          { 500, -INFINITY, 8.5F },
          { 224, -224, 8 } },
        { "mxfp8 rounds its scale up",
          BQ_FORMAT_MXFP8,
          0,
          32,
          { 470, 0x1p-9F, 17 },
          { 480, 0, 16 } },
        { "so does mxfp4", BQ_FORMAT_MXFP4, 0, 32, { 6.5F, 0.6F, -5 }, { 6, 1, -4 } },
        { "nvfp4 rounds its scale first",
          BQ_FORMAT_NVFP4,
          0,
          16,
          { 6.5F, 1, -2.4F },
          { 6.75F, 1.125F, -2.25F } },
        { "zeros", BQ_FORMAT_NVFP4, 0, 16, { 0, 0, 0 }, { 0, 0, 0 } },
        { "an infinity spoils its block",
          BQ_FORMAT_MXFP4,
          0,
          32,
          { INFINITY, 1, 0 },
          { NAN, NAN, NAN } },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        float x[2][256] = { 0 }, got[2][256];
        x[0][0] = NAN;
        x[1][cases[i].other_block] = 1000;
        memcpy(x[1], cases[i].given, sizeof cases[i].given);
        OK(bq_activations_decode(&(bq_activations){ cases[i].format, BQ_DTYPE_F32, cases[i].scaling,
                                                    2, 256, x, .scales = &half,
                                                    .tensor_scale = &half },
                                 got[0]));
        for (int j = 0; j < 3; j++)
            if (isnan(cases[i].want[j]) ? !isnan(got[1][j]) : got[1][j] != cases[i].want[j])
                fail_msg("%s: value %d is %g; expected %g", cases[i].name, j, got[1][j],
                         cases[i].want[j]);
    }
}

static void the_scaling_is_part_of_the_identity(void **state)
{
    bq_problem problem = BQ_INIT(bq_problem, .n = 2, .k = 16, .quantize_activations = true,
                                 .scaling = BQ_SCALING_STATIC);
    bq_problem read = { .size = sizeof read };
    char json[BQ_JSON_BYTES];
    OK(bq_problem_to_json(&problem, json));
    assert_non_null(strstr(json, "\"quantize_activations\":true,\"scaling\":\"static\""));
    OK(bq_problem_from_json(json, &read));
    assert_true(bq_problem_equal(&read, &problem));
    read.scaling = BQ_SCALING_DYNAMIC;
    assert_false(bq_problem_equal(&read, &problem));

    problem.format = BQ_FORMAT_NVFP4;
    expect_status(bq_problem_check(&problem), BQ_ERR_INPUT, "nvfp4 needs dynamic or prequantized");
    read.k = 64, read.format = BQ_FORMAT_AFFINE(4, 64);
    expect_status(bq_problem_check(&read), BQ_ERR_INPUT, "no form with quantized activations");
    read.op = BQ_OP_EMBEDDING;
    expect_status(bq_problem_check(&read), BQ_ERR_INPUT, "no activations to quantize");
}

static void mistakes_in_a_call_are_named(void **state)
{
    enum { NONE = -1, DYNAMIC, STATIC, GIVEN };
    static float memory[1024], y[64];
    static const struct {
        int scaling;
        bq_args args;
        const char *words;
    } cases[] = {
        { NONE, { .x_scales = memory }, "x_scales needs static or prequantized" },
        { DYNAMIC, { .x_scales = memory }, "x_scales needs static or prequantized" },
        { DYNAMIC, { .x_tensor_scale = memory }, "needs activations quantized to nvfp4" },
        { DYNAMIC, { .intermediates = memory }, "intermediates needs moe" },
        { STATIC, { 0 }, "static scaling needs x_scales" },
        { STATIC, { .x_scales = memory, .x_scale_row_stride = 1 }, "need prequantized" },
        { GIVEN, { .x_scales = memory, .x_scale_row_stride = -1 }, "are -1 and 0" },
        { GIVEN, { .x_scales = memory, .x_stride = 255 }, "at least 256" },
        { GIVEN, { .x_scales = (char *)memory + 1 }, "x_scales is not aligned" },
        { GIVEN, { .x_scales = y + 1 }, "y overlaps x_scales" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        layer self =
            random_layer(BQ_INIT(bq_problem, .format = BQ_FORMAT_FP8_BLOCK, .n = 8, .k = 256,
                                 .quantize_activations = cases[i].scaling != NONE,
                                 .scaling = cases[i].scaling == NONE ? 0 : cases[i].scaling));
        bq_args args = cases[i].args;
        args.size = sizeof args, args.tokens = 2, args.x = memory, args.y = y;
        expect_status(bq_op_run(bind_layer(&self, NULL), &args, NULL), BQ_ERR_INPUT,
                      cases[i].words);
    }
}

static void tensor_cores_decide_the_usual_layout(void **state)
{
    static const struct {
        const char *target;
        bq_format format;
        bq_dtype activation;
        const char *layout;
    } cases[] = {
        { "sm_90", BQ_FORMAT_FP8_BLOCK, BQ_DTYPE_BF16, "cuda_rows.1" },
        { "sm_90", BQ_FORMAT_FP8_BLOCK, BQ_DTYPE_F32, "cuda_records.1" },
        { "sm_90", BQ_FORMAT_NVFP4, BQ_DTYPE_BF16, "cuda_records.1" },
        { "sm_80", BQ_FORMAT_FP8_TENSOR, BQ_DTYPE_F16, "cuda_records.1" },
        { "sm_100", BQ_FORMAT_NVFP4, BQ_DTYPE_F16, "cuda_rows.1" },
        { "sm_100", BQ_FORMAT_FP8_BLOCK, BQ_DTYPE_BF16, "cuda_records.1" },
    };
    if (!bq_layout_find("cuda_rows.1"))
        skip();
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_caps caps = { .size = sizeof caps };
        OK(bq_caps_of_target(cases[i].target, &caps));
        bq_problem problem = BQ_INIT(bq_problem, .format = cases[i].format,
                                     .activation = cases[i].activation, .n = 64, .k = 64);
        assert_string_equal(bq_layout_for(&caps, &problem)->name, "cuda_records.1");
        problem.quantize_activations = true;
        assert_string_equal(bq_layout_for(&caps, &problem)->name, cases[i].layout);
    }
    bq_caps hopper = { .size = sizeof hopper };
    OK(bq_caps_of_target("sm_90", &hopper));
    bq_problem routed = BQ_INIT(bq_problem, .op = BQ_OP_BATCHED, .experts = 2, .n = 64, .k = 64,
                                .quantize_activations = true);
    assert_string_equal(bq_layout_for(&hopper, &routed)->name, "cuda_row_records.1");
}

static void expect_a_default_plan(const bq_caps *caps, bq_problem problem)
{
    bq_context *offline = NULL;
    OK(bq_context_create_offline(caps, &offline));
    bq_site site = { .device = bq_context_device(offline),
                     .problem = &problem,
                     .layout = bq_layout_for(caps, &problem) };
    bq_status status = bq_plan_default(&site, 64, &(bq_plan){ 0 });
    bq_context_destroy(offline);
    if (status != BQ_OK)
        fail_msg("%s on %s: %s", bq_operation_name((int)problem.op), site.layout->name,
                 bq_last_error());
}

static void every_form_has_a_plan_on_every_card(void **state)
{
    static const char *const targets[] = { "sm_80", "sm_90", "sm_100", "sm_120" };
    static const bq_problem problems[] = {
        { .format = BQ_FORMAT_NVFP4, .n = 64, .k = 64 },
        { .format = BQ_FORMAT_NVFP4, .n = 64, .k = 64, .function = BQ_FUNCTION_SILU },
        { .format = BQ_FORMAT_MXFP8, .n = 64, .k = 64, .f32_output = true },
        { .op = BQ_OP_GROUPED, .format = BQ_FORMAT_MXFP8, .experts = 4, .n = 64, .k = 64 },
        { .op = BQ_OP_GATHER, .format = BQ_FORMAT_NVFP4, .experts = 4, .n = 64, .k = 64 },
    };
    if (!bq_layout_find("cuda_rows.1"))
        skip();
    for (size_t i = 0; i < BQ_COUNT(targets) * BQ_COUNT(problems); i++) {
        bq_caps caps = { .size = sizeof caps };
        OK(bq_caps_of_target(targets[i / BQ_COUNT(problems)], &caps));
        bq_problem problem = problems[i % BQ_COUNT(problems)];
        problem.size = sizeof problem, problem.quantize_activations = true;
        expect_a_default_plan(&caps, problem);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAYER_TEST(blocks_get_the_scales_and_codes_of_their_format),
        LAYER_TEST(the_scaling_is_part_of_the_identity),
        LAYER_TEST(mistakes_in_a_call_are_named),
        LAYER_TEST(tensor_cores_decide_the_usual_layout),
        LAYER_TEST(every_form_has_a_plan_on_every_card),
    };
    return RUN_ON("cpu", tests);
}
