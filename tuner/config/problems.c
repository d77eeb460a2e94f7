/*
 * The flat list of distinct problems. A table has one entry for a problem, however many workloads
 * or lines of a miss log name it, so their mentions merge.
 */
#include <stdlib.h>

#include "reader.h"

size_t bq_range_tokens(int64_t min, int64_t max, int64_t tokens[BQ_RANGE_COUNTS])
{
    size_t count = 0;
    tokens[count++] = min;
    for (int64_t power = 2; power < max; power *= 2)
        if (power > min)
            tokens[count++] = power;
    if (max > min)
        tokens[count++] = max;
    return count;
}

static bq_workload *find_or_add(bq_reader *reader, size_t line, const bq_workload *mention)
{
    bq_config *config = reader->config;
    char json[BQ_JSON_BYTES];
    if (bq_workload_to_json(mention, json) != BQ_OK) {
        bq_refuse(reader, line, "%s", bq_last_error());
        return NULL;
    }
    size_t counted = mention->routing ? mention->routing->count : 0;
    if (counted && counted != (size_t)mention->problem.experts) {
        bq_refuse(reader, line, "routing has %zu counts; expected one for each of %lld experts",
                  counted, (long long)mention->problem.experts);
        return NULL;
    }
    const json_t *position = json_object_get(reader->positions, json);
    if (position)
        return &config->workloads[json_integer_value(position)];

    size_t count = config->workload_count;
    if (count == BQ_CONFIG_MAX_PROBLEMS) {
        bq_refuse(reader, line, "over the limit of %d problems", BQ_CONFIG_MAX_PROBLEMS);
        return NULL;
    }
    json_object_set_new(reader->positions, json, json_integer((json_int_t)count));
    bq_workload added = { .problem = mention->problem,
                          .routing = mention->routing,
                          .if_native = true };
    BQ_APPEND(config->workloads, config->workload_count, added);
    return &config->workloads[count];
}

void bq_add_workload(bq_reader *reader, size_t line, const bq_workload *mention,
                     const bq_filter *filter)
{
    /* Naming a problem costs about as much as reading this many values. */
    enum { MENTION_COST = 16 };
    if (!bq_expand(reader, line, MENTION_COST + mention->token_count))
        return;
    bq_workload *own = find_or_add(reader, line, mention);
    if (!own)
        return;
    own->asked_for |= mention->asked_for;
    own->if_native &= mention->if_native;
    own->weight += mention->weight;
    own->token_range = own->token_range || mention->token_range;

    for (size_t i = 0; i < mention->token_count; i++)
        BQ_APPEND(own->tokens, own->token_count, mention->tokens[i]);
    if (own->filter_count == 0 || own->filters[own->filter_count - 1] != filter)
        BQ_APPEND(own->filters, own->filter_count, filter);
}

static int by_value(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

size_t bq_sort_tokens(int64_t *tokens, size_t count)
{
    qsort(tokens, count, sizeof *tokens, by_value);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++)
        if (tokens[i] != tokens[kept - 1])
            tokens[kept++] = tokens[i];
    return kept;
}

void bq_finish_workloads(bq_config *config)
{
    for (size_t i = 0; i < config->workload_count; i++) {
        bq_workload *own = &config->workloads[i];
        own->token_count = bq_sort_tokens(own->tokens, own->token_count);
    }
}
