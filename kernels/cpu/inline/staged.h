/*
 * The kernel for many tokens: a tile is decoded into the cache, and each of its words is broadcast
 * against vectors of tokens. So the weights are never transposed.
 *
 * A BF16 holds any code times an E8M0 or E4M3 scale exactly, but not times a float. Tiles of pairs
 * therefore leave float scales out, and those multiply the sums.
 *
 * The including file defines what direct.h needs, ACCUMULATORS, and for pairs pack_row.
 */

enum { MOST_VECTORS = 4 };

static TARGET void decode_tile(const bq_cpu_product *product)
{
    static const float one = 1;
    bq_cpu_weights weights = *product->weights;
    bq_cpu_span rows = product->sums.rows;
    if (PER_WORD == 2)
        weights.tensor.tensor_scale = 1;
    if (PER_WORD == 2 && coding_of(&weights.grid) == CODING_FP8) {
        weights.tensor.scales = (void *)&one;
        weights.grid.block_rows = weights.tensor.n;
        weights.grid.columns = 1;
    }
    for (int64_t i = 0; i < bq_round_up(rows.count, STAGED_ROWS); i++) {
        float *row = product->tile + i * STAGED_STRIDE;
        if (i >= rows.count) {
            memset(row, 0, STAGED_STRIDE * sizeof *row);
            continue;
        }
        bq_cpu_decode(CPU_ARCH_AVX2, &weights, (bq_cpu_span){ rows.first + i, 1 }, product->columns,
                      row, STAGED_STRIDE);
#if PER_WORD == 2
        pack_row(row, product->columns.count);
#endif
    }
}

/* Rows are too short a stream for the processor to see, so ask for their next tile. */
INLINE void prefetch_rows(const bq_cpu_product *product, int64_t first_row, int rows)
{
    const bq_grid *grid = &product->weights->grid;
    int64_t bytes = product->columns.count * grid->code_bits / 8;
    const char *next = (const char *)product->weights->tensor.codes +
                       (product->sums.rows.first + first_row) * grid->row_bytes +
                       product->columns.first * grid->code_bits / 8 + bytes;
    for (int i = 0; i < rows; i++)
        for (int64_t byte = 0; byte < bytes; byte += 64)
            __builtin_prefetch(next + i * grid->row_bytes + byte, 0, 2);
}

INLINE float left_out_scale(const bq_cpu_product *product, int64_t tile_row, int64_t column)
{
    if (PER_WORD == 1)
        return 1;
    const bq_cpu_weights *weights = product->weights;
    if (coding_of(&weights->grid) != CODING_FP8)
        return weights->tensor.tensor_scale;
    bq_cpu_span rows = product->sums.rows;
    bq_cpu_row row = row_at(CODING_FP8, weights, rows.first + bq_min(tile_row, rows.count - 1));
    return float_scale_at(&row, product->columns.first + column);
}

INLINE void staged_block(int vectors, int rows, const bq_cpu_product *product, int64_t first_group,
                         int64_t first_row, bq_cpu_span columns)
{
    const floats *x = (const floats *)product->x + first_group * product->x_stride +
                      product->columns.first / PER_WORD;
    const float *tile = product->tile + first_row * STAGED_STRIDE;
    int64_t end = bq_ceil_div(columns.first + columns.count, PER_WORD);
    floats totals[ACCUMULATORS];
    UNROLLED
    for (int i = 0; i < rows * vectors; i++)
        totals[i] = (floats){ 0 };
    for (int64_t word = columns.first / PER_WORD; word < end; word++) {
        UNROLLED
        for (int row = 0; row < rows; row++) {
            floats weight = broadcast(tile[row * STAGED_STRIDE + word]);
            UNROLLED
            for (int i = 0; i < vectors; i++)
                totals[row * vectors + i] = add_products(weight, x[i * product->x_stride + word],
                                                         totals[row * vectors + i]);
        }
    }
    int64_t padded_rows = bq_round_up(product->sums.rows.count, STAGED_ROWS);
    floats *partials = (floats *)product->partials + first_group * padded_rows + first_row;
    const float *factors = product->factors + columns.first / WIDEST_STEP * padded_rows + first_row;
    UNROLLED
    for (int i = 0; i < rows * vectors; i++) {
        floats *to = partials + i % vectors * padded_rows + i / vectors;
        *to = multiply_add(totals[i], broadcast(factors[i / vectors]), *to);
    }
}

/* How many columns of a row share a factor. */
INLINE int64_t factor_columns(const bq_cpu_product *product)
{
    const bq_grid *grid = &product->weights->grid;
    bool varies = coding_of(grid) == CODING_FP8 && grid->columns > 1;
    return varies && PER_WORD == 2 ? WIDEST_STEP : STAGED_COLUMNS;
}

static TARGET void find_factors(const bq_cpu_product *product)
{
    int64_t rows = bq_round_up(product->sums.rows.count, STAGED_ROWS);
    for (int64_t column = 0; column < product->columns.count; column += factor_columns(product))
        for (int64_t row = 0; row < rows; row++)
            product->factors[column / WIDEST_STEP * rows + row] =
                left_out_scale(product, row, column);
}

INLINE void staged_groups(int vectors, const bq_cpu_product *product, int64_t first_group)
{
    int rows = ACCUMULATORS / (vectors > 2 ? vectors : 2);
    int64_t count = product->columns.count, width = factor_columns(product);
    for (int64_t row = 0; row < product->sums.rows.count; row += rows) {
        if (first_group == 0)
            prefetch_rows(product, row, rows);
        for (int64_t i = 0; i * width < count; i++)
            staged_block(vectors, rows, product, first_group, row, tile_of(count, width, i));
    }
}

static TARGET void add_staged(const bq_cpu_product *product)
{
    decode_tile(product);
    find_factors(product);
    int64_t group = 0, groups = bq_ceil_div(product->sums.tokens.count, LANES);
    for (; product->unroll == MOST_VECTORS && group + MOST_VECTORS <= groups; group += MOST_VECTORS)
        staged_groups(MOST_VECTORS, product, group);
    for (; group + 2 <= groups; group += 2)
        staged_groups(2, product, group);
    if (group < groups)
        staged_groups(1, product, group);
}
