/* Launching the first kernel of a chain: sort.cu, or group.cu. */
#include "cuda/experts/experts.h"

enum { THREADS = BQ_CUDA_ROUTING_THREADS, CELL_BYTES = 16 };

static void choose_cells(const bq_problem *problem, const bq_call *call, bq_cuda_sorting *sorting)
{
    int64_t element = (int64_t)bq_dtype_bytes(problem->activation);
    int64_t row_bytes = bq_problem_geometry(problem).inputs * element;
    sorting->x_pitch = call->x_stride * element;
    if (((uintptr_t)call->x | sorting->x_pitch | row_bytes) % CELL_BYTES)
        sorting->ragged_length = row_bytes / 2;
    sorting->cells = bq_ceil_div(row_bytes, CELL_BYTES);
    while (sorting->team < bq_least(sorting->cells, THREADS))
        sorting->team *= 2;
}

/* moe is a gather in which each token's row serves a run of top_k slots. */
bq_cuda_slots bq_chain_slots(const bq_problem *problem, const bq_call *call, const bq_room *room)
{
    return (bq_cuda_slots){ call->ids,        call->x_ids,
                            problem->experts, call->slot_rows,
                            call->x_slots,    room->rows / call->slot_rows / call->x_slots };
}

static bq_cuda_sorting sorting_of(const bq_problem *problem, const bq_call *call,
                                  const bq_room *room)
{
    unsigned char *workspace = call->workspace;
    int *places = (int *)(workspace + room->places);
    bq_cuda_sorting sorting = {
        .slots = bq_chain_slots(problem, call, room),
        .x = call->x,
        .sorted_x = workspace + room->sorted_x,
        .sorted_pitch = room->x_stride * (int64_t)bq_dtype_bytes(problem->activation),
        .places = problem->op == BQ_OP_MOE ? places : NULL,
        .y_rows = problem->op == BQ_OP_MOE ? NULL : places,
        .team = 1,
        .count = room->rows / call->slot_rows,
    };
    if (problem->quantize_activations)
        sorting.x_rows = (int *)(workspace + room->sources);
    else
        choose_cells(problem, call, &sorting);
    return sorting;
}

bq_status bq_chain_route(const bq_instance *instance, const bq_call *call, const bq_room *room,
                         bq_stream stream)
{
    const bq_site *site = &instance->site;
    const bq_chain *chain = instance->state;
    bq_cuda_cutting cutting = {
        .list = (bq_cuda_tile_list *)((char *)call->workspace + room->list),
        .actives = (int *)((char *)call->workspace + room->active_list),
        .experts = chain->matmuls[BQ_FIRST].problem.experts,
        .tokens = chain->tile_tokens,
        .band = chain->band,
        .step = chain->width_step,
    };
    bq_launch request = { .blocks = { 1 },
                          .threads = THREADS,
                          .dependent = site->dependent_launch };
    if (!chain->sorts) {
        const int *offsets = call->offsets;
        int rows = (int)call->tokens;
        request.arguments = (void *[]){ &cutting, &offsets, &rows };
        return bq_cuda_launch(site->device, chain->router, &request, stream);
    }
    bq_cuda_sorting sorting = sorting_of(site->problem, call, room);
    int64_t units = site->device->caps.units;
    sorting.block_slots = bq_ceil_div(sorting.count, units);
    request.blocks[0] = bq_ceil_div(sorting.count, sorting.block_slots);
    request.blocks[1] = bq_least(units / request.blocks[0], call->slot_rows);
    request.arguments = (void *[]){ &cutting, &sorting };
    return bq_cuda_launch(site->device, chain->router, &request, stream);
}
