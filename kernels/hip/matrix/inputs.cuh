/*
 * The rows of x, on their way through LDS. A stage lies as [slab][token][piece][quarter], where a
 * quarter is a Share: the columns that one thread of the layout holds. Lines are padded for the
 * banks.
 *
 * A thread moves runs of 16 columns. Lines of absent tokens are never written: whatever they hold
 * reaches only those tokens' sums, which are not stored.
 */
#pragma once
#include "matrix/pieces.cuh"

typedef Activation::Bits Element;

constexpr int SLABS = K_GROUPS * RECORDS, THREADS = WAVE * ROW_WAVES * K_GROUPS;
constexpr int LINE_BYTES = PIECES * 4 * sizeof(Share) + 16, SLAB_BYTES = TOKENS * LINE_BYTES + 32;
constexpr int STAGE_BYTES = SLABS * SLAB_BYTES;

/*
 * Loading takes no branch and looks at no value, or the compiler would wait for memory there. So a
 * run past the end of a row repeats the last one, and becomes zeros when it is stored.
 */
struct Run {
    static constexpr int CELLS = sizeof(Element);
    Vector<u32, 4> cells[CELLS];

    /* Global memory takes wide accesses at any address. */
    DEVICE void load(const Element *row, int column, int k)
    {
        if (RAGGED_K && column + 16 > k) {
            Element columns[16];
#pragma unroll
            for (int i = 0; i < 16; i++)
                columns[i] = column + i < k ? row[column + i] : 0;
            __builtin_memcpy(cells, columns, sizeof cells);
            return;
        }
#pragma unroll
        for (int i = 0; i < CELLS; i++)
            __builtin_memcpy(cells + i, (const u8 *)(row + min(column, k - 16)) + 16 * i, 16);
    }

    /* A quarter takes two pairs of columns, eight apart. */
    DEVICE void store(u8 *line, int step, bool inside) const
    {
        auto word = [&](int index) { return inside ? cells[index / 4][index % 4] : 0; };
        auto value = [&](int column) {
            return CELLS == 4 ? __uint_as_float(word(column))
                              : F16::decode(word(column / 2) >> column % 2 * 16);
        };
#pragma unroll
        for (int i = 0; i < 4; i++) {
            u8 *share = line + i * sizeof(Share);
            float4 floats = { value(2 * i), value(2 * i + 1), value(2 * i + 8), value(2 * i + 9) };
            if constexpr (FLOAT_OPERANDS)
                ((float4 *)share)[step] = floats;
            else if constexpr (PIECES > 1)
                store_pieces((Share *)share, step, floats);
            else
                ((uint2 *)share)[step] = { word(i), word(i + 4) };
        }
    }

    static DEVICE void store_pieces(Share *first, int step, float4 left)
    {
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
            ((uint2 *)(first + 4 * piece))[step] = { first_pieces(left.x, left.y),
                                                     first_pieces(left.z, left.w) };
            left = { later_pieces(left.x), later_pieces(left.y), later_pieces(left.z),
                     later_pieces(left.w) };
        }
    }
};

/* One thread's part in moving a stage. */
struct Inputs {
    static constexpr int ACROSS = 4 * SLABS, DOWN = THREADS / ACROSS;
    static constexpr int RUNS = (TOKENS + DOWN - 1) / DOWN;
    const Element *rows[RUNS];
    Run runs[RUNS];
    int tokens;

    static DEVICE int token_of(int run)
    {
        return threadIdx.x / ACROSS + run * DOWN;
    }

    DEVICE Inputs(const u8 *x, long long pitch, int present) : tokens(present)
    {
#pragma unroll
        for (int i = 0; i < RUNS; i++)
            rows[i] = (const Element *)(x + min(token_of(i), tokens - 1) * pitch);
    }

    static DEVICE int column_of(int stage)
    {
        return 16 * (stage * ACROSS + threadIdx.x % ACROSS);
    }

    DEVICE void fetch(int stage, int k)
    {
#pragma unroll
        for (int i = 0; i < RUNS; i++)
            runs[i].load(rows[i], column_of(stage), k);
    }

    DEVICE void store(int stage, int k, u8 *buffer) const
    {
        u8 *slab = buffer + threadIdx.x % ACROSS / 4 * SLAB_BYTES;
#pragma unroll
        for (int i = 0; i < RUNS; i++)
            if (token_of(i) < tokens)
                runs[i].store(slab + token_of(i) * LINE_BYTES, threadIdx.x % 4,
                              column_of(stage) < k);
    }

    /* The 16 tokens of a chunk. */
    static DEVICE Operand operand(const u8 *slab, int chunk, int pass, u32 lane, int piece = 0)
    {
        const u8 *line = slab + (16 * chunk + lane % 16) * LINE_BYTES;
        return Operand::read((const Share *)line + 4 * piece + pass * QUARTERS, lane);
    }
};
