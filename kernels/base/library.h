/* A vendor's libraries are opened when first needed, so that one binary starts on any machine. */
#ifndef BQ_BASE_LIBRARY_H
#define BQ_BASE_LIBRARY_H

#include <limits.h>

#include "base/base.h"

/* For a list of functions: a struct of pointers to them, and their names in the same order. */
#define BQ_FUNCTION_MEMBER(name) __typeof__(name) *(name);
#define BQ_FUNCTION_NAME(name) #name,

/*
 * Fills `functions`, a struct of pointers, from a library. An empty folder stands for the loader's
 * path, and `names` ends with NULL. If some functions are missing, the others are still filled in.
 * A failure leaves its reason.
 */
bool bq_open_library(const char *folder, const char *file, const char *const *names,
                     void *functions, char reason[BQ_REASON_BYTES]);
bool bq_library_is_loaded(const char *file);
void bq_library_folder(const void *function, char folder[PATH_MAX]);

#endif
