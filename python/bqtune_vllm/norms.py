"""Folds a dense model's residuals and norms into the matmuls on either side of them.

Its projections and norms become subclasses with the forwards of deferring.py. Their names, their
parameters and the code around them stay vLLM's, or Transformers'. As in gates.py, a hook finds the
model. It is done for a whole model or not at all, so that its layers have the same problems.
"""

import functools
import weakref
from typing import Any

import torch
import vllm
from vllm.model_executor.layers.layernorm import RMSNorm

from bqtune.module import QuantizedModule

from .choice import RELEASES
from .deferring import (
    DeferringLinear,
    FinishingLinear,
    FirstLayer,
    FirstNorm,
    LastNorm,
    StartingNorm,
)

# In each of RELEASES these do nothing else between the modules. tuner/config/norms.c has the same.
_FAMILIES = "Llama", "Mistral", "Qwen3"
_PROJECTIONS = {
    "self_attn.qkv_proj": FinishingLinear,
    "self_attn.o_proj": DeferringLinear,
    "mlp.gate_up_proj": FinishingLinear,
    "mlp.down_proj": DeferringLinear,
}
_FIELDS = {
    FinishingLinear: {"finishes_norm": True},
    DeferringLinear: {"residual": True, "starts_norm": True},
}

_models: weakref.WeakSet[Any] = weakref.WeakSet()


def _is_known(name: str, ending: str) -> bool:
    return any(name == family + ending for family in _FAMILIES)


def _note_model(parent: torch.nn.Module, name: str, _: object) -> None:
    if name == "norm" and _is_known(type(parent).__name__, "Model"):
        _models.add(parent)


torch.nn.modules.module.register_module_module_registration_hook(_note_model)


def are_foldable(config: Any) -> bool:
    """A reduction or an adapter would stand between. Stages and drafts read what layers return."""
    parallel, names = config.parallel_config, config.model_config.hf_config.architectures or ()
    return (
        ".".join(vllm.__version__.split(".")[:2]) in RELEASES
        and any(_is_known(name, "ForCausalLM") for name in names)
        and config.model_config.dtype != torch.float16
        and parallel.tensor_parallel_size == parallel.pipeline_parallel_size == 1
        and not (config.lora_config or config.speculative_config)
    )


def _suits(module: Any, mixin: type, engine: object) -> bool:
    if mixin is FirstLayer:
        return True
    if mixin not in _FIELDS:
        is_plain = isinstance(module, RMSNorm) and not module.variance_size_override
        return bool(is_plain and module.has_weight and module.variance_epsilon > 0)
    method: Any = getattr(module, "quant_method", None)
    return (
        getattr(method, "engine", None) is engine
        and method.module.problem.folds_norms
        and not (module.skip_bias_add or method.scheme.reordered)
    )


def _mixins_of(model: Any) -> dict[Any, type]:
    mixins: dict[Any, type] = {model.norm: LastNorm}
    for layer in model.layers:
        modules = dict(layer.named_modules())
        if (
            not _is_known(type(layer).__name__, "DecoderLayer")
            or "ada_rms_norm_t_cond" in modules  # of some Mistral models
            or not _PROJECTIONS.keys() <= modules.keys()
        ):
            return {}
        mixins |= {modules[name]: mixin for name, mixin in _PROJECTIONS.items()}
        mixins[layer.input_layernorm] = FirstNorm if layer is model.layers[0] else StartingNorm
        mixins[layer.post_attention_layernorm] = StartingNorm
    if type(model).__module__.startswith("transformers."):
        mixins[model.layers[0]] = FirstLayer
    return mixins


@functools.cache
def _mixed(mixin: type, own: type) -> type:
    return type(own.__name__, (mixin, own), {"__module__": own.__module__})


def fold(engine: object) -> dict[QuantizedModule, dict[str, bool]]:
    """Once the engine's layers are packed. Returns what their calls now add to their problems."""
    for mixins in map(_mixins_of, list(_models)):
        if mixins and all(_suits(module, mixin, engine) for module, mixin in mixins.items()):
            for module, mixin in mixins.items():
                module.__class__ = _mixed(mixin, module.__class__)
            linears = ((module, mixin) for module, mixin in mixins.items() if mixin in _FIELDS)
            return {module.quant_method.module: _FIELDS[mixin] for module, mixin in linears}
    return {}
