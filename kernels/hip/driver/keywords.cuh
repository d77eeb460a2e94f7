/* CUDA C++'s keywords, as Clang spells them. The emulator has its own version of this file. */
#pragma once

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define __grid_constant__
#define WAVES_A_SIMD(least) __attribute__((amdgpu_waves_per_eu(least)))
/* The value is computed here. Otherwise the compiler may put that off, and keep all its inputs. */
#define SETTLE(value) asm volatile("" : "+v"(value))

extern "C" __device__ __attribute__((const)) float __ocml_erfc_f32(float);
extern __shared__ __attribute__((aligned(32))) unsigned char shared[];

/* Functions and lambdas need no mark, as under NVRTC's -default-device. */
#pragma clang force_cuda_host_device begin
