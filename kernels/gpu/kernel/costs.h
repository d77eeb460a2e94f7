/*
 * Declaring the constants of a file's estimates. A list gives each one's name and value:
 *
 *     #define CONSTANTS(X) X(launch, 3300) X(store, 3.9)
 *     BQ_COST_MODEL(bq_mine_costs, "mine", CONSTANTS);
 *
 * The file then has the type `fitted`, which is a struct of them as bq_constants_of returns it.
 */
#ifndef BQ_GPU_COSTS_H
#define BQ_GPU_COSTS_H

#include "bq_family.h"

#define BQ_COST_MEMBER(name, value) double name;
#define BQ_COST_NAME(name, value) #name,
#define BQ_COST_VALUE(name, value) value,

#define BQ_COST_MODEL_OF(type, symbol, label, list)                                                \
    const bq_cost_model symbol = { label, (const char *const[]){ list(BQ_COST_NAME) },             \
                                   (const double[]){ list(BQ_COST_VALUE) },                        \
                                   sizeof(type) / sizeof(double) }

#define BQ_COST_MODEL(symbol, label, list)                                                         \
    typedef struct {                                                                               \
        list(BQ_COST_MEMBER)                                                                       \
    } fitted;                                                                                      \
    BQ_COST_MODEL_OF(fitted, symbol, label, list)

#endif
