/* bqtune fit: a target's constants, as they are or fitted to a database's timings. */
#include <limits.h>
#include <stdlib.h>

#include "tuner/base/cli.h"
#include "tuner/base/output.h"
#include "tuner/commands/commands.h"
#include "tuner/fit/fit.h"

typedef struct request {
    const char *database, *target, *path, *plugin;
    bq_db_selection selection;
} request;

typedef struct setting {
    bq_status status;
    bq_caps caps;
    bool dependent_launch;
} setting;

/* What the database does not record of a device is typical of its target. */
static void take_setting(void *user, const bq_db_device *device, const char *timing)
{
    setting *found = user;
    bq_caps *caps = &found->caps;
    *caps = BQ_INIT(bq_caps);
    found->status = bq_caps_of_target(device->target ? device->target : "", caps);
    (void)snprintf(caps->backend, sizeof caps->backend, "%s", device->backend);
    (void)snprintf(caps->name, sizeof caps->name, "%s", device->name);
    caps->units = device->units;
    caps->clock_mhz = device->clock_mhz;
    caps->bytes_per_us = device->bytes_per_us;
    caps->flops_per_us = device->flops_per_us;
    found->dependent_launch = strstr(timing, "pdl") && caps->dependent_launch;
}

/* A bit for each model that some family of the back end lists. */
static uint64_t models_of(const bq_constants *constants, const char *backend)
{
    uint64_t models = 0;
    const bq_family *family = NULL;
    for (size_t i = 0; (family = bq_family_at(i)); i++)
        for (const bq_cost_model *const *own = family->costs; own && *own; own++)
            for (size_t model = 0; model < constants->model_count; model++)
                if (constants->models[model] == *own && strcmp(family->backend, backend) == 0)
                    models |= UINT64_C(1) << model;
    return models;
}

/* Those whose values are no longer their own. The others then follow any change to their source. */
static uint64_t changed_models(const bq_constants *constants)
{
    uint64_t models = 0;
    for (size_t i = 0; i < constants->model_count; i++)
        for (size_t j = 0; j < constants->models[i]->count; j++)
            if (constants->values[constants->starts[i] + j] != constants->models[i]->values[j])
                models |= UINT64_C(1) << i;
    return models;
}

static bq_status write_constants(const char *path, const char *target,
                                 const bq_constants *constants, uint64_t models)
{
    bq_output output;
    BQ_TRY(bq_output_open(path, &output));
    json_t *root = json_pack("{s:s, s:o}", "target", target, "constants",
                             bq_constants_object(constants, models));
    json_dumpf(root, output.file, JSON_INDENT(2) | BQ_CONSTANT_DIGITS);
    json_decref(root);
    fputc('\n', output.file);
    return bq_output_close(&output, BQ_OK);
}

static bq_status fit_evidence(const request *asked, const bq_evidence *evidence)
{
    const bq_caps *caps = &evidence->device->caps;
    if (!evidence->sample_count)
        return bq_fail(BQ_ERR_INPUT, "%s has no timing of a plan that exists here",
                       asked->database);
    bq_fitted fit = bq_fit_start(evidence);
    bq_judgement judgement = bq_fit_finish(evidence, &fit);
    bq_judgement_print(&judgement, stderr);
    if (judgement.lacking || judgement.fitted.regret > judgement.shipped.regret)
        return bq_fail(BQ_ERR_UNSUPPORTED, "the shipped constants should stay: %s",
                       judgement.lacking ? judgement.lacking : "the fit chooses worse");
    return write_constants(asked->path, caps->target, &fit.constants,
                           changed_models(&fit.constants));
}

static bq_status fit_database(const request *asked, bq_db *db)
{
    bq_db_run run;
    setting found = { BQ_OK };
    BQ_TRY(bq_from_db(bq_db_latest_run(db, &asked->selection, &run, take_setting, &found)));
    bq_context *context = NULL;
    BQ_TRY(bq_wrap(bq_context_create_offline(&found.caps, &context), "%s", asked->database));
    bq_evidence evidence = { bq_context_device(context), bq_context_constants(context),
                             .dependent_launch = found.dependent_launch };
    bq_status status =
        found.status == BQ_OK && models_of(evidence.shipped, found.caps.backend)
            ? bq_evidence_read(&evidence, &run)
            : bq_fail(BQ_ERR_INPUT, "the families of %s have no constants to fit", found.caps.name);
    if (status == BQ_OK)
        status = fit_evidence(asked, &evidence);
    bq_evidence_free(&evidence);
    bq_context_destroy(context);
    return status;
}

static bq_status list_target(const request *asked)
{
    bq_caps caps = BQ_INIT(bq_caps);
    bq_context *context = NULL;
    BQ_TRY(bq_caps_of_target(asked->target, &caps));
    BQ_TRY(bq_context_create_offline(&caps, &context));
    const bq_constants *constants = bq_context_constants(context);
    bq_status status =
        write_constants(asked->path, caps.target, constants, models_of(constants, caps.backend));
    bq_context_destroy(context);
    return status;
}

static bq_status fit_as_asked(const request *asked)
{
    if (!asked->database == !asked->target)
        return bq_fail(BQ_ERR_INPUT, "give --db to fit constants, or --target to list them");
    BQ_TRY(bq_output_spares_databases(asked->path));
    if (asked->plugin) {
        char path[PATH_MAX];
        BQ_TRY(bq_cli_plugin(asked->plugin, path));
        BQ_TRY(bq_plugin_load(path));
    }
    if (asked->target)
        return list_target(asked);
    bq_db *db = NULL;
    BQ_TRY(bq_from_db(bq_db_open(asked->database, BQ_DB_READ, &db)));
    bq_status status = fit_database(asked, db);
    bq_db_close(db);
    return status == BQ_ERR_MISS ? BQ_ERR_INPUT : status;
}

int bq_command_fit(int argc, char **argv)
{
    request asked = { 0 };
    const bq_option options[] = {
        { "db", 0, "the database whose timings to fit", "FILE", .value = &asked.database },
        { "target", 0, "in place of --db: list the constants of a target, such as sm_90", "TARGET",
          .value = &asked.target },
        { "out", 'o', "where to write (default: standard output)", "FILE", .value = &asked.path },
        { "device", 0, "among several: a device_id, a back end, or words of a name", "DEVICE",
          .value = &asked.selection.device },
        { "timing", 0, "among several: a timing method, such as graph,cold", "METHOD",
          .value = &asked.selection.timing },
        { "plugin", 0, "a plug-in whose families were timed", "FILE", .value = &asked.plugin,
          .once = true },
    };
    bq_usage usage = { .summary = "Fits the cost models' constants to a database's timings.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    return bq_cli_exit(fit_as_asked(&asked));
}
