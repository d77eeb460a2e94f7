#include "base/processors.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct search {
    int to_skip;
    char path[PATH_MAX];
} search;

/* Wheels rename their runtimes, as libgomp-a34b3233.so.1, and a process may hold several. */
static int find_runtime(struct dl_phdr_info *library, size_t bytes, void *data)
{
    (void)bytes;
    search *wanted = data;
    if (!strstr(basename(library->dlpi_name), "omp") || wanted->to_skip-- > 0)
        return 0;
    snprintf(wanted->path, sizeof wanted->path, "%s", library->dlpi_name);
    return 1;
}

/* A runtime makes its places from the processors that the process had when it started. */
static bool has_more_places(void *runtime, const cpu_set_t *own, cpu_set_t *all)
{
    int (*count_allowed)(void), (*count_places)(void), (*count_processors)(int);
    void (*list_processors)(int, int *);
    *(void **)&count_allowed = dlsym(runtime, "omp_get_num_procs");
    *(void **)&count_places = dlsym(runtime, "omp_get_num_places");
    *(void **)&count_processors = dlsym(runtime, "omp_get_place_num_procs");
    *(void **)&list_processors = dlsym(runtime, "omp_get_place_proc_ids");
    if (!count_allowed || !count_places || !count_processors || !list_processors)
        return false;
    bool pinned = false;
    CPU_ZERO(all);
    for (int i = count_places() - 1; i >= 0; i--) {
        int processors[CPU_SETSIZE], count = count_processors(i);
        if (count > CPU_SETSIZE)
            return false;
        list_processors(i, processors);
        cpu_set_t place;
        CPU_ZERO(&place);
        while (count > 0)
            CPU_SET(processors[--count], &place);
        pinned |= CPU_EQUAL(&place, own);
        CPU_OR(all, all, &place);
    }
    /* GOMP_CPU_AFFINITY's list is taken as it stands, even where it has more processors. */
    for (int i = CPU_SETSIZE - 1; pinned && i >= 0 && CPU_COUNT(all) > count_allowed(); i--)
        if (!CPU_ISSET(i, own))
            CPU_CLR(i, all);
    return pinned && !CPU_EQUAL(all, own);
}

/* Asking starts LLVM's and Intel's runtimes, so they are left alone unless they may have pinned. */
static bool binding_is_set(void)
{
    return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
           getenv("KMP_AFFINITY");
}

void bq_unpin(cpu_set_t *before)
{
    CPU_ZERO(before);
    if (sched_getaffinity(0, sizeof *before, before) != 0 || !binding_is_set())
        return;
    cpu_set_t all;
    bool found = false;
    for (int i = 0; !found; i++) {
        search next = { .to_skip = i };
        if (!dl_iterate_phdr(find_runtime, &next))
            break;
        void *runtime = dlopen(next.path, RTLD_LAZY | RTLD_NOLOAD);
        found = runtime && has_more_places(runtime, before, &all);
        if (runtime)
            dlclose(runtime);
    }
    bq_repin(found ? &all : before); /* a runtime that was started by asking has pinned us */
}

void bq_repin(const cpu_set_t *before)
{
    cpu_set_t now;
    if (sched_getaffinity(0, sizeof now, &now) == 0 && !CPU_EQUAL(&now, before))
        sched_setaffinity(0, sizeof *before, before);
}
