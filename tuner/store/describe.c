/* Between libbq's words and the database's, since neither knows the other. */
#include "bq_activations.h"
#include "bq_experts.h"
#include "tuner/store/store.h"

bq_status bq_from_db(bq_db_status status)
{
    static const bq_status statuses[] = {
        [BQ_DB_INPUT] = BQ_ERR_INPUT,
        [BQ_DB_EMPTY] = BQ_ERR_MISS,
        [BQ_DB_IO] = BQ_ERR_IO,
        [BQ_DB_MEMORY] = BQ_ERR_MEMORY,
    };
    return status == BQ_DB_OK ? BQ_OK : bq_fail(statuses[status], "%s", bq_db_last_error());
}

bq_status bq_end_batch(bq_db *db, bq_status status)
{
    bq_db_status ended = bq_db_batch_end(db, status == BQ_OK);
    return status == BQ_OK ? bq_from_db(ended) : status;
}

bq_db_device bq_device_for_db(const bq_caps *caps)
{
    return (bq_db_device){ .backend = caps->backend,
                           .name = caps->name,
                           .units = caps->units,
                           .target = caps->target,
                           .memory_bytes = caps->memory_bytes,
                           .clock_mhz = caps->clock_mhz,
                           .bytes_per_us = caps->bytes_per_us,
                           .flops_per_us = caps->flops_per_us };
}

bq_status bq_problem_for_db(const bq_problem *problem, char json[BQ_JSON_BYTES],
                            bq_db_problem *described)
{
    BQ_TRY(bq_problem_to_json(problem, json));
    bq_geometry sizes = bq_problem_geometry(problem);
    *described = (bq_db_problem){
        .json = json,
        .bytes_per_token = (double)sizes.inputs * (double)bq_dtype_bytes(problem->activation) +
                           (double)sizes.outputs * (double)bq_dtype_bytes(sizes.output),
    };
    if (problem->op == BQ_OP_EMBEDDING) { /* a token reads one row, and multiplies nothing */
        described->bytes_per_token += (double)(bq_codes_bytes(problem->format, 1, problem->k) +
                                               bq_scales_bytes(problem->format, 1, problem->k));
        return BQ_OK;
    }
    if (problem->scaling == BQ_SCALING_PREQUANTIZED) {
        bq_activation_sizes x = bq_activation_sizes_of(problem->format, sizes.inputs);
        described->bytes_per_token = (double)(x.code_bytes + x.blocks * x.scale_bytes) +
                                     (double)sizes.outputs * (double)bq_dtype_bytes(sizes.output);
    }
    if (bq_is_gradient(problem->op)) { /* it reads W in BF16, or writes dW */
        double weights = (double)problem->n * (double)problem->k;
        bq_dtype type = sizes.fixed_rows ? sizes.output : problem->activation;
        described->flops_per_token = 2 * weights;
        described->weight_bytes = (double)sizes.experts * weights * (double)bq_dtype_bytes(type);
    }
    for (int64_t i = 0; i < sizes.parts; i++) {
        bq_problem part = bq_problem_part(problem, i);
        described->flops_per_token += 2.0 * (double)(sizes.picks * part.n) * (double)part.k;
        described->weight_bytes +=
            (double)sizes.experts * (double)(bq_codes_bytes(part.format, part.n, part.k) +
                                             bq_scales_bytes(part.format, part.n, part.k));
    }
    return BQ_OK;
}
