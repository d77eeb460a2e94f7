/*
 * The parts of the families' estimates that they share. Cycle counts here and in the families are
 * rounded from timings on a Skylake Xeon.
 */
#include "cpu/cpu.h"

const char *bq_cpu_why_not_threads(const bq_site *site, int threads)
{
    return threads >= 2 * site->device->caps.units ? "more threads than processors" : NULL;
}

int bq_cpu_threads(const bq_site *site, int threads)
{
    return (int)bq_min(threads, site->device->caps.units);
}

double bq_cpu_time_us(const bq_site *site, int threads, int64_t tasks, double cycles, double bytes)
{
    const bq_caps *caps = &site->device->caps;
    int64_t busy = bq_min(bq_cpu_threads(site, threads), tasks);
    double longest_share = (double)bq_ceil_div(tasks, busy) / (double)tasks;
    double gathering_us = busy > 1 ? 4 + 0.25 * (double)busy : 0;
    return 0.5 + gathering_us +
           fmax(longest_share * cycles / caps->clock_mhz, bytes / caps->bytes_per_us);
}

double bq_cpu_decode_cycles(const bq_site *site)
{
    return site->device->caps.arch >= CPU_ARCH_AVX2 ? 0.3 : 2.5;
}

double bq_cpu_weight_bytes(const bq_problem *problem)
{
    return (double)bq_cpu_rows.bytes(problem);
}

bool bq_cpu_oversized(const bq_axis *axis, int32_t tile, int64_t extent)
{
    for (size_t i = 0; i < axis->count && axis->values[i] < tile; i++)
        if (axis->values[i] >= extent)
            return true;
    return false;
}
