/*
 * A recorded search space: a CSV file with a column for each parameter and one named time_ms.
 */
#ifndef BQ_TUNER_REPLAY_SPACE_H
#define BQ_TUNER_REPLAY_SPACE_H

#include "bq_base.h"
#include "search/settings.h"

typedef struct bq_space {
    size_t count, axis_count;
    bq_search_candidate *candidates;
    int32_t *values;  /* that the candidates point to */
    double *times_ms; /* INFINITY where the configuration failed */
    double optimum_ms;
} bq_space;

/* A space that loads has a row that succeeded. Free it even if loading fails. */
bq_status bq_space_load(const char *path, bq_space *space);
void bq_space_free(bq_space *space);

typedef struct bq_replay {
    const bq_search_settings *settings;
    bq_search_kind kind;
    uint64_t seed;
    size_t evaluations; /* at most the space's count */
} bq_replay;

/*
 * Runs one search, which learns a row's time only by spending an evaluation on it. scores[i] gets
 * optimum time / best time found in i + 1 evaluations, or 0 if they all failed.
 */
void bq_space_replay(const bq_space *space, const bq_replay *replay, double *scores);

#endif
