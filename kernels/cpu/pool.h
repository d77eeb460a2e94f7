/*
 * A pool of helper threads, one pool for each open CPU device.
 */
#ifndef BQ_CPU_POOL_H
#define BQ_CPU_POOL_H

#include "bq_base.h"

typedef struct bq_pool bq_pool;

/* `seat` is below the job's thread count, and no two tasks that run at once share one. */
typedef void bq_task(const void *job, int64_t index, int seat);

bq_status bq_pool_create(bq_pool **pool);
void bq_pool_destroy(bq_pool *pool);

/* How many processors the creating thread was allowed, but for OpenMP's pinning. */
int bq_pool_processors(const bq_pool *pool);

/* Gives each helper one processor. The first is left for the caller, whose thread is not moved. */
bq_status bq_pool_pin(bq_pool *pool, const int *processors, size_t count);

/*
 * Runs every task on the calling thread and up to threads - 1 helpers, with IEEE rounding and
 * subnormals whatever the caller's floating-point modes. Any thread may call it at any time.
 */
void bq_pool_run(bq_pool *pool, int threads, int64_t tasks, bq_task *task, const void *job);

#endif
