/*
 * From ids or offsets to each expert's picks. No value of theirs leads outside the buffers.
 */
#include "cpu/layer/layer.h"

int64_t bq_cpu_x_row(const bq_geometry *sizes, const bq_call *call, int64_t pick)
{
    int64_t row = pick / sizes->picks;
    int64_t slot = row / call->slot_rows;
    int64_t x_slot =
        call->x_ids ? call->x_ids[slot] : slot * call->x_slots / (call->tokens / call->slot_rows);
    if (x_slot < 0 || x_slot >= call->x_slots)
        return -1;
    return x_slot * call->slot_rows + row % call->slot_rows;
}

/* -1 if the pick is skipped. */
static int64_t expert_of(const bq_geometry *sizes, const bq_call *call, int64_t pick)
{
    int64_t slot = pick / call->slot_rows;
    int64_t expert = call->ids ? call->ids[slot] : slot % sizes->experts;
    return expert >= 0 && expert < sizes->experts && bq_cpu_x_row(sizes, call, pick) >= 0 ? expert
                                                                                          : -1;
}

static void follow_offsets(const bq_geometry *sizes, const bq_call *call,
                           const bq_cpu_groups *groups)
{
    int32_t start = 0;
    for (int64_t i = 0; i <= sizes->experts; i++) {
        if (call->offsets[i] > start)
            start = (int32_t)bq_min(call->offsets[i], call->tokens);
        groups->starts[i] = start;
    }
    for (int32_t row = 0; row < start; row++)
        groups->picks[row] = row;
}

/* A counting sort. Each group is filled from its end, which leaves `starts` at its start. */
static void sort_by_id(const bq_geometry *sizes, const bq_call *call, const bq_cpu_groups *groups)
{
    int64_t picks = call->tokens * sizes->picks;
    memset(groups->starts, 0, (size_t)(sizes->experts + 1) * sizeof *groups->starts);
    for (int64_t pick = 0; pick < picks; pick++) {
        int64_t expert = expert_of(sizes, call, pick);
        if (expert >= 0)
            groups->starts[expert]++;
    }
    for (int64_t i = 1; i <= sizes->experts; i++)
        groups->starts[i] += groups->starts[i - 1];
    for (int64_t pick = picks; pick-- > 0;) {
        int64_t expert = expert_of(sizes, call, pick);
        if (expert >= 0)
            groups->picks[--groups->starts[expert]] = (int32_t)pick;
    }
}

void bq_cpu_group(const bq_geometry *sizes, const bq_call *call, const bq_cpu_groups *groups)
{
    if (call->offsets)
        follow_offsets(sizes, call, groups);
    else
        sort_by_id(sizes, call, groups);
}
