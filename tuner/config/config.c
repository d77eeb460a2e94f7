/* A config's top-level keys. Plug-ins load first, since devices and families may be theirs. */
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reader.h"
#include "tuner/base/installed.h"

enum {
    NAME,
    DEVICE,
    EXPECT,
    BUDGET,
    WORKLOADS,
    PLUGINS,
    SEARCH,
    SEED,
    MAX_PLANS,
    TIMING,
    TRIAL_TIMEOUT,
    KEY_COUNT
};

const char *const bq_config_keys[KEY_COUNT + 1] = {
    [NAME] = "name",
    [DEVICE] = "device",
    [EXPECT] = "expect",
    [BUDGET] = "budget",
    [WORKLOADS] = "workloads",
    [PLUGINS] = "plugins",
    [SEARCH] = "search",
    [SEED] = "seed",
    [MAX_PLANS] = "max_plans",
    [TIMING] = "timing",
    [TRIAL_TIMEOUT] = "trial_timeout",
};

/* With the longest suffix and a temporary file's, it must still fit in a file name. */
enum { LONGEST_NAME = 200 };

/* These hold anchors, or tell an editor where the schema is. */
static bool is_ignored(const char *key)
{
    return key[0] == '.' || strncmp(key, "x-", 2) == 0 || strcmp(key, "$schema") == 0;
}

/* A table in JSON holds its name, and a file's name, unlike its contents, may be any bytes. */
static char *name_after_file(bq_reader *reader)
{
    const char *file = basename(reader->config->path), *dot = strrchr(file, '.');
    size_t length = dot && dot > file ? (size_t)(dot - file) : strlen(file);
    json_t *text = length <= LONGEST_NAME ? json_stringn(file, length) : NULL;
    if (!text)
        bq_refuse(reader, 1,
                  "the file's name cannot name the outputs; expected up to %d bytes of "
                  "UTF-8, or a `name` key",
                  LONGEST_NAME);
    json_decref(text);
    return bq_text("%.*s", (int)length, file);
}

static char *read_name(bq_reader *reader, bq_node *node)
{
    static const char expected[] =
        "a name for the output files: up to 200 bytes, with no slash or control character";
    const char *name = bq_read_text(reader, node, "name", expected);
    if (!name)
        return name_after_file(reader);
    for (size_t i = 0; name[i]; i++)
        if (i == LONGEST_NAME || name[i] == '/' || iscntrl((unsigned char)name[i]))
            bq_refuse_value(reader, node, "name", expected);
    return bq_text("%s", name);
}

/* In lower case, and without spaces. */
static char *lower_case(const char *text)
{
    char *copy = text ? BQ_NEW(char, strlen(text) + 1) : NULL;
    for (char *next = copy; copy && *text; text++)
        if (*text != ' ')
            *next++ = (char)tolower((unsigned char)*text);
    return copy;
}

/* SM90, sm-90 and nvcc's sm_90a are all sm_90. */
static char *read_target(bq_reader *reader, bq_node *node)
{
    const char *text = bq_read_text(reader, node, "expect", "a target such as sm_100");
    char spelled[16];
    if (text && strncasecmp(text, "sm", 2) == 0) {
        const char *number = text + 2 + strspn(text + 2, "_- ");
        int digits = (int)strspn(number, "0123456789");
        snprintf(spelled, sizeof spelled, "sm_%.*s", digits, number);
        if (digits > 0 && digits < 5 && (!number[digits] || strcasecmp(number + digits, "a") == 0))
            text = spelled;
    }
    return lower_case(text);
}

/* A back end that this build lacks is no mistake in the config: opening it says what is missing. */
static bool names_device(const char *device)
{
    if (strcmp(device, "auto") == 0 || strcmp(device, "gpu") == 0 || strcmp(device, "all") == 0)
        return true;
    size_t length = strcspn(device, ":");
    if (device[length]) {
        size_t digits = strspn(device + length + 1, "0123456789");
        if (digits == 0 || digits > 4 || device[length + 1 + digits])
            return false;
    }
    char backend[32];
    snprintf(backend, sizeof backend, "%.*s", (int)length, device);
    for (size_t i = 0; bq_driver_at(i); i++)
        if (strcmp(backend, bq_driver_at(i)->name) == 0)
            return true;
    return strcmp(backend, "cuda") == 0 || strcmp(backend, "hip") == 0;
}

static char *read_device(bq_reader *reader, bq_node *node)
{
    static const char expected[] = "gpu, auto, cpu, all, or a back end and an index, as cuda:1";
    const char *text = bq_read_text(reader, node, "device", expected);
    char *device = lower_case(text ? text : "auto");
    if (text && !names_device(device))
        bq_refuse_value(reader, node, "device", expected);
    return device;
}

static void load_plugin(bq_reader *reader, size_t line, const char *path, const char *given)
{
    char *absolute = realpath(path, NULL);
    if (!absolute) {
        bq_refuse(reader, line, "plug-in \"%s\": %s; expected a shared library%s", given,
                  strerror(errno), line ? ", by a path from the config's folder" : "");
        return;
    }
    BQ_APPEND(reader->config->plugins, reader->config->plugin_count, absolute);
    if (bq_plugin_load(absolute) != BQ_OK)
        bq_refuse(reader, line, "%s", bq_last_error());
}

static void read_plugin(bq_reader *reader, bq_node *node)
{
    if (reader->source->submitted)
        bq_refuse(reader, bq_node_line(node),
                  "a submitted config cannot name plug-ins; the daemon loads its own --plugin");
    const char *given = bq_read_text(reader, node, "a plug-in", "the path of a shared library");
    if (!given || !bq_expand(reader, bq_node_line(node), BQ_COST_OF_OPENING))
        return;
    const char *config = reader->config->path;
    char path[PATH_MAX + BQ_CONFIG_MAX_VALUE_BYTES];
    int folder_length = given[0] == '/' ? 0 : (int)(basename(config) - config);
    snprintf(path, sizeof path, "%.*s%s", folder_length, config, given);
    load_plugin(reader, bq_node_line(node), path, given);
}

static bq_method read_timing(bq_reader *reader, bq_node *node)
{
    static const char *const names[] = { "launch", "cache", "dependent_launch", NULL };
    static const char *const launches[] = { "graph", "eager", NULL };
    static const char *const caches[] = { "cold", "warm", NULL };
    bq_node *values[3] = { 0 };
    bq_read_mapping(reader, node, &(bq_keys){ .what = "timing", .names = names }, values);
    bq_method timing;
    timing.eager = bq_read_choice(reader, values[0], names[0], launches);
    timing.warm = bq_read_choice(reader, values[1], names[1], caches);
    timing.dependent_launch = bq_read_boolean(reader, values[2], names[2]);
    return timing;
}

/* An absent key, as all are for a miss log, leaves its default. */
static int read_max_plans(bq_reader *reader, bq_node *node)
{
    if (!node)
        return BQ_USUAL_MAX_PLANS;
    const char *text = bq_node_text(node);
    if (text && strcasecmp(text, "unlimited") == 0)
        return 0;
    return (int)bq_read_integer(reader, node, "max_plans, if not unlimited,", 1, INT_MAX);
}

static void read_settings(bq_reader *reader, bq_node *const *values)
{
    static const char *const searches[] = { "model", "exhaustive", "random", NULL };
    static const bq_search_kind kinds[] = { BQ_SEARCH_BAYESIAN, BQ_SEARCH_EXHAUSTIVE,
                                            BQ_SEARCH_RANDOM };
    bq_config *config = reader->config;
    if (reader->source->plugin && reader->status == BQ_OK)
        load_plugin(reader, 0, reader->source->plugin, reader->source->plugin);
    bq_node *plugins = values[PLUGINS], *item;
    bool none = plugins && plugins->type == YAML_SEQUENCE_NODE &&
                plugins->data.sequence.items.top == plugins->data.sequence.items.start;
    for (size_t i = 0; !none && (item = bq_read_item(reader, plugins, "plugins", i)); i++)
        read_plugin(reader, item);

    config->name = read_name(reader, values[NAME]);
    config->device = read_device(reader, values[DEVICE]);
    config->expect = read_target(reader, values[EXPECT]);
    config->expect_line = values[EXPECT] ? bq_node_line(values[EXPECT]) : 0;
    config->budget_s = bq_read_duration(reader, values[BUDGET], "budget");
    config->trial_timeout_s = bq_read_duration(reader, values[TRIAL_TIMEOUT], "trial_timeout");
    config->search = kinds[bq_read_choice(reader, values[SEARCH], "search", searches)];
    config->seed = (uint64_t)bq_read_integer(reader, values[SEED], "seed", 0, INT64_MAX);
    config->max_plans = read_max_plans(reader, values[MAX_PLANS]);
    config->timing = read_timing(reader, values[TIMING]);
}

static void read_config(bq_reader *reader)
{
    const bq_keys keys = { "the config", bq_config_keys, is_ignored, bq_workload_keys(),
                           "it belongs in a workload" };
    bq_node *values[KEY_COUNT] = { 0 };
    bq_node *root = bq_read_document(reader), *item;
    bq_read_mapping(reader, root, &keys, values);
    read_settings(reader, values);
    if (!root)
        bq_read_misses(reader);
    else if (!values[WORKLOADS])
        bq_refuse(reader, bq_node_line(root), "the config has no workloads; expected at least one");
    for (size_t i = 0; (item = bq_read_item(reader, values[WORKLOADS], "workloads", i)); i++)
        bq_read_workload(reader, item);
    if (root && reader->config->workload_count == 0)
        bq_refuse(reader, bq_node_line(root), "that leaves no problem to tune");
    if (reader->written && reader->status == BQ_OK) {
        free(reader->config->name);
        reader->config->name = bq_text("%.*s", LONGEST_NAME, reader->config->models[0].name);
    }
}

bq_status bq_config_load(const char *path, bq_config **config)
{
    return bq_config_read(&(bq_config_source){ .path = path }, config);
}

bq_status bq_config_read(const bq_config_source *source, bq_config **config)
{
    char shipped[PATH_MAX];
    const char *path = source->submitted ? source->path : bq_config_path(source->path, shipped);
    bq_reader reader = { .source = source, .status = BQ_OK };
    *config = NULL;
    BQ_TRY(bq_config_for_model(source, path, &reader.written));
    reader.positions = json_object();
    reader.config = BQ_NEW(bq_config, 1);
    reader.config->path = bq_text("%s", path);
    read_config(&reader);
    if (reader.loaded)
        yaml_document_delete(&reader.document);
    json_decref(reader.positions);
    bool is_model = reader.written;
    free(reader.written);

    if (reader.status != BQ_OK) {
        bq_config_free(reader.config);
        if (is_model)
            return bq_fail(reader.status, "%s", reader.message);
        return reader.line ? bq_fail(reader.status, "%s:%zu: %s", path, reader.line, reader.message)
                           : bq_fail(reader.status, "reading %s: %s", path, reader.message);
    }
    bq_finish_workloads(reader.config);
    bq_add_model_sequences(reader.config);
    *config = reader.config;
    return BQ_OK;
}

void bq_config_free(bq_config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->workload_count + config->left_out_count; i++) {
        free(config->workloads[i].tokens);
        free(config->workloads[i].filters);
    }
    for (size_t i = 0; i < config->plugin_count; i++)
        free(config->plugins[i]);
    for (size_t i = 0; i < config->routing_count; i++)
        free(config->routings[i]);
    free(config->routings);
    for (size_t i = 0; i < config->sequence_count; i++)
        free(config->sequences[i].name);
    free(config->sequences);
    bq_config_models_free(config);
    bq_filters_free(config->filters);
    free(config->workloads);
    free(config->plugins);
    free(config->expect);
    free(config->device);
    free(config->name);
    free(config->text);
    free(config->path);
    free(config);
}
