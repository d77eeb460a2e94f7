/*
 * Each token's weighted sum of its experts' results, added in the order of its picks, BATCH at a
 * time. The sort had ended before this kernel could start, so the first places and weights are read
 * before the wait.
 */
#include "experts/arguments.h"
#include "target/sync.cuh"
#include "tiles/epilogue.cuh"
#include "tiles/slots.cuh"

constexpr int COLUMNS = BQ_GPU_COMBINED_COLUMNS;

/* Before its routing weight, a result may lie beyond the range of F16. */
typedef OutputOf<F32_OUTPUT || Activation::is_f16> Result;

/* As whole words, or the compiler would give each value a register while the loads are in flight.
 */
struct alignas(16) Cell {
    u32 words[COLUMNS * sizeof(Result::Bits) / 4];

    DEVICE float value(int column) const
    {
        if constexpr (sizeof(Result::Bits) == 4)
            return __uint_as_float(words[column]);
        else
            return Result::decode(words[column / 2] >> column % 2 * 16);
    }
};

DEVICE int place_of(const bq_gpu_combining &call, u32 pick)
{
    if (call.places)
        return __ldcg(call.places + pick);
    return expert_of(call.slots, pick) == SKIPPED ? -1 : (int)pick;
}

struct Picks {
    int places[BATCH];
    float weights[BATCH];

    static DEVICE Picks load(const bq_gpu_combining &call, u32 token, u32 first)
    {
        Picks picks;
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            u32 pick = token * call.picks + first + i;
            picks.places[i] = first + i < call.picks ? place_of(call, pick) : -1;
            picks.weights[i] =
                call.weights && first + i < call.picks ? __ldcg(call.weights + pick) : 1;
        }
        return picks;
    }

    DEVICE void add(const bq_gpu_combining &call, u32 cell, float (&sums)[COLUMNS]) const
    {
        Cell cells[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (places[i] >= 0)
                cells[i] = ((const Cell *)(call.results + places[i] * call.results_pitch))[cell];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (places[i] >= 0)
#pragma unroll
                for (int j = 0; j < COLUMNS; j++)
                    sums[j] = fmaf(weights[i], cells[i].value(j), sums[j]);
    }
};

DEVICE void store(const bq_gpu_combining &call, u32 token, u32 cell, const float (&sums)[COLUMNS])
{
    struct alignas(16) Values {
        Output::Bits values[COLUMNS];
    } rounded, *to = (Values *)(call.y + token * call.y_pitch) + cell;
#pragma unroll
    for (int j = 0; j < COLUMNS; j++)
        rounded.values[j] = Output::encode(sums[j]);
    if (call.wide)
        *to = rounded;
#pragma unroll
    for (int j = 0; j < COLUMNS; j++)
        if (!call.wide && cell * COLUMNS + j < call.columns)
            ((Output::Bits *)to)[j] = rounded.values[j];
}

extern "C" __global__ void __launch_bounds__(BQ_GPU_COMBINING_THREADS)
    combine(const __grid_constant__ bq_gpu_combining call)
{
    u32 token = blockIdx.x;
    Picks first = Picks::load(call, token, 0);
    wait_for_previous_kernel();
    start_next_kernel();
    for (u32 cell = blockIdx.y * BQ_GPU_COMBINING_THREADS + threadIdx.x;
         cell * COLUMNS < call.columns; cell += gridDim.y * BQ_GPU_COMBINING_THREADS) {
        float sums[COLUMNS] = {};
        first.add(call, cell, sums);
#pragma unroll 1
        for (u32 pick = BATCH; pick < call.picks; pick += BATCH)
            Picks::load(call, token, pick).add(call, cell, sums);
        store(call, token, cell, sums);
    }
}
