/* A table as the JSON that BQ_TABLE loads. A range takes one line, so that tables diff well. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "bq_plans.h"
#include "tuner/export/export.h"

const char *bq_range_form(const bq_table_entry *entry, const bq_table_range *range)
{
    bq_problem problem = { .size = sizeof problem };
    const bq_family *family = bq_family_find(range->family);
    if (!family || bq_problem_from_json(entry->problem, &problem) != BQ_OK ||
        !problem.quantize_auto)
        return NULL;
    return bq_family_is_native(family) ? "quantized" : "weight-only";
}

/* Takes over `object`. With `open`, its closing brace is left off so that members can follow. */
static bool put_object(FILE *out, const char *before, json_t *object, bool open)
{
    char *text = json_dumps(object, JSON_PRESERVE_ORDER | JSON_ENCODE_ANY | BQ_TABLE_DIGITS);
    json_decref(object);
    if (!text)
        return false;
    fprintf(out, "%s%.*s", before, (int)strlen(text) - open, text);
    free(text);
    return true;
}

static json_t *range_object(const bq_table_entry *entry, const bq_table_range *range)
{
    json_t *end =
        range->max_tokens == BQ_ANY_TOKENS ? json_null() : json_integer(range->max_tokens);
    return json_pack("{s:o, s:s*, s:s, s:o}", "max_tokens", end, "form",
                     bq_range_form(entry, range), "family", range->family, "params",
                     json_loads(range->params, 0, NULL));
}

static bool put_entry(FILE *out, const char *before, const bq_table_entry *entry)
{
    json_t *heading =
        json_pack("{s:o, s:s, s:I, s:I}", "problem", json_loads(entry->problem, 0, NULL), "layout",
                  entry->layout, "min_tuned", (json_int_t)entry->min_tuned, "max_tuned",
                  (json_int_t)entry->max_tuned);
    bool whole = put_object(out, before, heading, true);
    fputs(", \"ranges\": [", out);
    for (size_t i = 0; whole && i < entry->range_count; i++)
        whole = put_object(out, i ? ",\n    " : "\n    ", range_object(entry, &entry->ranges[i]),
                           false);
    fputs("]}", out);
    return whole;
}

static bool put_failure(FILE *out, const char *before, const bq_table_entry *entry)
{
    json_t *failure =
        json_pack("{s:o, s:s, s:s, s:o}", "problem", json_loads(entry->problem, 0, NULL), "layout",
                  entry->layout, "family", entry->ranges->family, "params",
                  json_loads(entry->ranges->params, 0, NULL));
    return put_object(out, before, failure, false);
}

static bq_status put_list(FILE *out, const bq_table *table, bool failures)
{
    const char *before = "\n  ";
    fprintf(out, ", \"%s\": [", failures ? "failures" : "entries");
    for (size_t i = 0; i < table->entry_count; i++) {
        const bq_table_entry *entry = &table->entries[i];
        if (failures ? entry->max_tuned != BQ_FAILED : entry->max_tuned < 0)
            continue;
        if (!(failures ? put_failure : put_entry)(out, before, entry))
            return bq_fail(BQ_ERR_INPUT, "the entry for %s cannot be written as JSON",
                           entry->problem);
        before = ",\n  ";
    }
    fputs("\n]", out);
    return BQ_OK;
}

static bq_status put_fit(FILE *out, const bq_table_entry *entry)
{
    fputs(", \"fit\": {", out);
    for (size_t i = 0; i < entry->range_count; i++)
        if (!put_object(out, i ? ",\n  " : "\n  ", json_string(entry->ranges[i].family), false) ||
            !put_object(out, ": ", json_loads(entry->ranges[i].params, 0, NULL), false))
            return bq_fail(BQ_ERR_INPUT, "the fit cannot be written as JSON");
    fputs("\n}", out);
    return BQ_OK;
}

bq_status bq_table_write_json(const bq_table *table, FILE *out)
{
    json_t *heading = json_pack("{s:i, s:s, s:s, s:s, s:i, s:s}", "bq_table", table->version,
                                "name", table->name, "backend", table->backend, "device",
                                table->device, "units", table->units, "timing", table->timing);
    if (!put_object(out, "", heading, true))
        return bq_fail(BQ_ERR_INPUT, "JSON needs the table's name and device in UTF-8");
    BQ_TRY(put_list(out, table, false));
    if (table->version > 1)
        BQ_TRY(put_list(out, table, true));
    if (table->entries[table->entry_count - 1].max_tuned == BQ_FITTED)
        BQ_TRY(put_fit(out, &table->entries[table->entry_count - 1]));
    fputs("}\n", out);
    return BQ_OK;
}
