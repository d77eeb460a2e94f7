/*
 * A tile of left times the transpose of right, both staged, on mma.sync. One block adds up a whole
 * sum in one order, so the bits never vary, and a sum of no slabs is exactly zero.
 *
 * The host defines Output, TILE_ROWS, TILE_COLUMNS, STAGES and WARPS_ACROSS. There are two rows of
 * warps. In shared memory a line is eight chunks of 16 bytes, swizzled by the line's number.
 */
#define PTX_TYPE "bf16"
#include "mma/ptx.cuh"
#include "target/sync.cuh"
#include "training/groups.cuh"

constexpr int THREADS = 64 * WARPS_ACROSS, LINE_BYTES = 2 * SLAB;
constexpr int STAGE_BYTES = (TILE_ROWS + TILE_COLUMNS) * LINE_BYTES;
constexpr int WARP_ROWS = TILE_ROWS / 2, WARP_COLUMNS = TILE_COLUMNS / WARPS_ACROSS;

/* The part of a staged operand that a tile reads. */
struct Panel {
    const u8 *first;
    u64 slab_bytes;
    int count; /* of lines */
};

struct Tile {
    Panel left, right;
    int slabs, y_row, y_column;
};

DEVICE Panel panel_of(const u16 *staged, int lines, int slab, int line, int count)
{
    return { (const u8 *)(staged + ((u64)slab * lines + line) * SLAB), (u64)lines * LINE_BYTES,
             count };
}

DEVICE Tile tile_of(const bq_gradient_product &job)
{
    u32 across = (job.k + TILE_COLUMNS - 1) / TILE_COLUMNS;
    int band = blockIdx.x / across, column = blockIdx.x % across * TILE_COLUMNS;
    int columns = min(TILE_COLUMNS, job.k - column);
    if (job.of_weights) {
        int bands = (job.n + TILE_ROWS - 1) / TILE_ROWS;
        int expert = band / bands, row = band % bands * TILE_ROWS, slab = job.groups[expert].piece;
        return { panel_of(job.left, job.n, slab, row, min(TILE_ROWS, job.n - row)),
                 panel_of(job.right, job.k, slab, column, columns),
                 job.groups[expert + 1].piece - slab, expert * job.n + row, column };
    }
    Piece tokens = piece_at(job.groups, job.experts, band, TILE_ROWS);
    int slabs = (job.n + SLAB - 1) / SLAB;
    return { panel_of(job.left, job.tokens, 0, tokens.first, tokens.count),
             panel_of(job.right, job.k, tokens.expert * slabs, column, columns), slabs,
             tokens.first, column };
}

DEVICE u32 chunk_offset(u32 line, u32 chunk)
{
    return line * LINE_BYTES + (chunk ^ line % 8) * 16;
}

/* Lines past the panel's last repeat it. Dealt lines leave each lane eight neighbouring sums. */
template <int LINES, bool DEALS> DEVICE void fetch(u32 to, const Panel &panel, int slab)
{
    const u8 *from = panel.first + slab * panel.slab_bytes + threadIdx.x % 8 * 16;
#pragma unroll
    for (int i = 0; i < LINES * 8 / THREADS; i++) {
        int line = i * (THREADS / 8) + threadIdx.x / 8;
        int source = DEALS ? (line & ~30) | (line & 6) << 2 | (line & 24) >> 2 : line;
        copy(to + chunk_offset(line, threadIdx.x % 8),
             from + min(source, panel.count - 1) * LINE_BYTES, 16);
    }
}

DEVICE void fetch_slab(const Tile &tile, int slab)
{
    u32 stage = address(slab % STAGES * STAGE_BYTES);
    if (slab < tile.slabs) {
        fetch<TILE_ROWS, false>(stage, tile.left, slab);
        fetch<TILE_COLUMNS, true>(stage + TILE_ROWS * LINE_BYTES, tile.right, slab);
    }
    commit_copies();
}

typedef float Sums[WARP_ROWS / 16][WARP_COLUMNS / 8][4];

DEVICE void multiply_step(Sums &sums, u32 left, u32 right, int step)
{
    u32 lane = threadIdx.x % 32, a[WARP_ROWS / 16][4];
#pragma unroll
    for (int i = 0; i < WARP_ROWS / 16; i++)
        load_matrices(a[i], left + chunk_offset(16 * i + lane % 16, 2 * step + lane / 16));
#pragma unroll
    for (int j = 0; j < WARP_COLUMNS / 16; j++) {
        u32 b[4];
        load_matrices(
            b, right + chunk_offset(16 * j + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
#pragma unroll
        for (int i = 0; i < WARP_ROWS / 16; i++) {
            mma(sums[i][2 * j], a[i], b[0], b[1]);
            mma(sums[i][2 * j + 1], a[i], b[2], b[3]);
        }
    }
}

struct alignas(16) Octet {
    Output::Bits values[8];
};

DEVICE void store_octet(Output::Bits *to, const float (*sums)[4], int half)
{
    Octet octet;
#pragma unroll
    for (int i = 0; i < 8; i++)
        octet.values[i] = Output::encode(sums[i / 2][2 * half + i % 2]);
    if ((u64)to % 16 == 0) {
        *(Octet *)to = octet;
        return;
    }
#pragma unroll
    for (int i = 0; i < 8; i++)
        to[i] = octet.values[i];
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) multiply(const bq_gradient_product job)
{
    Tile tile = tile_of(job);
    if (!tile.left.count)
        return;
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int warp_row = warp / WARPS_ACROSS * WARP_ROWS,
        warp_column = warp % WARPS_ACROSS * WARP_COLUMNS;
    Sums sums = {};
    for (int slab = 0; slab < STAGES - 1; slab++)
        fetch_slab(tile, slab);
    for (int slab = 0; slab < tile.slabs; slab++) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        u32 stage = address(slab % STAGES * STAGE_BYTES);
#pragma unroll
        for (int step = 0; step < SLAB / 16; step++) {
            multiply_step(sums, stage + warp_row * LINE_BYTES,
                          stage + (TILE_ROWS + warp_column) * LINE_BYTES, step);
            if (step == 0) /* behind the first products, into the stage that the last turn read */
                fetch_slab(tile, slab + STAGES - 1);
        }
    }
#pragma unroll
    for (int i = 0; i < WARP_ROWS / 8; i++) {
        int row = warp_row + 8 * i + lane / 4;
        Output::Bits *y = (Output::Bits *)job.y + (tile.y_row + row) * job.y_stride + tile.y_column;
#pragma unroll
        for (int j = 0; j < WARP_COLUMNS / 32; j++) {
            int column = warp_column + 32 * j + lane % 4 * 8;
            if (row < tile.left.count && column < tile.right.count)
                store_octet(y + column, sums[i / 2] + 4 * j, i % 2);
        }
    }
}
