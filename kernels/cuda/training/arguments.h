/*
 * What the gradients' kernels are told. Valid as C and as device code.
 *
 * A staged operand is BF16 [slabs][lines][BQ_CUDA_SLAB]: the sum's index runs along a line and then
 * from slab to slab, so a step of a tile is one stretch of memory. Each expert's sum starts on a
 * new slab and is padded with zeros, so no block of 32 spans two experts.
 */
#ifndef BQ_CUDA_TRAINING_ARGUMENTS_H
#define BQ_CUDA_TRAINING_ARGUMENTS_H

#define BQ_CUDA_SLAB 64
#define BQ_CUDA_STAGING_THREADS 256

/* An expert's first token, and how many pieces the experts before it have. One more ends the list.
 * A piece is a tile of tokens for dX, and a slab of them for dW. */
typedef struct bq_cuda_group {
    int token, piece;
} bq_cuda_group;

enum bq_cuda_operand_kind {
    BQ_CUDA_ROWS_AS_THEY_ARE,
    BQ_CUDA_WEIGHTS_TRANSPOSED,
    BQ_CUDA_GROUPS_TRANSPOSED,
};

typedef struct bq_cuda_operand {
    const unsigned short *from;
    unsigned short *to;
    const bq_cuda_group *groups;
    long long stride;
    int kind, experts;
    int rows, columns;               /* of weights, one expert's */
    int rounds_before, rounds_after; /* the transposition, each along the rows of the time */
} bq_cuda_operand;

typedef struct bq_gradient_product {
    const unsigned short *left, *right; /* staged */
    const bq_cuda_group *groups;
    void *y;
    long long y_stride;
    int of_weights, experts, tokens, n, k;
} bq_gradient_product;

#endif
