/* bqtune shapes: a row for each distinct problem of a model. */
#include <stdlib.h>

#include "bq_rows.h"
#include "tuner/base/memory.h"
#include "tuner/base/rows.h"
#include "tuner/base/text.h"
#include "tuner/commands/commands.h"
#include "tuner/model/arguments.h"

/* An engine adds the last two. */
static const char *const columns[] = { "op",          "format",  "n",       "k",
                                       "experts",     "top_k",   "hidden",  "intermediate",
                                       "gated",       "count",   "modules", "gating",
                                       "activations", "function" };
enum { ENGINE_COLUMNS = 3 };

static bq_cell size_cell(int64_t size)
{
    return size ? BQ_INTEGER(size) : BQ_TEXT(NULL);
}

static const char *activations_of(const bq_shape *shape)
{
    if (shape->scheme.activation_format)
        return bq_field_find("activation_format")->name((int)shape->scheme.activation_format);
    return shape->scheme.activations ? bq_scaling_name((int)bq_shape_scaling(shape)) : NULL;
}

/* Adds the row of a layer and those like it, unless an earlier layer's row covers them. */
static bq_status add_row(bq_rows *rows, const bq_layers *layers, size_t first)
{
    const bq_shape *shape = &layers->items[first].shape;
    for (size_t i = 0; i < first; i++)
        if (bq_same_shape(shape, &layers->items[i].shape))
            return BQ_OK;
    char *modules = NULL;
    size_t bytes = 0;
    FILE *list = bq_text_open(&modules, &bytes);
    int64_t count = 0;
    for (size_t i = first; i < layers->count; i++) {
        if (bq_same_shape(shape, &layers->items[i].shape)) {
            fprintf(list, "%s%s", count ? " " : "", layers->items[i].module);
            count += layers->items[i].count;
        }
    }
    fclose(list);
    const bq_cell cells[BQ_COUNT(columns)] = {
        BQ_TEXT(shape->op),
        BQ_TEXT(bq_scheme_name(&shape->scheme)),
        size_cell(shape->n),
        size_cell(shape->k),
        size_cell(shape->experts),
        size_cell(shape->top_k),
        size_cell(shape->hidden),
        size_cell(shape->intermediate),
        shape->hidden ? BQ_INTEGER(shape->gating != BQ_GATING_NONE) : BQ_TEXT(NULL),
        BQ_INTEGER(count),
        BQ_TEXT(modules),
        BQ_TEXT(shape->hidden || shape->gating ? bq_gating_name((int)shape->gating) : NULL),
        BQ_TEXT(activations_of(shape)),
        BQ_TEXT(shape->function ? bq_function_name((int)shape->function) : NULL),
    };
    bq_status status = bq_rows_add(rows, cells);
    free(modules);
    return status;
}

static bq_status print_layers(const bq_layers *layers, const bq_engine_row *engine,
                              bq_rows_format format)
{
    size_t count = BQ_COUNT(columns) - (engine->name ? 0 : ENGINE_COLUMNS);
    bq_rows *rows = bq_rows_begin(stdout, format, columns, count);
    bq_status status = BQ_OK;
    for (size_t i = 0; status == BQ_OK && i < layers->count; i++)
        status = add_row(rows, layers, i);
    return bq_rows_end(rows, status);
}

/* Those of each format in turn. Formats may have a layer in common, which is listed once. */
static bq_status add_formats(bq_model *model, bq_model_options options, bq_formats formats,
                             bq_layers *all)
{
    bq_status status = BQ_OK;
    for (size_t i = 0; i < formats.count && status == BQ_OK; i++) {
        bq_layers own;
        options.format = &formats.items[i];
        status = bq_model_layers(model, &options, &own);
        size_t earlier = all->count;
        for (bq_layer *layer = own.items; layer < own.items + own.count; layer++) {
            size_t at = 0;
            while (at < earlier && (strcmp(all->items[at].module, layer->module) != 0 ||
                                    !bq_same_shape(&all->items[at].shape, &layer->shape)))
                at++;
            if (at == earlier) {
                BQ_APPEND(all->items, all->count, *layer);
                layer->module = NULL;
            }
        }
        bq_layers_free(&own);
    }
    return status;
}

static bq_status list_shapes(const char *path, const bq_model_arguments *given, const char *output)
{
    bq_model_options options;
    bq_formats formats;
    bq_rows_format rows_format = BQ_ROWS_TABLE;
    bq_model *model = NULL;
    bq_layers layers = { 0 };
    bq_status status = bq_model_arguments_read(given, &formats, &options);
    if (status == BQ_OK)
        status = bq_rows_format_parse(output, &rows_format);
    if (status == BQ_OK)
        status = bq_model_open(path, &model);
    if (status == BQ_OK)
        status = formats.count ? add_formats(model, options, formats, &layers)
                               : bq_model_layers(model, &options, &layers);
    if (status == BQ_OK)
        status = print_layers(&layers, options.engine, rows_format);
    bq_layers_free(&layers);
    bq_model_close(model);
    free(formats.items);
    free((void *)options.fqns.items);
    return status;
}

int bq_command_shapes(int argc, char **argv)
{
    bq_model_arguments given = { 0 };
    const char *output = NULL;
    const bq_option options[] = {
        BQ_MODEL_OPTIONS(given),
        { "format", 0, "table, csv or json", "FORMAT", .value = &output },
    };
    bq_usage usage = { .operands = "MODEL",
                       .least = 1,
                       .most = 1,
                       .summary = "Lists the problems of a model, from its tensors' headers or "
                                  "else its config.json.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    return bq_cli_exit(list_shapes(usage.given[0], &given, output));
}
