/* How good a table is on the simulated H100. With no budget, the machine's speed does not count. */
#include "tests/support/backends/mirror.h"
#include "tests/support/run.h"

static void a_table_is_near_an_exhaustive_sweep_at_untuned_counts(void **state)
{
    file_write("t.yaml", "device: mirror\nplugins: ['" BQ_BINARY_DIR "/libmirror.so']\n"
                         "workloads: [{op: dense, " ONE_SHAPE ", tokens: {min: 1, max: 8192}}]\n");
    tune();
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_table_is_near_an_exhaustive_sweep_at_untuned_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
