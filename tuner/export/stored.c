/* An empty table is never handed on: written out, it would replace a file that still had a use. */
#include "tuner/export/stored.h"

#include <stdlib.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"

static bq_status split_fit(bq_stored_table *stored)
{
    if (!stored->rows.fit)
        return BQ_OK;
    stored->fit = json_loads(stored->rows.fit, 0, NULL);
    if (!json_is_object(stored->fit))
        return bq_fail(BQ_ERR_INPUT, "the database's fit of the cost model is damaged; "
                                     "running its config again makes a new one");
    for (void *at = json_object_iter(stored->fit); at;
         at = json_object_iter_next(stored->fit, at)) {
        char *text = json_dumps(json_object_iter_value(at),
                                JSON_COMPACT | JSON_ENCODE_ANY | BQ_TABLE_DIGITS);
        json_object_iter_set_new(stored->fit, at, json_string(bq_obtained(text)));
        free(text);
    }
    return BQ_OK;
}

static bq_table_entry arrange_fit(json_t *fit, bq_table_range *ranges)
{
    bq_table_entry entry = { "{}", "", BQ_FITTED, BQ_FITTED, 0, ranges };
    for (void *at = json_object_iter(fit); at; at = json_object_iter_next(fit, at))
        ranges[entry.range_count++] =
            (bq_table_range){ BQ_ANY_TOKENS, json_object_iter_key(at),
                              json_string_value(json_object_iter_value(at)) };
    return entry;
}

static void arrange(bq_stored_table *stored)
{
    const bq_db_table *rows = &stored->rows;
    size_t fitted = json_object_size(stored->fit);
    size_t entry_count = rows->entry_count + rows->failure_count + (fitted > 0);
    size_t range_count = rows->failure_count + fitted;
    for (size_t i = 0; i < rows->entry_count; i++)
        range_count += rows->entries[i].range_count;
    stored->entries = BQ_NEW(bq_table_entry, entry_count);
    stored->ranges = BQ_NEW(bq_table_range, range_count);

    bq_table_range *next = stored->ranges;
    for (size_t i = 0; i < rows->entry_count; i++) {
        const bq_db_entry *entry = &rows->entries[i];
        stored->entries[i] = (bq_table_entry){ .problem = entry->problem,
                                               .layout = entry->layout,
                                               .min_tuned = entry->min_tuned,
                                               .max_tuned = entry->max_tuned,
                                               .range_count = entry->range_count,
                                               .ranges = next };
        for (size_t j = 0; j < entry->range_count; j++) {
            const bq_db_range *range = &entry->ranges[j];
            *next++ = (bq_table_range){ range->max_tokens, range->family, range->params };
        }
    }
    for (size_t i = 0; i < rows->failure_count; i++) {
        const bq_db_failure *failure = &rows->failures[i];
        stored->entries[rows->entry_count + i] = (bq_table_entry){
            failure->problem, failure->plan.layout, BQ_FAILED, BQ_FAILED, 1, next
        };
        *next++ = (bq_table_range){ BQ_ANY_TOKENS, failure->plan.family, failure->plan.params };
    }
    if (fitted)
        stored->entries[entry_count - 1] = arrange_fit(stored->fit, next);
    stored->table = (bq_table){ .version = rows->failure_count || fitted ? BQ_TABLE_VERSION : 1,
                                .name = rows->name,
                                .backend = rows->backend,
                                .device = rows->device,
                                .units = rows->units,
                                .timing = rows->timing,
                                .entry_count = entry_count,
                                .entries = stored->entries };
}

bq_status bq_stored_table_read(bq_db *db, const bq_db_selection *selection, bq_stored_table *stored)
{
    *stored = (bq_stored_table){ 0 };
    BQ_TRY(bq_from_db(bq_db_table_read(db, selection, &stored->rows)));
    const bq_db_table *rows = &stored->rows;
    if (rows->stale_count > 0)
        bq_cli_warn("the table leaves out %zu stale problem%s, tuned with another driver, compiler "
                    "or kernel; tune again, or use `bqtune export --environment NAME` with a name "
                    "from the `runs` view",
                    rows->stale_count, bq_plural(rows->stale_count));
    if (rows->entry_count + rows->failure_count == 0)
        return bq_fail(BQ_ERR_MISS, "the database has no current thresholds for %s (%s)",
                       rows->device, rows->timing);
    BQ_TRY(split_fit(stored));
    arrange(stored);
    return BQ_OK;
}

void bq_stored_table_free(bq_stored_table *stored)
{
    bq_db_table_free(&stored->rows);
    json_decref(stored->fit);
    free(stored->entries);
    free(stored->ranges);
    for (size_t i = 0; i < stored->joined_count; i++)
        free(stored->joined[i]);
    free((void *)stored->joined);
}

static bq_status add_selected(bq_db *db, const bq_db_selection *selection, bq_context *context)
{
    bq_stored_table stored;
    bq_status status = bq_stored_table_read(db, selection, &stored);
    if (status == BQ_OK)
        status = bq_context_add_table(context, &stored.table);
    bq_stored_table_free(&stored);
    return status;
}

bq_status bq_export_to_context(const char *db_path, const char *timing, bq_context *context)
{
    bq_db *db = NULL;
    BQ_TRY(bq_from_db(bq_db_open(db_path, BQ_DB_READ, &db)));
    const bq_db_device kind = bq_device_for_db(&bq_context_device(context)->caps);
    bq_status status =
        add_selected(db, &(bq_db_selection){ .kind = &kind, .timing = timing }, context);
    if (status == BQ_ERR_MISS)
        status = add_selected(db, &(bq_db_selection){ .kind = &kind }, context);
    bq_db_close(db);
    return status;
}
