/* Random tables go into a database and out as JSON. libbq must then choose as the view does. */
#include "tests/support/layers.h"
#include "tests/support/records.h"

enum { MOST_RANGES = 6, MOST_FAMILIES = 64, RANDOM_COUNTS = 4 };

typedef struct planted {
    bq_problem problem;
    int64_t id, ends[MOST_RANGES];
    size_t range_count;
} planted;

static bq_db_run begin_planting(void)
{
    bq_db_family families[MOST_FAMILIES];
    size_t count = 0;
    for (const bq_family *family; count < MOST_FAMILIES && (family = bq_family_at(count)); count++)
        families[count] = (bq_db_family){ family->name, bq_strategy_name((int)family->strategy),
                                          "1", NULL, false };
    const bq_db_run_info info = { .name = "t",
                                  .timing = "graph,cold",
                                  .device = bq_device_for_db(&bq_context_device(context)->caps),
                                  .families = families,
                                  .family_count = count };
    bq_db_run run;
    DB_OK(bq_db_run_begin(database("t.db"), &info, &run));
    return run;
}

static planted plant(const bq_db_run *run)
{
    planted entry = { random_problem(), .range_count = 1 + random_below(MOST_RANGES) };
    bq_site site = { .device = bq_context_device(context), .problem = &entry.problem };
    while (random_plan(&site).family->strategy == BQ_STRATEGY_RESIDENT)
        site.layout = NULL;
    char params[MOST_RANGES][BQ_JSON_BYTES], json[BQ_JSON_BYTES];
    bq_db_range ranges[MOST_RANGES];
    for (size_t i = 0; i < entry.range_count; i++) {
        entry.ends[i] = (i ? entry.ends[i - 1] : 0) + random_extent(2000);
        bq_plan plan = random_plan(&site);
        OK(bq_plan_to_json(&plan, params[i]));
        ranges[i] = (bq_db_range){ i + 1 < entry.range_count ? entry.ends[i] : INT64_MAX,
                                   plan.family->name, params[i] };
    }
    bq_db_problem described;
    OK(bq_problem_for_db(&entry.problem, json, &described));
    DB_OK(bq_db_problem_id(run->db, &described, &entry.id));
    DB_OK(bq_db_entry_store(
        run, entry.id,
        &(bq_db_entry){ NULL, site.layout->name, 1, 8192, ranges, entry.range_count }));
    return entry;
}

static void expect_choice(bq_db *db, const planted *entry, const bq_op *op, long long tokens)
{
    bq_choice choice = { .size = sizeof choice };
    OK(bq_op_explain(op, &BQ_INIT(bq_args, .tokens = tokens), &choice));
    if (choice.source == BQ_SOURCE_FALLBACK) /* the table's plan declines this many tokens */
        return;
    const char *want =
        answer(db, text_format("SELECT family, layout, params FROM thresholds WHERE problem_id ="
                               " %lld AND %lld BETWEEN min_tokens AND max_tokens",
                               (long long)entry->id, tokens));
    if (choice.source != BQ_SOURCE_TABLE ||
        strcmp(want, text_format("%s|%s|%s", choice.family, choice.layout, choice.params)) != 0)
        fail_msg("%lld tokens get %s %s (%s); the view has %s", tokens, choice.family,
                 choice.params, choice.reason, want);
}

static void check_entry(bq_db *db, const planted *entry)
{
    layer self = random_layer(entry->problem);
    bq_weight *weight = NULL;
    bq_op *op = NULL;
    OK(bq_weight_create_parts(context, &self.problem, self.parts, self.count, NULL, &weight));
    OK(bq_op_bind(weight, &self.problem, &BQ_INIT(bq_op_options, .strict = true), &op));
    for (size_t i = 0; i < entry->range_count; i++) {
        expect_choice(db, entry, op, entry->ends[i]);
        expect_choice(db, entry, op, entry->ends[i] + 1);
    }
    for (int i = 0; i < RANDOM_COUNTS; i++)
        expect_choice(db, entry, op, random_extent(1 << 15));
    bq_op_destroy(op);
    bq_weight_destroy(weight);
}

static void test_lookup_agrees_with_the_database(void **state)
{
    size_t count = bq_context_device(context)->driver->compile ? 6 : 38;
    planted *entries = scratch(count, sizeof *entries);
    bq_db_run run = begin_planting();
    DB_OK(bq_db_batch_begin(run.db));
    for (size_t i = 0; i < count; i++)
        entries[i] = plant(&run);
    DB_OK(bq_db_batch_end(run.db, true));
    OK(bq_export_files(&run, "t", "."));
    OK(bq_context_load_table(context, "t_table.json"));
    for (size_t i = 0; i < count; i++)
        check_entry(run.db, &entries[i]);
    bq_db_close(run.db);
    free_scratch(state);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = { FOLDER_TEST(test_lookup_agrees_with_the_database) };
    return RUN_ON(arguments[count - 1], tests);
}
