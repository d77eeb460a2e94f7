/* Moves a padded y to the caller's, and adds the bias. A block takes part of one token. */
#include "target/numbers.cuh"

struct alignas(16) Octet {
    u16 at[8];
};

extern "C" __global__ void __launch_bounds__(256)
    finish(const u16 *padded, long long padded_stride, const u16 *bias, u16 *y, long long y_stride,
           long long n)
{
    for (u32 first = (blockIdx.y * 256 + threadIdx.x) * 8; first < n; first += gridDim.y * 2048) {
        Octet octet = *(const Octet *)(padded + blockIdx.x * padded_stride + first);
        u16 *to = y + blockIdx.x * y_stride + first;
        bool whole = first + 8 <= n && (u64)to % 16 == 0;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (bias && first + i < n)
                octet.at[i] = Activation::encode(Activation::decode(octet.at[i]) +
                                                 Activation::decode(bias[first + i]));
            if (!whole && first + i < n)
                to[i] = octet.at[i];
        }
        if (whole)
            *(Octet *)to = octet;
    }
}
