/*
 * Random weights and arguments for any problem, and calls on a device that are checked against the
 * reference. Whatever goes wrong here fails the test.
 */
#ifndef BQ_TESTS_LAYERS_H
#define BQ_TESTS_LAYERS_H

#include <inttypes.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bq_plans.h"
#include "bq_training.h"

#include <cmocka.h>

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

/* scratch.c. All but the context is a thread's own. */

extern bq_context *context;
extern _Thread_local bq_stream own_stream;

/* A failure jumps to `exit` while `caught` is set, and otherwise fails the cmocka test. */
extern _Thread_local struct failure {
    jmp_buf exit;
    bool caught;
    bq_status status;
    char text[1024];
} failure;

_Noreturn void give_up(const char *format, ...) PRINTF_LIKE;
void expect_status(bq_status status, bq_status expected, const char *part_of_message);
#define OK(call) expect_status(call, BQ_OK, "")

/* What a test holds is dropped when it ends, latest first. Register tests with LAYER_TEST. */
void *hold(void *thing, void (*drop)(void *));
void *scratch(size_t count, size_t bytes); /* zeroed */
void *device_scratch(size_t bytes);
const void *scratch_mark(void);
void release_scratch(const void *mark); /* what was held after it */
int free_scratch(void **state);
#define LAYER_TEST(function) cmocka_unit_test_teardown(function, free_scratch)

/* Runs cmocka's tests with `context` on a device, and gives an exit status: 77 if there is none. */
int run_on(const char *device, const struct CMUnitTest *tests, size_t count);
#define RUN_ON(device, tests) run_on(device, tests, BQ_COUNT(tests))

/* For a memory checker: inputs and weights have no guards, and no device memory is reused. */
extern bool bare_memory;

extern _Thread_local uint64_t random_state;
uint64_t next_random(uint64_t *state);
uint32_t random_below(uint32_t bound);
void *random_values(bq_dtype dtype, int64_t count); /* from -1 to 1 */

/* layers.c */

typedef struct layer {
    bq_problem problem;
    bq_geometry sizes;
    bq_tensor **tensors;
    const bq_tensor *const *parts; /* the same */
    size_t count;
} layer;

/* Copies those of the sizes that the problem's operation has. */
void take_sizes(bq_problem *problem, const bq_problem *sizes);
layer zero_layer(bq_problem problem);
/* Its parts differ in magnitude, so that no two have the same tensor scale. */
layer random_layer(bq_problem problem);

/* With no plan, family or layout, these take what libbq would choose. */
const bq_layout *layout_of(const bq_family *family);
bq_weight *pack_layer(const layer *self, const bq_layout *layout);
bq_op *bind_weight(const layer *self, bq_weight *weight, const bq_plan *plan,
                   const bq_op_options *options);
bq_op *bind_layer(const layer *self, bq_weight **weight);
void drop_weight(void *weight);
void expect_values(const bq_weight *weight, const layer *expected); /* when it is read back */
const bq_candidate *proposals(const bq_site *site, const bq_family *family, int64_t tokens,
                              size_t *count);

/* draws.c */

/* From 1 to `most`: often small, and often at or beside a power of two. */
int64_t random_extent(int64_t most);
/* Any with weights that the context's device has a plan for. */
bq_problem random_problem(void);
/* A legal plan for the site's problem. Sets the site's layout, unless it has one. */
bq_plan random_plan(bq_site *site);

/* operands.c. Arguments on the host have no gaps between rows, and leave their strides 0. */

/* An array that bq_args points to. */
typedef struct operand {
    const char *name;
    size_t member; /* its pointer's offset in bq_args */
    int64_t element_bytes, columns, rows;
    size_t stride_member; /* 0 if it has none, and one row */
    enum { INPUT, OUTPUT, WORKSPACE } role;
} operand;

enum { MOST_OPERANDS = 16 };
#define MEMBER_AT(type, args, offset) (*(type *)((char *)(args) + (offset)))

size_t list_operands(const layer *self, const bq_args *args, operand present[MOST_OPERANDS]);
/* Draws whatever the operation needs, and `given` lacks. */
bq_args complete_args(const layer *self, bq_args given);
#define random_args(self, count) complete_args(self, (bq_args){ .tokens = (count) })
bq_answer *answers_to(const layer *self, const bq_args *args);

/* calls.c */

/* Where a call's arrays lie, in elements. With no rounding and no pads, the strides are left 0. */
typedef struct placement {
    int rounding, x_pad, y_pad; /* rows are rounded up, and then padded */
    int x_offset, y_offset, other_offsets;
} placement;

/* An array on the device between guards, and what the whole of that held before a call. */
typedef struct guarded {
    operand is;
    int64_t start, stride, bytes;
    char *device, *image;
    uint8_t fill;
} guarded;

typedef struct staged {
    const layer *layer;
    bq_args host, device;
    guarded arrays[MOST_OPERANDS];
    size_t count;
} staged;

void copy_bytes(void *to, const void *from, size_t bytes); /* these two do not wait */
void fill_bytes(void *to, uint8_t byte, size_t bytes);
void finish(void);
void *to_device(const void *from, size_t bytes);
/* Unless memory is bare, `bytes` of 0xff whose guards check_guards looks at. */
guarded guard_bytes(const char *name, size_t bytes);
void check_guards(const guarded *array);

enum { STALE = -1 }; /* as garbage: the workspace keeps what the last call left */

/* A call in steps: finding room, sending inputs of those sizes, and fetching y from some row on. */
staged *stage_call(const layer *self, const bq_op *op, const bq_args *args, placement place);
void load_call(staged *stage, const bq_args *args, int garbage);
void take_outputs(const staged *stage, int64_t first_row, float *y);
float *run_call(const layer *self, const bq_op *op, const bq_args *args);

/* Holds each output to its bound. Where the answer is NaN, as in a skipped row, so must it be. */
void check_outputs(const layer *self, const float *y, const bq_answer *answers, int64_t rows,
                   bq_tally *tally);
double output_bound(const layer *self);

#endif
