/* Opening and closing the daemon: its folder, its files, its devices and their threads. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "tuner/base/memory.h"
#include "tuner/base/output.h"
#include "tuner/base/text.h"
#include "tuner/daemon/daemon.h"
#include "tuner/store/store.h"

/* The lock ends with the process, however that ends. */
static bq_status lock_folder(bq_daemon *daemon)
{
    const char *folder = daemon->settings.folder;
    struct stat old;
    bool fresh = stat(folder, &old) != 0;
    BQ_TRY(bq_output_folder(folder));
    daemon->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (daemon->folder >= 0 && flock(daemon->folder, LOCK_EX | LOCK_NB) == 0 &&
        (!fresh || fchmod(daemon->folder, 0700) == 0))
        return BQ_OK;
    if (errno == EWOULDBLOCK)
        return bq_fail(BQ_ERR_IO, "another daemon is using %s", folder);
    return bq_fail(BQ_ERR_IO, "opening %s: %s", folder, strerror(errno));
}

static bq_status open_files(bq_daemon *daemon)
{
    daemon->results_path = bq_text("%s/results.db", daemon->settings.folder);
    BQ_TRY(bq_from_db(bq_db_open(daemon->results_path, BQ_DB_WRITE, &daemon->results)));
    /* A new file is held, and its log opened, only from the first read on. */
    BQ_TRY(bq_from_db(bq_db_edition(daemon->results, &daemon->report_edition)));
    char *path = bq_text("%s/jobs.db", daemon->settings.folder);
    bq_status status = bq_from_db(bq_db_jobs_open(path, &daemon->jobs));
    free(path);
    return status;
}

static bq_status find_devices(bq_daemon *daemon)
{
    const char *const *plugin = &daemon->settings.plugin;
    const bq_worker_options options = { .plugins = plugin, .plugin_count = *plugin != NULL };
    bq_found_device *found = NULL;
    size_t count = 0;
    if (*plugin)
        BQ_TRY(bq_plugin_load(*plugin));
    BQ_TRY(bq_worker_survey(&options, &found, &count));
    daemon->executors = BQ_NEW(bq_executor, count);
    for (size_t i = 0; i < count; i++) {
        fprintf(stderr, "%s: %s\n", found[i].device,
                found[i].usable ? found[i].caps.name : found[i].reason);
        if (!found[i].usable)
            continue;
        bq_executor *executor = &daemon->executors[daemon->executor_count++];
        executor->daemon = daemon;
        executor->found = found[i];
    }
    free(found);
    return BQ_OK;
}

bq_status bq_daemon_open(bq_daemon *daemon)
{
    BQ_TRY(lock_folder(daemon));
    BQ_TRY(open_files(daemon));
    return find_devices(daemon);
}

bq_status bq_daemon_start(bq_daemon *daemon)
{
    for (size_t i = 0; i < daemon->executor_count; i++) {
        bq_executor *executor = &daemon->executors[i];
        int error = pthread_create(&executor->thread, NULL, bq_executor_work, executor);
        if (error)
            return bq_fail(BQ_ERR_MEMORY, "starting a thread: %s", strerror(error));
        executor->started = true;
    }
    return BQ_OK;
}

/* Opening the file takes longer than most questions do. */
bq_status bq_reader_borrow(bq_daemon *daemon, bq_db **db)
{
    for (size_t i = 0; i < BQ_COUNT(daemon->spare_readers); i++)
        if ((*db = atomic_exchange(&daemon->spare_readers[i], NULL)))
            return BQ_OK;
    bq_status status = bq_from_db(bq_db_open(daemon->results_path, BQ_DB_READ, db));
    return status == BQ_OK ? BQ_OK : BQ_ERR_IO;
}

void bq_reader_give_back(bq_daemon *daemon, bq_db *db)
{
    for (size_t i = 0; db && i < BQ_COUNT(daemon->spare_readers); i++)
        db = atomic_exchange(&daemon->spare_readers[i], db);
    bq_db_close(db);
}

void bq_daemon_close(bq_daemon *daemon)
{
    for (size_t i = 0; i < daemon->executor_count; i++)
        if (daemon->executors[i].started)
            pthread_join(daemon->executors[i].thread, NULL);
    for (size_t i = 0; i < BQ_COUNT(daemon->spare_readers); i++)
        bq_db_close(daemon->spare_readers[i]);
    bq_db_close(daemon->jobs);
    bq_db_close(daemon->results);
    if (daemon->folder >= 0)
        close(daemon->folder);
    free(daemon->executors);
    free(daemon->results_path);
}
