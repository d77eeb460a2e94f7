/* Who gets in, and what they may ask for. */
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/daemon.h"

#define TOKEN "c0ffee-0123456789"
#define ON_TCP "--listen", "127.0.0.1:0", "--token-file", "token"

static void test_socket_is_private(void **state)
{
    mode_t mask = umask(0);
    SERVE("", NULL);
    umask(mask);
    struct stat socket, folder;
    assert_int_equal(stat(SOCKET, &socket) | stat("s", &folder), 0);
    assert_int_equal(socket.st_mode & 0777, 0600);
    assert_int_equal(folder.st_mode & 0777, 0700);

    expect_text(BQTUNE("merge", "-o", "s/results.db", "s/results.db").err,
                "open in another process");
    expect_text(BQTUNE("serve", "--state", "s").err, "another daemon is using s");
    expect_text(BQTUNE("serve", "--state", "other", "--socket", SOCKET).err, "in use");
    expect_code(REQUEST("/healthz"), 200);
}

static void test_token(void **state)
{
    file_write("token", "\xef\xbb\xbf" TOKEN " \r\n");
    SERVE("", ON_TCP);
    static const struct {
        const char *path, *option, *value;
        int code;
    } cases[] = {
        { "/v1/jobs", "-H", "Authorization: Bearer " TOKEN, 200 },
        { "/v1/jobs", "-H", "authorization: bearer  " TOKEN, 200 },
        { "/v1/jobs", "-H", "Authorization: Bearer " TOKEN TOKEN, 401 },
        { "/v1/jobs", "-H", "Authorization: Bearer c0ffee", 401 },
        { "/v1/jobs", "-H", "Authorization: Bearer ", 401 },
        { "/v1/jobs", "-H", "Authorization: " TOKEN, 401 },
        { "/v1/jobs", "--data-binary", SMALL_JOB, 401 },
        { "/v1/jobs", "--user", "me:" TOKEN, 401 },
        { "/healthz", "-X", "GET", 401 },
        { "/absent", "-X", "GET", 401 },
        { "/", "--user", "me:wrong", 401 },
        { "/", "--user", "me:" TOKEN, 200 },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        reply got = REQUEST(text_format("%s%s", daemon_url(), cases[i].path), cases[i].option,
                            cases[i].value);
        if (got.code != cases[i].code)
            fail_msg("%s with %s: got %d", cases[i].path, cases[i].value, got.code);
    }
    assert_string_equal(REQUEST("/v1/jobs").body, "[]\n");
    expect_message(BQTUNE("jobs", "--url", daemon_url()), 2, "needs a --token-file");
    expect_exit(RUN("env", "http_proxy=unusable://127.0.0.1", "no_proxy=", "NO_PROXY=", BQ_PROGRAM,
                    "jobs", "--url", daemon_url(), "--token-file", "token"),
                0);
    expect_exit(RUN("iconv", "-f", "UTF-8", "-t", "UTF-16LE", "-o", "wide", "token"), 0);
    expect_exit(BQTUNE("jobs", "--url", daemon_url(), "--token-file", "wide"), 0);
    assert_null(strstr(daemon_stop(SIGTERM), TOKEN));
}

static void test_tls(void **state)
{
    file_write("token", TOKEN);
    file_write("t.yaml", SMALL_JOB);
    expect_exit(RUN("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=test", "-addext",
                    "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", "cert"),
                0);
    expect_exit(RUN("sed", "-i", "1s/^/\xef\xbb\xbf/; s/$/\r/", "key"), 0);
    SERVE("", ON_TCP, "--tls-cert", "cert", "--tls-key", "key");
    const char *url = daemon_url(), *health = text_format("%s/healthz", url);
    expect_code(REQUEST(health, "--cacert", "cert", "--oauth2-bearer", TOKEN), 200);
    expect_code(REQUEST(health, "--cacert", "cert"), 401);
    expect_code(REQUEST(text_format("http%s", strchr(health, ':')), "--oauth2-bearer", TOKEN), 0);
    expect_exit(BQTUNE("jobs", "--url", url, "--token-file", "token"), 1);
    expect_exit(BQTUNE("submit", "t.yaml", "--bench", "--wait", "--url", url, "--token-file",
                       "token", "--cacert", "cert"),
                0);
}

static void test_bad_starts(void **state)
{
    file_write("token", TOKEN);
    file_write("blank", "\r\n");
    file_write("notes", "two words");
    const struct {
        const char *message, *options[8];
    } cases[] = {
        { "needs --token-file", { "--listen", "127.0.0.1:0" } },
        { "needs --tls-cert", { "--listen", "0.0.0.0:0", "--token-file", "token" } },
        { "HOST:PORT", { "--listen", "8470", "--token-file", "token" } },
        { "0 to 65535", { "--listen", "127.0.0.1:70000", "--token-file", "token" } },
        { "holds no token", { "--listen", "127.0.0.1:0", "--token-file", "blank" } },
        { "holds no token", { "--listen", "127.0.0.1:0", "--token-file", "notes" } },
        { "No such file", { "--listen", "127.0.0.1:0", "--token-file", "absent" } },
        { "go together", { ON_TCP, "--tls-key", "notes" } },
        { "in PEM", { ON_TCP, "--tls-key", "notes", "--tls-cert", "notes" } },
        { "are for --listen", { "--token-file", "token" } },
        { "not a socket", { "--socket", "notes" } },
        { "too long", { "--socket", text_format("%0120d", 0) } },
        { "absolute path", { "--allow", "." } },
        { "--max-queue", { "--max-queue", "0" } },
        { "--retime", { "--retime", "daily" } },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        const char *const *given = cases[i].options;
        finished result = RUN("timeout", "20", BQ_PROGRAM, "serve", "--state", "s", given[0],
                              given[1], given[2], given[3], given[4], given[5], given[6], given[7]);
        expect_text(result.err, cases[i].message);
        expect_exit(result, 2);
    }
    assert_string_equal(file_read("notes", NULL), "two words");
}

static void test_bad_requests(void **state)
{
    SERVE("", NULL);
    static const struct {
        const char *path, *body;
        int code;
        const char *message;
    } cases[] = {
        { "/v1/jobs", "{plugins: '" BQ_FAKE_PLUGIN "', workloads: {" ONE_SHAPE "}}", 400,
          "cannot name plug-ins" },
        { "/v1/jobs", "{x-a: &a {Plugins: absent.so}, <<: *a}", 400, "cannot name plug-ins" },
        { "/v1/jobs", "{name: ../out, workloads: {" ONE_SHAPE "}}", 400, "no slash" },
        { "/v1/jobs", "{out: here, workloads: {" ONE_SHAPE "}}", 400, "unknown key" },
        { "/v1/jobs", "", 400, "empty" },
        { "/v1/jobs", "\xff\x01", 400, "UTF-8" },
        { "/v1/jobs?kind=drift", SMALL_JOB, 400, "tune or bench" },
        { "/v1/jobs?budget=soon", SMALL_JOB, 400, "budget" },
        { "/v1/jobs?kind=bench&budget=1m", SMALL_JOB, 400, "only tuning" },
        { "/v1/jobs?kind=bench&compare=all", SMALL_JOB, 400, "compare" },
        { "/v1/jobs?db=other.db", SMALL_JOB, 400, "is unknown" },
        { "/v1/jobs?device=../x", SMALL_JOB, 422, "no device" },
        { "/v1/best", SMALL_JOB, 405, "not allowed" },
        { "/v1/best?n=many", NULL, 400, "whole number" },
        { "/v1/best?n", NULL, 400, "no value" },
        { "/v1/best?n=1&n=2", NULL, 400, "is repeated" },
        { "/v1/best?format=fp8", NULL, 400, "fp8_block" },
        { "/v1/best?activation=int8", NULL, 400, "bf16" },
        { "/v1/best?op=matmul", NULL, 400, "dense" },
        { "/v1/best?%ff=1", NULL, 400, "takes device, timing" },
        { "/v1/table?format=csv", NULL, 400, "header or json" },
        { "/v1/jobs/1", NULL, 404, "no job 1" },
        { "/v1/jobs/0", NULL, 404, "nothing at" },
        { "/results.db", NULL, 404, "nothing at" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        reply got = REQUEST(cases[i].path, cases[i].body ? "--data-binary" : NULL, cases[i].body);
        expect_text(field(expect_code(got, cases[i].code), "error"), cases[i].message);
    }
    assert_string_equal(REQUEST("/v1/jobs").body, "[]\n");
}

static void test_models_only_where_allowed(void **state)
{
    char here[PATH_MAX];
    assert_non_null(getcwd(here, sizeof here));
    expect_exit(RUN("mkdir", "-p", "open/m", "open2/m", "other"), 0);
    file_write("open/m/config.json",
               "{\"model_type\": \"llama\", \"hidden_size\": 64, \"intermediate_size\": 128,"
               " \"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"vocab_size\": 64}");
    expect_exit(RUN("cp", "open/m/config.json", "open2/m"), 0);
    assert_int_equal(symlink("../open2/m", "open/link") | symlink("open", "back"), 0);
    static const char job[] =
        "{device: fake, workloads: {format: nvfp4, tokens: 1, model: '%s/%s'}}";
    SERVE("", NULL);
    expect_text(REQUEST("/v1/jobs", "--data-binary", text_format(job, here, "open/m")).body,
                "none was given");
    daemon_stop(SIGTERM);

    SERVE("", "--allow", text_format("%s/other:%s/open/", here, here));
    static const char *const outside[] = { "open2/m", "open/../open2/m",    "open/link",
                                           "back/m",  "open/m/config.json", "absent" };
    for (size_t i = 0; i < BQ_COUNT(outside); i++) {
        reply got = REQUEST("/v1/jobs", "--data-binary", text_format(job, here, outside[i]));
        expect_text(expect_code(got, 400), "within the daemon's --allow");
    }
    expect_code(REQUEST("/v1/jobs", "--data-binary", text_format(job, ".", "open/m")), 400);
    expect_ending(post("", text_format(job, here, "open/m")), "done");
    assert_string_equal(results("SELECT DISTINCT model FROM layers"), "model\nm\n");
}

/* A route lists its parameters when it is given an unknown one. */
static void expect_described(const char *path, const char *method, const char *description)
{
    reply got = REQUEST(text_format("%s?unknown=1", path), "-X", method);
    char *list = text_format("%s", strstr(field(expect_code(got, 400), "error"), "takes ") + 6);
    size_t count = 0;
    for (const char *name; (name = strsep(&list, ", "));) {
        if (!*name || strcmp(name, "none") == 0)
            continue;
        expect_text(description, text_format("{name: %s, in: query", name));
        count++;
    }
    assert_int_equal(occurrences(description, "in: query"), count);
}

static void test_openapi_matches_the_routes(void **state)
{
    static const char *const methods[][2] = { { "    get:", "GET" },
                                              { "    post:", "POST" },
                                              { "    delete:", "DELETE" } };
    SERVE("", NULL);
    char *text = file_read(BQ_SOURCE_DIR "/docs/openapi.yaml", NULL);
    const char *path = "", *line;
    size_t operations = 0;
    while ((line = strsep(&text, "\n")) && text) {
        if (strncmp(line, "  /", 3) == 0)
            path = text_format("%.*s%s", (int)strcspn(line + 2, "{:"), line + 2,
                               strchr(line, '{') ? "1" : "");
        for (size_t i = 0; i < BQ_COUNT(methods); i++) {
            if (strcmp(line, methods[i][0]) != 0)
                continue;
            expect_described(path, methods[i][1],
                             text_format("%.*s", (int)(strstr(text, "responses:") - text), text));
            operations++;
        }
    }
    const char *routes = file_read(BQ_SOURCE_DIR "/tuner/daemon/routes.c", NULL);
    assert_int_equal(operations, occurrences(routes, "{ \"GET") + occurrences(routes, "{ \"POST") +
                                     occurrences(routes, "{ \"DELETE"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(test_socket_is_private),
        DAEMON_TEST(test_token),
        DAEMON_TEST(test_tls),
        DAEMON_TEST(test_bad_starts),
        DAEMON_TEST(test_bad_requests),
        DAEMON_TEST(test_models_only_where_allowed),
        DAEMON_TEST(test_openapi_matches_the_routes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
