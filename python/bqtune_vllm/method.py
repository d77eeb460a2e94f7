"""A layer's life in vLLM, which is the same for linear layers and experts.

1. `stage` registers the checkpoint's parameters, under its names, and vLLM's loaders shard into
   them. The large ones are views of the layer's arena.
2. `process_weights_after_loading` packs a copy of them into that arena, which becomes the parameter
   `payload`. They stay registered, with no elements.
3. A reload fills them again: in place, by looking past their ends (0.36), or as new tensors (0.26,
   and with LoRA). Step 2 is then an update of the same payload, so captured graphs follow.

What kernels read is a parameter, and no buffer, so that sleeping deeply does not copy it out.
"""

import functools
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

import torch
from vllm.config import get_current_vllm_config

import bqtune
from bqtune.canonical import Form
from bqtune.module import QuantizedModule
from bqtune.staging import Arena, Arrays, Projection, Role, Scheme, as_staged

from .engine import Engine

Loader = Callable[..., Any]

_IN_ARENA = "codes", "scales", "zero_points", "groups"


def frozen(tensor: torch.Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(tensor, requires_grad=False)


def around(loader: Any, wrapper: Loader) -> Loader:
    """The wrapper gets the loader first. vLLM lets go of a layer only through its bound methods."""
    function = loader.__func__

    @functools.wraps(function)
    def load(layer: Any, *arguments: Any, **keywords: Any) -> Any:
        return wrapper(MethodType(function, layer), *arguments, **keywords)

    return MethodType(load, loader.__self__)


def _load_scales(loader: Loader, param: Any, loaded_weight: Any, *rest: Any, **more: Any) -> Any:
    return loader(param, as_staged(loaded_weight, param), *rest, **more)


class Method:
    projections: Mapping[str, Projection]  # by the prefix of their parameters' names
    problems: list[bqtune.Problem]  # unless the loaded scales keep some parts apart

    def __init__(self, engine: Engine, scheme: Scheme, prefix: str, dtype: torch.dtype) -> None:
        self.engine, self.scheme, self.prefix, self.dtype = engine, scheme, prefix, dtype
        form: Form = engine.form if scheme.activations != "plain" else False
        self.form: dict[str, Any] = {
            "quantize_activations": form,
            "scaling": scheme.scaling if form else "dynamic",
            "activation_format": scheme.activation_format if form else "weights",
        }
        self.is_calibrated = bool(form) and scheme.activations == "calibrated"
        self.module: QuantizedModule | None = None
        self._kept: dict[str, torch.nn.Parameter] = {}  # what the kernels read
        self.scale_names: list[str] = []
        self._hashed = get_current_vllm_config().additional_config

    def parameter(self, role: Role, data: torch.Tensor, loader: Loader) -> torch.nn.Parameter:
        raise NotImplementedError

    def tensors(self, arrays: Mapping[str, Arrays]) -> Any:
        """What `build` and `update` take."""
        raise NotImplementedError

    def build(
        self, layer: Any, tensors: Any, scales: Mapping[str, torch.Tensor]
    ) -> QuantizedModule:
        raise NotImplementedError

    def update(self, module: Any, tensors: Any) -> None:
        raise NotImplementedError

    def scales(self, arrays: Mapping[str, Arrays]) -> dict[str, torch.Tensor]:
        """Of activations, by their keywords in bqtune's modules."""
        raise NotImplementedError

    def storage(self, problems: list[bqtune.Problem]) -> dict[str, Any]:
        """The keywords that put a module in the arena."""
        self._arena.reserve(bqtune.storage_bytes(problems, self.engine.device, self.dtype))
        return {"device": self.engine.device, "dtype": self.dtype, "storage": self._arena.memory}

    def _load_integers(
        self, role: Role, loader: Loader, param: Any, loaded_weight: Any, *rest: Any, **more: Any
    ) -> Any:
        try:
            if self.scheme.only_checks(role):
                self.scheme.check(role, loaded_weight)
                return True
            unpacked = self.scheme.unpack(role, loaded_weight.to(self.engine.device))
        except ValueError as error:
            raise ValueError(f"bqtune cannot load {self.prefix}: {error}") from error
        return loader(param, unpacked, *rest, **more)

    def loader_of(self, role: Role, loader: Loader) -> Loader:
        if self.scheme.packing:
            return around(loader, functools.partial(self._load_integers, role))
        return around(loader, _load_scales) if role == "scales" else loader

    def order(self, arrays: Mapping[str, Arrays]) -> dict[str, torch.Tensor]:
        """Of the inputs, if they are to be gathered."""
        return {}

    def stage(self, layer: torch.nn.Module, loader: Loader) -> None:
        outlines = {
            (prefix + self.scheme.names[role], role): outline
            for prefix, projection in self.projections.items()
            for role, outline in projection.outlines().items()
        }
        large = {name: each for (name, role), each in outlines.items() if role in _IN_ARENA}
        size = bqtune.storage_bytes(self.problems, self.engine.device, self.dtype)
        self._arena, self._stubbed = Arena(large, size, self.engine.device), list(large)
        for (name, role), outline in outlines.items():
            if name in large:
                data = self._arena.array(name)
            else:
                data = torch.full_like(outline, torch.nan, device=self.engine.device)
            layer.register_parameter(name, self.parameter(role, data, self.loader_of(role, loader)))
        self.engine.note_created(self)

    def _loaded(self, layer: torch.nn.Module) -> dict[str, Arrays]:
        names = self.scheme.names.items()
        arrays = {
            prefix: {role: getattr(layer, prefix + name).data.clone() for role, name in names}
            for prefix in self.projections
        }
        if self.engine.is_dummy and self.module is None:
            for prefix, projection in self.projections.items():
                projection.make_valid(arrays[prefix])
        return arrays

    def _pack(self, layer: torch.nn.Module, arrays: Mapping[str, Arrays]) -> None:
        tensors, scales = self.tensors(arrays), self.scales(arrays) if self.is_calibrated else {}
        if self.module is not None:
            self.update(self.module, tensors)
            for name, scale in (scales | self.order(arrays)).items():
                self._kept[f"packed_{name}"].copy_(scale)
            return
        self.module = self.build(layer, tensors, scales)
        self.module.declare_unchanging()  # offloading is declined, so no step writes it
        self._kept = {f"packed_{name}": frozen(scale) for name, scale in scales.items()}
        self.scale_names = list(self._kept)
        self._kept |= {f"packed_{name}": frozen(each) for name, each in self.order(arrays).items()}
        self._kept["payload"] = frozen(self.module.payload)
        self.engine.note_packed(self, self.module)
        self._note_in_cache_key(self.module)

    def _note_in_cache_key(self, module: QuantizedModule) -> None:
        """A compiled graph has its payloads' sizes and epilogues. Tables and scales change them."""
        ours = self._hashed.setdefault("bqtune", {})
        ours |= {"version": bqtune.__version__, "quantize_activations": self.engine.form}
        ours.setdefault("payloads", {})[self.prefix] = [
            len(module.payload),
            module.problem.function,
        ]

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        try:
            self._pack(layer, self._loaded(layer))
        except (ValueError, bqtune.Error) as error:
            hint = " (a NaN may be a tensor that the checkpoint lacks)" * (
                "nan" in str(error).lower()
            )
            raise ValueError(f"bqtune cannot load {self.prefix}: {error}{hint}") from error
        for name in self._stubbed:
            getattr(layer, name).data = self._arena.stub(name)
        for name, parameter in self._kept.items():
            layer.register_parameter(name, parameter)
