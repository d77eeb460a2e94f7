/* Made-up tuning results, written through the database's own interface. Failures fail the test. */
#ifndef BQ_TESTS_DB_RECORDS_H
#define BQ_TESTS_DB_RECORDS_H

#include "tests/support/support.h"
#include "tuner/export/export.h"

#define DB_OK(call)                                                                                \
    do {                                                                                           \
        if ((call) != BQ_DB_OK)                                                                    \
            fail_msg("%s: %s", #call, bq_db_last_error());                                         \
    } while (0)

/*
 * What is left NULL has a usual value. The device does 1e6 bytes and 1e8 flops in a microsecond,
 * and has the families "fused" (inline) and "vendor" (dequant).
 */
typedef struct setting {
    const char *name, *device, *driver, *compiler, *timing, *fused_code, *vendor_library;
    bool plugin; /* adds the family "mine" (native) */
} setting;

bq_db *database(const char *path);
bq_db_run begin_run(bq_db *db, setting given);

/* Dense fp8_tensor in bf16, with k of 1000. */
int64_t problem_with_n(bq_db *db, int64_t n);

/* The plan's parameters are {"tile":TILE}. They last until the next call. */
bq_db_plan plan_of(const char *family, int tile);
bq_db_status add_timing(const bq_db_run *run, int64_t problem_id, int64_t tokens, bq_db_plan plan,
                        double median_us);
/* A trial, a decision for it at 1 token with a default twice as slow, and a single range. */
void add_winner(const bq_db_run *run, int64_t problem_id, bq_db_plan plan, double median_us);

/* Values are joined by "|" and rows by ";". */
const char *answer(bq_db *db, const char *query);
#define expect_answer(db, query, want) assert_string_equal(answer(db, query), want)

typedef struct snapshot {
    const char *path, *bytes;
    size_t count, neighbours;
} snapshot;

/* A file in the current folder. Unchanged means its bytes, and the number of files beside it. */
snapshot take_snapshot(const char *path);
void expect_unchanged(snapshot before, const char *after_what);

#endif
