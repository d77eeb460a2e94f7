/*
 * The header, the JSON table and the database pick the same plan at every threshold and one either
 * side. The first two, and the table that `bench --db` reads, are asked through libbq's own
 * dispatch; the database through its `thresholds` view.
 */
#include <stdlib.h>
#include <string.h>

#include "bq_plans.h"
#include "tests/tuner/export/compile.h"

enum { N = 200, K = 416, ROUTES = 3 };
static const char *const route_names[ROUTES] = { "header", "JSON", "database" };
static const bq_format formats[] = { BQ_FORMAT_FP8_BLOCK, BQ_FORMAT_NVFP4 };

#define OK(call)                                                                                   \
    do {                                                                                           \
        if ((call) != BQ_OK)                                                                       \
            fail_msg("%s: %s", #call, bq_last_error());                                            \
    } while (0)

static bq_op *bind_strictly(bq_context *context, bq_format format, bq_weight **weight)
{
    static const float zeros[N * K];
    bq_problem problem = BQ_INIT(bq_problem, .format = format, .n = N, .k = K);
    bq_tensor tensor = BQ_INIT(bq_tensor, .format = format);
    bq_op *op = NULL;
    OK(bq_tensor_allocate(format, N, K, &tensor));
    OK(bq_quantize(zeros, 0, &tensor));
    OK(bq_weight_create(context, &problem, &tensor, NULL, weight));
    OK(bq_op_bind(*weight, &problem, &BQ_INIT(bq_op_options, .strict = true), &op));
    bq_tensor_free(&tensor);
    return op;
}

static void expect_plan(bq_db *db, const bq_op *op, const char *route, const char *format,
                        long long tokens)
{
    bq_choice choice = BQ_INIT(bq_choice, .source = BQ_SOURCE_MODEL);
    OK(bq_op_explain(op, &BQ_INIT(bq_args, .tokens = tokens), &choice));
    const char *got = text_format("%s|%s|%s", choice.family, choice.layout, choice.params);
    const char *want =
        answer(db, text_format("SELECT family, layout, params FROM thresholds WHERE format = '%s'"
                               " AND %lld BETWEEN min_tokens AND max_tokens",
                               format, tokens));
    if (choice.source != BQ_SOURCE_TABLE || strcmp(got, want) != 0)
        fail_msg("%s, %s, %lld tokens: %s (%s); the view has %s", route, format, tokens, got,
                 choice.reason, want);
}

static int check_route(bq_db *db, bq_context *context, const char *route, bq_format format)
{
    const char *name = bq_format_name((int)format);
    bq_weight *weight = NULL;
    bq_op *op = bind_strictly(context, format, &weight);
    char *ends =
        text_format("%s", answer(db, text_format("SELECT min(max_tokens, 100000) FROM thresholds"
                                                 " WHERE format = '%s'",
                                                 name)));
    int ranges = 0;
    expect_plan(db, op, route, name, 1);
    for (const char *word; (word = strsep(&ends, ";")); ranges++) {
        long long end = strtoll(word, NULL, 10);
        for (long long tokens = end > 1 ? end - 1 : 1; tokens <= end + 1; tokens++)
            expect_plan(db, op, route, name, tokens);
    }
    bq_op_destroy(op);
    bq_weight_destroy(weight);
    return ranges;
}

/* Returns how many ranges were compared. */
static int check_agreement(void)
{
    void *library = NULL;
    bq_context *contexts[ROUTES] = { 0 };
    for (int i = 0; i < ROUTES; i++)
        OK(bq_context_create("cpu", &contexts[i]));
    OK(bq_context_add_table(contexts[0], compile_table("t_table.h", "bq_table_t", &library)));
    OK(bq_context_load_table(contexts[1], "t_table.json"));
    OK(bq_export_to_context("t.db", "eager,warm,pdl", contexts[2]));
    dlclose(library);

    bq_db *db = database("t.db");
    int ranges = 0;
    for (int i = 0; i < ROUTES; i++) {
        for (size_t j = 0; j < BQ_COUNT(formats); j++)
            ranges += check_route(db, contexts[i], route_names[i], formats[j]);
        bq_context_destroy(contexts[i]);
    }
    bq_db_close(db);
    return ranges / ROUTES;
}

static const int64_t planted_ends[] = { 1, 2, 7, 8, 33, 96, 5000, INT64_MAX };

/* Neighbouring ranges differ in family, and those further apart mostly in parameters. */
static void plant_ranges(const bq_db_run *run, bq_context *context, bq_format format)
{
    static const char *const families[] = { "cpu_portable", "cpu_dequant" };
    bq_problem problem = BQ_INIT(bq_problem, .format = format, .n = N, .k = K);
    const bq_site site = { .device = bq_context_device(context),
                           .problem = &problem,
                           .layout = bq_usual_layout(context) };
    char params[BQ_COUNT(planted_ends)][BQ_JSON_BYTES], json[BQ_JSON_BYTES];
    bq_db_range ranges[BQ_COUNT(planted_ends)];
    for (size_t i = 0; i < BQ_COUNT(ranges); i++) {
        ranges[i] = (bq_db_range){ planted_ends[i], families[(i + format) % 2], params[i] };
        bq_candidate *candidates = NULL;
        size_t count = 0;
        OK(bq_plan_candidates(&site, bq_family_find(ranges[i].family), 1, &candidates, &count));
        assert_true(count > 0);
        OK(bq_plan_to_json(&candidates[count ? i / 2 % count : 0].plan, params[i]));
        free(candidates);
    }
    bq_db_problem described;
    int64_t id = 0;
    OK(bq_problem_for_db(&problem, json, &described));
    DB_OK(bq_db_problem_id(run->db, &described, &id));
    const bq_db_entry entry = { NULL, site.layout->name, 1, 8192, ranges, BQ_COUNT(ranges) };
    DB_OK(bq_db_entry_store(run, id, &entry));
}

static void test_planted_thresholds(void **state)
{
    static const bq_db_family families[] = { { "cpu_portable", "inline", "1", NULL, false },
                                             { "cpu_dequant", "dequant", "1", NULL, false } };
    bq_context *context = NULL;
    OK(bq_context_create("cpu", &context));
    const bq_db_run_info info = { .name = "t",
                                  .timing = "graph,cold",
                                  .device = bq_device_for_db(&bq_context_device(context)->caps),
                                  .families = families,
                                  .family_count = BQ_COUNT(families) };
    bq_db_run run;
    DB_OK(bq_db_run_begin(database("t.db"), &info, &run));
    for (size_t i = 0; i < BQ_COUNT(formats); i++)
        plant_ranges(&run, context, formats[i]);
    OK(bq_export_files(&run, "t", "."));
    bq_db_close(run.db);
    bq_context_destroy(context);
    assert_int_equal(check_agreement(), BQ_COUNT(formats) * BQ_COUNT(planted_ends));
}

static void test_tuned_thresholds(void **state)
{
    file_write("t.yaml", "device: cpu\nbudget: 5s\nworkloads:\n  - format: [fp8_block, nvfp4]\n"
                         "    shapes: {n: 200, k: 416}\n    tokens: {min: 1, max: 96}\n");
    expect_exit(BQTUNE("run", "t.yaml"), 0);
    assert_true(check_agreement() >= (int)BQ_COUNT(formats));
    assert_string_equal(expect_exit(BQTUNE("export", "--db", "t.db"), 0),
                        file_read("t_table.h", NULL));
    assert_string_equal(expect_exit(BQTUNE("export", "--db", "t.db", "--format", "json"), 0),
                        file_read("t_table.json", NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_planted_thresholds),
        FOLDER_TEST(test_tuned_thresholds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
