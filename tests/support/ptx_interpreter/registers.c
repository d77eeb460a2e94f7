/*
 * Gives registers their slots. PTX has thousands, nearly all short-lived, and a slot for each would
 * push a warp out of the host's cache. So one that is written before it is read, with no branch's
 * target in its life, hands its slot on afterwards. The two widths never share, because their lanes
 * lie differently, and the lanes of a warp may be at different instructions.
 */
#include "program.h"

typedef struct life {
    u32 slot, first, last;
    bool seen, brief, placed, ended;
} life;

typedef struct assigner {
    ptx_program *program;
    life *lives;
    u32 *spare[2], spare_count[2]; /* by width */
    u32 now, latest_target;
} assigner;

typedef void visitor(assigner *state, ptx_operand *operand, bool overwritten);

static void visit(assigner *state, visitor *call)
{
    const ptx_instruction *in = &state->program->code[state->now];
    if (in->guard && in->guard->bank == REGISTERS)
        call(state, in->guard, false);
    for (u32 i = in->count; i-- > 0;) { /* sources first */
        ptx_operand *operand = &in->operands[i];
        bool overwritten = ptx_role(in, i) == 'd' && !in->guard;
        if (operand->bank == REGISTERS && (operand->shape == VALUE || operand->shape == ADDRESS))
            call(state, operand, overwritten);
        for (u32 j = 0; j < operand->count; j++)
            if (operand->items[j].bank == REGISTERS)
                call(state, &operand->items[j], overwritten);
    }
}

static void observe(assigner *state, ptx_operand *operand, bool overwritten)
{
    life *its = &state->lives[operand->slot];
    if (!its->seen)
        *its = (life){ .first = state->now, .seen = true, .brief = overwritten };
    its->last = state->now;
    its->brief &= its->first >= state->latest_target;
}

static u32 new_slots(assigner *state, u32 count)
{
    return (state->program->register_slots += count) - count;
}

static void place(assigner *state, ptx_operand *operand, bool overwritten)
{
    life *its = &state->lives[operand->slot];
    bool wide = operand->wide;
    if (its->placed)
        return;
    its->placed = true;
    if (its->brief && state->spare_count[wide])
        its->slot = state->spare[wide][--state->spare_count[wide]];
    else
        its->slot = new_slots(state, 1 + wide) - wide;
}

static void rename_and_release(assigner *state, ptx_operand *operand, bool overwritten)
{
    life *its = &state->lives[operand->slot];
    operand->slot = its->slot;
    if (its->brief && its->last == state->now && !its->ended) {
        state->spare[operand->wide][state->spare_count[operand->wide]++] = its->slot;
        its->ended = true;
    }
}

void ptx_assign_slots(ptx_program *program, u32 registers)
{
    assigner state = { .program = program,
                       .lives = ptx_allocate(program, registers * sizeof(life)) };
    for (int wide = 0; wide < 2; wide++)
        state.spare[wide] = ptx_allocate(program, registers * sizeof(u32));
    bool *targets = ptx_allocate(program, program->length);
    for (const ptx_instruction *in = program->code; in < program->code + program->length; in++)
        if (in->count && in->operands[0].shape == LABEL)
            targets[in->operands[0].offset] = true;
    new_slots(&state, 1); /* so that a wide register has one before it */
    for (u32 i = 0; i < program->preset_count; i++) {
        life *its = &state.lives[program->presets[i].slot];
        *its = (life){ .slot = new_slots(&state, 3), .seen = true, .placed = true };
        program->presets[i].slot = its->slot;
    }
    for (state.now = 0; state.now < program->length; state.now++) {
        state.latest_target = targets[state.now] ? state.now : state.latest_target;
        visit(&state, observe);
    }
    for (state.now = 0; state.now < program->length; state.now++) {
        visit(&state, place);
        visit(&state, rename_and_release);
    }
}
