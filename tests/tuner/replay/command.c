/* bqtune replay: files as users save them, its errors, and the search's score on real spaces. */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "tests/support/support.h"
#include "tuner/replay/space.h"

static void test_saved_forms_read_alike(void **state)
{
    static const struct {
        const char *name, *text;
    } cases[] = {
        { "clean", "a,b,time_ms\n16,1,2.5\n32,1,\n16,2,1.25\n" },
        { "no last newline", "a,b,time_ms\n16,1,2.5\n32,1,\n16,2,1.25" },
        { "Windows", "\xef\xbb\xbftime_ms,a,b\r\n2.5,16,1\r\n,32,1\r\n1.25,16,2\r\n" },
        { "old Macintosh", "a,b,time_ms\r16,1,2.5\r32,1,\r16,2,1.25\r" },
        { "quoted",
          "\"a, \"\"x\"\"\",\"b\",\"time_ms\"\n\"16\",1,\"2.5\"\n32,1,\"\"\n16,2,1.25\n" },
        { "padded", " a , b , Time_ms \n16, 1, 2.5\n32, 1, \n 16 ,2,1.25 \n" },
        { "blank rows", "\na,b,time_ms,\n\n16,1,2.5,\n,,,\n32,1,,\n  \n16,2,1.25,\n\n" },
        { "title and comments", "Sweep of time_ms by tile\n# a,time_ms\na,b,time_ms\n16,1,2.5\n# "
                                "it's \"\n32,1,\n16,2,1.25\n" },
        { "semicolons", "sep=;\na;b;time_ms\n16;1;2,5\n32;1;\n16,0;2;1,25\n" },
        { "tabs", "a\tb\ttime_ms\n16\t1\t2.5\n32\t1\t\n16\t2\t1.25\n" },
        { "data frame", ",a,b,time_ms\n0,16.0,1,2.5e0\n1,32.0,1,NaN\n2,16.0,2,1.25\n" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_space space;
        file_write("space.csv", cases[i].text);
        if (bq_space_load("space.csv", &space) != BQ_OK)
            fail_msg("%s: %s", cases[i].name, bq_last_error());
        if (space.count != 3 || space.axis_count != 2 ||
            memcmp(space.values, (int32_t[]){ 16, 1, 32, 1, 16, 2 }, 6 * sizeof(int32_t)) != 0 ||
            space.times_ms[0] != 2.5 || space.times_ms[1] != INFINITY || space.optimum_ms != 1.25)
            fail_msg("%s: misread", cases[i].name);
        bq_space_free(&space);
    }
}

static void test_bad_files(void **state)
{
    static const struct {
        const char *text, *message;
    } cases[] = {
        { "", "the file is empty" },
        { "a,seconds\n1,2\n", "line 1: expected a header" },
        { "time_ms\n1\n", "line 1: expected a header" },
        { ",time_ms\n0,1\n", "line 1: expected a column for each parameter" },
        { "a,A,time_ms\n1,2,3\n", "line 1: two columns are named \"A\"" },
        { "a,time_ms\n", "no rows" },
        { "a,time_ms\n1,\n2,\n", "no row has a time" },
        { "a,time_ms\r\n\r\n1,fast\r\n", "line 3: time_ms is \"fast\"" },
        { "a,time_ms\n1,0\n", "line 2: time_ms is \"0\"" },
        { "a,time_ms\n1,-2.5\n", "line 2: time_ms is \"-2.5\"" },
        { "a,time_ms\n1,1e999\n", "line 2: time_ms is \"1e999\"" },
        { "a,time_ms\n1,\"1,250\"\n", "line 2: time_ms is \"1,250\"" },
        { "a;time_ms\n1;2,5\n2;1.250\n", "line 3: time_ms is \"1.250\", but earlier" },
        { "a,time_ms\n1,2,5\n", "line 2: the header has 2 cells, but this row has 3" },
        { "a,b,time_ms\n1,2,3\n1,3", "line 3: the header has 3 cells, but this row has 2" },
        { "a,time_ms\nrows,2\ncolumns,3\nTotal,5\n",
          "line 4: \"Total\" looks like a row of totals" },
        { "a,time_ms\n1,\"2\n", "line 2: a quote is not closed" },
        { "a,time_ms\n1,2\n,3\n", "line 3: a is empty" },
        { "a,time_ms\n1,2\n1x,3\n", "line 3: a is \"1x\"" },
        { "a,time_ms\n1x,2\n2,3\n", "line 3: a is the number 2, but its first row has \"1x\"" },
        { "a,time_ms\n0.5,2\n", "line 2: a is \"0.5\"" },
        { "a,time_ms\n4294967296,2\n", "line 2: a is \"4294967296\"" },
        { "a,time_ms\n1,2\n2,2\n1,3\n", "line 4: the same parameters as line 2" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        file_write("bad.csv", cases[i].text);
        finished result = BQTUNE("replay", "bad.csv");
        assert_string_equal(expect_message(result, 2, "bad.csv"), "");
        expect_text(result.err, cases[i].message);
    }
}

static void test_bad_arguments(void **state)
{
    static const struct {
        const char *file, *option, *message;
    } cases[] = {
        { "missing.csv", "--seeds=1", "missing.csv" },
        { ".", "--seeds=1", "directory" },
        { BQ_PROGRAM, "--seeds=1", "not UTF-8 text" },
        { "space.csv", "--seeds=0", "--seeds" },
        { "space.csv", "--evaluations=ten", "--evaluations" },
        { "space.csv", "--search=best", "model, random or exhaustive" },
        { "space.csv", "--format=xml", "--format" },
    };
    file_write("space.csv", "a,time_ms\n1,2\n");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        expect_message(BQTUNE("replay", cases[i].file, cases[i].option), 2, cases[i].message);
    }
}

static void test_scores(void **state)
{
    static const struct {
        const char *search, *evaluations;
        double score, tolerance;
    } cases[] = {
        { "exhaustive", "1", 0, 0 }, /* the failure costs an evaluation */
        { "exhaustive", "2", 0.25, 0 },   { "exhaustive", "3", 0.5, 0 },
        { "model", "1000", 1, 0 },        { "random", "1", 1.75 / 4, 0.03 },
        { "model", "1", 1.75 / 4, 0.03 }, /* it cannot see rows that it has not paid for */
    };
    file_write("space.csv", "order,tile,time_ms\nrows,1,\nrows,2,8\ncolumns,1,4\ncolumns,2,2\n");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *text =
            expect_exit(BQTUNE("replay", "space.csv", "--search", cases[i].search, "--evaluations",
                               cases[i].evaluations, "--seeds", "2000", "--format", "json"),
                        0);
        json_t *object = json_loads(text, 0, NULL), *score = json_object_get(object, "score");
        if (!json_is_real(score) ||
            !(fabs(json_real_value(score) - cases[i].score) <= cases[i].tolerance))
            fail_msg("%s, %s evaluations: %s", cases[i].search, cases[i].evaluations, text);
        json_decref(object);
    }
    const char *table = expect_exit(BQTUNE("replay", "space.csv", "--evaluations", "2"), 0);
    expect_text(table, "score");
    assert_string_equal(table, BQTUNE("replay", "space.csv", "--evaluations", "2").out);
}

static void test_recorded_spaces(void **state)
{
    static const char *const names[] = {
        "convolution_milo_a100",    "convolution_milo_a6000", "convolution_milo_mi250x",
        "dedispersion_milo_mi250x", "gemm_rtx_2080_ti",       "gemm_rtx_3090",
        "gemm_rtx_titan",           "pnpoly_rtx_3090",
    };
    enum { SEEDS = 6, EVALUATIONS = 200 };
#if defined(__SANITIZE_ADDRESS__) || !defined(__OPTIMIZE__)
    print_message("skipped: the recorded spaces are too slow in this build\n");
    skip();
#endif
    double means[EVALUATIONS] = { 0 }, scores[EVALUATIONS];
    size_t runs = SEEDS * BQ_COUNT(names);
    for (size_t i = 0; i < BQ_COUNT(names); i++) {
        bq_space space;
        assert_int_equal(bq_space_load(shared_path(text_format("spaces/%s.csv", names[i])), &space),
                         BQ_OK);
        for (uint64_t seed = 0; seed < SEEDS; seed++) {
            bq_replay replay = { &bq_search_defaults, BQ_SEARCH_BAYESIAN, seed, EVALUATIONS };
            bq_space_replay(&space, &replay, scores);
            for (size_t j = 0; j < EVALUATIONS; j++)
                means[j] += scores[j] / (double)runs;
        }
        bq_space_free(&space);
    }
    print_message("scores: %.3f %.3f %.3f\n", means[49], means[99], means[199]);
    assert_true(means[49] >= 0.88 && means[99] >= 0.95 && means[199] >= 0.985);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_saved_forms_read_alike), FOLDER_TEST(test_bad_files),
        FOLDER_TEST(test_bad_arguments),          FOLDER_TEST(test_scores),
        FOLDER_TEST(test_recorded_spaces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
