/* Between libbq's words and the database's, since neither knows the other. */
#include "bq_rows.h"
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
    bq_work work = bq_problem_work(problem);
    *described = (bq_db_problem){ .json = json,
                                  .flops_per_token = work.flops_per_token,
                                  .bytes_per_token = work.bytes_per_token,
                                  .weight_bytes = work.weight_bytes };
    return BQ_OK;
}
