/* Jansson reports an allocation that failed as a mistake in the text. errno tells the two apart. */
#ifndef BQ_BASE_JSON_H
#define BQ_BASE_JSON_H

#include <errno.h>
#include <jansson.h>

#include "base/base.h"

/* Fails only for lack of memory. Text that is not JSON gives NULL, and fills in `error`. */
static inline bq_status bq_json_parse(const char *text, size_t length, size_t flags, json_t **value,
                                      json_error_t *error)
{
    errno = 0;
    *value = json_loadb(text, length, flags, error);
    return !*value && errno == ENOMEM ? bq_no_memory() : BQ_OK;
}

#endif
