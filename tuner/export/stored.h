/* One of a database's tables, in the shape that libbq takes. */
#ifndef BQ_TUNER_EXPORT_STORED_H
#define BQ_TUNER_EXPORT_STORED_H

#include <jansson.h>

#include "tuner/export/export.h"

typedef struct bq_stored_table {
    bq_table table; /* points into the other members */
    bq_db_table rows;
    bq_table_entry *entries;
    bq_table_range *ranges;
    bq_table_range **joined; /* further ranges, made with an earlier table's */
    size_t joined_count;
    json_t *fit; /* each family's, as a string */
} bq_stored_table;

/* BQ_ERR_MISS if there is no such table, or nothing in it. Free it whatever the result. */
bq_status bq_stored_table_read(bq_db *db, const bq_db_selection *selection,
                               bq_stored_table *stored);
void bq_stored_table_free(bq_stored_table *stored);

typedef bq_status bq_table_writer(const bq_table *table, FILE *out);

typedef struct bq_table_file {
    const char *path; /* NULL is standard output */
    bq_table_writer *write;
} bq_table_file;

/*
 * Writes one file or two, each by rename, along with what they held and `db` has not bettered. The
 * table can then only be freed.
 */
bq_status bq_table_save(bq_db *db, bq_stored_table *stored, const bq_table_file *files,
                        size_t count);

#endif
