/* The matrices that mix tokens, from config.json: attention of each kind, and Mamba. */
#include "tuner/model/private.h"

#define MAMBA_HEADS "mamba_num_heads mamba_n_heads"

static int64_t size(const bq_block *block, const char *keys, int64_t usual)
{
    return bq_key_size(block->model, keys, block->layer, usual);
}

static int64_t needed(const bq_block *block, const char *keys)
{
    return bq_key_needed(block->model, keys, block->layer);
}

static void derive_plain(const bq_block *block, int64_t heads)
{
    bq_model *model = block->model;
    const char *module = block->mixer ? block->mixer : "self_attn";
    bool global = strcmp(bq_key_word(model, "layer_types", block->layer), "full_attention") == 0;
    int64_t usual = size(block, "head_dim attention_head_dim kv_channels", block->hidden / heads);
    int64_t wide = size(block, "global_head_dim", usual), width = global ? wide : usual;
    int64_t value_width = size(block, "v_head_dim", width);
    int64_t shared = bq_key_value_heads(model, block->layer);
    /* Models with linear attention gate the output, by rows that q_proj holds. */
    bool gated = bq_key_flag(model, "attn_output_gate", bq_key(model, "linear_num_value_heads"));

    bq_add_linear(block, module, "q_proj", (gated ? 2 : 1) * heads * width, block->hidden);
    bq_add_linear(block, module, "o_proj", block->hidden, heads * value_width);
    if (bq_key_flag(model, "gating", false))
        bq_add_linear(block, module, "g_proj",
                      strstr(bq_key_word(model, "gating_types gating", block->layer), "element")
                          ? heads * width
                          : heads,
                      block->hidden);
    if (block->layer >= block->layers - size(block, "num_kv_shared_layers", 0))
        return;
    bq_add_linear(block, module, "k_proj", shared * width, block->hidden);
    if (!(global && bq_key_flag(model, "attention_k_eq_v", false)))
        bq_add_linear(block, module, "v_proj", shared * value_width, block->hidden);
}

static void derive_latent(const bq_block *block, int64_t heads)
{
    int64_t rank = needed(block, "kv_lora_rank"), query_rank = size(block, "q_lora_rank", 0);
    int64_t unrotated = needed(block, "qk_nope_head_dim"),
            rotary = size(block, "qk_rope_head_dim", 0);
    int64_t value = needed(block, "v_head_dim");
    bq_key(block->model, "head_dim qk_head_dim num_key_value_heads"); /* which those imply */
    if (query_rank)
        bq_add_linear(block, "self_attn", "q_a_proj", query_rank, block->hidden);
    bq_add_linear(block, "self_attn", query_rank ? "q_b_proj" : "q_proj",
                  heads * (unrotated + rotary), query_rank ? query_rank : block->hidden);
    bq_add_linear(block, "self_attn", "kv_a_proj_with_mqa", rank + rotary, block->hidden);
    bq_add_linear(block, "self_attn", "kv_b_proj", heads * (unrotated + value), rank);
    bq_add_linear(block, "self_attn", "o_proj", block->hidden, heads * value);
    int64_t index_width = size(block, "index_head_dim", 0);
    if (index_width && query_rank) {
        bq_add_linear(block, "self_attn.indexer", "wq_b",
                      needed(block, "index_n_heads") * index_width, query_rank);
        bq_add_linear(block, "self_attn.indexer", "wk", index_width, block->hidden);
    }
}

/* One key and value for all heads, and an output of low rank in groups, as in DeepSeek-V4. */
static void derive_grouped_output(const bq_block *block, int64_t heads)
{
    enum { INDEXED_RATIO = 4 };
    int64_t width = needed(block, "head_dim"), query_rank = needed(block, "q_lora_rank");
    int64_t groups = needed(block, "o_groups"), rank = needed(block, "o_lora_rank");
    bq_key(block->model, "qk_rope_head_dim num_key_value_heads"); /* which are within head_dim */
    bq_add_linear(block, "attn", "wq_a", query_rank, block->hidden);
    bq_add_linear(block, "attn", "wq_b", heads * width, query_rank);
    bq_add_linear(block, "attn", "wkv", width, block->hidden);
    bq_add_linear(block, "attn", "wo_a", rank, heads * width / groups);
    bq_add_linear(block, "attn", "wo_b", block->hidden, groups * rank);
    bq_model_warn_of(block->model, "leaving out the compressors that this key describes",
                     (const char *[]){ "compress_ratios" }, size(block, "compress_ratios", 0) > 0);
    if (size(block, "compress_ratios", 0) == INDEXED_RATIO)
        bq_add_linear(block, "attn.indexer", "wq_b",
                      needed(block, "index_n_heads") * needed(block, "index_head_dim"), query_rank);
}

void bq_derive_attention(const bq_block *block)
{
    int64_t heads = needed(block, BQ_KEY_HEADS);
    if (size(block, "o_lora_rank", 0))
        derive_grouped_output(block, heads);
    else if (size(block, "kv_lora_rank", 0))
        derive_latent(block, heads);
    else
        derive_plain(block, heads);
}

/* A gated delta net. Configs that spell out attn_output_gate keep its four inputs apart. */
void bq_derive_linear_attention(const bq_block *block)
{
    int64_t heads = size(block, "linear_num_value_heads", 0);
    if (heads == 0 && bq_key(block->model, MAMBA_HEADS)) {
        bq_derive_mamba(block);
        return;
    }
    if (heads == 0) {
        bq_model_warn_of(block->model, "leaving out layers of unknown types",
                         (const char *[]){ "linear_attention" }, 1);
        return;
    }
    int64_t keys = needed(block, "linear_num_key_heads") * needed(block, "linear_key_head_dim");
    int64_t values = heads * needed(block, "linear_value_head_dim");
    if (bq_key(block->model, "attn_output_gate")) {
        bq_add_linear(block, "linear_attn", "in_proj_qkv", 2 * keys + values, block->hidden);
        bq_add_linear(block, "linear_attn", "in_proj_z", values, block->hidden);
        bq_add_linear(block, "linear_attn", "in_proj_a", heads, block->hidden);
        bq_add_linear(block, "linear_attn", "in_proj_b", heads, block->hidden);
    } else {
        bq_add_linear(block, "linear_attn", "in_proj_qkvz", 2 * (keys + values), block->hidden);
        bq_add_linear(block, "linear_attn", "in_proj_ba", 2 * heads, block->hidden);
    }
    bq_add_linear(block, "linear_attn", "out_proj", block->hidden, values);
}

void bq_derive_mamba(const bq_block *block)
{
    const char *module = block->mixer ? block->mixer : "mamba";
    int64_t heads = needed(block, MAMBA_HEADS);
    int64_t inner = heads * needed(block, "mamba_head_dim mamba_d_head");
    int64_t state = size(block, "n_groups mamba_n_groups mamba_num_groups", 1) *
                    needed(block, "ssm_state_size mamba_d_state mamba_state_dim");
    bq_add_linear(block, module, "in_proj", 2 * inner + 2 * state + heads, block->hidden);
    bq_add_linear(block, module, "out_proj", block->hidden, inner);
}
