/*
 * Listing the cells and their rivals, and queuing every kernel that they will load.
 *
 * Binding loads the plans of all smaller token counts too, and a last resort. The worker compiles
 * whatever is not foreseen here, so an oversight costs time and nothing else. A database's plans
 * are not foreseen: the run that wrote them has left them in the cache.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/bench/bench.h"
#include "tuner/export/earlier.h"

/* A plan that the pool refuses is one that binding will pass over, or explain. */
static void compile_ahead(bq_bench *bench, const bq_subject *subject, const bq_plan *plan)
{
    uint64_t key = 0;
    if (bq_compilers_submit(bench->pool, subject, plan, 0, &key) == BQ_OK && key)
        BQ_APPEND(bench->kernels, bench->kernel_count, key);
}

static const bq_layout *layout_for(const bq_bench *bench, const bq_problem *problem,
                                   const bq_family *family)
{
    const bq_layout *usual = bq_layout_for(bq_worker_caps(bench->worker), problem);
    for (const char *const *name = family->layouts; *name; name++)
        if (bq_layout_find(*name) == usual)
            return usual;
    return bq_layout_find(family->layouts[0]);
}

/*
 * The lowest estimates of the first family that has the strategy, or is a last resort, and runs.
 * Under `auto` those are weight-only.
 */
static bq_status list_plans(bq_bench *bench, bq_subject subject, const bq_strategy *strategy,
                            bq_rival *rival)
{
    const bq_family *family = NULL;
    for (size_t i = 0; !rival->count && (family = bq_family_at(i)); i++) {
        if (strcmp(family->backend, bq_worker_caps(bench->worker)->backend) != 0 ||
            (subject.problem.quantize_auto && bq_family_is_native(family)) ||
            (strategy ? family->strategy != *strategy : !family->last_resort))
            continue;
        subject.layout = rival->layout = layout_for(bench, &subject.problem, family);
        bq_candidate *candidates = NULL;
        size_t count = 0;
        BQ_TRY(bq_worker_candidates(bench->worker, &subject, family, &candidates, &count));
        for (; rival->count < count && rival->count < BQ_MAX_SHORTLIST; rival->count++)
            rival->shortlist[rival->count] = candidates[rival->count].plan;
        free(candidates);
    }
    return BQ_OK;
}

static bq_status list_default(bq_bench *bench, bq_subject subject, bq_rival *rival)
{
    subject.layout = rival->layout = bq_layout_for(bq_worker_caps(bench->worker), &subject.problem);
    bq_status status = bq_worker_default(bench->worker, &subject, rival->shortlist);
    rival->count = status == BQ_OK;
    return status == BQ_ERR_UNSUPPORTED ? BQ_OK : status;
}

static void compile_rival(bq_bench *bench, bq_subject subject, const bq_rival *rival)
{
    subject.layout = rival->layout;
    for (size_t i = 0; i < rival->count; i++)
        compile_ahead(bench, &subject, &rival->shortlist[i]);
}

/* The cost model changes plans at counts that lie more than a tenth apart. */
static bq_status compile_defaults(bq_bench *bench, bq_subject subject)
{
    int64_t last = subject.tokens;
    for (int64_t tokens = 1; tokens <= last + last / 10; tokens += 1 + tokens / 10) {
        bq_rival untuned = { 0 };
        subject.tokens = tokens < last ? tokens : last;
        BQ_TRY(list_default(bench, subject, &untuned));
        compile_rival(bench, subject, &untuned);
    }
    return BQ_OK;
}

static void compile_entry(bq_bench *bench, bq_subject subject, const bq_table_entry *entry)
{
    subject.layout = bq_layout_find(entry->layout);
    for (const bq_table_range *range = entry->ranges; subject.layout; range++) {
        bq_plan plan;
        if (bq_plan_from_json(range->family, range->params, &plan) == BQ_OK)
            compile_ahead(bench, &subject, &plan);
        if (range->max_tokens >= subject.tokens)
            break;
    }
}

static const bq_table_entry *find_entry(const bq_bench *bench, const bq_table *table,
                                        const bq_problem *wanted)
{
    if (!table->device || strcmp(table->device, bq_worker_caps(bench->worker)->name) != 0)
        return NULL;
    for (size_t i = table->entry_count; i-- > 0;) {
        bq_problem problem = { .size = sizeof problem };
        if (table->entries[i].max_tuned >= 0 &&
            bq_problem_from_json(table->entries[i].problem, &problem) == BQ_OK &&
            bq_problem_equal(&problem, wanted))
            return &table->entries[i];
    }
    return NULL;
}

static bq_status compile_dispatched(bq_bench *bench, const bq_workload *workload,
                                    const bq_table *table)
{
    bq_subject subject = { workload->problem, NULL, workload->tokens[workload->token_count - 1],
                           NULL };
    const bq_table_entry *entry = find_entry(bench, table, &workload->problem);
    if (entry)
        compile_entry(bench, subject, entry);
    else if (!bench->options.database)
        BQ_TRY(compile_defaults(bench, subject));
    subject.tokens = 64; /* at which libbq chooses among the last resort's plans */
    bq_rival last_resort = { 0 };
    BQ_TRY(list_plans(bench, subject, NULL, &last_resort));
    last_resort.count = last_resort.count > 0;
    compile_rival(bench, subject, &last_resort);
    return BQ_OK;
}

static bq_status prepare_cell(bq_bench *bench, bq_bench_cell *cell)
{
    static const bq_strategy strategies[BQ_RIVAL_COUNT] = {
        [BQ_COMPARE_DEQUANT] = BQ_STRATEGY_DEQUANT,
        [BQ_COMPARE_RESIDENT] = BQ_STRATEGY_RESIDENT,
    };
    bq_subject subject = { cell->workload->problem, NULL, cell->tokens, NULL };
    for (int i = 0; i < BQ_COMPARISON_COUNT; i++)
        cell->times_us[i] = NAN;
    for (int i = 0; i < BQ_RIVAL_COUNT; i++) {
        if (!bench->compare[i])
            continue;
        bq_rival *rival = &cell->rivals[i];
        BQ_TRY(i == BQ_COMPARE_DEFAULT ? list_default(bench, subject, rival)
                                       : list_plans(bench, subject, &strategies[i], rival));
        compile_rival(bench, subject, rival);
    }
    cell->kernels_needed = bench->kernel_count;
    return BQ_OK;
}

static bq_status prepare_workload(bq_bench *bench, const bq_workload *workload,
                                  const bq_table *table)
{
    BQ_TRY(compile_dispatched(bench, workload, table));
    for (size_t i = 0; i < workload->token_count; i++) {
        bq_bench_cell cell = { .workload = workload,
                               .tokens = workload->tokens[i],
                               .median_us = NAN };
        BQ_TRY(prepare_cell(bench, &cell));
        BQ_APPEND(bench->cells, bench->cell_count, cell);
    }
    return BQ_OK;
}

bq_status bq_bench_prepare(bq_bench *bench)
{
    const bq_config *config = bench->config;
    bq_earlier file;
    bq_status status = bq_earlier_read(bench->options.table, &file);
    for (size_t i = 0; status == BQ_OK && i < config->workload_count; i++)
        status = prepare_workload(bench, &config->workloads[i], &file.table);
    bq_earlier_free(&file);
    return status;
}
