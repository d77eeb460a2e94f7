/*
 * A block's tile: TOKENS tokens by ROWS rows of W. ROW_WAVES waves divide the rows, STRIPS each,
 * and K_GROUPS sets of such waves divide every stage along K, RECORDS each.
 *
 * As soon as a thread's weights are decoded, the next stage's are on their way to the same
 * registers. x alternates between two buffers in LDS, so that a stage needs a single barrier.
 */
#pragma once
#include "matrix/inputs.cuh"
#include "matrix/weights.cuh"
#include "tiles/lifts.cuh"

typedef bq_gpu_product Product;

constexpr int ROWS = 32 * STRIPS * ROW_WAVES, CHUNKS = TOKENS / 16, TURNS = RECORDS * PASSES;
static_assert(SHARED_BYTES == max(2 * STAGE_BYTES, (K_GROUPS - 1) * ROWS * TOKENS * 4));
static_assert(!PAIRED || STRIPS == 2);

struct Tile {
    u32 lane, k_group;
    int first_row; /* of this wave */
    RowPair pairs[STRIPS];
    Sums sums[STRIPS][2][CHUNKS];

    /* Under PAIRED, a wave has the same rows of the gate and of up. */
    static DEVICE bool is_up(int strip)
    {
        return PAIRED && strip == 1;
    }

    /* The even one of this lane's rows. */
    DEVICE int row_of(int strip) const
    {
        return first_row + (PAIRED ? 0 : 32 * strip) + lane % 16 * 2;
    }

    /* Past the last strip any will do, as those outputs are not stored. */
    DEVICE int strip_at(const Product &w, int strip) const
    {
        return min(first_row / 32 + (PAIRED ? 0 : strip), (w.n - 1) / 32);
    }

    DEVICE Tile(const Product &w, int row_tile) : sums()
    {
        u32 wave = __builtin_amdgcn_readfirstlane(threadIdx.x / WAVE);
        lane = threadIdx.x % WAVE;
        k_group = wave / ROW_WAVES;
        first_row = (row_tile * ROW_WAVES + wave % ROW_WAVES) * (32 * STRIPS >> PAIRED);
#pragma unroll
        for (int i = 0; i < STRIPS; i++)
            pairs[i] =
                RowPair::load(w.tail + (is_up(i) ? w.up_tail : 0),
                              32 * strip_at(w, i) + lane % 16 * 2 + (is_up(i) ? w.up_row : 0));
    }

    /*
     * A turn is one pass over one record. A slab past the end repeats the last, against zeros. What
     * is not `wanted` is loaded from where every block loads it, since a branch would cost a wait.
     */
    DEVICE void fetch(const Product &w, int stage, int turn, bool wanted, Held (&to)[STRIPS]) const
    {
        int slab = min(stage * SLABS + (int)k_group * RECORDS + turn / PASSES, w.slabs - 1);
#pragma unroll
        for (int i = 0; i < STRIPS; i++) {
            u32 strip = strip_at(w, i), record = wanted ? strip / 2 * w.slabs + slab : 0;
            to[i].load(w.weights + (is_up(i) ? w.up_weights : 0) + (u64)record * STORED_BYTES,
                       strip % 2 * 64 + lane % 16 * 4 + turn % PASSES * QUARTERS + lane / 16);
        }
    }

    DEVICE void multiply_chunks(const Row (&w)[STRIPS][2], const u8 *slab, int pass, int tokens)
    {
        Operand next = Inputs::operand(slab, 0, pass, lane);
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            if (ROUTED && chunk > 0 && 16 * chunk >= tokens)
                break;
            Operand x = next;
            if (chunk + 1 < CHUNKS) {
                next = Inputs::operand(slab, chunk + 1, pass, lane);
                keep_order();
            }
#pragma unroll
            for (int i = 0; i < 2 * STRIPS; i++)
                multiply_add(sums[i / 2][i % 2][chunk], x, w[i / 2][i % 2].operand);
        }
    }

    /* Registers hold the pieces of only half a chunk at a time. */
    DEVICE void multiply_halves(const Row (&w)[STRIPS][2], const u8 *slab, int pass, int tokens)
    {
#pragma unroll
        for (int index = 0; index < 2 * CHUNKS; index++) {
            int chunk = index / 2, half = index % 2;
            if (ROUTED && chunk > 0 && 16 * chunk >= tokens)
                break;
            Half x[PIECES];
#pragma unroll
            for (int piece = 0; piece < PIECES; piece++)
                x[piece] = Inputs::operand(slab, chunk, pass, lane, piece).half(half);
#pragma unroll
            for (int i = 0; i < 2 * STRIPS; i++) {
                const Row &row = w[i / 2][i % 2];
                multiply_pieces(sums[i / 2][i % 2][chunk], x, row.operand.half(half),
                                row.rests[half]);
            }
            keep_order();
        }
    }

    DEVICE void multiply_turn(const Row (&w)[STRIPS][2], const u8 *buffer, int turn, int tokens)
    {
        const u8 *slab = buffer + (k_group * RECORDS + turn / PASSES) * SLAB_BYTES;
        if constexpr (PIECES > 1)
            multiply_halves(w, slab, turn % PASSES, tokens);
        else
            multiply_chunks(w, slab, turn % PASSES, tokens);
    }

    /*
     * A turn with far scales, as once for each half with the other's multipliers at zero. It leaves
     * them all at zero, for the usual path.
     */
    template <class Packed>
    DEVICE void multiply_far(const Product &w, Packed (&slices)[STRIPS], const u8 *buffer, int turn,
                             int tokens)
    {
        u32 far = 0;
        for (const Packed &slice : slices)
            far |= slice.scales.far();
        if (!looks_far(far) || !has_far(w.tail + (PAIRED && lane % 2 ? w.up_tail : 0)))
            return;
#pragma unroll 1
        for (int half = 0; half < (IS_MX ? 2 : 1); half++) {
            Row rows[STRIPS][2];
            Lifts lifts[STRIPS];
            auto lift = [&](int strip, float2 wanted) {
                lifts[strip].change(wanted, [&](float2 by) {
#pragma unroll
                    for (int i = 0; i < 2 * CHUNKS; i++)
                        sums[strip][i % 2][i / 2] *= i % 2 ? by.y : by.x;
                });
            };
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++) {
                /* Or the codes would be spread once for all three times, and kept in registers. */
                for (u32 &word : (u32(&)[sizeof(Codes) / 4]) slices[strip].codes)
                    SETTLE(word);
                Packed part = slices[strip];
                lift(strip, part.scales.lift(half, pairs[strip].reference));
                if constexpr (IS_MX)
                    part.scales.word &= half ? ~MxScales::EXPONENTS : MxScales::EXPONENTS;
                pairs[strip].decode(part, lane, rows[strip]);
            }
            multiply_turn(rows, buffer, turn, tokens);
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++)
                lift(strip, { 1, 1 });
        }
        for (Packed &slice : slices)
            slice.scales = {};
    }

    /* Adds up a range of stages that is not empty. */
    DEVICE void multiply(const Product &w, Inputs &x, int first, int last)
    {
        Held slices[TURNS][STRIPS];
        x.fetch(first, w.k);
        keep_order();
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
            fetch(w, first, turn, true, slices[turn]);
#pragma unroll 1
        for (int stage = first; stage < last; stage++) {
            u8 *buffer = shared + (stage & 1) * STAGE_BYTES;
            x.store(stage, w.k, buffer);
            sync_lds();
            x.fetch(min(stage + 1, last - 1), w.k);
            keep_order();
#pragma unroll
            for (int turn = 0; turn < TURNS; turn++) {
                if constexpr (LIFTS && !FLOAT_OPERANDS)
                    multiply_far(w, slices[turn], buffer, turn, x.tokens);
                Row rows[STRIPS][2];
#pragma unroll
                for (int strip = 0; strip < STRIPS; strip++)
                    pairs[strip].decode(slices[turn][strip], lane, rows[strip]);
                keep_order();
                fetch(w, stage + 1, turn, stage + 1 < last, slices[turn]);
                keep_order();
                multiply_turn(rows, buffer, turn, x.tokens);
            }
        }
        if (K_GROUPS > 1)
            add_groups();
    }

    /* Leaves the block's sums with the first group, by way of the buffers. */
    DEVICE void add_groups()
    {
        constexpr int WIDTH = WAVE * ROW_WAVES, COUNT = STRIPS * 2 * CHUNKS;
        Sums *column = (Sums *)shared + threadIdx.x % WIDTH;
        auto mine = [&](int i) -> Sums & {
            return sums[i / CHUNKS / 2][i / CHUNKS % 2][i % CHUNKS];
        };
        sync_lds();
        if (k_group > 0) {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                column[((k_group - 1) * COUNT + i) * WIDTH] = mine(i);
        }
        sync_lds();
#pragma unroll 1
        for (int other = 0; k_group == 0 && other < K_GROUPS - 1; other++) {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                mine(i) += column[(other * COUNT + i) * WIDTH];
        }
    }

    /* Calls use(token, values) for each token, with the sums of this lane's rows in each strip. */
    template <class Use>
    DEVICE void for_each_token(const float *x_scales, int tokens, Use use) const
    {
#pragma unroll
        for (int i = 0; i < CHUNKS * SUMS; i++) {
            float2 values[STRIPS];
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++) {
                float2 scale = pairs[strip].output_scale();
                values[strip] = { sums[strip][0][i / SUMS][i % SUMS] * scale.x,
                                  sums[strip][1][i / SUMS][i % SUMS] * scale.y };
            }
            int token = i / SUMS * 16 + token_of_sum(lane, i % SUMS);
            if (token >= tokens)
                continue;
#pragma unroll
            for (int strip = 0; (SCALED_X || FINISHES_NORM) && strip < STRIPS; strip++)
                values[strip].x *= x_scales[token], values[strip].y *= x_scales[token];
            use(token, values);
        }
    }
};
