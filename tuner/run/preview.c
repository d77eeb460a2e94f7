/* --dry-run and --compile-only. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tuner/base/text.h"
#include "tuner/problem/label.h"
#include "tuner/run/run.h"

#define KERNELS_PER_COUNT 2 /* of each family, unless the search is exhaustive */

static void print_tokens(const bq_workload *workload)
{
    if (workload->token_range) {
        printf("%lld to %lld", (long long)workload->tokens[0],
               (long long)workload->tokens[workload->token_count - 1]);
        return;
    }
    for (size_t i = 0; i < workload->token_count; i++)
        printf("%s%lld", i ? "," : "", (long long)workload->tokens[i]);
}

static void print_strategies(const bq_workload *workload)
{
    const char *separator = "  strategies ";
    for (int strategy = 0; strategy < BQ_STRATEGY_RESIDENT; strategy++) {
        bool allowed = false;
        for (size_t i = 0; bq_family_at(i); i++)
            allowed |= (int)bq_family_at(i)->strategy == strategy &&
                       bq_workload_allows_family(workload, bq_family_at(i));
        if (allowed) {
            printf("%s%s", separator, bq_strategy_name(strategy));
            separator = ",";
        }
    }
}

void bq_dry_run(const bq_config *config, double budget_s)
{
    for (size_t i = 0; i < config->workload_count; i++) {
        const bq_workload *workload = &config->workloads[i];
        char label[BQ_LABEL_BYTES];
        printf("%s  tokens ", bq_problem_label(&workload->problem, label));
        print_tokens(workload);
        if (workload->routing)
            printf("  routing %s", workload->routing->name);
        print_strategies(workload);
        printf("  weight %g%s\n", workload->weight, workload->if_native ? "  if native" : "");
    }
    char budget[BQ_DURATION_BYTES] = "none";
    if (isfinite(budget_s))
        bq_duration_text(budget_s, budget);
    printf("%zu problem%s; timing %s; budget %s\n", config->workload_count,
           bq_plural(config->workload_count), bq_method_name(config->timing), budget);
}

typedef struct queued {
    uint64_t key;
    const bq_workload *workload;
    bq_plan plan;
} queued;

typedef struct build {
    const bq_config *config;
    bq_compilers *pool;
    bq_numbering keys;
    queued *kernels;
    size_t count;
} build;

static bq_status submit(build *all, const bq_site *site, const bq_workload *workload,
                        const bq_plan *plan, size_t rank, uint64_t *key)
{
    bq_subject subject = { workload->problem, site->layout, 1, NULL };
    bq_status status = bq_compilers_submit(all->pool, &subject, plan, -(double)rank, key);
    if (status == BQ_OK && *key && bq_number(&all->keys, *key) == all->count)
        BQ_APPEND(all->kernels, all->count, ((queued){ *key, workload, *plan }));
    return status;
}

static bq_status submit_family(build *all, const bq_site *site, const bq_workload *workload,
                               const bq_family *family, int64_t tokens)
{
    bq_candidate *proposals = NULL;
    size_t count = 0;
    bq_status status = bq_plan_candidates(site, family, tokens, &proposals, &count);
    size_t limit = all->config->search == BQ_SEARCH_EXHAUSTIVE ? count : KERNELS_PER_COUNT;
    bq_numbering seen = { 0 };
    for (size_t i = 0; i < count && seen.count < limit && status == BQ_OK; i++) {
        uint64_t key = 0;
        if (!bq_workload_allows(workload, &proposals[i].plan))
            continue;
        status = submit(all, site, workload, &proposals[i].plan, 1 + seen.count, &key);
        bq_number(&seen, key);
    }
    bq_numbering_free(&seen);
    free(proposals);
    return status;
}

static bq_status submit_count(build *all, const bq_site *site, const bq_workload *workload,
                              int64_t tokens)
{
    bq_plan untuned;
    uint64_t key = 0;
    bq_status status = bq_plan_default(site, tokens, &untuned);
    if (status == BQ_ERR_UNSUPPORTED && /* a rival need not hold the problem */
        bq_layout_is_rival(site->layout, &site->device->caps, site->problem))
        return BQ_OK;
    BQ_TRY(status);
    if (bq_workload_allows(workload, &untuned))
        BQ_TRY(submit(all, site, workload, &untuned, 0, &key));
    for (size_t i = 0; bq_family_at(i); i++)
        if (bq_workload_can_use(workload, site->layout, bq_family_at(i)))
            BQ_TRY(submit_family(all, site, workload, bq_family_at(i), tokens));
    return BQ_OK;
}

static bq_status submit_workload(build *all, const bq_device *device, const bq_workload *workload)
{
    bq_site site = { .device = device,
                     .problem = &workload->problem,
                     .dependent_launch = all->config->timing.dependent_launch };
    const bq_layout *usual = bq_layout_for(&device->caps, site.problem);
    for (size_t i = 0; (site.layout = bq_layout_at(i)); i++) {
        if (site.layout != usual && !bq_layout_is_rival(site.layout, &device->caps, site.problem))
            continue;
        for (size_t j = 0; j < workload->token_count; j++)
            BQ_TRY(submit_count(all, &site, workload, workload->tokens[j]));
    }
    return BQ_OK;
}

static bq_compilers_counts await(const build *all, double deadline)
{
    double next_line = bq_now() + 5;
    bq_compilers_counts counts = bq_compilers_wait(all->pool, 0, 0);
    while (counts.queued + counts.running > 0 && bq_now() < deadline && !bq_stop_signal) {
        counts = bq_compilers_wait(all->pool, counts.ready + counts.failed, 0.1);
        if (bq_now() > next_line) {
            (void)fprintf(stderr, "%zu of %zu kernels\n", counts.ready + counts.failed, all->count);
            next_line += 5;
        }
    }
    return counts;
}

static bq_status report(const build *all, bq_compilers_counts counts)
{
    for (const queued *each = all->kernels; each < all->kernels + all->count; each++) {
        bq_status status = bq_compilers_failure(all->pool, each->key);
        if (status == BQ_OK)
            continue;
        if (status != BQ_ERR_COMPILE)
            return status;
        char label[BQ_LABEL_BYTES];
        char params[BQ_JSON_BYTES] = "";
        (void)bq_plan_to_json(&each->plan, params);
        bq_cli_warn("%s: %s %s: %s", bq_problem_label(&each->workload->problem, label),
                    each->plan.family->name, params, bq_last_error());
    }
    printf("Compiled %zu of %zu kernels for %s.%s\n", counts.ready, all->count, all->config->expect,
           counts.queued + counts.running ? " Run it again to go on from here." : "");
    return counts.failed ? bq_fail(BQ_ERR_COMPILE, "%zu kernels failed to compile", counts.failed)
                         : BQ_OK;
}

bq_status bq_compile_only(bq_config *config, int compilers, double deadline)
{
    if (!config->expect)
        return bq_fail(BQ_ERR_INPUT, "%s: --compile-only needs a target, such as `expect: sm_90`",
                       config->path);
    bq_caps caps = { .size = sizeof caps };
    bq_context *context = NULL;
    bq_worker_options options = bq_worker_options_of(config);
    build all = { .config = config };
    BQ_TRY(bq_wrap(bq_caps_of_target(config->expect, &caps), "%s:%zu: expect", config->path,
                   config->expect_line));
    BQ_TRY(bq_context_create_offline(&caps, &context));
    bq_status status = config->workload_count ? bq_config_fit_device(config, context) : BQ_OK;
    if (status == BQ_OK && bq_context_device(context)->driver->compile)
        status = bq_cache_check();
    if (status == BQ_OK)
        status = bq_compilers_create(&options, &caps,
                                     compilers ? compilers : bq_usable_processors(), &all.pool);
    for (size_t i = 0; status == BQ_OK && i < config->workload_count; i++)
        status = submit_workload(&all, bq_context_device(context), &config->workloads[i]);
    if (status == BQ_OK)
        status = report(&all, await(&all, deadline));
    bq_compilers_destroy(all.pool);
    bq_context_destroy(context);
    bq_numbering_free(&all.keys);
    free(all.kernels);
    return status;
}
