#include <stdlib.h>

#include "tuner/store/print.h"

static bq_status begin_printing(const bq_db_rows *rows, bq_rows_format format, FILE *out,
                                bq_rows **printer)
{
    size_t width = bq_db_rows_width(rows);
    const char **names = calloc(width, sizeof *names);
    if (!names)
        return bq_fail(BQ_ERR_MEMORY, "out of memory");
    for (size_t i = 0; i < width; i++)
        names[i] = bq_db_rows_name(rows, i);
    bq_status status = bq_rows_begin(out, format, names, width, printer);
    free(names);
    return status;
}

static bq_cell cell_of(const bq_db_value *value)
{
    static const bq_cell_type types[] = {
        [BQ_DB_NULL] = BQ_CELL_NULL,
        [BQ_DB_INTEGER] = BQ_CELL_INTEGER,
        [BQ_DB_REAL] = BQ_CELL_REAL,
        [BQ_DB_TEXT] = BQ_CELL_TEXT,
    };
    return (bq_cell){ types[value->type], value->integer, value->real, value->text };
}

bq_status bq_query_print(bq_db_rows *rows, bq_rows_format format, FILE *out)
{
    size_t width = bq_db_rows_width(rows);
    bq_cell *cells = calloc(width, sizeof *cells);
    if (!cells)
        return bq_fail(BQ_ERR_MEMORY, "out of memory");
    const bq_db_value *values = NULL;
    bq_rows *printer = NULL;
    bq_status status = bq_from_db(bq_db_rows_next(rows, &values));
    if (status == BQ_OK)
        status = begin_printing(rows, format, out, &printer);
    while (status == BQ_OK && values) {
        for (size_t i = 0; i < width; i++)
            cells[i] = cell_of(&values[i]);
        status = bq_rows_add(printer, cells);
        if (status == BQ_OK)
            status = bq_from_db(bq_db_rows_next(rows, &values));
    }
    free(cells);
    bq_status ended = bq_rows_end(printer);
    return status == BQ_OK ? ended : status;
}
