/* Joining databases. An output that exists is one of the inputs, so nothing is ever overwritten. */
#include <stdlib.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/output.h"
#include "tuner/store/store.h"

/* Opening the output makes or upgrades it, so the inputs are tried first. */
static bq_status find_others(const char *output, const char *const *inputs, size_t count,
                             const char **others, size_t *other_count)
{
    for (size_t i = 0; i < count; i++) {
        bq_db *db = NULL;
        if (bq_same_file(inputs[i], output))
            continue;
        BQ_TRY(bq_from_db(bq_db_open(inputs[i], BQ_DB_READ, &db)));
        bq_db_close(db);
        others[(*other_count)++] = inputs[i];
    }
    return BQ_OK;
}

static bq_status merge_into(const char *output, const char *const *inputs, size_t count,
                            bq_db_merged *merged)
{
    bool existed = access(output, F_OK) == 0;
    const char **others = BQ_NEW(const char *, count);
    size_t other_count = 0;
    bq_db *db = NULL;
    bq_status status = find_others(output, inputs, count, others, &other_count);
    if (status == BQ_OK)
        status = bq_from_db(bq_db_open(output, BQ_DB_WRITE, &db));
    if (status == BQ_OK)
        status = bq_from_db(bq_db_merge(db, others, other_count, merged));
    bq_db_close(db);
    free((void *)others);
    if (status == BQ_ERR_INPUT && !existed)
        unlink(output);
    return status;
}

bq_status bq_merge_files(const char *output, const char *const *inputs, size_t count,
                         bq_db_merged *merged)
{
    BQ_TRY(merge_into(output, inputs, count, merged));
    if (merged->narrowed)
        bq_cli_warn("for %lld of the problems, more token counts were tuned in another layout; "
                    "`bqtune run CONFIG --db %s` joins them",
                    (long long)merged->narrowed, output);
    printf("Wrote %s. Runs: %lld. Problems: %lld. Measurements: %lld.\n", output,
           (long long)merged->runs, (long long)merged->problems, (long long)merged->measurements);
    return BQ_OK;
}
