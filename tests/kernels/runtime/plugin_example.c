/* examples/plugin, copied out of the tree with the public headers, built, and then used. */
#include "tests/support/support.h"

static void build_example(void)
{
    expect_exit(
        RUN("cp", "-R", BQ_SOURCE_DIR "/examples/plugin", BQ_SOURCE_DIR "/kernels/include", "."),
        0);
    expect_exit(RUN(BQ_COMPILER, "-O2", "-shared", "-fPIC", "-Iinclude", "plugin/strips.c", "-L",
                    BQ_BINARY_DIR, "-lbq", "-o", "plugin/libstrips.so"),
                0);
}

static const char *query(const char *statement)
{
    return expect_exit(BQTUNE("query", "--db", "strips.db", statement, "--format", "csv"), 0);
}

static void it_is_tuned_exported_and_dispatched(void **state)
{
    build_example();
    expect_exit(BQTUNE("run", "plugin/strips.yaml"), 0);
    assert_string_equal(query("SELECT DISTINCT family, status FROM trials"),
                        "family,status\ncpu_strips,ok\n");
    assert_string_equal(query("SELECT count(DISTINCT params) > 1 AS several FROM trials"),
                        "several\n1\n");
    assert_string_equal(query("SELECT count(*) AS cells FROM best WHERE tokens IN (1, 8)"),
                        "cells\n4\n");
    expect_text(file_read("strips_table.h", NULL), "\"cpu_strips\"");
    finished timed = BQTUNE("bench", "plugin/strips.yaml", "--table", "strips_table.json",
                            "--compare", "none", "--format", "csv");
    expect_text(expect_exit(timed, 0), ",table,dequant,cpu_strips,cpu_rows.1,");
    assert_string_equal(timed.err, "");
}

static void it_passes_the_conformance_suite(void **state)
{
    build_example();
    const char *suite = BQ_BINARY_DIR "/test_conformance";
    expect_text(
        expect_exit(RUN(suite, "--small", "--plugin", "./plugin/libstrips.so", "cpu", "cpu_strips"),
                    0),
        "cpu_strips");
}

static void a_plugin_of_another_version_is_refused(void **state)
{
    build_example();
    file_write("later.c", "#include \"bq_family.h\"\n"
                          "const bq_plugin bq_plugin_entry = { BQ_PLUGIN_VERSION + 1 };\n");
    expect_exit(
        RUN(BQ_COMPILER, "-shared", "-fPIC", "-Iinclude", "later.c", "-o", "plugin/libstrips.so"),
        0);
    expect_message(BQTUNE("run", "plugin/strips.yaml"), 2, "the plug-in's version is");
    assert_false(file_exists("strips.db"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(it_is_tuned_exported_and_dispatched),
        FOLDER_TEST(it_passes_the_conformance_suite),
        FOLDER_TEST(a_plugin_of_another_version_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
