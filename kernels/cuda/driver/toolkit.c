/*
 * Finding NVRTC and cuBLASLt. One that the program has already loaded comes first: PyTorch brings
 * its own, and a second cuBLASLt would call into the first. Then come the folders of $BQ_CUDA_PATH,
 * the loader's path, and the usual homes of a toolkit.
 *
 * A driver runs nothing from a later major version of CUDA than its own, so those are passed over.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/driver/driver.h"

enum { OLDEST = 12, NEWEST = 13 };

static int newest_usable(void)
{
    __typeof__(cuDriverGetVersion) *ask;
    char reason[BQ_REASON_BYTES];
    int version = 0;
    if (bq_open_library("", "libcuda.so.1", (const char *const[]){ "cuDriverGetVersion", NULL },
                        (void *)&ask, reason))
        ask(&version);
    return version / 1000 == OLDEST ? OLDEST : NEWEST;
}

/* Separated by colons, with an empty one for the loader's path. For free(). */
static char *list_folders(void)
{
    const char *chosen = secure_getenv("BQ_CUDA_PATH"), *home = secure_getenv("CUDA_HOME");
    char *folders;
    int length = asprintf(&folders, "%s::%s/lib64:/usr/local/cuda/lib64:/opt/cuda/lib64",
                          chosen ? chosen : "", home && *home ? home : "/usr/local/cuda");
    return length < 0 ? NULL : folders;
}

bool bq_cuda_open_library(const char *stem, const char *const *names, void *functions,
                          char reason[BQ_REASON_BYTES])
{
    int newest = newest_usable();
    char file[64], failure[BQ_REASON_BYTES];
    for (int major = newest; major >= OLDEST; major--) {
        snprintf(file, sizeof file, "%s.%d", stem, major);
        if (bq_library_is_loaded(file))
            return bq_open_library("", file, names, functions, reason);
    }
    bool opened = false;
    char *folders = list_folders();
    for (char *rest = folders, *folder; !opened && (folder = strsep(&rest, ":"));)
        for (int major = newest; !opened && major >= OLDEST; major--) {
            snprintf(file, sizeof file, "%s.%d", stem, major);
            opened = bq_open_library(folder, file, names, functions, failure);
        }
    free(folders);
    snprintf(reason, BQ_REASON_BYTES,
             "no usable %s.12%s in $BQ_CUDA_PATH, on the loader's path or in $CUDA_HOME%s", stem,
             newest == NEWEST ? " or .13" : "",
             newest == NEWEST ? "" : ", and the driver is too old for CUDA 13");
    return opened;
}
