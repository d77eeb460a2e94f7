/* bqtune export, as typed. */
#include <jansson.h>
#include <string.h>

#include "tests/tuner/export/compile.h"

static const char *const formats[] = { "header", "json", "csv" };

static void tune(const char *path, setting given, int64_t n, int tile)
{
    bq_db *db = database(path);
    bq_db_run run = begin_run(db, given);
    add_winner(&run, problem_with_n(db, n), plan_of("fused", tile), 2);
    bq_db_close(db);
}

#define EXPORTED(...) expect_exit(BQTUNE("export", "--db", __VA_ARGS__), 0)

static void expect_failure(finished result, int status, const char *message)
{
    assert_string_equal(expect_message(result, status, message), "");
}

static void test_the_same_results_give_the_same_bytes(void **state)
{
    tune("a.db", (setting){ 0 }, 500, 8);
    tune("a.db", (setting){ 0 }, 600, 16);
    tune("b.db", (setting){ 0 }, 600, 32);
    tune("b.db", (setting){ 0 }, 500, 8);
    tune("b.db", (setting){ 0 }, 600, 16);
    snapshot before = take_snapshot("a.db");
    for (size_t i = 0; i < BQ_COUNT(formats); i++) {
        const char *first = EXPORTED("a.db", "--format", formats[i]);
        expect_text(first, "600");
        assert_string_equal(first, EXPORTED("a.db", "--format", formats[i]));
        assert_string_equal(first, EXPORTED("b.db", "--format", formats[i]));
    }
    expect_unchanged(before, "export");
}

static void test_the_extension_implies_the_format(void **state)
{
    static const char *const paths[] = { "t.h", "t.JSON", "t.csv" };
    tune("a.db", (setting){ 0 }, 500, 8);
    for (size_t i = 0; i < BQ_COUNT(formats); i++) {
        assert_string_equal(EXPORTED("a.db", "-o", paths[i]), "");
        assert_string_equal(file_read(paths[i], NULL), EXPORTED("a.db", "--format", formats[i]));
    }
    assert_int_equal(folder_entries("."), 4);
    expect_text(file_read("t.csv", NULL), ",1,inline,fused,rows,\"{\"\"tile\"\":8}\",ok,2,");
}

static void test_names_stay_text(void **state)
{
    static const char *const cases[][2] = {
        { "70b-fp8.v2", "bq_table_70b_fp8_v2" },
        { "range", "bq_table_range_" },
        { "a\"; */ ?\?/\n#%s \xc3\xa9"
          "1\\",
          "bq_table_a____________s___1_" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *name = cases[i][0], *path = text_format("%zu.db", i);
        tune(path, (setting){ .name = name, .device = name }, 500, 8);
        EXPORTED(path, "-o", "t.h");
        void *library = NULL;
        const bq_table *table = compile_table("t.h", cases[i][1], &library);
        assert_string_equal(table->name, name);
        assert_string_equal(table->device, name);
        dlclose(library);
        json_t *root = json_loads(EXPORTED(path, "--format", "json"), 0, NULL);
        assert_non_null(root);
        assert_string_equal(json_string_value(json_object_get(root, "name")), name);
        json_decref(root);
    }
    expect_text(EXPORTED("0.db", "--name", "other"), "bq_table bq_table_other =");
}

static void test_tables_are_never_mixed(void **state)
{
    tune("a.db", (setting){ 0 }, 500, 8);
    tune("a.db", (setting){ .timing = "eager,warm" }, 500, 16);
    tune("a.db", (setting){ .device = "Card B" }, 500, 32);
    expect_failure(BQTUNE("export", "--db", "a.db"), 2, "--device 2 --timing graph,cold");
    expect_failure(BQTUNE("export", "--db", "a.db", "--device", "1"), 2, "holds 2 tables");
    expect_failure(BQTUNE("export", "--db", "a.db", "--device", "H100"), 2, "Card A");
    expect_failure(BQTUNE("export", "--db", "a.db", "--device", "car", "--timing", "graph,cold"), 2,
                   "holds no");
    expect_text(EXPORTED("a.db", "--device", "1", "--timing", "graph,cold"), ":8}");
    expect_text(EXPORTED("a.db", "--timing", "eager,warm"), ":16}");
    const char *results = EXPORTED("a.db", "--device", "card b", "--format", "csv");
    expect_text(results, ":32}");
    assert_null(strstr(results, "Card A"));
}

static void test_stale_problems_need_their_environment(void **state)
{
    tune("a.db", (setting){ 0 }, 500, 8);
    tune("a.db", (setting){ .driver = "560" }, 600, 16);
    bq_db *db = database("a.db");
    const char *old = answer(db, "SELECT environment FROM runs WHERE driver = '550'");
    bq_db_close(db);
    for (size_t i = 0; i < BQ_COUNT(formats); i++) {
        finished now = BQTUNE("export", "--db", "a.db", "--format", formats[i]);
        expect_text(expect_exit(now, 0), "600");
        assert_null(strstr(now.out, "500"));
        expect_text(now.err, "leaves out 1 stale problem");
        const char *then = EXPORTED("a.db", "--format", formats[i], "--environment", old);
        expect_text(then, "500");
        assert_null(strstr(then, "600"));
    }
    expect_failure(BQTUNE("export", "--db", "a.db", "--environment", "env-0"), 2, "`runs` view");
}

static void test_a_failure_leaves_the_old_output(void **state)
{
    tune("a.db", (setting){ 0 }, 500, 8);
    tune("stale.db", (setting){ 0 }, 500, 8);
    bq_db *db = database("stale.db");
    begin_run(db, (setting){ .driver = "560" });
    bq_db_close(db);
    bq_db_close(database("empty.db"));
    file_write("t.h", "old");
    snapshot output = take_snapshot("t.h"), source = take_snapshot("a.db");

    expect_failure(BQTUNE("export", "--db", "stale.db", "-o", "t.h"), 2, "no current thresholds");
    expect_failure(BQTUNE("export", "--db", "empty.db", "-o", "t.h"), 2, "no tuned problem");
    expect_failure(BQTUNE("export", "--db", "absent.db", "-o", "t.h"), 2, "No such file");
    expect_failure(BQTUNE("export", "--db", "a.db", "-o", "t.h", "--format", "xml"), 2, "header");
    expect_failure(
        BQTUNE("export", "--db", "a.db", "-o", "t.h", "--format", "json", "--name", "\xff"), 2,
        "UTF-8");
    expect_failure(BQTUNE("export", "--db", "a.db", "-o", "./a.db"), 2, "is a database");
    expect_failure(BQTUNE("export", "--db", "a.db", "-o", "stale.db"), 2, "is a database");
    expect_failure(BQTUNE("report", "--db", "stale.db", "-o", "a.db"), 2, "is a database");
    expect_failure(BQTUNE("export", "--db", "a.db", "-o", "absent/t.h"), 1, "No such file");
    expect_unchanged(output, "a failed export");
    expect_unchanged(source, "a failed export");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_the_same_results_give_the_same_bytes),
        FOLDER_TEST(test_the_extension_implies_the_format),
        FOLDER_TEST(test_names_stay_text),
        FOLDER_TEST(test_tables_are_never_mixed),
        FOLDER_TEST(test_stale_problems_need_their_environment),
        FOLDER_TEST(test_a_failure_leaves_the_old_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
