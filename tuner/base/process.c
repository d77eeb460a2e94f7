#include "tuner/base/process.h"

#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tuner/base/memory.h"

enum { MOST_THREADS = 64 };

atomic_int bq_stop_signal;

static void note_signal(int number)
{
    bq_stop_signal = number;
}

void bq_catch_stop_signals(bool second_kills)
{
    const struct sigaction action = { .sa_handler = note_signal,
                                      .sa_flags = SA_RESTART | (second_kills ? SA_RESETHAND : 0) };
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

int bq_usable_processors(void)
{
    cpu_set_t allowed;
    double count =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    char line[64];
    if (file && fgets(line, sizeof line, file)) {
        char *rest = NULL;
        double quota = strtod(line, &rest);
        if (quota > 0)
            count = fmin(count, ceil(quota / strtod(rest, NULL)));
    }
    if (file)
        fclose(file);
    return (int)count;
}

void bq_run_threads(int64_t most_threads, void *(*work)(void *), void *context)
{
    pthread_t helpers[MOST_THREADS];
    int64_t threads = bq_min(bq_min(bq_usable_processors(), MOST_THREADS), most_threads);
    int started = 0;
    while (started + 1 < threads && !pthread_create(&helpers[started], NULL, work, context))
        started++;
    work(context);
    while (started)
        pthread_join(helpers[--started], NULL);
}

bool bq_await(pthread_cond_t *condition, pthread_mutex_t *lock, double until)
{
    const struct timespec end = { (time_t)until, (long)(fmod(until, 1) * 1e9) };
    return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &end) == 0;
}

int bq_spawn(const char *program, const char *const *arguments, const int *files, int file_count,
             const sigset_t *blocked, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < file_count; i++)
        if (files[i] == BQ_EMPTY_FILE)
            posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDONLY, 0);
        else if (files[i] != BQ_SAME_FILE)
            posix_spawn_file_actions_adddup2(&actions, files[i], i);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    if (blocked) {
        posix_spawnattr_setsigmask(&attributes, blocked);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    }
    int error =
        posix_spawnp(pid, program, &actions, &attributes, (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}
