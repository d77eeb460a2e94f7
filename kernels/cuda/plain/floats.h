/*
 * An F16 matmul whose x is floats, because its values may lie outside that type's range: those
 * between moe's matmuls, and what quantized activations stand for. cuda_plain reads floats. Tensor
 * cores get them in three kernels:
 *
 *     narrow.cu    scales each row into F16, and notes what its least values lose
 *     the matmul   applies each row's factor to its sums
 *     redo.cu      replaces in FP32 the outputs that such a loss may have moved; usually none
 */
#ifndef BQ_CUDA_FLOATS_H
#define BQ_CUDA_FLOATS_H

#include "cuda/tiles/tiles.h"

/* As device code names it, so that the file is the same for both. */
#include "plain/arguments.h"

enum { BQ_FLOATS_NARROW, BQ_FLOATS_REDO, BQ_FLOATS_KERNELS };

static inline bool bq_floats_narrows(const bq_family *matmul)
{
    return matmul != &bq_cuda_plain;
}

bq_source_text bq_floats_matmul_source(const bq_family *matmul, bq_source_text source);
/* The site is the matmul's. */
bq_source_text bq_floats_source(const bq_site *site, int kernel);
double bq_floats_us(const bq_site *site, double rows);

/* The workspace for this many rows of x, and places in its token tiles. */
size_t bq_floats_bytes(const bq_problem *problem, int64_t rows, int64_t places);
bq_cuda_floats bq_floats_of(const bq_cuda_product *product, void *workspace, int64_t places,
                            int tile_tokens);
bq_status bq_floats_launch(const bq_site *site, void *const kernels[BQ_FLOATS_KERNELS], int kernel,
                           const bq_cuda_floats *floats, bq_stream stream);

#endif
