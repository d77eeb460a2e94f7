/*
 * Whatever stops a request halts the walk, so the descent has one question to ask. A plan's own
 * failure does not, unless the table or the present lineup has that plan: then both start afresh.
 */
#include "tuner/run/heats.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "search/stats.h"
#include "tuner/run/record.h"
#include "tuner/run/stages.h"

bool bq_walk_going(const bq_walk *self, double until)
{
    return !self->halted && bq_thread_going(self->thread, until);
}

void bq_walk_give_up(bq_walk *self, const char *reason)
{
    bq_cli_warn("%s at %lld tokens keeps the plans that were tuned alone: %s",
                self->descent->sequence->name, (long long)self->descent->tokens, reason);
    self->descent->over = self->halted = true;
}

static bool accept(bq_walk *self, bq_status status, const bq_measurement *results, size_t count)
{
    for (size_t i = 0; status == BQ_OK && i < count; i++)
        self->halted |= results[i].outcome == BQ_OUTCOME_ABANDONED;
    if (status == BQ_ERR_MEMORY || status == BQ_ERR_UNSUPPORTED)
        bq_walk_give_up(self, bq_last_error());
    else if (status != BQ_OK && bq_walk_going(self, INFINITY))
        bq_thread_accept(self->thread, status);
    self->halted |= status != BQ_OK;
    return !self->halted;
}

size_t bq_heat_add(bq_walk *self, const bq_way *ways)
{
    memcpy(self->heat.ways[self->heat.count], ways, sizeof *self->heat.ways);
    return self->heat.count++;
}

bool bq_heat_run(bq_walk *self, size_t rounds)
{
    const bq_descent *descent = self->descent;
    bq_heat *all = &self->heat;
    bq_sequence_subject subject = { descent->sequence->call_count, .tokens = descent->tokens };
    bq_lineup lineups[BQ_MAX_LINEUPS];
    for (size_t call = 0; call < subject.call_count; call++) {
        size_t seat = descent->seat_of[call];
        subject.calls[call].problem = descent->sequence->calls[call].problem;
        subject.calls[call].after_other = descent->sequence->calls[call].after_other;
        subject.calls[call].layout = descent->seats[seat].study->site.layout;
        for (size_t i = 0; i < all->count; i++) {
            lineups[i].plans[call] = all->ways[i][seat].candidate->plan;
            lineups[i].dependent[call] = all->ways[i][seat].dependent;
        }
    }
    return bq_walk_going(self, INFINITY) &&
           accept(self,
                  bq_worker_race_lineups(self->thread->worker, &subject, lineups, all->count,
                                         rounds, all->results),
                  all->results, all->count);
}

bool bq_heat_is_ok(const bq_heat *all, size_t i)
{
    return all->results[i].outcome == BQ_OUTCOME_OK;
}

double bq_heat_ratio(const bq_heat *all, size_t i, size_t other)
{
    double ratios[BQ_MAX_SAMPLES];
    for (size_t round = 0; round < all->results[i].sample_count; round++)
        ratios[round] = all->results[i].samples_us[round] / all->results[other].samples_us[round];
    return bq_median(ratios, all->results[i].sample_count);
}

bool bq_heat_beats(const bq_heat *all, size_t i, size_t other, double margin)
{
    return bq_heat_is_ok(all, i) && bq_heat_is_ok(all, other) &&
           bq_confirm(all->results[i].samples_us, all->results[other].samples_us,
                      all->results[i].sample_count, margin) == BQ_CONFIRMED;
}

void bq_walk_drop(bq_walk *self, bq_seat *seat, bq_offer *offer, const bq_measurement *failure,
                  const char *where)
{
    bq_run_candidate *candidate = offer->way.candidate;
    offer->dropped = true;
    if (failure->outcome == BQ_OUTCOME_DECLINED || candidate->failed)
        return;
    bq_experiment *experiment = bq_experiment_create(BQ_EXPERIMENT_SCREEN, seat->point,
                                                     &(bq_candidate_set){ { candidate }, 1 });
    experiment->results[0] = *failure;
    (void)snprintf(experiment->results->message, BQ_MESSAGE_BYTES, "%s%s: %.900s", where,
                   offer->way.dependent ? ", under dependent launch" : "", failure->message);
    size_t index = (size_t)(seat - self->descent->seats);
    bool in_use = candidate->wins > 0 || candidate == self->descent->ways[index].candidate;
    const bq_ranges *tables[] = { &seat->study->table, &self->tables[index] };
    for (size_t i = 0; i < BQ_COUNT(tables); i++)
        for (size_t j = 0; j < tables[i]->count; j++)
            in_use |= tables[i]->items[j].candidate == candidate;
    self->thread->task = seat->task;
    self->halted |= !bq_record_experiment(self->thread, seat->study, experiment) || in_use;
    free(experiment);
    if (in_use) {
        self->descent->ways->candidate = NULL;
        seat->task->stored.finished_work = 0;
        seat->task->done = bq_first_visit(self->thread, self->thread->session->deadline).done;
    }
}

bool bq_walk_check(bq_walk *self, bq_seat *seat, bq_offer *offer)
{
    if (offer->checked || offer->dropped)
        return !offer->dropped;
    bq_subject subject = bq_study_subject(seat->study, seat->point);
    bq_measurement result;
    if (!bq_walk_going(self, INFINITY) ||
        !accept(self,
                bq_worker_check(self->thread->worker, &subject, offer->way.dependent,
                                &offer->way.candidate->plan, 1, &result),
                &result, 1))
        return false;
    offer->checked = true;
    if (result.outcome != BQ_OUTCOME_OK)
        bq_walk_drop(self, seat, offer, &result, "alone");
    return !offer->dropped;
}

bool bq_walk_can_use(bq_walk *self, const bq_way *ways, double until)
{
    bq_descent *descent = self->descent;
    for (size_t i = 0; i < descent->seat_count; i++)
        bq_thread_request(self->thread, descent->seats[i].study, ways[i].candidate, BQ_ESSENTIAL,
                          0);
    for (size_t i = 0; i < descent->seat_count; i++) {
        while (!bq_thread_has(self->thread, ways[i].candidate) && bq_walk_going(self, until))
            bq_thread_await(self->thread, until);
        if (!bq_thread_has(self->thread, ways[i].candidate) || ways[i].candidate->failed ||
            !bq_walk_check(self, &descent->seats[i], bq_offer_way(&descent->seats[i], ways[i])))
            return false;
    }
    return true;
}
