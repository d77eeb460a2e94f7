/*
 * bench_daemon [DEVICE]: how soon the daemon answers with 100,000 trials stored, how long a warm
 * microbenchmark takes on the device (the CPU by default), and how its memory goes over 1,000 jobs.
 * Each request opens a connection of its own.
 */
#include <curl/curl.h>

#include "benchmarks/common.h"
#include "tests/support/campaign.h"
#include "tests/support/daemon.h"
#include "tuner/base/cli.h"
#include "tuner/base/text.h"

enum { PROBLEMS = 500, TILES = 14, LOOKUPS = 2000, MICROBENCHMARKS = 20, JOBS = 1000 };

static const char *device = "cpu";

static const char *fetch(const char *path, const char *body)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = bq_text_open(&text, &bytes);
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, SOCKET);
    curl_easy_setopt(curl, CURLOPT_URL, text_format("http://localhost%s", path));
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, out);
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    assert_int_equal(curl_easy_perform(curl), CURLE_OK);
    curl_easy_cleanup(curl);
    fclose(out);
    const char *kept = text_format("%s", text);
    free(text);
    return kept;
}

static void print_times(const char *what, double *seconds, size_t count)
{
    qsort(seconds, count, sizeof *seconds, ascending);
    printf("%s, %zu times: median %.1f ms, 99th percentile %.1f ms, worst %.1f ms\n", what, count,
           1e3 * seconds[count / 2], 1e3 * seconds[count * 99 / 100], 1e3 * seconds[count - 1]);
}

static double run_job(const char *query, const char *config)
{
    double start = bq_now();
    const char *id = field(fetch(text_format("/v1/jobs?%s", query), config), "id");
    expect_text(fetch(text_format("/v1/jobs/%s?wait=60", id), NULL), "\"state\":\"done\"");
    return bq_now() - start;
}

static void time_lookups(void)
{
    static double seconds[LOOKUPS];
    for (int i = 0; i < LOOKUPS; i++) {
        double start = bq_now();
        const char *rows = fetch(
            text_format("/v1/best?format=fp8_tensor&k=1000&n=%d", 1000 * (1 + i % PROBLEMS)), NULL);
        seconds[i] = bq_now() - start;
        assert_int_equal(occurrences(rows, "median_us"), 14);
    }
    printf("%s", results("SELECT count(*) AS trials FROM trials"));
    print_times("/v1/best for one problem", seconds, LOOKUPS);
}

static void time_microbenchmarks(void)
{
    static const char config[] =
        "workloads: {format: fp8_block, shapes: {n: 4096, k: 4096}, tokens: %d}";
    const char *query = text_format("kind=bench&device=%s", device);
    double seconds[MICROBENCHMARKS];
    printf("The first microbenchmark on %s: %.0f ms\n", device,
           1e3 * run_job(query, text_format(config, 16)));
    for (int i = 0; i < MICROBENCHMARKS; i++)
        seconds[i] = run_job(query, text_format(config, 1 + i % 16));
    print_times("A warm one, from posting to result", seconds, MICROBENCHMARKS);
}

/* One job in fifty tunes. No two have the same shape. */
static void watch_memory(pid_t pid)
{
    for (int i = 1; i <= JOBS; i++) {
        run_job(i % 50 == 1 ? "kind=tune" : "kind=bench",
                text_format(
                    "{device: fake, workloads: {format: nvfp4, shapes: {n: %d, k: 64}, tokens: 1}}",
                    64 + i));
        if (i % 200 != 0)
            continue;
        const char *status = RUN("cat", text_format("/proc/%d/status", (int)pid)).out;
        printf("After %4d jobs: %ld KiB resident, %zu open files\n", i,
               strtol(strstr(status, "VmRSS:") + strlen("VmRSS:"), NULL, 10),
               folder_entries(text_format("/proc/%d/fd", (int)pid)));
    }
}

static void benchmark(void **state)
{
    (void)state;
    expect_exit(RUN("mkdir", "s"), 0);
    write_campaign("s/results.db", PROBLEMS, TILES);
    pid_t pid = SERVE("", NULL);
    time_lookups();
    time_microbenchmarks();
    watch_memory(pid);
}

int main(int argc, char **argv)
{
    device = argc > 1 ? argv[1] : device;
    const struct CMUnitTest tests[] = { DAEMON_TEST(benchmark) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
