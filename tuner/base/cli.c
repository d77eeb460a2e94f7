/* Options and messages. One table of options drives both getopt_long and the help. */
#include "tuner/base/cli.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <jansson.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tuner/base/memory.h"
#include "tuner/base/words.h"

enum { MAX_OPTIONS = 32, FIRST_CODE = 256 };

#define CLEAR_LINE "\r\033[K"

/* Left to itself, Jansson would skip a value that it had no memory for, or blame the text. */
static void *allocate_for_json(size_t bytes)
{
    return bq_obtained(malloc(bytes));
}

void bq_cli_start(void)
{
    signal(SIGXFSZ, SIG_IGN);
    json_set_alloc_funcs(allocate_for_json, free);
}

static int code_of(const bq_usage *usage, size_t index)
{
    return usage->options[index].letter ? usage->options[index].letter : FIRST_CODE + (int)index;
}

static const bq_option *option_of(const bq_usage *usage, int code)
{
    for (size_t i = 0; i < usage->option_count; i++)
        if (code_of(usage, i) == code)
            return &usage->options[i];
    return NULL;
}

static void print_synopsis(FILE *file, const bq_usage *usage, const char *command)
{
    fprintf(file, "usage: bqtune %s", command);
    if (usage->operands)
        fprintf(file, " %s", usage->operands);
    for (size_t i = 0; i < usage->option_count; i++) {
        const bq_option *option = &usage->options[i];
        fprintf(file, option->required ? " --%s%s%s" : " [--%s%s%s]", option->name,
                option->argument ? " " : "", option->argument ? option->argument : "");
    }
    fputc('\n', file);
}

static void print_help(const bq_usage *usage, const char *command)
{
    print_synopsis(stdout, usage, command);
    printf("\n%s\n\n", usage->summary);
    for (size_t i = 0; i < usage->option_count; i++) {
        const bq_option *option = &usage->options[i];
        char letter[] = { '-', option->letter, ',', 0 };
        char name[96];
        snprintf(name, sizeof name, "--%s %s", option->name,
                 option->argument ? option->argument : "");
        printf("  %3s %-26s %s\n", option->letter ? letter : "", name, option->help);
    }
}

static bq_status check_given(const bq_usage *usage)
{
    if (usage->given_count < usage->least)
        return bq_fail(BQ_ERR_INPUT, "expected %s", usage->operands);
    for (size_t i = 0; i < usage->option_count; i++)
        if (usage->options[i].required && !*usage->options[i].value)
            return bq_fail(BQ_ERR_INPUT, "--%s is required", usage->options[i].name);
    if (usage->given_count > usage->most)
        return bq_fail(BQ_ERR_INPUT, "unexpected argument \"%s\"", usage->given[usage->most]);
    return BQ_OK;
}

/* getopt_long takes any unique prefix, so `convert --shard 2` would make shards of two bytes. */
static bq_status check_in_full(const char *name, char **argv)
{
    const char *typed = argv[optarg == argv[optind - 1] ? optind - 2 : optind - 1];
    size_t length = strcspn(typed, "=");
    if (length == strlen("--") + strlen(name))
        return BQ_OK;
    return bq_fail(BQ_ERR_INPUT, "unknown option %.*s (did you mean --%s?)", (int)length, typed,
                   name);
}

static bq_status take_option(const bq_usage *usage, int code, char **argv)
{
    const bq_option *option = option_of(usage, code == ':' ? optopt : code);
    if (!option && optopt > 0 && optopt < FIRST_CODE)
        return bq_fail(BQ_ERR_INPUT, "unknown option -%c", optopt);
    if (!option)
        return bq_fail(BQ_ERR_INPUT, "unknown option %s", argv[optind - 1]);
    if (!option->argument)
        *option->flag = true;
    else if (code == ':' || !*optarg)
        return bq_fail(BQ_ERR_INPUT, "--%s needs a value: %s", option->name, option->argument);
    else if (option->once && *option->value)
        return bq_fail(BQ_ERR_INPUT, "--%s is given twice; expected one %s", option->name,
                       option->argument);
    else
        *option->value = optarg;
    return BQ_OK;
}

bool bq_cli_parse(bq_usage *usage, int argc, char **argv)
{
    assert(usage->option_count <= MAX_OPTIONS);
    struct option longs[MAX_OPTIONS + 2] = { { "help", no_argument, NULL, 'h' } };
    char letters[2 * MAX_OPTIONS + 3] = ":h";
    for (size_t i = 0; i < usage->option_count; i++) {
        const bq_option *option = &usage->options[i];
        longs[i + 1] =
            (struct option){ option->name, option->argument != NULL, NULL, code_of(usage, i) };
        if (option->letter)
            sprintf(letters + strlen(letters), option->argument ? "%c:" : "%c", option->letter);
    }

    bq_status status = BQ_OK;
    optind = 0;
    for (int code, index = -1;
         !status && (code = getopt_long(argc, argv, letters, longs, &index)) != -1; index = -1) {
        if (code == 'h') {
            print_help(usage, argv[0]);
            usage->exit_status = BQ_EXIT_DONE;
            return false;
        }
        if (index > 0)
            status = check_in_full(usage->options[index - 1].name, argv);
        if (status == BQ_OK)
            status = take_option(usage, code, argv);
    }
    usage->given = argv + optind;
    usage->given_count = argc - optind;
    usage->exit_status = bq_cli_exit(status ? status : check_given(usage));
    if (usage->exit_status != BQ_EXIT_DONE)
        print_synopsis(stderr, usage, argv[0]);
    return usage->exit_status == BQ_EXIT_DONE;
}

int bq_cli_exit(bq_status status)
{
    if (status == BQ_OK)
        return BQ_EXIT_DONE;
    fprintf(stderr, "bqtune: %s\n", bq_last_error());
    if (status == BQ_ERR_INPUT)
        return BQ_EXIT_USAGE;
    return status == BQ_ERR_NO_DEVICE ? BQ_EXIT_NO_DEVICE : BQ_EXIT_FAILED;
}

void bq_cli_clear_line(void)
{
    if (isatty(STDERR_FILENO))
        fputs(CLEAR_LINE, stderr);
}

void bq_cli_warn_to(FILE *log, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *clear = !log && isatty(STDERR_FILENO) ? CLEAR_LINE : "";
    fprintf(log ? log : stderr, "%sbqtune: warning: %s\n", clear, text);
}

bq_status bq_cli_flush(FILE *file, const char *name)
{
    if (fflush(file) != 0 || ferror(file))
        return bq_fail(BQ_ERR_IO, "writing %s: %s", name, strerror(errno));
    return BQ_OK;
}

bq_status bq_cli_choice(const char *what, const char *text, const char *const *names, size_t count,
                        int *index)
{
    if (!text)
        return BQ_OK;
    char list[512] = "";
    for (size_t i = 0; i < count; i++) {
        if (bq_word_means(text, names[i])) {
            *index = (int)i;
            return BQ_OK;
        }
        const char *separator = i + 1 == count ? " or " : ", ";
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", i ? separator : "", names[i]);
    }
    return bq_fail(BQ_ERR_INPUT, "%s is \"%s\"; expected %s", what, text, list);
}

bq_status bq_cli_named(const char *what, const char *text, const char *(*name)(int), int *index)
{
    const char *names[64];
    size_t count = 0;
    while (count < BQ_COUNT(names) && (names[count] = name((int)count)))
        count++;
    return bq_cli_choice(what, text, names, count, index);
}

bq_status bq_cli_plugin(const char *text, char path[PATH_MAX])
{
    if (realpath(text, path))
        return BQ_OK;
    return bq_fail(BQ_ERR_INPUT, "plug-in \"%s\": %s; expected a shared library", text,
                   strerror(errno));
}

bq_status bq_cli_integer(const char *what, const char *text, int64_t least, int64_t most,
                         int64_t *value)
{
    if (!text)
        return BQ_OK;
    char *end = NULL;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (errno || end == text || *end || number < least || number > most)
        return bq_fail(BQ_ERR_INPUT,
                       "%s is \"%s\"; expected a whole number from %" PRId64 " to %" PRId64, what,
                       text, least, most);
    *value = number;
    return BQ_OK;
}
