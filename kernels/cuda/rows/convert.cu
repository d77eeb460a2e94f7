/* Packs into zeroed memory, or unpacks. A warp takes a row. */
#include "rows/rows.cuh"

template <class T> DEVICE void move(bool packing, T *canonical, T *packed)
{
    if (packing)
        *packed = *canonical;
    else
        *canonical = *packed;
}

extern "C" __global__ void __launch_bounds__(256)
    convert_rows(int packing, bq_gpu_tensor w, bq_cuda_rows_shape shape, u8 *packed)
{
    int row = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= w.n)
        return;
    int bytes = IS_FP4 ? w.k / 2 : w.k;
    u8 *theirs = w.codes + (u64)row * bytes, *ours = packed + row * shape.pitch;
    if (bytes % 16 == 0)
        for (int i = lane; i < bytes / 16; i += 32)
            move(packing, (uint4 *)theirs + i, (uint4 *)ours + i);
    else
        for (int i = lane; i < bytes; i += 32)
            move(packing, theirs + i, ours + i);

    for (int block = lane; block < blocks_in(w.k); block += 32)
        move(packing, (StoredScale *)w.scales + scale_index(w, row, block * BLOCK_COLUMNS),
             (StoredScale *)(packed + shape.scales_offset) + scale_place(shape, row, block));
    if (packing && row == 0 && lane == 0)
        *(float *)(packed + shape.tensor_scale_offset) = w.tensor_scale;
}
