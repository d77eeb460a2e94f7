/* Text of any length. */
#ifndef BQ_TUNER_BASE_TEXT_H
#define BQ_TUNER_BASE_TEXT_H

#include <stdio.h>
#include <string.h>

#include "bq_base.h"

/* For free(), and never NULL: as in memory.h, running out of memory ends the program. */
char *bq_text(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* Replaces *text, which may be NULL, by itself and more. */
void bq_text_add(char **text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A stream that cannot fail. Once flushed or closed, its text is in *text, for free(). */
FILE *bq_text_open(char **text, size_t *bytes) __attribute__((returns_nonnull));

/* A file's bytes and then a zero, for free(). NULL, and BQ_ERR_INPUT, if it is unreadable or long.
 */
bq_status bq_text_read(const char *path, size_t most_bytes, char **text, size_t *bytes);

/* The ending of a noun that is counted. */
static inline const char *bq_plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* The length of the byte order mark that starts a text in UTF-8, or 0. */
static inline size_t bq_mark_bytes(const char *text)
{
    return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

#endif
