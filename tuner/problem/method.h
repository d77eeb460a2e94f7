/* How calls are timed. */
#ifndef BQ_TUNER_PROBLEM_METHOD_H
#define BQ_TUNER_PROBLEM_METHOD_H

#include <stdbool.h>

/* Of a sequence: calls that are timed together, in a model's order. */
#define BQ_MAX_CALLS 16

/* All false is the default: a graph, cold weights and no dependent launch. */
typedef struct bq_method {
    bool eager, warm, dependent_launch;
} bq_method;

/* As tables and databases spell it. */
static inline const char *bq_method_name(bq_method method)
{
    static const char *const names[] = {
        "graph,cold",     "eager,cold",     "graph,warm",     "eager,warm",
        "graph,cold,pdl", "eager,cold,pdl", "graph,warm,pdl", "eager,warm,pdl",
    };
    return names[method.eager + 2 * method.warm + 4 * method.dependent_launch];
}

#endif
