/*
 * Scales in tiles of 128 rows by 4 columns. Within a tile's 512 bytes, rows 32 apart lie side by
 * side. Padding must be zero: a kernel multiplies by it, and stale bytes could be NaN.
 */
#include "bq_driver.h"
#include "bq_tensor.h"
#include "format/blocks.h"

enum { TILE_ROWS = 128, TILE_COLUMNS = 4, TILE_BYTES = TILE_ROWS * TILE_COLUMNS };

size_t bq_swizzled_bytes(bq_format format, int64_t n, int64_t k)
{
    if (!bq_scales_bytes(format, n, k) || bq_grid_of(format, n, k).scale_bytes > 1)
        return 0;
    bq_grid grid = bq_grid_of(format, n, k);
    return (size_t)(bq_ceil_div(grid.rows, TILE_ROWS) * bq_ceil_div(grid.columns, TILE_COLUMNS) *
                    TILE_BYTES);
}

static int64_t place_of(const bq_grid *grid, int64_t row, int64_t column)
{
    int64_t tile =
        row / TILE_ROWS * bq_ceil_div(grid->columns, TILE_COLUMNS) + column / TILE_COLUMNS;
    return tile * TILE_BYTES + row % 32 * 16 + row % TILE_ROWS / 32 * 4 + column % TILE_COLUMNS;
}

static bq_status check(const bq_tensor *tensor, const void *swizzled)
{
    bq_status status = bq_tensor_check_header(tensor);
    if (status == BQ_OK && !swizzled)
        return bq_fail(BQ_ERR_INPUT, "swizzled is NULL");
    if (status == BQ_OK && !bq_swizzled_bytes(tensor->format, tensor->n, tensor->k))
        return bq_fail(BQ_ERR_INPUT, "%s has float scales; expected mxfp8, mxfp4 or nvfp4",
                       bq_format_name((int)tensor->format));
    return status;
}

bq_status bq_scales_swizzle(const bq_tensor *tensor, void *swizzled)
{
    bq_status status = check(tensor, swizzled);
    if (status != BQ_OK || !swizzled)
        return status;
    bq_grid grid = bq_grid_of(tensor->format, tensor->n, tensor->k);
    memset(swizzled, 0, bq_swizzled_bytes(tensor->format, tensor->n, tensor->k));
    const uint8_t *plain = tensor->scales;
    for (int64_t row = 0; row < grid.rows; row++)
        for (int64_t column = 0; column < grid.columns; column++)
            ((uint8_t *)swizzled)[place_of(&grid, row, column)] = *plain++;
    return BQ_OK;
}

bq_status bq_scales_unswizzle(const void *swizzled, bq_tensor *tensor)
{
    bq_status status = check(tensor, swizzled);
    if (status != BQ_OK || !swizzled)
        return status;
    bq_grid grid = bq_grid_of(tensor->format, tensor->n, tensor->k);
    uint8_t *plain = tensor->scales;
    for (int64_t row = 0; row < grid.rows; row++)
        for (int64_t column = 0; column < grid.columns; column++)
            *plain++ = ((const uint8_t *)swizzled)[place_of(&grid, row, column)];
    return BQ_OK;
}
