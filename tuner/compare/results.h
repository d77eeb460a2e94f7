/*
 * What a comparison reads and prints: the plans of the `best` view, and a verdict for each problem.
 *
 * A plan's time is the least of its medians. The one in `best` is often from a race, which can hold
 * a GPU at its power cap and so be steady but slow. Such disturbances only ever add time.
 */
#ifndef BQ_TUNER_COMPARE_RESULTS_H
#define BQ_TUNER_COMPARE_RESULTS_H

#include "bq_base.h"
#include "db/db.h"
#include "tuner/base/rows.h"
#include "tuner/compare/verdict.h"

typedef struct bq_best_row {
    char *device, *timing, *problem, *family, *layout, *params;
    int64_t tokens;
    bq_timed timed;
} bq_best_row;

typedef struct bq_best_rows {
    bq_best_row *items;
    size_t count;
} bq_best_rows;

/* One table's, by problem and tokens; BQ_ERR_MISS if there are none. Free them whatever happens. */
bq_status bq_best_rows_read(const char *path, const bq_db_selection *selection, bq_best_rows *best);
void bq_best_rows_free(bq_best_rows *best);

/* A row for each problem, with its verdict. A table leaves out what would not fit a screen. */
bq_rows *bq_verdicts_begin(FILE *file, bq_rows_format format);
bq_status bq_verdicts_add(bq_rows *rows, bq_rows_format format, const bq_best_row *problem,
                          const char *verdict, const bq_change *change);

#endif
