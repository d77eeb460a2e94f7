/*
 * The routings that a fixture's calls take in turn. Those of a token count are drawn once, from
 * fixed seeds, and stay where they are, so graphs and checksums outlast a change of token count.
 */
#include <stdlib.h>

#include "tuner/worker/harness.h"

struct bq_draws {
    bq_draws *next;
    int64_t tokens;
    char *host, *device; /* BQ_DRAWS of them, laid out alike */
    size_t array_bytes, draw_bytes;
    int latest; /* of the latest call */
};

static bq_draw draw_at(const bq_draws *draws, char *memory, int index)
{
    char *start = memory + (size_t)index * draws->draw_bytes;
    return (bq_draw){ (void *)start, (void *)(start + draws->array_bytes),
                      (void *)(start + 2 * draws->array_bytes) };
}

static bq_status fill_draws(bq_harness *harness, bq_fixture *fixture, bq_draws *draws)
{
    const bq_geometry *sizes = &fixture->sizes;
    draws->array_bytes = bq_aligned((size_t)(draws->tokens * sizes->picks) * sizeof(int32_t));
    draws->draw_bytes =
        2 * draws->array_bytes + bq_aligned((size_t)(sizes->experts + 1) * sizeof(int32_t));
    size_t bytes = BQ_DRAWS * draws->draw_bytes;
    draws->host = calloc(1, bytes);
    if (!draws->host)
        return bq_out_of_memory();
    for (int i = 0; i < BQ_DRAWS; i++) {
        bq_draw draw = draw_at(draws, draws->host, i);
        BQ_TRY(bq_routing_draw(&harness->request->routing, &fixture->problem, draws->tokens,
                               (uint64_t)i, &draw));
    }
    void *memory = NULL;
    BQ_TRY(bq_memory_allocate(harness->context, bytes, &memory));
    draws->device = memory;
    fixture->bytes += bytes;
    return bq_memory_copy(harness->context, memory, draws->host, bytes, harness->stream);
}

void bq_draws_free(bq_harness *harness, bq_draws *draws)
{
    while (draws) {
        bq_draws *next = draws->next;
        bq_memory_free(harness->context, draws->device);
        free(draws->host);
        free(draws);
        draws = next;
    }
}

bq_status bq_draws_get(bq_harness *harness, bq_fixture *fixture)
{
    bq_draws **link = &fixture->draws;
    while (*link && (*link)->tokens != harness->request->tokens)
        link = &(*link)->next;
    bq_draws *draws = *link;
    if (draws) {
        *link = draws->next;
    } else {
        draws = calloc(1, sizeof *draws);
        if (!draws)
            return bq_out_of_memory();
        draws->tokens = harness->request->tokens;
        bq_status status = fill_draws(harness, fixture, draws);
        if (status != BQ_OK) {
            bq_draws_free(harness, draws);
            return status;
        }
    }
    draws->next = fixture->draws;
    fixture->draws = draws;
    return BQ_OK;
}

void bq_draws_add_routing(const bq_fixture *fixture, unsigned turn, bq_args *args)
{
    bq_draws *draws = fixture->draws;
    const bq_problem *problem = &fixture->problem;
    draws->latest = (int)(turn % BQ_DRAWS);
    bq_draw draw = draw_at(draws, draws->device, draws->latest);
    args->ids = bq_takes(problem, BQ_ARG_IDS) ? draw.ids : NULL;
    args->offsets = bq_takes(problem, BQ_ARG_OFFSETS) ? draw.offsets : NULL;
    args->routing_weights = bq_takes(problem, BQ_ARG_ROUTING_WEIGHTS) ? draw.weights : NULL;
}

const int32_t *bq_draws_latest_ids(const bq_fixture *fixture)
{
    return draw_at(fixture->draws, fixture->draws->host, fixture->draws->latest).ids;
}

void bq_draws_add_latest(const bq_harness *harness, const bq_fixture *fixture, bq_judging *judging)
{
    const bq_draws *draws = fixture->draws;
    bq_draw draw =
        draw_at(draws, harness->driver->compare ? draws->device : draws->host, draws->latest);
    judging->ids = draw.ids;
    judging->weights = bq_takes(&fixture->problem, BQ_ARG_ROUTING_WEIGHTS) ? draw.weights : NULL;
    judging->picks = fixture->sizes.picks;
}
