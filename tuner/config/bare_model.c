/*
 * A model given in place of a config. The config that it stands for is written out and read like
 * any other, so that the database records what was tuned.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "reader.h"
#include "tuner/model/arguments.h"

/* A finished search of every format would take long, and change no choice. */
#define COMPARISON_BUDGET "3m"

/* A config.json may also be one of ours, written as JSON. */
static bool is_model(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *extension = strrchr(name, '.');
    struct stat found;
    if (strcmp(name, "config.json") != 0)
        return (stat(path, &found) == 0 && S_ISDIR(found.st_mode)) ||
               bq_checkpoint_is_cached(path) || strstr(name, ".safetensors.index.json") ||
               (extension && (!strcmp(extension, ".safetensors") || !strcmp(extension, ".gguf")));
    bq_checkpoint *checkpoint = NULL;
    bool ours = bq_checkpoint_open(path, &checkpoint) == BQ_OK &&
                strstr(bq_checkpoint_config(checkpoint), "\"workloads\":");
    bq_checkpoint_close(checkpoint);
    return !ours;
}

/* A zero in front is refused, since "1,024" would otherwise be two counts. */
static bq_status read_count(const char *text, int64_t least, int64_t *count)
{
    if (text[0] == '0' && text[1])
        return bq_fail(BQ_ERR_INPUT,
                       "--tokens has \"%s\"; expected no zero in front of a count, "
                       "and no comma within one",
                       text);
    return bq_cli_integer("a count of --tokens", text, least, BQ_MAX_EXTENT, count);
}

/* "16" or "1-256", which it cuts at the dash. */
static bq_status add_tokens(char *text, json_t *tokens)
{
    char *dash = strchr(text + 1, '-');
    if (dash)
        *dash = 0;
    int64_t least = 0, most = 0;
    BQ_TRY(read_count(text, 1, &least));
    if (dash)
        BQ_TRY(read_count(dash + 1, least, &most));
    json_array_append_new(
        tokens, dash ? json_pack("{s:I, s:I}", "min", (json_int_t)least, "max", (json_int_t)most)
                     : json_integer(least));
    return BQ_OK;
}

static bq_status read_tokens(const char *list, json_t *tokens)
{
    char *copy = bq_text("%s", list), *rest = NULL;
    bq_status status = BQ_OK;
    for (char *item = strtok_r(copy, ", ", &rest); item && status == BQ_OK;
         item = strtok_r(NULL, ", ", &rest))
        status = add_tokens(item, tokens);
    free(copy);
    if (status == BQ_OK && json_array_size(tokens) == 0)
        return bq_fail(BQ_ERR_INPUT, "--tokens is \"%s\"; expected counts, as 1,16,256", list);
    return status;
}

/* One format is written alone, since a database knows finished work by the config's text. */
static json_t *names_of(bq_formats formats)
{
    if (formats.count == 1)
        return json_string(bq_format_name((int)formats.items[0]));
    json_t *names = formats.count ? json_array() : NULL;
    for (size_t i = 0; i < formats.count; i++)
        json_array_append_new(names, json_string(bq_format_name((int)formats.items[i])));
    return names;
}

static bq_status read_forms(const char *text, bq_formats formats, const char **forms)
{
    static const char *const names[] = { "compare", "false", "true", "auto" };
    int index = 0;
    BQ_TRY(bq_cli_choice("--quantize-activations", text, names, BQ_COUNT(names), &index));
    *forms = text || formats.several ? names[index] : NULL;
    return BQ_OK;
}

static char *write_config(const char *path, const bq_model_options *options, bq_formats formats,
                          const char *forms, bool invariant, json_t *tokens)
{
    bool compares = forms && strcmp(forms, "compare") == 0;
    json_t *fqns = options->fqns.count ? json_array() : NULL;
    for (size_t i = 0; i < options->fqns.count; i++)
        json_array_append_new(fqns, json_string_nocheck(options->fqns.items[i]));
    json_t *config =
        json_pack("{s:s*, s:[{s:s, s:s*, s:o*, s:s*, s:I, s:I, s:b, s:o*, s:o*, s:O*}]}", "budget",
                  compares ? COMPARISON_BUDGET : NULL, "workloads", "model", path, "engine",
                  options->engine->name, "format", names_of(formats), "quantize_activations", forms,
                  "tensor_parallel", (json_int_t)options->tensor_parallel, "expert_parallel",
                  (json_int_t)options->expert_parallel, "unfused", options->unfused, "fqns", fqns,
                  "batch_invariant", invariant ? json_true() : NULL, "tokens", tokens);
    char *text = config ? json_dumps(config, 0) : NULL;
    json_decref(config);
    return text;
}

bq_status bq_config_for_model(const bq_config_source *source, const char *path, char **text)
{
    static const bq_model_arguments none;
    const bq_model_arguments *given = source->model ? source->model : &none;
    *text = NULL;
    if (source->submitted || !is_model(path)) {
        if (given->engine || given->tensor_parallel || given->expert_parallel || given->fqns ||
            given->quantize || given->unfused || given->tokens || given->forms ||
            given->batch_invariant)
            return bq_fail(BQ_ERR_INPUT,
                           "--engine, --tp, --ep, --fqns, --quantize, --quantize-activations, "
                           "--unfused, --batch-invariant and --tokens are "
                           "for a model, and %s is not a model's folder; a config has keys for "
                           "them",
                           source->path);
        return BQ_OK;
    }
    bq_model_options options;
    bq_formats formats;
    const char *forms = NULL;
    bq_status status = bq_model_arguments_read(given, &formats, &options);
    if (status == BQ_OK)
        status = read_forms(given->forms, formats, &forms);
    json_t *tokens = given->tokens ? json_array() : NULL;
    if (status == BQ_OK && tokens)
        status = read_tokens(given->tokens, tokens);
    if (status == BQ_OK &&
        !(*text = write_config(path, &options, formats, forms, given->batch_invariant, tokens)))
        status = bq_fail(BQ_ERR_INPUT, "expected the model's path and --fqns to be UTF-8");
    json_decref(tokens);
    free(formats.items);
    free((void *)options.fqns.items);
    return status;
}
