/* The gradients' kernels compile for each target with nothing in the log, where spills would be. */
#include <stdio.h>
#include <stdlib.h>

#include "bq_plans.h"
#include "cuda/driver/driver.h"

static const struct {
    const char *target;
    bq_params tile;
    bool f32_output;
} cases[] = {
    { "sm_80", { { 128, 256, 3 } }, false }, { "sm_89", { { 32, 64, 2 } }, true },
    { "sm_90", { { 128, 128, 3 } }, false }, { "sm_100", { { 128, 256, 4 } }, true },
    { "sm_120", { { 64, 128, 3 } }, false },
};

static bool compiles_quietly(const bq_caps *caps, const bq_source_text *source)
{
    bq_binary binary = { 0 };
    char *log = NULL;
    bool quiet = bq_cuda_compile_with_log(caps, source, &binary, &log) == BQ_OK && log && !log[0];
    if (!quiet)
        printf("%s for %s:\n%s\n", source->entry, caps->target, log ? log : bq_last_error());
    free(log);
    free(binary.bytes);
    return quiet;
}

int main(void)
{
    int failures = 0;
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_caps caps = BQ_INIT(bq_caps);
        bq_problem problem =
            BQ_INIT(bq_problem, .op = BQ_OP_WEIGHT_GRADIENT, .f32_output = cases[i].f32_output);
        bq_source_text sources[BQ_MAX_KERNELS];
        failures += bq_caps_of_target(cases[i].target, &caps) != BQ_OK;
        size_t count = bq_family_find("cuda_gradient")
                           ->sources(&(bq_site){ .problem = &problem }, &cases[i].tile, sources);
        for (size_t j = 0; j < count; j++) {
            failures += !compiles_quietly(&caps, &sources[j]);
            free(sources[j].text);
        }
    }
    return failures != 0;
}
