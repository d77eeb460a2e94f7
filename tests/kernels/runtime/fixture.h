/*
 * What every runtime test starts with: an empty folder, a mock context with no table, and a weight
 * of mock_table.h's problem. A test fails if it leaves anything on the device.
 */
#ifndef TESTS_RUNTIME_FIXTURE_H
#define TESTS_RUNTIME_FIXTURE_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/backends/mock.h"
#include "tests/support/support.h"

typedef struct fixture {
    bq_context *context;
    bq_problem problem;
    bq_site site;
    bq_tensor tensor;
    bq_weight *weight;
    bq_op *op; /* the latest that rebind made */
} fixture;

extern fixture the;

int fixture_enter(void **state);
int fixture_leave(void **state);
#define MOCK_TEST(function) cmocka_unit_test_setup_teardown(function, fixture_enter, fixture_leave)

/* Replaces the context and all that it holds, as a new process would. */
void reopen(const char *device);
bq_status rebind(const bq_op_options *options);

/* Addresses that the mock never follows: far apart, and well aligned. */
extern char *const fake_x, *const fake_y, *const fake_workspace;
bq_args call_of(int64_t tokens);
bq_choice choice_at(int64_t tokens);

/* Expects "family params" at a token count, from both bq_op_explain and bq_op_run. */
void expect_plan(int64_t tokens, const char *plan, bq_source source);
void expect_failure(const char *name, bq_status got, bq_status want, const char *message);
void run_in_threads(void *(*body)(void *), size_t count);

#define OK(call) expect_failure(#call, call, BQ_OK, "")
#define FAILS(call, status, message) expect_failure(#call, call, status, message)
#define TILED(tile, split) "mock_tiled {\"tile\":" #tile ",\"split\":" #split "}"
#define DEPENDENT(tile, split)                                                                     \
    "mock_tiled {\"tile\":" #tile ",\"split\":" #split ",\"dependent_launch\":1}"
#define VENDOR "mock_vendor {}"
#define PLAIN "mock_plain {}"

#endif
