#include "tuner/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tuner/base/output.h"

struct bq_numbered {
    uint64_t key;
    size_t ordinal; /* the number plus one; 0 in an empty slot */
};

void bq_need_memory(bool obtained)
{
    if (obtained)
        return;
    (void)fputs("bqtune: out of memory; finished trials are kept\n", stderr);
    bq_remove_draft();
    _exit(1);
}

void *bq_obtained(void *memory)
{
    bq_need_memory(memory != NULL);
    return memory;
}

void *bq_zeroed(size_t count, size_t size)
{
    return bq_obtained(calloc(count ? count : 1, size));
}

void *bq_grow(void *items, size_t count, size_t size)
{
    bool full = (count & (count - 1)) == 0; /* capacities are powers of two */
    return full ? bq_obtained(reallocarray(items, count ? 2 * count : 1, size)) : items;
}

uint64_t bq_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15U + 1;
    hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93U;
    return hash ^ (hash >> 32);
}

uint64_t bq_mix_bytes(uint64_t hash, const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hash = bq_mix(hash, ((const unsigned char *)bytes)[i]);
    return bq_mix(hash, count);
}

uint64_t bq_mix_text(uint64_t hash, const char *text)
{
    return bq_mix_bytes(hash, text, text ? strlen(text) : 0);
}

static struct bq_numbered *slot_of(const bq_numbering *numbering, uint64_t key)
{
    size_t mask = numbering->capacity - 1;
    size_t at = bq_mix(0, key) & mask;
    while (numbering->slots[at].ordinal && numbering->slots[at].key != key)
        at = (at + 1) & mask;
    return &numbering->slots[at];
}

static void enlarge(bq_numbering *numbering)
{
    bq_numbering old = *numbering;
    numbering->capacity = old.capacity ? 2 * old.capacity : 16;
    numbering->slots = BQ_NEW(struct bq_numbered, numbering->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].ordinal)
            *slot_of(numbering, old.slots[i].key) = old.slots[i];
    free(old.slots);
}

size_t bq_number(bq_numbering *numbering, uint64_t key)
{
    if (2 * numbering->count >= numbering->capacity)
        enlarge(numbering);
    struct bq_numbered *slot = slot_of(numbering, key);
    if (!slot->ordinal)
        *slot = (struct bq_numbered){ key, ++numbering->count };
    return slot->ordinal - 1;
}

void bq_numbering_free(bq_numbering *numbering)
{
    free(numbering->slots);
    *numbering = (bq_numbering){ 0 };
}
