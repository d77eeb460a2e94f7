/* What problems and calls mean: their rules, their sizes and their reference. */
#ifndef BQ_OPS_OPS_H
#define BQ_OPS_OPS_H

#include <stdio.h>

#include "base/base.h"
#include "bq_family.h"
#include "bq_rows.h"
#include "ops/epilogue.h"

static inline bq_status bq_check_tokens(int64_t tokens, int64_t least)
{
    if (tokens >= least && tokens <= BQ_MAX_EXTENT)
        return BQ_OK;
    return bq_fail(BQ_ERR_INPUT, "tokens is %" PRId64 "; expected %" PRId64 " to %" PRId64, tokens,
                   least, BQ_MAX_EXTENT);
}

/* fields.c: the first that is set, and that neither bq_family.runs nor these keys declare. */
const bq_field *bq_undeclared_field(const bq_problem *problem, const char *const *declared);
/* For bq_family.fields. */
extern const char *const bq_any_fusion[], *const bq_any_activation_format_or_fusion[];

/* problem.c. Parsing gives BQ_ERR_UNSUPPORTED for what only a later library could understand. */
bq_status bq_problem_read(const bq_problem *theirs, bq_problem *problem);
bq_status bq_problem_parse(const char *json, bq_problem *problem);

/* geometry.c */
int64_t bq_part_count(const bq_problem *problem); /* of all its experts */
bq_status bq_check_part_count(const bq_problem *problem, const void *parts, size_t count);
/* Fails unless these are the plain problem's format and shape. `what` names their owner. */
bq_status bq_check_part(const bq_problem *own, const char *what, bq_format format, int64_t n,
                        int64_t k);

/* routing.c: fills in and checks the members of a call that plain problems do not have. */
bq_status bq_routing_read(const bq_problem *problem, const bq_args *args, bq_call *call);
bq_status bq_routing_require(const bq_problem *problem, const bq_call *call);

/* scaling.c: the same for quantized activations. Reading sets x_stride too. */
bq_status bq_scaling_read(const bq_problem *problem, const bq_args *args, bq_call *call);
bq_status bq_scaling_require(const bq_problem *problem, const bq_call *call);

/* fusion.c: the same for the residual and the norms, and the norm's halves for one token. */
bq_status bq_fusion_check(const bq_problem *problem);
bq_status bq_fusion_read(const bq_problem *problem, const bq_args *args, bq_fused_args *fusion);
bq_status bq_fusion_require(const bq_problem *problem, const bq_fused_args *fusion);
void bq_norm_start(const bq_problem *problem, const bq_fused_args *fusion, int64_t token,
                   const void *y); /* its row */
double bq_norm_factor(const bq_fused_args *fusion, int64_t token, int64_t k);

/* A checked call of the reference, all on the host. */
typedef struct bq_host_call {
    bq_problem problem;
    bq_geometry sizes;
    bq_epilogue epilogue;
    const bq_tensor *const *parts;
    bq_call call;
    bq_fused_args fusion;
} bq_host_call;

/* Rows of its x that share an expert. */
typedef struct bq_share {
    const bq_host_call *of;
    int64_t expert, first_row, rows;
    const void *intermediates; /* NULL, or what stands in for the first matmul's where finite */
} bq_share;

/* answers.c: bq_operation_row.reference. */
bq_status bq_answer_matmuls(const bq_share *share, bq_answer *answers);
bq_status bq_answer_lookups(const bq_share *share, bq_answer *answers);

static inline const void *bq_element_at(const bq_host_call *of, const void *array, int64_t index)
{
    return array ? (const char *)array + (size_t)index * bq_dtype_bytes(of->problem.activation)
                 : NULL;
}

/* bq_family.order, where all of a family's plans add alike. */
static inline bool bq_one_order(const bq_site *site, const bq_params *params,
                                char name[BQ_ORDER_BYTES])
{
    (void)params;
    snprintf(name, BQ_ORDER_BYTES, "%s", site->family->name);
    return true;
}

#endif
