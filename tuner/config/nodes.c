/*
 * Mappings, lists, and the reader's record of its first mistake.
 *
 * An alias is a second edge to a node, so a small file can stand for a huge or endless tree. Every
 * visit is therefore counted, and merge keys, the only way to recur, have a limit on their depth.
 */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reader.h"

size_t bq_node_line(bq_node *node)
{
    return node ? node->start_mark.line + 1 : 1;
}

void bq_refuse(bq_reader *reader, size_t line, const char *format, ...)
{
    if (reader->status != BQ_OK)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reader->message, sizeof reader->message, format, arguments);
    va_end(arguments);
    reader->line = line;
    reader->status = BQ_ERR_INPUT;
}

void bq_refuse_value(bq_reader *reader, bq_node *node, const char *what, const char *expected)
{
    char quoted[BQ_PHRASE_BYTES];
    const char *found = quoted;
    if (node->type != YAML_SCALAR_NODE)
        found = node->type == YAML_MAPPING_NODE ? "a mapping" : "a list";
    else if (node->data.scalar.length == 0)
        found = "empty";
    else if (memchr(node->data.scalar.value, 0, node->data.scalar.length))
        found = "text with a zero byte in it";
    else
        bq_quote_word((const char *)node->data.scalar.value, quoted);
    bq_refuse(reader, bq_node_line(node), "%s is %s; expected %s", what, found, expected);
}

bool bq_expand(bq_reader *reader, size_t line, size_t values)
{
    reader->expanded += values;
    if (reader->expanded > BQ_CONFIG_MAX_EXPANDED)
        bq_refuse(reader, line, "with aliases and lists written out, over the limit of %d values",
                  BQ_CONFIG_MAX_EXPANDED);
    return reader->status == BQ_OK;
}

static bq_node *visit(bq_reader *reader, int index)
{
    bq_node *node = yaml_document_get_node(&reader->document, index);
    if (node->type == YAML_SCALAR_NODE)
        reader->expanded += node->data.scalar.length / BQ_BYTES_PER_VALUE;
    return node;
}

bq_node *bq_read_item(bq_reader *reader, bq_node *node, const char *what, size_t index)
{
    if (!node || !bq_expand(reader, bq_node_line(node), 1))
        return NULL;
    if (node->type != YAML_SEQUENCE_NODE)
        return index == 0 ? node : NULL;
    const yaml_node_item_t *items = node->data.sequence.items.start;
    size_t count = (size_t)(node->data.sequence.items.top - items);
    if (count == 0)
        bq_refuse(reader, bq_node_line(node), "%s is an empty list; expected at least one", what);
    return index < count ? visit(reader, items[index]) : NULL;
}

static void refuse_key(bq_reader *reader, bq_node *node, const char *key, const bq_keys *keys)
{
    char quoted[BQ_PHRASE_BYTES], known[BQ_PHRASE_BYTES], advice[BQ_PHRASE_BYTES] = "";
    bq_quote_word(key, quoted);
    bq_list_words(keys->names, known);
    int nearest = bq_nearest_word(key, keys->names);
    bool misplaced = false;
    for (size_t i = 0; keys->misplaced && keys->misplaced[i]; i++)
        misplaced = misplaced || bq_same_word(key, keys->misplaced[i]);
    if (misplaced)
        snprintf(advice, sizeof advice, " (%s)", keys->advice);
    else if (strchr(key, ':'))
        snprintf(advice, sizeof advice, " (put a space after the colon)");
    else if (isdigit((unsigned char)key[0]))
        snprintf(advice, sizeof advice, " (write numbers without commas, and lists in brackets)");
    else if (nearest >= 0)
        snprintf(advice, sizeof advice, " (did you mean \"%s\"?)", keys->names[nearest]);
    bq_refuse(reader, bq_node_line(node), "unknown key %s in %s%s; expected %s", quoted, keys->what,
              advice, known);
}

/* The index of a key's name; that of the closing NULL for a merge key; otherwise -1. */
static int find_key(bq_reader *reader, bq_node *node, const bq_keys *keys)
{
    const char *key = bq_node_text(node);
    if (!key) {
        bq_refuse_value(reader, node, "a key", "a name");
        return -1;
    }
    int count = 0, index = -1;
    for (; keys->names[count]; count++)
        if (strcmp(key, keys->names[count]) == 0 ||
            (index < 0 && bq_same_word(key, keys->names[count])))
            index = count;
    if (index >= 0 || strcmp(key, "<<") == 0)
        return index >= 0 ? index : count;
    if (!keys->ignored || !keys->ignored(key))
        refuse_key(reader, node, key, keys);
    return -1;
}

static void refuse_duplicate(bq_reader *reader, bq_node *key, size_t first_line)
{
    char quoted[BQ_PHRASE_BYTES];
    bq_quote_word(bq_node_text(key), quoted);
    bq_refuse(reader, bq_node_line(key),
              "duplicate key %s, first given on line %zu; expected it once", quoted, first_line);
}

static void refuse_duplicates_in(bq_reader *reader, bq_node *mapping)
{
    json_t *lines = json_object();
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        bq_node *key = visit(reader, pair->key);
        const char *text = bq_node_text(key);
        if (!text || !bq_expand(reader, bq_node_line(key), 0))
            continue;
        const json_t *first = json_object_get(lines, text);
        if (first)
            refuse_duplicate(reader, key, (size_t)json_integer_value(first));
        json_object_set_new_nocheck(lines, text, json_integer((json_int_t)bq_node_line(key)));
    }
    json_decref(lines);
}

void bq_refuse_duplicates(bq_reader *reader)
{
    for (bq_node *node = reader->document.nodes.start;
         node < reader->document.nodes.top && reader->status == BQ_OK; node++)
        if (node->type == YAML_MAPPING_NODE)
            refuse_duplicates_in(reader, node);
}

/* Takes a mapping's own keys where no value is set yet. Returns what it merges, if anything. */
static bq_node *read_pairs(bq_reader *reader, bq_node *node, const bq_keys *keys, bq_node **values)
{
    size_t count = 0;
    while (keys->names[count])
        count++;
    size_t *first_lines = BQ_NEW(size_t, count + 1);
    bq_node *merged = NULL;
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        bq_node *key = visit(reader, pair->key);
        bq_node *value = visit(reader, pair->value);
        if (!bq_expand(reader, bq_node_line(key), 1))
            break;
        int index = find_key(reader, key, keys);
        if (index < 0)
            continue;
        if (first_lines[index])
            refuse_duplicate(reader, key, first_lines[index]);
        first_lines[index] = bq_node_line(key);
        if (!keys->names[index])
            merged = value;
        else if (!values[index])
            values[index] = value;
    }
    free(first_lines);
    return merged;
}

void bq_read_mapping(bq_reader *reader, bq_node *node, const bq_keys *keys, bq_node **values)
{
    /* Depth first, since a mapping's own keys beat merged ones, and earlier merges later ones. */
    struct {
        bq_node *merged;
        size_t next;
    } stack[BQ_CONFIG_MAX_DEPTH];
    size_t depth = 0;
    while (node && reader->status == BQ_OK) {
        if (node->type != YAML_MAPPING_NODE) {
            char known[BQ_PHRASE_BYTES], expected[BQ_PHRASE_BYTES + 32];
            bq_list_words(keys->names, known);
            snprintf(expected, sizeof expected, "a mapping of keys: %s", known);
            bq_refuse_value(reader, node, keys->what, expected);
            return;
        }
        if (depth == BQ_COUNT(stack)) {
            bq_refuse(reader, bq_node_line(node), "over the limit of %d levels of merge keys",
                      BQ_CONFIG_MAX_DEPTH);
            return;
        }
        stack[depth].merged = read_pairs(reader, node, keys, values);
        stack[depth++].next = 0;
        for (node = NULL; !node && depth > 0; depth -= !node)
            node = bq_read_item(reader, stack[depth - 1].merged, "<<", stack[depth - 1].next++);
    }
}
