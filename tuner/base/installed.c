#include "tuner/base/installed.h"

#include <glob.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bq_driver.h"
#include "tuner/base/text.h"

char *bq_beside_program(const char *relative)
{
    char own[PATH_MAX];
    return bq_text("%s/%s", dirname(realpath("/proc/self/exe", own)), relative);
}

bq_status bq_data_folder(char folder[PATH_MAX])
{
    static const char *const places[] = { BQ_BUILT_DATA, BQ_INSTALLED_DATA };
    bool found = false;
    for (size_t i = 0; !found && i < BQ_COUNT(places); i++) {
        char *path = bq_beside_program(places[i]);
        found = realpath(path, folder) != NULL;
        free(path);
    }
    return found ? BQ_OK : bq_fail(BQ_ERR_IO, "the program has no %s beside it", BQ_INSTALLED_DATA);
}

/* `run h100 -o h100` leaves a folder that is no model. */
static bool is_file_or_model(const char *path)
{
    struct stat found;
    if (stat(path, &found) != 0)
        return false;
    char *pattern = bq_text("%s/{config.json,*.safetensors}", path);
    glob_t files;
    bool model = glob(pattern, GLOB_BRACE, NULL, &files) != GLOB_NOMATCH;
    globfree(&files);
    free(pattern);
    return model || !S_ISDIR(found.st_mode);
}

const char *bq_config_path(const char *given, char shipped[PATH_MAX])
{
    if (strpbrk(given, "./") || is_file_or_model(given) || bq_data_folder(shipped) != BQ_OK)
        return given;
    size_t used = strlen(shipped);
    snprintf(shipped + used, PATH_MAX - used, "/configs/%s.yaml", given);
    return access(shipped, F_OK) == 0 ? shipped : given;
}
