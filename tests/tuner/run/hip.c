/* bqtune itself, on the emulator. */
#include "tests/support/run.h"

#define TILE "matrix/tile.cuh"
#define BARRIER "sync_lds();"

static void emulate(const char *target)
{
    expect_exit(RUN("sh", "-c", "rm -rf modules \"$BQ_CACHE_DIR\" && mkdir -p modules/matrix"), 0);
    setenv("ROCM_PATH", BQ_BINARY_DIR "/emulated_rocm", 1);
    setenv("EMULATOR_MODULES", "modules", 1);
    setenv("EMULATED_GFX", target, 1);
    forget_results();
}

static void write_config(const char *workload)
{
    file_write("t.yaml", text_format("device: hip:1\n"
                                     "budget: 1m\n"
                                     "timing: {cache: warm}\n"
                                     "workloads:\n"
                                     "  - {%s}\n",
                                     workload));
}

#define FEW_PLANS                                                                                  \
    "axes: {hip_matrix: {tokens: 16, strips: 1, row_waves: 2, k_groups: 2, records: 1, "           \
    "streaming: 1, "

static void test_config_to_header(void **state)
{
    static const char *const targets[] = { "gfx942", "gfx1151" };
    for (size_t i = 0; i < BQ_COUNT(targets); i++) {
        emulate(targets[i]);
        write_config("format: mxfp4, shapes: [{n: 64, k: 256}], tokens: 2, "
                     "families: [hip_matrix, hip_dequant], " FEW_PLANS "split: [1, 2]}}");
        tune();
        expect_rows("SELECT DISTINCT family, status FROM trials WHERE family <> 'hip_plain' "
                    "ORDER BY 1",
                    "hip_dequant,ok\nhip_matrix,ok");
        /* A table fits only the device that it names. */
        const char *device = text_format("Emulated on a CPU (%s)", targets[i]);
        expect_rows("SELECT DISTINCT device FROM trials", device);
        const char *header = file_read("t_table.h", NULL);
        expect_text(header, text_format("\"%s\"", device));
        expect_text(header, "hip_records.1");
    }
}

static void test_quantized_activations(void **state)
{
    emulate("gfx942");
    write_config("format: fp8_block, quantize_activations: true, scaling: prequantized, "
                 "shapes: [{n: 128, k: 256}], tokens: 6, families: hip_emulated_plain, "
                 "axes: {hip_emulated_plain: {tokens: 16, k_groups: 1, quantizer_runs: 1}}");
    tune();
    expect_rows("SELECT DISTINCT status FROM trials WHERE family = 'hip_emulated_plain'", "ok");
}

static void test_each_barrier_is_missed(void **state)
{
    char *source = file_read(BQ_SOURCE_DIR "/kernels/hip/" TILE, NULL);
    int barriers = 0;
    for (const char *at = source; (at = strstr(at + 1, BARRIER)); barriers++) {
        emulate(barriers % 2 ? "gfx1151" : "gfx942");
        file_write("modules/" TILE,
                   text_format("%.*s%s", (int)(at - source), source, at + strlen(BARRIER)));
        write_config("format: mxfp4, shapes: [{n: 128, k: 384}], tokens: 16, "
                     "families: hip_matrix, " FEW_PLANS "split: 1}}");
        BQTUNE("run", "t.yaml");
        expect_rows("SELECT DISTINCT status FROM trials WHERE family = 'hip_matrix'", "wrong");
    }
    assert_true(barriers >= 3);
}

static void test_unusable_cards(void **state)
{
    static const char *const cases[][2] = {
        { "", "HIP sees no GPU" },
        { "gfx1030", "(gfx1030) is not among the targets" },
        { "gfx1152", "cannot compile for gfx1152" },
        { "gfx1200", "hipRTC 7.0.0 cannot compile for gfx1200" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        emulate(cases[i][0]);
        expect_text(expect_exit(BQTUNE("devices"), 0), cases[i][1]);
    }
}

static void test_rocblas_without_kernels_is_left_alone(void **state)
{
    emulate("gfx1150");
    write_config("format: mxfp4, shapes: [{n: 64, k: 256}], tokens: 2, "
                 "families: [hip_matrix, hip_dequant], " FEW_PLANS "split: 1}}");
    tune();
    expect_rows("SELECT count(*) FROM trials WHERE family = 'hip_dequant' OR status <> 'ok'", "0");
}

/* At three tokens one solution of rocBLAS's does not apply, and at six the other lacks memory. */
static void test_rocblas_refuses_a_solution(void **state)
{
    emulate("gfx942");
    write_config("format: mxfp4, shapes: [{n: 64, k: 256}], tokens: [3, 6], families: hip_dequant");
    tune();
    expect_rows("SELECT json_extract(params, '$.solution'), count(DISTINCT tokens) FROM trials "
                "WHERE family = 'hip_dequant' AND status = 'ok' GROUP BY 1 ORDER BY 1",
                "-71,2\n0,2\n72,2");

    /* Another version keeps the family, and chooses the solution itself. */
    expect_exit(
        RUN("sed", "-Ei",
            "s/\"solution\": [-0-9]+, \"version\": [0-9]+/\"solution\": 72, \"version\": 1/",
            "t_table.json"),
        0);
    const char *rows =
        expect_exit(RUN("env", "EMULATED_NO_SOLUTIONS=1", BQ_PROGRAM, "bench", "t.yaml", "--table",
                        "t_table.json", "--compare", "none", "--format", "json"),
                    0);
    expect_text(rows, "72");
    expect_text(rows, "hip_dequant");
}

static void test_rocm_of_a_wheel(void **state)
{
    static const char *const makers[] = { "pytorch", "amd" };
    for (size_t i = 0; i < BQ_COUNT(makers); i++) {
        emulate("gfx942");
        unsetenv("ROCM_PATH");
        write_config("format: mxfp4, shapes: [{n: 64, k: 256}], tokens: 2, families: hip_dequant");
        const char *loaded =
            expect_exit(RUN(BQ_SOURCE_DIR "/tests/support/hip_emulator/lay_out_wheel",
                            BQ_BINARY_DIR, makers[i]),
                        0);
        expect_exit(RUN("env", text_format("LD_PRELOAD=%s", loaded), BQ_PROGRAM, "run", "t.yaml"),
                    0);
        expect_rows("SELECT DISTINCT status FROM trials WHERE family = 'hip_dequant'", "ok");
    }
}

static void test_rocm_of_other_ages(void **state)
{
    const char *lay_out =
        "rm -rf rocm; mkdir -p rocm/core-7.9/lib rocm/$0; for name; do ln -s " BQ_BINARY_DIR
        "/emulated_rocm/lib/libamdhip64.so.7 rocm/$0/$name; done; "
        "cp -P rocm/$0/libamdhip64.so.? rocm/core-7.9/lib";
    emulate("gfx1103");
    setenv("ROCM_PATH", "rocm", 1);
    expect_exit(RUN("sh", "-c", lay_out, "core-7.12/lib", "libamdhip64.so.7", "libhiprtc.so.7",
                    "libamd_comgr.so.3"),
                0);
    expect_text(expect_exit(BQTUNE("devices", "--format", "csv"), 0), "hip:0,yes");

    expect_exit(
        RUN("sh", "-c", lay_out, "lib", "libamdhip64.so.6", "libhiprtc.so.6", "libamd_comgr.so.2"),
        0);
    write_config(
        "format: mxfp4, shapes: [{n: 64, k: 256}], tokens: 2, families: hip_matrix, " FEW_PLANS
        "split: 1}}");
    expect_exit(RUN("env", "EMULATED_ROCM=60200000", BQ_PROGRAM, "run", "t.yaml"), 0);
    expect_rows("SELECT DISTINCT status FROM trials", "ok");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_config_to_header),
        FOLDER_TEST(test_quantized_activations),
        FOLDER_TEST(test_each_barrier_is_missed),
        FOLDER_TEST(test_unusable_cards),
        FOLDER_TEST(test_rocblas_without_kernels_is_left_alone),
        FOLDER_TEST(test_rocblas_refuses_a_solution),
        FOLDER_TEST(test_rocm_of_a_wheel),
        FOLDER_TEST(test_rocm_of_other_ages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
