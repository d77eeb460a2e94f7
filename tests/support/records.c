#include "tests/support/records.h"

#include <inttypes.h>
#include <string.h>

bq_db *database(const char *path)
{
    bq_db *db = NULL;
    DB_OK(bq_db_open(path, BQ_DB_WRITE, &db));
    return db;
}

static const char *or_else(const char *text, const char *usual)
{
    return text ? text : usual;
}

bq_db_run begin_run(bq_db *db, setting given)
{
    const bq_db_family families[] = {
        { "fused", "inline", or_else(given.fused_code, "f1"), NULL, false },
        { "vendor", "dequant", "v1", or_else(given.vendor_library, "blas 1"), false },
        { "mine", "native", "m1", NULL, false },
    };
    const bq_db_run_info info = {
        .name = or_else(given.name, "test"),
        .version = "1.2.3",
        .config_text = "name: test\n",
        .device = { .backend = "cuda",
                    .name = or_else(given.device, "Card A"),
                    .units = 100,
                    .target = "sm_90",
                    .bytes_per_us = 1e6,
                    .flops_per_us = 1e8 },
        .driver = or_else(given.driver, "550"),
        .compiler = or_else(given.compiler, "12.4"),
        .timing = or_else(given.timing, "graph,cold"),
        .families = families,
        .family_count = given.plugin ? 3 : 2,
    };
    bq_db_run run;
    DB_OK(bq_db_run_begin(db, &info, &run));
    return run;
}

int64_t problem_with_n(bq_db *db, int64_t n)
{
    bq_problem problem = BQ_INIT(bq_problem, .format = BQ_FORMAT_FP8_TENSOR, .n = n, .k = 1000);
    char json[BQ_JSON_BYTES];
    bq_db_problem described;
    int64_t id = 0;
    assert_int_equal(bq_problem_for_db(&problem, json, &described), BQ_OK);
    DB_OK(bq_db_problem_id(db, &described, &id));
    return id;
}

bq_db_plan plan_of(const char *family, int tile)
{
    static char params[32];
    snprintf(params, sizeof params, "{\"tile\":%d}", tile);
    return (bq_db_plan){ family, "rows", params };
}

bq_db_status add_timing(const bq_db_run *run, int64_t problem_id, int64_t tokens, bq_db_plan plan,
                        double median_us)
{
    const double samples[] = { median_us - 0.5, median_us, median_us + 0.25 };
    const bq_db_trial trial = { .tokens = tokens,
                                .plan = plan,
                                .phase = "screen",
                                .status = "ok",
                                .median_us = median_us,
                                .spread = 0.01,
                                .rel_error = 0.002,
                                .samples_us = samples,
                                .sample_count = BQ_COUNT(samples) };
    return bq_db_trial_add(run, problem_id, &trial);
}

void add_winner(const bq_db_run *run, int64_t problem_id, bq_db_plan plan, double median_us)
{
    const bq_db_decision decision = { .tokens = 1,
                                      .plan = plan,
                                      .median_us = median_us,
                                      .default_us = 2 * median_us,
                                      .confirmed = true };
    const bq_db_range range = { INT64_MAX, plan.family, plan.params };
    const bq_db_entry entry = { NULL, plan.layout, 1, 1, &range, 1 };
    DB_OK(add_timing(run, problem_id, 1, plan, median_us));
    DB_OK(bq_db_decide(run, problem_id, &decision));
    DB_OK(bq_db_entry_store(run, problem_id, &entry));
}

static const char *value_text(const bq_db_value *value)
{
    if (value->type == BQ_DB_INTEGER)
        return text_format("%" PRId64, value->integer);
    if (value->type == BQ_DB_REAL)
        return text_format("%g", value->real);
    return value->type == BQ_DB_TEXT ? value->text : "NULL";
}

const char *answer(bq_db *db, const char *query)
{
    bq_db_rows *rows = NULL;
    const char *text = "";
    DB_OK(bq_db_query(db, query, &rows));
    for (const char *joint = "";; joint = ";") {
        const bq_db_value *values = NULL;
        DB_OK(bq_db_rows_next(rows, &values));
        if (!values)
            break;
        for (size_t i = 0; i < bq_db_rows_width(rows); i++)
            text = text_format("%s%s%s", text, i ? "|" : joint, value_text(&values[i]));
    }
    bq_db_rows_free(rows);
    return text;
}

snapshot take_snapshot(const char *path)
{
    snapshot taken = { .path = path, .neighbours = folder_entries(".") };
    taken.bytes = file_read(path, &taken.count);
    return taken;
}

void expect_unchanged(snapshot before, const char *after_what)
{
    snapshot now = take_snapshot(before.path);
    if (now.count != before.count || memcmp(now.bytes, before.bytes, now.count) != 0)
        fail_msg("%s changed after %s", before.path, after_what);
    if (now.neighbours != before.neighbours)
        fail_msg("%zu files became %zu after %s", before.neighbours, now.neighbours, after_what);
}
