/* From a plan to its matmuls and kernels. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/experts/experts.h"

enum { MOST_PICKS_IN_FLIGHT = 8, MOST_KERNELS = 12 };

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
                   .f32_output = whole->op == BQ_OP_MOE ? whole->activation == BQ_DTYPE_F16
                                                        : whole->f32_output);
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
    for (int i = 0; i < 2; i++) {
        chain->quantizers[i] =
            bq_cuda_quantizer_of(whole, codes ? BQ_CUDA_WRITES_CODES : BQ_CUDA_WRITES_VALUES, runs);
        if (chain->matmuls[i].reads_floats)
            chain->quantizers[i].decoded = BQ_DTYPE_F32;
        chain->matmuls[i].problem.quantize_activations = codes;
        chain->matmuls[i].problem.scaling = codes ? BQ_SCALING_PREQUANTIZED : 0;
    }
    const bq_instance *first = &chain->matmuls[BQ_FIRST].instance;
    chain->requantizes = chain->matmul_count > 1 && chain->middle == whole->activation &&
                         chain->engine->requantizes &&
                         chain->engine->requantizes(&first->site, &first->params);
    chain->quantizers[BQ_DOWN].input = chain->middle;
    chain->quantizers[BQ_DOWN].scaling = BQ_SCALING_DYNAMIC;
}

void bq_chain_make(bq_recipe recipe, const bq_site *site, const bq_params *params, bq_chain *chain)
{
    const bq_problem *whole = site->problem;
    bq_problem first = first_problem(whole);
    bool f16 = whole->activation == BQ_DTYPE_F16;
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
        .middle = f16 ? BQ_DTYPE_F32 : whole->activation,
        .results = f16 || whole->f32_output ? BQ_DTYPE_F32 : whole->activation,
    };
    chain->aligns = recipe.engine->family->staging_bytes && !chain->sorts && !chain->quantizes;
    chain->matmuls[BQ_FIRST].problem =
        chain->finishes ? bare_problem(&first, first.n, first.k, true) : first;
    chain->matmuls[BQ_DOWN].problem =
        bare_problem(&first, whole->hidden, whole->intermediate, f16 || whole->f32_output);
    for (bq_matmul *each = chain->matmuls; each < chain->matmuls + 2; each++) {
        each->reads_floats = f16 && !recipe.engine->step_of_codes &&
                             (chain->quantizes || each == &chain->matmuls[BQ_DOWN]);
        each->narrows = each->reads_floats && bq_floats_narrows(recipe.engine->family);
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

/* A chain's kernels, and where it keeps each once that is loaded. */
typedef struct listing {
    size_t count;
    void **places[MOST_KERNELS];
    bq_source_text sources[MOST_KERNELS];
} listing;

static void list(listing *all, void **place, bq_source_text source)
{
    assert(all->count < MOST_KERNELS);
    all->places[all->count] = place;
    all->sources[all->count++] = source;
}

/* For a kernel that applies the function. In moe its results may be quantized next. */
static bq_source_text rounding_if_due(const bq_site *site, const bq_chain *chain,
                                      bq_source_text source)
{
    bool due =
        chain->quantizes && chain->matmul_count > 1 && chain->middle != site->problem->activation;
    return due ? bq_cuda_source_after("#define ROUNDED_FLOATS", source) : source;
}

static void list_matmul(const bq_site *site, bq_chain *chain, bq_matmul *matmul, listing *all)
{
    const bq_family *engine = chain->engine->family;
    bq_instance *instance = &matmul->instance;
    bq_source_text own[BQ_MAX_KERNELS];
    if (engine->sources(&instance->site, &instance->params, own) > 1)
        free(own[1].text);
    if (chain->matmul_count > 1 || chain->finishes)
        own[0] = bq_cuda_source_after("#define ALIGNED_Y 1", own[0]);
    if (matmul->reads_floats)
        own[0] = bq_floats_matmul_source(engine, own[0]);
    list(all, &instance->kernels[0],
         matmul->problem.function ? rounding_if_due(site, chain, own[0]) : own[0]);
}

static void list_floats(const bq_site *site, bq_chain *chain, bq_matmul *matmul, listing *all)
{
    for (int i = 0; matmul->narrows && i < BQ_FLOATS_KERNELS; i++) {
        bq_source_text source = bq_floats_source(&matmul->instance.site, i);
        list(all, &matmul->floats_kernels[i],
             matmul->problem.function ? rounding_if_due(site, chain, source) : source);
    }
}

/* Those that depend on the plan come first, since only BQ_MAX_KERNELS are compiled side by side. */
static void list_kernels(const bq_site *site, bq_chain *chain, listing *all)
{
    const bq_problem *whole = site->problem;
    all->count = 0;
    for (int i = 0; i < chain->matmul_count; i++)
        list_matmul(site, chain, &chain->matmuls[i], all);
    for (int i = 0; chain->quantizes && i < chain->matmul_count; i++)
        list(all, &chain->quantizer_kernels[i], bq_cuda_quantizer_source(&chain->quantizers[i]));
    if (chain->aligns)
        list(all, &chain->aligner, bq_cuda_align_source());
    if (!chain->direct)
        list(all, &chain->router,
             chain->sorts ? helper(site, "sort", "experts/sort.cu", 0, false, "")
                          : helper(site, "group", "experts/group.cu", 0, false, ""));
    if (chain->finishes)
        list(all, &chain->finisher,
             rounding_if_due(site, chain,
                             helper(site, "finish", "experts/finish.cu", whole->function,
                                    first_problem(whole).f32_output, "")));
    if (chain->decodes)
        list(all, &chain->decoder,
             (bq_source_text){ "decode", bq_cuda_source(whole->format, whole->activation,
                                                        "experts/decode.cu", "") });
    if (whole->op == BQ_OP_MOE)
        list(all, &chain->combiner, combiner(site, whole->top_k, whole->f32_output));
    for (int i = 0; i < chain->matmul_count; i++)
        list_floats(site, chain, &chain->matmuls[i], all);
    if (chain->quantizes && whole->op == BQ_OP_MOE)
        list(all, &chain->revealer, combiner(site, 1, false));
}

size_t bq_chain_sources(bq_recipe recipe, const bq_site *site, const bq_params *params,
                        bq_source_text sources[BQ_MAX_KERNELS])
{
    bq_chain chain;
    listing all;
    bq_chain_make(recipe, site, params, &chain);
    list_kernels(site, &chain, &all);
    while (all.count > BQ_MAX_KERNELS)
        free(all.sources[--all.count].text);
    memcpy(sources, all.sources, all.count * sizeof *sources);
    return all.count;
}

static bq_status take_kernels(const bq_instance *instance, bq_chain *chain)
{
    listing all;
    list_kernels(&instance->site, chain, &all);
    bq_status status = BQ_OK;
    for (size_t i = 0; i < all.count; i++) {
        const bq_source_text *source = &all.sources[i];
        if (i < BQ_MAX_KERNELS)
            *all.places[i] = instance->kernels[i];
        else if (status == BQ_OK)
            status = source->text ? bq_device_kernel(instance->site.device, source->entry,
                                                     source->text, all.places[i])
                                  : bq_fail(BQ_ERR_MEMORY, "out of memory");
        free(source->text);
    }
    return status;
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
    bq_status status = take_kernels(instance, chain);
    for (int i = 0; status == BQ_OK && recipe.engine->family->load && i < chain->matmul_count; i++)
        status = recipe.engine->family->load(&chain->matmuls[i].instance);
    if (status != BQ_OK)
        bq_chain_unload(instance);
    return status;
}
