/*
 * A BQ_MISS_LOG file as a config: one problem in JSON on each line, and perhaps the most tokens
 * that it was bound for. Every process that misses appends its own line, so repeats are usual and
 * say nothing about importance.
 */
#include <stdlib.h>
#include <string.h>

#include "reader.h"

/* A program may bind for any number of tokens; far short of this, one plan has won for good. */
enum { MOST_TOKENS_TUNED = 32768 };

static int64_t take_max_tokens(bq_reader *reader, size_t line, json_t *miss)
{
    const json_t *given = json_object_get(miss, "max_tokens");
    int64_t max = json_integer_value(given);
    if (given && !json_is_null(given) && (!json_is_integer(given) || max < 0))
        bq_refuse(reader, line, "max_tokens is not a token count; expected a whole number");
    json_object_del(miss, "max_tokens");
    if (max <= 0 || max > BQ_MAX_EXTENT)
        return BQ_DEFAULT_MAX_TOKENS;
    return max < MOST_TOKENS_TUNED ? max : MOST_TOKENS_TUNED;
}

static void read_miss(bq_reader *reader, size_t line, const char *text, size_t length)
{
    if (length > BQ_CONFIG_MAX_VALUE_BYTES) {
        bq_refuse(reader, line, "over the limit of %d bytes in a line", BQ_CONFIG_MAX_VALUE_BYTES);
        return;
    }
    json_error_t error;
    json_t *miss = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    if (!miss) {
        bq_refuse(reader, line, "%s; expected one problem in JSON on each line", error.text);
        return;
    }
    int64_t tokens[BQ_RANGE_COUNTS];
    bq_workload mention = { .problem.size = sizeof(bq_problem),
                            .tokens = tokens,
                            .asked_for = true };
    mention.token_count = bq_range_tokens(1, take_max_tokens(reader, line, miss), tokens);
    mention.token_range = true;

    char *json = json_dumps(miss, JSON_COMPACT);
    if (bq_problem_from_json(json, &mention.problem) != BQ_OK)
        bq_refuse(reader, line, "%s", bq_last_error());
    bq_add_workload(reader, line, &mention, NULL);
    free(json);
    json_decref(miss);
}

void bq_read_misses(bq_reader *reader)
{
    bq_config *config = reader->config;
    const char *text = config->text;
    for (size_t line = 1; reader->status == BQ_OK && *text; line++) {
        text += strspn(text, " \t");
        size_t length = strcspn(text, "\r\n");
        if (length > 0 && *text != '#')
            read_miss(reader, line, text, length);
        text += length;
        text += *text == '\r';
        text += *text == '\n';
    }
    for (size_t i = 0; i < config->workload_count; i++)
        config->workloads[i].weight = 1;
}
