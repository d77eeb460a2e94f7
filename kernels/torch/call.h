/*
 * One call of an operator passes through these files in order:
 *
 *     operators.c      ->  bindings.c                     ->  launch.c
 *     PyTorch's stack      the bq_ops for its signature       y, copies, workspace and bq_op_run
 */
#ifndef BQ_TORCH_CALL_H
#define BQ_TORCH_CALL_H

#include "torch/exports.h"
#include "torch/shim.h"

/* What an argument is. */
typedef enum bq_torch_role {
    BQ_TORCH_END = 0,
    /* Tensors with a row for each token, whose count is no part of a signature: */
    BQ_TORCH_OUT,
    BQ_TORCH_X,
    BQ_TORCH_IDS,
    BQ_TORCH_ROUTING_WEIGHTS,
    BQ_TORCH_X_SCALES,
    BQ_TORCH_RESIDUAL,
    BQ_TORCH_X_SQUARES,
    /* Other tensors: */
    BQ_TORCH_PAYLOAD,
    BQ_TORCH_BIAS,
    BQ_TORCH_DOWN_BIAS,
    BQ_TORCH_INPUT_SCALE,
    BQ_TORCH_INTERMEDIATE_SCALE,
    BQ_TORCH_GAIN,
    /* Numbers: */
    BQ_TORCH_EXPERTS,
    BQ_TORCH_N,
    BQ_TORCH_K,
    BQ_TORCH_DTYPE,
    BQ_TORCH_OPTIONAL_DTYPE,
    BQ_TORCH_SHARD,
    BQ_TORCH_ALPHA,
    BQ_TORCH_LIMIT,
    BQ_TORCH_EPSILON,
    BQ_TORCH_GAIN_OFFSET,
    BQ_TORCH_ROLES,
    BQ_TORCH_TENSORS = BQ_TORCH_EXPERTS,
} bq_torch_role;

typedef struct bq_torch_operator {
    const char *name, *binder;
    torch_kernel *kernel;
    bq_operation op;
    bq_torch_role roles[BQ_TORCH_ROLES]; /* in the order of its schema */
} bq_torch_operator;

/* It owns its tensors. The arrays go by role. */
typedef struct bq_invocation {
    const bq_torch_operator *operator_row;
    bool given[BQ_TORCH_ROLES];
    torch_value values[BQ_TORCH_ROLES];
    bq_view views[BQ_TORCH_TENSORS];
    bq_view gained, y_squares; /* the further results of a call that is given a gain */
} bq_invocation;

static inline bool bq_invocation_is_on_cpu(const bq_invocation *call)
{
    return call->views[BQ_TORCH_PAYLOAD].device_type == bq_torch.aoti_torch_device_type_cpu();
}

/* The sizes of y, but for the last. */
static inline int64_t bq_invocation_rows(const bq_invocation *call, const int64_t **sizes)
{
    bq_operation op = call->operator_row->op;
    bool by_id = op == BQ_OP_EMBEDDING || op == BQ_OP_GATHER;
    const bq_view *lead = &call->views[by_id ? BQ_TORCH_IDS : BQ_TORCH_X];
    *sizes = lead->sizes;
    return lead->rank - !by_id;
}

/* operators.c: has Python check the call, and answer it. */
bq_status bq_invocation_ask_binder(const bq_invocation *call);

/* bindings.c */
bq_status bq_binding_acquire(const bq_invocation *call, const bq_torch_binding **binding);
void bq_binding_release(const bq_torch_binding *binding);

/* launch.c: leaves y as the call's `out`. */
bq_status bq_invocation_launch(bq_invocation *call, const bq_torch_binding *binding);

#endif
