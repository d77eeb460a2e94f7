/* bqtune query. The database decides what only reads; this file prints. */
#include "tuner/base/cli.h"
#include "tuner/commands/commands.h"
#include "tuner/store/print.h"

static bq_status query(const char *path, const char *text, const char *format_name)
{
    bq_rows_format format;
    bq_db *db = NULL;
    bq_db_rows *rows = NULL;
    BQ_TRY(bq_rows_format_parse(format_name, &format));
    BQ_TRY(bq_from_db(bq_db_open(path, BQ_DB_READ, &db)));
    bq_status status = bq_from_db(bq_db_query(db, text, &rows));
    if (status == BQ_OK)
        status = bq_query_print(rows, format, stdout);
    bq_db_rows_free(rows);
    bq_db_close(db);
    return status;
}

int bq_command_query(int argc, char **argv)
{
    const char *path = NULL, *format = NULL;
    const bq_option options[] = {
        { "db", 0, "the database", "FILE", .value = &path, .required = true },
        BQ_FORMAT_OPTION(format),
    };
    bq_usage usage = { .operands = "VIEW|\"SELECT ...\"",
                       .least = 1,
                       .most = 1,
                       .summary = "Reads the database, and never writes it. The views are best, "
                                  "thresholds, strategies,\ntrials, measurements, failures, "
                                  "models, modules, layers, runs "
                                  "and devices.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    return bq_cli_exit(query(path, usage.given[0], format));
}
