/* A share of an affine row is two octets, side by side. */
#pragma once
#include "affine/octets.cuh"
#include "embedding/arguments.h"

DEVICE int column_of(int share, int i)
{
    return share * BQ_GPU_LOOKUP_SHARE + i;
}

DEVICE void decode_share(const bq_gpu_lookup &call, int row, int share,
                         float (&values)[BQ_GPU_LOOKUP_SHARE])
{
    if (column_of(share, 0) >= call.k)
        return;
#pragma unroll
    for (int i = 0; i < BQ_GPU_LOOKUP_SHARE; i += 8)
        Octet::load(call.weights, call.tail, (u64)row * call.k + column_of(share, i))
            .decode(values + i);
}
