/*
 * A model's JSON files. Python writes them, and spells the floats that JSON lacks as bare words,
 * which Jansson refuses. Those are put in quotes first.
 */
#include "checkpoint.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static size_t bare_word_length(const char *text, size_t left)
{
    static const char *const words[] = { "NaN", "Infinity", "-Infinity" };
    for (size_t i = 0; i < BQ_COUNT(words); i++)
        if (*text == *words[i] && left >= strlen(words[i]) &&
            memcmp(text, words[i], strlen(words[i])) == 0)
            return strlen(words[i]);
    return 0;
}

/* `to` has room for three times `count`. Returns the length. */
static size_t quote_bare_words(const char *from, size_t count, char *to)
{
    size_t used = 0;
    bool quoted = false, escaped = false;
    for (size_t i = 0; i < count;) {
        size_t word = quoted ? 0 : bare_word_length(from + i, count - i);
        if (word) {
            used += (size_t)sprintf(to + used, "\"<%.*s>\"", (int)word, from + i);
            i += word;
            continue;
        }
        quoted ^= from[i] == '"' && !escaped;
        escaped = from[i] == '\\' && !escaped;
        to[used++] = from[i++];
    }
    return used;
}

static bq_status parse(const bq_mapping *file, json_t **object)
{
    if (file->count > BQ_MAX_JSON_BYTES)
        return BQ_REFUSE("%s is over the limit of %d bytes", file->path, BQ_MAX_JSON_BYTES);
    size_t mark = file->count >= 3 && memcmp(file->bytes, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    char *text = malloc(3 * file->count + 1);
    if (!text)
        return bq_no_memory();
    json_error_t error;
    size_t length = quote_bare_words(file->bytes + mark, file->count - mark, text);
    json_t *parsed = NULL;
    bq_status status = bq_json_parse(text, length, 0, &parsed, &error);
    free(text);
    BQ_TRY(status);
    if (!parsed)
        return BQ_REFUSE("%s:%d: %s; expected JSON in UTF-8", file->path, error.line, error.text);
    if (!json_is_object(parsed)) {
        json_decref(parsed);
        return BQ_REFUSE("%s holds a list; expected a JSON object", file->path);
    }
    *object = parsed;
    return BQ_OK;
}

bq_status bq_read_json(const char *folder, const char *name, json_t **object)
{
    *object = NULL;
    if (!bq_file_exists(folder, name))
        return BQ_OK;
    bq_mapping file;
    bq_status status = bq_map_file(folder, name, &file);
    if (status == BQ_OK)
        status = parse(&file, object);
    bq_unmap_file(&file);
    return status;
}

const char *bq_json_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
