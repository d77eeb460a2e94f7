/* This process's signals and threads, and the programs that it starts. */
#ifndef BQ_TUNER_BASE_PROCESS_H
#define BQ_TUNER_BASE_PROCESS_H

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* SIGINT or SIGTERM, once it has been caught; 0 until then. */
extern atomic_int bq_stop_signal;
void bq_catch_stop_signals(bool second_kills);

/* Given the process's affinity and its control group's quota. */
int bq_usable_processors(void);
/* Runs `work` on this thread, and on as many more as there are processors for and can be started.
 */
void bq_run_threads(int64_t most_threads, void *(*work)(void *), void *context);

/* Waits for a condition, until a time of bq_now at the latest. False if that came first. */
bool bq_await(pthread_cond_t *condition, pthread_mutex_t *lock, double until);

/*
 * Starts a program, by its path or from PATH, and returns an error number. files[i] becomes its
 * descriptor i, in that order. Given `blocked`, it has that mask and leads a process group.
 */
enum { BQ_SAME_FILE = -1, BQ_EMPTY_FILE = -2 };
int bq_spawn(const char *program, const char *const *arguments, const int *files, int file_count,
             const sigset_t *blocked, pid_t *pid);

#endif
