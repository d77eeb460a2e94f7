/*
 * For tests that use files or run programs. Whatever goes wrong here fails the test.
 *
 * Register a test with FOLDER_TEST(function). It then runs in an empty folder with a kernel cache
 * of its own, and every string that these functions return is freed when it ends.
 *
 * BQ_SOURCE_DIR, BQ_BINARY_DIR and BQ_PROGRAM are defined as absolute paths.
 */
#ifndef BQ_TESTS_SUPPORT_H
#define BQ_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

/* Also usable as a group's setup and teardown, but not both ways at once. */
int folder_enter(void **state);
int folder_leave(void **state);
#define FOLDER_TEST(function) cmocka_unit_test_setup_teardown(function, folder_enter, folder_leave)

char *text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
void file_write(const char *path, const char *text);
char *file_read(const char *path, size_t *bytes); /* `bytes` may be NULL */
bool file_exists(const char *path);
size_t folder_entries(const char *path);

/* A path under BQ_SHARED_DIR or ../shared. If it is absent, says so and skips the test. */
const char *shared_path(const char *name);

/* If no such program is on PATH, says so and skips the test. */
void need_program(const char *name);

typedef struct process {
    pid_t pid;
    int out, err; /* files that collect what it prints */
} process;

typedef struct finished {
    int status; /* the exit status, or 128 plus the signal */
    char *out, *err;
} finished;

/* `arguments` ends with NULL; the first is looked for on PATH. It leads a process group. */
process process_start(const char *const *arguments);
finished process_finish(process running);

#define START(...) process_start((const char *const[]){ __VA_ARGS__, NULL })
#define RUN(...) process_finish(START(__VA_ARGS__))
#define BQTUNE(...) RUN(BQ_PROGRAM, __VA_ARGS__)

/* These show the text, or all that was printed, when they fail. The first two return the output. */
const char *expect_exit(finished result, int status);
const char *expect_message(finished result, int status, const char *part); /* on stderr */
void expect_text(const char *text, const char *part);
size_t occurrences(const char *text, const char *part);

#endif
