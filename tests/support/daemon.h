/* For tests that start the real daemon, with the fake device and the folder "s", and call curl. */
#ifndef BQ_TESTS_DAEMON_H
#define BQ_TESTS_DAEMON_H

#include <signal.h>

#include "db/answers.h"
#include "tests/support/run.h"

#define SOCKET "s/bqtune.sock"
#define SMALL_JOB "{device: fake, workloads: {" ONE_SHAPE ", tokens: [1, 64]}}"
/* With bind_ms=20 it outlasts any test. */
#define LONG_JOB                                                                                   \
    "{device: fake, search: exhaustive, workloads: {format: [mxfp4, mxfp8], activation: [bf16, "   \
    "f16, f32], shapes: [{n: 32, k: 64}, {n: 96, k: 64}]}}"

/* Also stops a daemon that a failed test has left. */
int daemon_leave(void **state);
#define DAEMON_TEST(function) cmocka_unit_test_setup_teardown(function, folder_enter, daemon_leave)

/* Sets BQ_FAKE, and returns the process once it listens. `options` ends with NULL. */
pid_t daemon_start(const char *fake, const char *const *options);
#define SERVE(fake, ...) daemon_start(fake, (const char *const[]){ __VA_ARGS__, NULL })
/* After SIGTERM it must exit with 0. Returns what it printed. */
const char *daemon_stop(int signal);
/* Where it listens on TCP. */
const char *daemon_url(void);

typedef struct reply {
    int code;
    const char *headers, *body;
} reply;

/* `target` is a path, on the Unix socket, or a URL. The rest are curl's options. */
process request_start(const char *const *target_and_options);
reply request_finish(process running);
#define START_REQUEST(...) request_start((const char *const[]){ __VA_ARGS__, NULL })
#define REQUEST(...) request_finish(START_REQUEST(__VA_ARGS__))

/* Returns the body. */
const char *expect_code(reply got, int code);
/* A field of a JSON object, as text. */
const char *field(const char *json, const char *name);

/* `query` is "" or starts with "?". Returns the job's path. */
const char *post(const char *query, const char *config);
/* Each returns the body that it waited for. */
const char *await_reply(const char *path, const char *part);
const char *expect_ending(const char *job, const char *state);

/* A query of the daemon's results, as CSV with its heading. */
const char *results(const char *query);

#endif
