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
enum { MOST_NAMES = 6 };

#define FOR_EACH_DEPLOYMENT(overview)                                                              \
    for (const bq_deployment *each = (overview)->items;                                            \
         each < (overview)->items + (overview)->count; each++)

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

/* NaN if it leaves out more of the model than another does. */
static double time_of(const bq_overview *overview, const bq_deployment *deployment, int64_t tokens)
{
    FOR_EACH_DEPLOYMENT (overview)
        if (bq_total_at(each, tokens, "left_out") < bq_total_at(deployment, tokens, "left_out"))
            return NAN;
    return bq_total_at(deployment, tokens, "total_us");
}

static const bq_deployment *fastest_at(const bq_overview *overview, int64_t tokens)
{
    const bq_deployment *best = NULL;
    FOR_EACH_DEPLOYMENT (overview)
        if (time_of(overview, each, tokens) < (best ? time_of(overview, best, tokens) : INFINITY))
            best = each;
    return best;
}

/* Half of a spread lies on either side of the median. */
static bool keeps_up(const bq_overview *overview, const bq_deployment *ours,
                     const bq_deployment *theirs, int64_t tokens)
{
    double noise =
        hypot(bq_total_at(ours, tokens, "spread"), bq_total_at(theirs, tokens, "spread"));
    return time_of(overview, ours, tokens) <=
           time_of(overview, theirs, tokens) * (1 + fmax(TIE, noise / 2));
}

bool bq_is_fastest(const bq_overview *overview, const bq_deployment *deployment, int64_t tokens)
{
    const bq_deployment *best = fastest_at(overview, tokens);
    return best && keeps_up(overview, deployment, best, tokens);
}

/* Quantized activations have an error that is not measured, so they better only their own form. */
static bool betters(const bq_overview *overview, const bq_deployment *ours,
                    const bq_deployment *theirs)
{
    bool better = bq_column_real(ours->row, "weight_error") * (1 + TIE) <
                      bq_column_real(theirs->row, "weight_error") &&
                  bq_column_real(ours->row, "weight_bytes") <=
                      bq_column_real(theirs->row, "weight_bytes") * (1 + TIE);
    bool alike =
        strcmp(bq_column_text(ours->row, "form"), bq_column_text(theirs->row, "form")) == 0;
    for (size_t i = 0; i < overview->token_count; i++)
        better = better && keeps_up(overview, ours, theirs, overview->tokens[i]) &&
                 (alike || bq_total_at(ours, overview->tokens[i], "quantized") == 0);
    return better;
}

const bq_deployment *bq_better_than(const bq_overview *overview, const bq_deployment *deployment)
{
    FOR_EACH_DEPLOYMENT (overview)
        if (betters(overview, each, deployment))
            return each;
    return NULL;
}

static bool fits(const bq_deployment *deployment)
{
    return json_array_size(deployment->modules) > 0;
}

/* A format that leaves modules unquantized must do more than tie, to be named first. */
static const bq_deployment *first_among_fastest(const bq_overview *overview, int64_t tokens)
{
    const bq_deployment *best = NULL;
    FOR_EACH_DEPLOYMENT (overview)
        if (bq_is_fastest(overview, each, tokens) && !bq_fits_in_part(overview, each) &&
            (!best || time_of(overview, each, tokens) < time_of(overview, best, tokens)))
            best = each;
    return best ? best : fastest_at(overview, tokens);
}

static void add_fastest(bq_findings *found, const bq_overview *overview, int64_t tokens)
{
    const bq_deployment *best = first_among_fastest(overview, tokens);
    json_t *level = json_object(), *absent = json_object();
    size_t rivals = 0;
    FOR_EACH_DEPLOYMENT (overview) {
        if (each != best && bq_is_fastest(overview, each, tokens))
            add_name(level, each->label);
        if (fits(each) && isnan(time_of(overview, each, tokens)))
            add_name(absent, each->label);
        rivals += each != best && !isnan(time_of(overview, each, tokens));
    }
    char *ties = join(level), *untimed = join(absent), time[BQ_FIGURE_BYTES];
    if (rivals) {
        double gain = bq_total_at(best, tokens, "over_baseline");
        char *detail = bq_text("%s%s", bq_is_estimated(best, tokens) ? "~" : "",
                               bq_time_text(time_of(overview, best, tokens), time));
        if (!best->baseline && gain > 0)
            bq_text_add(&detail, ", %s%.2fx %s's speed",
                        bq_is_estimated(best, tokens) || bq_is_estimated(overview->items, tokens)
                            ? "~"
                            : "",
                        gain, bq_baseline_name(overview));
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

/* NaN unless it competes. What a format leaves unquantized has no error, so that would flatter it.
 */
static double entry_of(const bq_overview *overview, const bq_deployment *deployment,
                       const char *column)
{
    bool flattered = strcmp(column, "weight_error") == 0 && bq_fits_in_part(overview, deployment);
    return deployment->baseline || flattered ? NAN : bq_column_real(deployment->row, column);
}

static double least_of(const bq_overview *overview, const char *column)
{
    double least = NAN;
    FOR_EACH_DEPLOYMENT (overview)
        least = fmin(least, entry_of(overview, each, column));
    return least;
}

bool bq_is_least(const bq_overview *overview, const bq_deployment *deployment, const char *column)
{
    return overview->count > 2 &&
           entry_of(overview, deployment, column) <= least_of(overview, column) * 1.001;
}

/* The formats whose `column` is least, or NULL if none has one. Forms share these columns. */
static char *least_by(const bq_overview *overview, const char *column, double *least)
{
    *least = least_of(overview, column);
    if (isnan(*least))
        return NULL;
    json_t *names = json_object();
    FOR_EACH_DEPLOYMENT (overview)
        if (bq_is_least(overview, each, column))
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

static bool has_module(const bq_deployment *deployment, const char *kind, const char *module)
{
    for (size_t i = 0; i < json_array_size(deployment->modules); i++) {
        const json_t *row = json_array_get(deployment->modules, i);
        if (strcmp(bq_column_text(row, "kind"), kind) == 0 &&
            strcmp(bq_column_text(row, "module"), module) == 0)
            return true;
    }
    return false;
}

/* Its modules of one kind: those that are so in every format, or else the others. For free(). */
static char *modules_of(const bq_overview *overview, const bq_deployment *deployment,
                        const char *kind, bool in_all)
{
    json_t *names = json_object();
    size_t count = json_array_size(deployment->modules) / json_array_size(deployment->totals);
    for (size_t i = 0; i < count; i++) {
        const json_t *row = json_array_get(deployment->modules, i);
        const char *module = bq_column_text(row, "module");
        if (strcmp(bq_column_text(row, "kind"), kind) != 0)
            continue;
        bool all = true;
        FOR_EACH_DEPLOYMENT (overview)
            all = all && (each->baseline || !fits(each) || has_module(each, kind, module));
        if (all == in_all)
            add_name(names, module);
    }
    return join(names);
}

bool bq_fits_in_part(const bq_overview *overview, const bq_deployment *deployment)
{
    char *counted = modules_of(overview, deployment, "unquantized", false);
    char *absent = modules_of(overview, deployment, "left out", false);
    bool any = (*counted || *absent) && !deployment->baseline;
    free(counted);
    free(absent);
    return any;
}

static void note_modules(bq_findings *found, const bq_overview *overview, const char *kind,
                         const char *what)
{
    for (int in_all = 1; in_all >= 0; in_all--) {
        FOR_EACH_DEPLOYMENT (overview) {
            char *modules = modules_of(overview, each, kind, in_all);
            if (*modules && !each->baseline)
                add_note(found,
                         bq_text("%s%s%s: %s.", what, in_all ? "" : ", in ",
                                 in_all ? "" : bq_column_text(each->row, "format"), modules));
            free(modules);
        }
    }
}

/* The greatest value of a column among the totals of the baseline, or of the others. */
static double most_of(const bq_overview *overview, bool baseline, const char *column)
{
    double most = NAN;
    FOR_EACH_DEPLOYMENT (overview)
        for (size_t i = 0; each->baseline == baseline && i < overview->token_count; i++)
            most = fmax(most, bq_total_at(each, overview->tokens[i], column));
    return most;
}

static bool lacks_full_timings(const bq_overview *overview)
{
    FOR_EACH_DEPLOYMENT (overview) {
        for (size_t i = 0; i < json_array_size(each->modules); i++) {
            const json_t *row = json_array_get(each->modules, i);
            if (bq_column_integer(row, "estimated") &&
                strcmp(bq_column_text(row, "kind"), "tuned") == 0)
                return true;
        }
    }
    return false;
}

static void note_times(bq_findings *found, const bq_overview *overview)
{
    add_note(found,
             bq_text("Times are sums of matmuls, each timed alone, with the head run for "
                     "every token. Attention, communication and unfolded norms come on top."));
    if (strcmp(bq_baseline_name(overview), "F32") == 0 &&
        strcmp(bq_column_text(overview->items->row, "format"), "f32") != 0)
        add_note(found, bq_text("This device's library has no 16-bit GEMM, so unquantized modules "
                                "are timed in F32, which reads twice the bytes."));
    note_modules(found, overview, "unquantized", "Left unquantized, and counted so");
    note_modules(found, overview, "no kernel",
                 "Not run by libbq here, and counted at the unquantized time (~)");
    note_modules(found, overview, "left out",
                 "LEFT OUT of the times, for want of an unquantized GEMM or of top_k");
    if (most_of(overview, true, "estimated") > 0)
        add_note(found, bq_text("~ marks an estimate: unquantized experts, and matrices too large "
                                "to time whole, are scaled from dense products."));
    if (lacks_full_timings(overview))
        add_note(found, bq_text("~ marks an estimate: some plans have not yet been timed in full. "
                                "Run it again to go on."));
    if (most_of(overview, false, "untimed") > 0 || most_of(overview, true, "untimed") > 0)
        add_note(found,
                 bq_text("Some totals are blank, since a matmul has no current time there. Run it "
                         "again, with a larger budget, or merge the other shards."));
    double spread = fmax(most_of(overview, false, "spread"), most_of(overview, true, "spread"));
    if (spread > BQ_NOISY_SPREAD)
        add_note(found, bq_text("The device was noisy: timings spread by up to %.0f%%, so small "
                                "differences mean little.",
                                100 * spread));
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
        bq_text("Weight error is the relative L2 error of what bqtune convert would write");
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
    FOR_EACH_DEPLOYMENT (overview) {
        const char *note = bq_column_text(each->row, "note");
        choices += !each->baseline && fits(each);
        if (*note && fits(each))
            add_note(&found, bq_text("%s", note));
        else if (*note)
            add_note(&found, bq_text("%s does not fit: %s.", each->label, note));
    }
    FOR_EACH_DEPLOYMENT (overview) {
        const bq_deployment *better = bq_better_than(overview, each);
        if (better)
            bq_text_add(&found.bettered,
                        "%s is about as fast and as small as %s, with less weight error.\n",
                        better->label, each->label);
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
    free(findings->bettered);
    free(findings->facts);
    free((void *)findings->notes);
}
