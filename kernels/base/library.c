#include "base/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

bool bq_open_library(const char *folder, const char *file, const char *const *names,
                     void *functions, char reason[BQ_REASON_BYTES])
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s%s", folder, folder[0] ? "/" : "", file);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(reason, BQ_REASON_BYTES, "%s", dlerror());
        return false;
    }
    const char *missing = NULL;
    for (size_t i = 0; names[i]; i++) {
        void *function = dlsym(library, names[i]);
        memcpy((char *)functions + i * sizeof function, &function, sizeof function);
        missing = function ? missing : names[i];
    }
    if (missing)
        snprintf(reason, BQ_REASON_BYTES, "%s is too old: it lacks %s", file, missing);
    return !missing;
}

bool bq_library_is_loaded(const char *file)
{
    return dlopen(file, RTLD_NOW | RTLD_NOLOAD) != NULL;
}

void bq_library_folder(const void *function, char folder[PATH_MAX])
{
    Dl_info library;
    const char *path = dladdr(function, &library) ? library.dli_fname : "";
    const char *slash = strrchr(path, '/');
    snprintf(folder, PATH_MAX, "%.*s", slash ? (int)(slash - path) : 1, slash ? path : ".");
}
