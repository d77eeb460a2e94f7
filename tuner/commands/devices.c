/* `bqtune devices`: a row for each device, and one for each back end that has none. */
#include <stdlib.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/base/rows.h"
#include "tuner/commands/commands.h"
#include "tuner/worker/worker.h"

static const char *const columns[] = {
    "device", "usable", "name",   "target",   "units", "memory_gb",
    "gbps",   "tflops", "driver", "compiler", "note",
};

/* The back ends that a build of libbq may lack. */
static const bq_found_device optional[] = {
    { .backend = "cuda",
      .device = "cuda",
      .reason = "left out of this build, which had BQ_CUDA off" },
    { .backend = "hip", .device = "hip", .reason = "left out of this build, which had BQ_HIP off" },
};

static bq_status add_row(bq_rows *rows, const bq_found_device *found)
{
    const bq_caps *caps = &found->caps;
    bq_cell cells[BQ_COUNT(columns)] = {
        BQ_TEXT(found->device),
        BQ_TEXT(found->usable ? "yes" : "no"),
        BQ_TEXT(caps->name),
        BQ_TEXT(caps->target),
        BQ_INTEGER(caps->units),
        BQ_REAL((double)caps->memory_bytes / 1e9),
        BQ_REAL(caps->bytes_per_us / 1e3),
        BQ_REAL(caps->flops_per_us / 1e6),
        BQ_TEXT(caps->driver),
        BQ_TEXT(caps->compiler),
    };
    for (size_t i = 2; !found->usable && i < BQ_COUNT(cells); i++)
        cells[i] = BQ_TEXT(NULL);
    const char *lack = caps->lacking_formats ? "cuBLASLt is missing, too old or has no algorithm, "
                                               "so quantized activations are emulated"
                                             : NULL;
    cells[BQ_COUNT(cells) - 1] = BQ_TEXT(found->reason[0] ? found->reason : lack);
    return bq_rows_add(rows, cells);
}

static bq_status add_rows(bq_rows *rows, const bq_found_device *found, size_t count)
{
    for (size_t i = 0; i < count; i++)
        BQ_TRY(add_row(rows, &found[i]));
    for (size_t i = 0; i < BQ_COUNT(optional); i++) {
        bool built = false;
        for (size_t j = 0; j < count; j++)
            built |= strcmp(found[j].backend, optional[i].backend) == 0;
        if (!built)
            BQ_TRY(add_row(rows, &optional[i]));
    }
    return BQ_OK;
}

static bq_status list_devices(const char *plugin, const char *format_name)
{
    bq_rows_format format;
    BQ_TRY(bq_rows_format_parse(format_name, &format));
    char path[PATH_MAX];
    if (plugin)
        BQ_TRY(bq_cli_plugin(plugin, path));
    const char *absolute = path;
    bq_worker_options options = { .plugins = &absolute, .plugin_count = plugin != NULL };
    bq_found_device *found = NULL;
    size_t count = 0;
    BQ_TRY(bq_worker_survey(&options, &found, &count));
    bq_rows *rows = bq_rows_begin(stdout, format, columns, BQ_COUNT(columns));
    bq_status status = bq_rows_end(rows, add_rows(rows, found, count));
    free(found);
    return status;
}

int bq_command_devices(int argc, char **argv)
{
    const char *format = NULL;
    const char *plugin = NULL;
    const bq_option options[] = {
        BQ_FORMAT_OPTION(format),
        { "plugin", 0, "also list the back ends of this plug-in", "FILE", .value = &plugin,
          .once = true },
    };
    bq_usage usage = { .summary = "Lists devices, and says why a back end is not usable.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    return bq_cli_exit(list_devices(plugin, format));
}
