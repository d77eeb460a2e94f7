/* What follows from a matmul's description: its sizes, its constants and its kernel's argument. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu/matmul/engine.h"

_Static_assert(BQ_GPU_SQUARED_COLUMNS == BQ_SQUARED_COLUMNS, "the device's, and the caller's");

enum { DECODED_RECORD_BYTES = 8192 }; /* as in weights.cuh */

static enum bq_gpu_gate gate_of(const bq_matmul *matmul)
{
    static const enum bq_gpu_gate gates[] = {
        [BQ_GATING_NONE] = BQ_GPU_GATE_NONE,
        [BQ_GATING_STACKED] = BQ_GPU_GATE_PAIRED,
        [BQ_GATING_INTERLEAVED] = BQ_GPU_GATE_INTERLEAVED,
        [BQ_GATING_SEPARATE] = BQ_GPU_GATE_PAIRED,
    };
    return gates[matmul->gating];
}

static int halves(const bq_matmul *matmul)
{
    return gate_of(matmul) == BQ_GPU_GATE_PAIRED ? 2 : 1;
}

bool bq_matmul_can_fuse(const bq_matmul *matmul)
{
    return matmul->gating != BQ_GATING_STACKED || matmul->n % 128 == 0;
}

const char *bq_matmul_why_not_tile(const bq_matmul *matmul, int rows)
{
    if (!bq_matmul_can_fuse(matmul))
        return "the stacked gate ends inside a record";
    return rows % (64 * halves(matmul)) ? "a tile must hold as many rows of up as of the gate"
                                        : NULL;
}

int64_t bq_matmul_padded_rows(const bq_matmul *matmul)
{
    return bq_round_up(matmul->n / halves(matmul), 64) * halves(matmul);
}

int bq_matmul_record_bytes(const bq_matmul *matmul)
{
    return matmul->decoded ? DECODED_RECORD_BYTES : bq_gpu_record_bytes(matmul->format);
}

double bq_matmul_weight_bytes(const bq_matmul *matmul)
{
    int64_t records = bq_matmul_padded_rows(matmul) / 64 * bq_ceil_div(matmul->k, 64);
    return (double)records * bq_matmul_record_bytes(matmul);
}

char *bq_matmul_source(const bq_matmul *matmul, const char *file, const char *definitions)
{
    char *all, fusion[128] = "";
    if (matmul->residual || matmul->starts_norm || matmul->finishes_norm)
        snprintf(fusion, sizeof fusion,
                 "#define RESIDUAL %d\n#define STARTS_NORM %d\n#define NORMED_COLUMNS %d\n"
                 "#define SUMS_SQUARES %d\n",
                 matmul->residual, matmul->starts_norm, matmul->finishes_norm ? (int)matmul->k : 0,
                 matmul->sums_squares);
    if (asprintf(&all,
                 "%s%s%s#define INPUT %s\n"
                 "[[maybe_unused]] constexpr int FUNCTION = %d, GATE = %d, F32_OUTPUT = %d,\n"
                 "ROUNDS_FLOATS = %d, ODD_N = %d, ALIGNED_Y = %d, SCALED_X = %d,\n"
                 "LISTED = %d, SCATTERED = %d, DIRECT = %d, DECODED = %d;\n%s",
                 fusion, bq_gpu_records_definition(matmul->row_records),
                 bq_matmul_widens(matmul) ? "#define WIDENS 1\n" : "",
                 matmul->x == BQ_X_FLOATS ? "F32" : "Activation", matmul->function, gate_of(matmul),
                 matmul->f32_output, matmul->rounds_floats,
                 (int)(matmul->n / (matmul->gating ? 2 : 1) % 2), matmul->aligned_y,
                 matmul->x == BQ_X_SCALED, bq_matmul_is_listed(matmul),
                 matmul->rows == BQ_ROWS_SCATTERED, matmul->rows == BQ_ROWS_DIRECT, matmul->decoded,
                 definitions) < 0)
        return NULL;
    char *text = bq_gpu_source(matmul->format, matmul->activation, file, all);
    free(all);
    return text;
}

/* Where up, and the next expert, lie behind the first gate. */
static void find_parts(const bq_matmul *matmul, bq_gpu_product *product)
{
    int parts = bq_matmul_parts(matmul);
    int64_t part_pitch = bq_round_up(
        bq_gpu_records_bytes(matmul->format, matmul->n / parts, matmul->k), BQ_ALIGNMENT);
    int64_t stored_bytes = (int64_t)bq_matmul_weight_bytes(matmul);
    product->tail_pitch = part_pitch * parts;
    product->weights_pitch = matmul->decoded ? stored_bytes : product->tail_pitch;
    product->up_weights = parts > 1 && !matmul->decoded ? part_pitch : stored_bytes / 2;
    product->up_tail = parts > 1 ? part_pitch : 0;
    product->up_row = parts > 1 ? 0 : product->n;
}

bq_gpu_product bq_matmul_product(const bq_matmul *matmul, const bq_matmul_call *call)
{
    bq_gpu_product product = {
        .fusion = call->fusion,
        .list = call->list,
        .y_rows = call->y_rows,
        .alpha = call->alpha,
        .limit = call->limit,
        .slots = call->slots,
        .x_scales = call->x.scales,
        .x_tensor_scale = call->x_tensor_scale,
        .x_scale_pitch = call->x.scale_column_stride,
        .x_scale_token_pitch = call->x.scale_row_stride,
        .tail = (const unsigned char *)call->weights +
                bq_gpu_tail_offset(matmul->format, matmul->n / bq_matmul_parts(matmul), matmul->k),
        .x = call->x.start,
        .y = call->y.start,
        .bias = call->bias,
        .x_pitch = call->x.pitch,
        .y_pitch = call->y.pitch,
        .weights = matmul->decoded ? call->decoded : call->weights,
        .m = (int)call->x.count,
        .n = (int)(matmul->n / halves(matmul)),
        .k = (int)matmul->k,
        .slabs = (int)bq_ceil_div(matmul->k, 64),
    };
    if (matmul->rows != BQ_ROWS_DENSE || matmul->gating)
        find_parts(matmul, &product);
    return product;
}
