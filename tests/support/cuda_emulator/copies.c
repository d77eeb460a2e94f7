/* mbarrier and the copy engine. A copy lands at once, which is worst for a stage still in use. */
#include <string.h>

#include "emulator.h"

typedef struct barrier_state {
    uint8_t count, parity;
    int16_t missing_arrivals;
    int32_t missing_bytes;
} barrier_state;

static barrier_state *state_of(uint32_t barrier)
{
    return (barrier_state *)emulator_shared(barrier, sizeof(barrier_state));
}

void emulator_barrier_init(uint32_t barrier, int count)
{
    *state_of(barrier) = (barrier_state){ .count = count, .missing_arrivals = (int16_t)count };
}

void emulator_barrier_add(uint32_t barrier, int arrivals, int expected_bytes)
{
    barrier_state *state = state_of(barrier);
    state->missing_arrivals = (int16_t)(state->missing_arrivals - arrivals);
    state->missing_bytes += expected_bytes;
    emulator_require(state->missing_arrivals >= 0, "a barrier is made first, and not overrun");
    if (state->missing_arrivals == 0 && state->missing_bytes == 0)
        *state = (barrier_state){ state->count, !state->parity, state->count, 0 };
}

void emulator_barrier_wait(uint32_t barrier, uint32_t parity)
{
    while (state_of(barrier)->parity == parity)
        emulator_yield();
}

void emulator_copy(uint32_t to, const void *from, int bytes, uint32_t barrier)
{
    emulator_require((to | (uintptr_t)from | bytes) % 16 == 0, "copies are aligned to 16 bytes");
    memcpy(emulator_shared(to, bytes), from, bytes);
    emulator_barrier_add(barrier, 0, -bytes);
}

/* Rows are 128 bytes. What lies outside the tensor is zero. */
void emulator_copy_box(uint32_t to, const emulator_map *map, const int at[3], uint32_t barrier)
{
    uint32_t rows = map->box[1] * map->box[2];
    emulator_require(map->rank == 3 && map->swizzle_bytes == 128, "a box has swizzled lines");
    emulator_require(to % 1024 == 0, "a swizzled box is aligned to 1,024 bytes");
    for (uint32_t i = 0; i < rows; i++) {
        uint64_t row = at[1] + i % map->box[1], plane = at[2] + i / map->box[1];
        uint64_t left = (uint64_t)at[0] < map->sizes[0] ? map->sizes[0] - at[0] : 0;
        unsigned char line[128] = { 0 };
        if (row < map->sizes[1] && plane < map->sizes[2])
            memcpy(line,
                   map->base + row * map->pitches[0] + plane * map->pitches[1] +
                       (size_t)map->element_bytes * at[0],
                   map->element_bytes * (left < map->box[0] ? left : map->box[0]));
        for (uint32_t cell = 0; cell < 128; cell += 16)
            memcpy(emulator_shared(emulator_swizzle(to + i * 128 + cell), 16), line + cell, 16);
    }
    emulator_barrier_add(barrier, 0, -128 * (int)rows);
}

/* One plane of rows of 128 bytes. What lies outside the tensor is dropped. */
void emulator_store_box(const emulator_map *map, const int at[3], uint32_t from)
{
    size_t bytes = map->element_bytes;
    emulator_require(from % 1024 == 0, "a swizzled box is aligned to 1,024 bytes");
    for (uint32_t i = 0; i < map->box[0] * map->box[1]; i++) {
        uint64_t column = at[0] + i % map->box[0], row = at[1] + i / map->box[0];
        if (column < map->sizes[0] && row < map->sizes[1])
            memcpy(map->base + row * map->pitches[0] + column * bytes,
                   emulator_shared(emulator_swizzle(from + i * bytes), bytes), bytes);
    }
}
