/* From a plan to its matmuls and kernels. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/experts/experts.h"

enum { MOST_PICKS_IN_FLIGHT = 8 };

static const char DOWN[] = "down_";

static const char *bare_name(const bq_axis *axis)
{
    return axis->name + (strncmp(axis->name, DOWN, strlen(DOWN)) ? 0 : strlen(DOWN));
}

int bq_chain_axis_matmul(bq_recipe recipe, size_t axis)
{
    const bq_axis *axes = recipe.family->axes;
    if (bare_name(&axes[axis]) != axes[axis].name)
        return BQ_DOWN;
    for (size_t later = axis + 1; later < recipe.family->axis_count; later++)
        if (strcmp(bare_name(&axes[later]), axes[axis].name) == 0)
            return BQ_FIRST;
    return -1;
}

size_t bq_chain_engine_axis(bq_recipe recipe, size_t axis)
{
    const char *name = bare_name(&recipe.family->axes[axis]);
    size_t place = 0;
    while (strcmp(recipe.engine->family->axes[place].name, name) != 0)
        place++;
    return place;
}

int32_t *bq_chain_value(const bq_engine *engine, bq_params *params, const char *axis)
{
    for (size_t i = 0; i < engine->family->axis_count; i++)
        if (strcmp(engine->family->axes[i].name, axis) == 0)
            return &params->values[i];
    return NULL;
}

/* The axes of down come last, and so replace the first matmul's. */
static void divide_params(bq_recipe recipe, const bq_params *params, bq_chain *chain)
{
    const bq_family *engine = recipe.engine->family;
    int32_t *first = chain->matmuls[BQ_FIRST].instance.params.values;
    int32_t *down = chain->matmuls[BQ_DOWN].instance.params.values;
    for (size_t i = 0; i < engine->axis_count; i++)
        first[i] = down[i] = engine->axes[i].values[0];
    for (size_t i = 0; i < recipe.family->axis_count; i++) {
        size_t place = bq_chain_engine_axis(recipe, i);
        down[place] = params->values[i];
        if (bare_name(&recipe.family->axes[i]) == recipe.family->axes[i].name)
            first[place] = params->values[i];
    }
}

static bq_problem first_problem(const bq_problem *whole)
{
    bq_geometry sizes = bq_problem_geometry(whole);
    bool scatters = whole->op == BQ_OP_BATCHED || whole->op == BQ_OP_GATHER;
    return BQ_INIT(bq_problem, .op = scatters ? BQ_OP_BATCHED : BQ_OP_GROUPED,
                   .format = whole->format, .activation = whole->activation, .n = sizes.width,
                   .k = sizes.inputs, .experts = sizes.experts, .function = whole->function,
                   .gating = whole->gating,
                   .f32_output = whole->f32_output && whole->op != BQ_OP_MOE);
}

/* A matmul with no function. */
static bq_problem bare_problem(const bq_problem *like, int64_t n, int64_t k, bool f32_output)
{
    return BQ_INIT(bq_problem, .op = BQ_OP_GROUPED, .format = like->format,
                   .activation = like->activation, .n = n, .k = k, .experts = like->experts,
                   .f32_output = f32_output);
}

/* Of the first matmul's plan, or `otherwise` if its engine has no such axis. */
static int32_t first_value(bq_chain *chain, const char *axis, int32_t otherwise)
{
    const int32_t *value =
        bq_chain_value(chain->engine, &chain->matmuls[BQ_FIRST].instance.params, axis);
    return value ? *value : otherwise;
}

static void choose_quantizers(const bq_problem *whole, bq_chain *chain)
{
    bool codes = chain->engine->step_of_codes;
    int32_t runs = first_value(chain, "quantizer_runs", 2);
    chain->widens = !codes && whole->activation == BQ_DTYPE_F16;
    for (int i = 0; i < 2; i++) {
        chain->quantizers[i] =
            bq_cuda_quantizer_of(whole, codes ? BQ_CUDA_WRITES_CODES : BQ_CUDA_WRITES_VALUES, runs);
        if (chain->widens)
            chain->quantizers[i].decoded = BQ_DTYPE_F32;
        chain->matmuls[i].problem.quantize_activations = codes;
        chain->matmuls[i].problem.scaling = codes ? BQ_SCALING_PREQUANTIZED : 0;
    }
    const bq_instance *first = &chain->matmuls[BQ_FIRST].instance;
    chain->requantizes = chain->matmul_count > 1 && chain->engine->requantizes &&
                         chain->engine->requantizes(&first->site, &first->params);
    chain->quantizers[BQ_DOWN].scaling = BQ_SCALING_DYNAMIC;
}

void bq_chain_make(bq_recipe recipe, const bq_site *site, const bq_params *params, bq_chain *chain)
{
    const bq_problem *whole = site->problem;
    bq_problem first = first_problem(whole);
    *chain = (bq_chain){
        .engine = recipe.engine,
        .matmul_count = whole->op == BQ_OP_MOE ? 2 : 1,
        .tile_tokens = params->values[0],
        .width_step = (recipe.engine->width_step ? recipe.engine->width_step
                                                 : bq_cuda_width_step)(params->values[0]),
        .quantizes = whole->quantize_activations,
        .direct = recipe.direct,
        .sorts = !recipe.direct && whole->op != BQ_OP_DENSE && whole->op != BQ_OP_GROUPED,
        .finishes = !bq_cuda_can_fuse(&first),
        .decodes = recipe.family->strategy == BQ_STRATEGY_DEQUANT,
    };
    chain->matmuls[BQ_FIRST].problem =
        chain->finishes ? bare_problem(&first, first.n, first.k, true) : first;
    chain->matmuls[BQ_DOWN].problem =
        bare_problem(&first, whole->hidden, whole->intermediate, whole->f32_output);
    for (bq_matmul *each = chain->matmuls; each < chain->matmuls + 2; each++) {
        if (chain->direct)
            each->problem.op = BQ_OP_GATHER;
        each->instance.site =
            (bq_site){ .device = site->device,
                       .problem = &each->problem,
                       .layout = chain->decodes ? &bq_cuda_operands : site->layout };
    }
    divide_params(recipe, params, chain);
    chain->band = first_value(chain, "band", 1);
    if (chain->quantizes)
        choose_quantizers(whole, chain);
}

const char *bq_chain_why_not(bq_recipe recipe, const bq_site *site, const bq_params *params)
{
    bq_chain chain;
    bq_chain_make(recipe, site, params, &chain);
    if (site->problem->op == BQ_OP_DENSE && !chain.finishes)
        return "the dense families fuse this epilogue";
    if (chain.widens && !recipe.family->last_resort)
        return "f16 lacks the range for quantized values";
    if (chain.direct && chain.finishes)
        return "the stacked gate ends inside a record";
    for (size_t i = 0; chain.matmul_count == 1 && i < recipe.family->axis_count; i++)
        if (bq_chain_axis_matmul(recipe, i) == BQ_DOWN &&
            params->values[i] != recipe.family->axes[i].values[0])
            return "only moe has a second matmul";
    const char *reason = NULL;
    for (int i = 0; !reason && i < chain.matmul_count; i++) {
        const bq_instance *matmul = &chain.matmuls[i].instance;
        reason = recipe.engine->family->why_not(&matmul->site, &matmul->params);
    }
    return reason;
}

/* Such kernels never see the weights, so one format's source serves all. */
static bq_source_text helper(const bq_site *site, const char *entry, const char *file,
                             bq_function function, bool f32_output, const char *definitions)
{
    bq_problem form = BQ_INIT(bq_problem, .activation = site->problem->activation,
                              .function = function, .f32_output = f32_output);
    return (bq_source_text){ entry, bq_cuda_form_source(&(bq_site){ .problem = &form }, file,
                                                        definitions) };
}

static bq_source_text combiner(const bq_site *site, int64_t picks, bool f32_output)
{
    char definitions[32];
    snprintf(definitions, sizeof definitions, "constexpr int BATCH = %d;\n",
             (int)bq_least(picks, MOST_PICKS_IN_FLIGHT));
    return helper(site, "combine", "experts/combine.cu", 0, f32_output, definitions);
}

/* bq_chain_load takes them in this order. */
size_t bq_chain_sources(bq_recipe recipe, const bq_site *site, const bq_params *params,
                        bq_source_text sources[BQ_MAX_KERNELS])
{
    const bq_problem *whole = site->problem;
    bq_chain chain;
    bq_chain_make(recipe, site, params, &chain);
    size_t count = 0;
    for (int i = 0; i < chain.matmul_count; i++) {
        const bq_instance *matmul = &chain.matmuls[i].instance;
        bq_source_text own[BQ_MAX_KERNELS];
        recipe.engine->family->sources(&matmul->site, &matmul->params, own);
        sources[count++] = chain.widens ? bq_plain_reading_floats(own[0]) : own[0];
    }
    if (!chain.direct)
        sources[count++] = chain.sorts ? helper(site, "sort", "experts/sort.cu", 0, false, "")
                                       : helper(site, "group", "experts/group.cu", 0, false, "");
    if (chain.finishes)
        sources[count++] = helper(site, "finish", "experts/finish.cu", whole->function,
                                  first_problem(whole).f32_output, "");
    if (chain.decodes)
        sources[count++] =
            (bq_source_text){ "decode", bq_cuda_source(whole->format, whole->activation,
                                                       "experts/decode.cu", "") };
    if (whole->op == BQ_OP_MOE)
        sources[count++] = combiner(site, whole->top_k, whole->f32_output);
    for (int i = 0; chain.quantizes && i < chain.matmul_count; i++)
        sources[count++] = bq_cuda_quantizer_source(&chain.quantizers[i]);
    if (chain.quantizes && whole->op == BQ_OP_MOE)
        sources[count++] = combiner(site, 1, false);
    return count;
}

void bq_chain_unload(bq_instance *instance)
{
    bq_chain *chain = instance->state;
    for (int i = 0; i < chain->matmul_count; i++)
        if (chain->matmuls[i].instance.state)
            chain->engine->family->unload(&chain->matmuls[i].instance);
    free(chain);
}

bq_status bq_chain_load(bq_recipe recipe, bq_instance *instance)
{
    bq_chain *chain = instance->state = malloc(sizeof *chain);
    if (!chain)
        return bq_fail(BQ_ERR_MEMORY, "out of memory");
    bq_chain_make(recipe, &instance->site, &instance->params, chain);
    void **kernel = instance->kernels;
    bq_status status = BQ_OK;
    for (int i = 0; status == BQ_OK && i < chain->matmul_count; i++) {
        chain->matmuls[i].instance.kernels[0] = *kernel++;
        if (recipe.engine->family->load)
            status = recipe.engine->family->load(&chain->matmuls[i].instance);
    }
    chain->router = chain->direct ? NULL : *kernel++;
    chain->finisher = chain->finishes ? *kernel++ : NULL;
    chain->decoder = chain->decodes ? *kernel++ : NULL;
    chain->combiner = chain->matmul_count > 1 ? *kernel++ : NULL;
    for (int i = 0; chain->quantizes && i < chain->matmul_count; i++)
        chain->quantizer_kernels[i] = *kernel++;
    chain->revealer = chain->quantizes && chain->matmul_count > 1 ? *kernel : NULL;
    if (status != BQ_OK)
        bq_chain_unload(instance);
    return status;
}
