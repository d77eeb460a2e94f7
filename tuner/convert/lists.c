/*
 * How the settings say which modules have which scheme. Engines match these lists against their own
 * modules, some of which are in no file (a tied head) or have other names there (a tower, or all of
 * a model that has one). So patterns stand beside the names.
 */
#include "tuner/convert/convert.h"

bq_census bq_take_census(const bq_conversion *conversion)
{
    bq_census found = { .uniform = true, .one_format = true };
    for (const bq_item *item = conversion->items;
         item < conversion->items + conversion->item_count && item->module; item++) {
        const char *name = item->module->name;
        bq_module_kind kind = bq_kind_of(&conversion->parts, name);
        found.has_head |= kind == BQ_MODULE_HEAD;
        if (!found.first_expert && bq_is_expert(item) && !bq_is_draft(&conversion->parts, name))
            found.first_expert = item;
        if (!bq_is_quantized(item))
            continue;
        found.first = found.first ? found.first : item;
        found.one_format &= bq_has_scheme(item, found.first);
        found.uniform &= found.one_format && kind != BQ_MODULE_EMBEDDING;
        found.quantizes_outside |= !bq_fqns_reach(NULL, &conversion->parts, name);
        found.quantizes_below_head |= strncmp(name, "lm_head.", strlen("lm_head.")) == 0;
        found.quantizes_experts |= item->module->stacked || bq_is_expert(item);
    }
    return found;
}

/* Lists are built as the keys of an object, so that each entry is there once. Frees the text. */
static void add(json_t *set, char *text)
{
    bq_need_memory(json_object_set_new(set, text, json_true()) == 0);
    free(text);
}

static json_t *as_list(json_t *set)
{
    json_t *list = json_array();
    for (void *at = json_object_iter(set); at; at = json_object_iter_next(set, at))
        bq_need_memory(json_array_append_new(list, json_string(json_object_iter_key(at))) == 0);
    bq_need_memory(list);
    json_decref(set);
    return list;
}

/*
 * A name as a regular expression, for free(). Transformers takes any expression with "experts" in
 * it for that of the routed experts, so that word is broken up.
 */
static char *escape(const char *name)
{
    char *text = bq_zeroed(3 * strlen(name) + 1, 1), *end = text;
    for (const char *at = name; *at; at++) {
        const char *form = strchr(".^$*+?()[]{}|\\", *at)              ? "\\%c"
                           : strncmp(at, "experts", strlen("experts")) ? "%c"
                                                                       : "[%c]";
        end += sprintf(end, form, *at);
    }
    return text;
}

/* Matches the module whatever comes before its layer. */
static void add_under_any_root(json_t *set, const bq_item *item)
{
    const char *name = item->module->name, *layer = bq_from_layers(name);
    char *ending = escape(layer ? layer : bq_last_component(name));
    add(set, bq_text("re:(.*\\.)?%s$", ending));
    free(ending);
}

/* Matches whatever is in no numbered layer and is not quantized, such as a head under any name. */
static char *unnumbered_pattern(const bq_conversion *conversion, const char *prefix)
{
    char *text = bq_text("%s(?!.*\\.\\d+\\.", prefix);
    for (const bq_item *item = conversion->items;
         item < conversion->items + conversion->item_count && item->module; item++) {
        if (bq_is_quantized(item) && !bq_from_layers(item->module->name)) {
            char *last = escape(bq_last_component(item->module->name));
            bq_text_add(&text, "|(.*\\.)?%s$", last);
            free(last);
        }
    }
    bq_text_add(&text, ").*");
    return text;
}

/* Engines make one module of a layer's experts, and look for that module's name. */
static void add_plain_experts(json_t *set, const bq_census *census, const char *name, bool fp8)
{
    const char *experts = strstr(name, ".experts.");
    if (!census->quantizes_experts)
        add(set, bq_text("%s.*\\.experts(\\.|$)", fp8 ? "" : "re:"));
    if (experts && fp8)
        add(set, bq_text("%.*s.experts", (int)(experts - name), name));
}

json_t *bq_skip_list(const bq_conversion *conversion, const bq_census *census)
{
    const bq_parts *parts = &conversion->parts;
    bool fp8 = conversion->dialect == BQ_DIALECT_FP8;
    bool has_towers = parts->has_towers && !census->quantizes_outside;
    json_t *set = json_object();
    for (const bq_item *item = conversion->items;
         item < conversion->items + conversion->item_count && item->module; item++) {
        const char *name = item->module->name;
        if (bq_is_quantized(item))
            continue;
        add(set, bq_text("%s", name));
        if (item->module->stacked || bq_is_expert(item))
            add_plain_experts(set, census, name, fp8);
        else if (!fp8 && has_towers && bq_from_layers(name) && bq_fqns_reach(NULL, parts, name))
            add_under_any_root(set, item);
    }
    if (has_towers)
        add(set, bq_text("%s.*(" BQ_TOWER_WORDS ").*", fp8 ? "" : "re:"));
    if (!bq_checkpoint_find_module(conversion->source, "lm_head") &&
        !(fp8 && census->quantizes_below_head)) /* where a name covers what is below it */
        add(set, bq_text("lm_head"));
    if (!census->has_head || parts->has_towers)
        add(set, unnumbered_pattern(conversion, fp8 ? "" : "re:"));
    return as_list(set);
}

json_t *bq_target_list(const bq_conversion *conversion, const bq_census *census, bq_format format)
{
    json_t *set = json_object();
    for (const bq_item *item = conversion->items;
         item < conversion->items + conversion->item_count && item->module; item++) {
        if (!bq_has_format(&item->scheme, format))
            continue;
        add(set, bq_text("%s", census->uniform ? "Linear" : item->module->name));
        if (census->uniform)
            break;
        if (item == census->first_expert)
            add(set, bq_text("re:.*\\.experts\\.\\d+\\."));
        else if (!bq_is_expert(item) && !census->quantizes_outside)
            add_under_any_root(set, item);
    }
    return as_list(set);
}
