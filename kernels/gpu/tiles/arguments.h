/* What every inline kernel is told about a call. Valid as C and as device code. */
#ifndef BQ_GPU_TILES_ARGUMENTS_H
#define BQ_GPU_TILES_ARGUMENTS_H

/* L2's eviction priorities, as createpolicy gives them on Hopper. */
#define BQ_GPU_EVICT_NORMAL 0x1000000000000000ULL
#define BQ_GPU_EVICT_FIRST 0x12F0000000000000ULL

/* Neighbouring rows of x that one expert takes. `active` numbers the experts that have any. */
typedef struct bq_gpu_token_tile {
    int expert, active, first, count;
    /* The expert's tiles that walk down its weights together, this one among them. */
    unsigned band_first, band_tiles, unused[2];
} bq_gpu_token_tile;

typedef struct bq_gpu_tile_list {
    unsigned count, actives, unused[2];
    bq_gpu_token_tile tiles[1]; /* and on; device code has no flexible members */
} bq_gpu_tile_list;

/* A slot is slot_rows rows that share an expert. In moe it is one of a token's picks. */
typedef struct bq_gpu_slots {
    const int *ids, *x_ids; /* as gather has them; either may be NULL */
    unsigned experts, slot_rows, x_slots;
    unsigned run; /* of slots that one slot of x serves, where there are no x_ids */
} bq_gpu_slots;

enum bq_gpu_gate { BQ_GPU_GATE_NONE, BQ_GPU_GATE_PAIRED, BQ_GPU_GATE_INTERLEAVED };

#define BQ_GPU_SQUARED_COLUMNS 16

/* bq_fused_args, with pitches in bytes: one line of constant cache. */
typedef struct bq_gpu_fusion {
    const unsigned char *residual;
    const void *gain;
    unsigned char *gained;
    float *y_squares;
    const float *x_squares; /* or each token's factor, once a kernel has found those */
    long long residual_pitch, gained_pitch;
    float gain_offset, epsilon;
} bq_gpu_fusion;

typedef struct bq_gpu_product {
    bq_gpu_fusion fusion;

    /* What form.cuh adds to the plain product: two lines of constant cache. Pitches are in bytes.
     */
    const bq_gpu_tile_list *list;
    const int *y_rows;
    long long weights_pitch, tail_pitch; /* from expert to expert */
    long long up_weights, up_tail;       /* from the gate's to up's, where they are paired */
    int up_row;                          /* up's first, as that tail counts */
    float alpha, limit;
    bq_gpu_slots slots;
    const float *x_scales, *x_tensor_scale; /* of x's codes or scaled rows, or to quantize by */
    long long x_scale_pitch;                /* in words of 4 bytes, from one along K to the next */
    long long x_scale_token_pitch;          /* and from token to token */

    const unsigned char *tail, *x;
    unsigned char *y;
    const void *bias;
    long long x_pitch, y_pitch; /* bytes from token to token */
    const unsigned char *weights;
    int m, n, k; /* n is the gate's alone where it is paired */
    int slabs;   /* records along K */
} bq_gpu_product;

/* Tiles are numbered so that `band` token tiles walk down the weights together, sharing L2. */
typedef struct bq_gpu_tiling {
    unsigned row_tiles, token_tiles, band;
} bq_gpu_tiling;

/* Where blocks hand each other partial sums. */
typedef struct bq_gpu_exchange {
    unsigned char *slots;
    unsigned long long password;
} bq_gpu_exchange;

#define BQ_GPU_ALIGNING_THREADS 128
#define BQ_GPU_FACTORING_THREADS 128
#define BQ_GPU_SLOT_HEAD_BYTES 128 /* before each warp's sums */

#endif
