/*
 * A mock of NVRTC. It builds a kernel as a shared library in EMULATOR_MODULES, and the binary
 * that it returns is that library's path. Headers come from the source tree.
 */
#include <limits.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "emulator.h"

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier)
    char source[PATH_MAX], library[PATH_MAX + 4];
};

nvrtcResult nvrtcVersion(int *major, int *minor)
{
    int version = emulator_setting("EMULATED_NVRTC", 1399);
    *major = version / 100, *minor = version % 100;
    return NVRTC_SUCCESS;
}

static const int known_archs[] = { 80, 86, 89, 90, 100, 120 };

nvrtcResult nvrtcGetNumSupportedArchs(int *count)
{
    *count = sizeof known_archs / sizeof *known_archs;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *archs)
{
    memcpy(archs, known_archs, sizeof known_archs);
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result)
{
    return "the host's compiler failed";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *text, const char *entry,
                               int header_count, const char *const *headers,
                               const char *const *names)
{
    nvrtcProgram made = *program = malloc(sizeof *made);
    if (!made)
        return NVRTC_ERROR_OUT_OF_MEMORY;
    snprintf(made->source, sizeof made->source, "%s/%s-XXXXXX", getenv("EMULATOR_MODULES"), entry);
    int file = mkstemp(made->source);
    snprintf(made->library, sizeof made->library, "%s.so", made->source);
    dprintf(file, "#include \"builtins.h\"\n%s\nEXPORT_KERNEL(%s);\n", text, entry);
    return close(file) == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_PROGRAM_CREATION_FAILURE;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program)
{
    free(*program);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options)
{
    char arch[32];
    snprintf(arch, sizeof arch, "-D__CUDA_ARCH__=%ld0",
             strtol(options[0] + strlen("-arch=sm_"), NULL, 10));
    // clang-format off
    char *command[] = {
        "c++", "-std=c++17", "-O1", "-w", "-fPIC", "-shared", "-fno-strict-aliasing", "-fwrapv",
        "-fno-exceptions", "-fvisibility=hidden", "-Wno-psabi", "-nostdlib", arch,
        // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): a folder and a name are joined
        "-I", EMULATOR_DIR "/device", "-I", EMULATOR_DIR,
        "-I", KERNELS_DIR "/gpu", "-I", KERNELS_DIR "/cuda", "-I", KERNELS_DIR "/cuda/sm80",
        "-I", KERNELS_DIR "/cuda/sm90", "-I", KERNELS_DIR "/include",
        "-x", "c++", program->source, "-o", program->library, "-x", "none", DRIVER_FILE, "-lm", NULL,
    };
    // clang-format on
    pid_t child = 0;
    int status = 1;
    if (posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0)
        waitpid(child, &status, 0);
    return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

/* The compiler has already written its log to standard error. */
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes)
{
    *bytes = 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log)
{
    log[0] = 0;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes)
{
    *bytes = strlen(program->library) + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *binary)
{
    memcpy(binary, program->library, strlen(program->library) + 1);
    return NVRTC_SUCCESS;
}
