/*
 * y[token] = W[ids[token]], or zeros for an id out of range. A block takes THREADS shares of one
 * row at a time. A weight is rounded once to a float, as on the host, and then to the type of y.
 *
 * The host names the file that defines decode_share and column_of for its format, before this one.
 */
#include "embedding/arguments.h"

typedef Activation::Bits Element;

extern "C" __global__ void __launch_bounds__(THREADS) look_up(const bq_gpu_lookup call)
{
    int id = call.ids[blockIdx.x];
    bool inside = id >= 0 && id < call.n;
    Element *y = (Element *)call.y + blockIdx.x * call.y_stride;
    int shares = (call.k + 63) / 64 * (64 / BQ_GPU_LOOKUP_SHARE);
    for (int share = blockIdx.y * THREADS + threadIdx.x; share < shares;
         share += gridDim.y * THREADS) {
        float values[BQ_GPU_LOOKUP_SHARE] = {};
        if (inside)
            decode_share(call, id, share, values);
#pragma unroll
        for (int i = 0; i < BQ_GPU_LOOKUP_SHARE; i++)
            if (column_of(share, i) < call.k)
                y[column_of(share, i)] = Activation::encode(values[i]);
    }
}
