/*
 * From matrices to problems: choose them, take one rank's share, and then join the siblings that
 * run as one call, which are q, k and v, gate and up, or a layer's experts.
 */
#include "tuner/model/private.h"

typedef struct matrices {
    bq_matrix *items; /* their names are the model's */
    size_t count;
} matrices;

enum { TAKEN, UNQUANTIZED, ELSEWHERE, RAGGED, VERDICTS };
static const char *const reasons[VERDICTS] = {
    [UNQUANTIZED] = "leaving out modules that are not quantized",
    [ELSEWHERE] = "leaving out modules outside the language model",
    [RAGGED] = "leaving out modules whose k does not suit the format",
};

static int judge(const bq_parts *parts, bq_matrix *matrix, const bq_model_options *options,
                 bool model_is_quantized)
{
    if (!bq_fqns_reach(&options->fqns, parts, matrix->name))
        return ELSEWHERE;
    if (matrix->scheme.storage == BQ_STORAGE_PLAIN &&
        ((model_is_quantized && !options->format) ||
         !bq_should_quantize(&options->fqns, parts, matrix->name, model_is_quantized)))
        return UNQUANTIZED;
    if (!options->format)
        return TAKEN;
    matrix->scheme = (bq_scheme){ .storage = BQ_STORAGE_FORMAT, .format = *options->format };
    return matrix->k % bq_format_describe(*options->format)->k_multiple ? RAGGED : TAKEN;
}

static void warn_of_unmatched_fqns(bq_model *model, const bq_fqns *fqns)
{
    for (size_t i = 0; i < fqns->count; i++) {
        bool matched = false;
        for (size_t j = 0; !matched && j < model->matrix_count; j++)
            matched = bq_fqn_matches(fqns->items[i], model->matrices[j].name);
        if (!matched)
            bq_model_warn_of(model, "no module matches this entry of fqns", &fqns->items[i], 1);
    }
}

static matrices choose(bq_model *model, const bq_model_options *options)
{
    matrices chosen = { 0 };
    json_t *left_out[VERDICTS] = { NULL, json_object(), json_object(), json_object() };
    bool quantized = bq_model_is_quantized(model);
    for (size_t i = 0; i < model->matrix_count; i++) {
        bq_matrix matrix = model->matrices[i];
        char pattern[BQ_MODULE_NAME_BYTES];
        if (!bq_fqns_match(&options->fqns, matrix.name))
            continue;
        int verdict = judge(&model->parts, &matrix, options, quantized);
        if (verdict == TAKEN)
            BQ_APPEND(chosen.items, chosen.count, matrix);
        else if (bq_role_of(matrix.name)->kind != BQ_MODULE_EMBEDDING)
            json_object_set_new(left_out[verdict], bq_name_pattern(matrix.name, pattern),
                                json_true());
    }
    warn_of_unmatched_fqns(model, &options->fqns);
    for (int verdict = UNQUANTIZED; verdict < VERDICTS; verdict++)
        bq_warn_of_keys(model, reasons[verdict], left_out[verdict]);
    return chosen;
}

bool bq_same_shape(const bq_shape *a, const bq_shape *b)
{
    return strcmp(a->op, b->op) == 0 && bq_same_scheme(&a->scheme, &b->scheme) && a->n == b->n &&
           a->k == b->k && a->experts == b->experts && a->top_k == b->top_k &&
           a->hidden == b->hidden && a->intermediate == b->intermediate && a->gated == b->gated;
}

static void add_layer(bq_layers *layers, const char *name, bq_shape shape)
{
    char pattern[BQ_MODULE_NAME_BYTES];
    bq_name_pattern(name, pattern);
    for (size_t i = 0; i < layers->count; i++) {
        bq_layer *layer = &layers->items[i];
        if (strcmp(layer->module, pattern) == 0 && bq_same_shape(&layer->shape, &shape)) {
            layer->count++;
            return;
        }
    }
    BQ_APPEND(layers->items, layers->count, ((bq_layer){ strdup(pattern), 1, shape }));
    bq_need_memory(layers->items[layers->count - 1].module);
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

static bq_shape shape_of(bq_model *model, const bq_matrix *matrix)
{
    bq_shape shape = { .op = "dense", .scheme = matrix->scheme, .n = matrix->n, .k = matrix->k };
    if (matrix->routed || matrix->matrices > 1) {
        shape.op = matrix->routed ? "grouped" : "batched";
        shape.experts = matrix->matrices;
        shape.top_k = top_k_of(model, matrix);
    } else if (bq_role_of(matrix->name)->kind == BQ_MODULE_EMBEDDING) {
        shape.op = "embedding";
    }
    return shape;
}

static bool are_alike(const bq_matrix *a, const bq_matrix *b)
{
    return bq_same_scheme(&a->scheme, &b->scheme) && a->matrices == b->matrices &&
           a->routed == b->routed;
}

/* True if the siblings are all the projections of one layer's experts, in one scheme. */
static bool add_moe(bq_model *model, matrices siblings, bq_layers *layers)
{
    const bq_matrix *down = NULL;
    for (size_t i = 0; i < siblings.count; i++)
        down = bq_role_of(siblings.items[i].name)->split == BQ_SPLIT_K ? &siblings.items[i] : down;
    int64_t rows = 0;
    for (const bq_matrix *up = siblings.items; up < siblings.items + siblings.count; up++) {
        if (!down || !down->routed || !are_alike(up, down) || (up != down && up->k != down->n))
            return false;
        rows += up == down ? 0 : up->n;
    }
    if (!down || (rows != down->k && rows != 2 * down->k))
        return false;
    char name[BQ_MODULE_NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)(bq_last_component(down->name) - down->name - 1),
             down->name);
    add_layer(layers, name,
              (bq_shape){ .op = "moe",
                          .scheme = down->scheme,
                          .experts = down->matrices,
                          .top_k = top_k_of(model, down),
                          .hidden = down->n,
                          .intermediate = down->k,
                          .gated = rows > down->k,
                          .function = bq_expert_function(model) });
    return true;
}

static bool ends_inside_block(const bq_matrix *matrix)
{
    int64_t rows = matrix->scheme.storage == BQ_STORAGE_FORMAT
                       ? bq_format_describe(matrix->scheme.format)->block_rows
                       : 0;
    return rows && matrix->n % rows;
}

/* Fuses a matrix with those of its siblings that belong with it, if all of them can be. */
static bool fuse(matrices siblings, const bq_matrix *part, bq_matrix *whole, bool *is_first)
{
    const char *fused = bq_role_of(part->name)->fused;
    *whole = *part;
    whole->n = 0;
    for (const bq_matrix *each = siblings.items; fused && each < siblings.items + siblings.count;
         each++) {
        const bq_role *role = bq_role_of(each->name);
        if (!role->fused || strcmp(role->fused, fused) != 0)
            continue;
        if (!are_alike(each, part) || each->k != part->k ||
            (!role->ends_fused && ends_inside_block(each)))
            return false;
        *is_first = whole->n ? *is_first : each == part;
        whole->n += each->n;
    }
    return whole->n > part->n;
}

static void add_siblings(bq_model *model, matrices siblings, bool unfused, bq_layers *layers)
{
    if (add_moe(model, siblings, layers))
        return;
    for (const bq_matrix *part = siblings.items; part < siblings.items + siblings.count; part++) {
        bq_matrix whole;
        bool is_first = false;
        char name[BQ_MODULE_NAME_BYTES];
        if (unfused || !fuse(siblings, part, &whole, &is_first))
            add_layer(layers, part->name, shape_of(model, part));
        else if (is_first && bq_fused_name(part->name, name))
            add_layer(layers, name, shape_of(model, &whole));
    }
}

static bool are_siblings(const char *a, const char *b)
{
    size_t length = (size_t)(bq_last_component(a) - a);
    return length == (size_t)(bq_last_component(b) - b) && strncmp(a, b, length) == 0;
}

bq_status bq_model_layers(bq_model *model, const bq_model_options *options, bq_layers *layers)
{
    *layers = (bq_layers){ 0 };
    matrices chosen = choose(model, options);
    bq_status status = chosen.count
                           ? bq_divide_among_ranks(model, options, chosen.items, chosen.count)
                           : bq_fail(BQ_ERR_INPUT, "no module is left to work on%s",
                                     options->fqns.count ? "; check the names in fqns" : "");
    for (size_t first = 0, end = 0; status == BQ_OK && first < chosen.count; first = end) {
        while (end < chosen.count && are_siblings(chosen.items[first].name, chosen.items[end].name))
            end++;
        add_siblings(model, (matrices){ chosen.items + first, end - first }, options->unfused,
                     layers);
    }
    free(chosen.items);
    return bq_wrap(status == BQ_OK ? model->status : status, "%s", model->name);
}

void bq_layers_free(bq_layers *layers)
{
    for (size_t i = 0; i < layers->count; i++)
        free(layers->items[i].module);
    free(layers->items);
    *layers = (bq_layers){ 0 };
}
