/* bqtune compare. Both tables come sorted by problem and tokens, and are walked side by side. */
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/text.h"
#include "tuner/commands/commands.h"
#include "tuner/compare/results.h"

typedef struct request {
    const char *format, *tolerance;
    bq_db_selection selection;
} request;

typedef struct side {
    bq_best_rows best;
    size_t next;
} side;

typedef struct comparison {
    side before, after;
    double tolerance;
    size_t verdicts[BQ_VERDICT_SLOWER + 1], unmatched;
} comparison;

static bq_status read_side(const char *path, const request *asked, side *read)
{
    bq_status status = bq_best_rows_read(path, &asked->selection, &read->best);
    return status == BQ_ERR_MISS ? BQ_ERR_INPUT : status;
}

/* The side's next row, if there is one and it is of `problem`. NULL stands for any problem. */
static const bq_best_row *peek(const side *at, const char *problem)
{
    const bq_best_row *row = at->next < at->best.count ? &at->best.items[at->next] : NULL;
    return row && (!problem || strcmp(row->problem, problem) == 0) ? row : NULL;
}

static bq_change pair_counts(comparison *all, const char *problem)
{
    bq_change change = { .tolerance = all->tolerance };
    for (;;) {
        const bq_best_row *before = peek(&all->before, problem);
        const bq_best_row *after = peek(&all->after, problem);
        if (!before && !after)
            return change;
        if (before && after && before->tokens == after->tokens)
            bq_change_add(&change, after->tokens, before->timed, after->timed);
        all->before.next += before && (!after || before->tokens <= after->tokens);
        all->after.next += after && (!before || after->tokens <= before->tokens);
    }
}

static bq_status judge_problems(comparison *all, bq_rows *rows, bq_rows_format format)
{
    for (;;) {
        const bq_best_row *before = peek(&all->before, NULL), *after = peek(&all->after, NULL);
        if (!before && !after)
            return BQ_OK;
        int order = before && after ? strcmp(before->problem, after->problem) : before ? -1 : 1;
        const bq_best_row *problem = order < 0 ? before : after;
        bq_change change = pair_counts(all, problem->problem);
        const char *verdict = order < 0 ? "missing" : order > 0 ? "new" : "disjoint";
        if (change.counts) {
            verdict = bq_verdict_name(bq_change_verdict(&change));
            all->verdicts[bq_change_verdict(&change)]++;
        }
        all->unmatched += !change.counts;
        BQ_TRY(bq_verdicts_add(rows, format, problem, verdict, &change));
    }
}

static void warn_of_settings(const bq_best_row *before, const bq_best_row *after)
{
    if (strcmp(before->device, after->device) != 0 || strcmp(before->timing, after->timing) != 0)
        bq_cli_warn("this compares %s (%s) with %s (%s)", before->device, before->timing,
                    after->device, after->timing);
}

static bq_status conclude(const comparison *all)
{
    size_t slower = all->verdicts[BQ_VERDICT_SLOWER], faster = all->verdicts[BQ_VERDICT_FASTER];
    size_t same = all->verdicts[BQ_VERDICT_SAME];
    if (slower + faster + same == 0)
        return bq_fail(BQ_ERR_INPUT, "the databases have no problem and token count in common");
    fprintf(stderr, "%zu faster, %zu slower, %zu the same, %zu not compared.\n", faster, slower,
            same, all->unmatched);
    if (slower)
        return bq_fail(BQ_ERR_UNSUPPORTED, "%zu problem%s regressed", slower, bq_plural(slower));
    return BQ_OK;
}

static bq_status compare(comparison *all, char *const *paths, const request *asked)
{
    bq_rows_format format;
    BQ_TRY(bq_rows_format_parse(asked->format, &format));
    BQ_TRY(bq_tolerance_parse("--tolerance", asked->tolerance, &all->tolerance));
    BQ_TRY(read_side(paths[0], asked, &all->before));
    BQ_TRY(read_side(paths[1], asked, &all->after));
    warn_of_settings(all->before.best.items, all->after.best.items);
    bq_rows *rows = bq_verdicts_begin(stdout, format);
    BQ_TRY(bq_rows_end(rows, judge_problems(all, rows, format)));
    return conclude(all);
}

int bq_command_compare(int argc, char **argv)
{
    request asked = { .tolerance = "5%" };
    const bq_option options[] = {
        { "tolerance", 0, "the change that is allowed beyond the noise (default: 5%)", "PERCENT",
          .value = &asked.tolerance },
        BQ_FORMAT_OPTION(asked.format),
        { "device", 0, "among several: a back end, or words of a name", "DEVICE",
          .value = &asked.selection.device },
        { "timing", 0, "among several: a timing method, such as graph,cold", "METHOD",
          .value = &asked.selection.timing },
    };
    bq_usage usage = { .operands = "OLD.db NEW.db",
                       .least = 2,
                       .most = 2,
                       .summary = "Calls each problem faster, slower or the same within noise. "
                                  "Exits with 1 if any is slower.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    comparison all = { 0 };
    int exit_status = bq_cli_exit(compare(&all, usage.given, &asked));
    bq_best_rows_free(&all.before.best);
    bq_best_rows_free(&all.after.best);
    return exit_status;
}
