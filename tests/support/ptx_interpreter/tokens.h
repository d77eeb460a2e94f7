/* PTX as a stream of tokens: words, which keep their dots and ::, and single marks. */
#ifndef BQ_TESTS_PTX_TOKENS_H
#define BQ_TESTS_PTX_TOKENS_H

#include "program.h"

typedef struct ptx_token {
    const char *text;
    int length, line; /* the length is 0 at the end */
} ptx_token;

/* Each moves `next` on. */
ptx_token ptx_take(ptx_token *next);
bool ptx_accept(ptx_token *next, const char *text);
void ptx_expect(ptx_token *next, const char *text);
u64 ptx_take_number(ptx_token *next);

bool ptx_is(ptx_token token, const char *text);
_Noreturn void ptx_refuse(ptx_token token, const char *as_what);

#endif
