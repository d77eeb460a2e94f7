/* What the FP8 kernel is told beside a bq_tma_call. Valid as C and as device code. */
#ifndef BQ_CUDA_FP8_ARGUMENTS_H
#define BQ_CUDA_FP8_ARGUMENTS_H

typedef struct bq_fp8_extras {
    const float *x_scales;
    long long row_stride, column_stride; /* in scales; the second is 0 for one scale a row */
    int scale_pitch;                     /* of the weights' blocks, which start at product.tail */
    int parts;                           /* of one expert: 2 where up is a tensor of its own */
    int wide;                            /* whether rows of y are whole cells of 16 bytes */
    /* If not NULL, the results are quantized to here, with a scale for each token and 128 columns.
     */
    unsigned char *y_codes;
    float *y_scales;
    long long y_codes_pitch, y_scale_column_stride;
} bq_fp8_extras;

enum { BQ_FP8_DEPTH = 128, BQ_FP8_BOX_BYTES = 16 * 128 /* of y; see boxes.cuh */ };

#endif
