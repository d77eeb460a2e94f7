/* bqtune report. */
#include "tuner/report/report.h"
#include "tuner/base/cli.h"
#include "tuner/base/output.h"
#include "tuner/commands/commands.h"
#include "tuner/store/store.h"

static bq_status report(const char *database, const char *path)
{
    bq_db *db = NULL;
    BQ_TRY(bq_output_spares_databases(path));
    BQ_TRY(bq_from_db(bq_db_open(database, BQ_DB_READ, &db)));
    bq_status status = bq_report_save(db, path);
    bq_db_close(db);
    return status;
}

int bq_command_report(int argc, char **argv)
{
    const char *database = NULL, *path = NULL;
    const bq_option options[] = {
        { "db", 0, "the database", "FILE", .value = &database, .required = true },
        { "out", 'o', "where to write (default: standard output)", "FILE", .value = &path },
    };
    bq_usage usage = { .summary = "Writes the results as one HTML page that needs no other file.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    return bq_cli_exit(report(database, path));
}
