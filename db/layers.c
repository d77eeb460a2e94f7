/* Which of a model's modules compute which problem. That holds on any device, so no run owns it. */
#include "sql.h"

bq_db_status bq_db_layer_store(bq_db *db, const bq_db_layer *layer)
{
    return bq_sql_write(db, "REPLACE INTO layer VALUES (?, ?, ?, ?, ?, ?, ?)",
                        BQ_VALUES(BQ_TEXT(layer->model), BQ_TEXT(layer->module),
                                  BQ_INTEGER(layer->tensor_parallel), BQ_INTEGER(layer->count),
                                  BQ_INTEGER(layer->problem_id), BQ_TEXT(layer->variant),
                                  BQ_INTEGER(layer->rows_per_token)));
}
