/*
 * From a database to a dispatch table: as a C header, as JSON, or straight into a context. All
 * three are made from one bq_table, so they cannot disagree, and hold no date or path, so the same
 * database gives the same bytes.
 */
#ifndef BQ_TUNER_EXPORT_EXPORT_H
#define BQ_TUNER_EXPORT_EXPORT_H

#include <stdio.h>

#include "tuner/store/store.h"

/*
 * For `run`: writes FOLDER/NAME_table.h and FOLDER/NAME_table.json, as bq_table_save does. If the
 * database's table is empty it writes neither, and is BQ_ERR_MISS.
 */
bq_status bq_export_files(const bq_db_run *run, const char *name, const char *folder);

/*
 * For `bench --db`: adds the database's table for the context's device. It takes the one measured
 * with `timing`, or else the only one. BQ_ERR_MISS if the database has none for that device.
 */
bq_status bq_export_to_context(const char *db_path, const char *timing, bq_context *context);

/*
 * For a table with at least one entry. The header defines bq_table_NAME, with `_` for each byte
 * that an identifier cannot hold.
 */
bq_status bq_table_write_header(const bq_table *table, FILE *out);
bq_status bq_table_write_json(const bq_table *table, FILE *out);

/* For json_dumps, so that a fit's constants keep the digits that they were stored with. */
#define BQ_TABLE_DIGITS JSON_REAL_PRECISION(12)

/* Under `auto`, "quantized" or "weight-only". Otherwise, or if its plug-in is not loaded, NULL. */
const char *bq_range_form(const bq_table_entry *entry, const bq_table_range *range);

#endif
