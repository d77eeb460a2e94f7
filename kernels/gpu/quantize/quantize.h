/*
 * The quantizer, as a link in another family's chain of kernels. It gives the bits that
 * bq_activations.h does. It waits for the kernel before it, and then lets the next one start,
 * unless it swizzles or stands aside.
 */
#ifndef BQ_GPU_QUANTIZE_H
#define BQ_GPU_QUANTIZE_H

#include "gpu/kernel/costs.h"
#include "gpu/kernel/kernel.h"
#include "gpu/quantize/arguments.h"

/* What is compiled in. Prequantized rows are only moved, or decoded. */
typedef struct bq_gpu_quantizer {
    bq_format format;
    bq_dtype input;
    bq_scaling scaling;
    enum bq_gpu_quantizer_output output;
    bq_dtype decoded; /* the type of the values, where it writes those */
    int32_t runs;     /* of 16 columns, for each thread */
} bq_gpu_quantizer;

/* For a family that tunes `runs`. 1 suits few tokens, and 2 is never far from the best. */
#define BQ_GPU_QUANTIZER_AXIS BQ_AXIS("quantizer_runs", 1, 2, 4)

static inline int32_t bq_gpu_usual_runs(int64_t tokens)
{
    return tokens > 64 ? 2 : 1;
}

/* For a problem's x. Values are decoded to its activation type. */
bq_gpu_quantizer bq_gpu_quantizer_of(const bq_problem *problem, enum bq_gpu_quantizer_output output,
                                     int32_t runs);
bq_source_text bq_gpu_quantizer_source(const bq_gpu_quantizer *quantizer);
/* False where its `runs` would only leave threads or multiprocessors idle. */
bool bq_gpu_quantizer_suits(const bq_caps *caps, const bq_gpu_quantizer *quantizer, int64_t rows,
                            int64_t k);
extern const bq_cost_model bq_quantizer_costs;
double bq_gpu_quantizer_us(const bq_caps *caps, const bq_constants *constants,
                           const bq_gpu_quantizer *quantizer, int64_t rows, int64_t k);

/* A job for all the rows, in their order, that still lacks its outputs. Takes no zero strides. */
bq_gpu_quantizing bq_gpu_quantizing_of(const bq_activations *x);

bq_status bq_gpu_quantize(const bq_device *device, void *kernel, const bq_gpu_quantizer *quantizer,
                          const bq_gpu_quantizing *job, bool dependent, bq_stream stream);

/* bq_driver.quantize, by which master weights become canonical tensors on the device. */
bq_status bq_gpu_quantize_rows(const bq_device *device, const bq_activations *rows, void *codes,
                               void *scales, bq_stream stream);

#endif
