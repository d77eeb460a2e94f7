/*
 * Loads, stores, atomics and addresses. Memory is sequentially consistent, so fences do nothing. A
 * generic address is the host's, unless its top byte names shared or local memory.
 */
#include "machine.h"
#include "numbers.h"

enum { WINDOW_SHIFT = 56, SHARED_WINDOW = 0xFE, LOCAL_WINDOW = 0xFD, MOST_BYTES = 32 };

u8 *ptx_shared(const ptx_block *from, u32 address, u32 bytes)
{
    u32 rank = address >> RANK_SHIFT, offset = in_rank(address, 0);
    if (rank >= ptx_gpu.launch.cluster || offset < SHARED_START ||
        (u64)offset + bytes > ptx_gpu.shared_end)
        ptx_fail("%u bytes at %#x are outside shared memory, which ends at %#x", bytes, address,
                 ptx_gpu.shared_end);
    const ptx_block *owner = &from->cluster->blocks[rank];
    ptx_require(owner->live_warps, "a block outlives every access to its shared memory");
    return owner->shared + offset;
}

u32 ptx_shared_address(const ptx_warp *warp, const ptx_instruction *in, u32 operand, u32 lane)
{
    u64 address = value_in(warp, &in->operands[operand], lane);
    ptx_require(in->space != GENERIC || address >> WINDOW_SHIFT == SHARED_WINDOW,
                "this generic address is of shared memory");
    ptx_require(in->space != SHARED || (u32)address >> RANK_SHIFT == warp->block->rank,
                "a shared::cta address is the block's own");
    return address;
}

static u8 *resolve(const ptx_warp *warp, ptx_space space, u64 address, u32 bytes, u32 lane)
{
    if (space == GENERIC) {
        u32 window = address >> WINDOW_SHIFT;
        space = window == SHARED_WINDOW ? CLUSTER : window == LOCAL_WINDOW ? LOCAL : GLOBAL;
    }
    u32 offset = address, local_bytes = ptx_gpu.program->local_bytes;
    switch (space) {
    case SHARED:
        ptx_require(offset >> RANK_SHIFT == warp->block->rank,
                    "a shared::cta address is the block's own");
        return ptx_shared(warp->block, offset, bytes);
    case CLUSTER:
        return ptx_shared(warp->block, offset, bytes);
    case LOCAL:
        ptx_require((u64)offset + bytes <= local_bytes, "local accesses stay in bounds");
        return warp->local + lane * local_bytes + offset;
    case PARAMETER:
        ptx_require(address + bytes <= PARAMETER_BYTES, "parameters are read in bounds");
        return ptx_gpu.parameters + offset;
    default:
        ptx_require(address >= 4096, "a pointer is not null");
        return (u8 *)address;
    }
}

/* Lanes that do not run get a place where they do no harm. */
static void find_places(const ptx_warp *warp, const ptx_instruction *in, const ptx_operand *address,
                        u8 *places[LANES])
{
    static _Alignas(MOST_BYTES) u8 nowhere[MOST_BYTES];
    u32 bytes = in->vector * in->types[0].bits / 8;
    u32 own = (warp->block->rank << RANK_SHIFT) + SHARED_START;
    s64 last = (s64)ptx_gpu.shared_end - SHARED_START - bytes;
    u64 all = 0;
    EACH_LANE (lane)
        places[lane] = nowhere;
    EACH_BIT (lane, warp->mask) {
        u64 at = value_in(warp, address, lane);
        all |= at;
        if (in->space == SHARED && (u32)at - own <= last)
            places[lane] = warp->block->shared + SHARED_START + ((u32)at - own);
        else if (in->space == GLOBAL && at >= 4096)
            places[lane] = (u8 *)at;
        else
            places[lane] = resolve(warp, in->space, at, bytes, lane);
    }
    ptx_require((all & (bytes - 1)) == 0, "an access is aligned to its size");
}

static inline u64 read_bytes(const u8 *at, u32 bytes)
{
    return bytes == 8   ? *(const u64 *)at
           : bytes == 4 ? *(const u32 *)at
           : bytes == 2 ? *(const u16 *)at
                        : *at;
}

static inline void write_bytes(u8 *at, u32 bytes, u64 value)
{
    if (bytes == 8)
        *(u64 *)at = value;
    else if (bytes == 4)
        *(u32 *)at = value;
    else if (bytes == 2)
        *(u16 *)at = value;
    else
        *at = value;
}

static void load(ptx_warp *warp, const ptx_instruction *in)
{
    const ptx_operand *address = &in->operands[1];
    u32 bytes = in->types[0].bits / 8, words[LANES];
    u64 values[LANES];
    u8 *places[LANES];
    ptx_require(item_count(&in->operands[0]) == in->vector, "a vector has its length");
    if (in->space == PARAMETER && address->bank == CONSTANTS) {
        u8 *place = resolve(warp, PARAMETER, value_in(warp, address, 0), bytes * in->vector, 0);
        EACH_LANE (lane)
            places[lane] = place;
    } else {
        find_places(warp, in, address, places);
    }
    for (u32 i = 0; i < in->vector; i++) {
        const ptx_operand *to = item(&in->operands[0], i);
        if (bytes == 4 && !to->wide) {
            EACH_LANE (lane)
                words[lane] = ((const u32 *)places[lane])[i];
            put_narrow(warp, to, words);
        } else {
            EACH_LANE (lane)
                values[lane] = read_bytes(places[lane] + i * bytes, bytes);
            ptx_put_extended(warp, to, in->types[0], values);
        }
    }
    if (in->flags & POLLS)
        ptx_wait(warp, SPIN, "the word at %p to change from %#llx",
                 (void *)places[first_lane(warp)],
                 (unsigned long long)read_bytes(places[first_lane(warp)], bytes));
}

static void store(ptx_warp *warp, const ptx_instruction *in)
{
    u32 bytes = in->types[0].bits / 8;
    u8 *places[LANES];
    ptx_require(item_count(&in->operands[1]) == in->vector, "a vector has its length");
    find_places(warp, in, &in->operands[0], places);
    for (u32 i = 0; i < in->vector; i++) {
        ptx_operand from = *item(&in->operands[1], i);
        const u32 *words = narrow(warp, &from);
        const u64 *doubles = wide(warp, &from);
        EACH_LANE (lane)
            write_bytes(places[lane] + i * bytes, bytes, from.wide ? doubles[lane] : words[lane]);
    }
    ptx_gpu.changed |= in->space != LOCAL;
}

typedef enum atomic { ADD, AND, OR, XOR, EXCHANGE, SWAP_IF, MINIMUM, MAXIMUM, INCREMENT } atomic;

static u64 sum(ptx_kind kind, u64 a, u64 b)
{
    union {
        u64 bits;
        double value;
    } first = { a }, second = { b };
    first.value += second.value;
    return kind == F64 ? first.bits : kind == F32 ? as_bits(as_float(a) + as_float(b)) : a + b;
}

static u64 combine(const ptx_instruction *in, u64 old, u64 value, u64 other)
{
    ptx_type type = in->types[0];
    u64 flip = (u64)(type.kind == SIGNED) << (type.bits - 1);
    bool below = (old ^ flip) < (value ^ flip);
    const u64 results[] = {
        [ADD] = sum(type.kind, old, value),
        [AND] = old & value,
        [OR] = old | value,
        [XOR] = old ^ value,
        [EXCHANGE] = value,
        [SWAP_IF] = old == value ? other : old,
        [MINIMUM] = below ? old : value,
        [MAXIMUM] = below ? value : old,
        [INCREMENT] = below ? old + 1 : 0,
    };
    return results[in->variant];
}

/* atom, or red, which has no result. */
static void update(ptx_warp *warp, const ptx_instruction *in)
{
    bool returns = in->operands[0].shape != ADDRESS, changed = false;
    const ptx_operand *address = &in->operands[returns];
    u32 bytes = in->types[0].bits / 8;
    u64 olds[LANES] = { 0 }, mask = ~(u64)0 >> (64 - 8 * bytes);
    u8 *places[LANES];
    find_places(warp, in, address, places);
    EACH_BIT (lane, warp->mask) {
        u64 other = in->variant == SWAP_IF ? value_in(warp, address + 2, lane) : 0;
        olds[lane] = read_bytes(places[lane], bytes);
        u64 made = combine(in, olds[lane], value_in(warp, address + 1, lane) & mask, other) & mask;
        write_bytes(places[lane], bytes, made);
        changed |= made != olds[lane];
    }
    if (returns)
        ptx_put_extended(warp, &in->operands[0], in->types[0], olds);
    ptx_gpu.changed |= changed;
    if (changed)
        ptx_after_signal(warp);
    else if (returns)
        ptx_wait(warp, SPIN, "the word at %p to change", (void *)places[first_lane(warp)]);
}

static inline u64 window_of(ptx_space space)
{
    if (space == PARAMETER)
        return (uintptr_t)ptx_gpu.parameters;
    return (u64)(space == GLOBAL  ? 0
                 : space == LOCAL ? LOCAL_WINDOW
                                  : SHARED_WINDOW)
           << WINDOW_SHIFT;
}

// clang-format off
OPERATION(to_generic, u64, u64, u64, u64, a + window_of(in->space))
OPERATION(from_generic, u64, u64, u64, u64, a - window_of(in->space))
OPERATION(map_32, u32, u32, u32, u32, in_rank(a, b))
OPERATION(map_64, u64, u64, u32, u32, a >> 32 << 32 | in_rank(a, b))
// clang-format on

#define TYPE "b8|b16|b32|b64|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64"
#define SPACE "global|const|shared|shared::cta|shared::cluster|local|param|param::entry"
#define ORDERING "weak|volatile|relaxed|acquire|release|acq_rel|sc|cta|cluster|gpu|sys"
#define CACHING                                                                                    \
    "nc|ca|cg|cs|lu|cv|wb|wt|L1::evict_normal|L1::evict_first|L1::evict_last|L1::no_allocate|"     \
    "L2::evict_normal|L2::evict_first|L2::evict_last|L2::cache_hint|L2::64B|L2::128B|L2::256B"
#define ACCESS SPACE "|" ORDERING "|" CACHING "|v2|v4|v8"
#define ATOMIC(words, variant)                                                                     \
    { "atom." words, SPACE "|" ORDERING, "das", update, variant },                                 \
    {                                                                                              \
        "red." words, SPACE "|" ORDERING, "as", update, variant                                    \
    }

const ptx_form ptx_memory_forms[] = {
    { "ld|ldu." TYPE, ACCESS, "da/s", load },
    { "st." TYPE, ACCESS, "as/s", store },
    ATOMIC("add.u32|s32|u64|f32|f64", ADD),
    ATOMIC("and.b32|b64", AND),
    ATOMIC("or.b32|b64", OR),
    ATOMIC("xor.b32|b64", XOR),
    ATOMIC("exch.b32|b64", EXCHANGE),
    ATOMIC("min.u32|s32|u64|s64", MINIMUM),
    ATOMIC("max.u32|s32|u64|s64", MAXIMUM),
    ATOMIC("inc.u32", INCREMENT),
    { "atom.cas.b32|b64", SPACE "|" ORDERING, "dass", update, SWAP_IF },
    { "cvta." SPACE ".u64", "", "ds", to_generic },
    { "cvta.to." SPACE ".u64", "", "ds", from_generic },
    { "mapa.shared::cluster.u32", "", "dss", map_32 },
    { "mapa.u64", "shared::cluster", "dss", map_64 },
    { "fence", ORDERING "|mbarrier_init|sync_restrict::shared::cta|sync_restrict::shared::cluster",
      "", ptx_do_nothing },
    { "fence.proxy.async|async::generic",
      SPACE "|" ORDERING "|sync_restrict::shared::cta|sync_restrict::shared::cluster", "",
      ptx_do_nothing },
    { "membar.cta|gl|sys", "", "", ptx_do_nothing },
    { "prefetch", SPACE "|L1|L2|L2::evict_last|L2::evict_normal|tensormap", "a", ptx_do_nothing },
    { "createpolicy.fractional.b64", CACHING, "d/s", ptx_do_nothing },
    { 0 },
};
