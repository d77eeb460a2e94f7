/* What a config means, however it was typed or saved. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/support.h"
#include "tuner/config/config.h"

static bq_config *load_file(const char *path)
{
    bq_config *config = NULL;
    if (bq_config_load(path, &config) != BQ_OK)
        fail_msg("%s", bq_last_error());
    return config;
}

static bq_config *load(const char *text)
{
    file_write("my.tuning.yaml", text);
    return load_file("my.tuning.yaml");
}

/* "FORMAT ACTIVATION NxK *WEIGHT: TOKENS;" for each, with a "+" after a range. Frees the config. */
static const char *problems_of(bq_config *config)
{
    const char *text = "";
    for (size_t i = 0; i < config->workload_count; i++) {
        const bq_workload *each = &config->workloads[i];
        text = text_format("%s%s %s %dx%d *%g:", text, bq_format_name((int)each->problem.format),
                           bq_dtype_name((int)each->problem.activation), (int)each->problem.n,
                           (int)each->problem.k, each->weight);
        for (size_t j = 0; j < each->token_count; j++)
            text = text_format("%s %d", text, (int)each->tokens[j]);
        text = text_format("%s%s;", text, each->token_range ? "+" : "");
    }
    bq_config_free(config);
    return text;
}

static const char *settings_of(bq_config *config)
{
    const char *text =
        text_format("%s %s %s %g %g %s %d %d %s", config->name, config->device,
                    config->expect ? config->expect : "-", config->budget_s,
                    config->trial_timeout_s, bq_search_kind_names[config->search],
                    (int)config->seed, config->max_plans, bq_method_name(config->timing));
    bq_config_free(config);
    return text;
}

#define ONE_WORKLOAD "workloads: {format: nvfp4, shapes: {n: 8, k: 32}}\n"

static void test_settings_and_their_defaults(void **state)
{
    assert_string_equal(settings_of(load(ONE_WORKLOAD "plugins: []\n")),
                        "my.tuning auto - 0 0 model 0 16 graph,cold");
    assert_string_equal(
        settings_of(load(ONE_WORKLOAD
                         "name: 010\ndevice: CUDA:1\nexpect: SM_100\nbudget: 1h30m\n"
                         "trial_timeout: 2.5\nsearch: random\nseed: 7\nmax_plans: 12\n"
                         "timing: {launch: eager, cache: warm, dependent_launch: yes}\n")),
        "010 cuda:1 sm_100 5400 2.5 random 7 12 eager,warm,pdl");
    static const char *const targets[] = { "sm90", "SM-90", "sm_90a", "'sm 90'" };
    for (size_t i = 0; i < BQ_COUNT(targets); i++)
        assert_string_equal(settings_of(load(text_format(
                                ONE_WORKLOAD "device: ' cuda: 1'\nexpect: %s", targets[i]))),
                            "my.tuning cuda:1 sm_90 0 0 model 0 16 graph,cold");
}

static void test_workloads_become_distinct_problems(void **state)
{
    static const struct {
        const char *workloads, *want;
    } cases[] = {
        { "{format: mxfp8, shapes: {n: 8, k: 32}}",
          "mxfp8 bf16 8x32 *1: 1 2 4 8 16 32 64 128 256 512 1024 2048 4096 8192+;" },
        { "{format: mxfp4, shapes: {n: 8, k: 32}, tokens: {min: 3, max: 24}, weight: 0.5}",
          "mxfp4 bf16 8x32 *0.5: 3 4 8 16 24+;" },
        { "{format: nvfp4, shapes: {n: 8, k: 32}, tokens: [16, 1, 16]}",
          "nvfp4 bf16 8x32 *1: 1 16;" },
        { "{format: [nvfp4, fp8_block], activation: [f16, f32], shapes: {n: 1, k: 16}, tokens: 5}",
          "nvfp4 f16 1x16 *1: 5;nvfp4 f32 1x16 *1: 5;"
          "fp8_block f16 1x16 *1: 5;fp8_block f32 1x16 *1: 5;" },
        { "[{format: nvfp4, shapes: [{n: 8, k: 32}, {n: 9, k: 32}], tokens: 7},"
          " {format: nvfp4, shapes: {k: 32, n: 8}, tokens: {max: 2}, weight: 3}]",
          "nvfp4 bf16 8x32 *4: 1 2 7+;nvfp4 bf16 9x32 *1: 7;" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        assert_string_equal(problems_of(load(text_format("workloads: %s\n", cases[i].workloads))),
                            cases[i].want);
}

#define PLAIN(end)                                                                                 \
    "workloads:" end "  - format: fp8_block" end "    activation: f16" end                         \
    "    shapes: [{n: 8192, k: 416}]" end "    tokens: [1, 16]"

static const char plain_meaning[] = "fp8_block f16 8192x416 *1: 1 16;";

static void test_spellings_mean_the_same(void **state)
{
    static const char *const texts[] = {
        PLAIN("\n"),
        PLAIN("\r\n") "\r\n",
        PLAIN("\r"),
        "\xef\xbb\xbf" PLAIN("\n"),
        "%YAML 1.1\n---\n# caf\xc3\xa9\n" PLAIN("  # note\n\n") "\n...\n---\n",
        "{\"workloads\": [{\"format\": \"fp8_block\", \"activation\": \"f16\",\n"
        "\t\"shapes\": [{\"n\":8192,\"k\":416}], \"tokens\": [1, 16]}]}",
        "Workloads: {Format: FP8-Block, activation: float16, shapes: {N: 8_192, K: '416'},\n"
        "  tokens: [1.0, \"16\"], op: Dense, quantize-activations: False}",
        "# \xe6\x9d\x83\xe9\x87\x8d \xd7\xa9\xd7\x9c\xd7\x95\xd7\x9d \xf0\x9f\x9a\x80\n$schema: "
        "schema.json\n"
        "workloads: {format: fp8_block, activation: FP16, weight: ' 1.0 ', tokens: !!python/tuple "
        "[1, 16],\n"
        "  shapes: {n: !!int 8192, k: 416}}",
        "x-usual: &usual {format: nvfp4, activation: f16, tokens: [1, 16]}\n"
        "workloads: {<<: *usual, format: fp8_block, shapes: {n: 8192, k: 416}}",
    };
    for (size_t i = 0; i < BQ_COUNT(texts); i++)
        assert_string_equal(problems_of(load(texts[i])), plain_meaning);
}

static void test_utf16_is_kept_as_utf8(void **state)
{
    FILE *file = fopen("wide.yaml", "we");
    assert_non_null(file);
    fputs("\xff\xfe", file);
    for (const char *next = PLAIN("\r\n"); *next; next++)
        fprintf(file, "%c%c", *next, 0);
    assert_int_equal(fclose(file), 0);
    bq_config *config = load_file("wide.yaml");
    assert_string_equal(config->text, PLAIN("\r\n"));
    assert_string_equal(problems_of(config), plain_meaning);
}

static const char *allowed_families(const bq_workload *workload)
{
    static const char *const names[] = { "inline", "portable", "dequant", "resident" };
    const char *text = "";
    for (size_t i = 0; i < BQ_COUNT(names); i++)
        if (bq_workload_allows_family(workload, bq_family_find(text_format("cpu_%s", names[i]))))
            text = text_format("%s%s ", text, names[i]);
    return text;
}

#define FILTERED "{format: nvfp4, shapes: {n: 8, k: 32}, %s}"

static void test_filters_choose_families(void **state)
{
    static const struct {
        const char *first, *second, *want;
    } cases[] = {
        { "op: dense", "op: dense", "inline portable dequant " },
        { "strategies: dequant", NULL, "dequant " },
        { "families: [cpu_portable, hip_matrix, cuda_mma]", NULL, "portable " },
        { "strategies: [inline], exclude_families: cpu_portable", NULL, "inline " },
        { "families: cpu_inline", "strategies: dequant", "inline dequant " },
        { "families: cpu_inline", "op: dense", "inline portable dequant " },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *second = cases[i].second ? cases[i].second : cases[i].first;
        bq_config *config =
            load(text_format("workloads: [" FILTERED ", " FILTERED "]", cases[i].first, second));
        assert_string_equal(allowed_families(&config->workloads[0]), cases[i].want);
        bq_config_free(config);
    }
}

static void test_axes_narrow_one_family(void **state)
{
    const bq_family *family = bq_family_find("cpu_inline");
    size_t last = family->axis_count - 1;
    const bq_axis *axis = &family->axes[last];
    const char *axes = text_format("axes: {cpu_inline: {%s: %d}}", axis->name, axis->values[1]);
    bq_config *config = load(text_format("workloads: " FILTERED, axes));
    bq_plan plan = { .family = family };
    plan.params.values[last] = axis->values[1];
    assert_true(bq_workload_allows(&config->workloads[0], &plan));
    plan.params.values[last] = axis->values[0];
    assert_false(bq_workload_allows(&config->workloads[0], &plan));
    plan.family = bq_family_find("cpu_dequant");
    assert_true(bq_workload_allows(&config->workloads[0], &plan));
    bq_config_free(config);
}

static void miss(bq_format format, int64_t max_tokens)
{
    bq_problem problem = BQ_INIT(bq_problem, .format = format, .n = 8, .k = 32);
    bq_op_options options = BQ_INIT(bq_op_options, .max_tokens = max_tokens);
    const float zeros[8 * 32] = { 0 };
    bq_tensor tensor = BQ_INIT(bq_tensor, .format = format);
    bq_context *context = NULL;
    bq_weight *weight = NULL;
    bq_op *op = NULL;
    if (bq_tensor_allocate(format, 8, 32, &tensor) || bq_quantize(zeros, 0, &tensor) ||
        bq_context_create("cpu", &context) ||
        bq_weight_create(context, &problem, &tensor, NULL, &weight) ||
        bq_op_bind(weight, &problem, &options, &op))
        fail_msg("%s", bq_last_error());
    bq_op_destroy(op);
    bq_weight_destroy(weight);
    bq_context_destroy(context);
    bq_tensor_free(&tensor);
}

static void test_a_miss_log_is_a_config(void **state)
{
    static const char want[] =
        "nvfp4 bf16 8x32 *1: 1 2 3 4 6+;"
        "mxfp8 bf16 8x32 *1: 1 2 4 8 16 32 64 128 256 512 1024 2048 4096 8192+;";
    setenv("BQ_MISS_LOG", "misses.log", 1);
    miss(BQ_FORMAT_NVFP4, 3);
    assert_string_equal(problems_of(load_file("misses.log")), "nvfp4 bf16 8x32 *1: 1 2 3+;");
    miss(BQ_FORMAT_MXFP8, 0);
    miss(BQ_FORMAT_NVFP4, 6);
    assert_string_equal(problems_of(load_file("misses.log")), want);
    assert_string_equal(settings_of(load_file("misses.log")),
                        "misses auto - 0 0 model 0 16 graph,cold");

    const char *log = file_read("misses.log", NULL);
    const char *joined = text_format("\xef\xbb\xbf# two hosts\r\n%s\r\n\r\n%s", log, log);
    assert_string_equal(problems_of(load(joined)), want);
}

static void test_the_shipped_configs_load(void **state)
{
    glob_t found;
    assert_int_equal(glob(BQ_SOURCE_DIR "/configs/*.yaml", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        bq_config_free(load_file(found.gl_pathv[i]));
    globfree(&found);
}

static void test_a_shipped_config_has_a_name(void **state)
{
    expect_text(settings_of(load_file("quickstart")), "quickstart auto");
    assert_int_equal(mkdir("quickstart", 0777), 0);
    expect_text(settings_of(load_file("quickstart")), "quickstart auto");
    assert_int_equal(rmdir("quickstart"), 0);
    file_write("quickstart", ONE_WORKLOAD "device: cpu");
    expect_text(settings_of(load_file("quickstart")), "quickstart cpu");
    bq_config *config = NULL;
    assert_int_equal(bq_config_load("h100.yaml", &config), BQ_ERR_INPUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_settings_and_their_defaults),
        FOLDER_TEST(test_workloads_become_distinct_problems),
        FOLDER_TEST(test_spellings_mean_the_same),
        FOLDER_TEST(test_utf16_is_kept_as_utf8),
        FOLDER_TEST(test_filters_choose_families),
        FOLDER_TEST(test_axes_narrow_one_family),
        FOLDER_TEST(test_a_miss_log_is_a_config),
        FOLDER_TEST(test_the_shipped_configs_load),
        FOLDER_TEST(test_a_shipped_config_has_a_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
