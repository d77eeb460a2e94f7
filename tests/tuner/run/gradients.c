/* Training, from a config to a table, on the CPU. */
#include "bq_training.h"
#include "tests/support/run.h"

#define SHAPE "format: mxfp8, shapes: {experts: 5, n: 45, k: 64}"

static void write_config(const char *keys, const char *workload)
{
    file_write("t.yaml", text_format("%s\nworkloads: [{%s}]\n", keys, workload));
}

static void a_step_tunes_in_every_mode(void **state)
{
    write_config("device: cpu\nmax_plans: 2",
                 "op: grouped, " SHAPE ", tokens: [3, 100], routing: {skew: 2},"
                 "backward_override: [quantized, High-Precision, dequantized]");
    tune();
    expect_rows("SELECT count(*) FROM failures", "0");
    expect_rows("SELECT op, quantize_activations, count(*),"
                " count(DISTINCT json_extract(problem, '$.backward_override')),"
                " printf('%.0f', max(tflops * median_us * 1e6)) FROM best GROUP BY 1 ORDER BY 1",
                "grouped,1,2,0,576000\ninput_gradient,0,6,2,576000\nweight_gradient,0,6,2,576000");
    const char *csv = expect_exit(BQTUNE("bench", "t.yaml", "--table", "t_table.json", "--compare",
                                         "none", "--format", "csv"),
                                  0);
    assert_int_equal(occurrences(csv, ",table,"), 14);
    assert_int_equal(occurrences(csv, ",dequantized,"), 4);
}

static void wrong_plans_are_caught(void **state)
{
    static const char *const operations[] = { "input_gradient", "weight_gradient" };
    for (size_t i = 0; i < BQ_COUNT(operations); i++) {
        forget_results();
        write_config("device: cpu\nsearch: exhaustive\n"
                     "plugins: '" BQ_BINARY_DIR "/libplanted_gradient.so'",
                     text_format("op: %s, " SHAPE ", tokens: 50, families: planted_gradient,"
                                 "routing: {counts: [3, 0, 5, 1, 4]}",
                                 operations[i]));
        tune();
        expect_rows("SELECT json_extract(params, '$.fault'), status FROM trials ORDER BY 1",
                    "0,ok\n1,wrong\n2,wrong\n3,wrong");
    }
}

static void mistakes_name_their_remedy(void **state)
{
    static const char *const cases[][2] = {
        { "op: grouped, " SHAPE ", backward_override: exact",
          "quantized, high_precision or dequantized" },
        { "format: mxfp8, shapes: {n: 8, k: 32}, backward_override: quantized",
          "op is dense; expected grouped, input_gradient or weight_gradient" },
        { "op: grouped, " SHAPE ", backward_override: quantized, quantize_activations: false",
          "training quantizes activations" },
        { "op: grouped, " SHAPE ", backward_override: dequantized, activation: f32",
          "needs format mxfp8 and activation bf16" },
        { "op: weight_gradient, format: nvfp4, shapes: {experts: 2, n: 8, k: 32}",
          "needs format mxfp8" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        write_config("device: cpu", cases[i][0]);
        finished result = BQTUNE("run", "t.yaml", "--dry-run");
        expect_message(result, 2, "t.yaml:2");
        expect_text(result.err, cases[i][1]);
    }
}

static void a_device_without_gradients_is_refused(void **state)
{
    write_config("device: fake\nplugins: '" BQ_FAKE_PLUGIN "'",
                 "op: input_gradient, " SHAPE ", backward_override: dequantized");
    finished result = BQTUNE("run", "t.yaml");
    expect_message(result, 2, "cannot do backward_override dequantized");
    expect_text(result.err, "train on cuda or cpu");
    assert_null(fopen("t.db", "r"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_step_tunes_in_every_mode),
        FOLDER_TEST(wrong_plans_are_caught),
        FOLDER_TEST(mistakes_name_their_remedy),
        FOLDER_TEST(a_device_without_gradients_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
