/*
 * No card has run this interpreter's Blackwell instructions beside it, and a kernel that was
 * written from the same beliefs would share their faults. So it runs only the forms listed here,
 * and python/tests/interpreter shows that a kernel from Triton's compiler meets each and comes out
 * right.
 *
 * A form is an instruction as it is spelled, less its count of registers, or something that a
 * descriptor chooses. To use another, write its witness and add its row.
 */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "beliefs.h"
#include "program.h"

static const char *const forms[] = {
    NULL,
};

/* An instruction with one of these in its name needs a witness. */
static const char *const marks[] = { "tcgen05", "cta_group", "block_scale", "e2m1",
                                     "e4m3.",   "e5m2",      "f32x2",       "bf16x2.e4m3" };

static bool met[COUNT(forms)];

void ptx_check_form(const char *format, ...)
{
    char form[200];
    va_list values;
    va_start(values, format);
    vsnprintf(form, sizeof form, format, values);
    va_end(values);
    for (size_t row = 0; forms[row]; row++) {
        if (strcmp(forms[row], form) == 0) {
            met[row] = true;
            return;
        }
    }
}

void ptx_check_instruction(const ptx_instruction *in)
{
    bool marked = false;
    for (size_t i = 0; i < COUNT(marks); i++)
        marked |= strstr(in->text, marks[i]) != NULL;
    if (!marked || strncmp(in->text, "wgmma", 5) == 0)
        return;
    const char *repeats = strstr(in->text, "b.x");
    if (repeats)
        ptx_check_form("%.*s%s", (int)(repeats + 1 - in->text), in->text, strchr(repeats + 2, '.'));
    else
        ptx_check_form("%s", in->text);
}

const char *ptx_witnessed_form(size_t row)
{
    return forms[row];
}

bool ptx_take_met(size_t row)
{
    bool was = met[row];
    met[row] = false;
    return was;
}

ptx_belief ptx_planted;

#define BELIEF_NAME(name) #name,
static const char *const beliefs[] = { WRONG_BELIEFS(BELIEF_NAME) NULL };

const char *ptx_wrong_belief(size_t index)
{
    return beliefs[index];
}

void ptx_plant(const char *belief)
{
    ptx_planted = NOTHING_WRONG;
    for (size_t i = 0; belief && beliefs[i]; i++)
        if (strcmp(beliefs[i], belief) == 0)
            ptx_planted = i + 1;
}
