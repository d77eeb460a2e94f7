/*
 * Coordinate descent. A step holds all seats but one still, screens that seat's offers beside the
 * present lineup, races the best few, and moves only if fresh rounds confirm the gain.
 *
 * Dependent launch often loses until both neighbours have plans that suit it. So the descent opens
 * with it on wherever a call follows one of ours, and may turn it off only after a step at each
 * seat. That is safe because nothing reaches the table until the whole lineup has beaten the plans
 * that were tuned alone, once more on fresh rounds.
 */
#include "tuner/run/descent.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/run/heats.h"
#include "tuner/run/ranges.h"
#include "tuner/run/record.h"

enum { SCREEN_ROUNDS = 2, RACE_ROUNDS = 6, CONFIRM_ROUNDS = 12, VERDICT_ROUNDS = 24 };
enum { FINALISTS = 4, MOST_PASSES = 8 };

#define STILL_NEAR 1.03 /* an offer that came this close is tried again among new neighbours */

/* One seat's part of a tie. */
static double margin_of(const bq_descent *descent)
{
    return BQ_TIE / (double)descent->seat_count;
}

static uint64_t company_of(const bq_descent *descent, size_t seat)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < descent->seat_count; i++)
        if (i != seat)
            digest =
                bq_mix(digest, (uintptr_t)descent->ways[i].candidate + descent->ways[i].dependent);
    return digest | 1;
}

static void begin_heat(bq_walk *self)
{
    self->heat.count = 0;
    bq_heat_add(self, self->descent->ways);
}

static void enter_offer(bq_walk *self, size_t seat, size_t offer)
{
    size_t place = bq_heat_add(self, self->descent->ways);
    self->heat.ways[place][seat] = self->descent->seats[seat].offers[offer].way;
    self->heat.offers[place] = offer;
}

/* Times the entered offers, and notes how each did. */
static bool time_offers(bq_walk *self, size_t index, size_t rounds)
{
    bq_seat *seat = &self->descent->seats[index];
    const bq_heat *all = &self->heat;
    if (!bq_heat_run(self, rounds))
        return false;
    if (!bq_heat_is_ok(all, 0))
        bq_walk_give_up(self, all->results->message);
    for (size_t i = 1; i < all->count && !self->halted; i++) {
        bq_offer *offer = &seat->offers[all->offers[i]];
        offer->company = company_of(self->descent, index);
        offer->raced = rounds > SCREEN_ROUNDS;
        self->descent->trials += !offer->raced;
        if (bq_heat_is_ok(all, i))
            offer->ratio = bq_heat_ratio(all, i, 0);
        else
            bq_walk_drop(self, seat, offer, &all->results[i], "in a sequence");
    }
    return !self->halted;
}

static bool is_open(const bq_walk *self, size_t index, const bq_offer *offer)
{
    const bq_seat *seat = &self->descent->seats[index];
    return !offer->dropped && !bq_same_way(offer->way, self->descent->ways[index]) &&
           bq_may_pick(seat->study, &self->tables[index], seat->point, offer->way.candidate);
}

static bool is_due(const bq_walk *self, size_t index, const bq_offer *offer)
{
    return offer->company != company_of(self->descent, index) &&
           (!offer->company || offer->favoured || self->descent->attempt == BQ_WIDER ||
            offer->ratio <= STILL_NEAR) &&
           is_open(self, index, offer);
}

/* Enters due offers that are compiled, the favoured first. Returns whether it passed any over. */
static bool fill_heat(bq_walk *self, size_t index)
{
    bq_seat *seat = &self->descent->seats[index];
    bool left = false;
    begin_heat(self);
    for (size_t turn = 0; turn < 2 * seat->offer_count && !self->halted; turn++) {
        size_t i = turn % seat->offer_count;
        bq_offer *offer = &seat->offers[i];
        if (offer->favoured != (turn == i) || !is_due(self, index, offer))
            continue;
        if (self->heat.count == BQ_MAX_LINEUPS ||
            !bq_thread_request(self->thread, seat->study, offer->way.candidate, BQ_WANTED, i))
            left = true;
        else if (bq_walk_check(self, seat, offer))
            enter_offer(self, index, i);
    }
    return left;
}

/* Times one heat at least. Returns whether any offer is left, for want of time or of its kernel. */
static bool screen(bq_walk *self, size_t index, double until)
{
    double patience = (bq_now() + until) / 2;
    bool left = false, moving = false;
    do {
        left = fill_heat(self, index);
        moving = self->heat.count > 1 ? time_offers(self, index, SCREEN_ROUNDS)
                                      : left && bq_thread_await(self->thread, patience);
    } while (left && moving && bq_walk_going(self, until));
    return left;
}

/* The fastest that has been screened in this company, promises a gain, and has not raced. */
static bq_offer *next_finalist(bq_walk *self, size_t index)
{
    bq_seat *seat = &self->descent->seats[index];
    uint64_t company = company_of(self->descent, index);
    bq_offer *best = NULL;
    for (bq_offer *offer = seat->offers; offer < seat->offers + seat->offer_count; offer++)
        if (offer->company == company && !offer->raced &&
            offer->ratio < (best ? best->ratio : 1 - margin_of(self->descent)) &&
            is_open(self, index, offer))
            best = offer;
    return best;
}

/* Races the finalists, and gives the seat to the first of them if it is confirmed. */
static bool move(bq_walk *self, size_t index)
{
    bq_descent *descent = self->descent;
    bq_seat *seat = &descent->seats[index];
    begin_heat(self);
    for (bq_offer *offer; self->heat.count <= FINALISTS && (offer = next_finalist(self, index));) {
        offer->raced = true;
        enter_offer(self, index, (size_t)(offer - seat->offers));
    }
    if (self->heat.count == 1 || !time_offers(self, index, RACE_ROUNDS))
        return false;
    bq_offer *best = NULL;
    for (size_t i = 1; i < self->heat.count; i++) {
        bq_offer *offer = &seat->offers[self->heat.offers[i]];
        if (!offer->dropped && offer->ratio < (best ? best->ratio : 1 - margin_of(descent)))
            best = offer;
    }
    if (!best)
        return false;
    begin_heat(self);
    enter_offer(self, index, (size_t)(best - seat->offers));
    if (!time_offers(self, index, CONFIRM_ROUNDS) ||
        !bq_heat_beats(&self->heat, 1, 0, margin_of(descent)))
        return false;

    bq_way way = best->way;
    double ratio = best->ratio;
    bq_offer *former = bq_offer_way(seat, descent->ways[index]);
    former->company = company_of(descent, index);
    former->ratio = 1;
    for (size_t i = 0; i < seat->offer_count; i++)
        seat->offers[i].ratio /= ratio;
    descent->ways[index] = way;
    return true;
}

/* The finalists come first, and then the variations of whichever way has the seat. */
static void step(bq_walk *self, size_t index, double until)
{
    bq_descent *descent = self->descent;
    bool opening = descent->steps < descent->seat_count;
    bool calm = !opening, moved = false, left = false;
    if (opening) {
        screen(self, index, until);
        move(self, index);
    }
    do {
        bq_offer_variations(&descent->seats[index], descent->ways[index], !opening);
        if (descent->attempt == BQ_WIDER)
            bq_offer_rivals(&descent->seats[index], descent->ways[index]);
        left = screen(self, index, until);
        moved = move(self, index);
        calm &= !moved;
    } while (moved && bq_walk_going(self, until));
    descent->calm_steps = calm && !left ? descent->calm_steps + 1 : 0;
}

static bool is_settled(const bq_descent *descent)
{
    return descent->calm_steps >= descent->seat_count ||
           descent->steps >= MOST_PASSES * descent->seat_count;
}

static void descend(bq_walk *self, double until)
{
    bq_descent *descent = self->descent;
    size_t seats = descent->seat_count;
    for (; !is_settled(descent) && bq_walk_going(self, until); descent->steps++) {
        size_t index = descent->steps % seats;
        double share = 1.0 / (double)(2 * seats - index); /* which leaves time for the next pass */
        if (descent->seats[index].own)
            step(self, index, bq_now() + share * (until - bq_now()));
        else
            descent->calm_steps++;
    }
}

static bq_way way_alone(const bq_walk *self, size_t index)
{
    const bq_seat *seat = &self->descent->seats[index];
    return bq_way_at(seat->own ? &seat->study->table : &self->tables[index], seat->point);
}

static bool is_same_lineup(const bq_descent *descent, const bq_way *a, const bq_way *b)
{
    for (size_t i = 0; i < descent->seat_count; i++)
        if (!bq_same_way(a[i], b[i]))
            return false;
    return true;
}

static void offer_nearby_picks(bq_seat *seat)
{
    const bq_point *points = seat->study->points;
    for (const bq_point *each = points; each < points + seat->study->point_count; each++)
        if (each->pick.way.candidate && fabs(each->octave - points[seat->point].octave) <= 1)
            bq_offer_way(seat, each->pick.way);
}

/* From the table's picks if there are any. A lineup that will not run gives way to `alone`. */
static bool start(bq_walk *self, const bq_way *alone, const bq_way *held, double until)
{
    bq_descent *descent = self->descent;
    bool afresh = descent->attempt == BQ_FROM_USUAL || is_same_lineup(descent, alone, held);
    bq_way opening[BQ_MAX_CALLS];
    memcpy(opening, held, sizeof opening);
    for (size_t i = 0; i < descent->seat_count; i++) {
        bq_seat *seat = &descent->seats[i];
        if (!seat->own)
            continue;
        if (!seat->has_finalists)
            bq_offer_finalists(self->thread, seat);
        offer_nearby_picks(seat);
        bool usual = descent->attempt == BQ_FROM_USUAL && seat->usual;
        if (afresh)
            opening[i] = bq_opening_way(seat, usual ? seat->usual : alone[i].candidate);
    }
    self->heat.count = 0;
    bq_heat_add(self, bq_walk_can_use(self, opening, until) ? opening : alone);
    if (!bq_heat_run(self, 1))
        return false;
    memcpy(descent->ways, bq_heat_is_ok(&self->heat, 0) ? self->heat.ways[0] : alone,
           sizeof descent->ways);
    descent->steps = descent->calm_steps = 0;
    return true;
}

/* What its picks hold once so many attempts are over. It changes with the config and the tables. */
static int64_t digest_of(const bq_descent *descent, bq_attempt attempts)
{
    uint64_t digest = attempts;
    for (size_t call = 0; call < descent->sequence->call_count; call++) {
        const bq_seat *seat = &descent->seats[descent->seat_of[call]];
        const bq_plan *alone = &bq_ranges_at(&seat->study->table, seat->point)->plan;
        digest =
            bq_mix(digest, (uint64_t)seat->task->work + descent->sequence->calls[call].after_other);
        digest = bq_mix_bytes(bq_mix_text(digest, alone->family->name), &alone->params,
                              sizeof alone->params);
    }
    return (int64_t)(digest | 1);
}

const bq_pick *bq_descent_pick(const bq_descent *descent)
{
    const bq_seat *seat = descent->seats;
    while (!seat->own)
        seat++;
    const bq_pick *pick = &seat->study->points[seat->point].pick;
    return pick->way.candidate ? pick : NULL;
}

void bq_descent_resume(bq_descent *descent)
{
    const bq_pick *pick = bq_descent_pick(descent);
    for (bq_attempt attempts = BQ_WIDER; pick && attempts <= BQ_ATTEMPTS; attempts++)
        if (pick->finished_work == digest_of(descent, attempts))
            descent->attempt = attempts;
    descent->over = descent->attempt == BQ_ATTEMPTS;
}

/* Calls that all stand apart have no neighbours to get stuck on. */
static void end_attempt(bq_descent *descent)
{
    bool chained = false;
    for (size_t i = 0; i < descent->seat_count; i++)
        chained |= descent->seats[i].follows;
    descent->attempt = chained ? descent->attempt + 1 : BQ_ATTEMPTS;
    descent->over = descent->attempt == BQ_ATTEMPTS;
    descent->calm_steps = 0;
    descent->steps = descent->seat_count;
    if (descent->attempt != BQ_FROM_USUAL)
        return;
    descent->ways->candidate = NULL;
    for (size_t i = 0; i < descent->seat_count; i++)
        bq_withdraw_offers(&descent->seats[i]);
}

/* The table's present lineup stays unless it is slower than `alone`, or the new one beats both. */
static void conclude(bq_walk *self, const bq_way *alone, const bq_way *held)
{
    bq_descent *descent = self->descent;
    const bq_heat *all = &self->heat;
    self->heat.count = 0;
    size_t winner = bq_heat_add(self, alone);
    size_t holder = is_same_lineup(descent, held, alone) ? winner : bq_heat_add(self, held);
    size_t challenger =
        is_same_lineup(descent, descent->ways, held) ? holder : bq_heat_add(self, descent->ways);
    if (!bq_heat_run(self, VERDICT_ROUNDS))
        return;
    if (!bq_heat_is_ok(all, 0)) {
        bq_walk_give_up(self, all->results->message);
        return;
    }
    if (bq_heat_is_ok(all, holder) && bq_heat_ratio(all, holder, 0) < 1)
        winner = holder;
    if (bq_heat_beats(all, challenger, 0, BQ_TIE) &&
        (!winner || bq_heat_beats(all, challenger, winner, margin_of(descent))))
        winner = challenger;

    if (is_settled(descent))
        end_attempt(descent);
    bq_pick pick = { .sequence_us = all->results->median_us * bq_heat_ratio(all, winner, 0),
                     .alone_us = all->results->median_us,
                     .finished_work = digest_of(descent, descent->attempt) };
    for (size_t i = 0; i < descent->seat_count; i++) {
        const bq_seat *seat = &descent->seats[i];
        bq_pick *stored = &seat->study->points[seat->point].pick;
        pick.way = all->ways[winner][i];
        pick.trials = stored->trials + (int64_t)descent->trials;
        if (seat->own)
            *stored = pick;
    }
    self->thread->session->trials += descent->trials;
    descent->trials = 0;
    bq_record_picks(self->thread, descent);
}

/* A pick from another count is no more than an offer here, so only a point's own is held. */
static bq_way way_held(const bq_walk *self, size_t index)
{
    const bq_seat *seat = &self->descent->seats[index];
    return seat->study->points[seat->point].pick.way.candidate
               ? bq_way_at(&self->tables[index], seat->point)
               : way_alone(self, index);
}

bool bq_descend(bq_thread *thread, bq_descent *descent, double until)
{
    bq_walk *self = BQ_NEW(bq_walk, 1);
    self->thread = thread;
    self->descent = descent;
    bq_way alone[BQ_MAX_CALLS] = { 0 }, held[BQ_MAX_CALLS] = { 0 };
    for (size_t i = 0; i < descent->seat_count; i++) {
        self->tables[i] = bq_table_with_picks(descent->seats[i].study);
        alone[i] = way_alone(self, i);
        held[i] = way_held(self, i);
    }
    bool usable = bq_walk_can_use(self, alone, until);
    if (usable && !bq_walk_can_use(self, held, until))
        memcpy(held, alone, sizeof held);
    if (usable && (descent->ways->candidate || start(self, alone, held, until))) {
        descend(self, until);
        if (!self->halted)
            conclude(self, alone, held);
    }
    bool timed = usable || self->halted;
    for (size_t i = 0; i < descent->seat_count; i++)
        free(self->tables[i].items);
    free(self);
    return timed;
}
