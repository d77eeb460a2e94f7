/* Control flow, what a warp's lanes do together, and the barriers of blocks and clusters. */
#include "machine.h"

void ptx_do_nothing(ptx_warp *warp, const ptx_instruction *in)
{
}

static void end_in(ptx_warp *warp, const ptx_instruction *in)
{
    warp->outcome = in->variant;
}

static void trap(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_fail("the kernel trapped");
}

/* Whether the lanes that the last operand names are all here. Otherwise these wait for them. */
static bool have_met(ptx_warp *warp, const ptx_instruction *in)
{
    const u32 *masks = narrow(warp, &in->operands[in->count - 1]);
    u32 members = 0;
    EACH_LANE (lane)
        members |= masks[lane] & -(warp->mask >> lane & 1);
    ptx_require(!(warp->mask & ~members), "a lane is in its own member mask");
    u32 missing = members & warp->live & ~warp->mask;
    if (missing)
        ptx_wait(warp, RETRY, "lanes %08x of its warp", missing);
    return !missing;
}

/* Lanes may meet from different such instructions, and then all go on. */
static void sync_warp(ptx_warp *warp, const ptx_instruction *in)
{
    u32 members = narrow(warp, &in->operands[0])[first_lane(warp)] & warp->live, there = warp->mask;
    const ptx_instruction *code = ptx_gpu.program->code;
    for (u32 i = 0; i < warp->path_count; i++)
        there |= code[warp->paths[i].next].run == sync_warp ? warp->paths[i].lanes : 0;
    if (members & ~there) {
        ptx_wait(warp, RETRY, "lanes %08x of its warp", members & ~there);
    } else if (members & ~warp->mask) {
        for (u32 i = 0; i < warp->path_count; i++)
            warp->paths[i].next += (warp->paths[i].lanes & members) != 0;
        warp->outcome = PAUSE;
    }
}

typedef enum direction { INDEXED, BUTTERFLY, UP, DOWN } direction;

static void shuffle(ptx_warp *warp, const ptx_instruction *in)
{
    if (!have_met(warp, in))
        return;
    const u32 *values = SOURCE(u32, 1), *steps = SOURCE(u32, 2), *limits = SOURCE(u32, 3);
    u32 results[LANES], valid[LANES];
    EACH_LANE (lane) {
        s32 self = (s32)lane, step = steps[lane] & 31, segment = limits[lane] >> 8 & 31;
        s32 limit = (self & segment) | (limits[lane] & 31 & ~segment);
        s32 from = in->variant == INDEXED     ? (self & segment) | (step & ~segment)
                   : in->variant == BUTTERFLY ? self ^ step
                   : in->variant == UP        ? self - step
                                              : self + step;
        valid[lane] = in->variant == UP ? from >= limit : from <= limit;
        results[lane] = values[valid[lane] ? from : self];
    }
    put_narrow(warp, &in->operands[0], results);
    if (in->operands[0].count)
        put_narrow(warp, in->operands[0].items, valid);
}

typedef enum poll { BALLOT, ANY, ALL, UNIFORM } poll;

static void vote(ptx_warp *warp, const ptx_instruction *in)
{
    if (!have_met(warp, in))
        return;
    const u32 *masks = SOURCE(u32, 2);
    u32 ayes = true_lanes(warp, &in->operands[1]), results[LANES];
    EACH_LANE (lane) {
        u32 members = masks[lane] & warp->mask, own = ayes & members;
        const u32 answers[] = { own, own != 0, own == members, !own || own == members };
        results[lane] = answers[in->variant];
    }
    put_narrow(warp, &in->operands[0], results);
}

static void match(ptx_warp *warp, const ptx_instruction *in)
{
    if (!have_met(warp, in))
        return;
    const u32 *values = SOURCE(u32, 1), *masks = SOURCE(u32, 2);
    u32 results[LANES] = { 0 };
    EACH_LANE (lane) {
        EACH_LANE (other)
            results[lane] |= (u32)(values[other] == values[lane]) << other;
        results[lane] &= masks[lane] & warp->mask;
    }
    put_narrow(warp, &in->operands[0], results);
}

typedef enum reduction { SUM, MINIMUM, MAXIMUM, AND, OR } reduction;

static void reduce(ptx_warp *warp, const ptx_instruction *in)
{
    if (!have_met(warp, in))
        return;
    const u32 *values = SOURCE(u32, 1), *masks = SOURCE(u32, 2);
    u32 flip = (u32)(in->types[0].kind == SIGNED) << 31, results[LANES] = { 0 };
    for (u32 left = warp->mask; left;) {
        u32 first = __builtin_ctz(left), members = (masks[first] & left) | 1U << first,
            total = values[first];
        EACH_BIT (lane, members & (members - 1)) {
            u32 value = values[lane];
            bool below = (value ^ flip) < (total ^ flip);
            const u32 totals[] = { total + value, below ? value : total, below ? total : value,
                                   total & value, total | value };
            total = totals[in->variant];
        }
        EACH_BIT (lane, members)
            results[lane] = total;
        left &= ~members;
    }
    put_narrow(warp, &in->operands[0], results);
}

static void elect(ptx_warp *warp, const ptx_instruction *in)
{
    if (!have_met(warp, in))
        return;
    u32 elected[LANES] = { 0 };
    elected[first_lane(warp)] = 1;
    ptx_require(in->operands[0].count, "elect has a predicate");
    put_same(warp, &in->operands[0], first_lane(warp));
    put_narrow(warp, in->operands[0].items, elected);
}

static void active_mask(ptx_warp *warp, const ptx_instruction *in)
{
    put_same(warp, &in->operands[0], warp->present);
}

/* Warps that have ended count as there, unless the barrier is for a number of threads. */
static void open_if_full(ptx_barrier *barrier, u32 live_warps)
{
    if (barrier->warps &&
        barrier->warps >= (barrier->threads ? barrier->threads / LANES : live_warps))
        *barrier = (ptx_barrier){ .round = barrier->round + 1 };
}

void ptx_leave_barriers(ptx_block *block)
{
    for (u32 i = 0; i < NAMED_BARRIERS; i++)
        open_if_full(&block->barriers[i], block->live_warps);
    open_if_full(&block->cluster->barrier, block->cluster->live_warps);
}

/* The variant says whether to wait. */
static void block_barrier(ptx_warp *warp, const ptx_instruction *in)
{
    u32 name = narrow(warp, &in->operands[0])[first_lane(warp)];
    u32 threads = in->count > 1 ? narrow(warp, &in->operands[1])[first_lane(warp)] : 0;
    ptx_require(name < NAMED_BARRIERS && threads % LANES == 0,
                "a barrier is one of 16, for whole warps");
    ptx_barrier *barrier = &warp->block->barriers[name];
    if (!warp->arrived) {
        ptx_require(!barrier->warps || barrier->threads == threads,
                    "warps agree on a barrier's count");
        warp->round = barrier->round;
        barrier->threads = threads;
        barrier->warps++;
        open_if_full(barrier, warp->block->live_warps);
    }
    warp->arrived = in->variant && warp->round == barrier->round;
    if (warp->arrived)
        ptx_wait(warp, RETRY, "barrier %u, where %u warps are", name, barrier->warps);
    else
        ptx_after_signal(warp);
}

static void arrive_in_cluster(ptx_warp *warp, const ptx_instruction *in)
{
    ptx_cluster *cluster = warp->block->cluster;
    ptx_require(warp->cluster_round <= cluster->barrier.round,
                "a warp waits between arrivals at its cluster's barrier");
    warp->cluster_round = cluster->barrier.round + 1;
    cluster->barrier.warps++;
    open_if_full(&cluster->barrier, cluster->live_warps);
    ptx_after_signal(warp);
}

static void wait_for_cluster(ptx_warp *warp, const ptx_instruction *in)
{
    const ptx_cluster *cluster = warp->block->cluster;
    if (cluster->barrier.round < warp->cluster_round)
        ptx_wait(warp, RETRY, "its cluster's barrier, where %u of %u warps are",
                 cluster->barrier.warps, cluster->live_warps);
}

static void set_registers(ptx_warp *warp, const ptx_instruction *in)
{
    u32 count = narrow(warp, &in->operands[0])[0];
    ptx_require(count >= 24 && count <= 256 && count % 8 == 0,
                "a thread has 24 to 256 registers, in eights");
}

const ptx_form ptx_warp_forms[] = {
    { "bra", "uni", "l", end_in, BRANCH },
    { "ret|exit", "", "", end_in, EXIT },
    { "nanosleep.u32", "", "s", end_in, SPIN },
    { "trap", "", "", trap },
    { "bar.warp.sync", "", "s", sync_warp },
    { "shfl.sync.idx.b32", "", "dssss", shuffle, INDEXED },
    { "shfl.sync.bfly.b32", "", "dssss", shuffle, BUTTERFLY },
    { "shfl.sync.up.b32", "", "dssss", shuffle, UP },
    { "shfl.sync.down.b32", "", "dssss", shuffle, DOWN },
    { "vote.sync.ballot.b32", "", "dss", vote, BALLOT },
    { "vote.sync.any.pred", "", "dss", vote, ANY },
    { "vote.sync.all.pred", "", "dss", vote, ALL },
    { "vote.sync.uni.pred", "", "dss", vote, UNIFORM },
    { "match.any.sync.b32", "", "dss", match },
    { "redux.sync.add.u32|s32", "", "dss", reduce, SUM },
    { "redux.sync.min.u32|s32", "", "dss", reduce, MINIMUM },
    { "redux.sync.max.u32|s32", "", "dss", reduce, MAXIMUM },
    { "redux.sync.and.b32", "", "dss", reduce, AND },
    { "redux.sync.or.b32", "", "dss", reduce, OR },
    { "elect.sync", "", "ds", elect },
    { "activemask.b32", "", "d", active_mask },
    { "bar|barrier.sync", "cta|aligned", "s/s", block_barrier, true, .whole_warp = true },
    { "bar|barrier.arrive", "cta|aligned", "ss", block_barrier, false, .whole_warp = true },
    { "barrier.cluster.arrive", "relaxed|release|aligned", "", arrive_in_cluster,
      .whole_warp = true },
    { "barrier.cluster.wait", "acquire|aligned", "", wait_for_cluster },
    { "setmaxnreg.inc|dec.sync.aligned.u32", "", "s", set_registers },
    /* A kernel starts only when the one before has ended. */
    { "griddepcontrol.wait|launch_dependents", "", "", ptx_do_nothing },
    { 0 },
};
