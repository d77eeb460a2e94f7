/* A file is written under a temporary name beside its own, so that the rename is atomic. */
#include "tuner/base/output.h"

#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"

enum { OPEN_FOLDERS = 8 };

static _Thread_local const char *draft;

void bq_set_draft(const char *path)
{
    draft = path;
}

const char *bq_draft(void)
{
    return draft;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about;
    (void)kind;
    (void)walk;
    return remove(path);
}

void bq_remove_draft(void)
{
    if (draft && remove(draft) != 0)
        nftw(draft, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

bq_status bq_cannot_write(const char *path)
{
    return bq_fail(BQ_ERR_IO, "writing %s: %s", path, strerror(errno));
}

static FILE *open_temporary(bq_output *output)
{
    unsigned tag = 0;
    char *name = NULL;
    if (!output->path || getrandom(&tag, sizeof tag, 0) < 0 ||
        asprintf(&name, "%s.%08x.tmp", output->path, tag) < 0)
        return NULL;
    output->temporary = name;
    return fopen(name, "wxe");
}

bq_status bq_output_open(const char *path, bq_output *output)
{
    *output = (bq_output){ .file = stdout };
    if (!path || strcmp(path, "-") == 0)
        return BQ_OK;

    struct stat old;
    bool exists = stat(path, &old) == 0;
    bool special = exists && !S_ISREG(old.st_mode);
    output->path = exists && !special ? realpath(path, NULL) : strdup(path);
    output->file = special ? fopen(path, "we") : open_temporary(output);
    if (!output->file) {
        bq_status status = bq_cannot_write(path);
        free(output->path);
        free(output->temporary);
        *output = (bq_output){ 0 };
        return status;
    }
    bq_set_draft(output->temporary);
    if (exists && !special)
        fchmod(fileno(output->file), old.st_mode & 0777);
    return BQ_OK;
}

bq_status bq_output_close(bq_output *output, bq_status status)
{
    if (!output->file)
        return status;
    if (status == BQ_OK)
        status = bq_cli_flush(output->file, output->path ? output->path : "standard output");
    if (status == BQ_OK && output->temporary && fsync(fileno(output->file)) != 0)
        status = bq_cannot_write(output->path);
    if (output->file != stdout && fclose(output->file) != 0 && status == BQ_OK)
        status = bq_cannot_write(output->path);
    if (status == BQ_OK && output->temporary && rename(output->temporary, output->path) != 0)
        status = bq_cannot_write(output->path);
    if (status != BQ_OK && output->temporary)
        unlink(output->temporary);
    bq_set_draft(NULL);
    free(output->path);
    free(output->temporary);
    *output = (bq_output){ 0 };
    return status;
}

/* In a folder such as /tmp, anyone may add a file, and only its owner replace it. */
static bool may_replace(const char *path)
{
    char *copy = strdup(path);
    struct stat file, folder;
    uid_t user = geteuid();
    bool may = !copy || user == 0 || stat(path, &file) != 0 || stat(dirname(copy), &folder) != 0 ||
               !(folder.st_mode & S_ISVTX) || file.st_uid == user || folder.st_uid == user;
    free(copy);
    errno = EPERM;
    return may;
}

/* A pipe is not opened, since closing it would end its reader. */
bq_status bq_output_check(const char *path)
{
    struct stat old;
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode) && !S_ISDIR(old.st_mode))
        return access(path, W_OK) == 0 ? BQ_OK : bq_cannot_write(path);
    bq_output output;
    bq_status status = bq_output_open(path, &output);
    if (output.temporary && !may_replace(output.path))
        status = bq_cannot_write(path);
    bq_output_close(&output, BQ_ERR_IO);
    return status;
}

bq_status bq_output_text(const char *path, const char *text)
{
    bq_output output;
    bq_status status = bq_output_open(path, &output);
    if (output.file)
        fputs(text, output.file);
    return bq_output_close(&output, status);
}

bq_status bq_output_folder(const char *path)
{
    char *part = bq_obtained(strdup(path));
    for (char *slash = strchr(part, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(part, 0777); /* a failure that matters shows below */
        *slash = '/';
    }
    free(part);
    struct stat found;
    if (mkdir(path, 0777) == 0 ||
        (errno == EEXIST && stat(path, &found) == 0 && S_ISDIR(found.st_mode)))
        return BQ_OK;
    return bq_fail(BQ_ERR_IO, "making the folder %s: %s", path, strerror(errno));
}

bq_status bq_output_spares_databases(const char *path)
{
    static const char magic[] = "SQLite format 3";
    char start[sizeof magic] = "";
    struct stat found;
    FILE *file =
        path && stat(path, &found) == 0 && S_ISREG(found.st_mode) ? fopen(path, "re") : NULL;
    if (!file)
        return BQ_OK;
    bool database = fread(start, sizeof start, 1, file) && memcmp(start, magic, sizeof magic) == 0;
    fclose(file);
    return database
               ? bq_fail(BQ_ERR_INPUT, "the output %s is a database; expected another file", path)
               : BQ_OK;
}

bool bq_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}
