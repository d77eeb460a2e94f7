/* A microbenchmark is `bqtune bench` on the station's warm worker, with the daemon's table. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "tuner/bench/bench.h"
#include "tuner/daemon/daemon.h"

static bq_status choose_table(bq_station *station, bq_worker_options *options)
{
    const bq_warm *warm = &station->warm;
    bool known = warm->options.database && warm->tunings == station->daemon->tunings &&
                 bq_method_name(warm->options.method) == bq_method_name(options->method);
    bq_status status = known ? BQ_OK : bq_station_has_table(station, options->method);
    options->database = status == BQ_OK ? station->daemon->results_path : NULL;
    return status == BQ_ERR_MISS ? BQ_OK : status;
}

static bq_status run(bq_shift *shift, bq_bench *bench)
{
    bq_station *station = shift->station;
    BQ_TRY(
        bq_bench_read_comparisons("compare", bq_field_text(shift->job, "compare"), bench->compare));
    bq_bench_set_options(bench);
    BQ_TRY(choose_table(station, &bench->options));
    BQ_TRY(bq_station_warm_up(station, &bench->options));
    bench->options.abandon = bq_station_abandons;
    bench->options.context = station;
    bench->worker = station->warm.worker;
    bench->pool = station->warm.pool;
    return bq_bench_run(bench, BQ_ROWS_JSON, shift->result);
}

bq_status bq_shift_microbenchmark(bq_shift *shift)
{
    bq_bench bench = { .config = shift->config,
                       .log = fdopen(fcntl(shift->station->log, F_DUPFD_CLOEXEC, 0), "a") };
    if (!bench.log)
        return bq_fail(BQ_ERR_IO, "opening the job's log: %s", strerror(errno));
    bq_status status = run(shift, &bench);
    bq_bench_free(&bench);
    fclose(bench.log);
    return status;
}
