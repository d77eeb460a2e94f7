/*
 * Each generation's matrix instruction, on a tile of 16 tokens x 16 rows of W.
 *
 * Lane l brings token l % 16 and row l % 16, and gets that row's sums for some of the tokens. Its
 * Share is 16 columns of a record: the quarter that one thread of the layout holds. The
 * instructions treat the columns of both operands alike, so their order does not matter. A wave of
 * 64 covers a record in one pass, and a wave of 32 in two.
 */
#pragma once
#include "target/numbers.cuh"

template <class T, int COUNT> struct VectorOf {
    typedef T Type __attribute__((vector_size(COUNT * sizeof(T))));
};
template <class T, int COUNT> using Vector = typename VectorOf<T, COUNT>::Type;

constexpr int QUARTERS = WAVE / 16, PASSES = 4 / QUARTERS;
constexpr int SHARE_WORDS = FLOAT_OPERANDS ? 16 : 8, SUMS = 256 / WAVE;

typedef Vector<float, SUMS> Sums;

/* The instructions on 16 bits, and the columns that a lane brings to one. */
#if defined(__GFX11__)
constexpr int DEPTH = 16;
typedef short Bf16Element;
#define MULTIPLY_BF16 __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
#define MULTIPLY_F16 __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#elif defined(__GFX12__)
constexpr int DEPTH = 8;
typedef short Bf16Element;
#define MULTIPLY_BF16 __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12
#define MULTIPLY_F16 __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#elif defined(__gfx950__)
constexpr int DEPTH = 8;
typedef __bf16 Bf16Element;
#define MULTIPLY_BF16(...) __builtin_amdgcn_mfma_f32_16x16x32_bf16(__VA_ARGS__, 0, 0, 0)
#define MULTIPLY_F16(...) __builtin_amdgcn_mfma_f32_16x16x32_f16(__VA_ARGS__, 0, 0, 0)
#else
constexpr int DEPTH = 4;
typedef short Bf16Element;
#define MULTIPLY_BF16(...) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(__VA_ARGS__, 0, 0, 0)
#define MULTIPLY_F16(...) __builtin_amdgcn_mfma_f32_16x16x16f16(__VA_ARGS__, 0, 0, 0)
#endif

/* A barrier for LDS alone. On RDNA, __syncthreads also waits for the loads that are under way. */
DEVICE void sync_lds()
{
#if __clang_major__ >= 19
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#else
    __syncthreads();
#endif
}

/* The compiler moves no instruction across this. It would put loads off, or bunch them up. */
DEVICE void keep_order()
{
    __builtin_amdgcn_sched_barrier(0);
}

struct alignas(16) Share {
    u32 words[SHARE_WORDS];
};

/* What a lane brings, in 16 bits, of a record's first or last 32 columns. */
struct Half {
    u32 words[max(4, DEPTH / 2)];

    template <class T> DEVICE Vector<T, DEPTH> values(int instruction) const
    {
        Vector<T, DEPTH> some;
        __builtin_memcpy(&some, words + instruction * DEPTH / 2, sizeof some);
        return some;
    }
};

#ifdef __GFX11__

/* Both halves of the wave must hold both quarters of the pass. */
struct Operand {
    Share shares[2];

    static DEVICE Operand read(const Share *pass, u32)
    {
        return { { pass[0], pass[1] } };
    }
    static DEVICE Operand of(const Share &mine, u32 lane)
    {
        Operand both;
#pragma unroll
        for (int i = 0; i < SHARE_WORDS; i++) {
            u32 own = mine.words[i];
            u32 other =
                __builtin_amdgcn_permlanex16(own, own, 0x76543210, 0xFEDCBA98, false, false);
            both.shares[0].words[i] = lane < 16 ? own : other;
            both.shares[1].words[i] = lane < 16 ? other : own;
        }
        return both;
    }
    DEVICE Half half(int index) const
    {
        const u32 *first = shares[0].words + 4 * index, *last = shares[1].words + 4 * index;
        return { { first[0], first[1], first[2], first[3], last[0], last[1], last[2], last[3] } };
    }
};

#else

struct Operand : Share {
    static DEVICE Operand read(const Share *pass, u32 lane)
    {
        return { pass[lane / 16] };
    }
    static DEVICE Operand of(const Share &mine, u32)
    {
        return { mine };
    }
    DEVICE Half half(int index) const
    {
        const u32 *first = words + 4 * index;
        return { { first[0], first[1], first[2], first[3] } };
    }
};

#endif

DEVICE u32 token_of_sum(u32 lane, int index)
{
#ifdef __GFX11__
    return 2 * index + lane / 16;
#else
    return SUMS * (lane / 16) + index;
#endif
}

DEVICE void multiply_half(Sums &sums, const Half &x, const Half &w)
{
#pragma unroll
    for (int i = 0; i < sizeof x / (2 * DEPTH); i++) {
        if constexpr (Activation::is_f16)
            sums = MULTIPLY_F16(x.values<_Float16>(i), w.values<_Float16>(i), sums);
        else
            sums = MULTIPLY_BF16(x.values<Bf16Element>(i), w.values<Bf16Element>(i), sums);
    }
}

/* A record's FP32 products are added up apart, which keeps the error of a long row small. */
DEVICE void multiply_add(Sums &sums, const Operand &x, const Operand &w)
{
#ifdef __gfx90a__
    if constexpr (FLOAT_OPERANDS) {
        Sums part = {};
#pragma unroll
        for (int i = 0; i < SHARE_WORDS; i++)
            part = __builtin_amdgcn_mfma_f32_16x16x4f32(__uint_as_float(x.words[i]),
                                                        __uint_as_float(w.words[i]), part, 0, 0, 0);
        sums += part;
        return;
    }
#endif
    multiply_half(sums, x.half(0), w.half(0));
    multiply_half(sums, x.half(1), w.half(1));
}
