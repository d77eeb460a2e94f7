/*
 * `bqtune bench`. A cell is one problem at one token count. It is timed as libbq dispatches it, and
 * then with each rival plan that was asked for.
 *
 *     command.c   the options and the device
 *     cells.c     the loop over cells, which the daemon runs too
 *     prepare.c   lists the cells, and has their kernels compiled while earlier ones are timed
 *     measure.c   times a cell
 *     columns.c   prints it
 *     totals.c    adds up each model
 */
#ifndef BQ_TUNER_BENCH_BENCH_H
#define BQ_TUNER_BENCH_BENCH_H

#include "tuner/base/rows.h"
#include "tuner/config/config.h"
#include "tuner/worker/compilers.h"

/* The comparison columns. The first few are rivals: plans that are timed. */
typedef enum bq_comparison {
    BQ_COMPARE_DEFAULT,
    BQ_COMPARE_DEQUANT,
    BQ_COMPARE_RESIDENT,
    BQ_RIVAL_COUNT,
    BQ_COMPARE_ROOFLINE = BQ_RIVAL_COUNT,
    BQ_COMPARE_HOST,
    BQ_COMPARISON_COUNT,
} bq_comparison;

extern const char *const bq_comparison_names[BQ_COMPARISON_COUNT];

#define BQ_MAX_SHORTLIST 8

typedef struct bq_rival {
    const bq_layout *layout;
    bq_plan shortlist[BQ_MAX_SHORTLIST]; /* once it is timed, the fastest is first */
    size_t count;
} bq_rival;

typedef struct bq_bench_cell {
    const bq_workload *workload;
    int64_t tokens;
    bq_rival rivals[BQ_RIVAL_COUNT];
    size_t kernels_needed;                /* a prefix of the bench's */
    double median_us;                     /* of the dispatched call; NaN until it is timed */
    double times_us[BQ_COMPARISON_COUNT]; /* NaN where there is none */
} bq_bench_cell;

typedef struct bq_bench {
    bq_config *config;
    bool compare[BQ_COMPARISON_COUNT];
    bq_worker_options options;
    bq_worker *worker;
    bq_compilers *pool;
    FILE *log; /* for warnings, with no progress line; NULL for standard error */
    bq_bench_cell *cells;
    size_t cell_count;
    uint64_t *kernels; /* the pool's keys, in the order of need */
    size_t kernel_count;
    size_t failures;
} bq_bench;

/* The dispatched call of a cell. */
typedef struct bq_bench_result {
    bq_dispatch dispatch;
    bq_measurement measurement;
} bq_bench_result;

/* "none", or names with commas between. A message starts with `what`. */
bq_status bq_bench_read_comparisons(const char *what, const char *list,
                                    bool compare[BQ_COMPARISON_COUNT]);
/* From the config. The caller then sets the device and `abandon`, and provides a worker and a pool.
 */
void bq_bench_set_options(bq_bench *bench);
bq_status bq_bench_run(bq_bench *bench, bq_rows_format format, FILE *out);
/* Leaves the config, the worker and the pool. */
void bq_bench_free(bq_bench *bench);

bq_status bq_bench_prepare(bq_bench *bench);

/* What goes wrong with a plan or a problem is said and counted, and is no failing status. */
bq_status bq_bench_measure(bq_bench *bench, bq_bench_cell *cell, bq_bench_result *result);

bq_rows *bq_bench_begin_rows(const bq_bench *bench, bq_rows_format format, FILE *out);
bq_status bq_bench_add_row(const bq_bench *bench, bq_rows_format format, const bq_bench_cell *cell,
                           const bq_bench_result *result, bq_rows *rows);

bq_status bq_bench_print_totals(bq_bench *bench, FILE *out);

#endif
