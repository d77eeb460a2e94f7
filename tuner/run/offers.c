/*
 * The ways that a seat tries. The best plan alone is often not the best in a sequence: it must
 * leave room for the next kernel to start early, and itself gains from reading further ahead. So a
 * seat tries every kernel that came near, in several launch settings, which need no compile.
 *
 * A launch setting is any axis that leaves the plan's kernels as they are.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/run/descent.h"
#include "tuner/run/ranges.h"

enum { MOST_KERNELS = 16, MOST_NEW_KERNELS = 4, WAYS_OF_A_KERNEL = 6, RIVALS = 4 };
enum { KERNELS_IF_APART = 3 }; /* for a seat with other libraries' kernels on both sides */

#define TIMED_MARGIN 1.3
#define PROPOSED_MARGIN 1.15

typedef struct kernel_ways {
    bq_run_candidate *plans[WAYS_OF_A_KERNEL];
    size_t count;
} kernel_ways;

typedef struct finalists {
    bq_seat *seat;
    bq_ranges table;
    kernel_ways kernels[MOST_KERNELS];
    size_t count;
} finalists;

/* A method that has dependent launch forces it on every call, and leaves nothing to decide. */
static bool can_choose_launch(const bq_seat *seat)
{
    return !seat->study->site.dependent_launch;
}

bq_way bq_opening_way(const bq_seat *seat, bq_run_candidate *candidate)
{
    return (bq_way){ candidate, seat->follows && can_choose_launch(seat) };
}

bq_offer *bq_offer_way(bq_seat *seat, bq_way way)
{
    for (bq_offer *offer = seat->offers; offer < seat->offers + seat->offer_count; offer++)
        if (bq_same_way(offer->way, way))
            return offer;
    BQ_APPEND(seat->offers, seat->offer_count, (bq_offer){ .way = way });
    return &seat->offers[seat->offer_count - 1];
}

/* A plan of a kernel that is not there yet gets in only while there are fewer than `room`. */
static void admit(finalists *all, bq_run_candidate *candidate, size_t room)
{
    kernel_ways *kernel = all->kernels;
    while (kernel < all->kernels + all->count && kernel->plans[0]->kernel != candidate->kernel)
        kernel++;
    bool is_new = kernel == all->kernels + all->count;
    if ((is_new && all->count >= room) ||
        !bq_may_pick(all->seat->study, &all->table, all->seat->point, candidate))
        return;
    all->count += is_new;
    for (size_t i = 0; i < kernel->count; i++)
        if (kernel->plans[i] == candidate)
            return;
    if (kernel->count < WAYS_OF_A_KERNEL)
        kernel->plans[kernel->count++] = candidate;
}

static int by_time(const void *left, const void *right)
{
    const bq_timing *a = *(bq_timing *const *)left, *b = *(bq_timing *const *)right;
    if (a->time_us != b->time_us)
        return a->time_us < b->time_us ? -1 : 1;
    return bq_candidate_order(&a->candidate, &b->candidate);
}

static bool has_kernel(const finalists *all, const bq_run_candidate *candidate)
{
    for (size_t i = 0; i < all->count; i++)
        if (all->kernels[i].plans[0]->kernel == candidate->kernel)
            return true;
    return false;
}

static void admit_timed(finalists *all, size_t room, bool one_of_each)
{
    const bq_point *here = &all->seat->study->points[all->seat->point];
    bq_timing **ranked = BQ_NEW(bq_timing *, here->timing_count);
    for (size_t i = 0; i < here->timing_count; i++)
        ranked[i] = here->timings[i];
    qsort(ranked, here->timing_count, sizeof(bq_timing *), by_time);
    double limit_us = TIMED_MARGIN * bq_candidate_time(here->winner, all->seat->point);
    for (size_t i = 0; i < here->timing_count && ranked[i]->time_us <= limit_us; i++)
        if (!one_of_each || !has_kernel(all, ranked[i]->candidate))
            admit(all, ranked[i]->candidate, room);
    free(ranked);
}

/* What the family would propose, were dependent launch the rule. */
static void admit_proposed(finalists *all, const bq_family *family, size_t room)
{
    bq_study *study = all->seat->study;
    bq_site site = study->site;
    site.dependent_launch = true;
    int64_t tokens = study->points[all->seat->point].tokens;
    bq_plan usual;
    if (bq_plan_default(&site, tokens, &usual) == BQ_OK && usual.family == family) {
        bq_run_candidate *candidate = bq_study_candidate(study, &usual);
        admit(all, candidate, room);
        if (bq_may_pick(study, &all->table, all->seat->point, candidate))
            all->seat->usual = candidate;
    }
    bq_candidate *proposed = NULL;
    size_t count = 0;
    if (bq_plan_candidates(&site, family, tokens, &proposed, &count) != BQ_OK)
        return;
    for (size_t i = 0;
         i < count && proposed[i].estimate_us <= PROPOSED_MARGIN * proposed->estimate_us; i++)
        admit(all, bq_study_candidate(study, &proposed[i].plan), room);
    free(proposed);
}

/* Each kernel's first plan comes before any kernel's second, in case time runs out. */
void bq_offer_finalists(bq_thread *thread, bq_seat *seat)
{
    bq_study *study = seat->study;
    finalists all = { seat, bq_table_with_picks(study), .count = 0 };
    bq_run_candidate *alone = bq_ranges_at(&study->table, seat->point);
    bool apart = !seat->follows && !seat->leads;
    admit(&all, alone, 1);
    if (study->points[seat->point].incumbent)
        admit(&all, study->points[seat->point].incumbent, 2);
    admit_timed(&all, apart ? KERNELS_IF_APART : MOST_KERNELS - MOST_NEW_KERNELS, true);
    if (!apart && alone->kernel_key)
        admit_proposed(&all, alone->plan.family, all.count + MOST_NEW_KERNELS);
    if (!apart)
        admit_timed(&all, 0, false);

    for (size_t rank = 0; rank < WAYS_OF_A_KERNEL; rank++)
        for (size_t i = 0; i < all.count; i++)
            if (rank < all.kernels[i].count)
                bq_offer_way(seat, bq_opening_way(seat, all.kernels[i].plans[rank]));
    for (size_t i = 0; i < all.count; i++)
        bq_thread_request(thread, study, all.kernels[i].plans[0], BQ_WANTED, i);
    free(all.table.items);
    seat->has_finalists = true;
}

void bq_withdraw_offers(bq_seat *seat)
{
    free(seat->offers);
    seat->offers = NULL;
    seat->offer_count = 0;
    seat->has_finalists = false;
    seat->usual = NULL;
}

/* It is tried first, and however badly it did among other neighbours. */
static void offer_again(bq_seat *seat, bq_way way)
{
    bq_offer_way(seat, way)->favoured = true;
}

static void offer_settings(bq_seat *seat, bq_way way)
{
    bq_study *study = seat->study;
    const bq_plan *own = &way.candidate->plan;
    bq_subject subject = bq_study_subject(study, seat->point);
    for (size_t axis = 0; axis < own->family->axis_count; axis++) {
        for (size_t i = 0; i < own->family->axes[axis].count; i++) {
            bq_plan plan = *own;
            plan.params.values[axis] = own->family->axes[axis].values[i];
            uint64_t key = 0;
            if (!bq_plan_why_not(&study->site, &plan) &&
                bq_compilers_key(study->pool, &subject, &plan, &key) == BQ_OK &&
                key == way.candidate->kernel_key)
                offer_again(seat, (bq_way){ bq_study_candidate(study, &plan), way.dependent });
        }
    }
}

void bq_offer_variations(bq_seat *seat, bq_way way, bool either_launch)
{
    for (size_t i = 0; i < seat->offer_count; i++)
        seat->offers[i].favoured = false;
    if (either_launch && can_choose_launch(seat)) {
        offer_again(seat, (bq_way){ way.candidate, !way.dependent });
        offer_again(seat,
                    (bq_way){ bq_ranges_at(&seat->study->table, seat->point), !way.dependent });
    }
    if (seat->follows || seat->leads)
        offer_settings(seat, way);
}

static bool has_same_kernel(const bq_way *ways, size_t count, bq_way way)
{
    for (size_t i = 0; i < count; i++)
        if (ways[i].candidate->kernel == way.candidate->kernel)
            return true;
    return false;
}

void bq_offer_rivals(bq_seat *seat, bq_way way)
{
    bq_way varied[1 + RIVALS] = { way };
    for (size_t count = 1; count < BQ_COUNT(varied) && (seat->follows || seat->leads); count++) {
        const bq_offer *nearest = NULL;
        for (const bq_offer *each = seat->offers; each < seat->offers + seat->offer_count; each++)
            if (each->company && !each->dropped && (!nearest || each->ratio < nearest->ratio) &&
                !has_same_kernel(varied, count, each->way))
                nearest = each;
        if (!nearest)
            return;
        varied[count] = nearest->way;
        offer_settings(seat, varied[count]);
    }
}
