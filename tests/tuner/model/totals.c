/* A model's totals in several formats, on the fake device: the views, summary, report and bench. */
#include "tests/support/models.h"
#include "tests/support/run.h"
#include "tuner/config/config.h"

/* Three layers of 192 x 64, 64 x 64, 256 x 64 and 64 x 128, and 256 x 64 for the vocabulary. */
#define SIZES                                                                                      \
    "'hidden_size': 64, 'num_hidden_layers': 3, 'num_attention_heads': 2, 'intermediate_size': "   \
    "128, 'vocab_size': 256"
#define EXPERTS "'num_experts': 4, 'num_experts_per_tok': 2, 'mlp_only_layers': [0]"
#define ON_FAKE "--device=fake", "--plugin", BQ_FAKE_PLUGIN, "--db=t.db"
#define COMPARE "model: tiny, quantize_activations: compare, "
#define MLP(type, values)                                                                          \
    "model.layers.0.mlp.up_proj.weight " type " [256,64] " values ";"                              \
    "model.layers.0.mlp.down_proj.weight " type " [64,256] " values

enum { MATMULS = 12, WEIGHTS = 3 * (192 + 64 + 256 + 128) * 64, VOCABULARY = 256 * 64 };

/* For tests that the search is no part of: every call takes FAKE_TIE_US, and nothing is compiled.
 */
static void configure_briefly(const char *fake, const char *workload)
{
    configure(text_format("tie=1 %s", fake), "", text_format("%s, families: fake_plain", workload));
}

static void expect_near(double value, double wanted)
{
    expect_between(value, wanted * 0.999, wanted * 1.001);
}

static double total(const char *column, const char *format, int tokens)
{
    return number(text_format("SELECT %s FROM models WHERE format = '%s' AND tokens = %d", column,
                              format, tokens));
}

static void test_totals_cover_the_whole_model(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    assert_int_equal(setenv("BQ_FAKE", "", 1), 0);
    const char *summary = expect_exit(
        BQTUNE("run", "tiny", "--quantize=bf16, nvfp4,int4_g128,nvfp4", "--tokens=1,16", ON_FAKE),
        0);
    for (int tokens = 1; tokens <= 16; tokens += 15) {
        double tuned_us = MATMULS * best_scripted_us(tokens) + fake_resident_us(tokens);
        double default_us = number(
            text_format("SELECT sum(count * default_us) FROM layers JOIN best USING (problem_id)"
                        " WHERE tokens = %d AND format = 'nvfp4'",
                        tokens));
        expect_near(total("total_us", "nvfp4", tokens), tuned_us);
        expect_near(total("over_baseline", "nvfp4", tokens),
                    (MATMULS + 1) * fake_resident_us(tokens) / tuned_us);
        expect_near(total("speedup", "nvfp4", tokens),
                    (default_us + fake_resident_us(tokens)) / tuned_us);
        expect_text(summary, text_format(" %.1f ", total("total_us", "nvfp4", tokens)));
    }
    expect_rows("SELECT module, kind FROM modules WHERE format = 'nvfp4' AND tokens = 1 AND kind "
                "<> 'tuned'",
                "lm_head,unquantized\nmodel.embed_tokens,lookup");
    expect_rows("SELECT DISTINCT format, matmuls, untimed, left_out, weight_error FROM models",
                "nvfp4,13,0,0,\nint4_g128,13,0,0,\nbf16,13,0,0,");
    expect_text(summary, "Fastest at 1 token: nvfp4 W4A16");
    expect_text(summary, "Smallest: nvfp4");
    expect_text(summary, "needs the model's tensors");
    expect_text(summary, "Open ./tiny_report.html");
    const char *page = file_read("tiny_report.html", NULL);
    expect_text(page, "Fastest at 16 tokens<b>nvfp4 W4A16</b>");
    expect_text(page, "title='lm_head: 10.0 us");
    expect_text(page, "class='users'> model.layers.*.mlp.down_proj<");
    assert_string_equal(page, expect_exit(BQTUNE("report", "--db=t.db"), 0));
}

static void test_memory(void **state)
{
    static const struct {
        const char *config, *workload;
        int bytes, unquantized_bytes;
    } cases[] = {
        { "", "format: mxfp4", WEIGHTS * 17 / 32 + 4 * VOCABULARY, 2 * WEIGHTS + 4 * VOCABULARY },
        { ", 'tie_word_embeddings': true", "format: mxfp8", WEIGHTS * 33 / 32 + 2 * VOCABULARY,
          2 * WEIGHTS + 2 * VOCABULARY },
        { "", "format: mxfp4, tensor_parallel: 2", WEIGHTS * 17 / 64 + 2 * VOCABULARY,
          WEIGHTS + 2 * VOCABULARY },
        { "", "format: mxfp4, fqns: [o_proj, lm_head]", (3 * 64 * 64 + VOCABULARY) * 17 / 32,
          (3 * 64 * 64 + VOCABULARY) * 2 },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *name = text_format("m%zu", i);
        write_model(name, text_format("{" SIZES "%s}", cases[i].config), NULL);
        configure_briefly("", text_format("model: %s, tokens: 1, %s", name, cases[i].workload));
        tune();
        expect_rows(text_format("SELECT weight_bytes FROM models WHERE model = '%s'", name),
                    text_format("%d\n%d", cases[i].bytes, cases[i].unquantized_bytes));
    }
}

static void test_only_native_forms_are_compared(void **state)
{
    static const char *const cases[][3] = {
        { "native=1", "", "W8A16,0\nW8A8,1" },
        { "native=1", ", engine: transformers", "W8A16,0\nW8A8 auto,1" },
        { "", "", "W8A16,0" },
    };
    write_model("tiny", "{" SIZES ", 'num_hidden_layers': 1}", NULL);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        forget_results();
        configure(
            cases[i][0], "",
            text_format(
                COMPARE
                "format: mxfp8, tokens: 512, fqns: o_proj, families: [fake_plain, fake_native]%s",
                cases[i][1]));
        finished result = tune();
        expect_rows("SELECT form, quantized FROM models WHERE tokens = 512 AND format = 'mxfp8'",
                    cases[i][2]);
        expect_text(result.out,
                    *cases[i][0] ? "Fastest at 512 tokens: mxfp8 W8A8" : "no native kernel");
        assert_null(strstr(result.err, "emulation"));
    }
}

/* As docs/activations.md has them. */
static void test_forms_of_each_generation(void **state)
{
    static const char *const cases[][2] = {
        { "sm_80", "W8A16,W4A16,W4A16,W4A16," },
        { "sm_90", "W8A16,W8A8,W4A16,W4A8 fp8_block,W4A16,W4A16,W4A8 fp8_block," },
        { "sm_100", "W8A16,W8A8,W4A16,W4A4,W4A8 mxfp8,W4A16,W4A4,W4A16," },
    };
    write_model("tiny",
                "{'hidden_size': 1024, 'num_hidden_layers': 1, 'num_attention_heads': 8, "
                "'intermediate_size': 2048}",
                NULL);
    file_write("t.yaml", "workloads: {" COMPARE "format: [fp8_block, mxfp4, nvfp4, int4_g128]}");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_caps caps = { .size = sizeof caps };
        bq_context *offline = NULL;
        bq_config *config = NULL;
        if (bq_caps_of_target(cases[i][0], &caps) == BQ_ERR_NO_DEVICE) {
            print_message("this build has no CUDA back end\n");
            skip();
        }
        assert_int_equal(bq_context_create_offline(&caps, &offline), BQ_OK);
        assert_int_equal(bq_config_load("t.yaml", &config), BQ_OK);
        assert_int_equal(bq_config_fit_device(config, offline), BQ_OK);
        const char *forms = "";
        for (size_t j = 0; j < config->model_count; j++) {
            char *form = bq_config_model_form(&config->models[j]);
            forms = config->models[j].layer_count ? text_format("%s%s,", forms, form) : forms;
            free(form);
        }
        assert_string_equal(forms, cases[i][1]);
        bq_config_free(config);
        bq_context_destroy(offline);
    }
}

static void test_what_is_listed(void **state)
{
    static const struct {
        const char *formats, *forms;
        int status;
        const char *text;
    } cases[] = {
        { "nvfp4", NULL, 0,
          "tokens 1 to 8192  strategies inline,dequant,native  weight 1.2\n4 problems" },
        { "int4_g64", NULL, 0, "dense int4_g64 bf16 n=192 k=64" },
        { "mxfp8,nvfp4", NULL, 0, "tokens 1,16,256,2048 " },
        { "mxfp8,nvfp4", "false", 0, "\n8 problems" },
        { "mxfp8", "compare", 0, "if native\n8 problems; timing graph,cold; budget 3m" },
        { "mxfp8,nvfp5", NULL, 2, "--quantize is \"nvfp5\"" },
        { "bf16", NULL, 2, "expected a format" },
        { "f16,nvfp4", NULL, 2, "expected a format" },
        { ",", NULL, 2, "--quantize is \",\"" },
        { "mxfp8", "both", 2, "expected compare, false, true or auto" },
    };
    write_model("tiny", "{" SIZES "}", NULL);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        finished result = BQTUNE("run", "tiny", "--dry-run", "--quantize", cases[i].formats,
                                 cases[i].forms ? "--quantize-activations" : NULL, cases[i].forms);
        expect_exit(result, cases[i].status);
        expect_text(cases[i].status ? result.err : result.out, cases[i].text);
    }
    const char *shapes = expect_exit(BQTUNE("shapes", "tiny", "--quantize=mxfp8,int4_g128"), 0);
    assert_int_equal(occurrences(shapes, "mxfp8"), 4);
    assert_int_equal(occurrences(shapes, "int4_g128"), 1);
}

static void test_a_format_that_does_not_fit_leaves_the_others(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    configure_briefly("", COMPARE "format: [int4_g64, mxfp4], tensor_parallel: 2, tokens: 1");
    expect_text(tune().out, "int4_g64 does not fit");
    expect_rows("SELECT format, total_us NOTNULL, note LIKE '%valid splits: 1' FROM models",
                "int4_g64,0,1\nmxfp4,1,0\nbf16,1,");
    expect_text(file_read("t_report.html", NULL), "does not fit this model");
}

static void test_estimates_are_marked(void **state)
{
    write_model("tiny", "{" SIZES ", " EXPERTS "}", NULL);
    configure("", "", "model: tiny, format: nvfp4, tokens: 1, families: fake_plain");
    expect_text(tune().out, "counted at the unquantized time");
    expect_rows("SELECT format, kind, count FROM modules WHERE estimated",
                "nvfp4,no kernel,2\nbf16,unquantized,2");
    /* Two experts are reached, so each of the two products is that of both. */
    expect_near(number("SELECT total_us FROM modules WHERE kind = 'no kernel'"),
                2 * 2 * fake_resident_us(1));
    expect_text(file_read("t_report.html", NULL), "<b>~");
}

static void test_what_cannot_be_timed_is_named(void **state)
{
    write_model("tiny", "{" SIZES ", 'num_experts': 4}", NULL);
    configure_briefly("", COMPARE "format: [mxfp8, nvfp4], tokens: 1");
    const char *summary = tune().out;
    expect_text(summary, "LEFT OUT of the times");
    expect_text(summary, "Fastest at 1 token");
    expect_rows("SELECT left_out, estimated, over_baseline FROM models", "3,0,\n3,0,\n3,0,");
}

static void test_weight_error_is_that_of_convert(void **state)
{
    static const char *const formats[] = { "fp8_block", "mxfp4", "nvfp4" };
    write_model("tiny", "{}", MLP("BF16", ""));
    configure_briefly("", COMPARE "format: [fp8_block, mxfp4, nvfp4], tokens: 1");
    expect_text(tune().out, "Least weight error: fp8_block");
    for (size_t i = 0; i < BQ_COUNT(formats); i++) {
        expect_exit(
            BQTUNE("convert", "tiny", "--to", formats[i], "--engine=bqtune", "-o", formats[i]), 0);
        bq_checkpoint *before = open_model("tiny"), *after = open_model(formats[i]);
        double errors = 0, values = 0;
        for (size_t j = 0; j < 2; j++) {
            float *want = decode_all(bq_checkpoint_module(before, j));
            float *got = decode_all(bq_checkpoint_module(after, j));
            for (int at = 0; at < 256 * 64; at++) {
                errors += pow(got[at] - want[at], 2);
                values += pow(want[at], 2);
            }
            free(want);
            free(got);
        }
        bq_checkpoint_close(before);
        bq_checkpoint_close(after);
        expect_between(total("weight_error", formats[i], 1) / sqrt(errors / values), 0.98, 1.02);
    }
    configure_briefly("",
                      "model: fp8_block, quantize_activations: compare, format: mxfp4, tokens: 1");
    expect_text(tune().out, "on top of");
    expect_rows("SELECT format, weight_error > 0, stored_as FROM models WHERE model = 'fp8_block'",
                "mxfp4,1,fp8_block\nfp8_block,0,fp8_block\nbf16,,fp8_block");
}

static void test_bad_weights_lose_only_their_error(void **state)
{
    write_model("tiny", "{}", MLP("F32", "1 nan"));
    configure_briefly("", "model: tiny, format: mxfp4, tokens: 1");
    expect_text(tune().err, "down_proj: a weight is NaN");
    expect_rows("SELECT total_us > 0, weight_error FROM models WHERE format = 'mxfp4'", "1,");
}

static void test_totals_are_blank_until_shards_are_merged(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    configure_briefly("", COMPARE "format: [mxfp8, nvfp4], tokens: 1");
    expect_text(expect_exit(BQTUNE("run", "t.yaml", "--shard=2/2", "--db=t.db"), 0),
                "Some totals are blank");
    expect_rows("SELECT format, total_us, untimed FROM models", "mxfp8,,7\nnvfp4,,7\nbf16,,13");
    expect_exit(BQTUNE("run", "t.yaml", "--shard=1/2", "--db=a.db"), 0);
    expect_exit(BQTUNE("merge", "-o", "t.db", "a.db", "a.db"), 0);
    expect_near(total("total_us", "nvfp4", 1), (MATMULS + 1) * FAKE_TIE_US);
    expect_rows("SELECT count(*), sum(untimed) FROM models", "3,0");
}

static void test_later_runs_add_to_the_comparison(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    configure_briefly("log=first", "model: tiny, format: mxfp8, tokens: [1, 2]");
    tune();
    configure_briefly("log=second", "model: tiny, format: nvfp4, tokens: 1");
    expect_text(tune().out, "level with");
    expect_rows("SELECT format, tokens FROM models WHERE total_us",
                "mxfp8,1\nmxfp8,2\nnvfp4,1\nbf16,1\nbf16,2");
    expect_text(file_read("first", NULL), "fake_resident");
    assert_null(strstr(file_read("second", NULL), "fake_resident"));
    configure_briefly("driver=new", "model: tiny, format: nvfp4, tokens: 1");
    tune();
    expect_rows("SELECT format, tokens FROM models WHERE total_us", "nvfp4,1\nbf16,1");
}

static void test_another_model_of_the_name_is_not_compared(void **state)
{
    static const char *const runs[][3] = {
        { "a/model", "mxfp8", "mxfp8,13\nbf16,13" },
        { "b/model", "nvfp4", "nvfp4,5\nbf16,5" },
        { "a/model", "mxfp4", "mxfp8,13\nmxfp4,13\nbf16,13" },
    };
    expect_exit(RUN("mkdir", "a", "b"), 0);
    write_model("a/model", "{" SIZES "}", NULL);
    write_model("b/model", "{" SIZES ", 'num_hidden_layers': 1}", NULL);
    for (size_t i = 0; i < BQ_COUNT(runs); i++) {
        configure_briefly("",
                          text_format("model: %s, format: %s, tokens: 1", runs[i][0], runs[i][1]));
        tune();
        expect_rows("SELECT format, matmuls FROM models", runs[i][2]);
    }
}

static void test_a_noisy_baseline_is_timed_again(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    configure_briefly("noise=0.5", "model: tiny, format: nvfp4, tokens: 1");
    expect_text(tune().out, "The device was noisy");
    double noisy_us = total("total_us", "bf16", 1);
    configure_briefly("log=second", "model: tiny, format: nvfp4, tokens: 1");
    tune();
    expect_text(file_read("second", NULL), "fake_resident");
    expect_between(total("total_us", "bf16", 1), 0,
                   fmin(noisy_us, (MATMULS + 1) * FAKE_TIE_US) * 1.001);
    expect_rows("SELECT count(*) FROM baseline WHERE run_id = 2", "4");
}

/* Only down_proj is whole blocks of 32, so mxfp4 would tie for time and win for error. */
static void test_a_format_that_fits_in_part_is_not_flattered(void **state)
{
    write_model("tiny", "{}",
                "model.layers.0.mlp.up_proj.weight BF16 [1024,48];"
                "model.layers.0.mlp.down_proj.weight BF16 [64,64]");
    configure_briefly("", COMPARE "format: [mxfp4, nvfp4], tokens: 1");
    const char *summary = tune().out;
    assert_true(total("weight_error", "mxfp4", 1) < total("weight_error", "nvfp4", 1));
    expect_text(summary, "Least weight error: nvfp4");
    expect_text(summary, "%  suits only some of the modules\n");
    expect_text(summary, "Fastest at 1 token: ");
    assert_null(strstr(summary, "Fastest at 1 token: mxfp4"));
}

static void test_slurm_leaves_a_report(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    configure_briefly("", COMPARE "format: [mxfp8, nvfp4], tokens: 1");
    const char *submitted = expect_exit(BQTUNE("slurm", "t.yaml", "--shards=3", "--dry-run"), 0);
    const char *task = strstr(submitted, "'--wrap=") + strlen("'--wrap=");
    expect_exit(RUN("sh", "-ec",
                    text_format("for SLURM_ARRAY_TASK_ID in 1 2 3; do %.*s; done",
                                (int)strcspn(task, "'"), task)),
                0);
    expect_exit(BQTUNE("slurm", "t.yaml", "--shards=3", "--merge"), 0);
    expect_text(file_read("t_report.html", NULL), "Fastest at 1 token");
    expect_rows("SELECT count(*), sum(untimed) FROM models", "3,0");
}

static void test_unlike_settings_are_not_compared(void **state)
{
    static const char *const workloads[] = { "", ", batch_invariant: true", ", fqns: mlp",
                                             ", engine: vllm" };
    write_model("tiny", "{" SIZES ", 'model_type': 'llama'}", NULL);
    for (size_t i = 0; i < BQ_COUNT(workloads); i++) {
        file_write("t.yaml",
                   text_format("device: cpu\nworkloads: {model: tiny, format: nvfp4, tokens: 1, "
                               "families: [cpu_portable, cpu_layer_portable]%s}",
                               workloads[i]));
        tune();
    }
    expect_rows("SELECT setting, form, baseline FROM models WHERE format = 'nvfp4' AND total_us",
                "bf16,W4A16,bf16\nbf16 batch_invariant,W4A16,bf16\nbf16 engine=vllm,W4A16 with "
                "norms,bf16\nbf16 fqns=mlp,W4A16,bf16");
}

static void test_names_stay_text(void **state)
{
    write_model("<img>'; DROP", "{}", "<img>.0.up_proj.weight BF16 [64,64]");
    assert_int_equal(setenv("BQ_FAKE", "tie=1", 1), 0);
    expect_exit(BQTUNE("run", "<img>'; DROP", "--quantize=mxfp8,nvfp4", "--tokens=1", ON_FAKE), 0);
    const char *page = expect_exit(BQTUNE("report", "--db=t.db"), 0);
    assert_null(strstr(page, "<img"));
    expect_text(page, "<h2>&lt;img&gt;&#39;; DROP ");
    expect_rows("SELECT DISTINCT model FROM modules", "<img>'; DROP");
}

static void test_bench_has_a_total(void **state)
{
    write_model("tiny", "{" SIZES "}", NULL);
    configure("", "", COMPARE "format: mxfp8, tokens: 16");
    tune();
    const char *sums = text_format(" %.1f", total("total_us", "mxfp8", 16));
    expect_text(strstr(expect_exit(BQTUNE("bench", "t.yaml", "--db=t.db"), 0), "total_us"), sums);
    finished result = BQTUNE("bench", "t.yaml", "--db=t.db", "--format=csv", "--compare=none");
    assert_int_equal(occurrences(expect_exit(result, 0), "\n"), 5);
    expect_text(result.err, "left_out\n");
    expect_text(result.err, " 1\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_totals_cover_the_whole_model),
        FOLDER_TEST(test_memory),
        FOLDER_TEST(test_only_native_forms_are_compared),
        FOLDER_TEST(test_forms_of_each_generation),
        FOLDER_TEST(test_what_is_listed),
        FOLDER_TEST(test_a_format_that_does_not_fit_leaves_the_others),
        FOLDER_TEST(test_estimates_are_marked),
        FOLDER_TEST(test_what_cannot_be_timed_is_named),
        FOLDER_TEST(test_weight_error_is_that_of_convert),
        FOLDER_TEST(test_bad_weights_lose_only_their_error),
        FOLDER_TEST(test_totals_are_blank_until_shards_are_merged),
        FOLDER_TEST(test_later_runs_add_to_the_comparison),
        FOLDER_TEST(test_another_model_of_the_name_is_not_compared),
        FOLDER_TEST(test_a_noisy_baseline_is_timed_again),
        FOLDER_TEST(test_a_format_that_fits_in_part_is_not_flattered),
        FOLDER_TEST(test_slurm_leaves_a_report),
        FOLDER_TEST(test_unlike_settings_are_not_compared),
        FOLDER_TEST(test_names_stay_text),
        FOLDER_TEST(test_bench_has_a_total),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
