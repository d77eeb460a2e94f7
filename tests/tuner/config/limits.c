/* Input beyond each stated limit is refused by that limit's name, in little memory. */
#include <stdio.h>
#include <sys/stat.h>

#include "bq_base.h"
#include "tests/support/support.h"

#define ONE "format: nvfp4, shapes: {n: 8, k: 32}"

/* `middle` is a format that may use its number, from 1. */
typedef struct flood {
    const char *limit, *start, *middle;
    int times;
    const char *end;
} flood;

static void write_flood(const flood *text)
{
    FILE *file = fopen("big.yaml", "we");
    assert_non_null(file);
    fputs(text->start, file);
    for (int i = 1; i <= text->times; i++)
        fprintf(file, text->middle, i);
    fputs(text->end, file);
    assert_int_equal(fclose(file), 0);
}

/* The cap on processor time only ends a runaway. */
static finished read_under_caps(void)
{
    return RUN("prlimit", "--as=134217728", "--cpu=30", BQ_PROGRAM, "run", "big.yaml", "--dry-run");
}

static void test_floods_are_refused(void **state)
{
    static const flood floods[] = {
        { "4 MiB", "", "# a comment, again and again\n", 150000, "" },
        { "4096 bytes in one value", "name: ", "a", 4097, "" },
        { "16 levels of nesting", "name: ", "[", 1000000, "" },
        { "1000 anchors", "x-a: [", "&a%d 1,", 100000, "]" },
        { "20000 aliases", "x-a: [&a 1,", "*a,", 200000, "]" },
        { "16 %TAG directives", "", "%%TAG !t%d! a\n", 200000, "---\nname: a\n" },
        { "16 %TAG directives", "", "%%TAG !t%d! a\n", 17, "---\nname: a\n" },
        { "250000 keys and values", "x-a: [", "1,", 1000000, "]" },
        { "50000 problems", "workloads: {format: [nvfp4, mxfp8], activation: [f16, f32], shapes: [",
          "{n: %d, k: 32},", 12501, "]}" },
        { "2000000 values",
          "x-a: &a {" ONE "}\nx-b: &b {<<: [*a, *a, *a, *a, *a, *a, *a, *a, *a, *a]}\n"
          "x-c: &c {<<: [*b, *b, *b, *b, *b, *b, *b, *b, *b, *b]}\nworkloads: {<<: [",
          "*c,", 19000, "]}" },
        { "2000000 values", "workloads: {format: nvfp4, tokens: 1, model: [", "model,", 100000,
          "]}" },
        { "2000000 values", "workloads: {format: nvfp4, model: model, tensor_parallel: [", "1,",
          100000, "]}" },
    };
    assert_int_equal(mkdir("model", 0700), 0);
    file_write("model/config.json",
               "{\"model_type\": \"llama\", \"hidden_size\": 64, \"intermediate_size\": 64,"
               " \"num_hidden_layers\": 2, \"num_attention_heads\": 2, \"vocab_size\": 64}");
    for (size_t i = 0; i < BQ_COUNT(floods); i++) {
        write_flood(&floods[i]);
        expect_message(read_under_caps(), 2, text_format("over the limit of %s", floods[i].limit));
    }
}

static void test_input_at_a_limit_is_read(void **state)
{
    static const flood floods[] = {
        { NULL, "x-a: ", "a", 4096, "\nworkloads: {" ONE "}" },
        { NULL, "x-a: [", "&a%d 1,", 1000, "]\nworkloads: {" ONE "}" },
        { NULL, "x-a: &a {" ONE "}\nworkloads: [", "*a,", 20000, "]" },
    };
    for (size_t i = 0; i < BQ_COUNT(floods); i++) {
        write_flood(&floods[i]);
        expect_text(expect_exit(read_under_caps(), 0), "1 problem;");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_floods_are_refused),
        FOLDER_TEST(test_input_at_a_limit_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
