/* The database as the tuner uses it: with libbq's statuses and types. */
#ifndef BQ_TUNER_STORE_STORE_H
#define BQ_TUNER_STORE_STORE_H

#include "bq_driver.h"
#include "db/db.h"

/* A database call's result as libbq's status and message: bq_from_db(bq_db_open(...)). */
bq_status bq_from_db(bq_db_status status);
/* Keeps a batch of writes unless `status` is a failure. Returns the first failure. */
bq_status bq_end_batch(bq_db *db, bq_status status);

/* A device and a problem as the database takes them. They point into `caps` and `json`. */
bq_db_device bq_device_for_db(const bq_caps *caps);
bq_status bq_problem_for_db(const bq_problem *problem, char json[BQ_JSON_BYTES],
                            bq_db_problem *described);

/* Adds the inputs to `output`, which is made if need be, and says what it holds. All or nothing. */
bq_status bq_merge_files(const char *output, const char *const *inputs, size_t count,
                         bq_db_merged *merged);

#endif
