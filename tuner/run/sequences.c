/*
 * The stage that tunes calls in a model's order, once each problem has winners of its own.
 *
 * It runs on one device, at the decoding counts that all of a sequence's problems list. A table has
 * one entry for a problem, so the first sequence to name it decides, and later ones take it as it
 * is. The problems get the budget first, less what the sequences should need, and what those leave
 * goes back to the problems.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tuner/base/text.h"
#include "tuner/run/descent.h"
#include "tuner/run/run.h"
#include "tuner/run/stages.h"

#define MOST_SHARE 0.3 /* of the budget */
/* What a call needs at one count: beside one of ours, or with others' kernels on both sides. */
#define CHAINED_CALL_S 2.5
#define CALL_APART_S 0.1
#define LEAST_TURN_S 0.25 /* a shorter one would go on starting and confirming */
#define MOST_COUNTS 8     /* of more, only the powers of two are raced */

typedef struct descents {
    bq_descent *items;
    size_t count;
} descents;

/* NULL if the problem is another shard's, or the back end's to leave out. */
static bq_task *task_of(const bq_session *session, const bq_problem *problem)
{
    for (size_t i = 0; i < session->task_count; i++)
        if (bq_problem_equal(&session->tasks[i].workload->problem, problem))
            return &session->tasks[i];
    return NULL;
}

/* A plan's neighbours matter through dependent launch, and only a graph is quick enough to show it.
 */
static bool has_sequences(const bq_session *session)
{
    return session->caps.dependent_launch && !session->config->timing.eager;
}

/* False if some problem is missing, or none is left for it to decide. */
static bool take_seats(const bq_session *session, bq_descent *descent, bool *taken)
{
    const bq_config_sequence *sequence = descent->sequence;
    bool any_own = false;
    for (size_t call = 0; call < sequence->call_count; call++) {
        bq_task *task = task_of(session, &sequence->calls[call].problem);
        if (!task)
            return false;
        size_t index = 0;
        while (index < descent->seat_count && descent->seats[index].task != task)
            index++;
        bq_seat *seat = &descent->seats[descent->seat_of[call] = index];
        if (index == descent->seat_count)
            descent->seats[descent->seat_count++] =
                (bq_seat){ task, .position = call, .own = !taken[task - session->tasks] };
        seat->follows |= !sequence->calls[call].after_other;
        seat->leads |= !sequence->calls[(call + 1) % sequence->call_count].after_other;
        any_own |= seat->own;
    }
    for (size_t i = 0; i < descent->seat_count; i++)
        taken[descent->seats[i].task - session->tasks] = true;
    return any_own;
}

static bool all_list(const bq_descent *descent, int64_t tokens)
{
    size_t listing = 0;
    for (size_t i = 0; i < descent->seat_count; i++) {
        const bq_workload *workload = descent->seats[i].task->workload;
        for (size_t j = 0; j < workload->token_count; j++)
            listing += workload->tokens[j] == tokens;
    }
    return listing == descent->seat_count;
}

/* Without their studies, which may not be loaded yet. For free(). */
static descents list_descents(const bq_session *session)
{
    descents all = { 0 };
    bool *taken = BQ_NEW(bool, session->task_count);
    for (size_t i = 0; has_sequences(session) && i < session->config->sequence_count; i++) {
        bq_descent descent = { .sequence = &session->config->sequences[i] };
        if (!take_seats(session, &descent, taken))
            continue;
        const bq_workload *first = descent.seats->task->workload;
        bool many = first->token_count > MOST_COUNTS &&
                    first->tokens[MOST_COUNTS] <= BQ_MOST_SEQUENCE_TOKENS;
        for (size_t j = 0; j < first->token_count && first->tokens[j] <= BQ_MOST_SEQUENCE_TOKENS;
             j++) {
            descent.tokens = first->tokens[j];
            if (!(many && descent.tokens & (descent.tokens - 1)) &&
                all_list(&descent, descent.tokens))
                BQ_APPEND(all.items, all.count, descent);
        }
    }
    free(taken);
    return all;
}

/* False unless every seat has a winner at the count. A seat whose layout has changed starts over.
 */
static bool find_studies(bq_descent *descent)
{
    for (bq_seat *seat = descent->seats; seat < descent->seats + descent->seat_count; seat++) {
        bq_study *study = seat->task->chosen;
        size_t point = study ? bq_study_point_from(study, descent->tokens) : 0;
        if (!study || !study->table.count || !study->points[point].winner ||
            study->points[point].closed)
            return false;
        if (study != seat->study) {
            bq_withdraw_offers(seat);
            descent->ways->candidate = NULL;
        }
        seat->study = study;
        seat->point = point;
    }
    return true;
}

static double needed_s(const bq_descent *descent)
{
    double seconds = 0;
    for (const bq_seat *seat = descent->seats; seat < descent->seats + descent->seat_count; seat++)
        seconds += seat->own * (seat->follows || seat->leads ? CHAINED_CALL_S : CALL_APART_S);
    return descent->over ? 0 : seconds;
}

static double needed_from_s(const descents *all, size_t first)
{
    double seconds = 0;
    for (size_t i = first; i < all->count; i++)
        seconds += needed_s(&all->items[i]);
    return seconds;
}

/* The latest request is compiled first, so this goes backwards. */
static void prepare(bq_thread *thread, descents *all)
{
    for (size_t left = all->count; left > 0; left--) {
        bq_descent *descent = &all->items[left - 1];
        for (size_t i = 0;
             i < descent->seat_count && bq_thread_going(thread, thread->session->deadline); i++)
            if (!(thread->task = descent->seats[i].task)->loaded)
                bq_first_visit(thread, 0);
        descent->over = !find_studies(descent);
        if (!descent->over)
            bq_descent_resume(descent);
        for (size_t i = 0; i < descent->seat_count && !descent->over &&
                           bq_thread_going(thread, thread->session->deadline);
             i++)
            if (descent->seats[i].own)
                bq_offer_finalists(thread, &descent->seats[i]);
    }
}

/* Gives each descent a turn, or only those that no run has raced. Returns whether any timed. */
static bool take_turns(bq_thread *thread, descents *all, bool only_new)
{
    double deadline = thread->session->deadline;
    bool timed = false;
    for (size_t i = 0; i < all->count && bq_thread_going(thread, deadline); i++) {
        bq_descent *descent = &all->items[i];
        descent->over |= !find_studies(descent);
        if (descent->over || (only_new && bq_descent_pick(descent)))
            continue;
        double turn_s = (deadline - bq_now()) * needed_s(descent) / needed_from_s(all, i);
        timed |= bq_descend(thread, descent, fmin(bq_now() + fmax(turn_s, LEAST_TURN_S), deadline));
    }
    return timed;
}

static void tune_sequences(bq_thread *thread, descents *all)
{
    double began = bq_now(), charged_s = 0;
    for (int account = 0; account < BQ_ACCOUNTS; account++)
        charged_s -= thread->spent_s[account];
    prepare(thread, all);
    take_turns(thread, all, true);
    while (take_turns(thread, all, false))
        continue;
    thread->task = NULL;
    for (int account = 0; account < BQ_ACCOUNTS; account++)
        charged_s += thread->spent_s[account];
    thread->spent_s[BQ_SPENT_SEQUENCES] += bq_now() - began - charged_s;
    thread->busy_s += bq_now() - began;
}

static bool any_task_is_open(const bq_session *session)
{
    for (size_t i = 0; i < session->task_count; i++)
        if (!session->tasks[i].done)
            return true;
    return false;
}

void bq_tune(bq_session *session)
{
    descents all = list_descents(session);
    double reserved_s = fmin(MOST_SHARE * session->budget_s, needed_from_s(&all, 0));
    session->deadline -= reserved_s;
    session->budget_s -= reserved_s;
    bq_schedule_run(session);
    session->deadline += reserved_s;
    session->budget_s += reserved_s;

    bq_thread *thread = session->threads;
    while (thread->status != BQ_OK && thread + 1 < session->threads + session->thread_count)
        thread++;
    if (all.count && bq_thread_going(thread, session->deadline)) {
        (void)fprintf(stderr, "Racing the finalists in the order of their calls.\n");
        tune_sequences(thread, &all);
    }
    if (all.count && any_task_is_open(session) &&
        bq_thread_going(thread, session->deadline - LEAST_TURN_S))
        bq_schedule_run(session);
    for (size_t i = 0; i < all.count; i++)
        for (size_t j = 0; j < all.items[i].seat_count; j++)
            bq_withdraw_offers(&all.items[i].seats[j]);
    free(all.items);
}

static void print_descent(const bq_descent *descent, const bq_pick *pick)
{
    size_t dependent = 0;
    for (size_t call = 0; call < descent->sequence->call_count; call++) {
        const bq_seat *seat = &descent->seats[descent->seat_of[call]];
        bq_ranges table = bq_table_with_picks(seat->study);
        dependent += bq_way_at(&table, seat->point).dependent || seat->study->site.dependent_launch;
        free(table.items);
    }
    printf("%8lld %11.1f %11.1f %11.2fx %11zu\n", (long long)descent->tokens, pick->sequence_us,
           pick->alone_us, pick->alone_us / pick->sequence_us, dependent);
}

bool bq_print_sequences(const bq_session *session)
{
    descents all = list_descents(session);
    const bq_config_sequence *shown = NULL;
    bool finished = true;
    for (bq_descent *descent = all.items; descent < all.items + all.count; descent++) {
        if (!find_studies(descent))
            continue;
        bq_descent_resume(descent);
        finished &= descent->over;
        if (!bq_descent_pick(descent))
            continue;
        if (!shown || shown != descent->sequence)
            printf("%s%s: %zu call%s in sequence, against plans tuned alone\n%8s %11s %11s %12s "
                   "%11s\n",
                   shown ? "\n" : "", descent->sequence->name, descent->sequence->call_count,
                   bq_plural(descent->sequence->call_count), "tokens", "sequence_us", "alone_us",
                   "speedup", "dependent");
        shown = descent->sequence;
        print_descent(descent, bq_descent_pick(descent));
    }
    if (shown)
        printf("\n");
    free(all.items);
    return finished;
}
