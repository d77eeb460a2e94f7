/*
 * The order of a model's calls, from its modules' names.
 *
 * A sequence is one layer's dense matmuls. Where layers differ it has each kind of block once, and
 * for each module the problem that most layers have. Experts are left out: they stand between
 * other kernels, a router's and a sum's, so their time alone is their time in the model.
 *
 * Norms, attention and reductions are other libraries' kernels. So a call directly follows ours in
 * only three cases: it finishes a folded norm, the call before applied its function, or the two
 * read the same input.
 */
#include <stdlib.h>
#include <string.h>

#include "reader.h"

/* A block's modules run in this order. NULL stands for any other, and the rest end a block. */
static const char *const order[] = {
    "q_proj", "k_proj",     "v_proj", "q_a_proj",      "kv_a_proj_with_mqa", "gate_proj", "w1",
    NULL,     "o_proj",     "wo",     "out_proj",      "down_proj",          "w2",        "fc2",
    "c_proj", "linear_fc2", "dense",  "dense_4h_to_h",
};

static size_t block_bytes(const char *module)
{
    const char *dot = strrchr(module, '.');
    return dot ? (size_t)(dot + 1 - module) : 0;
}

static size_t rank_of(const char *name)
{
    size_t other = 0;
    for (size_t i = 0; i < BQ_COUNT(order); i++) {
        if (!order[i])
            other = i;
        else if (strcmp(order[i], name) == 0)
            return i;
    }
    return other;
}

static size_t rank_in_block(const bq_config_layer *layer)
{
    return rank_of(layer->module + block_bytes(layer->module));
}

static int compare_blocks(const bq_config_layer *a, const bq_config_layer *b)
{
    size_t ours = block_bytes(a->module), theirs = block_bytes(b->module);
    int common = strncmp(a->module, b->module, ours < theirs ? ours : theirs);
    return common ? common : (ours > theirs) - (ours < theirs);
}

/* A module's commonest problem comes first. */
static int by_turn(const void *left, const void *right)
{
    const bq_config_layer *a = *(const bq_config_layer *const *)left;
    const bq_config_layer *b = *(const bq_config_layer *const *)right;
    const int keys[] = { compare_blocks(a, b), (int)rank_in_block(a) - (int)rank_in_block(b),
                         strcmp(a->module, b->module),
                         (a->count < b->count) - (a->count > b->count) };
    for (size_t i = 0; i < BQ_COUNT(keys); i++)
        if (keys[i])
            return keys[i];
    return (a > b) - (a < b);
}

static bool follows_directly(const bq_config_layer *before, const bq_config_layer *layer)
{
    if (layer->problem.finishes_norm)
        return true;
    if (!before || compare_blocks(before, layer) != 0)
        return false;
    if (rank_in_block(layer) > rank_of(""))
        return before->problem.function != BQ_FUNCTION_NONE;
    return before->problem.k == layer->problem.k;
}

/* A sequence repeats, so one that is full can end anywhere, at the cost of one pair of neighbours.
 */
static void add_call(bq_config *config, const bq_config_model *model, size_t first,
                     const bq_config_layer *before, const bq_config_layer *layer)
{
    if (config->sequence_count == first ||
        config->sequences[config->sequence_count - 1].call_count == BQ_MAX_CALLS) {
        bq_config_sequence next = { .name = bq_text("%s %s", model->name, model->variant) };
        if (model->tensor_parallel > 1)
            bq_text_add(&next.name, " tensor_parallel=%lld", (long long)model->tensor_parallel);
        BQ_APPEND(config->sequences, config->sequence_count, next);
        before = NULL;
    }
    bq_config_sequence *sequence = &config->sequences[config->sequence_count - 1];
    sequence->calls[sequence->call_count++] =
        (bq_config_call){ layer->problem, !follows_directly(before, layer) };
}

static void add_model(bq_config *config, const bq_config_model *model)
{
    const bq_config_layer **layers = NULL;
    size_t count = 0, first = config->sequence_count;
    for (const bq_config_layer *each = model->layers; each < model->layers + model->layer_count;
         each++)
        if (each->problem.op == BQ_OP_DENSE && each->count && strchr(each->module, '*'))
            BQ_APPEND(layers, count, each);
    if (count)
        qsort((void *)layers, count, sizeof(const bq_config_layer *), by_turn);
    const bq_config_layer *before = NULL;
    for (size_t i = 0; i < count; i++) {
        if (before && strcmp(before->module, layers[i]->module) == 0)
            continue;
        add_call(config, model, first, before, layers[i]);
        before = layers[i];
    }
    free((void *)layers);
}

/* A comparison's totals are of calls timed alone, so its budget goes to those. */
void bq_add_model_sequences(bq_config *config)
{
    for (size_t i = 0; i < config->model_count; i++)
        if (!config->models[i].compared)
            add_model(config, &config->models[i]);
}
