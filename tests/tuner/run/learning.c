/*
 * Learning a card that the constants know nothing of: the simulated H100, after each of them has
 * been multiplied by a seeded factor from 1/3 to 3. With no budget, the machine's speed does not
 * count.
 */
#include <jansson.h>
#include <unistd.h>

#include "tests/support/backends/mirror.h"
#include "tests/support/run.h"

#define MIRROR BQ_BINARY_DIR "/libmirror.so"
#define LLAMA_SHAPES "[{n: 96, k: 64}, {n: 64, k: 64}, {n: 448, k: 64}, {n: 64, k: 224}]"
#define JSON "t_table.json"

/* The simulated card takes about this many in three minutes, under BQ_MIRROR_LIVE. */
enum { MOST_TRIALS = 16000 };

static const char plugin[] = MIRROR, includes[] = BQ_SOURCE_DIR "/kernels/include";

static const int64_t tuned_counts[] = { 1, 32, 256, 2048 };
static const int64_t other_counts[] = { 1, 4, 16, 64, 128, 512, 1024, 4096 };

typedef struct shape {
    bq_format format;
    int64_t n, k; /* in units of MIRROR_SCALE */
} shape;

#define FP8 BQ_FORMAT_FP8_BLOCK
#define FP4 BQ_FORMAT_NVFP4
static const shape llama[] = {
    { FP8, 96, 64 }, { FP8, 64, 64 }, { FP8, 448, 64 }, { FP8, 64, 224 },
    { FP4, 96, 64 }, { FP4, 64, 64 }, { FP4, 448, 64 }, { FP4, 64, 224 }
};
/* Of Qwen3-0.6B, Qwen3-32B, Llama-3.1-70B and DeepSeek-V3. */
static const shape others[] = { { FP8, 64, 16 },   { FP4, 96, 16 },  { FP8, 160, 80 },
                                { FP4, 80, 128 },  { FP8, 80, 400 }, { FP4, 160, 128 },
                                { FP8, 128, 448 }, { FP4, 24, 112 }, { FP8, 384, 24 },
                                { FP4, 112, 256 } };

static void write_config(const char *workload)
{
    file_write("t.yaml", text_format("device: mirror\nplugins: ['" MIRROR "']\n"
                                     "workloads: [{op: dense, %s}]\n",
                                     workload));
}

static void scramble(unsigned short seed)
{
    unsetenv("BQ_CONSTANTS");
    json_t *root = json_loads(expect_exit(BQTUNE("fit", "--target", "sm_90"), 0), 0, NULL);
    json_t *constants = json_object_get(root, "constants");
    assert_true(json_object_size(constants) > 60);
    for (void *at = json_object_iter(constants); at; at = json_object_iter_next(constants, at)) {
        unsigned short state[3] = { seed, seed,
                                    seed }; /* by name, so new constants move no other */
        for (const char *letter = json_object_iter_key(at); *letter; letter++)
            state[0] ^= (unsigned short)(*letter + nrand48(state));
        json_t *value = json_object_iter_value(at);
        json_real_set(value, json_real_value(value) * pow(3, 2 * erand48(state) - 1));
    }
    assert_int_equal(json_dump_file(root, "scrambled.json", 0), 0);
    json_decref(root);
    setenv("BQ_CONSTANTS", "scrambled.json", 1);
}

/* The geometric mean of the true times under a table, or with `sweep` of the best proposals. */
static double mean_us(const char *table, bool sweep, const shape *shapes, size_t shape_count,
                      const int64_t *counts, size_t count)
{
    double sum = 0, times_us[16];
    for (const shape *each = shapes; each < shapes + shape_count; each++) {
        bq_problem problem =
            BQ_INIT(bq_problem, .format = each->format, .n = each->n, .k = each->k);
        if (sweep ? mirror_sweep(&problem, counts, count, times_us)
                  : mirror_times(table, &problem, counts, count, times_us))
            fail_msg("%s", bq_last_error());
        for (size_t i = 0; i < count; i++)
            sum += log(times_us[i]);
    }
    return exp(sum / (double)(shape_count * count));
}

#define ON_LLAMA llama, BQ_COUNT(llama), tuned_counts, BQ_COUNT(tuned_counts)
#define ON_OTHERS others, BQ_COUNT(others), other_counts, BQ_COUNT(other_counts)

static void expect_binding_to_name_the_fit(void)
{
    for (int ignored = 0; ignored < 2; ignored++) {
        bound binding =
            bind_problem("mirror", JSON, BQ_INIT(bq_problem, .format = FP4, .n = 32, .k = 32),
                         BQ_INIT(bq_op_options, .ignore_tables = ignored));
        assert_int_equal(occurrences(choice_at(&binding, 16).reason, "a table fitted"), !ignored);
        unbind(&binding);
    }
}

/* The same database gives the same fit by every way out of it, and the header holds it too. */
static void expect_the_fit_to_travel(void)
{
    const char *table = file_read(JSON, NULL);
    expect_text(table, "\"fit\": {\n  \"mirror_wgmma\": {");
    expect_exit(BQTUNE("merge", "-o", "merged.db", "t.db"), 0);
    assert_string_equal(expect_exit(BQTUNE("export", "--db", "merged.db", "--format", "json"), 0),
                        table);
    file_write("user.c",
               "#include <bq.h>\n#include \"t_table.h\"\n"
               "int main(void) { return bq_table_t.entries[8].max_tuned != BQ_FITTED; }\n");
    expect_exit(RUN("cc", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I", includes, "user.c",
                    "-o", "user"),
                0);
    expect_exit(RUN("./user"), 0);
}

/* A run of one shape leaves the fit alone, however long, and whichever file it finds it in. */
static void expect_the_fit_to_outlive_its_database(void)
{
    const char *fit = strstr(file_read(JSON, NULL), "\"fit\"");
    write_config("format: mxfp4, shapes: [{n: 32, k: 32}], tokens: 4");
    static const char *const lost[] = { JSON, "t_table.h" };
    for (size_t i = 0; i < BQ_COUNT(lost); i++) {
        assert_int_equal(unlink("t.db") | unlink(lost[i]), 0);
        expect_text(tune().out, "it takes searches of three unlike shapes");
        expect_between(number("SELECT timings FROM fit"), 0, 0);
        assert_string_equal(strstr(file_read(JSON, NULL), "\"fit\""), fit);
        assert_false(file_exists("t_table.earlier-1.json") || file_exists("t_table.earlier-1.h"));
    }
    expect_message(BQTUNE("fit", "--db", "t.db", "--plugin", plugin, "-o", "new.json"), 1,
                   "should stay");
    assert_false(file_exists("new.json"));
}

/* What `fit` writes can take the shipped constants' place. */
static void expect_constants_to_ship(double best_us)
{
    expect_message(BQTUNE("fit", "--db", "t.db", "--plugin", plugin, "-o", "new.json"), 0,
                   "On shapes left out");
    setenv("BQ_CONSTANTS", "new.json", 1);
    expect_between(best_us / mean_us(NULL, false, ON_OTHERS), 0.92, 1.05);
}

/* Returns the other shapes' mean time under a sweep. */
static double expect_to_learn(unsigned short seed)
{
    unsetenv("BQ_CONSTANTS");
    double llama_us = mean_us(NULL, true, ON_LLAMA), others_us = mean_us(NULL, true, ON_OTHERS);
    scramble(seed);
    write_config("format: [fp8_block, nvfp4], shapes: " LLAMA_SHAPES
                 ", tokens: [1, 32, 256, 2048]");
    expect_text(tune().out, "The table has this fit");

    double tuned = llama_us / mean_us(JSON, false, ON_LLAMA);
    double before = others_us / mean_us(NULL, false, ON_OTHERS);
    double after = others_us / mean_us(JSON, false, ON_OTHERS);
    double trials = number("SELECT count(*) FROM trials");
    print_message(
        "of a sweep's speed, after %.0f trials: %.3f where tuned; elsewhere %.3f, from %.3f\n",
        trials, tuned, after, before);
    expect_between(trials, 1, MOST_TRIALS);
    expect_between(tuned, 0.97, 1.05);
    expect_between(before, 0.2, 0.9);
    expect_between(after, 0.92, 1.05);
    /* The baseline is still what a program gets with no table. */
    double default_us =
        number("SELECT default_us FROM best WHERE n = 448 AND tokens = 32 AND format = 'nvfp4'");
    expect_between(default_us / mean_us(NULL, false, &llama[6], 1, &tuned_counts[1], 1), 0.97,
                   1.03);
    return others_us;
}

static void one_card_is_learnt_and_its_fit_is_kept(void **state)
{
    expect_to_learn(1);
    /* No family proposes these. They are a step from a leader. */
    expect_between(
        number(
            "SELECT count(*) FROM trials WHERE family = 'mirror_wgmma' AND (json_extract(params, "
            "'$.stages') = 2 OR json_extract(params, '$.prefetch_kb') = 0)"),
        1, MOST_TRIALS);
    expect_binding_to_name_the_fit();
    expect_the_fit_to_travel();
    expect_the_fit_to_outlive_its_database();
}

static void another_is_learnt_and_its_constants_can_ship(void **state)
{
    expect_constants_to_ship(expect_to_learn(5));
}

static void one_without_constants_is_left_alone(void **state)
{
    unsetenv("BQ_CONSTANTS");
    static const char fake[] = BQ_FAKE_PLUGIN;
    configure("", "", ONE_SHAPE ", tokens: 4");
    assert_null(strstr(tune().out, "Cost model"));
    expect_message(BQTUNE("fit"), 2, "give --db");
    expect_message(BQTUNE("fit", "--target", "sm_91"), 2, "is not sm_80");
    expect_message(BQTUNE("fit", "--db", "t.db", "--plugin", fake), 2, "no constants to fit");
    expect_message(BQTUNE("fit", "--target", "sm_90", "-o", "t.db"), 2, "database");
}

int main(int argc, char **argv)
{
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(one_card_is_learnt_and_its_fit_is_kept),
        FOLDER_TEST(another_is_learnt_and_its_constants_can_ship),
        FOLDER_TEST(one_without_constants_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
