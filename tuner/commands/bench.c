/* `bqtune bench`. */
#include <errno.h>
#include <string.h>
#include <strings.h>

#include "tuner/base/cli.h"
#include "tuner/base/process.h"
#include "tuner/bench/bench.h"
#include "tuner/commands/commands.h"
#include "tuner/model/arguments.h"

typedef struct request {
    const char *config, *database, *table, *device, *format, *compare, *plugin;
    bq_model_arguments model;
} request;

static bool is_interrupted(void *unused)
{
    (void)unused;
    return bq_stop_signal != 0;
}

/* So that a mistyped path is found out before a device is opened. */
static bq_status check_readable(const char *path)
{
    FILE *file = path ? fopen(path, "rbe") : NULL;
    bool readable = !path || (file && (getc(file) != EOF || !ferror(file)));
    bq_status status =
        readable ? BQ_OK : bq_fail(BQ_ERR_INPUT, "opening %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    return status;
}

static bq_status start_worker(bq_bench *bench, const request *asked)
{
    const bq_config *config = bench->config;
    const char *device = asked->device ? asked->device : config->device;
    bq_worker_options *options = &bench->options;
    bq_bench_set_options(bench);
    options->device = strcasecmp(device, "all") == 0 ? "gpu" : device;
    options->table = asked->table;
    options->database = asked->database;
    options->abandon = is_interrupted;

    bq_status status = bq_worker_start(options, &bench->worker);
    if (status == BQ_ERR_NO_DEVICE)
        return bq_wrap(status, "nothing to time on (--device cpu would use the CPU)");
    if (status == BQ_ERR_MISS)
        return bq_wrap(BQ_ERR_INPUT, "%s", asked->database);
    BQ_TRY(status);
    return bq_compilers_create(options, bq_worker_caps(bench->worker), 0, &bench->pool);
}

static bq_status run_bench(const request *asked)
{
    bq_bench bench = { 0 };
    bq_rows_format format;
    BQ_TRY(bq_rows_format_parse(asked->format, &format));
    const char *compare = asked->compare ? asked->compare : "default,dequant,resident,roofline";
    BQ_TRY(bq_bench_read_comparisons("--compare", compare, bench.compare));
    if (asked->database && asked->table)
        return bq_fail(BQ_ERR_INPUT, "give --db or --table, not both");
    BQ_TRY(check_readable(asked->table ? asked->table : asked->database));
    bq_config *config = NULL;
    const bq_config_source source = { .path = asked->config,
                                      .plugin = asked->plugin,
                                      .model = &asked->model };
    BQ_TRY(bq_config_read(&source, &config));
    bench.config = config;

    bq_catch_stop_signals(false);
    bq_status status = start_worker(&bench, asked);
    if (status == BQ_OK)
        status = bq_bench_run(&bench, format, stdout);
    bq_compilers_destroy(bench.pool);
    bq_worker_stop(bench.worker);
    bq_bench_free(&bench);
    bq_config_free(config);
    return bq_stop_signal ? bq_fail(BQ_ERR_IO, "interrupted") : status;
}

int bq_command_bench(int argc, char **argv)
{
    request asked = { 0 };
    const bq_option options[] = {
        { "db", 0, "dispatch by this database's table", "FILE", .value = &asked.database },
        { "table", 0, "dispatch by this JSON table", "FILE", .value = &asked.table },
        { "device", 0, "in place of the config's: auto, gpu, cpu, cuda:N or hip:N", "DEVICE",
          .value = &asked.device },
        BQ_FORMAT_OPTION(asked.format),
        { "compare", 0, "none, or any of default,dequant,resident,roofline (the default) and host",
          "LIST", .value = &asked.compare, .once = true },
        { "plugin", 0, "a plug-in to load before the config's", "FILE", .value = &asked.plugin,
          .once = true },
        BQ_MODEL_OPTIONS(asked.model),
        BQ_TUNING_OPTIONS(asked.model),
    };
    bq_usage usage = { .operands = "CONFIG|MODEL",
                       .least = 1,
                       .most = 1,
                       .summary = "Verifies and times the calls that libbq dispatches.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    asked.config = usage.given[0];
    int exit_status = bq_cli_exit(run_bench(&asked));
    return bq_stop_signal ? 128 + bq_stop_signal : exit_status;
}
