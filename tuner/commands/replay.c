/*
 * bqtune replay: judges the search on a recorded space, with no device. Standard output depends on
 * the file and the options alone; what the search cost goes to standard error.
 */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "tuner/base/cli.h"
#include "tuner/base/memory.h"
#include "tuner/base/rows.h"
#include "tuner/commands/commands.h"
#include "tuner/replay/space.h"

typedef struct arguments {
    const char *evaluations, *seeds, *first_seed, *kind, *format;
} arguments;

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

static void replay_seeds(const bq_space *space, const request *asked, outcome *result)
{
    size_t evaluations = (size_t)asked->evaluations;
    *result = (outcome){ .evaluations = evaluations < space->count ? evaluations : space->count,
                         .worst_score = 1 };
    double *scores = BQ_NEW(double, result->evaluations);
    clock_t start = clock();
    for (int64_t i = 0; i < asked->seeds; i++) {
        bq_replay replay = { &bq_search_defaults, asked->kind, (uint64_t)(asked->first_seed + i),
                             result->evaluations };
        bq_space_replay(space, &replay, scores);
        double score = scores[result->evaluations - 1];
        result->score += score;
        result->optimum_rate += score == 1;
        result->worst_score = fmin(result->worst_score, score);
    }
    free(scores);
    double seeds = (double)asked->seeds, seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    result->score /= seeds;
    result->optimum_rate /= seeds;
    fprintf(stderr, "search time: %.3f s of CPU per 100 evaluations\n",
            seconds / seeds * 100 / (double)result->evaluations);
}

static bq_status print_object(const char *const *names, const bq_cell *cells, size_t count)
{
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, names[i],
                            cells[i].type == BQ_CELL_TEXT   ? json_string(cells[i].text)
                            : cells[i].type == BQ_CELL_REAL ? json_real(cells[i].real)
                                                            : json_integer(cells[i].integer));
    json_dumpf(object, stdout, JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(object);
    return BQ_OK;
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
    bq_rows *rows = bq_rows_begin(stdout, asked->format, names, BQ_COUNT(names));
    return bq_rows_end(rows, bq_rows_add(rows, cells));
}

static bq_status replay_file(const char *path, const arguments *given)
{
    request asked = { .kind = BQ_SEARCH_BAYESIAN, .evaluations = 100, .seeds = 20 };
    BQ_TRY(bq_cli_integer("--evaluations", given->evaluations, 1, INT32_MAX, &asked.evaluations));
    BQ_TRY(bq_cli_integer("--seeds", given->seeds, 1, INT32_MAX, &asked.seeds));
    BQ_TRY(bq_cli_integer("--first-seed", given->first_seed, 0, INT32_MAX, &asked.first_seed));
    BQ_TRY(bq_rows_format_parse(given->format, &asked.format));
    BQ_TRY(
        bq_cli_choice("--search", given->kind, bq_search_kind_names, BQ_SEARCH_KINDS, &asked.kind));
    bq_space space;
    bq_status status = bq_space_load(path, &space);
    if (status == BQ_OK) {
        outcome result;
        replay_seeds(&space, &asked, &result);
        status = print_outcome(&space, &asked, &result);
    }
    bq_space_free(&space);
    return status;
}

int bq_command_replay(int argc, char **argv)
{
    arguments given = { 0 };
    const bq_option options[] = {
        { "evaluations", 0, "rows that each search may try (100)", "N",
          .value = &given.evaluations },
        { "seeds", 0, "searches to average (20)", "S", .value = &given.seeds },
        { "first-seed", 0, "seeds count up from this (0)", "N", .value = &given.first_seed },
        { "search", 0, "model (the default), random or exhaustive", "KIND", .value = &given.kind },
        BQ_FORMAT_OPTION(given.format),
    };
    bq_usage usage = { .operands = "SPACE.csv",
                       .least = 1,
                       .most = 1,
                       .summary = "Runs the search on a recorded space, and scores what it finds.",
                       .options = options,
                       .option_count = BQ_COUNT(options) };
    if (!bq_cli_parse(&usage, argc, argv))
        return usage.exit_status;

    return bq_cli_exit(replay_file(usage.given[0], &given));
}
