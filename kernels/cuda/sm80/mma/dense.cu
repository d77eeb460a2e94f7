/*
 * y = x W^T + bias with mma.sync, for sm_80 and later, in any form of tiles/form.cuh.
 *
 * Decoded weights are the first operand and tokens the second, so a tile can have as few as 8
 * tokens. All threads fill a ring with cp.async. A team of four warps takes a record at a time, 16
 * rows each; ROW_TEAMS divide a tile's rows, and K_GROUPS divide each stage along K. A warp keeps
 * sums for several records' rows, so that activations read from shared memory are used again.
 */
#include "fragments/exchange.cuh"
#include "fragments/output.cuh"
#include "mma/ptx.cuh"
#include "tiles/lifts.cuh"

constexpr int THREADS = 128 * ROW_TEAMS * K_GROUPS, ROW_GROUPS = ROWS / 64;
constexpr int STRIPS = ROW_GROUPS / ROW_TEAMS; /* of 16 rows, in one warp */
constexpr int SLABS = DEPTH / 64, RECORDS = SLABS / K_GROUPS, CHUNKS = TOKENS / 8;
constexpr int RUN_BYTES = SLABS * STORED_BYTES, X_BYTES = TOKENS * DEPTH * 2;
constexpr int STAGE_BYTES = (X_BYTES + ROW_GROUPS * RUN_BYTES + 127) / 128 * 128;
constexpr int SUMS = STRIPS * CHUNKS * 4;

struct Work {
    int row_group, token, first, last;
};

DEVICE void load_weights(const bq_gpu_product &product, const Work &work, int piece, u32 stage,
                         u64 policy)
{
    /*
     * ptxas 13.0 makes an illegal instruction of a copy with a policy whose address it has split
     * into a thread's part and a uniform one. It cannot see through this maximum, which changes
     * nothing.
     */
    u32 to = max(stage + threadIdx.x * 16, threadIdx.x);
    int present = RAGGED_K ? min(SLABS, product.slabs - piece * SLABS) * STORED_BYTES : RUN_BYTES;
#pragma unroll
    for (int group = 0; group < ROW_GROUPS; group++) {
        const u8 *run = record_at(product, work.row_group + group, piece * SLABS);
#pragma unroll
        for (int base = 0; base < RUN_BYTES; base += THREADS * 16) {
            int at = base + threadIdx.x * 16;
            bool inside = !RAGGED_K || at < present;
            if (base + THREADS * 16 <= RUN_BYTES || at < RUN_BYTES)
                copy(to + X_BYTES + group * RUN_BYTES + base, run + (inside ? at : 0),
                     inside ? 16 : 0, policy);
        }
    }
}

/* x lies as [slab][token][64 columns], with 16-byte cells swizzled by token. */
DEVICE void load_x(const bq_gpu_product &product, const Work &work, int piece, u32 stage)
{
    constexpr int CELLS = DEPTH / 8, STRIDE = THREADS / CELLS;
    int cell = threadIdx.x % CELLS, first = threadIdx.x / CELLS, column = piece * DEPTH + cell * 8;
    int bytes = RAGGED_K ? max(0, min(8, product.k - column)) * 2 : 16;
    const u8 *from = product.x + (work.token + first) * product.x_pitch + (bytes ? column * 2u : 0);
    int tokens = min(TOKENS, product.m - work.token);
#pragma unroll
    for (int base = 0; base < TOKENS; base += STRIDE, from += STRIDE * product.x_pitch) {
        int token = base + first;
        if (token < tokens)
            copy(stage + (cell / 8 * TOKENS + token) * 128 + (cell ^ token) % 8 * 16, from, bytes);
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

/* Leaves the block's sums with the first group. The ring's memory is free by now. */
DEVICE void add_groups(int k_group, float (&sums)[SUMS])
{
    constexpr int WIDTH = 128 * ROW_TEAMS;
    float *mine = (float *)shared + threadIdx.x % WIDTH;
    __syncthreads();
    if (k_group > 0)
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            mine[((k_group - 1) * SUMS + i) * WIDTH] = sums[i];
    __syncthreads();
#pragma unroll 1
    for (int other = 0; k_group == 0 && other < K_GROUPS - 1; other++)
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            sums[i] += mine[(other * SUMS + i) * WIDTH];
}

/* `split` neighbouring blocks divide a tile's K, and the last of them finishes it. */
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    dense_mma(const __grid_constant__ bq_gpu_product whole, bq_gpu_tiling tiling,
              const bq_gpu_exchange exchange, u32 split, int early_bytes)
{
    if (ROUTED)
        wait_for_previous_kernel();
    if (LISTED) { /* the grid has room for the longest list */
        tiling.token_tiles = count_token_tiles(whole);
        if (blockIdx.x / split >= tiling.row_tiles * tiling.token_tiles)
            return;
    }
    u32 pieces = (whole.slabs + SLABS - 1) / SLABS, part = blockIdx.x % split;
    Place place = place_of(tiling, blockIdx.x / split);
    bq_gpu_token_tile tile = { 0, 0, (int)place.token_tile * TOKENS };
    if (ROUTED)
        tile = token_tile_at(whole, place.token_tile);
    if (DIRECT && !tile.count)
        return;
    const bq_gpu_product product = ROUTED ? narrowed(whole, tile) : whole;
    Work work = { (int)place.row_tile * ROW_GROUPS, tile.first, (int)(pieces * part / split),
                  (int)(pieces * (part + 1) / split) };
    int row_team = threadIdx.x / 128 % ROW_TEAMS, k_group = threadIdx.x / 128 / ROW_TEAMS;
    /* Weights that a single token tile reads once should not push the activations out of L2. */
    u64 policy = eviction_policy(ROUTED ? TOKENS <= 32 : tiling.token_tiles == 1);
    if (early_bytes && threadIdx.x < ROW_GROUPS)
        prefetch_bytes(record_at(product, work.row_group + threadIdx.x, work.first * SLABS),
                       min(early_bytes, min(product.slabs - work.first * SLABS, 64) * STORED_BYTES),
                       policy);
    wait_for_previous_kernel();
    start_next_kernel(); /* not sooner, or it could overtake a kernel that writes its weights */

    auto seat = [&](int strip) { return Seat::of(work.row_group + row_team * STRIPS + strip); };
    RowTerms terms[STRIPS];
    auto load_terms = [&] {
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++)
            terms[strip] = RowTerms::load(product, seat(strip));
    };
    constexpr bool CROWDED = SUMS > 64; /* a wide tile has no registers to hold them meanwhile */
    if (!CROWDED)
        load_terms();
    float sums[SUMS] = {};
    multiply(product, work, policy, row_team, k_group, sums);
    if (CROWDED)
        load_terms();
    if (K_GROUPS > 1)
        add_groups(k_group, sums);
    if (k_group > 0)
        return;

    auto slot = [&](u32 block) {
        return Slot<SUMS>(exchange, block * 4 * ROW_TEAMS + threadIdx.x / 32);
    };
    if (part + 1 < split)
        return slot(blockIdx.x).give(exchange.password, sums);
#pragma unroll 1
    for (u32 block = blockIdx.x - part; block < blockIdx.x; block++)
        slot(block).take(exchange.password, sums);
    TokenScales token_scales(product, work.token);
    Target(product, seat(0), work.token, 0).by_alignment([&](auto pairs) {
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            Writer writer(product, Target(product, seat(strip), work.token, 0), terms[strip],
                          token_scales);
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                writer.store(pairs, chunk, sums + (strip * CHUNKS + chunk) * 4);
        }
    });
}
