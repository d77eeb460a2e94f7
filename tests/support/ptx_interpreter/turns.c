/*
 * A warp's turn. Its lanes form paths, each at one instruction. The earliest path runs first, and
 * stops where it meets another, so lanes that a branch has parted soon run together again. A path
 * that must wait lets the others go on, as on the hardware.
 */
#include <stdarg.h>
#include <stdio.h>

#include "machine.h"

void ptx_wait(ptx_warp *warp, ptx_outcome outcome, const char *format, ...)
{
    static const ptx_warp *last_warp;
    static const ptx_instruction *last_in;
    warp->outcome = outcome;
    if (!ptx_gpu.reporting)
        return;
    bool like_last = warp->index && last_warp == warp - 1 && last_in == ptx_current;
    last_warp = warp, last_in = ptx_current;
    if (like_last) {
        ptx_add_to_error(", as does warp %u", warp->index);
        return;
    }
    char what[200];
    va_list values;
    va_start(values, format);
    vsnprintf(what, sizeof what, format, values);
    va_end(values);
    ptx_add_to_error(
        "\n  block %u on multiprocessor %td, warp %u, lanes %08x, line %d: waits for %s",
        warp->block->index[0], warp->block->home - ptx_gpu.multiprocessors, warp->index, warp->mask,
        ptx_current->line, what);
}

void ptx_after_signal(ptx_warp *warp)
{
    if (ptx_random(2))
        warp->outcome = PAUSE;
}

/* Returns all the lanes that are now there. */
static u32 join(ptx_warp *warp, u32 next, u32 lanes)
{
    if (!lanes)
        return 0;
    for (u32 i = 0; i < warp->path_count; i++)
        if (warp->paths[i].next == next)
            return warp->paths[i].lanes |= lanes;
    warp->paths[warp->path_count++] = (ptx_path){ next, lanes };
    return lanes;
}

/* Removes the earliest path that has none of these lanes. It has no lanes if there is none. */
static ptx_path take_path(ptx_warp *warp, u32 resting)
{
    ptx_path *best = NULL;
    for (ptx_path *each = warp->paths; each < warp->paths + warp->path_count; each++)
        if (!(each->lanes & resting) && (!best || each->next < best->next))
            best = each;
    if (!best)
        return (ptx_path){ 0, 0 };
    ptx_path taken = *best;
    *best = warp->paths[--warp->path_count];
    return taken;
}

/* Returns the instruction that had an outcome, or else the one where another path is. */
static u32 follow(ptx_warp *warp, ptx_path path)
{
    u32 end = ptx_gpu.program->length;
    for (u32 i = 0; i < warp->path_count; i++)
        if (warp->paths[i].next > path.next && warp->paths[i].next < end)
            end = warp->paths[i].next;
    const ptx_instruction *code = ptx_gpu.program->code, *in = code + path.next;
    const ptx_instruction **current = &ptx_current;
    warp->outcome = GO_ON;
    warp->present = path.lanes;
    for (; in < code + end; in++) {
        warp->mask = in->guard ? path.lanes & true_lanes(warp, in->guard) : path.lanes;
        if (!warp->mask)
            continue;
        *current = in;
        if (in->flags & ALIGNED && warp->mask != warp->live) {
            ptx_require(warp->mask == path.lanes, "a whole warp runs an aligned instruction");
            ptx_wait(warp, RETRY, "the rest of its warp, at %s", in->text);
            break;
        }
        in->run(warp, in);
        if (warp->outcome != GO_ON)
            break;
    }
    return in - code;
}

void ptx_take_turn(ptx_warp *warp)
{
    u32 waiting = 0, spinning = 0;
    ptx_gpu.running = warp;
    for (ptx_path path; (path = take_path(warp, waiting | spinning)).lanes;) {
        u32 at = follow(warp, path), others = path.lanes & ~warp->mask;
        switch (warp->outcome) {
        case GO_ON:
            waiting &= ~join(warp, at, path.lanes);
            break;
        case BRANCH:
            waiting &= ~join(warp, ptx_gpu.program->code[at].operands[0].offset, warp->mask);
            waiting &= ~join(warp, at + 1, others);
            break;
        case EXIT:
            warp->live &= ~warp->mask;
            join(warp, at + 1, others);
            waiting = 0;
            break;
        case RETRY:
            waiting |= join(warp, at, path.lanes);
            break;
        case SPIN:
            spinning |= join(warp, at + 1, path.lanes);
            break;
        case PAUSE:
            join(warp, at + 1, path.lanes);
            return;
        }
    }
}
