/*
 * Models. Which modules compute which problem holds on any device, so no run owns a layer. A
 * model's totals depend on what the device can run, so each run lists its modules whole, and a
 * shard's totals are blank until the others are merged in.
 */
#include "sql.h"

bq_db_status bq_db_layer_store(bq_db *db, const bq_db_layer *layer)
{
    return bq_sql_write(db, "REPLACE INTO layer VALUES (?, ?, ?, ?, ?, ?, ?)",
                        BQ_VALUES(BQ_TEXT(layer->model), BQ_TEXT(layer->module),
                                  BQ_INTEGER(layer->tensor_parallel), BQ_INTEGER(layer->count),
                                  BQ_INTEGER(layer->problem_id), BQ_TEXT(layer->variant),
                                  BQ_INTEGER(layer->rows_per_token)));
}

bq_db_status bq_db_model_store(const bq_db_run *run, const bq_db_model *model)
{
    return bq_sql_write(
        run->db, "REPLACE INTO model VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        BQ_VALUES(BQ_INTEGER(run->id), BQ_INTEGER(model->place), BQ_TEXT(model->name),
                  BQ_INTEGER(model->tensor_parallel), BQ_TEXT(model->setting),
                  BQ_TEXT(model->format), BQ_TEXT(model->form), BQ_TEXT(model->tokens),
                  BQ_TEXT(model->modules), BQ_TEXT(model->stored_as), BQ_REAL(model->weight_error),
                  BQ_REAL(model->error_sample), BQ_TEXT(model->note)));
}

bq_db_status bq_db_baseline_store(const bq_db_run *run, const bq_db_baseline *baseline)
{
    return bq_sql_write(run->db,
                        "INSERT INTO baseline SELECT ?1, build_id, ?4, ?5, ?6, ?7, ?8, ?9"
                        " FROM member WHERE environment_id = ?2 AND family = ?3"
                        " ON CONFLICT (shape, tokens, run_id) DO UPDATE"
                        " SET median_us = ?7, spread = ?8 WHERE ?7 < median_us",
                        BQ_VALUES(BQ_INTEGER(run->id), BQ_INTEGER(run->environment_id),
                                  BQ_TEXT(baseline->family), BQ_TEXT(baseline->shape),
                                  BQ_INTEGER(baseline->tokens), BQ_TEXT(baseline->type),
                                  BQ_REAL(baseline->median_us), BQ_REAL(baseline->spread),
                                  BQ_INTEGER(baseline->estimated)));
}

bq_db_status bq_db_baseline_find(const bq_db_run *run, const char *shape, int64_t tokens,
                                 double most_spread, bool *found)
{
    bq_sql_begin(run->db, BQ_SQL_READING);
    *found = bq_sql_run(run->db,
                        "SELECT 1 FROM baseline JOIN member USING (build_id)"
                        " WHERE shape = ? AND tokens = ? AND environment_id = ?"
                        " AND (spread > ?) IS NOT 1",
                        BQ_VALUES(BQ_TEXT(shape), BQ_INTEGER(tokens),
                                  BQ_INTEGER(run->environment_id), BQ_REAL(most_spread)));
    return bq_sql_end(run->db);
}
