/* The matrix instructions, with the lanes of AMD's matrix instruction calculator. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "amd.h"
#include "bq_format.h"

typedef struct share {
    emulator_unit unit;
    emulator_element element;
    int count;
    const void *a, *b;
    float *d;
} share;

typedef union word {
    float value;
    int32_t bits;
} word;

static int lanes_of(emulator_unit unit)
{
    return unit == EMULATOR_WMMA_11 || unit == EMULATOR_WMMA_12 ? 32 : 64;
}

static int column_of(const share *lane, int group, int index)
{
    if (lane->unit == EMULATOR_WMMA_11)
        return index;
    if (lane->unit == EMULATOR_WMMA_12)
        return index / 4 * 8 + group * 4 + index % 4;
    return group * lane->count + index;
}

static int row_of(emulator_unit unit, int group, int index)
{
    if (unit == EMULATOR_WMMA_11)
        return 2 * index + group;
    return (unit == EMULATOR_WMMA_12 ? 8 : 4) * group + index;
}

static float value_of(const share *lane, const void *values, int index)
{
    if (lane->element == EMULATOR_F32)
        return ((const float *)values)[index];
    uint16_t bits = ((const uint16_t *)values)[index];
    uint16_t exponent = lane->element == EMULATOR_F16 ? 0x7C00 : 0x7F80;
    bool flushes = lane->unit == EMULATOR_FLUSHING_MFMA ||
                   (lane->unit == EMULATOR_WMMA_11 && lane->element == EMULATOR_BF16);
    if (flushes && !(bits & exponent))
        return 0;
    if (lane->element == EMULATOR_F16)
        return bq_f16_decode(bits);
    return (word){ .bits = (int32_t)((uint32_t)bits << 16) }.value;
}

static int32_t larger(int32_t first, int32_t second)
{
    return first > second ? first : second;
}

/* Cut short, and one too low if it is negative, even if it is minus zero. */
static int32_t units_of(float term)
{
    return (int32_t)(term * 0x1p24f) + ((word){ term }.bits >> 31);
}

/*
 * gfx11 adds two products at a time. As AMD's simulator has it from a card's outputs, it keeps 24
 * bits below the larger product or 26 below the sum, overstates each term whose sign is not the
 * sum's, and flushes a subnormal result.
 */
static inline float add_as_gfx11(float sum, float first, float second)
{
    enum { EXPONENT = 0x7F800000, DOUBLING = 1 << 23 };
    int32_t of_sum = (word){ sum }.bits & EXPONENT;
    int32_t of_products = larger((word){ first }.bits & EXPONENT, (word){ second }.bits & EXPONENT);
    int32_t largest = larger(of_sum, of_products);
    word top = { .bits = larger(larger(of_sum - 2 * DOUBLING, of_products), DOUBLING) };
    top.value = copysignf(top.value, sum);
    int32_t units =
        units_of(sum / top.value) + units_of(first / top.value) + units_of(second / top.value);
    float result = (float)(largest ? units : 0) * 0x1p-24f * top.value;
    return largest == EXPONENT ? sum + first + second : fabsf(result) < FLT_MIN ? 0 : result;
}

/* a and b are [k][row or column]. */
static void add_in_pairs(int depth, float a[][16], float b[][16], int row, float *restrict sums)
{
    for (int k = 0; k < depth; k += 2)
        for (int i = 0; i < 16; i++)
            sums[i] = add_as_gfx11(sums[i], a[k][row] * b[k][i], a[k + 1][row] * b[k + 1][i]);
}

static void add_together(int depth, float a[][16], float b[][16], int row, float *restrict sums)
{
    float products[16] = { 0 };
    for (int k = 0; k < depth; k++)
        for (int i = 0; i < 16; i++)
            products[i] += a[k][row] * b[k][i];
    for (int i = 0; i < 16; i++)
        sums[i] += products[i];
}

static void multiply(void **brought)
{
    share **lanes = (share **)brought;
    const share *first = lanes[0];
    int count = lanes_of(first->unit), distinct = first->unit == EMULATOR_WMMA_11 ? 16 : count;
    float a[32][16], b[32][16], d[16][16];
    for (int i = 0; i < distinct; i++) {
        for (int j = 0; j < first->count; j++) {
            a[column_of(first, i / 16, j)][i % 16] = value_of(first, lanes[i]->a, j);
            b[column_of(first, i / 16, j)][i % 16] = value_of(first, lanes[i]->b, j);
        }
    }
    for (int i = distinct; i < count; i++)
        emulator_require(!memcmp(lanes[i]->a, lanes[i - 16]->a, 32) &&
                             !memcmp(lanes[i]->b, lanes[i - 16]->b, 32),
                         "both halves of a wave bring the same operands");
    for (int i = 0; i < count; i++)
        for (int j = 0; j < 256 / count; j++)
            d[row_of(first->unit, i / 16, j)][i % 16] = lanes[i]->d[j];
    for (int row = 0, depth = first->count * distinct / 16; row < 16; row++)
        (first->unit == EMULATOR_WMMA_11 ? add_in_pairs : add_together)(depth, a, b, row, d[row]);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < 256 / count; j++)
            lanes[i]->d[j] = d[row_of(first->unit, i / 16, j)][i % 16];
}

void emulator_matrix(emulator_unit unit, emulator_element element, int count, const void *a,
                     const void *b, float *d)
{
    emulator_with_lanes(lanes_of(unit), &(share){ unit, element, count, a, b, d }, multiply);
}
