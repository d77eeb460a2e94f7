/* A study's table, with the plans that were picked in a sequence laid over it. */
#ifndef BQ_TUNER_RUN_PICKS_H
#define BQ_TUNER_RUN_PICKS_H

#include "tuner/run/study.h"

/* Sequences are raced up to here. Larger calls are too long for their neighbours to matter. */
#define BQ_MOST_SEQUENCE_TOKENS 128

/* The table that is stored. The caller frees `items`. */
bq_ranges bq_table_with_picks(const bq_study *study);

/* Its plan's parameters, which for a pick also say how it is launched. */
bq_status bq_range_to_json(const bq_study *study, const bq_range *range,
                           char params[BQ_JSON_BYTES]);

/* Of a table that has ranges. */
bq_way bq_way_at(const bq_ranges *table, size_t point);

/* Whether a plan may take a point from the study's own table. `table` is as above. */
bool bq_may_pick(const bq_study *study, const bq_ranges *table, size_t point,
                 const bq_run_candidate *candidate);

#endif
