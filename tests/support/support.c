/* Output goes to unnamed files, not pipes, so a child never waits for the test to read. */
#include "tests/support/support.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct kept {
    struct kept *next;
    char text[];
} kept;

static kept *strings;
static char *root;

static char *keep(size_t length)
{
    kept *string = calloc(1, sizeof *string + length + 1);
    if (!string)
        abort();
    string->next = strings;
    strings = string;
    return string->text;
}

char *text_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    char *copy = memcpy(keep((size_t)length), text, (size_t)length);
    free(text);
    return copy;
}

int folder_enter(void **state)
{
    const char *parent = getenv("TMPDIR");
    root = mkdtemp(text_format("%s/bqtune-test-XXXXXX", parent ? parent : "/tmp"));
    if (!root || chdir(root) != 0 || mkdir("work", 0700) != 0 || chdir("work") != 0)
        return -1;
    unsetenv("BQ_TABLE");
    unsetenv("BQ_MISS_LOG");
    return setenv("BQ_CACHE_DIR", text_format("%s/cache", root), 1);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

int folder_leave(void **state)
{
    int status = chdir("/") | nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    while (strings) {
        kept *next = strings->next;
        free(strings);
        strings = next;
    }
    return status;
}

void file_write(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    if (!file || (fputs(text, file) < 0) + (fclose(file) != 0))
        fail_msg("writing %s: %s", path, strerror(errno));
}

static char *read_and_close(int file, size_t *bytes)
{
    struct stat status;
    assert_int_equal(fstat(file, &status), 0);
    char *text = keep((size_t)status.st_size);
    assert_int_equal(pread(file, text, (size_t)status.st_size, 0), status.st_size);
    close(file);
    if (bytes)
        *bytes = (size_t)status.st_size;
    return text;
}

char *file_read(const char *path, size_t *bytes)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        fail_msg("reading %s: %s", path, strerror(errno));
    return read_and_close(file, bytes);
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

size_t folder_entries(const char *path)
{
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, NULL);
    assert_true(count >= 2);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    return (size_t)count - 2;
}

const char *shared_path(const char *name)
{
    const char *folder = getenv("BQ_SHARED_DIR");
    const char *path = text_format("%s/%s", folder ? folder : BQ_SOURCE_DIR "/../shared", name);
    if (!file_exists(path)) {
        print_message("skipped: %s is absent\n", path);
        skip();
    }
    return path;
}

process process_start(const char *const *arguments)
{
    process running = { .out = memfd_create("out", MFD_CLOEXEC),
                        .err = memfd_create("err", MFD_CLOEXEC) };
    /* Appending keeps the lines of several processes from overwriting each other. */
    assert_int_equal(fcntl(running.err, F_SETFL, O_APPEND), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, running.out, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, running.err, STDERR_FILENO);

    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);

    int error = posix_spawnp(&running.pid, arguments[0], &actions, &attributes,
                             (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        fail_msg("starting %s: %s", arguments[0], strerror(error));
    return running;
}

finished process_finish(process running)
{
    int status = 0;
    assert_int_equal(waitpid(running.pid, &status, 0), running.pid);
    return (finished){ .status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                       .out = read_and_close(running.out, NULL),
                       .err = read_and_close(running.err, NULL) };
}

void need_program(const char *name)
{
    if (RUN("sh", "-c", "command -v \"$0\"", name).status != 0) {
        print_message("skipped: %s is not installed\n", name);
        skip();
    }
}

const char *expect_exit(finished result, int status)
{
    if (result.status != status) {
        fprintf(stderr, "%s%s", result.out, result.err);
        fail_msg("exit status %d, expected %d", result.status, status);
    }
    return result.out;
}

void expect_text(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("expected \"%s\" in:\n%s", part, text);
}

const char *expect_message(finished result, int status, const char *part)
{
    expect_exit(result, status);
    expect_text(result.err, part);
    return result.out;
}

size_t occurrences(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}
