"""An MLP's function, as the epilogue of its gate_up_proj. That saves a kernel, and a pass over y.

vLLM shows a quantization method one layer, and never its parent. So a hook of PyTorch's notes each
parent as it takes its projections, and the parent's `act_fn` is later replaced by a no-op.
"""

import weakref
from typing import Any

import torch
from vllm.model_executor.layers.activation import GeluAndMul, SiluAndMul

from .choice import ARCHITECTURES

# In these, `act_fn` alone reads what gate_up_proj gives. Phi-3's may split that itself.
_ARCHITECTURES = set(ARCHITECTURES) - {"Phi3ForCausalLM"}
_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}

_parents: weakref.WeakKeyDictionary[torch.nn.Module, weakref.ref[torch.nn.Module]]
_parents = weakref.WeakKeyDictionary()


def _note_parent(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    if name == "gate_up_proj" and child is not None:
        _parents[child] = weakref.ref(parent)


torch.nn.modules.module.register_module_module_registration_hook(_note_parent)


class Applied(torch.nn.Module):
    """In place of a function that the layer before has applied."""

    def forward(self, x: torch.Tensor, *_: Any) -> torch.Tensor:
        return x


def are_foldable(config: Any) -> bool:
    """LoRA adds its part before the function."""
    names = config.model_config.hf_config.architectures or ()
    return not config.lora_config and not _ARCHITECTURES.isdisjoint(names)


def function_after(layer: torch.nn.Module) -> str | None:
    parent = _parents[layer]() if layer in _parents else None
    is_current = getattr(parent, "gate_up_proj", None) is layer
    function: Any = getattr(parent, "act_fn", None) if is_current else None
    function = getattr(function, "act", function)  # as vLLM's back end for Transformers wraps it
    if type(function) is GeluAndMul:
        return _GELUS[function.approximate]
    return "silu" if type(function) is SiluAndMul else None


def remove_function_after(layer: torch.nn.Module) -> None:
    setattr(_parents[layer](), "act_fn", Applied())  # noqa: B010
