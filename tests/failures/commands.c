/* The commands that start no worker. tests/run has the failures of those that do. */
#include "tuner/commands/commands.h"

#include "sweep.h"
#include "tests/support/campaign.h"
#include "tests/support/models.h"
#include "tuner/base/cli.h"

enum { MOST_WORDS = 10 };

typedef struct command {
    int (*run)(int argc, char **argv);
    char *words[MOST_WORDS];
    const char *(*meaning)(void);
} command;

static int run_command(const void *argument)
{
    command own = *(const command *)argument;
    bq_cli_start();
    int count = 0;
    while (own.words[count])
        count++;
    int status = own.run(count, own.words);
    return status ? status : bq_cli_exit(bq_cli_flush(stdout, "standard output"));
}

static const char *merged_rows(void)
{
    bq_db *db = database("out/both.db");
    const char *rows =
        answer(db, "SELECT (SELECT count(*) FROM trials), (SELECT sum(median_us) FROM"
                   " best), (SELECT count(*) FROM thresholds)");
    bq_db_close(db);
    return rows;
}

void test_commands(void **state)
{
    static const command commands[] = {
        { bq_command_run, .words = { "run", "a.yaml", "--dry-run" } },
        { bq_command_export, .words = { "export", "--db", "a.db", "-o", "out/a.h" } },
        { bq_command_export, .words = { "export", "--db", "a.db", "-o", "out/a.json" } },
        { bq_command_query, .words = { "query", "--db", "a.db", "best", "--format", "json" } },
        { bq_command_report, .words = { "report", "--db", "a.db", "-o", "out/a.html" } },
        { bq_command_compare, .words = { "compare", "a.db", "a.db" } },
        { bq_command_merge, { "merge", "a.db", "-o", "out/both.db" }, merged_rows },
        { bq_command_shapes, .words = { "shapes", "model", "--quantize", "mxfp8" } },
        { bq_command_convert, .words = { "convert", "model", "--to", "nvfp4", "-o", "out/model" } },
    };
    file_write("a.yaml", "device: cpu\nx-a: &a {format: [nvfp4, mxfp8], tokens: [1, {max: 4}]}\n"
                         "workloads:\n  - {<<: *a, shapes: {n: 8, k: 32}, strategies: inline}\n"
                         "  - {<<: *a, model: model}\n");
    write_campaign("a.db", 1, 2);
    write_model("model", "{'model_type': 'llama'}",
                "model.layers.0.mlp.down_proj.weight F32 [4,32]");
    int wrong = 0;
    for (const command *each = commands; each < commands + BQ_COUNT(commands); each++)
        wrong += sweep((task){ each->words[0], run_command, each, each->meaning, false });
    assert_int_equal(wrong, 0);
}
