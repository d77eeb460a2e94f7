/*
 * A mock of NVRTC. It builds a kernel as a shared library in EMULATOR_MODULES, and the binary
 * that it returns is that library's path. Headers come from the source tree.
 *
 * A kernel that includes a file of Blackwell's goes to the real NVRTC, and the path is then of its
 * PTX. With EMULATED_PTX=1, every kernel does. Its headers in EMULATOR_MODULES replace the tree's.
 */
#include <glob.h>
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
    bool interpreted;
};

nvrtcResult nvrtcVersion(int *major, int *minor)
{
    int version = emulator_setting("EMULATED_NVRTC", 1399);
    *major = version / 100, *minor = version % 100;
    return NVRTC_SUCCESS;
}

static const int known_archs[] = { 80, 86, 89, 90, 100, 120, 103, 121 };

/* The last two came with 12.9. */
static size_t known_count(void)
{
    return sizeof known_archs / sizeof *known_archs -
           (emulator_setting("EMULATED_NVRTC", 1399) < 1209 ? 2 : 0);
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count)
{
    *count = (int)known_count();
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *archs)
{
    memcpy(archs, known_archs, known_count() * sizeof *archs);
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result)
{
    return "the compiler failed";
}

/* Whether the text names a file in a folder of these kernels, as "FOLDER/. */
static bool is_for_blackwell(const char *text)
{
    glob_t folders = { 0 };
    bool found = false;
    glob(KERNELS_DIR "/cuda/{sm100,sm120}/*", GLOB_BRACE | GLOB_ONLYDIR, NULL, &folders);
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        char start[NAME_MAX + 3];
        snprintf(start, sizeof start, "\"%s/", strrchr(folders.gl_pathv[i], '/') + 1);
        found |= strstr(text, start) != NULL;
    }
    globfree(&folders);
    return found;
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
    made->interpreted = emulator_setting("EMULATED_PTX", 0) || is_for_blackwell(text);
    snprintf(made->library, sizeof made->library, "%s.%s", made->source,
             made->interpreted ? "ptx" : "so");
    if (made->interpreted)
        dprintf(file, "%s", text);
    else
        dprintf(file, "#include \"builtins.h\"\n%s\nEXPORT_KERNEL(%s);\n", text, entry);
    return close(file) == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_PROGRAM_CREATION_FAILURE;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program)
{
    free(*program);
    return NVRTC_SUCCESS;
}

static nvrtcResult run(char *const *command, char *const *environment)
{
    pid_t child = 0;
    int status = 1;
    if (posix_spawnp(&child, command[0], NULL, NULL, command, environment) == 0)
        waitpid(child, &status, 0);
    return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

/* The first option is the architecture. With no environment, the compiler finds no mock. */
static nvrtcResult compile_to_ptx(nvrtcProgram program, int count, const char *const *options)
{
    enum { FIXED = 13, MOST_OPTIONS = 16 };
    char arch[32];
    snprintf(arch, sizeof arch, "-arch=compute_%s", options[0] + strlen("-arch=sm_"));
    // clang-format off
    char *command[FIXED + MOST_OPTIONS] = {
        // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): a folder and a name are joined
        PTX_COMPILER, program->source, program->library, arch, "-I", getenv("EMULATOR_MODULES"),
        "-I" KERNELS_DIR "/gpu", "-I" KERNELS_DIR "/cuda", "-I" KERNELS_DIR "/cuda/sm80", "-I" KERNELS_DIR "/cuda/sm90",
        "-I" KERNELS_DIR "/cuda/sm100", "-I" KERNELS_DIR "/cuda/sm120", "-I" KERNELS_DIR "/include",
    };
    // clang-format on
    if (count > MOST_OPTIONS)
        return NVRTC_ERROR_INVALID_OPTION;
    memcpy(command + FIXED, options + 1, (count - 1) * sizeof *options);
    return run(command, (char *[]){ "CUDA_CACHE_DISABLE=1", NULL });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options)
{
    if (program->interpreted)
        return compile_to_ptx(program, count, options);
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
    return run(command, environ);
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
