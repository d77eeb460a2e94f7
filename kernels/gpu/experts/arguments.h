/* What the kernels around the experts' matmuls are told. Valid as C and as device code. */
#ifndef BQ_GPU_EXPERTS_ARGUMENTS_H
#define BQ_GPU_EXPERTS_ARGUMENTS_H

#include "tiles/arguments.h"

enum {
    BQ_GPU_ROUTING_THREADS = 512,
    BQ_GPU_COMBINING_THREADS = 128,
    BQ_GPU_COMBINED_COLUMNS = 8, /* by one thread */
    BQ_GPU_FINISHING_THREADS = 128,
    BQ_GPU_FINISHED_ROWS = 8,   /* by one block, where there is no list */
    BQ_GPU_DECODED_RECORDS = 4, /* by one block, at a time */
};

/* How each expert's rows are cut into token tiles. All but its last are a multiple of `step`. */
typedef struct bq_gpu_cutting {
    bq_gpu_tile_list *list;
    int *actives; /* the experts that have rows, ascending */
    unsigned experts, tokens, step;
    unsigned band; /* the most tiles in one */
} bq_gpu_cutting;

/* What the sort asks of L2: from the start of an expert, `shares` runs of `bytes`, which may be 0.
 */
typedef struct bq_gpu_ahead {
    const unsigned char *weights;
    long long expert_pitch;
    unsigned bytes, shares;
} bq_gpu_ahead;

typedef struct bq_gpu_sorting {
    bq_gpu_slots slots;
    const unsigned char *x;
    unsigned char *sorted_x;
    long long x_pitch, sorted_pitch;
    int *places; /* if not NULL: each slot's place in sorted order, or -1 */
    int *y_rows; /* if not NULL: where each sorted row came from */
    int *x_rows; /* if not NULL: and which row of x it has */
    unsigned count;
    unsigned block_slots; /* for each block along x; those along y divide their rows */
    unsigned cells, team; /* of 16 bytes in a row, and the threads that copy one: a power of two */
    unsigned ragged_length; /* of a row of x, in u16; 0 if it is whole, aligned cells */
    bq_gpu_ahead ahead;
} bq_gpu_sorting;

typedef struct bq_gpu_combining {
    const unsigned char *results; /* sorted rows, padded to 16 bytes */
    const int *places;            /* or NULL, where results are in the order of the picks */
    bq_gpu_slots slots;
    const float *weights; /* or NULL for 1 */
    unsigned char *y;
    long long results_pitch, y_pitch;
    unsigned picks, columns;
    unsigned wide; /* whether rows of y are whole cells of 16 bytes */
} bq_gpu_combining;

/* From FP32 sums, through the epilogue. */
typedef struct bq_gpu_finishing {
    const bq_gpu_tile_list *list; /* or NULL, for all `rows` */
    const int *y_rows;            /* or NULL */
    const void *bias;             /* or NULL */
    const unsigned char *sums;
    unsigned char *y;
    long long sums_pitch, y_pitch;
    unsigned rows, outputs;
    float alpha, limit;
    bq_gpu_fusion fusion;
} bq_gpu_finishing;

/* An expert has `parts` runs of records, part_pitch bytes apart. They are decoded end to end. */
typedef struct bq_gpu_decoding {
    const bq_gpu_tile_list *list;
    const int *actives;
    const unsigned char *weights;
    unsigned char *decoded;
    long long part_pitch;
    unsigned parts, records;
} bq_gpu_decoding;

#endif
