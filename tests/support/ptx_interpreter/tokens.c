/* The tokenizer. It drops comments, and the directives that end with their line. */
#include "tokens.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%' || c == '.';
}

static bool is_dropped_line(const char *at)
{
    static const char *const directives[] = { ".loc", ".file", ".version", ".target",
                                              ".address_size" };
    for (size_t i = 0; *at == '.' && i < COUNT(directives); i++) {
        size_t length = strlen(directives[i]);
        if (strncmp(at, directives[i], length) == 0 && isspace((unsigned char)at[length]))
            return true;
    }
    return at[0] == '/' && at[1] == '/';
}

ptx_token ptx_take(ptx_token *next)
{
    ptx_token taken = *next;
    const char *at = next->text + next->length;
    while (isspace((unsigned char)*at) || is_dropped_line(at)) {
        next->line += *at == '\n';
        at += isspace((unsigned char)*at) ? 1 : strcspn(at, "\n");
    }
    const char *end = at;
    while (in_word(*end) || (end[0] == ':' && end[1] == ':'))
        end += *end == ':' ? 2 : 1;
    next->text = at;
    next->length = end > at ? (int)(end - at) : *at != 0;
    if (taken.length == 0 && taken.line > 1)
        ptx_fail("the PTX ends early");
    return taken;
}

bool ptx_is(ptx_token token, const char *text)
{
    return strncmp(token.text, text, token.length) == 0 && !text[token.length];
}

bool ptx_accept(ptx_token *next, const char *text)
{
    bool found = ptx_is(*next, text);
    if (found)
        ptx_take(next);
    return found;
}

void ptx_expect(ptx_token *next, const char *text)
{
    if (!ptx_accept(next, text))
        ptx_fail("line %d has \"%.*s\" in place of \"%s\"", next->line, next->length, next->text,
                 text);
}

void ptx_refuse(ptx_token token, const char *as_what)
{
    ptx_fail("line %d has \"%.*s\", which is no %s that the interpreter knows", token.line,
             token.length, token.text, as_what);
}

/* An integer, or the bits of a float as in 0f3F800000. */
u64 ptx_take_number(ptx_token *next)
{
    bool negative = ptx_accept(next, "-");
    ptx_token token = ptx_take(next);
    bool is_float = token.length > 2 && token.text[0] == '0' && strchr("fFdD", token.text[1]);
    char *end;
    u64 value = is_float ? strtoull(token.text + 2, &end, 16) : strtoull(token.text, &end, 0);
    if (end + (*end == 'U') != token.text + token.length)
        ptx_refuse(token, "number");
    return negative ? -value : value;
}
