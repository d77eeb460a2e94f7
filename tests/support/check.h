/* Checks of libbq's statuses and numbers, for cmocka's tests. */
#ifndef BQ_TESTS_CHECK_H
#define BQ_TESTS_CHECK_H

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "bq_format.h"

/* Tells the zeros apart, and takes any NaN for another. */
static inline bool identical(double got, double want)
{
    return isnan(want) ? isnan(got) : got == want && !signbit(got) == !signbit(want);
}

static inline int64_t columns_from(bq_format format, int64_t least)
{
    int64_t multiple = bq_format_describe(format)->k_multiple;
    return (least + multiple - 1) / multiple * multiple;
}

static inline bq_tensor new_tensor(bq_format format, int64_t n, int64_t k)
{
    bq_tensor tensor;
    assert_int_equal(bq_tensor_allocate(format, n, k, &tensor), BQ_OK);
    return tensor;
}

static inline void expect_ok(bq_status status)
{
    if (status != BQ_OK)
        fail_msg("status %d: %s", status, bq_last_error());
}

static inline void expect_refusal(bq_status status, const char *words)
{
    if (status != BQ_ERR_INPUT || !strstr(bq_last_error(), words))
        fail_msg("status %d, \"%s\"; expected a refusal with \"%s\"", status, bq_last_error(),
                 words);
}

/* From -1 to 1, and the same on every machine. */
static inline float scattered(int64_t index)
{
    uint64_t bits = (uint64_t)(index + 1) * 0x9e3779b97f4a7c15U;
    return (float)(((bits ^ (bits >> 32)) * 0xd6e8feb86659fd93U) >> 40) * 0x1p-23f - 1;
}

#endif
