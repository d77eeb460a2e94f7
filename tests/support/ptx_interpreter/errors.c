/* Failures. They come from deep in an instruction, so they jump out rather than return. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "program.h"

_Thread_local jmp_buf ptx_escape;
_Thread_local const ptx_instruction *ptx_current;
static _Thread_local char message[8192];

const char *ptx_error(void)
{
    return message;
}

void ptx_add_to_error(const char *format, ...)
{
    size_t used = strlen(message);
    va_list values;
    va_start(values, format);
    vsnprintf(message + used, sizeof message - used, format, values);
    va_end(values);
}

void ptx_fail(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    if (ptx_current)
        ptx_add_to_error(", at line %d (%s)", ptx_current->line, ptx_current->text);
    longjmp(ptx_escape, 1);
}
