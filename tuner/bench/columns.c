/* The columns. CSV and JSON have all that the database's views have; a table must fit a screen. */
#include <math.h>

#include "tuner/bench/bench.h"

const char *const bq_comparison_names[BQ_COMPARISON_COUNT] = {
    "default", "dequant", "resident", "roofline", "host",
};

enum { MOST_COLUMNS = 32 + BQ_MOST_FIELDS };

typedef struct row {
    const char *names[MOST_COLUMNS];
    bq_cell cells[MOST_COLUMNS];
    size_t count;
} row;

static bq_cell rounded(double value)
{
    return BQ_REAL(round(value * 1e4) / 1e4);
}

static void add_column(row *made, const char *name, bool shown, bq_cell cell)
{
    made->names[made->count] = name;
    made->cells[made->count] = cell;
    made->count += shown;
}

/* A table has the format, the activation type, and each field that tells its problems apart. */
static void add_fields(const bq_config *config, bool all, const bq_problem *problem, row *made)
{
    const bq_field *field;
    for (size_t i = 0; (field = bq_field_at(i)); i++) {
        if (field->auto_of)
            continue;
        bool shown = field->name == bq_format_name || field->name == bq_dtype_name;
        for (size_t j = 0; !shown && j < config->workload_count; j++)
            shown = bq_field_applies(field, &config->workloads[j].problem);
        int64_t value = bq_field_get(field, problem);
        bool absent = field->applies && !field->applies(problem);
        bq_cell cell =
            field->name ? BQ_TEXT(absent ? NULL : field->name((int)value)) : BQ_INTEGER(value);
        add_column(made, field->key, all || shown,
                   bq_field_is_auto(field, problem) ? BQ_TEXT("auto") : cell);
    }
}

static row row_of(const bq_bench *bench, bq_rows_format format, const bq_bench_cell *cell,
                  const bq_bench_result *result, const char *problem_json)
{
    static const char *const sources[] = { "table", "model", "fallback", "caller" };
    const bq_caps *caps = bq_worker_caps(bench->worker);
    const bq_problem *problem = &cell->workload->problem;
    const bq_dispatch *plan = &result->dispatch;
    const bq_measurement *timed = &result->measurement;
    const double *times_us = cell->times_us;
    const bool *compare = bench->compare;
    const bool all = format != BQ_ROWS_TABLE;
    bool layers = false, quantized = false, either = false;
    for (size_t i = 0; i < bench->config->workload_count; i++) {
        const bq_problem *each = &bench->config->workloads[i].problem;
        layers |= !bq_problem_is_plain(each);
        quantized |= each->quantize_activations;
        either |= each->quantize_auto;
    }
    const struct {
        const char *name;
        bool shown;
        bq_cell cell;
    } columns[] = {
        { "routing", layers,
          BQ_TEXT(problem->experts ? bq_routing_name(cell->workload->routing) : NULL) },
        { "tokens", true, BQ_INTEGER(cell->tokens) },
        { "quantized", either, BQ_INTEGER(plan->quantized) },
        { "median_us", true, rounded(timed->median_us) },
        { "unquantized_error", quantized,
          rounded(hypot(timed->rel_error, plan->quantization_error)) },
        { "default_us", compare[BQ_COMPARE_DEFAULT], rounded(times_us[BQ_COMPARE_DEFAULT]) },
        { "dequant_us", compare[BQ_COMPARE_DEQUANT], rounded(times_us[BQ_COMPARE_DEQUANT]) },
        { "resident_us", compare[BQ_COMPARE_RESIDENT], rounded(times_us[BQ_COMPARE_RESIDENT]) },
        { "roofline_us", compare[BQ_COMPARE_ROOFLINE], rounded(times_us[BQ_COMPARE_ROOFLINE]) },
        { "host_us", compare[BQ_COMPARE_HOST], rounded(times_us[BQ_COMPARE_HOST]) },
        { "workspace_bytes", layers, BQ_INTEGER((int64_t)timed->workspace_bytes) },
        { "spread", all, rounded(timed->spread) },
        { "rel_error", all, BQ_REAL(timed->rel_error) },
        { "source", true, BQ_TEXT(sources[plan->source]) },
        { "strategy", all, BQ_TEXT(bq_strategy_name((int)plan->strategy)) },
        { "family", true, BQ_TEXT(plan->family) },
        { "layout", all, BQ_TEXT(plan->layout) },
        { "params", true, BQ_TEXT(plan->params) },
        { "problem", all, BQ_TEXT(problem_json) },
    };
    _Static_assert(3 + BQ_MOST_FIELDS + BQ_COUNT(columns) <= MOST_COLUMNS,
                   "a row has room for all");
    row made = { .count = 0 };
    add_column(&made, "device", all, BQ_TEXT(caps->name));
    add_column(&made, "driver", all, BQ_TEXT(caps->driver));
    add_column(&made, "timing", all, BQ_TEXT(bq_method_name(bench->options.method)));
    add_fields(bench->config, all, problem, &made);
    for (size_t i = 0; i < BQ_COUNT(columns); i++)
        add_column(&made, columns[i].name, columns[i].shown, columns[i].cell);
    return made;
}

bq_rows *bq_bench_begin_rows(const bq_bench *bench, bq_rows_format format, FILE *out)
{
    row heading = row_of(bench, format, bench->cells, &(bq_bench_result){ 0 }, NULL);
    return bq_rows_begin(out, format, heading.names, heading.count);
}

/* CSV and JSON go out row by row, so that a job that is killed keeps what it has measured. */
bq_status bq_bench_add_row(const bq_bench *bench, bq_rows_format format, const bq_bench_cell *cell,
                           const bq_bench_result *result, bq_rows *rows)
{
    char json[BQ_JSON_BYTES];
    BQ_TRY(bq_workload_to_json(cell->workload, json));
    row made = row_of(bench, format, cell, result, json);
    BQ_TRY(bq_rows_add(rows, made.cells));
    return format == BQ_ROWS_TABLE ? BQ_OK : bq_rows_flush(rows);
}
