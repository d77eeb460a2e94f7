/* Durations, as people type and read them. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "tuner/base/cli.h"

/* 0 for a word that is no unit. */
static double unit_seconds(const char *word, size_t length)
{
    static const struct {
        const char *names[5];
        double seconds;
    } units[] = {
        { { "ms" }, 1e-3 },
        { { "s", "sec", "secs", "second", "seconds" }, 1 },
        { { "m", "min", "mins", "minute", "minutes" }, 60 },
        { { "h", "hr", "hrs", "hour", "hours" }, 3600 },
        { { "d", "day", "days" }, 86400 },
    };
    for (size_t i = 0; i < BQ_COUNT(units); i++)
        for (size_t j = 0; j < BQ_COUNT(units[i].names) && units[i].names[j]; j++)
            if (strlen(units[i].names[j]) == length &&
                strncasecmp(units[i].names[j], word, length) == 0)
                return units[i].seconds;
    return 0;
}

/* NaN unless the text is a bare number, or numbers with ever smaller units. */
static double read_duration(const char *text)
{
    double total = 0;
    double last_unit = INFINITY;
    for (text += strspn(text, " "); *text; text += strspn(text, " ")) {
        char *end = NULL;
        double number = strtod(text, &end);
        if (end == text || end != text + strspn(text, "0123456789."))
            return NAN;
        const char *word = end + strspn(end, " ");
        for (text = word; isalpha((unsigned char)*text);)
            text++;
        if (!*word && isinf(last_unit))
            return number;
        double unit = unit_seconds(word, (size_t)(text - word));
        if (unit == 0 || unit >= last_unit)
            return NAN;
        total += number * unit;
        last_unit = unit;
    }
    return total;
}

bq_status bq_duration_parse(const char *what, const char *text, double *seconds)
{
    if (!text)
        return BQ_OK;
    double total = read_duration(text);
    if (!(total > 0 && total < 1e9))
        return bq_fail(BQ_ERR_INPUT, "%s is \"%s\"; expected a duration such as 90s, 10m or 1h30m",
                       what, text);
    *seconds = total;
    return BQ_OK;
}

const char *bq_duration_text(double seconds, char text[BQ_DURATION_BYTES])
{
    int whole = (int)lround(fmin(fmax(seconds, 0), 1e9));
    if (seconds < 9.95)
        snprintf(text, BQ_DURATION_BYTES, "%.1fs", fmax(seconds, 0));
    else if (whole < 60)
        snprintf(text, BQ_DURATION_BYTES, "%ds", whole);
    else if (whole < 3600)
        snprintf(text, BQ_DURATION_BYTES, "%dm%02ds", whole / 60, whole % 60);
    else
        snprintf(text, BQ_DURATION_BYTES, "%dh%02dm", whole / 3600, whole / 60 % 60);
    return text;
}

double bq_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
