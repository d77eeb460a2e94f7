/*
 * A drift job times again each plan in `best` for its device, and judges each problem as `compare`
 * does. A recorded time is the least of several, so a plan that seems slower is timed again after a
 * rest. Nothing is stored in the results, so a table changes only when it is tuned.
 */
#include <math.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/text.h"
#include "tuner/compare/results.h"
#include "tuner/daemon/daemon.h"
#include "tuner/store/store.h"

enum { ROUNDS = 16, METHODS = 8, MORE_LOOKS = 2 };
static const double REST_S = 0.1;

typedef struct survey {
    bq_executor *executor;
    bq_rows *rows;
    int64_t drifted;
} survey;

static bq_method method_at(int index)
{
    return (bq_method){ index & 1, index & 2, index & 4 };
}

static bq_status least_time(bq_executor *executor, const bq_subject *subject, const bq_plan *plan,
                            double recorded_us, bq_measurement *least)
{
    double expected_us = recorded_us * (1 + executor->daemon->settings.tolerance);
    BQ_TRY(bq_worker_race(executor->warm.worker, subject, plan, 1, ROUNDS, least));
    for (int i = 0; i < MORE_LOOKS && least->median_us > expected_us; i++) {
        bq_measurement next;
        bq_queue_pause(executor, REST_S);
        BQ_TRY(bq_worker_screen(executor->warm.worker, subject, plan, INFINITY, &next));
        if (next.outcome != BQ_OUTCOME_OK || next.median_us < least->median_us)
            *least = next;
    }
    return BQ_OK;
}

/* A plan that this build lacks, or that no longer works, has no time. */
static bq_status time_again(bq_executor *executor, const bq_best_row *row, bq_measurement *timed)
{
    bq_subject subject = {
        { .size = sizeof subject.problem }, bq_layout_find(row->layout), row->tokens, NULL
    };
    bq_plan plan;
    if (!subject.layout)
        bq_fail(BQ_ERR_INPUT, "there is no layout %s", row->layout);
    bool known = subject.layout && bq_problem_from_json(row->problem, &subject.problem) == BQ_OK &&
                 bq_plan_from_json(row->family, row->params, &plan) == BQ_OK;
    bq_status status = known ? least_time(executor, &subject, &plan, row->timed.median_us, timed)
                             : BQ_ERR_UNSUPPORTED;
    if (status != BQ_ERR_UNSUPPORTED && status != BQ_ERR_MEMORY)
        return status;
    *timed = bq_unmeasured(BQ_OUTCOME_DECLINED, bq_last_error());
    return BQ_OK;
}

static bq_status judge_problem(survey *all, const bq_best_row *first, const bq_best_row *end)
{
    bq_change change = { .tolerance = all->executor->daemon->settings.tolerance };
    bool broken = false;
    for (const bq_best_row *row = first; row < end; row++) {
        bq_measurement timed;
        BQ_TRY(time_again(all->executor, row, &timed));
        if (bq_executor_abandons(all->executor))
            return bq_fail(BQ_ERR_IO, "interrupted");
        if (timed.outcome != BQ_OUTCOME_OK)
            dprintf(all->executor->log, "%s, %lld tokens, %s: %s: %s\n", row->problem,
                    (long long)row->tokens, row->family, bq_outcome_name(timed.outcome),
                    timed.message);
        broken |= timed.outcome != BQ_OUTCOME_OK;
        bq_change_add(&change, row->tokens, row->timed,
                      (bq_timed){ timed.median_us, timed.spread });
    }
    bq_compare_verdict verdict = bq_change_verdict(&change);
    all->drifted += broken || verdict != BQ_VERDICT_SAME;
    return bq_verdicts_add(all->rows, BQ_ROWS_JSON, first,
                           broken ? "broken" : bq_verdict_name(verdict), &change);
}

static bq_status judge_table(survey *all, bq_method method, const bq_best_rows *best)
{
    const bq_best_row *end = best->items + best->count;
    for (const bq_best_row *first = best->items, *next = first; first < end; first = next) {
        while (next < end && strcmp(next->problem, first->problem) == 0)
            next++;
        if (strstr(first->problem, "\"routing\":")) /* the database has only the routing's name */
            continue;
        BQ_TRY(bq_executor_warm_up(all->executor, &(bq_worker_options){ .method = method }));
        BQ_TRY(judge_problem(all, first, next));
    }
    return BQ_OK;
}

static bq_status judge_method(survey *all, bq_method method)
{
    const bq_db_device kind = bq_device_for_db(&all->executor->found.caps);
    const bq_db_selection selection = { .kind = &kind, .timing = bq_method_name(method) };
    bq_best_rows best = { 0 };
    bq_status status = bq_best_rows_read(all->executor->daemon->results_path, &selection, &best);
    if (status == BQ_OK)
        status = judge_table(all, method, &best);
    bq_best_rows_free(&best);
    return status == BQ_ERR_MISS ? BQ_OK : status;
}

bq_status bq_attempt_drift(bq_attempt *attempt)
{
    survey all = { attempt->executor, .rows = bq_verdicts_begin(attempt->result, BQ_ROWS_JSON) };
    bq_status status = BQ_OK;
    for (int i = 0; i < METHODS && status == BQ_OK; i++)
        status = judge_method(&all, method_at(i));
    BQ_TRY(bq_rows_end(all.rows, status));
    bq_executor_cool_down(all.executor);
    attempt->drifted = all.drifted;
    if (all.drifted)
        bq_cli_warn("on %s, the times of %lld problem%s have drifted; `bqtune jobs %lld` shows how",
                    all.executor->found.device, (long long)all.drifted, bq_plural(all.drifted),
                    (long long)all.executor->job_id);
    return BQ_OK;
}

static bq_status schedule_on(bq_executor *executor)
{
    bq_daemon *daemon = executor->daemon;
    const bq_db_job job = { "drift", "schedule", .device = executor->found.device };
    bool recent = false;
    BQ_TRY(BQ_WITH_JOBS(daemon, bq_db_job_is_recent(daemon->jobs, job.device, job.kind,
                                                    daemon->settings.retime_s, &recent)));
    bq_status status = BQ_ERR_MISS;
    for (int i = 0; i < METHODS && !recent && status == BQ_ERR_MISS; i++)
        status = bq_executor_has_table(executor, method_at(i));
    int64_t id = 0;
    if (status == BQ_OK)
        return bq_queue_add(daemon, &job, &id);
    return status == BQ_ERR_MISS ? BQ_OK : status;
}

bq_status bq_schedule_drift(bq_daemon *daemon)
{
    for (size_t i = 0; i < daemon->executor_count; i++)
        BQ_TRY(schedule_on(&daemon->executors[i]));
    return BQ_OK;
}
