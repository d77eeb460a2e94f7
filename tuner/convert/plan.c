/* What becomes of each tensor, and which dialect can hold the result. Only headers are read. */
#include "tuner/convert/convert.h"

const char *const bq_dialect_names[BQ_DIALECTS] = { "fp8", "compressed-tensors", "mlx" };

static bool is_quantized(const bq_checkpoint *source)
{
    for (size_t i = 0; bq_checkpoint_module(source, i); i++)
        if (bq_checkpoint_module(source, i)->scheme->storage != BQ_STORAGE_PLAIN)
            return true;
    return false;
}

/* `said` holds what has been warned of, so that one warning serves for all layers. */
static void warn_once(json_t *said, const char *name, const char *what)
{
    char pattern[BQ_MODULE_NAME_BYTES];
    char *text = bq_text("%s %s", bq_name_pattern(name, pattern), what);
    if (!json_object_get(said, text))
        bq_cli_warn("%s", text);
    json_object_set_new(said, text, json_true());
    free(text);
}

static bool is_chosen(const bq_conversion *conversion, const bq_module *module, bool quantized,
                      json_t *said)
{
    if (!bq_fqns_match(&conversion->fqns, module->name))
        return false;
    if (conversion->target.storage == BQ_STORAGE_PLAIN)
        return true;
    if (module->scheme->storage == BQ_STORAGE_PLAIN &&
        !bq_should_quantize(&conversion->fqns, module->name, quantized))
        return false;
    if (module->transposed)
        warn_once(said, module->name, "is left as it is, since it is stored transposed");
    else if (module->k % bq_format_describe(conversion->target.format)->k_multiple)
        warn_once(said, module->name, "is left as it is, since its k is not whole blocks");
    else
        return true;
    return false;
}

static bool has_whole_blocks(const bq_module *module)
{
    return module->n % 128 == 0 && module->k % 128 == 0;
}

/* `first` is the first quantized item. */
static bool can_hold(bq_dialect dialect, const bq_item *item, const bq_item *first)
{
    const bq_scheme *scheme = &item->scheme;
    if (bq_format_is_affine(scheme->format))
        return dialect == BQ_DIALECT_MLX;
    if (dialect == BQ_DIALECT_MLX) /* which has no float scales, not even nvfp4's */
        return bq_format_describe(scheme->format)->scale_type != BQ_SCALE_F32 &&
               !(scheme->format == BQ_FORMAT_NVFP4 && item->module->tensor_scale);
    if (dialect == BQ_DIALECT_FP8)
        return bq_has_format(&first->scheme, scheme->format) &&
               (scheme->format == BQ_FORMAT_FP8_BLOCK || scheme->format == BQ_FORMAT_MXFP8) &&
               bq_role_of(item->module->name)->kind != BQ_MODULE_EMBEDDING;
    return true;
}

/* The first item that the dialect cannot hold, or NULL. */
static const bq_item *find_misfit(const bq_conversion *conversion, bq_dialect dialect, bool asked)
{
    const bq_item *first = NULL;
    for (const bq_item *item = conversion->items; item < conversion->items + conversion->item_count;
         item++) {
        if (item->scheme.storage == BQ_STORAGE_PLAIN)
            continue;
        first = first ? first : item;
        /* On a CPU, Transformers takes the size of fp8's blocks from the shapes, and so misreads.
         */
        bool misread = dialect == BQ_DIALECT_FP8 && item->scheme.format == BQ_FORMAT_FP8_BLOCK &&
                       !has_whole_blocks(item->module);
        if (!can_hold(dialect, item, first) || (misread && !asked))
            return item;
    }
    return NULL;
}

static bq_status choose_dialect(bq_conversion *conversion)
{
    bool asked = conversion->dialect != BQ_DIALECTS;
    bool from_mlx = strcmp(bq_checkpoint_dialect(conversion->source), "mlx") == 0;
    if (!asked && from_mlx && !find_misfit(conversion, BQ_DIALECT_MLX, false))
        conversion->dialect = BQ_DIALECT_MLX;
    else if (!asked)
        conversion->dialect = find_misfit(conversion, BQ_DIALECT_FP8, false)
                                  ? BQ_DIALECT_COMPRESSED_TENSORS
                                  : BQ_DIALECT_FP8;
    const bq_item *misfit = find_misfit(conversion, conversion->dialect, asked);
    if (!misfit)
        return BQ_OK;
    return bq_fail(BQ_ERR_INPUT, "the %s dialect cannot hold %s in %s beside the others; %s",
                   bq_dialect_names[conversion->dialect], misfit->module->name,
                   bq_scheme_name(&misfit->scheme),
                   asked ? "try without --dialect" : "convert that module too");
}

static void warn_of_unmatched_fqns(const bq_conversion *conversion)
{
    const bq_fqns *fqns = &conversion->fqns;
    for (size_t i = 0; i < fqns->count; i++) {
        bool matched = false;
        for (size_t j = 0; !matched && j < conversion->item_count; j++)
            matched = bq_fqn_matches(fqns->items[i], conversion->items[j].module->name);
        if (!matched)
            bq_cli_warn("no module matches this entry of --fqns: %s", fqns->items[i]);
    }
}

static bq_status add_modules(bq_conversion *conversion)
{
    bool quantized = is_quantized(conversion->source), any = false;
    json_t *said = json_object();
    const bq_module *module;
    for (size_t i = 0; (module = bq_checkpoint_module(conversion->source, i)); i++) {
        bq_item item = { .module = module,
                         .chosen = is_chosen(conversion, module, quantized, said) };
        item.scheme = item.chosen ? conversion->target : *module->scheme;
        any |= item.chosen;
        BQ_APPEND(conversion->items, conversion->item_count, item);
    }
    json_decref(said);
    warn_of_unmatched_fqns(conversion);
    if (any)
        return BQ_OK;
    return bq_fail(BQ_ERR_INPUT, "%s has no %s", bq_checkpoint_folder(conversion->source),
                   !bq_checkpoint_array(conversion->source, 0)
                       ? "tensors; expected safetensors files"
                   : conversion->fqns.count ? "module to convert among those that --fqns names"
                                            : "module to convert");
}

static bool is_weight_data(const bq_array *array)
{
    const bq_module *module = array->module;
    return array == module->codes || array == module->scales || array == module->tensor_scale ||
           array == module->biases;
}

static int by_module_name(const void *name, const void *item)
{
    return strcmp(name, ((const bq_item *)item)->module->name);
}

/* Whatever is not a module's is copied, and so are the tensors of a module that needs no writing.
 */
static void add_arrays(bq_conversion *conversion)
{
    size_t modules = conversion->item_count, dropped = 0;
    const bq_array *array;
    for (size_t i = 0; (array = bq_checkpoint_array(conversion->source, i)); i++) {
        const bq_item *owner = array->module ? bsearch(array->module->name, conversion->items,
                                                       modules, sizeof *owner, by_module_name)
                                             : NULL;
        if (!owner || !owner->slots[BQ_SLOT_DATA].name) {
            BQ_APPEND(conversion->items, conversion->item_count, ((bq_item){ .array = array }));
            bq_shape_slots(&conversion->items[conversion->item_count - 1], conversion->dialect);
        } else {
            dropped += !is_weight_data(array);
        }
    }
    if (dropped && conversion->target.storage != BQ_STORAGE_PLAIN)
        bq_cli_warn("dropping %zu tensors of activation scales; the output quantizes weights alone",
                    dropped);
}

static bool needs_magnitudes(const bq_item *item, bq_dialect dialect)
{
    if (!item->chosen || item->scheme.storage != BQ_STORAGE_FORMAT ||
        bq_has_format(item->module->scheme, item->scheme.format))
        return false;
    return item->scheme.format == BQ_FORMAT_FP8_TENSOR ||
           (item->scheme.format == BQ_FORMAT_NVFP4 && dialect != BQ_DIALECT_MLX);
}

bq_status bq_plan_conversion(bq_conversion *conversion)
{
    bq_status status = add_modules(conversion);
    if (status == BQ_OK)
        status = choose_dialect(conversion);
    if (status != BQ_OK)
        return status;
    json_t *said = json_object();
    for (bq_item *item = conversion->items; item < conversion->items + conversion->item_count;
         item++) {
        bool copied =
            item->scheme.storage == BQ_STORAGE_PLAIN || bq_format_is_affine(item->scheme.format);
        if (item->chosen || !copied)
            bq_shape_slots(item, conversion->dialect);
        if (needs_magnitudes(item, conversion->dialect))
            item->magnitudes = BQ_NEW(float, (size_t)item->module->matrices);
        if (item->scheme.storage == BQ_STORAGE_FORMAT && item->module->stacked &&
            conversion->dialect == BQ_DIALECT_COMPRESSED_TENSORS)
            warn_once(said, item->module->name,
                      "stays a stack, which bqtune reads but compressed-tensors does not");
    }
    json_decref(said);
    add_arrays(conversion);
    return BQ_OK;
}

void bq_conversion_free(bq_conversion *conversion)
{
    for (size_t i = 0; i < conversion->item_count; i++) {
        for (int slot = 0; slot < BQ_SLOTS; slot++)
            free(conversion->items[i].slots[slot].name);
        free(conversion->items[i].magnitudes);
    }
    for (size_t i = 0; i < conversion->shard_count; i++)
        free(conversion->shard_paths[i]);
    free((void *)conversion->shard_paths);
    free(conversion->items);
    free((void *)conversion->fqns.items);
}
