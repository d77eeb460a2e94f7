/*
 * Work that a thread starts and does not wait for. In an early launch it ends at once, which is
 * worst for memory that is still in use. In a late one it ends only when its thread asks, or when
 * nothing else can happen, which is worst for a missing wait.
 */
#include <stdlib.h>

#include "machine.h"

/* Either work that is in no order, or a promise that a queue will get as far as `end`. */
typedef struct promise {
    ptx_work work;
    ptx_queue *queue;
    u32 end;
} promise;

static promise *promises;
static u32 promise_count, promise_room;

static void finish(const ptx_work *work)
{
    const ptx_instruction *in = ptx_current;
    ptx_warp *running = ptx_gpu.running;
    ptx_current = work->in, ptx_gpu.running = work->warp;
    work->finish(work);
    work->warp->block->unfinished--;
    ptx_gpu.changed = true;
    ptx_current = in, ptx_gpu.running = running;
}

static bool is_put_off(const ptx_work *work)
{
    work->warp->block->unfinished++;
    if (!ptx_gpu.launch.late)
        finish(work);
    return ptx_gpu.launch.late;
}

static void *doubled(void *items, u32 *room, size_t item_bytes)
{
    u32 more = *room ? 2 * *room : 8;
    if (!(items = realloc(items, more * item_bytes)))
        ptx_fail("out of memory");
    *room = more;
    return items;
}

static void add_promise(promise made)
{
    if (promise_count == promise_room)
        promises = doubled(promises, &promise_room, sizeof *promises);
    promises[promise_count++] = made;
}

void ptx_start(ptx_work work)
{
    if (is_put_off(&work))
        add_promise((promise){ .work = work });
}

void ptx_start_in(ptx_queue *queue, ptx_work work)
{
    if (!is_put_off(&work))
        return;
    u32 room = queue->room;
    if (queue->started - queue->finished == room) { /* with two copies, each item is in its place */
        queue->items = doubled(queue->items, &queue->room, sizeof work);
        memcpy(queue->items + room, queue->items, room * sizeof work);
    }
    work.group = queue->groups;
    queue->items[queue->started++ & (queue->room - 1)] = work;
}

void ptx_start_signal_in(ptx_queue *queue, ptx_work work)
{
    ptx_start_in(queue, work);
    if (ptx_gpu.launch.late)
        add_promise((promise){ .queue = queue, .end = queue->started });
}

static const ptx_work *oldest(const ptx_queue *queue)
{
    return &queue->items[queue->finished & (queue->room - 1)];
}

void ptx_finish_groups(ptx_queue *queue, u32 left)
{
    for (; queue->finished < queue->started && oldest(queue)->group + left < queue->groups;
         queue->finished++)
        finish(oldest(queue));
}

/* A queue gets no further than its next signal, whichever of its promises is drawn. */
static bool keep(promise *drawn)
{
    ptx_queue *queue = drawn->queue;
    for (promise *each = promises; queue && each < promises + promise_count; each++)
        if (each->queue == queue && each->end < drawn->end)
            drawn = each;
    promise kept = *drawn;
    *drawn = promises[--promise_count];
    if (!queue)
        finish(&kept.work);
    for (; queue && queue->finished < kept.end; queue->finished++)
        finish(oldest(queue));
    return true;
}

bool ptx_finish_something(void)
{
    return promise_count && keep(&promises[ptx_random(promise_count)]);
}

void ptx_forget_work(void)
{
    free(promises);
    promises = NULL;
    promise_count = promise_room = 0;
}
