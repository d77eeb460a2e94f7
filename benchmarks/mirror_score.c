/* mirror_score TABLE.json: each of a table's problems on the simulated H100, untuned and tuned. */
#include <jansson.h>
#include <stdio.h>

#include "tests/support/backends/mirror.h"

static bq_status print_row(const char *table, const json_t *entry)
{
    bq_problem problem = { .size = sizeof problem };
    char json[BQ_JSON_BYTES] = "";
    json_dumpb(json_object_get(entry, "problem"), json, sizeof json - 1, JSON_COMPACT);
    mirror_regret before;
    mirror_regret after;
    bq_status status = bq_problem_from_json(json, &problem);
    if (status == BQ_OK)
        status = mirror_score(NULL, &problem, &before);
    if (status == BQ_OK)
        status = mirror_score(table, &problem, &after);
    if (status == BQ_OK)
        printf("%-11s n=%-6lld k=%-6lld untuned %4.1f%% mean, %4.1f%% worst; "
               "tuned %4.1f%% mean, %4.1f%% worst (at %lld)\n",
               bq_format_name((int)problem.format), (long long)problem.n * MIRROR_SCALE,
               (long long)problem.k * MIRROR_SCALE, 100 * before.mean, 100 * before.worst,
               100 * after.mean, 100 * after.worst, (long long)after.worst_tokens);
    return status;
}

int main(int argc, char **argv)
{
    json_t *table = argc == 2 ? json_load_file(argv[1], 0, NULL) : NULL;
    const json_t *entries = json_object_get(table, "entries");
    bq_status status = entries ? BQ_OK : bq_fail(BQ_ERR_INPUT, "usage: mirror_score TABLE.json");
    for (size_t i = 0; i < json_array_size(entries) && status == BQ_OK; i++)
        status = print_row(argv[1], json_array_get(entries, i));
    json_decref(table);
    if (status != BQ_OK)
        fprintf(stderr, "%s\n", bq_last_error());
    return status != BQ_OK;
}
