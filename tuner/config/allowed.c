/*
 * The folders that a submitted config may read. A path must lie within one both as it is written
 * and once its links are followed, so nothing outside those folders decides where it leads.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "reader.h"

static bool find_folder(const char *path, char real[PATH_MAX])
{
    struct stat found;
    return path[0] == '/' && realpath(path, real) && stat(real, &found) == 0 &&
           S_ISDIR(found.st_mode);
}

static bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    while (length && folder[length - 1] == '/')
        length--;
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

bool bq_is_allowed_folder(const char *path, const char *allowed)
{
    char real_path[PATH_MAX], real_folder[PATH_MAX];
    if (!allowed || strstr(path, "/../"))
        return false;
    char *list = bq_text("%s", allowed), *rest = list;
    bool found = false;
    for (const char *folder; !found && (folder = strsep(&rest, ":"));)
        found = is_within(path, folder) && find_folder(folder, real_folder) &&
                find_folder(path, real_path) && is_within(real_path, real_folder);
    free(list);
    return found;
}

bq_status bq_config_check_allowed(const char *allowed)
{
    char real[PATH_MAX];
    char *list = allowed ? bq_text("%s", allowed) : NULL, *rest = list;
    bq_status status = BQ_OK;
    for (const char *folder; status == BQ_OK && (folder = strsep(&rest, ":"));)
        if (!find_folder(folder, real))
            status = bq_fail(BQ_ERR_INPUT, "\"%s\" is not the absolute path of a folder", folder);
    free(list);
    return status;
}
