/*
 * For tests of problems that are not plain: random weights and arguments on the host, and calls on
 * a device that are checked against the reference. Whatever goes wrong here fails the test.
 */
#ifndef BQ_TESTS_EXPERTS_LAYERS_H
#define BQ_TESTS_EXPERTS_LAYERS_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bq_plans.h"

#include <cmocka.h>

#define OK(call) expect_status(call, BQ_OK, "")
void expect_status(bq_status status, bq_status expected, const char *part_of_message);

extern bq_context *context;

/* Zeroed host memory that lasts until the test ends. Register tests with LAYER_TEST. */
void *scratch(size_t count, size_t bytes);
int free_scratch(void **state);
#define LAYER_TEST(function) cmocka_unit_test_teardown(function, free_scratch)

uint32_t random_below(uint32_t bound);
void *random_values(bq_dtype dtype, int64_t count); /* from -1 to 1 */

typedef struct layer {
    bq_problem problem;
    bq_geometry sizes;
    bq_tensor **tensors;
    const bq_tensor *const *parts; /* the same */
    size_t count;
    bool odd_addresses; /* each array of a call starts one element past an aligned address */
} layer;

/* Its parts differ in magnitude, so that no two have the same tensor scale. */
layer random_layer(bq_problem problem);
/* Random x and routing for the operation, on the host, with both strides set. */
bq_args random_args(const layer *self, int64_t tokens);

/* In moe, multiplies a token's x and its routing weights by powers of two. */
void scale_token(const layer *self, const bq_args *args, int64_t token, int x, int routing);
/* An F16 bias that makes the first intermediate about 2^31 in all experts but the first. */
void *massive_bias(const layer *self);
void zero_first_column(bq_tensor *tensor);

/* These last until the test ends. With no plan or family, they are what libbq would choose. */
const bq_layout *layout_of(const bq_family *family);
bq_weight *pack_layer(const layer *self, const bq_layout *layout);
bq_op *bind_weight(const layer *self, bq_weight *weight, const bq_plan *plan,
                   const bq_op_options *options);
bq_op *bind_layer(const layer *self, const bq_plan *plan, bq_weight **weight);
/* The dispatched operation, then `sample` plans of each family that runs the problem; then NULL. */
bq_op **bind_every_family(const layer *self, size_t sample);

/*
 * Runs a call whose arguments are on the host, with `garbage` in its workspace and y filled with
 * NaN. Checks that it writes nothing but its rows of y and its workspace, and returns y as floats.
 * It fills the intermediates, if there are any.
 */
float *run_call(const layer *self, const bq_op *op, const bq_args *args, uint8_t garbage);
/* The same, or NULL if the plan declines the call. */
float *try_call(const layer *self, const bq_op *op, const bq_args *args, uint8_t garbage);

/* The same in steps. `call` gets the device's pointers. Taking the outputs fills y with NaN again.
 */
typedef struct staged staged;
staged *stage_call(const layer *self, const bq_op *op, const bq_args *args, uint8_t garbage,
                   bq_args *call);
bool is_declined(const bq_op *op, const bq_args *call);
float *take_outputs(const staged *stage);
void unstage(staged *stage);
const char *describe_call(const layer *self, const bq_op *op, int64_t tokens);

/* Checks each output against its own bound, and that skipped rows were left alone. */
void check_outputs(const layer *self, const bq_op *op, const float *y, const bq_answer *answers,
                   int64_t tokens, bq_tally *tally);
bq_answer *answers_to(const layer *self, const bq_args *args);

#endif
