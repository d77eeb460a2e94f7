/* How good a table is on the simulated H100. With no budget, the machine's speed does not count. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/backends/mirror.h"
#include "tests/support/run.h"

static void configure_mirror(void)
{
    file_write("t.yaml", "device: mirror\nplugins: ['" BQ_BINARY_DIR "/libmirror.so']\n"
                         "workloads: [{op: dense, " ONE_SHAPE ", tokens: {min: 1, max: 8192}}]\n");
}

static void a_table_is_near_an_exhaustive_sweep_at_untuned_counts(void **state)
{
    configure_mirror();
    expect_exit(BQTUNE("run", "t.yaml", "--max-plans", "unlimited"), 0);
    mirror_regret untuned;
    mirror_regret tuned;
    assert_int_equal(mirror_score(NULL, &ONE_PROBLEM, &untuned), BQ_OK);
    assert_int_equal(mirror_score("t_table.json", &ONE_PROBLEM, &tuned), BQ_OK);
    print_message("behind by %.1f%% on average and %.1f%% at worst\n", 100 * tuned.mean,
                  100 * tuned.worst);
    expect_between(untuned.mean, 0.04, 1);
    expect_between(tuned.mean, 0, 0.02);
    expect_between(tuned.worst, 0, 0.1);
}

/* In the geometric mean over the listed counts. */
static double true_us(const char *table)
{
    assert_int_equal(bq_plugin_add(&bq_plugin_entry), BQ_OK);
    bound binding = bind_problem("mirror", table, ONE_PROBLEM, STRICT);
    double product = 1;
    for (int64_t tokens = 1; tokens <= 8192; tokens *= 2) {
        bq_choice choice = choice_at(&binding, tokens);
        bq_plan plan;
        assert_int_equal(bq_plan_from_json(choice.family, choice.params, &plan), BQ_OK);
        product *= mirror_true_us(&ONE_PROBLEM, &plan, tokens);
    }
    unbind(&binding);
    return pow(product, 1.0 / 14);
}

static double figure_after(const char *text, const char *words)
{
    expect_text(text, words);
    return strtod(strstr(text, words) + strlen(words), NULL);
}

static void a_default_table_is_small_and_nearly_as_fast(void **state)
{
    configure_mirror();
    expect_between(figure_after(tune().out, " ranges, "), 2, 16);
    expect_between(number("SELECT count(*) FROM thresholds"), 2, 40);
    finished whole =
        BQTUNE("run", "t.yaml", "--max-plans", "unlimited", "--db", "t.db", "-o", "all");
    expect_between(figure_after(expect_exit(whole, 0), " ranges, "), 24, 100);
    expect_between(true_us("t_table.json") / true_us("all/t_table.json"), 0.99, 1.01);

    expect_exit(BQTUNE("run", "t.yaml", "--db", "t.db", "-o", "all"), 0);
    assert_string_equal(file_read("all/t_table.h", NULL), BQTUNE("export", "--db", "t.db").out);
    expect_between(number("SELECT count(*) FROM thresholds"), 2, 40);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_table_is_near_an_exhaustive_sweep_at_untuned_counts),
        FOLDER_TEST(a_default_table_is_small_and_nearly_as_fast),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
