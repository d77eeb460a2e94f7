/*
 * A model's matrices, from config.json alone. Keys decide, never the model's name. Modules get the
 * names that Transformers gives them, or those that the config's own skip lists use, since the
 * names are what the quantization settings match.
 */
#include "tuner/model/private.h"

enum { MOST_LAYERS = 4096 };

typedef struct naming {
    const char *layers, *embedding, *head;
} naming;

enum { MULTIMODAL, WRAPPED, USUAL, HYBRID, GPT };
static const naming namings[] = {
    [MULTIMODAL] = { "model.language_model.layers", "model.language_model.embed_tokens",
                     "lm_head" },
    [WRAPPED] = { "language_model.model.layers", "language_model.model.embed_tokens",
                  "language_model.lm_head" },
    [USUAL] = { "model.layers", "model.embed_tokens", "lm_head" },
    [HYBRID] = { "backbone.layers", "backbone.embeddings", "lm_head" },
    [GPT] = { "transformer.h", "transformer.wte", "lm_head" },
};

/* Whether each layer is one module, as against attention and then a feed-forward one. */
static bool has_mixers(bq_model *model)
{
    return bq_key(model, "hybrid_override_pattern") ||
           (bq_key(model, "layers_block_type") && bq_key(model, "mlp_hidden_act"));
}

static const naming *choose_naming(bq_model *model)
{
    for (size_t i = 0; i < BQ_COUNT(namings); i++)
        if (bq_config_mentions(model, namings[i].layers))
            return &namings[i];
    if (has_mixers(model))
        return &namings[HYBRID];
    if (model->text == model->config)
        return &namings[bq_key(model, "n_embd") ? GPT : USUAL];
    return &namings[bq_config_mentions(model, "language_model.lm_head") ||
                            strcmp(bq_checkpoint_dialect(model->checkpoint), "mlx") == 0
                        ? WRAPPED
                        : MULTIMODAL];
}

/* Quantizers pass over a matrix whose rows are not whole groups. */
static bq_scheme scheme_for(const bq_model *model, const char *name, int64_t k)
{
    bq_scheme scheme = *bq_checkpoint_scheme(model->checkpoint, name, bq_role_of(name)->kind);
    int64_t group =
        scheme.storage == BQ_STORAGE_FORMAT ? bq_format_describe(scheme.format)->k_multiple : 1;
    return k % group ? (bq_scheme){ .storage = BQ_STORAGE_PLAIN } : scheme;
}

static void add(bq_model *model, const char *name, const char *asked_as, bq_matrix matrix)
{
    if (model->status == BQ_OK &&
        (matrix.n < 1 || matrix.k < 1 || matrix.n > BQ_MAX_EXTENT || matrix.k > BQ_MAX_EXTENT))
        model->status = bq_fail(BQ_ERR_INPUT, "its sizes make %s %" PRId64 " by %" PRId64, name,
                                matrix.n, matrix.k);
    matrix.scheme = scheme_for(model, asked_as, matrix.k);
    bq_add_matrix(model, name, matrix);
}

static void name_of(const bq_block *block, const char *module, const char *inner, const char *leaf,
                    char name[BQ_MODULE_NAME_BYTES])
{
    snprintf(name, BQ_MODULE_NAME_BYTES, "%s.%" PRId64 ".%s.%s%s", block->prefix, block->layer,
             module, inner, leaf);
}

void bq_add_linear(const bq_block *block, const char *module, const char *leaf, int64_t n,
                   int64_t k)
{
    char name[BQ_MODULE_NAME_BYTES];
    name_of(block, module, "", leaf, name);
    int64_t groups = bq_role_of(name)->split == BQ_SPLIT_MATRICES
                         ? bq_key_size(block->model, "o_groups", block->layer, 1)
                         : 1;
    add(block->model, name, name, (bq_matrix){ .matrices = groups, .n = n, .k = k });
}

void bq_add_experts(const bq_block *block, const char *module, const char *leaf, int64_t experts,
                    int64_t n, int64_t k)
{
    bool stacked = strcmp(bq_checkpoint_dialect(block->model->checkpoint), "mlx") == 0;
    char name[BQ_MODULE_NAME_BYTES], first[BQ_MODULE_NAME_BYTES];
    name_of(block, module, "", leaf, name);
    name_of(block, module, stacked ? "" : "0.", leaf, first);
    add(block->model, name, first,
        (bq_matrix){ .matrices = experts, .n = n, .k = k, .routed = true });
}

/* By the letter of hybrid_override_pattern, or a word in layer_types. */
static const struct layer_type {
    char letter;
    const char *word;
    void (*derive)(const bq_block *block);
} layer_types[] = {
    { 0, "linear_attention", bq_derive_linear_attention },
    { '*', "attention", bq_derive_attention },
    { 'M', "mamba", bq_derive_mamba },
    { 'E', "moe", bq_derive_sparse },
    { '-', "mlp", bq_derive_dense },
};

static const char *type_of(const bq_block *block, char letter[2])
{
    bq_model *model = block->model;
    const char *pattern = bq_key_word(model, "hybrid_override_pattern", 0);
    if (*pattern) {
        letter[0] = block->layer < (int64_t)strlen(pattern) ? pattern[block->layer] : '?';
        return letter;
    }
    const char *word = bq_key_word(model, "layer_types layers_block_type", block->layer);
    if (!*word && bq_key(model, "attn_layer_indices"))
        return bq_key_lists(model, "attn_layer_indices", block->layer) ? "attention" : "mamba";
    int64_t period = bq_key_size(model, "attn_layer_period", 0, 1);
    if (!*word && block->layer % period != bq_key_size(model, "attn_layer_offset", 0, 0))
        return "linear_attention";
    int64_t interval = bq_key_size(model, "full_attention_interval", 0, 1);
    return *word ? word : (block->layer + 1) % interval ? "linear_attention" : "attention";
}

static void derive_layer(const bq_block *block, json_t *unknown)
{
    char letter[2] = "";
    const char *word = type_of(block, letter);
    const struct layer_type *type = layer_types, *end = layer_types + BQ_COUNT(layer_types);
    while (type < end && !(*letter ? type->letter == *letter : strstr(word, type->word) != NULL))
        type++;
    if (type < end)
        type->derive(block);
    else
        json_object_set_new_nocheck(unknown, word, json_true());
    if (!block->mixer)
        bq_derive_feed_forward(block);
}

static void add_vocabulary(bq_model *model, const naming *names, int64_t hidden)
{
    bq_matrix table = { .matrices = 1, .k = hidden };
    table.n = bq_key_size(model, "vocab_size padded_vocab_size", 0, 0);
    if (table.n == 0)
        return;
    bool tied = json_is_true(json_object_get(model->config, "tie_word_embeddings")) ||
                bq_key_flag(model, "tie_word_embeddings", false);
    add(model, names->embedding, names->embedding, table);
    add(model, names->head, tied ? names->embedding : names->head, table);
}

static bq_block first_block(bq_model *model, const naming *names)
{
    bq_block block = { .model = model, .prefix = names->layers, .sparse_name = "mlp" };
    block.hidden = bq_key_needed(model, "hidden_size n_embd d_model dim", 0);
    int64_t listed = (int64_t)json_array_size(bq_key(model, "layer_types layers_block_type"));
    block.layers = listed ? bq_key_size(model, BQ_KEY_LAYERS, 0, listed)
                          : bq_key_needed(model, BQ_KEY_LAYERS, 0);
    if (block.layers > MOST_LAYERS && model->status == BQ_OK)
        model->status = bq_fail(BQ_ERR_INPUT, "over the limit of %d layers", MOST_LAYERS);
    if (has_mixers(model))
        block.sparse_name = block.mixer = "mixer";
    else if (bq_key(model, "interleave_moe_layer_step"))
        block.sparse_name = "feed_forward";
    else if (bq_config_mentions(model, "block_sparse_moe"))
        block.sparse_name = "block_sparse_moe";
    else if (bq_config_mentions(model, ".ffn.") || bq_key(model, "o_lora_rank"))
        block.sparse_name = "ffn";
    bool switched = strcmp(bq_checkpoint_dialect(model->checkpoint), "mlx") == 0 &&
                    !bq_config_mentions(model, ".experts.");
    block.experts_name = switched ? "switch_mlp" : "experts";
    block.router_name = bq_config_mentions(model, ".router") ? "router" : "gate";
    return block;
}

void bq_matrices_from_config(bq_model *model)
{
    const naming *names = choose_naming(model);
    bq_block block = first_block(model, names);
    json_t *unknown = json_object();
    for (; block.layer < block.layers && model->status == BQ_OK; block.layer++)
        derive_layer(&block, unknown);
    add_vocabulary(model, names, block.hidden);
    if (model->status != BQ_OK) {
        json_decref(unknown);
        return;
    }
    const char *type = bq_key_word(model, "model_type", 0);
    bq_model_warn_of(model, "with no tensors, shapes are derived from the usual keys of its config",
                     (const char *[]){ *type ? type : "no model_type" }, 1);
    bq_warn_of_keys(model, "leaving out layers of unknown types", unknown);
    bq_model_warn_of(model, "leaving out a second stack of layers",
                     (const char *[]){ "is_encoder_decoder" },
                     bq_key_flag(model, "is_encoder_decoder", false));
    bq_warn_of_unused_keys(model);
}
