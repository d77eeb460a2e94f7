/* What went wrong, and what the results were measured on. Long lists are cut, and say so. */
#include "tuner/base/text.h"
#include "tuner/problem/label.h"
#include "tuner/report/parts.h"

enum { MOST_FAILURES = 50, MOST_RUNS = 20 };

static void write_remainder(FILE *out, const json_t *rows, size_t shown, const char *view)
{
    if (json_array_size(rows) > shown)
        bq_html(out, "<p class='note'>%zu more are in the database's <code>%s</code> view.</p>\n",
                json_array_size(rows) - shown, view);
}

static void write_failure(FILE *out, const json_t *failure)
{
    bq_html(out, "<li><mark>%s</mark> <b>%s</b> on %s, %lld time%s%s<pre>%s</pre>",
            bq_column_text(failure, "status"), bq_column_text(failure, "family"),
            bq_column_text(failure, "device"), bq_column_integer(failure, "count"),
            bq_plural(bq_column_integer(failure, "count")),
            bq_column_integer(failure, "stale") ? " (stale)" : "",
            bq_column_text(failure, "message"));
    char label[BQ_LABEL_BYTES];
    bq_html(out, "<small>For example at %s, %lld tokens, with <code>%s</code></small>\n",
            bq_stored_label(bq_column_text(failure, "problem"), label),
            bq_column_integer(failure, "tokens"), bq_column_text(failure, "params"));
}

void bq_write_failures(FILE *out, const json_t *failures)
{
    if (json_array_size(failures) == 0)
        bq_html(out, "<p class='note'>No plan was wrong, crashed, hung or failed to compile.</p>");
    bq_html(out, "<ul class='failures'>");
    for (size_t i = 0; i < json_array_size(failures) && i < MOST_FAILURES; i++)
        write_failure(out, json_array_get(failures, i));
    bq_html(out, "</ul>");
    write_remainder(out, failures, MOST_FAILURES, "failures");
}

static void write_device(FILE *out, const json_t *device)
{
    bq_html(out, "<tr><td>%s<td>%s<td>%lld<td>%.1f<td>%.0f<td>%.4g<td>%s<td>%s\n",
            bq_column_text(device, "device"), bq_column_text(device, "target"),
            bq_column_integer(device, "units"), bq_column_real(device, "memory_bytes") / 1e9,
            bq_column_real(device, "peak_gbps"), bq_column_real(device, "peak_tflops"),
            bq_column_text(device, "driver"), bq_column_text(device, "compiler"));
}

static void write_run(FILE *out, const json_t *run)
{
    static const char *const facts[] = { "device",      "driver",   "compiler", "timing", "version",
                                         "environment", "finished", "families", "message" };
    const char *outcome = bq_column_text(run, "outcome");
    char started[20];
    snprintf(started, sizeof started, "%s", bq_column_text(run, "started"));
    bq_html(out, "<details class='run'><summary><b>%s</b> %sZ, %s, %lld measurements</summary><dl>",
            bq_column_text(run, "name"), started, *outcome ? outcome : "unfinished",
            bq_column_integer(run, "measurements"));
    for (size_t i = 0; i < BQ_COUNT(facts); i++)
        if (*bq_column_text(run, facts[i]))
            bq_html(out, "<dt>%s<dd>%s", facts[i], bq_column_text(run, facts[i]));
    if (bq_column_real(run, "max_clock_mhz") > 0)
        bq_html(out, "<dt>clock<dd>%.0f to %.0f MHz, up to %.0f °C; %lld measurements throttled",
                bq_column_real(run, "min_clock_mhz"), bq_column_real(run, "max_clock_mhz"),
                bq_column_real(run, "max_celsius"), bq_column_integer(run, "throttled"));
    bq_html(out, "</dl><pre>%s</pre></details>\n", bq_column_text(run, "config"));
}

void bq_write_environment(FILE *out, const json_t *devices, const json_t *runs)
{
    bq_html(out, "<div class='wide'><table><tr><th>device<th>target<th>units<th>GB<th>peak GB/s"
                 "<th>peak TFLOP/s<th>driver<th>compiler");
    for (size_t i = 0; i < json_array_size(devices); i++)
        write_device(out, json_array_get(devices, i));
    bq_html(out, "</table></div><h3>Runs</h3>");
    for (size_t i = 0; i < json_array_size(runs) && i < MOST_RUNS; i++)
        write_run(out, json_array_get(runs, i));
    write_remainder(out, runs, MOST_RUNS, "runs");
}
