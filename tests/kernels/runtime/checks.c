/*
 * test_runtime_checks [--small] DEVICE: binding checks the cost model's plans on an untried device.
 *
 * The planted family looks fastest. It runs the plan that would be the default without it, and then
 * spoils the output.
 */
#include "tests/support/layers.h"
#include "tests/support/support.h"

enum { EXIT_SKIP = 77, TOKENS = 40 };
enum { LAST_OUTPUT, WITH_BIAS, FIRST_ROW, NO_FAULT, NEVER };

static const char *device;
static size_t case_step = 1;
static bq_plan inner;
static int first_fault = NEVER, launches;
static int64_t most_spoiled = BQ_ANY_TOKENS;

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return params->values[0] >= first_fault ? NULL : "it is not planted";
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return 1e-6 * (1 + params->values[0]);
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text texts[BQ_MAX_KERNELS])
{
    bq_site own = *site;
    own.family = inner.family;
    return inner.family->sources ? inner.family->sources(&own, &inner.params, texts) : 0;
}

static bq_instance inner_of(const bq_instance *instance)
{
    bq_instance own = *instance;
    own.params = inner.params;
    own.site.family = inner.family;
    return own;
}

static bq_status load(bq_instance *instance)
{
    bq_instance *own = scratch(1, sizeof *own);
    *own = inner_of(instance);
    instance->state = own;
    return inner.family->load ? inner.family->load(own) : BQ_OK;
}

static void unload(bq_instance *instance)
{
    if (inner.family->unload)
        inner.family->unload(instance->state);
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return inner.family->workspace_bytes ? inner.family->workspace_bytes(instance->state, tokens)
                                         : 0;
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    const bq_device *on = instance->site.device;
    bq_geometry sizes = bq_problem_geometry(instance->site.problem);
    size_t element = bq_dtype_bytes(sizes.output), row = (size_t)sizes.outputs * element;
    char *end = (char *)call->y + (size_t)bq_output_rows(&sizes, call->tokens) * row;
    int fault = call->tokens <= most_spoiled ? instance->params.values[0] : NO_FAULT;
    launches++;
    BQ_TRY(inner.family->launch(instance->state, call, stream));
    if (fault == LAST_OUTPUT)
        return on->driver->fill(on, end - element, 0x70, element, stream);
    bool takes_bias = sizes.inputs && sizes.parts;
    if (fault == FIRST_ROW || (fault == WITH_BIAS && (call->bias || !takes_bias)))
        return on->driver->fill(on, call->y, 0, row, stream);
    return BQ_OK;
}

static const char *layouts[8];
static bq_family planted = {
    .name = "planted_default",
    .layouts = layouts,
    .axes = (const bq_axis[]){ BQ_AXIS("fault", LAST_OUTPUT, WITH_BIAS, FIRST_ROW, NO_FAULT) },
    .axis_count = 1,
    .code = "1",
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .sources = sources,
    .load = load,
    .unload = unload,
    .workspace_bytes = workspace_bytes,
    .runs = BQ_RUNS_AFFINE | BQ_RUNS_QUANTIZED | (BQ_RUNS_AFFINE - 1),
    .fields = (const char *const[]){ "residual", "starts_norm", "finishes_norm", NULL },
};

#define MATRIX "'n':96,'k':128"
#define EXPERTS MATRIX ",'experts':5"
#define MOE "'op':'moe','experts':5,'top_k':2,'hidden':128,'intermediate':128,'function':'silu'"
#define QUANTIZED "'quantize_activations':true"

static const char *const problems[] = {
    "'format':'nvfp4'," MATRIX,
    "'format':'fp8_block','activation':'f16','n':1000,'k':300",
    "'format':'mxfp4','function':'gelu','gating':'stacked','f32_output':true," MATRIX,
    "'format':'nvfp4','residual':true,'starts_norm':true,'finishes_norm':true," MATRIX,
    "'format':'affine4_g64','op':'batched'," EXPERTS,
    "'format':'mxfp8','op':'grouped'," EXPERTS,
    "'format':'fp8_tensor','op':'gather','activation':'f32'," EXPERTS,
    "'format':'fp8_block','gating':'separate'," MOE,
    "'format':'nvfp4','op':'embedding'," MATRIX,
    "'format':'fp8_channel','scaling':'static'," QUANTIZED "," MATRIX,
    "'format':'fp8_block','scaling':'prequantized'," QUANTIZED "," MATRIX,
    "'format':'mxfp4','gating':'stacked'," QUANTIZED "," MOE,
    "'format':'fp8_block','gating':'separate','scaling':'prequantized'," QUANTIZED "," MOE,
    "'format':'mxfp8','op':'input_gradient'," EXPERTS,
    "'format':'mxfp8','op':'weight_gradient'," EXPERTS,
};

static bq_problem problem_at(size_t index)
{
    char *json = text_format("{%s}", problems[index]);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    bq_problem problem = { .size = sizeof problem };
    OK(bq_problem_from_json(json, &problem));
    return problem;
}

typedef struct binding {
    const char *family, *params, *reason;
    int launches;
} binding;

/* In a new context, as another process would, and then for a second layer. */
static binding bind_afresh(const bq_problem *problem, int fault)
{
    first_fault = fault;
    launches = 0;
    OK(bq_context_create(device, &context));
    bq_weight *weight = NULL;
    layer self = random_layer(*problem);
    OK(self.count ? bq_weight_create_parts(context, problem, self.parts, self.count, NULL, &weight)
                  : bq_weight_create(context, problem, NULL, NULL, &weight));
    binding made = { 0 };
    for (int layers = 0; layers < 2; layers++) {
        bq_op *op = NULL;
        bq_choice choice = { .size = sizeof choice };
        OK(bq_op_bind(weight, problem, &BQ_INIT(bq_op_options, .max_tokens = TOKENS), &op));
        int64_t padded = (bq_problem_geometry(problem).inputs + 15) / 16 * 16;
        OK(bq_op_explain(op, &BQ_INIT(bq_args, .tokens = TOKENS, .x_stride = padded), &choice));
        if (layers)
            assert_int_equal(launches, made.launches);
        made = (binding){ text_format("%s", choice.family), text_format("%s", choice.params),
                          text_format("%s", choice.reason), launches };
        bq_op_destroy(op);
    }
    bq_weight_destroy(weight);
    bq_context_destroy(context);
    return made;
}

static binding bind_unplanted(const bq_problem *problem)
{
    binding usual = bind_afresh(problem, NEVER);
    if (strstr(usual.reason, "passes over"))
        fail_msg("a right plan was passed over: %s", usual.reason);
    OK(bq_plan_from_json(usual.family, usual.params, &inner));
    return usual;
}

static void test_wrong_defaults_are_passed_over(void **state)
{
    for (size_t i = 0; i < BQ_COUNT(problems); i += case_step) {
        bq_problem problem = problem_at(i);
        print_message("%s\n", problems[i]);
        binding usual = bind_unplanted(&problem);

        binding two_wrong = bind_afresh(&problem, WITH_BIAS);
        assert_string_equal(two_wrong.params, "{\"fault\":3}");
        expect_text(two_wrong.reason, "passes over 2 plans, first of planted_default: its check");
        assert_int_not_equal(two_wrong.launches, 0);
        assert_int_equal(bind_afresh(&problem, WITH_BIAS).launches, 0);

        binding three_wrong = bind_afresh(&problem, LAST_OUTPUT);
        assert_string_equal(three_wrong.family, usual.family);
        expect_text(three_wrong.reason, "1 of ");
        assert_int_equal(three_wrong.launches, 1);
    }
}

static void test_a_plan_that_is_wrong_only_for_one_token_is_passed_over(void **state)
{
    bq_problem problem = problem_at(0);
    bind_unplanted(&problem);
    most_spoiled = 1;
    binding found = bind_afresh(&problem, FIRST_ROW);
    most_spoiled = BQ_ANY_TOKENS;
    assert_string_equal(found.params, "{\"fault\":3}");
    expect_text(found.reason, "at 1 tokens");
}

static void test_verdicts_need_no_writable_cache(void **state)
{
    bq_problem problem = problem_at(0);
    bind_unplanted(&problem);
    file_write("file", "");
    setenv("BQ_CACHE_DIR", "file", 1);
    assert_string_equal(bind_afresh(&problem, FIRST_ROW).params, "{\"fault\":3}");
}

static void test_checks_can_be_turned_off(void **state)
{
    bq_problem problem = problem_at(0);
    setenv("BQ_CHECK_PLANS", "0", 1);
    bind_unplanted(&problem);
    binding unchecked = bind_afresh(&problem, LAST_OUTPUT);
    assert_string_equal(unchecked.params, "{\"fault\":0}");
    assert_int_equal(unchecked.launches, 0);
}

static int leave(void **state)
{
    return free_scratch(state) | folder_leave(state);
}

/* A device that is untried must need no variable. */
static bool plant(void)
{
    if (bq_context_create(device, &context) != BQ_OK)
        return false;
    const bq_device *opened = bq_context_device(context);
    setenv("BQ_CHECK_PLANS", opened->caps.untried ? "" : "1", 1);
    planted.backend = opened->driver->name;
    const bq_layout *layout = NULL;
    for (size_t i = 0, count = 0; (layout = bq_layout_at(i)); i++)
        if (strcmp(layout->backend, opened->caps.backend) == 0)
            layouts[count++] = layout->name;
    bq_context_destroy(context);
    static const bq_family *const families[] = { &planted, NULL };
    static const bq_plugin plugin = { BQ_PLUGIN_VERSION, .families = families };
    OK(bq_plugin_add(&plugin));
    return true;
}

int main(int count, char **arguments)
{
    device = arguments[count - 1];
    case_step = count > 2 ? BQ_COUNT(problems) : 1;
    if (!plant()) {
        printf("skipped: %s\n", bq_last_error());
        return EXIT_SKIP;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_wrong_defaults_are_passed_over, folder_enter, leave),
        cmocka_unit_test_setup_teardown(test_a_plan_that_is_wrong_only_for_one_token_is_passed_over,
                                        folder_enter, leave),
        cmocka_unit_test_setup_teardown(test_verdicts_need_no_writable_cache, folder_enter, leave),
        cmocka_unit_test_setup_teardown(test_checks_can_be_turned_off, folder_enter, leave),
    };
    return _cmocka_run_group_tests("checks", tests, count > 2 ? 1 : BQ_COUNT(tests), NULL, NULL);
}
