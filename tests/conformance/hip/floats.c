/*
 * hip_matrix rounds no F32 activation, at either end of their range: test_floats DEVICE. Each token
 * has one value, each weight is a power of two, and so each output is known exactly.
 */
#include <float.h>

#include "tests/conformance/hip/cases.h"

enum { ROWS = 64, COLUMNS = 96, E4M3_ONE = 0x38 };

static const struct {
    const char *name;
    uint32_t bits;
} values[] = {
    { "every bit set", 0x3FFFFFFF },
    { "no middle piece", 0xBF800001 },
    { "mixed bits", 0x42F6E979 },
    { "largest", 0x7F7FFFFF },
    { "barely normal", 0x80ABCDEF },
    { "largest subnormal", 0x007FFFFF },
    { "least subnormal", 0x00000001 },
    { "infinity", 0x7F800000 },
    { "minus infinity", 0xFF800000 },
    { "NaN", 0x7FC00000 },
    { "NaN in its last bit alone", 0x7F800001 },
};

/* Each row has them all, so its scales spread as far as MX allows. */
static const int exponents[] = { 0, -127, 127, -30, 64, -101, 101 };

static int exponent_at(int row, int column)
{
    return exponents[(row + column / 32) % BQ_COUNT(exponents)];
}

static int column_of(size_t token)
{
    return (int)(token * 37 % COLUMNS);
}

/*
 * gfx11's instruction flushes subnormals, and each of a piece's 32 products may move the sum by an
 * eighth of its last bit. Elsewhere only a subnormal output is inexact, as it is rounded twice.
 */
static float slack_of(float want, int exponent)
{
    if (strncmp(bq_context_device(context)->caps.target, "gfx11", 5) == 0)
        return isinf(want) ? 0 : fabsf(want) * 0x1p-20f + fmaxf(FLT_MIN, ldexpf(FLT_MIN, exponent));
    return fabsf(want) < 2 * FLT_MIN ? FLT_TRUE_MIN : 0;
}

static void check_token(const char *call, size_t token, const float *y)
{
    float x;
    memcpy(&x, &values[token].bits, sizeof x);
    for (int row = 0; row < ROWS; row++) {
        int exponent = exponent_at(row, column_of(token));
        float want = ldexpf(x, exponent), slack = slack_of(want, exponent);
        if (!(isnan(want) ? isnan(y[row]) : y[row] == want || fabsf(y[row] - want) <= slack))
            fail_msg("%s: %s, row %d: got %a, want %a", call, values[token].name, row, y[row],
                     want);
    }
}

static bq_plan favourite_plan(const bq_problem *problem, int64_t tokens)
{
    bq_site site = { .device = bq_context_device(context),
                     .problem = problem,
                     .layout = bq_usual_layout(context) };
    bq_candidate *candidates;
    size_t count = 0;
    OK(bq_plan_candidates(&site, bq_family_find("hip_matrix"), tokens, &candidates, &count));
    assert_true(count > 0);
    bq_plan plan = candidates[0].plan;
    free(candidates);
    return plan;
}

void test_cases(void **state)
{
    layer self = random_layer(BQ_INIT(bq_problem, .format = BQ_FORMAT_MXFP8,
                                      .activation = BQ_DTYPE_F32, .n = ROWS, .k = COLUMNS));
    uint8_t *scales = self.tensors[0]->scales;
    memset(self.tensors[0]->codes, E4M3_ONE, (size_t)ROWS * COLUMNS);
    for (int i = 0; i < ROWS * COLUMNS; i += 32)
        scales[i / 32] = (uint8_t)(127 + exponent_at(i / COLUMNS, i % COLUMNS));
    bq_args args = random_args(&self, BQ_COUNT(values));
    uint32_t *x = scratch(BQ_COUNT(values) * args.x_stride, sizeof *x);
    for (size_t token = 0; token < BQ_COUNT(values); token++)
        x[token * args.x_stride + column_of(token)] = values[token].bits;
    args.x = x;

    bq_plan plan = favourite_plan(&self.problem, args.tokens);
    bq_op *op = bind_layer(&self, &plan, NULL);
    const char *call = describe_call(&self, op, args.tokens);
    const float *y = run_call(&self, op, &args, 0xff);
    for (size_t token = 0; token < BQ_COUNT(values); token++)
        check_token(call, token, y + token * ROWS);
}
