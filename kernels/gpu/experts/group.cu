/* The token tiles of rows that are already sorted. One block. With no offsets, one group has all.
 */
#include "experts/cutting.cuh"

struct Largest {
    u32 value;

    DEVICE Largest join(Largest other) const
    {
        return { max(value, other.value) };
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    group(const __grid_constant__ bq_gpu_cutting cutting, const int *offsets, int rows)
{
    wait_for_previous_kernel();
    start_next_kernel();
    auto offset_at = [&](u32 index) {
        return Largest{ (u32)(offsets ? max(0, min(offsets[index], rows)) : index ? rows : 0) };
    };
    Totals all = { offset_at(0).value };
    for (u32 first = 0; first < cutting.experts; first += THREADS) {
        u32 count = min(THREADS, cutting.experts - first), expert = first + threadIdx.x;
        Largest end = threadIdx.x < count ? offset_at(expert + 1) : Largest{};
        Largest start = scan(Largest{ all.rows }, end, count).before;
        Totals own = totals_of(cutting, start.join(end).value - start.value);
        Scanned<Totals> totals = scan(all, own, count);
        list_tiles(cutting, expert, own, totals.before);
        all = totals.all;
    }
    if (threadIdx.x == 0)
        close_list(cutting, all);
}
