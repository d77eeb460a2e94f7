/* What every part of libbq needs, and that knows nothing of matmuls. */
#ifndef BQ_BASE_BASE_H
#define BQ_BASE_BASE_H

#include <inttypes.h>

#include "bq_driver.h"

enum { BQ_ALIGNMENT = 256, BQ_REASON_BYTES = 512 };

/* What the `sources` of libbq's own families may fill. An instance holds the first BQ_MAX_KERNELS.
 */
enum { BQ_MAX_SOURCES = 16 };

static inline int64_t bq_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t bq_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t bq_ceil_div(int64_t count, int64_t unit)
{
    return (count + unit - 1) / unit;
}

static inline int64_t bq_round_up(int64_t count, int64_t unit)
{
    return bq_ceil_div(count, unit) * unit;
}

static inline bool bq_is_aligned(const void *pointer, size_t power_of_two)
{
    return ((uintptr_t)pointer & (power_of_two - 1)) == 0;
}

/* FNV-1a. */
#define BQ_HASH_START UINT64_C(0xcbf29ce484222325)
static inline uint64_t bq_hash(uint64_t hash, const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static inline bq_status bq_no_memory(void)
{
    bq_fail(BQ_ERR_MEMORY, "out of host memory");
    return BQ_ERR_MEMORY;
}

/* Returns a failure to the caller. Only for functions that hold nothing to release. */
#define BQ_REQUIRE(pointer)                                                                        \
    do {                                                                                           \
        if (!(pointer)) {                                                                          \
            bq_fail(BQ_ERR_INPUT, "%s: %s is NULL", __func__, #pointer);                           \
            return BQ_ERR_INPUT;                                                                   \
        }                                                                                          \
    } while (0)

/* sized.c: a caller's struct, whose first member is its size, to and from this library's. */
bq_status bq_struct_read(const char *type, const void *theirs, void *ours, size_t our_size);
bq_status bq_struct_write(const char *type, const void *ours, size_t our_size, void *theirs);
/* Refuses a struct from later headers that sets a member in the place of `reserved`. */
bq_status bq_check_reserved(const char *type, const uint32_t *reserved, size_t count);

/* fan_out.c: calls `work` for each index below `count`, on several threads. */
void bq_fan_out(size_t count, void (*work)(void *context, size_t index), void *context);

#endif
