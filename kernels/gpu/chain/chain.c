/* From a problem and a plan to its matmuls, and its list of steps. */
#include "gpu/chain/chain.h"

#include <assert.h>
#include <string.h>

/* Rows are padded to whole records. */
static bq_buffer buffer_of(bq_slot slot, int64_t columns, bq_dtype type)
{
    return (bq_buffer){ slot, .pitch = bq_round_up(columns, 64) * (int64_t)bq_dtype_bytes(type) };
}

const bq_engine *bq_chain_engine(const bq_site *site)
{
    const bq_recipe *recipe = (const bq_recipe *)site->family;
    const bq_engine *const *engine = recipe->engines;
    while (recipe->derivation == BQ_DERIVE_DECODED && engine[1] &&
           !((*engine)->reads_decoded && bq_engine_runs_on(*engine, &site->device->caps)))
        engine++;
    return *engine;
}

int32_t *bq_engine_value(const bq_engine *engine, bq_params *params, const char *axis)
{
    for (size_t i = 0; i < engine->axes.count; i++)
        if (strcmp(engine->axes.items[i].name, axis) == 0)
            return &params->values[i];
    return NULL;
}

int32_t *bq_recipe_value(const bq_recipe *recipe, size_t axis, const bq_engine *engine,
                         bq_params *params)
{
    bool down = axis >= recipe->shared_axes + recipe->each_axes;
    return bq_engine_value(engine, params,
                           recipe->family.axes[axis - down * recipe->each_axes].name);
}

/* Returns the quantizer's value. The axes of down come last, and so replace the first matmul's. */
static int32_t divide_params(const bq_recipe *recipe, const bq_params *params, bq_chain *chain)
{
    const bq_axes *axes = &chain->engine->axes;
    bq_params *first = &chain->stages[BQ_FIRST].plan.params;
    bq_params *down = &chain->stages[BQ_DOWN].plan.params;
    int32_t runs = recipe->derivation == BQ_DERIVE_DIRECT ? 1 : 2;
    if (recipe->derivation < BQ_DERIVE_EXPERTS) {
        memcpy(first->values, params->values, axes->count * sizeof *params->values);
        return recipe->shared_axes > axes->count ? params->values[axes->count] : runs;
    }
    for (size_t i = 0; i < axes->count; i++)
        down->values[i] = axes->items[i].count ? axes->items[i].values[0] : 0;
    for (size_t i = 0; i < recipe->family.axis_count; i++) {
        int32_t *value = bq_recipe_value(recipe, i, chain->engine, down);
        *(value ? value : &runs) = params->values[i];
        if (i + 1 == recipe->shared_axes + recipe->each_axes)
            *first = *down;
    }
    const int32_t *band = bq_engine_value(chain->engine, first, "band");
    chain->band = band ? *band : 1;
    chain->tile_tokens = params->values[0];
    chain->width_step = (chain->engine->width_step ? chain->engine->width_step
                                                   : bq_gpu_width_step)(params->values[0]);
    return runs;
}

static bq_row_form row_form(const bq_recipe *recipe, const bq_chain *chain)
{
    if (recipe->derivation < BQ_DERIVE_EXPERTS)
        return BQ_ROWS_DENSE;
    if (recipe->derivation == BQ_DERIVE_DIRECT)
        return BQ_ROWS_DIRECT;
    return chain->sorts && chain->stage_count == 1 ? BQ_ROWS_SCATTERED : BQ_ROWS_LISTED;
}

/* F16 lacks the range for what passes between kernels, so that is floats. */
static bq_dtype passing_type(const bq_problem *problem)
{
    return problem->activation == BQ_DTYPE_F16 ? BQ_DTYPE_F32 : problem->activation;
}

/* `passed` says that x comes from the matmul before. */
static bq_x_form x_form(const bq_chain *chain, bool passed)
{
    unsigned takes = chain->engine->takes;
    if (takes & 1U << BQ_X_CODES)
        return BQ_X_CODES;
    if (chain->problem->activation != BQ_DTYPE_F16 ||
        !(passed || chain->problem->quantize_activations))
        return BQ_X_VALUES;
    return takes & 1U << BQ_X_FLOATS ? BQ_X_FLOATS : BQ_X_SCALED;
}

/* Whether the engine itself can do all that follows the first matmul's sums. */
static bool has_epilogue(const bq_engine *engine, const bq_matmul *matmul)
{
    bool ends = matmul->residual || matmul->starts_norm;
    if ((ends && (!engine->ends_blocks || matmul->x == BQ_X_SCALED)) ||
        (matmul->finishes_norm && !engine->finishes_norms))
        return false;
    return engine->epilogues ? matmul->rows == BQ_ROWS_DENSE || bq_matmul_can_fuse(matmul)
                             : !matmul->function && !matmul->f32_output;
}

static void describe_matmuls(const bq_site *site, bq_chain *chain)
{
    const bq_recipe *recipe = (const bq_recipe *)site->family;
    const bq_problem *problem = chain->problem;
    bool two = chain->stage_count == 2, widens = passing_type(problem) != problem->activation;
    bq_matmul *first = &chain->stages[BQ_FIRST].plan.matmul;
    bq_matmul *down = &chain->stages[BQ_DOWN].plan.matmul;
    *first = (bq_matmul){ site->device,
                          problem->format,
                          problem->activation,
                          chain->sizes.experts,
                          chain->sizes.width,
                          chain->sizes.inputs,
                          row_form(recipe, chain),
                          x_form(chain, false),
                          bq_activation_format(problem),
                          .decoded = recipe->derivation == BQ_DERIVE_DECODED,
                          .row_records = bq_gpu_has_row_records(site->layout),
                          .aligned_y = two,
                          .constants = site->constants };
    first->dependent_launch = first->rows == BQ_ROWS_DENSE && site->dependent_launch;
    first->batch_invariant = problem->batch_invariant;
    first->parts =
        problem->batch_invariant && first->rows != BQ_ROWS_DENSE; /* tiles abound there */
    *down = chain->first = *first;
    down->n = problem->hidden;
    down->k = problem->intermediate;
    down->x = x_form(chain, true);
    down->f32_output = widens || problem->f32_output;

    chain->first.function = problem->function;
    chain->first.gating = problem->gating;
    chain->first.f32_output = two ? widens : problem->f32_output;
    chain->first.rounds_floats = two && widens && problem->quantize_activations;
    chain->first.residual = problem->residual;
    chain->first.starts_norm = problem->starts_norm;
    chain->first.finishes_norm = problem->finishes_norm;
    chain->finishes = !has_epilogue(chain->engine, &chain->first);
    if (!chain->finishes) {
        *first = chain->first;
        first->sums_squares =
            first->finishes_norm && chain->engine->sums_squares &&
            chain->engine->sums_squares(first, &chain->stages[BQ_FIRST].plan.params);
    } else {
        first->f32_output = first->aligned_y = true;
        first->rows = first->rows == BQ_ROWS_SCATTERED ? BQ_ROWS_LISTED : first->rows;
    }
}

static void add(bq_chain *chain, const bq_step_kind *kind, int stage)
{
    assert(chain->step_count < BQ_MOST_STEPS);
    chain->steps[chain->step_count++] = (bq_step){ kind, stage, { NULL } };
}

static void choose_quantizer(bq_chain *chain, int index, int32_t runs)
{
    const bq_problem *problem = chain->problem;
    bq_stage *stage = &chain->stages[index];
    const bq_matmul *matmul = &stage->plan.matmul;
    bool codes = matmul->x == BQ_X_CODES, down = index == BQ_DOWN;
    enum bq_gpu_quantizer_output order = chain->engine->codes_by_steps ? BQ_GPU_WRITES_BY_STEPS
                                         : matmul->row_records         ? BQ_GPU_WRITES_FOR_RECORDS
                                                                       : BQ_GPU_WRITES_CODES;
    stage->quantizer = bq_gpu_quantizer_of(problem, codes ? order : BQ_GPU_WRITES_VALUES, runs);
    stage->quantized =
        buffer_of(down ? BQ_SLOT_QUANTIZED_MIDDLE : BQ_SLOT_X, matmul->k, passing_type(problem));
    if (codes) {
        stage->quantized.pitch = bq_round_up(matmul->k, 128);
        stage->quantized.scales = down ? BQ_SLOT_MIDDLE_SCALES : BQ_SLOT_X_SCALES;
    } else {
        stage->quantizer.decoded = passing_type(problem);
    }
    if (down) {
        stage->quantizer.input = passing_type(problem);
        stage->quantizer.scaling = BQ_SCALING_DYNAMIC;
    }
}

static bool quantizes_itself(const bq_chain *chain, const bq_stage *stage)
{
    const bq_matmul_plan *plan = &stage->plan;
    return plan->matmul.x == BQ_X_VALUES && stage->quantizer.scaling != BQ_SCALING_PREQUANTIZED &&
           !chain->problem->activation_format && chain->engine->quantizes &&
           chain->engine->quantizes(&plan->matmul, &plan->params);
}

static void add_stage(bq_chain *chain, int index, int32_t runs, bq_buffer y)
{
    bq_stage *stage = &chain->stages[index];
    bq_matmul *matmul = &stage->plan.matmul;
    stage->y = y;
    if (chain->problem->quantize_activations) {
        choose_quantizer(chain, index, runs);
        matmul->quantizes = quantizes_itself(chain, stage);
        matmul->scaling = stage->quantizer.scaling;
        if (!matmul->quantizes && (index == BQ_FIRST || !chain->requantizes))
            add(chain, &bq_quantize_step, index);
    }
    if (matmul->x == BQ_X_SCALED)
        add(chain, &bq_narrow_step, index);
    if (matmul->decoded)
        add(chain, &bq_decode_step, index);
    add(chain, &bq_multiply_step, index);
    if (matmul->x == BQ_X_SCALED)
        add(chain, &bq_redo_step, index);
}

static void list_steps(bq_chain *chain, int32_t runs)
{
    const bq_problem *problem = chain->problem;
    bq_stage *first = &chain->stages[BQ_FIRST];
    bool two = chain->stage_count == 2;
    first->reads_x = !chain->sorts && !problem->quantize_activations;
    if (chain->sorts && !problem->quantize_activations)
        chain->sorted = buffer_of(BQ_SLOT_X, chain->sizes.inputs, problem->activation);
    if (two)
        chain->activated = buffer_of(BQ_SLOT_MIDDLE, problem->intermediate, passing_type(problem));

    if (first->reads_x && chain->engine->needs_aligned_x)
        add(chain, &bq_align_step, BQ_FIRST);
    if (bq_matmul_is_listed(&chain->first))
        add(chain, &bq_route_step, BQ_FIRST);
    if (problem->finishes_norm && !first->plan.matmul.sums_squares)
        add(chain, &bq_factors_step, BQ_FIRST);
    add_stage(chain, BQ_FIRST, runs,
              chain->finishes ? buffer_of(BQ_SLOT_SUMS, chain->sizes.width, BQ_DTYPE_F32)
                              : chain->activated);
    if (chain->finishes)
        add(chain, &bq_finish_step, BQ_FIRST);
    if (!two)
        return;
    bool floats = chain->stages[BQ_DOWN].plan.matmul.f32_output;
    add_stage(chain, BQ_DOWN, runs,
              buffer_of(BQ_SLOT_X, problem->hidden, floats ? BQ_DTYPE_F32 : problem->activation));
    add(chain, &bq_combine_step, BQ_DOWN);
    if (problem->quantize_activations)
        add(chain, &bq_reveal_step, BQ_DOWN);
}

void bq_chain_make(const bq_site *site, const bq_params *params, bq_chain *chain)
{
    const bq_recipe *recipe = (const bq_recipe *)site->family;
    const bq_problem *problem = site->problem;
    const bq_operation_row *operation = bq_operation_describe(problem->op);
    *chain = (bq_chain){
        .engine = bq_chain_engine(site),
        .problem = problem,
        .sizes = bq_problem_geometry(problem),
        .stage_count = operation->matmuls,
        .sorts = operation->routing == BQ_BY_IDS && recipe->derivation != BQ_DERIVE_DIRECT,
    };
    int32_t runs = divide_params(recipe, params, chain);
    describe_matmuls(site, chain);
    const bq_matmul_plan *first = &chain->stages[BQ_FIRST].plan;
    chain->requantizes = chain->stage_count == 2 && !first->matmul.f32_output &&
                         chain->engine->requantizes &&
                         chain->engine->requantizes(&first->matmul, &first->params);
    list_steps(chain, runs);
}
