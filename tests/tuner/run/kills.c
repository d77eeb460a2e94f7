/*
 * SIGKILL at seeded random moments. The test adopts the orphans, so it sees every worker and
 * compiler end. A committed trial is one that another connection could read before the kill.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/support/run.h"

enum { KILLS = 100, KILLS_A_DATABASE = 20, LATEST_KILL_MS = 160, ORPHAN_PATIENCE_MS = 10000 };

#define WORK FOUR_SHAPES ", tokens: {min: 1, max: 256}"
#define COUNT "SELECT count(*) FROM measurements"

/* The first value as text, or "0" where the database is not made yet. */
static const char *peek(const char *query)
{
    sqlite3 *db = NULL;
    sqlite3_stmt *statement = NULL;
    const char *value = "0";
    if (sqlite3_open_v2("t.db", &db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
        sqlite3_busy_timeout(db, 10000) == SQLITE_OK &&
        sqlite3_prepare_v2(db, query, -1, &statement, NULL) == SQLITE_OK &&
        sqlite3_step(statement) == SQLITE_ROW)
        value = text_format("%s", sqlite3_column_text(statement, 0));
    sqlite3_finalize(statement);
    sqlite3_close(db);
    return value;
}

static void expect_no_process_left(void)
{
    for (int waited = 0; waited < ORPHAN_PATIENCE_MS;) {
        pid_t ended = waitpid(-1, NULL, WNOHANG);
        if (ended < 0 && errno == ECHILD)
            return;
        waited += ended == 0 && poll(NULL, 0, 1) == 0;
    }
    fail_msg("a worker outlived its run");
}

/* Returns whether the run had stored more when the kill came. */
static bool kill_a_run(int delay_ms, bool once_started)
{
    long before = strtol(peek(COUNT), NULL, 10);
    file_write("log", "");
    process running = START(BQ_PROGRAM, "run", "t.yaml");
    if (once_started)
        await_text("log", "bind", 1);
    poll(NULL, 0, delay_ms);
    long committed = strtol(peek(COUNT), NULL, 10);
    kill(running.pid, SIGKILL);
    expect_exit(process_finish(running), 128 + SIGKILL);
    expect_no_process_left();

    if (file_exists("t.db"))
        assert_string_equal(peek("PRAGMA integrity_check"), "ok");
    assert_in_range(strtol(peek(COUNT), NULL, 10), committed, INT32_MAX);
    assert_in_range(committed, before, INT32_MAX);
    return committed > before;
}

static void finish_the_work(void)
{
    configure("", "", WORK);
    expect_text(tune().out, "The search is finished");
    expect_rows("SELECT count(*), sum(params LIKE '%\"split\":2,\"stages\":3}' OR "
                "params = '{\"algorithm\":1}') FROM best",
                "36,36");
    expect_rows("SELECT count(*) FROM failures", "0");
    /* Only races, and the known plan beside which new ones are screened, time a plan again. */
    expect_rows("SELECT count(*) FROM measurements x JOIN measurements earlier "
                "USING (problem_id, tokens, family, params) WHERE earlier.run_id < x.run_id "
                "AND x.phase IN ('default', 'screen')",
                "0");
}

static void kills_lose_nothing_and_leave_no_worker(void **state)
{
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    unsigned seed = 1;
    int productive = 0;
    for (int done = 0; done < KILLS; done += KILLS_A_DATABASE) {
        forget_results();
        configure("bind_ms=3 compile_ms=30 log=log", "", WORK);
        for (int i = 0; i < KILLS_A_DATABASE; i++) {
            bool early = i % 4 == 0; /* while it starts, opens the database or resumes */
            productive += kill_a_run(rand_r(&seed) % (LATEST_KILL_MS / (early ? 8 : 1)), !early);
        }
        finish_the_work();
    }
    assert_in_range(productive, KILLS / 4, KILLS);
}

int main(void)
{
    const struct CMUnitTest tests[] = { FOLDER_TEST(kills_lose_nothing_and_leave_no_worker) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
