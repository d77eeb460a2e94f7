/* What the affine matmul is told about a call. Valid as C and as device code. */
#ifndef BQ_GPU_AFFINE_ARGUMENTS_H
#define BQ_GPU_AFFINE_ARGUMENTS_H

typedef struct bq_gpu_affine_product {
    const unsigned char *weights;
    long long tail_offset, expert_bytes;
    const void *x, *bias;
    void *y;
    long long x_stride, y_stride;
    const int *ids, *x_ids, *offsets;
    int m, n, k;
    int experts, slot_rows, x_slots; /* unless it is dense */
    int aligned;                     /* every row of x, to 16 bytes */
} bq_gpu_affine_product;

#define BQ_GPU_AFFINE_WARPS 4

#endif
