/*
 * The results database: one SQLite file, and the only SQL in the project.
 *
 * It speaks of problems, families and parameters as text, and knows none of them. Each call that
 * writes is one transaction, committed when it returns, so a killed process loses nothing that it
 * was told is stored. Several processes of one host may share a file, and other hosts wait their
 * turn. A handle belongs to one thread at a time.
 *
 * Readers hand rows to a visitor. A row's strings last until the visitor returns. A visitor must
 * not use the handle.
 */
#ifndef BQ_DB_H
#define BQ_DB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum bq_db_status {
    BQ_DB_OK = 0,
    BQ_DB_INPUT, /* not our database, a newer one, a bad statement or an ambiguous selection */
    BQ_DB_EMPTY, /* nothing stored matches the selection */
    BQ_DB_IO,    /* a full disk, a lock that was not released, a damaged file */
    BQ_DB_MEMORY,
} bq_db_status;

/* The cause of this thread's latest failure. */
const char *bq_db_last_error(void);

typedef struct bq_db bq_db;

typedef enum bq_db_mode {
    BQ_DB_READ,  /* must exist; its bytes are left alone */
    BQ_DB_WRITE, /* created if it is absent or empty */
    BQ_DB_ALONE, /* the same, but it shares no memory, and locks every SQLite client out */
} bq_db_mode;

bq_db_status bq_db_open(const char *path, bq_db_mode mode, bq_db **db);
void bq_db_close(bq_db *db);

/* How long a call waits for another process's lock. The default is 10 s. */
void bq_db_set_patience(bq_db *db, int milliseconds);

/* Makes the writes in between one transaction. Ending with `keep` false discards them. */
bq_db_status bq_db_batch_begin(bq_db *db);
bq_db_status bq_db_batch_end(bq_db *db, bool keep);

/* ---- Runs ---- */

/* A kind of device: backend, name and units identify it. */
typedef struct bq_db_device {
    const char *backend, *name;
    int units;
    const char *target;
    int64_t memory_bytes;
    double clock_mhz, bytes_per_us, flops_per_us;
} bq_db_device;

typedef struct bq_db_family {
    const char *name, *strategy;
    const char *code;    /* with that of its layouts, where they have their own */
    const char *library; /* the vendor library and its version; NULL for none */
    bool quantizes;      /* the activations, where a problem leaves that open */
} bq_db_family;

typedef struct bq_db_run_info {
    const char *name, *version, *config_text;
    bq_db_device device;
    const char *driver, *compiler, *timing;
    const bq_db_family *families; /* every one that the back end has, whether tried or not */
    size_t family_count;
} bq_db_run_info;

/* It owns nothing, and is filled in by bq_db_run_begin. */
typedef struct bq_db_run {
    bq_db *db;
    int64_t id, device_id, environment_id;
    int64_t stale_trials; /* that this run's environment made stale */
} bq_db_run;

/* Records the run, and makes its environment the device's newest. */
bq_db_status bq_db_run_begin(bq_db *db, const bq_db_run_info *info, bq_db_run *run);
/* `outcome` is "done", "interrupted" or "failed"; a killed run has none. `message` may be NULL. */
bq_db_status bq_db_run_end(const bq_db_run *run, const char *outcome, const char *message);

/* ---- Problems and trials ---- */

/* A call of t tokens does t * flops_per_token, and moves weight_bytes + t * bytes_per_token. */
typedef struct bq_db_problem {
    const char *json; /* canonical */
    double flops_per_token, weight_bytes, bytes_per_token;
} bq_db_problem;

/* Finds the problem or adds it. */
bq_db_status bq_db_problem_id(bq_db *db, const bq_db_problem *problem, int64_t *problem_id);

/* A row of the `layers` view: `count` modules of a model that compute one problem. */
typedef struct bq_db_layer {
    const char *model, *module;
    int64_t tensor_parallel, count, problem_id;
    const char *variant;
    int64_t rows_per_token;
} bq_db_layer;

/* Takes the place of a row that differs only in `count` or `rows_per_token`. */
bq_db_status bq_db_layer_store(bq_db *db, const bq_db_layer *layer);

/* When written, the family must be one of the run's. */
typedef struct bq_db_plan {
    const char *family, *layout, *params;
} bq_db_plan;

/* One measurement of a plan, or its failure. Figures that are NaN are stored as NULL. */
typedef struct bq_db_trial {
    int64_t tokens;
    bq_db_plan plan;
    const char *phase;        /* "screen", "race", "confirm"...: the caller's own words */
    const char *status;       /* "ok", "wrong", "crash", "hang" or "compile" */
    const char *message;      /* or NULL */
    double median_us, spread; /* ignored unless it is "ok" */
    double rel_error;
    const double *samples_us;
    size_t sample_count;
    int dropped_samples;
    double clock_mhz, memory_clock_mhz, celsius, watts; /* 0 if unknown */
    bool throttled, power_capped;
    int other_processes;
} bq_db_trial;

bq_db_status bq_db_trial_add(const bq_db_run *run, int64_t problem_id, const bq_db_trial *trial);

/* For resuming: all of a problem's trials that hold in the run's environment, oldest first. */
typedef void bq_db_trial_visitor(void *user, const bq_db_trial *trial);
bq_db_status bq_db_trials_read(const bq_db_run *run, int64_t problem_id, bq_db_trial_visitor *visit,
                               void *user);

/* How far earlier runs in this environment have got with a problem. */
typedef struct bq_db_progress {
    int64_t visits;
    int64_t finished_work; /* the caller's digest of a search that came to its end, or 0 */
    bool answered;         /* it has current thresholds; ignored when written */
} bq_db_progress;

bq_db_status bq_db_progress_read(const bq_db_run *run, int64_t problem_id,
                                 bq_db_progress *progress);
bq_db_status bq_db_progress_store(const bq_db_run *run, int64_t problem_id,
                                  const bq_db_progress *progress);

/* ---- Decisions: the `best` view ---- */

typedef struct bq_db_decision {
    int64_t tokens;
    bq_db_plan plan;
    double median_us, spread, rel_error;
    double default_us; /* of the untuned plan, timed beside it; NaN if there is none */
    bool confirmed;    /* on fresh samples, as against the best so far of an unfinished search */
    double table_us;   /* of the table's plan, which may be another; 0 or NaN for `median_us` */
    bool estimated;    /* that time is not the plan's own full timing */
} bq_db_decision;

/* Takes the place of any earlier decision for that problem and token count. */
bq_db_status bq_db_decide(const bq_db_run *run, int64_t problem_id, const bq_db_decision *decision);

typedef struct bq_db_winner {
    int64_t problem_id, tokens;
    bq_db_plan plan;
    const char *problem; /* canonical JSON */
    bool same_device;    /* as the run's */
    bool fresh;          /* the plan's timing holds in the run's environment */
} bq_db_winner;

/*
 * The latest decisions on the run's back end, by problem and then tokens. With a problem's id: only
 * its fresh ones, for resuming. With 0: every problem, device and timing, stale or not, for hints.
 */
typedef void bq_db_winner_visitor(void *user, const bq_db_winner *winner);
bq_db_status bq_db_winners_read(const bq_db_run *run, int64_t problem_id,
                                bq_db_winner_visitor *visit, void *user);

/* ---- Picks: the `sequences` view ---- */

/* The plan that a problem got in a sequence of calls, at one token count. */
typedef struct bq_db_pick {
    int64_t tokens;
    bq_db_plan plan;
    const char *sequence;
    int64_t position; /* of the problem's first call, from 1 */
    double sequence_us,
        alone_us; /* of all the calls: with their picks, and with plans tuned alone */
    int64_t trials;
    int64_t finished_work; /* as in bq_db_progress */
} bq_db_pick;

/* Takes the place of any earlier pick for that problem and token count. */
bq_db_status bq_db_pick_store(const bq_db_run *run, int64_t problem_id, const bq_db_pick *pick);
/* A problem's picks that hold in the run's environment, oldest first. */
typedef void bq_db_pick_visitor(void *user, const bq_db_pick *pick);
bq_db_status bq_db_picks_read(const bq_db_run *run, int64_t problem_id, bq_db_pick_visitor *visit,
                              void *user);

/* ---- Fits of the cost models ---- */

typedef struct bq_db_timing {
    int64_t id, run_id, problem_id;
    const char *problem; /* canonical JSON */
    int64_t tokens;
    bq_db_plan plan;
    const char *phase;
    double median_us;
    int sample_count;
} bq_db_timing;

/* The `most` latest that are "ok", have larger ids and hold in the run's environment; oldest first.
 */
typedef void bq_db_timing_visitor(void *user, const bq_db_timing *timing);
bq_db_status bq_db_timings_read(const bq_db_run *run, int64_t after_id, int64_t most,
                                bq_db_timing_visitor *visit, void *user);

/* Replaces the environment's fit, which is NULL if so many timings showed that none helps. */
bq_db_status bq_db_fit_store(const bq_db_run *run, const char *fit, int64_t timings);

/* ---- Tables: the `thresholds` view ---- */

typedef struct bq_db_range {
    int64_t max_tokens; /* ascending; the last is INT64_MAX */
    const char *family, *params;
} bq_db_range;

typedef struct bq_db_entry {
    const char *problem; /* canonical JSON; filled in when read, ignored when written */
    const char *layout;
    int64_t min_tuned, max_tuned;
    const bq_db_range *ranges;
    size_t range_count;
} bq_db_entry;

/* Replaces the problem's ranges, all or nothing. With no ranges, withdraws them. */
bq_db_status bq_db_entry_store(const bq_db_run *run, int64_t problem_id, const bq_db_entry *entry);

/* Which table is meant. What is left 0 must be settled by the rest, or by there being only one. */
typedef struct bq_db_selection {
    int64_t run_id;           /* that run's device and timing */
    const bq_db_device *kind; /* by backend, name and units */
    const char *device;       /* as typed: a device_id, a back end, or words of a name */
    const char *timing;       /* "graph,cold" */
    const char *environment;  /* as in the `runs` view: what held there, though stale now */
} bq_db_selection;

/* The latest run of a selection, to read with; and its device and timing method. */
typedef void bq_db_setting_visitor(void *user, const bq_db_device *device, const char *timing);
bq_db_status bq_db_latest_run(bq_db *db, const bq_db_selection *selection, bq_db_run *run,
                              bq_db_setting_visitor *visit, void *user);

/* A plan that failed for a problem on the device, under any timing method. */
typedef struct bq_db_failure {
    const char *problem; /* canonical JSON */
    bq_db_plan plan;
} bq_db_failure;

/* It owns all that it points to. Both lists are in the order of their problems' JSON. */
typedef struct bq_db_table {
    char *name; /* of the latest run */
    char *backend, *device, *timing;
    int units;
    bq_db_entry *entries;
    size_t entry_count;
    bq_db_failure *failures;
    size_t failure_count;
    char *fit;           /* or NULL */
    int64_t fit_timings; /* that were judged, whether or not that gave one */
    size_t stale_count;  /* problems left out, since all their ranges are stale */
} bq_db_table;

bq_db_status bq_db_table_read(bq_db *db, const bq_db_selection *selection, bq_db_table *table);
void bq_db_table_free(bq_db_table *table);

/* A plan of some other table, and the token counts that it has there. */
typedef struct bq_db_incumbent {
    const bq_db_device *kind;
    const char *timing, *problem;
    bq_db_plan plan;
    const char *other_params; /* a second spelling of its parameters */
    int64_t min_tokens, max_tokens;
} bq_db_incumbent;

/* What the rows that are not stale say of it. */
typedef struct bq_db_record {
    bool works; /* it was timed, and never failed */
    /* It failed; or lost or won at each decided count there; or, if there is none, ran a race. */
    bool outdone;
    bool searched; /* the problem's search came to its end, and timed something there */
    bool decided;  /* some count there has a winner */
    bool picked;   /* a sequence was raced there, and gave the problem its plan */
} bq_db_record;

bq_db_status bq_db_record_read(bq_db *db, const bq_db_incumbent *incumbent, bq_db_record *record);

/* ---- Models: the `models` and `modules` views ---- */

/* A model in one format and form. Those with equal names, parallelism and settings are compared. */
typedef struct bq_db_model {
    int64_t place; /* among the run's */
    const char *name;
    int64_t tensor_parallel;
    const char *setting, *format;
    const char *form;   /* "unquantized" for the baseline */
    const char *tokens; /* a JSON array */
    /*
     * Another, of objects: module, count, format, kind, bytes and rows_per_token; and `problem` if
     * it is tuned, or `shape` if it takes a baseline's time.
     */
    const char *modules;
    const char *stored_as, *note; /* or NULL */
    double weight_error, error_sample;
} bq_db_model;

bq_db_status bq_db_model_store(const bq_db_run *run, const bq_db_model *model);

/* The time of a call on unquantized weights. It goes stale with its family, one of the run's. */
typedef struct bq_db_baseline {
    const char *shape, *family, *type;
    int64_t tokens;
    double median_us, spread;
    bool estimated;
} bq_db_baseline;

/* Of a call's timings the shortest stands, since other work on the device can only add to one. */
bq_db_status bq_db_baseline_store(const bq_db_run *run, const bq_db_baseline *baseline);
/* Whether one of that shape and token count holds in the run's environment, and is so steady. */
bq_db_status bq_db_baseline_find(const bq_db_run *run, const char *shape, int64_t tokens,
                                 double most_spread, bool *found);

/* ---- Merging ---- */

typedef struct bq_db_merged {
    int64_t runs, measurements, problems; /* that it now holds; runs have ids from 1, by start */
    int64_t narrowed; /* problems that were tuned more widely in a layout that does not stand */
} bq_db_merged;

/*
 * Adds other databases to this one, all or nothing. Where several have tuned a problem, the best
 * proven results stand. Ids are given afresh, so it fails while another handle has the file open.
 */
bq_db_status bq_db_merge(bq_db *db, const char *const *paths, size_t count, bq_db_merged *merged);

/* ---- Queries ---- */

typedef enum bq_db_type { BQ_DB_NULL, BQ_DB_INTEGER, BQ_DB_REAL, BQ_DB_TEXT } bq_db_type;

typedef struct bq_db_value {
    bq_db_type type;
    int64_t integer;
    double real;
    const char *text; /* a blob comes as hexadecimal */
} bq_db_value;

typedef struct bq_db_rows bq_db_rows;

/* `text` is a view's name or one statement that only reads. Anything else is BQ_DB_INPUT. */
bq_db_status bq_db_query(bq_db *db, const char *text, bq_db_rows **rows);
/* The `best` rows of one table, in a fixed order and without the database's own ids. */
bq_db_status bq_db_query_results(bq_db *db, const bq_db_selection *selection, bq_db_rows **rows);
/* The same rows' plans and spreads, with `least_us`: the least median that the plan has had. */
bq_db_status bq_db_query_least_times(bq_db *db, const bq_db_selection *selection,
                                     bq_db_rows **rows);

size_t bq_db_rows_width(const bq_db_rows *rows);
const char *bq_db_rows_name(const bq_db_rows *rows, size_t column);
/* The next row's values, which last until the next call; NULL after the last. */
bq_db_status bq_db_rows_next(bq_db_rows *rows, const bq_db_value **values);
void bq_db_rows_free(bq_db_rows *rows);

#endif
