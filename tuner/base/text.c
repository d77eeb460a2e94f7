#include "tuner/base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "bq_driver.h"
#include "tuner/base/memory.h"

static char *text_of(const char *format, va_list arguments)
{
    char *text = NULL;
    bq_need_memory(vasprintf(&text, format, arguments) >= 0);
    return text;
}

char *bq_text(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = text_of(format, arguments);
    va_end(arguments);
    return text;
}

void bq_text_add(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *more = text_of(format, arguments);
    va_end(arguments);
    char *both = bq_text("%s%s", *text ? *text : "", more);
    free(more);
    free(*text);
    *text = both;
}

/* glibc's open_memstream drops what it has no memory for, and reports nothing. */
typedef struct sink {
    char **text;
    size_t *bytes, room;
} sink;

static ssize_t add_to_sink(void *cookie, const char *more, size_t count)
{
    sink *to = cookie;
    if (*to->bytes + count >= to->room) {
        to->room = 2 * (*to->bytes + count) + 1;
        char *grown = memcpy(BQ_NEW(char, to->room), *to->text, *to->bytes);
        free(*to->text);
        *to->text = grown;
    }
    memcpy(*to->text + *to->bytes, more, count);
    *to->bytes += count;
    (*to->text)[*to->bytes] = '\0';
    return (ssize_t)count;
}

static int rewind_sink(void *cookie, off64_t *offset, int whence)
{
    if (*offset != 0 || whence != SEEK_SET)
        return -1;
    *((sink *)cookie)->bytes = 0;
    return (int)add_to_sink(cookie, "", 0);
}

static int close_sink(void *cookie)
{
    free(cookie);
    return 0;
}

FILE *bq_text_open(char **text, size_t *bytes)
{
    static const cookie_io_functions_t hooks = { NULL, add_to_sink, rewind_sink, close_sink };
    sink *to = BQ_NEW(sink, 1);
    *text = BQ_NEW(char, 1);
    *bytes = 0;
    *to = (sink){ text, bytes, 1 };
    return bq_obtained(fopencookie(to, "w", hooks));
}

bq_status bq_text_read(const char *path, size_t most_bytes, char **text, size_t *bytes)
{
    *text = BQ_NEW(char, most_bytes + 1);
    FILE *file = fopen(path, "rbe");
    *bytes = file ? fread(*text, 1, most_bytes + 1, file) : 0;
    bq_status status = BQ_OK;
    if (!file || ferror(file))
        status = bq_fail(BQ_ERR_INPUT, "reading %s: %s", path, strerror(errno));
    else if (*bytes > most_bytes)
        status = bq_fail(BQ_ERR_INPUT, "%s is over the limit of %zu bytes", path, most_bytes);
    if (file)
        fclose(file);
    if (status != BQ_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}
