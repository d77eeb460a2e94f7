/* batch_invariant. fake_inline's order is its split, of which 2 is best and 1 the default. */
#include "tests/support/run.h"

#define RANGE ONE_SHAPE ", tokens: {min: 1, max: 1024}, batch_invariant: true"
#define INVARIANT "problem LIKE '%batch_invariant%'"

static void the_best_order_serves_every_count_and_has_its_price(void **state)
{
    configure("", "", RANGE);
    const char *summary = tune().out;
    expect_rows("SELECT DISTINCT family, params ->> 'split' FROM thresholds WHERE " INVARIANT,
                "fake_inline,2");
    expect_text(summary, "one order of summation: split 2");
    /* Only at 1024 tokens, of 11 counts, is fake_dequant the best. */
    double worst = fake_inline_us(128, 2, 3, 1024) / fake_dequant_us(1, 1024);
    expect_text(
        summary,
        text_format("its price is %.1f%% in the mean, and at most %.1f%%, at a count of 1024",
                    100 * (pow(worst, 1.0 / 11) - 1), 100 * (worst - 1)));
    const char *table = file_read("t_table.json", NULL);
    tune();
    assert_string_equal(file_read("t_table.json", NULL), table);
}

static void auto_gets_one_form(void **state)
{
    static const struct {
        const char *tokens, *quantized;
    } cases[] = { { "[1, 16, 256]", "0" }, { "[64, 1024, 4096]", "1" } };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        forget_results();
        configure("native=1", "",
                  text_format(ONE_SHAPE
                              ", tokens: %s, batch_invariant: true, quantize_activations: auto",
                              cases[i].tokens));
        tune();
        expect_rows("SELECT DISTINCT quantized FROM thresholds WHERE " INVARIANT,
                    cases[i].quantized);
    }
}

static void a_plan_that_strays_from_its_order_is_caught(void **state)
{
    configure("stray=64", "", ONE_SHAPE ", tokens: [1, 64], batch_invariant: true");
    tune();
    expect_rows("SELECT DISTINCT params ->> 'tile', " INVARIANT
                ", message LIKE '%bits differ%' FROM failures",
                "64,1,1");
    expect_rows("SELECT count(*) FROM thresholds WHERE params ->> 'tile' = 64 AND " INVARIANT, "0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_best_order_serves_every_count_and_has_its_price),
        FOLDER_TEST(auto_gets_one_form),
        FOLDER_TEST(a_plan_that_strays_from_its_order_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
