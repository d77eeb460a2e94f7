/*
 * Candidates, and the cost model's choice among them.
 */
#include "fixture.h"

static double best_us(const bq_family *family, int64_t tokens, size_t *count)
{
    bq_candidate *candidates = NULL;
    OK(bq_plan_candidates(&the.site, family, tokens, &candidates, count));
    for (size_t i = 1; i < *count; i++)
        assert_true(candidates[i - 1].estimate_us <= candidates[i].estimate_us);
    double time_us = *count ? candidates[0].estimate_us : 0;
    free(candidates);
    return time_us;
}

static bq_plan default_at(int64_t tokens)
{
    bq_plan plan;
    OK(bq_plan_default(&the.site, tokens, &plan));
    return plan;
}

static void test_candidates_are_legal_distinct_and_sorted(void **state)
{
    size_t count = 0;
    assert_true(best_us(&mock_tiled, 16, &count) == 6);
    assert_int_equal(count, 6 + 2);
    best_us(&mock_vendor, 16, &count);
    assert_int_equal(count, 1);
    mock.no_library = true;
    best_us(&mock_vendor, 16, &count);
    assert_int_equal(count, 0);
    best_us(&mock_many, 16, &count);
    assert_int_equal(count, 0);
    the.site.layout = &mock_opaque_layout;
    best_us(&mock_many, 16, &count);
    assert_int_equal(count, 2000);
}

static void test_the_model_follows_the_estimates(void **state)
{
    static const struct {
        int64_t tokens;
        const char *plan;
    } cases[] = {
        { 1, TILED(8, 4) },     { 8, TILED(8, 4) },        { 9, TILED(16, 4) },
        { 17, TILED(32, 1) },   { 33, TILED(64, 1) },      { 65, TILED(128, 1) },
        { 129, TILED(256, 1) }, { 512, TILED(256, 1) },    { 768, TILED(256, 1) },
        { 2048, VENDOR },       { BQ_MAX_EXTENT, VENDOR },
    };
    OK(rebind(NULL));
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_plan(cases[i].tokens, cases[i].plan, BQ_SOURCE_MODEL);
}

static void test_the_default_is_what_a_binding_gets(void **state)
{
    for (int layout = 0; layout < 2; layout++) {
        the.site.layout = layout ? &mock_opaque_layout : &mock_layout;
        bq_weight_options options = BQ_INIT(bq_weight_options, .layout = the.site.layout->name);
        bq_weight *weight = NULL;
        OK(bq_weight_create(the.context, &the.problem, &the.tensor, &options, &weight));
        OK(bq_op_bind(weight, &the.problem, NULL, &the.op));
        for (int64_t tokens = 1; tokens < 20000; tokens++) {
            bq_plan plan = default_at(tokens);
            char params[BQ_JSON_BYTES];
            OK(bq_plan_to_json(&plan, params));
            assert_string_equal(choice_at(tokens).family, plan.family->name);
            assert_string_equal(choice_at(tokens).params, params);
        }
        bq_op_destroy(the.op);
        the.op = NULL;
        bq_weight_destroy(weight);
    }
}

/*
 * Fourteen plans spread evenly over mock_many's fourteen octaves would be a quarter of an octave
 * off on average, which costs a sixteenth. With twelve, the model must do no worse at the
 * powers of two, which are among the counts that it looks at.
 */
static void test_few_kernels_serve_many_cells(void **state)
{
    the.site.layout = &mock_opaque_layout;
    int kernels = 0;
    double slowdowns = 0;
    int32_t previous = -1;
    for (int64_t tokens = 1; tokens <= 16384; tokens++) {
        bq_plan plan = default_at(tokens);
        kernels += plan.params.values[0] != previous;
        previous = plan.params.values[0];
        size_t count = 0;
        if ((tokens & (tokens - 1)) == 0)
            slowdowns += mock_many.estimate_us(&the.site, &plan.params, tokens) /
                         best_us(&mock_many, tokens, &count);
    }
    assert_true(slowdowns / 15 <= 1 + 1.0 / 16);
    assert_in_range(kernels, 8, 12);
}

static void test_a_model_is_made_once(void **state)
{
    OK(rebind(NULL));
    int estimates = mock.estimates;
    OK(rebind(NULL));
    default_at(100);
    assert_int_equal(mock.estimates, estimates);
    the.site.dependent_launch = true;
    default_at(100);
    assert_int_equal(mock.estimates, 2 * estimates);
    the.problem.activation = BQ_DTYPE_F32;
    assert_ptr_equal(default_at(1).family, &mock_plain);
}

static void test_excluded_families(void **state)
{
    assert_ptr_equal(default_at(8192).family, &mock_vendor);
    OK(bq_context_exclude_family(the.context, &mock_vendor));
    assert_ptr_equal(default_at(8192).family, &mock_tiled);
    OK(bq_context_exclude_family(the.context, &mock_tiled));
    OK(bq_context_exclude_family(the.context, &mock_plain));
    assert_ptr_equal(default_at(8192).family, &mock_plain);

    bq_plan plan;
    the.site.layout = &mock_opaque_layout;
    OK(bq_context_exclude_family(the.context, &mock_many));
    FAILS(bq_plan_default(&the.site, 1, &plan), BQ_ERR_UNSUPPORTED, "no family runs nvfp4");
    FAILS(bq_plan_default(&the.site, 0, &plan), BQ_ERR_INPUT, "tokens is 0");
}

static void propose_for_the_size(const bq_site *site, bq_proposals *proposals)
{
    proposals->add(proposals, &(bq_params){ { proposals->tokens > 1024 } });
}

/* The family stays for the rest of the process, so this test is the last. */
static void test_a_later_vendor_keeps_its_own_choice_of_algorithm(void **state)
{
    static const bq_axis algorithm = { .name = "algorithm" };
    static bq_family faster;
    faster = mock_vendor;
    faster.name = "mock_faster";
    faster.axes = &algorithm;
    faster.axis_count = 1;
    faster.propose = propose_for_the_size;
    faster.estimate_us = mock_resident.estimate_us;
    assert_ptr_equal(default_at(1).family, &mock_tiled);
    OK(bq_plugin_add(&(bq_plugin){ BQ_PLUGIN_VERSION,
                                   .families = (const bq_family *const[]){ &faster, NULL } }));
    assert_ptr_equal(default_at(1).family, &faster);
    assert_int_equal(default_at(1024).params.values[0], 0);
    assert_int_equal(default_at(1025).params.values[0], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(test_candidates_are_legal_distinct_and_sorted),
        MOCK_TEST(test_the_model_follows_the_estimates),
        MOCK_TEST(test_the_default_is_what_a_binding_gets),
        MOCK_TEST(test_few_kernels_serve_many_cells),
        MOCK_TEST(test_a_model_is_made_once),
        MOCK_TEST(test_excluded_families),
        MOCK_TEST(test_a_later_vendor_keeps_its_own_choice_of_algorithm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
