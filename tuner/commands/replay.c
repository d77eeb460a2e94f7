/*
 * bqtune replay: judges the search on a recorded space, with no device. Standard output depends on
 * the file and the options alone; what the search cost goes to standard error.
 */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "tuner/base/cli.h"
#include "tuner/base/rows.h"
#include "tuner/commands/commands.h"
#include "tuner/replay/space.h"

typedef struct request {
    int kind;
    bq_rows_format format;
    int64_t evaluations, seeds, first_seed;
} request;

typedef struct outcome {
    size_t evaluations;
    double score, worst_score;
    double optimum_rate; /* the share of seeds that found the optimum */
} outcome;

static bq_status replay_seeds(const bq_space *space, const request *asked, outcome *result)
{
    size_t evaluations = (size_t)asked->evaluations;
    *result = (outcome){ .evaluations = evaluations < space->count ? evaluations : space->count,
                         .worst_score = 1 };
    double *scores = calloc(result->evaluations, sizeof *scores);
    if (!scores)
        return bq_fail(BQ_ERR_MEMORY, "out of memory");
    bq_status status = BQ_OK;
    clock_t start = clock();
    for (int64_t i = 0; status == BQ_OK && i < asked->seeds; i++) {
        bq_replay replay = { &bq_search_defaults, asked->kind, (uint64_t)(asked->first_seed + i),
                             result->evaluations };
        status = bq_space_replay(space, &replay, scores);
        double score = scores[result->evaluations - 1];
        result->score += score;
        result->optimum_rate += score == 1;
        result->worst_score = fmin(result->worst_score, score);
    }
    free(scores);
    double seeds = (double)asked->seeds, seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    result->score /= seeds;
    result->optimum_rate /= seeds;
    if (status == BQ_OK)
        fprintf(stderr, "search time: %.3f s of CPU per 100 evaluations\n",
                seconds / seeds * 100 / (double)result->evaluations);
    return status;
}

static bq_status print_object(const char *const *names, const bq_cell *cells, size_t count)
{
    json_t *object = json_object();
    int failed = 0;
    for (size_t i = 0; i < count; i++)
        failed |=
            json_object_set_new(object, names[i],
                                cells[i].type == BQ_CELL_TEXT   ? json_string(cells[i].text)
                                : cells[i].type == BQ_CELL_REAL ? json_real(cells[i].real)
                                                                : json_integer(cells[i].integer));
    if (!failed) {
        json_dumpf(object, stdout, JSON_REAL_PRECISION(12));
        putchar('\n');
    }
    json_decref(object);
    return failed ? bq_fail(BQ_ERR_MEMORY, "out of memory") : BQ_OK;
}

static bq_status print_outcome(const bq_space *space, const request *asked, const outcome *result)
{
    static const char *const names[] = { "search", "rows",  "optimum_ms",  "evaluations",
                                         "seeds",  "score", "worst_score", "optimum_rate" };
    const bq_cell cells[] = { BQ_TEXT(bq_search_kind_names[asked->kind]),
                              BQ_INTEGER(space->count),
                              BQ_REAL(space->optimum_ms),
                              BQ_INTEGER(result->evaluations),
                              BQ_INTEGER(asked->seeds),
                              BQ_REAL(result->score),
                              BQ_REAL(result->worst_score),
                              BQ_REAL(result->optimum_rate) };
    if (asked->format == BQ_ROWS_JSON)
        return print_object(names, cells, BQ_COUNT(names));
    bq_rows *rows = NULL;
    bq_status status = bq_rows_begin(stdout, asked->format, names, BQ_COUNT(names), &rows);
    if (status == BQ_OK)
        status = bq_rows_add(rows, cells);
    bq_status ended = bq_rows_end(rows);
    return status == BQ_OK ? ended : status;
}

static bq_status replay_file(const char *path, const request *asked)
{
    bq_space space;
    outcome result = { 0 };
    bq_status status = bq_space_load(path, &space);
    if (status == BQ_OK)
        status = replay_seeds(&space, asked, &result);
    if (status == BQ_OK)
        status = print_outcome(&space, asked, &result);
    bq_space_free(&space);
    return status == BQ_OK ? bq_cli_flush(stdout, "standard output") : status;
}

int bq_command_replay(int argc, char **argv)
{
    const char *evaluations = "100", *seeds = "20", *first_seed = "0", *kind = "model";
    const char *format = NULL;
    const bq_option options[] = {
        { .name = "evaluations",
          .argument = "N",
          .value = &evaluations,
          .help = "rows that each search may try (100)" },
        { .name = "seeds", .argument = "S", .value = &seeds, .help = "searches to average (20)" },
        { .name = "first-seed",
          .argument = "N",
          .value = &first_seed,
          .help = "seeds count up from this (0)" },
        { .name = "search",
          .argument = "KIND",
          .value = &kind,
          .help = "model (the default), random or exhaustive" },
        { .name = "format",
          .argument = "FORMAT",
          .value = &format,
          .help = "table (the default), csv or json" },
    };
    bq_usage usage = { .operands = "SPACE.csv",
                       .least = 1,
                       .most = 1,
                       .summary = "Runs the search on a recorded space, and scores what it finds.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;

    request asked = { 0 };
    bq_status status =
        bq_cli_integer("--evaluations", evaluations, 1, INT32_MAX, &asked.evaluations);
    if (status == BQ_OK)
        status = bq_cli_integer("--seeds", seeds, 1, INT32_MAX, &asked.seeds);
    if (status == BQ_OK)
        status = bq_cli_integer("--first-seed", first_seed, 0, INT32_MAX, &asked.first_seed);
    if (status == BQ_OK)
        status = bq_rows_format_parse(format, &asked.format);
    if (status == BQ_OK)
        status =
            bq_cli_choice("--search", kind, bq_search_kind_names, BQ_SEARCH_KINDS, &asked.kind);
    return bq_cli_exit(status == BQ_OK ? replay_file(usage.given[0], &asked) : status);
}
