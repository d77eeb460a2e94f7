/*
 * y = x W^T + bias with mma.sync, for sm_80 and later, in any form of tiles/form.cuh.
 *
 * Decoded weights are the first operand and tokens the second, so a tile can have as few as 8
 * tokens.
 */
#include "fragments/output.cuh"
#include "mma/ring.cuh"
#include "tiles/cells.cuh"
#include "tiles/lifts.cuh"

/* x lies as [slab][token][64 columns], with 16-byte cells swizzled by token. memcheck takes a
 * short cp.async for a whole one, so a row that ends within a cell has that read by hand. */
DEVICE void load_x(const bq_gpu_product &product, const Work &work, int piece, u32 stage)
{
    constexpr int CELLS = DEPTH / 8, STRIDE = THREADS / CELLS;
    int cell = threadIdx.x % CELLS, first = threadIdx.x / CELLS, column = piece * DEPTH + cell * 8;
    if (__CUDA_ARCH__ / 100 == 10 && TOKENS > 16 * STRIDE) /* ptxas would keep every address */
        first = once(first + piece) - piece;
    int bytes = RAGGED_K ? max(0, min(8, product.k - column)) * 2 : 16;
    const u8 *from = product.x + (work.token + first) * product.x_pitch + (bytes ? column * 2u : 0);
    int tokens = min(TOKENS, product.m - work.token);
#pragma unroll
    for (int base = 0; base < TOKENS; base += STRIDE, from += STRIDE * product.x_pitch) {
        int token = base + first;
        u32 to = stage + (cell / 8 * TOKENS + token) * 128 + (cell ^ token) % 8 * 16;
        if (token < tokens && RAGGED_CELL && bytes < 16)
            *(uint4 *)pointer(to) = gather_cell(from, 0, bytes / 2);
        else if (token < tokens)
            copy(to, from, bytes);
    }
}

/* Two steps: 32 columns of every strip, against every chunk that has any of the tokens. */
template <class Held>
DEVICE void multiply_half(const Held (&slices)[STRIPS], int half, u32 slab, int tokens,
                          float (&sums)[SUMS])
{
    u32 lane = threadIdx.x % 32, a[2][STRIPS][4];
    u32 cells = slab + lane % 8 * 128 + ((half * 4 + lane / 8) ^ lane % 8) * 16;
#pragma unroll
    for (int i = 0; i < 2 * STRIPS; i++)
        slices[i % STRIPS].template operand<Activation>(2 * half + i / STRIPS,
                                                        a[i / STRIPS][i % STRIPS]);
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        if (ROUTED && chunk && chunk % 2 == 0 && 8 * chunk >= tokens)
            break;
        u32 b[4];
        load_matrices(b, cells + chunk * 1024);
#pragma unroll
        for (int i = 0; i < 2 * STRIPS; i++) {
            int step = i / STRIPS, strip = i % STRIPS;
            mma(sums + (strip * CHUNKS + chunk) * 4, a[step][strip], b[2 * step], b[2 * step + 1]);
        }
    }
}

/* A warp's part of one stage of the ring. */
struct Stage {
    u32 start;
    int row_team, k_group, tokens, piece;

    template <class Held> DEVICE Held load(int slab, int strip) const
    {
        Seat seat = Seat::of(row_team * STRIPS + strip);
        u32 along_k = piece * SLABS + slab;
        const u8 *record =
            pointer(start + X_BYTES + seat.row_group * RUN_BYTES + slab * STORED_BYTES);
        return Held::load(record + codes_offset(seat.thread, along_k),
                          record + scales_offset(seat.thread, along_k));
    }

    DEVICE void multiply(float (&sums)[SUMS]) const
    {
#pragma unroll
        for (int record = 0; record < RECORDS; record++) {
            int slab = k_group * RECORDS + record;
            Weights slices[STRIPS];
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++)
                slices[strip] = load<Weights>(slab, strip);
#pragma unroll
            for (int half = 0; half < 2; half++)
                multiply_half(slices, half, start + slab * TOKENS * 128, tokens, sums);
        }
    }

    DEVICE u32 far() const
    {
        u32 any = 0;
#pragma unroll
        for (int i = 0; LIFTS && i < RECORDS * STRIPS; i++)
            any |= load<Slice>(k_group * RECORDS + i / STRIPS, i % STRIPS).scales.far();
        return any;
    }

    DEVICE void multiply_far(const bq_gpu_product &product, int row_group,
                             float (&sums)[SUMS]) const
    {
#pragma unroll 1
        for (int slab = k_group * RECORDS; slab < (k_group + 1) * RECORDS; slab++) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                Slice slices[STRIPS];
                Lifts lifts[STRIPS];
#pragma unroll
                for (int i = 0; i < STRIPS; i++) {
                    Seat seat = Seat::of(row_group + row_team * STRIPS + i);
                    slices[i] = load<Slice>(slab, i);
                    lifts[i].change_chunks<4 * CHUNKS>(
                        slices[i].scales.lift(half, RowTerms::load(product, seat).reference),
                        sums + i * 4 * CHUNKS);
                }
                multiply_half(slices, half, start + slab * TOKENS * 128, tokens, sums);
#pragma unroll
                for (int i = 0; i < STRIPS; i++)
                    lifts[i].change_chunks<4 * CHUNKS>({ 1, 1 }, sums + i * 4 * CHUNKS);
            }
        }
    }
};

DEVICE void multiply(const bq_gpu_product &product, const Work &work, u64 policy, int row_team,
                     int k_group, float (&sums)[SUMS])
{
    auto load = [&](int piece, int slot) {
        if (piece < work.last) {
            load_weights(product, work, piece, address(slot * STAGE_BYTES), policy);
            load_x(product, work, piece, address(slot * STAGE_BYTES));
        }
        commit_copies();
    };
#pragma unroll 1
    for (int slot = 0; slot < STAGES - 1; slot++)
        load(work.first + slot, slot);
    int slot = 0, vacant = STAGES - 1;
#pragma unroll 1
    for (int piece = work.first; piece < work.last; piece++) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        load(piece + STAGES - 1, vacant);
        Stage stage = { address(slot * STAGE_BYTES), row_team, k_group, product.m - work.token,
                        piece };
        if (__builtin_expect(looks_far(stage.far()), false) && has_far(Seat::of(0).tail(product)))
            stage.multiply_far(product, work.row_group, sums);
        else
            stage.multiply(sums);
        vacant = slot;
        slot = slot + 1 == STAGES ? 0 : slot + 1;
    }
}

#include "mma/block.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    dense_mma(const __grid_constant__ bq_gpu_product whole, bq_gpu_tiling tiling,
              const bq_gpu_exchange exchange, u32 split, int early_bytes)
{
    run_block(whole, tiling, exchange, split, early_bytes);
}
