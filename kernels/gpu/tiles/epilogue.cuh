/*
 * The epilogue of every engine: the function that follows a matmul, in FP32, and the type of its
 * results. The host defines FUNCTION as a bq_function, and F32_OUTPUT. With ROUNDS_FLOATS, results
 * are rounded to the activation type unless they lie beyond its range.
 */
#pragma once
#include "target/numbers.cuh"

enum Function { IDENTITY, SILU, GELU, GELU_TANH, RELU, RELU2, CLAMPED_SWIGLU }; /* as bq_function */

DEVICE float times_sigmoid(float value, float of)
{
    return __fdividef(value, 1 + __expf(-of));
}

/* The comparisons let NaN through. */
struct Epilogue {
    float alpha, limit;

    static DEVICE float result(float value)
    {
        if (!ROUNDS_FLOATS)
            return value;
        float rounded = Activation::decode(Activation::encode(value));
        return rounded - rounded == 0 ? rounded : value;
    }

    DEVICE float gated(float gate) const
    {
        switch (FUNCTION) {
        case SILU:
            return times_sigmoid(gate, gate);
        case GELU:
            return gate / 2 * erfcf(gate * -0.70710678f);
        case GELU_TANH:
            return times_sigmoid(gate, gate * (1.59576912f + 0.07135482f * gate * gate));
        case RELU:
            return gate < 0 ? 0 : gate;
        case RELU2:
            return gate < 0 ? 0 : gate * gate;
        case CLAMPED_SWIGLU:
            gate = gate > limit ? limit : gate;
            return times_sigmoid(gate, alpha * gate);
        default:
            return gate;
        }
    }

    DEVICE float of(float gate) const
    {
        return result(gated(gate));
    }

    DEVICE float of(float gate, float up) const
    {
        if (FUNCTION == CLAMPED_SWIGLU)
            up = (up > limit ? limit : up < -limit ? -limit : up) + 1;
        return result(gated(gate) * up);
    }
};

template <bool AS_FLOAT> struct OutputOf : Activation {
};
template <> struct OutputOf<true> : F32 {
};
typedef OutputOf<F32_OUTPUT> Output;
