/*
 * Results as an aligned table, as CSV or as a JSON array of objects. Rows stream: a table holds
 * back only its first thousand, to size its columns.
 */
#ifndef BQ_TUNER_BASE_ROWS_H
#define BQ_TUNER_BASE_ROWS_H

#include <stdio.h>

#include "bq_base.h"

typedef enum bq_rows_format { BQ_ROWS_TABLE, BQ_ROWS_CSV, BQ_ROWS_JSON } bq_rows_format;

#define BQ_FORMAT_OPTION(text)                                                                     \
    {                                                                                              \
        "format", 0, "table (the default), csv or json", "FORMAT", .value = &(text)                \
    }

/* Reads the argument of --format. NULL is a table. */
bq_status bq_rows_format_parse(const char *text, bq_rows_format *format);

typedef enum bq_cell_type {
    BQ_CELL_NULL,
    BQ_CELL_INTEGER,
    BQ_CELL_REAL, /* NaN counts as null; so does an infinity in JSON */
    BQ_CELL_TEXT, /* a NULL text counts as null */
} bq_cell_type;

typedef struct bq_cell {
    bq_cell_type type;
    int64_t integer;
    double real;
    const char *text;
} bq_cell;

#define BQ_INTEGER(value) ((bq_cell){ .type = BQ_CELL_INTEGER, .integer = (int64_t)(value) })
#define BQ_REAL(value) ((bq_cell){ .type = BQ_CELL_REAL, .real = (value) })
#define BQ_TEXT(value) ((bq_cell){ .type = BQ_CELL_TEXT, .text = (value) })

typedef struct bq_rows bq_rows;

/* Copies the names. */
bq_rows *bq_rows_begin(FILE *file, bq_rows_format format, const char *const *columns, size_t count);
/* One cell for each column. */
bq_status bq_rows_add(bq_rows *rows, const bq_cell *cells);
/* Shows the rows so far. A table's columns then only widen when a cell needs it. */
bq_status bq_rows_flush(bq_rows *rows);
/* Finishes the output and frees `rows`. The file stays open. Returns the first failure. */
bq_status bq_rows_end(bq_rows *rows, bq_status status);

#endif
