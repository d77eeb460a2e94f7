/*
 * The functions that follow a matmul, in doubles, and where a row keeps their operands.
 */
#ifndef BQ_OPS_EPILOGUE_H
#define BQ_OPS_EPILOGUE_H

#include <math.h>

#include "bq_base.h"

typedef struct bq_epilogue {
    bq_function function;
    bq_gating gating;
    int64_t width; /* of a row, before the function */
    double alpha, limit;
} bq_epilogue;

static inline int64_t epilogue_outputs(const bq_epilogue *epilogue)
{
    return epilogue->gating ? epilogue->width / 2 : epilogue->width;
}

static inline int64_t gate_column(const bq_epilogue *epilogue, int64_t output)
{
    return epilogue->gating == BQ_GATING_INTERLEAVED ? 2 * output : output;
}

/* With no gate, the same column again. */
static inline int64_t up_column(const bq_epilogue *epilogue, int64_t output)
{
    if (epilogue->gating == BQ_GATING_INTERLEAVED)
        return 2 * output + 1;
    return epilogue->gating ? epilogue->width / 2 + output : output;
}

/* The comparisons let NaN through. */
static inline double gate_factor(const bq_epilogue *epilogue, double gate)
{
    switch (epilogue->function) {
    case BQ_FUNCTION_SILU:
        return gate / (1 + exp(-gate));
    case BQ_FUNCTION_GELU:
        return gate / 2 * erfc(-gate * M_SQRT1_2);
    case BQ_FUNCTION_GELU_TANH:
        return gate / (1 + exp(-2 * sqrt(M_2_PI) * (gate + 0.044715 * gate * gate * gate)));
    case BQ_FUNCTION_RELU:
        return gate < 0 ? 0 : gate;
    case BQ_FUNCTION_RELU2:
        return gate < 0 ? 0 : gate * gate;
    case BQ_FUNCTION_CLAMPED_SWIGLU:
        gate = gate > epilogue->limit ? epilogue->limit : gate;
        return gate / (1 + exp(-epilogue->alpha * gate));
    default:
        return gate;
    }
}

static inline double up_factor(const bq_epilogue *epilogue, double up)
{
    if (epilogue->function == BQ_FUNCTION_CLAMPED_SWIGLU)
        return (fabs(up) > epilogue->limit ? copysign(epilogue->limit, up) : up) + 1;
    return epilogue->gating ? up : 1;
}

#endif
