/*
 * Slices and reordered rows. Both copy a window of columns from a list of rows, and give each new
 * block the scale of the old block that its first weight came from.
 */
#include <inttypes.h>
#include <stdio.h>

#include "bq_driver.h"
#include "bq_tensor.h"
#include "format/blocks.h"

enum { MOST_SHARDS_LISTED = 64 };

typedef struct window {
    const int64_t *rows; /* NULL for those from first_row on */
    int64_t first_row, n, first_column, k;
} window;

static int64_t source_row(const window *part, int64_t row)
{
    return part->rows ? part->rows[row] : part->first_row + row;
}

static bq_status copy_window(const bq_tensor *tensor, const window *part, bq_tensor *copy)
{
    if (copy == tensor)
        return bq_fail(BQ_ERR_INPUT, "the result must be a tensor of its own");
    bq_status status = bq_tensor_allocate(tensor->format, part->n, part->k, copy);
    if (status != BQ_OK)
        return status;
    copy->tensor_scale = outer_scale(tensor);
    bq_grid from = bq_grid_of(tensor->format, tensor->n, tensor->k);
    bq_grid to = bq_grid_of(tensor->format, part->n, part->k);
    const char *codes = (const char *)tensor->codes + part->first_column * from.code_bits / 8;
    for (int64_t row = 0; row < part->n; row++)
        memcpy((char *)copy->codes + row * to.row_bytes,
               codes + source_row(part, row) * from.row_bytes, (size_t)to.row_bytes);

    int64_t width = from.scale_bytes;
    for (int64_t row = 0; row < to.rows; row++) {
        int64_t first = source_row(part, row * to.block_rows) / from.block_rows * from.columns +
                        part->first_column / from.block_columns;
        memcpy((char *)copy->scales + row * to.columns * width,
               (const char *)tensor->scales + first * width, (size_t)(to.columns * width));
    }
    return BQ_OK;
}

static int64_t block_along(const bq_format_info *info, bq_dimension dimension)
{
    return dimension == BQ_DIMENSION_N ? info->block_rows : info->block_columns;
}

static bool can_slice(const bq_format_info *info, bq_dimension dimension, int64_t first,
                      int64_t count)
{
    int64_t block = block_along(info, dimension);
    if (dimension == BQ_DIMENSION_K && (first % info->k_multiple || count % info->k_multiple))
        return false;
    return block == 0 || first % block == 0 || first % block + count <= block;
}

static bq_status read_extent(const bq_tensor *tensor, bq_dimension dimension, int64_t *extent)
{
    bq_status status = bq_tensor_check_header(tensor);
    if (status != BQ_OK)
        return status;
    if ((unsigned)dimension > BQ_DIMENSION_K)
        return bq_fail(BQ_ERR_INPUT, "there is no dimension %d", (int)dimension);
    *extent = dimension == BQ_DIMENSION_N ? tensor->n : tensor->k;
    return BQ_OK;
}

static const char *units_of(bq_dimension dimension)
{
    return dimension == BQ_DIMENSION_N ? "rows" : "columns";
}

bq_status bq_tensor_slice(const bq_tensor *tensor, bq_dimension dimension, int64_t first,
                          int64_t count, bq_tensor *slice)
{
    int64_t extent = 0;
    bq_status status = read_extent(tensor, dimension, &extent);
    if (status != BQ_OK)
        return status;
    if (first < 0 || count < 1 || count > extent - first)
        return bq_fail(BQ_ERR_INPUT,
                       "%" PRId64 " %s from %" PRId64 " are not among the tensor's %" PRId64, count,
                       units_of(dimension), first, extent);
    const bq_format_info *info = bq_format_describe(tensor->format);
    if (!can_slice(info, dimension, first, count))
        return bq_fail(BQ_ERR_INPUT, "%" PRId64 " %s from %" PRId64 " cut %s's blocks of %" PRId64,
                       count, units_of(dimension), first, bq_format_name((int)tensor->format),
                       block_along(info, dimension));
    window rows = { .first_row = first, .n = count, .k = tensor->k };
    window columns = { .n = tensor->n, .first_column = first, .k = count };
    return copy_window(tensor, dimension == BQ_DIMENSION_N ? &rows : &columns, slice);
}

bool bq_format_can_shard(bq_format format, bq_dimension dimension, int64_t extent, int64_t shards)
{
    const bq_format_info *info = bq_format_describe(format);
    if (!info || extent < 1 || shards < 1 || extent % shards)
        return false;
    /* Where a shard starts within its block repeats after one block's worth of shards. */
    int64_t count = extent / shards;
    for (int64_t i = 0; i < bq_min(shards, block_along(info, dimension) + 1); i++)
        if (!can_slice(info, dimension, i * count, count))
            return false;
    return true;
}

bq_status bq_tensor_shard(const bq_tensor *tensor, bq_dimension dimension, int64_t index,
                          int64_t shards, bq_tensor *shard)
{
    int64_t extent = 0;
    bq_status status = read_extent(tensor, dimension, &extent);
    if (status != BQ_OK)
        return status;
    if (index < 0 || index >= shards)
        return bq_fail(BQ_ERR_INPUT, "there is no shard %" PRId64 " of %" PRId64, index, shards);
    if (bq_format_can_shard(tensor->format, dimension, extent, shards))
        return bq_tensor_slice(tensor, dimension, extent / shards * index, extent / shards, shard);

    char valid[4 * MOST_SHARDS_LISTED] = "1";
    for (int other = 2; other <= MOST_SHARDS_LISTED; other++)
        if (bq_format_can_shard(tensor->format, dimension, extent, other))
            sprintf(valid + strlen(valid), ", %d", other);
    return bq_fail(BQ_ERR_INPUT,
                   "%" PRId64 " %s of %s do not make %" PRId64 " shards; valid splits: %s", extent,
                   units_of(dimension), bq_format_name((int)tensor->format), shards, valid);
}

bq_status bq_tensor_take_rows(const bq_tensor *tensor, const int64_t *rows, int64_t count,
                              bq_tensor *taken)
{
    bq_status status = bq_tensor_check_header(tensor);
    if (status != BQ_OK)
        return status;
    if (!rows)
        return bq_fail(BQ_ERR_INPUT, "rows is NULL");
    int64_t block = bq_format_describe(tensor->format)->block_rows;
    for (int64_t i = 0; i < count; i++) {
        if (rows[i] < 0 || rows[i] >= tensor->n)
            return bq_fail(BQ_ERR_INPUT, "row %" PRId64 " is not among the tensor's %" PRId64,
                           rows[i], tensor->n);
        if (block && rows[i] / block != rows[i - i % block] / block)
            return bq_fail(BQ_ERR_INPUT,
                           "rows %" PRId64 " and %" PRId64
                           " have different scales, and would share a block of %" PRId64,
                           rows[i - i % block], rows[i], block);
    }
    return copy_window(tensor, &(window){ .rows = rows, .n = count, .k = tensor->k }, taken);
}
