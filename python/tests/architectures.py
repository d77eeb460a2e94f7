"""Tiny models of any architecture: Transformers' default config, with its sizes made small."""

import torch
import transformers

KEYS_BY_SIZE = {
    256: "vocab_size vocab_size_per_layer_input intermediate_size intermediate_size_mlp d_ff "
    "ffn_dim ffn_hidden_size encoder_ffn_dim decoder_ffn_dim",
    128: "hidden_size d_model embed_dim word_embed_proj_dim out_hidden_size projection_dim "
    "moe_intermediate_size shared_expert_intermediate_size moe_shared_expert_intermediate_size "
    "hidden_size_per_layer_input q_lora_rank kv_lora_rank",
    64: "head_dim global_head_dim v_head_dim qk_head_dim d_kv linear_key_head_dim "
    "linear_value_head_dim mamba_head_dim index_head_dim",
    32: "qk_rope_head_dim qk_nope_head_dim",
    16: "ssm_state_size chunk_size",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts mamba_num_heads",
    2: "num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers depth "
    "num_attention_heads num_heads num_key_value_heads encoder_attention_heads "
    "decoder_attention_heads linear_num_key_heads linear_num_value_heads num_experts_per_tok "
    "top_k_experts moe_topk",
    1: "n_group n_groups topk_group first_k_dense_replace",
}
SIZES = {key: size for size, keys in KEYS_BY_SIZE.items() for key in keys.split()}
SET_ALWAYS = {"enable_moe_block": True, "mrope_section": [8, 12, 12]}
UNSET_BY_DEFAULT = "num_experts", "top_k_experts", "moe_intermediate_size"


def shrink(config):
    config.pop("per_layer_config", None)
    layers = config.get("num_hidden_layers")
    for key, value in config.items():
        if key in SET_ALWAYS:
            config[key] = SET_ALWAYS[key]
        elif isinstance(value, dict):
            shrink(value)
        elif key in SIZES and (value or key in UNSET_BY_DEFAULT):
            config[key] = SIZES[key]
        elif isinstance(value, list) and len(value) == layers:  # one layer of each of two kinds
            config[key] = [value[0], next((each for each in value if each != value[0]), value[0])]
        elif str(key).endswith(("_token_id", "_token_index")) and isinstance(value, int):
            config[key] = min(value, SIZES["vocab_size"] - 1)
    if "qk_rope_head_dim" in config:
        config["head_dim"] = config["qk_rope_head_dim"]
    return config


def save_architecture(folder, name):
    """Every parameter is random, so that one which a reader loses cannot match by default."""
    architecture = getattr(transformers, name)
    config = architecture.config_class.from_dict(shrink(architecture.config_class().to_dict()))
    torch.manual_seed(0)
    model = architecture(config)
    for parameter in model.parameters():
        noise = 0.06 * torch.randn_like(parameter)
        parameter.data = (noise if parameter.ndim > 1 else parameter.data + noise).bfloat16()
    model.save_pretrained(folder)
    return folder
