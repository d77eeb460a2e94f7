/*
 * Orders of summation. Two plans of one order give a row the same bits, in any batch. So a
 * batch-invariant problem keeps to one order, and is otherwise free to change plans with the count.
 *
 * An order that divides K suits few tokens, and one that does not suits many. Each is judged by its
 * best plan at every count, whichever count that plan was proposed for.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

enum { MOST_MET = 64, JUDGED_COUNTS = 14 }; /* powers of two, from 1 to 8192 */

uint64_t bq_plan_order(const bq_site *site, const bq_plan *plan, char name[BQ_ORDER_BYTES])
{
    bq_problem form;
    bq_site own = bq_site_for(site, plan->family, &form);
    name[0] = '\0';
    if (!plan->family->order || !plan->family->order(&own, &plan->params, name))
        return 0;
    return bq_hash(BQ_HASH_START + form.quantize_activations, name, strlen(name)) | 1;
}

typedef struct met_order {
    uint64_t key;
    bq_candidate best[JUDGED_COUNTS];
} met_order;

typedef struct census {
    const bq_order_rules *rules;
    size_t count_index, met_count;
    met_order met[MOST_MET];
} census;

static void note(bq_sieve *sieve, const bq_candidate *candidate)
{
    census *all = sieve->taker;
    if (!all->rules->allows(all->rules->user, &candidate->plan))
        return;
    uint64_t key = bq_plan_order(sieve->site, &candidate->plan, (char[BQ_ORDER_BYTES]){ 0 });
    size_t place = 0;
    while (place < all->met_count && all->met[place].key != key)
        place++;
    if (!key || place == MOST_MET)
        return;
    all->met_count += place == all->met_count;
    all->met[place].key = key;
    bq_candidate *best = &all->met[place].best[all->count_index];
    if (!best->plan.family || candidate->estimate_us < best->estimate_us)
        *best = *candidate;
}

static bool is_judged(const bq_order_rules *rules, size_t index)
{
    int64_t tokens = INT64_C(1) << index;
    return (2 * tokens > rules->min_tokens || index + 1 == JUDGED_COUNTS) &&
           (!rules->max_tokens || tokens < 2 * rules->max_tokens);
}

static bq_order judge(const bq_site *site, const bq_order_rules *rules, const met_order *met)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < JUDGED_COUNTS; i++) {
        if (!is_judged(rules, i))
            continue;
        double least_us = INFINITY;
        for (const bq_candidate *each = met->best; each < met->best + JUDGED_COUNTS; each++)
            if (each->plan.family)
                least_us = fmin(least_us, bq_plan_estimate_us(site, &each->plan, INT64_C(1) << i));
        sum += log(least_us);
        count++;
    }
    return (bq_order){ met->key, exp(sum / count) };
}

static int by_estimate(const void *left, const void *right)
{
    const bq_order *a = left, *b = right;
    if (a->estimate_us != b->estimate_us)
        return a->estimate_us < b->estimate_us ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

bq_status bq_orders_rank(const bq_site *site, const bq_order_rules *rules,
                         bq_order best[BQ_RANKED_ORDERS])
{
    census *all = calloc(1, sizeof *all);
    if (!all)
        return bq_no_memory();
    all->rules = rules;
    bq_site alone = *site; /* so that every binding of a problem comes to the same order */
    alone.dependent_launch = false;
    for (; all->count_index < JUDGED_COUNTS; all->count_index++) {
        bq_proposals proposals = { INT64_C(1) << all->count_index, INFINITY, NULL };
        for (size_t i = 0; is_judged(rules, all->count_index) && bq_family_at(i); i++)
            bq_sieve_run(&(bq_sieve){ proposals, &alone, bq_family_at(i), note, all });
    }
    bq_order orders[MOST_MET] = { 0 };
    for (size_t i = 0; i < all->met_count; i++)
        orders[i] = judge(&alone, rules, &all->met[i]);
    qsort(orders, all->met_count, sizeof *orders, by_estimate);
    memcpy(best, orders, BQ_RANKED_ORDERS * sizeof *best);
    free(all);
    return BQ_OK;
}

bool bq_keeps_order(const bq_site *site, const bq_plan *plan, uint64_t order)
{
    return !order || bq_plan_order(site, plan, (char[BQ_ORDER_BYTES]){ 0 }) == order;
}
