"""Tiny random models, written in each producer's dialect beside their decoded weights.

`bqtune convert` writes neither ModelOpt's dialect nor activation scales, so these follow the
producers' own layouts. A mixed model has another encoding in each layer.
"""

import json
import re
import shutil
import zlib
from dataclasses import dataclass

import torch
import transformers
from packings import Integers
from safetensors.torch import load_file, save_file

import bqtune

WORDS, EXPERTS = 256, 4
LARGEST_INPUT = 12.0

SIZES = {
    "vocab_size": WORDS,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "max_position_embeddings": 64,
    "tie_word_embeddings": False,
    "pad_token_id": None,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
ROUTED = {"num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
LOCAL = {"num_local_experts": EXPERTS, "num_experts_per_tok": 2}
SHARED = {
    "n_routed_experts": EXPERTS,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "n_shared_experts": 1,
    "first_k_dense_replace": 0,
    "n_group": 1,
    "topk_group": 1,
}
LATENT = {"q_lora_rank": 128, "num_key_value_heads": 4, "head_dim": 64}
SQUARE = {"num_attention_heads": 2}  # for models that take no head_dim
V3_ROUTER = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
# No size is a whole number of blocks of 128.
RAGGED = {"hidden_size": 192, "intermediate_size": 320, "num_attention_heads": 3, "head_dim": 64}

# A type of model, and its settings.
MODELS = {
    "dense": ("qwen3", {}),
    "ragged": ("llama", RAGGED | {"num_key_value_heads": 1}),
    "moe": ("qwen3_moe", ROUTED | {"norm_topk_prob": True}),
    "ragged_moe": ("qwen3_moe", ROUTED | {"moe_intermediate_size": 192}),
    "mla": ("deepseek_v3", SHARED | LATENT | V3_ROUTER),
    # Its five blocks of 32 do not divide between two ranks.
    "gpt_oss": ("gpt_oss", LOCAL | {"intermediate_size": 160, "head_dim": 64, "sliding_window": 8}),
    "deepseek_v2": ("deepseek_v2", SHARED | LATENT),
    "gemma2": ("gemma2", {"tie_word_embeddings": True}),
    "gemma3_text": ("gemma3_text", {"tie_word_embeddings": True}),
    "glm4_moe": ("glm4_moe", SHARED),
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", {}),
    "mixtral": ("mixtral", LOCAL),
    "phi3": ("phi3", SQUARE),
    "qwen2": ("qwen2", SQUARE),
    "qwen2_moe": ("qwen2_moe", SQUARE | ROUTED | {"shared_expert_intermediate_size": 256}),
}


@dataclass(frozen=True)
class Encoding:
    format: str
    activations: str = "dynamic"  # or "static", which stores a scale; "fp8", for W4A8; or "none"
    shares_scales: bool = False  # whether all matrices have the same tensor scale


def as_bytes(scales):
    return scales.view(torch.uint8) if scales.dtype == torch.float8_e8m0fnu else scales


def input_scale(encoding):
    return torch.tensor(LARGEST_INPUT / (2688 if encoding.format == "nvfp4" else 448))


class Fp8:
    def settings(self, encodings, skipped):
        (encoding,) = set(encodings.values())
        method = "mxfp8" if encoding.format == "mxfp8" else "fp8"
        block = {"fp8_block": [128, 128], "mxfp8": [1, 32]}.get(encoding.format)
        return {
            "quant_method": method,
            "activation_scheme": encoding.activations,
            "weight_block_size": block,
            "ignored_layers": skipped,
        }

    def arrays(self, tensor, encoding):
        name = "weight_scale_inv" if encoding.format == "fp8_block" else "weight_scale"
        scales = tensor.scales.reshape(()) if encoding.format == "fp8_tensor" else tensor.scales
        stored = {"input_scale": input_scale(encoding)} if encoding.activations == "static" else {}
        return {"weight": tensor.codes, name: scales} | stored


class CompressedTensors:
    FORMATS = {  # noqa: RUF012
        "fp8_tensor": ("float-quantized", {"strategy": "tensor"}),
        "fp8_channel": ("float-quantized", {"strategy": "channel"}),
        "fp8_block": ("float-quantized", {"strategy": "block", "block_structure": [128, 128]}),
        "mxfp8": ("mxfp8-quantized", {"strategy": "group", "group_size": 32}),
        "mxfp4": ("mxfp4-pack-quantized", {"strategy": "group", "group_size": 32}),
        "nvfp4": ("nvfp4-pack-quantized", {"strategy": "tensor_group", "group_size": 16}),
    }

    def group(self, encoding, targets):
        packing, weights = self.FORMATS[encoding.format]
        weights = weights | {"type": "float", "num_bits": 4 if "fp4" in encoding.format else 8}
        if encoding.format.startswith("mx"):
            weights["scale_dtype"] = "torch.uint8"
        inputs = weights | {"dynamic": encoding.activations == "dynamic"}
        inputs |= {
            "fp8_channel": {"strategy": "token" if inputs["dynamic"] else "tensor"},
            "fp8_block": {"strategy": "group", "group_size": 128, "block_structure": None},
            "nvfp4": {"dynamic": "local"},
        }.get(encoding.format, {})
        if encoding.activations == "fp8":
            inputs = {"type": "float", "num_bits": 8, "strategy": "token", "dynamic": True}
        return {
            "targets": targets,
            "format": packing,
            "weights": weights,
            "input_activations": None if encoding.activations == "none" else inputs,
        }

    def settings(self, encodings, skipped):
        groups = [
            self.group(encoding, [name for name in encodings if encodings[name] == encoding])
            for encoding in dict.fromkeys(encodings.values())
        ]
        if len(groups) == 1:
            groups[0]["targets"] = ["Linear"]
        return {
            "quant_method": "compressed-tensors",
            "format": "mixed-precision",
            "config_groups": {f"group_{i}": group for i, group in enumerate(groups)},
            "ignore": skipped,
        }

    def arrays(self, tensor, encoding):
        codes = "weight_packed" if "fp4" in encoding.format else "weight"
        scales = tensor.scales.reshape(1) if encoding.format == "fp8_tensor" else tensor.scales
        arrays = {codes: tensor.codes, "weight_scale": as_bytes(scales)}
        scale = input_scale(encoding).reshape(1)
        if encoding.format == "nvfp4":
            arrays["weight_global_scale"] = 1 / torch.tensor([tensor.tensor_scale])
        if encoding.activations == "static":
            nvfp4 = encoding.format == "nvfp4"
            arrays |= {"input_global_scale": 1 / scale} if nvfp4 else {"input_scale": scale}
        return arrays


class ModelOpt:
    ALGORITHMS = {  # noqa: RUF012
        ("fp8_tensor", "static"): "FP8",
        ("fp8_tensor", "none"): "W8A16_FP8",
        ("fp8_channel", "dynamic"): "FP8_PER_CHANNEL_PER_TOKEN",
        ("fp8_block", "none"): "FP8_PB_WO",
        ("mxfp8", "dynamic"): "MXFP8",
        ("nvfp4", "static"): "NVFP4",
        ("nvfp4", "none"): "W4A16_NVFP4",
    }

    def settings(self, encodings, skipped):
        layers = {
            name: {"quant_algo": self.ALGORITHMS[encoding.format, encoding.activations]}
            for name, encoding in encodings.items()
        }
        mixed = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
        chosen = mixed if len(set(encodings.values())) > 1 else next(iter(layers.values()))
        return {"quant_method": "modelopt", "ignore": skipped} | chosen

    def arrays(self, tensor, encoding):
        scales = as_bytes(tensor.scales)
        shapes = {"fp8_tensor": (), "fp8_channel": (-1,), "fp8_block": (len(scales), 1, -1, 1)}
        scales = scales.reshape(shapes.get(encoding.format, scales.shape))
        arrays = {"weight": tensor.codes, "weight_scale": scales}
        if encoding.format == "nvfp4":
            arrays["weight_scale_2"] = torch.tensor(tensor.tensor_scale)
        if encoding.activations == "static":
            arrays["input_scale"] = input_scale(encoding)
        return arrays


class GptOss:
    def settings(self, encodings, skipped):
        kept = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"]
        return {"quant_method": "mxfp4", "modules_to_not_convert": kept}


class Packed:
    def settings(self, encodings, skipped):
        """A mixed model is GPTQ's, with overrides."""
        usual, *others = dict.fromkeys(encodings.values())
        dynamic = {
            rf"+:.*layers\.{layer}\..*": {
                key: each.settings()[key] for key in ("bits", "group_size", "sym", "desc_act")
            }
            for layer, each in enumerate(others, 1)
        }
        lists = {"awq": "modules_to_not_convert", "compressed-tensors": "ignore"}
        more = {lists[usual.dialect]: skipped} if usual.dialect in lists else {"dynamic": dynamic}
        return usual.settings() | more


E = Encoding
# A dialect, and the encoding of each layer. In a mixed model the head has the last.
QUANTIZATIONS = {
    "fp8_block": (Fp8(), [E("fp8_block")]),
    "fp8_twice": (Fp8(), [E("fp8_block")] * 2),
    "fp8_static": (Fp8(), [E("fp8_tensor", "static")]),
    "fp8_mx": (Fp8(), [E("mxfp8")]),
    "compressed_nvfp4": (CompressedTensors(), [E("nvfp4", "static", True)]),
    "compressed_w4a8": (CompressedTensors(), [E("mxfp4", "fp8"), E("nvfp4", "fp8", True)]),
    "compressed_mixed": (
        CompressedTensors(),
        [
            E("fp8_tensor", "static", True),
            E("fp8_block"),
            E("mxfp8"),
            E("mxfp4", "none"),
            E("nvfp4", "static"),
            E("fp8_channel"),
        ],
    ),
    "modelopt_fp8": (ModelOpt(), [E("fp8_tensor", "static")]),
    "modelopt_nvfp4": (ModelOpt(), [E("nvfp4", "static", True)]),
    "modelopt_mixed": (
        ModelOpt(),
        [
            E("fp8_tensor", "static"),
            E("fp8_channel"),
            E("fp8_block", "none"),
            E("mxfp8"),
            E("nvfp4", "static"),
            E("nvfp4", "none", True),
        ],
    ),
    "gpt_oss": (GptOss(), [E("mxfp4", "none")] * 2),
    "awq": (Packed(), [Integers("awq", group=64)]),
    "gptq": (
        Packed(),
        [Integers("gptq", symmetric=True), Integers("gptq", 8, -1), Integers("gptq", group=32)],
    ),
    "gptq_reordered": (Packed(), [Integers("gptq_v2", group=32, reordered=True)]),
    "compressed_int4": (Packed(), [Integers("compressed-tensors", group=32, symmetric=True)]),
    "compressed_uint8": (Packed(), [Integers("compressed-tensors", 8)]),
    "compressed_reordered": (Packed(), [Integers("compressed-tensors", reordered=True)]),
}

ROUTER = re.compile(r"\.(gate|router)\.weight$")
LINEAR = re.compile(r"(_proj|_mqa|\.w[123])\.weight$")
WRITES_RESIDUAL = re.compile(r"(o_proj|down_proj|\.w2)(\.weight|\.bias|_bias)?$")
STACKED = re.compile(r"experts\.\w+_proj$")  # gpt-oss's [experts, k, n]


def randomize(weights):
    """Values near 1, and routing that no rounding can change.

    The first coordinates of the residual stream rank the experts for each word. Routers read only
    those, and no layer writes them.
    """
    for name, old in weights.items():
        values = torch.randn(old.shape)
        if ROUTER.search(name):
            values = torch.eye(*old.shape)
        elif "embed_tokens" in name:
            values[:, :EXPERTS] = torch.rand(WORDS, EXPERTS).argsort() - 1.5
        elif name.endswith(("input_layernorm.weight", "attention_layernorm.weight")):
            values = old.float() + values * (torch.arange(len(old)) >= EXPERTS) / 8
        elif "norm" in name or "router" in name or "correction" in name:
            values = old.float()
        elif "sinks" in name:  # which vLLM 0.26 never reloads
            values *= 0
        elif "bias" in name:
            values *= 0.1
        elif old.dim() > 1:
            values *= (0.4 + 0.6 * torch.rand(())) / old.shape[1] ** 0.5
        if WRITES_RESIDUAL.search(name):
            values.movedim(0 if name.endswith("weight") else -1, 0)[:EXPERTS] = 0
        weights[name] = values.bfloat16()


def quantize_stack(name, stack):
    tensors = [bqtune.quantize(matrix.T, "mxfp4") for matrix in stack]
    arrays = {
        f"{name}_blocks": torch.stack([each.codes.unflatten(1, (-1, 16)) for each in tensors]),
        f"{name}_scales": torch.stack([as_bytes(each.scales) for each in tensors]),
    }
    return arrays, torch.stack([each.dequantize().T for each in tensors])


def quantize_matrix(name, values, dialect, encoding):
    if isinstance(dialect, Packed):  # modules with the same input have the same order
        inputs = re.sub(r"\.([qkv]|gate|up)_proj", "", name)
        arrays, decoded = encoding.quantize(values, zlib.crc32(inputs.encode()))
        return {f"{name}.{key}": array for key, array in arrays.items()}, decoded
    largest = (4 if encoding.shares_scales else 3 + 2 * torch.rand(())) / values.shape[1] ** 0.5
    values = values.float().clamp(-largest, largest)
    values[-1, -1] = largest
    tensor = bqtune.quantize(values, encoding.format)
    if isinstance(dialect, ModelOpt) and ".experts." in name and encoding.format == "fp8_block":
        dialect = Fp8()  # ModelOpt keeps such experts as it found them
    arrays = dialect.arrays(tensor, encoding)
    return {f"{name}.{key}": array for key, array in arrays.items()}, tensor.dequantize()


def write(folder, model, quantization, seed=0):
    """Writes the checkpoint to the folder, and its decoded weights to `decoded` in that."""
    torch.manual_seed(seed)
    (model_type, settings), (dialect, encodings) = MODELS[model], QUANTIZATIONS[quantization]
    config = transformers.AutoConfig.for_model(
        model_type, num_hidden_layers=len(encodings), dtype="bfloat16", **SIZES | settings
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    shutil.copytree(folder, folder / "decoded")
    decoded = load_file(folder / "model.safetensors")
    randomize(decoded)

    stored, used, skipped = {}, {}, []
    for key, values in decoded.items():
        name, arrays = key.removesuffix(".weight"), {key: values}
        is_head = name == "lm_head" and not isinstance(dialect, Packed)
        if STACKED.search(key):
            arrays, decoded[key] = quantize_stack(key, values)
        elif model != "gpt_oss" and (LINEAR.search(key) or (is_head and len({*encodings}) > 1)):
            used[name] = encodings[-1 if is_head else int(name.split(".")[2])]
            arrays, decoded[key] = quantize_matrix(name, values, dialect, used[name])
        elif values.dim() == 2 and name != key and "embed" not in name:
            skipped.append(name)
        stored |= arrays

    described = json.loads((folder / "config.json").read_text())
    described["quantization_config"] = dialect.settings(
        used, sorted({*skipped, "lm_head"} - {*used})
    )
    (folder / "config.json").write_text(json.dumps(described))
    for weights, place in (stored, folder), (decoded, folder / "decoded"):
        contiguous = {name: array.contiguous() for name, array in weights.items()}
        save_file(contiguous, place / "model.safetensors", {"format": "pt"})
    return folder
