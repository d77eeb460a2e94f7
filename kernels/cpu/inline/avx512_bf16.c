/*
 * cpu_inline's kernels on sixteen pairs of BF16 values. Products are exact and sums are floats, but
 * the instruction takes subnormals as zero, so launch.c keeps such inputs away.
 */
#include "cpu/inline/kernels.h"

#ifdef __x86_64__

#define TARGET __attribute__((target("avx512f,avx512bw,avx512vbmi,avx512bf16")))
#define PER_WORD 2

#include "cpu/inline/avx512.h"

static const bq_cpu_slicing FP8 = { 2, 8, 1 }, FP4 = { 4, 1, 1 };

/* Constant expressions for the BF16 of an E4M3 magnitude. Codes below 8 are subnormal. */
#define SUBNORMAL(code)                                                                            \
    ((code) >= 4 ? 0x3b80 + (code)*32 : (code) >= 2 ? 0x3b00 + (code)*64 : (code)*0x3b00)
#define BYTE(shift, code) (uint8_t)(((code) >= 8 ? 0x3c00 + (code)*16 : SUBNORMAL(code)) >> (shift))
#define BYTES_4(shift, code)                                                                       \
    BYTE(shift, code), BYTE(shift, (code) + 1), BYTE(shift, (code) + 2), BYTE(shift, (code) + 3)
#define BYTES_16(shift, code)                                                                      \
    BYTES_4(shift, code), BYTES_4(shift, (code) + 4), BYTES_4(shift, (code) + 8),                  \
        BYTES_4(shift, (code) + 12)
#define BYTES_64(shift, code)                                                                      \
    BYTES_16(shift, code), BYTES_16(shift, (code) + 16), BYTES_16(shift, (code) + 32),             \
        BYTES_16(shift, (code) + 48)

static const uint8_t low_bytes[] = { BYTES_64(0, 0), BYTES_64(0, 64) };
static const uint8_t high_bytes[] = { BYTES_64(8, 0), BYTES_64(8, 64) };

INLINE floats add_products(floats left, floats right, floats sum)
{
    return _mm512_dpbf16_ps(sum, (__m512bh)left, (__m512bh)right);
}

INLINE __m512i look_up(const uint8_t table[128], __m512i codes)
{
    return _mm512_permutex2var_epi8(_mm512_loadu_si512(table), codes,
                                    _mm512_loadu_si512(table + 64));
}

INLINE void e4m3_slices(const uint8_t *codes, floats *slices)
{
    __m512i bytes = _mm512_loadu_si512(codes);
    __m512i low = look_up(low_bytes, bytes);
    __m512i high = look_up(high_bytes, bytes) | (bytes & _mm512_set1_epi8(INT8_MIN));
    slices[0] = (floats)_mm512_unpacklo_epi8(low, high);
    slices[1] = (floats)_mm512_unpackhi_epi8(low, high);
}

/* The look-up reads five bits, so the table is there twice. */
INLINE void e2m1_slices(const uint8_t *codes, floats *slices)
{
    __m256i values = _mm512_cvtepi32_epi16((__m512i)((words)e2m1_table() >> 16));
    __m512i table = _mm512_broadcast_i64x4(values);
    words nibbles = (words)_mm512_loadu_si512(codes);
    UNROLLED
    for (int i = 0; i < 4; i++)
        slices[i] = (floats)_mm512_permutexvar_epi16((__m512i)(nibbles >> 4 * i), table);
}

/* Turns a decoded row to pairs, in place. */
INLINE void pack_row(float *row, int64_t columns)
{
    floats *vectors = (floats *)row;
    for (int64_t i = 0; i < bq_ceil_div(columns, 2 * LANES); i++)
        vectors[i] = (floats)_mm512_cvtne2ps_pbh(vectors[2 * i + 1], vectors[2 * i]);
}

#include "cpu/inline/direct.h"
#include "cpu/inline/staged.h"

const bq_cpu_kernels bq_cpu_avx512_bf16 = { LANES, PER_WORD, &FP8, &FP4, add_direct, add_staged };

#endif
