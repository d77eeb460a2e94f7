/* A model's matrices, from its tensors' headers. The config only says how some of them are used. */
#include "tuner/model/private.h"

static bq_matrix matrix_of(bq_model *model, const bq_module *module)
{
    bool batch = bq_role_of(module->name)->split == BQ_SPLIT_MATRICES;
    bq_matrix matrix = { .scheme = *module->scheme,
                         .matrices = module->matrices,
                         .n = module->transposed ? module->k : module->n,
                         .k = module->transposed ? module->n : module->k,
                         .routed = module->stacked && !batch };
    int64_t groups = batch && !module->stacked ? bq_key_size(model, "o_groups", 0, 1) : 1;
    if (matrix.n % groups == 0) {
        matrix.matrices *= groups;
        matrix.n /= groups;
    }
    return matrix;
}

/* `stacks` gives the position of each layer's projection, by its name, scheme and shape. */
static void add_expert(bq_model *model, json_t *stacks, const char *name, bq_matrix matrix)
{
    char key[2 * BQ_MODULE_NAME_BYTES];
    snprintf(key, sizeof key, "%s %s %" PRId64 " %" PRId64, name, bq_scheme_name(&matrix.scheme),
             matrix.n, matrix.k);
    const json_t *position = json_object_get(stacks, key);
    if (position) {
        model->matrices[json_integer_value(position)].matrices++;
        return;
    }
    json_object_set_new(stacks, key, json_integer((json_int_t)model->matrix_count));
    matrix.routed = true;
    bq_add_matrix(model, name, matrix);
}

/* A file holds a tied head only once, as the embedding. */
static void add_tied_head(bq_model *model)
{
    const bq_matrix *embedding = NULL;
    for (const bq_matrix *each = model->matrices; each < model->matrices + model->matrix_count;
         each++) {
        const bq_role *role = bq_role_of(each->name);
        if (role->kind == BQ_MODULE_HEAD)
            return;
        embedding = role->split == BQ_SPLIT_VOCABULARY ? each : embedding;
    }
    model->tied = embedding && bq_key_flag(model, "tie_word_embeddings", true);
    if (model->tied)
        bq_add_matrix(model, "lm_head", *embedding);
}

static void warn_of_unknown_stacks(bq_model *model)
{
    json_t *unknown = json_object();
    const bq_array *array;
    for (size_t i = 0; (array = bq_checkpoint_array(model->checkpoint, i)); i++) {
        char pattern[BQ_MODULE_NAME_BYTES];
        if (bq_is_unknown_stack(array))
            json_object_set_new(unknown, bq_name_pattern(array->name, pattern), json_true());
    }
    bq_warn_of_keys(model, "leaving out stacks of matrices whose use is unknown", unknown);
}

void bq_matrices_from_headers(bq_model *model)
{
    json_t *stacks = json_object(), *drafts = json_object();
    const bq_module *module;
    bq_spell_out_config(model);
    for (size_t i = 0; (module = bq_checkpoint_module(model->checkpoint, i)); i++) {
        const char *expert = bq_number_after(module->name, "experts.");
        char name[BQ_MODULE_NAME_BYTES];
        if (bq_is_numbered_draft(&model->parts, module->name)) {
            const char *end = strchr(bq_number_after(module->name, "layers."), '.');
            snprintf(name, sizeof name, "%.*s", (int)(end - module->name), module->name);
            json_object_set_new(drafts, name, json_true());
        } else if (expert) {
            snprintf(name, sizeof name, "%.*s%s", (int)(expert - module->name), module->name,
                     strchr(expert, '.') + 1);
            add_expert(model, stacks, name, matrix_of(model, module));
        } else {
            bq_add_matrix(model, module->name, matrix_of(model, module));
        }
    }
    json_decref(stacks);
    bq_warn_of_keys(model, "leaving out the layers that predict further tokens", drafts);
    warn_of_unknown_stacks(model);
    if (model->matrix_count)
        add_tied_head(model);
}
