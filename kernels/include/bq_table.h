/*
 * A dispatch table: for one device, each problem's plans by token range. `bqtune export` writes
 * these as plain const data. Problems and parameters are JSON text, so that a table outlives the
 * structs and axes of the library that it was tuned with.
 */
#ifndef BQ_TABLE_H
#define BQ_TABLE_H

#include <stddef.h>
#include <stdint.h>

#define BQ_TABLE_VERSION 2 /* the latest; a table needs it only for failures or a fit */
#define BQ_ANY_TOKENS INT64_MAX
#define BQ_FAILED (-1)
#define BQ_FITTED (-2)

/* Runs from one past the previous range's end, or from 1. The last ends at BQ_ANY_TOKENS. */
typedef struct bq_table_range {
    int64_t max_tokens;
    const char *family;
    const char *params; /* {"axis":value,...}, with "dependent_launch":1 where that pays */
} bq_table_range;

/*
 * Below half of min_tuned and above twice max_tuned nothing was measured. There, unless binding is
 * strict, the cost model replaces the table's plan where it expects to be a quarter faster.
 *
 * An entry whose min_tuned and max_tuned are BQ_FAILED is a failure: its one range names a plan
 * that was wrong, crashed, hung or did not compile for that problem. Failures follow the rest.
 *
 * The last entry may have BQ_FITTED there, and is then the fit of the cost models to the device. It
 * has the problem "{}", no layout, and a range for each family, whose `params` are its fit.
 */
typedef struct bq_table_entry {
    const char *problem; /* canonical JSON */
    const char *layout;
    int64_t min_tuned, max_tuned;
    size_t range_count;
    const bq_table_range *ranges;
} bq_table_entry;

/* A table is for a device whose backend, name and units all match. */
typedef struct bq_table {
    int version; /* fixes the members of all three structs */
    const char *name;
    const char *backend;
    const char *device;
    int units;
    const char *timing; /* how it was measured, such as "graph,cold" or "graph,cold,pdl" */
    size_t entry_count;
    const bq_table_entry *entries;
} bq_table;

#endif
