/* ldmatrix, mma.sync and wgmma, with the fragment layouts of the PTX manual. */
#include <string.h>

#include "bq_format.h"
#include "emulator.h"

typedef struct fragment {
    bool f16;
    int tokens;
    float *sums;
    const uint32_t *a;
    uint32_t b[2];
    uint64_t descriptor;
} fragment;

static float values[2][1 << 16]; /* of BF16 and F16 */
static float fp8_values[256];

__attribute__((constructor)) static void fill_values(void)
{
    for (uint32_t bits = 0; bits < 1 << 16; bits++) {
        values[0][bits] = bq_bf16_decode((uint16_t)bits);
        fp8_values[bits % 256] = bq_e4m3_decode((uint8_t)bits);
        values[1][bits] = bq_f16_decode((uint16_t)bits);
    }
}

typedef struct matrix_rows {
    uint32_t *b;
    uint32_t row;
} matrix_rows;

static void deal_matrices(void **lanes)
{
    for (int row = 0; row < 32; row++) {
        const unsigned char *from = emulator_shared(((matrix_rows *)lanes[row])->row, 16);
        for (size_t word = 0; word < 4; word++)
            memcpy(((matrix_rows *)lanes[row % 8 * 4 + word])->b + row / 8, from + 4 * word, 4);
    }
}

void emulator_load_matrices(uint32_t b[4], uint32_t row) // NOLINT(readability-non-const-parameter)
{
    emulator_with_warp(&(matrix_rows){ b, row }, deal_matrices);
}

static void gather_a(void **lanes, float a[16][16])
{
    for (int lane = 0; lane < 32; lane++) {
        const fragment *held = lanes[lane];
        for (int i = 0; i < 8; i++)
            a[i / 4 * 8 + lane % 4 * 2 + i % 2][i / 2 % 2 * 8 + lane / 4] =
                values[held->f16][held->a[i / 2] >> i % 2 * 16 & 0xFFFF];
    }
}

/* Adds a[column][row] times one token's 16 columns to the lanes that hold its sums. */
static void add_token(void **lanes, float a[16][16], int token, const uint16_t b[16])
{
    const float *value = values[((const fragment *)lanes[0])->f16];
    float sums[16] = { 0 };
    for (int column = 0; column < 16; column++)
        for (int row = 0; row < 16; row++)
            sums[row] += a[column][row] * value[b[column]];
    for (int row = 0; row < 16; row++) {
        const fragment *held = lanes[row % 8 * 4 + token % 8 / 2];
        held->sums[token / 8 * 4 + row / 8 * 2 + token % 2] += sums[row];
    }
}

static void multiply_registers(void **lanes)
{
    float a[16][16];
    gather_a(lanes, a);
    for (int token = 0; token < 8; token++) {
        uint32_t b[8];
        for (int i = 0; i < 8; i++)
            b[i] = ((const fragment *)lanes[token * 4 + i % 4])->b[i / 4];
        uint16_t halves[16];
        memcpy(halves, b, sizeof halves);
        add_token(lanes, a, token, halves);
    }
}

static void multiply_shared(void **lanes)
{
    const fragment *first = lanes[0];
    uint32_t start = emulator_self->shared_address + (first->descriptor & 0x3FFF) * 16;
    uint32_t group_pitch = (first->descriptor >> 32 & 0x3FFF) * 16;
    emulator_require(first->descriptor >> 62 == 1, "wgmma's tiles are swizzled by 128 bytes");
    float a[16][16];
    gather_a(lanes, a);
    for (int token = 0; token < first->tokens; token++) {
        uint32_t row = start + token / 8 * group_pitch + token % 8 * 128;
        uint16_t b[16];
        memcpy(b, emulator_shared(emulator_swizzle(row), 16), 16);
        memcpy(b + 8, emulator_shared(emulator_swizzle(row + 16), 16), 16);
        add_token(lanes, a, token, b);
    }
}

// NOLINTBEGIN(readability-non-const-parameter): the sums are written through the fragment
void emulator_mma(bool f16, float *sums, const uint32_t a[4], uint32_t b0, uint32_t b1)
{
    emulator_with_warp(&(fragment){ f16, 8, sums, a, { b0, b1 }, 0 }, multiply_registers);
}

void emulator_wgmma(bool f16, int tokens, float *sums, const uint32_t a[4], uint64_t descriptor)
{
    emulator_with_warp(&(fragment){ f16, tokens, sums, a, { 0 }, descriptor }, multiply_shared);
}
// NOLINTEND(readability-non-const-parameter)

static void read_codes(uint64_t descriptor, unsigned row, float codes[32])
{
    uint32_t start = emulator_self->shared_address + (descriptor & 0x3FFF) * 16;
    emulator_require(descriptor >> 62 == 1 || descriptor >> 62 == 2,
                     "wgmma's tiles are swizzled by 128 or 64 bytes");
    uint32_t row_bytes = 256 >> (descriptor >> 62);
    start += row / 8 * (descriptor >> 32 & 0x3FFF) * 16 + row % 8 * row_bytes;
    for (uint32_t cell = 0; cell < 32; cell += 16) {
        uint32_t place = start + cell;
        const unsigned char *from = emulator_shared(place ^ (place >> 3 & (row_bytes - 16)), 16);
        for (int i = 0; i < 16; i++)
            codes[cell + i] = fp8_values[from[i]];
    }
}

void emulator_wgmma_fp8(int columns, float *sums, uint64_t a, const unsigned char *held, uint64_t b)
{
    unsigned thread = emulator_self->thread.x % 128;
    float rows[2][32], column[32];
    for (int i = 0; held && i < 64; i++)
        rows[i / 32][i % 32] = fp8_values[held[i]];
    for (unsigned half = 0; !held && half < 2; half++)
        read_codes(a, thread / 32 * 16 + thread % 32 / 4 + 8 * half, rows[half]);
    for (int i = 0; i < columns / 4; i++) {
        read_codes(b, i / 2 * 8 + thread % 4 * 2 + i % 2, column);
        for (int half = 0; half < 2; half++)
            for (int k = 0; k < 32; k++)
                sums[i / 2 * 4 + half * 2 + i % 2] += rows[half][k] * column[k];
    }
}
