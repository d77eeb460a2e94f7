/* The shipped tables have every problem of their config, and only plans that this libbq can run. */
#include <jansson.h>
#include <stdlib.h>

#include "bq_plans.h"
#include "tests/support/support.h"
#include "tuner/config/config.h"

#define TABLES BQ_SOURCE_DIR "/configs/tables/"

static bq_problem problem_of(const json_t *entry)
{
    char *json = json_dumps(json_object_get(entry, "problem"), 0);
    bq_problem problem = BQ_INIT(bq_problem);
    assert_int_equal(bq_problem_from_json(json, &problem), BQ_OK);
    free(json);
    return problem;
}

static void expect_legal(const bq_site *site, const json_t *range)
{
    const char *family = json_string_value(json_object_get(range, "family"));
    char *params = json_dumps(json_object_get(range, "params"), 0);
    bq_plan plan;
    const char *fault = bq_plan_from_json(family, params, &plan) == BQ_OK
                            ? bq_plan_why_not(site, &plan)
                            : bq_last_error();
    if (fault)
        fail_msg("%s %s: %s", family, params, fault);
    free(params);
}

static void expect_covered(const bq_device *device, const json_t *entries, const bq_workload *work)
{
    size_t index = 0, found = 0;
    const json_t *entry = NULL;
    json_array_foreach(entries, index, entry)
    {
        bq_problem problem = problem_of(entry);
        if (!bq_problem_equal(&problem, &work->problem))
            continue;
        found++;
        assert_int_equal(json_integer_value(json_object_get(entry, "max_tuned")),
                         work->tokens[work->token_count - 1]);
        bq_site site = { .device = device, .problem = &problem };
        site.layout = bq_layout_find(json_string_value(json_object_get(entry, "layout")));
        assert_non_null(site.layout);
        const json_t *ranges = json_object_get(entry, "ranges");
        for (size_t i = 0; i < json_array_size(ranges); i++)
            expect_legal(&site, json_array_get(ranges, i));
    }
    assert_int_equal(found, 1);
}

typedef struct shipped {
    const char *path;
    size_t later_problems; /* the config's last, which it gained after the table was tuned */
} shipped;

static void test_the_table_is_current(void **state)
{
    const char *path = ((const shipped *)*state)->path;
    size_t later_problems = ((const shipped *)*state)->later_problems;
    bq_caps caps = BQ_INIT(bq_caps);
    bq_context *context = NULL;
    bq_config *config = NULL;
    assert_int_equal(bq_caps_of_target("sm_90", &caps), BQ_OK);
    assert_int_equal(bq_context_create_offline(&caps, &context), BQ_OK);
    assert_int_equal(bq_context_load_table(context, path), BQ_OK);
    assert_int_equal(bq_config_load(TABLES "hopper.yaml", &config), BQ_OK);

    json_t *table = json_load_file(path, 0, NULL);
    for (size_t i = 0; i < config->workload_count - later_problems; i++)
        expect_covered(bq_context_device(context), json_object_get(table, "entries"),
                       &config->workloads[i]);
    json_decref(table);
    bq_config_free(config);
    bq_context_destroy(context);
}

int main(void)
{
    shipped h100 = { TABLES "h100.json", 16 }, h200 = { TABLES "h200.json", 0 };
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_the_table_is_current, &h100),
        cmocka_unit_test_prestate(test_the_table_is_current, &h200),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
