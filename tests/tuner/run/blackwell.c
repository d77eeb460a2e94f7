/* `bqtune run` on an emulated B200, whose own kernels are interpreted. */
#include "tests/support/run.h"

static void a_config_becomes_a_header(void **state)
{
    setenv("LD_LIBRARY_PATH", BQ_BINARY_DIR "/emulator", 1);
    setenv("EMULATOR_MODULES", ".", 1);
    setenv("EMULATED_ARCH", "100", 1);
    file_write("t.yaml",
               "device: cuda:0\n"
               "budget: 1m\n"
               "timing: {cache: warm}\n"
               "workloads:\n"
               "  - {format: mxfp8, quantize_activations: auto, shapes: {n: 128, k: 256},\n"
               "     tokens: 16, families: [cuda_tcgen05, cuda_scaled], axes: {\n"
               "     cuda_tcgen05: {tokens: 16, depth: 128, teams: 1, finishers: 0, split: 1},\n"
               "     cuda_scaled: {tokens: 16, finishers: 0, split: 1, quantizer_runs: 1}}}\n");
    tune();
    expect_rows("SELECT DISTINCT family, status, quantized FROM trials ORDER BY 1",
                "cuda_scaled,ok,1\ncuda_tcgen05,ok,0");
    const char *header = file_read("t_table.h", NULL);
    expect_text(header, "\"Emulated GPU\"");
    expect_text(header, "cuda_tcgen05");
}

int main(void)
{
    const struct CMUnitTest tests[] = { FOLDER_TEST(a_config_becomes_a_header) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
