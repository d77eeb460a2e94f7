/* bqtune serve. Signals are blocked in every thread, and the main one waits for them. */
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/text.h"
#include "tuner/compare/verdict.h"
#include "tuner/daemon/http.h"

enum { TICK_MS = 200, MOST_PEM_BYTES = 1 << 20 };
static const double LONGEST_DRIFT_PAUSE_S = 60, FAILURE_PAUSE_S = 30;

typedef struct request {
    const char *socket, *listen, *token_file, *certificate, *key, *plugin;
    const char *max_queue, *max_connections, *timeout, *keep_warm, *miss_budget, *retime,
        *tolerance;
} request;

typedef struct service {
    bq_daemon daemon;
    bq_server server;
    bq_listener local, remote;
    char *socket, *url, *plugin;
    sigset_t signals;
} service;

static bq_status read_numbers(const request *asked, service *all)
{
    bq_daemon_settings *settings = &all->daemon.settings;
    double timeout_s = 0;
    BQ_TRY(bq_cli_integer("--max-queue", asked->max_queue, 1, BQ_DB_JOBS_KEPT,
                          &settings->most_pending));
    BQ_TRY(bq_cli_integer("--max-connections", asked->max_connections, 1, 4096,
                          &all->server.most_connections));
    BQ_TRY(bq_duration_parse("--timeout", asked->timeout, &timeout_s));
    all->server.timeout_s = (unsigned)fmin(ceil(timeout_s), 86400);
    BQ_TRY(bq_duration_parse("--keep-warm", asked->keep_warm, &settings->keep_warm_s));
    BQ_TRY(bq_duration_parse("--miss-budget", asked->miss_budget, &settings->miss_budget_s));
    BQ_TRY(bq_duration_parse("--retime", asked->retime, &settings->retime_s));
    return bq_tolerance_parse("--tolerance", asked->tolerance, &settings->tolerance);
}

static bq_status read_secrets(const request *asked, bq_listener *remote)
{
    size_t bytes = 0;
    if (asked->listen && !asked->token_file)
        return bq_fail(BQ_ERR_INPUT, "--listen needs --token-file");
    if (!asked->listen && (asked->token_file || asked->certificate || asked->key))
        return bq_fail(BQ_ERR_INPUT, "--token-file, --tls-cert and --tls-key are for --listen");
    if (!asked->certificate != !asked->key)
        return bq_fail(BQ_ERR_INPUT, "--tls-cert and --tls-key go together");
    if (asked->token_file)
        BQ_TRY(bq_token_read(asked->token_file, &remote->token));
    if (!asked->key)
        return BQ_OK;
    BQ_TRY(bq_text_read(asked->certificate, MOST_PEM_BYTES, &remote->certificate, &bytes));
    return bq_text_read(asked->key, MOST_PEM_BYTES, &remote->key, &bytes);
}

static bq_status start(const request *asked, service *all)
{
    int tcp = -1, local = -1;
    BQ_TRY(read_numbers(asked, all));
    BQ_TRY(bq_wrap(bq_config_check_allowed(all->daemon.settings.allowed), "--allow"));
    BQ_TRY(read_secrets(asked, &all->remote));
    if (asked->plugin &&
        !(all->daemon.settings.plugin = all->plugin = realpath(asked->plugin, NULL)))
        return bq_fail(BQ_ERR_INPUT, "--plugin %s: %s", asked->plugin, strerror(errno));
    if (asked->listen)
        BQ_TRY(bq_socket_open_tcp(asked->listen, asked->key != NULL, &tcp, &all->url));
    BQ_TRY(bq_daemon_open(&all->daemon));
    if (asked->listen)
        BQ_TRY(bq_listener_start(&all->remote, tcp));
    all->socket = asked->socket ? bq_text("%s", asked->socket)
                                : bq_text("%s/" BQ_SOCKET_NAME, all->daemon.settings.folder);
    BQ_TRY(bq_socket_open_local(all->socket, &local));
    BQ_TRY(bq_listener_start(&all->local, local));
    BQ_TRY(bq_daemon_start(&all->daemon));
    fprintf(stderr, "Listening on %s%s%s\n", all->socket, all->url ? " and " : "",
            all->url ? all->url : "");
    return BQ_OK;
}

/* When a periodic check is next due. */
static double after(bq_status status, double pause_s)
{
    if (status != BQ_OK)
        bq_cli_warn("%s", bq_last_error());
    return bq_now() + (status == BQ_OK ? pause_s : FAILURE_PAUSE_S);
}

static void serve_until_signal(service *all)
{
    static const struct timespec tick = { .tv_nsec = TICK_MS * 1000000L };
    const bq_daemon_settings *settings = &all->daemon.settings;
    struct stat miss_log = { 0 };
    double misses_due = 0, drift_due = 0;
    do {
        bq_listener_sweep(&all->local);
        bq_listener_sweep(&all->remote);
        if (settings->miss_log && bq_now() > misses_due)
            misses_due = after(bq_watch_misses(&all->daemon, &miss_log), 0.5);
        if (settings->retime_s > 0 && bq_now() > drift_due)
            drift_due = after(bq_schedule_drift(&all->daemon),
                              fmin(settings->retime_s / 4, LONGEST_DRIFT_PAUSE_S));
    } while (sigtimedwait(&all->signals, NULL, &tick) < 0);
}

static void prepare_process(sigset_t *signals)
{
    sigemptyset(signals);
    sigaddset(signals, SIGINT);
    sigaddset(signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* or, if it was inherited as ignored, jobs would have no status */
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

static int serve(const request *asked, const bq_daemon_settings *settings)
{
    service all = { .daemon = { .settings = *settings,
                                .folder = -1,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .report_lock = PTHREAD_MUTEX_INITIALIZER },
                    .server = { &all.daemon },
                    .local = { &all.server, .lock = PTHREAD_MUTEX_INITIALIZER },
                    .remote = { &all.server, .lock = PTHREAD_MUTEX_INITIALIZER } };
    prepare_process(&all.signals);
    int exit_status = bq_cli_exit(start(asked, &all));
    if (exit_status == BQ_EXIT_DONE)
        serve_until_signal(&all);
    bq_queue_stop(&all.daemon);
    if (all.local.http)
        unlink(all.socket);
    bq_listener_stop(&all.local);
    bq_listener_stop(&all.remote);
    bq_daemon_close(&all.daemon);
    free(all.socket);
    free(all.url);
    free(all.plugin);
    return exit_status;
}

int bq_command_serve(int argc, char **argv)
{
    bq_daemon_settings settings = { 0 };
    request asked = { .max_queue = "1000",
                      .max_connections = "128",
                      .timeout = "10s",
                      .keep_warm = "5m",
                      .miss_budget = "1m",
                      .tolerance = "10%" };
    const bq_option options[] = {
        { "state", 0, "the folder for results and jobs", "DIR", &settings.folder,
          .required = true },
        { "socket", 0, "the Unix socket (default: DIR/" BQ_SOCKET_NAME ")", "PATH",
          .value = &asked.socket },
        { "listen", 0, "also serve on TCP, with a token", "HOST:PORT", .value = &asked.listen },
        { "token-file", 0, "holds the bearer token for TCP", "FILE", .value = &asked.token_file },
        { "tls-cert", 0, "a certificate, needed anywhere but on loopback", "FILE",
          .value = &asked.certificate },
        { "tls-key", 0, "its private key", "FILE", .value = &asked.key },
        { "plugin", 0, "a plug-in for every job", "FILE", .value = &asked.plugin, .once = true },
        { "allow", 0, "folders whose models a job may name", "DIR[:DIR...]",
          .value = &settings.allowed, .once = true },
        { "watch", 0, "tune the shapes that come into this miss log", "FILE",
          .value = &settings.miss_log, .once = true },
        { "miss-budget", 0, "for each of those (default: 1m)", "TIME",
          .value = &asked.miss_budget },
        { "retime", 0, "time the tuned plans again this often", "TIME", .value = &asked.retime },
        { "tolerance", 0, "the drift that is not flagged (default: 10%)", "PERCENT",
          .value = &asked.tolerance },
        { "share", 0, "do not wait for other processes to leave a GPU", .flag = &settings.share },
        { "keep-warm", 0, "how long an idle worker is kept (default: 5m)", "TIME",
          .value = &asked.keep_warm },
        { "max-queue", 0, "jobs that may be pending (default: 1000)", "N",
          .value = &asked.max_queue },
        { "max-connections", 0, "on each socket (default: 128)", "N",
          .value = &asked.max_connections },
        { "timeout", 0, "for a request to arrive, and for idling (default: 10s)", "TIME",
          .value = &asked.timeout },
    };
    bq_usage usage = { .summary = "Runs tuning jobs and microbenchmarks, and serves their results.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    return bq_cli_parse(&usage, argc, argv) ? serve(&asked, &settings) : usage.exit_status;
}
