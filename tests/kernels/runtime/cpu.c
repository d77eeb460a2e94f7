/*
 * The runtime over a real back end, through examples/dense built as its comment says.
 */
#include "fixture.h"

static const char header[] =
    "#include \"bq_table.h\"\n"
    "static const bq_table_range ranges[] = {\n"
    "    { 3, \"cpu_portable\", \"{\\\"threads\\\":1}\" }, { BQ_ANY_TOKENS, \"gone\", \"{}\" } };\n"
    "static const bq_table_entry entries[] = {\n"
    "    { \"{\\\"format\\\":\\\"nvfp4\\\",\\\"n\\\":200,\\\"k\\\":416}\", \"%s\", 1, 96, 2, "
    "ranges } };\n"
    "static const bq_table bq_table_mine = { 1, \"mine\", \"cpu\", \"%s\", %d, \"\", 1, entries "
    "};\n";

static void test_the_example(void **state)
{
    reopen("cpu");
    const bq_caps *caps = &the.site.device->caps;
    file_write("mine_table.h", text_format(header, the.site.layout->name, caps->name, caps->units));
    expect_exit(RUN(COMPILER, SANITIZE, text_format("%s/examples/dense/dense.c", BQ_SOURCE_DIR),
                    "-I.", text_format("-I%s/kernels/include", BQ_SOURCE_DIR),
                    text_format("-L%s", BQ_BINARY_DIR), "-lbq",
                    text_format("-Wl,-rpath,%s", BQ_BINARY_DIR), "-o", "dense",
                    "-DBQ_TABLE_HEADER=\"mine_table.h\"", "-DBQ_TABLE_SYMBOL=bq_table_mine"),
                0);
    const char *output = expect_exit(RUN("./dense"), 0);
    expect_text(output, "3 tokens: cpu_portable {\"threads\":1}");
    expect_text(output, "because table mine measured this problem");
    expect_text(output, "there is no family gone");
    expect_text(output, "right: ");
    expect_exit(RUN("./dense", "cpu:9"), 1);
}

static void test_weights_read_back_from_host_memory(void **state)
{
    float before[8 * 64];
    float after[8 * 64];
    reopen("cpu");
    OK(bq_dequantize(&the.tensor, 0, 8, before));
    bq_tensor_free(&the.tensor);
    OK(bq_tensor_allocate(BQ_FORMAT_NVFP4, 8, 64, &the.tensor));
    OK(bq_weight_read(the.weight, &the.tensor, NULL));
    OK(bq_dequantize(&the.tensor, 0, 8, after));
    assert_memory_equal(before, after, sizeof before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(test_the_example),
        MOCK_TEST(test_weights_read_back_from_host_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
