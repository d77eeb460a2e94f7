/*
 * Tables as structs and as files: which one is used, what falls back, and what is refused.
 */
#include "fixture.h"
#include "tests/support/backends/mock_table.h"

/* mock_table.h as JSON, with ' for ". */
static const char table_json[] =
    "{'bq_table':1,'name':'mock','backend':'mock','device':'Mock Device','units':4,\r\n"
    "'timing':'graph,cold','entries':[{'problem':{'n':8,'k':64,'format':'nvfp4'},\r\n"
    "'layout':'mock_plain.1','min_tuned':1,'max_tuned':8192,'ranges':[\r\n"
    "{'max_tokens':16,'family':'mock_tiled','params':{'tile':16,'split':4}},\r\n"
    "{'max_tokens':64,'family':'mock_tiled','params':{'tile':32,'split':1}},\r\n"
    "{'max_tokens':256,'family':'mock_tiled','params':{'tile':128,'split':1}},\r\n"
    "{'max_tokens':null,'family':'mock_vendor','params':{}}]}]}\r\n";

static void write_edited(const char *before, const char *after)
{
    const char *place = strstr(table_json, before);
    assert_non_null(place);
    char *text = text_format("%.*s%s%s", (int)(place - table_json), table_json, after,
                             place + strlen(before));
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    file_write("table.json", text);
}

static bq_status load_edited(const char *before, const char *after)
{
    write_edited(before, after);
    return bq_context_load_table(the.context, "table.json");
}

static void expect_the_table(void)
{
    static const struct {
        int64_t first, last;
        const char *plan;
    } ranges[] = { { 1, 16, TILED(16, 4) },
                   { 17, 64, TILED(32, 1) },
                   { 65, 256, TILED(128, 1) },
                   { 257, BQ_ANY_TOKENS, VENDOR } };
    for (size_t i = 0; i < BQ_COUNT(ranges); i++) {
        int64_t last = ranges[i].last < BQ_MAX_EXTENT ? ranges[i].last : BQ_MAX_EXTENT;
        expect_plan(ranges[i].first, ranges[i].plan, BQ_SOURCE_TABLE);
        expect_plan(last, ranges[i].plan, BQ_SOURCE_TABLE);
        assert_int_equal(choice_at(last).min_tokens, ranges[i].first);
        assert_int_equal(choice_at(last).max_tokens, ranges[i].last);
    }
}

static void test_a_struct_and_a_file_agree(void **state)
{
    OK(bq_context_add_table(the.context, &bq_table_mock));
    OK(rebind(NULL));
    expect_the_table();

    static const char *const starts[] = { "{", "\xef\xbb\xbf{", "\n {'note':'a later key'," };
    for (size_t i = 0; i < BQ_COUNT(starts); i++) {
        write_edited("{", starts[i]);
        setenv("BQ_TABLE", "table.json", 1);
        reopen("mock");
        OK(rebind(&BQ_INIT(bq_op_options, .strict = true)));
        expect_the_table();
    }
}

static void test_bad_files(void **state)
{
    static const struct {
        const char *before, *after, *message;
    } cases[] = {
        { "]}]}", "]}", "loading table.json: line 8" },
        { "{", "/* A table */", "looks like a C header" },
        { "'bq_table':1,", "", "not a dispatch table" },
        { "'bq_table':1", "'bq_table':3", "version is 3" },
        { "'entries':[", "'failures':{},'entries':[", "failures must be an array" },
        { "'entries':[", "'failures':[{'problem':{}}],'entries':[", "failure 1: layout must be" },
        { "'units':4", "'units':4,'units':5", "duplicate" },
        { "'units':4", "'units':4294967300", "units is 4294967300" },
        { "'device':'Mock Device',", "", "device" },
        { "'units':4", "'units':'4'", "units must be an integer" },
        { "'entries':[", "'entries':1,'rest':[", "entries must be an array" },
        { "'entries':[", "'entries':[7,", "entry 1: problem must be an object" },
        { "'ranges':[", "'ranges':[],'rest':[", "at least one range" },
        { "'k':64", "'k':65", "entry 1: k is 65" },
        { "'min_tuned':1", "'min_tuned':9000", "min_tuned is 9000" },
        { "'max_tokens':16", "'max_tokens':0", "range 1 ends at 0" },
        { "'max_tokens':16", "'max_tokens':64", "range 2 ends at 64" },
        { "'max_tokens':16", "'max_tokens':null", "range 2 ends at 64" },
        { "'max_tokens':16", "'max_tokens':16.5", "range 1: max_tokens must be an integer" },
        { "'max_tokens':null", "'max_tokens':8192", "the last range ends at 8192" },
        { "'params':{}", "'params':'{}'", "entry 1: range 4: params must be an object" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        expect_failure(cases[i].after, load_edited(cases[i].before, cases[i].after), BQ_ERR_INPUT,
                       cases[i].message);
    file_write("empty.json", "");
    FAILS(bq_context_load_table(the.context, "empty.json"), BQ_ERR_INPUT, "loading empty.json");
    FAILS(bq_context_load_table(the.context, "."), BQ_ERR_IO, "directory");
    FAILS(rebind(&BQ_INIT(bq_op_options, .strict = true)), BQ_ERR_MISS, "there is no table");

    bq_context *context = NULL;
    setenv("BQ_TABLE", "absent.json", 1);
    FAILS(bq_context_create("mock", &context), BQ_ERR_IO, "BQ_TABLE: opening absent.json");
    assert_null(context);
}

static void test_bad_structs(void **state)
{
    bq_table table = bq_table_mock;
    bq_table_entry entry = mock_entries[0];
    table.entries = &entry;
    entry.ranges = NULL;
    FAILS(bq_context_add_table(the.context, &table), BQ_ERR_INPUT, "table mock: entry 1");
    table.entries = NULL;
    FAILS(bq_context_add_table(the.context, &table), BQ_ERR_INPUT, "its entries");
    table.version = 0;
    FAILS(bq_context_add_table(the.context, &table), BQ_ERR_INPUT, "version is 0");
}

static void test_tables_that_do_not_apply(void **state)
{
    static const struct {
        const char *before, *after, *reason;
    } cases[] = {
        { "Mock Device", "Other Device", "is for Other Device" },
        { "'units':4", "'units':2", "with 2 units, not Mock Device with 4" },
        { "'backend':'mock'", "'backend':'cpu'", "table mock is for" },
        { "4,\r\n'timing':'graph,cold','entries':[", "2,'entries':[],'rest':[", "with 2 units" },
        { "mock_plain.1", "mock_plain.0", "in another layout, mock_plain.0" },
        { "'n':8", "'n':9", "no table has this problem" },
        { "nvfp4", "mxfp4", "no table has this problem" },
        { "'n':8", "'n':8,'activation':'f16'", "no table has this problem" },
        { "'n':8", "'n':8,'quantize_activations':true", "no table has this problem" },
        { "'n':8", "'n':8,'op':'embedding'", "no table has this problem" },
        { "'n':8", "'n':8,'later':1", "no table has this problem" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        write_edited(cases[i].before, cases[i].after);
        setenv("BQ_TABLE", "table.json", 1);
        reopen("mock");
        FAILS(rebind(&BQ_INIT(bq_op_options, .strict = true)), BQ_ERR_MISS, cases[i].reason);
        OK(rebind(NULL));
        expect_plan(64, TILED(64, 1), BQ_SOURCE_MODEL);
        expect_text(choice_at(64).reason, cases[i].reason);
    }
}

static void test_each_ignored_table_is_named(void **state)
{
    OK(load_edited("Mock Device", "Other Device"));
    OK(bq_context_add_table(the.context, &bq_table_mock));
    OK(load_edited("'units':4", "'units':2"));
    expect_text(bq_context_ignored_table(the.context, 0), "with 2 units, not Mock Device with 4");
    expect_text(bq_context_ignored_table(the.context, 1), "table mock is for Other Device");
    assert_null(bq_context_ignored_table(the.context, 2));
}

#define FAILURE(n, plan)                                                                           \
    "{'problem':{'n':" #n ",'k':64,'format':'nvfp4'},'layout':'mock_plain.1','family':" plan "}"
#define FAILED_TILE(n, tile) FAILURE(n, "'mock_tiled','params':{'split':1,'tile':" #tile "}")

/* The mock computes nothing, so it could pass no check. */
static void load_failures(const char *failures)
{
    setenv("BQ_CHECK_PLANS", "0", 1);
    reopen("mock");
    OK(load_edited("'bq_table':1", text_format("'bq_table':2,'failures':[%s]", failures)));
    OK(rebind(NULL));
}

static void test_a_plan_that_failed_is_never_launched(void **state)
{
    bq_op_options untuned = BQ_INIT(bq_op_options, .ignore_tables = true);
    load_failures(FAILED_TILE(8, 128) "," FAILURE(8, "'mock_gone','params':{}"));
    expect_plan(128, TILED(64, 1), BQ_SOURCE_MODEL);
    expect_text(choice_at(128).reason, "table mock lists it as failed");
    FAILS(rebind(&BQ_INIT(bq_op_options, .strict = true)), BQ_ERR_MISS, "lists it as failed");

    load_failures(FAILED_TILE(9, 128));
    expect_the_table();
    OK(rebind(&untuned));
    expect_plan(128, TILED(64, 1), BQ_SOURCE_MODEL);
    expect_text(choice_at(128).reason, "failed for another problem");

    load_failures(FAILED_TILE(8, 8) "," FAILED_TILE(8, 64) "," FAILED_TILE(8, 256));
    expect_the_table();
    OK(rebind(&untuned));
    expect_plan(128, VENDOR, BQ_SOURCE_MODEL);
}

static void test_a_last_resort_that_failed_takes_no_call(void **state)
{
    bq_args strided = call_of(1);
    strided.y_stride = 16;
    strided.workspace_bytes = 4096;
    load_failures(FAILURE(9, "'mock_plain','params':{}"));
    OK(bq_op_run(the.op, &strided, NULL));
    load_failures(FAILURE(8, "'mock_plain','params':{}"));
    FAILS(bq_op_run(the.op, &strided, NULL), BQ_ERR_UNSUPPORTED, "y is strided");
}

static void test_an_absent_axis_takes_its_default(void **state)
{
    OK(load_edited("'tile':32,'split':1", "'tile':32"));
    OK(rebind(&BQ_INIT(bq_op_options, .strict = true)));
    expect_the_table();
}

static void test_an_unusable_plan_falls_back_alone(void **state)
{
    static const struct {
        const char *plan, *reason;
    } cases[] = {
        { "'mock_gone','params':{}", "no family mock_gone" },
        { "'mock_tiled','params':{'split':1}", "tile" },
        { "'mock_tiled','params':{'tile':24,'split':1}", "not among its axis's values" },
        { "'mock_tiled','params':{'tile':32,'split':4}", "too wide to split" },
        { "'mock_tiled','params':{'tile':256,'split':1}", "syntax error" },
        { "'mock_many','params':{'sweet_spot':1}", "does not read this layout" },
        { "'cpu_portable','params':{'threads':1}", "another back end" },
        { "'mock_resident','params':{}", "yardstick" },
    };
    mock.broken_source = "tiled 256";
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        OK(load_edited("'mock_tiled','params':{'tile':32,'split':1}", cases[i].plan));
        FAILS(rebind(&BQ_INIT(bq_op_options, .strict = true)), BQ_ERR_MISS, cases[i].reason);
        OK(rebind(&BQ_INIT(bq_op_options, .strict = true, .max_tokens = 16)));
        OK(rebind(NULL));
        expect_plan(16, TILED(16, 4), BQ_SOURCE_TABLE);
        expect_plan(17, TILED(32, 1), BQ_SOURCE_MODEL);
        expect_plan(64, TILED(64, 1), BQ_SOURCE_MODEL);
        expect_plan(65, TILED(128, 1), BQ_SOURCE_TABLE);
        expect_text(choice_at(64).reason, cases[i].reason);
    }
}

static void test_a_vendor_plan_that_is_no_longer_there(void **state)
{
    for (int refuses = 0; refuses < 2; refuses++) {
        reopen("mock");
        mock.vendor_refuses = refuses;
        mock.no_library = !refuses;
        if (refuses) /* as if only the table's algorithm were gone */
            OK(bq_context_exclude_family(the.context, &mock_vendor));
        OK(bq_context_add_table(the.context, &bq_table_mock));
        OK(rebind(NULL));
        expect_plan(256, TILED(128, 1), BQ_SOURCE_TABLE);
        expect_plan(8192, TILED(256, 1), BQ_SOURCE_MODEL);
        expect_text(choice_at(8192).reason, refuses ? "no such algorithm" : "library is missing");
    }
}

static void test_later_tables_win_for_later_bindings(void **state)
{
    OK(bq_context_add_table(the.context, &bq_table_mock));
    OK(rebind(NULL));
    OK(load_edited("'tile':32", "'tile':8"));
    OK(load_edited("'n':8", "'n':9"));
    expect_the_table();
    OK(rebind(NULL));
    expect_plan(64, TILED(8, 1), BQ_SOURCE_TABLE);
    OK(rebind(&BQ_INIT(bq_op_options, .ignore_tables = true)));
    expect_plan(64, TILED(64, 1), BQ_SOURCE_MODEL);
}

static void test_a_table_timed_like_the_binding_is_preferred(void **state)
{
    bq_op_options dependent = BQ_INIT(bq_op_options, .dependent_launch = true);
    bq_table timed = bq_table_mock;
    timed.timing = "graph,cold,pdl";
    OK(bq_context_add_table(the.context, &timed));
    OK(rebind(NULL));
    expect_the_table();
    OK(load_edited("'tile':32", "'tile':8"));
    OK(rebind(&dependent));
    expect_the_table();
    OK(rebind(NULL));
    expect_plan(64, TILED(8, 1), BQ_SOURCE_TABLE);
}

static void test_a_table_decides_dependent_launch(void **state)
{
    static const struct {
        const char *device, *params, *plan;
        bq_source source;
    } cases[] = {
        { "mock:0", "'split':4,'dependent_launch':1", DEPENDENT(16, 4), BQ_SOURCE_TABLE },
        { "mock:0", "'dependent_launch':true,'split':4", DEPENDENT(16, 4), BQ_SOURCE_TABLE },
        { "mock:0", "'split':4,'dependent_launch':0", TILED(16, 4), BQ_SOURCE_TABLE },
        { "mock:0", "'split':4,'dependent_launch':'yes'", TILED(8, 4), BQ_SOURCE_MODEL },
        { "mock:1", "'split':4,'dependent_launch':1", TILED(16, 4), BQ_SOURCE_TABLE },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        reopen(cases[i].device);
        OK(load_edited("'split':4", cases[i].params));
        OK(rebind(NULL));
        expect_plan(1, cases[i].plan, cases[i].source);
        assert_int_equal(mock_launched.instance.site.dependent_launch,
                         strstr(cases[i].plan, "dependent") != NULL);
        expect_plan(17, TILED(32, 1), BQ_SOURCE_TABLE);
        assert_false(mock_launched.instance.site.dependent_launch);
    }
}

static bool starts_early(const bq_weight *weight)
{
    bq_args args = call_of(1);
    args.weight = weight;
    OK(bq_op_run(the.op, &args, NULL));
    return mock_launched.instance.site.dependent_launch;
}

static void test_a_weight_that_may_be_changing_is_not_read_early(void **state)
{
    static _Alignas(256) char storage[4096];
    bq_weight *theirs = NULL;
    OK(bq_weight_create(
        the.context, &the.problem, &the.tensor,
        &BQ_INIT(bq_weight_options, .storage = storage, .storage_bytes = sizeof storage), &theirs));
    OK(load_edited("'split':4", "'split':4,'dependent_launch':1"));
    OK(rebind(NULL));
    assert_true(starts_early(NULL));
    assert_false(starts_early(theirs));

    bq_weight_declare_unchanging(theirs, true);
    bq_weight_declare_unchanging(the.weight, false);
    assert_true(starts_early(theirs));
    assert_false(starts_early(NULL));
    expect_plan(1, TILED(16, 4), BQ_SOURCE_TABLE);

    OK(rebind(&BQ_INIT(bq_op_options, .dependent_launch = true)));
    assert_true(starts_early(NULL));
    bq_weight_destroy(theirs);
}

static void test_a_table_picks_the_layout(void **state)
{
    OK(load_edited("mock_plain.1", "mock_opaque.1"));
    OK(bq_op_create(the.context, &the.problem, &the.tensor, &the.op));
    assert_string_equal(choice_at(1).layout, "mock_opaque.1");
    assert_string_equal(choice_at(1).family, "mock_many");
    FAILS(bq_weight_read(bq_op_weight(the.op), &the.tensor, NULL), BQ_ERR_UNSUPPORTED, "read back");
}

static void test_beyond_what_was_measured(void **state)
{
    const bq_table_range range = { BQ_ANY_TOKENS, "mock_tiled", "{\"tile\":128,\"split\":1}" };
    bq_table_entry entry = { mock_entries[0].problem, "mock_plain.1", 80, 150, 1, &range };
    bq_table table = bq_table_mock;
    table.entries = &entry;
    OK(bq_context_add_table(the.context, &table));
    OK(rebind(NULL));
    expect_plan(1, TILED(8, 4), BQ_SOURCE_MODEL);
    expect_plan(39, TILED(64, 1), BQ_SOURCE_MODEL);
    expect_plan(40, TILED(128, 1), BQ_SOURCE_TABLE);
    expect_plan(300, TILED(128, 1), BQ_SOURCE_TABLE);
    expect_plan(512, TILED(128, 1), BQ_SOURCE_TABLE); /* 104 us against 84: not by enough */
    expect_plan(8192, VENDOR, BQ_SOURCE_MODEL);
    expect_text(choice_at(8192).reason, "only from 80 to 150 tokens");

    OK(rebind(&BQ_INIT(bq_op_options, .strict = true)));
    expect_plan(1, TILED(128, 1), BQ_SOURCE_TABLE);
    expect_plan(8192, TILED(128, 1), BQ_SOURCE_TABLE);
}

static void test_max_tokens_loads_less(void **state)
{
    OK(bq_context_add_table(the.context, &bq_table_mock));
    OK(rebind(&BQ_INIT(bq_op_options, .max_tokens = 17)));
    assert_int_equal(mock.kernels, 3); /* with the last resort */
    assert_int_equal(mock.instances, 0);
    expect_plan(9000, TILED(32, 1), BQ_SOURCE_TABLE);
    expect_text(choice_at(65).reason, "up to 17 tokens");
    FAILS(rebind(&BQ_INIT(bq_op_options, .max_tokens = -1)), BQ_ERR_INPUT, "max_tokens is -1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(test_a_struct_and_a_file_agree),
        MOCK_TEST(test_bad_files),
        MOCK_TEST(test_bad_structs),
        MOCK_TEST(test_tables_that_do_not_apply),
        MOCK_TEST(test_each_ignored_table_is_named),
        MOCK_TEST(test_a_plan_that_failed_is_never_launched),
        MOCK_TEST(test_a_last_resort_that_failed_takes_no_call),
        MOCK_TEST(test_an_absent_axis_takes_its_default),
        MOCK_TEST(test_an_unusable_plan_falls_back_alone),
        MOCK_TEST(test_a_vendor_plan_that_is_no_longer_there),
        MOCK_TEST(test_later_tables_win_for_later_bindings),
        MOCK_TEST(test_a_table_timed_like_the_binding_is_preferred),
        MOCK_TEST(test_a_table_decides_dependent_launch),
        MOCK_TEST(test_a_weight_that_may_be_changing_is_not_read_early),
        MOCK_TEST(test_a_table_picks_the_layout),
        MOCK_TEST(test_beyond_what_was_measured),
        MOCK_TEST(test_max_tokens_loads_less),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
