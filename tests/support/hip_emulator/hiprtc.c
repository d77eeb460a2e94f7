/*
 * The mocks of hipRTC and comgr. A kernel becomes a shared library in EMULATOR_MODULES, and its
 * code is that library's path.
 */
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "amd.h"
#include "hip/driver/types.h"

#include "hip/driver/api.h"

#define TRIPLE "amdgcn-amd-amdhsa--"

enum { FAILED = 6 };

static const char *const targets[] = { TRIPLE "gfx90a",  TRIPLE "gfx942",  TRIPLE "gfx950",
                                       TRIPLE "gfx1100", TRIPLE "gfx1103", TRIPLE "gfx1150",
                                       TRIPLE "gfx1151", TRIPLE "gfx1201" };

struct _hiprtcProgram {
    char source[PATH_MAX], library[PATH_MAX + 4];
};

static bool is_old(void)
{
    return emulator_setting("EMULATED_ROCM", 70000000) < 60300000;
}

amd_comgr_status_t amd_comgr_get_isa_count(size_t *count)
{
    *count = sizeof targets / sizeof *targets;
    return 0;
}

amd_comgr_status_t amd_comgr_get_isa_name(size_t index, const char **name)
{
    *name = targets[index];
    return 0;
}

const char *hiprtcGetErrorString(hiprtcResult result)
{
    return "the host's compiler failed";
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *text, const char *name,
                                 int header_count, bq_hip_texts headers, bq_hip_texts names)
{
    bool overwritten = strcmp(names[header_count - 1], "hiprtc_runtime.h") == 0;
    emulator_require(overwritten == is_old(), "only an old hipRTC has its header overwritten");
    hiprtcProgram made = *program = malloc(sizeof *made);
    if (!made)
        return FAILED;
    snprintf(made->source, sizeof made->source, "%s/%s-XXXXXX", getenv("EMULATOR_MODULES"), name);
    int file = mkstemp(made->source);
    snprintf(made->library, sizeof made->library, "%s.so", made->source);
    dprintf(file, "%s\nEXPORT_KERNEL(%s);\n", text, name);
    return close(file) == 0 ? 0 : FAILED;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program)
{
    free(*program);
    return 0;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, bq_hip_texts options)
{
    bool omitted = strcmp(options[count - 1], "--hiprtc-no-builtin-header") == 0;
    emulator_require(omitted != is_old(), "only a new hipRTC is told to omit its header");
    char *command[] = { COMPILER,        (char *)options[0] + strlen("--offload-arch="),
                        program->source, program->library,
                        RUNTIME_FILE,    NULL };
    pid_t child = 0;
    int status = 1;
    if (posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0)
        waitpid(child, &status, 0);
    return status == 0 ? 0 : FAILED;
}

/* The compiler has already written its log to standard error. */
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *bytes)
{
    *bytes = 0;
    return 0;
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log)
{
    return 0;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *bytes)
{
    *bytes = strlen(program->library) + 1;
    return 0;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code)
{
    memcpy(code, program->library, strlen(program->library) + 1);
    return 0;
}
