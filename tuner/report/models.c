/*
 * The top of the page: what to deploy. First the facts, then a row for each format and form, and
 * then where the time goes. Bars in one column share a scale, and shorter is always better.
 */
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/report/parts.h"

enum { MOST_COLUMNS = 4, HUES = 10 };

/* The token counts that get a column: the ends, and some at even steps between. */
typedef struct columns {
    int64_t tokens[MOST_COLUMNS];
    size_t count;
} columns;

static double longest(const bq_overview *overview, int64_t tokens, const char *column)
{
    double most = NAN;
    for (size_t i = 0; i < overview->count; i++)
        most = fmax(most, tokens ? bq_total_at(&overview->items[i], tokens, column)
                                 : bq_column_real(overview->items[i].row, column));
    return most;
}

/* Counts that have no total at all are passed over, unless that is all of them. */
static columns columns_of(const bq_overview *overview)
{
    int64_t *timed = BQ_NEW(int64_t, overview->token_count);
    size_t count = 0;
    timed[0] = overview->tokens[0];
    for (size_t i = 0; i < overview->token_count; i++)
        if (longest(overview, overview->tokens[i], "total_us") > 0)
            timed[count++] = overview->tokens[i];
    columns shown = { .count = (size_t)bq_max(1, bq_min(MOST_COLUMNS, (int64_t)count)) };
    for (size_t i = 0; i < shown.count; i++)
        shown.tokens[i] = timed[i ? i * (count - 1) / (shown.count - 1) : 0];
    free(timed);
    return shown;
}

static void write_bar(FILE *out, double share)
{
    if (share >= 0)
        bq_html(out, "<i style='width:%.1f%%'></i>", 100 * share);
}

static void write_label(FILE *out, const bq_deployment *deployment)
{
    bq_html(out, "<b>%s</b> <small>%s</small>", bq_column_text(deployment->row, "format"),
            bq_column_text(deployment->row, "form"));
}

static void write_weights(FILE *out, const bq_overview *overview, const bq_deployment *deployment)
{
    char text[BQ_FIGURE_BYTES];
    double bytes = bq_column_real(deployment->row, "weight_bytes");
    double error = bq_column_real(deployment->row, "weight_error");
    bq_html(out, "<td data-of='memory' class='%s'><b>%s</b>",
            bq_is_least(overview, deployment, "weight_bytes") ? "best" : "",
            bq_bytes_text(bytes, text));
    write_bar(out, bytes / longest(overview, 0, "weight_bytes"));
    bq_html(out, "<td data-of='weight error' class='%s'><b>%.1f%s</b>",
            bq_is_least(overview, deployment, "weight_error") ? "best" : "", 100 * error,
            error >= 0 ? "%" : "");
    write_bar(out, error / longest(overview, 0, "weight_error"));
}

static void write_time(FILE *out, const bq_overview *overview, const bq_deployment *deployment,
                       int64_t tokens)
{
    char text[BQ_FIGURE_BYTES];
    double us = bq_total_at(deployment, tokens, "total_us");
    bool estimated = bq_is_estimated(deployment, tokens);
    bq_html(out, "<td data-of='%lld token%s' class='%s'><b>%s%s</b>", (long long)tokens,
            bq_plural((size_t)tokens), bq_is_fastest(overview, deployment, tokens) ? "best" : "",
            estimated ? "~" : "", bq_time_text(us, text));
    write_bar(out, us / longest(overview, tokens, "total_us"));
    if (deployment->baseline || isnan(us))
        return;
    bq_html(out, "<small>%s%.2f× %s<br>%.2f× no table</small>",
            estimated || bq_is_estimated(overview->items, tokens) ? "~" : "",
            bq_total_at(deployment, tokens, "over_baseline"), bq_baseline_name(overview),
            bq_total_at(deployment, tokens, "speedup"));
}

static void write_remarks(FILE *out, const bq_overview *overview, const bq_deployment *deployment)
{
    const bq_deployment *better = bq_better_than(overview, deployment);
    if (bq_fits_in_part(overview, deployment))
        bq_html(out, "<em>" BQ_IN_PART "</em>");
    if (better)
        bq_html(out, "<em>%s is about as fast and as small, with less error</em>", better->label);
}

static void write_choices(FILE *out, const bq_overview *overview, columns shown)
{
    bq_html(out, "<table class='choices'><tr><th>format<th>memory<th>weight error");
    for (size_t i = 0; i < shown.count; i++)
        bq_html(out, "<th>%lld token%s", (long long)shown.tokens[i],
                bq_plural((size_t)shown.tokens[i]));
    for (const bq_deployment *each = overview->items; each < overview->items + overview->count;
         each++) {
        bq_html(out, "\n<tr><th>");
        write_label(out, each);
        write_remarks(out, overview, each);
        if (json_array_size(each->modules) == 0) {
            bq_html(out, "<td colspan='%zu' class='misfit'>does not fit this model",
                    2 + shown.count);
            continue;
        }
        write_weights(out, overview, each);
        for (size_t i = 0; i < shown.count; i++)
            write_time(out, overview, each, shown.tokens[i]);
    }
    bq_html(out,
            "</table><p class='note'>Each count of tokens has the time of the model's matmuls. "
            "Shorter bars are better. Green is the best of its column, "
            "or level with it. Under each time is its speed over unquantized weights, and over "
            "the same format with no tuned table.</p>\n");
}

/* ---- Where the time goes ---- */

/* What follows the layer's number. */
static const char *short_name(const char *module)
{
    const char *number = strstr(module, ".*.");
    return number ? number + strlen(".*.") : module;
}

/* `hues` numbers the modules, in the order in which they are first drawn. */
static long long hue_of(json_t *hues, const char *module)
{
    json_int_t next = (json_int_t)json_object_size(hues);
    if (!json_object_get(hues, module))
        bq_need_memory(json_object_set_new(hues, module, json_integer(next)) == 0);
    return bq_column_integer(hues, module) % HUES;
}

static int by_module(const void *a, const void *b)
{
    return -strcmp(bq_column_text(*(const json_t *const *)a, "module"),
                   bq_column_text(*(const json_t *const *)b, "module"));
}

/* In one order for every format, whichever of its modules are tuned. */
static void write_stack(FILE *out, const bq_deployment *deployment, int64_t tokens, double scale_us,
                        json_t *hues)
{
    double total_us = bq_total_at(deployment, tokens, "total_us");
    const json_t **rows = NULL;
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(deployment->modules); i++) {
        const json_t *row = json_array_get(deployment->modules, i);
        if (bq_column_integer(row, "tokens") == tokens && bq_column_real(row, "total_us") > 0 &&
            total_us > 0)
            BQ_APPEND(rows, count, row);
    }
    if (count)
        qsort((void *)rows, count, sizeof *rows, by_module);
    for (size_t i = 0; i < count; i++) {
        char text[BQ_FIGURE_BYTES];
        const char *module = bq_column_text(rows[i], "module");
        double us = bq_column_real(rows[i], "total_us");
        bq_html(out, "<i class='hue%lld' style='width:%.2f%%' title='%s: %s, %.0f%%'>",
                hue_of(hues, module), 100 * us / scale_us, module, bq_time_text(us, text),
                100 * us / total_us);
        if (us / scale_us > 0.1)
            bq_html(out, "%.0f%%", 100 * us / total_us);
        bq_html(out, "</i>");
    }
    free((void *)rows);
}

static void write_stacks(FILE *out, const bq_overview *overview, int64_t tokens, json_t *hues)
{
    bq_html(out, "<figure><figcaption>At %lld token%s</figcaption><div class='stacks'>",
            (long long)tokens, bq_plural((size_t)tokens));
    for (const bq_deployment *each = overview->items; each < overview->items + overview->count;
         each++) {
        if (json_array_size(each->modules) == 0)
            continue;
        bq_html(out, "<span>");
        write_label(out, each);
        bq_html(out, "</span><div>");
        write_stack(out, each, tokens, longest(overview, tokens, "total_us"), hues);
        bq_html(out, "</div>\n");
    }
    bq_html(out, "</div></figure>");
}

static void write_shares(FILE *out, const bq_overview *overview, columns shown)
{
    json_t *hues = bq_obtained(json_object());
    bq_html(out, "<h3>Where the time goes</h3><div class='charts'>");
    write_stacks(out, overview, shown.tokens[0], hues);
    if (shown.count > 1)
        write_stacks(out, overview, shown.tokens[shown.count - 1], hues);
    bq_html(out, "</div><p class='modules'>");
    for (void *at = json_object_iter(hues); at; at = json_object_iter_next(hues, at)) {
        const char *module = json_object_iter_key(at);
        bq_html(out, "<span title='%s'><i class='hue%lld'></i>%s</span>", module,
                hue_of(hues, module), short_name(module));
    }
    bq_html(out, "</p>\n");
    json_decref(hues);
}

/* ---- In full ---- */

static void write_totals(FILE *out, const bq_overview *overview, const bq_deployment *deployment)
{
    static const struct {
        const char *heading, *column;
    } gains[] = { { "over unquantized", "over_baseline" }, { "over no table", "speedup" } };
    bq_html(out, "<tr class='total'><td>all<td><td>");
    for (size_t i = 0; i < overview->token_count; i++)
        bq_html(out, "<td>%s%.1f", bq_is_estimated(deployment, overview->tokens[i]) ? "~" : "",
                bq_total_at(deployment, overview->tokens[i], "total_us"));
    for (size_t gain = 0; gain < BQ_COUNT(gains) && !deployment->baseline; gain++) {
        bq_html(out, "<tr><td>%s<td><td>", gains[gain].heading);
        for (size_t i = 0; i < overview->token_count; i++)
            bq_html(out, "<td>%.2f×",
                    bq_total_at(deployment, overview->tokens[i], gains[gain].column));
    }
}

/* Its rows come count by count, with the same modules at each. */
static void write_modules(FILE *out, const bq_overview *overview, const bq_deployment *deployment)
{
    size_t counts = json_array_size(deployment->totals);
    size_t modules = json_array_size(deployment->modules) / counts;
    bq_html(out, "<tbody><tr><th>");
    write_label(out, deployment);
    bq_html(out, "<th>count<th>format");
    for (size_t i = 0; i < overview->token_count; i++)
        bq_html(out, "<th>%lld", (long long)overview->tokens[i]);
    for (size_t first = 0; first < modules; first++) {
        const json_t *row = json_array_get(deployment->modules, first);
        if (strcmp(bq_column_text(row, "kind"), "lookup") == 0)
            continue;
        bq_html(out, "\n<tr><td>%s<td>%lld<td>%s", bq_column_text(row, "module"),
                bq_column_integer(row, "count"), bq_column_text(row, "module_format"));
        for (size_t i = 0, at = first; i < overview->token_count; i++) {
            row = json_array_get(deployment->modules, at);
            row = bq_column_integer(row, "tokens") == overview->tokens[i] ? row : NULL;
            at += row ? modules : 0;
            bq_html(out, "<td>%s%.1f", bq_column_integer(row, "estimated") ? "~" : "",
                    bq_column_real(row, "total_us"));
        }
    }
    write_totals(out, overview, deployment);
}

void bq_write_overview(FILE *out, const bq_overview *overview)
{
    bq_findings found = bq_findings_of(overview);
    columns shown = columns_of(overview);
    bq_html(
        out,
        "<section class='overview'><h2>%s <small>on %s, %s</small></h2><ul class='tiles facts'>",
        overview->title, bq_column_text(overview->items->row, "device"),
        bq_column_text(overview->items->row, "timing"));
    for (const bq_fact *fact = found.facts; fact < found.facts + found.fact_count; fact++)
        bq_html(out, "<li>%s<b>%s</b><small>%s</small>", fact->heading, fact->winner, fact->detail);
    bq_html(out, "</ul>\n");
    write_choices(out, overview, shown);
    bq_html(out, "<ul class='note'>");
    for (size_t i = 0; i < found.note_count; i++)
        bq_html(out, "<li>%s\n", found.notes[i]);
    bq_html(out, "</ul>");
    write_shares(out, overview, shown);
    bq_html(out, "<details><summary>Every module at every token count, in microseconds</summary>"
                 "<div class='wide ranges'><table>");
    for (size_t i = 0; i < overview->count; i++)
        if (json_array_size(overview->items[i].modules))
            write_modules(out, overview, &overview->items[i]);
    bq_html(out, "</table></div></details></section>\n");
    bq_findings_free(&found);
}
