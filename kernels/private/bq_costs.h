/* The cost models' constants as one array, for the tuner to fit; and a fit, as tables hold it. */
#ifndef BQ_COSTS_H
#define BQ_COSTS_H

#include "bq_family.h"
#include "bq_table.h"

enum { BQ_MOST_COST_MODELS = 64, BQ_MOST_CONSTANTS = 512, BQ_MOST_FITTED_FAMILIES = 64 };
enum { BQ_CONSTANT_NAME_BYTES = 128 };

/* No constant is further than this factor from its model's own value, so estimates stay finite. */
#define BQ_CONSTANT_REACH 100.0

/* A model that came later, or found no room, keeps its own values. */
struct bq_constants {
    size_t model_count, count;
    const bq_cost_model *models[BQ_MOST_COST_MODELS];
    size_t starts[BQ_MOST_COST_MODELS]; /* of each model's values */
    double values[BQ_MOST_CONSTANTS];
};

/* Those shipped for the context's target, or in their place those of BQ_CONSTANTS. */
BQ_API const bq_constants *bq_context_constants(const bq_context *context);

/* Writes a name such as "wgmma.launch", and returns the model's own value. */
BQ_API double bq_constant_describe(const bq_constants *constants, size_t index,
                                   char name[BQ_CONSTANT_NAME_BYTES]);

typedef struct bq_family_fit {
    const bq_family *family;
    int64_t min_tokens, max_tokens; /* where it holds */
    double doubt;                   /* the fraction by which its estimates may be too low */
} bq_family_fit;

typedef struct bq_cost_fit {
    bq_constants constants;
    int64_t timings; /* that it rests on */
    size_t count;
    bq_family_fit families[BQ_MOST_FITTED_FAMILIES];
} bq_cost_fit;

/*
 * From a table's BQ_FITTED entry. It leaves out the families that are unknown, or whose code or
 * constants have changed since. Constants that no family gives are as in `shipped`.
 */
BQ_API bq_status bq_cost_fit_read(const bq_table_entry *entry, const bq_constants *shipped,
                                  bq_cost_fit *fit);

#endif
