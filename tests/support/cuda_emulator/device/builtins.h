/* What CUDA C++ has built in, as far as the kernels use it. */
#pragma once
#include <string.h>

#include <utility>

#pragma GCC visibility push(default)
#include "bq_format.h"
#include "emulator.h"
#pragma GCC visibility pop

#define __global__ __attribute__((visibility("default")))
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static /* such kernels run one block at a time */

#define threadIdx emulator_self->thread
#define blockIdx emulator_self->block
#define gridDim emulator_self->blocks

#define __expf __builtin_expf
#define __fdividef(dividend, divisor) ((dividend) / (divisor))
#define erfcf __builtin_erfcf
#define rsqrtf(value) (1 / __builtin_sqrtf(value))
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define sqrt __builtin_sqrt

struct uint2 {
    unsigned x, y;
};
struct uint4 {
    unsigned x, y, z, w;
};
struct float2 {
    float x, y;
};
struct float4 {
    float x, y, z, w;
};
struct double2 {
    double x, y;
};

template <class A, class B> constexpr auto min(A a, B b)
{
    return a < b ? a : b;
}

template <class A, class B> constexpr auto max(A a, B b)
{
    return a > b ? a : b;
}

inline float __uint_as_float(unsigned bits)
{
    return __builtin_bit_cast(float, bits);
}

inline unsigned __float_as_uint(float value)
{
    return __builtin_bit_cast(unsigned, value);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors)
{
    unsigned long long both = (unsigned long long)high << 32 | low;
    unsigned chosen = 0;
    for (int i = 0; i < 4; i++)
        chosen |= (both >> (selectors >> 4 * i & 7) * 8 & 255) << 8 * i;
    return chosen;
}

template <class T> T __ldcg(const T *from)
{
    return *from;
}

template <class T, class U> void __stcg(T *to, U value)
{
    *to = value;
}

inline unsigned __vmaxu2(unsigned a, unsigned b)
{
    return max(a >> 16, b >> 16) << 16 | max(a & 0xFFFF, b & 0xFFFF);
}

template <class T, class U> void atomicMax(T *to, U value)
{
    *to = max(*to, value);
}

template <class T> T atomicAdd(T *to, T value)
{
    return std::exchange(*to, *to + value);
}

inline void __syncthreads()
{
    emulator_sync_block(0, 0);
}

inline void __syncwarp()
{
    emulator_with_warp(nullptr, nullptr);
}

template <class T> T __shfl_sync(unsigned, T value, unsigned lane)
{
    struct Lane {
        T given, taken;
        unsigned from;
    } mine = { value, value, lane };
    emulator_with_warp(&mine, [](void **lanes) {
        for (int i = 0; i < 32; i++)
            ((Lane *)lanes[i])->taken = ((Lane *)lanes[((Lane *)lanes[i])->from])->given;
    });
    return mine.taken;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned distance)
{
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}

inline unsigned __reduce_max_sync(unsigned mask, unsigned value)
{
    for (int distance = 16; distance; distance /= 2)
        value = max(value, __shfl_xor_sync(mask, value, distance));
    return value;
}

inline bool __any_sync(unsigned mask, bool value)
{
    return __reduce_max_sync(mask, value);
}

template <auto KERNEL, class... Arguments, size_t... I>
constexpr emulator_kernel describe(void (*)(Arguments...), std::index_sequence<I...>)
{
    return { [](void **arguments) { KERNEL(*(Arguments *)arguments[I]...); },
             { sizeof(Arguments)... } };
}

template <auto KERNEL, class... Arguments>
constexpr emulator_kernel describe(void (*)(Arguments...))
{
    return describe<KERNEL>(KERNEL, std::index_sequence_for<Arguments...>());
}

#define EXPORT_KERNEL(entry)                                                                       \
    extern "C" __global__ constexpr emulator_kernel emulated_kernel = describe<entry>(entry)
