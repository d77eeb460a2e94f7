/* Names, messages and configs are other people's text, so no string is ever written as markup. */
#include <stdarg.h>
#include <string.h>

#include "tuner/report/parts.h"

static void write_escaped(FILE *out, const char *text)
{
    static const char *const entities[256] = {
        ['<'] = "&lt;", ['>'] = "&gt;", ['&'] = "&amp;", ['"'] = "&quot;", ['\''] = "&#39;",
    };
    for (const unsigned char *next = (const unsigned char *)text; *next; next++) {
        if (entities[*next])
            fputs(entities[*next], out);
        else
            putc(*next, out);
    }
}

static void write_real(FILE *out, const char *conversion, double value)
{
    if (isfinite(value))
        fprintf(out, conversion, value);
    else
        fputs("–", out);
}

static void convert(FILE *out, const char *conversion, va_list *arguments)
{
    switch (conversion[strlen(conversion) - 1]) {
    case 's':
        write_escaped(out, va_arg(*arguments, const char *));
        break;
    case 'd':
        fprintf(out, "%lld", va_arg(*arguments, long long));
        break;
    case 'u':
        fprintf(out, "%zu", va_arg(*arguments, size_t));
        break;
    case '%':
        putc('%', out);
        break;
    default:
        write_real(out, conversion, va_arg(*arguments, double));
    }
}

void bq_html(FILE *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    for (const char *percent; (percent = strchr(format, '%'));) {
        fwrite(format, 1, (size_t)(percent - format), out);
        int length = 2 + (int)strcspn(percent + 1, "sdufg%");
        char conversion[16];
        snprintf(conversion, sizeof conversion, "%.*s", length, percent);
        convert(out, conversion, &arguments);
        format = percent + length;
    }
    fputs(format, out);
    va_end(arguments);
}
