/* An axis matters by what its worst value costs, when the other axes make up for it as they can. */
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/report/parts.h"

enum { MOST_WINNERS = 4 };

typedef struct bq_axis_effect {
    char *family, *axis;
    bq_mean cost;
    json_t *wins; /* by value */
} effect;

static effect *effect_for(bq_axis_effects *effects, const char *family, const char *axis)
{
    for (size_t i = effects->count; i-- > 0;)
        if (strcmp(effects->items[i].axis, axis) == 0 &&
            strcmp(effects->items[i].family, family) == 0)
            return &effects->items[i];
    effect added = { bq_text("%s", family), bq_text("%s", axis), .wins = json_object() };
    BQ_APPEND(effects->items, effects->count, added);
    return &effects->items[effects->count - 1];
}

void bq_axis_effects_add(bq_axis_effects *effects, const json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *value = bq_column_text(row, "value");
        effect *found =
            effect_for(effects, bq_column_text(row, "family"), bq_column_text(row, "axis"));
        bq_mean_add(&found->cost, bq_column_real(row, "ratio"));
        json_object_set_new(found->wins, value,
                            json_integer(bq_column_integer(found->wins, value) + 1));
    }
}

static double cost_of(const effect *of)
{
    return fmax(bq_mean_value(of->cost), 1);
}

static int costlier_first(const void *first, const void *second)
{
    const effect *a = first, *b = second;
    int order = (cost_of(a) < cost_of(b)) - (cost_of(a) > cost_of(b));
    order = order ? order : strcmp(a->family, b->family);
    return order ? order : strcmp(a->axis, b->axis);
}

/* The values that won most often. It uses them up. */
static void write_winners(FILE *out, json_t *wins)
{
    for (int i = 0; i < MOST_WINNERS && json_object_size(wins); i++) {
        const char *best = "";
        for (void *at = json_object_iter(wins); at; at = json_object_iter_next(wins, at))
            if (json_integer_value(json_object_iter_value(at)) > bq_column_integer(wins, best))
                best = json_object_iter_key(at);
        bq_html(out, "%s%s&nbsp;<small>(%lld)</small>", i ? ", " : "", best,
                bq_column_integer(wins, best));
        json_object_del(wins, best);
    }
    bq_html(out, "%s", json_object_size(wins) ? ", …" : "");
}

void bq_axis_effects_write(bq_axis_effects *effects, size_t most, FILE *out)
{
    if (effects->count == 0) {
        bq_html(out, "<p class='note'>No axis has current timings at several values.</p>\n");
        return;
    }
    qsort(effects->items, effects->count, sizeof *effects->items, costlier_first);
    double widest = fmax(log(cost_of(effects->items)), 0.1);
    bq_html(out, "<div class='wide'><table class='axes'><tr><th>axis<th>family"
                 "<th>cost of its worst value<th>best values (counts won)");
    for (const effect *next = effects->items;
         next < effects->items + effects->count && next < effects->items + most; next++) {
        bq_html(
            out,
            "<tr><td>%s<td>%s<td>%.2f×<span class='bar'><i style='width:%.0f%%'></i></span><td>",
            next->axis, next->family, cost_of(next), 100 * log(cost_of(next)) / widest);
        write_winners(out, next->wins);
    }
    bq_html(out, "</table></div>\n");
}

void bq_axis_effects_free(bq_axis_effects *effects)
{
    for (size_t i = 0; i < effects->count; i++) {
        free(effects->items[i].family);
        free(effects->items[i].axis);
        json_decref(effects->items[i].wins);
    }
    free(effects->items);
    *effects = (bq_axis_effects){ 0 };
}
