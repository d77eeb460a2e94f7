/* bqtune-daemon: the commands that bqtune hands over, and the processes that the daemon starts. */
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/daemon/daemon.h"
#include "tuner/worker/worker.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
} commands[] = {
    { "serve", bq_command_serve }, { "submit", bq_command_submit },
    { "jobs", bq_command_jobs },   { "tune-job", bq_command_tune_job },
    { "worker", bq_worker_main },
};

int main(int argc, char **argv)
{
    bq_cli_start();
    for (size_t i = 0; argc > 1 && i < BQ_COUNT(commands); i++) {
        if (strcmp(argv[1], commands[i].name) != 0)
            continue;
        int status = commands[i].run(argc - 1, argv + 1);
        return status ? status : bq_cli_exit(bq_cli_flush(stdout, "standard output"));
    }
    return bq_cli_exit(bq_fail(BQ_ERR_INPUT, "expected `bqtune serve`, `submit` or `jobs`"));
}
