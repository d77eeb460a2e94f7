/* Spreading slow work, such as compiling, over threads that last no longer than it does. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/base.h"
#include "base/processors.h"

enum { MOST_THREADS = 16 };

typedef struct queue {
    void (*work)(void *context, size_t index);
    void *context;
    size_t count;
    atomic_size_t next;
} queue;

static void *drain(void *argument)
{
    queue *all = argument;
    for (size_t i = all->next++; i < all->count; i = all->next++)
        all->work(all->context, i);
    return NULL;
}

static size_t usable_threads(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return MOST_THREADS; /* more processors than the set can hold */
    return (size_t)bq_min(CPU_COUNT(&allowed), MOST_THREADS);
}

void bq_fan_out(size_t count, void (*work)(void *context, size_t index), void *context)
{
    queue all = { work, context, count, 0 };
    pthread_t helpers[MOST_THREADS];
    cpu_set_t place;
    bq_unpin(&place);
    size_t limit = usable_threads();
    size_t started = 0;
    sigset_t every;
    sigset_t before;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before); /* the program's signals stay with its threads */
    while (started + 1 < limit && started + 1 < count &&
           pthread_create(&helpers[started], NULL, drain, &all) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    bq_repin(&place);
    drain(&all);
    while (started)
        pthread_join(helpers[--started], NULL);
}
