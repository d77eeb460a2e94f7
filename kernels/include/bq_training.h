/*
 * MXFP8 training for grouped experts, from master weights W[experts, n, k] in BF16.
 *
 *     operation          x               saved               y
 *     grouped            X [tokens, k]                       Y = X W^T    [tokens, n]
 *     input_gradient     dY [tokens, n]  W [experts, n, k]   dX = dY W    [tokens, k]
 *     weight_gradient    dY [tokens, n]  X [tokens, k]       dW = dY^T X  [experts, n, k]
 *
 * All three take the same offsets. The forward product is `grouped` with quantize_activations, on
 * weights from bq_weight_quantize. A gradient keeps no weights, so it is created with a NULL
 * tensor. Its backward_override says which of its operands are rounded to MXFP8, in blocks of 32
 * along what:
 *
 *     backward_override  dY          saved
 *     quantized          the sum's index: n for dX, and each expert's own tokens for dW
 *     high_precision     unrounded   unrounded
 *     dequantized        unrounded   k, as in the forward product
 *
 * Blocks follow the rules of bq_activations.h, and the last may be short. dW is written whole, even
 * with no tokens, and is exactly zero for an expert with no rows.
 */
#ifndef BQ_TRAINING_H
#define BQ_TRAINING_H

#include "bq.h"
#include "bq_format.h"

/* The float64 reference of a gradient, with everything on the host. It fills an answer for each
 * element of y, and NaN for a row that the call leaves alone. */
BQ_API bq_status bq_reference_gradient(const bq_problem *problem, const bq_args *args,
                                       bq_answer *answers);

/* Master weights on the device. One that is not finite gives outputs that are not finite. */
typedef struct bq_master {
    size_t size;
    const void *values; /* BF16 [experts, n, k] */
    void *workspace;    /* aligned to 256, and this call's alone */
    size_t workspace_bytes;
} bq_master;

/* For a `grouped` problem in mxfp8 and bf16 whose gate is not separate; 0 for any other. */
BQ_API size_t bq_master_workspace_bytes(const bq_problem *problem);

/*
 * These quantize and pack in order on the stream, and never wait for it. The first makes a weight,
 * and allocates no device memory if it is given storage. The second refills one that the first
 * made. Once either has run in a context, both can be captured in a graph.
 */
BQ_API bq_status bq_weight_quantize(bq_context *context, const bq_problem *problem,
                                    const bq_master *master, const bq_weight_options *options,
                                    bq_weight **weight);
BQ_API bq_status bq_weight_requantize(bq_weight *weight, const bq_master *master, bq_stream stream);

#endif
