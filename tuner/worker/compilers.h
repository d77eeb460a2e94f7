/*
 * Compiles plans into the disk cache in the background, so that the worker only has to load them.
 *
 * Compilers are processes of their own, at low priority, started as work arrives. One that crashes
 * or hangs twice fails that kernel alone. Kernels are known by their bq_plan_kernel_key, and each
 * is compiled once. Any thread may call any function.
 */
#ifndef BQ_TUNER_WORKER_COMPILERS_H
#define BQ_TUNER_WORKER_COMPILERS_H

#include "tuner/worker/worker.h"

typedef struct bq_compilers bq_compilers;

/*
 * Of `options` it reads the plug-ins, method, compile_timeout_s and program. `processes` is 0 for
 * all usable processors but one. `caps` come from a worker, or from bq_caps_of_target.
 */
bq_status bq_compilers_create(const bq_worker_options *options, const bq_caps *caps, int processes,
                              bq_compilers **pool);
/* Kills the compilers that are still running. */
void bq_compilers_destroy(bq_compilers *pool);
int bq_compilers_processes(const bq_compilers *pool);

/* The key of a plan's kernels: 0 if it has none. subject->layout must be set; tokens is unused. */
bq_status bq_compilers_key(bq_compilers *pool, const bq_subject *subject, const bq_plan *plan,
                           uint64_t *key);

/*
 * Queues a plan's kernels, unless they are known. The highest priority goes first, then the oldest;
 * submitting queued kernels again can raise theirs. `key` may be NULL.
 */
bq_status bq_compilers_submit(bq_compilers *pool, const bq_subject *subject, const bq_plan *plan,
                              double priority, uint64_t *key);

typedef enum bq_build {
    BQ_BUILD_UNKNOWN = 0, /* never submitted */
    BQ_BUILD_QUEUED,
    BQ_BUILD_RUNNING,
    BQ_BUILD_READY, /* as key 0 always is */
    BQ_BUILD_FAILED,
} bq_build;

bq_build bq_compilers_state(bq_compilers *pool, uint64_t key);
/*
 * Why kernels failed, as bq_last_error: BQ_ERR_COMPILE where the plan is to blame, otherwise such
 * as BQ_ERR_NO_DEVICE for a missing compiler. BQ_OK unless their state is BQ_BUILD_FAILED.
 */
bq_status bq_compilers_failure(bq_compilers *pool, uint64_t key);

typedef struct bq_compilers_counts {
    size_t queued, running, ready, failed;
    double seconds; /* that the finished ones took, summed */
} bq_compilers_counts;

/*
 * Waits until ready + failed exceeds `finished`, nothing is left to do, or the time is up, and then
 * counts. With a time of 0 it only counts.
 */
bq_compilers_counts bq_compilers_wait(bq_compilers *pool, size_t finished, double timeout_s);

#endif
