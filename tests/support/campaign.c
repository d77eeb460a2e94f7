#include "tests/support/campaign.h"

enum { CROSSOVER = 100 };

static void add_count(const bq_db_run *run, int64_t id, double scale, int64_t tokens, int tiles)
{
    double fused_us = (10 + (double)tokens) * scale, vendor_us = (60 + (double)tokens / 2) * scale;
    for (int tile = 1; tile <= tiles; tile++)
        DB_OK(add_timing(run, id, tokens, plan_of("fused", tile), tile * fused_us));
    DB_OK(add_timing(run, id, tokens, plan_of("vendor", 1), vendor_us));
    bq_db_decision decision = { tokens, plan_of(tokens > CROSSOVER ? "vendor" : "fused", 1),
                                .median_us = tokens > CROSSOVER ? vendor_us : fused_us };
    decision.default_us = 1.5 * decision.median_us;
    DB_OK(bq_db_decide(run, id, &decision));
}

void write_campaign(const char *path, int problems, int tiles)
{
    static const bq_db_range ranges[] = { { 10, "fused", "{\"tile\":2}" },
                                          { CROSSOVER, "fused", "{\"tile\":1}" },
                                          { INT64_MAX, "vendor", "{\"tile\":1}" } };
    bq_db *db = database(path);
    bq_db_run run = begin_run(db, (setting){ .name = MARKUP, .driver = MARKUP });
    DB_OK(bq_db_batch_begin(db));
    for (int i = 1; i <= problems; i++) {
        int64_t id = problem_with_n(db, 1000 * i);
        for (int64_t tokens = 1; tokens <= 8192; tokens *= 2)
            add_count(&run, id, i, tokens, tiles);
        DB_OK(bq_db_entry_store(&run, id, &(bq_db_entry){ NULL, "rows", 1, 8192, ranges, 3 }));
    }
    const bq_db_trial failure = { 1, plan_of("fused", 0), "screen", "compile",
                                  .message = MARKUP "\xc3" };
    DB_OK(bq_db_trial_add(&run, problem_with_n(db, 1000), &failure));
    DB_OK(bq_db_batch_end(db, true));
    bq_db_close(db);
}
