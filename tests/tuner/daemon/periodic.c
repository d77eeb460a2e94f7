/* What the daemon does unasked: waiting for a device, tuning misses, and looking for drift. */
#include <unistd.h>

#include "tests/support/daemon.h"

static void test_waits_for_other_processes(void **state)
{
    file_write("shared", "");
    SERVE("shared=shared log=log", NULL);
    const char *bench = post("?kind=bench", SMALL_JOB), *tuning = post("", SMALL_JOB);
    await_reply(bench, "\"waiting\"");
    expect_code(REQUEST(bench, "-X", "DELETE"), 200);
    await_reply(tuning, "\"waiting\"");
    await_reply("/v1/devices", "\"state\":\"waiting\",\"job\":2,\"warm\":false");
    assert_false(file_exists("log"));
    unlink("shared");
    expect_ending(tuning, "done");
    daemon_stop(SIGTERM);

    SERVE("others=1", "--share");
    expect_text(expect_ending(post("?kind=bench", SMALL_JOB), "done"), "another process is using");
}

static void append(const char *text)
{
    file_write("next", text_format("%s%s", file_read("misses", NULL), text));
    assert_int_equal(rename("next", "misses"), 0);
}

static void test_tunes_misses(void **state)
{
    static const char *const watch[] = { "--watch", "misses", "--miss-budget", "20s", NULL };
    daemon_start("", watch);
    assert_int_equal(setenv("BQ_MISS_LOG", "misses", 1), 0);
    bound binding =
        bind_problem("fake", NULL, ONE_PROBLEM, BQ_INIT(bq_op_options, .max_tokens = 2));
    unbind(&binding);
    assert_int_equal(unsetenv("BQ_MISS_LOG"), 0);
    await_reply("/v1/jobs", "\"origin\":\"misses\"");
    expect_ending("/v1/jobs/1", "done");
    assert_string_equal(results("SELECT n, tokens FROM best"), "n,tokens\n64,1\n64,2\n");
    daemon_stop(SIGTERM);

    const char *line =
        "{\"op\":\"dense\",\"format\":\"nvfp4\",\"activation\":\"bf16\",\"max_tokens\":1,\"k\":64,";
    append(text_format("\r\n# a note\r\nnonsense\r\n%s\"n\":8}\r\n%s\"n\":16}\r\n%s\"n\":2", line,
                       line, line));
    daemon_start("", watch);
    const char *job = await_reply("/v1/jobs/2", "\"done\"");
    assert_string_equal(field(job, "config"), text_format("%s\"n\":8}\n%s\"n\":16}\n", line, line));
    assert_string_equal(field(job, "budget_s"), "40.0");
    append("4}");
    assert_string_equal(field(await_reply("/v1/jobs/3", "\"done\""), "config"),
                        text_format("%s\"n\":24}\n", line));

    file_write("misses", text_format("\xef\xbb\xbf%s\"n\":32}\n", line));
    await_reply("/v1/jobs/4", "\"done\"");
    assert_string_equal(results("SELECT DISTINCT n FROM best ORDER BY n"),
                        "n\n8\n16\n24\n32\n64\n");
    expect_code(REQUEST("/v1/jobs/5"), 404);
    assert_int_equal(occurrences(daemon_stop(SIGTERM), "passing over"), 1);
}

static void test_says_when_the_miss_log_is_out_of_reach(void **state)
{
    file_write("file", "");
    SERVE("", "--watch", "file/misses");
    expect_text(daemon_stop(SIGTERM), "reading file/misses: Not a directory");
}

static void test_flags_drift(void **state)
{
    SERVE("noise=0.01", "--retime", "1h");
    expect_ending(post("", SMALL_JOB), "done");
    daemon_stop(SIGTERM);
    const char *table = results("SELECT * FROM best");

    SERVE("noise=0.01 ramp_us=3000", "--retime", "1h"); /* only the first timing is slow */
    static const char same[] = "\"verdict\":\"same\",\"ratio\":";
    const char *result = field(await_reply("/v1/jobs/2", "\"done\""), "result");
    expect_text(result, same);
    assert_float_equal(strtod(strstr(result, same) + strlen(same), NULL), 1, 0.03);
    expect_text(REQUEST("/metrics").body, "bqtune_drifted_problems{device=\"fake:0\"} 0\n");
    daemon_stop(SIGTERM);

    SERVE("tie=1", "--retime", "1h");
    expect_code(REQUEST("/v1/jobs/3"), 404);
    daemon_stop(SIGTERM);
    SERVE("tie=1", "--retime", "100ms");
    await_reply("/v1/jobs/4", "\"done\"");
    expect_text(expect_exit(BQTUNE("jobs", "--state", "s", "3"), 0), "slower");
    expect_text(REQUEST("/metrics").body, "bqtune_drifted_problems{device=\"fake:0\"} 1\n");
    expect_text(daemon_stop(SIGTERM), "1 problem have drifted");
    assert_string_equal(results("SELECT * FROM best"), table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(test_waits_for_other_processes),
        DAEMON_TEST(test_tunes_misses),
        DAEMON_TEST(test_says_when_the_miss_log_is_out_of_reach),
        DAEMON_TEST(test_flags_drift),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
