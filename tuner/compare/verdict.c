#include "tuner/compare/verdict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/cli.h"

static double margin(const bq_change *change, double noise)
{
    return log1p(change->tolerance + 2 * noise);
}

void bq_change_add(bq_change *change, int64_t tokens, bq_timed before, bq_timed after)
{
    double log_ratio = log(after.median_us / before.median_us);
    if (!isfinite(log_ratio))
        return;
    double noise = hypot(fmax(before.spread, 0), fmax(after.spread, 0));
    double excess = log_ratio - margin(change, noise);
    if (change->counts++ == 0 || excess > change->worst_excess) {
        change->worst_excess = excess;
        change->worst_ratio = after.median_us / before.median_us;
        change->worst_tokens = tokens;
    }
    change->log_ratio_sum += log_ratio;
    change->variance_sum += noise * noise;
    change->any_slower |= excess > 0;
    change->any_faster |= -log_ratio > margin(change, noise);
}

double bq_change_ratio(const bq_change *change)
{
    return change->counts ? exp(change->log_ratio_sum / (double)change->counts) : NAN;
}

bq_compare_verdict bq_change_verdict(const bq_change *change)
{
    double mean = log(bq_change_ratio(change));
    double least = margin(change, sqrt(change->variance_sum) / fmax((double)change->counts, 1));
    if (change->any_slower || mean > least)
        return BQ_VERDICT_SLOWER;
    return change->any_faster || -mean > least ? BQ_VERDICT_FASTER : BQ_VERDICT_SAME;
}

const char *bq_verdict_name(bq_compare_verdict verdict)
{
    static const char *const names[] = { "same", "faster", "slower" };
    return names[verdict];
}

bq_status bq_tolerance_parse(const char *what, const char *text, double *tolerance)
{
    char *end = NULL;
    *tolerance = strtod(text, &end) / 100;
    bool fraction = !*end && *tolerance > 0 && *tolerance < 0.01; /* 0.05 is likely to mean 5% */
    if (end == text || (*end && strcmp(end, "%") != 0) || fraction ||
        !(*tolerance >= 0 && *tolerance <= 10))
        return bq_fail(BQ_ERR_INPUT, "%s is \"%s\"; expected a percentage from 0 to 1000, as 5%%",
                       what, text);
    return BQ_OK;
}
