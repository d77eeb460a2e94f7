/* bqtune: finds the command and runs it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/installed.h"
#include "tuner/base/memory.h"
#include "tuner/commands/commands.h"
#include "tuner/worker/worker.h"

static int version(int argc, char **argv);
static int data_folder(int argc, char **argv);
static int help(int argc, char **argv);
static int hand_over(int argc, char **argv);

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary; /* NULL keeps it out of the list */
} commands[] = {
    { "run", bq_command_run, "tune, record every timing and write a dispatch table" },
    { "export", bq_command_export, "write a dispatch table or results from a database" },
    { "query", bq_command_query, "read a database" },
    { "merge", bq_command_merge, "join databases" },
    { "fit", bq_command_fit, "fit the cost models' constants to a database" },
    { "compare", bq_command_compare, "say which problems became faster or slower" },
    { "report", bq_command_report, "write the results as one HTML page" },
    { "bench", bq_command_bench, "verify and time the dispatched calls" },
    { "shapes", bq_command_shapes, "list the problems of a model" },
    { "convert", bq_command_convert, "decode, quantize or requantize a checkpoint" },
    { "replay", bq_command_replay, "score the search on a recorded space" },
    { "devices", bq_command_devices, "list devices and back ends" },
    { "families", bq_command_families, "list kernel families and their axes" },
    { "serve", hand_over, "run the daemon" },
    { "submit", hand_over, "give the daemon a job" },
    { "jobs", hand_over, "list, follow or cancel the daemon's jobs" },
    { "slurm", bq_command_slurm, "tune a config in shards on a Slurm cluster" },
    { "worker", bq_worker_main, NULL },
    { "help", help, NULL },
    { "--help", help, NULL },
    { "-h", help, NULL },
    { "--version", version, NULL },
    { "--data-dir", data_folder, NULL },
};

static const struct command *find(const char *name)
{
    for (size_t i = 0; i < BQ_COUNT(commands); i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    return NULL;
}

static void list_commands(FILE *file)
{
    fputs("usage: bqtune COMMAND [ARGUMENT...]\n\n"
          "Tunes matmuls on block-quantized weights, and writes dispatch tables for libbq.\n\n",
          file);
    for (size_t i = 0; i < BQ_COUNT(commands); i++)
        if (commands[i].summary)
            fprintf(file, "  %-9s %s\n", commands[i].name, commands[i].summary);
    fputs("\n`bqtune COMMAND --help` lists a command's options; `bqtune --version` the version.\n"
          "`bqtune --data-dir` prints the folder of the shipped configs and tables.\n"
          "A CONFIG is a file, or a shipped config's name. Start with `bqtune run quickstart`.\n",
          file);
}

static int version(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    printf("bqtune %s\n", BQTUNE_VERSION);
    return BQ_EXIT_DONE;
}

static int data_folder(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    char folder[PATH_MAX];
    bq_status status = bq_data_folder(folder);
    if (status == BQ_OK)
        puts(folder);
    return bq_cli_exit(status);
}

static int help(int argc, char **argv)
{
    const struct command *command = argc > 1 ? find(argv[1]) : NULL;
    if (command && command->summary)
        return command->run(2, (char *[]){ argv[1], "--help", NULL });
    list_commands(stdout);
    return BQ_EXIT_DONE;
}

/* What speaks HTTP is a program beside this one, so that nothing else needs its libraries. */
static int hand_over(int argc, char **argv)
{
    char **arguments = BQ_NEW(char *, (size_t)argc + 2);
    arguments[0] = bq_beside_program("bqtune-daemon");
    memcpy(arguments + 1, argv, (size_t)argc * sizeof *argv);
    execv(arguments[0], arguments);
    bq_status status = bq_fail(BQ_ERR_IO, "starting %s: %s", arguments[0], strerror(errno));
    free(arguments[0]);
    free(arguments);
    return bq_cli_exit(status);
}

int main(int argc, char **argv)
{
    bq_cli_start();
    const struct command *command = argc > 1 ? find(argv[1]) : NULL;
    if (!command) {
        if (argc > 1)
            fprintf(stderr, "bqtune: there is no command \"%s\"\n\n", argv[1]);
        list_commands(stderr);
        return BQ_EXIT_USAGE;
    }
    int status = command->run(argc - 1, argv + 1);
    if (status == BQ_EXIT_DONE)
        status = bq_cli_exit(bq_cli_flush(stdout, "standard output"));
    return status;
}
