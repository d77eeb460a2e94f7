#include "cpu/training/operands.h"

enum { BLOCK = 32 };

static void round_block(float values[BLOCK])
{
    uint32_t largest = 0; /* as an integer, so that NaN wins */
    for (int i = 0; i < BLOCK; i++) {
        uint32_t bits = bits_of_float(fabsf(values[i]));
        largest = bits > largest ? bits : largest;
    }
    float size = float_of_bits(largest);
    float scale =
        isfinite(size) ? e8m0_decode(bq_e8m0_encode(size, BQ_FORMAT_MXFP8, BQ_SCALE_RCEIL)) : NAN;
    for (int i = 0; i < BLOCK; i++)
        values[i] = bq_e4m3_values[e4m3_encode(values[i] / scale)] * scale;
}

static void stage_square(const bq_cpu_operand *job, bq_cpu_span rows, bq_cpu_span columns)
{
    float square[BLOCK][BLOCK] = { 0 };
    for (int64_t row = 0; row < rows.count; row++) {
        const uint16_t *from = job->from + (rows.first + row) * job->stride + columns.first;
        for (int64_t i = 0; i < columns.count; i++)
            square[row][i] = bf16_decode(from[i]);
        if (job->rounds_before)
            round_block(square[row]);
    }
    bq_cpu_span lines = job->transposes ? columns : rows;
    int64_t stride = bq_cpu_stride(job->transposes ? job->rows : job->columns);
    float *to = job->to + lines.first * stride + (job->transposes ? rows : columns).first;
    for (int64_t line = 0; line < lines.count; line++, to += stride) {
        for (int i = 0; i < BLOCK; i++)
            to[i] = job->transposes ? square[i][line] : square[line][i];
        if (job->rounds_after)
            round_block(to);
    }
}

static void stage_rows(const void *argument, int64_t index, int seat)
{
    (void)seat;
    const bq_cpu_operand *job = argument;
    for (int64_t i = 0; i * BLOCK < job->columns; i++)
        stage_square(job, tile_of(job->rows, BLOCK, index), tile_of(job->columns, BLOCK, i));
}

void bq_cpu_operand_stage(const bq_device *device, int threads, const bq_cpu_operand *operand)
{
    bq_pool_run(device->state, threads, bq_ceil_div(operand->rows, BLOCK), stage_rows, operand);
}
