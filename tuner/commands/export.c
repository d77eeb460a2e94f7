/* bqtune export: a table or its results, from the database alone. */
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/output.h"
#include "tuner/commands/commands.h"
#include "tuner/export/stored.h"
#include "tuner/store/print.h"

enum { HEADER, JSON, CSV };
static const char *const format_names[] = { "header", "json", "csv" };

typedef struct request {
    const char *database, *format, *path, *name;
    bq_db_selection selection;
} request;

static bq_status choose_format(const request *asked, int *format)
{
    const char *dot = asked->path ? strrchr(asked->path, '.') : NULL;
    *format = HEADER;
    for (int i = JSON; dot && i <= CSV; i++)
        if (strcasecmp(dot + 1, format_names[i]) == 0)
            *format = i;
    return bq_cli_choice("--format", asked->format, format_names, BQ_COUNT(format_names), format);
}

static bq_status export_results(bq_db *db, const request *asked)
{
    bq_db_rows *rows = NULL;
    bq_output output = { 0 };
    bq_status status = bq_from_db(bq_db_query_results(db, &asked->selection, &rows));
    if (status == BQ_OK)
        status = bq_output_open(asked->path, &output);
    if (status == BQ_OK)
        status = bq_query_print(rows, BQ_ROWS_CSV, output.file);
    bq_db_rows_free(rows);
    return bq_output_close(&output, status);
}

/* The table is read for CSV too, so that every format reports what is stale or missing. */
static bq_status export_from(bq_db *db, const request *asked, int format)
{
    bq_stored_table stored;
    bq_status status = bq_stored_table_read(db, &asked->selection, &stored);
    if (asked->name)
        stored.table.name = asked->name;
    bq_table_writer *write = format == JSON ? bq_table_write_json : bq_table_write_header;
    if (status == BQ_OK)
        status = format == CSV
                     ? export_results(db, asked)
                     : bq_table_save(db, &stored, &(bq_table_file){ asked->path, write }, 1);
    bq_stored_table_free(&stored);
    return status;
}

static bq_status export_as_asked(const request *asked)
{
    int format = HEADER;
    bq_db *db = NULL;
    BQ_TRY(bq_output_spares_databases(asked->path));
    BQ_TRY(choose_format(asked, &format));
    BQ_TRY(bq_from_db(bq_db_open(asked->database, BQ_DB_READ, &db)));
    bq_status status = export_from(db, asked, format);
    bq_db_close(db);
    return status == BQ_ERR_MISS ? BQ_ERR_INPUT : status; /* asking for what is not there */
}

int bq_command_export(int argc, char **argv)
{
    request asked = { 0 };
    const bq_option options[] = {
        { "db", 0, "the database", "FILE", .value = &asked.database, .required = true },
        { "format", 0, "header, json or csv (default: by the output's extension, or header)",
          "FORMAT", .value = &asked.format },
        { "out", 'o', "where to write (default: standard output)", "FILE", .value = &asked.path },
        { "name", 0, "the table's name (default: that of the latest run)", "NAME",
          .value = &asked.name },
        { "device", 0, "among several: a device_id, a back end, or words of a name", "DEVICE",
          .value = &asked.selection.device },
        { "timing", 0, "among several: a timing method, such as graph,cold", "METHOD",
          .value = &asked.selection.timing },
        { "environment", 0, "what held in an environment of the `runs` view, stale or not", "NAME",
          .value = &asked.selection.environment },
    };
    bq_usage usage = { .summary = "Writes a dispatch table, or the results behind it as CSV.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    return bq_cli_exit(export_as_asked(&asked));
}
