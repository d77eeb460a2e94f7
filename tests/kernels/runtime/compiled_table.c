/*
 * A libbq built with mock_table.h as its BQ_DISPATCH_TABLE.
 */
#include "fixture.h"

static void test_a_context_starts_with_it(void **state)
{
    OK(rebind(&BQ_INIT(bq_op_options, .strict = true)));
    expect_plan(64, TILED(32, 1), BQ_SOURCE_TABLE);
}

static void test_the_environment_overrides_it(void **state)
{
    file_write("table.json",
               "{\"bq_table\":1,\"name\":\"t\",\"backend\":\"mock\",\"device\":\"Mock Device\","
               "\"units\":4,\"entries\":[{\"problem\":{\"format\":\"nvfp4\",\"n\":8,\"k\":64},"
               "\"layout\":\"mock_plain.1\",\"ranges\":[{\"max_tokens\":null,"
               "\"family\":\"mock_plain\",\"params\":{}}]}]}");
    setenv("BQ_TABLE", "table.json", 1);
    reopen("mock");
    OK(rebind(NULL));
    expect_plan(64, PLAIN, BQ_SOURCE_TABLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(test_a_context_starts_with_it),
        MOCK_TEST(test_the_environment_overrides_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
