/*
 * Inside a worker process.
 *
 *     harness   the device, with one output and one workspace that all calls share
 *     fixture   a problem's inputs and the reference's answers; under `auto`, those of one form
 *     packing   its weights in one layout, with the copies that keep them cold
 *     runner    a plan, bound to a packing and checked at one token count
 *
 * Each owns a list of the next, most recently used first. The process is always ended by a signal,
 * so the harness is never taken down.
 */
#ifndef BQ_TUNER_WORKER_HARNESS_H
#define BQ_TUNER_WORKER_HARNESS_H

#include "tuner/worker/wire.h"

enum {
    BQ_LEAST_OUTPUTS = 4096, /* that a check compares */
    BQ_BIAS_TOKENS = 3,      /* of the call that checks the bias */
    BQ_MAX_COPIES = 64,
    BQ_DRAWS = 8, /* routings of each token count */
    BQ_GUARD_BYTES = 16384,
    BQ_SLAB_ROWS = 128, /* no block of scales spans two slabs */
};

typedef struct bq_runner {
    struct bq_runner *next;
    struct bq_packing *packing;
    bq_plan plan; /* with no family, libbq dispatches */
    int64_t tokens;
    bool dependent; /* as the request's method was when it was bound and checked */
    bq_op *op;
    size_t workspace_bytes;
    double rel_error;
    uint64_t checksum;
    double pace_us; /* one call, roughly */
    bool paced;     /* by a later call than its first */
    unsigned calls; /* so far, which picks the next one's routing */
    void *graph;
    int graph_calls, graph_routings;
    unsigned graph_generation;
} bq_runner;

typedef struct bq_packing {
    struct bq_packing *next;
    struct bq_fixture *fixture;
    const bq_layout *layout;          /* NULL for the one that libbq picks */
    bq_weight *copies[BQ_MAX_COPIES]; /* made when first needed */
    size_t copy_bytes;
    /* For the request's token count: the copies in use, and the share of one that a call reads. */
    int copy_count, turn;
    double reached;
    bq_runner *runners;
    bq_plan *witnesses; /* one for each order of summation */
    size_t witness_count;
} bq_packing;

/* Device memory with room for a guard on either side. */
typedef struct bq_region {
    char *start;
    size_t capacity;
} bq_region;

/* What a fixture adds for quantized activations. The patterns are one period of x. */
typedef struct bq_quantized {
    bq_pattern codes, scales, values; /* the last are floats */
    float *constants;                 /* on the device */
    bq_region x_scales, window_scales;
    int64_t scaled_tokens; /* for which x_scales is laid out */
    double error;          /* that quantizing makes in a sample of the answers */
} bq_quantized;

/* And for the residual and the norms. The patterns are one period, or the one row of gains. */
typedef struct bq_fused {
    bq_pattern residuals, squares, gains;
    void *residual, *x_squares, *gain, *gained, *y_squares; /* on the device */
    int64_t rows;                                           /* that those have */
} bq_fused;

typedef struct bq_stages bq_stages;
typedef struct bq_experts bq_experts;
typedef struct bq_draws bq_draws;
typedef struct bq_gradients bq_gradients;

typedef struct bq_fixture {
    struct bq_fixture *next;
    bq_problem asked, problem; /* the request's, and its form that the answers are for */
    bq_geometry sizes;
    char routing[sizeof((bq_routing *)0)->name];
    bq_inputs inputs;
    bq_experts *experts; /* in place of `weights`, unless it is plain or an embedding */
    bq_draws *draws;     /* for each token count, the request's first; NULL with no experts */
    bq_quantized quantized;
    bq_fused fused;
    bq_stages *stages;       /* for quantized moe, whose `answers` are the first stage's */
    bq_gradients *gradients; /* in place of `weights` too, if it is a gradient */
    bq_tensor weights;
    int64_t period; /* row t of x equals row t % period */
    int64_t x_tokens;
    void *x, *window, *bias;
    /* Each expert's `period` rows, then BQ_BIAS_TOKENS with biases. On the device if it compares.
     */
    bq_answer *answers;
    size_t bytes;
    bq_packing *packings;
    bool pinned; /* while a sequence needs it */
} bq_fixture;

typedef struct bq_monitor {
    bq_vitals vitals;
    double due;
    int throttled_run; /* readings in a row */
} bq_monitor;

typedef struct bq_harness {
    bq_context *context;
    const bq_device *device;
    const bq_driver *driver;
    bq_stream stream;
    void *start, *end; /* events */
    bq_watchdog *watchdog;
    const bq_request *request;
    bq_reply *reply;
    bq_region output, workspace;
    unsigned generation; /* changes when memory that a graph may point to has moved */
    bq_fixture *fixtures;
    size_t plans_checked, rounds_raced;
    bool raced; /* since the last full timing */
    bq_monitor monitor;
} bq_harness;

/* A problem may be too large for the host. That is an answer, and must not end the process. */
static inline bq_status bq_out_of_memory(void)
{
    return bq_fail(BQ_ERR_MEMORY, "out of memory");
}

static inline size_t bq_row_bytes(const bq_problem *problem, int64_t elements)
{
    return (size_t)elements * bq_dtype_bytes(problem->activation);
}

/* An embedding's ids take the place of x: they are drawn, repeated and moved as its rows are. */
static inline size_t bq_input_bytes(const bq_fixture *fixture, int64_t tokens)
{
    if (!bq_takes(&fixture->problem, BQ_ARG_X))
        return (size_t)tokens * sizeof(int32_t);
    if (fixture->problem.scaling == BQ_SCALING_PREQUANTIZED)
        return (size_t)tokens *
               bq_codes_bytes(bq_activation_format(&fixture->problem), 1, fixture->sizes.inputs);
    return bq_row_bytes(&fixture->problem, tokens * fixture->sizes.inputs);
}

static inline void bq_set_input(const bq_fixture *fixture, const void *input, bq_args *args)
{
    if (!bq_takes(&fixture->problem, BQ_ARG_X))
        args->ids = input;
    else
        args->x = input;
}

static inline size_t bq_output_bytes(const bq_geometry *sizes, int64_t tokens)
{
    return (size_t)(bq_output_rows(sizes, tokens) * sizes->outputs) * bq_dtype_bytes(sizes->output);
}

static inline size_t bq_aligned(size_t bytes)
{
    return (bytes + 255) / 256 * 256;
}

/* place.c */
void bq_place(bq_context *context);
void bq_place_device(const bq_device *device, const char *pci_folder);

/* experts.c */
bq_status bq_experts_make(bq_harness *harness, bq_fixture *fixture);
void bq_experts_free(bq_harness *harness, bq_experts *experts);
bq_status bq_experts_pack(bq_harness *harness, const bq_fixture *fixture,
                          const bq_weight_options *options, bq_weight **weight);
void bq_experts_add_biases(const bq_fixture *fixture, bq_args *args);

/* The down projection of an expert, on the device or else on the host. */
bq_tensor bq_experts_down(const bq_fixture *fixture, int64_t expert, bool on_device);
void bq_experts_down_bias(const bq_fixture *fixture, int64_t expert, float *bias);

/* quantized.c. Where activations are not quantized, these do nothing. */
bq_status bq_quantized_make(bq_harness *harness, bq_fixture *fixture);
void bq_quantized_free(bq_harness *harness, bq_quantized *quantized);
bq_status bq_quantized_lay_scales(bq_harness *harness,
                                  bq_fixture *fixture); /* for the request's tokens */
void bq_quantized_add_scales(const bq_fixture *fixture, const bq_problem *bound, bq_args *args);
/* Gives a call the scales of the rows from `first` on. */
bq_status bq_quantized_move_window(bq_harness *harness, bq_fixture *fixture, int64_t first,
                                   bq_args *args);
/* Returns the problem that gives the same answers from the x pattern, and completes its args. */
bq_problem bq_quantized_on_host(const bq_problem *problem, bq_args *args);
/* Sets the fixture's error from one expert's parts, on the host. */
bq_status bq_quantized_find_error(bq_fixture *fixture, bq_problem problem,
                                  const bq_tensor *const *parts, size_t count);

/* fusion.c. Where the problem has no residual or norm, these do nothing. */
bq_status bq_fused_make(bq_harness *harness, bq_fixture *fixture);
void bq_fused_free(bq_harness *harness, bq_fused *fused);
bq_status bq_fused_reserve(bq_harness *harness, bq_fixture *fixture); /* as many rows as x has */
/* For a call of the rows from `first` on, and for the reference. */
void bq_fused_add_operands(const bq_fixture *fixture, int64_t first, bq_args *args);
void bq_fused_on_host(const bq_fixture *fixture, bq_args *args);
/* Around a call. Counts the values for the next norm that are wrong. */
bq_status bq_fused_spoil(bq_harness *harness, const bq_fixture *fixture, int64_t tokens);
bq_status bq_fused_compare(bq_harness *harness, const bq_fixture *fixture, int64_t tokens,
                           int64_t *faults);

/* stages.c. Gives a call a place for its intermediates, and then judges its two stages. */
bq_status bq_stages_make(bq_fixture *fixture);
void bq_stages_free(bq_harness *harness, bq_stages *stages);
bq_status bq_stages_watch(bq_harness *harness, const bq_fixture *fixture, bq_args *args);
bq_status bq_stages_compare(bq_harness *harness, const bq_fixture *fixture, int64_t first,
                            int64_t tokens, bq_tally *intermediates, bq_tally *outputs);

/* gradients.c. Getting readies the request's token count, after its draws. */
bq_status bq_gradients_make(bq_harness *harness, bq_fixture *fixture);
bq_status bq_gradients_get(bq_harness *harness, bq_fixture *fixture);
void bq_gradients_free(bq_harness *harness, bq_gradients *gradients);
void bq_gradients_add_operands(const bq_fixture *fixture, int turn, bq_args *args);
/* Of a weight gradient, under the first routing. */
bq_judging bq_gradients_judging(const bq_fixture *fixture, const void *y);

/* draws.c. Puts those of the request's token count first. */
bq_status bq_draws_get(bq_harness *harness, bq_fixture *fixture);
void bq_draws_free(bq_harness *harness, bq_draws *draws);
void bq_draws_add_routing(const bq_fixture *fixture, unsigned turn, bq_args *args);
const int32_t *bq_draws_latest_ids(const bq_fixture *fixture); /* on the host */
/* Has the comparison follow the routing that was last added to a call. */
void bq_draws_add_latest(const bq_harness *harness, const bq_fixture *fixture, bq_judging *judging);

/* answers.c */
bq_status bq_answers_adopt(bq_harness *harness, bq_fixture *fixture, const bq_answer *on_host,
                           size_t bytes);
bq_status bq_answers_warm_up(bq_harness *harness, const bq_fixture *fixture);
bq_status bq_answers_compute(bq_harness *harness, bq_fixture *fixture);
bq_status bq_answers_look_up(bq_harness *harness,
                             bq_fixture *fixture); /* the same for an embedding */
/* Fails unless a device's answers, which were fetched, agree with the host's. */
bq_status bq_answers_agree(bq_dtype dtype, const bq_answer *devices, const bq_answer *hosts,
                           int64_t count);
/* y is on the device, and the rest where the answers are. */
bq_status bq_answers_judge(bq_harness *harness, const bq_judging *judging, bq_tally *tally);
/* Of the output's first `tokens` rows. */
bq_status bq_answers_checksum(bq_harness *harness, const bq_fixture *fixture, int64_t tokens,
                              uint64_t *checksum);
/* Adds the output's first `tokens` rows to the tally, against answers from `first` on. */
bq_status bq_answers_compare(bq_harness *harness, const bq_fixture *fixture, int64_t first,
                             int64_t tokens, bq_tally *tally);

/* fixture.c. The request's packing for a form, with room in x and the output for its tokens. */
bq_status bq_packing_get(bq_harness *harness, const bq_problem *form, bq_packing **packing);
int64_t bq_tokens_to_fill_a_check(const bq_problem *problem);
/* Allocates device memory, and fills it with the pattern. */
bq_status bq_fixture_lay(bq_harness *harness, bq_fixture *fixture, const bq_pattern *pattern,
                         size_t bytes, void **memory);
bq_status bq_region_reserve(bq_harness *harness, bq_region *region, size_t bytes);
void bq_region_free(bq_harness *harness, bq_region *region);
/* Frees all fixtures but the request's. False if there was none. */
bool bq_fixtures_reclaim(bq_harness *harness);

/* runner.c. With BQ_OK, either `runner` is set or `failure` says what is wrong with the plan. */
bq_status bq_runner_get(bq_harness *harness, bq_packing *packing, const bq_plan *plan,
                        bq_runner **runner, bq_measurement *failure);
/* The request's packing for the form that a plan runs. */
bq_status bq_runner_packing(bq_harness *harness, const bq_plan *plan, bq_packing **packing);
/* Fails, and spoils the process, if a verdict of "wrong" may be due to overwritten inputs. */
bq_status bq_runner_doubt(bq_harness *harness, bq_packing *packing, const bq_measurement *verdict);
void bq_runners_free(bq_harness *harness, bq_runner **runners);
/* The arguments of the runner's next call: each takes the next weights and routing. */
bq_args bq_runner_args(const bq_harness *harness, bq_runner *runner);
/* Says that the runner's plan is about to make this many calls. */
void bq_runner_announce(bq_harness *harness, const bq_runner *runner, int calls);
/* Turns a plan's failing status into its outcome. Fails if it is not the plan's, or is a fault. */
bq_status bq_runner_failed(bq_harness *harness, bq_status status, bq_measurement *failure);

/* check.c. A wrong plan is BQ_OK, with `failure` filled in. */
bq_status bq_check(bq_harness *harness, bq_runner *runner, bq_measurement *failure);
/* Around later calls of a checked plan, which must leave the same bits and the guards intact. */
bq_status bq_recheck_begin(bq_harness *harness, const bq_runner *runner);
bq_status bq_recheck_end(bq_harness *harness, const bq_runner *runner, bq_measurement *failure);

/* order.c. The same as bq_check, for what batch_invariant promises. */
bq_status bq_check_order(bq_harness *harness, const bq_runner *runner, const bq_site *site,
                         bq_measurement *failure);

/* timer.c */
void bq_monitor_start(bq_harness *harness);
bq_status bq_time_call(bq_harness *harness, const bq_runner *runner, const bq_args *args,
                       double *time_us);
/* Whether the latest samples must be dropped, for a device that is throttled. */
bool bq_is_throttled(bq_harness *harness);
/* Has a new plan repeat its call, which sets its pace. `paced` stays false if it is wrong. */
bq_status bq_qualify(bq_harness *harness, bq_runner *runner, bq_measurement *measurement);
/* Rounds run forwards and backwards by turns, from a moving start, so that drift favours none. */
static inline size_t bq_racer_at(size_t turn, size_t step, size_t count)
{
    return (turn / 2 + (turn % 2 ? count - 1 - step : step)) % count;
}
/* Serves a request to screen, race or time. */
bq_status bq_measure(bq_harness *harness, bq_finding *results);

/* lineups.c */
bq_status bq_race_lineups(bq_harness *harness, bq_finding *results);

#endif
