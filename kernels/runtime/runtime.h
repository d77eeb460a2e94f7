/*
 * What the runtime's files share. A binding passes through them in this order:
 *
 *     table.c, cost_model.c -> schedule.c -> bind.c -> kernels.c -> verdicts.c -> run.c
 *     plans by token range       merged      loaded    compiled      checked     dispatched
 */
#ifndef BQ_RUNTIME_H
#define BQ_RUNTIME_H

#include <pthread.h>

#include "bq_costs.h"
#include "bq_plans.h"
#include "ops/ops.h"

enum { BQ_MAX_REGISTERED = 256 };

/* registry.c, plugin_check.c */
const bq_driver *bq_driver_find(const char *name);
size_t bq_family_count(void);
bq_status bq_plugin_check(const bq_plugin *plugin);

/* plan.c */
bq_status bq_require_family(const bq_device *device, const bq_problem *problem);
bool bq_family_takes(const bq_family *family, bq_format format);
bool bq_family_reads(const bq_family *family, const bq_layout *layout);
bool bq_family_has_library(const bq_family *family);
bool bq_axis_takes(const bq_axis *axis, int32_t value);
/* For json_decref(), whatever the result. */
struct json_t;
bq_status bq_family_defaults(const bq_family *family, struct json_t **defaults);

/* forms.c. Under `auto`, only a weight-only family counts as a last resort. */
bool bq_is_last_resort(const bq_family *family, const bq_problem *problem);
bool bq_layout_runs(const bq_layout *layout, const bq_problem *problem, bool as_last_resort);

/* constants.c */
bq_status bq_load_constants(bq_context *context);
/* The site's own, or else those of its context. */
const bq_constants *bq_site_constants(const bq_site *site);

/* The site as a family's hooks get it. It points at `form`, which this fills in. */
static inline bq_site bq_site_for(const bq_site *site, const bq_family *family, bq_problem *form)
{
    bq_site own = *site;
    *form = bq_problem_for(site->problem, family);
    own.problem = form;
    own.family = family;
    own.constants = bq_site_constants(site);
    return own;
}

/* A checked copy of a caller's site, which points at `problem`. */
bq_status bq_site_read(const bq_site *theirs, bq_site *site, bq_problem *problem);

/* Gives `take` each legal proposal that is estimated at to_beat_us or less. It may lower that. */
typedef struct bq_sieve {
    bq_proposals proposals;
    const bq_site *site;
    const bq_family *family;
    void (*take)(struct bq_sieve *sieve, const bq_candidate *candidate);
    void *taker;
} bq_sieve;

void bq_sieve_run(bq_sieve *sieve);

/* bars.c: the plans that one binding must not launch. */
typedef struct bq_bar {
    bq_plan plan;
    bool faulty;    /* it failed for this problem, which counts against its family */
    bool elsewhere; /* it failed for another problem, so a table's range for this one stands */
    char reason[BQ_REASON_BYTES];
} bq_bar;

typedef struct bq_bars {
    bq_bar *items; /* for free() */
    size_t count;
    uint64_t hash;
    uint64_t order; /* that the cost model must keep to; 0 leaves it the choice */
    bool doubted; /* some plan failed on this device, so those that no table measured are checked */
} bq_bars;

bq_status bq_bars_add(bq_bars *bars, const bq_bar *bar);
/* Why the plan is barred, or NULL. */
const char *bq_barred(const bq_bars *bars, const bq_plan *plan, bq_source source);

/* disk_cache.c. The kind is the file's extension. What is fetched is for free(). */
bool bq_cache_fetch(const char *kind, const char *key, bq_binary *contents);
void bq_cache_publish(const char *kind, const char *key, const bq_binary *contents);
bq_status bq_cached_compile(const bq_device *device, const bq_source_text *source,
                            bq_binary *binary);

/* kernels.c */
typedef struct bq_kernel_store {
    pthread_mutex_t lock;
    pthread_cond_t settled;
    struct bq_stored_kernel *buckets[1024];
} bq_kernel_store;

void bq_kernel_store_open(bq_kernel_store *store);
void bq_kernel_store_close(bq_kernel_store *store, const bq_device *device);
bq_status bq_plan_load_kernels(const bq_site *site, const bq_plan *plan,
                               void *kernels[BQ_MAX_KERNELS]);
/* Loads them side by side. A failure is left for bq_plan_load_kernels to meet and report. */
void bq_plans_preload(const bq_site *site, const bq_plan *plans, size_t count);

/* table.c. Entries do not change, and live as long as their context. */
typedef struct bq_entry {
    bq_problem problem;
    char *layout;
    int64_t min_tuned, max_tuned;
    size_t range_count;
    bq_table_range *ranges;
    const char *table_name;
} bq_entry;

/* `layout` NULL stands for any that the device has. With no entry, `why` says what came closest. */
const bq_entry *bq_entry_find(bq_context *context, const bq_problem *problem,
                              const bq_layout *layout, bool dependent_launch,
                              char why[BQ_REASON_BYTES]);
bq_status bq_tables_bar_failures(bq_context *context, const bq_site *site, bq_bars *bars);
/* The latest table's fit, of those timed that way if any were. NULL if there is none. */
const bq_cost_fit *bq_tables_fit(bq_context *context, bool dependent_launch);
void bq_tables_free(bq_context *context);

/* table_sources.c: the table compiled into libbq, then the one that BQ_TABLE names. */
bq_status bq_add_starting_tables(bq_context *context);

/* miss_log.c */
bq_status bq_log_miss(const bq_problem *problem, int64_t max_tokens);

/* cost_model.c: the cost model's plan for each cell of a fixed token grid. */
enum { BQ_CELLS = 132 };

typedef struct bq_defaults {
    bq_plan plans[BQ_CELLS];
    bool fitted[BQ_CELLS];
} bq_defaults;

size_t bq_cell_of(int64_t tokens);
int64_t bq_cell_end(size_t cell); /* BQ_ANY_TOKENS for the last */
/* `fit` may be NULL. */
bq_status bq_defaults_get(const bq_site *site, const bq_bars *bars, const bq_cost_fit *fit,
                          bq_defaults *model);
bool bq_last_resort(const bq_site *site, const bq_bars *bars, bq_plan *plan);
void bq_defaults_free(bq_context *context);

/* context.c */
struct bq_context {
    bq_device device;
    bq_constants constants; /* that were shipped for its target */
    bq_kernel_store kernels;
    pthread_mutex_t lock;              /* over the members below */
    struct bq_held_table *tables;      /* latest first */
    struct bq_cached_defaults *models; /* latest first */
    struct bq_verdict *verdicts;
    const bq_family *excluded[BQ_MAX_REGISTERED];
    size_t excluded_count;
    bq_context *next; /* among the live contexts, under their own lock */
};

bq_context *bq_context_of(const bq_device *device); /* NULL if it is no context's */
bq_status bq_require_online(const bq_context *context);

/* weight.c */
struct bq_weight {
    bq_context *context;
    bq_problem problem;
    const bq_layout *layout;
    void *packed;
    size_t bytes;
    bool owns_storage;
    _Atomic bool unchanging; /* so a kernel may read it before the one ahead has ended */
    unsigned too_narrow, too_narrow_across;
    _Atomic unsigned relied_on; /* bq_narrow_bits that a launched plan would have declined */
    float tensor_scale;         /* for a layout whose unpack does not give it */
    float *part_scales;         /* in its place, where there are several parts */
};

/* A survey's two sets of types, as one. */
enum { BQ_ACROSS_SHIFT = 16 };

static inline unsigned bq_narrow_bits(unsigned too_narrow, unsigned too_narrow_across)
{
    return (uint16_t)too_narrow | too_narrow_across << BQ_ACROSS_SHIFT;
}

/* Fails unless the weight has the problem's parts. `what` names the problem's owner. */
bq_status bq_weight_suits(const bq_weight *weight, const char *what, const bq_problem *problem);
/* A weight with no values yet, and the stream of its options. */
bq_status bq_weight_begin(bq_context *context, const bq_problem *problem,
                          const bq_weight_options *options, bq_stream *stream, bq_weight **weight);
/* Destroys the weight if the status is a failure. */
bq_status bq_weight_keep_if_made(bq_status status, bq_weight **weight);
/* Refuses what bq_weight_update would, and changes nothing. */
bq_status bq_weight_vet(const bq_weight *weight, const bq_tensor *tensor, bq_stream stream);

/* schedule.c: which plan serves which token counts, and why. */
typedef struct bq_span {
    int64_t max_tokens;
    bq_plan plan;
    bq_source source;
    char reason[BQ_REASON_BYTES];
    bool dependent; /* its calls start by dependent launch, if their weight is unchanging */
} bq_span;

typedef struct bq_schedule {
    bq_span *spans; /* for free() */
    size_t count;
} bq_schedule;

bq_status bq_schedule_make(bq_context *context, const bq_site *site, const bq_op_options *options,
                           const bq_bars *bars, bq_schedule *schedule);
bq_status bq_schedule_append(bq_schedule *schedule, const bq_span *span);

/* trial.c: random inputs for a problem, and running a plan on them against the reference. */
typedef struct bq_trial bq_trial;

bq_status bq_trial_create(const bq_site *site, bq_trial **trial);
void bq_trial_destroy(bq_trial *trial);
/* Leaves `fault` empty if the plan is right. A failing status says nothing of the plan. */
bq_status bq_trial_run(bq_trial *trial, const bq_plan *plan, int64_t tokens,
                       char fault[BQ_REASON_BYTES]);

/* verdicts.c */
bool bq_check_is_due(const bq_device *device, const bq_bars *bars, const bq_plan *plan,
                     bool from_table);
/* Bars the plan unless it is right. Its form's trial is made if no earlier verdict is known. */
bq_status bq_plan_vet(const bq_site *site, const bq_plan *plan, int64_t tokens, bq_trial *trials[2],
                      bq_bars *bars);
void bq_verdicts_free(bq_context *context);

/* bind.c, run.c. An operation does not change once it is bound, so calls need no lock. */
typedef struct bq_loaded {
    const bq_family *family;
    bq_problem form; /* which the instance points at */
    bq_instance instance;
    char params[BQ_JSON_BYTES];
    unsigned relies_on; /* as a weight's relied_on */
} bq_loaded;

unsigned bq_loaded_reliance(const bq_loaded *loaded);

typedef struct bq_route {
    int64_t max_tokens;
    const bq_loaded *loaded;
    bq_loaded *dependent; /* the same plan, loaded for dependent launch; or NULL */
} bq_route;

struct bq_op {
    bq_problem problem;
    bq_geometry geometry;
    bool plain;
    size_t element_bytes, output_bytes;
    bq_weight *weight;
    bool owns_weight;
    bq_schedule schedule;
    bq_route *routes; /* one for each span: all that a call reads, in a few cache lines */
    bq_loaded *loaded;
    size_t loaded_count;
    const bq_loaded *last_resort; /* or NULL */
};

#endif
