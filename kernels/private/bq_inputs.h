/*
 * Random inputs that resemble a trained layer's, for checking and timing plans. They are short
 * patterns to be repeated, so any part of a large tensor can be had without storing it.
 */
#ifndef BQ_INPUTS_H
#define BQ_INPUTS_H

#include "bq.h"

/* Random bytes, repeated without end. The length is a prime number of elements. */
typedef struct bq_pattern {
    unsigned char *bytes;
    size_t length;
} bq_pattern;

/* For an embedding, x holds ids. */
typedef struct bq_inputs {
    bq_pattern codes, scales, x;
    float tensor_scale;
} bq_inputs;

/* The same problem always gets the same inputs. Free them even after a failure. */
BQ_API bq_status bq_inputs_draw(const bq_problem *problem, bq_inputs *inputs);
BQ_API void bq_inputs_free(bq_inputs *inputs);
BQ_API void bq_pattern_read(const bq_pattern *pattern, size_t offset, void *to, size_t bytes);
/* The bias is the x pattern from its middle on. */
BQ_API void bq_inputs_bias(const bq_inputs *inputs, size_t offset, void *to, size_t bytes);
BQ_API float bq_random_uniform(uint64_t *state); /* from 0 up to 1 */
/* x_squares for these rows, whose factors differ widely. */
BQ_API void bq_squares_draw(int64_t rows, int64_t k, float *squares);
/* Those that the problem takes of gain_offset and epsilon, large enough to show. */
BQ_API void bq_inputs_add_norm_constants(const bq_problem *problem, bq_args *args);

/* A problem's parts on the host: views of one stretch of each pattern, each a little further on. */
typedef struct bq_drawn_parts {
    char *codes, *scales;
    size_t codes_bytes, scales_bytes;
    bq_tensor *tensors;
    const bq_tensor **list;
    size_t count;
} bq_drawn_parts;

/* Free them even after a failure. */
BQ_API bq_status bq_parts_draw(const bq_problem *problem, const bq_inputs *inputs,
                               bq_drawn_parts *parts);
BQ_API void bq_drawn_parts_free(bq_drawn_parts *parts);

#endif
