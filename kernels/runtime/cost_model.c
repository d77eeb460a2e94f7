/*
 * The plans of a problem that no table covers, from the families' own estimates.
 *
 * Token counts are cut into cells that end where token tiles do. Every family's proposals are
 * sifted at the end of some of them, and the few best of each sifting go into a pool. Taking each
 * cell's winner would cost a second of compiling per cell, for differences finer than an estimate
 * can see. So a kernel has a price, and a few are bought: those with the least regret and price in
 * all. Each cell then takes the best plan that launches any of them, which costs nothing more.
 *
 * That is done with the shipped constants. A table's fit then chooses again, but only among the
 * families that it measured, and only in the cells where it measured the first choice's family.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

enum { CELLS = BQ_CELLS, KEPT_PER_SIFTING = 8, LAST_RESORT_TOKENS = 64 };
enum { MOST_KERNELS = 12, BUYING_ROUNDS = 3 };

/* In units of regret: the fraction by which a plan is slower than a cell's best. */
static const double KERNEL_PRICE = 0.02; /* over one doubling of the token count */
static const double NEGLIGIBLE = 0.005;
static const double HOPELESS = 1e6;
/* A vendor picks its algorithm for a token count. No estimate knows how it does at another. */
static const double VENDOR_DOUBT = 0.1;

static const double POOL_MARGIN = 1.1; /* runners-up are within this of the winner */

/* Each is the end of a cell. */
static const int64_t siftings[] = {
    1,    2,    4,    8,    16,   24,   32,   48,   64,   80,   96,    128,
    160,  192,  224,  256,  320,  384,  448,  512,  640,  768,  896,   1024,
    1280, 1536, 1792, 2048, 2560, 3072, 4096, 5120, 6144, 8192, 12288, 16384,
};

enum { SIFTINGS = BQ_COUNT(siftings) };

/*
 * 1, 2, 4, every eighth count up to 128, and sixteen to each doubling up to 16384. The last cell
 * has no end, so it is judged where no plan gains by fitting whole waves.
 */
static int64_t cell_tokens(size_t cell)
{
    if (cell == CELLS - 1)
        return 100000;
    if (cell < 3)
        return INT64_C(1) << cell;
    if (cell < 18)
        return 8 * ((int64_t)cell - 2);
    return (int64_t)(128 + 8 * ((cell - 18) % 16)) << ((cell - 18) / 16);
}

/* The doublings that it spans, up to one, and a half more for a power of two, which is common. */
static double cell_weight(size_t cell)
{
    int64_t tokens = cell_tokens(cell);
    double width = cell ? log2((double)tokens / (double)cell_tokens(cell - 1)) : 1;
    return fmin(width, 1) + (tokens & (tokens - 1) ? 0 : 0.5);
}

size_t bq_cell_of(int64_t tokens)
{
    size_t cell = 0;
    while (tokens > bq_cell_end(cell))
        cell++;
    return cell;
}

int64_t bq_cell_end(size_t cell)
{
    return cell + 1 < CELLS ? cell_tokens(cell) : BQ_ANY_TOKENS;
}

/* The best candidates so far, lowest estimate first. Of equals, only the first proposed is kept. */
typedef struct shortlist {
    bq_candidate best[KEPT_PER_SIFTING];
    size_t count;
    const bq_bars *bars;
    double caution; /* of the family being sifted */
} shortlist;

static void keep(bq_sieve *sieve, const bq_candidate *proposed)
{
    shortlist *list = sieve->taker;
    const bq_candidate *candidate =
        &(bq_candidate){ proposed->plan, proposed->estimate_us * list->caution };
    size_t place = 0;
    for (; place < list->count && list->best[place].estimate_us <= candidate->estimate_us; place++)
        if (list->best[place].estimate_us == candidate->estimate_us)
            return;
    /* Opening a vendor's library is slow, so that waits until its family could win. */
    if (place == KEPT_PER_SIFTING || bq_barred(list->bars, &candidate->plan, BQ_SOURCE_MODEL) ||
        !bq_keeps_order(sieve->site, &candidate->plan, list->bars->order) ||
        !bq_family_has_library(sieve->family))
        return;
    if (list->count < KEPT_PER_SIFTING)
        list->count++;
    memmove(list->best + place + 1, list->best + place,
            (list->count - 1 - place) * sizeof *list->best);
    list->best[place] = *candidate;

    double limit_us = list->best[0].estimate_us * POOL_MARGIN;
    while (list->count > 1 && list->best[list->count - 1].estimate_us > limit_us)
        list->count--;
    sieve->proposals.to_beat_us =
        list->count == KEPT_PER_SIFTING ? list->best[KEPT_PER_SIFTING - 1].estimate_us : limit_us;
}

typedef struct roster {
    const bq_family *families[BQ_MAX_REGISTERED];
    size_t count;
} roster;

static void list_families(const bq_site *site, const roster *excluded, bool last_resorts,
                          roster *eligible)
{
    eligible->count = 0;
    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++) {
        bool wanted = family->strategy != BQ_STRATEGY_RESIDENT &&
                      !bq_family_is_unproven(family, &site->device->caps) &&
                      (!last_resorts || bq_is_last_resort(family, site->problem)) &&
                      bq_family_reads(family, site->layout);
        for (size_t j = 0; excluded && j < excluded->count; j++)
            wanted = wanted && excluded->families[j] != family;
        if (wanted)
            eligible->families[eligible->count++] = family;
    }
}

/* What a family's estimates are multiplied by. Infinite where the fit says nothing of it. */
static double caution(const bq_cost_fit *fit, const bq_family *family, int64_t tokens)
{
    for (size_t i = 0; fit && i < fit->count; i++) {
        const bq_family_fit *each = &fit->families[i];
        if (each->family == family && tokens >= each->min_tokens && tokens <= each->max_tokens)
            return 1 + each->doubt;
    }
    return fit ? INFINITY : 1;
}

static shortlist sift_families(const bq_site *site, const bq_bars *bars, const bq_cost_fit *fit,
                               const roster *families, int64_t tokens)
{
    shortlist list = { .bars = bars };
    bq_sieve sieve = { { tokens, INFINITY, NULL }, site, NULL, keep, &list };
    for (size_t i = 0; i < families->count; i++) {
        sieve.family = families->families[i];
        /* A sifting serves the cells below it too. */
        list.caution =
            fmin(caution(fit, sieve.family, tokens), caution(fit, sieve.family, tokens / 2 + 1));
        if (isfinite(list.caution))
            bq_sieve_run(&sieve);
    }
    return list;
}

bool bq_last_resort(const bq_site *site, const bq_bars *bars, bq_plan *plan)
{
    roster families;
    list_families(site, NULL, true, &families);
    shortlist list = sift_families(site, bars, NULL, &families, LAST_RESORT_TOKENS);
    *plan = list.best[0].plan;
    return list.count > 0;
}

typedef struct contender {
    bq_plan plan;
    struct kernel *kernel;
    bool shortlisted[SIFTINGS];
    double regret[CELLS];
} contender;

/* What some contenders have in common: all that they compile. Key 0 is nothing, and is free. */
typedef struct kernel {
    uint64_t key;
    double regret[CELLS]; /* of its best contender */
    bool bought;
} kernel;

typedef struct pool {
    contender contenders[SIFTINGS * KEPT_PER_SIFTING];
    kernel kernels[SIFTINGS * KEPT_PER_SIFTING];
    size_t count, kernel_count;
    double weights[CELLS];
    const bq_cost_fit *fit; /* or NULL */
} pool;

static bq_status admit(const bq_site *site, const bq_plan *plan, size_t sifting, pool *all)
{
    contender *entry = all->contenders;
    while (entry < all->contenders + all->count && !bq_plan_equal(&entry->plan, plan))
        entry++;
    entry->shortlisted[sifting] = true;
    if (entry < all->contenders + all->count)
        return BQ_OK;

    uint64_t key = 0;
    BQ_TRY(bq_plan_kernel_key(site, plan, &key));
    kernel *shared = all->kernels;
    while (shared < all->kernels + all->kernel_count && shared->key != key)
        shared++;
    if (shared == all->kernels + all->kernel_count)
        all->kernels[all->kernel_count++] = (kernel){ .key = key, .bought = !key };
    entry->plan = *plan;
    entry->kernel = shared;
    all->count++;
    return BQ_OK;
}

static bq_status fill_pool(const bq_site *site, const bq_bars *bars, const roster *excluded,
                           pool *all)
{
    roster families;
    list_families(site, excluded, false, &families);
    for (size_t sifting = 0; sifting < SIFTINGS; sifting++) {
        shortlist list = sift_families(site, bars, all->fit, &families, siftings[sifting]);
        for (size_t i = 0; i < list.count; i++)
            BQ_TRY(admit(site, &list.best[i].plan, sifting, all));
    }
    bq_plan last_resort;
    if (!all->count && bq_last_resort(site, bars, &last_resort))
        return admit(site, &last_resort, 0, all);
    return BQ_OK;
}

/* Leaves a regret from 0 to HOPELESS for every contender, whatever the estimates are. */
static void score_cell(const bq_site *site, pool *all, size_t cell)
{
    int64_t tokens = cell_tokens(cell);
    size_t sifting = 0;
    while (sifting + 1 < SIFTINGS && siftings[sifting] < tokens)
        sifting++;
    double best_us = INFINITY;
    for (contender *each = all->contenders; each < all->contenders + all->count; each++) {
        const bq_family *family = each->plan.family;
        double time_us =
            bq_plan_estimate_us(site, &each->plan, tokens) * caution(all->fit, family, tokens);
        if (family->library && !each->shortlisted[sifting])
            time_us *= 1 + VENDOR_DOUBT;
        each->regret[cell] = isnan(time_us) ? INFINITY : fmax(time_us, 1e-9);
        each->kernel->regret[cell] = HOPELESS;
        best_us = fmin(best_us, each->regret[cell]);
    }
    for (contender *each = all->contenders; each < all->contenders + all->count; each++) {
        each->regret[cell] = fmin(each->regret[cell] / best_us - 1, HOPELESS);
        each->kernel->regret[cell] = fmin(each->kernel->regret[cell], each->regret[cell]);
    }
}

/* The kernel that saves the most regret beyond those bought. NULL if none is worth its price. */
static kernel *best_buy(pool *all)
{
    const kernel *end = all->kernels + all->kernel_count;
    double regret[CELLS];
    for (size_t cell = 0; cell < CELLS; cell++)
        regret[cell] = 2 * HOPELESS;
    for (const kernel *each = all->kernels; each < end; each++)
        for (size_t cell = 0; each->bought && cell < CELLS; cell++)
            regret[cell] = fmin(regret[cell], each->regret[cell]);

    kernel *best = NULL;
    double best_saving = KERNEL_PRICE;
    for (kernel *each = all->kernels; each < end; each++) {
        double saving = 0;
        for (size_t cell = 0; cell < CELLS; cell++)
            if (each->regret[cell] < regret[cell])
                saving += all->weights[cell] * (regret[cell] - each->regret[cell]);
        if (saving > best_saving) {
            best = each;
            best_saving = saving;
        }
    }
    return best;
}

/* The first round buys greedily. Later ones trade each kernel in, now that the others are known. */
static void buy_kernels(pool *all)
{
    kernel *slots[MOST_KERNELS] = { 0 };
    for (size_t turn = 0; turn < BUYING_ROUNDS * MOST_KERNELS; turn++) {
        kernel **slot = &slots[turn % MOST_KERNELS];
        if (*slot)
            (*slot)->bought = false;
        *slot = best_buy(all);
        if (*slot)
            (*slot)->bought = true;
    }
}

static void pick_plans(const pool *all, bq_defaults *model)
{
    const contender *end = all->contenders + all->count;
    const contender *current = all->contenders;
    for (size_t cell = 0; cell < CELLS; cell++) {
        const contender *best = current;
        for (const contender *each = all->contenders; each < end; each++)
            if (each->kernel->bought &&
                (!best->kernel->bought || each->regret[cell] < best->regret[cell]))
                best = each;
        if (cell == 0 || current->regret[cell] > best->regret[cell] + NEGLIGIBLE)
            current = best;
        model->fitted[cell] &= current->regret[cell] < HOPELESS;
        if (!all->fit || model->fitted[cell])
            model->plans[cell] = current->plan;
    }
}

typedef struct eligibility {
    roster families;
    const bq_bars *bars;
} eligibility;

static bool is_eligible(const void *user, const bq_plan *plan)
{
    const eligibility *rules = user;
    bool listed = false;
    for (size_t i = 0; i < rules->families.count; i++)
        listed |= rules->families.families[i] == plan->family;
    return listed && !bq_barred(rules->bars, plan, BQ_SOURCE_MODEL) &&
           bq_family_has_library(plan->family);
}

static bq_status pick_order(const bq_site *site, const roster *excluded, bq_bars *bars)
{
    eligibility eligible = { .bars = bars };
    list_families(site, excluded, false, &eligible.families);
    bq_order best[BQ_RANKED_ORDERS];
    BQ_TRY(
        bq_orders_rank(site, &(bq_order_rules){ .allows = is_eligible, .user = &eligible }, best));
    bq_plan last_resort;
    if (!best->key && bq_last_resort(site, bars, &last_resort))
        best->key = bq_plan_order(site, &last_resort, (char[BQ_ORDER_BYTES]){ 0 });
    bars->order = best->key;
    return BQ_OK;
}

static bq_status choose(const bq_site *site, const bq_bars *bars, const roster *excluded, pool *all,
                        bq_defaults *model)
{
    BQ_TRY(fill_pool(site, bars, excluded, all));
    const bq_bar *last = bars->count ? &bars->items[bars->count - 1] : NULL;
    if (!all->count && last)
        return bq_fail(BQ_ERR_UNSUPPORTED, "no plan is left that works on %s; of %s, %s",
                       site->device->caps.name, last->plan.family->name, last->reason);
    if (!all->count)
        return bq_fail(BQ_ERR_UNSUPPORTED, "no family runs %s weights with %s activations on %s",
                       bq_format_name((int)site->problem->format),
                       bq_dtype_name((int)site->problem->activation), site->device->caps.name);
    for (size_t cell = 0; cell < CELLS; cell++) {
        score_cell(site, all, cell);
        all->weights[cell] = !all->fit || model->fitted[cell] ? cell_weight(cell) : 0;
    }
    buy_kernels(all);
    pick_plans(all, model);
    return BQ_OK;
}

static bq_status choose_with(const bq_site *site, const bq_bars *bars, const roster *excluded,
                             const bq_cost_fit *fit, bq_defaults *model)
{
    bq_site own = *site;
    own.constants = fit ? &fit->constants : bq_site_constants(site);
    pool *all = calloc(1, sizeof *all);
    if (!all)
        return bq_no_memory();
    all->fit = fit;
    bq_status status = choose(&own, bars, excluded, all, model);
    free(all);
    return status;
}

static bq_status choose_twice(const bq_site *site, const bq_bars *bars, const roster *excluded,
                              const bq_cost_fit *fit, bq_defaults *model)
{
    bq_bars ordered = *bars; /* with no fit, so that another problem's table changes no bits */
    if (site->problem->batch_invariant && !bars->order)
        BQ_TRY(pick_order(site, excluded, &ordered));
    BQ_TRY(choose_with(site, &ordered, excluded, NULL, model));
    bool covered = false;
    for (size_t cell = 0; fit && cell < CELLS; cell++) {
        model->fitted[cell] = isfinite(caution(fit, model->plans[cell].family, cell_tokens(cell)));
        covered |= model->fitted[cell];
    }
    return covered ? choose_with(site, &ordered, excluded, fit, model) : BQ_OK;
}

/* Families are only ever added, and only ever excluded, so two counts tell when a model is old. */
typedef struct bq_cached_defaults {
    struct bq_cached_defaults *next;
    bq_problem problem;
    const bq_layout *layout;
    bool dependent_launch;
    size_t family_count, excluded_count;
    uint64_t bars_hash;
    const bq_cost_fit *fit;
    bq_defaults model;
} cached_defaults;

static bool recall(bq_context *context, cached_defaults *wanted, roster *excluded)
{
    pthread_mutex_lock(&context->lock);
    wanted->excluded_count = excluded->count = context->excluded_count;
    memcpy(excluded->families, context->excluded, sizeof excluded->families);
    const cached_defaults *known = context->models;
    while (known &&
           !(known->layout == wanted->layout && known->fit == wanted->fit &&
             known->dependent_launch == wanted->dependent_launch &&
             known->bars_hash == wanted->bars_hash && known->family_count == wanted->family_count &&
             known->excluded_count == wanted->excluded_count &&
             bq_problem_equal(&known->problem, &wanted->problem)))
        known = known->next;
    if (known)
        wanted->model = known->model;
    pthread_mutex_unlock(&context->lock);
    return known != NULL;
}

static void remember(bq_context *context, const cached_defaults *made)
{
    cached_defaults *copy = malloc(sizeof *copy);
    if (!copy)
        return;
    *copy = *made;
    pthread_mutex_lock(&context->lock);
    copy->next = context->models;
    context->models = copy;
    pthread_mutex_unlock(&context->lock);
}

bq_status bq_defaults_get(const bq_site *site, const bq_bars *bars, const bq_cost_fit *fit,
                          bq_defaults *model)
{
    bq_context *context = bq_context_of(site->device);
    cached_defaults wanted = { .problem = *site->problem,
                               .layout = site->layout,
                               .dependent_launch = site->dependent_launch,
                               .family_count = bq_family_count(),
                               .bars_hash = bars->hash + bars->order,
                               .fit = fit };
    roster excluded = { .count = 0 };
    if (!context || !recall(context, &wanted, &excluded)) {
        BQ_TRY(choose_twice(site, bars, &excluded, fit, &wanted.model));
        if (context)
            remember(context, &wanted);
    }
    *model = wanted.model;
    return BQ_OK;
}

void bq_defaults_free(bq_context *context)
{
    while (context->models) {
        cached_defaults *first = context->models;
        context->models = first->next;
        free(first);
    }
}

static bq_status plan_at(const bq_site *site, int64_t tokens, bool fitted, bq_plan *plan)
{
    BQ_REQUIRE(plan);
    BQ_TRY(bq_check_tokens(tokens, 1));
    bq_site ours;
    bq_problem problem;
    BQ_TRY(bq_site_read(site, &ours, &problem));
    BQ_TRY(bq_require_family(ours.device, &problem));
    ours.constants = NULL;
    bq_context *context = fitted ? bq_context_of(ours.device) : NULL;
    const bq_cost_fit *fit = context ? bq_tables_fit(context, ours.dependent_launch) : NULL;
    bq_defaults model;
    BQ_TRY(bq_defaults_get(&ours, &(bq_bars){ 0 }, fit, &model));
    *plan = model.plans[bq_cell_of(tokens)];
    return BQ_OK;
}

bq_status bq_plan_default(const bq_site *site, int64_t tokens, bq_plan *plan)
{
    return plan_at(site, tokens, false, plan);
}

bq_status bq_plan_untuned(const bq_site *site, int64_t tokens, bq_plan *plan)
{
    return plan_at(site, tokens, true, plan);
}
