/*
 * What a tuner needs from libbq: the registry, the plans that a problem has, and binding one of
 * them. A bound plan is then run by bq_op_run, like any other operation.
 */
#ifndef BQ_TUNING_H
#define BQ_TUNING_H

#include "bq_family.h"

/* The registry, in a fixed order; NULL past the end, or for an unknown name. */
BQ_API const bq_driver *bq_driver_at(size_t index);
BQ_API const bq_layout *bq_layout_at(size_t index);
BQ_API const bq_family *bq_family_at(size_t index);
BQ_API const bq_layout *bq_layout_find(const char *name);
BQ_API const bq_family *bq_family_find(const char *name);

BQ_API bool bq_problem_equal(const bq_problem *a, const bq_problem *b);

/* Whether a family, or any of a back end's, is offered problems of this one's kind. */
BQ_API bool bq_family_runs(const bq_family *family, const bq_problem *problem);
BQ_API bool bq_backend_runs(const char *backend, const bq_problem *problem);

/*
 * Typical caps of a target such as "sm_100", and a context that can only compile for some caps. An
 * unknown target is BQ_ERR_INPUT, or BQ_ERR_NO_DEVICE where libbq lacks its back end.
 */
BQ_API bq_status bq_caps_of_target(const char *target, bq_caps *caps);
BQ_API bq_status bq_context_create_offline(const bq_caps *caps, bq_context **context);

/* Keeps the cost model from choosing a family in this context, except as the last resort. */
BQ_API bq_status bq_context_exclude_family(bq_context *context, const bq_family *family);

/* The layout that a problem's weights get when no table and no caller names one. */
BQ_API const bq_layout *bq_layout_for(const bq_caps *caps, const bq_problem *problem);
/* The same for any problem whose activations are not quantized. */
BQ_API const bq_layout *bq_usual_layout(const bq_context *context);

typedef struct bq_plan {
    const bq_family *family;
    bq_params params;
} bq_plan;

/* {"axis":value,...} on one line, in the family's order. An absent axis must have a default. */
BQ_API bq_status bq_plan_to_json(const bq_plan *plan, char params[BQ_JSON_BYTES]);
BQ_API bq_status bq_plan_from_json(const char *family, const char *params, bq_plan *plan);

/* NULL if the plan can run: its back end, layout and axis values, and then its family's why_not. */
BQ_API const char *bq_plan_why_not(const bq_site *site, const bq_plan *plan);

typedef struct bq_candidate {
    bq_plan plan;
    double estimate_us;
} bq_candidate;

/* A family's distinct legal proposals, lowest estimate first, in an array for free(). */
BQ_API bq_status bq_plan_candidates(const bq_site *site, const bq_family *family, int64_t tokens,
                                    bq_candidate **candidates, size_t *count);

/* The plan that an operation with no table uses at this token count. */
BQ_API bq_status bq_plan_default(const bq_site *site, int64_t tokens, bq_plan *plan);

/* Plans with equal keys run the same compiled kernels. 0 if it compiles none. */
BQ_API bq_status bq_plan_kernel_key(const bq_site *site, const bq_plan *plan, uint64_t *key);

/* Puts the plan's kernels in the disk cache, and loads nothing. */
BQ_API bq_status bq_plan_compile(const bq_site *site, const bq_plan *plan);

/* Fails if the disk cache cannot be written. Compiling then succeeds, and keeps nothing. */
BQ_API bq_status bq_cache_check(void);

/* One plan for every token count, and no fallback: a call it declines is BQ_ERR_UNSUPPORTED. */
BQ_API bq_status bq_op_bind_plan(bq_weight *weight, const bq_problem *problem, const bq_plan *plan,
                                 const bq_op_options *options, bq_op **op);

/* Another weight with the same packed bytes, in storage of its own. */
BQ_API bq_status bq_weight_clone(const bq_weight *weight, bq_weight **clone);

#endif
