#include "tuner/slurm/campaign.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tuner/base/installed.h"
#include "tuner/base/memory.h"
#include "tuner/base/output.h"
#include "tuner/base/text.h"
#include "tuner/export/earlier.h"
#include "tuner/report/report.h"
#include "tuner/store/store.h"

/* The problems count as well as the text, since a model can change under its name. */
static bq_status make_stamp(bq_campaign *campaign)
{
    const bq_config *config = campaign->config;
    uint64_t hash = bq_mix_text(bq_mix_text(0, config->text), campaign->device);
    for (size_t i = 0; i < config->workload_count; i++) {
        char json[BQ_JSON_BYTES];
        BQ_TRY(bq_workload_to_json(&config->workloads[i], json));
        hash = bq_mix_text(hash, json);
    }
    snprintf(campaign->stamp, sizeof campaign->stamp, "%016llx", (unsigned long long)hash);
    return BQ_OK;
}

/* Links stay as they are, since a config's name and its own paths depend on how it is reached. */
static char *from_root(const char *here, const char *path)
{
    if (strcmp(path, ".") == 0)
        return bq_text("%s", here);
    return path[0] == '/' ? bq_text("%s", path) : bq_text("%s/%s", here, path);
}

bq_status bq_campaign_open(bq_campaign *campaign, const char *config, const char *out,
                           size_t shards)
{
    char *here = getcwd(NULL, 0);
    if (!here)
        return bq_fail(BQ_ERR_IO, "finding the current folder: %s", strerror(errno));
    char shipped[PATH_MAX];
    campaign->path = from_root(here, bq_config_path(config, shipped));
    campaign->out = from_root(here, out);
    free(here);
    BQ_TRY(bq_config_load(campaign->path, &campaign->config));
    size_t problems = campaign->config->workload_count;
    campaign->shards = shards < problems ? shards : problems;
    campaign->folder = bq_text("%s/%s.shards", campaign->out, campaign->config->name);
    return make_stamp(campaign);
}

void bq_campaign_free(bq_campaign *campaign)
{
    bq_config_free(campaign->config);
    free(campaign->path);
    free(campaign->out);
    free(campaign->folder);
}

static char *database_of(const bq_campaign *campaign, size_t number)
{
    return bq_shard_database(campaign->folder, campaign->config->name,
                             (bq_shard){ number, campaign->shards });
}

/* A database is written in place, and its log beside it. */
static bq_status check_database(const char *path)
{
    if (access(path, W_OK) != 0 && errno != ENOENT)
        return bq_cannot_write(path);
    return bq_output_check(path);
}

bq_status bq_campaign_prepare(const bq_campaign *campaign)
{
    bq_earlier earlier;
    bq_status status = bq_export_prepare(campaign->config->name, campaign->out, &earlier);
    bq_earlier_free(&earlier);
    if (status == BQ_OK)
        status = bq_model_report_prepare(campaign->config, campaign->out);
    if (status == BQ_OK)
        status = bq_output_folder(campaign->folder);
    char *merged = bq_shard_database(campaign->out, campaign->config->name, (bq_shard){ 0 });
    char *first = database_of(campaign, 1);
    if (status == BQ_OK)
        status = check_database(merged);
    if (status == BQ_OK)
        status = check_database(first);
    free(merged);
    free(first);
    return status;
}

bool bq_campaign_has_done(const bq_campaign *campaign, size_t number)
{
    char *path = bq_text("%s/%zu" BQ_STAMP_SUFFIX, campaign->folder, number, campaign->shards);
    char *database = database_of(campaign, number), *stamp = NULL;
    size_t bytes = 0;
    bool done = bq_text_read(path, sizeof campaign->stamp, &stamp, &bytes) == BQ_OK &&
                strncmp(stamp, campaign->stamp, strlen(campaign->stamp)) == 0 &&
                access(database, F_OK) == 0;
    free(stamp);
    free(database);
    free(path);
    return done;
}

static int compare_with_entry(const void *json, const void *entry)
{
    return strcmp(json, ((const bq_db_entry *)entry)->problem);
}

/* Shards that met unlike devices or drivers make several tables, none of them whole. */
static bq_status check_whole(const bq_config *config, const bq_db_table *table)
{
    size_t absent = 0;
    for (size_t i = 0; i < config->workload_count; i++) {
        char json[BQ_JSON_BYTES];
        BQ_TRY(bq_workload_to_json(&config->workloads[i], json));
        if (bq_workload_is_left_out(&config->workloads[i], table->backend))
            continue;
        absent += table->entry_count == 0 || !bsearch(json, table->entries, table->entry_count,
                                                      sizeof *table->entries, compare_with_entry);
    }
    if (absent)
        return bq_fail(BQ_ERR_IO,
                       "the table for %s lacks %zu of %zu problems, whose shards ran on another "
                       "device or driver, as the `runs` view shows; delete their .done files, and "
                       "submit again with a --constraint",
                       table->device, absent, config->workload_count);
    return BQ_OK;
}

static bq_status export_whole(const bq_campaign *campaign, const char *database, int64_t latest_run)
{
    const char *name = campaign->config->name;
    bq_db_run run = { .id = latest_run };
    bq_db_table table = { 0 };
    BQ_TRY(bq_from_db(bq_db_open(database, BQ_DB_READ, &run.db)));
    bq_status status =
        bq_from_db(bq_db_table_read(run.db, &(bq_db_selection){ .run_id = run.id }, &table));
    if (status == BQ_OK)
        status = check_whole(campaign->config, &table);
    if (status == BQ_OK)
        status = bq_export_files(&run, name, campaign->out);
    if (status == BQ_OK)
        printf("Wrote %s/%s_table.h and %s/%s_table.json.\n", campaign->out, name, campaign->out,
               name);
    if (status == BQ_OK)
        status = bq_model_report_save(run.db, campaign->config, campaign->out);
    bq_db_table_free(&table);
    bq_db_close(run.db);
    return status;
}

bq_status bq_campaign_merge(const bq_campaign *campaign)
{
    char **inputs = BQ_NEW(char *, campaign->shards), *missing = NULL;
    char *output = bq_shard_database(campaign->out, campaign->config->name, (bq_shard){ 0 });
    size_t count = 0;
    for (size_t number = 1; number <= campaign->shards; number++) {
        if (bq_campaign_has_done(campaign, number))
            inputs[count++] = database_of(campaign, number);
        else
            bq_text_add(&missing, " %zu", number);
    }
    bq_db_merged merged = { 0 };
    bq_status status =
        count ? bq_merge_files(output, (const char *const *)inputs, count, &merged) : BQ_OK;
    if (status == BQ_OK && missing)
        status = bq_fail(
            BQ_ERR_IO,
            "no table was written; submit again to finish these shards, whose logs are in %s:%s",
            campaign->folder, missing);
    else if (status == BQ_OK)
        status = export_whole(campaign, output, merged.runs);
    while (count)
        free(inputs[--count]);
    free((void *)inputs);
    free(output);
    free(missing);
    return status;
}
