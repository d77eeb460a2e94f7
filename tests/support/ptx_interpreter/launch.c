/*
 * Running a grid. Clusters become resident as multiprocessors have room, and all resident warps
 * take turns, in a new random order each round. Late work ends only in a round that changed
 * nothing. With none left, many such rounds are a deadlock.
 *
 * PTX does not say how many registers a thread takes, so they never limit residency here.
 */
#include <stdlib.h>

#include "machine.h"

enum {
    ROUNDS_TO_TIME_OUT = 8,
    ROUNDS_TO_DEADLOCK = 2000,
    MOST_RESIDENT = 32,
    MOST_ALLOCATIONS = 10
};

ptx_machine ptx_gpu;

static struct {
    ptx_cluster *clusters; /* each is a place for one to be resident */
    ptx_warp *warps, **order;
    u32 cluster_count, warp_count, live_count, multiprocessors, resident;
    u64 started, total;
    void *allocations[MOST_ALLOCATIONS];
    u32 allocation_count;
} grid;

uint32_t ptx_resident_blocks(const ptx_program *program, const ptx_launch *launch)
{
    u32 by_shared = (launch->most_shared_bytes + SHARED_START) /
                    (program->dynamic_start + launch->shared_bytes);
    u32 by_threads = launch->most_threads / ((launch->threads + LANES - 1) / LANES * LANES);
    u32 most = program->groups ? MOST_RESIDENT : 2; /* more matter only to tensor memory */
    most = by_shared < most ? by_shared : most;
    return by_threads < most ? by_threads : most;
}

static void *reserve(size_t count, size_t bytes, bool zeroed)
{
    size_t total = (count * bytes / 1024 + 1) * 1024;
    void *memory = grid.allocations[grid.allocation_count++] = aligned_alloc(1024, total);
    if (!memory)
        ptx_fail("out of memory");
    return zeroed ? memset(memory, 0, total) : memory;
}

static void check_launch(const ptx_program *program, const ptx_launch *launch)
{
    ptx_require(launch->cluster && launch->cluster <= MOST_RANKS &&
                    launch->blocks[0] % launch->cluster == 0,
                "a grid is whole clusters");
    ptx_require(!program->cluster || program->cluster == launch->cluster,
                "a cluster has the size that its kernel asks for");
    ptx_require(program->groups != PAIRED || launch->cluster % 2 == 0,
                "cta_group::2 runs in clusters of whole pairs");
    ptx_require(launch->threads &&
                    launch->threads <= (program->most_threads ? program->most_threads : 1024),
                "a block keeps to its kernel's bound on threads");
    ptx_require(ptx_resident_blocks(program, launch), "a block fits a multiprocessor");
}

static void build_machine(const ptx_program *program, const ptx_launch *launch)
{
    u32 ranks = launch->cluster, warps = ptx_gpu.warps = (launch->threads + LANES - 1) / LANES;
    ptx_gpu.shared_end = program->dynamic_start + launch->shared_bytes;
    grid.multiprocessors = launch->multiprocessors > ranks ? launch->multiprocessors : ranks;
    grid.resident = ptx_resident_blocks(program, launch);
    grid.total = (u64)launch->blocks[0] / ranks * launch->blocks[1] * launch->blocks[2];
    u32 places = grid.multiprocessors * grid.resident / ranks;
    places = places < grid.total ? places : grid.total;

    size_t block_count = (size_t)places * ranks, warp_count = block_count * warps;
    size_t shared_bytes = (ptx_gpu.shared_end + 1023) / 1024 * 1024;
    ptx_gpu.multiprocessors = reserve(grid.multiprocessors, sizeof(ptx_multiprocessor), true);
    grid.clusters = reserve(places, sizeof *grid.clusters, true);
    grid.order = reserve(warp_count, sizeof *grid.order, false);
    grid.warps = reserve(warp_count, sizeof *grid.warps, true);
    ptx_block *blocks = reserve(block_count, sizeof *blocks, true);
    u8 *shared = reserve(block_count, shared_bytes, false);
    u8 *local = reserve(warp_count * LANES, program->local_bytes, false);
    ptx_slot *slots = reserve(warp_count * program->register_slots + 2, sizeof *slots, false);
    u32(*cells)[TENSOR_COLUMNS] =
        reserve(program->groups ? grid.multiprocessors * TENSOR_LANES : 0, sizeof *cells, false);
    grid.cluster_count = places;
    grid.warp_count = warp_count;
    for (size_t i = 0; program->groups && i < grid.multiprocessors; i++)
        ptx_gpu.multiprocessors[i].cells = cells + i * TENSOR_LANES;
    for (size_t i = 0; i < places; i++)
        grid.clusters[i].blocks = blocks + i * ranks;
    for (size_t i = 0; i < block_count; i++)
        blocks[i] =
            (ptx_block){ .shared = shared + i * shared_bytes, .warps = grid.warps + i * warps };
    for (size_t i = 0; i < warp_count; i++) {
        ptx_warp *warp = &grid.warps[i];
        warp->banks[REGISTERS] = slots + i * program->register_slots;
        warp->banks[CONSTANTS] = program->constants;
        warp->local = local + i * LANES * program->local_bytes;
        warp->block = &blocks[i / warps];
        warp->index = i % warps;
    }
}

static void fill_presets(ptx_warp *warp)
{
    const ptx_launch *launch = &ptx_gpu.launch;
    const ptx_block *block = warp->block;
    const u32 sources[SOURCES] = {
        [THREAD] = warp->index * LANES,
        [WARP] = warp->index,
        [THREADS] = launch->threads,
        [BLOCK_X] = block->index[0],
        [BLOCK_Y] = block->index[1],
        [BLOCK_Z] = block->index[2],
        [BLOCKS_X] = launch->blocks[0],
        [BLOCKS_Y] = launch->blocks[1],
        [BLOCKS_Z] = launch->blocks[2],
        [RANK] = block->rank,
        [RANKS] = launch->cluster,
        [CLUSTER_X] = block->index[0] / launch->cluster,
        [CLUSTERS_X] = launch->blocks[0] / launch->cluster,
        [MULTIPROCESSOR] = block->home - ptx_gpu.multiprocessors,
        [DYNAMIC_BYTES] = launch->shared_bytes,
        [SHARED_BASE] = block->rank << RANK_SHIFT,
    };
    for (u32 i = 0; i < ptx_gpu.program->preset_count; i++) {
        ptx_preset preset = ptx_gpu.program->presets[i];
        ptx_operand to = { .slot = preset.slot };
        u32 first = sources[preset.source] + preset.plus;
        u32 step = preset.source == THREAD || preset.source == LANE;
        u32 *words = narrow(warp, &to);
        u64 *doubles = wide(warp, &to);
        EACH_LANE (lane)
            doubles[lane] = words[lane] =
                preset.source == LOWER_LANES ? (1U << lane) - 1 : first + step * lane;
    }
}

static void start_warp(ptx_warp *warp)
{
    u32 threads = ptx_gpu.launch.threads - warp->index * LANES;
    warp->live = threads < LANES ? (1U << threads) - 1 : ALL_LANES;
    warp->paths[0] = (ptx_path){ 0, warp->live };
    warp->path_count = 1;
    warp->cluster_round = 0;
    warp->loading = warp->storing = (ptx_columns){ 0 };
    memset(warp->local, 0xFF, (size_t)LANES * ptx_gpu.program->local_bytes);
    fill_presets(warp);
    grid.order[grid.live_count++] = warp;
}

/* Shared memory starts as NaN in every type. */
static void start_cluster(ptx_cluster *cluster, u32 first_home)
{
    const ptx_launch *launch = &ptx_gpu.launch;
    *cluster =
        (ptx_cluster){ .blocks = cluster->blocks, .live_warps = launch->cluster * ptx_gpu.warps };
    for (u32 rank = 0; rank < launch->cluster; rank++) {
        ptx_block *block = &cluster->blocks[rank];
        u64 number = grid.started * launch->cluster + rank, row = number / launch->blocks[0];
        *block = (ptx_block){
            .shared = memset(block->shared, 0xFF, ptx_gpu.shared_end),
            .rank = rank,
            .index = { number % launch->blocks[0], row % launch->blocks[1],
                       row / launch->blocks[1] },
            .live_warps = ptx_gpu.warps,
            .cluster = cluster,
            .home = &ptx_gpu.multiprocessors[(first_home + rank) % grid.multiprocessors],
            .warps = block->warps,
        };
        block->home->blocks++;
        for (u32 i = 0; i < ptx_gpu.warps; i++)
            start_warp(&block->warps[i]);
    }
    grid.started++;
}

/* The start of the emptiest run of multiprocessors with room, or -1. Pairs keep to neighbours. */
static int find_home(void)
{
    u32 ranks = ptx_gpu.launch.cluster, least = grid.resident;
    int best = -1;
    for (u32 first = 0; first < grid.multiprocessors; first += ranks % 2 ? 1 : 2) {
        u32 load = 0;
        for (u32 rank = 0; rank < ranks; rank++) {
            u32 blocks = ptx_gpu.multiprocessors[(first + rank) % grid.multiprocessors].blocks;
            load = blocks > load ? blocks : load;
        }
        if (load < least)
            least = load, best = (int)first;
    }
    return best;
}

static void start_clusters(void)
{
    for (u32 i = 0; i < grid.cluster_count && grid.started < grid.total; i++) {
        int home = grid.clusters[i].live_warps ? -1 : find_home();
        if (home >= 0)
            start_cluster(&grid.clusters[i], home);
    }
}

static void end_warp(ptx_warp *warp)
{
    ptx_block *block = warp->block;
    /* A small copy that nothing waits for is harmless. */
    EACH_LANE (lane) {
        ptx_queue *copies = &warp->queues[SMALL_COPIES][lane];
        copies->groups++;
        ptx_finish_groups(copies, 0);
    }
    block->live_warps--;
    block->cluster->live_warps--;
    ptx_leave_barriers(block);
    ptx_gpu.changed = true;
    if (block->live_warps)
        return;
    ptx_require_freed(block);
    block->home->blocks--;
    /* What it has sent to others may still land. */
    while (block->unfinished && ptx_finish_something())
        continue;
    ptx_require(!block->unfinished, "a block waits for its asynchronous work");
}

static void run_round(void)
{
    for (u32 left = grid.live_count; left > 0; left--) {
        u32 chosen = ptx_random(left);
        ptx_warp *warp = grid.order[chosen];
        grid.order[chosen] = grid.order[left - 1];
        grid.order[left - 1] = warp;
        ptx_take_turn(warp);
        if (!warp->live) {
            end_warp(warp);
            grid.order[left - 1] = grid.order[--grid.live_count];
        }
    }
}

static void run_grid(void)
{
    u32 quiet_rounds = 0;
    for (start_clusters(); grid.live_count; start_clusters()) {
        ptx_gpu.changed = false;
        ptx_gpu.timed_out = quiet_rounds > ROUNDS_TO_TIME_OUT;
        run_round();
        quiet_rounds = ptx_gpu.changed || ptx_finish_something() ? 0 : quiet_rounds + 1;
        if (quiet_rounds == ROUNDS_TO_DEADLOCK) {
            ptx_gpu.running = NULL;
            ptx_current = NULL;
            ptx_gpu.reporting = true;
            ptx_fail("deadlock, with %llu of %llu clusters started:",
                     (unsigned long long)grid.started, (unsigned long long)grid.total);
        }
    }
}

/* In a deadlock, one more turn has each warp say what it waits for. */
static void explain_failure(void)
{
    const ptx_warp *warp = ptx_gpu.running;
    if (warp)
        ptx_add_to_error(", in warp %u of block %u", warp->index, warp->block->index[0]);
    else if (ptx_gpu.reporting)
        for (u32 i = 0; i < grid.warp_count; i++)
            ptx_take_turn(&grid.warps[i]);
}

static bool try_to_run(const ptx_program *program, const ptx_launch *launch)
{
    ptx_current = NULL;
    if (setjmp(ptx_escape)) {
        explain_failure();
        return false;
    }
    check_launch(program, launch);
    build_machine(program, launch);
    run_grid();
    return true;
}

bool ptx_run(const ptx_program *program, const ptx_launch *launch, void *const *arguments)
{
    ptx_gpu = (ptx_machine){ .program = program,
                             .launch = *launch,
                             .random = launch->seed * 0x9E3779B97F4A7C15U };
    memset(&grid, 0, sizeof grid);
    for (size_t i = 0; program->parameters[i].bytes; i++)
        memcpy(ptx_gpu.parameters + program->parameters[i].offset, arguments[i],
               program->parameters[i].bytes);
    bool finished = try_to_run(program, launch);
    ptx_forget_work();
    for (u32 i = 0; i < grid.warp_count; i++)
        for (u32 j = 0; j < ENGINES * LANES; j++)
            free(grid.warps[i].queues[j / LANES][j % LANES].items);
    for (u32 i = 0; i < grid.allocation_count; i++)
        free(grid.allocations[i]);
    return finished;
}
