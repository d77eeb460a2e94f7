/*
 * Asynchronous copies: cp.async, st.async and the copy engine's. A late copy fills its destination
 * with NaN when it starts, so it is wrong both for a reader who comes too soon and for one who has
 * not yet finished.
 */
#include "beliefs.h"
#include "machine.h"

/* What a copy keeps in its work's values. */
enum { SHARED_AT, OTHER_AT, BYTES, BARRIER, PRESENT = BARRIER, COORDINATES = 4, DATA = 4 };

static ptx_work work_of(void (*finish)(const ptx_work *), ptx_warp *warp, const ptx_instruction *in)
{
    return (ptx_work){ .finish = finish, .warp = warp, .in = in };
}

static void spoil(const ptx_block *from, u32 address, u32 bytes)
{
    if (ptx_gpu.launch.late)
        memset(ptx_shared(from, address, bytes), 0xFF, bytes);
}

static void finish_small(const ptx_work *work)
{
    const u64 *values = work->values;
    u8 *to = ptx_shared(work->warp->block, values[SHARED_AT], values[BYTES]);
    if (values[PRESENT])
        memcpy(to, (const void *)values[OTHER_AT], values[PRESENT]);
    memset(to + values[PRESENT], 0, values[BYTES] - values[PRESENT]);
}

static void copy_small(ptx_warp *warp, const ptx_instruction *in)
{
    bool partial = in->count - !!(in->flags & HINTED) > 3;
    ptx_work work = work_of(finish_small, warp, in);
    u64 *values = work.values;
    EACH_BIT (lane, warp->mask) {
        values[SHARED_AT] = ptx_shared_address(warp, in, 0, lane);
        values[OTHER_AT] = value_in(warp, &in->operands[1], lane);
        values[BYTES] = narrow(warp, &in->operands[2])[lane];
        values[PRESENT] = narrow(warp, &in->operands[2 + partial])[lane];
        ptx_require(values[PRESENT] <= values[BYTES], "a copy reads no more than it writes");
        ptx_require(((values[SHARED_AT] | (values[PRESENT] ? values[OTHER_AT] : 0)) &
                     (values[BYTES] - 1)) == 0,
                    "a copy is aligned to its size");
        spoil(warp->block, values[SHARED_AT], values[BYTES]);
        ptx_start_in(&warp->queues[SMALL_COPIES][lane], work);
    }
}

static void commit_group(ptx_warp *warp, const ptx_instruction *in)
{
    EACH_BIT (lane, warp->mask)
        warp->queues[in->variant][lane].groups++;
}

/* With no operand it waits for all, committed or not. */
static void wait_group(ptx_warp *warp, const ptx_instruction *in)
{
    if (!in->count)
        commit_group(warp, in);
    EACH_BIT (lane, warp->mask)
        ptx_finish_groups(&warp->queues[in->variant][lane],
                          in->count ? narrow(warp, &in->operands[0])[0] : 0);
}

static void finish_arrival(const ptx_work *work)
{
    ptx_signal(work->warp->block, work->values[BARRIER], 1, 0);
}

/* The variant says that the barrier's count allows for this arrival. */
static void arrive_after_copies(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_work work = work_of(finish_arrival, warp, in);
    EACH_BIT (lane, warp->mask) {
        work.values[BARRIER] = ptx_shared_address(warp, in, 0, lane);
        if (!in->variant)
            ptx_signal(warp->block, work.values[BARRIER], -1, 0);
        ptx_start_signal_in(&warp->queues[SMALL_COPIES][lane], work);
    }
}

static void require_together(u32 destination, u32 barrier)
{
    ptx_require(destination >> RANK_SHIFT == barrier >> RANK_SHIFT,
                "a copy's mbarrier is in the block that it writes");
}

static void finish_sending(const ptx_work *work)
{
    const u64 *values = work->values;
    memcpy(ptx_shared(work->warp->block, values[SHARED_AT], values[BYTES]), &values[DATA],
           values[BYTES]);
    ptx_signal(work->warp->block, values[BARRIER], 0, -(s32)values[BYTES]);
}

static void send(ptx_warp *warp, const ptx_instruction *in)
{
    u32 each = in->types[0].bits / 8, bytes = each * in->vector;
    ptx_work work = work_of(finish_sending, warp, in);
    u64 *values = work.values;
    ptx_require(bytes <= 16 && item_count(&in->operands[1]) == in->vector,
                "st.async sends at most 16 bytes");
    EACH_BIT (lane, warp->mask) {
        values[SHARED_AT] = ptx_shared_address(warp, in, 0, lane);
        values[BARRIER] = ptx_shared_address(warp, in, 2, lane);
        values[BYTES] = bytes;
        ptx_require(values[SHARED_AT] % bytes == 0, "an access is aligned to its size");
        require_together(values[SHARED_AT], values[BARRIER]);
        for (u32 i = 0; i < in->vector; i++)
            memcpy((u8 *)&values[DATA] + i * each,
                   &(u64){ value_in(warp, item(&in->operands[1], i), lane) }, each);
        spoil(warp->block, values[SHARED_AT], bytes);
        ptx_start(work);
    }
}

/* A row of a box, of which `present` bytes from `skipped` on are in the tensor, at `global`. */
static void move_row(u8 *shared, u32 at, const ptx_tensor_map *map, u8 *global, s64 skipped,
                     s64 present, bool storing)
{
    u32 row_bytes = map->box[0] * map->element_bytes;
    for (s64 cell = 0; cell < row_bytes; cell += 16) {
        u8 *place = shared + swizzled(at + cell, map->swizzle_bytes);
        s64 first = skipped > cell ? skipped : cell,
            end = skipped + present < cell + 16 ? skipped + present : cell + 16;
        if (!storing && end - first == 16) {
            memcpy(place, global + cell - skipped, 16);
            continue;
        }
        if (!storing)
            memset(place, 0, 16);
        if (end > first && storing)
            memcpy(global + first - skipped, place + first - cell, end - first);
        else if (end > first)
            memcpy(place + first - cell, global + first - skipped, end - first);
    }
}

/* What lies outside the tensor reads as zero, and is not written. */
static void move_box(const ptx_work *work, u32 address, bool storing)
{
    const ptx_tensor_map *map = (const ptx_tensor_map *)work->values[OTHER_AT];
    const s32 *start = (const s32 *)&work->values[COORDINATES];
    u32 row_bytes = map->box[0] * map->element_bytes, offset = in_rank(address, 0),
        bytes = work->values[BYTES];
    u8 *shared = ptx_shared(work->warp->block, address, bytes) - offset;
    s64 first = start[0] < 0 ? 0 : start[0], end = (s64)start[0] + map->box[0];
    end = end < (s64)map->sizes[0] ? end : (s64)map->sizes[0];
    for (u32 row = 0; row < bytes / row_bytes; row++) {
        u8 *global = map->base + first * map->element_bytes;
        bool inside = end > first;
        for (u32 i = 1, rest = row; i < map->rank; rest /= map->box[i++]) {
            u64 index = (s64)start[i] + rest % map->box[i];
            inside &= index < map->sizes[i];
            global += index * map->pitches[i - 1];
        }
        move_row(shared, offset + row * row_bytes, map, global,
                 (first - start[0]) * map->element_bytes,
                 inside ? (end - first) * map->element_bytes : 0, storing);
    }
}

/* The variant is the tensor's rank, or 0 for plain bytes. */
static void finish_load(const ptx_work *work)
{
    const u64 *values = work->values;
    const ptx_block *block = work->warp->block;
    if (work->in->variant)
        move_box(work, values[SHARED_AT], false);
    else
        memcpy(ptx_shared(block, values[SHARED_AT], values[BYTES]), (const void *)values[OTHER_AT],
               values[BYTES]);
    ptx_signal(block, values[BARRIER], 0, -(s32)values[BYTES]);
}

static void finish_store(const ptx_work *work)
{
    const u64 *values = work->values;
    if (work->in->variant)
        move_box(work, values[SHARED_AT], true);
    else
        memcpy((void *)values[OTHER_AT],
               ptx_shared(work->warp->block, values[SHARED_AT], values[BYTES]), values[BYTES]);
}

static void describe_bulk(ptx_work *work, const ptx_operand *shared, const ptx_operand *other,
                          u32 lane)
{
    const ptx_warp *warp = work->warp;
    u64 *values = work->values;
    values[SHARED_AT] = (u32)value_in(warp, shared, lane);
    values[OTHER_AT] = value_in(warp, other, lane);
    if (!work->in->variant) {
        values[BYTES] = narrow(warp, &work->in->operands[2])[lane];
        ptx_require((values[SHARED_AT] | values[OTHER_AT] | values[BYTES]) % 16 == 0,
                    "a bulk copy is aligned to 16 bytes");
        return;
    }
    const ptx_tensor_map *map = (const ptx_tensor_map *)values[OTHER_AT];
    ptx_require(values[OTHER_AT] % 64 == 0 && values[SHARED_AT] % 128 == 0,
                "a tensor map is aligned to 64 bytes, and a box to 128");
    ptx_require(map->rank == (u32)work->in->variant && other->count == map->rank,
                "a copy has its tensor's rank");
    ptx_require(map->swizzle_bytes == 16 || map->box[0] * map->element_bytes == map->swizzle_bytes,
                "a box is as wide as its swizzle");
    values[BYTES] = map->element_bytes;
    for (u32 i = 0; i < map->rank; i++) {
        ((u32 *)&values[COORDINATES])[i] = narrow(warp, &other->items[i])[lane];
        values[BYTES] *= map->box[i];
    }
    ptx_require(*(u32 *)&values[COORDINATES] * map->element_bytes % 16 == 0,
                "a box starts on a multiple of 16 bytes");
}

/* With cta_group::2, the mbarrier may be in the other block of the destination's pair. */
static void load_bulk(ptx_warp *warp, const ptx_instruction *in)
{
    u32 barrier_operand = in->variant ? 2 : 3;
    bool paired = in->flags & PAIRED && ptx_planted != SIGNAL_IN_DESTINATION;
    ptx_require(in->count ==
                    barrier_operand + 1 + !!(in->flags & MULTICAST) + !!(in->flags & HINTED),
                "a copy has an operand for each of its options");
    ptx_work work = work_of(finish_load, warp, in);
    EACH_BIT (lane, warp->mask) {
        describe_bulk(&work, &in->operands[0], &in->operands[1], lane);
        u32 to = ptx_shared_address(warp, in, 0, lane),
            barrier = ptx_shared_address(warp, in, barrier_operand, lane);
        u32 ranks = 1U << (to >> RANK_SHIFT & 31),
            either = in->flags & PAIRED ? 1 << RANK_SHIFT : 0;
        if (in->flags & MULTICAST)
            ranks = narrow(warp, &in->operands[barrier_operand + 1])[lane] & 0xFFFF;
        else
            require_together(to | either, barrier | either);
        EACH_BIT (rank, ranks) {
            work.values[SHARED_AT] = in_rank(to, rank);
            work.values[BARRIER] =
                in_rank(barrier, paired ? (rank & ~1) | (barrier >> RANK_SHIFT & 1) : rank);
            spoil(warp->block, work.values[SHARED_AT], work.values[BYTES]);
            ptx_start(work);
        }
    }
}

static void store_bulk(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_work work = work_of(finish_store, warp, in);
    EACH_BIT (lane, warp->mask) {
        describe_bulk(&work, &in->operands[1], &in->operands[0], lane);
        ptx_start_in(&warp->queues[BULK_STORES][lane], work);
    }
}

#define OWN "shared|shared::cta"
#define HINT "L2::cache_hint"
#define LOAD "shared::cluster|shared::cta.global.mbarrier::complete_tx::bytes"
#define STORE "global.shared::cta.bulk_group"
#define TENSOR(rank)                                                                               \
    { "cp.async.bulk.tensor." #rank "d." LOAD,                                                     \
      HINT "|tile|multicast::cluster|cta_group::1|cta_group::2", "aaa/ss", load_bulk, rank },      \
    {                                                                                              \
        "cp.async.bulk.tensor." #rank "d." STORE, HINT "|tile", "aa/s", store_bulk, rank           \
    }

const ptx_form ptx_copy_forms[] = {
    { "cp.async.ca|cg." OWN ".global", HINT "|L2::64B|L2::128B|L2::256B", "aas/ss", copy_small },
    { "cp.async.commit_group", "", "", commit_group, SMALL_COPIES },
    { "cp.async.wait_group", "", "s", wait_group, SMALL_COPIES },
    { "cp.async.wait_all", "", "", wait_group, SMALL_COPIES },
    { "cp.async.mbarrier.arrive.b64", OWN, "a", arrive_after_copies },
    { "cp.async.mbarrier.arrive.noinc.b64", OWN, "a", arrive_after_copies, true },
    { "st.async.mbarrier::complete_tx::bytes.b32|u32|s32|f32|b64|u64", "weak|shared::cluster|v2|v4",
      "asa", send },
    { "cp.async.bulk." LOAD, HINT "|multicast::cluster", "aasa/ss", load_bulk },
    { "cp.async.bulk." STORE, HINT, "aas/s", store_bulk },
    TENSOR(1),
    TENSOR(2),
    TENSOR(3),
    TENSOR(4),
    TENSOR(5),
    { "cp.async.bulk.commit_group", "", "", commit_group, BULK_STORES },
    { "cp.async.bulk.wait_group", "read", "s", wait_group, BULK_STORES },
    { "cp.async.bulk.prefetch.L2.global", HINT, "as/s", ptx_do_nothing },
    { "cp.async.bulk.prefetch.tensor.1d|2d|3d|4d|5d.L2.global", HINT "|tile", "a/s",
      ptx_do_nothing },
    { 0 },
};
