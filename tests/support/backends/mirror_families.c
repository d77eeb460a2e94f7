/* The CUDA families as the simulated H100 has them, and their true times. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/backends/mirror.h"

enum { WGMMA, MMA, PLAIN, DEQUANT, FAMILY_COUNT };

/* Deviations of the cost model's errors, as logarithms. Together they come to about 7%. */
static const double FAMILY_ERROR = 0.04, AXIS_ERROR = 0.015, KERNEL_ERROR = 0.03,
                    PLAN_ERROR = 0.007;

static const bq_family *originals[FAMILY_COUNT];
static bq_family families[FAMILY_COUNT];
static bq_device card = { .offline = true, .caps.size = sizeof(bq_caps) };

/* A site as the original family sees it, on the full-sized problem. */
typedef struct original {
    bq_problem problem;
    bq_site site;
} original;

static const bq_family *reflect(const bq_site *site, original *real)
{
    *real = (original){ *site->problem,
                        { .device = &card,
                          .problem = &real->problem,
                          .family = originals[site->family - families],
                          .constants = site->constants } };
    real->problem.n *= MIRROR_SCALE;
    real->problem.k *= MIRROR_SCALE;
    return real->site.family;
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    original real;
    return reflect(site, &real)->estimate_us(&real.site, params, tokens);
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    original real;
    return site->family == &families[DEQUANT] ? NULL
                                              : reflect(site, &real)->why_not(&real.site, params);
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text texts[BQ_MAX_KERNELS])
{
    original real;
    return reflect(site, &real)->sources(&real.site, params, texts);
}

static void propose(const bq_site *site, bq_proposals *proposals)
{
    original real;
    reflect(site, &real)->propose(&real.site, proposals);
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash + value + 1) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ (hash >> 31)) * 0xbf58476d1ce4e5b9U;
    return hash ^ (hash >> 29);
}

/* Uniform, with a deviation of 1. */
static double draw(uint64_t key)
{
    return sqrt(12) * (ldexp((double)(mix(key, 0) >> 11), -53) - 0.5);
}

/* Partly fixed, partly the shape's own, and partly a wave along the octaves of tokens. */
static double error_of(uint64_t key, const bq_problem *problem, int64_t tokens)
{
    uint64_t here = mix(mix(key, (uint64_t)problem->n), (uint64_t)problem->k);
    double wave = sqrt(2) * sin(log2((double)tokens) + 2 * draw(mix(here, 1)));
    return (draw(key) + draw(here) + wave) / sqrt(3);
}

static uint64_t kernel_of(const bq_site *site, const bq_params *params)
{
    bq_source_text texts[BQ_MAX_KERNELS];
    size_t count = sources(site, params, texts);
    uint64_t key = 0;
    for (const char *letter = texts[0].text; letter && *letter; letter++)
        key = 31 * key + (unsigned char)*letter;
    for (size_t i = 0; i < count; i++)
        free(texts[i].text);
    return key;
}

double mirror_true_us(const bq_problem *problem, const bq_plan *plan, int64_t tokens)
{
    bq_site site = { .problem = problem, .family = plan->family };
    uint64_t which = (uint64_t)(plan->family - families);
    double error = FAMILY_ERROR * error_of(which, problem, tokens) +
                   KERNEL_ERROR * error_of(kernel_of(&site, &plan->params), problem, tokens);
    uint64_t whole = which;
    for (size_t axis = 0; axis < plan->family->axis_count; axis++) {
        uint64_t value = mix(mix(which, axis), (uint64_t)plan->params.values[axis]);
        error += AXIS_ERROR * error_of(value, problem, tokens);
        whole = mix(whole, value);
    }
    error += PLAN_ERROR * error_of(whole, problem, tokens);
    return estimate_us(&site, &plan->params, tokens) * exp(error);
}

/* A batch repeats one call, whose time is worked out once. */
static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    static uint64_t last_key;
    static double last_us;
    const bq_problem *problem = instance->site.problem;
    uint64_t key = mix(mix(mix(problem->format, problem->n), problem->k), call->tokens);
    key = mix(key, (uintptr_t)instance->site.family);
    for (size_t axis = 0; axis < BQ_MAX_AXES; axis++)
        key = mix(key, (uint64_t)instance->params.values[axis]);
    bq_plan plan = { instance->site.family, instance->params };
    if (key != last_key)
        last_us = mirror_true_us(problem, &plan, call->tokens);
    last_key = key;
    mirror_launch(last_us, call->tokens);
    return BQ_OK;
}

static size_t packed_bytes(const bq_problem *problem)
{
    return bq_codes_bytes(problem->format, problem->n, problem->k);
}

static bq_status survey(const bq_site *site, const bq_tensor *tensor, bq_survey *found,
                        bq_stream stream)
{
    *found = (bq_survey){ 0 };
    return bq_tensor_check(tensor);
}

static bq_status pack(const bq_site *site, const bq_tensor *tensor, const bq_survey *found,
                      void *packed, bq_stream stream)
{
    memcpy(packed, tensor->codes, packed_bytes(site->problem));
    return BQ_OK;
}

static const bq_layout layout = { .name = "mirror_codes.1",
                                  .backend = "mirror",
                                  .bytes = packed_bytes,
                                  .survey = survey,
                                  .pack = pack };

/* With no vendor library to ask, the dequant family gets eight algorithms of its own. */
__attribute__((constructor)) static void copy_families(void)
{
    static const struct {
        const char *name, *original;
        void (*propose)(const bq_site *site, bq_proposals *proposals);
    } copies[FAMILY_COUNT] = {
        [WGMMA] = { "mirror_wgmma", "cuda_wgmma", propose },
        [MMA] = { "mirror_mma", "cuda_mma", propose },
        [PLAIN] = { "mirror_plain", "cuda_plain", NULL },
        [DEQUANT] = { "mirror_dequant", "cuda_dequant", NULL },
    };
    static const char *const layouts[] = { "mirror_codes.1", NULL };
    static const int32_t numbers[] = { 0, 1, 2, 3, 4, 5, 6, 7 };
    static const bq_axis algorithm = { "algorithm", numbers, BQ_COUNT(numbers) };
    bq_caps_of_target("sm_90", &card.caps);
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        const bq_family *real = originals[i] = bq_family_find(copies[i].original);
        families[i] = (bq_family){ .name = copies[i].name,
                                   .backend = "mirror",
                                   .strategy = real->strategy,
                                   .layouts = layouts,
                                   .axes = i == DEQUANT ? &algorithm : real->axes,
                                   .axis_count = i == DEQUANT ? 1 : real->axis_count,
                                   .code = "1",
                                   .costs = real->costs,
                                   .last_resort = real->last_resort,
                                   .why_not = why_not,
                                   .estimate_us = estimate_us,
                                   .launch = launch,
                                   .propose = copies[i].propose,
                                   .sources = sources };
    }
}

const bq_plugin bq_plugin_entry = {
    .version = BQ_PLUGIN_VERSION,
    .families = (const bq_family *const[]){ &families[WGMMA], &families[MMA], &families[PLAIN],
                                            &families[DEQUANT], NULL },
    .layouts = (const bq_layout *const[]){ &layout, NULL },
    .drivers = (const bq_driver *const[]){ &mirror_driver, NULL },
};
