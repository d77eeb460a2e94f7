/*
 * Reading a table back. A header's initialisers become nested arrays, with the members of
 * bq_table.h in order, and JSON is put in the same shape. A header may have been through a
 * formatter.
 */
#include "tuner/export/earlier.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tuner/base/memory.h"
#include "tuner/base/text.h"

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* Returns the next character that is neither white space nor in a comment. */
static char peek(const char **at)
{
    for (;;) {
        *at += strspn(*at, " \t\r\n");
        const char *end = strncmp(*at, "/*", 2) == 0 ? strstr(*at + 2, "*/") : NULL;
        if (!end)
            return **at;
        *at = end + 2;
    }
}

/* For free(). */
static char *take_word(const char **at)
{
    peek(at);
    char *word = bq_text("%.*s", (int)strspn(*at, WORD), *at);
    *at += strlen(word);
    return word;
}

static int take_character(const char **at)
{
    int code = (unsigned char)*(*at)++;
    if (code != '\\' || !**at)
        return code;
    if (strspn(*at, "01234567") < 3)
        return *(*at)++;
    *at += 3;
    return ((*at)[-3] - '0') * 64 + ((*at)[-2] - '0') * 8 + (*at)[-1] - '0';
}

static json_t *take_string(const char **at)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = bq_text_open(&text, &bytes);
    while (peek(at) == '"') {
        for (++*at; **at && **at != '"';)
            putc(take_character(at), out);
        *at += **at == '"';
    }
    fclose(out);
    json_t *string = json_string_nocheck(text);
    free(text);
    return string;
}

/* NULL if it is not one. */
static json_t *take_scalar(const char **at, const json_t *defined)
{
    if (peek(at) == '"')
        return take_string(at);
    char *word = take_word(at);
    json_t *value = isdigit((unsigned char)*word) ? json_loads(word, JSON_DECODE_ANY, NULL)
                                                  : json_incref(json_object_get(defined, word));
    free(word);
    return value;
}

typedef json_t *taker(const char **at, const json_t *defined);

static json_t *take_braces(const char **at, const json_t *defined, taker *take)
{
    json_t *items = peek(at) == '{' ? json_array() : NULL;
    for (*at += items != NULL; items && peek(at) != '}'; *at += peek(at) == ',') {
        if (json_array_append_new(items, take(at, defined)) != 0) {
            json_decref(items);
            return NULL;
        }
    }
    *at += items != NULL;
    return items;
}

static json_t *take_struct(const char **at, const json_t *defined)
{
    return take_braces(at, defined, take_scalar);
}

static json_t *from_header(const char *at)
{
    static const char start[] = "static const";
    json_t *defined =
        json_pack("{s:I, s:I, s:I}", "BQ_FITTED", (json_int_t)BQ_FITTED, "BQ_ANY_TOKENS",
                  (json_int_t)BQ_ANY_TOKENS, "BQ_FAILED", (json_int_t)BQ_FAILED);
    json_t *table = NULL;
    while (!table && (at = strstr(at, start))) {
        at += strlen(start);
        free(take_word(&at));
        char *name = take_word(&at);
        bool array = peek(&at) == '[';
        at += strspn(at, "[] \t\r\n=");
        if (array)
            json_object_set_new(defined, name, take_braces(&at, defined, take_struct));
        else
            table = take_struct(&at, defined);
        free(name);
    }
    json_decref(defined);
    if (!at || !strstr(at, start))
        return table;
    json_decref(table); /* one of several */
    return NULL;
}

static json_t *text_of(const json_t *object, const char *key, size_t flags)
{
    char *text = json_dumps(json_object_get(object, key), JSON_COMPACT | flags);
    json_t *string = json_string(text);
    free(text);
    return string;
}

static json_t *range_from_json(const json_t *plan)
{
    const json_t *end = json_object_get(plan, "max_tokens");
    return json_pack("[I, O, o]", json_is_integer(end) ? json_integer_value(end) : BQ_ANY_TOKENS,
                     json_object_get(plan, "family"), text_of(plan, "params", 0));
}

/* What is malformed becomes null, and is noticed later. */
static void add_entries(json_t *entries, const json_t *array, bool failures)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *entry = json_array_get(array, i), *given = json_object_get(entry, "ranges");
        json_t *ranges = json_array();
        size_t count = failures ? 1 : json_array_size(given);
        for (size_t j = 0; j < count; j++)
            json_array_append_new(ranges,
                                  range_from_json(failures ? entry : json_array_get(given, j)));
        json_t *made = json_pack(
            "[o, O, I, I, I, o]", text_of(entry, "problem", JSON_SORT_KEYS),
            json_object_get(entry, "layout"),
            failures ? BQ_FAILED : json_integer_value(json_object_get(entry, "min_tuned")),
            failures ? BQ_FAILED : json_integer_value(json_object_get(entry, "max_tuned")),
            (json_int_t)count, ranges);
        json_array_append_new(entries, made ? made : json_null());
    }
}

static void add_fit(json_t *entries, json_t *fit)
{
    if (!json_object_size(fit))
        return;
    json_t *ranges = json_array();
    for (void *at = json_object_iter(fit); at; at = json_object_iter_next(fit, at)) {
        const char *family = json_object_iter_key(at);
        json_array_append_new(ranges, json_pack("[I, s, o]", (json_int_t)BQ_ANY_TOKENS, family,
                                                text_of(fit, family, BQ_TABLE_DIGITS)));
    }
    json_array_append_new(entries, json_pack("[s, s, i, i, i, o]", "{}", "", BQ_FITTED, BQ_FITTED,
                                             (int)json_object_size(fit), ranges));
}

static json_t *from_json(const char *text)
{
    json_t *root = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    json_t *entries = json_is_array(json_object_get(root, "entries")) ? json_array() : NULL;
    add_entries(entries, json_object_get(root, "entries"), false);
    add_entries(entries, json_object_get(root, "failures"), true);
    add_fit(entries, json_object_get(root, "fit"));
    const char *timing = json_string_value(json_object_get(root, "timing")); /* it is optional */
    json_t *table = json_pack("[O, O, O, O, O, s, I, o]", json_object_get(root, "bq_table"),
                              json_object_get(root, "name"), json_object_get(root, "backend"),
                              json_object_get(root, "device"), json_object_get(root, "units"),
                              timing ? timing : "", (json_int_t)json_array_size(entries), entries);
    json_decref(root);
    return table;
}

static bool is_object(const char *text)
{
    json_t *value = json_loads(text, 0, NULL);
    bool object = json_is_object(value);
    json_decref(value);
    return object;
}

static bool fill_entry(json_t *values, bq_table_entry *entry)
{
    json_int_t least = 0, most = 0, count = 0, end = 0;
    json_t *given = NULL;
    if (json_unpack(values, "[s, s, I, I, I, o!]", &entry->problem, &entry->layout, &least, &most,
                    &count, &given) != 0 ||
        (size_t)count != json_array_size(given) || most < least ||
        (least < 0 && most != BQ_FAILED && most != BQ_FITTED))
        return false;
    bq_table_range *ranges = BQ_NEW(bq_table_range, (size_t)count);
    *entry = (bq_table_entry){ entry->problem, entry->layout, least, most, (size_t)count, ranges };
    for (json_int_t i = 0; i < count; i++) {
        if (json_unpack(json_array_get(given, (size_t)i), "[I, s, s!]", &end, &ranges[i].family,
                        &ranges[i].params) != 0 ||
            end <= (i && most != BQ_FITTED ? ranges[i - 1].max_tokens : 0) ||
            !is_object(ranges[i].params))
            return false;
        ranges[i].max_tokens = end;
    }
    return end == BQ_ANY_TOKENS && is_object(entry->problem);
}

static bool fill_table(json_t *values, bq_table *table)
{
    json_int_t count = 0;
    json_t *given = NULL;
    if (json_unpack(values, "[i, s, s, s, i, s, I, o!]", &table->version, &table->name,
                    &table->backend, &table->device, &table->units, &table->timing, &count,
                    &given) != 0 ||
        table->version > BQ_TABLE_VERSION || (size_t)count != json_array_size(given))
        return false;
    bq_table_entry *entries = BQ_NEW(bq_table_entry, (size_t)count);
    table->entries = entries;
    table->entry_count = (size_t)count;
    for (size_t i = 0; i < table->entry_count; i++)
        if (!fill_entry(json_array_get(given, i), &entries[i]))
            return false;
    return true;
}

static void clear_table(bq_table *table)
{
    for (size_t i = 0; i < table->entry_count; i++)
        free((void *)table->entries[i].ranges);
    free((void *)table->entries);
    *table = (bq_table){ 0 };
}

bq_status bq_earlier_read(const char *path, bq_earlier *earlier)
{
    *earlier = (bq_earlier){ 0 };
    struct stat file;
    if (!path || strcmp(path, "-") == 0 || stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return BQ_OK;
    if (bq_text_read(path, (size_t)file.st_size, &earlier->text, &earlier->bytes) != BQ_OK)
        return bq_wrap(BQ_ERR_IO, "keeping the earlier table");
    if (!strstr(earlier->text, "bq_table")) {
        free(earlier->text);
        earlier->text = NULL;
        return BQ_OK;
    }
    const char *start = earlier->text + strspn(earlier->text, "\xef\xbb\xbf \t\r\n");
    earlier->values = *start == '{' ? from_json(start) : from_header(start);
    if (!fill_table(earlier->values, &earlier->table))
        clear_table(&earlier->table);
    return BQ_OK;
}

void bq_earlier_free(bq_earlier *earlier)
{
    clear_table(&earlier->table);
    json_decref(earlier->values);
    free(earlier->text);
}

bool bq_earlier_fits(const bq_earlier *earlier, const bq_table *table)
{
    const bq_table *old = &earlier->table;
    return old->backend && strcmp(old->backend, table->backend) == 0 &&
           strcmp(old->device, table->device) == 0 && old->units == table->units &&
           strcmp(old->timing, table->timing) == 0;
}
