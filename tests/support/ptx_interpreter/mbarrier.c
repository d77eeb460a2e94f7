/* mbarrier. Its state is in its own 8 bytes, so that a kernel which overwrites them is found out.
 */
#include "machine.h"

enum { MADE = 0x55, MOST_BYTES = (1 << 20) - 1 };

typedef struct mbarrier {
    s32 missing_bytes : 24;
    u32 tag : 7, parity : 1;
    s16 count, missing_arrivals;
} mbarrier;

static mbarrier *place_of(const ptx_block *from, u32 address)
{
    ptx_require(address % 8 == 0, "an mbarrier is aligned to 8 bytes");
    return (mbarrier *)ptx_shared(from, address, sizeof(mbarrier));
}

static mbarrier *state_of(const ptx_block *from, u32 address)
{
    mbarrier *state = place_of(from, address);
    if (state->tag != MADE)
        ptx_fail("the mbarrier at %#x is used before it is made, or was overwritten", address);
    return state;
}

void ptx_signal(const ptx_block *from, u32 barrier, s32 arrivals, s32 bytes)
{
    mbarrier *state = state_of(from, barrier);
    s32 missing_bytes = state->missing_bytes + bytes;
    ptx_require(missing_bytes >= -MOST_BYTES && missing_bytes <= MOST_BYTES,
                "an mbarrier counts less than a megabyte");
    if (arrivals > state->missing_arrivals)
        ptx_fail("the mbarrier at %#x gets more than its %d arrivals", barrier, state->count);
    state->missing_bytes = missing_bytes;
    state->missing_arrivals -= arrivals;
    if (!state->missing_arrivals && !missing_bytes) {
        state->missing_arrivals = state->count;
        state->parity ^= 1;
    }
    ptx_gpu.changed = true;
}

static void make(ptx_warp *warp, const ptx_instruction *in)
{
    EACH_BIT (lane, warp->mask) {
        u32 count = narrow(warp, &in->operands[1])[lane];
        ptx_require(count > 0 && count <= INT16_MAX, "an mbarrier's count is in range");
        *place_of(warp->block, ptx_shared_address(warp, in, 0, lane)) =
            (mbarrier){ 0, MADE, 0, count, count };
    }
    ptx_gpu.changed = true;
}

static void invalidate(ptx_warp *warp, const ptx_instruction *in)
{
    EACH_BIT (lane, warp->mask)
        state_of(warp->block, ptx_shared_address(warp, in, 0, lane))->tag = 0;
}

/* The variant says that the last operand is bytes to expect. No wait here reads the result. */
static void arrive(ptx_warp *warp, const ptx_instruction *in)
{
    EACH_BIT (lane, warp->mask) {
        s32 number = in->count > 2 ? (s32)narrow(warp, &in->operands[2])[lane] : 1;
        ptx_signal(warp->block, ptx_shared_address(warp, in, 1, lane), in->variant ? 1 : number,
                   in->variant ? number : 0);
    }
    ptx_after_signal(warp);
}

static void expect(ptx_warp *warp, const ptx_instruction *in)
{
    EACH_BIT (lane, warp->mask)
        ptx_signal(warp->block, ptx_shared_address(warp, in, 0, lane), 0,
                   (s32)narrow(warp, &in->operands[1])[lane]);
}

/* The variant says that it may sleep, as try_wait does until its time is up. */
static void test(ptx_warp *warp, const ptx_instruction *in)
{
    const u32 *parities = narrow(warp, &in->operands[2]);
    u32 done[LANES] = { 0 }, address = 0;
    const mbarrier *state = NULL;
    EACH_BIT (lane, warp->mask) {
        if (!state || (u32)value_in(warp, &in->operands[1], lane) != address) {
            address = ptx_shared_address(warp, in, 1, lane);
            ptx_require(address >> RANK_SHIFT == warp->block->rank,
                        "a thread waits only on its own block's mbarriers");
            state = state_of(warp->block, address);
        }
        done[lane] = state->parity != (parities[lane] & 1);
        if (done[lane] || warp->outcome != GO_ON)
            continue;
        ptx_wait(warp, in->variant && !ptx_gpu.timed_out ? RETRY : SPIN,
                 "the mbarrier at byte %u of dynamic shared memory, whose phase %u lacks %d of %d "
                 "arrivals and %d bytes",
                 in_rank(address, 0) - ptx_gpu.program->dynamic_start, state->parity,
                 state->missing_arrivals, state->count, state->missing_bytes);
        if (warp->outcome == RETRY)
            return;
    }
    put_narrow(warp, &in->operands[0], done);
}

#define OWN "shared|shared::cta"
#define ANYWHERE OWN "|shared::cluster|release|relaxed|cta|cluster"
#define WAITING OWN "|acquire|relaxed|cta|cluster"

const ptx_form ptx_mbarrier_forms[] = {
    { "mbarrier.init.b64", OWN, "as", make },
    { "mbarrier.inval.b64", OWN, "a", invalidate },
    { "mbarrier.arrive.b64", ANYWHERE, "da/s", arrive },
    { "mbarrier.arrive.expect_tx.b64", ANYWHERE, "das", arrive, true },
    { "mbarrier.expect_tx.b64", ANYWHERE, "as", expect },
    { "mbarrier.try_wait.parity.b64", WAITING, "das/s", test, true },
    { "mbarrier.test_wait.parity.b64", WAITING, "das", test },
    { 0 },
};
