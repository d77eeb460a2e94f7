/* A mistake stops `bqtune run` before any file is made, and says where, what, and what is expected.
 */
#include <string.h>

#include "tests/support/support.h"
#include "tuner/config/config.h"

/* Each puts its argument on line 4. */
#define TOP(line) "workloads:\n  - format: nvfp4\n    shapes: {n: 8, k: 32}\n" line "\n"
#define WORKLOAD(line) TOP("    " line)
#define FORMAT(value) "name: a\nworkloads:\n  - shapes: {n: 8, k: 32}\n    format: " value "\n"
#define SHAPES(value) "name: a\nworkloads:\n  - format: nvfp4\n    shapes: " value "\n"
#define SEQUENCE(value) "name: a\nworkloads:\n  - format: nvfp4\n    sequence: " value "\n"
#define MISS(line) "{\"format\":\"nvfp4\",\"k\":32,\"n\":8}\n\n\n" line

typedef struct mistake {
    const char *text, *found, *expected;
} mistake;

static void expect_refusal(mistake made, int line)
{
    file_write("bad.yaml", made.text);
    finished result = BQTUNE("run", "bad.yaml", "--out", "results", "--budget", "1s");
    if (result.status != 2 || *result.out || folder_entries(".") != 1 ||
        !strstr(result.err, text_format("bad.yaml:%d: ", line)) ||
        !strstr(result.err, made.found) || !strstr(result.err, made.expected))
        fail_msg("%.200s\ngave status %d: %s", made.text, result.status, result.err);
}

static void test_values(void **state)
{
    static const mistake cases[] = {
        { TOP("budget: soon"), "\"soon\"", "such as 90s" },
        { TOP("budget: -5s"), "\"-5s\"", "such as 90s" },
        { TOP("budget:"), "budget is empty", "such as 90s" },
        { TOP("trial_timeout: 0"), "\"0\"", "such as 90s" },
        { TOP("device: cdua"), "\"cdua\"", "gpu, auto, cpu, all" },
        { TOP("device: cuda:x"), "\"cuda:x\"", "cuda:1" },
        { TOP("name: ../elsewhere"), "\"../elsewhere\"", "no slash" },
        { TOP("name: \"a\\0b\""), "zero byte", "a name" },
        { TOP("search: best"), "\"best\"", "model, exhaustive or random" },
        { TOP("seed: 99999999999999999999"), "\"99999999999999999999\"", "whole number" },
        { TOP("max_plans: 0"), "\"0\"", "from 1" },
        { TOP("timing: cold"), "\"cold\"", "launch, cache or dependent_launch" },
        { TOP("timing: {dependent_launch: maybe}"), "\"maybe\"", "false or true" },
        { SEQUENCE("[attention, {n: 8, k: 32}]"), "\"attention\"", "or `other`" },
        { SEQUENCE("[other]"), "no call", "at least one shape" },
        { SEQUENCE("[{n: 8}]"), "no k", "both n and k" },
        { SEQUENCE("[{n: 8, k: 32, tokens: 1}]"), "tokens", "beside `sequence`" },
        { SEQUENCE("[{n: 8, k: 32}]\n    op: moe"), "dense", "`other` in place" },
        { SEQUENCE(
              "[&a {n: 8, k: 32}, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a]"),
          "16 calls", "one layer" },
        { WORKLOAD("sequence: [{n: 8, k: 32}]"), "sequence and shapes", "one of them" },
        { TOP("plugins: absent.so"), "\"absent.so\"", "shared library" },
        { TOP("plugins: bad.yaml"), "bad.yaml", "plug-in" },
        { FORMAT("fp8"), "\"fp8\"", "fp8_tensor, fp8_channel, fp8_block, mxfp8, mxfp4" },
        { FORMAT("mxfp8, nvfp4"), "\"mxfp8, nvfp4\"", "brackets" },
        { FORMAT("[]"), "empty list", "at least one" },
        { FORMAT("nvfp4\xc2\xa0"), "<no-break space>", "nvfp4" },
        { SHAPES("{n: 0, k: 32}"), "n is \"0\"", "from 1" },
        { SHAPES("{n: 8.5, k: 32}"), "\"8.5\"", "whole number" },
        { SHAPES("{n: 8k, k: 32}"), "\"8k\"", "1000 or 1024" },
        { SHAPES("{n: 010, k: 32}"), "\"010\"", "no leading zero" },
        { SHAPES("{n: 8,192, k: 32}"), "\"192\"", "without commas" },
        { SHAPES("{n: 8, k: 40}"), "k is 40", "multiple of 16" },
        { SHAPES("{n: 8}"), "no k", "both n and k" },
        { SHAPES("[[8, 32]]"), "a list", "{n: 8192, k: 6144}" },
        { WORKLOAD("tokens: 1-96"), "\"1-96\"", "{min: 1, max: 96}" },
        { WORKLOAD("tokens: [1, -4]"), "\"-4\"", "from 1" },
        { WORKLOAD("tokens: {min: 96, max: 1}"), "max is \"1\"", "from 96" },
        { WORKLOAD("tokens: {min: 4}"), "no max", "{min: 1" },
        { WORKLOAD("weight: nan"), "\"nan\"", "positive" },
        { WORKLOAD("activation: int8"), "\"int8\"", "bf16, f16 or f32" },
        { WORKLOAD("op: embeding"), "embeding", "embedding" },
        { WORKLOAD("routing: zipf"), "\"zipf\"", "uniform, {skew: 1.2} or {counts: FILE}" },
        { WORKLOAD("routing: {skew: 1}"), "routing is for experts", "dense" },
        { WORKLOAD("routing: {counts: [0, 0]}"), "no tokens", "above 0" },
        { WORKLOAD("routing: {counts: absent.txt}"), "absent.txt", "No such file" },
        { WORKLOAD("function: tanh"), "\"tanh\"", "silu, gelu" },
        { WORKLOAD("model: models/any"), "both model and shapes", "one of them" },
        { WORKLOAD("fqns: mlp"), "fqns", "with a model" },
        { WORKLOAD("scaling: static"), "is for quantized", "quantize_activations: true" },
        { WORKLOAD("strategies: resident"), "\"resident\"", "inline, dequant or native" },
        { WORKLOAD("families: cpu_inlien"), "\"cpu_inlien\"", "cpu_inline" },
        { WORKLOAD("families: cpu_inline\n    strategies: dequant"), "no family", "at least one" },
        { WORKLOAD("axes: {cpu_inline: {tile_n: 7}}"), "tile_n is \"7\"", "one of" },
        { MISS("{\"format\":\"nvfp4\",\"k\":3"), "end of file", "JSON on each line" },
        { MISS("{\"max_tokens\":\"4\",\"n\":\"8\"}"), "max_tokens", "whole number" },
        { MISS("{\"format\":\"int4\",\"k\":32,\"n\":8}"), "\"int4\"", "nvfp4" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_refusal(cases[i], 4);
}

static void test_a_misspelt_key_gets_the_nearest(void **state)
{
    static const mistake cases[] = {
        { TOP("budgte: 1m"), "\"budgte\"", "did you mean \"budget\"" },
        { TOP("timeout: 1m"), "\"timeout\"", "did you mean \"trial_timeout\"" },
        { TOP("timing: {cahce: warm}"), "\"cahce\"", "did you mean \"cache\"" },
        { TOP("tokens: 4"), "\"tokens\"", "belongs in a workload" },
        { WORKLOAD("budget: 1m"), "\"budget\"", "belongs at the top level" },
        { WORKLOAD("token: 4"), "\"token\"", "did you mean \"tokens\"" },
        { WORKLOAD("strategy: inline"), "\"strategy\"", "did you mean \"strategies\"" },
        { WORKLOAD("tokens: {min: 1, mxa: 4}"), "\"mxa\"", "did you mean \"max\"" },
        { WORKLOAD("axes: {cpu_inlin: {}}"), "\"cpu_inlin\"", "did you mean \"cpu_inline\"" },
        { WORKLOAD("axes: {cpu_inline: {thread: 1}}"), "\"thread\"", "did you mean \"threads\"" },
        { SHAPES("{m: 1, n: 8, k: 32}"), "\"m\"", "the row count is `tokens`" },
        { SHAPES("{n:8, k:32}"), "\"n:8\"", "space after the colon" },
        { WORKLOAD("Format: mxfp8"), "duplicate key \"Format\"", "line 2" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_refusal(cases[i], 4);
}

static void test_files_that_are_no_config(void **state)
{
    static const mistake on_line_4[] = {
        { TOP("\ttokens: 4"), "tab", "spaces" },
        { TOP("name: caf\xe9 noir"), "UTF-8", "saved as UTF-8" },
        { TOP("name: a: b"), "not valid YAML at \"name: a: b\"", "mapping values" },
        { TOP("```"), "\"```\"", "not valid YAML" },
        { "\n\nname:\xc2\xa0"
          "a\ndevice: cpu\n",
          "not valid YAML", "line 3 has a no-break space" },
        { "{\n\n  // a note\n  \"name\": \"a\"}", "not valid YAML", "starts with #" },
        { TOP("name: !ENV NAME"), "\"!ENV\"", "written out" },
        { TOP("x-unused: {a: 1, a: 2}"), "duplicate key \"a\"", "line 4" },
        { TOP("budget: 010"), "\"010\"", "no leading zero" },
        { WORKLOAD("weight: 010"), "\"010\"", "no leading zero" },
        { TOP("name: *absent"), "not valid YAML", "alias" },
        { TOP("--- {name: b}"), "second YAML document", "one config" },
        { TOP("<<: &loop {<<: *loop}"), "over the limit", "merge keys" },
        { TOP("name: [[[[[[[[[[[[[[[[[[[["), "over the limit", "nesting" },
    };
    static const mistake on_line_1[] = {
        { "", "empty", "workloads" },
        { "just words\n", "\"just words\"", "a mapping" },
        { "name: a\n", "no workloads", "at least one" },
        { "workloads: {format: nvfp4}\n", "no shapes", "format and shapes" },
    };
    for (size_t i = 0; i < BQ_COUNT(on_line_4); i++)
        expect_refusal(on_line_4[i], 4);
    for (size_t i = 0; i < BQ_COUNT(on_line_1); i++)
        expect_refusal(on_line_1[i], 1);
}

static void test_files_that_cannot_be_used(void **state)
{
    static const char *const cases[][2] = {
        { "absent.yaml", "absent.yaml: No such file" },
        { ".", "no config.json" },
        { "caf\xe9.yaml", "a `name` key" },
    };
    file_write(cases[2][0], TOP(""));
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        expect_message(BQTUNE("run", cases[i][0]), 2, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_values),
        FOLDER_TEST(test_a_misspelt_key_gets_the_nearest),
        FOLDER_TEST(test_files_that_are_no_config),
        FOLDER_TEST(test_files_that_cannot_be_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
