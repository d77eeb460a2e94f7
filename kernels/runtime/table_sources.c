/*
 * Tables that a program does not pass as a struct: JSON files, and headers compiled into libbq.
 * A file is turned into the very struct that a header defines, so both are checked and used by the
 * same code. Keys that this library does not know are ignored: the version says what must be read.
 */
#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

#ifdef BQ_DISPATCH_TABLE
#include BQ_DISPATCH_TABLE
static const bq_table *const compiled_tables[] = { BQ_DISPATCH_SYMBOLS, NULL };
#else
static const bq_table *const compiled_tables[] = { NULL };
#endif

static bq_status get_string(const json_t *object, const char *key, const char **text)
{
    *text = json_string_value(json_object_get(object, key));
    return *text ? BQ_OK : bq_fail(BQ_ERR_INPUT, "%s must be a string", key);
}

static bq_status get_count(const json_t *object, const char *key, int64_t most, int64_t *count)
{
    const json_t *value = json_object_get(object, key);
    *count = json_integer_value(value);
    if (!json_is_integer(value))
        return bq_fail(BQ_ERR_INPUT, "%s must be an integer", key);
    if (*count < 0 || *count > most)
        return bq_fail(BQ_ERR_INPUT, "%s is %" PRId64 "; expected 0 to %" PRId64, key, *count,
                       most);
    return BQ_OK;
}

/* The text is from malloc. */
static bq_status get_object(const json_t *object, const char *key, const char **text)
{
    const json_t *value = json_object_get(object, key);
    if (!json_is_object(value))
        return bq_fail(BQ_ERR_INPUT, "%s must be an object", key);
    *text = json_dumps(value, JSON_COMPACT);
    return *text ? BQ_OK : bq_no_memory();
}

static bq_status read_plan(const json_t *object, bq_table_range *range)
{
    range->max_tokens = BQ_ANY_TOKENS;
    BQ_TRY(get_string(object, "family", &range->family));
    return get_object(object, "params", &range->params);
}

static bq_status read_range(const json_t *object, bq_table_range *range)
{
    BQ_TRY(read_plan(object, range));
    if (json_is_null(json_object_get(object, "max_tokens")))
        return BQ_OK;
    return get_count(object, "max_tokens", BQ_ANY_TOKENS, &range->max_tokens);
}

static bq_status read_subject(const json_t *object, bq_table_entry *entry)
{
    BQ_TRY(get_object(object, "problem", &entry->problem));
    return get_string(object, "layout", &entry->layout);
}

static bq_status read_failure(const json_t *object, bq_table_entry *entry)
{
    bq_table_range *range = calloc(1, sizeof *range);
    if (!range)
        return bq_no_memory();
    *entry = (bq_table_entry){ NULL, NULL, BQ_FAILED, BQ_FAILED, 1, range };
    BQ_TRY(read_subject(object, entry));
    return read_plan(object, range);
}

static bq_status read_entry(const json_t *object, bq_table_entry *entry)
{
    BQ_TRY(read_subject(object, entry));
    if (json_object_get(object, "min_tuned") || json_object_get(object, "max_tuned")) {
        BQ_TRY(get_count(object, "min_tuned", BQ_ANY_TOKENS, &entry->min_tuned));
        BQ_TRY(get_count(object, "max_tuned", BQ_ANY_TOKENS, &entry->max_tuned));
    }
    const json_t *array = json_object_get(object, "ranges");
    size_t count = json_array_size(array);
    if (!count)
        return bq_fail(BQ_ERR_INPUT, "ranges must be an array of at least one range");
    bq_table_range *ranges = calloc(count, sizeof *ranges);
    if (!ranges)
        return bq_no_memory();
    entry->ranges = ranges;
    entry->range_count = count;
    for (size_t i = 0; i < count; i++)
        BQ_TRY(bq_wrap(read_range(json_array_get(array, i), &ranges[i]), "range %zu", i + 1));
    return BQ_OK;
}

static bq_status read_fit(json_t *object, bq_table_entry *entry)
{
    if (!json_is_object(object))
        return bq_fail(BQ_ERR_INPUT, "it must be an object");
    bq_table_range *ranges = calloc(json_object_size(object) + 1, sizeof *ranges);
    if (!ranges)
        return bq_no_memory();
    *entry = (bq_table_entry){ NULL, NULL, BQ_FITTED, BQ_FITTED, 0, ranges };
    const char *family = NULL;
    json_t *value = NULL;
    json_object_foreach(object, family, value)
    {
        ranges[entry->range_count].family = family;
        BQ_TRY(get_object(object, family, &ranges[entry->range_count++].params));
    }
    return BQ_OK;
}

/* The table borrows strings from `root`. Whether or not this fails, free_table frees the rest. */
static bq_status read_table(const json_t *root, bq_table *table)
{
    int64_t version = 0;
    int64_t units = 0;
    if (!json_object_get(root, "bq_table"))
        return bq_fail(BQ_ERR_INPUT, "this is not a dispatch table: it has no bq_table version");
    BQ_TRY(get_count(root, "bq_table", INT_MAX, &version));
    table->version = (int)version;
    if (version < 1 || version > BQ_TABLE_VERSION)
        return BQ_OK; /* the rest may mean anything, and adding the table refuses it */

    BQ_TRY(get_string(root, "name", &table->name));
    BQ_TRY(get_string(root, "backend", &table->backend));
    BQ_TRY(get_string(root, "device", &table->device));
    BQ_TRY(get_count(root, "units", INT_MAX, &units));
    table->units = (int)units;
    table->timing = json_string_value(json_object_get(root, "timing"));
    const json_t *array = json_object_get(root, "entries");
    const json_t *failures = json_object_get(root, "failures");
    if (!json_is_array(array) || (failures && !json_is_array(failures)))
        return bq_fail(BQ_ERR_INPUT, "%s must be an array",
                       json_is_array(array) ? "failures" : "entries");
    json_t *fit = json_object_get(root, "fit");
    size_t count = json_array_size(array) + json_array_size(failures) + (fit != NULL);
    bq_table_entry *next = calloc(count + 1, sizeof *next);
    if (!next)
        return bq_no_memory();
    table->entries = next;
    table->entry_count = count;
    for (size_t i = 0; i < json_array_size(array); i++)
        BQ_TRY(bq_wrap(read_entry(json_array_get(array, i), next++), "entry %zu", i + 1));
    for (size_t i = 0; i < json_array_size(failures); i++)
        BQ_TRY(bq_wrap(read_failure(json_array_get(failures, i), next++), "failure %zu", i + 1));
    return fit ? bq_wrap(read_fit(fit, next), "fit") : BQ_OK;
}

static void free_table(const bq_table *table)
{
    for (size_t i = 0; i < table->entry_count; i++) {
        const bq_table_entry *entry = &table->entries[i];
        for (size_t j = 0; j < entry->range_count; j++)
            free((char *)entry->ranges[j].params);
        free((bq_table_range *)entry->ranges);
        free((char *)entry->problem);
    }
    free((bq_table_entry *)table->entries);
}

static bq_status parse_file(FILE *file, json_t **root)
{
    /* Some editors put a byte order mark first, which JSON readers may skip. */
    int first = getc(file);
    if (first != 0xef || getc(file) != 0xbb || getc(file) != 0xbf)
        ungetc(first, file);
    if (ferror(file))
        return bq_fail(BQ_ERR_IO, "%s", strerror(errno));
    if (first == '/' || first == '#')
        return bq_fail(BQ_ERR_INPUT, "this looks like a C header; expected the table that "
                                     "`bqtune export --format json` writes");
    json_error_t error;
    errno = 0;
    *root = json_loadf(file, JSON_REJECT_DUPLICATES, &error);
    if (!*root && (ferror(file) || errno == ENOMEM))
        return ferror(file) ? bq_fail(BQ_ERR_IO, "%s", strerror(errno)) : bq_no_memory();
    return *root ? BQ_OK : bq_fail(BQ_ERR_INPUT, "line %d: %s", error.line, error.text);
}

bq_status bq_context_load_table(bq_context *context, const char *json_path)
{
    BQ_REQUIRE(context);
    BQ_REQUIRE(json_path);
    FILE *file = fopen(json_path, "rbe");
    if (!file)
        return bq_fail(BQ_ERR_IO, "opening %s: %s", json_path, strerror(errno));
    json_t *root = NULL;
    bq_table table = { 0 };
    bq_status status = parse_file(file, &root);
    fclose(file);
    if (status == BQ_OK)
        status = read_table(root, &table);
    if (status == BQ_OK)
        status = bq_context_add_table(context, &table);
    free_table(&table);
    json_decref(root);
    return bq_wrap(status, "loading %s", json_path);
}

bq_status bq_add_starting_tables(bq_context *context)
{
    for (const bq_table *const *table = compiled_tables; *table; table++)
        BQ_TRY(bq_wrap(bq_context_add_table(context, *table), "BQ_DISPATCH_TABLE"));
    const char *path = secure_getenv("BQ_TABLE");
    return path && *path ? bq_wrap(bq_context_load_table(context, path), "BQ_TABLE") : BQ_OK;
}
