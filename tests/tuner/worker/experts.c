/* What the worker launches to time a plan on experts, as the fake device's log has it. */
#include "tests/support/run.h"
#include "tuner/worker/worker.h"

enum { MOST_CALLS = 64, DRAWS = 8 };

/* The calls of a graph: how many distinct weights and routings they took, each equally often. */
typedef struct rotation {
    int copies, routings;
} rotation;

static int count_evenly_used(char (*words)[24], int count)
{
    int period = 1;
    while (period < count && strcmp(words[period], words[0]) != 0)
        period++;
    assert_int_equal(count % period, 0);
    for (int i = period; i < count; i++)
        assert_string_equal(words[i], words[i - period]);
    return period;
}

/* The graph is the last thing captured. Only the call that repeats the checked one follows it. */
static rotation read_graph(int calls)
{
    char weights[MOST_CALLS][24], ids[MOST_CALLS][24];
    const char *line = file_read("calls.log", NULL);
    for (size_t skipped = occurrences(line, "\n") - 1 - (size_t)calls; skipped; skipped--)
        line = strchr(line, '\n') + 1;
    assert_in_range(calls, 1, MOST_CALLS);
    for (int i = 0; i < calls; i++, line = strchr(line, '\n') + 1)
        assert_int_equal(sscanf(line, "call %23s %23s", weights[i], ids[i]), 2);
    return (rotation){ count_evenly_used(weights, calls), count_evenly_used(ids, calls) };
}

/* An expert is as large as the fake's cache, and a rotation must come to four times that. */
static void graphs_keep_the_active_experts_cold(void **state)
{
    static const struct {
        int64_t tokens;
        int32_t call_us;
        bool full;
        rotation want;
    } cases[] = {
        { 1, 10, true, { 4, DRAWS } },   { 1, 300, false, { 4, DRAWS } },
        { 90, 10, false, { 2, 2 } },     { 90, 300, false, { 2, 2 } },
        { 90, 300, true, { 2, DRAWS } }, { 2, 10, false, { 4, DRAWS } },
    };
    setenv("BQ_FAKE", "log=calls.log reference=device", 1);
    assert_int_equal(bq_plugin_load(BQ_FAKE_PLUGIN), BQ_OK);
    bq_worker_options options = { .device = "fake",
                                  .plugins = (const char *const[]){ BQ_FAKE_PLUGIN },
                                  .plugin_count = 1,
                                  .program = BQ_PROGRAM };
    bq_worker *worker = NULL;
    assert_int_equal(bq_worker_start(&options, &worker), BQ_OK);
    bq_subject subject = { .problem = BQ_INIT(bq_problem, .op = BQ_OP_BATCHED, .experts = 16,
                                              .format = BQ_FORMAT_NVFP4, .n = 16, .k = 16) };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_plan plan = { bq_family_find("fake_batched"), { { cases[i].call_us } } };
        bq_measurement timed;
        subject.tokens = cases[i].tokens;
        assert_int_equal(cases[i].full
                             ? bq_worker_time(worker, &subject, &plan, &timed)
                             : bq_worker_screen(worker, &subject, &plan, INFINITY, &timed),
                         BQ_OK);
        assert_string_equal(timed.message, "");
        rotation got = read_graph(timed.calls_per_sample);
        if (got.copies != cases[i].want.copies || got.routings != cases[i].want.routings)
            fail_msg("case %zu: %d copies and %d routings", i, got.copies, got.routings);
    }
    bq_worker_stop(worker);
}

/* At 2 tokens, 31/16 experts of 144 bytes each, and 64 bytes a token, at 10,000 bytes a us. */
static void bench_leaves_out_the_rivals_that_no_family_offers(void **state)
{
    file_write("t.yaml", "{device: fake, plugins: '" BQ_FAKE_PLUGIN "', workloads: {op: batched,"
                         " format: nvfp4, shapes: {experts: 16, n: 16, k: 16}, tokens: 2}}");
    const char *csv = expect_exit(BQTUNE("bench", "t.yaml", "--format", "csv"), 0);
    expect_text(csv, "default_us,dequant_us,resident_us,roofline_us,workspace_bytes");
    expect_text(csv, ",,,0.0407,0,");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(graphs_keep_the_active_experts_cold),
        FOLDER_TEST(bench_leaves_out_the_rivals_that_no_family_offers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
