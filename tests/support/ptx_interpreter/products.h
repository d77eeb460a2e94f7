/*
 * What every tensor-core instruction comes down to. Each takes 32 bytes from every row of its two
 * operands, whatever their type, so the instructions differ only in where those bytes lie.
 */
#ifndef BQ_TESTS_PTX_PRODUCTS_H
#define BQ_TESTS_PTX_PRODUCTS_H

#include "machine.h"

enum { STEP_BYTES = 32, MOST_ROWS = 256, MOST_SCALES = 4 };

typedef struct ptx_factor {
    ptx_kind kind;
    u32 rows; /* a multiple of 8 */
    _Alignas(32) u8 codes[MOST_ROWS][STEP_BYTES];
    u8 scales[MOST_ROWS][MOST_SCALES];
} ptx_factor;

typedef struct ptx_product {
    ptx_factor a, b;
    u32 scale_count; /* in a row: 0, 1, 2 or 4 */
    ptx_kind scale_kind;
    bool adds;
} ptx_product;

/* Row i of A times row j of B goes to sums[i * pitch + j]. */
void ptx_multiply(const ptx_product *product, float *sums, size_t pitch);

/* An operand in shared memory, from a descriptor of either generation. All but the last are bytes.
 */
typedef struct ptx_tile {
    u32 start, leading, stride;
    u32 line; /* of the swizzle, or 16 for none */
    u32 element;
    bool mn_major;
} ptx_tile;

/* Reads the first `bytes` of some rows. */
void ptx_read_tile(const ptx_block *block, const ptx_tile *tile, u32 first_row, u32 rows, u32 bytes,
                   u8 (*codes)[STEP_BYTES]);

#endif
