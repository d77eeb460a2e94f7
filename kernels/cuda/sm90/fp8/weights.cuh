/*
 * Where the weights and their scales lie, in either layout. From cuda_rows.1, a stage has rows of
 * 128 bytes. Under ROW_RECORDS it has each row group's part of a record, and then of the next.
 */
#pragma once
#include "fp8/arguments.h"
#include "fp8/ptx.cuh"
#include "tma/schedule.cuh"

typedef bq_fp8_extras Extras;

struct Maps {
    TensorMap x, weights, y;
};

constexpr bool BY_BLOCK = FORMAT == FP8_BLOCK; /* or else the weights' scales wait for the end */
constexpr int ROW_BYTES = ROW_RECORDS ? 64 : DEPTH;
constexpr int PIECE_FLOATS =
    ROW_RECORDS ? SLABS * RECORD_BYTES / 4 : 1; /* between blocks' scales */

constexpr int A_RECORD = 64 / GROUP_ROWS, PART_BYTES = Codes::bytes / A_RECORD; /* groups; of one */

/* GROUP_ROWS rows of the weights. Under PAIRED, odd groups are up's. */
struct RowGroup {
    int row; /* the first, in its tensor. Past the last group any will do. */
    bool is_up;

    DEVICE RowGroup(const bq_gpu_product &product, u32 group) : is_up(PAIRED && group % 2)
    {
        row = min(group >> PAIRED, (u32)(product.n - 1) / GROUP_ROWS) * GROUP_ROWS +
              (is_up ? product.up_row : 0);
    }

    DEVICE const float *scales(const bq_gpu_product &product) const
    {
        return (const float *)(product.tail + (is_up ? product.up_tail : 0));
    }

    DEVICE float row_scale(const bq_gpu_product &product, int own) const
    {
        if (!ROW_RECORDS)
            return scales(product)[row + own];
        return scales(product)[sizeof(bq_gpu_header) / 4 + (SCALE_ROWS ? row + own : 0)];
    }
};

/* The first of a row group's. */
DEVICE const float *block_scales(const bq_gpu_product &product, const Extras &extras, u32 row_group)
{
    if (ROW_RECORDS)
        return (const float *)(record_at(product, row_group / A_RECORD, 0) + Codes::bytes) + 1;
    RowGroup group(product, row_group);
    return group.scales(product) + (u64)(group.row / 128) * extras.scale_pitch;
}

/* A last record with no next one is taken twice. Those columns of x are zero. */
DEVICE void load_weights(const Call &call, const Extras &extras, const TensorMap &map,
                         const Work &work, int piece, u32 to, u32 barrier)
{
#pragma unroll
    for (int i = 0; i < ROW_GROUPS; i++) {
        RowGroup group(work.product, work.row_group + i);
        if (!ROW_RECORDS)
            load_rows(to + i * GROUP_ROWS * DEPTH, map, piece * DEPTH, group.row,
                      work.expert * extras.parts + (group.is_up && extras.parts > 1), barrier,
                      call.weight_policy);
#pragma unroll
        for (int j = 0; ROW_RECORDS && j < SLABS; j++) {
            int slab = min(piece * SLABS + j, work.product.slabs - 1);
            u32 own = work.row_group + i;
            load_bytes(to + (j * ROW_GROUPS + i) * PART_BYTES,
                       record_at(work.product, own / A_RECORD, slab) + codes_start(slab) +
                           own % A_RECORD * PART_BYTES,
                       PART_BYTES, barrier, call.weight_policy);
        }
    }
}

/* For 32 of a stage's columns. Records are swizzled by 64 bytes, in groups of 8 rows. */
DEVICE u64 weights_descriptor(u32 address_over_16, int quarter)
{
    if (!ROW_RECORDS)
        return wgmma_descriptor(address_over_16 + 2 * quarter);
    u32 start = address_over_16 + quarter / 2 * (ROW_GROUPS * PART_BYTES / 16) + quarter % 2 * 2;
    return 2ull << 62 | (8ull * ROW_BYTES / 16) << 32 | start;
}
