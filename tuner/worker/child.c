/*
 * A child is this executable again, started by posix_spawn: fork is unsafe beside threads. It leads
 * a process group of its own, so the terminal's Ctrl-C reaches the parent alone, and it ends itself
 * when the parent's end of the socket closes, which even SIGKILL brings about.
 */
#include "tuner/worker/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/process.h"

enum { POLL_MS = 50, REAP_MS = 5000 };

/* Keys and values by turns, as serve.c reads them; for free(). */
static const char **arguments_for(const bq_worker_options *options)
{
    const char **arguments =
        BQ_NEW(const char *, 9 + 2 * (options->plugin_count + options->excluded_count));
    const struct {
        const char *key;
        const char *const *values;
        size_t count;
    } lists[] = {
        { "bqtune", (const char *const[]){ "worker" }, 1 },
        { "device", &options->device, options->device != NULL },
        { "table", &options->table, options->table != NULL },
        { "database", &options->database, options->database != NULL },
        { "plugin", options->plugins, options->plugin_count },
        { "exclude", options->excluded, options->excluded_count },
    };
    const char **next = arguments;
    for (size_t i = 0; i < BQ_COUNT(lists); i++) {
        for (size_t j = 0; j < lists[i].count; j++) {
            *next++ = lists[i].key;
            *next++ = lists[i].values[j];
        }
    }
    return arguments;
}

/* Returns an error number. The files must lie above the places that they take in the child. */
static int spawn(const bq_worker_options *options, int socket, int watchdog, pid_t *pid)
{
    const char **arguments = arguments_for(options);
    const int files[] = { BQ_EMPTY_FILE, STDERR_FILENO,
                          BQ_SAME_FILE, [BQ_SOCKET_FILE] = socket, [BQ_WATCHDOG_FILE] = watchdog };

    /* A scheduler or service manager may signal every process; the parent decides what follows. */
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGTTOU);
    int error = bq_spawn(options->program ? options->program : "/proc/self/exe", arguments, files,
                         BQ_COUNT(files), &blocked, pid);
    free((void *)arguments);
    return error;
}

static int raised(int file)
{
    if (file < 0)
        return file;
    int higher = fcntl(file, F_DUPFD_CLOEXEC, BQ_WATCHDOG_FILE + 1);
    close(file);
    return higher;
}

static bq_status start(bq_child *child, const bq_worker_options *options)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return bq_fail(BQ_ERR_IO, "starting a worker: %s", strerror(errno));
    int theirs = raised(ends[1]);
    int shared = raised(memfd_create("bqtune-watchdog", MFD_CLOEXEC));
    void *watchdog = MAP_FAILED;
    if (theirs >= 0 && shared >= 0 && ftruncate(shared, sizeof(bq_watchdog)) == 0)
        watchdog = mmap(NULL, sizeof(bq_watchdog), PROT_READ | PROT_WRITE, MAP_SHARED, shared, 0);
    pid_t pid = 0;
    int error = watchdog == MAP_FAILED ? errno : spawn(options, theirs, shared, &pid);
    close(theirs);
    close(shared);
    if (!error) {
        *child = (bq_child){ pid, ends[0], watchdog };
        return BQ_OK;
    }
    close(ends[0]);
    if (watchdog != MAP_FAILED)
        munmap(watchdog, sizeof(bq_watchdog));
    bq_fail(BQ_ERR_IO, "starting a worker: %s", strerror(error));
    return BQ_ERR_IO;
}

/* Returns the wait status. A process that is stuck in a device's driver is not waited for. */
static int kill_and_reap(bq_child *child)
{
    int status = SIGKILL;
    kill(-child->pid, SIGKILL);
    for (int waited = 0; waited < REAP_MS && waitpid(child->pid, &status, WNOHANG) == 0; waited++)
        poll(NULL, 0, 1);
    close(child->socket);
    munmap(child->watchdog, sizeof(bq_watchdog));
    *child = (bq_child){ 0 };
    return status;
}

void bq_child_stop(bq_child *child)
{
    if (child->pid)
        kill_and_reap(child);
}

static bq_outcome await_reply(const bq_child *child, const bq_worker_options *options)
{
    struct pollfd socket = { .fd = child->socket, .events = POLLIN };
    while (poll(&socket, 1, POLL_MS) <= 0) {
        if (options->abandon && options->abandon(options->context))
            return BQ_OUTCOME_ABANDONED;
        /* The second look is for a parent that was itself stopped while the reply came. */
        if (bq_now() > child->watchdog->deadline && poll(&socket, 1, 0) == 0)
            return BQ_OUTCOME_HANG;
    }
    return BQ_OUTCOME_OK;
}

static bool receive_reply(const bq_child *child, bq_response *response)
{
    if (!bq_wire_receive(child->socket, &response->reply, sizeof response->reply))
        return false;
    size_t bytes = response->reply.payload_bytes;
    response->payload = bytes ? BQ_NEW(char, bytes) : NULL;
    if (bq_wire_receive(child->socket, response->payload, bytes))
        return true;
    free(response->payload);
    response->payload = NULL;
    return false;
}

static bq_reply silence(bq_outcome fault, double seconds, int wait_status)
{
    bq_reply reply = { .fault = fault };
    size_t room = sizeof reply.message;
    if (fault == BQ_OUTCOME_ABANDONED)
        snprintf(reply.message, room, "the request was abandoned");
    else if (fault == BQ_OUTCOME_HANG)
        snprintf(reply.message, room, "no answer after %.1f s", seconds);
    else if (WIFSIGNALED(wait_status))
        snprintf(reply.message, room, "the process died of signal %d (%s)", WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)));
    else
        snprintf(reply.message, room, "the process exited with status %d",
                 WEXITSTATUS(wait_status));
    return reply;
}

bq_response bq_child_ask(bq_child *child, const bq_worker_options *options,
                         const bq_request *request)
{
    bq_response response = { .reply.status = child->pid ? BQ_OK : start(child, options) };
    if (response.reply.status != BQ_OK) {
        snprintf(response.reply.message, sizeof response.reply.message, "%s", bq_last_error());
        return response;
    }
    bq_watchdog_set(child->watchdog, BQ_STAGE_SETUP, BQ_SETUP_SECONDS);
    child->watchdog->plan_index = 0;

    bool sent = bq_wire_send(child->socket, request, sizeof *request);
    bq_outcome silent = sent ? await_reply(child, options) : BQ_OUTCOME_CRASH;
    if (silent == BQ_OUTCOME_OK && !receive_reply(child, &response))
        silent = BQ_OUTCOME_CRASH;
    response.stage = (bq_stage)child->watchdog->stage;
    response.plan_index = child->watchdog->plan_index;

    double seconds = bq_now() - child->watchdog->began;
    if (silent != BQ_OUTCOME_OK)
        response.reply = silence(silent, seconds, kill_and_reap(child));
    else if (response.reply.fault != BQ_OUTCOME_OK)
        bq_child_stop(child);
    return response;
}

bq_status bq_response_status(const bq_response *response)
{
    const bq_reply *reply = &response->reply;
    bq_status status = reply->status;
    if (reply->fault != BQ_OUTCOME_OK)
        status = reply->fault == BQ_OUTCOME_ABANDONED ? BQ_ERR_IO : BQ_ERR_DEVICE;
    return status == BQ_OK ? BQ_OK : bq_fail(status, "%s", reply->message);
}
