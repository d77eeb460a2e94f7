/*
 * The study behind bq_search_defaults: search_holdout SEEDS SPACE.csv...
 *
 * It scores a grid of settings on every space. Then, for each kernel in turn, it picks the settings
 * that do best on the other kernels' spaces and reports their score on this one's. Spaces whose
 * file names agree up to the first underscore are one kernel on several devices. They are left out
 * together, since they are too alike to vouch for each other.
 */
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "tuner/base/cli.h"
#include "tuner/replay/space.h"

enum { GRID = 16, BUDGETS = 3, MOST_EVALUATIONS = 200, MAX_SPACES = 64 };
enum { FIRST_SEED = 1000000 }; /* far from those that `bqtune replay` uses */

static const size_t budgets[BUDGETS] = { 50, 100, MOST_EVALUATIONS };

typedef struct study {
    size_t count;
    const char *names[MAX_SPACES];
    double scores[MAX_SPACES][GRID][BUDGETS];
} study;

static bq_search_settings grid_point(size_t index)
{
    return (bq_search_settings){ .reach = index & 1 ? 1.5 : 4,
                                 .roundness = index & 2 ? 0.8 : 0.1,
                                 .optimism = index & 4 ? 3 : 1.5,
                                 .floor = index & 8 ? 1 : 0 };
}

static bq_status score_space(const char *path, int64_t seeds, double scores[GRID][BUDGETS])
{
    bq_space space;
    bq_status status = bq_space_load(path, &space);
    if (status == BQ_OK && space.count < MOST_EVALUATIONS)
        status = bq_fail(BQ_ERR_INPUT, "%s has under %d rows", path, MOST_EVALUATIONS);
    for (size_t point = 0; point < GRID; point++) {
        bq_search_settings settings = grid_point(point);
        for (int64_t seed = 0; status == BQ_OK && seed < seeds; seed++) {
            double curve[MOST_EVALUATIONS] = { 0 };
            bq_replay replay = { &settings, BQ_SEARCH_BAYESIAN, (uint64_t)(FIRST_SEED + seed),
                                 MOST_EVALUATIONS };
            bq_space_replay(&space, &replay, curve);
            for (size_t i = 0; i < BUDGETS; i++)
                scores[point][i] += curve[budgets[i] - 1] / (double)seeds;
        }
    }
    bq_space_free(&space);
    return status;
}

/* The grid point with the best total over the spaces of other kernels; of all, if there is no name.
 */
static size_t choose(const study *results, const char *left_out)
{
    double totals[GRID] = { 0 };
    size_t best = 0;
    for (size_t point = 0; point < GRID; point++) {
        for (size_t space = 0; space < results->count; space++) {
            if (left_out &&
                strncmp(left_out, results->names[space], strcspn(left_out, "_") + 1) == 0)
                continue;
            for (size_t i = 0; i < BUDGETS; i++)
                totals[point] += results->scores[space][point][i];
        }
        best = totals[point] > totals[best] ? point : best;
    }
    return best;
}

static void print_line(const char *name, const double scores[BUDGETS], size_t point)
{
    bq_search_settings settings = grid_point(point);
    printf("%-32s %.3f %.3f %.3f", name, scores[0], scores[1], scores[2]);
    if (point < GRID)
        printf("  reach %g, roundness %g, optimism %g, floor %g", settings.reach,
               settings.roundness, settings.optimism, settings.floor);
    putchar('\n');
}

static void report(const study *results)
{
    double means[GRID + 1][BUDGETS] = { 0 }; /* the last is of held-out scores */
    for (size_t space = 0; space < results->count; space++) {
        size_t chosen = choose(results, results->names[space]);
        print_line(results->names[space], results->scores[space][chosen], chosen);
        for (size_t point = 0; point <= GRID; point++)
            for (size_t i = 0; i < BUDGETS; i++)
                means[point][i] += results->scores[space][point < GRID ? point : chosen][i] /
                                   (double)results->count;
    }
    print_line("mean, held out", means[GRID], GRID);
    for (size_t point = 0; point < GRID; point++)
        print_line(point == choose(results, NULL) ? "mean, best" : "mean", means[point], point);
}

int main(int argc, char **argv)
{
    static study results;
    int64_t seeds = 0;
    bq_status status = argc < 3 || argc - 2 > MAX_SPACES
                           ? bq_fail(BQ_ERR_INPUT, "usage: search_holdout SEEDS SPACE.csv...")
                           : bq_cli_integer("SEEDS", argv[1], 1, INT32_MAX, &seeds);
    for (int i = 2; status == BQ_OK && i < argc; i++) {
        status = score_space(argv[i], seeds, results.scores[results.count]);
        results.names[results.count++] = basename(argv[i]);
    }
    if (status == BQ_OK)
        report(&results);
    return bq_cli_exit(status);
}
