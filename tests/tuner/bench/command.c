/* `bqtune bench`, as a user runs it: scripted times on the fake device, and real ones on the CPU.
 */
#include <jansson.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/run.h"

#define SMALL "format: nvfp4, shapes: [{n: 64, k: 64}]"
#define RANGE(end, family, params)                                                                 \
    "{\"max_tokens\": " #end ", \"family\": \"" family "\", \"params\": {" params "}}"
#define TILED(end, tile, split, stages)                                                            \
    RANGE(end, "fake_inline", "\"tile\": " #tile ", \"split\": " #split ", \"stages\": " #stages)

/* For the SMALL problem. */
static void write_table(const char *start, const char *ranges)
{
    file_write(
        "t.json",
        text_format("%s{\"bq_table\": 1, \"name\": \"t\", \"backend\": \"fake\", \"device\": "
                    "\"Fake GPU\", \"units\": 100, \"entries\": [{\"problem\": {\"op\": "
                    "\"dense\", \"format\": \"nvfp4\", \"activation\": \"bf16\", \"n\": 64, "
                    "\"k\": 64}, \"layout\": "
                    "\"fake_rows.1\", \"ranges\": [%s]}]}",
                    start, ranges));
}

static json_t *rows_of(const char *text, size_t count)
{
    json_t *rows = json_loads(text, 0, NULL);
    if (!json_is_array(rows) || json_array_size(rows) != count)
        fail_msg("expected %zu rows:\n%s", count, text);
    return rows;
}

#define BENCH(...) BQTUNE("bench", "t.yaml", "--format", "json", __VA_ARGS__)

static const json_t *cell(const json_t *rows, size_t row, const char *column)
{
    return json_object_get(json_array_get(rows, row), column);
}

static void expect_number(const json_t *rows, size_t row, const char *column, double wanted)
{
    const json_t *value = cell(rows, row, column);
    if (!json_is_number(value) || !(fabs(json_number_value(value) - wanted) <= 1e-4))
        fail_msg("row %zu: %s is %g, expected %g", row, column, json_number_value(value), wanted);
}

static void expect_word(const json_t *rows, size_t row, const char *column, const char *wanted)
{
    const char *word = json_string_value(cell(rows, row, column));
    if (!word || strcmp(word, wanted) != 0)
        fail_msg("row %zu: %s is %s, expected %s", row, column, word ? word : "null", wanted);
}

static void each_column_is_the_time_of_its_own_plan(void **state)
{
    configure("", "", SMALL ", tokens: [8, 2048]");
    write_table("", TILED(100, 16, 4, 4) ", " TILED(null, 64, 2, 3));
    finished result = BENCH("--table", "t.json");
    json_t *rows = rows_of(expect_exit(result, 0), 2);
    assert_string_equal(result.err, "");
    expect_word(rows, 0, "source", "table");
    expect_word(rows, 0, "params", "{\"tile\":16,\"split\":4,\"stages\":4}");
    expect_word(rows, 0, "device", "Fake GPU");
    expect_number(rows, 0, "tokens", 8);
    expect_number(rows, 0, "median_us", fake_inline_us(16, 4, 4, 8));
    expect_number(rows, 0, "default_us", fake_inline_us(8, 1, 2, 8));
    expect_number(rows, 0, "dequant_us", fake_dequant_us(1, 8));
    expect_number(rows, 0, "resident_us", fake_resident_us(8));
    expect_number(rows, 0, "roofline_us", (64 * 64 * 9 / 16.0 + 8 * 128 * 2) / 1e4);
    expect_number(rows, 1, "median_us", fake_inline_us(64, 2, 3, 2048));
    expect_number(rows, 1, "default_us", fake_dequant_us(0, 2048));
    expect_number(rows, 1, "dequant_us", fake_dequant_us(1, 2048));
    expect_number(rows, 1, "resident_us", fake_resident_us(2048));
    json_decref(rows);
}

static void the_config_sets_the_method_and_the_families(void **state)
{
    const struct {
        const char *more, *workload;
        double time_us;
    } cases[] = {
        { "", "", fake_inline_us(8, 1, 2, 8) },
        { "timing: {dependent_launch: true}", "", fake_inline_us(8, 1, 2, 8) - 1 },
        { "", ", exclude_families: [fake_inline]", fake_dequant_us(0, 8) },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        configure("", cases[i].more, text_format(SMALL ", tokens: 8%s", cases[i].workload));
        json_t *rows = rows_of(expect_exit(BENCH("--compare", "default"), 0), 1);
        expect_word(rows, 0, "source", "model");
        expect_number(rows, 0, "median_us", cases[i].time_us);
        expect_number(rows, 0, "default_us", cases[i].time_us);
        json_decref(rows);
    }
}

static void compare_picks_the_columns(void **state)
{
    static const char *const cases[][2] = {
        { "none", "tokens,median_us,spread," },
        { "host", "tokens,median_us,host_us,spread," },
        { "Resident, dequant", "tokens,median_us,dequant_us,resident_us,spread," },
        { "roofline,default,default", "tokens,median_us,default_us,roofline_us,spread," },
    };
    configure("", "", SMALL ", tokens: 8");
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_text(
            expect_exit(BQTUNE("bench", "t.yaml", "--format=csv", "--compare", cases[i][0]), 0),
            cases[i][1]);

    setenv("BQ_FAKE", "log=log", 1);
    json_t *rows = rows_of(expect_exit(BENCH("--compare", "host"), 0), 1);
    assert_true(json_number_value(cell(rows, 0, "host_us")) > 0);
    assert_int_equal(occurrences(file_read("log", NULL), "fake_resident"), 0);
    json_decref(rows);
}

static void a_missing_library_leaves_its_column_empty(void **state)
{
    configure("library=missing", "", SMALL ", tokens: 8");
    json_t *rows = rows_of(expect_exit(BENCH("--compare", "dequant,resident"), 0), 1);
    assert_true(json_is_null(cell(rows, 0, "dequant_us")));
    expect_number(rows, 0, "resident_us", fake_resident_us(8));
    json_decref(rows);
}

static void formats_share_what_does_not_depend_on_them(void **state)
{
    configure("log=log", "", "format: [nvfp4, mxfp8], shapes: [{n: 64, k: 64}], tokens: [8, 16]");
    json_t *rows = rows_of(expect_exit(BENCH("--compare", "dequant,resident"), 0), 4);
    for (size_t i = 0; i < 4; i++) {
        expect_number(rows, i, "dequant_us", fake_dequant_us(1, i % 2 ? 16 : 8));
        expect_number(rows, i, "resident_us", fake_resident_us(i % 2 ? 16 : 8));
    }
    assert_int_equal(occurrences(file_read("log", NULL), "fake_resident"), 2);
    assert_int_equal(occurrences(file_read("log", NULL), "fake_dequant"), 2 * 3 + 2);
    json_decref(rows);
}

/* With a table that an editor has given a byte order mark, and then with none. */
static void the_worker_compiles_no_plan_itself(void **state)
{
    configure("log=log", "", SMALL ", tokens: [1, 200]");
    write_table("\xef\xbb\xbf", TILED(4, 8, 2, 3) ", " TILED(50, 32, 2, 4) ", " TILED(
                                    200, 64, 2, 3) ", " TILED(null, 128, 2, 4));
    expect_exit(BENCH("--compare", "none", "--table", "t.json"), 0);
    assert_int_equal(occurrences(file_read("log", NULL), "compile "), 3);
    for (int pass = 0; pass < 2; pass++) {
        const char *log = file_read("log", NULL);
        long worker = strtol(strstr(log, "bind 0 ") + strlen("bind 0 "), NULL, 10);
        assert_true(occurrences(log, "compile ") >= 3);
        assert_int_equal(occurrences(log, text_format("compile %ld ", worker)), 0);
        file_write("log", "");
        expect_exit(BENCH("--compare", "none"), 0);
    }
}

static void a_faulty_call_gets_no_row_and_spares_the_rest(void **state)
{
    static const char *const cases[][2] = {
        { RANGE(null, "fake_wrong", "\"fault\": 0"), "100 tokens, the dispatched plan: wrong" },
        { RANGE(null, "fake_overrun", "\"fault\": 7"), "wrong: out-of-bounds write" },
        { RANGE(null, "fake_crash", "\"fault\": 11"), "crash: the process died of signal 11" },
    };
    configure("faults=wrong,overrun,crash", "",
              "format: [nvfp4, mxfp8], shapes: [{n: 64, k: 64}], tokens: [8, 100]");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        write_table("", text_format("%s, %s", TILED(8, 8, 2, 3), cases[i][0]));
        finished result = BENCH("--table", "t.json");
        json_t *rows = rows_of(expect_exit(result, 1), 3);
        expect_text(result.err, cases[i][1]);
        expect_text(result.err, "1 call could not be timed");
        expect_word(rows, 1, "format", "mxfp8");
        json_decref(rows);
    }
}

static void a_problem_that_does_not_fit_spares_the_rest(void **state)
{
    configure("", "", "format: mxfp8, shapes: [{n: 65536, k: 65536}, {n: 64, k: 64}], tokens: 8");
    finished result = BENCH("--compare", "none");
    json_decref(rows_of(expect_exit(result, 1), 1));
    expect_text(result.err, "it needs over 8.6 GB");
}

static void doubtful_figures_are_warned_of_once(void **state)
{
    static const char *const cases[][2] = {
        { "name=Other", "table t is for Fake GPU" },
        { "others=1", "another process is using the device" },
        { "throttle=1", "the device is throttled" },
    };
    write_table("", TILED(null, 8, 2, 3));
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        configure(cases[i][0], "", SMALL ", tokens: [1, 8]");
        finished result = BENCH("--table", "t.json");
        json_decref(rows_of(expect_exit(result, 0), 2));
        expect_text(result.err, cases[i][1]);
        assert_int_equal(occurrences(result.err, "warning"), 1);
    }
}

static void mistakes_are_named_and_print_no_results(void **state)
{
    static const struct {
        const char *arguments[4];
        int status;
        const char *message;
    } cases[] = {
        { { "--compare", "default,marlin" }, 2, "\"marlin\"; expected default, dequant" },
        { { "--compare", "" }, 2, "--compare" },
        { { "--format", "xml" }, 2, "expected table, csv or json" },
        { { "--table", "t.json", "--db", "t.json" }, 2, "not both" },
        { { "--table", "absent.json" }, 2, "opening absent.json" },
        { { "--table", "t.h" }, 2, "looks like a C header" },
        { { "--table", "." }, 2, "directory" },
        { { "--db", "absent.db" }, 2, "opening absent.db" },
        { { "--db", "t.json" }, 2, "t.json" },
        { { "--device", "fake:3" }, 3, "--device cpu" },
    };
    configure("", "", SMALL ", tokens: 8");
    write_table("", TILED(null, 8, 2, 3));
    file_write("t.h", "#include <bq_table.h>\n");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *const *more = cases[i].arguments;
        finished result = BQTUNE("bench", "t.yaml", more[0], more[1], more[2], more[3]);
        assert_string_equal(expect_message(result, cases[i].status, cases[i].message), "");
    }
    assert_false(file_exists("absent.db"));
}

static void an_interrupt_keeps_the_finished_rows(void **state)
{
    configure("log=log faults=hang", "", SMALL ", tokens: [8, 100]");
    write_table("", TILED(8, 8, 2, 3) ", " RANGE(null, "fake_hang", "\"fault\": 13"));
    file_write("log", "");
    process running = START(BQ_PROGRAM, "bench", "t.yaml", "--table=t.json", "--format=json");
    for (int waited = 0; waited < 2000 && !strstr(file_read("log", NULL), "fake_hang"); waited++)
        poll(NULL, 0, 10);
    kill(running.pid, SIGINT);
    finished result = process_finish(running);
    json_decref(rows_of(expect_exit(result, 128 + SIGINT), 1));
    expect_text(result.err, "interrupted");
}

static void a_database_and_its_table_give_the_tuned_plans(void **state)
{
    configure("", "search: exhaustive", SMALL ", tokens: [8, 2048]");
    expect_exit(BQTUNE("run", "t.yaml"), 0);
    const char *from_database = expect_exit(BENCH("--db", "t.db"), 0);
    assert_string_equal(from_database, expect_exit(BENCH("--table", "t_table.json"), 0));
    json_t *rows = rows_of(from_database, 2);
    expect_word(rows, 0, "source", "table");
    expect_number(rows, 0, "median_us", fake_inline_us(8, 2, 3, 8));
    expect_number(rows, 1, "median_us", fake_dequant_us(1, 2048));

    json_t *best =
        rows_of(expect_exit(BQTUNE("query", "--db=t.db", "best", "--format=json"), 0), 2);
    static const char *const shared[] = {
        "device", "driver", "timing",  "op",    "format", "activation",   "quantize_activations",
        "n",      "k",      "experts", "top_k", "hidden", "intermediate", "problem",
    };
    for (size_t i = 0; i < BQ_COUNT(shared); i++)
        if (!json_equal(cell(rows, 0, shared[i]), cell(best, 0, shared[i])))
            fail_msg("%s differs from the database's", shared[i]);
    json_decref(best);
    json_decref(rows);

    setenv("BQ_FAKE", "name=Other", 1);
    expect_message(BENCH("--db", "t.db"), 2, "t.db");
}

static void the_cpu_is_timed(void **state)
{
    file_write("t.yaml",
               "device: cuda:99\nworkloads:\n"
               "  - {op: dense, format: fp8_block, shapes: [{n: 200, k: 416}], tokens: 5}");
    json_t *rows = rows_of(expect_exit(BENCH("--device", "cpu"), 0), 1);
    assert_true(json_number_value(cell(rows, 0, "median_us")) > 0);
    double error = json_number_value(cell(rows, 0, "rel_error"));
    assert_true(error > 0 && error <= 5e-3);
    assert_true(json_equal(cell(rows, 0, "median_us"), cell(rows, 0, "default_us")));
    json_decref(rows);
}

static void the_scoring_script_reads_the_csv(void **state)
{
    const char *script = shared_path("peers/score.py");
    configure("name=H200", "", SMALL ", tokens: 1");
    const char *csv = expect_exit(BQTUNE("bench", "t.yaml", "--format", "csv"), 0);
    const char *shape = strstr(csv, ",64,64,"); /* becomes one that the script knows */
    assert_non_null(shape);
    file_write("b.csv", text_format("%.*s,4096,4096,%s", (int)(shape - csv), csv, shape + 7));
    expect_text(RUN("python3", script, "b.csv").out, "dense, 1 cells");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_column_is_the_time_of_its_own_plan),
        FOLDER_TEST(the_config_sets_the_method_and_the_families),
        FOLDER_TEST(compare_picks_the_columns),
        FOLDER_TEST(a_missing_library_leaves_its_column_empty),
        FOLDER_TEST(formats_share_what_does_not_depend_on_them),
        FOLDER_TEST(the_worker_compiles_no_plan_itself),
        FOLDER_TEST(a_faulty_call_gets_no_row_and_spares_the_rest),
        FOLDER_TEST(a_problem_that_does_not_fit_spares_the_rest),
        FOLDER_TEST(doubtful_figures_are_warned_of_once),
        FOLDER_TEST(mistakes_are_named_and_print_no_results),
        FOLDER_TEST(an_interrupt_keeps_the_finished_rows),
        FOLDER_TEST(a_database_and_its_table_give_the_tuned_plans),
        FOLDER_TEST(the_cpu_is_timed),
        FOLDER_TEST(the_scoring_script_reads_the_csv),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
