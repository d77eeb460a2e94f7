/*
 * What cpu_inline's launcher and its kernels share. A kernel adds x W^T over a range of columns to
 * a tile of sums. direct.h and staged.h are the two bodies, and each instruction set's file
 * includes them after defining its vectors.
 *
 * Kernels work on 32-bit words, which hold one float or a pair of BF16 values.
 */
#ifndef BQ_CPU_INLINE_KERNELS_H
#define BQ_CPU_INLINE_KERNELS_H

#include "cpu/cpu.h"

enum { THREADS, STAGED, TILE_N, TILE_K, TILE_TOKENS, VECTOR_BITS, BF16, UNROLL };

enum {
    WIDEST_STEP = 128, /* columns; x is padded with zeros to a multiple */
    DIRECT_TOKENS = 4, /* that share one decoding in registers */
    DIRECT_COLUMNS = 16384,
    STAGED_ROWS = 12, /* a staged tile is padded with zeros to a multiple */
    STAGED_COLUMNS = 512,
    STAGED_STRIDE = STAGED_COLUMNS + 16, /* words; a constant leaves one pointer for all rows */
};

/*
 * How the direct kernel takes codes apart. A step of `slices` vectors covers consecutive columns,
 * dealt out to the vectors `run` at a time. Its values are those of the codes over `x_factor`.
 */
typedef struct bq_cpu_slicing {
    int slices, run;
    float x_factor;
} bq_cpu_slicing;

typedef struct bq_cpu_product {
    const bq_cpu_weights *weights;
    const float *x;   /* as bq_cpu_arrange_x left it */
    int64_t x_stride; /* words for each token */
    int unroll;
    bq_cpu_span columns;
    bq_cpu_sums sums;
    float *tile;     /* staged: rows of STAGED_STRIDE */
    float *factors;  /* staged: [step of the tile][padded row], the scales that it leaves out */
    float *partials; /* staged: [group of `lanes` tokens][padded row][token], in place of sums */
} bq_cpu_product;

typedef struct bq_cpu_kernels {
    int lanes, per_word;
    const bq_cpu_slicing *fp8, *fp4;
    void (*add_direct)(const bq_cpu_product *product);
    void (*add_staged)(const bq_cpu_product *product);
} bq_cpu_kernels;

extern const bq_cpu_kernels bq_cpu_avx2, bq_cpu_avx512, bq_cpu_avx512_bf16;

/* activations.c */

typedef struct bq_cpu_magnitudes {
    float least, greatest; /* of the values that are not zero; a NaN is the greatest */
} bq_cpu_magnitudes;

int64_t bq_cpu_x_stride(int per_word, int64_t k);

/*
 * Copies tokens to the start of the workspace. With a slicing, each is a row in that order. With
 * none, they are [group of `lanes` tokens][word][token], and zeros fill the last group.
 */
bq_cpu_magnitudes bq_cpu_arrange_x(const bq_instance *instance, const bq_call *call,
                                   const bq_cpu_kernels *kernels, const bq_cpu_slicing *slicing,
                                   bq_cpu_span tokens);

/* launch.c */

size_t bq_cpu_inline_workspace(const bq_instance *instance, int64_t tokens);
bq_status bq_cpu_inline_launch(const bq_instance *instance, const bq_call *call, bq_stream stream);

#endif
