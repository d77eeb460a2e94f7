/*
 * Batch-invariant problems. Each order of summation that might be best is a study of its own, as a
 * layout is. The price is measured against the same problem without the option, which the run tunes
 * too, with less of the budget.
 */
#include "tuner/run/invariance.h"

#include <math.h>
#include <stdio.h>

#define ORDER_MARGIN 1.1 /* an order is tried if it is estimated this near the best */
#define TWIN_WEIGHT 0.25

static bq_workload twin_of(const bq_workload *workload)
{
    bq_workload twin = *workload;
    twin.problem.batch_invariant = false;
    twin.weight *= TWIN_WEIGHT;
    return twin;
}

/* The place of that workload, or the count if it is missing. */
static size_t find_twin(const bq_config *config, const bq_workload *workload)
{
    bq_workload twin = twin_of(workload);
    size_t place = 0;
    while (place < config->workload_count &&
           !(bq_problem_equal(&config->workloads[place].problem, &twin.problem) &&
             config->workloads[place].routing == twin.routing))
        place++;
    return place;
}

void bq_add_twins(bq_config *config)
{
    bq_workload *all = NULL;
    size_t count = 0;
    for (size_t i = 0; i < config->workload_count; i++)
        BQ_APPEND(all, count, config->workloads[i]);
    for (size_t i = 0; i < config->workload_count; i++)
        if (config->workloads[i].problem.batch_invariant &&
            find_twin(config, &config->workloads[i]) == config->workload_count)
            BQ_APPEND(all, count, twin_of(&config->workloads[i]));
    free(config->workloads);
    config->workloads = all;
    config->workload_count = count;
}

static bool allows(const void *workload, const bq_plan *plan)
{
    return plan->family->strategy != BQ_STRATEGY_RESIDENT && bq_workload_allows(workload, plan);
}

size_t bq_orders_to_try(bq_thread *thread, const bq_site *site, uint64_t orders[BQ_MOST_ORDERS])
{
    const bq_workload *workload = thread->task->workload;
    orders[0] = 0;
    if (!workload->problem.batch_invariant)
        return 1;
    size_t count = 0;
    bq_subject subject = { workload->problem, site->layout, workload->tokens[0],
                           workload->routing };
    bq_plan usual; /* a failure will be met again, and reported, by the study */
    if (bq_worker_default(thread->worker, &subject, &usual) == BQ_OK)
        orders[count++] = bq_plan_order(site, &usual, (char[BQ_ORDER_BYTES]){ 0 });

    bq_order best[BQ_RANKED_ORDERS];
    bq_order_rules rules = { workload->tokens[0], workload->tokens[workload->token_count - 1],
                             allows, workload };
    if (!bq_thread_accept(thread, bq_orders_rank(site, &rules, best)))
        return 0;
    for (size_t i = 0; i < BQ_RANKED_ORDERS && best[i].key; i++)
        if (best[i].key != orders[0] && best[i].estimate_us <= ORDER_MARGIN * best->estimate_us)
            orders[count++] = best[i].key;
    return count;
}

/* How much slower a task's table is than its twin's, at a point of its own. NaN if unknown. */
static double price_at(const bq_task *task, const bq_task *twin, size_t point)
{
    const bq_point *ours = &task->chosen->points[point];
    size_t theirs = bq_study_point_from(twin->chosen, ours->tokens);
    if (!ours->listed || !ours->winner || theirs == twin->chosen->point_count ||
        twin->chosen->points[theirs].tokens != ours->tokens || !twin->chosen->points[theirs].winner)
        return NAN;
    return log(bq_task_table_us(task, point) / bq_task_table_us(twin, theirs));
}

void bq_print_invariance(const bq_session *session, const bq_task *task)
{
    const bq_study *study = task->chosen;
    if (!task->workload->problem.batch_invariant)
        return;
    char name[BQ_ORDER_BYTES];
    bq_plan_order(&study->site, &study->table.items->candidate->plan, name);
    printf("  one order of summation: %s\n", name);

    const bq_task *twin = &session->tasks[find_twin(session->config, task->workload)];
    double sum = 0, worst = -INFINITY, count = 0;
    int64_t worst_tokens = 0;
    for (size_t i = 0; twin->chosen && i < study->point_count; i++) {
        double price = price_at(task, twin, i);
        if (!isfinite(price))
            continue;
        sum += price;
        count++;
        worst_tokens = price > worst ? study->points[i].tokens : worst_tokens;
        worst = fmax(worst, price);
    }
    if (count > 0)
        printf("  its price is %.1f%% in the mean, and at most %.1f%%, at a count of %lld\n",
               100 * expm1(sum / count), 100 * expm1(worst), (long long)worst_tokens);
    else
        printf("  its price is unknown, until the problem is timed without batch_invariant\n");
}
