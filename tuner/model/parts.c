#include "tuner/model/parts.h"

#include "tuner/model/private.h"

#define LANGUAGE_MARKS "language_model|llm|text_model"

/* ---- Names ---- */

/* The first of some words, with "|" between them, that is in the text. Returns its length, or 0. */
static size_t find_word(const char *text, const char *words, const char **word)
{
    for (size_t length; (length = strcspn(words, "|")); words += length + (words[length] == '|'))
        if (memmem(text, strlen(text), *word = words, length))
            return length;
    return 0;
}

static bool has_word(const char *text, const char *words)
{
    const char *word;
    return find_word(text, words, &word);
}

static const char *next_component(const char *name)
{
    const char *dot = strchr(name, '.');
    return dot ? dot + 1 : NULL;
}

static bool has_component(const char *name, const char *words)
{
    for (; name; name = next_component(name))
        if (bq_is_listed(words, name, strcspn(name, ".")))
            return true;
    return false;
}

const char *bq_number_after(const char *name, const char *word)
{
    const char *found = strstr(name, word);
    const char *number = found ? found + strlen(word) : NULL;
    size_t digits = number ? strspn(number, "0123456789") : 0;
    return digits && number[digits] == '.' ? number : NULL;
}

const char *bq_from_layers(const char *name)
{
    while (name && !bq_number_after(name, "."))
        name = next_component(name);
    return name;
}

/* ---- The model's structure ---- */

json_t *bq_language_config(json_t *config)
{
    static const char *const keys[] = { "thinker_config", "text_config", "llm_config",
                                        "language_config" };
    for (size_t i = 0; i < BQ_COUNT(keys); i++)
        if (json_is_object(json_object_get(config, keys[i])))
            config = json_object_get(config, keys[i]);
    return config;
}

/* Whether some key with one of the words in it has a value that says yes. */
static bool has_key(json_t *config, const char *words)
{
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value)
    {
        if (has_word(key, words) && (json_object_size(value) || json_string_length(value) ||
                                     json_is_true(value) || json_number_value(value) > 0))
            return true;
    }
    return false;
}

static void read_config(bq_parts *parts)
{
    json_t *config = json_loads(bq_checkpoint_config(parts->checkpoint), 0, NULL);
    bq_need_memory(config);
    json_t *text = bq_language_config(config);
    json_int_t layers = json_integer_value(json_object_get(text, "num_hidden_layers"));
    layers = layers ? layers : json_integer_value(json_object_get(text, "n_layers"));
    bool drafts = has_key(text, BQ_DRAFT_WORDS) || has_key(config, BQ_DRAFT_WORDS);
    parts->first_draft = drafts && layers > 0 ? layers : INT64_MAX;
    parts->has_towers = text != config || has_key(config, BQ_TOWER_WORDS "|image|video|speech");
    json_decref(config);
}

static void count_experts(json_t *experts, const bq_module *module)
{
    const char *name = module->name, *number = bq_number_after(name, ".experts.");
    if (!number && (!module->stacked || bq_role_of(name)->split == BQ_SPLIT_MATRICES))
        return;
    const char *end = strstr(name, ".experts.");
    end = end ? end : strstr(name, ".switch_mlp.");
    end = end ? end : strrchr(name, '.');
    size_t length = end ? (size_t)(end - name) : 0;
    json_int_t count = number ? strtol(number, NULL, 10) % INT32_MAX + 1 : module->matrices;
    if (count > json_integer_value(json_object_getn(experts, name, length)))
        bq_need_memory(json_object_setn_new(experts, name, length, json_integer(count)) == 0);
}

static bool is_under_root(const bq_parts *parts, const char *name)
{
    return strncmp(name, parts->embedding->name, parts->root_bytes) == 0 &&
           bq_from_layers(name) == name + parts->root_bytes;
}

bq_parts bq_parts_of(const bq_checkpoint *checkpoint)
{
    bq_parts parts = { .checkpoint = checkpoint, .experts = json_object() };
    bq_need_memory(parts.experts);
    read_config(&parts);
    const bq_module *module;
    for (size_t i = 0; (module = bq_checkpoint_module(checkpoint, i)); i++) {
        const bq_role *role = bq_role_of(module->name);
        count_experts(parts.experts, module);
        if (bq_from_layers(module->name))
            parts.is_marked |= has_component(module->name, LANGUAGE_MARKS);
        else if (role->kind == BQ_MODULE_EMBEDDING && role->split == BQ_SPLIT_VOCABULARY &&
                 !has_word(module->name, BQ_TOWER_WORDS "|" BQ_DRAFT_WORDS) &&
                 (!parts.embedding || module->n > parts.embedding->n))
            parts.embedding = module;
    }
    if (!parts.embedding || !parts.has_towers)
        return parts;
    parts.root_bytes = (size_t)(bq_last_component(parts.embedding->name) - parts.embedding->name);
    for (size_t i = 0; !parts.has_root && (module = bq_checkpoint_module(checkpoint, i)); i++)
        parts.has_root = is_under_root(&parts, module->name);
    return parts;
}

void bq_parts_free(bq_parts *parts)
{
    json_decref(parts->experts);
}

/* ---- What a module is ---- */

bool bq_is_numbered_draft(const bq_parts *parts, const char *name)
{
    const char *number = bq_number_after(name, "layers.");
    return number && strtoll(number, NULL, 10) >= parts->first_draft &&
           !has_word(name, BQ_TOWER_WORDS);
}

bool bq_is_draft(const bq_parts *parts, const char *name)
{
    return has_word(name, BQ_DRAFT_WORDS) || bq_is_numbered_draft(parts, name);
}

/* A router has a row for each expert beside it, and a head has one for each token. */
bq_module_kind bq_kind_of(const bq_parts *parts, const char *name)
{
    const bq_role *role = bq_role_of(name);
    const bq_module *module = bq_checkpoint_find_module(parts->checkpoint, name);
    if (role->kind != BQ_MODULE_LINEAR || !module || module->stacked)
        return role->kind;
    bool unusual = role->split == BQ_SPLIT_UNKNOWN || !strstr(name, "_proj");
    for (const char *dot = strchr(name, '.'); dot && unusual; dot = strchr(dot + 1, '.')) {
        const json_t *count = json_object_getn(parts->experts, name, (size_t)(dot - name));
        if (json_integer_value(count) == module->n && !strstr(dot, "expert") &&
            (role->split == BQ_SPLIT_UNKNOWN || module->n < module->k))
            return BQ_MODULE_ROUTER;
    }
    bool head = role->split == BQ_SPLIT_UNKNOWN && parts->embedding &&
                module->n == parts->embedding->n && !bq_from_layers(name);
    return head ? BQ_MODULE_HEAD : BQ_MODULE_LINEAR;
}

/* The text that names a module's part, and its length; or 0 within the language model. */
static size_t find_part(const bq_parts *parts, const char *name, const char **part)
{
    size_t length = find_word(name, BQ_TOWER_WORDS "|" BQ_DRAFT_WORDS, part);
    if (length)
        return length;
    if (bq_is_numbered_draft(parts, name)) {
        *part = strstr(name, "layers.");
        return strlen("layers.") + strcspn(*part + strlen("layers."), ".");
    }
    bq_module_kind kind = bq_kind_of(parts, name);
    if (kind == BQ_MODULE_HEAD || kind == BQ_MODULE_EMBEDDING ||
        has_component(name, LANGUAGE_MARKS "|decoder") ||
        (parts->has_root ? is_under_root(parts, name) : !parts->is_marked))
        return 0;
    while (bq_is_listed("model|transformer|thinker", name, strcspn(name, ".")) && strchr(name, '.'))
        name = next_component(name);
    *part = name;
    return strcspn(name, ".");
}

static bool mention(const bq_fqns *fqns, const char *word, size_t length)
{
    for (size_t i = 0; fqns && i < fqns->count; i++)
        if (memmem(fqns->items[i], strlen(fqns->items[i]), word, length))
            return true;
    return false;
}

bool bq_fqns_reach(const bq_fqns *fqns, const bq_parts *parts, const char *name)
{
    const char *part = NULL;
    size_t length = find_part(parts, name, &part);
    return length == 0 || mention(fqns, part, length);
}

bool bq_should_quantize(const bq_fqns *fqns, const bq_parts *parts, const char *name,
                        bool model_is_quantized)
{
    bq_module_kind kind = bq_kind_of(parts, name);
    const char *last = bq_last_component(name);
    if ((model_is_quantized && fqns->count == 0) || !bq_fqns_reach(fqns, parts, name))
        return false;
    return kind == BQ_MODULE_LINEAR ||
           (kind != BQ_MODULE_ROUTER && mention(fqns, last, strlen(last)));
}

/* A convolution also has three dimensions, but its last is short. DBRX joins experts in two. */
bool bq_is_unknown_stack(const bq_array *array)
{
    enum { LEAST_SIDE = 64 };
    if (array->module || array->rank < 2 || array->rank > 3 || array->shape[0] < 2 ||
        array->shape[array->rank - 1] < LEAST_SIDE || array->shape[array->rank - 2] < LEAST_SIDE)
        return false;
    return array->rank == 3 || (strstr(array->name, "experts.") && !strstr(array->name, "bias"));
}
