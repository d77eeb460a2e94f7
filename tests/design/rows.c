/*
 * This program's libbq has one more format and one more field of a problem, added as a contributor
 * would add them. No family has declared either, so none may be offered them.
 */
#include "bq_plans.h"
#include "tests/support/check.h"

#define ADDED_FORMAT ((bq_format)63)

/* A problem of each operation, with and without quantized activations and a function. */
static bool problem_at(int index, bq_problem *problem)
{
    const bq_operation_row *row = bq_operation_describe(index / 4);
    *problem = BQ_INIT(bq_problem, .op = index / 4, .format = BQ_FORMAT_MXFP8,
                       .quantize_activations = index & 1,
                       .function = index & 2 ? BQ_FUNCTION_GELU : BQ_FUNCTION_NONE);
    for (size_t i = 0; row && row->sizes[i].key; i++)
        bq_field_set(bq_field_find(row->sizes[i].key), problem, row->sizes[i].example);
    return row;
}

static size_t count_plans(const bq_context *context, const bq_problem *problem)
{
    size_t plans = 0;
    for (size_t i = 0; bq_family_at(i); i++) {
        bq_site site = { .device = bq_context_device(context),
                         .problem = problem,
                         .layout = bq_layout_find(bq_family_at(i)->layouts[0]) };
        bq_candidate *candidates = NULL;
        size_t count = 0;
        assert_int_equal(bq_plan_candidates(&site, bq_family_at(i), 4, &candidates, &count), BQ_OK);
        plans += count;
        free(candidates);
    }
    return plans;
}

static void expect_declined(bq_context *context, const bq_problem *problem, const char *name)
{
    for (size_t i = 0; bq_family_at(i); i++)
        if (bq_family_runs(bq_family_at(i), problem))
            fail_msg("%s is offered %s", bq_family_at(i)->name, name);
    assert_int_equal(count_plans(context, problem), 0);
    bq_site site = { .device = bq_context_device(context),
                     .problem = problem,
                     .layout = bq_usual_layout(context) };
    bq_plan plan;
    assert_int_equal(bq_plan_default(&site, 4, &plan), BQ_ERR_UNSUPPORTED);
    if (!strstr(bq_last_error(), name))
        fail_msg("\"%s\" does not name %s", bq_last_error(), name);
}

static void test_every_family_declines_them(void **state)
{
    bq_context *context = NULL;
    bq_caps caps = BQ_INIT(bq_caps);
    if (!*state)
        assert_int_equal(bq_context_create("cpu", &context), BQ_OK);
    else if (bq_caps_of_target(*state, &caps) == BQ_ERR_NO_DEVICE)
        skip();
    else
        assert_int_equal(bq_context_create_offline(&caps, &context), BQ_OK);
    size_t known_plans = 0;
    bq_problem problem;
    for (int i = 0; problem_at(i, &problem); i++) {
        if (bq_problem_check(&problem) != BQ_OK)
            continue;
        known_plans += count_plans(context, &problem);
        bq_problem other = problem;
        other.added = 1;
        expect_declined(context, &other, "added");
        problem.format = ADDED_FORMAT;
        if (!bq_is_gradient(problem.op)) /* which are in one format */
            expect_declined(context, &problem, "added_format");
    }
    assert_true(known_plans > 0);
    bq_context_destroy(context);
}

static void test_no_layout_packs_the_format(void **state)
{
    bq_context *context = NULL;
    bq_weight *weight = NULL;
    bq_problem problem = BQ_INIT(bq_problem, .format = ADDED_FORMAT, .n = 64, .k = 128);
    bq_tensor tensor = new_tensor(ADDED_FORMAT, 64, 128);
    assert_int_equal(bq_context_create("cpu", &context), BQ_OK);
    assert_int_equal(bq_weight_create(context, &problem, &tensor, NULL, &weight),
                     BQ_ERR_UNSUPPORTED);
    bq_tensor_free(&tensor);
    bq_context_destroy(context);
}

static void test_a_family_gets_what_it_declares(void **state)
{
    bq_problem problem = BQ_INIT(bq_problem, .op = BQ_OP_DENSE);
    assert_int_equal(
        bq_problem_from_json(
            "{\"format\":\"added_format\",\"added\":\"stacked\",\"n\":8,\"k\":128}", &problem),
        BQ_OK);
    bq_family family = { .formats = BQ_FORMAT_BIT(ADDED_FORMAT) };
    assert_false(bq_family_runs(&family, &problem));
    family.fields = (const char *const[]){ "added", NULL };
    assert_true(bq_family_runs(&family, &problem));
    family.formats = 0;
    assert_false(bq_family_runs(&family, &problem));
}

static void test_the_field_amends_the_reference(void **state)
{
    bq_problem problem = BQ_INIT(bq_problem, .n = 2, .k = 1);
    bq_tensor zeros = new_tensor(problem.format, 2, 1);
    bq_args args = BQ_INIT(bq_args, .tokens = 2, .x = (uint16_t[2]){ 0 });
    bq_answer answers[4];
    for (; problem.added < 2; problem.added++) {
        assert_int_equal(
            bq_reference_call(&problem, (const bq_tensor *[]){ &zeros }, 1, &args, answers), BQ_OK);
        assert_true(answers[0].value == problem.added && answers[3].value == problem.added);
    }
    bq_tensor_free(&zeros);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_every_family_declines_them, NULL),
        cmocka_unit_test_prestate(test_every_family_declines_them, "sm_90"),
        cmocka_unit_test_prestate(test_every_family_declines_them, "sm_120"),
        cmocka_unit_test_prestate(test_every_family_declines_them, "gfx942"),
        cmocka_unit_test(test_no_layout_packs_the_format),
        cmocka_unit_test(test_a_family_gets_what_it_declares),
        cmocka_unit_test(test_the_field_amends_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
