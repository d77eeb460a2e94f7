/* What is read from the results. Each request has a handle to itself, so none waits for another. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/text.h"
#include "tuner/daemon/http.h"
#include "tuner/export/stored.h"
#include "tuner/report/report.h"
#include "tuner/store/print.h"

/* Results belong to a kind of device, so a name such as "cuda:1" stands for its kind's. */
static const char *device_asked(const bq_exchange *exchange)
{
    const bq_daemon *daemon = exchange->daemon;
    const char *device = bq_parameter(exchange, "device");
    for (size_t i = 0; device && strchr(device, ':') && i < daemon->executor_count; i++)
        if (strcasecmp(device, daemon->executors[i].found.device) == 0)
            return daemon->executors[i].found.caps.name;
    return device;
}

/* A misspelt name would otherwise read as a problem that has not been tuned. */
static bq_status read_name(const bq_exchange *exchange, const char *parameter,
                           const char *(*name)(int), const char **value)
{
    int index = -1;
    BQ_TRY(bq_cli_named(parameter, bq_parameter(exchange, parameter), name, &index));
    *value = index < 0 ? NULL : name(index);
    return BQ_OK;
}

bq_status bq_get_best(bq_exchange *exchange)
{
    bq_db_filter filter = { .device = device_asked(exchange),
                            .timing = bq_parameter(exchange, "timing") };
    BQ_TRY(read_name(exchange, "op", bq_operation_name, &filter.op));
    filter.format = bq_parameter(exchange, "format");
    if (bq_format_find(filter.format, &(bq_format){ 0 }) != BQ_OK) /* an affine one is not listed */
        BQ_TRY(read_name(exchange, "format", bq_format_name, &filter.format));
    BQ_TRY(read_name(exchange, "activation", bq_dtype_name, &filter.activation));
    BQ_TRY(bq_parameter_count(exchange, "n", BQ_MAX_EXTENT, &filter.n));
    BQ_TRY(bq_parameter_count(exchange, "k", BQ_MAX_EXTENT, &filter.k));
    BQ_TRY(bq_parameter_count(exchange, "tokens", BQ_MAX_EXTENT, &filter.tokens));
    bq_db *db = NULL;
    bq_db_rows *rows = NULL;
    BQ_TRY(bq_reader_borrow(exchange->daemon, &db));
    bq_status status = bq_from_db(bq_db_query_best(db, &filter, &rows));
    if (status == BQ_OK)
        status = bq_query_print(rows, BQ_ROWS_JSON, exchange->out);
    bq_db_rows_free(rows);
    bq_reader_give_back(exchange->daemon, db);
    return status;
}

static bq_status write_table(const bq_exchange *exchange, bq_table_writer *write, FILE *out)
{
    const bq_db_selection selection = { .device = device_asked(exchange),
                                        .timing = bq_parameter(exchange, "timing"),
                                        .environment = bq_parameter(exchange, "environment") };
    bq_db *db = NULL;
    bq_stored_table stored;
    BQ_TRY(bq_reader_borrow(exchange->daemon, &db));
    bq_status status = bq_stored_table_read(db, &selection, &stored);
    if (bq_parameter(exchange, "name"))
        stored.table.name = bq_parameter(exchange, "name");
    if (status == BQ_OK)
        status = write(&stored.table, out);
    bq_stored_table_free(&stored);
    bq_reader_give_back(exchange->daemon, db);
    return status;
}

static void reply_unless_held(bq_exchange *exchange, const char *text, size_t bytes)
{
    const char *held =
        MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, "If-None-Match");
    bq_reply_header(exchange, "ETag", "\"%016llx\"",
                    (unsigned long long)bq_mix_bytes(0, text, bytes));
    if (held && (strstr(held, exchange->header.value) || strcmp(held, "*") == 0))
        exchange->code = MHD_HTTP_NOT_MODIFIED;
    fwrite(text, 1, bytes, exchange->out); /* a 304 sends only its length */
}

bq_status bq_get_table(bq_exchange *exchange)
{
    enum { HEADER, JSON };
    static const char *const formats[] = { [HEADER] = "header", [JSON] = "json" };
    int format = HEADER;
    BQ_TRY(bq_cli_choice("format", bq_parameter(exchange, "format"), formats, BQ_COUNT(formats),
                         &format));
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = bq_text_open(&text, &bytes);
    bq_status status =
        write_table(exchange, format == JSON ? bq_table_write_json : bq_table_write_header, out);
    fclose(out);
    if (format == HEADER)
        exchange->type = "text/plain; charset=utf-8";
    if (status == BQ_OK)
        reply_unless_held(exchange, text, bytes);
    free(text);
    return status;
}

/* A report serves until the results change, and also all who were waiting when it was begun. */
static bq_status refresh_report(bq_daemon *daemon, const char *path, double asked)
{
    int64_t edition = 0;
    double now = bq_now();
    struct stat file;
    BQ_TRY(bq_from_db(bq_db_edition(daemon->results, &edition)));
    if (daemon->report_began > 0 && stat(path, &file) == 0 &&
        (edition == daemon->report_edition || daemon->report_began > asked))
        return BQ_OK;
    BQ_TRY(bq_report_save(daemon->results, path));
    daemon->report_edition = edition;
    daemon->report_began = now;
    return BQ_OK;
}

bq_status bq_get_report(bq_exchange *exchange)
{
    bq_daemon *daemon = exchange->daemon;
    char *path = bq_text("%s/report.html", daemon->settings.folder);
    double asked = bq_now();
    pthread_mutex_lock(&daemon->report_lock);
    bq_status status = refresh_report(daemon, path, asked);
    pthread_mutex_unlock(&daemon->report_lock);
    if (status == BQ_OK && (exchange->file = open(path, O_RDONLY | O_CLOEXEC)) < 0)
        status = bq_fail(BQ_ERR_IO, "reading %s: %s", path, strerror(errno));
    exchange->type = "text/html; charset=utf-8";
    free(path);
    return status;
}
