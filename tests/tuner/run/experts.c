/* Workloads with experts or epilogues, from a config to a table, on the CPU. */
#include <jansson.h>

#include "tests/support/models.h"
#include "tests/support/run.h"
#include "tuner/config/config.h"

#define LAYER "op: moe, shapes: {experts: 6, hidden: 160, intermediate: 96, top_k: 3}"
#define MATMUL "format: nvfp4, shapes: {experts: 4, n: 70, k: 32}, tokens: 9"

/* Few plans, so that a run with no budget is short. */
static void write_config(const char *keys, const char *workloads)
{
    file_write("t.yaml",
               text_format("device: cpu\n%s\nx-few: &few\n  exclude_families: cpu_layer_portable\n"
                           "  axes: {cpu_layer_dequant: {threads: 1, tile_tokens: 256},\n"
                           "    cpu_layer_inline: {threads: 1, tile_n: 16, tile_tokens: 24}}\n"
                           "workloads: [%s]\n",
                           keys, workloads));
}

static void a_layer_tunes_in_the_block_formats(void **state)
{
    write_config("", "{<<: *few, " LAYER ", format: [fp8_block, mxfp8, mxfp4, nvfp4], tokens: 4}");
    tune();
    expect_rows("SELECT count(*) FROM failures", "0");
    expect_rows("SELECT count(*), op, experts, top_k, hidden, intermediate FROM strategies"
                " WHERE inline_us > 0 AND dequant_us > 0",
                "4,moe,6,3,160,96");
    /* Four tokens miss an expert once in 2^4. Each has 3 x 160 x 96 codes and their scales, then x
     * and y. */
    expect_rows("SELECT printf('%.0f %.0f', gbps * median_us * 1e3, tflops * median_us * 1e6)"
                " FROM best"
                " WHERE format = 'mxfp8'",
                text_format("%d %d", 6 * 46080 * 33 / 32 * 15 / 16 + 4 * 640, 4 * 3 * 2 * 46080));

    const char *csv = expect_exit(BQTUNE("bench", "t.yaml", "--table", "t_table.json", "--compare",
                                         "roofline", "--format", "csv"),
                                  0);
    expect_text(csv, "workspace_bytes");
    assert_int_equal(occurrences(csv, ",6,3,160,96,0,0,silu,stacked,0,,0,,"), 4);
    assert_int_equal(occurrences(csv, ",uniform,4,"), 4);
    assert_int_equal(occurrences(csv, ",table,"), 4);
    expect_exit(BQTUNE("report", "--db", "t.db", "-o", "t.html"), 0);
    expect_text(file_read("t.html", NULL), "experts=6 top_k=3 hidden=160 intermediate=96");
}

static void counts_are_read_as_people_save_them(void **state)
{
    static const char *const cases[][2] = {
        { "tokens per expert\n1200\n0\n30\n7\n" },
        { "# count\n1.200000000000000000e+03\n0.0e+00\n3.0e+01\n7.0\n" },
        { "\xef\xbb\xbf"
          "1200,0;0;30,0;7\r\n" },
        { "\"1200\",\"0\",\"30\",\"7\"" },
        { "e0\te1\te2\te3\r1200\t0\t30\t7\r" },
        { ",0\n0,1200\n1,0\n2,30\n3,7\n" },
        { ",0,1,2,3\n0,1200,0,30,7\n" },
        { "\"expert\";\"count\"\n0;1200\n2;30\n3;7\n1;0\n;\n" },
        { ",expert,count\n0,0,1200\n1,2,30\n2,3,7\n3,1,0\n" },
        { "1.200;0;30;7", "thousands separator" },
        { "\"1,200\",0,30,7", "count 1 is not a whole" },
        { "1200,0.5,30,7", "count 2 is not a whole" },
        { "count\n1200\n0\n30\n7\ntotal\n", "line 6" },
        { "expert,count\n1,1200\n2,0\n3,30\n4,7\n", "each of 0 to 3 once" },
        { "a,b,c\n0,1,2\n1,1,2\n2,1,2\n3,1,2\n", "too many columns" },
        { "expert,count\n0,\n1,\n2,\n3,\n", "no column of counts" },
        { "count\n", "no tokens" },
    };
    write_config("", "{op: grouped, routing: {counts: counts.csv}, " MATMUL "}");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        file_write("counts.csv", cases[i][0]);
        bq_config *config = NULL;
        bq_status status = bq_config_read(&(bq_config_source){ .path = "t.yaml" }, &config);
        if (cases[i][1] ? status == BQ_OK || !strstr(bq_last_error(), cases[i][1])
                        : status != BQ_OK)
            fail_msg("%s: %s", cases[i][0], status == BQ_OK ? "was read" : bq_last_error());
        if (status == BQ_OK) {
            assert_int_equal(config->routings[0]->count, 4);
            assert_memory_equal(config->routings[0]->counts, ((float[]){ 1200, 0, 30, 7 }), 16);
        }
        bq_config_free(config);
    }
}

static void each_routing_has_its_own_results(void **state)
{
    file_write("counts.txt", "[5, 0,\r\n 20, 3]\r\n");
    write_config("", "{<<: *few, op: batched, " MATMUL "},"
                     "{<<: *few, op: batched, routing: {skew: 1.5}, " MATMUL "},"
                     "{<<: *few, op: grouped, routing: {counts: counts.txt}, " MATMUL "},"
                     "{<<: *few, op: grouped, routing: {counts: [5, 0, 20, 3]}, " MATMUL "},"
                     "{<<: *few, op: gather, f32_output: true, " MATMUL "},"
                     "{<<: *few, function: gelu, gating: separate, activation: f16, format: mxfp4,"
                     " shapes: {n: 70, k: 32}, tokens: 9}");
    tune();
    expect_rows("SELECT count(*) FROM failures", "0");
    expect_rows(
        "SELECT op, substr(json_extract(problem, '$.routing'), 1, 6) FROM best ORDER BY 1, 2",
        "batched,\nbatched,skew 1\ndense,\ngather,\ngrouped,counts");
    const char *csv = expect_exit(
        BQTUNE("bench", "t.yaml", "--db", "t.db", "--compare", "none", "--format", "csv"), 0);
    assert_int_equal(occurrences(csv, ",table,"), 5);
}

static void wrong_plans_are_caught(void **state)
{
    write_config("search: exhaustive\nplugins: '" BQ_BINARY_DIR "/libplanted_experts.so'",
                 "{" LAYER ", format: nvfp4, tokens: 2, families: planted_moe}");
    tune();
    expect_rows("SELECT json_extract(params, '$.fault'), status FROM trials ORDER BY 1",
                "0,ok\n1,wrong\n2,wrong\n3,wrong");
}

static void each_quantized_stage_is_judged(void **state)
{
    write_config("search: exhaustive\nplugins: '" BQ_BINARY_DIR "/libplanted_experts.so'",
                 "{" LAYER
                 ", format: nvfp4, quantize_activations: true, tokens: 9, families: planted_moe}");
    tune();
    expect_rows("SELECT json_extract(params, '$.fault'), status FROM trials ORDER BY 1",
                "0,ok\n1,wrong\n2,wrong\n3,wrong\n4,wrong\n5,wrong");
    expect_rows("SELECT json_extract(params, '$.fault') FROM failures"
                " WHERE message LIKE '%intermediates%' ORDER BY 1",
                "3\n4");
}

static void w4a8_has_the_error_of_its_activations(void **state)
{
    write_config("", "{<<: *few, format: mxfp4, quantize_activations: [false, true],"
                     " activation_format: fp8_block, scaling: prequantized,"
                     " shapes: {n: 64, k: 288}, tokens: 40}");
    tune();
    expect_rows("SELECT count(*) FROM failures", "0");
    expect_rows("SELECT quantize_activations, json_extract(problem, '$.activation_format')"
                " FROM best ORDER BY 1",
                "0,\n1,fp8_block");
    const char *json = expect_exit(
        BQTUNE("bench", "t.yaml", "--db", "t.db", "--compare", "none", "--format", "json"), 0);
    json_t *rows = json_loads(json, 0, NULL);
    expect_between(json_number_value(json_object_get(json_array_get(rows, 1), "unquantized_error")),
                   0.02, 0.034); /* rounding to 4 significant bits */
    json_decref(rows);
}

static void each_form_of_activations_is_its_own_problem(void **state)
{
    write_config("", "{<<: *few, op: grouped, quantize_activations: [false, true],"
                     " scaling: [dynamic, prequantized], " MATMUL "},"
                     "{<<: *few, format: fp8_block, quantize_activations: true,"
                     " scaling: [static, prequantized], shapes: {n: 200, k: 300}, tokens: [1, 6]}");
    expect_text(tune().err, "lacks a native kernel for grouped nvfp4");
    expect_rows("SELECT count(*) FROM failures", "0");
    expect_rows(
        "SELECT DISTINCT op, quantize_activations, json_extract(problem, '$.scaling')"
        " FROM best ORDER BY 1, 2, 3",
        "dense,1,prequantized\ndense,1,static\ngrouped,0,\ngrouped,1,\ngrouped,1,prequantized");
    const char *json = expect_exit(
        BQTUNE("bench", "t.yaml", "--db", "t.db", "--compare", "none", "--format", "json"), 0);
    json_t *rows = json_loads(json, 0, NULL);
    assert_int_equal(json_array_size(rows), 7);
    /* Rounding to 8, 2 and 4 significant bits. */
    static const double errors[] = { 0.0017, 0.095, 0.095, 0.027, 0.027, 0.027, 0.027 };
    for (size_t i = 0; i < BQ_COUNT(errors); i++)
        expect_between(
            json_number_value(json_object_get(json_array_get(rows, i), "unquantized_error")),
            0.75 * errors[i], 1.25 * errors[i]);
    json_decref(rows);
}

static void a_models_experts_are_tuned(void **state)
{
    write_model("tiny",
                "{'hidden_size': 64, 'num_hidden_layers': 3, 'num_attention_heads': 2, "
                "'intermediate_size': 96, 'num_experts': 4, 'num_experts_per_tok': 2}",
                NULL);
    write_config("",
                 "{<<: *few, model: tiny, format: [mxfp4, fp8_block], fqns: experts, tokens: 2}");
    tune();
    expect_rows("SELECT format, matmuls, untimed FROM models WHERE form LIKE 'W%'",
                "mxfp4,3,0\nfp8_block,3,0");
    expect_rows("SELECT format, count, op, json_extract(problem, '$.gating') FROM layers"
                " JOIN best USING (problem_id) ORDER BY 1",
                "fp8_block,3,moe,separate\nmxfp4,3,moe,stacked");
}

static void a_back_end_with_no_kernel_says_so(void **state)
{
    write_config("plugins: '" BQ_FAKE_PLUGIN "'", "{" LAYER ", format: nvfp4, tokens: 2}");
    static const char *const commands[] = { "run", "bench" };
    for (size_t i = 0; i < BQ_COUNT(commands); i++) {
        finished result = BQTUNE(commands[i], "t.yaml", "--device", "fake");
        expect_message(result, 1, "unsupported on fake");
    }
}

static void mistakes_are_named(void **state)
{
    static const char *const cases[][2] = {
        { "{op: moe, format: nvfp4, shapes: {experts: 2, hidden: 16, intermediate: 16}}",
          "no top_k; expected experts, top_k, hidden and intermediate" },
        { "{op: moe, format: nvfp4, shapes: {experts: 2, top_k: 3, hidden: 16, intermediate: 16}}",
          "at most the 2 experts" },
        { "{op: grouped, format: nvfp4, shapes: {n: 16, k: 16}}", "no experts" },
        { "{op: grouped, routing: {counts: [1, 2]}, " MATMUL "}",
          "2 counts; expected one for each" },
        { "{op: grouped, routing: {counts: counts.txt}, " MATMUL "}", "count 3 is not a whole" },
        { "{op: grouped, gating: stacked, " MATMUL "}", "a gate needs one" },
    };
    bq_config *config = NULL;
    file_write("counts.txt", "1 2 -3 4");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        write_config("", cases[i][0]);
        assert_int_equal(bq_config_load("t.yaml", &config), BQ_ERR_INPUT);
        expect_text(bq_last_error(), cases[i][1]);
    }
    static const char text[] =
        "workloads: {op: grouped, routing: {counts: counts.txt}, " MATMUL "}";
    bq_config_source submitted = { "job", .submitted = text, .submitted_bytes = sizeof text - 1 };
    assert_int_equal(bq_config_read(&submitted, &config), BQ_ERR_INPUT);
    expect_text(bq_last_error(), "cannot name a file");
}

static void draws_follow_the_routing(void **state)
{
    enum { TOKENS = 6000, EXPERTS = 3 };
    static const struct {
        bq_routing routing;
        double shares[EXPERTS];
    } cases[] = {
        { { .skew = 0 }, { 1 / 3.0, 1 / 3.0, 1 / 3.0 } },
        { { .skew = 1 }, { 6 / 11.0, 3 / 11.0, 2 / 11.0 } },
        { { .count = EXPERTS, .counts = { 1, 0, 3 } }, { 0.25, 0, 0.75 } },
    };
    static int32_t ids[TOKENS], offsets[EXPERTS + 1];
    static float weights[TOKENS];
    const bq_draw draw = { ids, weights, offsets };
    bq_problem problem = BQ_INIT(bq_problem, .op = BQ_OP_GROUPED, .experts = EXPERTS);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        assert_int_equal(bq_routing_draw(&cases[i].routing, &problem, TOKENS, 0, &draw), BQ_OK);
        for (int id = 0; id < EXPERTS; id++)
            expect_between((double)(offsets[id + 1] - offsets[id]) / TOKENS,
                           0.9 * cases[i].shares[id], 1.1 * cases[i].shares[id]);
    }
    /* A token picks no expert twice, so its third pick is skipped. */
    problem.op = BQ_OP_MOE;
    problem.top_k = EXPERTS;
    assert_int_equal(bq_routing_draw(&cases[2].routing, &problem, TOKENS / EXPERTS, 0, &draw),
                     BQ_OK);
    for (int i = 0; i < TOKENS; i += EXPERTS)
        assert_true(ids[i] + ids[i + 1] == 2 && ids[i] != 1 && ids[i + 2] == -1);
}

static void reach_counts_the_active_experts(void **state)
{
    static const struct {
        bq_routing routing;
        int64_t top_k, tokens;
        double experts;
    } cases[] = {
        { { .skew = 0 }, 2, 1, 2 },
        { { .skew = 0 }, 2, 3, 3.5 },
        { { .skew = 0 }, 4, 1, 4 },
        { { .skew = 9 }, 2, 1, 2 },
        { { .count = 4, .counts = { 1, 0, 1, 0 } }, 1, 2, 1.5 },
        { { .count = 4, .counts = { 1, 0, 1, 0 } }, 3, 1000, 2 },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_problem problem =
            BQ_INIT(bq_problem, .op = BQ_OP_MOE, .experts = 4, .top_k = cases[i].top_k);
        expect_between(4 * bq_routing_reach(&cases[i].routing, &problem, cases[i].tokens),
                       cases[i].experts - 1e-9, cases[i].experts + 1e-9);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_layer_tunes_in_the_block_formats),
        FOLDER_TEST(each_routing_has_its_own_results),
        FOLDER_TEST(wrong_plans_are_caught),
        FOLDER_TEST(each_quantized_stage_is_judged),
        FOLDER_TEST(each_form_of_activations_is_its_own_problem),
        FOLDER_TEST(w4a8_has_the_error_of_its_activations),
        FOLDER_TEST(a_models_experts_are_tuned),
        FOLDER_TEST(a_back_end_with_no_kernel_says_so),
        FOLDER_TEST(counts_are_read_as_people_save_them),
        FOLDER_TEST(mistakes_are_named),
        cmocka_unit_test(draws_follow_the_routing),
        cmocka_unit_test(reach_counts_the_active_experts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
