/*
 * The conformance suite: what every family, layout and driver in the registry must do.
 *
 * A worker process draws up a list of jobs, compiles their kernels in parallel, and runs the jobs
 * one at a time, so that a fault has one suspect. Its progress is on a board in shared memory. When
 * it crashes, hangs or loses the device, the supervisor starts another at the next job.
 */
#ifndef CONFORMANCE_H
#define CONFORMANCE_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bq_plans.h"

enum { EXIT_USAGE = 2, EXIT_RESTART = 70, EXIT_SKIP = 77 };
enum { MAX_JOBS = 1 << 17, MAX_GROUPS = 64, TEXT_BYTES = 1400, USUAL_KERNELS = 170 };

/* Jobs are selected, counted and given up on by group. Each family is a group, after these. */
enum { GROUP_REFERENCE, GROUP_LAYOUTS, GROUP_DISPATCH, GROUP_FAMILIES };

typedef struct options {
    const char *device;
    bool selected[MAX_GROUPS];
    int kernels, faults, timeout_s, seed;
    bool small, vast, one_process, list;
} options;

typedef enum scale_kind {
    SCALES_ORDINARY,
    SCALES_UNIT, /* with every code, and one nonzero in each token, so each output is one weight */
    SCALES_ZERO,
    SCALES_WIDE_COLUMNS,
    SCALES_FEW_TINY, /* x is zero but for some blocks, which the others of their row dwarf */
    SCALES_WIDE_ROWS,
    SCALES_IDLE_ROWS, /* the first rows have zero codes under a vast scale */
    SCALES_TINY,
    SCALES_HUGE,
} scale_kind;

typedef enum shape_role {
    ROLE_ORDINARY,
    ROLE_LARGE,
    ROLE_VAST,
    ROLE_SCALES, /* these share their extents, so that a weight can be updated through them all */
} shape_role;

typedef struct extents {
    int64_t n, k, tokens; /* k is rounded up to what the format needs */
} extents;

typedef struct shape {
    const char *name;
    shape_role role;
    scale_kind scales;
    extents full, small;
} shape;

enum { SHAPE_ODD = 2 }; /* odd in N, and in K where the format allows */

extern const shape shapes[];
extern const int shape_count;

typedef struct job {
    int group, shape;
    bq_problem problem;
    const bq_layout *layout;
    bq_plan plan;
    uint64_t key;
    bool dependent;
    bool thorough; /* every scenario, not just a few calls */
    bool compiles; /* it is the first job with its key */
    bool started, failed;
    int accepted, declined; /* calls */
} job;

typedef enum stage { STAGE_PLANNING, STAGE_WARMING, STAGE_COMPILING, STAGE_RUNNING } stage;

typedef struct shared_board {
    stage stage;
    int next, job_count, kernel_count;
    int fault_points[MAX_GROUPS];
    bool small, distrust_hooks;
    double compiled_at_s;
    _Atomic double deadline_s;
    char doing[TEXT_BYTES];
    job jobs[MAX_JOBS];
} shared_board;

extern options chosen;
extern shared_board *board;

/* In the worker. */
extern bq_context *context;
extern const bq_device *device;

/* report.c */

double now_s(void);
const char *group_name(int group); /* NULL past the last */
void describe_job(const job *work, char *text, size_t bytes);
void expect_progress_within(double seconds);
void print_failure(const char *doing, const char *what);
bool print_summary(void); /* whether everything passed */

/* data.c */

uint64_t next_random(uint64_t *state);
extents extents_of(int shape_index, bq_format format);
int first_shape(shape_role role);
void fill_tensor(int shape_index, bq_dtype dtype, bq_tensor *tensor);
void fill_inputs(int shape_index, const bq_problem *problem, void *x, void *bias);

/* lane.c */

/* Memory that grows as needed, and is otherwise kept, because allocating on a GPU is slow. */
typedef struct arena {
    char *bytes;
    size_t count;
} arena;

/* What one thread needs to make calls. */
typedef struct lane {
    job *work;
    bq_stream stream;
    arena x, y, workspace, host_x, host_y;
    bool watched; /* it keeps the supervisor informed */
    int failures, accepted, declined;
    char doing[TEXT_BYTES];
} lane;

#define PRINTF_LIKE __attribute__((format(printf, 2, 3)))

void lane_open(lane *self);
void lane_close(lane *self);
void lane_begin(lane *self, job *work);
void lane_end(lane *self);
void announce(lane *self, const char *format, ...) PRINTF_LIKE;
void complain(lane *self, const char *format, ...) PRINTF_LIKE;
bool succeeded(lane *self, bq_status status); /* complains if not */
void require(lane *self, bq_status status);   /* complains and ends the worker if not */
char *on_device(lane *self, arena *memory, size_t bytes);
char *on_host(arena *memory, size_t bytes);
void release_arena(arena *memory);
void copy_bytes(lane *self, void *to, const void *from, size_t bytes);
void fill_bytes(lane *self, void *to, uint8_t byte, size_t bytes);
void finish(lane *self);
size_t first_unlike(const void *bytes, uint8_t byte, size_t count); /* `count` if none */

/* fixture.c */

/* A problem's data, its answers and its packed weight. */
typedef struct fixture {
    int shape;
    bq_problem problem;
    int64_t tokens;
    bq_tensor tensor;
    arena x, bias;
    arena answers[2], device_answers[2]; /* without the bias, and with */
    bool answered[2], device_answered[2];
    arena codes, scales, operands, storage;
    const bq_layout *layout;
    bq_weight *weight;
} fixture;

bool hooks_usable(void);
void fixture_fill(fixture *data, int shape_index, const bq_problem *problem); /* keeps the weight */
bq_status fixture_pack(fixture *data, lane *self, const bq_layout *layout, const bq_tensor *tensor);
bq_tensor fixture_device_tensor(fixture *data, lane *self);
void fixture_host_reference(const fixture *data, lane *self, bool bias, bq_answer *answers);
const bq_answer *fixture_device_answers(fixture *data, lane *self, bool bias);
const bq_answer *fixture_answers(fixture *data, lane *self, bool bias);
void fixture_drop_weight(fixture *data);
void fixture_free(fixture *data);

/* call.c */

/* Where a call's operands lie. Pads follow rows that were rounded up to 16 elements. */
typedef struct placement {
    const char *name;
    bool packed; /* both strides are left 0 */
    int x_pad, y_pad;
    int x_offset, y_offset, bias_offset;
} placement;

typedef struct call {
    int64_t tokens;
    const placement *place;
    bool bias;
    uint8_t garbage; /* in the workspace */
    int extra_launches;
    void **graph;      /* if given: captured there unless it already is, then replayed */
    uint64_t checksum; /* of the output */
} call;

typedef enum outcome { OUTCOME_RIGHT, OUTCOME_DECLINED, OUTCOME_WRONG } outcome;

outcome checked_call(lane *self, fixture *data, const bq_op *op, call *spec);
outcome admit(lane *self, const bq_op *op, const bq_args *args);
bool capture(lane *self, const bq_op *op, const bq_args *calls, int count, void **graph);
outcome judge(lane *self, fixture *data, const char *y, int64_t y_stride, call *spec);

/* scenarios.c, weights.c, sampling.c, worker.c */

bq_op_options binding_options(const job *work);
void run_plan_job(lane *self, fixture *data);
void run_dispatch_job(lane *self, fixture *data);
void release_scenarios(void);
void run_reference_job(lane *self, fixture *data);
void run_layout_job(lane *self, fixture *data);
bq_site site_of(const job *work);
void plan_jobs(void);
int work_through_jobs(void); /* returns the worker's exit status */

#endif
