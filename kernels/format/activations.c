/*
 * Quantizing activations. A row at a time becomes a tensor of one row, so its scales follow the
 * weights' rules. Unlike weights, activations are never refused for their values.
 */
#include <inttypes.h>

#include "bq_activations.h"
#include "bq_driver.h"
#include "format/blocks.h"

enum { PIECE = 128 }; /* the most columns that are held at once */

bq_status bq_scaling_check(bq_format format, bq_scaling scaling)
{
    const bq_format_row *row = bq_format_row_of(format);
    if (!row || !bq_scaling_name((int)scaling))
        return bq_fail(BQ_ERR_INPUT, "there is no format %d with scaling %d", (int)format,
                       (int)scaling);
    if (!row->activations)
        return bq_fail(BQ_ERR_INPUT, "%s has no form with quantized activations",
                       bq_format_name((int)format));
    if (scaling == BQ_SCALING_STATIC && row->info.scale_type != BQ_SCALE_F32)
        return bq_fail(BQ_ERR_INPUT, "scaling is static; %s needs dynamic or prequantized%s",
                       bq_format_name((int)format),
                       row->tensor_scale ? ", which both take a fixed tensor scale" : "");
    return BQ_OK;
}

bq_activation_sizes bq_activation_sizes_of(bq_format format, int64_t k)
{
    bq_grid grid = bq_grid_of(format, 1, k);
    return (bq_activation_sizes){ grid.block_columns, grid.columns, grid.row_bytes,
                                  grid.scale_bytes };
}

bq_activations bq_activations_rows(const bq_activations *all, int64_t first, int64_t count)
{
    bq_activations some = *all;
    bool codes = all->scaling == BQ_SCALING_PREQUANTIZED;
    some.rows = count;
    some.x = (const char *)all->x +
             first * all->x_stride * (codes ? 1 : (int64_t)bq_dtype_bytes(all->dtype));
    if (codes)
        some.scales =
            (const char *)all->scales +
            first * all->scale_row_stride * bq_grid_of(all->format, 1, all->k).scale_bytes;
    return some;
}

/* The activations with every default filled in. */
typedef struct source {
    bq_activations in;
    bq_grid grid;
    int64_t x_pitch; /* in bytes */
    float tensor_scale;
} source;

static bq_status read_source(const bq_activations *given, bool has_outputs, source *self)
{
    if (!given || !has_outputs || !given->x || (given->scaling && !given->scales)) {
        bq_fail(BQ_ERR_INPUT, "the activations, one of their arrays or an output is NULL");
        return BQ_ERR_INPUT;
    }
    BQ_TRY(bq_scaling_check(given->format, given->scaling));
    BQ_TRY(bq_problem_check(&BQ_INIT(bq_problem, .format = given->format,
                                     .activation = given->dtype, .n = 1, .k = given->k)));
    *self = (source){ *given, bq_grid_of(given->format, 1, given->k), 0, 1 };
    bool codes = given->scaling == BQ_SCALING_PREQUANTIZED;
    int64_t width = codes ? self->grid.row_bytes : given->k;
    if (given->x_stride && given->x_stride < width)
        return bq_fail(BQ_ERR_INPUT, "x_stride is %" PRId64 "; expected 0, or at least %" PRId64,
                       given->x_stride, width);
    self->x_pitch = (given->x_stride ? given->x_stride : width) *
                    (codes ? 1 : (int64_t)bq_dtype_bytes(given->dtype));
    if (!given->scale_row_stride && !given->scale_column_stride) {
        self->in.scale_row_stride = self->grid.columns;
        self->in.scale_column_stride = 1;
    }
    if (bq_format_row_of(given->format)->tensor_scale && given->tensor_scale)
        self->tensor_scale = *given->tensor_scale;
    return BQ_OK;
}

static void load_values(const source *self, int64_t row, int64_t column, int64_t count,
                        float values[PIECE])
{
    const char *start = (const char *)self->in.x + row * self->x_pitch;
    bq_to_floats(self->in.dtype, start + column * (int64_t)bq_dtype_bytes(self->in.dtype), values,
                 (size_t)count);
}

static float largest_magnitude(const source *self, int64_t row, int64_t first, int64_t end)
{
    uint32_t largest = 0; /* as an integer, so that NaN wins */
    for (int64_t column = first; column < end; column += PIECE) {
        float values[PIECE];
        int64_t count = bq_min(PIECE, end - column);
        load_values(self, row, column, count, values);
        for (int64_t i = 0; i < count; i++) {
            uint32_t bits = bits_of_float(values[i]) & 0x7fffffff;
            largest = bits > largest ? bits : largest;
        }
    }
    return float_of_bits(largest);
}

/* A scale as it is stored: a float, or its first byte. */
static float find_scale(const source *self, int64_t row, int64_t block, int64_t first, int64_t end)
{
    const bq_activations *in = &self->in;
    const bq_grid *grid = &self->grid;
    float stored = 0;
    if (in->scaling) {
        int64_t index = row * in->scale_row_stride + block * in->scale_column_stride;
        int64_t offset = in->scaling == BQ_SCALING_STATIC ? 0 : index * grid->scale_bytes;
        memcpy(&stored, (const char *)in->scales + offset, (size_t)grid->scale_bytes);
        return stored;
    }
    float largest = largest_magnitude(self, row, first, end);
    bq_tensor one = { .format = in->format, .scales = &stored, .tensor_scale = self->tensor_scale };
    if (isfinite(largest))
        bq_store_scale(&one, grid, 0, largest, BQ_SCALE_RCEIL);
    else if (grid->scale_type == BQ_SCALE_F32)
        stored = NAN;
    else
        memset(&stored, grid->scale_type == BQ_SCALE_E8M0 ? E8M0_NAN_CODE : E4M3_NAN_CODE, 1);
    return stored;
}

static void find_codes(const source *self, int64_t row, int64_t column, int64_t count, float scale,
                       uint8_t *codes)
{
    int bits = self->grid.code_bits;
    if (self->in.scaling == BQ_SCALING_PREQUANTIZED) {
        memcpy(codes, (const char *)self->in.x + row * self->x_pitch + column * bits / 8,
               (size_t)(count * bits / 8));
        return;
    }
    float values[PIECE];
    float divisor = scale * self->tensor_scale > 0 ? scale * self->tensor_scale : 1;
    load_values(self, row, column, count, values);
    for (int64_t i = 0; i < count; i++)
        store_code(&self->grid, codes, i, isnan(values[i]) ? NAN : values[i] / divisor);
}

static void decode_piece(const source *self, const uint8_t *codes, int64_t count, float scale,
                         float *values)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = code_at(&self->grid, codes, i) * scale * self->tensor_scale;
}

/* Fills a row's codes and scales, or else its values. */
static void convert_row(const source *self, int64_t row, uint8_t *codes, char *scales,
                        float *values)
{
    const bq_grid *grid = &self->grid;
    for (int64_t block = 0; block < grid->columns; block++) {
        int64_t first = block * grid->block_columns;
        int64_t end = bq_min(first + grid->block_columns, self->in.k);
        float stored = find_scale(self, row, block, first, end);
        float scale = scale_at(grid->scale_type, &stored, 0);
        if (scales)
            memcpy(scales + block * grid->scale_bytes, &stored, (size_t)grid->scale_bytes);
        for (int64_t column = first; column < end; column += PIECE) {
            uint8_t piece[PIECE] = { 0 };
            int64_t count = bq_min(PIECE, end - column);
            find_codes(self, row, column, count, scale,
                       codes ? codes + column * grid->code_bits / 8 : piece);
            if (values)
                decode_piece(self, piece, count, scale, values + column);
        }
    }
}

bq_status bq_activations_quantize(const bq_activations *activations, void *codes, void *scales)
{
    source self;
    BQ_TRY(read_source(activations, codes && scales, &self));
    for (int64_t row = 0; row < self.in.rows; row++)
        convert_row(&self, row, (uint8_t *)codes + row * self.grid.row_bytes,
                    (char *)scales + row * self.grid.columns * self.grid.scale_bytes, NULL);
    return BQ_OK;
}

bq_status bq_activations_decode(const bq_activations *activations, float *values)
{
    source self;
    BQ_TRY(read_source(activations, values != NULL, &self));
    for (int64_t row = 0; row < self.in.rows; row++)
        convert_row(&self, row, NULL, NULL, values + row * self.in.k);
    return BQ_OK;
}
