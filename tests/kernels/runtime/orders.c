/* A batch-invariant problem keeps to one order of summation. mock_tiled's is its split. */
#include "fixture.h"

#define RANGE(end, tile, split)                                                                    \
    {                                                                                              \
        end, "mock_tiled", "{\"tile\":" #tile ",\"split\":" #split "}"                             \
    }

static void add_entry(bool invariant, const bq_table_range *ranges, size_t count)
{
    bq_problem problem = the.problem;
    char json[BQ_JSON_BYTES];
    problem.batch_invariant = invariant;
    OK(bq_problem_to_json(&problem, json));
    const bq_caps *caps = &the.site.device->caps;
    bq_table_entry entry = { json, "mock_plain.1", 1, 64, count, ranges };
    OK(bq_context_add_table(the.context, &(bq_table){ 1, "t", caps->backend, caps->name,
                                                      caps->units, "graph,cold", 1, &entry }));
}

static void bind_invariant(const bq_op_options *options)
{
    the.problem.batch_invariant = true;
    OK(rebind(options));
}

static void expect_split_everywhere(const char *split)
{
    for (int64_t tokens = 1; tokens < 1 << 20; tokens += 1 + tokens / 8) {
        assert_string_equal(choice_at(tokens).family, "mock_tiled");
        expect_text(choice_at(tokens).params, split);
    }
}

static void the_cost_model_keeps_to_one_order_however_it_is_bound(void **state)
{
    OK(rebind(NULL));
    assert_string_equal(choice_at(100000).family, "mock_vendor");
    bind_invariant(NULL);
    expect_split_everywhere("\"split\":1");
    bind_invariant(&BQ_INIT(bq_op_options, .max_tokens = 2, .dependent_launch = true));
    expect_split_everywhere("\"split\":1");
}

static void an_ordinary_entry_is_not_trusted(void **state)
{
    add_entry(false, (bq_table_range[]){ RANGE(BQ_ANY_TOKENS, 16, 1) }, 1);
    bind_invariant(NULL);
    assert_int_equal(choice_at(1).source, BQ_SOURCE_MODEL);
    FAILS(rebind(&BQ_INIT(bq_op_options, .strict = true)), BQ_ERR_MISS, "no table has this");
}

static void an_entry_s_first_order_holds_in_and_beyond_it(void **state)
{
    const bq_table_range mixed[] = {
        { 2, "mock_vendor", "{}" }, RANGE(8, 16, 1), RANGE(32, 16, 4), RANGE(BQ_ANY_TOKENS, 16, 1)
    };
    add_entry(true, mixed, BQ_COUNT(mixed));
    bind_invariant(NULL);
    expect_split_everywhere("\"split\":1");
    expect_plan(8, TILED(16, 1), BQ_SOURCE_TABLE);
    expect_text(choice_at(32).reason, "another order");
    assert_int_equal(choice_at(100000).source, BQ_SOURCE_MODEL);
}

static void a_declined_call_fails_unless_its_order_can_take_it(void **state)
{
    add_entry(true, (bq_table_range[]){ RANGE(8, 16, 1), RANGE(BQ_ANY_TOKENS, 64, 1) }, 2);
    bind_invariant(NULL);
    bq_args args = call_of(32);
    args.x = fake_x + 16;
    OK(bq_op_run(the.op, &args, NULL));
    assert_int_equal(mock_launched.instance.params.values[0], 16);
    args.x = fake_x + 2;
    FAILS(bq_op_run(the.op, &args, NULL), BQ_ERR_UNSUPPORTED, "would give other bits");
}

static void weights_that_every_plan_declines_go_to_the_last_resort(void **state)
{
    *(uint8_t *)the.tensor.scales = MOCK_WIDE_SCALE;
    the.problem.activation = BQ_DTYPE_F16;
    reopen("mock");
    bind_invariant(NULL);
    for (int64_t tokens = 1; tokens <= 4096; tokens *= 8)
        expect_plan(tokens, PLAIN, BQ_SOURCE_FALLBACK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(the_cost_model_keeps_to_one_order_however_it_is_bound),
        MOCK_TEST(an_ordinary_entry_is_not_trusted),
        MOCK_TEST(an_entry_s_first_order_holds_in_and_beyond_it),
        MOCK_TEST(a_declined_call_fails_unless_its_order_can_take_it),
        MOCK_TEST(weights_that_every_plan_declines_go_to_the_last_resort),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
