/*
 * A model's matrices, from config.json alone. Keys decide, and implied.c supplies those that a
 * model's type stands for. Modules get the names that Transformers gives them, or those that the
 * config's own skip lists use, since the names are what the quantization settings match.
 */
#include "tuner/model/private.h"

#define EMBEDDED "word_embed_proj_dim embedding_size input_embedding_size"

enum { MOST_LAYERS = 4096 };

typedef struct naming {
    const char *layers, *embedding, *head;
} naming;

enum { MULTIMODAL, WRAPPED, USUAL, HYBRID, GPT, DECODER };
static const naming namings[] = {
    [MULTIMODAL] = { "model.language_model.layers", "model.language_model.embed_tokens",
                     "lm_head" },
    [WRAPPED] = { "language_model.model.layers", "language_model.model.embed_tokens",
                  "language_model.lm_head" },
    [USUAL] = { "model.layers", "model.embed_tokens", "lm_head" },
    [HYBRID] = { "backbone.layers", "backbone.embeddings", "lm_head" },
    [GPT] = { "transformer.h", "transformer.wte", "lm_head" },
    [DECODER] = { "model.decoder.layers", "model.decoder.embed_tokens", "lm_head" },
};

/* Whether each layer is one module, as against attention and then a feed-forward one. */
static bool has_mixers(bq_model *model)
{
    return bq_key(model, "hybrid_override_pattern state_size") ||
           (bq_key(model, "layers_block_type") && bq_key(model, "mlp_hidden_act"));
}

static const naming *choose_naming(bq_model *model)
{
    for (size_t i = 0; i < BQ_COUNT(namings); i++)
        if (bq_config_mentions(model, namings[i].layers))
            return &namings[i];
    if (has_mixers(model))
        return &namings[HYBRID];
    if (bq_key(model, "decoder_layers"))
        return &namings[DECODER];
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

static void add(const bq_block *block, const char *name, const char *asked_as, bq_matrix matrix)
{
    bq_model *model = block->model;
    char spelled[BQ_MODULE_NAME_BYTES];
    if (model->status == BQ_OK &&
        (matrix.n < 1 || matrix.k < 1 || matrix.n > BQ_MAX_EXTENT || matrix.k > BQ_MAX_EXTENT))
        model->status = bq_fail(BQ_ERR_INPUT, "its sizes make %s %" PRId64 " by %" PRId64, name,
                                matrix.n, matrix.k);
    matrix.scheme = scheme_for(model, bq_spell(block->spelling, asked_as, spelled), matrix.k);
    bq_add_matrix(model, name, matrix);
}

static void name_of(const bq_block *block, const char *module, const char *inner, const char *leaf,
                    char name[BQ_MODULE_NAME_BYTES])
{
    snprintf(name, BQ_MODULE_NAME_BYTES, "%s.%" PRId64 "%s%s%s.%s%s", block->prefix, block->layer,
             *module ? "." : "", module, block->repeat, inner, leaf);
}

void bq_add_linear(const bq_block *block, const char *module, const char *leaf, int64_t n,
                   int64_t k)
{
    char name[BQ_MODULE_NAME_BYTES];
    name_of(block, module, "", leaf, name);
    int64_t groups = bq_role_of(name)->split == BQ_SPLIT_MATRICES
                         ? bq_key_size(block->model, "o_groups", block->layer, 1)
                         : 1;
    add(block, name, name, (bq_matrix){ .matrices = groups, .n = n, .k = k });
}

void bq_add_experts(const bq_block *block, const char *module, const char *leaf, int64_t experts,
                    int64_t n, int64_t k)
{
    bool stacked = strcmp(bq_checkpoint_dialect(block->model->checkpoint), "mlx") == 0;
    char name[BQ_MODULE_NAME_BYTES], first[BQ_MODULE_NAME_BYTES];
    name_of(block, module, "", leaf, name);
    name_of(block, module, stacked ? "" : "0.", leaf, first);
    add(block, name, first, (bq_matrix){ .matrices = experts, .n = n, .k = k, .routed = true });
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
    { 0, "conv", bq_derive_convolution },
    { 0, "recurrent", bq_derive_recurrence },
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
    int64_t cycle = (int64_t)json_array_size(bq_key(model, "block_types"));
    if (!*word && cycle)
        return bq_key_word(model, "block_types", block->layer % cycle);
    if (bq_key(model, "state_size"))
        return "mamba";
    if (bq_key(model, "full_attn_idxs") && !*word)
        return bq_key_lists(model, "full_attn_idxs", block->layer) ? "attention" : "conv";
    if (!*word && bq_key(model, "attn_layer_indices"))
        return bq_key_lists(model, "attn_layer_indices", block->layer) ? "attention" : "mamba";
    int64_t period = bq_key_size(model, "attn_layer_period", 0, 1);
    if (!*word && block->layer % period != bq_key_size(model, "attn_layer_offset", 0, 0))
        return "linear_attention";
    int64_t interval = bq_key_size(model, "full_attention_interval", 0, 1);
    return *word ? word : (block->layer + 1) % interval ? "linear_attention" : "attention";
}

static void derive_mixer(const bq_block *block, json_t *unknown)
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
    if (bq_key_flag(block->model, "mamba_beside_attention", false))
        bq_derive_mamba(block);
}

/* LongCat's layer is two dense layers, with experts that run beside them. */
static void derive_double_layer(const bq_block *block)
{
    bq_block half = *block;
    for (int i = 0; i < 2; i++) {
        half.repeat = i ? ".1" : ".0";
        bq_derive_attention(&half);
        bq_derive_dense(&half);
    }
    bq_derive_sparse(block);
}

/* What feeds the residual stream besides: Gemma's input for each layer, and hyper-connections. */
static void derive_side_paths(const bq_block *block)
{
    static const char *const connections[] = { "attn_hyper_connection", "mlp_hyper_connection" };
    int64_t input = bq_size(block, "hidden_size_per_layer_input", 0);
    if (input) {
        bq_add_linear(block, "", "per_layer_input_gate", input, block->hidden);
        bq_add_linear(block, "", "per_layer_projection", block->hidden, input);
    }
    int64_t rank = bq_size(block, "hc_lowrank", 0);
    for (size_t i = 0; rank && i < BQ_COUNT(connections); i++) {
        int64_t streams = bq_needed(block, "hc_count"), width = streams * block->hidden;
        bq_add_linear(block, connections[i], "input_mix_weight_down", rank, width);
        bq_add_linear(block, connections[i], "input_mix_weight_up", width, rank);
        bq_add_linear(block, connections[i], "block_inject_weight", streams, width);
    }
}

static void derive_layer(const bq_block *block, json_t *unknown)
{
    if (bq_key(block->model, "expert_ffn_hidden_size")) {
        derive_double_layer(block);
        return;
    }
    if (!bq_size(block, "no_attention", 0))
        derive_mixer(block, unknown);
    if (!block->mixer && !bq_size(block, "no_feed_forward", 0) &&
        !bq_key_flag(block->model, "one_module_layers", false))
        bq_derive_feed_forward(block);
    derive_side_paths(block);
}

static void add_beside_layers(const bq_block *block, const char *leaf, int64_t n, int64_t k)
{
    char name[BQ_MODULE_NAME_BYTES];
    bq_sibling_name(block->prefix, leaf, name);
    if (n && k)
        add(block, name, name, (bq_matrix){ .matrices = 1, .n = n, .k = k });
}

/* The ends of those side paths, and of an embedding that is not as wide as the layers. */
static void derive_ends(const bq_block *block)
{
    bq_model *model = block->model;
    int64_t hidden = block->hidden, rank = bq_key_size(model, "hc_lowrank", 0, 0);
    int64_t streams = rank ? bq_key_needed(model, "hc_count", 0) : 0;
    add_beside_layers(block, "per_layer_model_projection",
                      block->layers * bq_key_size(model, "hidden_size_per_layer_input", 0, 0),
                      hidden);
    add_beside_layers(block, "hyper_connection_mixer.input_mix_weight_down", rank,
                      streams * hidden);
    add_beside_layers(block, "hyper_connection_mixer.input_mix_weight_up", streams * hidden, rank);
    int64_t embedded = bq_key_size(model, EMBEDDED, 0, hidden);
    if (embedded != hidden)
        add_beside_layers(block, "project_in", hidden, embedded);
    if (embedded != hidden && bq_key(model, "word_embed_proj_dim"))
        add_beside_layers(block, "project_out", embedded, hidden);
}

static void add_vocabulary(const bq_block *block, const naming *names)
{
    bq_model *model = block->model;
    bq_matrix table = { .matrices = 1, .k = bq_key_size(model, EMBEDDED, 0, block->hidden) };
    table.n = bq_key_size(model, "vocab_size padded_vocab_size", 0, 0);
    if (table.n == 0)
        return;
    model->tied = json_is_true(json_object_get(model->config, "tie_word_embeddings")) ||
                  bq_key_flag(model, "tie_word_embeddings", false);
    add(block, names->embedding, names->embedding, table);
    add(block, names->head, model->tied ? names->embedding : names->head, table);
}

static bq_block first_block(bq_model *model, const naming *names, bq_spelling *spelling)
{
    bq_block block = { .model = model, .spelling = spelling, .repeat = "", .sparse_name = "mlp" };
    bq_spell_root(spelling, names->layers, block.prefix);
    block.hidden = bq_key_needed(model, BQ_KEY_HIDDEN, 0);
    int64_t listed = (int64_t)json_array_size(bq_key(model, "layer_types layers_block_type"));
    block.layers = listed ? bq_key_size(model, BQ_KEY_LAYERS, 0, listed)
                          : bq_key_needed(model, BQ_KEY_LAYERS, 0);
    if (bq_key(model, "expert_ffn_hidden_size")) /* whose num_hidden_layers counts each twice */
        block.layers = bq_key_size(model, "num_layers", 0, block.layers);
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

static void warn_of_what_is_missed(const bq_block *block, json_t *unknown)
{
    bq_model *model = block->model;
    const char *type = bq_key_word(model, "model_type", 0);
    const char *undescribed = bq_key_word(model, "undescribed", 0);
    bq_model_warn_of(model, "with no tensors, shapes are derived from the usual keys of its config",
                     (const char *[]){ *type ? type : "no model_type" }, 1);
    bq_warn_of_keys(model, "leaving out layers of unknown types", json_incref(unknown));
    bq_model_warn_of(model, "leaving out what no key describes", &undescribed,
                     *undescribed != '\0');
    bq_model_warn_of(model, "leaving out a second stack of layers",
                     (const char *[]){ "is_encoder_decoder" },
                     bq_key_flag(model, "is_encoder_decoder", false));
    bq_warn_of_unused_keys(model, block->layers);
    bq_warn_of_misspelling(model, block->spelling);
}

void bq_matrices_from_config(bq_model *model)
{
    bq_spell_out_config(model);
    bq_spelling spelling = bq_spelling_of(model);
    const naming *names = choose_naming(model);
    bq_block block = first_block(model, names, &spelling);
    json_t *unknown = json_object();
    for (; block.layer < block.layers && model->status == BQ_OK; block.layer++)
        derive_layer(&block, unknown);
    derive_ends(&block);
    add_vocabulary(&block, names);
    if (model->status == BQ_OK)
        warn_of_what_is_missed(&block, unknown);
    json_decref(unknown);
    bq_spelling_free(&spelling);
}
