/*
 * cpu_inline's kernels on eight floats.
 */
#include "cpu/avx2.h"
#include "cpu/inline/kernels.h"

#ifdef __x86_64__

#define TARGET AVX2
#define INLINE AVX2_INLINE
#define PER_WORD 1
#define STORES_HALVES

enum { LANES = 8, ACCUMULATORS = 12 };

typedef __m256 floats;
typedef uint32_t words __attribute__((vector_size(32)));
typedef uint8_t octets __attribute__((vector_size(32)));

/* A shuffle sees only its own half of a vector, so each half has the whole table. */
#define BYTE_TABLE(...) ((__m256i)(octets){ __VA_ARGS__, __VA_ARGS__ })

static const bq_cpu_slicing FP4 = { 8, 1, 1 };

INLINE floats broadcast(float value)
{
    return _mm256_set1_ps(value);
}

INLINE floats multiply_add(floats left, floats right, floats sum)
{
    return _mm256_fmadd_ps(left, right, sum);
}

#define add_products multiply_add

INLINE float add_lanes(floats vector)
{
    __m128 four = _mm256_castps256_ps128(vector) + _mm256_extractf128_ps(vector, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE words spread_bytes(int64_t bytes, words picks)
{
    return (words)_mm256_shuffle_epi8(_mm256_set1_epi64x(bytes), (__m256i)picks);
}

/* The even or the odd bytes, as signed 16-bit numbers. */
INLINE words times_128(words bytes, int odd)
{
    return (words)_mm256_maddubs_epi16(_mm256_set1_epi16(odd ? INT16_MIN : 128), (__m256i)bytes);
}

INLINE floats from_halves(const uint16_t *halves)
{
    return _mm256_cvtph_ps(_mm_load_si128((const void *)halves));
}

INLINE words from_bytes(const uint8_t *bytes)
{
    return (words)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)bytes));
}

/*
 * Looks up the two bytes of each code's BF16, since permuting floats is slow on AMD's processors.
 * The first shuffle undoes what unpacking does to the order.
 */
INLINE void e2m1_slices(const uint8_t *codes, floats *slices)
{
    __m256i order = BYTE_TABLE(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    __m256i lows = BYTE_TABLE(0, 0, 128, 192, 0, 64, 128, 192, 0, 0, 128, 192, 0, 64, 128, 192);
    __m256i highs =
        BYTE_TABLE(0, 63, 63, 63, 64, 64, 64, 64, 128, 191, 191, 191, 192, 192, 192, 192);
    words bytes = (words)_mm256_shuffle_epi8(_mm256_loadu_si256((const void *)codes), order);
    UNROLLED
    for (int odd = 0; odd < 2; odd++) {
        __m256i nibbles = (__m256i)(bytes >> 4 * odd & 0x0f0f0f0f);
        __m256i low = _mm256_shuffle_epi8(lows, nibbles),
                high = _mm256_shuffle_epi8(highs, nibbles);
        words first = (words)_mm256_unpacklo_epi8(low, high);
        words second = (words)_mm256_unpackhi_epi8(low, high);
        slices[odd] = (floats)(first << 16);
        slices[odd + 2] = (floats)(first & 0xffff0000);
        slices[odd + 4] = (floats)(second << 16);
        slices[odd + 6] = (floats)(second & 0xffff0000);
    }
}

#include "cpu/inline/direct.h"
#include "cpu/inline/staged.h"

const bq_cpu_kernels bq_cpu_avx2 = { LANES, PER_WORD, &FP8, &FP4, add_direct, add_staged };

#endif
