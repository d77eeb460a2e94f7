/* Stands in for the kernels' file of this name, and defines the compiler's builtins that they use.
 */
#pragma once

#pragma GCC visibility push(default)
#include "amd.h"
#pragma GCC visibility pop

#define __global__ __attribute__((visibility("default")))
#define __device__
#define __shared__ static /* one block runs at a time */
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define WAVES_A_SIMD(least)
#define SETTLE(value)
#define __ocml_erfc_f32 __builtin_erfcf
#define __bf16 short

static unsigned char *shared;

#define __builtin_amdgcn_workitem_id_x() emulator_self->thread.x
#define __builtin_amdgcn_workgroup_id_x() emulator_self->block.x
#define __builtin_amdgcn_workgroup_id_y() emulator_self->block.y
#define __builtin_amdgcn_workgroup_size_x() 1u /* and so the grid counts blocks */
#define __builtin_amdgcn_grid_size_x() emulator_self->blocks.x
#define __builtin_amdgcn_grid_size_y() emulator_self->blocks.y

#define __builtin_nontemporal_load(from) *(from)
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_sched_barrier(mask)
#define __builtin_amdgcn_s_barrier() emulator_sync_block(0, 0)
#define __builtin_amdgcn_wave_barrier() emulator_with_warp(nullptr, nullptr)

template <class T> T __hip_atomic_fetch_add(T *to, T value, int, int)
{
    T before = *to;
    *to += value;
    return before;
}

template <class T> T __hip_atomic_fetch_max(T *to, T value, int, int)
{
    T before = *to;
    *to = value > before ? value : before;
    return before;
}

/* Selectors 0 to 7 take a byte, and 8 to 11 repeat the sign of byte 1, 3, 5 or 7. */
inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors)
{
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    auto chosen = [&](int at) -> unsigned {
        unsigned selector = selectors >> at & 255;
        return (selector < 8 ? bytes >> 8 * selector : -(bytes >> (16 * (selector - 8) + 15) & 1))
                   << at &
               255u << at;
    };
    return chosen(0) | chosen(8) | chosen(16) | chosen(24);
}

/* The value that another of LANES lanes brings. */
template <unsigned LANES> unsigned from_lane(unsigned lane, unsigned value)
{
    struct Lane {
        unsigned from, given, taken;
    } mine = { lane, value };
    emulator_with_lanes(LANES, &mine, [](void **brought) {
        Lane **lanes = (Lane **)brought;
        for (unsigned i = 0; i < LANES; i++)
            lanes[i]->taken = lanes[lanes[i]->from]->given;
    });
    return mine.taken;
}

#define __builtin_amdgcn_readfirstlane(value) from_lane<WAVE>(0, value)

template <unsigned LANES> unsigned long long ballot(bool value)
{
    unsigned long long mine = value;
    emulator_with_lanes(LANES, &mine, [](void **lanes) {
        unsigned long long all = 0;
        for (unsigned i = 0; i < LANES; i++)
            all |= *(unsigned long long *)lanes[i] << i;
        for (unsigned i = 0; i < LANES; i++)
            *(unsigned long long *)lanes[i] = all;
    });
    return mine;
}

#define __builtin_amdgcn_ballot_w32 ballot<32>
#define __builtin_amdgcn_ballot_w64 ballot<64>

/* The halves of a wave of 64 may have diverged, so each must keep to itself. */
inline int __builtin_amdgcn_ds_bpermute(unsigned address, int value)
{
    emulator_require(address / 128 == emulator_self->thread.x % emulator_racing_lanes / 32,
                     "a shuffle stays within its warp");
    return from_lane<32>(address / 4 % 32, value);
}

inline unsigned __builtin_amdgcn_permlanex16(unsigned, unsigned value, unsigned first_selectors,
                                             unsigned last_selectors, bool, bool)
{
    unsigned lane = emulator_self->thread.x % 32;
    unsigned chosen = (lane % 16 < 8 ? first_selectors : last_selectors) >> lane % 8 * 4 & 15;
    return from_lane<32>((lane & 16 ^ 16) + chosen, value);
}

template <emulator_unit UNIT, emulator_element ELEMENT, int COUNT, class Operand, class Sums>
Sums matrix(const Operand &a, const Operand &b, Sums sums, int = 0, int = 0, int = 0)
{
    emulator_matrix(UNIT, ELEMENT, COUNT, &a, &b, (float *)&sums);
    return sums;
}

#if defined(__gfx90a__)
#define MFMA EMULATOR_FLUSHING_MFMA
#else
#define MFMA EMULATOR_MFMA
#endif

#define __builtin_amdgcn_mfma_f32_16x16x4f32 matrix<MFMA, EMULATOR_F32, 1>
#define __builtin_amdgcn_mfma_f32_16x16x16f16 matrix<MFMA, EMULATOR_F16, 4>
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k matrix<MFMA, EMULATOR_BF16, 4>
#define __builtin_amdgcn_mfma_f32_16x16x32_f16 matrix<MFMA, EMULATOR_F16, 8>
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16 matrix<MFMA, EMULATOR_BF16, 8>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 matrix<EMULATOR_WMMA_11, EMULATOR_F16, 16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 matrix<EMULATOR_WMMA_11, EMULATOR_BF16, 16>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 matrix<EMULATOR_WMMA_12, EMULATOR_F16, 8>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 matrix<EMULATOR_WMMA_12, EMULATOR_BF16, 8>

template <auto KERNEL> constexpr emulator_kernel exported = {};

/* A braced list is evaluated in order. */
template <class... Arguments, void (*KERNEL)(Arguments...)>
constexpr emulator_kernel exported<KERNEL> = { [](void **arguments) {
                                                  struct Call {
                                                      Call(const Arguments &...each)
                                                      {
                                                          KERNEL(each...);
                                                      }
                                                  };
                                                  shared = emulator_self->shared;
                                                  Call{ *(Arguments *)*arguments++... };
                                              },
                                               { sizeof(Arguments)... } };

#define EXPORT_KERNEL(entry)                                                                       \
    extern "C" __global__ constexpr emulator_kernel emulated_kernel = exported<entry>
