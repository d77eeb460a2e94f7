/* What the benchmarks share. */
#ifndef BQ_BENCHMARKS_COMMON_H
#define BQ_BENCHMARKS_COMMON_H

#include <err.h>
#include <time.h>

#include "bq_base.h"

static inline void must(bq_status status)
{
    if (status != BQ_OK)
        errx(1, "%s", bq_last_error());
}

static inline double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static inline int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

#endif
