/*
 * libmirror.so: a simulated H100, the device "mirror", for judging the tuner with no GPU.
 *
 * Its families are the CUDA ones, with their real axes, proposals, kernels and cost models. A
 * problem stands for one MIRROR_SCALE times as large each way, and nothing is computed. A plan's
 * true time is its estimate under the models' own constants, whatever BQ_CONSTANTS says. That is
 * then off by several percent for each family, axis value and kernel, in ways that no constant
 * explains.
 *
 * With BQ_MIRROR_LIVE set, calls, loads and compiles take real time, so that budgets mean what they
 * would on the card.
 */
#ifndef BQ_TESTS_RUN_MIRROR_H
#define BQ_TESTS_RUN_MIRROR_H

#include "bq_plans.h"

enum { MIRROR_SCALE = 64 };

extern const bq_driver mirror_driver;
extern const bq_plugin bq_plugin_entry;

double mirror_true_us(const bq_problem *problem, const bq_plan *plan, int64_t tokens);

/* Adds a call to the stream, or to the graph being captured. */
void mirror_launch(double time_us, int64_t tokens);

/* How much slower a table's plans are than the best proposals, as fractions, and at which count. */
typedef struct mirror_regret {
    double mean, worst;
    int64_t worst_tokens;
} mirror_regret;

/* Over 30 counts from 3 to 8191, none a power of two. With a NULL table: the untuned plans. */
bq_status mirror_score(const char *table, const bq_problem *problem, mirror_regret *regret);

/* The true times of the plans that libbq binds with a table, which may be NULL. */
bq_status mirror_times(const char *table, const bq_problem *problem, const int64_t *tokens,
                       size_t count, double *times_us);
/* The true times of the best proposals. */
bq_status mirror_sweep(const bq_problem *problem, const int64_t *tokens, size_t count,
                       double *times_us);

#endif
