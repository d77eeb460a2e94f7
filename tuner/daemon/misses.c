/*
 * Jobs from a miss log. A bookmark says how much of the file has been taken, and its digest shows
 * when the file has been rotated or edited, which starts it afresh. The bookmark moves only once
 * the job is queued, so a crash can repeat a job, which then has little to do, and never lose one.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/daemon/daemon.h"

enum { MOST_LOG_BYTES = 16 << 20, MOST_LINES = 200 };

typedef struct batch {
    char *lines;
    size_t count, end;
} batch;

static int64_t digest_of(const char *text, size_t bytes)
{
    return (int64_t)(bq_mix_bytes(0, text, bytes) >> 1);
}

static bq_status check_line(const bq_daemon *daemon, const char *line, size_t length)
{
    json_t *miss = json_loadb(line, length, 0, NULL);
    bool is_miss = json_object_get(miss, "n") != NULL;
    json_decref(miss);
    if (!is_miss)
        return bq_fail(BQ_ERR_INPUT, "expected one problem in JSON");
    bq_config *config = NULL;
    bq_status status = bq_admit_config(daemon, line, length, &config);
    bq_config_free(config);
    return status;
}

/* A last line that is not yet whole is left for later. A bad one spoils no other. */
static void gather(const bq_daemon *daemon, const char *text, size_t bytes, batch *found)
{
    while (found->end < bytes && found->count < MOST_LINES) {
        const char *line = text + found->end, *newline = memchr(line, '\n', bytes - found->end);
        const char *after = newline ? newline + 1 : text + bytes;
        line += bq_mark_bytes(line);
        line += strspn(line, " \t\r");
        int length = (int)strcspn(line, "\r\n");
        bool blank = length == 0 || *line == '#';
        bool good = !blank && check_line(daemon, line, (size_t)length) == BQ_OK;
        if (!good && !newline)
            return;
        if (good)
            bq_text_add(&found->lines, "%.*s\n", length, line);
        else if (!blank)
            bq_cli_warn("%s: passing over \"%.*s\": %s", daemon->settings.miss_log,
                        length < 200 ? length : 200, line, bq_last_error());
        found->count += good;
        found->end = (size_t)(after - text);
    }
}

/* `more` says that the file must be read again, though it does not change. */
static bq_status take_batch(bq_daemon *daemon, const char *text, size_t bytes, bool *more)
{
    bq_db_bookmark mark;
    BQ_TRY(BQ_WITH_JOBS(daemon, bq_db_bookmark_read(daemon->jobs, &mark)));
    bool holds = (size_t)mark.bytes <= bytes && digest_of(text, (size_t)mark.bytes) == mark.digest;
    batch found = { .end = holds ? (size_t)mark.bytes : 0 };
    gather(daemon, text, bytes, &found);

    char budget[64];
    snprintf(budget, sizeof budget, "%.3f", daemon->settings.miss_budget_s * (double)found.count);
    int64_t id = 0;
    bq_status status = BQ_OK;
    if (found.lines)
        status = bq_admit(
            daemon,
            &(bq_submission){ "misses", found.lines, strlen(found.lines), .budget = budget }, &id);
    free(found.lines);
    *more = found.count > 0;
    if (status != BQ_OK || (found.count && !id))
        return status;
    mark = (bq_db_bookmark){ (int64_t)found.end, digest_of(text, found.end) };
    return BQ_WITH_JOBS(daemon, bq_db_bookmark_store(daemon->jobs, mark));
}

bq_status bq_watch_misses(bq_daemon *daemon, struct stat *seen)
{
    const char *path = daemon->settings.miss_log;
    struct stat now;
    if (stat(path, &now) != 0) /* it is absent until something misses */
        return errno == ENOENT ? BQ_OK
                               : bq_fail(BQ_ERR_IO, "reading %s: %s", path, strerror(errno));
    if (now.st_ino == seen->st_ino && now.st_size == seen->st_size &&
        now.st_ctim.tv_sec == seen->st_ctim.tv_sec && now.st_ctim.tv_nsec == seen->st_ctim.tv_nsec)
        return BQ_OK;
    *seen = now;
    if (!S_ISREG(now.st_mode))
        return bq_fail(BQ_ERR_INPUT, "the miss log %s is not a regular file", path);
    char *text = NULL;
    size_t bytes = 0;
    BQ_TRY(bq_text_read(path, MOST_LOG_BYTES, &text, &bytes));
    bool more = true;
    bq_status status = take_batch(daemon, text, bytes, &more);
    free(text);
    if (more)
        *seen = (struct stat){ 0 };
    return status;
}
