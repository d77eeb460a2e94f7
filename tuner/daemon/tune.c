/*
 * A tuning job is `bqtune run` in a process of its own, on the daemon's database. Resuming one is
 * running it again. It dies with the daemon, so a restarted daemon never finds it still at work.
 */
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/output.h"
#include "tuner/base/process.h"
#include "tuner/base/text.h"
#include "tuner/commands/commands.h"
#include "tuner/daemon/daemon.h"

enum { POLL_MS = 20, GRACE_MS = 10000 };

/* Its arguments are the daemon's process id, and then those of `run`. */
int bq_command_tune_job(int argc, char **argv)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "bqtune");
    if (argc < 2 || strtol(argv[1], NULL, 10) != getppid())
        return bq_cli_exit(bq_fail(BQ_ERR_INPUT, "a job can only be started by the daemon"));
    return bq_command_run(argc - 1, argv + 1);
}

static bq_status start_run(const bq_attempt *attempt, const char *config, pid_t *pid)
{
    const bq_daemon *daemon = attempt->executor->daemon;
    double budget_s = bq_column_real(attempt->job, "budget_s");
    char parent[32], budget[64];
    snprintf(parent, sizeof parent, "%d", (int)getpid());
    snprintf(budget, sizeof budget, "%.9f", budget_s);
    const char *const options[][2] = {
        { "--db", daemon->results_path },
        { "--out", daemon->settings.folder },
        { "--device", attempt->executor->found.device },
        { "--plugin", daemon->settings.plugin },
        { "--budget", isnan(budget_s) ? NULL : budget },
    };
    const char *arguments[6 + 2 * BQ_COUNT(options)] = { "bqtune", "tune-job", parent, config,
                                                         "--no-table" };
    for (size_t i = 0, used = 5; i < BQ_COUNT(options); i++) {
        if (!options[i][1])
            continue;
        arguments[used++] = options[i][0];
        arguments[used++] = options[i][1];
    }
    const int files[] = { BQ_SAME_FILE, attempt->executor->output, attempt->executor->log };
    sigset_t none;
    sigemptyset(&none);
    int error = bq_spawn("/proc/self/exe", arguments, files, BQ_COUNT(files), &none, pid);
    return error ? bq_fail(BQ_ERR_IO, "starting the run: %s", strerror(error)) : BQ_OK;
}

/* A run that is asked to stop stores its thresholds first. Returns the wait status. */
static int await_run(bq_executor *executor, pid_t pid)
{
    int status = 0;
    for (int stopping_ms = 0; waitpid(pid, &status, WNOHANG) == 0; poll(NULL, 0, POLL_MS)) {
        if (!bq_executor_abandons(executor))
            continue;
        if (stopping_ms == 0 || stopping_ms == GRACE_MS)
            kill(pid, stopping_ms ? SIGKILL : SIGTERM);
        stopping_ms += POLL_MS;
    }
    return status;
}

/* A run's last words are the cause of its failure. */
static bq_status explain(const bq_executor *executor)
{
    static const char mark[] = "bqtune: ";
    char *log = bq_queue_tail(executor->log);
    const char *cause = "the run failed";
    for (const char *next = log; (next = strstr(next, mark));)
        cause = next += strlen(mark);
    bq_status status = bq_fail(BQ_ERR_IO, "%.*s", (int)strcspn(cause, "\n"), cause);
    free(log);
    return status;
}

static bq_status run_config(bq_attempt *attempt, const char *folder, const char *config)
{
    pid_t pid = 0;
    BQ_TRY(bq_output_folder(folder));
    BQ_TRY(bq_output_text(config, bq_column_text(attempt->job, "config")));
    BQ_TRY(start_run(attempt, config, &pid));
    int status = await_run(attempt->executor, pid);
    attempt->executor->daemon->tunings++;
    attempt->again = WIFSIGNALED(status) || WEXITSTATUS(status) > 128;
    return status == 0 ? BQ_OK : explain(attempt->executor);
}

bq_status bq_attempt_tune(bq_attempt *attempt)
{
    bq_executor *executor = attempt->executor;
    if (executor->found.gpu && !executor->daemon->settings.share)
        BQ_TRY(bq_executor_warm_up(executor, NULL));
    bq_executor_cool_down(executor);
    char *folder =
        bq_text("%s/running/%s", executor->daemon->settings.folder, executor->found.device);
    char *config = bq_text("%s/job.yaml", folder);
    bq_status status = run_config(attempt, folder, config);
    free(config);
    free(folder);
    return status;
}
