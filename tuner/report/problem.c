/* One problem: a line of the list, which opens to its charts, axes and ranges. */
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/problem/label.h"
#include "tuner/report/parts.h"
#include "tuner/store/store.h"

enum { OPEN_AT_FIRST = 2, MOST_AXES = 5, MOST_MODULES = 4 };

typedef struct entry {
    const json_t *problem;
    json_t *points, *ranges, *axes, *layers;
    bq_mean speedup, roofline;
} entry;

static double size_of(const json_t *problem)
{
    double matrix = bq_column_real(problem, "n") * bq_column_real(problem, "k") +
                    bq_column_real(problem, "hidden") * bq_column_real(problem, "intermediate");
    return matrix * fmax(1, bq_column_real(problem, "experts"));
}

static void write_modules(FILE *out, const json_t *layers)
{
    size_t count = json_array_size(layers);
    for (size_t i = 0; i < count && i < MOST_MODULES; i++)
        bq_html(out, "%s%s", i ? ", " : " ", bq_column_text(json_array_get(layers, i), "module"));
    if (count > MOST_MODULES)
        bq_html(out, " and %zu more", count - MOST_MODULES);
}

static void write_heading(FILE *out, const entry *shown, bool name_table, bool open)
{
    const json_t *problem = shown->problem;
    double speedup = bq_mean_value(shown->speedup), roofline = bq_mean_value(shown->roofline);
    char label[BQ_LABEL_BYTES];
    bq_html(out,
            "<details class='problem' data-speedup='%.4f' data-roofline='%.4f' data-size='%g'%s>"
            "<summary><span class='name'>%s",
            speedup, roofline, size_of(problem), open ? " open" : "",
            bq_stored_label(bq_column_text(problem, "problem"), label));
    if (name_table)
        bq_html(out, " <small>%s, %s</small>", bq_column_text(problem, "device"),
                bq_column_text(problem, "timing"));
    if (bq_column_integer(problem, "stale"))
        bq_html(out, " <mark>stale</mark>");
    if (json_array_size(shown->layers)) {
        bq_html(out, "<small class='users'>");
        write_modules(out, shown->layers);
        bq_html(out, "</small>");
    }
    bq_html(out, "</span>");
    bq_draw_strip(out, shown->points, shown->ranges);
    bq_html(out, "<span>%.2f×</span><span>%.0f%%</span></summary>\n", speedup, 100 * roofline);
}

/* Axes are columns, so a family's ranges go under a heading of their own. */
static void write_family(FILE *out, const json_t *range, json_t *params)
{
    bq_html(out, "<tbody><tr><th><b>%s</b> %s", bq_column_text(range, "family"),
            bq_column_text(range, "strategy"));
    if (*bq_form_shown(range))
        bq_html(out, ", %s", bq_form_shown(range));
    for (void *at = json_object_iter(params); at; at = json_object_iter_next(params, at))
        bq_html(out, "<th>%s", json_object_iter_key(at));
}

static void write_values(FILE *out, json_t *params)
{
    for (void *at = json_object_iter(params); at; at = json_object_iter_next(params, at)) {
        const json_t *value = json_object_iter_value(at);
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
        bq_need_memory(text != NULL);
        bq_html(out, "<td>%s", json_is_string(value) ? json_string_value(value) : text);
        free(text);
    }
}

static void write_ranges(FILE *out, const json_t *ranges)
{
    size_t count = json_array_size(ranges);
    const char *family = "";
    bq_html(out,
            "<details><summary>The table's %zu range%s of tokens</summary><div class='wide "
            "ranges'><table>",
            count, bq_plural(count));
    for (size_t i = 0; i < count; i++) {
        const json_t *range = json_array_get(ranges, i);
        json_t *params = json_loads(bq_column_text(range, "params"), 0, NULL);
        if (strcmp(family, bq_column_text(range, "family")) != 0)
            write_family(out, range, params);
        family = bq_column_text(range, "family");
        bq_html(out, "<tr><td>%lld", bq_column_integer(range, "min_tokens"));
        if (i + 1 < count)
            bq_html(out, " to %lld", bq_column_integer(range, "max_tokens"));
        else
            bq_html(out, " and up");
        write_values(out, params);
        json_decref(params);
    }
    bq_html(out, "</table></div></details>");
}

static void write_entry(FILE *out, entry *shown, bool name_table, bq_report_totals *totals)
{
    for (size_t i = 0; i < json_array_size(shown->points); i++) {
        bq_mean_add(&shown->speedup, bq_column_real(json_array_get(shown->points, i), "speedup"));
        bq_mean_add(&shown->roofline, bq_column_real(json_array_get(shown->points, i), "roofline"));
    }
    write_heading(out, shown, name_table, totals->problems < OPEN_AT_FIRST);
    bq_html(out, "<div class='charts'>");
    bq_draw_times(out, shown->points, shown->ranges);
    bq_draw_roofline(out, shown->points, shown->ranges);
    bq_html(out, "</div>");
    bq_axis_effects axes = { 0 };
    bq_axis_effects_add(&axes, shown->axes);
    bq_axis_effects_write(&axes, MOST_AXES, out);
    bq_axis_effects_free(&axes);
    write_ranges(out, shown->ranges);
    bq_html(out, "</details>\n");

    totals->problems++;
    bq_mean_add(&totals->speedup, bq_mean_value(shown->speedup));
    bq_mean_add(&totals->roofline, bq_mean_value(shown->roofline));
    bq_axis_effects_add(&totals->axes, shown->axes);
}

bq_status bq_write_problem(bq_db *db, const json_t *problem, bool name_table,
                           bq_report_totals *totals, FILE *out)
{
    entry shown = { .problem = problem };
    bq_db_status status = bq_db_ask(db, BQ_DB_POINTS, problem, &shown.points);
    if (status == BQ_DB_OK)
        status = bq_db_ask(db, BQ_DB_RANGES, problem, &shown.ranges);
    if (status == BQ_DB_OK)
        status = bq_db_ask(db, BQ_DB_AXES, problem, &shown.axes);
    if (status == BQ_DB_OK)
        status = bq_db_ask(db, BQ_DB_LAYERS, problem, &shown.layers);
    if (status == BQ_DB_OK)
        write_entry(out, &shown, name_table, totals);
    json_decref(shown.points);
    json_decref(shown.ranges);
    json_decref(shown.axes);
    json_decref(shown.layers);
    return bq_from_db(status);
}
