/*
 * Compiled kernels, and verdicts on plans, on disk: shared by every process of a user.
 *
 * A file is named by the hash of its key, which is all that decides its contents, and holds the
 * whole key, so two are never confused, whatever the hash does. It is published by rename and
 * carries a checksum, so readers need no lock, and damage only costs making it again. Nothing that
 * goes wrong with the cache is an error, except to a caller that asks bq_cache_check.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/runtime.h"

/* A file is the key with its final zero, this header, and the binary. */
typedef struct header {
    uint64_t bytes, checksum;
} header;

static bool path_of(const char *kind, const char *key, char path[PATH_MAX])
{
    static const struct {
        const char *variable, *below;
    } homes[] = { { "BQ_CACHE_DIR", "" },
                  { "XDG_CACHE_HOME", "/bqtune" },
                  { "HOME", "/.cache/bqtune" } };

    for (size_t i = 0; i < BQ_COUNT(homes); i++) {
        const char *home = secure_getenv(homes[i].variable);
        if (home && *home)
            return snprintf(path, PATH_MAX, "%s%s/%016" PRIx64 ".%s", home, homes[i].below,
                            bq_hash(BQ_HASH_START, key, strlen(key)), kind) < PATH_MAX;
    }
    return false;
}

static bool starts_with(FILE *file, const char *key)
{
    size_t count = strlen(key) + 1;
    char *start = malloc(count);
    bool same = start && fread(start, count, 1, file) == 1 && memcmp(start, key, count) == 0;
    free(start);
    return same;
}

static bool read_binary(FILE *file, const char *key, bq_binary *binary)
{
    header head;
    struct stat facts;
    if (!starts_with(file, key) || fread(&head, sizeof head, 1, file) != 1 ||
        fstat(fileno(file), &facts) != 0 || head.bytes != (uint64_t)(facts.st_size - ftell(file)))
        return false;
    void *bytes = malloc(head.bytes);
    if (bytes && fread(bytes, head.bytes, 1, file) == 1 &&
        bq_hash(BQ_HASH_START, bytes, head.bytes) == head.checksum) {
        *binary = (bq_binary){ bytes, head.bytes };
        return true;
    }
    free(bytes);
    return false;
}

bool bq_cache_fetch(const char *kind, const char *key, bq_binary *contents)
{
    char path[PATH_MAX];
    FILE *file = path_of(kind, key, path) ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    bool found = read_binary(file, key, contents);
    fclose(file);
    return found;
}

static void make_folders_above(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static bool write_all(int file, const void *bytes, size_t count)
{
    return write(file, bytes, count) == (ssize_t)count;
}

enum { DRAFT_BYTES = PATH_MAX + sizeof ".XXXXXX" };

static int open_draft(const char *path, char draft[DRAFT_BYTES])
{
    snprintf(draft, DRAFT_BYTES, "%s.XXXXXX", path);
    make_folders_above(draft);
    return mkostemp(draft, O_CLOEXEC);
}

bq_status bq_cache_check(void)
{
    char path[PATH_MAX];
    char draft[DRAFT_BYTES];
    if (!path_of("kernel", "", path))
        return bq_fail(BQ_ERR_IO, "the kernel cache has no folder; set BQ_CACHE_DIR");
    int file = open_draft(path, draft);
    if (file < 0)
        return bq_fail(BQ_ERR_IO,
                       "writing the kernel cache %.*s: %s; set BQ_CACHE_DIR to a writable folder",
                       (int)(strrchr(path, '/') - path), path, strerror(errno));
    close(file);
    unlink(draft);
    return BQ_OK;
}

void bq_cache_publish(const char *kind, const char *key, const bq_binary *contents)
{
    char path[PATH_MAX];
    char draft[DRAFT_BYTES];
    int file = path_of(kind, key, path) ? open_draft(path, draft) : -1;
    if (file < 0)
        return;
    fchmod(file, 0644); /* the folder decides who shares it */
    header head = { contents->count, bq_hash(BQ_HASH_START, contents->bytes, contents->count) };
    bool written = write_all(file, key, strlen(key) + 1) && write_all(file, &head, sizeof head) &&
                   write_all(file, contents->bytes, contents->count);
    if (close(file) != 0 || !written || rename(draft, path) != 0)
        unlink(draft);
}

bq_status bq_cached_compile(const bq_device *device, const bq_source_text *source,
                            bq_binary *binary)
{
    const bq_driver *driver = device->driver;
    *binary = (bq_binary){ 0 };
    if (!driver->compile)
        return bq_fail(BQ_ERR_UNSUPPORTED, "the %s back end compiles no kernels", driver->name);
    const char *toolchain = driver->toolchain();
    if (!toolchain) /* there is no compiler, and the driver can say why */
        return driver->compile(&device->caps, source, binary);

    char *key = NULL;
    if (asprintf(&key, "libbq kernel 1\n%s\n%zu %s\n%s\n%s\n%s", driver->name, strlen(toolchain),
                 toolchain, device->caps.target, source->entry, source->text) < 0)
        return bq_no_memory();
    bq_status status = BQ_OK;
    if (!bq_cache_fetch("kernel", key, binary)) {
        status = driver->compile(&device->caps, source, binary);
        if (status == BQ_OK)
            bq_cache_publish("kernel", key, binary);
    }
    free(key);
    return status;
}
