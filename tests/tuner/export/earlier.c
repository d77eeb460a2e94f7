/* What outlives a table's being written over, by `run`, `export` and `slurm`. */
#include <signal.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/run.h"

#define RANGE ONE_SHAPE ", tokens: {min: 1, max: 1024}"
#define OTHER_SHAPE "format: nvfp4, shapes: [{n: 64, k: 64}], tokens: 4"
#define JSON "t_table.json"
#define HEADER "t_table.h"

static void clone_afresh(void)
{
    assert_int_equal(unlink("t.db"), 0);
}

static void expect_no_copy(void)
{
    assert_false(file_exists("t_table.earlier-1.json") || file_exists("t_table.earlier-1.h"));
}

static void expect_best_plans(int64_t most_tokens)
{
    bound binding = bind_problem("fake", JSON, ONE_PROBLEM, STRICT);
    for (int64_t tokens = 1; tokens <= most_tokens; tokens *= 2)
        expect_between(scripted_us(&binding, tokens) / best_scripted_us(tokens), 1, 1.01);
    unbind(&binding);
}

static void an_interrupted_run_changes_nothing(void **state)
{
    configure("faults=wrong", "", RANGE "}, {" OTHER_SHAPE);
    tune();
    const char *json = file_read(JSON, NULL), *header = file_read(HEADER, NULL);
    expect_text(json, "fake_wrong");
    static const char *const changes[] = { "", "", "driver=2" };
    for (size_t i = 0; i < BQ_COUNT(changes); i++) {
        if (!*changes[i])
            clone_afresh();
        if (i < 2)
            unlink(i ? HEADER : JSON); /* either file is enough */
        configure(text_format("bind_ms=100 log=log %s", changes[i]), "", RANGE);
        file_write("log", "");
        process running = START(BQ_PROGRAM, "run", "t.yaml");
        await_text("log", "bind", 3);
        kill(running.pid, SIGINT);
        finished result = process_finish(running);
        expect_text(expect_exit(result, 128 + SIGINT), "only the default was timed");
        expect_text(result.err, "the table keeps");
        assert_string_equal(file_read(JSON, NULL), json);
        assert_string_equal(file_read(HEADER, NULL), header);
        expect_no_copy();
    }
}

static void better_plans_and_further_counts_are_taken(void **state)
{
    static const char poor[] = ONE_SHAPE ", tokens: {min: 1, max: 64}, families: fake_inline,"
                                         " axes: {fake_inline: {tile: 128, split: 4, stages: 4}}";
    configure("", "", poor);
    tune();
    clone_afresh();
    configure("", "", ONE_SHAPE ", tokens: {min: 4, max: 8}");
    tune();
    expect_text(file_read(JSON, NULL),
                "3, \"family\": \"fake_inline\", \"params\": {\"tile\": 128");
    configure("", "", ONE_SHAPE ", tokens: {min: 1, max: 8}");
    tune();
    expect_best_plans(8);
    expect_text(file_read(JSON, NULL), "\"min_tuned\": 1, \"max_tuned\": 64");
    expect_text(file_read(JSON, NULL), "null, \"family\": \"fake_inline\", \"params\": "
                                       "{\"tile\": 128, \"split\": 4");
    configure("", "", RANGE);
    assert_null(strstr(tune().err, "the table keeps"));
    assert_string_equal(file_read(HEADER, NULL), BQTUNE("export", "--db", "t.db").out);
    expect_no_copy();
}

static void alter_database(const char *sql)
{
    sqlite3 *db = NULL;
    assert_int_equal(sqlite3_open("t.db", &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

/* The second run is right at both counts, but it has timed the earlier plan only at one. */
static void two_sets_of_plans_are_never_mixed(void **state)
{
    configure("", "",
              ONE_SHAPE
              ", tokens: [8, 1024], axes: {fake_inline: {split: 4}, fake_dequant: {algorithm: 2}}");
    tune();
    const char *json = file_read(JSON, NULL);
    clone_afresh();
    configure("", "", ONE_SHAPE ", tokens: [8, 1024]");
    expect_exit(BQTUNE("run", "t.yaml", "--no-table"), 0);
    alter_database("DELETE FROM progress; DELETE FROM measurement WHERE candidate_id IN "
                   "(SELECT id FROM candidate WHERE params = '{\"algorithm\":2}')");
    expect_text(BQTUNE("export", "--db", "t.db", "-o", JSON).err, "the table keeps");
    assert_string_equal(file_read(JSON, NULL), json);
}

static void export_with_fit(const char *family, int timings, int min_tokens, int max_tokens)
{
    const char *fit = text_format("{\"%s\":{\"code\":\"c\",\"timings\":%d,\"min_tokens\":%d,"
                                  "\"max_tokens\":%d,\"doubt\":0.1,\"constants\":{}}}",
                                  family, timings, min_tokens, max_tokens);
    alter_database(text_format("REPLACE INTO fit SELECT id, %d, nullif('%s', '') FROM environment",
                               timings, *family ? fit : ""));
    expect_exit(BQTUNE("export", "--db", "t.db", "-o", JSON), 0);
}

static void a_fit_is_kept_or_bettered_or_copied(void **state)
{
    static const struct {
        const char *family;
        int timings, min_tokens, max_tokens;
        bool kept, copied;
    } later[] = {
        { "a", 99, 1, 512, true, false },  { "", 99, 0, 0, true, false },
        { "a", 200, 2, 64, false, false }, { "a", 200, 2, 32, false, true },
        { "a", 200, 4, 512, false, true }, { "b", 200, 1, 512, false, true },
        { "", 200, 0, 0, false, true },
    };
    configure("", "", ONE_SHAPE ", tokens: 8");
    expect_exit(BQTUNE("run", "t.yaml", "--no-table"), 0);
    for (size_t i = 0; i < BQ_COUNT(later); i++) {
        export_with_fit("a", 100, 2, 64);
        export_with_fit(later[i].family, later[i].timings, later[i].min_tokens,
                        later[i].max_tokens);
        assert_int_equal(occurrences(file_read(JSON, NULL), "\"timings\": 100"), later[i].kept);
        assert_int_equal(unlink("t_table.earlier-1.json") == 0, later[i].copied);
        assert_int_equal(unlink(JSON), 0);
    }
}

static void a_finished_search_leaves_a_copy_of_what_it_never_timed(void **state)
{
    configure("", "", ONE_SHAPE ", tokens: 1024");
    tune();
    const char *json = file_read(JSON, NULL);
    clone_afresh();
    configure("", "", ONE_SHAPE ", tokens: 1024, strategies: inline");
    expect_text(tune().err, "copied to ./t_table.earlier-1.json");
    assert_null(strstr(file_read(JSON, NULL), "fake_dequant"));
    assert_string_equal(file_read("t_table.earlier-1.json", NULL), json);
}

static void a_narrower_search_of_the_same_database_leaves_a_copy(void **state)
{
    static const char *const limits[] = { "families: fake_inline", "strategies: dequant",
                                          "axes: {fake_inline: {tile: [32, 64]}}" };
    for (size_t i = 0; i < BQ_COUNT(limits); i++) {
        configure("", "", ONE_SHAPE ", tokens: [8, 1024]");
        tune();
        expect_no_copy();
        const char *json = file_read(JSON, NULL);
        configure("", "", text_format(ONE_SHAPE ", tokens: [8, 1024], %s", limits[i]));
        tune();
        assert_string_equal(file_read("t_table.earlier-1.json", NULL), json);
        expect_exit(RUN("sh", "-c", "rm t.db t_table.*"), 0);
    }
}

static void a_failure_stays_until_the_plan_is_shown_to_work(void **state)
{
    configure("", "", ONE_SHAPE ", tokens: [1, 1024]");
    tune();
    const char *whole = file_read(JSON, NULL), *problem = strstr(whole, "{\"problem\"");
    const char *failed = text_format(
        "%.*s, \"failures\": [%.*s\"family\": \"fake_dequant\", \"params\": {\"algorithm\": 1}}]}",
        (int)(strrchr(whole, '}') - whole), whole, (int)(strstr(problem, "\"min_tuned") - problem),
        problem);
    forget_results();
    file_write(JSON, failed);
    configure("", "", ONE_SHAPE ", tokens: 1");
    tune();
    expect_text(file_read(HEADER, NULL), "BQ_FAILED");
    expect_no_copy();
    configure("", "", ONE_SHAPE ", tokens: [1, 1024]");
    tune();
    assert_null(strstr(file_read(JSON, NULL), "failures"));
    expect_text(file_read("t_table.earlier-1.json", NULL), "failures");
}

static const char *replaced(const char *text, const char *part, const char *by)
{
    const char *found = strstr(text, part);
    return found ? text_format("%.*s%s%s", (int)(found - text), text, by,
                               replaced(found + strlen(part), part, by))
                 : text;
}

static void export_keeps_or_copies_whatever_it_finds(void **state)
{
    static const struct {
        const char *path, *part, *by;
        bool kept;
    } cases[] = {
        { JSON, "\n", "\r\n", true },
        { JSON, "{\"bq_table", "\xef\xbb\xbf {\"bq_table", true },
        { JSON, "\"activation\": \"bf16\", ", "", true },
        { HEADER, "\n", "\r\n", true },
        { HEADER, "fake_in", "fake_\"\n  /* } */ \"in", true },
        { JSON, "Fake GPU", "Other GPU", false },
        { JSON, "\"units\": 100", "\"units\": 99", false },
        { JSON, "\"timing\"", "\"unknown\"", false },
        { HEADER, "graph,cold", "eager,cold", false },
        { JSON, "\"bq_table\": 1", "\"bq_table\": 99", false },
        { JSON, "\n  {", "\n<<<<<<< HEAD\n  {", false },
        { JSON, "null", "7", false },
        { HEADER, "BQ_ANY_TOKENS", "\"", false },
        { HEADER, "#endif", "static const bq_table bq_table_more = { 1 };", false },
    };
    configure("", "", ONE_SHAPE ", tokens: [1, 64]");
    tune();
    clone_afresh();
    configure("", "", OTHER_SHAPE);
    expect_exit(BQTUNE("run", "t.yaml", "--no-table"), 0);
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *extension = strchr(cases[i].path, '.'), *good = file_read(cases[i].path, NULL);
        const char *path = text_format("%zu%s", i, extension);
        const char *copy = text_format("%zu.earlier-1%s", i, extension);
        const char *old = replaced(good, cases[i].part, cases[i].by);
        assert_string_not_equal(old, good);
        for (int pass = 0; pass < 2; pass++) {
            file_write(path, old);
            expect_exit(BQTUNE("export", "--db", "t.db", "-o", path), 0);
        }
        const char *now = file_read(path, NULL);
        if (!strstr(now, "nvfp4") || (strstr(now, "fp8_block") != NULL) != cases[i].kept ||
            file_exists(copy) == cases[i].kept)
            fail_msg("case %zu gave %s", i, now);
        assert_true(cases[i].kept || strcmp(file_read(copy, NULL), old) == 0);
        assert_false(file_exists(text_format("%zu.earlier-2%s", i, extension)));
    }
}

static void another_layout_stays_whole(void **state)
{
    configure("", "", ONE_SHAPE ", tokens: [1, 64]");
    tune();
    const char *other = replaced(file_read(JSON, NULL), "\"layout\": \"", "\"layout\": \"other_");
    clone_afresh();
    configure("", "", ONE_SHAPE ", tokens: 1");
    expect_exit(BQTUNE("run", "t.yaml", "--no-table"), 0);
    file_write(JSON, other);
    expect_exit(BQTUNE("export", "--db", "t.db", "-o", JSON), 0);
    assert_string_equal(file_read(JSON, NULL), other);
}

/* No one, however privileged, can write a file over a folder or into /proc. */
static void unwritable_outputs_are_found_before_any_work(void **state)
{
    static const char *const blocked[] = { "out/" HEADER, "out/" JSON, "out/t.db" };
    configure("log=log", "", RANGE);
    assert_int_equal(mkdir("out", 0777), 0);
    for (size_t i = 0; i < BQ_COUNT(blocked); i++) {
        assert_int_equal(mkdir(blocked[i], 0777), 0);
        finished results[] = { BQTUNE("run", "t.yaml", "-o", "out"),
                               RUN("env", "PATH=/absent", BQ_PROGRAM, "slurm", "t.yaml", "-o",
                                   "out", "--shards", "1") };
        for (size_t j = 0; j < BQ_COUNT(results); j++) {
            assert_in_range(results[j].status, 1, 2);
            expect_text(results[j].err, blocked[i]);
        }
        assert_int_equal(rmdir(blocked[i]), 0);
    }
    expect_exit(BQTUNE("run", "t.yaml", "--db", "t.db", "-o", "/proc"), 1);
    expect_exit(BQTUNE("run", "t.yaml", "--db", "/proc/t.db"), 1);
    assert_false(file_exists("log") || file_exists("t.db"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(an_interrupted_run_changes_nothing),
        FOLDER_TEST(better_plans_and_further_counts_are_taken),
        FOLDER_TEST(two_sets_of_plans_are_never_mixed),
        FOLDER_TEST(a_fit_is_kept_or_bettered_or_copied),
        FOLDER_TEST(a_finished_search_leaves_a_copy_of_what_it_never_timed),
        FOLDER_TEST(a_narrower_search_of_the_same_database_leaves_a_copy),
        FOLDER_TEST(a_failure_stays_until_the_plan_is_shown_to_work),
        FOLDER_TEST(export_keeps_or_copies_whatever_it_finds),
        FOLDER_TEST(another_layout_stays_whole),
        FOLDER_TEST(unwritable_outputs_are_found_before_any_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
