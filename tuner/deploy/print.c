/* An overview as text. The facts come last, so that they are on the screen when a run ends. */
#include <math.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/deploy/overview.h"

enum { LINE_COLUMNS = 100 };

static void print_figure(FILE *out, int width, const char *conversion, double value, bool estimated)
{
    char text[BQ_FIGURE_BYTES] = "-";
    if (isfinite(value))
        (void)snprintf(text, sizeof text, conversion, estimated ? "~" : "", value);
    fprintf(out, " %*s", width, text);
}

static void print_times(FILE *out, const bq_overview *overview, int width)
{
    fprintf(out, "%8s  %-*s %12s   over %-4s %14s\n", "tokens", width, "format", "total_us",
            bq_baseline_name(overview), "over no table");
    for (const int64_t *tokens = overview->tokens;
         tokens < overview->tokens + overview->token_count; tokens++) {
        for (const bq_deployment *each = overview->items; each < overview->items + overview->count;
             each++) {
            if (json_array_size(each->modules) == 0)
                continue;
            bool estimated = bq_is_estimated(each, *tokens);
            fprintf(out, "%8lld  %-*s", (long long)*tokens, width, each->label);
            print_figure(out, 12, "%s%.1f", bq_total_at(each, *tokens, "total_us"), estimated);
            if (!each->baseline) {
                print_figure(out, 11, "%s%.2fx", bq_total_at(each, *tokens, "over_baseline"),
                             estimated || bq_is_estimated(overview->items, *tokens));
                print_figure(out, 14, "%s%.2fx", bq_total_at(each, *tokens, "speedup"), estimated);
            }
            fputc('\n', out);
        }
    }
}

static void print_weights(FILE *out, const bq_overview *overview, int width)
{
    fprintf(out, "\n%8s  %-*s %12s %14s\n", "", width, "format", "memory", "weight error");
    for (const bq_deployment *each = overview->items; each < overview->items + overview->count;
         each++) {
        char bytes[BQ_FIGURE_BYTES];
        fprintf(out, "%8s  %-*s %12s", "", width, each->label,
                bq_bytes_text(bq_column_real(each->row, "weight_bytes"), bytes));
        if (!each->baseline)
            print_figure(out, 14, "%s%.1f%%", 100 * bq_column_real(each->row, "weight_error"),
                         false);
        fprintf(out, "%s\n", bq_fits_in_part(overview, each) ? "  " BQ_IN_PART : "");
    }
}

static void print_wrapped(FILE *out, const char *text)
{
    int column = fprintf(out, "-");
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column > 1 && column + 1 + length > LINE_COLUMNS)
            column = fprintf(out, "\n ") - 1;
        column += fprintf(out, " %.*s", length, text);
        text += length + (text[length] != '\0');
    }
    fputc('\n', out);
}

static void print_overview(FILE *out, const bq_overview *overview)
{
    int width = 0;
    for (size_t i = 0; i < overview->count; i++)
        width = (int)bq_max(width, (int64_t)strlen(overview->items[i].label));
    fprintf(out, "%s: the time of its matmuls\n", overview->title);
    print_times(out, overview, width);
    print_weights(out, overview, width);
    bq_findings found = bq_findings_of(overview);
    fputc('\n', out);
    for (size_t i = 0; i < found.note_count; i++)
        print_wrapped(out, found.notes[i]);
    for (const bq_fact *fact = found.facts; fact < found.facts + found.fact_count; fact++)
        fprintf(out, "%s%s: %s (%s)\n", fact == found.facts ? "\n" : "", fact->heading,
                fact->winner, fact->detail);
    if (found.bettered)
        fputs(found.bettered, out);
    fputc('\n', out);
    bq_findings_free(&found);
}

void bq_overviews_print(const bq_overviews *overviews, int64_t run_id, FILE *out)
{
    for (const bq_overview *overview = overviews->items;
         overview < overviews->items + overviews->count; overview++) {
        bool ours = false;
        for (size_t i = 0; i < overview->count; i++)
            ours |= bq_column_integer(overview->items[i].row, "run_id") == run_id;
        if (ours)
            print_overview(out, overview);
    }
}
