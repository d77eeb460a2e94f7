/*
 * The loop over cells. One whose dispatched call fails gets no row, so every row has a verified
 * time. The other cells are still timed, and the whole then fails.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/bench/bench.h"
#include "tuner/problem/label.h"
#include "tuner/run/run.h"

/* Few plans are run and none is suspect, so a slow first call into a library gets ample time. */
static const double TIMEOUT_S = 30;

bq_status bq_bench_read_comparisons(const char *what, const char *list,
                                    bool compare[BQ_COMPARISON_COUNT])
{
    static const char separators[] = ", ";
    if (strcasecmp(list, "none") == 0)
        return BQ_OK;
    list += strspn(list, separators);
    do {
        char word[64];
        size_t length = strcspn(list, separators);
        snprintf(word, sizeof word, "%.*s", (int)length, list);
        int index = 0;
        BQ_TRY(bq_cli_choice(what, word, bq_comparison_names, BQ_COMPARISON_COUNT, &index));
        compare[index] = true;
        list += length + strspn(list + length, separators);
    } while (*list);
    return BQ_OK;
}

/* The families that no workload allows, in an array for free(). */
static const char **list_excluded(const bq_config *config, size_t *count)
{
    const char **names = NULL;
    for (size_t i = 0; bq_family_at(i); i++) {
        bool allowed = false;
        for (size_t j = 0; j < config->workload_count; j++)
            allowed |= bq_workload_allows_family(&config->workloads[j], bq_family_at(i));
        if (!allowed)
            BQ_APPEND(names, *count, bq_family_at(i)->name);
    }
    return names;
}

void bq_bench_set_options(bq_bench *bench)
{
    bq_worker_options *options = &bench->options;
    *options = bq_worker_options_of(bench->config);
    options->timeout_s = options->timeout_s > 0 ? options->timeout_s : TIMEOUT_S;
    options->excluded = list_excluded(bench->config, &options->excluded_count);
}

static bool is_abandoned(const bq_bench *bench)
{
    return bench->options.abandon(bench->options.context);
}

/* Waits for the bench's kernels from `first` up to `end`. */
static void await_kernels(const bq_bench *bench, size_t first, size_t end)
{
    while (first < end && !is_abandoned(bench)) {
        bq_compilers_counts counts = bq_compilers_wait(bench->pool, 0, 0);
        bq_build state = bq_compilers_state(bench->pool, bench->kernels[first]);
        if (state == BQ_BUILD_QUEUED || state == BQ_BUILD_RUNNING)
            bq_compilers_wait(bench->pool, counts.ready + counts.failed, 0.1);
        else
            first++;
    }
}

static void show_progress(const bq_bench *bench, size_t done)
{
    char label[BQ_LABEL_BYTES];
    const bq_bench_cell *cell = &bench->cells[done];
    if (!bench->log && isatty(STDERR_FILENO))
        fprintf(stderr, "%zu/%zu  %s, %" PRId64 " tokens", done + 1, bench->cell_count,
                bq_problem_label(&cell->workload->problem, label), cell->tokens);
}

/* What makes figures mean less than they seem to. Each is said once. */
typedef struct caveats {
    bool missed, shared, throttled;
} caveats;

static void warn_of_caveats(const bq_bench *bench, const bq_bench_result *result, caveats *said)
{
    const bq_vitals *vitals = &result->measurement.vitals;
    bool missed = (bench->options.table || bench->options.database) &&
                  result->dispatch.source != BQ_SOURCE_TABLE;
    if (missed && !said->missed)
        bq_cli_warn_to(bench->log,
                       "some calls do not get the table's plan, as the `source` column shows: %s",
                       result->dispatch.reason);
    if (vitals->other_processes && !said->shared)
        bq_cli_warn_to(bench->log,
                       "another process is using the device, which may slow these calls");
    if (vitals->throttled && !said->throttled)
        bq_cli_warn_to(bench->log, "the device is throttled, which slows these calls");
    said->missed |= missed;
    said->shared |= vitals->other_processes > 0;
    said->throttled |= vitals->throttled;
}

static bq_status time_cells(bq_bench *bench, bq_rows_format format, bq_rows *rows)
{
    caveats said = { 0 };
    size_t ready = 0;
    for (size_t i = 0; i < bench->cell_count && !is_abandoned(bench); i++) {
        bq_bench_cell *cell = &bench->cells[i];
        /* Busy compilers would slow the host's side of a call. */
        size_t needed =
            bench->compare[BQ_COMPARE_HOST] ? bench->kernel_count : cell->kernels_needed;
        show_progress(bench, i);
        await_kernels(bench, ready, needed);
        ready = needed;
        bq_bench_result result;
        bq_status status = bq_bench_measure(bench, cell, &result);
        if (!bench->log)
            bq_cli_clear_line();
        BQ_TRY(status);
        if (is_abandoned(bench) || result.measurement.outcome != BQ_OUTCOME_OK)
            continue;
        warn_of_caveats(bench, &result, &said);
        BQ_TRY(bq_bench_add_row(bench, format, cell, &result, rows));
    }
    return BQ_OK;
}

static bq_status fit_device(bq_config *config, const bq_caps *caps)
{
    bq_context *offline = NULL;
    BQ_TRY(bq_context_create_offline(caps, &offline));
    bq_status status = bq_config_fit_device(config, offline);
    bq_context_destroy(offline);
    return status;
}

bq_status bq_bench_run(bq_bench *bench, bq_rows_format format, FILE *out)
{
    const bq_caps *caps = bq_worker_caps(bench->worker);
    const char *expect = bench->config->expect;
    if (expect && strcasecmp(expect, caps->target) != 0)
        bq_cli_warn_to(bench->log, "the config expects %s, but %s is %s", expect, caps->name,
                       caps->target);
    BQ_TRY(fit_device(bench->config, caps));
    BQ_TRY(bq_bench_prepare(bench));
    bq_rows *rows = bq_bench_begin_rows(bench, format, out);
    BQ_TRY(bq_rows_end(rows, time_cells(bench, format, rows)));
    /* Programs read CSV and JSON as one list of calls, so there the totals go with the warnings. */
    if (bench->config->model_count && !is_abandoned(bench))
        BQ_TRY(bq_bench_print_totals(bench, format == BQ_ROWS_TABLE ? out
                                            : bench->log            ? bench->log
                                                                    : stderr));
    if (bench->failures)
        return bq_fail(BQ_ERR_DEVICE, "%zu call%s could not be timed", bench->failures,
                       bq_plural(bench->failures));
    return BQ_OK;
}

void bq_bench_free(bq_bench *bench)
{
    free((void *)bench->options.excluded);
    free(bench->cells);
    free(bench->kernels);
}
