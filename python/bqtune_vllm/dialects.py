"""Each dialect's settings, as a Scheme for each layer.

The classes are subclasses of vLLM's own, and keep their names, since models test for both. vLLM's
class still reads the settings, matches layers' names, and serves whatever we decline. Its methods
are of no use for loading: each picks a kernel as it is made, and refuses shapes that libbq runs.
"""

import copy
import re
from dataclasses import replace
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization import auto_awq, auto_gptq, fp8, modelopt, mxfp4
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors
from vllm.model_executor.layers.quantization.utils import gptq_utils
from vllm.model_executor.layers.quantization.utils.quant_utils import is_layer_skipped
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.models.utils import WeightsMapper

from bqtune.staging import Role, Scheme
from bqtune.words import Packing

from .engine import Declined, Engine, is_strict
from .experts import BqtuneMoEMethod
from .linear import BqtuneLinearMethod

Names = dict[Role, str]

_SCALED: Names = {"codes": "weight", "scales": "weight_scale"}
_BLOCKS: Names = {"codes": "weight", "scales": "weight_scale_inv"}
_WHOLE: Names = {"codes": "weight", "tensor_scales": "weight_scale"}
_INPUT: Names = {"input_scales": "input_scale"}
_AWQ: Names = {"codes": "qweight", "scales": "scales", "zero_points": "qzeros"}


def _integers(bits: int, group: int, symmetric: bool) -> str:
    if bits not in (4, 8) or group not in (32, 64, 128, -1):
        raise Declined(f"libbq has no int{bits} in groups of {group}")
    return f"{'' if symmetric else 'u'}int{bits}_{'channel' if group == -1 else f'g{group}'}"


def _with_inputs(scheme: Scheme, inputs: Any) -> Scheme:
    """For inputs that are not in the weights' format. As kernels/checkpoint reads them."""
    is_w4a8 = inputs and (scheme.bits, inputs.type, inputs.num_bits) == (4, "float", 8)
    is_w4a8 = is_w4a8 and not scheme.reordered
    if inputs and is_strict() and not (is_w4a8 and inputs.dynamic is True):
        raise Declined("libbq cannot quantize its activations as they are declared")
    if not is_w4a8:
        return scheme
    blocks = {128: "fp8_block"} | ({32: "mxfp8"} if scheme.block()[1] % 32 == 0 else {})
    x_format = blocks.get(inputs.group_size, "fp8_channel")
    return replace(scheme, activations="dynamic", activation_format=x_format)


class Dialect:
    declared: Any = None  # the checkpoint's settings, if vLLM's class was given others
    has_declined = False

    @staticmethod
    def acceptable(settings: dict[str, Any]) -> dict[str, Any]:
        """Without what some releases of vLLM refuse to read, and libbq runs."""
        return settings

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        given = cls.acceptable(config)
        declared = None if given == config else copy.deepcopy(config)
        made = super().from_config(given)  # type: ignore[misc]
        made.declared = declared
        return made

    def _as_declared(self: Any) -> Any:
        """vLLM's own class, which serves what the checkpoint declares, or else refuses it."""
        kind: Any = type(self).__bases__[-1]
        stock = kind.from_config(copy.deepcopy(self.declared))
        for key in "packed_modules_mapping", "modules_in_block_to_quantize":
            setattr(stock, key, getattr(self, key, None))
        return stock

    def scheme_of(self, layer: Any, prefix: str) -> Scheme | None:
        """None if the layer is not quantized. Raises Declined if libbq lacks its format."""
        raise NotImplementedError

    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        if isinstance(layer, LinearBase | ParallelLMHead | RoutedExperts):
            engine = Engine.of(self)
            method = BqtuneMoEMethod if isinstance(layer, RoutedExperts) else BqtuneLinearMethod
            try:
                if scheme := self.scheme_of(layer, prefix):
                    return method(engine, scheme, layer, prefix)
            except Declined as reason:
                engine.note_declined(prefix, str(reason))
                self.has_declined = True
                if self.declared:
                    return self._as_declared().get_quant_method(layer, prefix)
        return super().get_quant_method(layer, prefix)  # type: ignore[misc]


class Fp8(Dialect, fp8.Fp8Config):
    def scheme_of(self, layer: Any, prefix: str) -> Scheme | None:
        mode = getattr(self, "ignored_layers_match_mode", None)  # 0.26 has none
        matching = {"match_mode": mode} if mode else {}
        if isinstance(layer, ParallelLMHead) or is_layer_skipped(
            prefix, self.ignored_layers, self.packed_modules_mapping, **matching
        ):
            return None
        if self.activation_scheme == "static":
            return Scheme("fp8_tensor", "calibrated", _WHOLE | _INPUT)
        if self.weight_block_size is None:
            return Scheme("fp8_tensor", "dynamic", _WHOLE)
        if list(self.weight_block_size) != [128, 128]:
            raise Declined(f"libbq has no blocks of {self.weight_block_size}")
        return Scheme("fp8_block", "dynamic", _BLOCKS)


class CompressedTensors(Dialect, compressed_tensors.CompressedTensorsConfig):
    # By the bits, the strategy and the size of a block, for symmetric floats.
    FORMATS: dict[tuple[object, ...], tuple[str, Names]] = {  # noqa: RUF012
        (8, "tensor"): ("fp8_tensor", _WHOLE),
        (8, "channel"): ("fp8_channel", _SCALED),
        (8, "block", 128, 128): ("fp8_block", _SCALED),
        (8, "group", 32): ("mxfp8", _SCALED),
        (4, "group", 32): ("mxfp4", _SCALED | {"codes": "weight_packed"}),
        (4, "tensor_group", 16): (
            "nvfp4",
            _SCALED | {"codes": "weight_packed", "tensor_scales": "weight_global_scale"},
        ),
    }

    @staticmethod
    def acceptable(settings: dict[str, Any]) -> dict[str, Any]:
        """Activation order moves to the observer's notes, which only calibration reads."""
        settings = copy.deepcopy(settings)
        for group in settings.get("config_groups", {}).values():
            weights = group.get("weights") or {}
            if str(weights.get("actorder")).lower() in ("group", "dynamic", "true"):
                weights.update(actorder=None, observer_kwargs={"reordered": True})
        return settings

    def _integer_scheme(self, group: Any) -> Scheme:
        weights, packing = group["weights"], group.get("format") or self.quant_format
        if packing != "pack-quantized" or weights.strategy not in ("group", "channel"):
            raise Declined(f"libbq has no integers by {weights.strategy} in {packing}")
        size = weights.group_size if weights.strategy == "group" else -1
        reordered = size > 0 and "reordered" in weights.observer_kwargs
        names: Names = _SCALED | {"codes": "weight_packed", "shape": "weight_shape"}
        if not weights.symmetric:
            names["zero_points"] = "weight_zero_point"
        if reordered:
            names["groups"] = "weight_g_idx"
        if group["input_activations"] and group["input_activations"].dynamic is not True:
            names |= _INPUT
        format = _integers(weights.num_bits, size, weights.symmetric)
        scheme = Scheme(format, "plain", names, packing="rows", reordered=reordered)
        return _with_inputs(scheme, group["input_activations"])

    def _group_of(self, layer: Any, prefix: str) -> Any:
        if not isinstance(layer, RoutedExperts):
            return self.get_scheme_dict(layer, prefix)
        self._add_fused_moe_to_target_scheme_map()
        leaves = layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name
        first, *rest = (self.get_scheme_dict(layer, f"{prefix}.0.{x}") for x in leaves if x)
        if any(group != first for group in rest):
            raise Declined("their projections have several schemes")
        return first

    def scheme_of(self, layer: Any, prefix: str) -> Scheme | None:
        group = self._group_of(layer, prefix)
        if not group:
            return None
        weights, inputs = group["weights"], group["input_activations"]
        if weights.type == "int":
            return self._integer_scheme(group)
        sizes = {"block": weights.block_structure, "tensor": (), "channel": ()}
        key = weights.num_bits, weights.strategy, *sizes.get(weights.strategy, [weights.group_size])
        float_scales = key == (8, "group", 32) and weights.scale_dtype != torch.uint8
        if not weights.symmetric or float_scales or key not in self.FORMATS:
            raise Declined(f"libbq has no {weights.type}{key[0]} with such scales by {key[1]}")
        format, names = self.FORMATS[key]
        divides = format == "nvfp4"
        if inputs and inputs.dynamic is not True:  # nvfp4's is "local"
            names = names | {"input_scales": "input_global_scale" if divides else "input_scale"}
        if not inputs or (inputs.type, inputs.num_bits) != (weights.type, weights.num_bits):
            return _with_inputs(Scheme(format, "plain", names, divides), inputs)
        return Scheme(format, "dynamic" if inputs.dynamic is True else "calibrated", names, divides)


class ModelOpt(Dialect):
    # A weight-only checkpoint may still hold input scales.
    _NVFP4: Names = _SCALED | _INPUT | {"tensor_scales": "weight_scale_2"}
    SCHEMES = {  # noqa: RUF012
        "FP8": Scheme("fp8_tensor", "calibrated", _WHOLE | _INPUT),
        "W8A16_FP8": Scheme("fp8_tensor", "plain", _WHOLE | _INPUT),
        "FP8_PER_CHANNEL_PER_TOKEN": Scheme("fp8_channel", "dynamic", _SCALED),
        "FP8_PB_WO": Scheme("fp8_block", "plain", _SCALED),
        "MXFP8": Scheme("mxfp8", "dynamic", _SCALED),
        "NVFP4": Scheme("nvfp4", "calibrated", _NVFP4),
        "W4A16_NVFP4": Scheme("nvfp4", "plain", _NVFP4),
    }

    def algorithm_of(self: Any, prefix: str) -> Any:
        return self.quant_method

    def scheme_of(self: Any, layer: Any, prefix: str) -> Scheme | None:
        if self.is_layer_excluded(prefix) or not (algorithm := self.algorithm_of(prefix)):
            return None
        if algorithm not in self.SCHEMES:
            raise Declined(f"libbq has no {algorithm}")
        if algorithm == "FP8_PB_WO" and isinstance(layer, RoutedExperts):
            return Scheme("fp8_block", "plain", _BLOCKS)
        return ModelOpt.SCHEMES[algorithm]


class ModelOptFp8(ModelOpt, modelopt.ModelOptFp8Config):
    pass


class ModelOptNvFp4(ModelOpt, modelopt.ModelOptNvFp4Config):
    pass


class ModelOptMxFp8(ModelOpt, modelopt.ModelOptMxFp8Config):
    def algorithm_of(self, prefix: str) -> str:
        return "MXFP8"


class ModelOptMixed(ModelOpt, modelopt.ModelOptMixedPrecisionConfig):
    def algorithm_of(self, prefix: str) -> Any:
        return self._resolve_quant_algo(prefix)


class GptOss(Dialect, mxfp4.GptOssMxfp4Config):
    def scheme_of(self, layer: Any, prefix: str) -> Scheme | None:
        return Scheme("mxfp4", "plain", _SCALED) if isinstance(layer, RoutedExperts) else None


class Awq(Dialect, auto_awq.AutoAWQConfig):
    def scheme_of(self, layer: Any, prefix: str) -> Scheme | None:
        skipped = self.modules_to_not_convert
        parts = self.packed_modules_mapping.get(prefix.rpartition(".")[2], [])
        names = [prefix, *(f"{prefix.rpartition('.')[0]}.{part}" for part in parts)]
        if isinstance(layer, ParallelLMHead) and not self.lm_head_quantized:
            return None
        if any(each in name for each in skipped for name in names):
            return None
        format = _integers(self.weight_bits, self.group_size, symmetric=False)
        return Scheme(format, "plain", _AWQ, packing="awq")


class Gptq(Dialect, auto_gptq.AutoGPTQConfig):
    @staticmethod
    def acceptable(settings: dict[str, Any]) -> dict[str, Any]:
        usual = {"sym": True, "desc_act": False}
        dynamic = {
            pattern: own | {key: usual[key] for key in usual if key in own}
            for pattern, own in (settings.get("dynamic") or {}).items()
        }
        return settings | usual | ({"dynamic": dynamic} if dynamic else {})

    def get_checkpoint_weight_mapper(self) -> Any:
        """Release 0.36 drops g_idx, for which its own methods have no place."""
        return WeightsMapper(orig_to_new_suffix={".g_idx": None} if self.has_declined else {})

    @staticmethod
    def _packing(settings: dict[str, Any]) -> Packing:
        if (settings.get("checkpoint_format") or settings.get("format")) == "gptq_v2":
            return "gptq_v2"
        writers = (settings.get("meta") or {}).get("quantizer") or []
        borrows = any(re.match(r"gptqmodel:([0-6]|7\.[0-7])\.", each) for each in writers)
        return "gptq" if borrows else "gptq_unsure"

    def _is_listed(self, layer: Any, prefix: str) -> Any:
        listed = self.modules_in_block_to_quantize
        if isinstance(layer, ParallelLMHead):
            return self.lm_head_quantized
        if isinstance(layer, RoutedExperts):
            experts = [name.partition("experts.")[0] for name in listed if "experts." in name]
            return not experts or any(prefix.endswith(f"{name}experts") for name in experts)
        mapping = self.packed_modules_mapping
        return not listed or gptq_utils.is_layer_gptq_quantized(prefix, listed, mapping)

    def scheme_of(self, layer: Any, prefix: str) -> Scheme | None:
        settings = self.declared or self.full_config
        for pattern, own in (settings.get("dynamic") or {}).items():
            if re.match(re.sub(r"^[+-]:", "", pattern), prefix):
                if pattern.startswith("-:"):
                    return None
                settings = settings | own
                break
        if not self._is_listed(layer, prefix):
            return None
        format = _integers(settings["bits"], settings["group_size"], settings.get("sym", True))
        fixed = settings.get("static_groups", (settings.get("meta") or {}).get("static_groups"))
        reordered = settings.get("desc_act", True) and settings["group_size"] > 0 and not fixed
        names: Names = _AWQ | {"groups": "g_idx"}
        return Scheme(format, "plain", names, packing=self._packing(settings), reordered=reordered)


# By the name of vLLM's own method.
DIALECTS: dict[str, Any] = {
    "fp8": Fp8,
    "mxfp8": ModelOptMxFp8,
    "compressed-tensors": CompressedTensors,
    "modelopt": ModelOptFp8,
    "modelopt_fp4": ModelOptNvFp4,
    "modelopt_mxfp8": ModelOptMxFp8,
    "modelopt_mixed": ModelOptMixed,
    "gpt_oss_mxfp4": GptOss,
    "auto_gptq": Gptq,
    "auto_awq": Awq,
    "awq": Awq,  # on a CPU
}
