/*
 * Printing rows. CSV and JSON keep fifteen digits of a number; a table, which is for reading, keeps
 * about four and shows control characters as spaces.
 */
#include "tuner/base/rows.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"

enum { HELD_ROWS = 1000, NUMBER_BYTES = 40 };

typedef struct column {
    char *name;
    size_t width;
    bool numeric;
} column;

struct bq_rows {
    FILE *file;
    bq_rows_format format;
    size_t count, row_count;
    /* A table's cells that are not printed yet, each ended by a zero, the names first. */
    FILE *held;
    char *held_text;
    size_t held_bytes;
    bool flushed;
    column columns[];
};

bq_status bq_rows_format_parse(const char *text, bq_rows_format *format)
{
    static const char *const names[] = { "table", "csv", "json" };
    int index = BQ_ROWS_TABLE;
    bq_status status = bq_cli_choice("--format", text, names, BQ_COUNT(names), &index);
    *format = (bq_rows_format)index;
    return status;
}

/* NULL for a null. */
static const char *cell_text(const bq_cell *cell, bq_rows_format format, char number[NUMBER_BYTES])
{
    if (cell->type == BQ_CELL_TEXT)
        return cell->text;
    if (cell->type == BQ_CELL_INTEGER) {
        snprintf(number, NUMBER_BYTES, "%" PRId64, cell->integer);
        return number;
    }
    if (cell->type == BQ_CELL_NULL || isnan(cell->real) ||
        (isinf(cell->real) && format == BQ_ROWS_JSON))
        return NULL;
    double size = fabs(cell->real);
    if (format != BQ_ROWS_TABLE)
        snprintf(number, NUMBER_BYTES, "%.15g", cell->real);
    else
        snprintf(number, NUMBER_BYTES, size >= 1 && size < 1e12 ? "%.2f" : "%.3g", cell->real);
    return number;
}

/* A spreadsheet would run text that starts like a formula, unless an apostrophe comes first. */
static void put_csv(FILE *file, const char *text, bool is_text, bool last)
{
    bool formula = text && is_text && strspn(text, "=+-@\t\r") > 0;
    if (text && (formula || !*text || strpbrk(text, ",\"\r\n"))) {
        fputs(formula ? "\"'" : "\"", file);
        for (; *text; text++) {
            if (*text == '"')
                fputc('"', file);
            fputc(*text, file);
        }
        fputc('"', file);
    } else if (text) {
        fputs(text, file);
    }
    fputc(last ? '\n' : ',', file);
}

static bq_status put_json_string(FILE *file, const char *text)
{
    if (!text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_,.")]) /* most, and much quicker */
        return fprintf(file, "\"%s\"", text) < 0 ? bq_cli_flush(file, "the results") : BQ_OK;
    json_t *string = json_string(text);
    if (!string)
        return bq_fail(BQ_ERR_INPUT, "JSON cannot hold \"%.80s\", which is not UTF-8", text);
    json_dumpf(string, file, JSON_ENCODE_ANY);
    json_decref(string);
    return BQ_OK;
}

static bq_status put_json(bq_rows *rows, size_t index, const char *text, bool string)
{
    const char *opening = rows->row_count ? ",\n{" : "\n{";
    fputs(index ? ", " : opening, rows->file);
    bq_status status = put_json_string(rows->file, rows->columns[index].name);
    fputs(": ", rows->file);
    if (status == BQ_OK && text && string)
        status = put_json_string(rows->file, text);
    else
        fputs(text ? text : "null", rows->file);
    if (index + 1 == rows->count)
        fputc('}', rows->file);
    return status;
}

static size_t characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += ((unsigned char)*text & 0xC0) != 0x80;
    return count;
}

static void hold(bq_rows *rows, size_t index, const char *text)
{
    if (characters(text) > rows->columns[index].width)
        rows->columns[index].width = characters(text);
    for (; *text; text++)
        fputc((unsigned char)*text < ' ' ? ' ' : *text, rows->held);
    fputc(0, rows->held);
}

static void print_held(bq_rows *rows)
{
    fflush(rows->held);
    int gap = 0; /* spaces are put off until something follows them */
    const char *text = rows->held_text;
    for (size_t i = 0; text < rows->held_text + rows->held_bytes; text += strlen(text) + 1) {
        const column *at = &rows->columns[i];
        int padding = (int)(at->width - characters(text));
        gap += at->numeric ? padding : 0;
        if (*text) {
            fprintf(rows->file, "%*s%s", gap, "", text);
            gap = 0;
        }
        gap += at->numeric ? 2 : padding + 2;
        if (++i == rows->count) {
            fputc('\n', rows->file);
            i = 0;
            gap = 0;
        }
    }
    rewind(rows->held);
}

static void release(bq_rows *rows)
{
    fclose(rows->held);
    free(rows->held_text);
    for (size_t i = 0; i < rows->count; i++)
        free(rows->columns[i].name);
    free(rows);
}

bq_rows *bq_rows_begin(FILE *file, bq_rows_format format, const char *const *columns, size_t count)
{
    bq_rows *made = bq_zeroed(1, sizeof *made + count * sizeof(column));
    *made = (bq_rows){ .file = file, .format = format, .count = count };
    made->held = bq_text_open(&made->held_text, &made->held_bytes);
    for (size_t i = 0; i < count; i++)
        made->columns[i].name = bq_text("%s", columns[i]);
    for (size_t i = 0; i < count; i++)
        if (format == BQ_ROWS_TABLE)
            hold(made, i, columns[i]);
        else if (format == BQ_ROWS_CSV)
            put_csv(file, columns[i], true, i + 1 == count);
    if (format == BQ_ROWS_JSON)
        fputc('[', file);
    return made;
}

bq_status bq_rows_add(bq_rows *rows, const bq_cell *cells)
{
    bq_status status = BQ_OK;
    for (size_t i = 0; status == BQ_OK && i < rows->count; i++) {
        char number[NUMBER_BYTES];
        const char *text = cell_text(&cells[i], rows->format, number);
        if (text == number && !rows->flushed)
            rows->columns[i].numeric = true;
        if (rows->format == BQ_ROWS_TABLE)
            hold(rows, i, text ? text : "");
        else if (rows->format == BQ_ROWS_CSV)
            put_csv(rows->file, text, text != number, i + 1 == rows->count);
        else
            status = put_json(rows, i, text, text != number);
    }
    rows->row_count++;
    return status == BQ_OK && rows->row_count % HELD_ROWS == 0 ? bq_rows_flush(rows) : status;
}

bq_status bq_rows_flush(bq_rows *rows)
{
    rows->flushed = true;
    print_held(rows);
    return bq_cli_flush(rows->file, "the results");
}

bq_status bq_rows_end(bq_rows *rows, bq_status status)
{
    if (rows->format == BQ_ROWS_JSON)
        fputs(rows->row_count ? "\n]\n" : "]\n", rows->file);
    bq_status flushed = bq_rows_flush(rows);
    release(rows);
    return status == BQ_OK ? flushed : status;
}
