/*
 * What the tuner needs from libbq: the registry, and the plans that a problem has. Like all of this
 * folder it is not installed, and may change in any release.
 */
#ifndef BQ_PLANS_H
#define BQ_PLANS_H

#include <string.h>

#include "bq_inputs.h"
#include "bq_rows.h"
#include "bq_tuning.h"

/* The registry, in a fixed order; NULL past the end, or for an unknown name. */
BQ_API const bq_driver *bq_driver_at(size_t index);
BQ_API const bq_layout *bq_layout_at(size_t index);
BQ_API const bq_family *bq_family_at(size_t index);
BQ_API const bq_layout *bq_layout_find(const char *name);
BQ_API const bq_family *bq_family_find(const char *name);

/* Whether a family, or any of a back end's, is offered problems of this one's kind. */
BQ_API bool bq_family_runs(const bq_family *family, const bq_problem *problem);
BQ_API bool bq_backend_runs(const char *backend, const bq_problem *problem);

static inline bool bq_plan_equal(const bq_plan *a, const bq_plan *b)
{
    return a->family == b->family && memcmp(&a->params, &b->params, sizeof a->params) == 0;
}

/* A plan's JSON with one more key, 0 or 1, as a table has it for a plan picked in a sequence. */
#define BQ_DEPENDENT_KEY "dependent_launch"
BQ_API bq_status bq_launch_to_json(const bq_plan *plan, bool dependent, char params[BQ_JSON_BYTES]);
BQ_API bq_status bq_launch_from_json(const char *family, const char *params, bq_plan *plan,
                                     bool *dependent);

/* Whether the cost model may not choose it on this device, nor its estimates be believed. */
static inline bool bq_family_is_unproven(const bq_family *family, const bq_caps *caps)
{
    return family->needs_table && (caps->untried || family->library);
}

/* Whether it multiplies quantized activations and no others, without emulating that. */
BQ_API bool bq_family_is_native(const bq_family *family);
/* A form of an `auto` problem, or the one that a family is given. Any other problem is itself. */
BQ_API bq_problem bq_problem_form(const bq_problem *problem, bool quantized);
BQ_API bq_problem bq_problem_for(const bq_problem *problem, const bq_family *family);
/* Whether an `auto` problem has a weight-only last resort and a native plan in this layout. */
BQ_API bool bq_layout_serves_both(const bq_layout *layout, const bq_caps *caps,
                                  const bq_problem *problem);
/* Whether it exists only to serve both forms: families of each read it, and all read another. */
BQ_API bool bq_layout_is_for_auto(const bq_layout *layout);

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

/* NULL if the plan can run: its back end, layout and axis values, and then its family's why_not. */
BQ_API const char *bq_plan_why_not(const bq_site *site, const bq_plan *plan);

/* The cost model's time for a plan that can run. */
BQ_API double bq_plan_estimate_us(const bq_site *site, const bq_plan *plan, int64_t tokens);

typedef struct bq_candidate {
    bq_plan plan;
    double estimate_us;
} bq_candidate;

/* A family's distinct legal proposals, lowest estimate first, in an array for free(). */
BQ_API bq_status bq_plan_candidates(const bq_site *site, const bq_family *family, int64_t tokens,
                                    bq_candidate **candidates, size_t *count);

/* The plan that an operation with no table uses at this token count. */
BQ_API bq_status bq_plan_default(const bq_site *site, int64_t tokens, bq_plan *plan);

/* The one that it uses if the context's tables lack the problem, but may hold a fit. */
BQ_API bq_status bq_plan_untuned(const bq_site *site, int64_t tokens, bq_plan *plan);

/* A key for a legal plan's order of summation and its form, and the order's name. 0 for none. */
BQ_API uint64_t bq_plan_order(const bq_site *site, const bq_plan *plan, char name[BQ_ORDER_BYTES]);
/* Whether it has that key. Any plan keeps to 0. */
BQ_API bool bq_keeps_order(const bq_site *site, const bq_plan *plan, uint64_t order);

typedef struct bq_order {
    uint64_t key;
    double estimate_us; /* in the geometric mean over the counts */
} bq_order;

typedef struct bq_order_rules {
    int64_t min_tokens, max_tokens; /* that matter; 0 for any */
    bool (*allows)(const void *user, const bq_plan *plan);
    const void *user;
} bq_order_rules;

/* The orders that the cost model likes best, in turn. Any places left over get the key 0. */
enum { BQ_RANKED_ORDERS = 3 };
BQ_API bq_status bq_orders_rank(const bq_site *site, const bq_order_rules *rules,
                                bq_order best[BQ_RANKED_ORDERS]);

/* Plans with equal keys run the same compiled kernels. 0 if it compiles none. */
BQ_API bq_status bq_plan_kernel_key(const bq_site *site, const bq_plan *plan, uint64_t *key);

/* Puts the plan's kernels in the disk cache, and loads nothing. */
BQ_API bq_status bq_plan_compile(const bq_site *site, const bq_plan *plan);

/* Fails if the disk cache cannot be written. Compiling then succeeds, and keeps nothing. */
BQ_API bq_status bq_cache_check(void);

/* Another weight with the same packed bytes, in storage of its own. */
BQ_API bq_status bq_weight_clone(const bq_weight *weight, bq_weight **clone);

#endif
