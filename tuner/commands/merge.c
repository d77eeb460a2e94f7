/* bqtune merge. */
#include <assert.h>
#include <limits.h>

#include "tuner/base/cli.h"
#include "tuner/commands/commands.h"
#include "tuner/store/store.h"

int bq_command_merge(int argc, char **argv)
{
    const char *output = NULL;
    const bq_option options[] = {
        { "out", 'o', "the database to add to; made if it is absent", "FILE", .value = &output,
          .required = true },
    };
    bq_usage usage = { .operands = "DB...",
                       .least = 1,
                       .most = INT_MAX,
                       .summary = "Joins databases, and keeps the best proven of their results.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;
    assert(output);
    bq_db_merged merged = { 0 };
    return bq_cli_exit(bq_merge_files(output, (const char *const *)usage.given,
                                      (size_t)usage.given_count, &merged));
}
