/*
 * The plans worth timing. For each tile width that suits the rows of an expert, the model keeps a
 * few plans of each matmul, and those come with other launch settings too. The proposals are their
 * pairs, which cost few kernels.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/experts/experts.h"

enum { KEPT = 6, VARIED = 3, MOST_PLANS = KEPT + 4 * VARIED, WIDTHS = 3, MOST_WIDTHS = 16 };

/* Rows for each active expert, beyond which reading its weights once for each cannot pay. */
static const double MOST_DIRECT_SHARING = 2;

/* One matmul's plan, as its engine's parameters. */
typedef struct scored {
    bq_params params;
    double estimate_us;
} scored;

typedef struct shortlist {
    scored best[MOST_PLANS];
    size_t count;
} shortlist;

typedef struct search {
    bq_recipe recipe;
    const bq_site *site;
    int64_t tokens;
    int matmuls[BQ_MAX_AXES];   /* bq_chain_axis_matmul */
    size_t places[BQ_MAX_AXES]; /* bq_chain_engine_axis */
    bool settled[BQ_MAX_AXES];  /* by the engine, and so not searched */
} search;

static bool is_own(const search *at, int matmul, size_t axis)
{
    return at->matmuls[axis] == matmul || (at->matmuls[axis] < 0 && matmul == BQ_FIRST);
}

/* Of equals, only the first is kept: they differ in a setting that does nothing here. */
static void keep(shortlist *list, scored plan)
{
    size_t place = 0;
    while (place < list->count && list->best[place].estimate_us < plan.estimate_us)
        place++;
    if (place == KEPT || (place < list->count && list->best[place].estimate_us == plan.estimate_us))
        return;
    list->count += list->count < KEPT;
    memmove(list->best + place + 1, list->best + place, (list->count - 1 - place) * sizeof plan);
    list->best[place] = plan;
}

/* Steps to the next combination of one matmul's own axes. False after the last. */
static bool advance(const search *at, int matmul, size_t *indices, bq_params *params)
{
    const bq_family *family = at->recipe.family;
    for (size_t i = 1; i < family->axis_count; i++) {
        if (!is_own(at, matmul, i) || at->settled[i])
            continue;
        indices[i] = (indices[i] + 1) % family->axes[i].count;
        params->values[at->places[i]] = family->axes[i].values[indices[i]];
        if (indices[i])
            return true;
    }
    return false;
}

/* These need no new kernel. Values that the family or the engine refuses are dropped later. */
static void add_variants(const bq_engine *engine, shortlist *list)
{
    static const struct {
        const char *axis;
        int change;
    } variants[] = { { "stages", -1 }, { "stages", 1 }, { "stages", 3 }, { "tail", 2 } };
    size_t varied = list->count < VARIED ? list->count : VARIED;
    for (size_t i = 0; i < varied * BQ_COUNT(variants); i++) {
        scored plan = list->best[i / BQ_COUNT(variants)];
        int32_t *value =
            bq_chain_value(engine, &plan.params, variants[i % BQ_COUNT(variants)].axis);
        if (!value)
            continue;
        *value += variants[i % BQ_COUNT(variants)].change;
        list->best[list->count++] = plan;
    }
}

static shortlist list_matmul(const search *at, bq_chain *chain, int matmul, const bq_load *load)
{
    const bq_engine *engine = at->recipe.engine;
    bq_instance *instance = &chain->matmuls[matmul].instance;
    bq_problem problem;
    int64_t tokens;
    bq_site equivalent = bq_chain_equivalent(&chain->matmuls[matmul], load, &problem, &tokens);
    shortlist list = { .count = 0 };
    size_t indices[BQ_MAX_AXES] = { 0 };
    do {
        if (bq_chain_settles(at->recipe))
            engine->settle(&equivalent, tokens, &instance->params);
        if (!engine->family->why_not(&instance->site, &instance->params))
            keep(&list, (scored){ instance->params, bq_chain_matmul_us(chain, matmul, load) });
    } while (advance(at, matmul, indices, &instance->params));
    add_variants(engine, &list);
    return list;
}

static void adopt(const search *at, int matmul, const scored *child, bq_params *params)
{
    for (size_t i = 0; i < at->recipe.family->axis_count; i++)
        if (is_own(at, matmul, i))
            params->values[i] = child->params.values[at->places[i]];
}

typedef struct width {
    bq_params favourite;
    shortlist lists[2];
    double estimate_us; /* infinite if no plan is legal */
} width;

static width study_width(const search *at, int tile_tokens)
{
    const bq_family *family = at->recipe.family;
    width found = { .estimate_us = INFINITY };
    for (size_t i = 0; i < family->axis_count; i++)
        found.favourite.values[i] = i ? family->axes[i].values[0] : tile_tokens;
    bq_chain chain;
    bq_chain_make(at->recipe, at->site, &found.favourite, &chain);
    bq_load load = bq_chain_expected_load(&chain, at->site->problem, at->tokens);
    for (int i = 0; i < chain.matmul_count; i++) {
        found.lists[i] = list_matmul(at, &chain, i, &load);
        if (!found.lists[i].count)
            return found;
        adopt(at, i, found.lists[i].best, &found.favourite);
    }
    found.estimate_us = bq_chain_estimate_us(at->recipe, at->site, &found.favourite, at->tokens);
    return found;
}

/* The axes that both matmuls share, but for the width. */
static void vary_shared(const search *at, const bq_params *favourite, bq_proposals *proposals)
{
    const bq_family *family = at->recipe.family;
    for (size_t i = 1; i < family->axis_count; i++)
        for (size_t j = 0; at->matmuls[i] < 0 && j < family->axes[i].count; j++) {
            bq_params params = *favourite;
            params.values[i] = family->axes[i].values[j];
            proposals->add(proposals, &params);
        }
}

/* Only the likeliest width gets every pair. The others change one matmul at a time. */
static void propose_width(const search *at, const width *found, bool crossed,
                          bq_proposals *proposals)
{
    const shortlist *firsts = &found->lists[BQ_FIRST], *downs = &found->lists[BQ_DOWN];
    for (size_t i = 0; i < firsts->count; i++)
        for (size_t j = 0; j == 0 || (j < downs->count && (crossed || i == 0)); j++) {
            bq_params params = found->favourite;
            adopt(at, BQ_FIRST, &firsts->best[i], &params);
            if (downs->count)
                adopt(at, BQ_DOWN, &downs->best[j], &params);
            proposals->add(proposals, &params);
        }
    vary_shared(at, &found->favourite, proposals);
}

static int by_estimate(const void *first, const void *second)
{
    const width *a = first, *b = second;
    return (a->estimate_us > b->estimate_us) - (a->estimate_us < b->estimate_us);
}

static search start_search(bq_recipe recipe, const bq_site *site, int64_t tokens)
{
    search at = { .recipe = recipe, .site = site, .tokens = tokens };
    for (size_t i = 0; i < recipe.family->axis_count; i++) {
        at.matmuls[i] = bq_chain_axis_matmul(recipe, i);
        at.places[i] = bq_chain_engine_axis(recipe, i);
        const char *name = recipe.engine->family->axes[at.places[i]].name;
        at.settled[i] = bq_chain_settles(recipe) && (at.matmuls[i] < 0 || !strcmp(name, "stages"));
    }
    return at;
}

void bq_chain_propose(bq_recipe recipe, const bq_site *site, bq_proposals *proposals)
{
    search at = start_search(recipe, site, proposals->tokens);
    const bq_axis *tokens = recipe.family->axes;
    bq_load load = bq_chain_expected_load(&(bq_chain){ .tile_tokens = 1, .width_step = 1 },
                                          site->problem, at.tokens);
    double mean = load.rows / load.actives, most = fmin(mean + 4 * sqrt(mean), load.rows);
    double least = fmin(mean, tokens->values[tokens->count - 1] / 4.0);
    if (recipe.direct && mean > MOST_DIRECT_SHARING)
        return;
    width widths[MOST_WIDTHS];
    size_t count = 0;
    for (size_t i = 0; i < tokens->count && (i == 0 || tokens->values[i - 1] < most); i++)
        if (tokens->values[i] >= least)
            widths[count++] = study_width(&at, tokens->values[i]);
    qsort(widths, count, sizeof *widths, by_estimate);
    for (size_t i = 0; i < count && i < WIDTHS; i++)
        if (isfinite(widths[i].estimate_us) && widths[i].estimate_us <= proposals->to_beat_us)
            propose_width(&at, &widths[i], i == 0, proposals);
}
