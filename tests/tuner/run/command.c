/* bqtune run as it is typed: its options, its outputs, and how it shares out the work. */
#include "tests/support/run.h"

#define RANGE ONE_SHAPE ", tokens: {min: 1, max: 1024}"

/* Prints the header's plan for a problem at each count given. It is both C and C++. */
static const char lookup[] =
    "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include \"t_table.h\"\n"
    "int main(int argc, char **argv) {\n"
    "    const bq_table_entry *entry = bq_table_t.entries;\n"
    "    while (!strstr(entry->problem, argv[1])) entry++;\n"
    "    const bq_table_range *range = entry->ranges;\n"
    "    while (range->max_tokens < atoll(argv[argc - 1])) range++;\n"
    "    return printf(\"%s %s\", range->family, range->params) < 0;\n"
    "}\n";

static void expect_agreement(const bound *binding, const char *format, int64_t tokens)
{
    bq_choice choice = choice_at(binding, tokens);
    const char *plan = text_format("%s %s", choice.family, choice.params);
    const char *count = text_format("%lld", (long long)tokens);
    assert_int_equal(choice.source, BQ_SOURCE_TABLE);
    assert_string_equal(expect_exit(RUN("./lookup", format, count), 0), plan);
    expect_rows(text_format("SELECT family || ' ' || params = '%s' FROM thresholds WHERE format = "
                            "'%s' AND %s BETWEEN min_tokens AND max_tokens",
                            plan, format, count),
                "1");
}

static void expect_agreement_at_thresholds(const char *device, bq_problem problem)
{
    const char *format = bq_format_name((int)problem.format);
    bound binding = bind_problem(device, "t_table.json", problem, STRICT);
    const char *starts =
        rows(text_format("SELECT min_tokens FROM thresholds WHERE format = '%s'", format));
    assert_int_equal(strtol(starts, NULL, 10), 1);
    for (char *end = NULL; *starts; starts = end) {
        int64_t start = strtoll(starts, &end, 10);
        for (int64_t tokens = start > 2 ? start - 2 : 1; tokens <= start; tokens++)
            expect_agreement(&binding, format, tokens);
    }
    unbind(&binding);
}

static void compile_lookup(const char *compiler, const char *language)
{
    file_write("lookup.c", lookup);
    expect_exit(RUN(compiler, "-x", language, "-Wall", "-Wextra", "-Werror", "-I",
                    text_format("%s/kernels/include", BQ_SOURCE_DIR), "lookup.c", "-o", "lookup"),
                0);
}

static void the_cpu_goes_from_config_to_header(void **state)
{
    file_write("t.yaml", "device: cpu\nbudget: 6s\nworkloads:\n"
                         "  - {op: dense, format: [fp8_block, nvfp4], shapes: [{n: 200, k: 416}],\n"
                         "     tokens: {min: 1, max: 96}}\n");
    tune();
    expect_rows("SELECT DISTINCT format, strategy FROM trials WHERE status = 'ok' ORDER BY 1, 2",
                "fp8_block,dequant\nfp8_block,inline\nnvfp4,dequant\nnvfp4,inline");
    expect_rows("SELECT count(*) FROM failures", "0");
    compile_lookup("c++", "c++");
    compile_lookup("cc", "c");
    bq_problem problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_FP8_BLOCK, .n = 200, .k = 416);
    expect_agreement_at_thresholds("cpu", problem);
    problem.format = BQ_FORMAT_NVFP4;
    expect_agreement_at_thresholds("cpu", problem);
}

static void a_staircase_is_summarised_and_exported(void **state)
{
    configure("others=1", "", RANGE);
    finished result = tune();
    expect_text(result.err, "another process is using");
    expect_text(result.out, "x the default over 11 counts");
    expect_text(result.out, "513 and up     dequant  fake_dequant {\"algorithm\":1}");
    expect_text(result.out, "Time: planning");
    expect_rows("SELECT count(*) FROM strategies WHERE tokens IN (1, 64, 1024) AND "
                "inline_us > 0 AND dequant_us > 0",
                "3");
    compile_lookup("cc", "c");
    expect_agreement_at_thresholds("fake", ONE_PROBLEM);
}

static void mistakes_create_no_file(void **state)
{
    static const struct {
        const char *keys, *option, *value;
        int status;
        const char *message;
    } cases[] = {
        { "budgt: 1m", "--out", "out", 2, "t.yaml:3" },
        { "", "--budget", "soon", 2, "\"soon\"" },
        { "", "--compilers", "0", 2, "--compilers" },
        { "", "--dry-run", "--compile-only", 2, "not both" },
        { "", "--compile-only", NULL, 2, "expect: sm_90" },
        { "expect: hopper", "--compile-only", NULL, 2, "t.yaml:3: expect: \"hopper\" is not" },
        { "expect: hopper", "--compile-only", NULL, 2, "portable, avx2 or avx512" },
        { "", "--device", "abacus", 3, "abacus" },
        { "", "--device", "fake:7", 3, "--device cpu" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        configure("", cases[i].keys, RANGE);
        finished result = BQTUNE("run", "t.yaml", cases[i].option, cases[i].value);
        expect_message(result, cases[i].status, cases[i].message);
        assert_int_equal(folder_entries("."), 1);
    }
}

static void no_gpu_suggests_the_cpu(void **state)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    for (const char *const *device = (const char *const[]){ "gpu", "all", NULL }; *device;
         device++) {
        configure("devices=0", "", RANGE);
        finished result = BQTUNE("run", "t.yaml", "--device", *device, "--out", "out");
        expect_message(result, 3, "--device cpu");
        assert_int_equal(folder_entries("."), 1);
    }
}

static void compiling_for_a_gpu_needs_its_back_end(void **state)
{
    bool has_cuda = bq_family_find("cuda_plain") != NULL;
    file_write("t.yaml", "expect: sm_1\nworkloads: {" ONE_SHAPE "}\n");
    finished result = BQTUNE("run", "t.yaml", "--compile-only");
    expect_message(result, has_cuda ? 2 : 3,
                   has_cuda ? "is not sm_80, " : "built without the cuda back end");
}

static void a_foreign_database_is_left_alone(void **state)
{
    configure("", "", RANGE);
    file_write("t.db", "my notes, which are no database\n");
    expect_exit(BQTUNE("run", "t.yaml"), 2);
    assert_string_equal(file_read("t.db", NULL), "my notes, which are no database\n");
    assert_int_equal(folder_entries("."), 2);
}

static void outputs_go_where_they_are_sent(void **state)
{
    configure("", "name: \"it's 1*\"", ONE_SHAPE ", tokens: 4");
    expect_exit(BQTUNE("run", "t.yaml", "--out", "a/b", "--device", "FAKE:0"), 0);
    assert_true(file_exists("a/b/it's 1*.db") && file_exists("a/b/it's 1*_table.json"));
    expect_text(file_read("a/b/it's 1*_table.h", NULL), "bq_table_it_s_1_ =");
    assert_int_equal(folder_entries("a/b"), 3);
}

static void previews_need_no_device_and_write_no_results(void **state)
{
    configure("devices=0 log=../log", "expect: fake_1", FOUR_SHAPES ", tokens: [1, 64]");
    const char *listing = expect_exit(BQTUNE("run", "t.yaml", "--dry-run"), 0);
    expect_text(listing, "dense nvfp4 bf16 n=128 k=64  tokens 1,64  strategies inline,dequant");
    expect_text(listing, "4 problems");
    assert_false(file_exists("../log"));

    for (int pass = 0; pass < 2; pass++) {
        expect_text(expect_exit(BQTUNE("run", "t.yaml", "--compile-only"), 0), "Compiled 4 of 4");
        assert_int_equal(occurrences(file_read("../log", NULL), "compile"), 4);
    }
    assert_int_equal(folder_entries("."), 1);
}

static void a_cache_that_keeps_nothing_is_reported(void **state)
{
    configure("", "expect: fake_1", ONE_SHAPE ", tokens: 4");
    assert_null(strstr(tune().err, "kernel cache"));
    setenv("BQ_CACHE_DIR", "t.yaml/cache", 1);
    finished result = BQTUNE("run", "t.yaml", "--compile-only");
    assert_string_equal(
        expect_message(result, 1, "writing the kernel cache t.yaml/cache: Not a directory"), "");
    forget_results();
    expect_text(tune().err, "warning: writing the kernel cache t.yaml/cache");
    expect_text(BQTUNE("bench", "t.yaml").err, "warning: writing the kernel cache t.yaml/cache");
}

static void all_identical_devices_share_the_work(void **state)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    configure("devices=2 bind_ms=1 log=log", "", FOUR_SHAPES ", tokens: [1, 64]");
    expect_text(expect_exit(BQTUNE("run", "t.yaml", "--device", "all"), 0), "on 2 x Fake GPU");
    expect_text(file_read("log", NULL), "bind 0 ");
    expect_text(file_read("log", NULL), "bind 1 ");
    expect_rows("SELECT count(*), count(DISTINCT device_id) FROM best WHERE speedup > 1.1", "8,1");
}

static void weight_draws_the_budget(void **state)
{
    configure("bind_ms=10", "budget: 2s",
              RANGE "}, {op: dense, format: nvfp4, shapes: [{n: 64, k: 64}], weight: 20, "
                    "tokens: {min: 1, max: 1024}");
    tune();
    double light = number("SELECT count(*) FROM trials WHERE format = 'fp8_block'");
    expect_between(light, 1, number("SELECT count(*) FROM trials WHERE format = 'nvfp4'") / 2);
}

static void max_plans_caps_the_kernels(void **state)
{
    configure("", "max_plans: 2", RANGE);
    tune();
    expect_rows("SELECT count(DISTINCT family || params), min(min_tokens) FROM thresholds", "2,1");
    bound binding = bind_problem("fake", "t_table.json", ONE_PROBLEM, STRICT);
    for (int64_t tokens = 1; tokens <= 1024; tokens++)
        expect_between(scripted_us(&binding, tokens) / best_scripted_us(tokens), 1, 1.5);
    unbind(&binding);
}

static void every_search_finds_the_best_that_is_allowed(void **state)
{
    static const char *const searches[] = { "model", "random", "exhaustive" };
    for (size_t i = 0; i < BQ_COUNT(searches); i++) {
        forget_results();
        configure("", text_format("search: %s", searches[i]),
                  ONE_SHAPE ", tokens: 2048, strategies: inline");
        tune();
        expect_rows("SELECT params = '{\"tile\":128,\"split\":2,\"stages\":3}' FROM best", "1");
    }
    expect_rows("SELECT family, count(*) FROM trials GROUP BY 1", "fake_inline,45\nfake_plain,1");
}

/* The plan is the slowest there is, so only its win on another shape and device gets it tried. */
static void a_neighbours_winner_is_tried(void **state)
{
    for (int hinted = 0; hinted < 2; hinted++) {
        forget_results();
        configure("name=Other", "",
                  ONE_SHAPE ", tokens: 1024, families: fake_inline, "
                            "axes: {fake_inline: {tile: 8, split: 4, stages: 4}}");
        if (hinted)
            tune();
        configure("", "", "format: fp8_block, shapes: [{n: 128, k: 64}], tokens: 1024");
        tune();
        expect_rows("SELECT count(*) FROM trials WHERE n = 128 AND "
                    "params = '{\"tile\":8,\"split\":4,\"stages\":4}'",
                    hinted ? "1" : "0");
    }
}

static void a_later_run_keeps_what_is_tuned(void **state)
{
    configure("", "", RANGE);
    tune();
    const char *table = file_read("t_table.json", NULL);
    expect_text(tune().out, "with 0 trials beyond");
    assert_string_equal(file_read("t_table.json", NULL), table);

    configure("", "", ONE_SHAPE ", tokens: 100");
    tune();
    expect_rows("SELECT DISTINCT tokens FROM measurements WHERE run_id = 3", "100");
    bound binding = bind_problem("fake", "t_table.json", ONE_PROBLEM, STRICT);
    for (int64_t tokens = 1; tokens <= 1024; tokens *= 2)
        expect_between(scripted_us(&binding, tokens) / best_scripted_us(tokens), 1, 1.01);
    unbind(&binding);
}

/* Each run has time for a few of the problems, first to answer them and then to search them. */
static void resumed_runs_go_on_with_other_problems(void **state)
{
    const char *shapes = "{n: 8, k: 16}";
    for (int n = 9; n < 8 + 400; n++)
        shapes = text_format("%s, {n: %d, k: 16}", shapes, n);
    const char *workload = text_format("format: nvfp4, tokens: 1, shapes: [%s]", shapes);
    static const struct {
        const char *fake, *query;
    } stages[] = {
        { "bind_ms=100", "SELECT count(DISTINCT problem_id) FROM trials" },
        { "bind_ms=10",
          "SELECT count(DISTINCT problem_id) FROM measurements WHERE phase = 'screen'" },
    };
    for (size_t i = 0; i < BQ_COUNT(stages); i++) {
        configure(stages[i].fake, "budget: 1s", workload);
        for (int run = 0, reached = 0; run < 3; run++) {
            const char *summary = tune().out;
            expect_text(summary, text_format("Tuned %s of 400", rows(stages[0].query)));
            assert_true(number(stages[i].query) > reached);
            reached = (int)number(stages[i].query);
        }
        setenv("BQ_FAKE", "", 1);
        for (int run = 0; number(stages[0].query) < 400; run++) {
            assert_in_range(run, 0, 50);
            tune();
        }
    }
    expect_rows("SELECT count(*) FROM measurements WHERE phase = 'default'", "400");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_cpu_goes_from_config_to_header),
        FOLDER_TEST(a_staircase_is_summarised_and_exported),
        FOLDER_TEST(mistakes_create_no_file),
        FOLDER_TEST(no_gpu_suggests_the_cpu),
        FOLDER_TEST(compiling_for_a_gpu_needs_its_back_end),
        FOLDER_TEST(a_foreign_database_is_left_alone),
        FOLDER_TEST(outputs_go_where_they_are_sent),
        FOLDER_TEST(previews_need_no_device_and_write_no_results),
        FOLDER_TEST(a_cache_that_keeps_nothing_is_reported),
        FOLDER_TEST(all_identical_devices_share_the_work),
        FOLDER_TEST(weight_draws_the_budget),
        FOLDER_TEST(max_plans_caps_the_kernels),
        FOLDER_TEST(every_search_finds_the_best_that_is_allowed),
        FOLDER_TEST(a_neighbours_winner_is_tried),
        FOLDER_TEST(a_later_run_keeps_what_is_tuned),
        FOLDER_TEST(resumed_runs_go_on_with_other_problems),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
