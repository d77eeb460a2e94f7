/* The usual spellings of a word, in configs and on the command line. */
#ifndef BQ_TUNER_BASE_WORDS_H
#define BQ_TUNER_BASE_WORDS_H

#include <stdbool.h>

/* But for letter case, spaces, dashes and underscores. */
bool bq_same_word(const char *a, const char *b);

/* The same word as `name`, or as one of its synonyms. */
bool bq_word_means(const char *text, const char *name);

#endif
