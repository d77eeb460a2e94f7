#include "tuner/deploy/overview.h"

#include <math.h>
#include <stdlib.h>

#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/store/store.h"

/* The first few make an overview, and all of them a deployment. */
static const char *const keys[] = { "device_id", "timing", "model", "tensor_parallel",
                                    "setting",   "format", "form" };
enum { OVERVIEW_KEYS = 5 };

static bool agree(const json_t *a, const json_t *b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!json_equal(json_object_get(a, keys[i]), json_object_get(b, keys[i])))
            return false;
    return true;
}

static char *title_of(const json_t *row)
{
    char *title = bq_text("%s", bq_column_text(row, "model"));
    const char *setting = bq_column_text(row, "setting");
    if (bq_column_integer(row, "tensor_parallel") > 1)
        bq_text_add(&title, ", one rank of %lld", bq_column_integer(row, "tensor_parallel"));
    if (strcmp(setting, "bf16") != 0)
        bq_text_add(&title, ", %s", setting + (strncmp(setting, "bf16 ", 5) ? 0 : 5));
    return title;
}

static void add_deployment(bq_overview *overview, const json_t *row)
{
    const char *form = bq_column_text(row, "form");
    bq_deployment added = {
        bq_text("%s%s%s", bq_column_text(row, "format"), *form ? " " : "", form), row,
        bq_obtained(json_array()), bq_obtained(json_array()), strcmp(form, "unquantized") == 0
    };
    BQ_APPEND(overview->items, overview->count, added);
}

static void add_count(bq_overview *overview, int64_t tokens)
{
    size_t at = 0;
    while (at < overview->token_count && overview->tokens[at] < tokens)
        at++;
    if (at < overview->token_count && overview->tokens[at] == tokens)
        return;
    BQ_APPEND(overview->tokens, overview->token_count, tokens);
    memmove(overview->tokens + at + 1, overview->tokens + at,
            (overview->token_count - 1 - at) * sizeof tokens);
    overview->tokens[at] = tokens;
}

static void put_baseline_first(bq_overview *overview)
{
    for (size_t i = 1; i < overview->count; i++) {
        bq_deployment found = overview->items[i];
        if (found.baseline) {
            memmove(overview->items + 1, overview->items, i * sizeof found);
            overview->items[0] = found;
        }
    }
}

/* Both views keep a deployment's rows together, and in one order. */
static void group(const json_t *totals, const json_t *modules, bq_overviews *all)
{
    for (size_t i = 0, next_module = 0; i < json_array_size(totals); i++) {
        json_t *row = json_array_get(totals, i), *module;
        const json_t *before = i ? json_array_get(totals, i - 1) : NULL;
        if (!agree(before, row, OVERVIEW_KEYS))
            BQ_APPEND(all->items, all->count, (bq_overview){ .title = title_of(row) });
        bq_overview *overview = &all->items[all->count - 1];
        if (!agree(before, row, BQ_COUNT(keys)))
            add_deployment(overview, row);
        bq_deployment *own = &overview->items[overview->count - 1];
        bq_need_memory(json_array_append(own->totals, row) == 0);
        add_count(overview, bq_column_integer(row, "tokens"));
        for (; agree(module = json_array_get(modules, next_module), row, BQ_COUNT(keys));
             next_module++)
            bq_need_memory(json_array_append(own->modules, module) == 0);
    }
    for (size_t i = 0; i < all->count; i++)
        put_baseline_first(&all->items[i]);
}

bq_status bq_overviews_read(bq_db *db, bq_overviews *overviews)
{
    json_t *totals = NULL, *modules = NULL;
    *overviews = (bq_overviews){ 0 };
    bq_db_status status = bq_db_ask(db, BQ_DB_MODELS, NULL, &totals);
    if (status == BQ_DB_OK)
        status = bq_db_ask(db, BQ_DB_MODULES, NULL, &modules);
    if (status == BQ_DB_OK)
        group(totals, modules, overviews);
    json_decref(totals);
    json_decref(modules);
    return bq_from_db(status);
}

void bq_overviews_free(bq_overviews *overviews)
{
    for (bq_overview *overview = overviews->items; overview < overviews->items + overviews->count;
         overview++) {
        for (size_t i = 0; i < overview->count; i++) {
            free(overview->items[i].label);
            json_decref(overview->items[i].totals);
            json_decref(overview->items[i].modules);
        }
        free(overview->title);
        free(overview->items);
        free(overview->tokens);
    }
    free(overviews->items);
}

double bq_total_at(const bq_deployment *deployment, int64_t tokens, const char *column)
{
    for (size_t i = 0; i < json_array_size(deployment->totals); i++)
        if (bq_column_integer(json_array_get(deployment->totals, i), "tokens") == tokens)
            return bq_column_real(json_array_get(deployment->totals, i), column);
    return NAN;
}

bool bq_is_estimated(const bq_deployment *deployment, int64_t tokens)
{
    return bq_total_at(deployment, tokens, "estimated") > 0 &&
           bq_total_at(deployment, tokens, "total_us") > 0;
}

const char *bq_baseline_name(const bq_overview *overview)
{
    const char *type = bq_column_text(overview->items->row, "baseline");
    type = *type ? type : bq_column_text(overview->items->row, "setting");
    return strncmp(type, "f32", 3) == 0 ? "F32" : strncmp(type, "f16", 3) == 0 ? "F16" : "BF16";
}

/* To three digits, in the largest of the units, each a thousand of the last, that it reaches. */
static const char *figure_text(double value, const char *const *units, char text[BQ_FIGURE_BYTES])
{
    for (; value >= 999.5 && units[1]; units++)
        value /= 1000;
    (void)snprintf(text, BQ_FIGURE_BYTES, "%.*f %s", (value < 99.95) + (value < 9.995), value,
                   *units);
    return isfinite(value) ? text : strcpy(text, "-");
}

const char *bq_time_text(double us, char text[BQ_FIGURE_BYTES])
{
    return figure_text(us, (const char *const[]){ "us", "ms", "s", NULL }, text);
}

const char *bq_bytes_text(double bytes, char text[BQ_FIGURE_BYTES])
{
    return figure_text(bytes / 1000, (const char *const[]){ "kB", "MB", "GB", "TB", NULL }, text);
}
