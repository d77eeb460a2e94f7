#include "tests/support/daemon.h"

#include <poll.h>
#include <sys/wait.h>

#include "tuner/base/cli.h"

enum { PATIENCE_S = 60, POLL_MS = 10, MOST_ARGUMENTS = 40 };

static process daemon_process;

static process start_joined(const char *const *first, const char *const *rest)
{
    const char *arguments[MOST_ARGUMENTS] = { 0 }, **next = arguments;
    while (*first)
        *next++ = *first++;
    while (*rest)
        *next++ = *rest++;
    return process_start(arguments);
}

static const char *daemon_log(void)
{
    return file_read(text_format("/proc/self/fd/%d", daemon_process.err), NULL);
}

pid_t daemon_start(const char *fake, const char *const *options)
{
    assert_int_equal(setenv("BQ_FAKE", fake, 1) | setenv("no_proxy", "*", 1), 0);
    daemon_process = start_joined(
        (const char *[]){ BQ_PROGRAM, "serve", "--state", "s", "--plugin", BQ_FAKE_PLUGIN, NULL },
        options);
    for (double end = bq_now() + PATIENCE_S; !strstr(daemon_log(), "Listening on");) {
        siginfo_t ended = { 0 };
        waitid(P_PID, (id_t)daemon_process.pid, &ended, WEXITED | WNOHANG | WNOWAIT);
        if (ended.si_pid || bq_now() > end)
            fail_msg("the daemon did not start:\n%s", daemon_log());
        poll(NULL, 0, POLL_MS);
    }
    return daemon_process.pid;
}

const char *daemon_stop(int signal)
{
    process stopped = daemon_process;
    daemon_process.pid = 0;
    assert_true(stopped.pid > 0);
    assert_int_equal(kill(stopped.pid, signal), 0);
    finished result = process_finish(stopped);
    expect_exit(result, signal == SIGTERM ? 0 : 128 + signal);
    return result.err;
}

int daemon_leave(void **state)
{
    if (daemon_process.pid)
        daemon_stop(SIGTERM);
    return folder_leave(state);
}

const char *daemon_url(void)
{
    const char *url = strstr(strstr(daemon_log(), "Listening on"), "http");
    return text_format("%.*s", (int)strcspn(url, "\n"), url);
}

process request_start(const char *const *target_and_options)
{
    const char *target = target_and_options[0];
    bool local = target[0] == '/';
    return start_joined(
        (const char *[]){ "curl", "-q", "--silent", "--include", "--max-time", "60",
                          text_format("%s%s", local ? "http://localhost" : "", target),
                          local ? "--unix-socket" : NULL, SOCKET, NULL },
        target_and_options + 1);
}

/* The code is 0 if no answer came. "100 Continue" is none. */
reply request_finish(process running)
{
    char *text = process_finish(running).out;
    reply got = { 0, "", "" };
    for (char *end; got.code == 0 && (end = strstr(text, "\r\n\r\n")); text = end + 4) {
        *end = '\0';
        int code = (int)strtol(strchr(text, ' '), NULL, 10);
        got = (reply){ code == 100 ? 0 : code, text, end + 4 };
    }
    return got;
}

const char *expect_code(reply got, int code)
{
    if (got.code != code)
        fail_msg("expected %d, and got:\n%s\n%s", code, got.headers, got.body);
    return got.body;
}

const char *field(const char *json, const char *name)
{
    json_t *object = json_loads(json, 0, NULL);
    const json_t *value = json_object_get(object, name);
    if (!value)
        fail_msg("no \"%s\" in %s", name, json);
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
    const char *text = text_format("%s", json_is_string(value) ? json_string_value(value) : dumped);
    free(dumped);
    json_decref(object);
    return text;
}

const char *post(const char *query, const char *config)
{
    reply got = REQUEST(text_format("/v1/jobs%s", query), "--data-binary", config);
    const char *path = text_format("/v1/jobs/%s", field(expect_code(got, 202), "id"));
    expect_text(got.headers, text_format("Location: %s", path));
    return path;
}

const char *await_reply(const char *path, const char *part)
{
    for (double end = bq_now() + PATIENCE_S;; poll(NULL, 0, 3 * POLL_MS)) {
        const char *body = REQUEST(path).body;
        if (strstr(body, part))
            return body;
        if (bq_now() > end)
            fail_msg("%s never held %s:\n%s\n%s", path, part, body, daemon_log());
    }
}

const char *expect_ending(const char *job, const char *state)
{
    const char *body = expect_code(REQUEST(text_format("%s?wait=55", job)), 200);
    expect_text(body, text_format("\"state\":\"%s\"", state));
    return body;
}

const char *results(const char *query)
{
    return expect_exit(BQTUNE("query", "--db", "s/results.db", "--format", "csv", query), 0);
}
