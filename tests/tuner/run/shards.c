/* run --shard, and what a merge of the shards gives. */
#include <signal.h>
#include <sqlite3.h>

#include "tests/support/run.h"

static void test_shards_make_the_whole(void **state)
{
    configure("", "", FOUR_SHAPES ", tokens: [1, 64]");
    static const char *const shards[] = { "0/3", "1/3", "2/3" };
    for (size_t i = 0; i < BQ_COUNT(shards); i++)
        expect_exit(BQTUNE("run", "t.yaml", "--shard", shards[i]), 0);
    assert_false(file_exists("t_table.h"));
    expect_exit(BQTUNE("merge", "-o", "t.db", "t.1-of-3.db", "t.2-of-3.db", "t.3-of-3.db"), 0);
    expect_rows("SELECT count(DISTINCT problem_id), count(DISTINCT run_id) FROM thresholds", "4,3");
    expect_rows("SELECT count(*) FROM (SELECT DISTINCT problem_id, run_id FROM trials)", "4");

    const char *table = expect_exit(BQTUNE("export", "--db", "t.db"), 0);
    tune();
    expect_rows("SELECT count(*) FROM measurements WHERE run_id = 4 AND phase = 'default'", "0");
    assert_string_equal(file_read("t_table.h", NULL), table);
}

/* The later run confirms a poor plan, and never meets the earlier one's. */
static void test_a_lesser_run_displaces_nothing(void **state)
{
    static const char plans[] = "SELECT tokens, params, confirmed FROM best";
    configure("", "", ONE_SHAPE ", tokens: [1, 64]");
    tune();
    const char *table = expect_exit(BQTUNE("export", "--db", "t.db"), 0), *best = rows(plans);
    configure("", "", ONE_SHAPE ", tokens: [1, 64], axes: {fake_inline: {split: 1}}");
    expect_exit(BQTUNE("run", "t.yaml", "--db", "later.db", "--no-table"), 0);
    expect_exit(BQTUNE("merge", "-o", "t.db", "later.db"), 0);
    assert_string_equal(expect_exit(BQTUNE("export", "--db", "t.db"), 0), table);
    expect_rows(plans, best);

    configure("", "", ONE_SHAPE ", tokens: [1, 64]");
    tune();
    expect_rows(plans, best);
}

static void test_more_shards_than_problems(void **state)
{
    configure("", "", ONE_SHAPE);
    expect_text(expect_exit(BQTUNE("run", "t.yaml", "--shard", "2/2"), 0), "no problem");
    expect_exit(BQTUNE("merge", "-o", "t.db", "t.2-of-2.db"), 0);
}

static void test_unfinished_shard_fails(void **state)
{
    configure("bind_ms=150", "budget: 1s",
              "format: [fp8_block, nvfp4, mxfp4, mxfp8], tokens: 1, activation: [bf16, f16, f32],"
              " shapes: [{n: 64, k: 64}, {n: 128, k: 64}]");
    expect_exit(BQTUNE("run", "t.yaml", "--shard", "1/1"), 1);
}

/* It runs twice, since a file that is already logged is opened differently from a new one. */
static void test_a_running_shard_shares_nothing(void **state)
{
    configure("bind_ms=20 log=log", "", FOUR_SHAPES);
    for (int pass = 0; pass < 2; pass++) {
        file_write("log", "");
        process running = START(BQ_PROGRAM, "run", "t.yaml", "--shard", "1/1");
        await_text("log", "bind", 4);
        sqlite3 *other = NULL;
        assert_int_equal(sqlite3_open("t.1-of-1.db", &other), SQLITE_OK);
        int code = sqlite3_exec(other, "SELECT * FROM runs", NULL, NULL, NULL);
        sqlite3_close(other);
        bool mapped = file_exists("t.1-of-1.db-shm");
        kill(running.pid, SIGKILL);
        process_finish(running);
        assert_int_equal(code, SQLITE_BUSY);
        assert_false(mapped);
    }
    expect_exit(BQTUNE("merge", "-o", "t.db", "t.1-of-1.db"), 0);
    expect_rows("SELECT count(DISTINCT run_id) FROM measurements", "2");
}

static void test_bad_shards(void **state)
{
    configure("", "", ONE_SHAPE);
    static const char *const bad[] = { "3/2", "1", "1/0", "-1/2", "1/2/3", "1/-2", "a/b", "/2" };
    for (size_t i = 0; i < BQ_COUNT(bad); i++) {
        expect_message(BQTUNE("run", "t.yaml", "--shard", bad[i]), 2, "expected I/N");
    }
    assert_int_equal(folder_entries("."), 1);
}

/* Runs what `slurm --dry-run` prints for its array job, as one of the array's tasks. */
static void run_as_task(const char *fake, int number)
{
    const char *commands = expect_exit(BQTUNE("slurm", "t.yaml", "--shards", "2", "--dry-run"), 0);
    expect_exit(
        RUN("env", text_format("BQ_FAKE=%s", fake), text_format("SLURM_ARRAY_TASK_ID=%d", number),
            "sh", "-c",
            text_format(
                "mkdir -p t.shards; set -- %.*s; for last; do :; done; sh -c \"${last#--wrap=}\"",
                (int)strcspn(commands, "\n"), commands)),
        0);
}

static void test_what_slurm_would_submit(void **state)
{
    configure("", "", FOUR_SHAPES ", tokens: 1");
    const char *commands =
        expect_exit(BQTUNE("slurm", "t.yaml", "--shards", "9", "--dry-run", "--", "-p", "a b"), 0);
    expect_text(commands, "--array=1-4 ");
    expect_text(commands, "--dependency=afterany:");
    assert_int_equal(occurrences(commands, " -p 'a b' "), 2);
    expect_text(expect_exit(BQTUNE("slurm", "quickstart", "--shards", "2", "--dry-run"), 0),
                "/configs/quickstart.yaml ");
    expect_exit(BQTUNE("slurm", "t.yaml", "--shards", "0", "--dry-run"), 2);
    expect_exit(BQTUNE("slurm", "t.yaml", "u.yaml", "--shards", "2", "--dry-run"), 2);
    expect_exit(BQTUNE("slurm", "t.yaml", "--shards", "2", "--budget", "soon", "--dry-run"), 2);
    assert_int_equal(folder_entries("."), 1);
    expect_exit(RUN("env", "PATH=/absent", BQ_PROGRAM, "slurm", "t.yaml", "--shards", "2"), 3);

    run_as_task("", 1);
    expect_text(BQTUNE("slurm", "t.yaml", "--shards", "2", "--dry-run").out, "--array=2 ");
    run_as_task("name=Other", 2);
    finished result = BQTUNE("slurm", "t.yaml", "--shards", "2", "--merge");
    expect_message(result, 1, "lacks 2 of 4 problems");
    assert_false(file_exists("t_table.h"));

    configure("", "", FOUR_SHAPES ", tokens: 2");
    expect_text(BQTUNE("slurm", "t.yaml", "--shards", "2", "--dry-run").out, "--array=1-2 ");
}

static void test_plugin_option(void **state)
{
    file_write("t.yaml", "{device: fake, workloads: {" ONE_SHAPE ", tokens: 1}}");
    expect_exit(BQTUNE("run", "t.yaml", "--plugin", "absent.so"), 2);
    expect_exit(BQTUNE("run", "t.yaml", "--plugin", BQ_FAKE_PLUGIN), 0);
    expect_rows("SELECT device FROM best", "Fake GPU");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_a_lesser_run_displaces_nothing),
        FOLDER_TEST(test_shards_make_the_whole),
        FOLDER_TEST(test_more_shards_than_problems),
        FOLDER_TEST(test_unfinished_shard_fails),
        FOLDER_TEST(test_bad_shards),
        FOLDER_TEST(test_a_running_shard_shares_nothing),
        FOLDER_TEST(test_what_slurm_would_submit),
        FOLDER_TEST(test_plugin_option),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
