"""Models of published shapes with random weights, and their answers in decoded BF16.

A weight is drawn on the device from a seed and its name, so every process gets the same model and
none reads a disk.
"""

import functools
import json
import re
import zlib

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

QWEN3_8B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "eos_token_id": 1,
}
QWEN3_30B_A3B = QWEN3_8B | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_hidden_layers": 48,
    "hidden_size": 2048,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16, "ignore": ["lm_head"]}
MODELS = {
    "8b-fp8": QWEN3_8B | {"quantization_config": FP8},
    "30b-a3b-fp8": QWEN3_30B_A3B | {"quantization_config": FP8},
    "8b-nvfp4": QWEN3_8B | {"quantization_config": NVFP4},
}
# For trying the scripts out.
TINY = {"hidden_size": 128, "intermediate_size": 128, "moe_intermediate_size": 128}
TINY |= {"num_attention_heads": 1, "num_key_value_heads": 1, "vocab_size": 1024, "num_experts": 8}

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]


def write_config(folder, name, layers=None, tiny=False):
    config = dict(MODELS[name])
    config |= {key: value for key, value in TINY.items() if tiny and key in config}
    config["num_hidden_layers"] = layers = layers or config["num_hidden_layers"]
    if "num_experts" in config:
        routers = [f"model.layers.{layer}.mlp.gate" for layer in range(layers)]
        config["quantization_config"] = FP8 | {"modules_to_not_convert": routers}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return config


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def normal(name, *shape):
    generator = torch.Generator(DEVICE).manual_seed(zlib.crc32(name.encode()))
    return torch.randn(shape, generator=generator, device=DEVICE, dtype=torch.bfloat16)


def fp8_block(name, n, k, decoded):
    blocks = normal(name, n // 128, 128, k // 128, 128).float() / k**0.5
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    codes = (blocks / scales).to(torch.float8_e4m3fn)
    if decoded:
        return {"weight": (codes.float() * scales).view(n, k).bfloat16()}
    return {"weight": codes.view(n, k), "weight_scale_inv": scales[:, 0, :, 0]}


def nvfp4(name, n, k, decoded):
    blocks = normal(name, n, k // 16, 16).float() / k**0.5
    outer = torch.tensor(6 / k**0.5 / 2688, dtype=torch.float32, device=DEVICE)  # as parts share it
    scales = (blocks.abs().amax(2, keepdim=True) / (6 * outer)).clamp(max=448)
    scales = scales.to(torch.float8_e4m3fn)
    values = torch.tensor(E2M1, dtype=torch.float32, device=DEVICE)
    steps = scales.float() * outer
    codes = torch.bucketize((blocks / steps).abs(), (values[:7] + values[1:8]) / 2, out_int32=True)
    codes += 8 * (blocks < 0)
    if decoded:
        return {"weight": (values[codes] * steps).view(n, k).bfloat16()}
    pairs = codes.view(n, k // 2, 2).to(torch.uint8)
    return {
        "weight": pairs[..., 0] | pairs[..., 1] << 4,
        "weight_scale": scales[..., 0],
        "weight_scale_2": outer,
        "input_scale": torch.full_like(outer, 16 / 2688),
    }


def end_weights(config):
    words, hidden = config["vocab_size"], config["hidden_size"]
    yield "model.embed_tokens.weight", normal("embedding", words, hidden)
    yield "model.norm.weight", torch.ones(hidden, dtype=torch.bfloat16, device=DEVICE)
    yield "lm_head.weight", normal("head", words, hidden).mul_(2 / hidden**0.5)


def layer_weights(config, seed=0, decoded=False):
    """Each layer's tensors, by their names within it. Experts repeat, to save time."""
    hidden, width = config["hidden_size"], config["head_dim"]
    q, kv = config["num_attention_heads"] * width, config["num_key_value_heads"] * width
    draw = fp8_block if config["quantization_config"]["quant_method"] == "fp8" else nvfp4
    draw_expert = functools.cache(draw)
    shapes = {"q": (q, hidden), "k": (kv, hidden), "v": (kv, hidden), "o": (hidden, q)}
    shapes = {f"self_attn.{name}_proj": shape for name, shape in shapes.items()}
    experts = [f"mlp.experts.{expert}" for expert in range(config.get("num_experts", 0))]
    inner = config["moe_intermediate_size" if experts else "intermediate_size"]
    for mlp in experts or ["mlp"]:
        shapes |= dict.fromkeys([f"{mlp}.gate_proj", f"{mlp}.up_proj"], (inner, hidden))
        shapes[f"{mlp}.down_proj"] = hidden, inner
    norms = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], hidden)
    norms |= dict.fromkeys(["self_attn.q_norm", "self_attn.k_norm"], width)

    for layer in range(config["num_hidden_layers"]):
        tensors = {
            f"{name}.weight": torch.ones(size, dtype=torch.bfloat16, device=DEVICE)
            for name, size in norms.items()
        }
        if experts:
            tensors["mlp.gate.weight"] = normal(f"{layer} gate", len(experts), hidden) / hidden**0.5
        for name, shape in shapes.items():
            if "experts" in name:
                arrays = draw_expert(f"{seed} {name}", *shape, decoded)
            else:
                arrays = draw(f"{seed} {layer} {name}", *shape, decoded)
            tensors |= {f"{name}.{key}": array for key, array in arrays.items()}
        yield tensors


def weights(config, seed=0):
    """As a checkpoint would list them."""
    yield from end_weights(config)
    for layer, tensors in enumerate(layer_weights(config, seed)):
        yield from ((f"model.layers.{layer}.{name}", each) for name, each in tensors.items())


def stack_experts(tensors):
    """As Transformers holds them."""

    def stack(name):
        keys = [key for key in tensors if re.fullmatch(rf"mlp\.experts\.\d+\.{name}\.weight", key)]
        return torch.stack([tensors.pop(key) for key in keys])

    gate_up = torch.cat([stack("gate_proj"), stack("up_proj")], 1)
    tensors |= {"mlp.experts.gate_up_proj": gate_up, "mlp.experts.down_proj": stack("down_proj")}


@torch.no_grad()
def decoded_logprobs(config, rows):
    """Of each token but the first, by Transformers. One layer is in memory at a time."""
    import transformers

    settings = {key: value for key, value in config.items() if key != "quantization_config"}
    one_layer = transformers.AutoConfig.for_model(**settings | {"num_hidden_layers": 1})
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(
            one_layer, dtype=torch.bfloat16, attn_implementation="sdpa"
        )
        tokens = torch.tensor(rows)
        places = torch.arange(tokens.shape[1])[None]
    model.load_state_dict(dict(end_weights(config)), strict=False)
    hidden = model.model.embed_tokens(tokens)
    rotation, layer = model.model.rotary_emb(hidden, places), model.model.layers[0]
    for tensors in layer_weights(config, decoded=True):
        if "num_experts" in config:
            stack_experts(tensors)
        layer.load_state_dict(tensors)
        hidden = layer(hidden, position_embeddings=rotation, attention_mask=None)
    return [
        model.lm_head(states[:-1]).float().log_softmax(-1).gather(1, row[1:, None])[:, 0].tolist()
        for states, row in zip(model.model.norm(hidden), tokens, strict=True)
    ]
