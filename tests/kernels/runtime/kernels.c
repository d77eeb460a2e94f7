/*
 * Compiling: once per context, once per cache, side by side, and offline.
 */
#include <glob.h>
#include <sched.h>

#include "fixture.h"
#include "tests/support/backends/mock_table.h"

static const bq_plan small = { &mock_tiled, { { 8, 1 } } };

/* How many compiles a new context needs for one kernel, which must be the right one. */
static int compiles_for(const char *entry, const char *text)
{
    reopen("mock");
    int before = mock.compiles;
    void *kernel = NULL;
    OK(bq_device_kernel(the.site.device, entry, text, &kernel));
    assert_string_equal(kernel, text);
    return mock.compiles - before;
}

static const char *cached_file(size_t index)
{
    glob_t found;
    assert_int_equal(glob("kernels/*", 0, NULL, &found), 0);
    assert_true(index < found.gl_pathc);
    const char *path = text_format("%s", found.gl_pathv[index]);
    globfree(&found);
    return path;
}

static void write_bytes(const char *path, const char *bytes, size_t count)
{
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, count, file), count);
    fclose(file);
}

static void test_the_key(void **state)
{
    assert_int_equal(compiles_for("a", "text"), 1);
    assert_int_equal(compiles_for("a", "text"), 0);
    assert_int_equal(compiles_for("b", "text"), 1);
    assert_int_equal(compiles_for("a", "text 2"), 1);
    mock.toolchain = "mock 2";
    assert_int_equal(compiles_for("a", "text"), 1);
    assert_int_equal(folder_entries("kernels"), 4);
}

static void test_any_damage_costs_one_compile(void **state)
{
    compiles_for("a", "text");
    const char *path = cached_file(0);
    size_t count = 0;
    char *bytes = file_read(path, &count);
    for (size_t i = 0; i < count; i++) {
        write_bytes(path, bytes, i);
        assert_int_equal(compiles_for("a", "text"), 1);
        bytes[i] ^= 0x40;
        write_bytes(path, bytes, count);
        bytes[i] ^= 0x40;
        assert_int_equal(compiles_for("a", "text"), 1);
    }
    assert_int_equal(compiles_for("a", "text"), 0);
    assert_int_equal(folder_entries("kernels"), 1);
}

static void test_a_file_under_another_name_is_not_believed(void **state)
{
    compiles_for("a", "one");
    compiles_for("a", "two");
    assert_int_equal(rename(cached_file(0), cached_file(1)), 0);
    assert_int_equal(compiles_for("a", "one") + compiles_for("a", "two"), 2);
}

static void test_where_the_cache_is(void **state)
{
    static const char *const cases[][4] = {
        { "mine/deep", "xdg", "home", "mine/deep" },
        { "", "xdg", "home", "xdg/bqtune" },
        { "", "", "home", "home/.cache/bqtune" },
        { "", "", "", NULL },
        { "a_file/below", "", "", NULL },
    };
    file_write("a_file", "");
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        setenv("BQ_CACHE_DIR", cases[i][0], 1);
        setenv("XDG_CACHE_HOME", cases[i][1], 1);
        setenv("HOME", cases[i][2], 1);
        assert_int_equal(compiles_for("a", "text"), 1);
        assert_int_equal(compiles_for("a", "text"), cases[i][3] == NULL);
        if (cases[i][3])
            assert_int_equal(folder_entries(cases[i][3]), 1);
    }
}

static void test_kernel_keys(void **state)
{
    const bq_plan plans[] = { small,
                              { &mock_tiled, { { 8, 4 } } },
                              { &mock_tiled, { { 16, 1 } } },
                              { .family = &mock_vendor } };
    uint64_t keys[BQ_COUNT(plans)];
    for (size_t i = 0; i < BQ_COUNT(plans); i++)
        OK(bq_plan_kernel_key(&the.site, &plans[i], &keys[i]));
    assert_true(keys[0] && keys[0] == keys[1] && keys[0] != keys[2] && !keys[3]);
    FAILS(bq_plan_compile(&the.site, &(bq_plan){ &mock_tiled, { { 7, 1 } } }), BQ_ERR_UNSUPPORTED,
          "axis's values");
}

static void test_compiling_offline_fills_the_cache(void **state)
{
    static const char *const targets[] = { "mock_1", "mock_2" };
    bq_caps caps = { .size = sizeof caps };
    FAILS(bq_caps_of_target("vax", &caps), BQ_ERR_INPUT, "\"vax\"");
    for (size_t i = 0; i < BQ_COUNT(targets); i++) {
        bq_context *offline = NULL;
        OK(bq_caps_of_target(targets[i], &caps));
        OK(bq_context_create_offline(&caps, &offline));
        bq_site site = { .device = bq_context_device(offline),
                         .problem = &the.problem,
                         .layout = &mock_layout };
        bq_plan plan;
        OK(bq_plan_default(&site, 1, &plan));
        OK(bq_plan_compile(&site, &plan));
        FAILS(bq_op_create(offline, &the.problem, &the.tensor, &the.op), BQ_ERR_UNSUPPORTED,
              "offline");
        bq_context_destroy(offline);
    }
    assert_int_equal(mock.kernel_loads, 0);
    OK(bq_op_bind_plan(the.weight, &the.problem, &small, NULL, &the.op));
    assert_int_equal(mock.compiles, 2);
}

static void test_a_failed_compile_is_reported_and_not_kept(void **state)
{
    mock.broken_source = "tiled 64";
    FAILS(rebind(NULL), BQ_ERR_COMPILE, "loading " TILED(64, 1) ": syntax error");
    mock.broken_source = NULL;
    OK(rebind(NULL));
}

static void test_a_binding_compiles_side_by_side(void **state)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) < 2) {
        print_message("skipped: there is only one processor\n");
        skip();
    }
    mock.compile_company = 2;
    OK(rebind(NULL));
    assert_true(mock.most_compiling >= 2);
}

static void *bind_twice(void *number)
{
    for (int i = 0; i < 2; i++) {
        bq_op *op = NULL;
        if (*(size_t *)number % 2 && bq_context_add_table(the.context, &bq_table_mock) != BQ_OK)
            return "a table was refused";
        bq_op_options options = BQ_INIT(bq_op_options, .ignore_tables = i == 0);
        if (bq_op_create(the.context, &the.problem, &the.tensor, &op) != BQ_OK)
            return "creating failed";
        bq_op_destroy(op);
        if (bq_op_bind(the.weight, &the.problem, &options, &op) != BQ_OK)
            return "binding failed";
        bq_op_destroy(op);
    }
    return NULL;
}

static void test_threads_load_each_kernel_once(void **state)
{
    mock.compile_company = 2;
    run_in_threads(bind_twice, 8);
    assert_int_equal(mock.compiles, 6 + 1);
    assert_int_equal(mock.kernel_loads, 6 + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(test_the_key),
        MOCK_TEST(test_any_damage_costs_one_compile),
        MOCK_TEST(test_a_file_under_another_name_is_not_believed),
        MOCK_TEST(test_where_the_cache_is),
        MOCK_TEST(test_kernel_keys),
        MOCK_TEST(test_compiling_offline_fills_the_cache),
        MOCK_TEST(test_a_failed_compile_is_reported_and_not_kept),
        MOCK_TEST(test_a_binding_compiles_side_by_side),
        MOCK_TEST(test_threads_load_each_kernel_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
