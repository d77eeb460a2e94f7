/*
 * One config's shards on a cluster, in OUT/NAME.shards on a shared file system.
 *
 * A running shard keeps its database locked, so none is opened while its shard may be running.
 * A shard that succeeds leaves a stamp, and only stamps and the queue say what is left to do.
 */
#ifndef BQ_TUNER_SLURM_CAMPAIGN_H
#define BQ_TUNER_SLURM_CAMPAIGN_H

#include "tuner/config/shard.h"

typedef struct bq_campaign {
    bq_config *config;
    const char *device, *budget; /* in place of the config's; may be NULL */
    size_t shards;
    char *path, *out, *folder; /* absolute: the config, the outputs, and the shards */
    char stamp[24];            /* a digest of what is to be tuned */
} bq_campaign;

/* Creates nothing. There are never more shards than problems. Free it whatever the result. */
bq_status bq_campaign_open(bq_campaign *campaign, const char *config, const char *out,
                           size_t shards);
void bq_campaign_free(bq_campaign *campaign);

/* Makes its folders, and fails if the shards or the merge could not write their files. */
bq_status bq_campaign_prepare(const bq_campaign *campaign);

/* What follows a shard's number in the name of its stamp; takes the count of shards. */
#define BQ_STAMP_SUFFIX "-of-%zu.done"

bool bq_campaign_has_done(const bq_campaign *campaign, size_t number);

/* Merges the shards that are done. Writes the tables if they hold every problem, and else fails. */
bq_status bq_campaign_merge(const bq_campaign *campaign);

/* submit.c. `options` go to sbatch. */
typedef struct bq_slurm_request {
    char *const *options;
    size_t option_count;
    bool wait, dry_run;
} bq_slurm_request;

bq_status bq_campaign_submit(const bq_campaign *campaign, const bq_slurm_request *request);

#endif
