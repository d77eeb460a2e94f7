/*
 * Which plans a workload allows. Names are checked against the registry, so a slip is a mistake
 * and not a search that quietly covers something else. The exception is a family of a back end that
 * this build lacks, so that one config serves every machine.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reader.h"

/* The values left to one axis. */
typedef struct narrowing {
    int32_t *values;
    size_t count; /* 0: all */
} narrowing;

typedef struct rule {
    const bq_family *family;
    bool allowed;
    narrowing *axes; /* one for each of the family's, or NULL */
} rule;

struct bq_filter {
    bq_filter *next;
    size_t rule_count;
    rule rules[]; /* in the registry's order */
};

static bool of_absent_backend(const char *family)
{
    static const char *const backends[] = { "cuda", "hip" };
    for (size_t i = 0; family && i < BQ_COUNT(backends); i++) {
        size_t length = strlen(backends[i]);
        if (strncasecmp(family, backends[i], length) != 0 || family[length] != '_')
            continue;
        for (size_t j = 0; bq_driver_at(j); j++)
            if (strcmp(bq_driver_at(j)->name, backends[i]) == 0)
                return false;
        return true;
    }
    return false;
}

static bool contains(const int32_t *values, size_t count, int32_t value)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] == value)
            return true;
    return false;
}

static void refuse_axis_value(bq_reader *reader, bq_node *node, const bq_axis *axis)
{
    char expected[BQ_PHRASE_BYTES] = "one of";
    size_t used = strlen(expected);
    for (size_t i = 0; i < axis->count && used < sizeof expected; i++)
        used += (size_t)snprintf(expected + used, sizeof expected - used, "%s %d", i ? "," : "",
                                 axis->values[i]);
    bq_refuse_value(reader, node, axis->name, expected);
}

static void read_narrowing(bq_reader *reader, bq_node *node, const bq_axis *axis, narrowing *kept)
{
    bq_node *item;
    while ((item = bq_read_item(reader, node, axis->name, kept->count))) {
        int32_t value = (int32_t)bq_read_integer(reader, item, axis->name, INT32_MIN, INT32_MAX);
        if (axis->count > 0 && !contains(axis->values, axis->count, value))
            refuse_axis_value(reader, item, axis);
        BQ_APPEND(kept->values, kept->count, value);
    }
}

static void read_family_axes(bq_reader *reader, bq_node *node, rule *own)
{
    const bq_family *family = own->family;
    const char *names[BQ_MAX_AXES + 1] = { 0 };
    bq_node *values[BQ_MAX_AXES] = { 0 };
    for (size_t i = 0; i < family->axis_count; i++)
        names[i] = family->axes[i].name;
    bq_read_mapping(reader, node, &(bq_keys){ .what = family->name, .names = names }, values);
    own->axes = BQ_NEW(narrowing, BQ_MAX_AXES);
    for (size_t i = 0; i < family->axis_count; i++)
        read_narrowing(reader, values[i], &family->axes[i], &own->axes[i]);
}

static void read_axes(bq_reader *reader, bq_node *node, const char *const *names, bq_filter *filter)
{
    bq_node **values = BQ_NEW(bq_node *, filter->rule_count);
    bq_read_mapping(reader, node,
                    &(bq_keys){ .what = "axes", .names = names, .ignored = of_absent_backend },
                    values);
    for (size_t i = 0; i < filter->rule_count; i++)
        if (values[i])
            read_family_axes(reader, values[i], &filter->rules[i]);
    free(values);
}

/* Returns whether the list named a family that this build cannot know. */
static bool read_families(bq_reader *reader, bq_node *node, const char *what,
                          const char *const *names, bool allowed, bq_filter *filter)
{
    bool absent = false;
    bq_node *item;
    for (size_t i = 0; (item = bq_read_item(reader, node, what, i)); i++) {
        if (of_absent_backend(bq_node_text(item))) {
            absent = true;
            continue;
        }
        int index = bq_read_choice(reader, item, what, names);
        if (reader->status == BQ_OK)
            filter->rules[index].allowed = allowed;
    }
    return absent;
}

static unsigned read_strategies(bq_reader *reader, bq_node *node)
{
    unsigned bits = node ? 0 : (1U << BQ_STRATEGY_RESIDENT) - 1;
    bq_node *item;
    for (size_t i = 0; (item = bq_read_item(reader, node, "strategies", i)); i++)
        bits |=
            1U << bq_read_named(reader, item, "strategies", bq_strategy_name, BQ_STRATEGY_RESIDENT);
    return bits;
}

static void read_rules(bq_reader *reader, const bq_filter_nodes *nodes, const char *const *names,
                       bq_filter *filter)
{
    unsigned strategies = read_strategies(reader, nodes->strategies);
    bool any = read_families(reader, nodes->families, "families", names, true, filter);
    read_families(reader, nodes->exclude_families, "exclude_families", names, false, filter);
    read_axes(reader, nodes->axes, names, filter);
    for (size_t i = 0; i < filter->rule_count; i++) {
        rule *own = &filter->rules[i];
        own->allowed = own->allowed && (strategies >> own->family->strategy & 1);
        any = any || own->allowed;
    }
    bq_node *blamed = nodes->families ? nodes->families : nodes->strategies;
    if (!any)
        bq_refuse(reader, bq_node_line(blamed ? blamed : nodes->exclude_families),
                  "no family is left to tune; expected strategies, families and exclude_families "
                  "to allow at least one");
}

const bq_filter *bq_read_filter(bq_reader *reader, const bq_filter_nodes *nodes)
{
    if (!nodes->strategies && !nodes->families && !nodes->exclude_families && !nodes->axes)
        return NULL;
    size_t count = 0;
    while (bq_family_at(count))
        count++;
    bq_filter *filter = bq_zeroed(1, sizeof *filter + count * sizeof(rule));
    filter->next = reader->config->filters;
    filter->rule_count = count;
    reader->config->filters = filter;

    const char **names = BQ_NEW(const char *, count + 1);
    for (size_t i = 0; i < count; i++) {
        filter->rules[i] = (rule){ .family = bq_family_at(i), .allowed = !nodes->families };
        names[i] = bq_family_at(i)->name;
    }
    read_rules(reader, nodes, names, filter);
    free(names);
    return filter;
}

void bq_filters_free(bq_filter *filters)
{
    while (filters) {
        bq_filter *next = filters->next;
        for (size_t i = 0; i < filters->rule_count; i++) {
            for (size_t j = 0; filters->rules[i].axes && j < BQ_MAX_AXES; j++)
                free(filters->rules[i].axes[j].values);
            free(filters->rules[i].axes);
        }
        free(filters);
        filters = next;
    }
}

/* With no params: whether any plan of the family may pass. */
static bool filter_allows(const bq_filter *filter, const bq_family *family, const bq_params *params)
{
    if (!filter)
        return family->strategy != BQ_STRATEGY_RESIDENT;
    for (size_t i = 0; i < filter->rule_count; i++) {
        const rule *own = &filter->rules[i];
        if (own->family != family)
            continue;
        for (size_t j = 0; params && own->axes && j < family->axis_count; j++)
            if (own->axes[j].count > 0 &&
                !contains(own->axes[j].values, own->axes[j].count, params->values[j]))
                return false;
        return own->allowed;
    }
    return false;
}

static bool allows(const bq_workload *workload, const bq_family *family, const bq_params *params)
{
    for (size_t i = 0; i < workload->filter_count; i++)
        if (filter_allows(workload->filters[i], family, params))
            return true;
    return workload->filter_count == 0 && filter_allows(NULL, family, params);
}

bool bq_workload_allows_family(const bq_workload *workload, const bq_family *family)
{
    return allows(workload, family, NULL);
}

bool bq_workload_allows(const bq_workload *workload, const bq_plan *plan)
{
    return allows(workload, plan->family, &plan->params);
}
