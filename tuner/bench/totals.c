/*
 * A model's total: the dispatched calls of all its modules, as the `models` view adds them up. What
 * is not quantized takes the baseline's time, if `resident` is among the comparisons.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/bench/bench.h"
#include "tuner/deploy/modules.h"

typedef struct total {
    double us, default_us;
    int64_t estimated, left_out;
} total;

typedef struct adder {
    bq_bench *bench;
    bool with_baselines;
    bq_numbering calls;
    bq_db_baseline *baselines; /* by their calls' numbers */
} adder;

static const bq_bench_cell *cell_of(const bq_bench *bench, const bq_config_layer *layer,
                                    int64_t rows)
{
    for (const bq_bench_cell *cell = bench->cells; cell < bench->cells + bench->cell_count; cell++)
        if (cell->tokens == rows && bq_problem_equal(&cell->workload->problem, &layer->problem) &&
            strcmp(bq_routing_name(cell->workload->routing), bq_routing_name(layer->routing)) == 0)
            return cell;
    return NULL;
}

static bq_db_baseline baseline_of(adder *sums, const bq_config_layer *layer, int64_t rows)
{
    bq_bench *bench = sums->bench;
    char shape[BQ_SHAPE_BYTES];
    size_t known = sums->calls.count;
    size_t at =
        bq_number(&sums->calls, bq_mix_text((uint64_t)rows, bq_baseline_shape(layer, shape)));
    if (at < known)
        return sums->baselines[at];
    bq_db_baseline timed = { .tokens = rows, .median_us = NAN };
    if (!bench->options.abandon(bench->options.context) &&
        bq_baseline_time(bench->worker, layer, &timed) != BQ_OK) {
        bq_cli_warn_to(bench->log, "%s, unquantized, at %lld rows: %s", layer->module,
                       (long long)rows, bq_last_error());
        timed.median_us = NAN;
    }
    BQ_APPEND(sums->baselines, known, timed);
    return timed;
}

static total total_of(adder *sums, const bq_config_model *model, int64_t tokens)
{
    total sum = { 0 };
    for (const bq_config_layer *layer = model->layers; layer < model->layers + model->layer_count;
         layer++) {
        const bq_bench_cell *cell = cell_of(sums->bench, layer, bq_layer_rows(layer, tokens));
        if (layer->problem.op == BQ_OP_EMBEDDING || layer->count == 0)
            continue;
        sum.us += (double)layer->count * (cell ? cell->median_us : NAN);
        sum.default_us += (double)layer->count * (cell ? cell->times_us[BQ_COMPARE_DEFAULT] : NAN);
    }
    for (const bq_config_layer *layer = model->rest; layer < model->rest + model->rest_count;
         layer++) {
        if (!sums->with_baselines || !bq_takes_baseline(layer)) {
            sum.left_out += layer->problem.op == BQ_OP_EMBEDDING ? 0 : layer->count;
            continue;
        }
        bq_db_baseline call = baseline_of(sums, layer, bq_layer_rows(layer, tokens));
        sum.us += (double)layer->count * call.median_us;
        sum.default_us += (double)layer->count * call.median_us;
        sum.estimated += call.estimated || !layer->floats ? layer->count : 0;
    }
    return sum;
}

static const bq_config_model *baseline_for(const bq_config *config, const bq_config_model *model)
{
    const bq_config_model *other = model;
    while (other + 1 < config->models + config->model_count &&
           !(other->baseline && other->tensor_parallel == model->tensor_parallel &&
             strcmp(other->setting, model->setting) == 0))
        other++;
    return other;
}

static bq_cell rounded(double value, double steps)
{
    return BQ_REAL(value > 0 ? round(value * steps) / steps : NAN);
}

static bq_status add_rows(adder *sums, const bq_config_model *model, bq_rows *rows)
{
    char *form = bq_config_model_form(model);
    bq_status status = BQ_OK;
    for (size_t i = 0; i < model->token_count && status == BQ_OK; i++) {
        if (!bq_count_is_reported(model, i))
            continue;
        total own = total_of(sums, model, model->tokens[i]);
        total floats = total_of(sums, baseline_for(sums->bench->config, model), model->tokens[i]);
        double baseline_us = floats.left_out ? NAN : floats.us;
        const bq_cell cells[] = {
            BQ_TEXT(model->name),
            BQ_INTEGER(model->tensor_parallel),
            BQ_TEXT(model->setting),
            BQ_TEXT(model->format),
            BQ_TEXT(form),
            BQ_INTEGER(model->tokens[i]),
            rounded(own.us, 10),
            rounded(own.default_us, 10),
            rounded(baseline_us, 10),
            rounded(baseline_us / own.us, 100),
            BQ_INTEGER(bq_max(own.estimated, floats.estimated)),
            BQ_INTEGER(own.left_out),
        };
        status = bq_rows_add(rows, cells);
    }
    free(form);
    return status;
}

bq_status bq_bench_print_totals(bq_bench *bench, FILE *out)
{
    static const char *const columns[] = { "model",         "tp",         "setting",
                                           "format",        "form",       "tokens",
                                           "total_us",      "default_us", "baseline_us",
                                           "over_baseline", "estimated",  "left_out" };
    const bq_config *config = bench->config;
    adder sums = {
        bench, bench->compare[BQ_COMPARE_RESIDENT] && bq_has_baseline(bench->worker), { 0 }, NULL
    };
    fprintf(out,
            "\nThe sum of each model's matmuls. `estimated` and `left_out` count those that were "
            "not timed as they run.\n");
    bq_rows *rows = bq_rows_begin(out, BQ_ROWS_TABLE, columns, BQ_COUNT(columns));
    bq_status status = BQ_OK;
    for (size_t i = 0; i < config->model_count && status == BQ_OK; i++)
        if (config->models[i].layer_count)
            status = add_rows(&sums, &config->models[i], rows);
    bq_numbering_free(&sums.calls);
    free(sums.baselines);
    return bq_rows_end(rows, status);
}
