/* The arithmetic of a product, and the layouts of operands in shared memory. Sums are of floats. */
#include "products.h"

#include "beliefs.h"
#include "numbers.h"

enum { BLOCK = 8, MOST_DEPTH = 64 };

typedef float floats __attribute__((vector_size(BLOCK * sizeof(float)), aligned(4)));
typedef double doubles __attribute__((vector_size(BLOCK * sizeof(double)), aligned(8)));

static float byte_values[UE4M3 + 1][256];

__attribute__((constructor)) static void fill_byte_values(void)
{
    for (u32 code = 0; code < 256; code++) {
        for (ptx_kind kind = E4M3; kind <= E2M1; kind++)
            byte_values[kind][code] = decode_small(format_of(kind), code);
        byte_values[UE8M0][code] = code == 255 ? NAN : ldexpf(1, (int)code - 127);
        byte_values[UE4M3][code] = decode_small(format_of(E4M3), code & 127);
    }
}

static u32 depth_of(ptx_kind kind)
{
    return kind == E2M1 ? 64 : kind == F16 || kind == BF16 ? 16 : 32;
}

/* Rows follow one another with no gap. */
static void decode_rows(const ptx_factor *factor, u32 first, u32 rows, float *restrict values)
{
    const u8 *codes = factor->codes[first];
    const u16 *halves = (const u16 *)codes;
    size_t count = (size_t)rows * depth_of(factor->kind);
    if (factor->kind == BF16)
        for (size_t i = 0; i < count; i++)
            values[i] = as_float((u32)halves[i] << 16);
    else if (factor->kind == F16)
        for (size_t i = 0; i < count; i++)
            values[i] = decode_small(format_of(F16), halves[i]);
    else if (factor->kind == E2M1)
        for (size_t i = 0; i < count / 2; i++) {
            values[2 * i] = byte_values[E2M1][codes[i]];
            values[2 * i + 1] = byte_values[E2M1][codes[i] >> 4];
        }
    else
        for (size_t i = 0; i < count; i++)
            values[i] = byte_values[factor->kind][codes[i]];
}

static inline void multiply_block(const float *a, size_t pitch, const floats *b, u32 depth,
                                  floats parts[BLOCK])
{
    for (u32 i = 0; i < BLOCK; i++)
        parts[i] = (floats){ 0 };
    for (u32 k = 0; k < depth; k++)
        for (u32 i = 0; i < BLOCK; i++)
            parts[i] += a[i * pitch + k] * b[k];
}

/* Eight of B's rows, from `column` on, against all of A's. Two scales may overflow a float. */
static void multiply_strip(const ptx_product *product, const float *a, u32 column, float *sums,
                           size_t pitch)
{
    u32 depth = depth_of(product->a.kind), groups = product->scale_count,
        length = depth / (groups ? groups : 1);
    const float *scale_values = byte_values[product->scale_kind];
    float rows[BLOCK * MOST_DEPTH];
    floats b[MOST_DEPTH], parts[BLOCK];
    doubles b_scales[MOST_SCALES];
    decode_rows(&product->b, column, BLOCK, rows);
    for (u32 j = 0; j < BLOCK; j++) {
        for (u32 k = 0; k < depth; k++)
            ((float *)b)[k * BLOCK + j] = rows[j * depth + k];
        for (u32 group = 0; group < groups; group++)
            b_scales[group][j] = scale_values[product->b.scales[column + j][group]];
    }
    for (u32 row = 0; row < product->a.rows; row += BLOCK) {
        for (u32 group = 0; group * length < depth; group++) {
            multiply_block(a + row * depth + group * length, depth, b + group * length, length,
                           parts);
            for (u32 i = 0; groups && i < BLOCK; i++) {
                doubles scales =
                    b_scales[group] * (double)scale_values[product->a.scales[row + i][group]];
                parts[i] = __builtin_convertvector(
                    __builtin_convertvector(parts[i], doubles) * scales, floats);
            }
            for (u32 i = 0; i < BLOCK; i++) {
                floats *to = (floats *)(sums + (row + i) * pitch + column);
                *to = product->adds || group ? *to + parts[i] : parts[i];
            }
        }
    }
}

void ptx_multiply(const ptx_product *product, float *sums, size_t pitch)
{
    static _Alignas(64) float a[TENSOR_LANES * MOST_DEPTH];
    decode_rows(&product->a, 0, product->a.rows, a);
    for (u32 column = 0; column < product->b.rows; column += BLOCK)
        multiply_strip(product, a, column, sums, pitch);
}

/* The swizzle is of the whole address, so a tile's start may be partway along its lines. */
static const u8 *cell_at(const ptx_block *block, const ptx_tile *tile, u32 offset)
{
    u32 at = ptx_planted == SWIZZLE_FROM_START ? tile->start + swizzled(offset, tile->line)
                                               : swizzled(tile->start + offset, tile->line);
    if (at < SHARED_START || at + 16 > ptx_gpu.shared_end)
        ptx_fail("an operand reaches %#x, outside shared memory, which ends at %#x", at,
                 ptx_gpu.shared_end);
    return block->shared + at;
}

/* Lines run along M or N. The leading offset is between lines, and the stride between 8s of K. */
static void read_mn_major(const ptx_block *block, const ptx_tile *tile, u32 first_row, u32 rows,
                          u8 (*codes)[STEP_BYTES])
{
    u32 element = tile->element;
    for (u32 k = 0; k < STEP_BYTES / element; k++) {
        for (u32 row = 0; row < rows; row += 8) {
            u32 along = (first_row + row) * element;
            u32 offset = along / tile->line * tile->leading + along % tile->line +
                         k / 8 * tile->stride + k % 8 * tile->line;
            const u8 *cell = cell_at(block, tile, offset & ~15) + offset % 16;
            for (u32 i = 0; i < 8; i++)
                for (u32 byte = 0; byte < element; byte++)
                    codes[row + i][k * element + byte] = cell[i * element + byte];
        }
    }
}

void ptx_read_tile(const ptx_block *block, const ptx_tile *tile, u32 first_row, u32 rows, u32 bytes,
                   u8 (*codes)[STEP_BYTES])
{
    ptx_require(block->live_warps, "a block outlives every access to its shared memory");
    if (tile->mn_major) {
        read_mn_major(block, tile, first_row, rows, codes);
        return;
    }
    u32 next_cell = tile->line == 16 ? tile->leading : 16;
    for (u32 i = 0; i < rows; i++) {
        u32 offset = (first_row + i) / 8 * tile->stride + (first_row + i) % 8 * tile->line;
        for (u32 cell = 0; cell < bytes / 16; cell++)
            memcpy(codes[i] + 16 * cell, cell_at(block, tile, offset + cell * next_cell), 16);
    }
}
