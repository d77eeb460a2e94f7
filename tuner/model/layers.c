/*
 * From matrices to problems: take one rank's share of those that are chosen, and then join the
 * siblings that run as one call, which are q, k and v, gate and up, or a layer's experts.
 */
#include "tuner/model/private.h"

bq_scaling bq_shape_scaling(const bq_shape *shape)
{
    bool calibrated = shape->scheme.activations == BQ_ACTIVATIONS_CALIBRATED;
    return calibrated && shape->scheme.format != BQ_FORMAT_NVFP4 ? BQ_SCALING_STATIC
                                                                 : BQ_SCALING_DYNAMIC;
}

bool bq_same_shape(const bq_shape *a, const bq_shape *b)
{
    return strcmp(a->op, b->op) == 0 && bq_same_scheme(&a->scheme, &b->scheme) && a->n == b->n &&
           a->k == b->k && a->experts == b->experts && a->top_k == b->top_k &&
           a->hidden == b->hidden && a->intermediate == b->intermediate && a->gating == b->gating;
}

/* A new one has a count of 0. */
static bq_layer *find_or_add(bq_layers *layers, const char *pattern, bq_shape shape)
{
    for (size_t i = 0; i < layers->count; i++)
        if (strcmp(layers->items[i].module, pattern) == 0 &&
            bq_same_shape(&layers->items[i].shape, &shape))
            return &layers->items[i];
    BQ_APPEND(layers->items, layers->count, ((bq_layer){ strdup(pattern), 0, shape }));
    bq_need_memory(layers->items[layers->count - 1].module);
    return &layers->items[layers->count - 1];
}

static void add_layer(bq_layers *layers, const char *name, bq_shape shape)
{
    char pattern[BQ_MODULE_NAME_BYTES];
    find_or_add(layers, bq_name_pattern(name, pattern), shape)->count++;
}

/* A rank that holds fewer experts than a token picks can see no more than it holds. */
static int64_t top_k_of(bq_model *model, const bq_matrix *matrix)
{
    int64_t top_k = matrix->routed ? bq_key_size(model, BQ_KEY_TOP_K, 0, 0) : 0;
    if (matrix->routed && top_k == 0)
        bq_model_warn_of(model, "top_k is unknown, since the config lacks a key such as",
                         (const char *[]){ "num_experts_per_tok" }, 1);
    return top_k < matrix->matrices ? top_k : matrix->matrices;
}

static bq_shape shape_of(bq_model *model, const bq_engine_row *engine, const bq_matrix *matrix)
{
    bq_shape shape = { .op = "dense", .scheme = matrix->scheme, .n = matrix->n, .k = matrix->k };
    if (matrix->routed || matrix->matrices > 1) {
        shape.op = matrix->routed ? engine->projection_op : "batched";
        shape.experts = matrix->matrices;
        shape.top_k = top_k_of(model, matrix);
    } else if (bq_role_of(matrix->name)->kind == BQ_MODULE_EMBEDDING) {
        shape.op = "embedding";
    }
    return shape;
}

/* `ups` has one matrix twice, unless the gate is stored apart. */
static bq_gating gating_of(bq_model *model, const bq_model_options *options,
                           const bq_matrix *const ups[2], int64_t intermediate)
{
    const bq_engine_row *engine = options->engine;
    bool stored_apart = ups[0] != ups[1];
    if (engine->keeps_gate_apart && stored_apart)
        return BQ_GATING_SEPARATE;
    if (bq_feed_forward_function(model) == BQ_FUNCTION_CLAMPED_SWIGLU)
        return BQ_GATING_INTERLEAVED;
    /* Even where their tensor scales are equal, since a reload may part them. */
    bool apart = options->unfused || bq_ends_inside_block(&ups[0]->scheme, intermediate) ||
                 (engine->name && bq_has_tensor_scale(ups[0]));
    return apart && (stored_apart || !engine->name) ? BQ_GATING_SEPARATE : BQ_GATING_STACKED;
}

/* True if the siblings are all the projections of one layer's experts, in one scheme. */
static bool add_moe(bq_model *model, const bq_model_options *options, bq_matrices siblings,
                    bq_layers *layers)
{
    const bq_matrix *down = NULL, *ups[2] = { 0 };
    for (size_t i = 0; i < siblings.count; i++)
        down = bq_role_of(siblings.items[i].name)->split == BQ_SPLIT_K ? &siblings.items[i] : down;
    int64_t rows = 0;
    for (const bq_matrix *up = siblings.items; up < siblings.items + siblings.count; up++) {
        if (!down || !down->routed || (up != down && up->k != down->n))
            return false;
        bq_matrix like = *down; /* whose inputs libbq scales by itself */
        like.scheme.activations = (ups[0] ? ups[0] : up)->scheme.activations;
        if (up != down && !bq_are_alike(up, &like))
            return false;
        if (up == down)
            continue;
        ups[0] = ups[0] ? ups[0] : up;
        ups[1] = up;
        rows += up->n;
    }
    if (!ups[0] || (rows != down->k && rows != 2 * down->k))
        return false;
    bq_function function = bq_feed_forward_function(model);
    if (down->scheme.reordered) /* so each expert has its own x */
        return false;
    if (options->engine->name && (!function || bq_format_is_affine(down->scheme.format)))
        return false;
    char name[BQ_MODULE_NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)(bq_last_component(down->name) - down->name - 1),
             down->name);
    bq_gating gating = rows > down->k ? gating_of(model, options, ups, down->k) : BQ_GATING_NONE;
    add_layer(layers, name,
              (bq_shape){ .op = "moe",
                          .scheme = ups[0]->scheme,
                          .experts = down->matrices,
                          .top_k = top_k_of(model, down),
                          .hidden = down->n,
                          .intermediate = down->k,
                          .gating = gating,
                          .function = function });
    return true;
}

/* As python/bqtune_vllm/linear.py decides. */
static void fold_gate(bq_model *model, const bq_joined *fused, bq_shape *shape)
{
    enum { PAIRED_ROWS = 128 };
    bool is_phi3 = strcmp(bq_key_word(model, "model_type", 0), "phi3") == 0;
    if (strcmp(fused->leaf, "gate_up_proj") != 0 || is_phi3 || fused->first->n == shape->n ||
        fused->count > 1 || shape->n % PAIRED_ROWS || shape->experts)
        return;
    bq_function function = bq_feed_forward_function(model);
    if (function == BQ_FUNCTION_SILU || function == BQ_FUNCTION_GELU ||
        function == BQ_FUNCTION_GELU_TANH) {
        shape->function = function;
        shape->gating = BQ_GATING_STACKED;
    }
}

static void add_siblings(bq_model *model, const bq_model_options *options, bq_matrices siblings,
                         bq_layers *layers)
{
    if (add_moe(model, options, siblings, layers))
        return;
    const bq_engine_row *engine = options->engine;
    for (const bq_matrix *part = siblings.items; part < siblings.items + siblings.count; part++) {
        char name[BQ_MODULE_NAME_BYTES];
        if (part->routed && !engine->projection_op) {
            bq_model_warn_of(model, BQ_KEPT_BY_ENGINE,
                             (const char *[]){ bq_name_pattern(part->name, name) }, 1);
            continue;
        }
        bq_joined fused = bq_fuse(model, options, siblings, part);
        if (fused.count == 0)
            add_layer(layers, part->name, shape_of(model, engine, part));
        for (size_t i = 0; fused.first == part && i < fused.count; i++) {
            bq_shape shape = shape_of(model, engine, &fused.runs[i]);
            if (engine->folds_gates)
                fold_gate(model, &fused, &shape);
            add_layer(layers, bq_sibling_name(part->name, fused.leaf, name), shape);
        }
    }
}

static bool are_siblings(const char *a, const char *b)
{
    size_t length = (size_t)(bq_last_component(a) - a);
    return length == (size_t)(bq_last_component(b) - b) && strncmp(a, b, length) == 0;
}

static void add_all(bq_model *model, const bq_model_options *options, bq_matrices all,
                    bq_layers *layers)
{
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        while (end < all.count && are_siblings(all.items[first].name, all.items[end].name))
            end++;
        add_siblings(model, options, (bq_matrices){ all.items + first, end - first }, layers);
    }
}

static bq_status layers_of_rank(bq_model *model, const bq_model_options *options, bool last_rank,
                                bq_layers *layers)
{
    *layers = (bq_layers){ 0 };
    bq_matrices chosen = bq_choose_matrices(model, options);
    bq_status status =
        chosen.count ? bq_divide_among_ranks(model, options, last_rank, chosen.items, chosen.count)
                     : bq_fail(BQ_ERR_INPUT, "no module is left to work on%s",
                               options->fqns.count ? "; check the names in fqns" : "");
    if (status == BQ_OK)
        add_all(model, options, chosen, layers);
    free(chosen.items);
    return bq_wrap(status == BQ_OK ? model->status : status, "%s", model->name);
}

bq_status bq_model_layers(bq_model *model, const bq_model_options *options, bq_layers *layers)
{
    bq_status status = layers_of_rank(model, options, false, layers);
    bq_layers last = { 0 };
    bool several_ranks = options->tensor_parallel > 1 || options->expert_parallel > 1;
    if (status == BQ_OK && several_ranks)
        status = layers_of_rank(model, options, true, &last);
    for (size_t i = 0; i < last.count; i++)
        find_or_add(layers, last.items[i].module, last.items[i].shape);
    bq_layers_free(&last);
    return status;
}

/* With a layer for each projection of the experts that are not one moe, whatever the engine. */
static void add_share(bq_model *model, bq_model_options options, bq_matrices all, bq_layers *layers)
{
    bq_engine_row engine = *options.engine;
    engine.projection_op = "grouped";
    options.engine = &engine;
    if (bq_divide_among_ranks(model, &options, false, all.items, all.count) != BQ_OK)
        bq_model_warn_of(model, "counting untuned modules whole on each rank",
                         (const char *[]){ bq_last_error() }, 1);
    add_all(model, &options, all, layers);
    free(all.items);
}

bq_layers bq_model_rest(bq_model *model, const bq_model_options *options, bool unquantized)
{
    bq_matrices others = { 0 }, experts = { 0 };
    bool quantized = bq_model_is_quantized(model);
    for (size_t i = 0; i < model->matrix_count; i++) {
        bq_matrix matrix = model->matrices[i];
        bq_fate fate = bq_fate_of(&model->parts, options, quantized, &matrix);
        if (unquantized)
            matrix.scheme = (bq_scheme){ 0 };
        if (fate < BQ_ELSEWHERE && (unquantized || fate != BQ_TAKEN))
            BQ_APPEND(others.items, others.count, matrix);
        else if (fate == BQ_TAKEN && matrix.routed && !options->engine->projection_op)
            BQ_APPEND(experts.items, experts.count, matrix);
    }
    bq_layers rest = { 0 }, routed = { 0 };
    add_share(model, *options, others, &rest);
    add_share(model, *options, experts, &routed);
    for (const bq_layer *each = routed.items; each < routed.items + routed.count; each++)
        if (!each->shape.hidden)
            find_or_add(&rest, each->module, each->shape)->count += each->count;
    bq_layers_free(&routed);
    return rest;
}

bool bq_layer_is_tied(const bq_model *model, const bq_layer *layer, const bq_layers *all)
{
    const bq_shape *head = &layer->shape;
    for (size_t i = 0; model->tied && i < all->count; i++) {
        const bq_shape *other = &all->items[i].shape;
        if (bq_role_of(layer->module)->kind == BQ_MODULE_HEAD &&
            strcmp(other->op, "embedding") == 0 && other->n == head->n && other->k == head->k &&
            strcmp(bq_scheme_name(&other->scheme), bq_scheme_name(&head->scheme)) == 0)
            return true;
    }
    return false;
}

/* Converting only some modules leaves the others in floats. */
bool bq_model_may_fold_norms(bq_model *model, const bq_model_options *options,
                             const bq_layers *layers)
{
    const char *types = options->engine->folds_norms;
    for (size_t i = 0; i < layers->count; i++)
        if (layers->items[i].shape.scheme.reordered)
            return false;
    return types && options->tensor_parallel == 1 && !(options->format && options->fqns.count) &&
           bq_matches(types, bq_key_word(model, "model_type", 0));
}

void bq_layers_free(bq_layers *layers)
{
    for (size_t i = 0; i < layers->count; i++)
        free(layers->items[i].module);
    free(layers->items);
    *layers = (bq_layers){ 0 };
}
