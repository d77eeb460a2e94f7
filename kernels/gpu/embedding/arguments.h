/* What the embedding kernel is told about a call. Valid as C and as device code. */
#ifndef BQ_GPU_EMBEDDING_ARGUMENTS_H
#define BQ_GPU_EMBEDDING_ARGUMENTS_H

typedef struct bq_gpu_lookup {
    const unsigned char *weights;
    const unsigned char *tail; /* behind the records, or the affine codes */
    const int *ids;
    void *y;
    long long y_stride;
    int n, k;
} bq_gpu_lookup;

#define BQ_GPU_LOOKUP_SHARE 16 /* the columns of a thread */

#endif
