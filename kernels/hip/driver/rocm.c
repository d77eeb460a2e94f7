/*
 * Finding ROCm. A runtime that the program has already loaded comes first, as PyTorch brings its
 * own and two cannot share streams. Then come $ROCM_PATH, the loader's path and /opt/rocm.
 * Newer installations lie side by side in core-VERSION below those, and the latest is taken.
 *
 * The other libraries are those beside the runtime. PyTorch's wheels drop the numbers from their
 * names, and AMD's put rocBLAS in another folder, from which the program has loaded it.
 */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hip/driver/driver.h"

struct bq_hip_api bq_hip;

static const char *const runtimes[] = { "libamdhip64.so.7", "libamdhip64.so.6" };
static const char *const runtime_names[] = { BQ_HIP_FUNCTIONS(BQ_FUNCTION_NAME) NULL };

static bq_hip_installation found;
static char home[PATH_MAX], absence[BQ_REASON_BYTES];

static bool open_runtime(const char *folder, const char *file)
{
    return bq_open_library(folder, file, runtime_names, &bq_hip, absence);
}

static bool open_in_folder(const char *folder)
{
    for (size_t i = 0; i < BQ_COUNT(runtimes); i++)
        if (open_runtime(folder, runtimes[i]))
            return true;
    return false;
}

static int latest_first(const void *left, const void *right)
{
    return strverscmp(*(char *const *)right, *(char *const *)left);
}

static bool open_below(const char *root)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/lib", root);
    if (open_in_folder(path))
        return true;
    glob_t cores;
    bool opened = false;
    snprintf(path, sizeof path, "%s/core-*/lib", root);
    if (glob(path, GLOB_NOSORT, NULL, &cores) == 0)
        qsort(cores.gl_pathv, cores.gl_pathc, sizeof *cores.gl_pathv, latest_first);
    for (size_t i = 0; !opened && i < cores.gl_pathc; i++)
        opened = open_in_folder(cores.gl_pathv[i]);
    globfree(&cores);
    return opened;
}

static bool find_runtime(void)
{
    for (size_t i = 0; i < BQ_COUNT(runtimes); i++)
        if (bq_library_is_loaded(runtimes[i]))
            return open_runtime("", runtimes[i]);
    if (bq_library_is_loaded("libamdhip64.so"))
        return open_runtime("", "libamdhip64.so");
    const char *root = secure_getenv("ROCM_PATH");
    return (root && *root && open_below(root)) || open_in_folder("") || open_below("/opt/rocm");
}

static void start(void)
{
    int version = 0;
    if (!find_runtime())
        return;
    bq_library_folder((const void *)bq_hip.hipInit, home);
    bq_hip.hipRuntimeGetVersion(&version);
    found = (bq_hip_installation){ version / 10000000, version / 100000 % 100, version % 100000 };
}

bq_status bq_hip_rocm(const bq_hip_installation **rocm)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    *rocm = &found;
    if (home[0])
        return BQ_OK;
    return bq_fail(BQ_ERR_NO_DEVICE,
                   "no ROCm 6 or 7 in $ROCM_PATH, on the loader's path or in /opt/rocm: %s",
                   absence);
}

bool bq_hip_open_library(const char *file, int number, const char *const *names, void *functions,
                         char reason[BQ_REASON_BYTES])
{
    char numbered[64], ignored[BQ_REASON_BYTES];
    snprintf(numbered, sizeof numbered, "%s.%d", file, number);
    return bq_open_library(home, numbered, names, functions, reason) ||
           bq_open_library(home, file, names, functions, ignored) ||
           (bq_library_is_loaded(numbered) &&
            bq_open_library("", numbered, names, functions, reason));
}

bq_status bq_hip_status(hipError_t result, const char *doing)
{
    if (!result)
        return BQ_OK;
    bq_hip.hipGetLastError(); /* or the program's own next check would report it */
    return bq_fail(result == BQ_HIP_OUT_OF_MEMORY ? BQ_ERR_MEMORY : BQ_ERR_DEVICE, "%s: %s (%s)",
                   doing, bq_hip.hipGetErrorString(result), bq_hip.hipGetErrorName(result));
}
