/*
 * Memory, lists, hashes and maps for all of the tuner.
 *
 * Every finished trial is already committed and workers die with their parent, so running out of
 * memory loses nothing: these functions say so and exit, and their callers need no failure path.
 */
#ifndef BQ_TUNER_BASE_MEMORY_H
#define BQ_TUNER_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed, and never NULL. */
void *bq_zeroed(size_t count, size_t size) __attribute__((returns_nonnull));
#define BQ_NEW(type, count) ((type *)bq_zeroed(count, sizeof(type)))
/* For what other functions allocate. */
void bq_need_memory(bool obtained);
void *bq_obtained(void *memory) __attribute__((returns_nonnull));

/* Makes room for one more item, in an array that has only ever grown through this function. */
void *bq_grow(void *items, size_t count, size_t size);
#define BQ_APPEND(items, count, item)                                                              \
    ((items) = bq_grow(items, count, sizeof(__typeof__(*(items)))), (items)[(count)++] = (item))

static inline int64_t bq_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t bq_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* Databases hold these hashes, so they never change. NULL counts as an empty text. */
uint64_t bq_mix(uint64_t hash, uint64_t value);
uint64_t bq_mix_bytes(uint64_t hash, const void *bytes, size_t count);
uint64_t bq_mix_text(uint64_t hash, const char *text);

/* Numbers keys from 0, in the order in which they are first seen. Start from all zeros. */
typedef struct bq_numbering {
    struct bq_numbered *slots;
    size_t count, capacity;
} bq_numbering;

size_t bq_number(bq_numbering *numbering, uint64_t key);
void bq_numbering_free(bq_numbering *numbering);

#endif
