/*
 * The output folder. It is filled under a temporary name beside its own, and a rename can only
 * replace a folder that is empty, so nothing that exists is ever overwritten.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tuner/base/output.h"
#include "tuner/convert/convert.h"

enum { OPEN_FOLDERS = 4 };

static int is_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static void free_entries(struct dirent **entries, int count)
{
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
}

bq_status bq_staging_open(const char *path, bq_staging *staging)
{
    *staging = (bq_staging){ 0 };
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_entry, NULL);
    bool absent = count < 0 && errno == ENOENT;
    free_entries(entries, count);
    if (count != 0 && !absent)
        return bq_fail(BQ_ERR_INPUT,
                       "\"%s\" is in use; expected a new or empty folder for the output", path);
    staging->path = absent ? bq_text("%s", path) : realpath(path, NULL);
    if (!staging->path)
        return bq_cannot_write(path);
    for (size_t end = strlen(staging->path); end > 1 && staging->path[end - 1] == '/';)
        staging->path[--end] = '\0';
    char *temporary = bq_text("%s.tmp-XXXXXX", staging->path), *parent = bq_text("%s", temporary);
    bq_status status = bq_output_folder(dirname(parent));
    free(parent);
    if (status == BQ_OK && !mkdtemp(temporary))
        status = bq_cannot_write(path);
    if (status == BQ_OK)
        staging->temporary = temporary;
    else
        free(temporary);
    bq_set_draft(staging->temporary);
    return status;
}

static int sync_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about;
    (void)kind;
    (void)walk;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    return file < 0 ? -1 : (fsync(file) != 0) + (close(file) != 0);
}

static bool publish(const bq_staging *staging)
{
    mode_t mask = umask(0);
    umask(mask);
    return chmod(staging->temporary, 0777 & ~mask) == 0 &&
           nftw(staging->temporary, sync_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 &&
           rename(staging->temporary, staging->path) == 0;
}

bq_status bq_staging_close(bq_staging *staging, bq_status status)
{
    if (status == BQ_OK && !publish(staging))
        status = bq_cannot_write(staging->path);
    if (status != BQ_OK)
        bq_remove_draft();
    bq_set_draft(NULL);
    free(staging->path);
    free(staging->temporary);
    return status;
}

bq_status bq_write_text(const char *folder, const char *name, const char *text)
{
    char *path = bq_text("%s/%s", folder, name);
    FILE *file = fopen(path, "wxe");
    bool failed = !file || (fprintf(file, "%s\n", text) < 0) + (fclose(file) != 0);
    bq_status status = failed ? bq_cannot_write(path) : BQ_OK;
    free(path);
    return status;
}
