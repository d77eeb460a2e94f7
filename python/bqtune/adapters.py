"""Refuses the adapters that peft would apply only in part.

peft adapts experts through their parameters, and passes over a target that is no parameter, as no
packed weight is. Both its loader and Transformers' go through a state_dict, so hooks there see it.
"""

from typing import Any

from .experts import Experts
from .projections import Layer
from .routed import GatheredExperts

_EXPERTS = "gate_up_proj", "up_proj", "down_proj"
_PACKED = {Layer: ("weight",), Experts: _EXPERTS, GatheredExperts: _EXPERTS}


def _refuse_packed_targets(model: Any, *_others: Any) -> None:
    for adapter, config in getattr(model, "peft_config", {}).items():
        targets = tuple(f".{each}" for each in getattr(config, "target_parameters", None) or ())
        packed = (
            f".{path}.{name}"
            for path, module in (model.named_modules() if targets else ())
            for kind, names in _PACKED.items()
            if isinstance(module, kind)
            for name in names
        )
        if found := next((each for each in packed if each.endswith(targets)), None):
            raise ValueError(
                f'the adapter "{adapter}" changes the parameter "{found[1:]}", which is quantized; '
                "delete the adapter, and load the model with decoded=True to use it"
            )


def guard(model: Any) -> None:
    model.register_state_dict_pre_hook(_refuse_packed_targets)
    model.register_load_state_dict_pre_hook(_refuse_packed_targets)
