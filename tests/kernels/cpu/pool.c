/*
 * The thread pool and the driver around it.
 */
#include <dirent.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/check.h"

#include "bq_plans.h"
#include "cpu/pool.h"

enum { TASKS = 40, SEATS = 6, CALLERS = 4, ROUNDS = 300 };

typedef struct ledger {
    int threads;
    atomic_int runs[TASKS], seated[SEATS], faults;
} ledger;

static void sign_ledger(const void *job, int64_t index, int seat)
{
    ledger *book = (ledger *)job;
    if (seat < 0 || seat >= book->threads || book->seated[seat]++ != 0) {
        book->faults++;
        return;
    }
    if (index % 8 == 0)
        sched_yield();
    book->runs[index]++;
    book->seated[seat]--;
}

static void *call_repeatedly(void *pool)
{
    for (int round = 0; round < ROUNDS; round++) {
        ledger book = { .threads = 1 + round % SEATS };
        int tasks = round % (TASKS + 1);
        bq_pool_run(pool, book.threads, tasks, sign_ledger, &book);
        for (int i = 0; i < TASKS; i++)
            if (book.faults || book.runs[i] != (i < tasks))
                return pool;
    }
    return NULL;
}

static void test_every_task_runs_once_for_concurrent_callers(void **state)
{
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, call_repeatedly, *state), 0);
    int failures = 0;
    for (int i = 0; i < CALLERS; i++) {
        void *failed = NULL;
        pthread_join(callers[i], &failed);
        failures += failed != NULL;
    }
    assert_int_equal(failures, 0);
}

typedef struct meeting {
    pthread_barrier_t both;
    cpu_set_t places[2];
    int rounding[2];
} meeting;

/* Neither task ends until the other has begun, so a helper must take one. */
static void meet(const void *job, int64_t index, int seat)
{
    meeting *record = (meeting *)job;
    sched_getaffinity(0, sizeof(cpu_set_t), &record->places[seat]);
    record->rounding[seat] = fegetround();
    pthread_barrier_wait(&record->both);
}

static meeting hold_meeting(bq_pool *pool)
{
    meeting record;
    pthread_barrier_init(&record.both, NULL, 2);
    bq_pool_run(pool, 2, 2, meet, &record);
    pthread_barrier_destroy(&record.both);
    return record;
}

static void test_sleeping_helpers_wake(void **state)
{
    for (int i = 0; i < 3; i++) {
        meeting record = hold_meeting(*state);
        assert_true(CPU_EQUAL(&record.places[0], &record.places[1]));
        usleep(20000);
    }
}

static void test_callers_rounding_is_set_aside(void **state)
{
    fesetround(FE_UPWARD);
    meeting record = hold_meeting(*state);
    int afterwards = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(afterwards, FE_UPWARD);
    assert_true(record.rounding[0] == FE_TONEAREST && record.rounding[1] == FE_TONEAREST);
}

static void test_pinning_moves_helpers_only(void **state)
{
    cpu_set_t before = hold_meeting(*state).places[0];
    int here = sched_getcpu();
    assert_int_equal(bq_pool_pin(*state, (int[]){ here, here }, 2), BQ_OK);
    meeting record = hold_meeting(*state);
    assert_true(CPU_EQUAL(&record.places[0], &before));
    assert_true(CPU_COUNT(&record.places[1]) == 1 && CPU_ISSET(here, &record.places[1]));
    assert_null(call_repeatedly(*state));
}

static void test_bad_processors_are_refused(void **state)
{
    expect_refusal(bq_pool_pin(*state, NULL, 0), "no processors");
    expect_refusal(bq_pool_pin(*state, (int[]){ 0, -1 }, 2), "no processor -1");
    expect_refusal(bq_pool_pin(*state, (int[]){ 0, CPU_SETSIZE }, 2), "no processor");
    if (sysconf(_SC_NPROCESSORS_CONF) < CPU_SETSIZE / 2)
        expect_refusal(bq_pool_pin(*state, (int[]){ 0, CPU_SETSIZE - 1 }, 2), "starting a thread");
    assert_null(call_repeatedly(*state));
}

static int threads_pinned_to(int processor)
{
    int count = 0;
    DIR *threads = opendir("/proc/self/task");
    assert_non_null(threads);
    for (const struct dirent *entry; (entry = readdir(threads));) {
        cpu_set_t place;
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        count += id && id != getpid() && sched_getaffinity(id, sizeof place, &place) == 0 &&
                 CPU_COUNT(&place) == 1 && CPU_ISSET(processor, &place);
    }
    closedir(threads);
    return count;
}

/* The first processor is the caller's own. */
static void test_a_context_pins_its_threads(void **state)
{
    bq_context *context = NULL;
    int here = sched_getcpu();
    assert_int_equal(bq_context_create("cpu", &context), BQ_OK);
    assert_int_equal(bq_context_pin_threads(context, (int[]){ here, here, here }, 3), BQ_OK);
    assert_int_equal(threads_pinned_to(here), 2);
    expect_refusal(bq_context_pin_threads(context, &here, 0), "no processors");
    expect_refusal(bq_context_pin_threads(context, (int[]){ here, -1 }, 2), "no processor -1");
    bq_context_destroy(context);
}

static void test_driver_describes_and_times(void **state)
{
    bq_context *context = NULL;
    assert_int_equal(bq_context_create("cpu", &context), BQ_OK);
    const bq_device *cpu = bq_context_device(context);
    bq_caps typical = { .size = sizeof typical };
    assert_int_equal(bq_caps_of_target(cpu->caps.target, &typical), BQ_OK);
    assert_int_equal(typical.arch, cpu->caps.arch);
    assert_int_equal(cpu->caps.units, bq_pool_processors(*state));
    assert_true(cpu->caps.host_memory && cpu->caps.cache_bytes > 0);
    char target[64];
    snprintf(target, sizeof target, " (%s on model ", cpu->caps.target);
    assert_true(strstr(cpu->caps.name, target) > cpu->caps.name);
    assert_true(cpu->caps.bytes_per_us > 0 && cpu->caps.flops_per_us > 0);

    void *events[2];
    for (int i = 0; i < 2; i++) {
        assert_int_equal(cpu->driver->event_create(cpu, &events[i]), BQ_OK);
        assert_int_equal(cpu->driver->event_record(cpu, events[i], NULL), BQ_OK);
        usleep(2000);
    }
    double time_us = 0;
    assert_int_equal(cpu->driver->event_elapsed(cpu, events[0], events[1], &time_us), BQ_OK);
    assert_true(time_us >= 2000);
    for (int i = 0; i < 2; i++)
        cpu->driver->event_destroy(cpu, events[i]);
    bq_context_destroy(context);
}

static int create_pool(void **state)
{
    return bq_pool_create((bq_pool **)state) != BQ_OK;
}

static int destroy_pool(void **state)
{
    bq_pool_destroy(*state);
    return 0;
}

#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, create_pool, destroy_pool)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_context_pins_its_threads),
        POOL_TEST(test_every_task_runs_once_for_concurrent_callers),
        POOL_TEST(test_sleeping_helpers_wake),
        POOL_TEST(test_callers_rounding_is_set_aside),
        POOL_TEST(test_pinning_moves_helpers_only),
        POOL_TEST(test_bad_processors_are_refused),
        POOL_TEST(test_driver_describes_and_times),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
