/*
 * What every command shares: options, messages, exit statuses and durations.
 *
 * Inside the tuner a failure is a bq_status with a message, set by bq_fail and bq_wrap as in libbq.
 * A command prints it once, at its end:
 *
 *     const char *database = NULL;
 *     const bq_option options[] = {
 *         { "db", 0, "the database", "FILE", .value = &database },
 *     };
 *     bq_usage usage = { .operands = "CONFIG", .least = 1, .most = 1, .summary = "Tunes.",
 *                        .options = options, .option_count = BQ_COUNT(options) };
 *     if (!bq_cli_parse(&usage, argc, argv))
 *         return usage.exit_status;
 *     return bq_cli_exit(tune(usage.given[0], database));
 */
#ifndef BQ_TUNER_BASE_CLI_H
#define BQ_TUNER_BASE_CLI_H

#include <limits.h>
#include <stdio.h>

#include "bq_driver.h"

enum { BQ_EXIT_DONE, BQ_EXIT_FAILED, BQ_EXIT_USAGE, BQ_EXIT_NO_DEVICE };

typedef struct bq_option {
    const char *name; /* without its dashes */
    char letter;      /* or 0 */
    const char *help;
    const char *argument; /* its name in the help; NULL for a flag */
    const char **value;   /* receives the argument */
    bool *flag;           /* set if the flag is given */
    bool required;
    bool once; /* refused the second time, where one would expect both to count */
} bq_option;

typedef struct bq_usage {
    const char *operands; /* as the help shows them; may be NULL */
    int least, most;      /* how many there may be */
    const char *summary;
    const bq_option *options;
    size_t option_count;
    /* Filled in by bq_cli_parse. */
    char **given;
    int given_count;
    int exit_status;
} bq_usage;

/* What a program does first, so that a lack of memory or of room for a file is reported. */
void bq_cli_start(void);

/* argv[0] is the command's name. False once it has printed the help, or what is wrong. */
bool bq_cli_parse(bq_usage *usage, int argc, char **argv);

/* Prints a failure's message, and gives 2 for BQ_ERR_INPUT, 3 for BQ_ERR_NO_DEVICE, otherwise 1. */
int bq_cli_exit(bq_status status);
/* Takes a progress line off the terminal, as a warning does. A NULL log is standard error. */
void bq_cli_clear_line(void);
void bq_cli_warn_to(FILE *log, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define bq_cli_warn(...) bq_cli_warn_to(NULL, __VA_ARGS__)

/* Fails if anything written to the file was lost. */
bq_status bq_cli_flush(FILE *file, const char *name);

/* These read the argument of `what`, such as "--format". A NULL one leaves the result as it is. */
bq_status bq_cli_choice(const char *what, const char *text, const char *const *names, size_t count,
                        int *index);
/* The same among the names of bq_format_name or its like. */
bq_status bq_cli_named(const char *what, const char *text, const char *(*name)(int), int *index);
bq_status bq_cli_integer(const char *what, const char *text, int64_t least, int64_t most,
                         int64_t *value);
/* The argument of --plugin in full, since dlopen looks for a bare name among the system's. */
bq_status bq_cli_plugin(const char *text, char path[PATH_MAX]);

/* Positive: "90", "90s", "1.5m", "1h 30m", "250ms", "10 minutes". */
bq_status bq_duration_parse(const char *what, const char *text, double *seconds);

/* "0.4s", "12s", "3m05s", "2h10m". Returns `text`. */
#define BQ_DURATION_BYTES 32
const char *bq_duration_text(double seconds, char text[BQ_DURATION_BYTES]);

/* Seconds on the monotonic clock. */
double bq_now(void);

#endif
