/* Floating-point arithmetic. An approximate instruction gives the nearest result. */
#include <fenv.h>

#include "machine.h"
#include "numbers.h"

void ptx_run_directed(ptx_warp *warp, const ptx_instruction *in)
{
    fesetround(in->flags & TOWARD_ZERO ? FE_TOWARDZERO
               : in->flags & UPWARD    ? FE_UPWARD
                                       : FE_DOWNWARD);
    in->form->run(warp, in);
    fesetround(FE_TONEAREST);
}

/* A number beats NaN, and -0 is below +0. */
static inline float least(float a, float b, bool keep_nan)
{
    u32 ordered =
        choose(a == b, as_bits(a) | as_bits(b), choose((a < b) | (b != b), as_bits(a), as_bits(b)));
    return as_float(choose(keep_nan & ((a != a) | (b != b)), 0x7FFFFFFF, ordered));
}

/* The hardware has one NaN, and code that takes a float's bits apart may rely on its sign. */
static inline float canonical(float value)
{
    return as_float(choose(value != value, 0x7FFFFFFF, as_bits(value)));
}

#define LEAST(a, b) least(a, b, in->flags &KEEP_NAN)
#define RELATION(a, b)                                                                             \
    ((in->relations & (((a) < (b)) * LESS | ((a) == (b)) * EQUAL | ((a) > (b)) * GREATER |         \
                       (((a) != (a)) | ((b) != (b))) * UNORDERED)) != 0)
#define FTZ_OF(value) (in->flags & FTZ ? flushed(value) : (value))

#define SINGLE(name, expression) OPERATION(name, float, float, float, float, canonical(expression))
#define DOUBLE(name, expression) OPERATION(name, double, double, double, double, expression)
#define BOTH(name, expression) SINGLE(name##_32, expression) DOUBLE(name##_64, expression)

// clang-format off
BOTH(add, a + b)
BOTH(subtract, a - b)
BOTH(multiply, a * b)
BOTH(divide, a / b)
BOTH(reciprocal, 1 / a)
BOTH(negate, -a)
SINGLE(fused_32, fmaf(a, b, c))
DOUBLE(fused_64, fma(a, b, c))
SINGLE(absolute_32, fabsf(a))
DOUBLE(absolute_64, fabs(a))
OPERATION(sign_32, float, float, float, float, copysignf(b, a))
DOUBLE(sign_64, copysign(b, a))
SINGLE(root_32, sqrtf(a))
DOUBLE(root_64, sqrt(a))
SINGLE(least_32, in->count > 3 ? LEAST(LEAST(a, b), c) : LEAST(a, b))
SINGLE(most_32, in->count > 3 ? -LEAST(LEAST(-a, -b), -c) : -LEAST(-a, -b))
DOUBLE(least_64, fmin(a, b))
DOUBLE(most_64, fmax(a, b))
OPERATION(compare_32, u32, float, float, float, RELATION(a, b))
OPERATION(compare_64, u32, double, double, double, RELATION(a, b))
SINGLE(rough_divide, FTZ_OF(FTZ_OF(a) / FTZ_OF(b)))
SINGLE(rough_reciprocal, FTZ_OF(1 / FTZ_OF(a)))
SINGLE(rough_inverse_root, 1 / sqrtf(FTZ_OF(a)))
SINGLE(rough_power, FTZ_OF(exp2f(a)))
SINGLE(rough_logarithm, log2f(FTZ_OF(a)))
SINGLE(rough_tanh, tanhf(a))
// clang-format on

typedef enum half_operation {
    ADD,
    SUBTRACT,
    MULTIPLY,
    FUSED,
    NEGATE,
    ABSOLUTE,
    MINIMUM,
    MAXIMUM,
    COMPARE
} half_operation;

enum { HALVES = 2 * LANES };

static inline void unpack_halves(ptx_kind kind, const u32 *words, float values[HALVES])
{
    EACH_LANE (lane) {
        values[lane] = decode_small(format_of(kind), words[lane]);
        values[LANES + lane] = decode_small(format_of(kind), words[lane] >> 16);
    }
}

#define EACH_HALF(expression)                                                                      \
    for (u32 i = 0; i < HALVES; i++)                                                               \
    a[i] = (expression)

/* A lone half is worked on as a pair, whose upper half nobody reads. */
__attribute__((always_inline)) static inline void
on_halves(ptx_warp *warp, const ptx_instruction *in, ptx_kind kind)
{
    float a[HALVES], b[HALVES], c[HALVES];
    u32 results[LANES];
    unpack_halves(kind, SOURCE(u32, 1), a);
    unpack_halves(kind, SOURCE(u32, 2), b);
    switch ((half_operation)in->variant) {
    case ADD:
        EACH_HALF(a[i] + b[i]);
        break;
    case SUBTRACT:
        EACH_HALF(a[i] - b[i]);
        break;
    case MULTIPLY:
        EACH_HALF(a[i] * b[i]);
        break;
    case NEGATE:
        EACH_HALF(-a[i]);
        break;
    case ABSOLUTE:
        EACH_HALF(fabsf(a[i]));
        break;
    case MINIMUM:
        EACH_HALF(LEAST(a[i], b[i]));
        break;
    case MAXIMUM:
        EACH_HALF(-LEAST(-a[i], -b[i]));
        break;
    case FUSED:
        unpack_halves(kind, SOURCE(u32, 3), c);
        EACH_HALF(narrow_to_odd((double)a[i] * b[i] + c[i]));
        break;
    case COMPARE:
        EACH_LANE (lane)
            results[lane] = RELATION(a[lane], b[lane]);
        put_narrow(warp, &in->operands[0], results);
        return;
    }
    EACH_LANE (lane)
        results[lane] = encode_small(format_of(kind), a[lane], false) |
                        encode_small(format_of(kind), a[LANES + lane], false) << 16;
    put_narrow(warp, &in->operands[0], results);
}

static void halves(ptx_warp *warp, const ptx_instruction *in)
{
    if (in->types[0].kind == F16)
        on_halves(warp, in, F16);
    else
        on_halves(warp, in, BF16);
}

#define ROUNDING "rn|rz|rm|rp"
#define HALF "f16|f16x2|bf16|bf16x2"
#define ORDER "eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan"

const ptx_form ptx_float_forms[] = {
    { "add.f32", ROUNDING, "dss", add_32 },
    { "add.f64", ROUNDING, "dss", add_64 },
    { "sub.f32", ROUNDING, "dss", subtract_32 },
    { "sub.f64", ROUNDING, "dss", subtract_64 },
    { "mul.f32", ROUNDING, "dss", multiply_32 },
    { "mul.f64", ROUNDING, "dss", multiply_64 },
    { "fma.f32", ROUNDING, "dsss", fused_32 },
    { "fma.f64", ROUNDING, "dsss", fused_64 },
    { "div.f32", ROUNDING, "dss", divide_32 },
    { "div.f64", ROUNDING, "dss", divide_64 },
    { "rcp.f32", ROUNDING, "ds", reciprocal_32 },
    { "rcp.f64", ROUNDING "|approx|ftz", "ds", reciprocal_64 },
    { "sqrt.f32", ROUNDING "|approx", "ds", root_32 },
    { "sqrt.f64", ROUNDING, "ds", root_64 },
    { "neg.f32", "", "ds", negate_32 },
    { "neg.f64", "", "ds", negate_64 },
    { "abs.f32", "", "ds", absolute_32 },
    { "abs.f64", "", "ds", absolute_64 },
    { "copysign.f32", "", "dss", sign_32 },
    { "copysign.f64", "", "dss", sign_64 },
    { "min.f32", "NaN", "dss/s", least_32 },
    { "max.f32", "NaN", "dss/s", most_32 },
    { "min.f64", "", "dss", least_64 },
    { "max.f64", "", "dss", most_64 },
    { "setp." ORDER ".f32", "", "dss", compare_32 },
    { "setp." ORDER ".f64", "", "dss", compare_64 },
    { "div.approx|full.f32", "ftz", "dss", rough_divide },
    { "rcp.approx.f32", "ftz", "ds", rough_reciprocal },
    { "rsqrt.approx.f32", "ftz", "ds", rough_inverse_root },
    { "ex2.approx.f32", "ftz", "ds", rough_power },
    { "lg2.approx.f32", "ftz", "ds", rough_logarithm },
    { "tanh.approx.f32", "", "ds", rough_tanh },
    { "add." HALF, "rn", "dss", halves, ADD },
    { "sub." HALF, "rn", "dss", halves, SUBTRACT },
    { "mul." HALF, "rn", "dss", halves, MULTIPLY },
    { "fma.rn." HALF, "", "dsss", halves, FUSED },
    { "neg." HALF, "", "ds", halves, NEGATE },
    { "abs." HALF, "", "ds", halves, ABSOLUTE },
    { "min." HALF, "NaN", "dss", halves, MINIMUM },
    { "max." HALF, "NaN", "dss", halves, MAXIMUM },
    { "setp." ORDER ".f16|bf16", "", "dss", halves, COMPARE },
    { 0 },
};
