/* A database's rows, printed. */
#ifndef BQ_TUNER_STORE_PRINT_H
#define BQ_TUNER_STORE_PRINT_H

#include "tuner/base/rows.h"
#include "tuner/store/store.h"

/* Prints all the rows that are left. A query that fails before its first row prints nothing. */
bq_status bq_query_print(bq_db_rows *rows, bq_rows_format format, FILE *out);

#endif
