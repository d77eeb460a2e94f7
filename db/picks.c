/*
 * Picks: the plan that a problem got in a sequence of calls. Their times are of the whole sequence,
 * so they stay out of the measurements, every one of which is of a call alone.
 */
#include "sql.h"

bq_db_status bq_db_pick_store(const bq_db_run *run, int64_t problem_id, const bq_db_pick *pick)
{
    bq_sql_begin(run->db, BQ_SQL_WRITING);
    int64_t plan_id = bq_sql_plan_id(run, &pick->plan);
    bq_sql_run(
        run->db,
        "REPLACE INTO pick (" BQ_SQL_PICK_COLUMNS ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        BQ_VALUES(BQ_INTEGER(run->id), BQ_INTEGER(run->environment_id), BQ_INTEGER(problem_id),
                  BQ_INTEGER(pick->tokens), BQ_INTEGER(plan_id), BQ_TEXT(pick->sequence),
                  BQ_INTEGER(pick->position), BQ_REAL(pick->sequence_us), BQ_REAL(pick->alone_us),
                  BQ_INTEGER(pick->trials), BQ_INTEGER(pick->finished_work)));
    return bq_sql_end(run->db);
}

/* Its neighbours' kernels may have changed since, so another environment's pick is unfinished. */
bq_db_status bq_db_picks_read(const bq_db_run *run, int64_t problem_id, bq_db_pick_visitor *visit,
                              void *user)
{
    bq_sql_begin(run->db, BQ_SQL_READING);
    sqlite3_stmt *row = bq_sql_start(
        run->db,
        "SELECT x.tokens, b.family, c.layout, c.params, sequence, position, sequence_us, alone_us,"
        " trials, finished_work * (environment_id = ?2) FROM pick x"
        " CROSS JOIN candidate c ON c.id = x.candidate_id CROSS JOIN build b ON b.id = c.build_id"
        " WHERE x.problem_id = ?1"
        " AND b.id IN (SELECT build_id FROM member WHERE environment_id = ?2) ORDER BY x.run_id",
        BQ_VALUES(BQ_INTEGER(problem_id), BQ_INTEGER(run->environment_id)));
    while (bq_sql_row(run->db, row))
        visit(user, &(bq_db_pick){
                        .tokens = sqlite3_column_int64(row, 0),
                        .plan = { bq_sql_text(row, 1), bq_sql_text(row, 2), bq_sql_text(row, 3) },
                        .sequence = bq_sql_text(row, 4),
                        .position = sqlite3_column_int64(row, 5),
                        .sequence_us = bq_sql_real(row, 6),
                        .alone_us = bq_sql_real(row, 7),
                        .trials = sqlite3_column_int64(row, 8),
                        .finished_work = sqlite3_column_int64(row, 9) });
    return bq_sql_end(run->db);
}
