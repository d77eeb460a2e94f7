/* Opening a model: its config, and then the list of its matrices. */
#include <errno.h>

#include "tuner/base/text.h"
#include "tuner/model/private.h"

void bq_add_matrix(bq_model *model, const char *name, bq_matrix matrix)
{
    bq_need_memory((matrix.name = strdup(name)));
    BQ_APPEND(model->matrices, model->matrix_count, matrix);
}

bool bq_same_scheme(const bq_scheme *a, const bq_scheme *b)
{
    return a->storage == b->storage && a->format == b->format && a->dtype == b->dtype &&
           a->activations == b->activations && a->activation_format == b->activation_format &&
           a->reordered == b->reordered;
}

void bq_model_warn_of(bq_model *model, const char *what, const char *const *names, size_t count)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *line = bq_text_open(&text, &bytes);
    fprintf(line, "%s: %s", model->name, what);
    for (size_t i = 0; i < count && i < BQ_MOST_NAMES_LISTED; i++)
        fprintf(line, "%s %s", i ? "," : ":", names[i]);
    if (count > BQ_MOST_NAMES_LISTED)
        fprintf(line, " and %zu more", count - BQ_MOST_NAMES_LISTED);
    fclose(line);
    if (count && !json_object_get(model->warnings, text))
        bq_cli_warn("%s", text);
    json_object_set_new_nocheck(model->warnings, text, json_true());
    free(text);
}

void bq_warn_of_keys(bq_model *model, const char *what, json_t *set)
{
    const char *names[BQ_MOST_NAMES_LISTED] = { 0 };
    void *next = json_object_iter(set);
    for (size_t i = 0; next && i < BQ_MOST_NAMES_LISTED; next = json_object_iter_next(set, next))
        names[i++] = json_object_iter_key(next);
    bq_model_warn_of(model, what, names, json_object_size(set));
    json_decref(set);
}

/* In Hugging Face's cache it is models--ORG--NAME/snapshots/COMMIT, which this cuts after NAME. */
static const char *name_in(char *folder)
{
    char *last = strrchr(folder, '/');
    size_t tail = strlen("/snapshots");
    if ((size_t)(last - folder) <= tail || strncmp(last - tail, "/snapshots", tail) != 0)
        return last + 1;
    *(last - tail) = '\0';
    const char *name = strrchr(folder, '/') + 1;
    for (const char *dashes; (dashes = strstr(name, "--"));)
        name = dashes + 2;
    return name[-1] == '-' ? name : last + 1;
}

/* Tables and databases hold the name, so it has to be UTF-8. */
static char *name_after_folder(const bq_checkpoint *checkpoint)
{
    char *folder = realpath(bq_checkpoint_folder(checkpoint), NULL);
    bq_need_memory(folder || errno != ENOMEM);
    json_t *text = folder ? json_string(name_in(folder)) : NULL;
    char *name = strdup(json_string_length(text) ? json_string_value(text) : "model");
    bq_need_memory(name);
    json_decref(text);
    free(folder);
    return name;
}

/* Layers are numbered, so 2 goes before 10. Siblings end up side by side. */
static int by_name(const void *left, const void *right)
{
    const char *a = ((const bq_matrix *)left)->name, *b = ((const bq_matrix *)right)->name;
    char parents[2][BQ_MODULE_NAME_BYTES];
    snprintf(parents[0], BQ_MODULE_NAME_BYTES, "%.*s", (int)(bq_last_component(a) - a), a);
    snprintf(parents[1], BQ_MODULE_NAME_BYTES, "%.*s", (int)(bq_last_component(b) - b), b);
    int order = strverscmp(parents[0], parents[1]);
    return order ? order : strcmp(a, b);
}

static bq_status list_matrices(bq_model *model)
{
    if (bq_checkpoint_array(model->checkpoint, 0))
        bq_matrices_from_headers(model);
    else
        bq_matrices_from_config(model);
    if (model->matrix_count)
        qsort(model->matrices, model->matrix_count, sizeof *model->matrices, by_name);
    return bq_wrap(model->status, "%s/config.json", bq_checkpoint_folder(model->checkpoint));
}

bq_status bq_model_open(const char *path, bq_model **model)
{
    bq_model *opened = *model = BQ_NEW(bq_model, 1);
    bq_status status = bq_checkpoint_open(path, &opened->checkpoint);
    if (status == BQ_OK) {
        opened->name = name_after_folder(opened->checkpoint);
        opened->config = json_loads(bq_checkpoint_config(opened->checkpoint), 0, NULL);
        opened->text = bq_language_config(opened->config);
        opened->parts = bq_parts_of(opened->checkpoint);
        opened->used_keys = json_object();
        opened->warnings = json_object();
        bq_need_memory(opened->config && opened->used_keys && opened->warnings);
        status = list_matrices(opened);
    }
    if (status != BQ_OK) {
        bq_model_close(opened);
        *model = NULL;
    }
    return status;
}

void bq_model_close(bq_model *model)
{
    if (!model)
        return;
    for (size_t i = 0; i < model->matrix_count; i++)
        free(model->matrices[i].name);
    free(model->matrices);
    bq_parts_free(&model->parts);
    json_decref(model->warnings);
    json_decref(model->used_keys);
    json_decref(model->config);
    bq_checkpoint_close(model->checkpoint);
    free(model->name);
    free(model);
}

const char *bq_model_name(const bq_model *model)
{
    return model->name;
}

bq_dtype bq_model_activation(const bq_model *model, const bq_engine_row *engine)
{
    const json_t *parts[] = { model->config, model->text };
    const char *name = NULL;
    for (size_t i = 0; !name && i < 2 * BQ_COUNT(parts); i++)
        name = json_string_value(json_object_get(parts[i / 2], i % 2 ? "torch_dtype" : "dtype"));
    return engine->follows_dtype && name && strcmp(name, "float16") == 0 ? BQ_DTYPE_F16
                                                                         : BQ_DTYPE_BF16;
}

const char *bq_model_format(const bq_model *model)
{
    const bq_scheme *first = NULL;
    for (size_t i = 0; i < model->matrix_count; i++) {
        const bq_scheme *scheme = &model->matrices[i].scheme;
        if (scheme->storage == BQ_STORAGE_PLAIN)
            continue;
        if (first && scheme->format != first->format)
            return "mixed";
        first = scheme;
    }
    return first ? bq_scheme_name(first) : NULL;
}

bool bq_model_is_quantized(const bq_model *model)
{
    return bq_model_format(model) != NULL;
}
