"""Whether libbq serves a model at all. If not, vLLM runs just as it does without the option."""

import os
from collections.abc import Iterator
from typing import Any

import vllm
from vllm.model_executor.layers.quantization import (
    QUANTIZATION_METHODS,
    get_quantization_config,
    register_quantization_config,
)
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

from . import logger

NAME = "bqtune"
RELEASES = "0.26", "0.36"

# Some models compute with a layer's raw weight, which we do not keep. These are tested.
ARCHITECTURES = (
    "DeepseekV2ForCausalLM",
    "DeepseekV3ForCausalLM",
    "Gemma2ForCausalLM",
    "Gemma3ForCausalLM",
    "Glm4MoeForCausalLM",
    "GptOssForCausalLM",
    "LlamaForCausalLM",
    "MistralForCausalLM",
    "MixtralForCausalLM",
    "Phi3ForCausalLM",
    "Qwen2ForCausalLM",
    "Qwen2MoeForCausalLM",
    "Qwen3ForCausalLM",
    "Qwen3MoeForCausalLM",
)

# Keys of a checkpoint's settings that change what its tensors mean, or what a layer computes.
FOREIGN_KEYS = {
    "adapter",
    "is_marlin_format",
    "rotation",
    "expert_dtype",
    "moe_quant_algo",
    "output_activations",
    "sparsity_config",
    "store_dtype",
    "transform_config",
    "weight_scale_encoding",
}

# What some keys of GPTQ's and AWQ's settings must be, if they are there. Others are other packings.
PACKINGS = {
    "gptq": dict.fromkeys(["checkpoint_format", "format"], "gptq gptq_v2")
    | {"pack_dtype": "int32"},
    "awq": dict.fromkeys(["checkpoint_format", "format", "version"], "gemm")
    | {"pack_dtype": "int32", "zero_point": "true", "backend": "auto autoawq"},
}


def _keys_set(settings: object) -> Iterator[str]:
    if isinstance(settings, dict):
        for key, value in settings.items():
            yield from [key, *_keys_set(value)] if value else []


def _stock_name(settings: dict[str, Any], hf_config: Any = None) -> str:
    """vLLM's own method. Those that claim other methods' checkpoints come later in its list."""
    claims = (
        get_quantization_config(name).override_quantization_method(settings, None, hf_config)
        for name in reversed(QUANTIZATION_METHODS)
    )
    name: str = next(filter(None, claims), settings.get("quant_method", ""))
    return name


def _why_not(stock: str, settings: dict[str, Any], hf_config: Any) -> str | None:
    from .dialects import DIALECTS

    keys = set(_keys_set(settings))
    known = {*ARCHITECTURES, *os.environ.get("BQ_VLLM_ARCHITECTURES", "").split(",")}
    if stock not in DIALECTS:
        return "the plug-in does not read that dialect"
    if foreign := keys & FOREIGN_KEYS:
        return f"the plug-in does not apply its {min(foreign)}"
    for key, values in PACKINGS.get(settings.get("quant_method", "").lower(), {}).items():
        if settings.get(key) is not None and str(settings[key]).lower() not in values.split():
            return f"the plug-in does not read its {key}, {settings[key]}"
    if stock == "modelopt_mixed" and "quantized_layers" not in keys:
        return "config.json does not list its quantized_layers"
    if not known & set(hf_config.architectures or ()):
        names = ",".join(hf_config.architectures or ["its architecture"])
        return f"{names} is untested; name it in BQ_VLLM_ARCHITECTURES to try it"
    return None


def _note_release() -> None:
    if ".".join(vllm.__version__.split(".")[:2]) not in RELEASES:
        tested = " and ".join(RELEASES)
        logger.warning("bqtune is tested with vLLM %s, and this is %s", tested, vllm.__version__)


@register_quantization_config(NAME)
class Choice(QuantizationConfig):
    """Never an instance: `from_config` gives a subclass of the dialect's own class."""

    def __new__(cls) -> "Choice":
        """vLLM calls this for a model with no quantization settings."""
        raise ValueError(
            "--quantization bqtune needs a quantized model; `bqtune convert` makes one"
        )

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        if user_quant != NAME:
            return None
        _note_release()
        stock = _stock_name(hf_quant_cfg, hf_config)
        if reason := _why_not(stock, hf_quant_cfg, hf_config):
            logger.warning("bqtune leaves this model to vLLM's %s method: %s", stock, reason)
            return stock
        return NAME

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        from .dialects import DIALECTS

        stock = _stock_name(config)
        return DIALECTS["gpt_oss_mxfp4" if stock == "mxfp4" else stock].from_config(config)
