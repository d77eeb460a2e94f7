/* The active experts' records, as tensor-core operands. Blocks along y take the experts in turn. */
#include "experts/arguments.h"
#include "tiles/weights.cuh"

constexpr int RECORDS = BQ_GPU_DECODED_RECORDS;

DEVICE void decode_records(const u8 *from, u8 *to, u32 first, u32 end)
{
    Slice slices[RECORDS];
    u32 spoiled = is_beyond_operands(from + (u64)end * RECORD_BYTES) ? 0x7E007E00 : 0;
#pragma unroll
    for (int i = 0; i < RECORDS; i++)
        slices[i] =
            Slice::of_record(from + (u64)min(first + i, end - 1) * RECORD_BYTES, threadIdx.x, 0);
#pragma unroll
    for (int i = 0; i < 4 * RECORDS; i++) {
        u32 a[4], record = first + i / 4;
        slices[i / 4].operand<Activation>(i % 4, a);
        if (record < end)
            *Operands::at(to + (u64)record * Operands::bytes + codes_offset(threadIdx.x),
                          i % 4) = { a[0] | spoiled, a[1] | spoiled, a[2], a[3] };
    }
}

extern "C" __global__ void __launch_bounds__(128)
    decode(const __grid_constant__ bq_gpu_decoding call)
{
    for (u32 run = blockIdx.y; run < call.list->actives * call.parts; run += gridDim.y) {
        u32 part = call.actives[run / call.parts] * call.parts + run % call.parts;
        decode_records(call.weights + part * call.part_pitch,
                       call.decoded + (u64)run * call.records * Operands::bytes,
                       blockIdx.x * RECORDS, call.records);
    }
}
