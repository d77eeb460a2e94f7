/* A family that needs a table. On the fake device, fake_inline's model sees only its tile. */
#include "tests/support/run.h"

#define COUNTS ONE_SHAPE ", tokens: [8, 1024]"

static void expect_family(const char *table, const char *family)
{
    bound binding = bind_problem("fake", table, ONE_PROBLEM, table ? STRICT : LENIENT);
    assert_string_equal(choice_at(&binding, 8).family, family);
    unbind(&binding);
}

static void only_a_table_picks_it_on_an_untried_device(void **state)
{
    configure("", "", COUNTS);
    expect_family(NULL, "fake_inline");
    configure("untried=1", "", COUNTS);
    expect_family(NULL, "fake_dequant");
    tune();
    expect_family("t_table.json", "fake_inline");
}

/* At 1024 tokens its smallest tile is estimated at three times the best plan's time. */
static void it_is_sampled_across_its_axes(void **state)
{
    configure("untried=1", "", COUNTS);
    tune();
    expect_rows("SELECT tokens, count(DISTINCT json_extract(params, '$.tile')) "
                "FROM trials WHERE family = 'fake_inline' AND tokens IN (8, 1024) GROUP BY 1",
                "8,5\n1024,5");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(only_a_table_picks_it_on_an_untried_device),
        FOLDER_TEST(it_is_sampled_across_its_axes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
