/*
 * Compiling with hipRTC. Kernels include the device files that the build embeds in libbq.
 * builtins.cuh takes the place of hipRTC's own header, which would take most of the time.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hip/driver/driver.h"
#include "hip_files.h"

// clang-format off
#define HIPRTC_FUNCTIONS(X) \
    X(hiprtcGetErrorString) X(hiprtcCreateProgram) X(hiprtcDestroyProgram) \
    X(hiprtcCompileProgram) X(hiprtcGetProgramLogSize) X(hiprtcGetProgramLog) \
    X(hiprtcGetCodeSize) X(hiprtcGetCode)
#define COMGR_FUNCTIONS(X) X(amd_comgr_get_isa_count) X(amd_comgr_get_isa_name)
// clang-format on

// clang-format off
static const char *const options[] = {
    "-std=c++17", "-fno-strict-aliasing",
    "-nogpuinc",                               /* or Clang would bring in its own header */
    "-fno-gpu-flush-denormals-to-zero",        /* decoding passes through subnormals */
    "-fno-slp-vectorize",                      /* paired FP32 arithmetic spills on CDNA */
    "-w",                                      /* warnings would push an error out of the message */
    "--hiprtc-no-builtin-header",              /* last, as it came with ROCm 6.3 */
};
// clang-format on

static struct {
    HIPRTC_FUNCTIONS(BQ_FUNCTION_MEMBER)
} hiprtc;
static struct {
    COMGR_FUNCTIONS(BQ_FUNCTION_MEMBER)
} comgr;
static bool usable, too_old_to_omit_header;
static char reason[BQ_REASON_BYTES], version[48], toolchain[320];

static void start(void)
{
    static const char *const hiprtc_names[] = { HIPRTC_FUNCTIONS(BQ_FUNCTION_NAME) NULL };
    static const char *const comgr_names[] = { COMGR_FUNCTIONS(BQ_FUNCTION_NAME) NULL };
    const bq_hip_installation *rocm;
    if (bq_hip_rocm(&rocm) != BQ_OK) {
        snprintf(reason, sizeof reason, "%s", bq_last_error());
        return;
    }
    too_old_to_omit_header = rocm->major == 6 && rocm->minor < 3;
    int hiprtc_number = rocm->major > 6 ? 7 : 6;
    int comgr_number = rocm->major > 6 || rocm->minor > 3 ? 3 : 2;
    usable = bq_hip_open_library("libamd_comgr.so", comgr_number, comgr_names, &comgr, reason) &&
             bq_hip_open_library("libhiprtc.so", hiprtc_number, hiprtc_names, &hiprtc, reason);
    snprintf(version, sizeof version, "hipRTC %d.%d.%d", rocm->major, rocm->minor, rocm->patch);
    int used = snprintf(toolchain, sizeof toolchain, "%s " EMBEDDED_DIGEST, version);
    for (size_t i = 0; i < BQ_COUNT(options) && used < (int)sizeof toolchain; i++)
        used += snprintf(toolchain + used, sizeof toolchain - used, " %s", options[i]);
}

static bool ready(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return usable;
}

const char *bq_hip_compiler_name(void)
{
    ready();
    return version;
}

const char *bq_hip_toolchain(void)
{
    ready();
    return toolchain;
}

/* hipRTC dies of a target that it does not know, so its compiler is asked first. */
bq_status bq_hip_check_compiler(const char *target)
{
    static const char triple[] = "amdgcn-amd-amdhsa--";
    size_t count = 0;
    if (!ready())
        return bq_fail(BQ_ERR_NO_DEVICE, "no hipRTC to compile kernels: %s", reason);
    comgr.amd_comgr_get_isa_count(&count);
    for (size_t i = 0; i < count; i++) {
        const char *name = "";
        comgr.amd_comgr_get_isa_name(i, &name);
        if (strncmp(name, triple, strlen(triple)) == 0 &&
            strcmp(name + strlen(triple), target) == 0)
            return BQ_OK;
    }
    return bq_fail(BQ_ERR_NO_DEVICE, "%s cannot compile for %s; that needs a newer ROCm", version,
                   target);
}

static bq_status fail_with_log(hiprtcProgram program, hiprtcResult result, const char *target)
{
    size_t bytes = 0;
    hiprtc.hiprtcGetProgramLogSize(program, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log)
        hiprtc.hiprtcGetProgramLog(program, log);
    bq_status status = bq_fail(BQ_ERR_COMPILE, "%s for %s: %s", hiprtc.hiprtcGetErrorString(result),
                               target, log ? log : "");
    free(log);
    return status;
}

static bq_status compile_program(hiprtcProgram program, const char *target, bq_binary *binary)
{
    char architecture[48];
    snprintf(architecture, sizeof architecture, "--offload-arch=%s", target);
    const char *all[1 + BQ_COUNT(options)] = { architecture };
    memcpy(all + 1, options, sizeof options);
    hiprtcResult result =
        hiprtc.hiprtcCompileProgram(program, BQ_COUNT(all) - too_old_to_omit_header, all);
    if (result)
        return fail_with_log(program, result, target);
    hiprtc.hiprtcGetCodeSize(program, &binary->count);
    if (!(binary->bytes = malloc(binary->count)))
        return bq_no_memory();
    hiprtc.hiprtcGetCode(program, binary->bytes);
    return BQ_OK;
}

bq_status bq_hip_compile(const bq_caps *caps, const bq_source_text *source, bq_binary *binary)
{
    BQ_TRY(bq_hip_check_compiler(caps->target));
    char *text;
    if (asprintf(&text, "#include \"driver/builtins.cuh\"\n%s", source->text) < 0)
        return bq_no_memory();
    /* Where it cannot be omitted, hipRTC's header is overwritten by a blank one of that name. */
    const char *names[BQ_COUNT(embedded_names) + 1] = { [BQ_COUNT(embedded_names)] =
                                                            "hiprtc_runtime.h" };
    const char *texts[BQ_COUNT(names)] = { [BQ_COUNT(embedded_names)] = "\n" };
    memcpy(names, embedded_names, sizeof embedded_names);
    memcpy(texts, embedded_texts, sizeof embedded_texts);
    hiprtcProgram program;
    hiprtcResult result =
        hiprtc.hiprtcCreateProgram(&program, text, source->entry,
                                   BQ_COUNT(embedded_names) + too_old_to_omit_header, texts, names);
    free(text);
    if (result)
        return bq_fail(BQ_ERR_COMPILE, "%s", hiprtc.hiprtcGetErrorString(result));
    bq_status status = compile_program(program, caps->target, binary);
    hiprtc.hiprtcDestroyProgram(&program);
    return status;
}
