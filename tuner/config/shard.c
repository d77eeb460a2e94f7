#include "tuner/config/shard.h"

#include <ctype.h>
#include <stdlib.h>

#include "tuner/base/memory.h"
#include "tuner/base/text.h"

bq_status bq_shard_parse(const char *text, bq_shard *shard)
{
    char *end = NULL;
    size_t number = strtoul(text, &end, 10), count = 0;
    if (isdigit((unsigned char)text[0]) && end[0] == '/' && isdigit((unsigned char)end[1]))
        count = strtoul(end + 1, &end, 10);
    if (*end || count < 1 || count > BQ_MOST_SHARDS || number > count)
        return bq_fail(BQ_ERR_INPUT,
                       "--shard is \"%s\"; expected I/N, such as 2/8, with I up to N and N from 1 "
                       "to %d",
                       text, BQ_MOST_SHARDS);
    *shard = (bq_shard){ number ? number : count, count };
    return BQ_OK;
}

bq_config bq_shard_config(const bq_config *whole, bq_shard shard)
{
    size_t step = shard.count ? shard.count : 1;
    bq_config part = *whole;
    part.workloads = BQ_NEW(bq_workload, whole->workload_count / step + 1);
    part.workload_count = 0;
    for (size_t i = shard.count ? shard.number - 1 : 0; i < whole->workload_count; i += step)
        part.workloads[part.workload_count++] = whole->workloads[i];
    return part;
}

char *bq_shard_database(const char *folder, const char *name, bq_shard shard)
{
    return shard.count ? bq_text("%s/%s.%zu-of-%zu.db", folder, name, shard.number, shard.count)
                       : bq_text("%s/%s.db", folder, name);
}
