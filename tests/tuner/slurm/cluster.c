/* bqtune slurm on a real Slurm, which cluster.sh starts. */
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "tests/support/run.h"
#include "tuner/base/cli.h"

#define OUT "it's 5%a"
#define SHARDS OUT "/t.shards"
#define SUBMIT() BQTUNE("slurm", "t.yaml", "--shards", "4", "--out", OUT, "--", "--time=5")

static process cluster;

static void find_free_ports(const char *ports[2])
{
    int files[2];
    for (int i = 0; i < 2; i++) {
        struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
        socklen_t bytes = sizeof address;
        files[i] = socket(AF_INET, SOCK_STREAM, 0);
        assert_int_equal(bind(files[i], (struct sockaddr *)&address, bytes), 0);
        assert_int_equal(getsockname(files[i], (struct sockaddr *)&address, &bytes), 0);
        ports[i] = text_format("%d", ntohs(address.sin_port));
    }
    close(files[0]);
    close(files[1]);
}

static void await_output(const char *command, const char *wanted)
{
    for (double end = bq_now() + 90;; poll(NULL, 0, 100)) {
        finished result = RUN("sh", "-c", command);
        if (result.status == 0 && strcmp(result.out, wanted) == 0)
            return;
        if (bq_now() > end)
            fail_msg("%s gave %s%s\n%s", command, result.out, result.err,
                     file_read(text_format("/proc/self/fd/%d", cluster.err), NULL));
    }
}

static void start_cluster(void)
{
    static const char *const programs[] = { "sbatch", "slurmctld", "slurmd", "munged" };
    char *here = getcwd(NULL, 0);
    setenv("SLURM_CONF", text_format("%s/slurm.conf", here), 1);
    setenv("PATH", text_format("%s:/usr/sbin", getenv("PATH")), 1);
    free(here);
    for (size_t i = 0; i < BQ_COUNT(programs); i++)
        need_program(programs[i]);
    if (!strstr(RUN("sh", "-c", "getent ahostsv4 \"$(hostname -s)\"").out, "127.0.0.1 ")) {
        print_message("skipped: Slurm on loopback needs this host's name to be 127.0.0.1\n");
        skip();
    }
    const char *ports[2];
    find_free_ports(ports);
    const char *script = BQ_SOURCE_DIR "/tests/tuner/slurm/cluster.sh";
    cluster = START("sh", script, ports[0], ports[1]);
    await_output("test -s slurmd.pid && sinfo --noheader --format=%T", "idle\n");
}

static int stop_cluster(void **state)
{
    if (cluster.pid) {
        RUN("scancel", "--partition=debug");
        kill(-cluster.pid, SIGTERM);
        process_finish(cluster);
    }
    return folder_leave(state);
}

static void test_a_killed_shard_is_finished(void **state)
{
    start_cluster();
    configure("bind_ms=20 log=log", "",
              "format: [fp8_block, nvfp4, mxfp4], shapes: [{n: 64, k: 64}, {n: 128, k: 64}], "
              "tokens: [1, 64]");
    assert_string_equal(expect_exit(SUBMIT(), 0),
                        "Job 1 tunes shards 1-4.\nJob 2 merges the shards.\n");
    await_text("log", "fp8_block 128 64", 3);
    expect_exit(RUN("scancel", "--signal=KILL", "--full", "1_2"), 0);
    await_output("squeue --noheader", "");
    expect_text(file_read(SHARDS "/merge.log", NULL), "t.shards: 2\n");
    assert_false(file_exists(OUT "/t_table.h"));

    /* The hold keeps the shard in the queue for a submission that comes too soon. */
    finished again = BQTUNE("slurm", "t.yaml", "--shards", "4", "--out", OUT, "--", "--hold");
    expect_text(expect_exit(again, 0), "tunes shards 2.\n");
    expect_text(again.err, "Done: 3. In the queue: 0.");
    finished early = SUBMIT();
    assert_null(strstr(expect_exit(early, 0), "tunes"));
    expect_text(early.err, "Done: 3. In the queue: 1.");
    expect_exit(RUN("sh", "-c", "scontrol release $(squeue --noheader --format=%F | paste -sd,)"),
                0);
    await_output("squeue --noheader", "");

    assert_int_equal(occurrences(file_read(OUT "/t_table.json", NULL), "\"problem\""), 6);
    assert_int_equal(rename(OUT "/t.db", "t.db"), 0);
    expect_rows("SELECT count(DISTINCT problem_id) FROM thresholds", "6");
    expect_rows("SELECT count(*), sum(outcome = 'done') FROM runs", "5,4");
    expect_text(file_read(SHARDS "/2-of-4.log", NULL), "Tuned 2 of 2 problems");
    expect_exit(BQTUNE("slurm", "t.yaml", "--shards", "2", "--", "--partition=absent"), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_killed_shard_is_finished, folder_enter,
                                        stop_cluster),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
