/*
 * Tokens run along a logarithmic axis. A threshold lies between two whole counts, and is drawn
 * half a token past the last count of its range. Colours come from page.css, by a strategy's name.
 */
#include <string.h>

#include "tuner/report/parts.h"

static const double LEFT = 46, RIGHT = 446, TOP = 22, BOTTOM = 222, LABEL_WIDTH = 34, NOTCH = 5;

typedef struct chart {
    FILE *out;
    const json_t *points, *ranges;
    double least_tokens, most_tokens;
    double low, high;
    bool logarithmic;
} chart;

/* One line. A series with a strategy's name takes the chosen plan's time where that won. */
typedef struct series {
    const char *name, *field;
} series;

static const series timed[] = {
    { "default", "default_us" },
    { "dequant", "dequant_us" },
    { "native", "native_us" },
    { "inline", "inline_us" },
};

static double value_of(const series *line, const json_t *point)
{
    bool won = strcmp(bq_column_text(point, "strategy"), line->name) == 0;
    double value = bq_column_real(point, won ? "median_us" : line->field);
    return value > 0 ? value : NAN;
}

static chart chart_of(FILE *out, const json_t *points, const json_t *ranges)
{
    double first = bq_column_real(json_array_get(points, 0), "tokens");
    double last = bq_column_real(json_array_get(points, json_array_size(points) - 1), "tokens");
    return (chart){ out, points, ranges, .least_tokens = first / 1.2, .most_tokens = last * 1.2 };
}

static double x_of(const chart *plot, double tokens)
{
    double share = log(tokens / plot->least_tokens) / log(plot->most_tokens / plot->least_tokens);
    return LEFT + (RIGHT - LEFT) * fmin(fmax(share, 0), 1);
}

static double y_of(const chart *plot, double value)
{
    double share = plot->logarithmic ? log(value / plot->low) / log(plot->high / plot->low)
                                     : (value - plot->low) / (plot->high - plot->low);
    return BOTTOM - (BOTTOM - TOP) * share;
}

static bool ends_strategy(const chart *plot, size_t range)
{
    return strcmp(bq_column_text(json_array_get(plot->ranges, range), "strategy"),
                  bq_column_text(json_array_get(plot->ranges, range + 1), "strategy")) != 0;
}

static bool ends_form(const chart *plot, size_t range)
{
    return strcmp(bq_form_shown(json_array_get(plot->ranges, range)),
                  bq_form_shown(json_array_get(plot->ranges, range + 1))) != 0;
}

static double end_of(const chart *plot, size_t range)
{
    return x_of(plot, bq_column_real(json_array_get(plot->ranges, range), "max_tokens") + 0.5);
}

static void draw_bands(const chart *plot)
{
    double start = LEFT;
    for (size_t i = 0; i < json_array_size(plot->ranges); i++) {
        if (!ends_strategy(plot, i))
            continue;
        bq_html(plot->out, "<rect class='%s' x='%.1f' y='%g' width='%.1f' height='%g'/>",
                bq_column_text(json_array_get(plot->ranges, i), "strategy"), start, TOP,
                end_of(plot, i) - start, BOTTOM - TOP);
        start = end_of(plot, i);
    }
}

/* A new strategy or form gets a line and, where there is room, its count. Others get a notch. */
static void draw_thresholds(const chart *plot)
{
    double labelled = LEFT - LABEL_WIDTH;
    for (size_t i = 0; i + 1 < json_array_size(plot->ranges); i++) {
        double x = end_of(plot, i);
        bool major = ends_strategy(plot, i) || ends_form(plot, i);
        if (x <= LEFT || x >= RIGHT)
            continue;
        bq_html(plot->out, "<path class='%s' d='M%.1f %gv%g'/>", major ? "threshold" : "notch", x,
                major ? TOP : BOTTOM - NOTCH, major ? BOTTOM - TOP : NOTCH);
        if (ends_form(plot, i))
            bq_html(plot->out, "<text x='%.1f' y='%g'>%s →</text>", x, TOP + 14,
                    bq_form_shown(json_array_get(plot->ranges, i + 1)));
        if (!major || x < labelled + LABEL_WIDTH)
            continue;
        bq_html(plot->out, "<text class='switch' x='%.1f' y='%g'>%lld</text>", x, TOP - 6,
                bq_column_integer(json_array_get(plot->ranges, i), "max_tokens"));
        labelled = x;
    }
}

static void draw_token_labels(const chart *plot)
{
    double labelled = -INFINITY;
    for (size_t i = 0; i < json_array_size(plot->points); i++) {
        long long tokens = bq_column_integer(json_array_get(plot->points, i), "tokens");
        double x = x_of(plot, (double)tokens);
        bool round = (tokens & (tokens - 1)) == 0;
        if (x < labelled + (round ? 1 : 2) * LABEL_WIDTH)
            continue;
        bq_html(plot->out, "<path class='grid' d='M%.1f %gv5'/><text x='%.1f' y='%g'>%lld</text>",
                x, BOTTOM, x, BOTTOM + 18, tokens);
        labelled = x;
    }
    bq_html(plot->out, "<text x='%g' y='%g'>tokens</text>", (LEFT + RIGHT) / 2, BOTTOM + 35);
}

static void draw_level(const chart *plot, double value, double shown, const char *unit)
{
    double y = y_of(plot, value);
    bq_html(plot->out, "<path class='grid' d='M%g %.1fH%g'/>", LEFT, y, RIGHT);
    bq_html(plot->out, "<text class='level' x='%g' y='%.1f'>%g%s</text>", LEFT - 5, y + 4, shown,
            unit);
}

static void begin_chart(const chart *plot, const char *caption)
{
    bq_html(plot->out,
            "<figure><figcaption>%s</figcaption><svg viewBox='0 0 460 262' role='img' "
            "aria-label='%s, against tokens'>",
            caption, caption);
    draw_bands(plot);
    draw_token_labels(plot);
}

static void draw_line(const chart *plot, const series *line)
{
    const char *command = "M";
    bq_html(plot->out, "<path class='line %s' d='", line->name);
    for (size_t i = 0; i < json_array_size(plot->points); i++) {
        const json_t *point = json_array_get(plot->points, i);
        if (isnan(value_of(line, point)))
            continue;
        bq_html(plot->out, "%s%.1f %.1f", command, x_of(plot, bq_column_real(point, "tokens")),
                y_of(plot, value_of(line, point)));
        command = "L";
    }
    bq_html(plot->out, "'/>");
}

/* The caller writes the text that shows on hovering, and closes the dot. */
static void begin_dot(const chart *plot, const json_t *point, const char *strategy, double value)
{
    bq_html(plot->out,
            "<circle class='%s' cx='%.1f' cy='%.1f' r='3'><title>%lld tokens: ", strategy,
            x_of(plot, bq_column_real(point, "tokens")), y_of(plot, value),
            bq_column_integer(point, "tokens"));
}

static void draw_time_dots(const chart *plot, const series *line)
{
    for (size_t i = 0; i < json_array_size(plot->points); i++) {
        const json_t *point = json_array_get(plot->points, i);
        if (isnan(value_of(line, point)))
            continue;
        begin_dot(plot, point, line->name, value_of(line, point));
        bq_html(plot->out, "%s %.1f µs</title></circle>", line->name, value_of(line, point));
    }
}

/* The series ..., 0.5, 1, 2, 5, 10, ..., in which step 0 is 1. */
static double round_number(int step)
{
    static const double leading[] = { 1, 2, 5 };
    int decade = (int)floor(step / 3.0);
    return leading[step - 3 * decade] * pow(10, decade);
}

static void fit_times(chart *plot, int *first_step, int *last_step)
{
    double least = NAN, most = NAN;
    for (size_t i = 0; i < json_array_size(plot->points); i++) {
        for (size_t j = 0; j < BQ_COUNT(timed); j++) {
            least = fmin(least, value_of(&timed[j], json_array_get(plot->points, i)));
            most = fmax(most, value_of(&timed[j], json_array_get(plot->points, i)));
        }
    }
    for (*first_step = 0; round_number(*first_step + 1) <= least;)
        ++*first_step;
    while (round_number(*first_step) > least)
        --*first_step;
    for (*last_step = *first_step + 1; round_number(*last_step) < most;)
        ++*last_step;
    plot->low = round_number(*first_step);
    plot->high = round_number(*last_step);
    plot->logarithmic = true;
}

void bq_draw_times(FILE *out, const json_t *points, const json_t *ranges)
{
    chart plot = chart_of(out, points, ranges);
    int first, last;
    fit_times(&plot, &first, &last);
    begin_chart(&plot, "Time of each strategy's best plan, in µs");
    for (int step = first; step <= last; step++) {
        double level = round_number(step);
        if (last - first < 10 || step % 3 == 0)
            draw_level(&plot, level, level < 1e4 ? level : level / 1e3, level < 1e4 ? "" : "k");
    }
    draw_thresholds(&plot);
    for (size_t i = 0; i < BQ_COUNT(timed); i++)
        draw_line(&plot, &timed[i]);
    for (size_t i = 1; i < BQ_COUNT(timed); i++)
        draw_time_dots(&plot, &timed[i]);
    bq_html(out, "</svg></figure>\n");
}

void bq_draw_roofline(FILE *out, const json_t *points, const json_t *ranges)
{
    static const series share = { "share", "roofline" };
    chart plot = chart_of(out, points, ranges);
    plot.high = 1;
    for (size_t i = 0; i < json_array_size(points); i++)
        plot.high = fmax(plot.high, ceil(value_of(&share, json_array_get(points, i))));
    begin_chart(&plot, "Chosen plan's share of the roofline");
    for (int quarter = 0; quarter <= 4; quarter++)
        draw_level(&plot, plot.high * quarter / 4, plot.high * quarter * 25, "%");
    draw_line(&plot, &share);
    for (size_t i = 0; i < json_array_size(points); i++) {
        const json_t *point = json_array_get(points, i);
        if (isnan(value_of(&share, point)))
            continue;
        begin_dot(&plot, point, bq_column_text(point, "strategy"), value_of(&share, point));
        bq_html(out, "%.0f%%, %.4g GB/s, %.4g TFLOP/s</title></circle>",
                100 * value_of(&share, point), bq_column_real(point, "gbps"),
                bq_column_real(point, "tflops"));
    }
    bq_html(out, "</svg></figure>\n");
}

void bq_draw_strip(FILE *out, const json_t *points, const json_t *ranges)
{
    chart plot = chart_of(out, points, ranges);
    bq_html(out, "<svg class='strip' viewBox='%g %g %g %g' preserveAspectRatio='none'>", LEFT, TOP,
            RIGHT - LEFT, BOTTOM - TOP);
    draw_bands(&plot);
    bq_html(out, "</svg>");
}
