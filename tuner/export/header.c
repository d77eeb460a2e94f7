/*
 * A table as a header that is both C and C++, so initialisers go by position. Text from a config or
 * a device appears only in string literals and, reduced to letters and digits, in identifiers.
 */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/text.h"
#include "tuner/export/export.h"

/* `?` could start a trigraph, and `=` pass for a definition when CMake looks for a table's name. */
static void put_string(FILE *out, const char *before, const char *text)
{
    fprintf(out, "%s\"", before);
    for (const unsigned char *next = (const unsigned char *)text; *next; next++)
        if (*next == '"' || *next == '\\')
            fprintf(out, "\\%c", *next);
        else if (*next < ' ' || *next > '~' || *next == '?' || *next == '=')
            fprintf(out, "\\%03o", *next);
        else
            fputc(*next, out);
    fputc('"', out);
}

/* bq_table_entry and bq_table_range are types, so those two names gain an underscore. */
static char *identifier(const char *name)
{
    bool taken = strcmp(name, "entry") == 0 || strcmp(name, "range") == 0;
    char *word = bq_text("%s%s", name, taken ? "_" : "");
    for (char *next = word; *next; next++)
        if (!isalnum((unsigned char)*next))
            *next = '_';
    return word;
}

static void put_ranges(FILE *out, const bq_table_entry *entry, size_t index, const char *word)
{
    fprintf(out, "static const bq_table_range bq_ranges_%zu_%s[] = {\n", index, word);
    for (size_t i = 0; i < entry->range_count; i++) {
        const bq_table_range *range = &entry->ranges[i];
        if (range->max_tokens == BQ_ANY_TOKENS)
            fputs("    { BQ_ANY_TOKENS", out);
        else
            fprintf(out, "    { %" PRId64, range->max_tokens);
        put_string(out, ", ", range->family);
        put_string(out, ", ", range->params);
        const char *form = bq_range_form(entry, range);
        if (form)
            fprintf(out, " }, /* %s */\n", form);
        else
            fputs(" },\n", out);
    }
    fputs("};\n\n", out);
}

static void put_entries(FILE *out, const bq_table *table, const char *word)
{
    fputs("/* Problem, layout, the least and most tokens tuned, and the ranges. */\n", out);
    fprintf(out, "static const bq_table_entry bq_entries_%s[] = {\n", word);
    for (size_t i = 0; i < table->entry_count; i++) {
        const bq_table_entry *entry = &table->entries[i];
        put_string(out, "    { ", entry->problem);
        put_string(out, ",\n      ", entry->layout);
        if (entry->max_tuned == BQ_FAILED)
            fputs(", BQ_FAILED, BQ_FAILED", out);
        else if (entry->max_tuned == BQ_FITTED)
            fputs(", BQ_FITTED, BQ_FITTED", out);
        else
            fprintf(out, ", %" PRId64 ", %" PRId64, entry->min_tuned, entry->max_tuned);
        fprintf(out, ", %zu, bq_ranges_%zu_%s },\n", entry->range_count, i, word);
    }
    fputs("};\n\n", out);
}

bq_status bq_table_write_header(const bq_table *table, FILE *out)
{
    char *word = identifier(table->name);
    fprintf(out,
            "/*\n"
            " * A dispatch table, written by bqtune. To use it:\n"
            " *\n"
            " *     bq_context_add_table(context, &bq_table_%s);\n"
            " *\n"
            " * Each range gives the most tokens that it serves, a family and its parameters.\n"
            " */\n"
            "#ifndef BQ_EXPORTED_%s\n#define BQ_EXPORTED_%s\n\n#include <bq_table.h>\n\n",
            word, word, word);
    for (size_t i = 0; i < table->entry_count; i++)
        put_ranges(out, &table->entries[i], i, word);
    put_entries(out, table, word);

    fprintf(out, "__attribute__((unused)) static const bq_table bq_table_%s = {\n    %d", word,
            table->version);
    put_string(out, ", ", table->name);
    put_string(out, ", ", table->backend);
    put_string(out, ", ", table->device);
    fprintf(out, ", %d", table->units);
    put_string(out, ", ", table->timing);
    fprintf(out, ",\n    %zu, bq_entries_%s,\n};\n\n#endif\n", table->entry_count, word);
    free(word);
    return BQ_OK;
}
