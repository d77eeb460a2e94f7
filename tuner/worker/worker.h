/*
 * The client of a worker: the process that owns one device and runs plans on it, so that a crash,
 * a hang or a poisoned context costs one trial. The caller never initialises a GPU.
 *
 * Calls block. One thread at a time may use a worker; different workers are independent.
 *
 * What a plan does wrong is an outcome, and the call still returns BQ_OK. A plan is blamed for a
 * crash or hang only if it repeats it alone in a fresh worker. A failing status means that no plan
 * is at fault: BQ_ERR_DEVICE for a lost device, BQ_ERR_MEMORY or BQ_ERR_UNSUPPORTED for a problem
 * that this device cannot hold, after which the worker is still usable.
 *
 * Every plan is checked at a token count before it is timed there. The worker keeps recent inputs
 * and checked plans, so switching problems is cheap, and so is racing one round at a time.
 */
#ifndef BQ_TUNER_WORKER_WORKER_H
#define BQ_TUNER_WORKER_WORKER_H

#include "bq_plans.h"
#include "tuner/problem/method.h"
#include "tuner/problem/routing.h"

#define BQ_MAX_SAMPLES 64
#define BQ_MAX_RACED 32
#define BQ_MAX_LINEUPS 12
#define BQ_MESSAGE_BYTES 1024

/* Whatever it points to must outlive the worker. */
typedef struct bq_worker_options {
    const char *device;         /* as for bq_context_create */
    const char *const *plugins; /* paths; the caller must have loaded them too */
    size_t plugin_count;
    const char *const *excluded; /* families that the cost model may not choose */
    size_t excluded_count;
    const char *table, *database; /* where dispatched calls find their plans; either may be NULL */
    bq_method method;
    /* How long beyond a generous estimate a call may take before it is a hang. 0 for 5 s. */
    double timeout_s;
    double compile_timeout_s; /* 0 for 120 s */
    /*
     * Optional. Asked every 50 ms during a wait. If it says true the process is killed, and the
     * outcome is BQ_OUTCOME_ABANDONED; a request that has no outcome fails with BQ_ERR_IO.
     */
    bool (*abandon)(void *context);
    void *context;
    const char *program; /* the bqtune executable; NULL for the running one */
} bq_worker_options;

/* One device of a back end or, with `usable` false, why it has none or cannot open that one. */
typedef struct bq_found_device {
    char backend[16];
    char device[32]; /* "cuda:1", "cpu" */
    bool gpu, usable;
    char reason[BQ_MESSAGE_BYTES];
    bq_caps caps;
} bq_found_device;

/* Every back end's devices, in an array for free(). Reads only `plugins` and `program`. */
bq_status bq_worker_survey(const bq_worker_options *options, bq_found_device **devices,
                           size_t *count);

/* `bqtune worker`: the other end, which only the functions here and in pool.h start. */
int bq_worker_main(int argc, char **argv);

typedef struct bq_worker bq_worker;

/* BQ_ERR_NO_DEVICE, with the reason, if there is no such device. */
bq_status bq_worker_start(const bq_worker_options *options, bq_worker **worker);
void bq_worker_stop(bq_worker *worker);

const bq_caps *bq_worker_caps(const bq_worker *worker);
/* The name and version of a family's vendor library: "" if it calls none, NULL if it is missing. */
const char *bq_worker_library(const bq_worker *worker, const bq_family *family);
/* Processes started so far, the first included. */
int bq_worker_starts(const bq_worker *worker);

/* The device's condition now. */
bq_status bq_worker_sense(bq_worker *worker, bq_vitals *vitals);

/* A call to be planned or timed. */
typedef struct bq_subject {
    bq_problem problem;
    const bq_layout *layout; /* NULL for the usual one */
    int64_t tokens;
    const bq_routing *routing; /* NULL for uniform */
} bq_subject;

/* bq_plan_candidates and bq_plan_default, on the device. */
bq_status bq_worker_candidates(bq_worker *worker, const bq_subject *subject,
                               const bq_family *family, bq_candidate **candidates, size_t *count);
bq_status bq_worker_default(bq_worker *worker, const bq_subject *subject, bq_plan *plan);

typedef enum bq_outcome {
    BQ_OUTCOME_OK = 0,
    BQ_OUTCOME_WRONG, /* a stray write too, whose message starts "out-of-bounds write" */
    BQ_OUTCOME_CRASH,
    BQ_OUTCOME_HANG,
    BQ_OUTCOME_COMPILE,
    /* These two say nothing against the plan, and are not trials. */
    BQ_OUTCOME_DECLINED, /* it cannot take this call, or its workspace does not fit */
    BQ_OUTCOME_ABANDONED,
} bq_outcome;

/* "ok", "wrong", "crash", "hang", "compile", "declined", "abandoned" */
const char *bq_outcome_name(bq_outcome outcome);

typedef struct bq_measurement {
    bq_outcome outcome;
    char message[BQ_MESSAGE_BYTES]; /* empty if all is well */
    double rel_error;               /* NaN if nothing was compared */
    double median_us, spread;       /* NaN unless all is well */
    size_t workspace_bytes;
    size_t sample_count;               /* of a longer series, an even selection is kept */
    double samples_us[BQ_MAX_SAMPLES]; /* per call, in the order taken */
    int calls_per_sample;
    int dropped; /* samples thrown away because the device was throttled */
    /* The latest reading. `throttled` means that it lasted, so such samples had to be kept. */
    bq_vitals vitals;
} bq_measurement;

/* A measurement with no figures. */
bq_measurement bq_unmeasured(bq_outcome outcome, const char *message);

/*
 * Checks a plan and times it briefly: 2 to 3 ms for small calls, and a few calls for large ones. A
 * plan far slower than `to_beat_us`, which may be INFINITY, gets a single rough sample.
 */
bq_status bq_worker_screen(bq_worker *worker, const bq_subject *subject, const bq_plan *plan,
                           double to_beat_us, bq_measurement *measurement);

/*
 * Times up to BQ_MAX_RACED plans in turn for up to BQ_MAX_SAMPLES rounds; sample r of each comes
 * from round r. The order changes from round to round, across calls too. A sample takes about 1 ms,
 * or one call if that is longer. A plan that fails gets its outcome, and the others still race.
 */
bq_status bq_worker_race(bq_worker *worker, const bq_subject *subject, const bq_plan *plans,
                         size_t count, size_t rounds, bq_measurement *measurements);

/* Checks up to BQ_MAX_RACED plans as a race would, or under dependent launch, and times none. */
bq_status bq_worker_check(bq_worker *worker, const bq_subject *subject, bool dependent,
                          const bq_plan *plans, size_t count, bq_measurement *measurements);

/* Dense calls that follow one another, over and over, as a model's layers do. */
typedef struct bq_sequence_subject {
    size_t call_count;
    struct {
        bq_problem problem;
        const bq_layout *layout;
        bool after_other; /* a kernel that knows nothing of dependent launch comes before it */
    } calls[BQ_MAX_CALLS];
    int64_t tokens;
} bq_sequence_subject;

/* How each call of a sequence is launched. */
typedef struct bq_lineup {
    bq_plan plans[BQ_MAX_CALLS];
    bool dependent[BQ_MAX_CALLS];
} bq_lineup;

/*
 * bq_worker_race for up to BQ_MAX_LINEUPS lineups, each in a graph of its own. A sample is the time
 * of one turn through the calls. A lineup gets the outcome of any plan that fails its check alone.
 */
bq_status bq_worker_race_lineups(bq_worker *worker, const bq_sequence_subject *subject,
                                 const bq_lineup *lineups, size_t count, size_t rounds,
                                 bq_measurement *measurements);

/*
 * Checks a plan and times it in full: on a GPU, a rest of 0.1 s, or 0.5 s after a race, and at
 * least 0.06 s of calls.
 */
bq_status bq_worker_time(bq_worker *worker, const bq_subject *subject, const bq_plan *plan,
                         bq_measurement *measurement);
/* Roughly how long that takes on a GPU. */
double bq_worker_time_s(double call_us, bool after_race);

/* What libbq does with a call when it is left to choose. */
typedef struct bq_dispatch {
    bq_source source;
    bq_strategy strategy;
    bool quantized;
    char family[64], layout[64], params[BQ_JSON_BYTES];
    char reason[256];
    double host_us;            /* spent in bq_op_run; NaN unless asked for */
    double quantization_error; /* relative L2, between the references with and without it */
} bq_dispatch;

/* bq_worker_time for the call that bq_op_bind dispatches. Ignores `layout`. */
bq_status bq_worker_time_dispatched(bq_worker *worker, const bq_subject *subject, bool host_time,
                                    bq_dispatch *dispatch, bq_measurement *measurement);

#endif
