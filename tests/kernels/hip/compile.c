/*
 * Compiles every HIP family's default plans for six targets with no GPU, and reads the result:
 * test_hip_compile [--all [TARGET]]. Without --all, the targets divide the cases among them.
 *
 * hipRTC is found as libbq finds it, or else where `./dev rocm` puts it. A target that it does not
 * know is compiled by Clang.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bq_plans.h"
#include "hip/driver/driver.h"
#include "tests/support/support.h"

enum { FORMATS = 6, TYPES = 3, MOST_SEEN = 4096 };

typedef struct target {
    const char *name;
    const char *instructions[TYPES]; /* by bq_dtype */
} target;

static target targets[] = {
    { "gfx90a",
      { "v_mfma_f32_16x16x16bf16_1k", "v_mfma_f32_16x16x4f32", "v_mfma_f32_16x16x4f32" } },
    { "gfx942",
      { "v_mfma_f32_16x16x16_bf16", "v_mfma_f32_16x16x16_f16", "v_mfma_f32_16x16x16_bf16" } },
    { "gfx950",
      { "v_mfma_f32_16x16x32_bf16", "v_mfma_f32_16x16x32_f16", "v_mfma_f32_16x16x32_bf16" } },
    { "gfx1100",
      { "v_wmma_f32_16x16x16_bf16", "v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16" } },
    { "gfx1151",
      { "v_wmma_f32_16x16x16_bf16", "v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16" } },
    { "gfx1201",
      { "v_wmma_f32_16x16x16_bf16", "v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16" } },
};

static const struct {
    int64_t n, k, tokens;
} cases[] = {
    { 8192, 6144, 1 },  { 4097, 1056, 48 },   { 1536, 7168, 160 },  { 28672, 4096, 512 },
    { 2880, 2880, 16 }, { 8192, 6144, 8192 }, { 28672, 4096, 128 },
};

static bool all;

typedef struct sweep {
    const target *target;
    size_t turn; /* differs from target to target */
    bq_context *context;
    char *seen[MOST_SEEN];
    size_t seen_count, faults;
} sweep;

/* The disassembly, and then the metadata. */
static const char *listing_of(const bq_caps *caps, const bq_source_text *source)
{
    if (bq_hip_check_compiler(caps->target) != BQ_OK) {
        need_program("clang-22");
        /* ROCm's library would be inlined. Without it, a call would need a stack. */
        file_write("kernel.hip",
                   text_format("#undef erfcf\n#define erfcf __expf\n%s", source->text));
        const char *command =
            "clang-22 -xhip -std=c++17 -O3 -S -o- -nogpuinc -nogpulib "
            "-fno-strict-aliasing -fno-slp-vectorize --offload-device-only --offload-arch=$0 "
            "-include driver/builtins.cuh -I\"$1\"/kernels/{hip,gpu} kernel.hip";
        return expect_exit(RUN("bash", "-c", command, caps->target, BQ_SOURCE_DIR), 0);
    }
    bq_binary binary;
    if (bq_hip_compile(caps, source, &binary) != BQ_OK)
        fail_msg("%s%s", source->text, bq_last_error());
    FILE *file = fopen("kernel.co", "wb");
    assert_true(file && fwrite(binary.bytes, binary.count, 1, file) == 1 && fclose(file) == 0);
    free(binary.bytes);
    return text_format("%s%s", expect_exit(RUN("llvm-objdump-22", "-d", "kernel.co"), 0),
                       expect_exit(RUN("llvm-readelf-22", "--notes", "kernel.co"), 0));
}

static const char *fault_of(const char *listing, const char *instruction, int wave)
{
    if (!strstr(listing, wave == 64 ? ".wavefront_size: 64" : ".wavefront_size: 32"))
        return "has another wave than the host launches";
    if (!strstr(listing, instruction))
        return "lacks its instruction";
    if (!strstr(listing, ".private_segment_fixed_size: 0\n") ||
        !strstr(listing, ".vgpr_spill_count: 0\n"))
        return "spills";
    if (strstr(listing, "_fp8") || strstr(listing, "_bf8"))
        return "has an FP8 instruction, which gfx942 would read as FNUZ";
    return NULL;
}

static void check_kernel(sweep *self, bq_source_text source, bq_dtype activation)
{
    char *text = text_format("%s", source.text);
    free(source.text);
    source.text = text;
    for (size_t i = 0; i < self->seen_count; i++)
        if (strcmp(self->seen[i], text) == 0)
            return;
    assert_true(self->seen_count < MOST_SEEN);
    self->seen[self->seen_count++] = text;

    const bq_caps *caps = &bq_context_device(self->context)->caps;
    const char *listing = listing_of(caps, &source);
    const char *fault = fault_of(
        listing,
        strstr(source.entry, "matrix") ? self->target->instructions[activation] : "s_endpgm",
        bq_hip_generation_of(caps)->wave);
    if (fault)
        print_error("%s%s\n", text, fault);
    self->faults += fault != NULL;
}

static void check_plan(sweep *self, const bq_site *site, const bq_plan *plan)
{
    bq_source_text sources[BQ_MAX_SOURCES];
    bq_site own = *site;
    own.family = plan->family;
    size_t count = plan->family->sources(&own, &plan->params, sources);
    for (size_t i = 0; i < count; i++)
        check_kernel(self, sources[i], site->problem->activation);
}

/* The family's favourite plan, if it has one. With --all, the default plans of every size too. */
static bool check_favourite(sweep *self, const bq_family *family, const bq_problem *problem,
                            int64_t tokens)
{
    bq_site site = { .device = bq_context_device(self->context),
                     .problem = problem,
                     .layout = bq_usual_layout(self->context) };
    bq_candidate *candidates;
    size_t count = 0;
    if (!bq_family_runs(family, problem))
        return false;
    assert_int_equal(bq_plan_candidates(&site, family, tokens, &candidates, &count), BQ_OK);
    bq_plan plan = count ? candidates[0].plan : (bq_plan){ 0 };
    free(candidates);
    if (count)
        check_plan(self, &site, &plan);
    for (int64_t size = 1; all && size <= 16384; size += (size + 1) / 2) {
        assert_int_equal(bq_plan_default(&site, size, &plan), BQ_OK);
        check_plan(self, &site, &plan);
    }
    return count > 0;
}

enum { DENSE, EMBEDDING, AFFINE, EXPERTS, QUANTIZED, KINDS };

static bq_problem problem_of(int kind, size_t pair, size_t size)
{
    bq_problem problem = BQ_INIT(bq_problem, .format = pair % FORMATS, .activation = pair / FORMATS,
                                 .n = cases[size].n, .k = cases[size].k);
    problem.quantize_activations = kind == QUANTIZED;
    if (kind == EMBEDDING)
        problem.op = BQ_OP_EMBEDDING;
    if (kind == AFFINE)
        problem.format = BQ_FORMAT_AFFINE(2 + pair % 5, 32);
    if (kind != EXPERTS)
        return problem;
    problem.op = BQ_OP_GROUPED + pair % 3;
    problem.experts = 32;
    problem.function = BQ_FUNCTION_SILU + pair % 6;
    problem.gating = size % 4;
    if (problem.function == BQ_FUNCTION_CLAMPED_SWIGLU)
        problem.gating = BQ_GATING_INTERLEAVED;
    problem.n += problem.n % 2;
    if (problem.op == BQ_OP_MOE) {
        problem.top_k = 4;
        problem.hidden = problem.k;
        problem.intermediate = problem.n / 64 * 32;
        problem.n = problem.k = 0;
    }
    return problem;
}

/* Of the pairs of format and type, hip_matrix takes three on each target, and the others one. */
static void check_family(sweep *self, const bq_family *family, int kind, size_t *planned)
{
    size_t wanted = all ? FORMATS * TYPES : strstr(family->name, "matrix") && !kind ? TYPES : 1;
    for (size_t i = 0; i < FORMATS * TYPES && wanted; i++) {
        size_t turn = i + self->turn + kind, size = turn % BQ_COUNT(cases);
        size_t pair = turn % TYPES * FORMATS + (turn + i) % FORMATS;
        bq_problem problem = problem_of(kind, all ? i : pair, size);
        bool found = check_favourite(self, family, &problem, cases[size].tokens);
        wanted -= found;
        *planned += found;
    }
}

/* The largest tiles of routed F32 are the first to spill, so no sample leaves them out. */
static void check_routed_floats(sweep *self)
{
    bq_problem problem = BQ_INIT(bq_problem, .op = BQ_OP_GROUPED, .format = BQ_FORMAT_NVFP4,
                                 .activation = BQ_DTYPE_F32, .n = 8192, .k = 6144, .experts = 32);
    assert_true(check_favourite(self, bq_family_find("hip_experts_matrix"), &problem, 8192));
}

/* The kernel for a norm's factors, and the epilogue that has them, a residual and the next norm. */
static void check_fusion(sweep *self)
{
    bq_problem problem = BQ_INIT(bq_problem, .n = 4096, .k = 4096, .residual = true,
                                 .starts_norm = true, .finishes_norm = true);
    assert_true(check_favourite(self, bq_family_find("hip_matrix"), &problem, 1));
}

static void check_integers(sweep *self)
{
    bq_problem problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_INT4_G32 + 5 * self->turn % 16,
                                 .n = 8192, .k = 6144);
    if (all || self->turn % 2)
        assert_true(check_favourite(self, bq_family_find("hip_matrix"), &problem, 16));
}

static void check_helpers(sweep *self)
{
    static const char *const files[][2] = { { "convert", "records/convert.cu" },
                                            { "reference", "reference/reference.cu" },
                                            { "compare", "reference/compare.cu" } };
    for (size_t format = 0; format < FORMATS; format++) {
        for (size_t i = 0; i < BQ_COUNT(files) && (all || format == self->turn); i++) {
            bq_dtype type = i ? format % TYPES : BQ_DTYPE_BF16;
            char *text = bq_gpu_source(format, type, files[i][1], "");
            check_kernel(self, (bq_source_text){ files[i][0], text }, type);
        }
    }
}

static void test_target(void **state)
{
    static sweep self;
    self = (sweep){ .target = *state, .turn = (const target *)*state - targets };
    bq_caps caps = BQ_INIT(bq_caps);
    need_program("llvm-objdump-22");
    assert_int_equal(bq_caps_of_target(self.target->name, &caps), BQ_OK);
    assert_int_equal(bq_context_create_offline(&caps, &self.context), BQ_OK);
    const bq_family *family;
    for (size_t i = 0; (family = bq_family_at(i)); i++) {
        size_t planned = 0;
        if (strcmp(family->backend, "hip") != 0 || !family->sources)
            continue;
        for (int kind = 0; kind < KINDS; kind++)
            check_family(&self, family, kind, &planned);
        if (!planned)
            fail_msg("%s has no plan", family->name);
    }
    check_routed_floats(&self);
    check_helpers(&self);
    check_integers(&self);
    if (self.turn % 3 == 1 || all) /* once for each width of wave */
        check_fusion(&self);
    bq_context_destroy(self.context);
    print_message("%zu kernels, by %s\n", self.seen_count,
                  bq_hip_check_compiler(caps.target) == BQ_OK ? bq_hip_compiler_name() : "Clang");
    assert_int_equal(self.faults, 0);
}

/* Real hipRTC dies of a target that it does not know. */
static void test_unknown_target(void **state)
{
    bq_caps caps = BQ_INIT(bq_caps, .target = "gfx9999");
    bq_binary binary;
    assert_int_equal(bq_hip_compile(&caps, &(bq_source_text){ "none", "" }, &binary),
                     BQ_ERR_NO_DEVICE);
    expect_text(bq_last_error(), "cannot compile for gfx9999");
}

/* Without --all, as far as each gets in two seconds. */
static void test_configs(void **state)
{
    static const char *const names[] = { "mi300x", "gfx1151" };
    for (size_t i = 0; i < BQ_COUNT(names); i++) {
        const char *said =
            expect_exit(BQTUNE("run", text_format(BQ_SOURCE_DIR "/configs/%s.yaml", names[i]),
                               "--compile-only", "--budget", all ? "1h" : "2s"),
                        0);
        expect_text(said, "Compiled ");
        print_message("%s", said);
    }
}

int main(int count, char **arguments)
{
    all = count > 1 && strcmp(arguments[1], "--all") == 0;
    setenv("ROCM_PATH", BQ_BINARY_DIR "/rocm", 0);
    if (bq_hip_check_compiler("gfx90a") != BQ_OK) {
        printf("skipped: ./dev rocm installs hipRTC: %s\n", bq_last_error());
        return 77;
    }
    if (count > 2)
        cmocka_set_test_filter(arguments[2]);
    struct CMUnitTest tests[2 + BQ_COUNT(targets)] = { cmocka_unit_test(test_unknown_target),
                                                       FOLDER_TEST(test_configs) };
    for (size_t i = 0; i < BQ_COUNT(targets); i++)
        tests[2 + i] = (struct CMUnitTest){ targets[i].name, test_target, folder_enter,
                                            folder_leave, &targets[i] };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
