/*
 * The sizes that follow from a problem, and where its parts lie once they are packed.
 */
#include "ops/ops.h"

/* A caller's problem may be shorter than this library's. */
static bq_problem whole(const bq_problem *theirs)
{
    bq_problem problem;
    (void)bq_struct_read("bq_problem", theirs, &problem, sizeof problem);
    return problem;
}

bool bq_problem_is_plain(const bq_problem *problem)
{
    bq_problem ours = problem->size == sizeof ours ? *problem : whole(problem);
    return ours.op == BQ_OP_DENSE && !ours.function && !bq_undeclared_field(&ours, NULL) &&
           (!ours.f32_output || ours.activation == BQ_DTYPE_F32);
}

bq_geometry bq_problem_geometry(const bq_problem *problem)
{
    bq_problem ours = whole(problem);
    bq_geometry sizes = bq_operation_describe(ours.op)->geometry(&ours);
    sizes.experts = bq_max(1, ours.experts);
    sizes.picks = bq_max(1, ours.top_k);
    sizes.output = ours.f32_output ? BQ_DTYPE_F32 : ours.activation;
    return sizes;
}

bq_work bq_problem_work(const bq_problem *problem)
{
    const bq_operation_row *row = bq_operation_describe(problem->op);
    bq_geometry sizes = bq_problem_geometry(problem);
    int64_t x_bytes = sizes.inputs * (int64_t)bq_dtype_bytes(problem->activation);
    if (problem->scaling == BQ_SCALING_PREQUANTIZED) {
        bq_activation_sizes x = bq_activation_sizes_of(bq_activation_format(problem), sizes.inputs);
        x_bytes = x.code_bytes + x.blocks * x.scale_bytes;
    }
    bq_work work = { .bytes_per_token =
                         (double)x_bytes +
                         (double)sizes.outputs * (double)bq_dtype_bytes(sizes.output) };
    work.bytes_per_token += (problem->residual + problem->starts_norm) * (double)sizes.outputs *
                            (double)bq_dtype_bytes(sizes.output);
    for (int64_t i = 0; i < sizes.parts; i++) {
        bq_problem part = bq_problem_part(problem, i);
        work.flops_per_token += 2.0 * (double)(sizes.picks * part.n) * (double)part.k;
        work.weight_bytes +=
            (double)sizes.experts * (double)(bq_codes_bytes(part.format, part.n, part.k) +
                                             bq_scales_bytes(part.format, part.n, part.k));
    }
    if (row->work)
        row->work(problem, &work);
    return work;
}

bq_problem bq_problem_part(const bq_problem *problem, int64_t part)
{
    bq_problem ours = whole(problem);
    bq_geometry sizes = bq_problem_geometry(&ours);
    int64_t before_function = ours.gating == BQ_GATING_SEPARATE ? 2 : 1;
    bool down = part >= before_function;
    int64_t rows = ours.n ? ours.n : sizes.width, columns = ours.k ? ours.k : ours.hidden;
    return BQ_INIT(bq_problem, .format = ours.format, .activation = ours.activation,
                   .n = down ? ours.hidden : rows / before_function,
                   .k = down ? ours.intermediate : columns);
}

bq_problem bq_problem_first_stage(const bq_problem *problem)
{
    bq_problem ours = whole(problem);
    ours.n = bq_problem_geometry(&ours).width;
    ours.k = ours.hidden;
    ours.op = BQ_OP_DENSE;
    ours.experts = ours.top_k = ours.hidden = ours.intermediate = 0;
    ours.f32_output = false;
    ours.size = sizeof ours;
    return ours;
}

int64_t bq_part_count(const bq_problem *problem)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    return sizes.experts * sizes.parts;
}

bq_status bq_check_part_count(const bq_problem *problem, const void *parts, size_t count)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    if (parts && count == (size_t)(sizes.experts * sizes.parts))
        return BQ_OK;
    return bq_fail(BQ_ERR_INPUT,
                   "there are %zu parts; expected %" PRId64 " for each of %" PRId64 " experts",
                   parts ? count : 0, sizes.parts, sizes.experts);
}

bq_status bq_check_part(const bq_problem *own, const char *what, bq_format format, int64_t n,
                        int64_t k)
{
    if (format == own->format && n == own->n && k == own->k)
        return BQ_OK;
    const char *name = bq_format_name((int)format);
    return bq_fail(BQ_ERR_INPUT,
                   "%s is %s, n %" PRId64 ", k %" PRId64 ", but the weight is %s, n %" PRId64
                   ", k %" PRId64,
                   what, name ? name : "of no known format", n, k, bq_format_name((int)own->format),
                   own->n, own->k);
}

static size_t part_bytes(const bq_layout *layout, const bq_problem *problem, int64_t part)
{
    bq_problem plain = bq_problem_part(problem, part);
    return (size_t)bq_round_up((int64_t)layout->bytes(&plain), BQ_ALIGNMENT);
}

size_t bq_part_offset(const bq_layout *layout, const bq_problem *problem, int64_t expert,
                      int64_t part)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    int64_t first_parts = sizes.parts - bq_has_intermediates(problem); /* all of one size */
    size_t first_bytes = part_bytes(layout, problem, 0);
    if (part < first_parts)
        return (size_t)(expert * first_parts + part) * first_bytes;
    return (size_t)(sizes.experts * first_parts) * first_bytes +
           (size_t)expert * part_bytes(layout, problem, part);
}

double bq_problem_error_bound(const bq_problem *problem)
{
    return bq_error_bound(problem->activation) *
           (double)bq_max(1, bq_operation_describe(problem->op)->matmuls);
}

bq_judging bq_problem_judging(const bq_problem *problem, const void *y, const bq_answer *answers,
                              int64_t tokens)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    bq_judging judging = bq_plain_judging(sizes.output, y, 0, answers, tokens, sizes.outputs);
    judging.bound = bq_problem_error_bound(problem);
    judging.floor = bq_error_floor(problem->activation);
    return judging;
}
