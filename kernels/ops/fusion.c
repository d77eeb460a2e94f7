/*
 * The residual, and RMSNorm in two halves: their rules, and the halves on the host.
 *
 *     rmsnorm(h) W^T = ((h gain) W^T) / sqrt(mean(h^2) + epsilon)
 *
 * The matmul that makes h starts the norm: it also stores h gain, and the sums of squares of each
 * 16 columns. The next one finishes it, with a factor for each token. No weight changes.
 *
 * Sixteen columns are what one warp holds, so a sum needs no barrier, no atomic and no zeroing. It
 * is of y as stored, and added up as a balanced tree, so its bits follow from y's on every device.
 */
#include <string.h>

#include "ops/ops.h"

static bq_status check_quantizing(const bq_problem *problem)
{
    if (problem->scaling == BQ_SCALING_STATIC ||
        (problem->quantize_activations &&
         bq_format_row_of(bq_activation_format(problem))->tensor_scale))
        return bq_fail(
            BQ_ERR_INPUT, "finishes_norm quantizes x before it is normalized, so it cannot take %s",
            problem->scaling == BQ_SCALING_STATIC ? "a static scale" : "nvfp4's tensor scale");
    return BQ_OK;
}

bq_status bq_fusion_check(const bq_problem *problem)
{
    if (!bq_problem_fuses(problem))
        return BQ_OK;
    const char *ending = problem->starts_norm ? "starts_norm" : "residual";
    const char *any = problem->finishes_norm ? "finishes_norm" : ending;
    if (problem->op != BQ_OP_DENSE)
        return bq_fail(BQ_ERR_INPUT, "%s is for dense, and op is %s", any,
                       bq_operation_name((int)problem->op));
    if ((problem->starts_norm || problem->finishes_norm) && problem->activation == BQ_DTYPE_F16)
        return bq_fail(BQ_ERR_INPUT,
                       "%s needs bf16 or f32: f16 lacks the range for rows that are not yet "
                       "normalized",
                       any);
    if ((problem->residual || problem->starts_norm) && (problem->function || problem->f32_output))
        return bq_fail(BQ_ERR_INPUT, "%s takes no function and no f32_output", ending);
    return problem->finishes_norm ? check_quantizing(problem) : BQ_OK;
}

/* With `complete`, what the problem needs must be there too. */
static bq_status check_presence(const bq_problem *problem, const bq_fused_args *given,
                                bool complete)
{
    const struct {
        const char *name, *field;
        bool given, wanted;
    } members[] = {
        { "residual", "residual", given->residual, problem->residual },
        { "gain", "starts_norm", given->gain, problem->starts_norm },
        { "gained", "starts_norm", given->gained, problem->starts_norm },
        { "y_squares", "starts_norm", given->y_squares, problem->starts_norm },
        { "x_squares", "finishes_norm", given->x_squares, problem->finishes_norm },
        { "epsilon", "finishes_norm", given->epsilon != 0, problem->finishes_norm },
    };
    for (size_t i = 0; i < BQ_COUNT(members); i++) {
        if (members[i].given && !members[i].wanted)
            return bq_fail(BQ_ERR_INPUT, "the call has %s, but the problem does not set %s",
                           members[i].name, members[i].field);
        if (complete && !members[i].given && members[i].wanted)
            return bq_fail(BQ_ERR_INPUT, "the problem sets %s, so the call needs %s",
                           members[i].field, members[i].name);
    }
    return BQ_OK;
}

bq_status bq_fusion_read(const bq_problem *problem, const bq_args *args, bq_fused_args *fusion)
{
    *fusion = (bq_fused_args){
        .residual = args->residual,
        .gain = args->gain,
        .gained = args->gained,
        .y_squares = args->y_squares,
        .x_squares = args->x_squares,
        .residual_stride = args->residual_stride ? args->residual_stride : problem->n,
        .gained_stride = args->gained_stride ? args->gained_stride : problem->n,
        .gain_offset = args->gain_offset,
        .epsilon = args->epsilon,
    };
    if (!isfinite(args->gain_offset) || !isfinite(args->epsilon) || args->epsilon < 0)
        return bq_fail(BQ_ERR_INPUT,
                       "gain_offset is %g and epsilon is %g; expected a finite number, and a "
                       "positive one",
                       args->gain_offset, args->epsilon);
    return check_presence(problem, fusion, false);
}

bq_status bq_fusion_require(const bq_problem *problem, const bq_fused_args *fusion)
{
    return check_presence(problem, fusion, true);
}

double bq_norm_factor(const bq_fused_args *fusion, int64_t token, int64_t k)
{
    const float *squares = fusion->x_squares + token * bq_square_count(k);
    double sum = 0;
    for (int64_t i = 0; i < bq_square_count(k); i++)
        sum += squares[i];
    return 1 / sqrt(sum / (double)k + fusion->epsilon);
}

/* For up to BQ_SQUARED_COLUMNS. Returns their sum of squares. */
static float start_columns(bq_dtype dtype, const void *y, const void *gain, float gain_offset,
                           size_t count, void *gained)
{
    float values[BQ_SQUARED_COLUMNS] = { 0 }, gains[BQ_SQUARED_COLUMNS];
    bq_to_floats(dtype, y, values, count);
    bq_to_floats(dtype, gain, gains, count);
    for (size_t i = 0; i < count; i++)
        gains[i] = values[i] * (gains[i] + gain_offset);
    bq_from_floats(dtype, gains, gained, count);
    for (size_t i = 0; i < BQ_SQUARED_COLUMNS / 2; i++)
        values[i] = fmaf(values[2 * i + 1], values[2 * i + 1], values[2 * i] * values[2 * i]);
    for (size_t sums = BQ_SQUARED_COLUMNS / 4; sums; sums /= 2)
        for (size_t i = 0; i < sums; i++)
            values[i] = values[2 * i] + values[2 * i + 1];
    return values[0];
}

void bq_norm_start(const bq_problem *problem, const bq_fused_args *fusion, int64_t token,
                   const void *y)
{
    size_t element = bq_dtype_bytes(problem->activation);
    char *gained = (char *)fusion->gained + (size_t)(token * fusion->gained_stride) * element;
    float *squares = fusion->y_squares + token * bq_square_count(problem->n);
    for (int64_t first = 0; first < problem->n; first += BQ_SQUARED_COLUMNS) {
        size_t at = (size_t)first * element;
        *squares++ =
            start_columns(problem->activation, (const char *)y + at,
                          (const char *)fusion->gain + at, fusion->gain_offset,
                          (size_t)bq_min(BQ_SQUARED_COLUMNS, problem->n - first), gained + at);
    }
}

static bool differ(float given, float wanted)
{
    return isnan(wanted) ? !isnan(given) : given != wanted;
}

static int64_t row_faults(const bq_problem *problem, const bq_args *args, const char *y,
                          const char *gained, const float *squares)
{
    bq_dtype dtype = problem->activation;
    int64_t faults = 0;
    for (int64_t first = 0; first < problem->n; first += BQ_SQUARED_COLUMNS) {
        size_t at = (size_t)first * bq_dtype_bytes(dtype);
        size_t count = (size_t)bq_min(BQ_SQUARED_COLUMNS, problem->n - first);
        float stored[BQ_SQUARED_COLUMNS], wanted[BQ_SQUARED_COLUMNS], given[BQ_SQUARED_COLUMNS];
        faults += differ(*squares++, start_columns(dtype, y + at, (const char *)args->gain + at,
                                                   args->gain_offset, count, stored));
        bq_to_floats(dtype, stored, wanted, count);
        bq_to_floats(dtype, gained + at, given, count);
        for (size_t i = 0; i < count; i++)
            faults += differ(given[i], wanted[i]);
    }
    return faults;
}

int64_t bq_norm_faults(const bq_problem *problem, const bq_args *args)
{
    int64_t element = (int64_t)bq_dtype_bytes(problem->activation), faults = 0;
    int64_t y_pitch = element * (args->y_stride ? args->y_stride : problem->n);
    int64_t gained_pitch = element * (args->gained_stride ? args->gained_stride : problem->n);
    for (int64_t token = 0; token < args->tokens; token++)
        faults += row_faults(problem, args, (const char *)args->y + token * y_pitch,
                             (const char *)args->gained + token * gained_pitch,
                             args->y_squares + token * bq_square_count(problem->n));
    return faults;
}
