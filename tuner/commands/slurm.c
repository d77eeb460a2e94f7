/* bqtune slurm. */
#include <limits.h>

#include "tuner/base/cli.h"
#include "tuner/commands/commands.h"
#include "tuner/slurm/campaign.h"

typedef struct request {
    const char *config, *shards, *out;
    bool merge;
    bq_slurm_request slurm;
} request;

static bq_status carry_out(const request *asked, bq_campaign *campaign)
{
    int64_t shards = 0;
    double budget_s = 0;
    BQ_TRY(bq_cli_integer("--shards", asked->shards, 1, BQ_MOST_SHARDS, &shards));
    BQ_TRY(bq_duration_parse("--budget", campaign->budget, &budget_s));
    if (asked->slurm.option_count && asked->slurm.options[0][0] != '-')
        return bq_fail(BQ_ERR_INPUT,
                       "unexpected argument \"%s\"; expected one config, then -- and "
                       "options for sbatch",
                       asked->slurm.options[0]);
    if (asked->merge && asked->slurm.dry_run)
        return bq_fail(BQ_ERR_INPUT, "give --merge or --dry-run, not both");
    BQ_TRY(bq_campaign_open(campaign, asked->config, asked->out, (size_t)shards));
    return asked->merge ? bq_campaign_merge(campaign) : bq_campaign_submit(campaign, &asked->slurm);
}

int bq_command_slurm(int argc, char **argv)
{
    request asked = { .out = "." };
    bq_campaign campaign = { 0 };
    const bq_option options[] = {
        { "shards", 0, "how many parts to tune the config in", "N", &asked.shards,
          .required = true },
        { "out", 'o', "a folder that every node sees (default: this one)", "DIR",
          .value = &asked.out },
        { "device", 0, "in place of the config's", "DEVICE", .value = &campaign.device },
        { "budget", 0, "for each shard, in place of the config's", "TIME",
          .value = &campaign.budget },
        { "wait", 0, "wait for the merge, and fail if it does", .flag = &asked.slurm.wait },
        { "dry-run", 0, "print the sbatch commands, and run none", .flag = &asked.slurm.dry_run },
        { "merge", 0, "merge the finished shards here, as the last job does",
          .flag = &asked.merge },
    };
    bq_usage usage = {
        .operands = "CONFIG [-- SBATCH_OPTION...]",
        .least = 1,
        .most = INT_MAX,
        .summary =
            "Submits the shards that are not yet done as an array job, and a merge to follow.",
        .options = options,
        .option_count = BQ_COUNT(options)
    };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    asked.config = usage.given[0];
    asked.slurm.options = usage.given + 1;
    asked.slurm.option_count = (size_t)usage.given_count - 1;
    int exit_status = bq_cli_exit(carry_out(&asked, &campaign));
    bq_campaign_free(&campaign);
    return exit_status;
}
