/* bqtune submit and bqtune jobs. A job that is followed prints what its command would have. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tuner/base/cli.h"
#include "tuner/base/installed.h"
#include "tuner/base/memory.h"
#include "tuner/base/rows.h"
#include "tuner/base/text.h"
#include "tuner/daemon/client.h"
#include "tuner/daemon/http.h"
#include "tuner/problem/label.h"

typedef struct session {
    bq_client client;
    const char *format_name, *device, *budget, *compare, *limit;
    bool wait, bench, cancel;
    bq_rows_format format;
    json_t *reply;
    char *log_shown;
} session;

/* The columns that a table on a screen has room for, of each kind of row. */
static const char *const job_columns[] = { "id",      "kind",    "state",   "device", "name",
                                           "created", "drifted", "message", NULL };
static const char *const result_columns[] = {
    "problem",     "tokens",  "median_us",    "default_us",  "dequant_us", "resident_us",
    "roofline_us", "host_us", "source",       "family",      "params",     "verdict",
    "ratio",       "counts",  "worst_tokens", "worst_ratio", NULL
};

static bq_cell cell_of(const json_t *value)
{
    if (json_is_integer(value))
        return BQ_INTEGER(json_integer_value(value));
    return json_is_real(value) ? BQ_REAL(json_real_value(value))
                               : BQ_TEXT(json_string_value(value));
}

static size_t list_columns(json_t *row, const char *const *only, const char **names)
{
    size_t count = 0;
    for (void *at = only ? NULL : json_object_iter(row); at; at = json_object_iter_next(row, at))
        names[count++] = json_object_iter_key(at);
    for (; only && *only; only++)
        if (json_object_get(row, *only))
            names[count++] = *only;
    return count;
}

static bq_status print_rows(const json_t *all, bq_rows_format format, const char *const *on_screen)
{
    json_t *first = json_array_get(all, 0);
    if (!first && format != BQ_ROWS_JSON)
        return BQ_OK;
    const char **names = BQ_NEW(const char *, json_object_size(first));
    bq_cell *cells = BQ_NEW(bq_cell, json_object_size(first));
    size_t width = list_columns(first, format == BQ_ROWS_TABLE ? on_screen : NULL, names);
    bq_rows *rows = bq_rows_begin(stdout, format, names, width);
    bq_status status = BQ_OK;
    for (size_t i = 0; i < json_array_size(all) && status == BQ_OK; i++) {
        for (size_t j = 0; j < width; j++)
            cells[j] = cell_of(json_object_get(json_array_get(all, i), names[j]));
        char label[BQ_LABEL_BYTES];
        if (format == BQ_ROWS_TABLE && width && strcmp(*names, "problem") == 0 && cells->text)
            cells->text = bq_stored_label(cells->text, label);
        status = bq_rows_add(rows, cells);
    }
    free((void *)names);
    free(cells);
    return bq_rows_end(rows, status);
}

/* A long log loses its start, so what is new is what follows the latter half of the last. */
static void show_new_log(session *own)
{
    const char *log = bq_column_text(own->reply, "log"),
               *shown = own->log_shown ? own->log_shown : "";
    const char *found = strstr(log, shown);
    fputs(found ? found + strlen(shown) : log, stderr);
    free(own->log_shown);
    own->log_shown = bq_text("%s", log + strlen(log) / 2);
}

/* A daemon that has come back with another folder may have given the id to another job. */
static bq_status read_again(session *own, const char *path)
{
    const bq_client_request request = { "GET", path, .parameters = { { "wait", "2" } },
                                        .outlasts_restart = true };
    char *created = bq_text("%s", bq_column_text(own->reply, "created"));
    bq_status status = bq_client_ask(&own->client, &request, &own->reply);
    if (status == BQ_OK && strcmp(created, bq_column_text(own->reply, "created")) != 0)
        status = bq_fail(BQ_ERR_IO, "the daemon now has another job by that id");
    free(created);
    return bq_wrap(status, "following job %s", strrchr(path, '/') + 1);
}

static bq_status await_job(session *own, const char *path)
{
    bool was_waiting = false;
    while (!*bq_column_text(own->reply, "finished")) {
        BQ_TRY(read_again(own, path));
        bool waiting = strcmp(bq_column_text(own->reply, "state"), "waiting") == 0;
        if (waiting && !was_waiting)
            fputs("Waiting, since another process is using the device.\n", stderr);
        was_waiting = waiting;
        show_new_log(own);
    }
    return BQ_OK;
}

static bq_status show_job(session *own)
{
    long long id = bq_column_integer(own->reply, "id");
    char path[64];
    snprintf(path, sizeof path, "/v1/jobs/%lld", id);
    fprintf(stderr, "Job %lld (%s on %s): %s.\n", id, bq_column_text(own->reply, "kind"),
            bq_column_text(own->reply, "device"), bq_column_text(own->reply, "state"));
    show_new_log(own);
    if (own->wait)
        BQ_TRY(await_job(own, path));
    const json_t *result = json_object_get(own->reply, "result");
    if (json_is_array(result) || own->format != BQ_ROWS_TABLE)
        BQ_TRY(print_rows(result, own->format, result_columns));
    fputs(bq_column_text(own->reply, "output"), own->format == BQ_ROWS_TABLE ? stdout : stderr);
    const char *state = bq_column_text(own->reply, "state");
    if (strcmp(state, "failed") == 0)
        return bq_fail(BQ_ERR_IO, "job %lld failed: %s", id, bq_column_text(own->reply, "message"));
    if (strcmp(state, "cancelled") == 0 && !own->cancel)
        return bq_fail(BQ_ERR_IO, "job %lld was cancelled", id);
    return BQ_OK;
}

static bq_status submit(session *own, const char *config)
{
    bq_client_request request = { "POST", "/v1/jobs",
                                  .parameters = { { "kind", own->bench ? "bench" : "tune" },
                                                  { "device", own->device },
                                                  { "budget", own->budget },
                                                  { "compare", own->compare } } };
    char *text = NULL, shipped[PATH_MAX];
    const char *path = bq_config_path(config, shipped);
    struct stat found;
    if (stat(path, &found) == 0 && S_ISDIR(found.st_mode))
        return bq_fail(BQ_ERR_INPUT,
                       "%s is a folder; expected a config, whose `model` may be the absolute path "
                       "of a folder on the daemon's host",
                       path);
    BQ_TRY(bq_text_read(path, BQ_MOST_BODY_BYTES, &text, &request.body_bytes));
    request.body = text;
    bq_status status = bq_client_ask(&own->client, &request, &own->reply);
    free(text);
    BQ_TRY(bq_wrap(status, "submitting %s", config));
    if (own->wait)
        return show_job(own);
    printf("%lld\n", bq_column_integer(own->reply, "id"));
    return BQ_OK;
}

static bq_status jobs(session *own, const char *id_text)
{
    if (!id_text && (own->wait || own->cancel))
        return bq_fail(BQ_ERR_INPUT, "--wait and --cancel need a job's id");
    if (!id_text) {
        const bq_client_request list = { "GET", "/v1/jobs",
                                         .parameters = { { "limit", own->limit } } };
        BQ_TRY(bq_client_ask(&own->client, &list, &own->reply));
        return print_rows(own->reply, own->format, job_columns);
    }
    int64_t id = 0;
    BQ_TRY(bq_cli_integer("the job's id", id_text, 1, INT64_MAX, &id));
    char path[64];
    snprintf(path, sizeof path, "/v1/jobs/%lld", (long long)id);
    const bq_client_request request = { own->cancel ? "DELETE" : "GET", .path = path };
    BQ_TRY(bq_client_ask(&own->client, &request, &own->reply));
    return show_job(own);
}

static int run(session *own, bq_usage *usage, int argc, char **argv,
               bq_status (*act)(session *own, const char *operand))
{
    if (!bq_cli_parse(usage, argc, argv))
        return usage->exit_status;
    bq_status status = bq_rows_format_parse(own->format_name, &own->format);
    if (status == BQ_OK)
        status = bq_client_open(&own->client);
    if (status == BQ_OK)
        status = act(own, usage->given_count ? usage->given[0] : NULL);
    bq_client_close(&own->client);
    json_decref(own->reply);
    free(own->log_shown);
    return bq_cli_exit(status);
}

int bq_command_submit(int argc, char **argv)
{
    session own = { 0 };
    const bq_option options[] = {
        BQ_CLIENT_OPTIONS(own.client),
        { "wait", 0, "follow the job, and print its results", .flag = &own.wait },
        { "bench", 0, "time the config's calls, and tune nothing", .flag = &own.bench },
        { "device", 0, "in place of the config's", "DEVICE", .value = &own.device },
        { "budget", 0, "in place of the config's", "TIME", .value = &own.budget },
        { "compare", 0, "as for `bqtune bench` (default: roofline)", "LIST", .value = &own.compare,
          .once = true },
        BQ_FORMAT_OPTION(own.format_name),
    };
    bq_usage usage = { .operands = "CONFIG",
                       .least = 1,
                       .most = 1,
                       .summary = "Gives the daemon a job, and prints its id.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    return run(&own, &usage, argc, argv, submit);
}

int bq_command_jobs(int argc, char **argv)
{
    session own = { 0 };
    const bq_option options[] = {
        BQ_CLIENT_OPTIONS(own.client),
        { "wait", 0, "follow the job until it ends", .flag = &own.wait },
        { "cancel", 0, "cancel the job", .flag = &own.cancel },
        { "limit", 0, "how many to list, from the latest (default: 100)", "N",
          .value = &own.limit },
        BQ_FORMAT_OPTION(own.format_name),
    };
    bq_usage usage = { .operands = "[ID]",
                       .most = 1,
                       .summary = "Lists the daemon's jobs, or shows one's log and results.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    return run(&own, &usage, argc, argv, jobs);
}
