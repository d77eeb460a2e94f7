/*
 * The registry, what it refuses, and opening devices by name.
 */
#include "fixture.h"

#define LIST(type, ...) ((const type *const[]){ __VA_ARGS__, NULL })

static bq_status add_family(const bq_family *family)
{
    return bq_plugin_add(&(bq_plugin){ BQ_PLUGIN_VERSION, .families = LIST(bq_family, family) });
}

static bq_status add_driver(const bq_driver *driver)
{
    return bq_plugin_add(&(bq_plugin){ BQ_PLUGIN_VERSION, .drivers = LIST(bq_driver, driver) });
}

/* Adding what is there checks it and changes nothing. */
static void test_everything_registered_is_valid(void **state)
{
    size_t families = 0;
    for (; bq_family_at(families); families++) {
        const bq_family *family = bq_family_at(families);
        OK(add_family(family));
        assert_ptr_equal(bq_family_find(family->name), family);
        for (const char *const *layout = family->layouts; *layout; layout++)
            assert_non_null(bq_layout_find(*layout));
    }
    for (size_t i = 0; bq_driver_at(i); i++)
        OK(add_driver(bq_driver_at(i)));
    assert_ptr_equal(bq_family_at(families - 1), &mock_many);
    assert_ptr_equal(bq_usual_layout(the.context), &mock_layout);
    assert_null(bq_family_find(NULL));
}

static void test_bad_families(void **state)
{
    const bq_axis twins[] = { BQ_AXIS("tile", 1), BQ_AXIS("tile", 2) };
    const bq_axis quoted[] = { BQ_AXIS("tile", 1), BQ_AXIS("a\"b", 2) };
    const bq_axis open[] = { BQ_AXIS("tile", 1), { .name = "any" } };
    static const char *const messages[] = {
        "already a family named mock_tiled",
        "a family's name is NULL",
        "name is \"my kernel\"",
        "family mine: launch is missing",
        "family mine: code is missing",
        "reads no layout",
        "17 axes",
        "two axes are named tile",
        "an axis's name",
        "axis any is open",
        "a last resort cannot have declines",
        "no strategy 9",
        "defaults must give axes one of their values",
        "defaults is not a JSON object",
    };
    bq_family cases[BQ_COUNT(messages)];
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        cases[i] = mock_tiled;
        cases[i].name = "mine";
    }
    bq_family *next = cases;
    next++->name = "mock_tiled";
    next++->name = NULL;
    next++->name = "my kernel";
    next++->launch = NULL;
    next++->code = NULL;
    next++->layouts = (const char *const[]){ NULL };
    next++->axis_count = BQ_MAX_AXES + 1;
    next++->axes = twins;
    next++->axes = quoted;
    next++->axes = open;
    next++->last_resort = true;
    next++->strategy = 9;
    next++->defaults = "{\"tile\":7}";
    next->defaults = "tile=8";
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        FAILS(add_family(&cases[i]), BQ_ERR_INPUT, messages[i]);
    assert_null(bq_family_find("mine"));
}

static void test_bad_drivers_and_layouts(void **state)
{
    bq_driver driver = mock_driver;
    driver.name = "gpu";
    FAILS(add_driver(&driver), BQ_ERR_INPUT, "reserved");
    driver.name = "mine:0";
    FAILS(add_driver(&driver), BQ_ERR_INPUT, "a driver's name");
    driver.name = "mine";
    driver.kernel_load = NULL;
    FAILS(add_driver(&driver), BQ_ERR_INPUT, "it has toolchain: kernel_load is missing");
    driver.copy = NULL;
    FAILS(add_driver(&driver), BQ_ERR_INPUT, "driver mine: copy is missing");

    bq_layout layout = { .name = "mine.1", .backend = "mock" };
    FAILS(bq_plugin_add(&(bq_plugin){ BQ_PLUGIN_VERSION, .layouts = LIST(bq_layout, &layout) }),
          BQ_ERR_INPUT, "layout mine.1: bytes is missing");
}

static void test_a_refused_plugin_adds_nothing(void **state)
{
    bq_layout layout = mock_layout;
    bq_family twin = mock_plain;
    layout.name = "mine.1";
    bq_plugin plugin = { BQ_PLUGIN_VERSION, LIST(bq_family, &twin), LIST(bq_layout, &layout),
                         NULL };
    FAILS(bq_plugin_add(&plugin), BQ_ERR_INPUT, "already a family named mock_plain");
    OK(bq_plugin_add(&mock_plugin));
    assert_null(bq_layout_find("mine.1"));

    plugin.version = 99;
    FAILS(bq_plugin_add(&plugin), BQ_ERR_INPUT, "version is 99");
    plugin.version = 0;
    FAILS(bq_plugin_add(&plugin), BQ_ERR_INPUT, "version is 0");
    FAILS(bq_plugin_load("./absent.so"), BQ_ERR_INPUT, "loading plug-in ./absent.so");
    FAILS(bq_plugin_load("libm.so.6"), BQ_ERR_INPUT, "does not export bq_plugin_entry");
}

static void test_device_names(void **state)
{
    static const struct {
        const char *name;
        bq_status status;
        const char *message;
    } cases[] = {
        { "cpu", BQ_OK, "" },
        { "cpu:0", BQ_OK, "" },
        { "mock:1", BQ_OK, "" },
        { "gpu", BQ_OK, "" },
        { "auto", BQ_OK, "" },
        { "mock:2", BQ_ERR_NO_DEVICE, "has 2 devices" },
        { "mock:4294967296", BQ_ERR_NO_DEVICE, "has 2 devices" },
        { "tpu:0", BQ_ERR_NO_DEVICE, "cpu, mock" },
        { "mock:", BQ_ERR_INPUT, "opening device \"mock:\"" },
        { "mock:-1", BQ_ERR_INPUT, "cuda:0" },
        { "mock:0x", BQ_ERR_INPUT, "cuda:0" },
        { "", BQ_ERR_INPUT, "cuda:0" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *name = cases[i].name;
        bq_context *context = the.context;
        expect_failure(name, bq_context_create(name, &context), cases[i].status, cases[i].message);
        assert_true((context != NULL) == (cases[i].status == BQ_OK));
        if (context)
            assert_true(bq_context_device(context)->driver->gpu == (name[0] != 'c'));
        bq_context_destroy(context);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(test_everything_registered_is_valid),
        MOCK_TEST(test_bad_families),
        MOCK_TEST(test_bad_drivers_and_layouts),
        MOCK_TEST(test_a_refused_plugin_adds_nothing),
        MOCK_TEST(test_device_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
