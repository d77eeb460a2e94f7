#include "tuner/compare/results.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/problem/label.h"
#include "tuner/store/store.h"

static const bq_db_value *named(const bq_db_rows *rows, const bq_db_value *values, const char *name)
{
    size_t column = 0;
    while (strcmp(bq_db_rows_name(rows, column), name) != 0)
        column++;
    return &values[column];
}

static char *text_named(const bq_db_rows *rows, const bq_db_value *values, const char *name)
{
    const bq_db_value *value = named(rows, values, name);
    return bq_text("%s", value->type == BQ_DB_TEXT ? value->text : "");
}

static double real_named(const bq_db_rows *rows, const bq_db_value *values, const char *name)
{
    const bq_db_value *value = named(rows, values, name);
    return value->type == BQ_DB_REAL ? value->real : NAN;
}

static bq_status read_rows(bq_db_rows *rows, bq_best_rows *best)
{
    for (;;) {
        const bq_db_value *values = NULL;
        bq_status status = bq_from_db(bq_db_rows_next(rows, &values));
        if (!values)
            return status;
        bq_best_row row = { .device = text_named(rows, values, "device"),
                            .timing = text_named(rows, values, "timing"),
                            .problem = text_named(rows, values, "problem"),
                            .family = text_named(rows, values, "family"),
                            .layout = text_named(rows, values, "layout"),
                            .params = text_named(rows, values, "params"),
                            .tokens = named(rows, values, "tokens")->integer,
                            .timed = { real_named(rows, values, "least_us"),
                                       real_named(rows, values, "spread") } };
        BQ_APPEND(best->items, best->count, row);
    }
}

bq_status bq_best_rows_read(const char *path, const bq_db_selection *selection, bq_best_rows *best)
{
    bq_db *db = NULL;
    bq_db_rows *rows = NULL;
    bq_status status = bq_from_db(bq_db_open(path, BQ_DB_READ, &db));
    if (status == BQ_OK)
        status = bq_from_db(bq_db_query_least_times(db, selection, &rows));
    if (status == BQ_OK)
        status = read_rows(rows, best);
    bq_db_rows_free(rows);
    bq_db_close(db);
    if (status == BQ_OK && best->count == 0)
        return bq_fail(BQ_ERR_MISS, "%s holds only stale results", path);
    return status;
}

void bq_best_rows_free(bq_best_rows *best)
{
    for (size_t i = 0; i < best->count; i++) {
        bq_best_row *row = &best->items[i];
        char *texts[] = { row->device, row->timing, row->problem,
                          row->family, row->layout, row->params };
        for (size_t j = 0; j < BQ_COUNT(texts); j++)
            free(texts[j]);
    }
    free(best->items);
}

/* The first few are keys of the problem's JSON. A table has its label in their place. */
static const char *const columns[] = {
    "op",     "format",       "activation",  "n",      "k",      "verdict", "ratio",
    "counts", "worst_tokens", "worst_ratio", "device", "timing", "problem",
};
enum { PROBLEM_KEYS = 5, LABEL = PROBLEM_KEYS - 1, TABLE_COLUMNS = 6 };

bq_rows *bq_verdicts_begin(FILE *file, bq_rows_format format)
{
    const char *names[TABLE_COLUMNS];
    memcpy(names, columns + LABEL, sizeof names);
    names[0] = "problem";
    return format == BQ_ROWS_TABLE ? bq_rows_begin(file, format, names, TABLE_COLUMNS)
                                   : bq_rows_begin(file, format, columns, BQ_COUNT(columns));
}

bq_status bq_verdicts_add(bq_rows *rows, bq_rows_format format, const bq_best_row *problem,
                          const char *verdict, const bq_change *change)
{
    bq_cell cells[BQ_COUNT(columns)] = {
        [PROBLEM_KEYS] = BQ_TEXT(verdict),
        BQ_REAL(bq_change_ratio(change)),
        BQ_INTEGER(change->counts),
        change->counts ? BQ_INTEGER(change->worst_tokens) : BQ_TEXT(NULL),
        BQ_REAL(change->counts ? change->worst_ratio : NAN),
        BQ_TEXT(problem->device),
        BQ_TEXT(problem->timing),
        BQ_TEXT(problem->problem),
    };
    if (format == BQ_ROWS_TABLE) {
        char label[BQ_LABEL_BYTES];
        cells[LABEL] = BQ_TEXT(bq_stored_label(problem->problem, label));
        return bq_rows_add(rows, cells + LABEL);
    }
    json_t *fields = json_loads(problem->problem, 0, NULL);
    for (size_t i = 0; i < PROBLEM_KEYS; i++) {
        const json_t *field = json_object_get(fields, columns[i]);
        cells[i] = json_is_integer(field) ? BQ_INTEGER(json_integer_value(field))
                                          : BQ_TEXT(json_string_value(field));
    }
    bq_status status = bq_rows_add(rows, cells);
    json_decref(fields);
    return status;
}
