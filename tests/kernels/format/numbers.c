/*
 * Every code of every number type, against values worked out from the types' definitions.
 */
#include "tests/support/check.h"

typedef enum kind { E4M3, E2M1, F16, BF16 } kind;

static const struct type {
    const char *name;
    int exponent_bits, mantissa_bits;
    unsigned largest; /* the code of the largest finite value */
    bool has_infinity;
} types[] = {
    [E4M3] = { "E4M3", 4, 3, 0x7e, false },
    [E2M1] = { "E2M1", 2, 1, 0x7, false },
    [F16] = { "F16", 5, 10, 0x7bff, true },
    [BF16] = { "BF16", 8, 7, 0x7f7f, true },
};

static float decode(kind type, unsigned code)
{
    if (type == E4M3 || type == E2M1)
        return (type == E4M3 ? bq_e4m3_decode : bq_e2m1_decode)((uint8_t)code);
    return (type == F16 ? bq_f16_decode : bq_bf16_decode)((uint16_t)code);
}

static unsigned encode(kind type, float value)
{
    if (type == E4M3 || type == E2M1)
        return (type == E4M3 ? bq_e4m3_encode : bq_e2m1_encode)(value);
    return (type == F16 ? bq_f16_encode : bq_bf16_encode)(value);
}

static unsigned sign_bit(const struct type *type)
{
    return 1U << (type->exponent_bits + type->mantissa_bits);
}

/* As if the type had no special codes. */
static double magnitude(const struct type *type, unsigned code)
{
    int bias = (1 << (type->exponent_bits - 1)) - 1;
    int exponent = (int)(code >> type->mantissa_bits);
    double fraction = ldexp(code % (1U << type->mantissa_bits), -type->mantissa_bits);
    return exponent ? ldexp(1 + fraction, exponent - bias) : ldexp(fraction, 1 - bias);
}

static void test_every_code_decodes_and_returns(void **state)
{
    for (kind index = E4M3; index <= BF16; index++) {
        const struct type *type = &types[index];
        for (unsigned code = 0; code < 2 * sign_bit(type); code++) {
            unsigned low = code % sign_bit(type);
            bool infinite = type->has_infinity && low == type->largest + 1;
            double want = low <= type->largest ? magnitude(type, low) : infinite ? INFINITY : NAN;
            float got = decode(index, code);
            if (!identical(got, code == low ? want : -want))
                fail_msg("%s %#x decodes to %a, not %a", type->name, code, got, want);
            unsigned back = encode(index, got);
            if (isnan(want) ? !isnan(decode(index, back)) : back != code)
                fail_msg("%s %#x encodes back to %#x", type->name, code, back);
        }
    }
}

static void expect_code(kind index, float value, unsigned want)
{
    unsigned got = encode(index, value);
    unsigned negated = encode(index, -value);
    if (got != want || negated != (want | sign_bit(&types[index])))
        fail_msg("%s: +-%a give %#x and %#x; want %#x", types[index].name, value, got, negated,
                 want);
}

static void test_every_midpoint_ties_to_even(void **state)
{
    for (kind index = E4M3; index <= BF16; index++) {
        const struct type *type = &types[index];
        for (unsigned code = 0; code <= type->largest; code++) {
            unsigned above = code < type->largest || type->has_infinity ? code + 1 : code;
            float middle = (float)((magnitude(type, code) + magnitude(type, code + 1)) / 2);
            expect_code(index, nextafterf(middle, 0), code);
            expect_code(index, middle, code % 2 ? above : code);
            expect_code(index, nextafterf(middle, INFINITY), above);
        }
    }
}

static void test_published_values(void **state)
{
    static const struct {
        kind type;
        float value, rounded;
    } cases[] = {
        { E2M1, 0.25f, 0 },       { E2M1, 0.75f, 1 },          { E2M1, 1.25f, 1 },
        { E2M1, 1.75f, 2 },       { E2M1, 2.5f, 2 },           { E2M1, 3.5f, 4 },
        { E2M1, 5, 4 },           { E2M1, 1e30f, 6 },          { E2M1, -INFINITY, -6 },
        { E2M1, NAN, 6 },         { E2M1, -NAN, 6 },           { E2M1, -0.1f, -0.0f },
        { E4M3, 448, 448 },       { E4M3, 480, 448 },          { E4M3, INFINITY, 448 },
        { E4M3, -FLT_MAX, -448 }, { E4M3, 0x1p-9f, 0x1p-9f },  { E4M3, 0x1p-10f, 0 },
        { E4M3, 0x1p-149f, 0 },   { E4M3, -0.0f, -0.0f },      { E4M3, NAN, NAN },
        { F16, 65519, 65504 },    { F16, 1e9f, INFINITY },     { F16, 0x1p-24f, 0x1p-24f },
        { F16, 0x1p-149f, 0 },    { BF16, FLT_MAX, INFINITY }, { BF16, 0x1p-133f, 0x1p-133f },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        float got = decode(cases[i].type, encode(cases[i].type, cases[i].value));
        if (!identical(got, cases[i].rounded))
            fail_msg("%s: %a became %a, not %a", types[cases[i].type].name, cases[i].value, got,
                     cases[i].rounded);
    }
}

/* Rounding its bits like a number's would turn the first into infinity, and the last into zero. */
static void test_any_nan_stays_nan(void **state)
{
    static const uint32_t patterns[] = { 0x7f800001, 0x7fc00000, 0x7fffffff, 0xffffffff };
    for (size_t i = 0; i < BQ_COUNT(patterns); i++) {
        float value;
        memcpy(&value, &patterns[i], sizeof value);
        assert_true(isnan(decode(BF16, encode(BF16, value))));
        assert_true(isnan(decode(F16, encode(F16, value))));
        assert_true(isnan(decode(E4M3, encode(E4M3, value))));
    }
}

static void test_every_e8m0_code(void **state)
{
    for (int code = 0; code < 256; code++) {
        double want = code == 255 ? NAN : ldexp(1, code - 127);
        if (!identical(bq_e8m0_decode((uint8_t)code), want))
            fail_msg("%#x decodes to %a, not %a", code, bq_e8m0_decode((uint8_t)code), want);
    }
}

static void test_scale_rules(void **state)
{
    static const struct {
        bq_format format;
        float largest;
        int exponents[4]; /* RCEIL, floor, nearest, even */
    } cases[] = {
        { BQ_FORMAT_MXFP8, 448, { 0, 0, 0, 0 } },
        { BQ_FORMAT_MXFP8, 0x1.c00002p8f, { 1, 0, 0, 0 } },
        { BQ_FORMAT_MXFP8, 495, { 1, 0, 0, 0 } },
        { BQ_FORMAT_MXFP8, 496, { 1, 0, 0, 1 } },
        { BQ_FORMAT_MXFP8, 500, { 1, 0, 0, 1 } },
        { BQ_FORMAT_MXFP8, 4.8046875f, { -6, -6, -7, -6 } },
        { BQ_FORMAT_MXFP8, 316, { 0, 0, -1, 0 } },
        { BQ_FORMAT_MXFP8, 317, { 0, 0, 0, 0 } },
        { BQ_FORMAT_MXFP8, FLT_MAX, { 120, 119, 119, 120 } },
        { BQ_FORMAT_MXFP8, 0x1p-149f, { -127, -127, -127, -127 } },
        { BQ_FORMAT_MXFP8, 0, { -127, -127, -127, -127 } },
        { BQ_FORMAT_MXFP8, INFINITY, { 128, 128, 128, 128 } },
        { BQ_FORMAT_MXFP4, NAN, { 128, 128, 128, 128 } },
        { BQ_FORMAT_MXFP4, 4, { 0, 0, -1, 0 } },
        { BQ_FORMAT_MXFP4, 6, { 0, 0, 0, 0 } },
        { BQ_FORMAT_MXFP4, 6.5f, { 1, 0, 0, 0 } },
        { BQ_FORMAT_MXFP4, 7, { 1, 0, 0, 1 } },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        for (bq_scale_rule rule = BQ_SCALE_RCEIL; rule <= BQ_SCALE_EVEN; rule++) {
            int got = bq_e8m0_encode(cases[i].largest, cases[i].format, rule) - 127;
            if (got != cases[i].exponents[rule])
                fail_msg("%a by rule %d: exponent %d, not %d", cases[i].largest, rule, got,
                         cases[i].exponents[rule]);
        }
    }
}

static void test_arrays_convert(void **state)
{
    static const float values[] = { 1, -0x1.004p0f, 70000 };
    static const float want[][3] = {
        [BQ_DTYPE_BF16] = { 1, -1, 70144 },
        [BQ_DTYPE_F16] = { 1, -0x1.004p0f, INFINITY },
        [BQ_DTYPE_F32] = { 1, -0x1.004p0f, 70000 },
    };
    for (bq_dtype dtype = BQ_DTYPE_BF16; dtype <= BQ_DTYPE_F32; dtype++) {
        uint32_t stored[3];
        float back[3];
        bq_from_floats(dtype, values, stored, 3);
        bq_to_floats(dtype, stored, back, 3);
        assert_memory_equal(back, want[dtype], sizeof back);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_code_decodes_and_returns),
        cmocka_unit_test(test_every_midpoint_ties_to_even),
        cmocka_unit_test(test_published_values),
        cmocka_unit_test(test_any_nan_stays_nan),
        cmocka_unit_test(test_every_e8m0_code),
        cmocka_unit_test(test_scale_rules),
        cmocka_unit_test(test_arrays_convert),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
