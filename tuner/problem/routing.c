#include "tuner/problem/routing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bq_inputs.h"
#include "tuner/base/memory.h"

enum { MOST_TRIES = 32 };

typedef struct expert {
    double share, end; /* the end of its stretch, with all the shares laid in a line */
    int64_t taken_by;  /* the latest token to pick it */
} expert;

typedef struct urn {
    expert *experts;
    int64_t count;
    uint64_t state;
} urn;

static double share_of(const bq_routing *routing, int64_t id)
{
    if (!routing)
        return 1;
    return routing->count ? routing->counts[id] : pow((double)(id + 1), -routing->skew);
}

/* However skewed the shares, one token's picks differ. */
double bq_routing_reach(const bq_routing *routing, const bq_problem *problem, int64_t tokens)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    double total = 0, reached = 0;
    for (int64_t id = 0; id < sizes.experts; id++)
        total += share_of(routing, id);
    double possible = 0;
    for (int64_t id = 0; id < sizes.experts; id++) {
        double chance = fmin(1, (double)sizes.picks * share_of(routing, id) / total);
        reached += 1 - pow(1 - chance, (double)tokens);
        possible += chance > 0;
    }
    return fmax(reached, fmin((double)sizes.picks, possible)) / (double)sizes.experts;
}

static int64_t any_expert(urn *from)
{
    double point = bq_random_uniform(&from->state) * from->experts[from->count - 1].end;
    int64_t low = 0;
    for (int64_t high = from->count - 1; low < high;) {
        int64_t middle = (low + high) / 2;
        if (point < from->experts[middle].end)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* If the token already has nearly all that is likely, it takes the first expert that is left. */
static int32_t pick(urn *from, int64_t token)
{
    for (int64_t try = 0; try < MOST_TRIES + from->count; try++) {
        int64_t id = try < MOST_TRIES ? any_expert(from) : try - MOST_TRIES;
        if (from->experts[id].taken_by != token && from->experts[id].share > 0) {
            from->experts[id].taken_by = token;
            return (int32_t)id;
        }
    }
    return -1;
}

static void sort_into_groups(int64_t experts, int64_t tokens, const bq_draw *draw)
{
    memset(draw->offsets, 0, (size_t)(experts + 1) * sizeof *draw->offsets);
    for (int64_t i = 0; i < tokens; i++)
        draw->offsets[draw->ids[i] + 1]++;
    for (int32_t id = 0; id < experts; id++) {
        draw->offsets[id + 1] += draw->offsets[id];
        for (int32_t row = draw->offsets[id]; row < draw->offsets[id + 1]; row++)
            draw->ids[row] = id;
    }
}

bq_status bq_routing_draw(const bq_routing *routing, const bq_problem *problem, int64_t tokens,
                          uint64_t seed, const bq_draw *draw)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    urn from = { BQ_NEW(expert, (size_t)sizes.experts), sizes.experts, seed };
    double end = 0;
    for (int64_t i = 0; i < sizes.experts; i++) {
        double share = share_of(routing, i);
        from.experts[i] = (expert){ share, end += share, -1 };
    }
    for (int64_t i = 0; i < tokens * sizes.picks; i++) {
        draw->ids[i] = pick(&from, i / sizes.picks);
        draw->weights[i] = (0.5F + bq_random_uniform(&from.state)) / (float)sizes.picks;
    }
    free(from.experts);
    if (bq_takes(problem, BQ_ARG_OFFSETS))
        sort_into_groups(sizes.experts, tokens, draw);
    return BQ_OK;
}
