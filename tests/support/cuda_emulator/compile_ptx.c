/*
 * compile_ptx SOURCE OUTPUT OPTION...: makes PTX with the real NVRTC and its toolkit's headers.
 * That needs a process of its own, where it meets neither its mock nor the driver's.
 */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

static int write_text(nvrtcProgram program, nvrtcResult (*measure)(nvrtcProgram, size_t *),
                      nvrtcResult (*get)(nvrtcProgram, char *), FILE *to)
{
    size_t bytes = 0;
    char *text = measure(program, &bytes) ? NULL : malloc(bytes);
    int failed = !text || !to || get(program, text) || fputs(text, to) < 0 || fclose(to);
    free(text);
    return failed;
}

int main(int count, char **arguments)
{
    FILE *source = count > 3 ? fopen(arguments[1], "r") : NULL;
    char *text = NULL;
    nvrtcProgram program;
    if (!source || getdelim(&text, &(size_t){ 0 }, 0, source) < 0 ||
        nvrtcCreateProgram(&program, text, arguments[1], 0, NULL, NULL)) {
        fputs("usage: compile_ptx SOURCE OUTPUT OPTION...\n", stderr);
        return 2;
    }
    free(text);
    fclose(source);
    const char *output = arguments[2];
    arguments[2] = "-I" CUDA_INCLUDE_DIR;
    if (nvrtcCompileProgram(program, count - 2, (const char *const *)arguments + 2) == 0)
        return write_text(program, nvrtcGetPTXSize, nvrtcGetPTX, fopen(output, "w"));
    write_text(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog, stderr);
    return 1;
}
