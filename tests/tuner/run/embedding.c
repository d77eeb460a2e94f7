/* Embeddings and affine weights, from a config to a table. The argument is the device. */
#include "tests/support/models.h"
#include "tests/support/run.h"

static const char *device;

static void write_config(const char *keys, const char *workloads)
{
    file_write("t.yaml", text_format("device: %s\n%s\nworkloads: [%s]\n", device, keys, workloads));
}

static void both_are_tuned_exported_and_benched(void **state)
{
    write_config("max_plans: 2",
                 "{op: embedding, format: mxfp4, shapes: {n: 300, k: 96}, tokens: [1, 600]},"
                 "{format: affine3_g32, shapes: {n: 70, k: 96}, tokens: 2, strategies: inline}");
    tune();
    expect_rows("SELECT count(*) FROM failures", "0");
    expect_rows("SELECT op, format, tokens FROM best ORDER BY 1, 3",
                "dense,affine3_g32,2\nembedding,mxfp4,1\nembedding,mxfp4,600");
    /* A token reads 48 bytes of codes and 3 scales, and writes 96 values. */
    expect_rows("SELECT printf('%.0f %g', gbps * median_us * 1e3, tflops) FROM best"
                " WHERE tokens = 600",
                text_format("%d 0", 600 * (48 + 3 + 2 * 96)));
    const char *csv = expect_exit(BQTUNE("bench", "t.yaml", "--table", "t_table.json", "--compare",
                                         "roofline", "--format", "csv"),
                                  0);
    assert_int_equal(occurrences(csv, ",table,"), 3);
    expect_exit(BQTUNE("report", "--db", "t.db", "-o", "t.html"), 0);
}

static void a_whole_mlx_model_is_tuned(void **state)
{
    write_model("m",
                "{'hidden_size': 64, 'num_hidden_layers': 1, 'num_attention_heads': 1, "
                "'vocab_size': 130, 'tie_word_embeddings': true, 'num_experts': 2, "
                "'num_experts_per_tok': 1, 'moe_intermediate_size': 64, "
                "'quantization': {'bits': 4, 'group_size': 64}}",
                NULL);
    write_config("max_plans: 1",
                 "{model: m, fqns: [embed, head, mlp], tokens: 1, strategies: inline}");
    tune();
    expect_rows("SELECT kind, sum(count) FROM modules WHERE form = 'W4A16' AND kind <> "
                "'unquantized' GROUP BY 1",
                "lookup,1\ntuned,2");
    expect_rows("SELECT op, format FROM best ORDER BY 1",
                "dense,affine4_g64\nembedding,affine4_g64\nmoe,affine4_g64");
}

static void wrong_rows_are_caught(void **state)
{
    write_config("search: exhaustive\nplugins: '" BQ_BINARY_DIR "/libplanted_embedding.so'",
                 "{op: embedding, format: fp8_block, shapes: {n: 300, k: 130}, tokens: 4,"
                 " families: planted_embedding}");
    tune();
    expect_rows("SELECT json_extract(params, '$.fault'), status FROM trials"
                " WHERE family = 'planted_embedding' ORDER BY 1",
                "0,ok\n1,wrong\n2,wrong");
}

static void mistakes_are_named(void **state)
{
    static const char *const cases[][2] = {
        { "format: affine7_g64", "2 to 6 or 8 bits" },
        { "format: affine4_g128", "multiple of 128" },
        { "format: nvfp4, op: embedding, function: relu", "embedding takes no function" },
        { "format: nvfp4, op: embedding, routing: {skew: 1}", "op is embedding" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        write_config("", text_format("{%s, shapes: {n: 8, k: 64}}", cases[i][0]));
        expect_message(BQTUNE("run", "t.yaml"), 2, cases[i][1]);
    }
}

int main(int count, char **arguments)
{
    device = count > 1 ? arguments[1] : "cpu";
    const struct CMUnitTest anywhere[] = { FOLDER_TEST(both_are_tuned_exported_and_benched) };
    const struct CMUnitTest on_the_cpu[] = {
        FOLDER_TEST(a_whole_mlx_model_is_tuned),
        FOLDER_TEST(wrong_rows_are_caught),
        FOLDER_TEST(mistakes_are_named),
    };
    int failures = cmocka_run_group_tests(anywhere, NULL, NULL);
    return count > 1 ? failures : failures + cmocka_run_group_tests(on_the_cpu, NULL, NULL);
}
