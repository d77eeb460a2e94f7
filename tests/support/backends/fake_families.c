/* The fake device's layouts and families. All compute the same way; only their times differ. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/backends/fake.h"
#include "tests/support/backends/fake_device.h"
#include "tests/support/backends/faults.h"

enum {
    INLINE,
    DEQUANT,
    PLAIN,
    RESIDENT,
    BATCHED,
    NATIVE,
    EMULATED,
    FIRST_FAULTY,
    FAMILY_COUNT = FIRST_FAULTY + FAULT_COUNT
};

static bq_family families[FAMILY_COUNT];

static size_t packed_bytes(const bq_problem *problem)
{
    return (size_t)(problem->n * problem->k) * sizeof(float);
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
    return bq_dequantize(tensor, 0, tensor->n, packed);
}

static bool is_quantized(const bq_caps *caps, const bq_problem *problem)
{
    return problem->quantize_activations;
}

#define FLOATS .backend = "fake", .bytes = packed_bytes, .survey = survey, .pack = pack

static const bq_layout layouts[] = {
    { "fake_rows.1", FLOATS },
    { "fake_resident.1", FLOATS },
    { "fake_codes.1", FLOATS, .preferred = is_quantized },
    { "fake_both.1", FLOATS },
};

static void multiply_row(const bq_problem *problem, const bq_call *call, const float *x, char *y)
{
    size_t size = bq_dtype_bytes(problem->activation);
    const float *weights = call->weights;
    for (int64_t row = 0; row < problem->n; row++) {
        float sum = 0;
        if (call->bias)
            bq_to_floats(problem->activation, (const char *)call->bias + row * size, &sum, 1);
        for (int64_t column = 0; column < problem->k; column++)
            sum += x[column] * weights[row * problem->k + column];
        bq_from_floats(problem->activation, &sum, y + row * size, 1);
    }
}

/* Where the rows of x repeat, as the worker's do, so do those of y. */
static bq_status multiply(const bq_instance *instance, const bq_call *call)
{
    const bq_problem *problem = instance->site.problem;
    size_t size = bq_dtype_bytes(problem->activation);
    char swapped[FAKE_TEXT_BYTES];
    bool quantizes = problem->quantize_activations !=
                     !strcmp(fake_text("swapped", "", swapped), instance->site.family->name);
    bq_activations all = bq_call_activations(problem, call);
    float *floats = malloc((size_t)problem->k * sizeof *floats);
    if (!floats)
        return BQ_ERR_MEMORY;
    for (int64_t token = 0, period = 0; token < call->tokens; token++) {
        const char *x = (const char *)call->x + token * call->x_stride * size;
        char *y = (char *)call->y + token * call->y_stride * size;
        if (!period && memcmp(x, call->x, problem->k * size) == 0)
            period = token;
        if (period && memcmp(x, x - period * call->x_stride * size, problem->k * size) == 0) {
            memcpy(y, y - period * call->y_stride * size, problem->n * size);
        } else {
            bq_activations row = bq_activations_rows(&all, token, 1);
            if (!quantizes || bq_activations_decode(&row, floats) != BQ_OK)
                bq_to_floats(problem->activation, x, floats, (size_t)problem->k);
            multiply_row(problem, call, floats, y);
        }
    }
    free(floats);
    if (instance->site.family == &families[INLINE] &&
        instance->params.values[FAKE_TILE] == fake_number("stray", 0))
        *(char *)call->y ^= 1;
    return BQ_OK;
}

static bq_status multiply_by_experts(const bq_instance *instance, const bq_call *call)
{
    const bq_problem *problem = instance->site.problem;
    size_t size = bq_dtype_bytes(problem->activation);
    for (int64_t token = 0; token < call->tokens; token++) {
        int64_t id = call->ids[token];
        bq_call row = *call;
        row.tokens = 1;
        row.x = (const char *)call->x + token * call->x_stride * size;
        row.y = (char *)call->y + token * call->y_stride * size;
        row.bias = call->bias ? (const char *)call->bias + id * problem->n * size : NULL;
        row.weights =
            (const char *)call->weights + bq_part_offset(instance->site.layout, problem, id, 0);
        BQ_TRY(multiply(instance, &row));
    }
    return BQ_OK;
}

static bq_status multiply_badly(const bq_instance *instance, const bq_call *call)
{
    return fault_run((fault)instance->params.values[0], instance, call, multiply);
}

static bool is_tied(void)
{
    return fake_number("tie", 0) != 0;
}

static const char *never(const bq_site *site, const bq_params *params)
{
    return NULL;
}

static const char *unless_planted(const bq_site *site, const bq_params *params)
{
    char list[FAKE_TEXT_BYTES];
    fake_text("faults", "", list);
    char *rest = NULL;
    for (char *name = strtok_r(list, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        if (strcmp(name, fault_names[params->values[0]]) == 0)
            return NULL;
    return "BQ_FAKE does not ask for this fault";
}

static const char *unless_native(const bq_site *site, const bq_params *params)
{
    return fake_number("native", 0) ? NULL : "BQ_FAKE does not ask for quantized activations";
}

static const char *declines_bias(const bq_instance *instance, const bq_call *call)
{
    return call->bias && fake_number("native", 0) ? "it takes no bias" : NULL;
}

static double estimate_native(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return fake_number("native", 0) * fake_native_us(3, tokens) * (1 + 1e-3 * params->values[0]);
}

static double estimate_emulated(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return FAKE_FAULTY_US;
}

static double estimate_inline(const bq_site *site, const bq_params *params, int64_t tokens)
{
    const int32_t *values = params->values;
    return fake_inline_us(values[FAKE_TILE], 2, 3, tokens) *
           (1 + 1e-3 * (values[FAKE_SPLIT] + values[FAKE_STAGES]));
}

static double estimate_dequant(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return fake_dequant_us(1, tokens) * (1 + 1e-3 * params->values[0]);
}

static double estimate_plain(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return fake_plain_us(tokens);
}

static double estimate_faulty(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return 1.7 * estimate_inline(site, &(bq_params){ { 128 } }, tokens);
}

static double time_us(const bq_instance *instance, int64_t tokens)
{
    const int32_t *values = instance->params.values;
    switch (instance->site.family - families) {
    case INLINE:
        return fake_inline_us(values[FAKE_TILE], values[FAKE_SPLIT], values[FAKE_STAGES], tokens);
    case DEQUANT:
        return fake_dequant_us(values[0], tokens);
    case PLAIN:
        return fake_plain_us(tokens);
    case RESIDENT:
        return fake_resident_us(tokens);
    case NATIVE:
        return fake_native_us(values[0], tokens);
    default:
        return FAKE_FAULTY_US;
    }
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    bool faulty = instance->site.family - families >= FIRST_FAULTY;
    return fake_launch(instance, call, faulty ? multiply_badly : multiply,
                       is_tied() ? FAKE_TIE_US : time_us(instance, call->tokens));
}

static bq_status launch_batched(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    fake_log("call %p %p\n", call->weights, (const void *)call->ids);
    return fake_launch(instance, call, multiply_by_experts, instance->params.values[0]);
}

static bq_status load(bq_instance *instance)
{
    static int bound;
    const bq_family *family = instance->site.family;
    const bq_problem *problem = instance->site.problem;
    char text[BQ_JSON_BYTES];
    bq_plan_to_json(&(bq_plan){ family, instance->params }, text);
    fake_log("bind %d %d %s %s %s %lld %lld\n", *(const int *)instance->site.device->state,
             (int)getpid(), family->name, text, bq_format_name((int)problem->format),
             (long long)problem->n, (long long)problem->k);
    fake_wait("bind_ms");
    if (++bound == fake_number("lose_after", 0))
        close(creat(fake_text("lost", "", text), 0600));
    return BQ_OK;
}

/* The split is left to the launch, so three plans share each kernel. */
static size_t inline_sources(const bq_site *site, const bq_params *params,
                             bq_source_text sources[BQ_MAX_KERNELS])
{
    char text[64];
    snprintf(text, sizeof text, "tile=%d stages=%d", params->values[FAKE_TILE],
             params->values[FAKE_STAGES]);
    sources[0] = (bq_source_text){ "matmul", strdup(text) };
    return 1;
}

static size_t faulty_sources(const bq_site *site, const bq_params *params,
                             bq_source_text sources[BQ_MAX_KERNELS])
{
    sources[0] = (bq_source_text){ "matmul", strdup(fault_names[params->values[0]]) };
    return 1;
}

static bool order(const bq_site *site, const bq_params *params, char name[BQ_ORDER_BYTES])
{
    if (site->family == &families[INLINE])
        snprintf(name, BQ_ORDER_BYTES, "split %d", params->values[FAKE_SPLIT]);
    else
        snprintf(name, BQ_ORDER_BYTES, "%s", site->family->name);
    return true;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return packed_bytes(instance->site.problem) / 2;
}

static const char *library(void)
{
    static _Thread_local char version[FAKE_TEXT_BYTES];
    return strcmp(fake_text("library", "fakeblas-1", version), "missing") == 0 ? NULL : version;
}

static char inline_code[FAKE_TEXT_BYTES];
static const bq_axis inline_axes[] = { BQ_AXIS("tile", 8, 16, 32, 64, 128),
                                       BQ_AXIS("split", 1, 2, 4), BQ_AXIS("stages", 2, 3, 4) };
static const bq_axis dequant_axes[] = { BQ_AXIS("algorithm", 0, 1, 2) };
static const bq_axis batched_axes[] = { BQ_AXIS("us", 10, 300) };
static const bq_axis native_axes[] = { BQ_AXIS("stages", 2, 3, 4) };
static const char *const rows_and_both[] = { "fake_rows.1", "fake_both.1", NULL };
static const char *const codes_and_both[] = { "fake_codes.1", "fake_both.1", NULL };
static const char *const resident_only[] = { "fake_resident.1", NULL };

static bq_family families[FAMILY_COUNT] = {
    [INLINE] = { .name = "fake_inline",
                 .axes = inline_axes,
                 .axis_count = BQ_COUNT(inline_axes),
                 .code = inline_code,
                 .estimate_us = estimate_inline,
                 .declines = declines_bias,
                 .sources = inline_sources,
                 .needs_table = true },
    [DEQUANT] = { .name = "fake_dequant",
                  .strategy = BQ_STRATEGY_DEQUANT,
                  .axes = dequant_axes,
                  .axis_count = BQ_COUNT(dequant_axes),
                  .estimate_us = estimate_dequant,
                  .library = library,
                  .workspace_bytes = workspace_bytes },
    [PLAIN] = { .name = "fake_plain", .last_resort = true, .estimate_us = estimate_plain },
    [RESIDENT] = { .name = "fake_resident",
                   .strategy = BQ_STRATEGY_RESIDENT,
                   .layouts = resident_only,
                   .estimate_us = estimate_plain },
    [BATCHED] = { .name = "fake_batched",
                  .axes = batched_axes,
                  .axis_count = BQ_COUNT(batched_axes),
                  .estimate_us = estimate_plain,
                  .launch = launch_batched,
                  .runs = BQ_RUNS_BATCHED },
    [NATIVE] = { .name = "fake_native",
                 .layouts = codes_and_both,
                 .axes = native_axes,
                 .axis_count = BQ_COUNT(native_axes),
                 .why_not = unless_native,
                 .estimate_us = estimate_native,
                 .last_resort = true,
                 .runs = BQ_RUNS_PLAIN | BQ_RUNS_QUANTIZED_ONLY },
    [EMULATED] = { .name = "fake_emulated",
                   .why_not = unless_native,
                   .estimate_us = estimate_emulated,
                   .runs = BQ_RUNS_PLAIN | BQ_RUNS_EMULATED },
};

static const bq_family *listed[FAMILY_COUNT + 1];

__attribute__((constructor)) static void complete_families(void)
{
    fake_text("code", "1", inline_code);
    bq_family faulty = { .why_not = unless_planted,
                         .estimate_us = estimate_faulty,
                         .sources = faulty_sources,
                         .workspace_bytes = workspace_bytes };
    fault_families("fake", &faulty, families + FIRST_FAULTY);
    for (int i = 0; i < FAMILY_COUNT; i++) {
        bq_family *family = &families[i];
        family->backend = "fake";
        family->layouts = family->layouts ? family->layouts : rows_and_both;
        family->load = i == BATCHED ? NULL : load;
        family->code = family->code ? family->code : "1";
        family->why_not = family->why_not ? family->why_not : never;
        family->launch = family->launch ? family->launch : launch;
        family->order = family->library ? NULL : order;
        listed[i] = family;
    }
}

BQ_API const bq_plugin bq_plugin_entry;
const bq_plugin bq_plugin_entry = {
    .version = BQ_PLUGIN_VERSION,
    .families = listed,
    .layouts =
        (const bq_layout *const[]){ &layouts[0], &layouts[1], &layouts[2], &layouts[3], NULL },
    .drivers = (const bq_driver *const[]){ &fake_driver, NULL },
};
