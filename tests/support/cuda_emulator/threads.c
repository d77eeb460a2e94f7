/* A GPU's threads as fibres. Switching by longjmp costs no system call, as swapcontext does. */
#undef _FORTIFY_SOURCE /* which refuses a jump to another stack */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "emulator.h"
#include "waves.h"

enum { MOST_BLOCKS = 8, MOST_THREADS = 1024, STACK_BYTES = 64 << 10, SHARED_BYTES = 228 << 10 };

typedef struct meeting {
    unsigned arrived, round;
} meeting;

typedef struct block {
    _Alignas(1024) unsigned char shared[SHARED_BYTES];
    unsigned running;
    meeting barriers[4], warps[MOST_THREADS / 32], waves[MOST_THREADS / 64];
    void *brought[MOST_THREADS];
} block;

typedef struct fibre {
    emulator_thread public;
    block *home;
    bool started, running;
    jmp_buf place;
} fibre;

emulator_thread *emulator_self;
unsigned emulator_racing_lanes;

static block blocks[MOST_BLOCKS];
static fibre fibres[MOST_BLOCKS * MOST_THREADS];
static meeting cluster_barrier;
static jmp_buf scheduler;
static const emulator_grid *grid;
static const emulator_kernel *kernel;
static void **arguments;
static unsigned long meetings; /* that have ended */

static fibre *self(void)
{
    return (fibre *)emulator_self;
}

void emulator_require(bool holds, const char *rule)
{
    if (holds)
        return;
    fprintf(stderr, "the emulated GPU requires that %s\n", rule);
    abort();
}

void emulator_yield(void)
{
    if (!_setjmp(self()->place))
        _longjmp(scheduler, 1);
}

static void serve(void)
{
    for (;;) {
        kernel->run(arguments);
        self()->running = false;
        self()->home->running--;
        emulator_yield();
    }
}

static void start(fibre *next)
{
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){ .ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES };
    emulator_require(context.uc_stack.ss_sp, "there is memory for a stack");
    makecontext(&context, serve, 0);
    next->started = true;
    setcontext(&context);
}

static void resume(fibre *next)
{
    emulator_self = &next->public;
    if (_setjmp(scheduler))
        return;
    if (next->started)
        _longjmp(next->place, 1);
    start(next);
}

static void arrive(meeting *at, unsigned count, void (*act)(void **), void **brought)
{
    if (++at->arrived < count)
        return;
    if (act)
        act(brought);
    *at = (meeting){ .round = at->round + 1 };
    meetings++;
}

static void meet(meeting *at, unsigned count, void (*act)(void **), void **brought)
{
    unsigned round = at->round;
    arrive(at, count, act, brought);
    while (at->round == round)
        emulator_yield();
}

void emulator_sync_block(int barrier, unsigned threads)
{
    meet(&self()->home->barriers[barrier], threads ? threads : grid->threads, NULL, NULL);
}

void emulator_arrive(int barrier, unsigned threads)
{
    arrive(&self()->home->barriers[barrier], threads, NULL, NULL);
}

void emulator_sync_cluster(void)
{
    meet(&cluster_barrier, grid->cluster * grid->threads, NULL, NULL);
}

void emulator_with_lanes(unsigned lanes, void *mine, void (*act)(void **lanes))
{
    block *home = self()->home;
    size_t thread = emulator_self->thread.x;
    home->brought[thread] = mine;
    meet((lanes == 64 ? home->waves : home->warps) + thread / lanes, lanes, act,
         home->brought + thread / lanes * lanes);
}

void emulator_with_warp(void *mine, void (*act)(void **lanes))
{
    emulator_with_lanes(32, mine, act);
}

unsigned char *emulator_shared(uint32_t address, size_t bytes)
{
    uint32_t rank = address >> EMULATOR_RANK_SHIFT, offset = address % (1 << EMULATOR_RANK_SHIFT);
    emulator_require(rank < grid->cluster && blocks[rank].running, "a block outlives its visitors");
    emulator_require(offset + bytes <= grid->shared_bytes, "shared accesses stay in bounds");
    return blocks[rank].shared + offset;
}

/* Shared memory starts as NaN in every type. */
static void prepare(unsigned rank, emulator_index index)
{
    block *home = &blocks[rank];
    memset(home->shared, 0xFF, grid->shared_bytes);
    home->running = grid->threads;
    for (unsigned thread = 0; thread < grid->threads; thread++) {
        fibre *each = &fibres[rank * grid->threads + thread];
        each->public = (emulator_thread){
            { thread, 0 }, index, grid->blocks, rank << EMULATOR_RANK_SHIFT, home->shared
        };
        each->home = home;
        each->running = true;
    }
}

/* Returns whether any of them is still running. */
static bool take_turns(fibre *first, unsigned count)
{
    bool busy = false;
    for (fibre *each = first; each < first + count; each++) {
        if (each->running)
            resume(each);
        busy |= each->running;
    }
    return busy;
}

static bool race(bool backwards)
{
    unsigned lanes = emulator_racing_lanes, waves = (grid->threads + lanes - 1) / lanes;
    bool busy = false;
    for (unsigned i = 0; i < waves; i++) {
        fibre *wave = fibres + (backwards ? waves - 1 - i : i) * lanes;
        unsigned long before = meetings - 1;
        bool running = true;
        while (running && before != meetings) {
            before = meetings;
            running = take_turns(wave, lanes);
        }
        busy |= running;
    }
    return busy;
}

static void run_cluster(emulator_index first)
{
    for (unsigned rank = 0; rank < grid->cluster; rank++)
        prepare(rank, (emulator_index){ first.x + rank, first.y });
    while (emulator_racing_lanes ? race(first.x % 2)
                                 : take_turns(fibres, grid->cluster * grid->threads))
        continue;
}

void emulator_run(const emulator_kernel *to_run, const emulator_grid *over, void **with)
{
    kernel = to_run;
    grid = over;
    arguments = with;
    for (unsigned y = 0; y < grid->blocks.y; y++)
        for (unsigned x = 0; x < grid->blocks.x; x += grid->cluster)
            run_cluster((emulator_index){ x, y });
}
