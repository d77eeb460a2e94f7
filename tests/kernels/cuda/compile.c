/*
 * Compiles every CUDA family for each of its targets, with no GPU. A kernel fails if the compiler
 * has anything to say: ptxas reports spills, and wgmma that it had to serialise, only in its log.
 *
 * test_cuda_compile FOLDER TARGET... is for the oldest NVRTC that those targets allow. It takes one
 * kernel of each entry point, and minds only what ptxas says.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bq_plans.h"
#include "cuda/driver/driver.h"

enum { MOST_JOBS = 512, THREADS = 2, FORMATS = 6 };

static const char *const targets[] = { "sm_80", "sm_89", "sm_90", "sm_100", "sm_120" };

static const struct {
    int64_t n, k, tokens;
} cases[] = {
    { 8192, 6144, 1 },  { 4097, 1056, 48 },   { 1536, 7168, 160 },  { 28672, 4096, 512 },
    { 2880, 2880, 16 }, { 8192, 6144, 8192 }, { 28672, 4096, 128 },
};

/* Each form of the matmul kernels, with the widest and the most crowded tiles among them. */
static const struct {
    bq_problem problem;
    int64_t tokens;
} layers[] = {
    { { .op = BQ_OP_MOE,
        .format = BQ_FORMAT_FP8_BLOCK,
        .experts = 128,
        .top_k = 8,
        .hidden = 2048,
        .intermediate = 768,
        .function = BQ_FUNCTION_SILU,
        .gating = BQ_GATING_STACKED },
      8192 },
    { { .op = BQ_OP_MOE,
        .format = BQ_FORMAT_MXFP4,
        .experts = 32,
        .top_k = 4,
        .hidden = 2880,
        .intermediate = 2880,
        .function = BQ_FUNCTION_CLAMPED_SWIGLU,
        .gating = BQ_GATING_INTERLEAVED },
      1024 },
    { { .op = BQ_OP_MOE,
        .format = BQ_FORMAT_MXFP8,
        .activation = BQ_DTYPE_F16,
        .experts = 16,
        .top_k = 2,
        .hidden = 4096,
        .intermediate = 6400,
        .function = BQ_FUNCTION_SILU,
        .gating = BQ_GATING_STACKED },
      8192 },
    { { .op = BQ_OP_GATHER,
        .format = BQ_FORMAT_NVFP4,
        .activation = BQ_DTYPE_F16,
        .experts = 8,
        .n = 4097,
        .k = 1056 },
      8 },
    { { .op = BQ_OP_GROUPED,
        .format = BQ_FORMAT_MXFP8,
        .experts = 8,
        .n = 2000,
        .k = 4096,
        .function = BQ_FUNCTION_GELU,
        .gating = BQ_GATING_STACKED,
        .f32_output = true },
      512 },
    { { .op = BQ_OP_DENSE,
        .format = BQ_FORMAT_FP8_CHANNEL,
        .n = 28672,
        .k = 4096,
        .function = BQ_FUNCTION_GELU_TANH,
        .gating = BQ_GATING_SEPARATE },
      256 },
};

static struct job {
    bq_caps caps;
    bq_source_text source;
} jobs[MOST_JOBS];
static size_t job_count;
static bool oldest;
static atomic_size_t next_job, failures;

/* The first line names the format, and each has its own block-scaled instruction. */
static bool has_same_instructions(const bq_source_text *a, const bq_source_text *b)
{
    return strcmp(a->entry, b->entry) == 0 &&
           (!strstr(a->entry, "scaled") || strncmp(a->text, b->text, strcspn(a->text, "\n")) == 0);
}

static void add_job(const bq_caps *caps, bq_source_text source)
{
    for (size_t i = 0; i < job_count; i++)
        if (jobs[i].caps.arch == caps->arch &&
            (oldest ? has_same_instructions(&jobs[i].source, &source)
                    : strcmp(jobs[i].source.text, source.text) == 0)) {
            free(source.text);
            return;
        }
    if (job_count == MOST_JOBS)
        abort();
    jobs[job_count++] = (struct job){ *caps, source };
}

/* Adds the kernels of the family's favourite plan, if it has one. */
static bool add_favourite(const bq_site *site, int64_t tokens)
{
    bq_candidate *candidates;
    bq_source_text sources[BQ_MAX_SOURCES];
    size_t count;
    if (bq_plan_candidates(site, site->family, tokens, &candidates, &count) != BQ_OK)
        return false;
    size_t kernels = count ? site->family->sources(site, &candidates[0].plan.params, sources) : 0;
    for (size_t i = 0; i < kernels; i++)
        add_job(&site->device->caps, sources[i]);
    free(candidates);
    return count > 0;
}

/* A family's further layouts are sampled on Hopper, in the format that needs most registers. */
static bool add_plan(bq_context *context, const bq_family *family, bq_problem problem,
                     int64_t tokens)
{
    problem.size = sizeof problem;
    bq_site site = { .device = bq_context_device(context), .problem = &problem, .family = family };
    bool planned = false,
         further = site.device->caps.arch == 90 && problem.format == BQ_FORMAT_FP8_BLOCK;
    for (size_t i = 0; family->layouts[i] && (i == 0 || further); i++) {
        site.layout = bq_layout_find(family->layouts[i]);
        planned |= add_favourite(&site, tokens);
    }
    return planned;
}

/* The only target of a family that has instructions of its own, or 0. */
static int own_target(const bq_family *family)
{
    if (strstr(family->name, "experts_rows_plain"))
        return 100;
    return strstr(family->name, "qmma")                                        ? 120
           : strstr(family->name, "tcgen05") || strstr(family->name, "scaled") ? 100
           : strstr(family->name, "wgmma") || strstr(family->name, "fp8") ||
                   strstr(family->name, "w4a8")
               ? 90
               : 0;
}

/* Every format and type on the H100. Each other target takes a different sixth of them. */
static void add_family(bq_context *context, const bq_family *family, size_t target)
{
    const bq_caps *caps = &bq_context_device(context)->caps;
    bool planned = false;
    for (size_t i = 0; i < 3 * FORMATS; i++) {
        size_t which = (i + target) % BQ_COUNT(cases);
        bq_problem problem = { .format = i % FORMATS,
                               .activation = i / FORMATS,
                               .n = cases[which].n,
                               .k = cases[which].k };
        if (caps->arch == 90 || (i + i / FORMATS + target) % 6 == 0)
            planned |= add_plan(context, family, problem, cases[which].tokens);
    }
    bool direct = strstr(family->name, "direct");
    for (size_t i = 0; i < BQ_COUNT(layers); i++)
        if (own_target(family) || i == target % (direct ? 4 : 5))
            planned |= add_plan(context, family, layers[i].problem, direct ? 1 : layers[i].tokens);
    bool expected = strstr(family->name, "grouped")
                        ? caps->arch == 90 || caps->arch == 100
                        : !own_target(family) || own_target(family) == caps->arch;
    if (planned != expected) {
        printf("%s has %s for %s\n", family->name, planned ? "plans" : "no plan", caps->target);
        failures++;
    }
}

/* The widest tiles that a native family proposes. */
static bool add_w4a8(bq_context *context, const bq_family *family)
{
    bq_problem problems[] = { { .n = 4096, .k = 4096 }, layers[0].problem };
    bool planned = false;
    for (bq_problem *problem = problems; problem < problems + BQ_COUNT(problems); problem++) {
        problem->format = BQ_FORMAT_MXFP4;
        problem->quantize_activations = true;
        problem->activation_format =
            own_target(family) == 90 ? BQ_X_FORMAT_FP8_BLOCK : BQ_X_FORMAT_MXFP8;
        planned |= bq_family_is_native(family) && add_plan(context, family, *problem, 8192);
    }
    return planned;
}

/* The first format, from one that differs by target and family, for which there is a plan. */
static void add_quantized(bq_context *context, const bq_family *family, size_t turn)
{
    bool planned = false;
    for (size_t i = turn; i < turn + FORMATS && !planned; i++) {
        bq_problem dense = { .format = i % FORMATS,
                             .n = 4096,
                             .k = 4096,
                             .quantize_activations = true,
                             .scaling = i % 2 ? BQ_SCALING_DYNAMIC : BQ_SCALING_PREQUANTIZED };
        bq_problem moe = layers[0].problem;
        moe.format = dense.format;
        moe.quantize_activations = true;
        planned = add_plan(context, family, dense, own_target(family) == 120 ? 8192 : 512) ||
                  add_plan(context, family, dense, 16) || add_plan(context, family, moe, 512) ||
                  add_plan(context, family, moe, 1);
    }
    planned |= add_w4a8(context, family);
    if (!planned && bq_context_device(context)->caps.arch == bq_max(own_target(family), 90)) {
        printf("%s has no plan for quantized activations\n", family->name);
        failures++;
    }
}

static void add_helpers(const bq_caps *caps, size_t target)
{
    static const char *const files[][2] = { { "convert", "records/convert.cu" },
                                            { "reference", "reference/reference.cu" },
                                            { "compare", "reference/compare.cu" },
                                            { "convert_rows", "rows/convert.cu" } };
    for (size_t format = 0; format < FORMATS; format++)
        for (size_t i = 0; i < BQ_COUNT(files) && (caps->arch == 90 || format == target); i++) {
            char *text = bq_gpu_source(format, i % 3 ? format % 3 : BQ_DTYPE_BF16, files[i][1], "");
            add_job(caps, (bq_source_text){ files[i][0], text });
        }
}

/* The largest tiles of two families that the dense cases do not reach, once for each target. */
static void add_lookups_and_affine(bq_context *context, size_t target)
{
    static const bq_format formats[] = { BQ_FORMAT_AFFINE(3, 32), BQ_FORMAT_FP8_BLOCK,
                                         BQ_FORMAT_NVFP4, BQ_FORMAT_MXFP4, BQ_FORMAT_MXFP8 };
    const bq_caps *caps = &bq_context_device(context)->caps;
    bq_problem problem = BQ_INIT(bq_problem, .op = BQ_OP_EMBEDDING, .format = formats[target],
                                 .activation = target % 3, .n = 4096, .k = 4096);
    bq_site site = { .device = bq_context_device(context),
                     .problem = &problem,
                     .layout = bq_usual_layout(context) };
    bq_source_text source[BQ_MAX_KERNELS];
    bq_family_find("cuda_embedding")->sources(&site, &(bq_params){ { 256 } }, source);
    add_job(caps, source[0]);

    problem.op = target % 2 ? BQ_OP_DENSE : BQ_OP_GATHER;
    problem.format = BQ_FORMAT_AFFINE(2 + target, 64);
    bq_family_find("cuda_affine")
        ->sources(&site, &(bq_params){ { target == 3 ? 1 : 8, 4 } }, source);
    add_job(caps, source[0]);
}

/* The residual and the norms: held and rolling, with factors of either source, and in `finish`. */
static void add_fusions(bq_context *context)
{
    static const struct {
        int arch;
        const char *family;
        int64_t tokens;
        enum { WHOLE, GATED, QUANTIZED } kind;
    } rows[] = {
        { 80, "cuda_mma", 512, WHOLE },      { 90, "cuda_wgmma", 1, WHOLE },
        { 90, "cuda_wgmma", 4096, WHOLE },   { 90, "cuda_wgmma", 32, GATED },
        { 90, "cuda_fp8", 4096, QUANTIZED }, { 90, "cuda_emulated_plain", 1, QUANTIZED },
        { 100, "cuda_tcgen05", 512, WHOLE },
    };
    for (size_t i = 0; i < BQ_COUNT(rows); i++) {
        bq_problem problem = rows[i].kind == GATED ? layers[BQ_COUNT(layers) - 1].problem
                                                   : (bq_problem){ .format = BQ_FORMAT_FP8_BLOCK,
                                                                   .n = 4096,
                                                                   .k = 4096,
                                                                   .residual = true,
                                                                   .starts_norm = true };
        problem.finishes_norm = true;
        problem.quantize_activations = rows[i].kind == QUANTIZED;
        if (bq_context_device(context)->caps.arch == rows[i].arch)
            failures += !add_plan(context, bq_family_find(rows[i].family), problem, rows[i].tokens);
    }
}

/* One engine of each generation on integers, and their packing. */
static void add_integers(bq_context *context)
{
    const bq_caps *caps = &bq_context_device(context)->caps;
    const char *name = caps->arch == 80   ? "cuda_mma"
                       : caps->arch == 90 ? "cuda_wgmma"
                                          : "cuda_tcgen05";
    bq_problem problem = { .format = BQ_FORMAT_UINT4_G32, .n = 8192, .k = 6144 };
    if (caps->arch == 80 || caps->arch == 90 || caps->arch == 100)
        failures += !add_plan(context, bq_family_find(name), problem, 64);
    if (caps->arch == 90)
        add_job(caps,
                (bq_source_text){ "convert", bq_gpu_source(BQ_FORMAT_AFFINE(4, 32), BQ_DTYPE_BF16,
                                                           "records/convert.cu", "") });
}

static void *compile_jobs(void *unused)
{
    for (size_t i; (i = next_job++) < job_count;) {
        bq_binary binary = { 0 };
        char *log;
        bq_status status = bq_cuda_compile_with_log(&jobs[i].caps, &jobs[i].source, &binary, &log);
        if (status != BQ_OK || binary.count == 0 || !log ||
            memmem(binary.bytes, binary.count, "-arch sm_101", 12) || /* which is Thor */
            (oldest ? strstr(log, "ptxas") != NULL : log[0])) {
            printf("%s for %s:\n%.400s\n%s\n", jobs[i].source.entry, jobs[i].caps.target,
                   jobs[i].source.text, log ? log : bq_last_error());
            failures++;
        }
        free(log);
        free(binary.bytes);
    }
    return unused;
}

/* NVRTC 12.8 does not know a B300, which then takes what runs on every sm_10x. */
static void add_b300(void)
{
    bq_caps caps = BQ_INIT(bq_caps);
    bq_context *context;
    if (bq_caps_of_target("sm_103", &caps) != BQ_OK ||
        bq_context_create_offline(&caps, &context) != BQ_OK)
        exit(1);
    add_plan(context, bq_family_find("cuda_tcgen05"), (bq_problem){ .n = 256, .k = 256 }, 16);
    add_quantized(context, bq_family_find("cuda_emulated_mma"), BQ_FORMAT_NVFP4);
    bq_context_destroy(context);
}

int main(int count, char **arguments)
{
    oldest = count > 1;
    if (oldest && access(arguments[1], F_OK) != 0)
        return puts("skipped: ./dev nvrtc installs old versions of NVRTC"), 77;
    if (oldest)
        setenv("BQ_CUDA_PATH", arguments[1], 1);
    for (size_t target = 0; target < BQ_COUNT(targets); target++) {
        bool wanted = !oldest;
        for (int i = 2; i < count; i++)
            wanted |= strcmp(arguments[i], targets[target]) == 0;
        if (!wanted)
            continue;
        bq_caps caps = BQ_INIT(bq_caps);
        bq_context *context;
        if (bq_caps_of_target(targets[target], &caps) != BQ_OK ||
            bq_context_create_offline(&caps, &context) != BQ_OK)
            return printf("%s\n", bq_last_error()), 1;
        const bq_family *family;
        for (size_t i = 0; (family = bq_family_at(i)); i++) {
            unsigned runs = family->runs ? family->runs : BQ_RUNS_PLAIN;
            if (strcmp(family->backend, "cuda") != 0 || !family->sources ||
                strstr(family->name, "affine"))
                continue;
            if ((runs & BQ_RUNS_QUANTIZED_ONLY) == BQ_RUNS_QUANTIZED_ONLY)
                add_quantized(context, family, i + target);
            else if (runs & (BQ_RUNS_PLAIN | BQ_RUNS_GROUPED | BQ_RUNS_MOE))
                add_family(context, family, target);
            for (size_t format = BQ_FORMAT_MXFP8; oldest && format < FORMATS; format++)
                if (strcmp(family->name, "cuda_scaled") == 0)
                    add_quantized(context, family, format);
        }
        add_helpers(&caps, target);
        add_lookups_and_affine(context, target);
        add_integers(context);
        add_fusions(context);
        bq_context_destroy(context);
    }
    if (oldest && strstr(bq_cuda_toolchain(), "NVRTC 12.8"))
        add_b300();
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, compile_jobs, NULL);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%.10s: %zu kernels, %zu failures\n", bq_cuda_toolchain(), job_count, (size_t)failures);
    return failures > 0 || (oldest && !strstr(bq_cuda_toolchain(), "NVRTC 12."));
}
