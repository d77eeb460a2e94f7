/*
 * An overview is one model on one device, in each format and form that a database holds: its
 * deployments. The summary and the report show the same overviews, facts and notes.
 *
 *     overview.c   groups the rows of the `models` and `modules` views
 *     facts.c    which deployment is fastest, smallest and closest, and what the totals rest on
 *     print.c    the summary's tables
 */
#ifndef BQ_TUNER_DEPLOY_OVERVIEW_H
#define BQ_TUNER_DEPLOY_OVERVIEW_H

#include <stdio.h>

#include "bq_base.h"
#include "db/answers.h"

#define BQ_NOISY_SPREAD 0.1

typedef struct bq_deployment {
    char *label;              /* "nvfp4 W4A16" */
    const json_t *row;        /* any of its totals, for the columns that they share */
    json_t *totals, *modules; /* its rows of the two views, by token count */
    bool baseline;
} bq_deployment;

typedef struct bq_overview {
    char *title;
    bq_deployment *items; /* the baseline first */
    size_t count;
    int64_t *tokens; /* ascending */
    size_t token_count;
} bq_overview;

typedef struct bq_overviews {
    bq_overview *items;
    size_t count;
} bq_overviews;

bq_status bq_overviews_read(bq_db *db, bq_overviews *overviews);
void bq_overviews_free(bq_overviews *overviews);

/* A column of the deployment's total at that count. NaN if it has none. */
double bq_total_at(const bq_deployment *deployment, int64_t tokens, const char *column);
/* Whether any of that total is an estimate. */
bool bq_is_estimated(const bq_deployment *deployment, int64_t tokens);
/* "BF16", or the type in which the device times its baseline. */
const char *bq_baseline_name(const bq_overview *overview);

enum { BQ_FIGURE_BYTES = 32 };
/* "12.3 ms" and "1.23 GB", or a dash. They return `text`. */
const char *bq_time_text(double us, char text[BQ_FIGURE_BYTES]);
const char *bq_bytes_text(double bytes, char text[BQ_FIGURE_BYTES]);

/* "Fastest at 1 token", "nvfp4 W4A16", "3.10 ms, 2.4x BF16's speed". */
typedef struct bq_fact {
    char *heading, *winner, *detail;
} bq_fact;

typedef struct bq_findings {
    bq_fact *facts; /* none, unless there is a choice */
    size_t fact_count;
    char *bettered; /* a line for each that another betters; or NULL */
    char **notes;   /* sentences */
    size_t note_count;
} bq_findings;

bq_findings bq_findings_of(const bq_overview *overview);
void bq_findings_free(bq_findings *findings);
/* Whether it is as fast as any at that count, within the noise. */
bool bq_is_fastest(const bq_overview *overview, const bq_deployment *deployment, int64_t tokens);

/* Whether no other format has less of a column of its weights. */
bool bq_is_least(const bq_overview *overview, const bq_deployment *deployment, const char *column);

#define BQ_IN_PART "suits only some of the modules"

/* Another that is about as fast at every count, and as small, with less error; or NULL. */
const bq_deployment *bq_better_than(const bq_overview *overview, const bq_deployment *deployment);
/* Whether it leaves modules unquantized that another format takes. */
bool bq_fits_in_part(const bq_overview *overview, const bq_deployment *deployment);

/* Those that the run has a part in. */
void bq_overviews_print(const bq_overviews *overviews, int64_t run_id, FILE *out);

#endif
