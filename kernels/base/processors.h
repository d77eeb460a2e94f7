/*
 * Under OMP_PROC_BIND and its like, an OpenMP runtime pins the program's threads to a core each,
 * and GNU's does so as it loads. That says where one thread runs, and not what the process may use.
 * So whatever counts processors, starts threads or opens a library that may do either stands
 * between these two calls. Any other restriction, as by taskset or a cpuset, stays in force.
 */
#ifndef BQ_BASE_PROCESSORS_H
#define BQ_BASE_PROCESSORS_H

#include <sched.h>

/* Lets the calling thread run on all of OpenMP's places, if it is pinned to one of them. */
void bq_unpin(cpu_set_t *before);
void bq_repin(const cpu_set_t *before);

#endif
