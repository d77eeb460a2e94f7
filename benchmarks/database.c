/*
 * bench_database FILE [TRIALS_PER_TOKEN_COUNT]: the time and memory that bqtune takes to read a
 * million trials. FILE is made if it is absent. The fewer trials a token count has, the more
 * problems there are, and the longer the table.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/records.h"
#include "tuner/base/cli.h"

enum { TRIALS = 1000000, TOKEN_COUNTS = 14, PLANS = 2000, REPEATS = 3 };

static bq_db_plan numbered_plan(int64_t number, char params[BQ_JSON_BYTES])
{
    snprintf(params, BQ_JSON_BYTES,
             "{\"tile_n\":128,\"tile_tokens\":%d,\"stages\":4,\"warps\":8,\"split_k\":1}",
             (int)(number % PLANS));
    return (bq_db_plan){ number % 5 ? "fused" : "vendor", "rows", params };
}

static void add_problem(const bq_db_run *run, int64_t n, int64_t trials_each)
{
    char params[TOKEN_COUNTS][BQ_JSON_BYTES];
    bq_db_range ranges[TOKEN_COUNTS];
    int64_t id = problem_with_n(run->db, n);
    for (int i = 0; i < TOKEN_COUNTS; i++) {
        bq_db_decision decision = { .tokens = 1 << i, .spread = 0.0123, .rel_error = 0.00234 };
        for (int64_t j = 0; j < trials_each; j++) {
            decision.plan = numbered_plan(31 * n + 101 * i + j, params[i]);
            decision.median_us = 10 + (double)(n + trials_each - j) / 7;
            DB_OK(add_timing(run, id, decision.tokens, decision.plan, decision.median_us));
        }
        decision.default_us = 1.1 * decision.median_us + 1;
        DB_OK(bq_db_decide(run, id, &decision));
        ranges[i] = (bq_db_range){ i + 1 < TOKEN_COUNTS ? decision.tokens : INT64_MAX,
                                   decision.plan.family, params[i] };
    }
    const bq_db_entry entry = { NULL, "rows", 1, 8192, ranges, TOKEN_COUNTS };
    DB_OK(bq_db_entry_store(run, id, &entry));
}

static void fill(const char *path, int64_t trials_each)
{
    bq_db *db = database(path);
    bq_db_run run = begin_run(db, (setting){ 0 });
    int64_t problems = 0;
    while (problems * TOKEN_COUNTS * trials_each < TRIALS) {
        DB_OK(bq_db_batch_begin(db));
        add_problem(&run, ++problems, trials_each);
        DB_OK(bq_db_batch_end(db, true));
    }
    printf("%lld problems, %lld trials\n", (long long)problems,
           (long long)problems * TOKEN_COUNTS * trials_each);
    bq_db_close(db);
}

/* Prints the worst of a few runs. */
static bool measure(char *path, char *command, char *format, char *view)
{
    char *arguments[] = { BQ_PROGRAM, command, "--db", path, "--format", format, view, NULL };
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    double seconds = 0;
    long kilobytes = 0;
    int status = 0;
    for (int i = 0; status == 0 && i < REPEATS; i++) {
        struct rusage usage = { 0 };
        pid_t child = 0;
        double start = bq_now();
        status = posix_spawn(&child, BQ_PROGRAM, &actions, NULL, arguments, environ);
        if (status == 0)
            wait4(child, &status, 0, &usage);
        double took = bq_now() - start;
        seconds = took > seconds ? took : seconds;
        kilobytes = usage.ru_maxrss > kilobytes ? usage.ru_maxrss : kilobytes;
    }
    posix_spawn_file_actions_destroy(&actions);
    printf("%-6s %-10s %-6s %5.2f s %4ld MiB\n", command, view ? view : "", format, seconds,
           kilobytes / 1024);
    return status == 0;
}

int main(int argc, char **argv)
{
    static char *const cases[][3] = {
        { "export", "header" },
        { "export", "json" },
        { "export", "csv" },
        { "query", "table", "best" },
        { "query", "csv", "best" },
        { "query", "json", "best" },
        { "query", "csv", "thresholds" },
        { "query", "csv", "strategies" },
    };
    int64_t trials_each = argc > 2 ? strtol(argv[2], NULL, 10) : 50;
    if (argc < 2 || argc > 3 || trials_each < 1 || trials_each > PLANS) {
        fputs("usage: bench_database FILE [TRIALS_PER_TOKEN_COUNT]\n", stderr);
        return BQ_EXIT_USAGE;
    }
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* or a failure outside a test says nothing */
    if (!file_exists(argv[1]))
        fill(argv[1], trials_each);
    for (size_t i = 0; i < BQ_COUNT(cases); i++)
        if (!measure(argv[1], cases[i][0], cases[i][1], cases[i][2]))
            return BQ_EXIT_FAILED;
    return BQ_EXIT_DONE;
}
