/*
 * What CUDA C++ has built in, as far as the kernels use it, from the compiler's own builtins. Every
 * kernel starts with this. A warp is 32 lanes, so a wave of 64 holds two, which may diverge.
 */
#pragma once
#include "driver/keywords.cuh"

#define __CUDA_ARCH__ 0 /* none of NVIDIA's instructions */
#define DEVICE __device__ __forceinline__

template <class T> struct alignas(2 * sizeof(T)) Two {
    T x, y;
};
template <class T> struct alignas(16) Four {
    T x, y, z, w;

    /* The compiler leaves in scratch memory what is only ever copied whole. */
    DEVICE void operator=(const Four &other)
    {
        x = other.x, y = other.y, z = other.z, w = other.w;
    }
};
typedef Two<unsigned> uint2;
typedef Two<int> int2;
typedef Two<float> float2;
typedef Two<double> double2;
typedef Four<unsigned> uint4;
typedef Four<int> int4;
typedef Four<float> float4;

#define threadIdx (uint2{ __builtin_amdgcn_workitem_id_x(), 0 })
#define blockIdx (uint2{ __builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y() })
#define blockDim (uint2{ __builtin_amdgcn_workgroup_size_x(), 1 })
#define gridDim                                                                                    \
    (uint2{ __builtin_amdgcn_grid_size_x() / blockDim.x, __builtin_amdgcn_grid_size_y() })

#define __expf __builtin_expf
#define __fdividef(dividend, divisor) ((dividend) / (divisor))
#define __ldcg(from) (*(from))
#define erfcf __ocml_erfc_f32
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define rsqrtf(value) (1 / __builtin_sqrtf(value))
#define sqrt __builtin_sqrt
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __float_as_uint(value) __builtin_bit_cast(unsigned, (float)(value))

template <class A, class B> DEVICE constexpr auto min(A a, B b)
{
    return a < b ? a : b;
}

template <class A, class B> DEVICE constexpr auto max(A a, B b)
{
    return a > b ? a : b;
}

template <class T, class U> DEVICE T atomicAdd(T *to, U value)
{
    return __hip_atomic_fetch_add(to, (T)value, __ATOMIC_RELAXED, 4 /* the whole GPU */);
}

template <class T, class U> DEVICE T atomicMax(T *to, U value)
{
    return __hip_atomic_fetch_max(to, (T)value, __ATOMIC_RELAXED, 4);
}

DEVICE void __syncthreads()
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE void __syncwarp()
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

#ifdef __GFX9__
constexpr int WAVE = 64;
#else
constexpr int WAVE = 32;
#endif

template <class T> DEVICE T __shfl_sync(unsigned, T value, unsigned lane)
{
    struct Words {
        int each[sizeof(T) / 4];
    } words = __builtin_bit_cast(Words, value);
    for (int &word : words.each)
        word = __builtin_amdgcn_ds_bpermute(4 * (threadIdx.x % WAVE / 32 * 32 + lane % 32), word);
    return __builtin_bit_cast(T, words);
}

template <class T> DEVICE T __shfl_xor_sync(unsigned mask, T value, unsigned distance)
{
    return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

/* Over the whole wave, which must not have diverged. */
#ifdef __GFX9__
#define __any_sync(mask, value) (__builtin_amdgcn_ballot_w64((bool)(value)) != 0)
#else
#define __any_sync(mask, value) (__builtin_amdgcn_ballot_w32((bool)(value)) != 0)
#endif

DEVICE unsigned __reduce_max_sync(unsigned mask, unsigned value)
{
    for (int distance = 16; distance; distance /= 2)
        value = max(value, __shfl_xor_sync(mask, value, distance));
    return value;
}
