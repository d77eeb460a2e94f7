/* For tests that run `bqtune run` on t.yaml in their own folder, and then read t.db. */
#ifndef BQ_TESTS_RUN_H
#define BQ_TESTS_RUN_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bq_plans.h"
#include "tests/support/backends/fake.h"
#include "tests/support/support.h"

#define ONE_SHAPE "format: fp8_block, shapes: [{n: 64, k: 64}]"
#define FOUR_SHAPES "format: [fp8_block, nvfp4], shapes: [{n: 64, k: 64}, {n: 128, k: 64}]"
#define ONE_PROBLEM BQ_INIT(bq_problem, .format = BQ_FORMAT_FP8_BLOCK, .n = 64, .k = 64)

/* Sets BQ_FAKE, and writes t.yaml for the fake device: further keys, and one workload's. */
void configure(const char *fake, const char *keys, const char *workload);
/* Runs t.yaml, which must succeed. */
finished tune(void);
void forget_results(void);

/* The rows of a query on t.db, as CSV with no heading and no last newline. */
const char *rows(const char *query);
double number(const char *query);
void expect_rows(const char *query, const char *expected);
void expect_between(double value, double least, double most);
/* Waits until a file holds so many of something. */
void await_text(const char *path, const char *part, size_t count);

/* A problem bound in this process, with zeros for weights. */
typedef struct bound {
    bq_context *context;
    bq_weight *weight;
    bq_op *op;
    bq_status status; /* of the binding */
} bound;

/* `table` is a JSON file, or NULL. */
bound bind_problem(const char *device, const char *table, bq_problem problem,
                   bq_op_options options);
#define STRICT BQ_INIT(bq_op_options, .strict = true)
#define LENIENT BQ_INIT(bq_op_options)
bq_choice choice_at(const bound *binding, int64_t tokens);
void unbind(bound *binding);

/* The fake device's scripted time: of the plan that a call gets, and of the best there is. */
double scripted_us(const bound *binding, int64_t tokens);
double best_scripted_us(int64_t tokens);

#endif
