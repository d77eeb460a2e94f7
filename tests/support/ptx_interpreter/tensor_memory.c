/*
 * Tensor memory: 128 lanes of 512 columns in each multiprocessor, which its resident blocks share.
 * An address is lane << 16 | column. An allocation waits until there is room, as it does on a card.
 * It takes the highest columns, which shows a kernel that takes its address to be 0.
 *
 * Loads and stores move their data at once, and their columns stay marked until the warp waits. The
 * tensor core must keep out of marked columns.
 */
#include "beliefs.h"
#include "machine.h"

enum { UNITS = TENSOR_COLUMNS / COLUMN_UNIT };

u32 *ptx_cells(const ptx_block *block, u32 column, u32 count)
{
    for (u32 unit = column / COLUMN_UNIT; unit * COLUMN_UNIT < column + count; unit++)
        if (unit >= UNITS || block->home->owners[unit] != block)
            ptx_fail("columns %u to %u of tensor memory are not all the block's own", column,
                     column + count - 1);
    return &block->home->cells[0][column];
}

static ptx_columns span(u32 column, u32 count)
{
    ptx_columns made = { 0 };
    for (u32 end = column + count, step; column < end && column < TENSOR_COLUMNS; column += step) {
        step = 64 - column % 64 < end - column ? 64 - column % 64 : end - column;
        made.bits[column / 64] = ~(u64)0 >> (64 - step) << column % 64;
    }
    return made;
}

static bool overlap(const ptx_columns *a, const ptx_columns *b)
{
    u64 both = 0;
    for (size_t i = 0; i < COUNT(a->bits); i++)
        both |= a->bits[i] & b->bits[i];
    return both;
}

void ptx_require_settled(const ptx_block *block, u32 column, u32 count, bool writing)
{
    ptx_columns used = span(column, count);
    for (const ptx_warp *warp = block->warps; warp < block->warps + ptx_gpu.warps; warp++) {
        bool storing = overlap(&used, &warp->storing);
        if (storing || (writing && overlap(&used, &warp->loading)))
            ptx_fail("columns %u to %u of tensor memory are used before warp %u has done its "
                     "tcgen05.wait::%s",
                     column, column + count - 1, warp->index, storing ? "st" : "ld");
    }
}

static u32 units_of(const ptx_multiprocessor *home, const ptx_block *owner)
{
    u32 units = 0;
    for (u32 unit = 0; unit < UNITS; unit++)
        units |= (u32)(home->owners[unit] == owner) << unit;
    return units;
}

void ptx_require_freed(const ptx_block *block)
{
    ptx_require(!units_of(block->home, block), "a block frees its tensor memory before it ends");
}

static u32 column_count(const ptx_warp *warp, const ptx_instruction *in)
{
    u32 count = narrow(warp, &in->operands[1])[first_lane(warp)];
    ptx_require(count >= COLUMN_UNIT && count <= TENSOR_COLUMNS && !(count & (count - 1)),
                "columns come in a power of two from 32 to 512");
    return count;
}

static void grant(ptx_block *block, u32 column, u32 count)
{
    for (u32 unit = column / COLUMN_UNIT; unit < (column + count) / COLUMN_UNIT; unit++)
        block->home->owners[unit] = block;
    for (u32 lane = 0; lane < TENSOR_LANES; lane++)
        memset(&block->home->cells[lane][column], 0xFF, count * sizeof(u32));
    block->granted = true;
    block->granted_column = column;
    block->wanted_columns = 0;
}

/* A pair gets the same columns in both of its multiprocessors. */
static void try_to_grant(ptx_block *block, ptx_block *peer, u32 count)
{
    u32 spare = units_of(block->home, NULL) & units_of(peer->home, NULL);
    for (u32 end = TENSOR_COLUMNS; end && !block->granted; end -= count) {
        u32 wanted = ((1U << count / COLUMN_UNIT) - 1) << (end - count) / COLUMN_UNIT;
        if ((spare & wanted) != wanted)
            continue;
        grant(block, end - count, count);
        if (peer != block)
            grant(peer, end - count, count);
    }
}

static void allocate(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_block *block = warp->block,
              *peer = &block->cluster->blocks[block->rank ^ !!(in->flags & PAIRED)];
    u32 count = column_count(warp, in);
    ptx_require(!block->relinquished, "a block allocates nothing after it gives up its permit");
    if (!block->granted) {
        block->wanted_columns = count;
        if (peer->wanted_columns != count) {
            ptx_wait(warp, RETRY, "the other block of its pair to ask for %u columns too", count);
            return;
        }
        try_to_grant(block, peer, count);
    }
    if (!block->granted) {
        ptx_wait(warp, RETRY, "%u columns of tensor memory, of which %d are free", count,
                 COLUMN_UNIT * __builtin_popcount(units_of(block->home, NULL)));
        return;
    }
    block->granted = false;
    memcpy(ptx_shared(block, ptx_shared_address(warp, in, 0, first_lane(warp)), 4),
           &block->granted_column, 4);
    ptx_gpu.changed = true;
}

static void relinquish(ptx_warp *warp, const ptx_instruction *in)
{
    warp->block->relinquished = true;
}

static void deallocate(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_block *block = warp->block;
    u32 column = narrow(warp, &in->operands[0])[first_lane(warp)], count = column_count(warp, in);
    ptx_require(column % count == 0, "a block frees what it allocated");
    ptx_cells(block, column, count);
    ptx_require(!block->products, "tensor memory is freed after the tensor core has finished");
    ptx_require_settled(block, column, count, true);
    for (u32 unit = column / COLUMN_UNIT; unit < (column + count) / COLUMN_UNIT; unit++)
        block->home->owners[unit] = NULL;
    ptx_gpu.changed = true;
}

typedef enum shape { SHAPE_32X32, SHAPE_16X128, SHAPE_16X256 } shape;

/* Where register j of thread t lies, in cells from the address, is the sum of these two. */
static u32 thread_offset(shape kind, u32 t)
{
    const u32 offsets[] = {
        [SHAPE_32X32] = t * TENSOR_COLUMNS,
        [SHAPE_16X128] = t / 4 * TENSOR_COLUMNS + t % 4,
        [SHAPE_16X256] = t / 4 * TENSOR_COLUMNS + t % 4 * 2,
    };
    return offsets[kind];
}

static u32 register_offset(shape kind, u32 j)
{
    if ((kind == SHAPE_16X128 && ptx_planted == COLUMNS_FIRST_16X128) ||
        (kind == SHAPE_16X256 && ptx_planted == ROWS_FIRST_16X256))
        j = (j & ~3) | (j & 1) << 1 | (j >> 1 & 1);
    if (kind == SHAPE_16X128)
        return j % 2 * 8 * TENSOR_COLUMNS + j / 2 * 4;
    return kind == SHAPE_16X256 ? j / 2 % 2 * 8 * TENSOR_COLUMNS + j % 2 + j / 4 * 8 : j;
}

static void transfer(ptx_warp *warp, const ptx_instruction *in)
{
    shape kind = in->variant;
    bool loading = in->operands[0].shape != ADDRESS;
    const ptx_operand *where = &in->operands[loading], *registers = &in->operands[!loading];
    u32 address = value_in(warp, where, 0), row = address >> 16, column = address & 0xFFFF;
    u32 count = item_count(registers), offsets[LANES];
    u32 columns = kind == SHAPE_32X32 ? count : 2 * count;
    ptx_require(warp->mask == ALL_LANES, "a warp has 32 lanes");
    EACH_LANE (lane) {
        ptx_require((u32)value_in(warp, where, lane) == address, "a warp's lanes give one address");
        offsets[lane] = thread_offset(kind, lane);
    }
    ptx_require(row / 32 == warp->index % 4 && row % (kind == SHAPE_32X32 ? 32 : 16) == 0,
                "a warp keeps to its own 32 lanes of tensor memory");
    u32 *cells = ptx_cells(warp->block, column, columns) + row * TENSOR_COLUMNS;
    ptx_columns used = span(column, columns), *marks = loading ? &warp->loading : &warp->storing;
    ptx_require(!loading || !overlap(&used, &warp->storing),
                "a warp waits for its tcgen05.st before it loads those columns");
    for (size_t i = 0; i < COUNT(used.bits); i++)
        marks->bits[i] |= used.bits[i];
    for (u32 j = 0; j < count; j++) {
        u32 *values = narrow(warp, item(registers, j)), *first = cells + register_offset(kind, j);
        if (loading)
            EACH_LANE (lane)
                values[lane] = first[offsets[lane]];
        else
            EACH_LANE (lane)
                first[offsets[lane]] = values[lane];
    }
}

/* The variant says that it is for stores. */
static void wait_for_transfers(ptx_warp *warp, const ptx_instruction *in)
{
    *(in->variant ? &warp->storing : &warp->loading) = (ptx_columns){ 0 };
}

#define GROUP "cta_group::1|cta_group::2"
#define REPEATS "x1|x2|x4|x8|x16|x32|x64|x128"
#define TRANSFERS(name, kind)                                                                      \
    { "tcgen05.ld.sync.aligned." name "." REPEATS ".b32", "", "da", transfer, kind },              \
    {                                                                                              \
        "tcgen05.st.sync.aligned." name "." REPEATS ".b32", "", "as", transfer, kind               \
    }

const ptx_form ptx_tensor_memory_forms[] = {
    { "tcgen05.alloc." GROUP ".sync.aligned.b32", "shared::cta", "as", allocate },
    { "tcgen05.relinquish_alloc_permit." GROUP ".sync.aligned", "", "", relinquish },
    { "tcgen05.dealloc." GROUP ".sync.aligned.b32", "", "ss", deallocate },
    TRANSFERS("32x32b", SHAPE_32X32),
    TRANSFERS("16x128b", SHAPE_16X128),
    TRANSFERS("16x256b", SHAPE_16X256),
    { "tcgen05.wait::ld.sync.aligned", "", "", wait_for_transfers, false },
    { "tcgen05.wait::st.sync.aligned", "", "", wait_for_transfers, true },
    { "tcgen05.fence::before_thread_sync|fence::after_thread_sync", "", "", ptx_do_nothing },
    { 0 },
};
