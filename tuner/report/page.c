/* The summary comes first but sums up the problems, so their entries are written to memory. */
#include <stdlib.h>
#include <string.h>

#include "report_files.h"
#include "tuner/base/output.h"
#include "tuner/base/text.h"
#include "tuner/report/parts.h"
#include "tuner/report/report.h"
#include "tuner/store/store.h"

enum { MOST_AXES = 15 };

typedef struct page {
    json_t *problems, *failures, *devices, *runs;
    bq_overviews overviews;
    char *entries;
    bq_report_totals totals;
} page;

static const char *embedded(const char *name)
{
    size_t i = 0;
    while (i + 1 < BQ_COUNT(embedded_names) && strcmp(embedded_names[i], name) != 0)
        i++;
    return embedded_texts[i];
}

/* Problems come sorted by table. */
static bool has_several_tables(const json_t *problems)
{
    const json_t *first = json_array_get(problems, 0);
    const json_t *last = json_array_get(problems, json_array_size(problems) - 1);
    return bq_column_integer(first, "device_id") != bq_column_integer(last, "device_id") ||
           strcmp(bq_column_text(first, "timing"), bq_column_text(last, "timing")) != 0;
}

static bq_status gather(bq_db *db, page *all)
{
    json_t **const answers[] = { [BQ_DB_PROBLEMS] = &all->problems,
                                 [BQ_DB_FAILURES] = &all->failures,
                                 [BQ_DB_DEVICES] = &all->devices,
                                 [BQ_DB_RUNS] = &all->runs };
    bq_status status = BQ_OK;
    for (size_t i = 0; i < BQ_COUNT(answers) && status == BQ_OK; i++)
        status = bq_from_db(bq_db_ask(db, (bq_db_question)i, NULL, answers[i]));
    if (status == BQ_OK)
        status = bq_overviews_read(db, &all->overviews);
    size_t bytes = 0;
    FILE *entries = bq_text_open(&all->entries, &bytes);
    for (size_t i = 0; i < json_array_size(all->problems) && status == BQ_OK; i++)
        status = bq_write_problem(db, json_array_get(all->problems, i),
                                  has_several_tables(all->problems), &all->totals, entries);
    fclose(entries);
    return status;
}

static long long sum_of(const json_t *rows, const char *field)
{
    long long sum = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        sum += bq_column_integer(json_array_get(rows, i), field);
    return sum;
}

static void write_head(FILE *out, const char *name)
{
    bq_html(out,
            "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
            "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
            "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; "
            "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n<title>bqtune %s</title>\n",
            name);
    fprintf(out, "<style>\n%s</style></head>\n", embedded("report/page.css"));
}

static void write_header(FILE *out, const page *all, const char *name)
{
    bq_html(out, "<header><h1><span>bqtune</span> %s</h1><p>", name);
    for (size_t i = 0; i < json_array_size(all->devices); i++) {
        const json_t *device = json_array_get(all->devices, i);
        const char *driver = bq_column_text(device, "driver");
        bq_html(out, "%s%s%s%s", i ? "; " : "", bq_column_text(device, "device"),
                *driver ? ", driver " : "", driver);
    }
    bq_html(
        out,
        "</p><nav><a href='#problems'>Problems</a><a href='#axes'>Axes</a>"
        "<a href='#failures'>Failures</a><a href='#environment'>Environment</a></nav></header>\n");
}

static void write_summary(FILE *out, const page *all)
{
    long long failures = sum_of(all->runs, "failures");
    bq_html(out,
            "<ul class='tiles'><li><b>%zu</b>problem%s<li><b>%.2f×</b>the untuned speed"
            "<li><b>%.0f%%</b>of the roofline<li><b>%lld</b>timings<li><b>%lld</b>failure%s"
            "</ul>\n",
            all->totals.problems, bq_plural(all->totals.problems),
            bq_mean_value(all->totals.speedup), 100 * bq_mean_value(all->totals.roofline),
            sum_of(all->runs, "measurements"), failures, bq_plural(failures));
}

static void write_problems(FILE *out, const page *all)
{
    if (all->totals.problems == 0) {
        bq_html(out, "<p class='note'>Nothing has been tuned yet.</p>");
        return;
    }
    bq_html(out,
            "<p class='legend'><span class='inline'>inline</span><span class='dequant'>dequant"
            "</span><span class='native'>native</span><span class='default'>untuned</span></p>"
            "<p class='note'>Shading is the strategy that the table dispatches. A dashed line is a "
            "threshold between strategies, after the count above it; a notch on the axis is one "
            "between plans. "
            "Summary figures are geometric means over the tuned token counts.</p>\n"
            "<div id='controls' hidden><input id='find' type='search' aria-label='Find' "
            "placeholder='Find: nvfp4 k=4096'><select id='order' aria-label='Order'>"
            "<option value=''>By format and shape<option value='-speedup'>Most gained first"
            "<option value='+roofline'>Furthest from the roofline<option value='-size'>Largest "
            "first</select><output id='count'></output></div>\n"
            "<div class='columns'><span>problem</span><span>strategy by tokens</span>"
            "<span>speedup</span><span>roofline</span></div>\n");
    fprintf(out, "<div id='list'>\n%s</div><button id='more' hidden>Show all</button>\n",
            all->entries);
}

static void write_page(FILE *out, page *all)
{
    const char *name = bq_column_text(json_array_get(all->runs, 0), "name");
    write_head(out, name);
    bq_html(out, "<body>");
    write_header(out, all, name);
    bq_html(out, "<main>");
    for (size_t i = 0; i < all->overviews.count; i++)
        bq_write_overview(out, &all->overviews.items[i]);
    bq_html(out, "<h2 id='problems'>Problems</h2>\n");
    write_summary(out, all);
    write_problems(out, all);
    bq_html(out,
            "<h2 id='axes'>Which axes mattered</h2><p class='note'>The best time found with "
            "an axis at its worst value, over the best at any value, across all the counts that "
            "its family won. The search spends little on poor values, so this errs high.</p>\n");
    bq_axis_effects_write(&all->totals.axes, MOST_AXES, out);
    bq_html(out, "<h2 id='failures'>Failures</h2>\n");
    bq_write_failures(out, all->failures);
    bq_html(out, "<h2 id='environment'>Environment</h2>\n");
    bq_write_environment(out, all->devices, all->runs);
    fprintf(out, "</main><script>\n%s</script></body></html>\n", embedded("report/page.js"));
}

bq_status bq_report_save(bq_db *db, const char *path)
{
    page all = { 0 };
    bq_output output;
    bq_status status = bq_output_open(path, &output);
    if (status == BQ_OK)
        status = gather(db, &all);
    if (status == BQ_OK)
        write_page(output.file, &all);
    bq_axis_effects_free(&all.totals.axes);
    json_t *answers[] = { all.problems, all.failures, all.devices, all.runs };
    for (size_t i = 0; i < BQ_COUNT(answers); i++)
        json_decref(answers[i]);
    bq_overviews_free(&all.overviews);
    free(all.entries);
    return bq_output_close(&output, status);
}
