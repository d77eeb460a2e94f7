/* quantize_activations: auto. On the fake device the quantized form is faster from 193 tokens. */
#include "tests/support/run.h"

#define RANGE ONE_SHAPE ", tokens: {min: 1, max: 1024}"
#define AUTO RANGE ", quantize_activations: auto"
#define AUTO_PROBLEM(...)                                                                          \
    BQ_INIT(bq_problem, .format = BQ_FORMAT_FP8_BLOCK, .n = 64, .k = 64, .quantize_auto = true,    \
            __VA_ARGS__)
#define SPANS "SELECT quantized, min(min_tokens), layout FROM thresholds GROUP BY 1"

static void expect_crossing(const bound *binding, bq_source source)
{
    static const int64_t counts[] = { 1, 64, 192, 193, 1024 };
    for (size_t i = 0; i < BQ_COUNT(counts); i++) {
        bq_choice choice = choice_at(binding, counts[i]);
        assert_int_equal(choice.source, source);
        assert_string_equal(choice.layout, "fake_both.1");
        assert_string_equal(choice.family, counts[i] > 192 ? "fake_native" : "fake_inline");
        assert_int_equal(choice.quantized, counts[i] > 192);
    }
}

static void the_crossing_is_measured_whatever_the_cost_model_says(void **state)
{
    static const char *const estimates[] = { "native=1", "native=5", "native=0.2" };
    for (size_t i = 0; i < BQ_COUNT(estimates); i++) {
        forget_results();
        configure(estimates[i], "", AUTO);
        expect_text(tune().out, "weight-only from 1, quantized from 193\n");
        expect_rows(SPANS, "0,1,fake_both.1\n1,193,fake_both.1");
        expect_rows("SELECT count(*) FROM failures", "0");
        expect_rows("SELECT count(*) FROM best b WHERE quantized = (tokens > 192) AND 2 = (SELECT "
                    "count(DISTINCT quantized) FROM trials WHERE tokens = b.tokens)",
                    "11");
        expect_rows("SELECT DISTINCT quantize_activations, layout FROM trials", "auto,fake_both.1");
        bound binding = bind_problem("fake", "t_table.json", AUTO_PROBLEM(), STRICT);
        expect_crossing(&binding, BQ_SOURCE_TABLE);
        unbind(&binding);
    }
}

static void every_output_shows_the_form(void **state)
{
    configure("native=1", "", AUTO ", scaling: static");
    expect_text(tune().out, "static quantize_activations=auto: ");
    expect_text(file_read("t_table.json", NULL),
                "\"form\": \"quantized\", \"family\": \"fake_native\"");
    expect_text(file_read("t_table.json", NULL),
                "\"form\": \"weight-only\", \"family\": \"fake_inline\"");
    expect_text(file_read("t_table.h", NULL), "3}\" }, /* quantized */");
    expect_exit(BQTUNE("report", "--db", "t.db", "-o", "t.html"), 0);
    expect_text(file_read("t.html", NULL), "<b>fake_native</b> inline, quantized");
    expect_text(file_read("t.html", NULL), ">quantized →<");
    expect_text(file_read("t.html", NULL), "k=64 static quantize_activations=auto<");
    expect_text(expect_exit(BQTUNE("compare", "t.db", "t.db"), 0),
                "k=64 static quantize_activations=auto  same");
    const char *calls =
        expect_exit(BQTUNE("bench", "t.yaml", "--db", "t.db", "--format", "csv"), 0);
    expect_text(calls, ",quantize_activations,scaling,");
    expect_text(calls, ",auto,static,");
    expect_text(calls, ",tokens,quantized,");
    expect_text(calls, ",128,0,");
    expect_text(calls, ",256,1,");
    expect_exit(BQTUNE("merge", "-o", "t.db", "t.db"), 0);
    expect_rows(SPANS, "0,1,fake_both.1\n1,193,fake_both.1");
}

static void the_cost_model_picks_with_no_table(void **state)
{
    configure("native=1", "", AUTO);
    bound binding = bind_problem("fake", NULL, AUTO_PROBLEM(), LENIENT);
    expect_crossing(&binding, BQ_SOURCE_MODEL);
    static const uint16_t bias[64];
    bq_choice choice = { .size = sizeof choice };
    bq_args biased = BQ_INIT(bq_args, .tokens = 192, .bias = bias);
    assert_int_equal(bq_op_explain(binding.op, &biased, &choice), BQ_OK);
    assert_int_equal(choice.source, BQ_SOURCE_FALLBACK);
    assert_string_equal(choice.family, "fake_plain");
    assert_false(choice.quantized);
    unbind(&binding);
}

static void a_miss_log_is_tuned_whole(void **state)
{
    const bq_problem problems[] = {
        ONE_PROBLEM,
        AUTO_PROBLEM(),
        AUTO_PROBLEM(.scaling = BQ_SCALING_STATIC, .activation = BQ_DTYPE_F16),
        BQ_INIT(bq_problem, .format = BQ_FORMAT_NVFP4, .n = 64, .k = 64, .quantize_auto = true),
    };
    bq_op_options options = BQ_INIT(bq_op_options, .max_tokens = 2);
    assert_int_equal(setenv("BQ_MISS_LOG", "misses.log", 1), 0);
    for (size_t i = 0; i < BQ_COUNT(problems); i++) {
        bound binding = bind_problem("cpu", NULL, problems[i], options);
        unbind(&binding);
    }
    assert_int_equal(unsetenv("BQ_MISS_LOG"), 0);
    expect_text(expect_exit(BQTUNE("run", "misses.log", "--device=cpu", "--budget=2s"), 0),
                "Tuned 4 of 4");
    options.strict = true;
    for (size_t i = 0; i < BQ_COUNT(problems); i++) {
        bound binding = bind_problem("cpu", "misses_table.json", problems[i], options);
        assert_int_equal(binding.status, BQ_OK);
        unbind(&binding);
    }
}

static void a_plan_of_the_other_form_is_wrong(void **state)
{
    static const char *const families[] = { "fake_native", "fake_inline" };
    for (size_t i = 0; i < BQ_COUNT(families); i++) {
        forget_results();
        configure(text_format("native=1 swapped=%s", families[i]), "",
                  ONE_SHAPE ", tokens: [8, 256], quantize_activations: auto");
        tune();
        expect_rows("SELECT DISTINCT family, status FROM failures",
                    text_format("%s,wrong", families[i]));

        setenv("BQ_CHECK_PLANS", "1", 1);
        bound binding = bind_problem("fake", NULL, AUTO_PROBLEM(.activation = i), LENIENT);
        unsetenv("BQ_CHECK_PLANS");
        assert_string_equal(choice_at(&binding, i ? 1024 : 1).family, families[!i]);
        assert_string_not_equal(choice_at(&binding, i ? 1 : 1024).family, families[i]);
        expect_text(choice_at(&binding, 1).reason,
                    text_format("%s: its check failed", families[i]));
        unbind(&binding);
    }
}

static void nothing_is_quantized_unless_asked(void **state)
{
    configure("native=1", "", RANGE ", quantize_activations: [false, true]");
    tune();
    expect_rows("SELECT DISTINCT quantize_activations, quantized, layout FROM trials ORDER BY 1, 3",
                "0,0,fake_rows.1\n1,1,fake_codes.1\n1,1,fake_rows.1");
}

static void with_no_native_kernel_every_call_is_weight_only(void **state)
{
    static const char *const workloads[] = {
        ONE_SHAPE ", scaling: static",
        "format: nvfp4, op: moe, shapes: [{experts: 4, top_k: 2, hidden: 64, intermediate: 32}]",
    };
    for (size_t i = 0; i < BQ_COUNT(workloads); i++) {
        forget_results();
        file_write("t.yaml", text_format("device: cpu\nbudget: 1s\nworkloads: [{%s, tokens: 4, "
                                         "quantize_activations: auto}]\n",
                                         workloads[i]));
        finished result = tune();
        expect_text(result.out, "every call is weight-only");
        assert_null(strstr(result.err, "emulation"));
        expect_rows("SELECT DISTINCT quantized, status FROM trials", "0,ok");
        expect_exit(BQTUNE("bench", "t.yaml"), 0);
    }
    configure("", "", AUTO);
    bound binding = bind_problem("fake", NULL, AUTO_PROBLEM(), LENIENT);
    assert_string_equal(choice_at(&binding, 1024).layout, "fake_rows.1");
    expect_text(choice_at(&binding, 1024).reason, "every call is weight-only");
    unbind(&binding);
}

static void a_weight_only_entry_serves_where_there_is_no_other_form(void **state)
{
    static const char *const devices[] = { "", "native=1" };
    for (size_t native = 0; native < BQ_COUNT(devices); native++) {
        forget_results();
        configure(devices[native], "", ONE_SHAPE ", tokens: 8");
        tune();
        bound binding = bind_problem("fake", "t_table.json", AUTO_PROBLEM(), LENIENT);
        assert_int_equal(choice_at(&binding, 8).source, native ? BQ_SOURCE_MODEL : BQ_SOURCE_TABLE);
        unbind(&binding);
    }
}

static void a_plan_that_failed_in_one_form_has_failed_under_auto(void **state)
{
    configure("swapped=fake_inline", "", ONE_SHAPE ", tokens: 8");
    tune();
    bound binding = bind_problem("fake", "t_table.json", AUTO_PROBLEM(),
                                 BQ_INIT(bq_op_options, .ignore_tables = true));
    expect_text(choice_at(&binding, 8).reason, "lists it as failed");
    assert_null(strstr(choice_at(&binding, 8).reason, "for another problem"));
    unbind(&binding);
}

static void a_weight_serves_the_forms_that_its_layout_has(void **state)
{
    static const struct {
        const char *created, *bound, *family; /* at 1024 tokens; NULL if it is refused */
    } cases[] = {
        { "\"auto\"", "false", "fake_dequant" },
        { "\"auto\"", "true", "fake_emulated" },
        { "false", "\"auto\"", "fake_dequant" },
        { "true", "\"auto\"", NULL },
    };
    configure("native=1", "", AUTO);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_problem problems[2] = { BQ_INIT(bq_problem), BQ_INIT(bq_problem) };
        for (int j = 0; j < 2; j++)
            assert_int_equal(
                bq_problem_from_json(text_format("{\"n\":64,\"k\":64,\"quantize_activations\":%s}",
                                                 j ? cases[i].bound : cases[i].created),
                                     &problems[j]),
                BQ_OK);
        bound binding = bind_problem("fake", NULL, problems[0], LENIENT);
        bq_op_destroy(binding.op);
        assert_int_equal(bq_op_bind(binding.weight, &problems[1], NULL, &binding.op),
                         cases[i].family ? BQ_OK : BQ_ERR_UNSUPPORTED);
        if (cases[i].family)
            assert_string_equal(choice_at(&binding, 1024).family, cases[i].family);
        unbind(&binding);
    }
}

static void some_problems_have_one_form(void **state)
{
    static const struct {
        const char *workload, *message;
    } cases[] = {
        { ONE_SHAPE ", scaling: prequantized", "prequantized, which has no weight-only form" },
        { ONE_SHAPE ", op: embedding", "embedding has no activations to quantize" },
        { "format: affine4_g64, shapes: {n: 64, k: 64}", "has no form with quantized activations" },
        { "format: mxfp8, op: input_gradient, shapes: {experts: 2, n: 64, k: 64}",
          "takes backward_override, not quantize_activations" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        file_write("t.yaml",
                   text_format("workloads: [{%s, quantize_activations: auto}]", cases[i].workload));
        expect_message(BQTUNE("run", "t.yaml", "--dry-run"), 2, cases[i].message);
    }
    assert_int_equal(bq_problem_check(&AUTO_PROBLEM(.scaling = BQ_SCALING_PREQUANTIZED)),
                     BQ_ERR_INPUT);
    expect_text(bq_last_error(), "auto needs dynamic or static");
    assert_int_equal(
        bq_reference_call(&AUTO_PROBLEM(), NULL, 0, &BQ_INIT(bq_args), &(bq_answer){ 0 }),
        BQ_ERR_INPUT);
    expect_text(bq_last_error(), "two answers");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_crossing_is_measured_whatever_the_cost_model_says),
        FOLDER_TEST(every_output_shows_the_form),
        FOLDER_TEST(the_cost_model_picks_with_no_table),
        FOLDER_TEST(a_miss_log_is_tuned_whole),
        FOLDER_TEST(a_plan_of_the_other_form_is_wrong),
        FOLDER_TEST(nothing_is_quantized_unless_asked),
        FOLDER_TEST(with_no_native_kernel_every_call_is_weight_only),
        FOLDER_TEST(a_weight_only_entry_serves_where_there_is_no_other_form),
        FOLDER_TEST(a_plan_that_failed_in_one_form_has_failed_under_auto),
        FOLDER_TEST(a_weight_serves_the_forms_that_its_layout_has),
        FOLDER_TEST(some_problems_have_one_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
