/* Which expert and which part of x a slot takes. */
#pragma once
#include "target/numbers.cuh"
#include "tiles/arguments.h"

constexpr u32 SKIPPED = ~0u;

DEVICE u32 x_slot_of(const bq_gpu_slots &slots, u32 slot)
{
    return slots.x_ids ? __ldcg(slots.x_ids + slot) : slot / slots.run;
}

/* SKIPPED if either id is out of range. */
DEVICE u32 expert_of(const bq_gpu_slots &slots, u32 slot)
{
    u32 expert = slots.ids ? __ldcg(slots.ids + slot) : slot % slots.experts;
    bool has_x = !slots.x_ids || x_slot_of(slots, slot) < slots.x_slots;
    return expert < slots.experts && has_x ? expert : SKIPPED;
}
