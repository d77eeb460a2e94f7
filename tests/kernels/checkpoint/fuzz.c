/* A seeded pass of the fuzzer, from a sample of each dialect. BQ_FUZZ_RUNS makes it longer. */
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/support/models.h"

static void write_seed(const char *path, const sample *seed, const char *index)
{
    size_t bytes = 0;
    write_json("config.json", seed->config ? seed->config : "");
    write_tensors("tensors", seed->tensors);
    const char *tensors = file_read("tensors", &bytes);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fprintf(file, "%s%c%s%c", file_read("config.json", NULL), 0, index, 0);
    fwrite(tensors, 1, bytes, file);
    assert_int_equal(fclose(file), 0);
}

static void test_the_fuzzer_finds_nothing(void **state)
{
    assert_int_equal(mkdir("seeds", 0700), 0);
    for (size_t i = 0; i < sample_count; i++)
        write_seed(text_format("seeds/%zu", i), &samples[i],
                   i == 1 ? "{\"weight_map\": {\"w.weight\": \"model.safetensors\"}}" : "");
    const char *runs = getenv("BQ_FUZZ_RUNS") ? getenv("BQ_FUZZ_RUNS") : "10000";
    finished result = RUN(text_format("%s/fuzz_checkpoint", BQ_BINARY_DIR), "-seed=1",
                          "-max_len=2048", text_format("-runs=%s", runs),
                          text_format("-artifact_prefix=%s/", BQ_BINARY_DIR), "seeds");
    expect_message(result, 0, text_format("Done %s runs", runs));
}

int main(void)
{
    const struct CMUnitTest tests[] = { FOLDER_TEST(test_the_fuzzer_finds_nothing) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
