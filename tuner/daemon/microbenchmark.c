/* A microbenchmark is `bqtune bench` on the executor's warm worker, with the daemon's table. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "tuner/bench/bench.h"
#include "tuner/daemon/daemon.h"

static bq_status choose_table(bq_executor *executor, bq_worker_options *options)
{
    const bq_warm *warm = &executor->warm;
    bool known = warm->options.database && warm->tunings == executor->daemon->tunings &&
                 bq_method_name(warm->options.method) == bq_method_name(options->method);
    bq_status status = known ? BQ_OK : bq_executor_has_table(executor, options->method);
    options->database = status == BQ_OK ? executor->daemon->results_path : NULL;
    return status == BQ_ERR_MISS ? BQ_OK : status;
}

static bq_status run(bq_attempt *attempt, bq_bench *bench)
{
    bq_executor *executor = attempt->executor;
    BQ_TRY(bq_bench_read_comparisons("compare", bq_column_text(attempt->job, "compare"),
                                     bench->compare));
    bq_bench_set_options(bench);
    BQ_TRY(choose_table(executor, &bench->options));
    BQ_TRY(bq_executor_warm_up(executor, &bench->options));
    bench->options.abandon = bq_executor_abandons;
    bench->options.context = executor;
    bench->worker = executor->warm.worker;
    bench->pool = executor->warm.pool;
    return bq_bench_run(bench, BQ_ROWS_JSON, attempt->result);
}

bq_status bq_attempt_microbenchmark(bq_attempt *attempt)
{
    bq_bench bench = { .config = attempt->config,
                       .log = fdopen(fcntl(attempt->executor->log, F_DUPFD_CLOEXEC, 0), "a") };
    if (!bench.log)
        return bq_fail(BQ_ERR_IO, "opening the job's log: %s", strerror(errno));
    bq_status status = run(attempt, &bench);
    bq_bench_free(&bench);
    fclose(bench.log);
    return status;
}
