/* bqtune convert: its options, the order of its steps, and its report. */
#include <math.h>

#include "tuner/base/rows.h"
#include "tuner/commands/commands.h"
#include "tuner/convert/convert.h"
#include "tuner/model/arguments.h"

#define USUAL_SHARD_BYTES 5000000000

typedef struct request {
    const char *model, *target, *folder, *fqns, *dialect, *engine, *rule, *shard_bytes, *report;
} request;

static bq_status read_request(const request *asked, bq_conversion *conversion)
{
    static const char *const rules[] = { [BQ_SCALE_RCEIL] = "rceil",
                                         [BQ_SCALE_FLOOR] = "floor",
                                         [BQ_SCALE_NEAREST] = "nearest",
                                         [BQ_SCALE_EVEN] = "even",
                                         [BQ_SCALE_SEARCH] = "search" };
    int dialect = BQ_DIALECTS, engine = BQ_ENGINES, rule = BQ_SCALE_SEARCH;
    int64_t shard_bytes = USUAL_SHARD_BYTES;
    BQ_TRY(bq_scheme_parse("--to", asked->target, &conversion->target));
    BQ_TRY(bq_cli_choice("--dialect", asked->dialect, bq_dialect_names, BQ_DIALECTS, &dialect));
    BQ_TRY(
        bq_cli_choice("--engine", asked->engine, bq_inference_engine_names, BQ_ENGINES, &engine));
    BQ_TRY(bq_cli_choice("--scale-rule", asked->rule, rules, BQ_COUNT(rules), &rule));
    BQ_TRY(bq_cli_integer("--shard-bytes", asked->shard_bytes, 1, INT64_MAX, &shard_bytes));
    conversion->fqns = bq_fqns_split(asked->fqns);
    conversion->dialect = dialect;
    conversion->engine = engine;
    conversion->rule = rule;
    conversion->shard_bytes = (size_t)shard_bytes;
    return BQ_OK;
}

static bq_status write_model(const request *asked, bq_conversion *conversion)
{
    char *config = bq_converted_config(conversion);
    bq_catch_stop_signals(false);
    bq_staging staging;
    bq_status status = bq_staging_open(asked->folder, &staging);
    if (status == BQ_OK)
        status = bq_write_text(staging.temporary, "config.json", config);
    if (status == BQ_OK)
        status = bq_copy_sides(conversion, staging.temporary);
    if (status == BQ_OK)
        status = bq_create_shards(conversion, staging.temporary);
    if (status == BQ_OK)
        status = bq_fill_shards(conversion);
    free(config);
    return bq_staging_close(&staging, status);
}

static bq_status add_row(bq_rows *rows, const bq_item *item)
{
    const bq_loss *loss = &item->loss;
    /* As a float, since the order of the sum, and so its last digits, depends on the threads. */
    float error =
        loss->error_squares > 0 ? (float)sqrt(loss->error_squares / loss->value_squares) : 0;
    const bq_cell cells[] = {
        BQ_TEXT(item->module->name),
        BQ_TEXT(bq_scheme_name(item->module->scheme)),
        BQ_TEXT(bq_scheme_name(&item->scheme)),
        BQ_INTEGER(item->module->matrices * item->module->n * item->module->k),
        BQ_REAL(error),
        BQ_REAL(loss->largest_error),
    };
    return bq_rows_add(rows, cells);
}

static bq_status report(const bq_conversion *conversion, bq_rows_format format, const char *folder)
{
    static const char *const columns[] = { "module",  "from",      "to",
                                           "weights", "rel_error", "max_error" };
    bq_rows *rows = bq_rows_begin(stdout, format, columns, BQ_COUNT(columns));
    size_t converted = 0;
    bool quantized = false;
    bq_status status = BQ_OK;
    for (size_t i = 0; status == BQ_OK && i < conversion->item_count; i++) {
        const bq_item *item = &conversion->items[i];
        quantized |= item->scheme.storage != BQ_STORAGE_PLAIN;
        converted += item->chosen;
        status = item->chosen ? add_row(rows, item) : BQ_OK;
    }
    status = bq_rows_end(rows, status);
    fprintf(stderr, "Converted %zu module%s. Wrote %s%s%s.\n", converted, bq_plural(converted),
            folder, quantized ? ", in the dialect " : "",
            quantized ? bq_dialect_names[conversion->dialect] : "");
    return status;
}

static bq_status convert(const request *asked)
{
    bq_conversion conversion = { 0 };
    bq_checkpoint *source = NULL;
    bq_rows_format format = BQ_ROWS_TABLE;
    bq_status status = read_request(asked, &conversion);
    if (status == BQ_OK)
        status = bq_rows_format_parse(asked->report, &format);
    if (status == BQ_OK)
        status = bq_checkpoint_open(asked->model, &source);
    conversion.source = source;
    if (status == BQ_OK)
        status = bq_plan_conversion(&conversion, asked->model);
    if (status == BQ_OK)
        status = write_model(asked, &conversion);
    if (status == BQ_OK)
        status = report(&conversion, format, asked->folder);
    bq_conversion_free(&conversion);
    bq_checkpoint_close(source);
    return status;
}

int bq_command_convert(int argc, char **argv)
{
    request asked = { 0 };
    const bq_option options[] = {
        { "to", 0, "f32, bf16, f16, or a format such as fp8_block, nvfp4 or int4_g128", "FORMAT",
          .value = &asked.target, .required = true },
        { "out", 'o', "a new or empty folder", "DIR", .value = &asked.folder, .required = true },
        { "fqns", 0, "only modules with one of these in their names, such as mlp,o_proj", "LIST",
          .value = &asked.fqns, .once = true },
        { "dialect", 0, "fp8, compressed-tensors, mlx or mxfp4 (default: one that suits)", "NAME",
          .value = &asked.dialect },
        { "engine", 0,
          "what will read it: transformers, vllm, mlx-lm or bqtune (default: the dialect's)",
          "NAME", .value = &asked.engine },
        { "scale-rule", 0, "search (the default), rceil, floor, nearest or even", "RULE",
          .value = &asked.rule },
        { "shard-bytes", 0, "the size of each safetensors file (default: 5000000000)", "N",
          .value = &asked.shard_bytes },
        { "format", 0, "of the report: table, csv or json", "FORMAT", .value = &asked.report },
    };
    bq_usage usage = { .operands = "MODEL",
                       .least = 1,
                       .most = 1,
                       .summary =
                           "Decodes, quantizes or requantizes a checkpoint, and reports each "
                           "module's error.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    asked.model = usage.given[0];
    int exit_status = bq_cli_exit(convert(&asked));
    return exit_status && bq_stop_signal ? 128 + bq_stop_signal : exit_status;
}
