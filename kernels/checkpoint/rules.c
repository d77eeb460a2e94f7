/*
 * From a module's name to its scheme. Every dialect's settings become these rules. None matches a
 * bare substring, so skipping "mlp.gate" leaves "mlp.gate_up_proj" alone. Settings can name tens of
 * thousands of modules, so plain names are looked up, and only patterns are tried in turn.
 */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>

#include "checkpoint.h"

#define EXPRESSION_PREFIX "re:"
/* Bounds the time that an expression which backtracks without end can take. It then fails. */
#define MATCH_LIMIT "(*LIMIT_MATCH=100000)"

static bool is_expression(const char *pattern)
{
    return strncmp(pattern, EXPRESSION_PREFIX, strlen(EXPRESSION_PREFIX)) == 0;
}

static bq_status compile(bq_rule *rule)
{
    char *text = NULL;
    if (asprintf(&text, MATCH_LIMIT "%s", rule->pattern + strlen(EXPRESSION_PREFIX)) < 0)
        return bq_no_memory();
    int error = 0;
    PCRE2_SIZE offset = 0;
    rule->expression = pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                     &error, &offset, NULL);
    free(text);
    if (rule->expression)
        return BQ_OK;
    PCRE2_UCHAR message[256];
    pcre2_get_error_message(error, message, sizeof message);
    return BQ_REFUSE("the pattern \"%s\": %s", rule->pattern, (const char *)message);
}

static bq_status make_room(bq_rules *rules)
{
    if (!rules->names) {
        rules->names = json_object();
        rules->patterns = json_array();
    }
    if (rules->count & (rules->count - 1))
        return BQ_OK;
    bq_rule *items = reallocarray(rules->items, 2 * rules->count + 1, sizeof *items);
    if (!items)
        return bq_no_memory();
    rules->items = items;
    return BQ_OK;
}

bq_status bq_add_rule(bq_rules *rules, bq_match match, const char *pattern, const bq_scheme *scheme)
{
    if (!pattern)
        return BQ_REFUSE("expected the names of modules to be strings");
    if (json_array_size(rules->patterns) == BQ_MAX_PATTERNS)
        return BQ_REFUSE("over the limit of %d patterns", BQ_MAX_PATTERNS);
    BQ_TRY(make_room(rules));
    bq_rule *rule = &rules->items[rules->count];
    *rule = (bq_rule){ match, pattern, NULL, !scheme, scheme ? *scheme : rules->plain };
    if (is_expression(pattern))
        BQ_TRY(compile(rule));
    json_t *position = json_integer((json_int_t)rules->count++);
    int failed = 0;
    if (match == BQ_MATCH_PATH || rule->expression)
        failed = json_array_append_new(rules->patterns, position);
    else if (rule->skips || !json_object_get(rules->names, pattern))
        failed = json_object_set_new(rules->names, pattern, position);
    else
        json_decref(position);
    return failed ? bq_no_memory() : BQ_OK;
}

bq_status bq_add_skips(bq_rules *rules, bq_match match, const json_t *settings, const char *key)
{
    const json_t *list = json_object_get(settings, key);
    if (list && !json_is_null(list) && !json_is_array(list))
        return BQ_REFUSE("expected %s to be a list of modules", key);
    for (size_t i = 0; i < json_array_size(list); i++)
        BQ_TRY(bq_wrap(bq_add_rule(rules, match, json_string_value(json_array_get(list, i)), NULL),
                       "%s", key));
    return BQ_OK;
}

void bq_rules_free(bq_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        pcre2_code_free(rules->items[i].expression);
    free(rules->items);
    json_decref(rules->names);
    json_decref(rules->patterns);
}

static bool has_components(const char *name, const char *part)
{
    size_t length = strlen(part);
    for (const char *at = length ? strstr(name, part) : NULL; at; at = strstr(at + 1, part))
        if ((at == name || at[-1] == '.') && (!at[length] || at[length] == '.'))
            return true;
    return false;
}

static bool matches_path(const char *name, const char *pattern)
{
    if (!strpbrk(pattern, "*?["))
        return has_components(name, pattern);
    /* With a dot at each end of the name, whole components are those between two dots. */
    char dotted[BQ_MAX_NAME_BYTES + 3], anywhere[BQ_MAX_NAME_BYTES + 5];
    snprintf(dotted, sizeof dotted, ".%s.", name);
    snprintf(anywhere, sizeof anywhere, "*.%s.*", pattern);
    return fnmatch(anywhere, dotted, 0) == 0;
}

static bool matches(const bq_rule *rule, const char *name)
{
    if (!rule->expression)
        return matches_path(name, rule->pattern);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    bool matched = data && pcre2_match(rule->expression, (PCRE2_SPTR)name, strlen(name), 0, 0, data,
                                       NULL) >= 0;
    pcre2_match_data_free(data);
    return matched;
}

static const bq_rule *rule_by_pattern(const bq_rules *rules, const char *name, bool skips)
{
    for (size_t i = 0; i < json_array_size(rules->patterns); i++) {
        const bq_rule *rule = &rules->items[json_integer_value(json_array_get(rules->patterns, i))];
        if (rule->skips == skips && matches(rule, name))
            return rule;
    }
    return NULL;
}

static const bq_rule *rule_by_name(const bq_rules *rules, const char *name)
{
    char path[BQ_MAX_NAME_BYTES + 1];
    snprintf(path, sizeof path, "%s", name);
    for (bool whole = true;; whole = false) {
        const json_t *position = json_object_get(rules->names, path);
        const bq_rule *rule = position ? &rules->items[json_integer_value(position)] : NULL;
        if (rule && (whole || rule->match == BQ_MATCH_BELOW))
            return rule;
        char *dot = strrchr(path, '.');
        if (!dot)
            return NULL;
        *dot = '\0';
    }
}

static const bq_scheme *look_up(const bq_rules *rules, const char *name, bq_module_kind kind)
{
    const bq_rule *rule = rule_by_name(rules, name);
    if (!rule)
        rule = rule_by_pattern(rules, name, false);
    return rule ? &rule->scheme : &rules->defaults[kind];
}

const bq_scheme *bq_rules_expect(const bq_rules *rules, const char *name)
{
    return look_up(rules, name, BQ_MODULE_LINEAR);
}

const bq_scheme *bq_checkpoint_scheme(const bq_checkpoint *checkpoint, const char *name,
                                      bq_module_kind kind)
{
    const bq_rules *rules = &checkpoint->rules;
    if ((unsigned)kind > BQ_MODULE_ROUTER || rule_by_pattern(rules, name, true))
        return &rules->plain;
    return look_up(rules, name, kind);
}
