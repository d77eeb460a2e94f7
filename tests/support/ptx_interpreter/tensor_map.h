/* What stands in the 128 opaque bytes of a CUtensorMap. */
#ifndef BQ_TESTS_PTX_TENSOR_MAP_H
#define BQ_TESTS_PTX_TENSOR_MAP_H

#include <stdint.h>

enum { PTX_MOST_DIMENSIONS = 5 };

/* Past `rank`, sizes and boxes are 1. */
typedef struct ptx_tensor_map {
    unsigned char *base;
    uint64_t sizes[PTX_MOST_DIMENSIONS], pitches[PTX_MOST_DIMENSIONS - 1];
    uint32_t box[PTX_MOST_DIMENSIONS], rank, element_bytes;
    uint32_t swizzle_bytes; /* 32, 64 or 128, or 16 for none */
} ptx_tensor_map;

#endif
