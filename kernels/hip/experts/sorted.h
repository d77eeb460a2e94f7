/* Defines FAMILY, of STRATEGY, whose chain sorts the rows by expert. */
#include "hip/experts/engine.h"

static const bq_axis axes[] = {
    BQ_AXIS("tokens", 16, 32, 64, 128),
    BQ_AXIS("streaming", 0, 1),
    MATMUL_AXES(""),
    MATMUL_AXES("down_"),
};

const bq_family FAMILY = {
    .strategy = STRATEGY,
    .code = BQ_CODE,
    .declines = bq_chain_declines,
    .runs = BQ_RUNS_CHAINS,
    BQ_CHAIN_MEMBERS,
};

static bq_recipe recipe_for(const bq_site *site)
{
    (void)site;
    return (bq_recipe){ &FAMILY, &engine, false };
}
