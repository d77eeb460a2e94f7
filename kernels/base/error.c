/*
 * Each thread's latest failure. The innermost failure states the cause, and callers put what they
 * were attempting before it.
 */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "bq_driver.h"

enum { MESSAGE_BYTES = 2048 };

static _Thread_local char message[MESSAGE_BYTES];

const char *bq_last_error(void)
{
    return message;
}

bq_status bq_fail(bq_status status, const char *format, ...)
{
    char text[MESSAGE_BYTES]; /* an argument may be the current message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
    return status;
}

bq_status bq_wrap(bq_status status, const char *format, ...)
{
    if (status == BQ_OK)
        return status;
    char context[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return bq_fail(status, "%s: %s", context, message);
}
