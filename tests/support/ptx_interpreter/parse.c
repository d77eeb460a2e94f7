/* The parser: declarations, scopes and operands. What an instruction means is for decode.c. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tokens.h"

enum { MOST_SYMBOLS = 1024, MOST_ITEMS = 256 };

/* With a count, it is a run of registers such as %r<9>. */
typedef struct symbol {
    ptx_token name;
    ptx_operand value;
    u32 count;
} symbol;

/* A label and its instruction, or a branch and the label that it still wants. */
typedef struct mark {
    ptx_token name;
    u32 instruction;
    bool settled;
} mark;

typedef struct parser {
    ptx_program *program;
    ptx_token next;
    symbol symbols[MOST_SYMBOLS];
    mark *labels, *branches;
    u32 symbol_count, label_count, branch_count, registers, parameter_count, parameter_bytes;
    u32 dynamic_alignment;
} parser;

static const u32 DYNAMIC = ~0U; /* its offset is known only after every static variable */

static u32 round_up(u32 value, u32 step)
{
    return (value + step - 1) / step * step;
}

static ptx_operand constant(parser *p, u64 value)
{
    ptx_program *program = p->program;
    u32 slot = 0;
    while (slot < program->constant_slots && *(u64 *)&program->constants[slot + 1] != value)
        slot += 3;
    if (slot == program->constant_slots) {
        for (int i = 0; i < 3; i++)
            (void)APPEND(program, program->constants, program->constant_slots);
        for (int lane = 0; lane < LANES; lane++) {
            program->constants[slot].lanes[lane] = (u32)value;
            ((u64 *)&program->constants[slot + 1])[lane] = value;
        }
    }
    return (ptx_operand){ .slot = slot, .bank = CONSTANTS, .wide = true };
}

static ptx_operand preset(parser *p, ptx_source source, u32 plus)
{
    *APPEND(p->program, p->program->presets, p->program->preset_count) =
        (ptx_preset){ p->registers, source, plus };
    return (ptx_operand){ .slot = p->registers++, .wide = true };
}

static void define(parser *p, ptx_token name, ptx_operand value, u32 count)
{
    if (p->symbol_count == MOST_SYMBOLS)
        ptx_fail("line %d declares one name too many", name.line);
    p->symbols[p->symbol_count++] = (symbol){ name, value, count };
}

static bool same(ptx_token a, ptx_token b)
{
    return a.length == b.length && memcmp(a.text, b.text, a.length) == 0;
}

static ptx_operand special_register(parser *p, ptx_token name)
{
    static const char *const zeros[] = { "%tid.y", "%tid.z", "%cluster_ctaid.y",
                                         "%cluster_ctaid.z" };
    static const struct {
        const char *name;
        ptx_source source;
    } specials[] = {
        { "%tid.x", THREAD },
        { "%laneid", LANE },
        { "%warpid", WARP },
        { "%ntid.x", THREADS },
        { "%ctaid.x", BLOCK_X },
        { "%ctaid.y", BLOCK_Y },
        { "%ctaid.z", BLOCK_Z },
        { "%nctaid.x", BLOCKS_X },
        { "%nctaid.y", BLOCKS_Y },
        { "%nctaid.z", BLOCKS_Z },
        { "%cluster_ctarank", RANK },
        { "%cluster_ctaid.x", RANK },
        { "%cluster_nctarank", RANKS },
        { "%cluster_nctaid.x", RANKS },
        { "%clusterid.x", CLUSTER_X },
        { "%clusterid.y", BLOCK_Y },
        { "%clusterid.z", BLOCK_Z },
        { "%nclusterid.x", CLUSTERS_X },
        { "%lanemask_lt", LOWER_LANES },
        { "%smid", MULTIPROCESSOR },
        { "%dynamic_smem_size", DYNAMIC_BYTES },
    };
    for (size_t i = 0; i < COUNT(zeros); i++)
        if (ptx_is(name, zeros[i]))
            return constant(p, 0);
    for (size_t i = 0; i < COUNT(specials); i++)
        if (ptx_is(name, specials[i].name))
            return preset(p, specials[i].source, 0);
    ptx_refuse(name, "name");
}

static ptx_operand look_up(parser *p, ptx_token name)
{
    if (ptx_is(name, "_"))
        return (ptx_operand){ .slot = p->registers++ };
    ptx_token stem = name;
    while (stem.length && isdigit((unsigned char)stem.text[stem.length - 1]))
        stem.length--;
    for (const symbol *each = p->symbols + p->symbol_count; each-- > p->symbols;) {
        if (!same(each->name, each->count ? stem : name))
            continue;
        ptx_operand found = each->value;
        u32 index = each->count ? strtoul(name.text + stem.length, NULL, 10) : 0;
        found.slot += index;
        if (!each->count || index < each->count)
            return found;
    }
    return special_register(p, name);
}

static void keep_items(parser *p, ptx_operand *owner, const ptx_operand *items, u32 count)
{
    owner->count = count;
    owner->items =
        memcpy(ptx_allocate(p->program, count * sizeof *items), items, count * sizeof *items);
}

static ptx_operand parse_value(parser *p)
{
    bool negated = ptx_accept(&p->next, "!");
    if (ptx_accept(&p->next, "1.0")) /* the one decimal in use: a cache policy's fraction */
        return constant(p, 0x3F800000);
    bool number = isdigit((unsigned char)*p->next.text) || *p->next.text == '-';
    ptx_operand value =
        number ? constant(p, ptx_take_number(&p->next)) : look_up(p, ptx_take(&p->next));
    value.negated = negated;
    return value;
}

static void parse_items(parser *p, ptx_operand *owner)
{
    ptx_operand items[MOST_ITEMS];
    u32 count = 0;
    ptx_expect(&p->next, "{");
    do
        items[count++] = parse_value(p);
    while (count < MOST_ITEMS && ptx_accept(&p->next, ","));
    ptx_expect(&p->next, "}");
    keep_items(p, owner, items, count);
}

static ptx_operand parse_operand(parser *p)
{
    ptx_operand made;
    if (ptx_is(p->next, "{")) {
        made = (ptx_operand){ .shape = VECTOR };
        parse_items(p, &made);
    } else if (ptx_accept(&p->next, "[")) {
        made = parse_value(p);
        made.shape = ADDRESS;
        while (ptx_accept(&p->next, "+"))
            made.offset += (s32)ptx_take_number(&p->next);
        if (ptx_accept(&p->next, ","))
            parse_items(p, &made);
        ptx_expect(&p->next, "]");
    } else {
        made = parse_value(p);
        if (ptx_accept(&p->next, "|"))
            keep_items(p, &made, (ptx_operand[]){ parse_value(p) }, 1);
    }
    return made;
}

static const char *keep_text(parser *p, ptx_token token)
{
    return memcpy(ptx_allocate(p->program, token.length + 1), token.text, token.length);
}

static void parse_instruction(parser *p)
{
    ptx_program *program = p->program;
    ptx_operand operands[MOST_OPERANDS + 1], all, *guard = NULL;
    if (ptx_accept(&p->next, "@"))
        *(guard = ptx_allocate(program, sizeof *guard)) = parse_value(p);
    ptx_token name = ptx_take(&p->next);
    u32 count = 0;
    if (ptx_is(name, "bra") || ptx_is(name, "bra.uni")) {
        *APPEND(program, p->branches, p->branch_count) =
            (mark){ ptx_take(&p->next), program->length, false };
        operands[count++] = (ptx_operand){ .shape = LABEL };
    } else if (!ptx_is(p->next, ";")) {
        do
            operands[count++] = parse_operand(p);
        while (count < MOST_OPERANDS && ptx_accept(&p->next, ","));
    }
    ptx_expect(&p->next, ";");
    keep_items(p, &all, operands, count);
    ptx_instruction *in = APPEND(program, program->code, program->length);
    *in = (ptx_instruction){ .operands = all.items,
                             .count = count,
                             .guard = guard,
                             .line = name.line,
                             .text = keep_text(p, name) };
    ptx_decode(program, in);
}

typedef struct declaration {
    ptx_token name;
    u32 alignment, element_bytes, bytes; /* no bytes for an array of unknown size */
} declaration;

/* What follows the state space. The alignment after .ptr is of what it points to. */
static declaration parse_declaration(parser *p)
{
    declaration made = { 0 };
    bool pointer = false;
    while (*p->next.text == '.') {
        ptx_token word = ptx_take(&p->next);
        ptx_type type;
        if (ptx_is(word, ".align")) {
            u32 alignment = ptx_take_number(&p->next);
            made.alignment = pointer ? made.alignment : alignment;
        } else if (ptx_type_named(word.text + 1, word.length - 1, &type)) {
            made.bytes = made.element_bytes = type.bits / 8;
        } else if (ptx_is(word, ".ptr")) {
            pointer = true;
        } else if (!pointer) {
            ptx_refuse(word, "attribute");
        }
    }
    made.name = ptx_take(&p->next);
    if (!made.element_bytes)
        ptx_refuse(made.name, "variable");
    made.alignment = made.alignment ? made.alignment : made.element_bytes;
    if (ptx_accept(&p->next, "[")) {
        made.bytes *= ptx_is(p->next, "]") ? 0 : ptx_take_number(&p->next);
        ptx_expect(&p->next, "]");
    }
    return made;
}

static u32 place(const declaration *variable, u32 *end)
{
    u32 start = round_up(*end, variable->alignment);
    *end = start + variable->bytes;
    return start;
}

static void parse_shared(parser *p)
{
    declaration made = parse_declaration(p);
    if (!made.bytes && made.alignment > p->dynamic_alignment)
        p->dynamic_alignment = made.alignment;
    u32 offset = made.bytes ? place(&made, &p->program->dynamic_start) : DYNAMIC;
    define(p, made.name, preset(p, SHARED_BASE, offset), 0);
}

static void parse_local(parser *p)
{
    declaration made = parse_declaration(p);
    define(p, made.name, constant(p, place(&made, &p->program->local_bytes)), 0);
}

static void parse_global(parser *p)
{
    declaration made = parse_declaration(p);
    u8 *data = ptx_allocate(p->program, round_up(made.bytes, 64));
    if (ptx_accept(&p->next, "=")) {
        bool list = ptx_accept(&p->next, "{");
        u32 at = 0;
        do
            memcpy(data + at, &(u64){ ptx_take_number(&p->next) }, made.element_bytes);
        while ((at += made.element_bytes) < made.bytes && ptx_accept(&p->next, ","));
        if (list)
            ptx_expect(&p->next, "}");
    }
    define(p, made.name, constant(p, (uintptr_t)data), 0);
}

/* The type may follow .reg with no space. */
static void parse_registers(parser *p)
{
    ptx_token word = ptx_take(&p->next);
    word = word.length > 4 ? (ptx_token){ word.text + 4, word.length - 4, word.line }
                           : ptx_take(&p->next);
    ptx_type type;
    if (!ptx_type_named(word.text + 1, word.length - 1, &type))
        ptx_refuse(word, "type");
    do {
        ptx_token name = ptx_take(&p->next);
        u32 count = 0;
        if (ptx_accept(&p->next, "<")) {
            count = ptx_take_number(&p->next);
            ptx_expect(&p->next, ">");
        }
        define(p, name, (ptx_operand){ .slot = p->registers, .wide = type.bits == 64 }, count);
        p->registers += count ? count : 1;
    } while (ptx_accept(&p->next, ","));
}

static void skip_past(parser *p, const char *end)
{
    while (!ptx_is(ptx_take(&p->next), end))
        continue;
}

static bool parse_variable(parser *p)
{
    if (ptx_accept(&p->next, ".shared"))
        parse_shared(p);
    else if (ptx_accept(&p->next, ".local"))
        parse_local(p);
    else if (ptx_accept(&p->next, ".global") || ptx_accept(&p->next, ".const"))
        parse_global(p);
    else
        return false;
    return true;
}

static void settle_branches(parser *p, u32 first_label, u32 first_branch)
{
    for (u32 i = first_label; i < p->label_count; i++) {
        mark *label = &p->labels[i];
        for (u32 j = first_branch; !label->settled && j < p->branch_count; j++) {
            mark *branch = &p->branches[j];
            if (!branch->settled && same(branch->name, label->name)) {
                p->program->code[branch->instruction].operands[0].offset = (s32)label->instruction;
                branch->settled = true;
            }
        }
        label->settled = true;
    }
}

/* From after its opening brace. */
static void parse_scope(parser *p)
{
    u32 symbols = p->symbol_count, labels = p->label_count, branches = p->branch_count;
    while (!ptx_accept(&p->next, "}")) {
        ptx_token after = p->next;
        ptx_take(&after);
        if (ptx_accept(&p->next, ";") || parse_variable(p))
            continue;
        if (ptx_accept(&p->next, "{")) {
            parse_scope(p);
        } else if (strncmp(p->next.text, ".reg", 4) == 0) {
            parse_registers(p);
        } else if (ptx_accept(&p->next, ".pragma")) {
            skip_past(p, ";");
        } else if (ptx_is(after, ":")) {
            *APPEND(p->program, p->labels, p->label_count) =
                (mark){ p->next, p->program->length, false };
            skip_past(p, ":");
        } else if (*p->next.text == '.') {
            ptx_refuse(p->next, "directive");
        } else {
            parse_instruction(p);
        }
    }
    settle_branches(p, labels, branches);
    p->symbol_count = symbols;
}

static void parse_parameter(parser *p)
{
    ptx_expect(&p->next, ".param");
    declaration made = parse_declaration(p);
    u32 offset = place(&made, &p->parameter_bytes);
    ptx_require(p->parameter_count < MOST_PARAMETERS && p->parameter_bytes <= PARAMETER_BYTES,
                "parameters are few and small");
    p->program->parameters[p->parameter_count].offset = offset;
    p->program->parameters[p->parameter_count++].bytes = made.bytes;
    define(p, made.name, constant(p, offset), 0);
}

static void parse_attribute(parser *p)
{
    ptx_token word = ptx_take(&p->next);
    u32 product = 1;
    while (isdigit((unsigned char)*p->next.text)) {
        product *= ptx_take_number(&p->next);
        ptx_accept(&p->next, ",");
    }
    if (ptx_is(word, ".maxntid") || ptx_is(word, ".reqntid"))
        p->program->most_threads = product;
    else if (ptx_is(word, ".reqnctapercluster"))
        p->program->cluster = product;
    else if (!ptx_is(word, ".minnctapersm") && !ptx_is(word, ".maxnreg") &&
             !ptx_is(word, ".explicitcluster") && !ptx_is(word, ".maxclusterrank"))
        ptx_refuse(word, "attribute");
}

static void parse_entry(parser *p)
{
    if (p->program->entry)
        ptx_fail("line %d starts a second kernel", p->next.line);
    p->program->entry = keep_text(p, ptx_take(&p->next));
    ptx_expect(&p->next, "(");
    while (!ptx_accept(&p->next, ")")) {
        parse_parameter(p);
        ptx_accept(&p->next, ",");
    }
    while (!ptx_accept(&p->next, "{"))
        parse_attribute(p);
    parse_scope(p);
    for (u32 i = 0; i < p->branch_count; i++)
        if (!p->branches[i].settled)
            ptx_refuse(p->branches[i].name, "label");
    ptx_instruction *last = APPEND(p->program, p->program->code, p->program->length);
    *last = (ptx_instruction){ .text = "ret", .line = p->next.line };
    ptx_decode(p->program, last);
}

void ptx_parse(ptx_program *program, const char *text)
{
    parser *p = ptx_allocate(program, sizeof *p);
    p->program = program;
    p->next = (ptx_token){ text, 0, 1 };
    p->dynamic_alignment = 16;
    program->dynamic_start = SHARED_START;
    for (ptx_take(&p->next); p->next.length;) {
        if (ptx_accept(&p->next, ".entry"))
            parse_entry(p);
        else if (ptx_accept(&p->next, ".section"))
            skip_past(p, "}");
        else if (!parse_variable(p) && !ptx_accept(&p->next, ";") &&
                 !ptx_accept(&p->next, ".visible") && !ptx_accept(&p->next, ".extern"))
            ptx_refuse(p->next, "directive");
    }
    if (!program->entry)
        ptx_fail("the PTX has no kernel");
    program->dynamic_start = round_up(program->dynamic_start, p->dynamic_alignment);
    for (u32 i = 0; i < program->preset_count; i++)
        if (program->presets[i].plus == DYNAMIC)
            program->presets[i].plus = program->dynamic_start;
    ptx_assign_slots(program, p->registers);
}
