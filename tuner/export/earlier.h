/* The table that a file already holds, and what of it outlives the file's being written again. */
#ifndef BQ_TUNER_EXPORT_EARLIER_H
#define BQ_TUNER_EXPORT_EARLIER_H

#include <jansson.h>

#include "tuner/export/stored.h"

typedef struct bq_earlier {
    char *text; /* NULL if the file is absent, or is no table at all */
    size_t bytes;
    bq_table table; /* all zero if it is damaged, or of a newer version */
    json_t *values; /* which hold its strings */
} bq_earlier;

/* earlier.c. Reads JSON or a header; fails if the file cannot be read. Free it in any case. */
bq_status bq_earlier_read(const char *path, bq_earlier *earlier);
void bq_earlier_free(bq_earlier *earlier);
/* Whether it is for that table's device and timing method. */
bool bq_earlier_fits(const bq_earlier *earlier, const bq_table *table);

/*
 * files.c. Before long work: makes the folder, fails if bq_export_files could not write there, and
 * gives the table that it would find. Free that in any case.
 */
bq_status bq_export_prepare(const char *name, const char *folder, bq_earlier *earlier);

/*
 * keep.c. Adds to `stored` what the database has not bettered of a fitting table, which must
 * outlive it, and counts the entries that this changes. Unless `strict`, a finished search also
 * displaces plans that it never timed.
 */
bq_status bq_keep_earlier(bq_db *db, const bq_table *earlier, bool strict, bq_stored_table *stored,
                          size_t *kept);

#endif
