/*
 * Weights that are several tensors, and the reference for every operation.
 *
 * The tensors of a problem are its parts, listed expert by expert. One expert's parts are:
 *
 *     gating                  a matmul                  moe
 *     none                    [n, k]                    up [intermediate, hidden], down
 *     stacked, interleaved    [n, k]                    gate_up [2 intermediate, hidden], down
 *     separate                gate, up: [n / 2, k]      gate, up: [intermediate, hidden], down
 *
 * where down is [hidden, intermediate]. Each part has its own scales and tensor scale.
 */
#ifndef BQ_EXPERTS_H
#define BQ_EXPERTS_H

#include "bq.h"
#include "bq_format.h"

#define BQ_MAX_PARTS 3 /* of one expert */

/* The sizes that follow from a problem. */
typedef struct bq_geometry {
    int64_t inputs, outputs; /* in a row of x, and of y; an embedding has no x */
    int64_t width;           /* of a row before its function: the length of one expert's bias */
    int64_t experts, picks;  /* in all, and for each token; 1 or more */
    int64_t parts;           /* of one expert; a gradient has none */
    bq_dtype output;
    int64_t fixed_rows; /* of y, where it has none for each token; otherwise 0 */
} bq_geometry;

static inline int64_t bq_output_rows(const bq_geometry *sizes, int64_t tokens)
{
    return sizes->fixed_rows ? sizes->fixed_rows : tokens;
}

/* These take a problem that bq_problem_check accepts. */
BQ_API bq_geometry bq_problem_geometry(const bq_problem *problem);
/* One of an expert's parts, as a plain problem. */
BQ_API bq_problem bq_problem_part(const bq_problem *problem, int64_t part);
/* Whether it is dense with no epilogue, or other addition. */
BQ_API bool bq_problem_is_plain(const bq_problem *problem);

/* bq_weight_create, bq_weight_update and bq_weight_read, for any problem. */
BQ_API bq_status bq_weight_create_parts(bq_context *context, const bq_problem *problem,
                                        const bq_tensor *const *parts, size_t count,
                                        const bq_weight_options *options, bq_weight **weight);
BQ_API bq_status bq_weight_update_parts(bq_weight *weight, const bq_tensor *const *parts,
                                        size_t count, bq_stream stream);
BQ_API bq_status bq_weight_read_parts(const bq_weight *weight, bq_tensor *const *parts,
                                      size_t count, bq_stream stream);
/* Refuses what bq_weight_update_parts would, and changes nothing. */
BQ_API bq_status bq_weight_check_parts(const bq_weight *weight, const bq_tensor *const *parts,
                                       size_t count, bq_stream stream);

/*
 * The float64 reference, with everything on the host. It fills answers[tokens, outputs], and reads
 * neither y nor the workspace. A row that the call leaves alone gets NaN.
 *
 * One flipped code would exceed the bounds, so moe with quantized activations is judged in stages.
 * Given the `intermediates` that a run left, this reads them in place of its own first stage.
 */
BQ_API bq_status bq_reference_call(const bq_problem *problem, const bq_tensor *const *parts,
                                   size_t count, const bq_args *args, bq_answer *answers);

/* bq_error_bound of the activation type, whatever y's, for each matmul in a row. */
BQ_API double bq_problem_error_bound(const bq_problem *problem);

#endif
