/* Callers that are too slow, too large or too many are turned away, and the others are served. */
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/support/daemon.h"

enum { MEBIBYTE = 1 << 20 };

static int call(const char *text)
{
    const struct sockaddr_un address = { AF_UNIX, SOCKET };
    int caller = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(caller, (const struct sockaddr *)&address, sizeof address), 0);
    if (*text) /* a silent caller may have been cut off already */
        assert_int_equal(send(caller, text, strlen(text), MSG_NOSIGNAL), strlen(text));
    return caller;
}

static bool is_cut_off(int caller, int patience_ms)
{
    return poll(&(struct pollfd){ caller, POLLRDHUP, 0 }, 1, patience_ms) == 1;
}

/* A good config, padded with a comment. */
static void write_job(const char *path, int bytes)
{
    file_write(path, text_format("%-*s", bytes, SMALL_JOB "\n#"));
}

static void test_slow_callers(void **state)
{
    file_write("shared", "");
    SERVE("shared=shared", "--timeout", "1s");
    process patient = START_REQUEST(text_format("%s?wait=2", post("", SMALL_JOB)));
    process uploading = START("sh", "-c",
                              "while echo '#'; do sleep 0.1; done | curl -q --silent --max-time 30 "
                              "--unix-socket " SOCKET " -X POST -T . http://localhost/v1/jobs");
    int silent = call(""), dripping = call("GET /healthz HTTP/1.1\r\nX-Slow: ");
    for (int drops = 0; !is_cut_off(dripping, 200); drops++) {
        assert_true(drops < 100);
        send(dripping, "x", 1, MSG_NOSIGNAL);
        expect_code(REQUEST("/healthz"), 200);
    }
    assert_true(is_cut_off(silent, 20000));
    enum { CURL_TIMED_OUT = 28 };
    finished upload = process_finish(uploading);
    assert_true(upload.status != 0 && upload.status != CURL_TIMED_OUT);
    expect_text(expect_code(request_finish(patient), 200), "\"finished\":null");
    close(silent);
    close(dripping);
}

static void test_sizes(void **state)
{
    SERVE("others=1", "--max-queue", "2");
    write_job("full", MEBIBYTE);
    write_job("over", MEBIBYTE + 1);
    expect_code(REQUEST("/v1/jobs", "--data-binary", "@over"), 413);
    expect_code(REQUEST("/v1/jobs", "--data-binary", "@over", "-H", "Transfer-Encoding: chunked"),
                413);
    expect_code(REQUEST("/v1/jobs", "--data-binary", "x", "-H", "Content-Length: 99999999999"),
                413);
    expect_code(REQUEST("/healthz", "-H", text_format("X-Long: %040000d", 0)), 431);

    const char *shapes = "{n: 1, k: 64}";
    for (int n = 2; n <= 150; n++)
        shapes = text_format("%s, {n: %d, k: 64}", shapes, n);
    const char *many = text_format("workloads: {format: nvfp4, shapes: [%s]}", shapes);
    expect_text(expect_code(REQUEST("/v1/jobs?kind=bench", "--data-binary", many), 400),
                "2100 calls");

    const char *first = post("", "@full");
    post("", SMALL_JOB);
    reply refused = REQUEST("/v1/jobs", "--data-binary", SMALL_JOB);
    expect_code(refused, 429);
    expect_text(refused.headers, "Retry-After");
    expect_code(REQUEST(first, "-X", "DELETE"), 200);
    assert_string_equal(post("", SMALL_JOB), "/v1/jobs/3");
}

static void test_too_many_connections(void **state)
{
    enum { CALLERS = 60 };
    file_write("token", "0123456789abcdef");
    SERVE("", "--max-connections", "2", "--timeout", "1m", "--listen", "127.0.0.1:0",
          "--token-file", "token");
    int callers[CALLERS] = { call(""), call("") };
    expect_code(REQUEST("/v1/jobs"), 503);
    expect_text(REQUEST("/healthz").headers, "Connection: close");
    expect_code(REQUEST("/v1/jobs/1", "-X", "DELETE"), 404);
    process patient = START(BQ_PROGRAM, "jobs", "--state", "s");
    await_text(text_format("/proc/self/fd/%d", patient.err), "too many connections", 1);
    close(callers[1]);
    expect_exit(process_finish(patient), 0);
    callers[1] = call("");
    for (int i = 2; i < CALLERS; i++)
        callers[i] = call("");
    assert_true(is_cut_off(callers[CALLERS - 1], 20000));
    assert_false(is_cut_off(callers[0], 0));
    expect_code(
        REQUEST(text_format("%s/healthz", daemon_url()), "--oauth2-bearer", "0123456789abcdef"),
        200);
    for (int i = 0; i < CALLERS; i++)
        close(callers[i]);
    await_reply("/healthz", "\"ok\"");
}

static const char *answer_to(int caller)
{
    char answer[4096] = "";
    assert_int_equal(poll(&(struct pollfd){ caller, POLLIN, 0 }, 1, 30000), 1);
    assert_true(read(caller, answer, sizeof answer - 1) > 0);
    close(caller);
    return text_format("%s", answer);
}

static void test_waiters_keep_no_one_out(void **state)
{
    enum { WAITERS = 200 }; /* more than the usual places and the spare ones */
    file_write("shared", "");
    SERVE("shared=shared", NULL);
    const char *job = post("", SMALL_JOB);
    int waiters[WAITERS];
    for (int i = 0; i < WAITERS; i++)
        waiters[i] = call("GET /v1/jobs/1?wait=60 HTTP/1.1\r\nHost: x\r\n\r\n");
    expect_code(REQUEST("/healthz"), 200);
    await_reply("/v1/devices", "waiting");
    post("", SMALL_JOB);
    expect_exit(BQTUNE("jobs", "--state", "s", "1", "--cancel"), 0);
    for (int i = 0; i < WAITERS; i++)
        expect_text(answer_to(waiters[i]), "200 OK");
    expect_ending(job, "cancelled");
}

static size_t files_of(pid_t pid)
{
    return folder_entries(text_format("/proc/%d/fd", (int)pid));
}

static void await_files(pid_t pid, size_t most)
{
    for (int waited_ms = 0; files_of(pid) > most; waited_ms += 10, poll(NULL, 0, 10))
        assert_true(waited_ms < 20000);
}

static void test_callers_that_leave(void **state)
{
    static const char *const requests[] = {
        "",
        "GET /v1/be",
        "GET / HTTP/1.1\r\nHost: x\r\n\r\n",
        "GET /v1/jobs/1?wait=60 HTTP/1.1\r\nHost: x\r\n\r\n",
        ("POST /v1/jobs HTTP/1.1\r\nHost: x\r\nContent-Length: 999\r\n\r\n" SMALL_JOB),
        "not HTTP\r\n\r\n",
    };
    file_write("shared", "");
    pid_t pid = SERVE("shared=shared", NULL);
    size_t files = files_of(pid);
    const char *job = post("", SMALL_JOB);
    for (int stay_ms = 0; stay_ms < 10; stay_ms++) {
        for (size_t i = 0; i < BQ_COUNT(requests); i++) {
            int caller = call(requests[i]);
            poll(NULL, 0, stay_ms);
            close(caller);
        }
    }
    enum { FILES_OF_A_JOB = 2 };
    await_files(pid, files + FILES_OF_A_JOB);
    unlink("shared");
    expect_ending(job, "done");
    expect_code(REQUEST("/v1/jobs/2"), 404);
    await_files(pid, files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(test_slow_callers),         DAEMON_TEST(test_sizes),
        DAEMON_TEST(test_too_many_connections), DAEMON_TEST(test_waiters_keep_no_one_out),
        DAEMON_TEST(test_callers_that_leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
