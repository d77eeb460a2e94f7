/* What the files of this folder share. Rows are those of db/answers.h. */
#ifndef BQ_TUNER_REPORT_PARTS_H
#define BQ_TUNER_REPORT_PARTS_H

#include <math.h>
#include <stdio.h>

#include "bq_base.h"
#include "tuner/deploy/overview.h"

/* A geometric mean, which passes over what is not a positive number. NaN while it has nothing. */
typedef struct bq_mean {
    double log_sum;
    size_t count;
} bq_mean;

static inline void bq_mean_add(bq_mean *mean, double value)
{
    bool usable = isfinite(value) && value > 0;
    mean->log_sum += usable ? log(value) : 0;
    mean->count += usable;
}

static inline double bq_mean_value(bq_mean mean)
{
    return mean.count ? exp(mean.log_sum / (double)mean.count) : NAN;
}

/* Of a range under `auto`; otherwise empty. */
static inline const char *bq_form_shown(const json_t *row)
{
    if (!json_is_string(json_object_get(row, "quantize_activations")))
        return "";
    return bq_column_integer(row, "quantized") ? "quantized" : "weight-only";
}

/* ---- html.c ---- */

/* fprintf, except that each %s is escaped and NaN is a dash. It takes %s, %f, %g, %lld and %zu. */
void bq_html(FILE *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- charts.c ---- */

/* `points` is not empty. */
void bq_draw_times(FILE *out, const json_t *points, const json_t *ranges);
void bq_draw_roofline(FILE *out, const json_t *points, const json_t *ranges);
/* A bar that shows which strategy the table uses where. */
void bq_draw_strip(FILE *out, const json_t *points, const json_t *ranges);

/* ---- axes.c ---- */

/* Start from all zeros. */
typedef struct bq_axis_effects {
    struct bq_axis_effect *items;
    size_t count;
} bq_axis_effects;

void bq_axis_effects_add(bq_axis_effects *effects, const json_t *rows);
/* Writes the `most` that mattered most. They can then only be freed. */
void bq_axis_effects_write(bq_axis_effects *effects, size_t most, FILE *out);
void bq_axis_effects_free(bq_axis_effects *effects);

/* ---- models.c ---- */

void bq_write_overview(FILE *out, const bq_overview *overview);

/* ---- problem.c ---- */

typedef struct bq_report_totals {
    size_t problems;
    bq_mean speedup, roofline;
    bq_axis_effects axes;
} bq_report_totals;

/* Adds to the totals. `name_table` is for a page with several devices or timing methods. */
bq_status bq_write_problem(bq_db *db, const json_t *problem, bool name_table,
                           bq_report_totals *totals, FILE *out);

/* ---- records.c ---- */

void bq_write_failures(FILE *out, const json_t *failures);
void bq_write_environment(FILE *out, const json_t *devices, const json_t *runs);

#endif
