/*
 * A workload that names a model. Each of its problems is a mention of its own, weighted by
 * its share of the model's arithmetic. The config also keeps which modules make up each model.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "reader.h"
#include "tuner/model/arguments.h"

typedef struct request {
    bq_reader *reader;
    const bq_model_nodes *nodes;
    size_t line;
    bq_model *model;
    char *path;
    const char *stored_as;
    bool baseline;
    bq_model_options options;
    bq_workload mention;
    const bq_filter *filter;
} request;

/* One rank's modules. */
typedef struct share {
    bq_layers tuned, rest;
    char *misfit; /* why it has none; or NULL */
} share;

static void set_epilogue(const request *asked, const bq_shape *shape, bq_problem *problem)
{
    const bq_problem *given = &asked->mention.problem;
    bq_function function = asked->nodes->function ? given->function : shape->function;
    problem->function = function;
    problem->gating = shape->gating;
    if (shape->gating && asked->nodes->gating)
        problem->gating = given->gating;
    else if (shape->gating && asked->nodes->function && function == BQ_FUNCTION_CLAMPED_SWIGLU)
        problem->gating = BQ_GATING_INTERLEAVED;
}

static bool has_native_family(const bq_problem *problem)
{
    for (size_t i = 0; bq_problem_check(problem) == BQ_OK && bq_family_at(i); i++)
        if (bq_family_is_native(bq_family_at(i)) && bq_family_runs(bq_family_at(i), problem))
            return true;
    return false;
}

/* The workload's keys decide, or else what the checkpoint declares to an engine. */
static void set_form(const request *asked, const bq_shape *shape, bq_problem *problem)
{
    const bq_problem *given = &asked->mention.problem;
    const bq_format_row *row = bq_format_row_of(problem->format);
    bool narrow = row->info.code_bits == 4 && !bq_format_is_affine(problem->format);
    bq_x_format x_format = narrow ? given->activation_format : BQ_X_FORMAT_WEIGHTS;
    if (!x_format && !asked->nodes->compare)
        x_format = shape->scheme.activation_format;
    bool declared = !asked->nodes->quantize_activations && (shape->scheme.activations || x_format);
    bool either = declared || given->quantize_auto;
    if (problem->op == BQ_OP_EMBEDDING || (either && !row->activations && !x_format))
        return;
    problem->quantize_auto = either;
    problem->quantize_activations = either || given->quantize_activations;
    if (!problem->quantize_activations)
        return;
    problem->activation_format = x_format;
    problem->scaling = asked->nodes->scaling ? given->scaling : bq_shape_scaling(shape);
}

static bq_config_layer layer_of(const request *asked, const bq_layer *layer)
{
    const bq_shape *shape = &layer->shape;
    int op = 0;
    while (bq_operation_name(op) && strcmp(bq_operation_name(op), shape->op) != 0)
        op++;
    bq_config_layer made = {
        .count = layer->count,
        .floats = shape->scheme.storage != BQ_STORAGE_FORMAT,
        .problem = BQ_INIT(bq_problem, .op = op, .format = shape->scheme.format,
                           .activation = asked->mention.problem.activation, .n = shape->n,
                           .k = shape->k, .experts = shape->experts, .hidden = shape->hidden,
                           .intermediate = shape->intermediate),
        .rows_per_token = op == BQ_OP_BATCHED                         ? shape->experts
                          : op == BQ_OP_GROUPED || op == BQ_OP_GATHER ? shape->top_k
                                                                      : 1,
        .routing = shape->top_k ? asked->mention.routing : NULL,
    };
    set_form(asked, shape, &made.problem);
    made.problem.batch_invariant =
        asked->mention.problem.batch_invariant && !made.floats && op != BQ_OP_EMBEDDING;
    if (op == BQ_OP_MOE) {
        made.problem.top_k = shape->top_k;
        set_epilogue(asked, shape, &made.problem);
    } else if (!made.problem.quantize_activations || made.problem.quantize_auto) {
        made.problem.function = shape->function;
        made.problem.gating = shape->gating;
    }
    return made;
}

/* Fills in all but the layer's name. False if it is no problem of libbq's. */
static bool can_tune(const request *asked, const bq_layer *layer, bq_config_layer *tuned)
{
    *tuned = layer_of(asked, layer);
    if (asked->mention.if_native && !has_native_family(&tuned->problem)) {
        request weight_only = *asked;
        weight_only.mention.problem.quantize_auto = true;
        weight_only.mention.problem = bq_problem_form(&weight_only.mention.problem, false);
        *tuned = layer_of(&weight_only, layer);
    }
    return !tuned->floats &&
           (tuned->problem.op == BQ_OP_DENSE ||
            (tuned->rows_per_token && bq_problem_check(&tuned->problem) == BQ_OK));
}

static void warn_of_untuned(const request *asked, const bq_layers *layers)
{
    for (const bq_layer *layer = layers->items; layer < layers->items + layers->count; layer++) {
        if (can_tune(asked, layer, &(bq_config_layer){ 0 }))
            continue;
        char *what = bq_text(BQ_LEAVING_OUT, (long long)layer->count, layer->shape.op,
                             bq_scheme_name(&layer->shape.scheme));
        bq_model_warn_of(asked->model, what, (const char *[]){ layer->module }, 1);
        free(what);
    }
}

/* Those that one token meets. The last rank's smaller share holds no step up, and counts once. */
static double weights_in(const bq_config_layer *layer)
{
    if (layer->problem.op == BQ_OP_EMBEDDING)
        return (double)(layer->count * layer->problem.k);
    int64_t matmuls = layer->rows_per_token * bq_problem_geometry(&layer->problem).picks;
    return (double)((layer->count ? layer->count : 1) * matmuls) *
           bq_expert_weights(&layer->problem);
}

/* With no modules yet. */
static bq_config_model begin_model(const request *asked)
{
    const bq_workload *mention = &asked->mention;
    const bq_format *format = asked->options.format;
    bq_config_model model = { .name = bq_text("%s", bq_model_name(asked->model)),
                              .path = bq_text("%s", asked->path),
                              .engine = asked->options.engine,
                              .format = asked->baseline
                                            ? bq_dtype_name((int)mention->problem.activation)
                                        : format ? bq_format_name((int)*format)
                                                 : asked->stored_as,
                              .stored_as = asked->stored_as,
                              .converted = format,
                              .baseline = asked->baseline,
                              .compared = asked->nodes->compare,
                              .if_native = mention->if_native,
                              .tensor_parallel = asked->options.tensor_parallel,
                              .tokens = BQ_NEW(int64_t, mention->token_count) };
    memcpy(model.tokens, mention->tokens, mention->token_count * sizeof *model.tokens);
    model.token_count = bq_sort_tokens(model.tokens, mention->token_count);
    return model;
}

static bq_config_model describe(const request *asked, const share *all)
{
    bq_config_model model = begin_model(asked);
    for (size_t i = 0; i < all->tuned.count + all->rest.count; i++) {
        bool is_rest = i >= all->tuned.count;
        const bq_layer *layer =
            is_rest ? &all->rest.items[i - all->tuned.count] : &all->tuned.items[i];
        bq_config_layer kept;
        bool tuned = can_tune(asked, layer, &kept) && !is_rest;
        kept.module = bq_text("%s", layer->module);
        kept.tied = bq_layer_is_tied(asked->model, layer, &all->tuned) ||
                    bq_layer_is_tied(asked->model, layer, &all->rest);
        if (tuned)
            BQ_APPEND(model.layers, model.layer_count, kept);
        else
            BQ_APPEND(model.rest, model.rest_count, kept);
    }
    if (bq_model_may_fold_norms(asked->model, &asked->options, &all->tuned))
        bq_fold_norms(&model);
    bq_name_variant(&model, asked->nodes, &asked->options, &asked->mention);
    return model;
}

/* The mean of the dense layers, so that leaving out experts changes no share; or else of all. */
static double usual_weights(const bq_config_model *model)
{
    double sums[2] = { 0 }, counts[2] = { 0 };
    for (size_t i = 0; i < model->layer_count; i++) {
        bool dense = model->layers[i].problem.op == BQ_OP_DENSE;
        sums[dense] += weights_in(&model->layers[i]);
        counts[dense]++;
    }
    bool any_dense = counts[true] > 0;
    return sums[any_dense] / counts[any_dense];
}

static void add_mentions(const request *asked, const bq_config_model *model)
{
    bq_workload mention = asked->mention;
    mention.tokens = BQ_NEW(int64_t, mention.token_count);
    for (const bq_config_layer *layer = model->layers; layer < model->layers + model->layer_count;
         layer++) {
        mention.problem = layer->problem;
        mention.routing = layer->routing;
        mention.if_native = model->if_native && layer->problem.quantize_activations;
        mention.weight = asked->mention.weight * weights_in(layer) / usual_weights(model);
        for (size_t i = 0; i < mention.token_count; i++)
            mention.tokens[i] = bq_layer_rows(layer, asked->mention.tokens[i]);
        bq_add_workload(asked->reader, asked->line, &mention, asked->filter);
    }
    free(mention.tokens);
}

int64_t bq_layer_rows(const bq_config_layer *layer, int64_t tokens)
{
    return bq_min(tokens * layer->rows_per_token, BQ_MAX_EXTENT);
}

static void add_model(const request *asked, const share *all)
{
    bq_config *config = asked->reader->config;
    bq_config_model model = describe(asked, all);
    model.note = all->misfit ? bq_text("%s", all->misfit) : NULL;
    BQ_APPEND(config->models, config->model_count, model);
    add_mentions(asked, &model);
}

/* Whether a module would quantize its activations in the very way that is asked. */
static bool takes_form(const request *asked, const bq_layers *layers)
{
    for (size_t i = 0; i < layers->count; i++) {
        bq_config_layer layer;
        if (can_tune(asked, &layers->items[i], &layer) && layer.problem.quantize_activations &&
            layer.problem.activation_format == asked->mention.problem.activation_format)
            return true;
    }
    return false;
}

/* W8A8 or W4A4, and then W4A8 for Hopper and for Blackwell. An engine binds them as `auto`. */
static void add_quantized_forms(request asked, const share *all)
{
    static const bq_x_format x_formats[] = { BQ_X_FORMAT_WEIGHTS, BQ_X_FORMAT_FP8_BLOCK,
                                             BQ_X_FORMAT_MXFP8 };
    asked.mention.if_native = asked.mention.problem.quantize_activations = true;
    asked.mention.problem.quantize_auto = asked.options.engine->name;
    for (size_t i = 0; i < BQ_COUNT(x_formats); i++) {
        asked.mention.problem.activation_format = x_formats[i];
        if (takes_form(&asked, &all->tuned))
            add_model(&asked, all);
    }
}

static void add_activations(request *asked, const share *all)
{
    bq_reader *reader = asked->reader;
    bq_node *list = asked->nodes->activation, *item = NULL;
    for (size_t i = 0; list ? (item = bq_read_item(reader, list, "activation", i)) != NULL : i == 0;
         i++) {
        asked->mention.problem.activation =
            item ? (bq_dtype)bq_read_named(reader, item, "activation", bq_dtype_name, INT_MAX)
                 : bq_model_activation(asked->model, asked->options.engine);
        add_model(asked, all);
        if (asked->nodes->compare)
            add_quantized_forms(*asked, all);
    }
}

/* In a comparison, a format that does not fit leaves the others to be tuned. */
static void add_split(request *asked)
{
    share all = { 0 };
    if (asked->baseline || bq_model_layers(asked->model, &asked->options, &all.tuned) == BQ_OK) {
        all.rest = bq_model_rest(asked->model, &asked->options, asked->baseline);
        warn_of_untuned(asked, &all.tuned);
    } else if (asked->nodes->compare && asked->options.format) {
        all.misfit = bq_text("%s", bq_last_error());
        bq_cli_warn("leaving out %s: %s", bq_format_name((int)*asked->options.format), all.misfit);
        bq_layers_free(&all.tuned);
    } else {
        bq_refuse(asked->reader, asked->line, "%s", bq_last_error());
    }
    if (asked->reader->status == BQ_OK)
        add_activations(asked, &all);
    bq_layers_free(&all.tuned);
    bq_layers_free(&all.rest);
    free(all.misfit);
}

static void add_splits(request *asked)
{
    bq_reader *reader = asked->reader;
    bq_node *list = asked->nodes->tensor_parallel, *item = NULL;
    for (size_t i = 0;
         list ? (item = bq_read_item(reader, list, "tensor_parallel", i)) != NULL : i == 0; i++) {
        asked->options.tensor_parallel =
            bq_read_integer(reader, item, "tensor_parallel", 1, BQ_MOST_RANKS);
        if (bq_expand(reader, asked->line, BQ_COST_OF_LAYERS))
            add_split(asked);
    }
}

/* A quantized model is compared as it is stored too. */
static void add_formats(request *asked)
{
    bq_reader *reader = asked->reader;
    bq_node *list = asked->nodes->format, *item;
    asked->stored_as = bq_model_format(asked->model);
    if (!list && !asked->stored_as)
        bq_refuse(reader, asked->line,
                  "%s is not quantized; expected a format to tune it for, as `format: nvfp4` in a "
                  "config, or `--quantize nvfp4` after the model's folder",
                  bq_model_name(asked->model));
    bool as_stored = !list || (asked->nodes->compare && asked->stored_as);
    for (size_t i = 0; (item = bq_read_item(reader, list, "format", i)); i++) {
        bq_format format = bq_read_format(reader, item);
        as_stored = as_stored && asked->stored_as &&
                    strcmp(bq_format_name((int)format), asked->stored_as) != 0;
        asked->options.format = &format;
        add_splits(asked);
        asked->options.format = NULL;
    }
    if (as_stored)
        add_splits(asked);
    asked->baseline = true;
    add_splits(asked);
    asked->baseline = false;
}

char *bq_input_path(const bq_reader *reader, const char *given)
{
    const char *config = reader->config->path, *slash = strrchr(config, '/');
    bool beside = given[0] != '/' && slash && !reader->written;
    return bq_text("%.*s%s", beside ? (int)(slash + 1 - config) : 0, config, given);
}

/* Sets *path, for free(). */
static bq_model *open_model(bq_reader *reader, bq_node *node, char **path)
{
    const char *given = bq_read_text(reader, node, "model", "the path of a model's folder");
    bq_model *model = NULL;
    if (!given || !bq_expand(reader, bq_node_line(node), BQ_COST_OF_OPENING))
        return NULL;
    if (reader->source->submitted && !bq_is_allowed_folder(given, reader->source->allowed)) {
        bq_refuse(reader, bq_node_line(node),
                  "a submitted config's model must be the absolute path of a folder within the "
                  "daemon's --allow (%s)",
                  reader->source->allowed ? reader->source->allowed : "none was given");
        return NULL;
    }
    *path = bq_input_path(reader, given);
    if (access(*path, F_OK) != 0 && bq_checkpoint_is_cached(given)) {
        free(*path);
        *path = bq_text("%s", given);
    }
    if (bq_model_open(*path, &model) != BQ_OK)
        bq_refuse(reader, bq_node_line(node), "%s", bq_last_error());
    return model;
}

void bq_read_models(bq_reader *reader, const bq_model_nodes *nodes, const bq_workload *mention,
                    const bq_filter *filter)
{
    request asked = { .reader = reader, .nodes = nodes, .mention = *mention, .filter = filter };
    asked.options.engine = nodes->engine;
    asked.options.expert_parallel =
        bq_read_integer(reader, nodes->expert_parallel, "expert_parallel", 1, BQ_MOST_RANKS);
    asked.options.unfused = bq_read_boolean(reader, nodes->unfused, "unfused");
    bq_fqns *fqns = &asked.options.fqns;
    bq_node *item;
    for (size_t i = 0; (item = bq_read_item(reader, nodes->fqns, "fqns", i)); i++)
        BQ_APPEND(fqns->items, fqns->count,
                  bq_read_text(reader, item, "fqns", "part of a module's name"));
    for (size_t i = 0; (item = bq_read_item(reader, nodes->model, "model", i)); i++) {
        asked.line = bq_node_line(item);
        asked.path = NULL;
        asked.model = open_model(reader, item, &asked.path);
        if (asked.model)
            add_formats(&asked);
        bq_model_close(asked.model);
        free(asked.path);
    }
    free((void *)fqns->items);
}
