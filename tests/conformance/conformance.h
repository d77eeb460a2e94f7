/*
 * The conformance suite: what every family, layout and driver in the registry must do.
 *
 * An example is a problem with a script of scenarios, and a job is an example with one plan. The
 * files in operations/ hold the tables of both. A worker process draws up the jobs, and compiles
 * their kernels on every processor. Workers then run the jobs, each one at a time, so that a fault
 * has one suspect. Their progress is on a board in shared memory. When one crashes, hangs or loses
 * the device, the supervisor starts another in its seat.
 */
#ifndef CONFORMANCE_H
#define CONFORMANCE_H

#include <stdatomic.h>

#include "tests/support/layers.h"

enum { EXIT_USAGE = 2, EXIT_RESTART = 70, EXIT_SKIP = 77 };
enum { MOST_JOBS = 1 << 16, MOST_GROUPS = 128, MOST_WORKERS = 16, TEXT_BYTES = 2048 };
enum { USUAL_KERNELS = 170, LEAST_OUTPUTS = 4096 }; /* with fewer, the L2 bound is not fair */

/* Jobs are selected, counted and given up on by group. Each family is a group, after these. */
enum { GROUP_REFERENCE, GROUP_LAYOUTS, GROUP_DISPATCH, GROUP_FAMILIES };

/* Scenarios */

typedef struct call {
    bq_args args;
    placement place;
    int garbage;       /* in the workspace */
    bq_tally *tally;   /* that its outputs are added to */
    uint64_t checksum; /* of them */
} call;

typedef struct scenario {
    const char *name; /* NULL ends a script */
    bq_args given;    /* the rest is drawn. With no tokens, it has the example's */
    void (*changes[3])(bq_args *args);
    void (*run)(call *spec); /* checks the call, unless it is given */
    placement place;
    unsigned operand; /* a BQ_ARG_ bit that the operation must take, or 0 */
    bool (*applies)(void);
} scenario;

#define SCRIPT(...) ((const scenario[]){ __VA_ARGS__, { 0 } })
#define TOKENS(count) .given.tokens = (count)
#define NO_TOKENS (-1)
#define INTS(...) ((const int32_t[]){ __VA_ARGS__ })
#define ODD_ADDRESSES .x_offset = 1, .y_offset = 1, .other_offsets = 1

/* Examples */

typedef struct shape shape;

typedef struct example {
    const char *name;
    bq_problem problem; /* none ends a list */
    const scenario *script;
    int64_t tokens;                  /* of its largest call */
    void (*prepare)(layer *weights); /* before they are packed */
    void (*change)(bq_args *args);   /* of every call, before its scenario's */
    const shape *shape;              /* if it is plain */
    int turn;                        /* tells it from its like */

    /* Who takes part: by default, a random proposal of each family. */
    enum { RANDOM, TWO_RANDOM, IN_TURN, FAVOURITE, GIVEN, NO_PLAN } pick;
    const char *family; /* the only one */
    bq_params params;   /* if they are given */
    bool dispatch;      /* the dispatched operation too, which costs several kernels */
    int64_t max_tokens; /* that it is bound for, if not `tokens` */
    bool dependent;     /* launch */

    /* Where it runs. Each is a list of how targets begin, such as "sm_90 gfx". */
    const char *target;
    const char *small; /* where --small keeps it */
    bool vast;

    enum { ANY_CALL, NOT_EVERY_CALL, NOT_MOST_JOBS, NO_CALL } declines; /* what a plan may */
    bool each_call; /* the L2 bound holds for each call, not just for all together */
    bool strict;    /* and it is that of y's type, however few the outputs */
} example;

#define ANYWHERE ""
#define PROBLEM(op_name, format_name, ...)                                                         \
    .problem = { sizeof(bq_problem), BQ_OP_##op_name, BQ_FORMAT_##format_name, __VA_ARGS__ }
#define BF16 .activation = BQ_DTYPE_BF16
#define F16 .activation = BQ_DTYPE_F16
#define F32 .activation = BQ_DTYPE_F32
#define SWIGLU .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_STACKED
#define SEPARATE(name) .function = BQ_FUNCTION_##name, .gating = BQ_GATING_SEPARATE

/* Jobs, and the board */

typedef struct job {
    example example;
    int group;
    const bq_layout *layout;
    bq_plan plan;
    uint64_t key;
    bool rehearsed; /* it may have kernels that no earlier job has */
    int64_t rank;
    uint64_t seed; /* of its data, which neighbours with the same one share: a batch */

    struct job *batch, *section; /* their first jobs. A section is the jobs of one name */
    atomic_int rehearser, owner, unfinished; /* of those, in their first jobs */
    bool started, finished, failed;
    int accepted, declined; /* calls */
    uint64_t outputs;
} job;

typedef struct seat {
    job *work;
    _Atomic double deadline_s;
    char doing[TEXT_BYTES];
} seat;

typedef struct shared_board {
    _Atomic enum { STAGE_PLANNING, STAGE_COMPILING, STAGE_RUNNING } stage;
    char backend[16];
    int workers, timeout_s, job_count, kernel_count;
    bool small_shapes;
    atomic_bool distrust_hooks, too_many_declined;
    atomic_int fault_points[MOST_GROUPS], finished, failed;
    double started_at_s, compiled_at_s;
    _Atomic double reported_at_s;
    seat seats[MOST_WORKERS];
    job jobs[MOST_JOBS];
} shared_board;

extern struct command_line {
    const char *device, *only[16];
    bool selected[MOST_GROUPS], all_selected;
    int kernels, plans, draws, seed, timeout_s, faults, workers;
    int small, vast, one_process, list;
} chosen;

extern shared_board *board;
extern const bq_device *device; /* in a worker */

#define FOR_EACH_JOB(work)                                                                         \
    for (job * (work) = board->jobs; (work) < board->jobs + board->job_count; (work)++)

/* The job that this thread runs. */
extern _Thread_local struct trial {
    job *work;
    layer weights;
    bq_weight *weight;
    bq_op *op;
    bq_args whole;        /* a plain example's x and bias: each call takes the first rows */
    bq_tally tallies[2];  /* of y, and of the intermediates */
    const char *scenario; /* its name */
} trial;

/* report.c */

extern _Thread_local seat *own_seat;

double now_s(void);
const bq_family *family_of(int group);
const char *group_name(int group); /* NULL past the last */
void describe_job(const job *work, char text[TEXT_BYTES]);
/* Says what is about to be done, which may never return, and how many timeouts it may take. */
void announce(double patience, const char *format, ...) __attribute__((format(printf, 2, 3)));
void print_failure(const char *doing, const char *what);
void print_progress(const char *verb, int done, int all);
void finish_job(job *work);
bool print_summary(void); /* whether everything passed */

/* jobs.c, and the tables in operations/ */

bq_site site_of(const job *work);
bool is_frugal(void); /* --small, on a device that compiles */
bool is_card(void);   /* a GPU, without --small */
bool is_wanted(const example *self);
void add_job(job work);
void add_example(example self);
void add_variants(example common, const example *rows);
void plan_jobs(void);

void add_plain_jobs(void), add_layout_jobs(void), add_hook_jobs(void), add_expert_examples(void),
    add_extreme_examples(void), add_quantized_examples(void), add_embedding_examples(void),
    add_integer_examples(void), add_gradient_examples(void), add_master_examples(void),
    add_random_examples(void), add_tile_examples(void), add_group_examples(void),
    add_order_examples(void), add_fusion_examples(void);
int integer_format_at(int index);

/* worker.c */

#define FAR_BYTES ((((size_t)1 << 31) + ((size_t)1 << 20)) * sizeof(float)) /* for each worker */

int work_in_seat(int index); /* returns the worker's exit status */
void bind_trial(void);
call draw_call(const scenario *row);

/* answers.c */

bool hooks_usable(void);
void open_answers(void); /* for the trial's weights, until what is held now is dropped */
const bq_answer *answers_for(const layer *weights, const bq_args *args);
const bq_answer *plain_answers_on_device(bool bias);
bq_tensor tensor_on_device(const bq_tensor *tensor);

/* checks.c. Those that give a pointer give NULL if the plan declines the call, and may. */

bool admit(const bq_args *args, const char *manner);
staged *begin_call(const call *spec, const char *manner);
float *take_unjudged(const staged *stage, call *spec);
void judge_outputs(const call *spec, const float *y);
const float *end_call(const staged *stage, call *spec); /* both of those */
const float *checked_call(call *spec);
float *unjudged_call(call *spec);                 /* which it may not decline */
void repeat_call(const call *first, int garbage); /* which must give the same bits */
uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t count);
void check_error(const bq_tally *tally);
void expect_same_bits(const call *first, const call *second);

/* Calls that the host does not wait between. They are captured, if the driver has graphs. */
typedef struct sequence {
    const bq_args *calls;
    int count;
    void *graph;
} sequence;

void *capture(bq_status (*launch)(const void *), const void *argument);
sequence record(const bq_args *calls, int count);
void play(const sequence *self);

/* Ways to run a scenario, and changes, that several operations have. */
void twice(call *spec), replayed(call *spec), rerouted(call *spec), chained(call *spec);
void with_biases(bq_args *args), with_one_expert(bq_args *args), with_bad_ids(bq_args *args);
void with_sorted_ids(bq_args *args), without_ids(bq_args *args), with_massive_bias(bq_args *args);
void randomly_placed(call *spec);
void scale_token(const bq_args *args, int64_t token, int x, int routing);
void zero_first_column(bq_tensor *tensor);
void prequantize(bq_args *args);
void with_uneven_rows(bq_args *args);
void check_intermediates(const bq_args *args);

/* Plain problems: shapes.c, sampling.c and operations/dense.c */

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

/* Shapes in ROLE_SCALES share their extents, so that a weight can be updated through them all. */
typedef enum shape_role { ROLE_ORDINARY, ROLE_LARGE, ROLE_VAST, ROLE_SCALES } shape_role;

struct shape {
    const char *name; /* NULL ends the list */
    shape_role role;
    scale_kind scales;
    struct extents {
        int64_t n, k, tokens; /* k is rounded up to what the format needs */
    } full, small;
};

enum { SHAPE_ODD = 2 }; /* odd in N, and in K where the format allows */

extern const shape shapes[];
extern const scenario thorough_script[], brief_script[], dispatch_script[];

const shape *first_shape(shape_role role);
example plain_example(const char *name, bq_format format, bq_dtype dtype, const shape *size);
void draw_plain_data(const example *self); /* into the trial */
void release_far_memory(void);

#endif
