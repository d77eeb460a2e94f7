/*
 * Where a call keeps what passes between its kernels. Only `decoded` depends on the size of the
 * weights. The results of down take the place of the sorted x, which nothing reads by then.
 */
#include "cuda/experts/experts.h"

enum { ALIGNMENT = 256, STRIDE_MULTIPLE = 64 };

static size_t reserve(size_t *end, int64_t bytes)
{
    size_t start = *end;
    *end += bq_round_up(bytes, ALIGNMENT);
    return start;
}

static int64_t stride_for(int64_t elements)
{
    return bq_round_up(elements, STRIDE_MULTIPLE);
}

/* The matmuls take turns with these. */
static void reserve_for_matmuls(const bq_chain *chain, bq_room *room)
{
    const bq_family *engine = chain->engine->family;
    int64_t exchange_bytes = 0, expert_bytes = 0, narrowed_bytes = 0;
    for (int i = 0; i < chain->matmul_count; i++) {
        const bq_instance *matmul = &chain->matmuls[i].instance;
        int64_t tokens = room->token_tiles * chain->tile_tokens;
        if (engine->workspace_bytes)
            exchange_bytes =
                bq_most(exchange_bytes, (int64_t)engine->workspace_bytes(matmul, tokens));
        if (chain->decodes)
            expert_bytes = bq_most(expert_bytes, (int64_t)bq_cuda_weight_bytes(&matmul->site));
        if (chain->matmuls[i].narrows)
            narrowed_bytes = bq_most(
                narrowed_bytes, (int64_t)bq_floats_bytes(matmul->site.problem, room->stored_rows,
                                                         room->places_in_tiles));
    }
    room->narrowed = reserve(&room->bytes, narrowed_bytes);
    room->exchange = reserve(&room->bytes, exchange_bytes);
    room->decoded = reserve(&room->bytes, room->actives * expert_bytes);
}

static void reserve_for_quantizers(const bq_chain *chain, const bq_problem *problem, bq_room *room)
{
    bool codes = chain->engine->step_of_codes;
    int64_t longest = bq_most(bq_problem_geometry(problem).inputs, problem->intermediate);
    int64_t scales =
        codes ? room->rows * bq_activation_sizes_of(problem->format, longest).blocks : 0;
    int64_t element = codes ? 1 : (int64_t)bq_dtype_bytes(problem->activation);
    room->sources = reserve(&room->bytes, chain->sorts ? room->rows * (int64_t)sizeof(int) : 0);
    for (int i = 0; i < chain->matmul_count; i++)
        room->scales[i] = reserve(&room->bytes, scales * (int64_t)sizeof(float));
    room->quantized_middle =
        reserve(&room->bytes, room->stored_rows * room->quantized_stride * element);
}

bq_room bq_chain_room(const bq_instance *instance, int64_t tokens)
{
    const bq_chain *chain = instance->state;
    const bq_problem *problem = instance->site.problem;
    bq_geometry sizes = bq_problem_geometry(problem);
    int64_t rows = bq_least(tokens * sizes.picks, BQ_MAX_EXTENT);
    int64_t actives = bq_least(rows, sizes.experts);
    bq_room room = {
        .rows = rows,
        .stored_rows = rows + chain->tile_tokens,
        .actives = actives,
        .token_tiles = chain->direct ? rows : actives + (rows - actives) / chain->tile_tokens,
        .x_stride = chain->sorts || chain->quantizes ? stride_for(sizes.inputs) : 0,
        .sums_stride = chain->finishes ? stride_for(sizes.width) : 0,
        .middle_stride = stride_for(problem->intermediate),
        .results_stride = stride_for(problem->hidden),
    };
    room.places_in_tiles = room.token_tiles * (chain->direct ? 1 : chain->tile_tokens);
    room.x_stride <<= chain->matmuls[BQ_FIRST].reads_floats;
    room.quantized_stride = room.middle_stride << chain->matmuls[BQ_DOWN].reads_floats;
    int64_t element = (int64_t)bq_dtype_bytes(problem->activation);
    int64_t result = (int64_t)bq_dtype_bytes(chain->results);
    if (!chain->direct) {
        room.list = reserve(&room.bytes, (int64_t)(sizeof(bq_cuda_tile_list) +
                                                   room.token_tiles * sizeof(bq_cuda_token_tile)));
        room.active_list = reserve(&room.bytes, actives * (int64_t)sizeof(int));
    }
    room.places = reserve(&room.bytes, chain->sorts ? rows * (int64_t)sizeof(int) : 0);
    reserve_for_matmuls(chain, &room);
    room.sorted_x = room.results =
        reserve(&room.bytes,
                room.stored_rows * bq_most(room.x_stride * element, room.results_stride * result));
    room.sums = reserve(&room.bytes, rows * room.sums_stride * (int64_t)sizeof(float));
    room.middle = reserve(&room.bytes, room.stored_rows * room.middle_stride *
                                           (int64_t)bq_dtype_bytes(chain->middle));
    if (chain->quantizes)
        reserve_for_quantizers(chain, problem, &room);
    return room;
}

size_t bq_chain_workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return bq_chain_room(instance, tokens).bytes;
}
