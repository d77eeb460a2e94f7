/* What narrow.cu and redo.cu are told. Valid as C and as device code. */
#ifndef BQ_GPU_PLAIN_ARGUMENTS_H
#define BQ_GPU_PLAIN_ARGUMENTS_H

#include "tiles/arguments.h"

/* The token tiles have tile_tokens places each, and a place holds a row of x or none. */
typedef struct bq_gpu_floats {
    bq_gpu_product product; /* whose x is floats */
    unsigned char *narrow_x;
    long long narrow_pitch;
    float *scales; /* by row: what its F16 values must be multiplied by */
    float *doubts; /* by place: the most that narrowing can have moved an output, or 0 */
    unsigned places, tile_tokens;
} bq_gpu_floats;

#endif
