/* The forms of a matmul, as the host sees them. form.cuh describes them. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/tiles/tiles.h"

enum { OPERAND_BYTES = 8192 }; /* of a record, as in weights.cuh */

const bq_layout bq_cuda_operands = { .name = "cuda_operands", .backend = "cuda" };

enum bq_cuda_gate bq_cuda_gate_of(const bq_problem *problem)
{
    static const enum bq_cuda_gate gates[] = {
        [BQ_GATING_NONE] = BQ_CUDA_GATE_NONE,
        [BQ_GATING_STACKED] = BQ_CUDA_GATE_PAIRED,
        [BQ_GATING_INTERLEAVED] = BQ_CUDA_GATE_INTERLEAVED,
        [BQ_GATING_SEPARATE] = BQ_CUDA_GATE_PAIRED,
    };
    return gates[problem->gating];
}

static int halves(const bq_problem *problem)
{
    return bq_cuda_gate_of(problem) == BQ_CUDA_GATE_PAIRED ? 2 : 1;
}

bool bq_cuda_can_fuse(const bq_problem *problem)
{
    return problem->gating != BQ_GATING_STACKED || problem->n % 128 == 0;
}

const char *bq_cuda_why_not_form(const bq_problem *problem, int rows)
{
    if (!bq_cuda_can_fuse(problem))
        return "the stacked gate ends inside a record";
    return rows % (64 * halves(problem)) ? "a tile must hold as many rows of up as of the gate"
                                         : NULL;
}

int64_t bq_cuda_padded_rows(const bq_problem *problem)
{
    return bq_round_up(problem->n / halves(problem), 64) * halves(problem);
}

int bq_cuda_stored_bytes(const bq_site *site)
{
    return site->layout == &bq_cuda_operands ? OPERAND_BYTES
                                             : bq_cuda_record_bytes(site->problem->format);
}

double bq_cuda_weight_bytes(const bq_site *site)
{
    int64_t records = bq_cuda_padded_rows(site->problem) / 64 * bq_ceil_div(site->problem->k, 64);
    return (double)records * bq_cuda_stored_bytes(site);
}

/* Choosing among widths costs a few branches in each step, which a narrow tile cannot hide. */
int bq_cuda_width_step(int tokens)
{
    return tokens <= 48 ? tokens : tokens <= 160 ? 16 : 32;
}

char *bq_cuda_form_source(const bq_site *site, const char *file, const char *definitions)
{
    const bq_problem *problem = site->problem;
    char *all;
    if (asprintf(&all,
                 "[[maybe_unused]] constexpr int FUNCTION = %d, GATE = %d, F32_OUTPUT = %d, ODD_N "
                 "= %d,\n"
                 "LISTED = %d, SCATTERED = %d, DIRECT = %d, DECODED = %d;\n%s",
                 problem->function, bq_cuda_gate_of(problem), problem->f32_output,
                 (int)(problem->n / (problem->gating ? 2 : 1) % 2), bq_cuda_is_listed(site),
                 problem->op == BQ_OP_BATCHED, bq_cuda_is_direct(site),
                 site->layout == &bq_cuda_operands, definitions) < 0)
        return NULL;
    char *text = bq_cuda_source(problem->format, problem->activation, file, all);
    free(all);
    return text;
}

bq_source_text bq_cuda_source_after(const char *line, bq_source_text source)
{
    char *text = source.text;
    if (text && asprintf(&source.text, "%s\n%s", line, text) < 0)
        source.text = NULL;
    free(text);
    return source;
}

/* Where up, and the next expert, lie behind the first gate. */
static void find_parts(const bq_site *site, bq_cuda_product *product)
{
    const bq_problem *problem = site->problem;
    bq_problem part = bq_problem_part(problem, 0);
    int64_t part_pitch = (int64_t)bq_part_offset(&bq_cuda_records, &part, 1, 0);
    int64_t stored_bytes = (int64_t)bq_cuda_weight_bytes(site);
    bool separate = problem->gating == BQ_GATING_SEPARATE;
    bool decoded = site->layout == &bq_cuda_operands;
    product->tail = product->weights + bq_cuda_tail_offset(&part);
    product->tail_pitch = part_pitch * (1 + separate);
    product->weights_pitch = decoded ? stored_bytes : product->tail_pitch;
    product->up_weights = separate && !decoded ? part_pitch : stored_bytes / 2;
    product->up_tail = separate ? part_pitch : 0;
    product->up_row = separate ? 0 : product->n;
}

/* A single token's stride means nothing, so it is replaced by one that suits every kernel. */
bq_cuda_step bq_cuda_step_of(const bq_site *site, const bq_call *call)
{
    const bq_problem *problem = site->problem;
    int64_t element_bytes = (int64_t)bq_dtype_bytes(problem->activation);
    int64_t output_bytes = problem->f32_output ? 4 : element_bytes;
    int64_t slabs = bq_ceil_div(problem->k, 64);
    bq_cuda_product product = {
        .alpha = call->swiglu_alpha,
        .limit = call->swiglu_limit,
        .x_scales = call->x_scales,
        .weights = call->weights,
        .tail = (const unsigned char *)call->weights + bq_cuda_tail_offset(problem),
        .x = call->x,
        .y = call->y,
        .bias = call->bias,
        .x_pitch = (call->tokens > 1 ? call->x_stride : slabs * 64) * element_bytes,
        .y_pitch = (call->tokens > 1 ? call->y_stride : problem->n) * output_bytes,
        .m = (int)call->tokens,
        .n = (int)(problem->n / halves(problem)),
        .k = (int)problem->k,
        .slabs = (int)slabs,
    };
    if (bq_cuda_is_routed(site) || problem->gating)
        find_parts(site, &product);
    return (bq_cuda_step){ .product = product,
                           .tokens = call->tokens,
                           .workspace = call->workspace,
                           .dependent = site->dependent_launch,
                           .early = site->dependent_launch };
}
