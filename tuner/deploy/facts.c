/*
 * What can be said of an overview. Facts name the best by each measure, and recommend nothing: how
 * much error is too much, only the model's own answers can tell. Notes say what the totals count,
 * and which parts of them are estimates or missing.
 */
#include <math.h>
#include <stdlib.h>

#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/deploy/overview.h"

/* Formats are timed minutes apart, so totals this close tie, as do those within their own noise. */
#define TIE 0.03
#define NOISY_SPREAD 0.1
enum { MOST_NAMES = 6 };

#define FOR_EACH_DEPLOYMENT(deployment, overview)                                                    \
    for (const bq_deployment *deployment = (overview)->items;                                        \
         deployment < (overview)->items + (overview)->count; deployment++)

/* A set of names, as the keys of an object. */
static void add_name(json_t *names, const char *name)
{
    bq_need_memory(json_object_set_new(names, name, json_true()) == 0);
}

/* "a, b and c", for free(). Releases the set. */
static char *join(json_t *names)
{
    char *text = bq_text("%s", "");
    size_t count = json_object_size(names), i = 0;
    for (void *at = json_object_iter(names); at && i < MOST_NAMES;
         at = json_object_iter_next(names, at), i++)
        bq_text_add(&text, "%s%s",
                    !i              ? ""
                    : i + 1 < count ? ", "
                                    : " and ",
                    json_object_iter_key(at));
    if (count > MOST_NAMES)
        bq_text_add(&text, " and %zu more", count - MOST_NAMES);
    json_decref(names);
    return text;
}

/* ---- Facts ---- */

/* NaN unless it covers the whole model. */
static double time_of(const bq_deployment *deployment, int64_t tokens)
{
    return bq_total_at(deployment, tokens, "left_out") > 0
               ? NAN
               : bq_total_at(deployment, tokens, "total_us");
}

/* Half of a spread lies on either side of the median. */
static bool keeps_up(const bq_deployment *ours, const bq_deployment *theirs, int64_t tokens)
{
    double noise =
        hypot(bq_total_at(ours, tokens, "spread"), bq_total_at(theirs, tokens, "spread"));
    return time_of(ours, tokens) <= time_of(theirs, tokens) * (1 + fmax(TIE, noise / 2));
}

static const bq_deployment *fastest_at(const bq_overview *overview, int64_t tokens)
{
    const bq_deployment *best = NULL;
    FOR_EACH_DEPLOYMENT (each, overview)
        if (time_of(each, tokens) < (best ? time_of(best, tokens) : INFINITY))
            best = each;
    return best;
}

bool bq_is_fastest(const bq_overview *overview, const bq_deployment *deployment, int64_t tokens)
{
    const bq_deployment *best = fastest_at(overview, tokens);
    return best && keeps_up(deployment, best, tokens);
}

static bool fits(const bq_deployment *deployment)
{
    return json_array_size(deployment->modules) > 0;
}

static void add_fastest(bq_findings *found, const bq_overview *overview, int64_t tokens)
{
    const bq_deployment *best = fastest_at(overview, tokens);
    json_t *level = json_object(), *absent = json_object();
    size_t rivals = 0;
    FOR_EACH_DEPLOYMENT (each, overview) {
        if (each != best && bq_is_fastest(overview, each, tokens))
            add_name(level, each->label);
        if (fits(each) && isnan(time_of(each, tokens)))
            add_name(absent, each->label);
        rivals += each != best && !isnan(time_of(each, tokens));
    }
    char *ties = join(level), *untimed = join(absent), time[BQ_FIGURE_BYTES];
    if (rivals) {
        double gain = bq_total_at(best, tokens, "over_baseline");
        char *detail = bq_text("%s", bq_time_text(time_of(best, tokens), time));
        if (!best->baseline && gain > 0)
            bq_text_add(&detail, ", %.2fx %s's speed", gain, bq_baseline_name(overview));
        if (*ties)
            bq_text_add(&detail, "; level with %s", ties);
        if (*untimed)
            bq_text_add(&detail, "; no total for %s", untimed);
        bq_fact fact = { bq_text("Fastest at %lld token%s", (long long)tokens,
                                 bq_plural((size_t)tokens)),
                         bq_text("%s", best->label), detail };
        BQ_APPEND(found->facts, found->fact_count, fact);
    }
    free(ties);
    free(untimed);
}

/* The formats whose `column` is least, or NULL if none has one. Forms share these columns. */
static char *least_by(const bq_overview *overview, const char *column, double *least)
{
    *least = INFINITY;
    FOR_EACH_DEPLOYMENT (each, overview)
        *least = each->baseline ? *least : fmin(*least, bq_column_real(each->row, column));
    if (isinf(*least))
        return NULL;
    json_t *names = json_object();
    FOR_EACH_DEPLOYMENT (each, overview)
        if (!each->baseline && bq_column_real(each->row, column) <= *least * 1.001)
            add_name(names, bq_column_text(each->row, "format"));
    return join(names);
}

static void add_facts(bq_findings *found, const bq_overview *overview)
{
    size_t last = overview->token_count - 1;
    while (last && !fastest_at(overview, overview->tokens[last]))
        last--;
    add_fastest(found, overview, overview->tokens[0]);
    if (last)
        add_fastest(found, overview, overview->tokens[last]);

    char bytes[BQ_FIGURE_BYTES];
    double least = 0, whole = bq_column_real(overview->items->row, "weight_bytes");
    char *names = least_by(overview, "weight_bytes", &least);
    if (names)
        BQ_APPEND(found->facts, found->fact_count,
                  ((bq_fact){ bq_text("Smallest"), names,
                              bq_text("%s, %.0f%% of its unquantized size",
                                      bq_bytes_text(least, bytes), 100 * least / whole) }));
    if ((names = least_by(overview, "weight_error", &least)))
        BQ_APPEND(found->facts, found->fact_count,
                  ((bq_fact){ bq_text("Least weight error"), names,
                              least > 0 ? bq_text("%.1f%%", 100 * least)
                                        : bq_text("none added to the checkpoint") }));
}

/* ---- Notes ---- */

static void add_note(bq_findings *found, char *note)
{
    for (size_t i = 0; i < found->note_count; i++) {
        if (strcmp(found->notes[i], note) == 0) {
            free(note);
            return;
        }
    }
    BQ_APPEND(found->notes, found->note_count, note);
}

/* Its modules of one kind, for free(). */
static char *modules_of(const bq_deployment *deployment, const char *kind)
{
    json_t *names = json_object();
    for (size_t i = 0; i < json_array_size(deployment->modules); i++) {
        const json_t *row = json_array_get(deployment->modules, i);
        if (strcmp(bq_column_text(row, "kind"), kind) == 0)
            add_name(names, bq_column_text(row, "module"));
    }
    return join(names);
}

/* Says it once if it holds for every format. */
static void note_modules(bq_findings *found, const bq_overview *overview, const char *kind,
                         const char *what)
{
    json_t *formats = json_object(); /* that have each list of modules */
    FOR_EACH_DEPLOYMENT (each, overview) {
        if (each->baseline || !fits(each))
            continue;
        char *modules = modules_of(each, kind);
        if (!json_object_get(formats, modules))
            bq_need_memory(json_object_set_new(formats, modules, json_object()) == 0);
        add_name(json_object_get(formats, modules), bq_column_text(each->row, "format"));
        free(modules);
    }
    for (void *at = json_object_iter(formats); at; at = json_object_iter_next(formats, at)) {
        char *which = join(json_incref(json_object_iter_value(at)));
        bool all = json_object_size(formats) == 1;
        if (*json_object_iter_key(at))
            add_note(found, bq_text("%s%s%s: %s.", what, all ? "" : ", in ", all ? "" : which,
                                    json_object_iter_key(at)));
        free(which);
    }
    json_decref(formats);
}

/* The greatest value of a column among the totals of the baseline, or of the others. */
static double most_of(const bq_overview *overview, bool baseline, const char *column)
{
    double most = NAN;
    FOR_EACH_DEPLOYMENT (each, overview)
        for (size_t i = 0; each->baseline == baseline && i < overview->token_count; i++)
            most = fmax(most, bq_total_at(each, overview->tokens[i], column));
    return most;
}

static void note_times(bq_findings *found, const bq_overview *overview)
{
    add_note(found, bq_text("Times are sums of matmuls, each timed alone, with the head run for "
                            "every token. Attention, norms and communication come on top."));
    if (strcmp(bq_baseline_name(overview), "F32") == 0 &&
        strcmp(bq_column_text(overview->items->row, "format"), "f32") != 0)
        add_note(found, bq_text("This device's library has no 16-bit GEMM, so unquantized modules "
                                "are timed in F32, which reads twice the bytes."));
    note_modules(found, overview, "unquantized", "Not quantized, and counted as such");
    note_modules(found, overview, "no kernel",
                 "Not run by libbq here, and counted at the unquantized time");
    if (most_of(overview, true, "estimated") > 0)
        add_note(found, bq_text("~ on an unquantized time: experts, and matrices too large to time "
                                "whole, are scaled from dense products. Every gain over it is an "
                                "estimate too."));
    if (most_of(overview, false, "estimated") > 0)
        add_note(found,
                 bq_text("~ on a quantized time: up to %.0f matmuls are estimates, which the "
                         "`modules` view names. A longer run times the tuned ones in full.",
                         most_of(overview, false, "estimated")));
    if (most_of(overview, false, "left_out") > 0)
        add_note(found,
                 bq_text("The totals LEAVE OUT up to %.0f of %.0f matmuls, for which this "
                         "device has no unquantized GEMM, or whose top_k is unknown.",
                         most_of(overview, false, "left_out"), most_of(overview, false, "matmuls")));
    if (most_of(overview, false, "untimed") > 0 || most_of(overview, true, "untimed") > 0)
        add_note(found, bq_text("A dash: some matmuls have no current time at that count. Run it "
                                "again, with a larger budget, or merge the other shards."));
    if (most_of(overview, false, "spread") > NOISY_SPREAD)
        add_note(found, bq_text("The device was noisy: timings spread by up to %.0f%%, so small "
                                "differences mean little.",
                                100 * most_of(overview, false, "spread")));
}

static void note_weights(bq_findings *found, const bq_overview *overview)
{
    const char *stored = bq_column_text(overview->items->row, "stored_as");
    double sample = most_of(overview, false, "error_sample");
    add_note(found, bq_text("Memory is the language model's matrices, with its embedding. The KV "
                            "cache and workspaces come on top."));
    if (isnan(sample)) {
        if (!*stored || overview->count > 2)
            add_note(found,
                     bq_text("Weight error needs the model's tensors, which were not read."));
        return;
    }
    char *note =
        bq_text("Weight error is the relative L2 error of what `bqtune convert` would write");
    if (*stored)
        bq_text_add(&note, ", on top of the checkpoint's own (%s)", stored);
    if (sample < 1)
        bq_text_add(&note, ", from a sample of %.2g%% of the weights", 100 * sample);
    bq_text_add(&note, ". It is not the model's quality%s: evaluate the model that you choose.",
                most_of(overview, false, "quantized") > 0 ? ", and quantized activations add to it"
                                                        : "");
    add_note(found, note);
}

bq_findings bq_findings_of(const bq_overview *overview)
{
    bq_findings found = { 0 };
    size_t choices = 0;
    FOR_EACH_DEPLOYMENT (each, overview) {
        const char *note = bq_column_text(each->row, "note");
        choices += !each->baseline && fits(each);
        if (*note && fits(each))
            add_note(&found, bq_text("%s", note));
        else if (*note)
            add_note(&found, bq_text("%s does not fit: %s.", each->label, note));
    }
    if (choices > 1)
        add_facts(&found, overview);
    note_times(&found, overview);
    note_weights(&found, overview);
    return found;
}

void bq_findings_free(bq_findings *findings)
{
    for (size_t i = 0; i < findings->fact_count; i++) {
        free(findings->facts[i].heading);
        free(findings->facts[i].winner);
        free(findings->facts[i].detail);
    }
    for (size_t i = 0; i < findings->note_count; i++)
        free(findings->notes[i]);
    free(findings->facts);
    free((void *)findings->notes);
}
