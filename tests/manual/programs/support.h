/* What the programs around the manual's fragments share. They free nothing, and end at a failure.
 */
#ifndef BQ_TESTS_MANUAL_SUPPORT_H
#define BQ_TESTS_MANUAL_SUPPORT_H

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <bq.h>
#include <bq_checkpoint.h>
#include <bq_experts.h>
#include <bq_family.h>
#include <bq_format.h>
#include <bq_training.h>
#include <bq_tuning.h>

static inline bq_status must(bq_status status, const char *file, int line)
{
    if (status != BQ_OK) {
        fprintf(stderr, "%s:%d: %s\n", file, line, bq_last_error());
        exit(1);
    }
    return status;
}

#include "checks.h" /* from here on, each call of libbq goes through must */

static inline void *room(size_t bytes)
{
    void *memory = aligned_alloc(256, (bytes / 256 + 1) * 256);
    assert(memory);
    return memory;
}

static inline void *filled(bq_dtype dtype, int64_t count, float value)
{
    size_t width = bq_dtype_bytes(dtype);
    char *array = room((size_t)count * width);
    bq_from_floats(dtype, &value, array, 1);
    for (size_t i = width; i < (size_t)count * width; i++)
        array[i] = array[i - width];
    return array;
}

static inline void *ones(int64_t count)
{
    return filled(BQ_DTYPE_BF16, count, 1);
}

static inline bq_tensor tensor_of_ones(bq_format format, int64_t n, int64_t k)
{
    bq_tensor tensor;
    bq_tensor_allocate(format, n, k, &tensor);
    bq_quantize(filled(BQ_DTYPE_F32, n * k, 1), BQ_SCALE_RCEIL, &tensor);
    return tensor;
}

static inline bq_context *cpu(void)
{
    bq_context *context = NULL;
    bq_context_create("cpu", &context);
    return context;
}

/* BF16 values, to within their rounding. */
static inline void expect_all(const void *values, int64_t count, float want)
{
    for (int64_t i = 0; i < count; i++)
        assert(fabsf(bq_bf16_decode(((const uint16_t *)values)[i]) - want) <= want / 128);
}

#endif
