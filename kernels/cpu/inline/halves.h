/*
 * The direct kernel's inner loop for E4M3 codes and float activations, a cache line at a time.
 *
 * Moved up 7 bits with its sign kept on top, a code is the F16 of 1/256 of its value, subnormals
 * included. The halves go through memory, because converting them from there needs no shuffle. They
 * are stored one line ahead of their use, so that nothing waits for the store.
 *
 * The including file defines times_128, from_halves and from_bytes.
 */

enum { LINE_COLUMNS = 64, LINE_SLICES = LINE_COLUMNS / LANES, MX_COLUMNS = 32 };
enum { ROW_SCALES = DIRECT_COLUMNS / MX_COLUMNS, AHEAD_BYTES = 448 };

static const bq_cpu_slicing FP8 = { 2, 1, 256 };

/* Unlike the intrinsics' type, it lets rows share a load of x across the stores between them. */
typedef float unaliased __attribute__((vector_size(sizeof(floats))));

/* For each vector of codes, the halves of its even columns and then those of its odd ones. */
typedef union line_halves {
    words vectors[LINE_SLICES / 2];
    uint16_t slices[LINE_SLICES][LANES];
} line_halves;

INLINE void widen_line(const uint8_t *codes, line_halves *halves)
{
    UNROLLED
    for (size_t i = 0; i < LINE_COLUMNS / sizeof(words); i++) {
        words bytes;
        memcpy(&bytes, codes + i * sizeof bytes, sizeof bytes);
        __asm__("" : "+v"(bytes)); /* one load serves both */
        halves->vectors[2 * i] = times_128(bytes, 0) & 0xbfffbfff;
        halves->vectors[2 * i + 1] = times_128(bytes, 1) & 0xbfffbfff;
    }
}

INLINE floats slice_of(const line_halves *halves, int slice)
{
    return from_halves(halves->slices[slice / 4 * 4 + slice % 2 * 2 + slice / 2 % 2]);
}

/* A row's scales for these columns, as floats. Up to 31 bytes past the last are read. */
INLINE void stage_scales(bq_cpu_coding coding, const bq_cpu_row *row, bq_cpu_span columns,
                         float scales[ROW_SCALES])
{
    if (coding == CODING_FP8) {
        const float *from = (const float *)row->scales + (columns.first >> row->scale_shift);
        for (int64_t i = 0; i <= (columns.count - 1) >> row->scale_shift; i += 8)
            memcpy(scales + i, from + i, 8 * sizeof(float));
        return;
    }
    const uint8_t *from = row->scales + (size_t)columns.first / MX_COLUMNS;
    for (int64_t i = 0; i * MX_COLUMNS < columns.count; i += LANES) {
        __builtin_prefetch(from + i + NEAR_BYTES);
        /* Byte 0 becomes zero, so launch.c checks that its block is zeros. */
        *(floats *)(scales + i) = (floats)(from_bytes(from + i) << 23);
    }
}

/* `count` slices that share a scale. */
INLINE void add_slices(int tokens, const line_halves *halves, int first, int count, float scale,
                       const floats *x, int64_t x_stride, floats totals[DIRECT_TOKENS])
{
    floats sums[DIRECT_TOKENS];
    UNROLLED
    for (int slice = first; slice < first + count; slice++) {
        floats weights = slice_of(halves, slice);
        UNROLLED
        for (int token = 0; token < tokens; token++) {
            floats inputs = ((const unaliased *)x)[token * x_stride + slice];
            if (slice == first)
                sums[token] = weights * inputs;
            else
                sums[token] = multiply_add(weights, inputs, sums[token]);
        }
    }
    UNROLLED
    for (int token = 0; token < tokens; token++)
        totals[token] = multiply_add(sums[token], broadcast(scale), totals[token]);
}

INLINE void add_line(int blocks, int tokens, const line_halves *halves, const float *scales,
                     const floats *x, int64_t x_stride, floats totals[DIRECT_TOKENS])
{
    UNROLLED
    for (int block = 0; block < blocks; block++)
        add_slices(tokens, halves, block * LINE_SLICES / blocks, LINE_SLICES / blocks,
                   scales[block], x, x_stride, totals);
}

/* The weights push x out of the first cache. */
INLINE void prefetch_inputs(const floats *x)
{
    UNROLLED
    for (size_t byte = 0; byte < LINE_COLUMNS * sizeof(float); byte += 64)
        __builtin_prefetch((const char *)x + byte);
}

INLINE void add_lines(bq_cpu_coding coding, int tokens, int rows, const bq_cpu_row *row,
                      bq_cpu_span columns, const floats *x, int64_t x_stride,
                      floats totals[][DIRECT_TOKENS])
{
    line_halves halves[MOST_ROWS];
    _Alignas(floats) float staged[MOST_ROWS * ROW_SCALES];
    UNROLLED
    for (int i = 0; i < rows; i++) {
        widen_line(row[i].codes + columns.first, &halves[i]);
        stage_scales(coding, &row[i], columns, staged + i * ROW_SCALES);
    }
    /* A float scale lasts for two lines, or for the whole row. */
    size_t advance = 0, toggle = (columns.count - 1) >> row->scale_shift > 0;
    int blocks = coding == CODING_MXFP8 ? LINE_COLUMNS / MX_COLUMNS : 1;
    const float *scales = staged;
    x += (size_t)columns.first / LANES;
    for (int64_t next = columns.first + LINE_COLUMNS; next < columns.first + columns.count;
         next += LINE_COLUMNS) {
        __asm__("" : "+m"(halves), "+r"(scales), "+r"(x), "+r"(next)); /* as they are written */
        UNROLLED
        for (int i = 0; i < rows; i++) {
            add_line(blocks, tokens, &halves[i], scales + i * ROW_SCALES, x, x_stride, totals[i]);
            __builtin_prefetch(row[i].codes + next + AHEAD_BYTES);
            widen_line(row[i].codes + next, &halves[i]);
        }
        if (tokens == 1)
            prefetch_inputs(x + 3 * LINE_SLICES);
        x += LINE_SLICES;
        scales += coding == CODING_MXFP8 ? (size_t)blocks : advance;
        advance ^= toggle;
    }
    __asm__("" : "+m"(halves));
    UNROLLED
    for (int i = 0; i < rows; i++)
        add_line(blocks, tokens, &halves[i], scales + i * ROW_SCALES, x, x_stride, totals[i]);
}
