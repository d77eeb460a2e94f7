/* What a run prints at its end. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tuner/base/text.h"
#include "tuner/problem/label.h"
#include "tuner/run/invariance.h"
#include "tuner/run/learn.h"
#include "tuner/run/picks.h"
#include "tuner/run/ranges.h"
#include "tuner/run/refinements.h"
#include "tuner/run/run.h"

#define MOST_LINES 10 /* a longer table is shown by family */
#define LINE_COLUMNS 92

static void print_gain(const bq_task *task)
{
    const bq_study *study = task->chosen;
    double sum = 0;
    size_t count = 0;
    double best = 0;
    int64_t best_tokens = 0;
    bool rivalled = study != task->studies[0];
    for (size_t i = 0; i < study->point_count; i++) {
        const bq_point *point = &study->points[i];
        if (!point->listed || !point->winner)
            continue;
        double speedup = bq_task_result(task, i).default_us / bq_task_table_us(task, i);
        if (!(speedup > 0))
            continue;
        sum += log(speedup);
        count++;
        rivalled |= point->timing_count > 1;
        if (speedup > best) {
            best = speedup;
            best_tokens = point->tokens;
        }
    }
    if (count && !rivalled)
        printf("only the default was timed, at %zu count%s\n", count, bq_plural(count));
    else if (count && best < 1 + BQ_TIE)
        printf("nothing beat the default at %zu count%s\n", count, bq_plural(count));
    else if (count)
        printf("%.2fx the default over %zu count%s, and %.2fx at %lld token%s\n",
               exp(sum / (double)count), count, bq_plural(count), best, (long long)best_tokens,
               bq_plural((size_t)best_tokens));
    else
        printf("the default fails its check, and is replaced\n");
}

static void print_switches(const bq_study *study, const bq_ranges *table, size_t first, size_t last)
{
    int column = 0;
    for (size_t i = first; i < last; i++) {
        if (column == 0 || column > LINE_COLUMNS)
            column = printf("%s%26s%s", column ? "\n" : "", "", column ? "" : "switching after");
        column += printf(" %lld%s", (long long)study->points[table->items[i].last].tokens,
                         i + 1 < last ? "" : "\n");
    }
}

static void print_ranges(const bq_study *study, const bq_ranges *table)
{
    int64_t from = 1;
    for (size_t first = 0, last = 0; first < table->count; first = ++last) {
        const bq_plan *plan = &table->items[first].candidate->plan;
        while (table->count > MOST_LINES && last + 1 < table->count &&
               table->items[last + 1].candidate->plan.family == plan->family)
            last++;
        int64_t to = study->points[table->items[last].last].tokens;
        char span[48];
        if (last + 1 == table->count)
            (void)snprintf(span, sizeof span, "%lld and up", (long long)from);
        else if (from == to)
            (void)snprintf(span, sizeof span, "%lld", (long long)to);
        else
            (void)snprintf(span, sizeof span, "%lld to %lld", (long long)from, (long long)to);
        char params[BQ_JSON_BYTES];
        if (last > first || bq_range_to_json(study, &table->items[first], params) != BQ_OK)
            (void)snprintf(params, sizeof params, "in %zu ranges", last - first + 1);
        printf("  %-14s %-8s %s %s\n", span, bq_strategy_name((int)plan->family->strategy),
               plan->family->name, params);
        print_switches(study, table, first, last);
        from = to + 1;
    }
}

/* Under `auto`, where the table changes its form. */
static void print_forms(const bq_study *study)
{
    const bq_site *site = &study->site;
    const bq_range *ranges = study->table.items;
    if (!site->problem->quantize_auto)
        return;
    if (!bq_layout_serves_both(site->layout, &site->device->caps, site->problem)) {
        printf("  every call is weight-only, for want of a native quantized kernel\n");
        return;
    }
    for (size_t i = 0; i < study->table.count; i++) {
        bool quantized = bq_family_is_native(ranges[i].candidate->plan.family);
        if (i && quantized == bq_family_is_native(ranges[i - 1].candidate->plan.family))
            continue;
        printf("%s%s from %lld", i ? ", " : "  ", quantized ? "quantized" : "weight-only",
               i ? (long long)study->points[ranges[i - 1].last].tokens + 1 : 1);
    }
    printf("\n");
}

static void print_checks(const bq_study *study, const bq_ranges *table)
{
    size_t count = 0;
    double sum = 0;
    double worst = 0;
    for (size_t i = 0; i < study->point_count; i++) {
        if (!study->points[i].checked)
            continue;
        count++;
        sum += bq_check_regret(study, i);
        worst = fmax(worst, bq_check_regret(study, i));
    }
    size_t kernels = bq_ranges_kernels(table);
    printf("  %zu range%s, %zu kernel%s", table->count, bq_plural(table->count), kernels,
           bq_plural(kernels));
    if (count)
        printf("; checks at %zu untuned count%s found %.1f%% to gain on average, %.1f%% at most",
               count, bq_plural(count), 100 * sum / (double)count, 100 * worst);
    printf("\n");
}

static void print_faults(const bq_session *session)
{
    const char *separator = "Failed: ";
    for (int outcome = BQ_OUTCOME_WRONG; outcome < BQ_OUTCOME_DECLINED; outcome++) {
        size_t count = session->faults[outcome];
        if (count) {
            printf("%s%zu %s", separator, count, bq_outcome_name((bq_outcome)outcome));
            separator = ", ";
        }
    }
    if (separator[0] == ',')
        printf(". The `failures` view has the messages.\n");
}

static void print_spending(const bq_session *session)
{
    static const char *const names[BQ_ACCOUNTS] = {
        [BQ_SPENT_PLANNING] = "planning",
        [BQ_SPENT_COMPILES] = "waiting for compiles",
        [BQ_SPENT_DEFAULTS] = "defaults",
        [BQ_SPENT_SCREENING] = "screening",
        [BQ_SPENT_RACING] = "racing",
        [BQ_SPENT_THRESHOLDS] = "thresholds",
        [BQ_SPENT_FULL_TIMINGS] = "full timings",
        [BQ_SPENT_SEQUENCES] = "sequences",
        [BQ_SPENT_DATABASE] = "database",
    };
    double spent_s[BQ_ACCOUNTS] = { 0 };
    int restarts = 0;
    for (const bq_thread *thread = session->threads;
         thread < session->threads + session->thread_count; thread++) {
        spent_s[BQ_SPENT_PLANNING] += thread->busy_s;
        for (int account = BQ_SPENT_PLANNING + 1; account < BQ_ACCOUNTS; account++) {
            spent_s[account] += thread->spent_s[account];
            spent_s[BQ_SPENT_PLANNING] -= thread->spent_s[account];
        }
        restarts += bq_worker_starts(thread->worker) - 1;
    }
    for (int account = 0; account < BQ_ACCOUNTS; account++)
        if (account != BQ_SPENT_SEQUENCES || spent_s[account] > 0)
            printf("%s%s %.1fs", account ? ", " : "Time: ", names[account], spent_s[account]);
    bq_compilers_counts kernels = bq_compilers_wait(session->pool, 0, 0);
    if (kernels.ready)
        printf("; %zu kernel%s compiled in %.0fs, %d at a time", kernels.ready,
               bq_plural(kernels.ready), kernels.seconds, bq_compilers_processes(session->pool));
    if (restarts > 0)
        printf("; %d worker restart%s", restarts, bq_plural((size_t)restarts));
    printf(".\n");
}

void bq_print_summary(const bq_session *session, const bq_overviews *overviews)
{
    size_t tuned = 0;
    bool finished = true;
    for (const bq_task *task = session->tasks; task < session->tasks + session->task_count;
         task++) {
        finished = finished && bq_task_is_finished(task);
        tuned += bq_task_is_tuned(task);
        if (!task->chosen)
            continue;
        char label[BQ_LABEL_BYTES];
        const bq_routing *routing = task->workload->routing;
        printf("%s%s%s: ", bq_problem_label(&task->workload->problem, label), routing ? ", " : "",
               routing ? routing->name : "");
        print_gain(task);
        bq_ranges table = bq_table_with_picks(task->chosen);
        print_ranges(task->chosen, &table);
        print_forms(task->chosen);
        bq_print_invariance(session, task);
        print_checks(task->chosen, &table);
        free(table.items);
        printf("\n");
    }
    finished &= bq_print_sequences(session);
    bq_overviews_print(overviews, session->run.id, stdout);
    char elapsed[BQ_DURATION_BYTES];
    printf("Tuned %zu of %zu problem%s on ", tuned, session->task_count,
           bq_plural(session->task_count));
    if (session->thread_count > 1)
        printf("%zu x ", session->thread_count);
    printf("%s in %s, with %zu trial%s", session->caps.name,
           bq_duration_text(bq_now() - session->start, elapsed), (size_t)session->trials,
           bq_plural(session->trials));
    if (session->resumed_trials)
        printf(" beyond the %zu already stored", (size_t)session->resumed_trials);
    printf(". %s\n", finished ? "The search is finished." : "Run it again to go on from here.");
    bq_print_fit(session);
    print_faults(session);
    print_spending(session);
}
