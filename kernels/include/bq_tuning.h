/* Binding one plan, in place of those that tables and the cost model choose. */
#ifndef BQ_TUNING_H
#define BQ_TUNING_H

#include "bq_family.h"

typedef struct bq_plan {
    const bq_family *family;
    bq_params params;
} bq_plan;

/* {"axis":value,...} on one line, in the family's order. An absent axis must have a default. */
BQ_API bq_status bq_plan_to_json(const bq_plan *plan, char params[BQ_JSON_BYTES]);
BQ_API bq_status bq_plan_from_json(const char *family, const char *params, bq_plan *plan);

/* One plan for every token count, and no fallback: a call it declines is BQ_ERR_UNSUPPORTED. */
BQ_API bq_status bq_op_bind_plan(bq_weight *weight, const bq_problem *problem, const bq_plan *plan,
                                 const bq_op_options *options, bq_op **op);

#endif
