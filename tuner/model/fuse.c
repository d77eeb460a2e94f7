/*
 * Joining siblings along n, so that no weight changes. An engine makes a product of each run of
 * parts that one tensor can hold, as python/bqtune/fusing.py does. With no engine, parts are all
 * joined or all apart, and are taken to share their tensor scales.
 */
#include "tuner/model/private.h"

bool bq_are_alike(const bq_matrix *a, const bq_matrix *b)
{
    return bq_same_scheme(&a->scheme, &b->scheme) && a->matrices == b->matrices &&
           a->routed == b->routed;
}

static bool is_in(const bq_matrix *matrix, bq_format format)
{
    return matrix->scheme.storage == BQ_STORAGE_FORMAT && matrix->scheme.format == format;
}

bool bq_ends_inside_block(const bq_scheme *scheme, int64_t n)
{
    int64_t rows =
        scheme->storage == BQ_STORAGE_FORMAT ? bq_format_describe(scheme->format)->block_rows : 0;
    return rows && n % rows;
}

bool bq_has_tensor_scale(const bq_matrix *matrix)
{
    return is_in(matrix, BQ_FORMAT_FP8_TENSOR) || is_in(matrix, BQ_FORMAT_NVFP4);
}

static float tensor_scale(bq_model *model, const bq_matrix *matrix)
{
    const bq_module *module = bq_checkpoint_find_module(model->checkpoint, matrix->name);
    bq_tensor row = { 0 };
    if (!module || model->status != BQ_OK ||
        (model->status = bq_module_read(module, 0, 0, 1, &row)) != BQ_OK)
        return 1;
    float scale = row.tensor_scale;
    bq_tensor_free(&row);
    return scale;
}

static bool scales_differ(bq_model *model, const bq_model_options *options, const bq_matrix *a,
                          const bq_matrix *b)
{
    return options->engine->name && !options->format && is_in(a, BQ_FORMAT_NVFP4) &&
           tensor_scale(model, a) != tensor_scale(model, b);
}

static const bq_matrix *find_sibling(bq_matrices siblings, const char *leaf)
{
    for (size_t i = 0; leaf && i < siblings.count; i++)
        if (strcmp(bq_last_component(siblings.items[i].name), leaf) == 0)
            return &siblings.items[i];
    return NULL;
}

/* Returns how many there are. */
static size_t find_parts(bq_matrices siblings, const bq_fusion *fusion,
                         const bq_matrix *parts[BQ_MOST_FUSED_PARTS])
{
    size_t count = 0;
    for (size_t i = 0; i < BQ_MOST_FUSED_PARTS; i++) {
        const bq_matrix *part = find_sibling(siblings, fusion->parts[i]);
        if (!part && i + 1 == BQ_MOST_FUSED_PARTS)
            part = find_sibling(siblings, fusion->stand_in);
        if (part)
            parts[count++] = part;
    }
    return count;
}

static bool is_loaded_as_parts(const bq_engine_row *engine, const bq_matrix *matrix)
{
    for (const bq_fusion *fusion = engine->fusions; fusion->whole; fusion++)
        if (strcmp(fusion->whole, bq_last_component(matrix->name)) == 0)
            return engine->loads_parts && !matrix->routed;
    return false;
}

bq_joined bq_fuse(bq_model *model, const bq_model_options *options, bq_matrices siblings,
                  const bq_matrix *part)
{
    const bq_engine_row *engine = options->engine;
    if (is_in(part, BQ_FORMAT_FP8_TENSOR) && is_loaded_as_parts(engine, part)) {
        bq_joined whole = {
            .leaf = bq_last_component(part->name), .first = part, .runs = { *part }, .count = 1
        };
        whole.runs[0].scheme.format = BQ_FORMAT_FP8_CHANNEL;
        return whole;
    }
    const bq_fusion *fusion = bq_fusion_of(engine, part->name);
    const bq_matrix *parts[BQ_MOST_FUSED_PARTS];
    bool apart = !fusion || options->unfused || (engine->name && part->routed) ||
                 (engine->reorders_apart && part->scheme.reordered);
    size_t count = apart ? 0 : find_parts(siblings, fusion, parts);
    if (count < 2)
        return (bq_joined){ 0 };
    bq_joined fused = {
        .leaf = fusion->whole, .first = parts[0], .runs = { *parts[0] }, .count = 1
    };
    for (size_t i = 1; i < count; i++) {
        if (!bq_are_alike(parts[i], parts[0]) || parts[i]->k != parts[0]->k)
            return (bq_joined){ 0 };
        bq_matrix *run = &fused.runs[fused.count - 1];
        if (bq_ends_inside_block(&run->scheme, run->n) ||
            scales_differ(model, options, parts[i - 1], parts[i])) {
            fused.runs[fused.count++] = *parts[i];
            continue;
        }
        run->n += parts[i]->n;
        if (engine->name && is_in(run, BQ_FORMAT_FP8_TENSOR))
            run->scheme.format = BQ_FORMAT_FP8_CHANNEL;
    }
    return engine->name || fused.count == 1 ? fused : (bq_joined){ 0 };
}
