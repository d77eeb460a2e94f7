/*
 * A call's kernels, in order. Within a call they always overlap by dependent launch, where the
 * device has it. Each waits before it lets the next one start, so a kernel may read, even before
 * its own wait, what was written two or more kernels back.
 */
#include "cuda/experts/experts.h"

enum { MOST_BLOCKS_ALONG_Y = 65535, WIDE_CELL_BYTES = 16, MOST_DIRECT_ROWS = 1 << 16 };

typedef struct job {
    const bq_instance *instance;
    const bq_site *site;
    const bq_chain *chain;
    const bq_call *call;
    bq_room room;
    bq_stream stream;
    bool staged; /* x has been copied */
} job;

static void *at(const job *work, size_t offset)
{
    return (char *)work->call->workspace + offset;
}

/* The first matmul's result, after its function, goes to y or to the rows between the matmuls. */
static void aim_at_result(const job *work, bq_call *call)
{
    bool moe = work->site->problem->op == BQ_OP_MOE;
    call->y = moe ? at(work, work->room.middle) : work->call->y;
    call->y_stride = moe ? work->room.middle_stride : work->call->y_stride;
}

static bq_call first_call(const job *work)
{
    bq_call call = *work->call;
    aim_at_result(work, &call);
    if (!work->chain->quantizes)
        call.tokens = call.x_slots * call.slot_rows;
    if (work->chain->sorts && !work->chain->quantizes) {
        call.tokens = work->room.stored_rows;
        call.x = at(work, work->room.sorted_x);
        call.x_stride = work->room.x_stride;
    }
    if (work->chain->finishes) {
        call.y = at(work, work->room.sums);
        call.y_stride = work->room.sums_stride;
    }
    return call;
}

static bq_call down_call(const job *work)
{
    const bq_problem *problem = work->site->problem;
    size_t offset =
        bq_part_offset(work->site->layout, problem, 0, bq_problem_geometry(problem).parts - 1);
    return (bq_call){
        .tokens = work->room.stored_rows,
        .x = at(work, work->room.middle),
        .x_stride = work->room.middle_stride << work->chain->matmuls[BQ_DOWN].reads_floats,
        .y = at(work, work->room.results),
        .y_stride = work->room.results_stride,
        .x_tensor_scale = work->call->intermediate_tensor_scale,
        .workspace = work->call->workspace,
        .bias = work->call->down_bias,
        .weights = (const char *)work->call->weights + offset,
    };
}

const char *bq_chain_declines(const bq_instance *instance, const bq_call *call)
{
    const bq_chain *chain = instance->state;
    bq_call first = *call;
    if (chain->direct &&
        call->tokens * bq_most(1, instance->site.problem->top_k) > MOST_DIRECT_ROWS)
        return "there are too many rows to take one at a time";
    if (chain->decodes && call->too_narrow_across)
        return "the scales spread too widely for weights in F16";
    first.tokens = 2; /* rows of x and of y differ in number, so both strides count */
    if (chain->sorts || chain->quantizes)
        first.x_stride = 0;
    if (chain->finishes || chain->matmul_count > 1)
        first.y_stride = 0;
    return chain->engine->family->declines(&chain->matmuls[BQ_FIRST].instance, &first);
}

size_t bq_chain_staging_bytes(const bq_instance *instance, const bq_call *call)
{
    const bq_chain *chain = instance->state;
    return chain->aligns ? bq_cuda_staging_bytes(instance, call) : 0;
}

static bq_status decode(const job *work, const bq_site *site, bq_cuda_product *product)
{
    int parts = site->problem->gating == BQ_GATING_SEPARATE ? 2 : 1;
    bq_cuda_decoding decoding = {
        .list = product->list,
        .actives = at(work, work->room.active_list),
        .weights = product->weights,
        .decoded = at(work, work->room.decoded),
        .part_pitch = product->tail_pitch / parts,
        .parts = parts,
        .records = bq_cuda_padded_rows(site->problem) / 64 / parts * product->slabs,
    };
    bq_launch request = {
        .blocks = { bq_ceil_div(decoding.records, BQ_CUDA_DECODED_RECORDS),
                    bq_least(work->room.actives * parts, MOST_BLOCKS_ALONG_Y) },
        .threads = 128,
        .arguments = (void *[]){ &decoding },
    };
    product->weights = decoding.decoded;
    return bq_cuda_launch(site->device, work->chain->decoder, &request, work->stream);
}

/* The values themselves are then stored only for a caller who wants to see them. */
static void aim_at_codes(const job *work, bq_cuda_step *step)
{
    step->y_codes = at(work, work->room.quantized_middle);
    step->y_codes_pitch = work->room.quantized_stride;
    step->y_scales = at(work, work->room.scales[BQ_DOWN]);
    step->y_scale_column_stride = work->room.rows;
    if (!work->call->intermediates)
        step->product.y = NULL;
}

static bq_status launch_matmul(const job *work, const bq_instance *instance, bq_cuda_step *step)
{
    if (work->chain->decodes)
        BQ_TRY(decode(work, &instance->site, &step->product));
    return work->chain->engine->launch(instance, step, work->stream);
}

static bq_status launch_on_floats(const job *work, const bq_matmul *matmul, bq_cuda_step *step)
{
    const bq_site *site = &matmul->instance.site;
    const bq_room *room = &work->room;
    bq_cuda_floats floats =
        bq_floats_of(&step->product, at(work, room->narrowed), room->places_in_tiles,
                     (int)(room->places_in_tiles / room->token_tiles));
    step->product.x = floats.narrow_x;
    step->product.x_pitch = floats.narrow_pitch;
    step->product.x_scales = floats.scales;
    BQ_TRY(bq_floats_launch(site, matmul->floats_kernels, BQ_FLOATS_NARROW, &floats, work->stream));
    BQ_TRY(launch_matmul(work, &matmul->instance, step));
    return bq_floats_launch(site, matmul->floats_kernels, BQ_FLOATS_REDO, &floats, work->stream);
}

static bq_status multiply(const job *work, int matmul, bq_call call)
{
    const bq_chain *chain = work->chain;
    const bq_instance *instance = &chain->matmuls[matmul].instance;
    if (chain->quantizes)
        BQ_TRY(bq_chain_quantize(work->instance, matmul, &work->room, &call, work->stream));
    int64_t x_rows = call.tokens;
    call.tokens = 2; /* so that both strides count */
    bq_cuda_step step = (chain->engine->step_of_codes ? chain->engine->step_of_codes
                                                      : bq_cuda_step_of)(&instance->site, &call);
    step.product.m = (int)x_rows;
    step.product.slots = bq_chain_slots(work->site->problem, work->call, &work->room);
    if (matmul == BQ_DOWN)
        step.product.slots.run = 1;
    step.product.list = at(work, work->room.list);
    step.product.y_rows = at(work, work->room.places);
    step.tokens = work->room.token_tiles * chain->tile_tokens;
    step.workspace = at(work, work->room.exchange);
    step.dependent =
        work->site->dependent_launch || matmul == BQ_DOWN || !chain->direct || work->staged;
    step.early = (matmul == BQ_DOWN || chain->quantizes || (chain->direct && work->staged)) &&
                 !chain->decodes;
    if (chain->requantizes && matmul == BQ_FIRST)
        aim_at_codes(work, &step);
    return chain->matmuls[matmul].narrows ? launch_on_floats(work, &chain->matmuls[matmul], &step)
                                          : launch_matmul(work, instance, &step);
}

static bq_status finish(const job *work)
{
    const bq_problem *problem = work->site->problem;
    bool moe = problem->op == BQ_OP_MOE;
    bq_geometry sizes = bq_problem_geometry(problem);
    bq_call target;
    aim_at_result(work, &target);
    bq_cuda_finishing finishing = {
        .list = at(work, work->room.list),
        .y_rows = work->chain->sorts && !moe ? at(work, work->room.places) : NULL,
        .sums = at(work, work->room.sums),
        .y = target.y,
        .sums_pitch = work->room.sums_stride * (int64_t)sizeof(float),
        .y_pitch =
            target.y_stride * (int64_t)bq_dtype_bytes(moe ? work->chain->middle : sizes.output),
        .outputs = sizes.width / 2,
        .alpha = work->call->swiglu_alpha,
        .limit = work->call->swiglu_limit,
    };
    bq_launch request = {
        .blocks = { work->room.token_tiles,
                    bq_least(bq_ceil_div(finishing.outputs, BQ_CUDA_FINISHING_THREADS),
                             MOST_BLOCKS_ALONG_Y) },
        .threads = BQ_CUDA_FINISHING_THREADS,
        .arguments = (void *[]){ &finishing },
    };
    return bq_cuda_launch(work->site->device, work->chain->finisher, &request, work->stream);
}

static bq_status add_up(const job *work, void *kernel, int64_t rows, bq_cuda_combining combining)
{
    int64_t across =
        bq_ceil_div(combining.columns, BQ_CUDA_COMBINED_COLUMNS * BQ_CUDA_COMBINING_THREADS);
    combining.places = work->chain->direct ? NULL : at(work, work->room.places);
    combining.slots = bq_chain_slots(work->site->problem, work->call, &work->room);
    combining.wide = ((uintptr_t)combining.y | combining.y_pitch) % WIDE_CELL_BYTES == 0 &&
                     combining.columns % BQ_CUDA_COMBINED_COLUMNS == 0;
    bq_launch request = {
        .blocks = { rows, bq_least(across, MOST_BLOCKS_ALONG_Y) },
        .threads = BQ_CUDA_COMBINING_THREADS,
        .dependent = true,
        .arguments = (void *[]){ &combining },
    };
    return bq_cuda_launch(work->site->device, kernel, &request, work->stream);
}

static bq_status combine(const job *work)
{
    const bq_problem *problem = work->site->problem;
    int64_t element = (int64_t)bq_dtype_bytes(bq_problem_geometry(problem).output);
    return add_up(work, work->chain->combiner, work->call->tokens,
                  (bq_cuda_combining){
                      .results = at(work, work->room.results),
                      .weights = work->call->routing_weights,
                      .y = work->call->y,
                      .results_pitch =
                          work->room.results_stride * (int64_t)bq_dtype_bytes(work->chain->results),
                      .y_pitch = work->call->y_stride * element,
                      .picks = problem->top_k,
                      .columns = problem->hidden,
                  });
}

/* The values between the matmuls go back to the order of the picks, as sums of one term. */
static bq_status reveal(const job *work)
{
    const bq_problem *problem = work->site->problem;
    int64_t element = (int64_t)bq_dtype_bytes(problem->activation);
    return add_up(work, work->chain->revealer, work->room.rows,
                  (bq_cuda_combining){
                      .results = at(work, work->room.middle),
                      .y = work->call->intermediates,
                      .results_pitch =
                          work->room.middle_stride * (int64_t)bq_dtype_bytes(work->chain->middle),
                      .y_pitch = problem->intermediate * element,
                      .picks = 1,
                      .columns = problem->intermediate,
                  });
}

bq_status bq_chain_launch(const bq_instance *instance, const bq_call *given, bq_stream stream)
{
    bq_call aligned = *given, *call = &aligned;
    job work = { instance,
                 &instance->site,
                 instance->state,
                 call,
                 bq_chain_room(instance, call->tokens),
                 stream,
                 false };
    if (work.chain->aligns)
        BQ_TRY(bq_cuda_align_x(instance, work.chain->aligner, call, stream));
    work.staged = call->x != given->x;
    if (!work.chain->direct)
        BQ_TRY(bq_chain_route(instance, call, &work.room, stream));
    BQ_TRY(multiply(&work, BQ_FIRST, first_call(&work)));
    if (work.chain->finishes)
        BQ_TRY(finish(&work));
    if (work.chain->matmul_count == 1)
        return BQ_OK;
    BQ_TRY(multiply(&work, BQ_DOWN, down_call(&work)));
    BQ_TRY(combine(&work));
    return call->intermediates ? reveal(&work) : BQ_OK;
}
