/* Jobs from clients, and what is served of their results. */
#include <poll.h>
#include <unistd.h>

#include "tests/support/daemon.h"

#define CLIENT(command, ...) BQTUNE(command, "--state", "s", __VA_ARGS__)

static const char *header_value(reply got, const char *name)
{
    expect_text(got.headers, name);
    const char *value = strstr(got.headers, name) + strlen(name) + 2;
    return text_format("%.*s", (int)strcspn(value, "\r"), value);
}

static void expect_filters(void)
{
    static const struct {
        const char *query;
        size_t rows;
    } cases[] = {
        { "format=NVFP4", 4 },
        { "n=128&k=64&tokens=64", 2 },
        { "op=dense&activation=bf16&timing=graph,cold", 8 },
        { "device=fake:0", 8 },
        { "device=gpu&n=64", 4 },
        { "device=1", 8 },
        { "device=cpu", 0 },
        { "k=65", 0 },
        { "activation=f16", 0 },
        { "activation=bfloat16", 8 },
        { "timing=eager,cold", 0 },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *body = expect_code(REQUEST(text_format("/v1/best?%s", cases[i].query)), 200);
        if (occurrences(body, "median_us") != cases[i].rows)
            fail_msg("%s gave %s", cases[i].query, body);
    }
}

static void test_results_are_served(void **state)
{
    SERVE("", NULL);
    assert_string_equal(expect_code(REQUEST("/v1/best"), 200), "[]\n");
    expect_code(REQUEST("/v1/table"), 404);
    expect_text(expect_code(REQUEST("/"), 200), "Nothing has been tuned");
    expect_ending(post("", SMALL_JOB), "done");

    reply table = REQUEST("/v1/table");
    const char *held = text_format("If-None-Match: %s", header_value(table, "ETag"));
    assert_string_equal(table.body, expect_exit(BQTUNE("export", "--db", "s/results.db"), 0));
    assert_string_equal(expect_code(REQUEST("/v1/table", "-H", held), 304), "");
    assert_string_equal(
        REQUEST("/v1/table?format=json&name=mine").body,
        BQTUNE("export", "--db", "s/results.db", "--format=json", "--name=mine").out);

    expect_ending(post("", "{workloads: {" FOUR_SHAPES ", tokens: [1, 64]}, device: fake}"),
                  "done");
    expect_text(expect_code(REQUEST("/v1/table", "-H", held), 200), "nvfp4");
    assert_string_equal(REQUEST("/v1/best").body,
                        BQTUNE("query", "--db", "s/results.db", "--format=json", "best").out);
    expect_filters();
    assert_string_equal(REQUEST("/").body, BQTUNE("report", "--db", "s/results.db").out);
    const char *metrics = REQUEST("/metrics").body;
    expect_text(metrics, "\nbqtune_jobs{device=\"fake:0\",state=\"done\"} 2\n");
    expect_text(metrics, "\nbqtune_http_responses_total{code=\"304\"} 1\n");
}

static bool is_alive(long pid)
{
    const char *status = RUN("cat", text_format("/proc/%ld/status", pid)).out;
    return *status && !strstr(status, "zombie");
}

static long last_binder(void)
{
    const char *found = NULL;
    for (const char *next = file_read("log", NULL); (next = strstr(next, "bind ")); next++)
        found = strchr(next + strlen("bind "), ' ');
    return found ? strtol(found, NULL, 10) : 0;
}

static void test_job_survives_kills(void **state)
{
    SERVE("bind_ms=100", NULL);
    const char *job = post("", SMALL_JOB);
    daemon_stop(SIGKILL);

    SERVE("bind_ms=100 log=log", NULL);
    await_text("log", "bind", 4);
    daemon_stop(SIGKILL);
    for (int waited_ms = 0; is_alive(last_binder()); waited_ms += 10, poll(NULL, 0, 10))
        assert_true(waited_ms < 30000);
    assert_string_equal(results("SELECT count(outcome) AS n FROM runs"), "n\n0\n");

    unlink("log");
    SERVE("bind_ms=100 log=log", NULL);
    await_text("log", "bind", 1);
    expect_text(daemon_stop(SIGTERM), "interrupted");
    assert_false(file_exists(SOCKET));

    SERVE("", NULL);
    expect_ending(job, "done");
    assert_string_equal(results("SELECT tokens, count(*) AS n FROM best GROUP BY 1"),
                        "tokens,n\n1,1\n64,1\n");
    assert_string_equal(results("SELECT count(*) AS n FROM measurements"
                                " WHERE phase = 'default' AND tokens = 1"),
                        "n\n1\n");
}

static void test_a_run_that_keeps_dying_is_given_up(void **state)
{
    SERVE("bind_ms=20 log=log", NULL);
    const char *job = post("", LONG_JOB);
    for (int attempt = 1; attempt <= 5; attempt++) {
        await_reply(job, text_format("\"attempts\":%d", attempt));
        unlink("log");
        await_reply(job, "Tuning 12");
        await_text("log", "bind", 3);
        const char *worker = RUN("cat", text_format("/proc/%ld/status", last_binder())).out;
        expect_text(worker, "PPid:");
        pid_t run = (pid_t)strtol(strstr(worker, "PPid:") + strlen("PPid:"), NULL, 10);
        expect_text(RUN("grep", "-c", "tune-job", text_format("/proc/%d/cmdline", run)).out, "1");
        assert_int_equal(kill(run, SIGKILL), 0);
    }
    expect_text(expect_ending(job, "failed"), "killed 5 times");
}

static void test_one_job_at_a_time_on_each_device(void **state)
{
    SERVE("devices=2 bind_ms=20", NULL);
    const char *first = post("", LONG_JOB), *second = post("?device=gpu", LONG_JOB);
    const char *third = post("?device=fake:0&kind=bench", SMALL_JOB);
    const char *fourth = post("?device=fake:0", SMALL_JOB);
    assert_string_equal(field(await_reply(first, "Tuning 12"), "device"), "fake:0");
    assert_string_equal(field(await_reply(second, "Tuning 12"), "device"), "fake:1");
    assert_int_equal(occurrences(REQUEST("/v1/devices").body, "running"), 2);
    assert_int_equal(occurrences(REQUEST("/v1/jobs?state=queued").body, "\"id\""), 2);
    expect_text(REQUEST("/v1/jobs?before=3&limit=1").body, "[{\"id\":2,");

    expect_code(REQUEST(fourth, "-X", "DELETE"), 200);
    expect_exit(CLIENT("jobs", "1", "--cancel"), 0);
    expect_ending(third, "done");
    expect_ending(first, "cancelled");
    assert_string_equal(field(expect_ending(fourth, "cancelled"), "started"), "null");
    expect_code(REQUEST(third, "-X", "DELETE"), 409);
    assert_string_equal(field(REQUEST(second).body, "state"), "running");
}

static void test_fifty_clients_during_a_run(void **state)
{
    enum { CLIENTS = 50 };
    static const char *const paths[] = { "/v1/best?n=64&tokens=1", "/v1/best?n=64&tokens=64",
                                         "/v1/jobs/1", "/healthz", "/v1/best?format=fp8_block" };
    const char *wanted[BQ_COUNT(paths)];
    SERVE("", NULL);
    expect_ending(post("", SMALL_JOB), "done");
    for (size_t i = 0; i < BQ_COUNT(paths); i++)
        wanted[i] = expect_code(REQUEST(paths[i]), 200);
    expect_text(wanted[1], "fake_inline");
    daemon_stop(SIGTERM);

    file_write("token", "0123456789abcdef\n");
    SERVE("bind_ms=20", "--listen", "127.0.0.1:0", "--token-file", "token");
    const char *job = post("", LONG_JOB);
    await_reply("/v1/best", "mxfp");
    process clients[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++)
        clients[i] = START_REQUEST(
            text_format("%s%s", i % 2 ? daemon_url() : "", paths[i % BQ_COUNT(paths)]),
            "--oauth2-bearer", "0123456789abcdef");
    for (size_t i = 0; i < CLIENTS; i++)
        assert_string_equal(expect_code(request_finish(clients[i]), 200),
                            wanted[i % BQ_COUNT(paths)]);
    assert_string_equal(field(REQUEST(job).body, "state"), "running");
}

static void test_microbenchmarks_share_a_worker(void **state)
{
    SERVE("log=log", NULL);
    const char *result = field(expect_ending(post("?kind=bench", SMALL_JOB), "done"), "result");
    assert_int_equal(occurrences(result, "\"source\":\"model\""), 2);
    long worker = last_binder();
    unlink("log");
    file_write("b.yaml", "\xef\xbb\xbf"
                         "device: fake\r\nworkloads: {" ONE_SHAPE ", tokens: 100}\r\n");
    expect_text(expect_exit(CLIENT("submit", "b.yaml", "--bench", "--wait", "--compare=resident",
                                   "--format=csv"),
                            0),
                ",14,"); /* fake_resident_us */
    assert_int_equal(last_binder(), worker);

    expect_ending(post("", SMALL_JOB), "done");
    assert_false(is_alive(worker));
    result = field(expect_ending(post("?kind=bench", SMALL_JOB), "done"), "result");
    assert_int_equal(occurrences(result, "\"source\":\"table\""), 2);
    expect_text(result, text_format("\"median_us\":%g,", best_scripted_us(1)));
    result = expect_ending(post("?kind=bench", "{device: fake, workloads: {" ONE_SHAPE
                                               ", tokens: 1}, timing: {launch: eager}}"),
                           "done");
    expect_text(result, "\"timing\":\"eager,cold\"");
    daemon_stop(SIGTERM);

    SERVE("log=log", "--keep-warm", "100ms");
    expect_ending(post("?kind=bench", SMALL_JOB), "done");
    await_reply("/metrics", "bqtune_worker_warm{device=\"fake:0\"} 0");
    assert_false(is_alive(last_binder()));
}

static void test_clients(void **state)
{
    file_write("t.yaml", SMALL_JOB);
    file_write("bad.yaml", "workloads:\n  format: fp9\n");
    finished result = CLIENT("submit", "t.yaml");
    expect_message(result, 1, "no answer from a daemon at s/bqtune.sock");
    expect_exit(BQTUNE("jobs"), 2);
    expect_text(CLIENT("submit", ".").err, "is a folder; expected a config");

    SERVE("lost=lost", NULL);
    assert_string_equal(expect_exit(CLIENT("jobs", "--format=json"), 0), "[]\n");
    assert_string_equal(expect_exit(CLIENT("submit", "t.yaml", "--budget", "1m 30s"), 0), "1\n");
    result = CLIENT("jobs", "1", "--wait");
    expect_text(expect_exit(result, 0), "Tuned 1 of 1 problem");
    assert_int_equal(occurrences(result.err, "Tuning 1 problem"), 1);
    assert_string_equal(field(REQUEST("/v1/jobs/1").body, "budget_s"), "90.0");
    expect_text(expect_exit(BQTUNE("jobs", "--socket", SOCKET, "--format=csv"), 0),
                "\n1,tune,done,fake:0,");

    expect_message(CLIENT("submit", "bad.yaml"), 2, "bad.yaml: job.yaml:2:");
    expect_exit(CLIENT("submit", "t.yaml", "--device", "fake:7"), 3);
    expect_exit(CLIENT("submit", "absent.yaml"), 2);
    expect_exit(CLIENT("jobs", "9"), 2);

    file_write("lost", "");
    expect_message(CLIENT("submit", "t.yaml", "--wait"), 1, "job 2 failed");
    unlink("lost");
    expect_text(expect_exit(CLIENT("submit", "t.yaml", "--wait", "--bench"), 0),
                " bf16 n=64 k=64 ");
}

static process start_following(const char *patience)
{
    file_write("t.yaml", SMALL_JOB);
    process client =
        START(BQ_PROGRAM, "submit", "--state", "s", "t.yaml", "--wait", "--patience", patience);
    await_text(text_format("/proc/self/fd/%d", client.err), "(tune on fake:0)", 1);
    return client;
}

static void test_a_client_outlasts_restarts(void **state)
{
    SERVE("others=1", NULL);
    process patient = start_following("1m"), hasty = start_following("100ms");
    daemon_stop(SIGTERM);
    expect_message(process_finish(hasty), 1, "following job 2: no answer");
    SERVE("others=1", NULL);
    daemon_stop(SIGKILL);
    SERVE("", NULL);
    expect_text(expect_exit(process_finish(patient), 0), "Tuned 1 of 1 problem");
}

static void test_a_client_knows_its_job_from_another(void **state)
{
    SERVE("others=1", NULL);
    process client = start_following("1m");
    kill(client.pid, SIGSTOP);
    daemon_stop(SIGKILL);
    assert_int_equal(rename("s", "old"), 0);
    SERVE("", NULL);
    expect_ending(post("", SMALL_JOB), "done");
    kill(client.pid, SIGCONT);
    expect_message(process_finish(client), 1, "another job by that id");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(test_results_are_served),
        DAEMON_TEST(test_job_survives_kills),
        DAEMON_TEST(test_a_run_that_keeps_dying_is_given_up),
        DAEMON_TEST(test_one_job_at_a_time_on_each_device),
        DAEMON_TEST(test_fifty_clients_during_a_run),
        DAEMON_TEST(test_microbenchmarks_share_a_worker),
        DAEMON_TEST(test_clients),
        DAEMON_TEST(test_a_client_outlasts_restarts),
        DAEMON_TEST(test_a_client_knows_its_job_from_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
