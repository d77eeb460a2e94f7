/* Output files, which appear whole or not at all. */
#ifndef BQ_TUNER_BASE_OUTPUT_H
#define BQ_TUNER_BASE_OUTPUT_H

#include <stdio.h>

#include "bq_base.h"

typedef struct bq_output {
    FILE *file;
    char *path, *temporary;
} bq_output;

/*
 * NULL or "-" is standard output. A device or pipe is written directly, and a symbolic link keeps
 * pointing at its file.
 */
bq_status bq_output_open(const char *path, bq_output *output);

/*
 * `status` says how the writing went. If all is well the file is synced and renamed into place;
 * otherwise it is removed, and an older file stays. Returns the first failure.
 */
bq_status bq_output_close(bq_output *output, bq_status status);

/*
 * The unfinished file or folder that this thread is writing, or NULL. Running out of memory removes
 * it. The caller keeps the path.
 */
void bq_set_draft(const char *path);
const char *bq_draft(void);
void bq_remove_draft(void);

/* Whether the file could be written now, for asking before long work. It changes nothing. */
bq_status bq_output_check(const char *path);

bq_status bq_cannot_write(const char *path); /* fails with errno's cause */

/* A whole file at once. */
bq_status bq_output_text(const char *path, const char *text);

/* Makes a folder and any missing parents. */
bq_status bq_output_folder(const char *path);

/* Refuses an output, which may be NULL, that would replace a database. Call it before opening one.
 */
bq_status bq_output_spares_databases(const char *path);

/* Whether both paths exist, and lead to one file. */
bool bq_same_file(const char *a, const char *b);

#endif
