/* Workloads that name a model, and `bqtune run MODEL`, on the fake device. */
#include <sys/stat.h>

#include "tests/support/models.h"
#include "tests/support/run.h"
#include "tuner/config/config.h"

#define SIZES                                                                                      \
    "'hidden_size': 64, 'num_hidden_layers': 3, 'num_attention_heads': 2, 'intermediate_size': "   \
    "128"
#define QUANTIZED "'quantization_config': {'quant_algo': 'NVFP4'}"
#define MLX SIZES ", 'vocab_size': 256, 'quantization': {"
#define EXPERTS "'num_experts': 4, 'num_experts_per_tok': 2, 'mlp_only_layers': [0]"
#define LAYERS                                                                                     \
    "SELECT DISTINCT model, module, tensor_parallel, count, n, k FROM layers"                      \
    " JOIN best USING (problem_id) ORDER BY 3, 2"

static void test_layers_name_the_tuned_modules(void **state)
{
    write_model("tiny", "{" SIZES ", " QUANTIZED ", " EXPERTS "}", NULL);
    configure("", "", "model: tiny, tokens: [16, 1]");
    finished result = tune();
    expect_text(result.err, "leaving out 2 x moe in nvfp4");
    expect_rows(LAYERS, "tiny,model.layers.*.mlp.down_proj,1,1,64,128\n"
                        "tiny,model.layers.*.mlp.gate_up_proj,1,1,256,64\n"
                        "tiny,model.layers.*.self_attn.o_proj,1,3,64,64\n"
                        "tiny,model.layers.*.self_attn.qkv_proj,1,3,192,64");
}

static void test_auto_reaches_every_matmul_and_only_when_asked(void **state)
{
    write_model("tiny", "{" SIZES ", " QUANTIZED "}", NULL);
    configure("native=1", "", "model: tiny, tokens: [1, 256], quantize_activations: [false, auto]");
    tune();
    expect_rows("SELECT variant, tokens, sum(count), sum(count * quantized) FROM layers"
                " JOIN best USING (problem_id) GROUP BY 1, 2",
                "nvfp4 bf16,1,12,0\nnvfp4 bf16,256,12,0\n"
                "nvfp4 bf16 scaling=dynamic quantize_activations=auto,1,12,0\n"
                "nvfp4 bf16 scaling=dynamic quantize_activations=auto,256,12,12");
}

static void test_auto_leaves_embeddings_and_affine_layers_weight_only(void **state)
{
    write_model("affine", "{" MLX "'bits': 4, 'group_size': 64}}", NULL);
    write_model("mx", "{" MLX "'bits': 8, 'group_size': 32, 'mode': 'mxfp8'}}", NULL);
    configure("", "", "model: [affine, mx], quantize_activations: auto");
    const char *problems = expect_exit(BQTUNE("run", "t.yaml", "--dry-run"), 0);
    expect_text(problems, "dense affine4_g64 bf16 n=256 k=64  tokens");
    expect_text(problems, "embedding mxfp8 bf16 n=256 k=64  tokens");
    expect_text(problems, "dense mxfp8 bf16 n=256 k=64 dynamic quantize_activations=auto");
    configure("", "", "model: mx, quantize_activations: true");
    expect_text(expect_exit(BQTUNE("run", "t.yaml", "--dry-run"), 0), "embedding mxfp8 bf16 n=256");
}

static void test_layers_survive_shards_and_a_merge(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    configure("", "",
              "model: tiny, format: mxfp4, fqns: [down], tensor_parallel: [1, 2], tokens: 1");
    expect_text(expect_exit(BQTUNE("run", "t.yaml", "--shard", "1/2", "--db", "a.db"), 0), "blank");
    expect_exit(BQTUNE("run", "t.yaml", "--shard", "2/2", "--db", "b.db"), 0);
    expect_exit(BQTUNE("merge", "-o", "t.db", "b.db", "a.db", "b.db"), 0);
    expect_rows(LAYERS, "tiny,model.layers.*.mlp.down_proj,1,3,64,128\n"
                        "tiny,model.layers.*.mlp.down_proj,2,3,64,64");
}

static void test_a_model_stands_for_a_config(void **state)
{
    write_model("tiny-0.1b", "{" SIZES "}", NULL);
    assert_int_equal(setenv("BQ_FAKE", "tie=1", 1), 0);
    expect_exit(BQTUNE("run", "tiny-0.1b/", "--quantize", "mxfp8", "--fqns", "o_proj", "--tp", "2",
                       "--budget", "2s", "--plugin", BQ_FAKE_PLUGIN, "--device", "fake", "--db",
                       "t.db"),
                0);
    expect_rows("SELECT DISTINCT format, n, k FROM best", "mxfp8,64,32");
    expect_text(file_read("tiny-0.1b_table.h", NULL), "bq_table_tiny_0_1b");
    expect_text(expect_exit(BQTUNE("run", "tiny-0.1b/config.json", "--quantize", "nvfp4",
                                   "--unfused", "--dry-run"),
                            0),
                "3 problems");
}

static void test_a_model_may_have_a_shipped_name(void **state)
{
    write_model("h100", "{" SIZES ", " QUANTIZED "}", NULL);
    expect_text(expect_exit(BQTUNE("run", "h100", "--unfused", "--dry-run"), 0), "3 problems");
}

static void test_variants_of_a_model_stay_apart(void **state)
{
    write_model("tiny", "{" SIZES ", " QUANTIZED "}", NULL);
    static const char *const workloads[] = { "", ", unfused: true", ", format: mxfp8",
                                             ", activation: f16", "" };
    for (size_t i = 0; i < BQ_COUNT(workloads); i++) {
        configure("", "", text_format("model: tiny, fqns: mlp, tokens: 1%s", workloads[i]));
        tune();
    }
    expect_rows("SELECT variant, sum(count), max(rows_per_token) FROM layers GROUP BY 1",
                "mxfp8 bf16,6,1\nnvfp4 bf16,6,1\nnvfp4 bf16 unfused,9,1\nnvfp4 f16,6,1");
}

static void test_tokens_narrow_a_model(void **state)
{
    static const struct {
        const char *tokens;
        int status;
        const char *text;
    } cases[] = {
        { "1,16,256", 0, "tokens 1,16,256 " },
        { "256, 1", 0, "tokens 1,256 " },
        { "2-96", 0, "tokens 2 to 96 " },
        { "1,024", 2, "no comma within one" },
        { "96-2", 2, "\"2\"; expected a whole number from 96" },
        { "1-", 2, "a count of --tokens is \"\"" },
        { "-4", 2, "a count of --tokens is \"-4\"" },
        { "8k", 2, "a count of --tokens is \"8k\"" },
        { ",", 2, "expected counts" },
    };
    write_model("tiny", "{" SIZES ", " QUANTIZED "}", NULL);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        finished result = BQTUNE("run", "tiny", "--dry-run", "--tokens", cases[i].tokens);
        expect_exit(result, cases[i].status);
        expect_text(cases[i].status ? result.err : result.out, cases[i].text);
    }
    expect_text(BQTUNE("run", "quickstart", "--tokens", "1").err, "are for a model");
}

static void test_bench_takes_a_model_as_run_does(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    assert_int_equal(setenv("BQ_FAKE", "tie=1", 1), 0);
#define CHOICE                                                                                     \
    "tiny", "--quantize=mxfp8", "--fqns=o_proj", "--tp=2", "--tokens=3", "--device=fake",          \
        "--plugin", BQ_FAKE_PLUGIN
    expect_exit(BQTUNE("run", CHOICE, "-o", "tuned"), 0);
    const char *rows =
        expect_exit(BQTUNE("bench", CHOICE, "--db=tuned/tiny.db", "--format=csv"), 0);
    expect_text(rows, ",mxfp8,bf16,0,0,0,0,64,32,");
    expect_text(rows, ",table,");
}

static void test_a_model_is_found_from_its_config(void **state)
{
    assert_int_equal(mkdir("configs", 0700), 0);
    write_model("tiny", "{" SIZES "}", NULL);
    write_json("configs/config.json", "{'workloads': {'model': '../tiny', 'format': ['mxfp4', "
                                      "'nvfp4'], 'activation': ['f16', 'bf16']}}");
    expect_text(expect_exit(BQTUNE("run", "configs/config.json", "--dry-run"), 0), "16 problems");
}

static void test_refusals_create_nothing(void **state)
{
    static const char *const cases[][2] = {
        { "model: plain", "t.yaml:4: plain is not quantized" },
        { "model: sparse, quantize_activations: [compare]", "not in a list" },
        { ONE_SHAPE ", quantize_activations: compare", "compare is for a workload with a model" },
        { "model: absent", "absent: No such file" },
        { "model: sparse, fqns: experts", "no problem to tune" },
        { "model: sparse, tensor_parallel: [1, 3]", "valid splits: 1, 2" },
        { "model: sparse, fqns: [[]]", "part of a module's name" },
    };
    write_model("plain", "{" SIZES "}", NULL);
    write_model("sparse", "{" SIZES ", " QUANTIZED ", " EXPERTS "}", NULL);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        configure("", "", cases[i][0]);
        expect_message(BQTUNE("run", "t.yaml"), 2, cases[i][1]);
    }
    expect_text(BQTUNE("run", "t.yaml", "--tp", "2").err, "are for a model");
    assert_int_equal(folder_entries("."), 3);
}

static void test_a_submitted_model_needs_an_allowed_folder(void **state)
{
    static const char text[] = "workloads: {model: tiny}";
    write_model("tiny", "{" SIZES ", " QUANTIZED "}", NULL);
    bq_config *config = NULL;
    bq_config_source source = { .path = "job", .submitted = text, .submitted_bytes = strlen(text) };
    assert_int_equal(bq_config_read(&source, &config), BQ_ERR_INPUT);
    expect_text(bq_last_error(), "--allow (none was given)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_layers_name_the_tuned_modules),
        FOLDER_TEST(test_auto_reaches_every_matmul_and_only_when_asked),
        FOLDER_TEST(test_auto_leaves_embeddings_and_affine_layers_weight_only),
        FOLDER_TEST(test_layers_survive_shards_and_a_merge),
        FOLDER_TEST(test_a_model_stands_for_a_config),
        FOLDER_TEST(test_a_model_may_have_a_shipped_name),
        FOLDER_TEST(test_variants_of_a_model_stay_apart),
        FOLDER_TEST(test_tokens_narrow_a_model),
        FOLDER_TEST(test_bench_takes_a_model_as_run_does),
        FOLDER_TEST(test_a_model_is_found_from_its_config),
        FOLDER_TEST(test_refusals_create_nothing),
        FOLDER_TEST(test_a_submitted_model_needs_an_allowed_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
