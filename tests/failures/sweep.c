#include "sweep.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bq_base.h"
#include "inject.h"

enum { SPREAD_STEPS = 16, MOST_CALLERS = 1024, MOST_FILES = 64, HANG_S = 60 };
enum { LEAKED_MEMORY = 90, LEAKED_FILE };

bool every_step;

static int open_files(void)
{
    int count = 0;
    for (int file = 0; file < MOST_FILES; file++)
        count += fcntl(file, F_GETFD) >= 0;
    return count;
}

/* The tuner exits when it has no memory. The test's own exit handlers are not the child's. */
static void leave_at_once(int status, void *unused)
{
    _exit(status);
}

static void run_in_child(const task *work, long step, process child)
{
    static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL };
    for (size_t i = 0; i < BQ_COUNT(faults); i++)
        signal(faults[i], SIG_DFL);
    alarm(HANG_S);
    on_exit(leave_at_once, NULL);
    dup2(child.out, STDOUT_FILENO);
    dup2(child.err, STDERR_FILENO);
    long memory = memory_held();
    int files = open_files();
    inject_start(step);
    int status = work->run(work->argument);
    inject_stop();
    fflush(stdout);
    /* What a run with no failure keeps, such as a library's tables, is no leak. */
    if (step == 0)
        injected->kept = memory_held() - memory;
    /* libyaml 0.2.5 loses a node when it cannot grow its list of them. */
    bool excused = injected->failed && strcmp(injected->failed, "realloc") == 0 &&
                   is_code_of(injected->caller[step], "libyaml");
    if (memory_held() - memory > injected->kept && !excused)
        _exit(LEAKED_MEMORY);
    _exit(open_files() > files ? LEAKED_FILE : status);
}

static uint64_t files_digest;

static int take_file(const char *path, const struct stat *facts, int kind, struct FTW *walk)
{
    size_t count = 0;
    const char *bytes = kind == FTW_F ? file_read(path, &count) : "";
    uint64_t hash = kind == FTW_F;
    for (size_t i = 0; i < count; i++)
        hash = hash * 1000003 + (unsigned char)bytes[i];
    files_digest += hash;
    return walk->level ? remove(path) : 0;
}

typedef struct ending {
    finished result;
    uint64_t files; /* 0 if it left none */
    const char *meaning;
} ending;

static ending attempt(const task *work, long step)
{
    process child = { .out = memfd_create("out", 0), .err = memfd_create("err", 0) };
    fflush(NULL);
    child.pid = fork();
    assert_true(child.pid >= 0);
    if (child.pid == 0)
        run_in_child(work, step, child);
    ending end = { .result = process_finish(child) };
    end.meaning = work->meaning && end.result.status == 0 ? work->meaning() : "";
    files_digest = 0;
    assert_int_equal(nftw("out", take_file, 8, FTW_DEPTH | FTW_PHYS), 0);
    end.files = work->meaning || work->caches ? 0 : files_digest;
    return end;
}

static bool names_the_failure(const char *message, bool is_file)
{
    static const char *const file_causes[] = { "Input/output error", "No space left", "I/O error",
                                               "Bad file descriptor", "unable to open" };
    for (size_t i = 0; is_file && i < BQ_COUNT(file_causes); i++)
        if (strstr(message, file_causes[i]))
            return true;
    return !is_file && (strstr(message, "memory") || strstr(message, "device is full"));
}

/* NULL if nothing is. */
static const char *what_is_wrong(ending got, ending usual, bool is_file)
{
    int status = got.result.status;
    if (status == LEAKED_MEMORY || status == LEAKED_FILE)
        return status == LEAKED_MEMORY ? "it leaked memory" : "it left a file open";
    if (status >= 128 || strstr(got.result.err, "Sanitizer"))
        return "it crashed";
    if (status == 0)
        return strcmp(got.result.out, usual.result.out) != 0 || got.files != usual.files ||
                       strcmp(got.meaning, usual.meaning) != 0
                   ? "it succeeded with another result"
                   : NULL;
    if (!names_the_failure(got.result.err, is_file))
        return "its message does not name the cause";
    return got.files && got.files != usual.files ? "it failed and left an unfinished file" : NULL;
}

static bool is_new(const void *caller, const void *seen[MOST_CALLERS], size_t *count)
{
    for (size_t i = 0; i < *count; i++)
        if (seen[i] == caller)
            return false;
    assert_true(*count < MOST_CALLERS);
    seen[(*count)++] = caller;
    return true;
}

static bool check_step(const task *work, long step, ending usual)
{
    ending got = attempt(work, step);
    const char *wrong =
        injected->failed ? what_is_wrong(got, usual, injected->is_file[step]) : NULL;
    Dl_info place;
    if (wrong && dladdr(injected->caller[step], &place))
        print_error("%s, step %ld, %s in %s+%#tx: %s: status %d: %.300s\n", work->name, step,
                    injected->failed, place.dli_fname,
                    (const char *)injected->caller[step] - (const char *)place.dli_fbase, wrong,
                    got.result.status, got.result.err);
    return !wrong;
}

int sweep(task work)
{
    static bool chosen[MOST_STEPS];
    ending usual = attempt(&work, 0);
    expect_exit(usual.result, 0);
    long steps = injected->steps, tried = 0;
    assert_in_range(steps, 1, MOST_STEPS - 1);
    const void *callers[MOST_CALLERS];
    size_t caller_count = 0;
    long totals[2] = { 0 }, met[2] = { 0 }; /* of allocations, and of file operations */
    for (long step = 1; step <= steps; step++)
        totals[injected->is_file[step]]++;
    for (long step = 1; step <= steps; step++) {
        bool kind = injected->is_file[step];
        bool spread = ++met[kind] % (1 + totals[kind] / SPREAD_STEPS) == 0;
        chosen[step] =
            is_new(injected->caller[step], callers, &caller_count) || spread || every_step;
    }

    int wrong = 0;
    for (long step = 1; step <= steps; step++) {
        tried += chosen[step];
        wrong += chosen[step] && !check_step(&work, step, usual);
    }
    print_message("%s: %ld of %ld steps were made to fail\n", work.name, tried, steps);
    return wrong;
}
