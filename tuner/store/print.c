#include <stdlib.h>

#include "tuner/base/memory.h"
#include "tuner/store/print.h"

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
    const bq_db_value *values = NULL;
    BQ_TRY(bq_from_db(bq_db_rows_next(rows, &values)));
    size_t width = bq_db_rows_width(rows);
    const char **names = BQ_NEW(const char *, width);
    for (size_t i = 0; i < width; i++)
        names[i] = bq_db_rows_name(rows, i);
    bq_rows *printer = bq_rows_begin(out, format, names, width);
    free((void *)names);

    bq_cell *cells = BQ_NEW(bq_cell, width);
    bq_status status = BQ_OK;
    while (status == BQ_OK && values) {
        for (size_t i = 0; i < width; i++)
            cells[i] = cell_of(&values[i]);
        status = bq_rows_add(printer, cells);
        if (status == BQ_OK)
            status = bq_from_db(bq_db_rows_next(rows, &values));
    }
    free(cells);
    return bq_rows_end(printer, status);
}
