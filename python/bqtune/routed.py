"""A checkpoint's quantized experts, as the modules of a Transformers model.

Transformers stacks each layer's experts into two parameters, whatever the checkpoint does, and
calls `experts(x, ids, routing_weights)`. Its modules differ in what lies between the matmuls, so
that function is recognised by its values rather than by any name.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch.nn import functional

from .canonical import Device
from .checkpoint import Checkpoint
from .experts import Experts, Gather, projection_order
from .forms import Asked, form_of, largest_scale
from .reordered import ReorderedGather

_NAME = re.compile(
    r"(?P<layer>.*\.)(?:experts\.|switch_mlp\.|(?<=moe\.)(?=\w+_linear))"
    r"(?:(?P<expert>\d+)\.)?(?P<part>\w+)"
)
_SYNONYMS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
_SYNONYMS |= {"fc1": "up_proj", "fc2": "down_proj"}
_SYNONYMS |= {"input_linear": "gate_up_proj", "output_linear": "down_proj"}
_FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "relu2": lambda gate: gate.relu().square(),
}


def holds_experts(module: torch.nn.Module) -> bool:
    return hasattr(module, "is_concatenated") and hasattr(module, "down_proj")


def _takes_every_pair(module: torch.nn.Module) -> bool:
    return type(module).__name__ == "Llama4TextExperts"


def with_common_interface(module: Any) -> Any:
    """Llama 4's experts lack the attributes that say how the others are laid out."""
    if _takes_every_pair(module):
        module.has_gate = module.is_concatenated = module.is_transposed = True
        function = module.act_fn
        module._apply_gate = lambda sums: function(sums.chunk(2, -1)[0]) * sums.chunk(2, -1)[1]
    return module


class EveryPair(Experts):
    """Llama 4 passes all the tokens for each expert in turn, as zeros where it was not picked."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        ids = torch.arange(len(x), device=x.device) // (len(x) // self.problem.experts)
        ids = torch.where(x.any(-1), ids, -1)[:, None]
        return super().forward(x, ids, torch.ones_like(ids, dtype=torch.float32))


def has_quantized_experts(checkpoint: Checkpoint) -> bool:
    return any(map(_NAME.fullmatch, checkpoint.quantized))


def _join(parts: list[torch.Tensor], concatenated: bool, dim: int) -> torch.Tensor:
    """Gate and up as one, along a negative dimension."""
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts, dim) if concatenated else torch.stack(parts, dim).flatten(dim - 1, dim)


@dataclass
class StoredExperts:
    """One layer's. `projections` names each one's modules: a stack, or one for each expert."""

    checkpoint: Checkpoint
    projections: dict[str, list[str]]
    biases: dict[str, torch.Tensor]

    def _each(self, projection: str, read: Callable[[str, int], Any]) -> list[Any]:
        weights, names = self.checkpoint.weights, self.projections[projection]
        return [read(name, index) for name in names for index in range(weights[name].matrices)]

    def formats(self) -> list[set[str]]:
        """Of each projection. One that is stored transposed can only be decoded, as if plain."""
        return [
            {"plain" if each.transposed else each.format for each in weights}
            for weights in (
                [self.checkpoint.weights[n] for n in ns] for ns in self.projections.values()
            )
        ]

    def read(self, projection: str) -> list[Any]:
        return self._each(projection, self.checkpoint.read_sorted)

    def is_reordered(self, projection: str) -> bool:
        return any(self.checkpoint.weights[n].reordered for n in self.projections[projection])

    def gather(self, projection: str) -> Callable[..., Gather]:
        """What makes a layer of the tensors that `read` gives."""
        if not self.is_reordered(projection):
            return Gather
        orders = self._each(projection, lambda name, _: self.checkpoint.order(name))
        return partial(ReorderedGather, torch.stack(orders))

    def _decode(self, projection: str, dtype: torch.dtype, decoded: bool) -> torch.Tensor:
        """[experts, n, k]; with no values unless `decoded`."""
        weights = self._each(projection, lambda name, _: self.checkpoint.weights[name])
        if decoded:
            decode = self.checkpoint.decode
            stack = torch.stack(self._each(projection, lambda *where: decode(*where).to(dtype)))
        else:
            stack = torch.empty(len(weights), weights[0].n, weights[0].k, device="meta")
        return stack.mT if weights[0].transposed else stack

    def parameters(self, like: Any, dtype: torch.dtype, decoded: bool) -> dict[str, torch.Tensor]:
        """As a module of the class of `like` holds them. The weights are meta unless `decoded`."""
        *first, last = self.projections
        state = {}
        for key, names in ("gate_up_proj" if like.has_gate else "up_proj", first), (last, [last]):
            stacks = [self._decode(name, dtype, decoded) for name in names]
            weights = _join(stacks, like.is_concatenated, -2)
            state[key] = (weights.mT if like.is_transposed else weights).contiguous()
            if all(name in self.biases for name in names):
                biases = [self.biases[name] for name in names]
                state[f"{key}_bias"] = _join(biases, like.is_concatenated, -1)
        return state


def _take_bias(names: list[str], state: dict[str, torch.Tensor]) -> torch.Tensor | None:
    for suffix in ".bias", "_bias":
        if all(name + suffix in state for name in names):
            return torch.cat([torch.atleast_2d(state.pop(name + suffix)) for name in names])
    return None


def _in_order(
    checkpoint: Checkpoint, layer: str, found: dict[str, dict[int, str]]
) -> dict[str, list[str]]:
    try:
        order = projection_order(found)
    except ValueError as error:
        raise ValueError(f'{checkpoint.folder}: "{layer}": {error}') from None
    count = max(max(names) + 1 for names in found.values())
    for projection, names in found.items():
        if len(names) != count:
            absent = next(expert for expert in range(count) if expert not in names)
            raise ValueError(f'{checkpoint.folder}: "{layer}": expert {absent} has no {projection}')
    return {name: [found[name][expert] for expert in range(count)] for name in order}


def take_experts(
    checkpoint: Checkpoint, state: dict[str, torch.Tensor]
) -> dict[str, StoredExperts]:
    """The layers that have a quantized expert, by name. Their plain tensors leave `state`."""
    found: dict[str, dict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    quantized = set()
    for name in checkpoint.weights:
        if match := _NAME.fullmatch(name):
            layer, part = match["layer"] + "experts", match["part"]
            found[layer][_SYNONYMS.get(part, part)][int(match["expert"] or 0)] = name
            quantized |= {layer} if name in checkpoint.quantized else set()
    layers = {}
    for layer in sorted(quantized):
        projections = _in_order(checkpoint, layer, found[layer])
        biases = {part: _take_bias(names, state) for part, names in projections.items()}
        for name in (name for names in projections.values() for name in names):
            state.pop(f"{name}.weight" if f"{name}.weight" in state else name, None)
        present = {part: bias for part, bias in biases.items() if bias is not None}
        layers[layer] = StoredExperts(checkpoint, projections, present)
    return layers


def _activate(plain: Any, sums: torch.Tensor) -> torch.Tensor:
    activated: torch.Tensor = plain._apply_gate(sums) if plain.has_gate else plain.act_fn(sums)
    return activated


def _recognise(plain: Any, intermediate: int) -> dict[str, Any] | None:
    """The options of Experts that compute the same, on values large enough to meet any clamp."""
    generator = torch.Generator().manual_seed(0)
    sizes = torch.logspace(-1, 4, 16)[:, None]
    gate, up = torch.randn(2, len(sizes), intermediate, generator=generator) * sizes
    got = _activate(
        plain, _join([gate, up] if plain.has_gate else [gate], plain.is_concatenated, -1)
    )
    for name, function in _FUNCTIONS.items():
        if torch.allclose(got, function(gate) * (up if plain.has_gate else 1), 1e-5, 1e-5):
            return {"function": name}
    alpha, limit = getattr(plain, "alpha", None), getattr(plain, "limit", None)
    if alpha and limit:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
        if torch.allclose(got, gate * (alpha * gate).sigmoid() * (up + 1), 1e-5, 1e-5):
            return {"function": "clamped_swiglu", "swiglu_alpha": alpha, "swiglu_limit": limit}
    return None


class GatheredExperts(torch.nn.Module):
    """A Gather for each projection, around the function of `plain`, which gives up its weights."""

    down_proj: Gather

    def __init__(self, plain: torch.nn.Module, projections: dict[str, Gather]) -> None:
        super().__init__()
        for name in list(plain._parameters):
            if "_proj" in name:
                delattr(plain, name)
        self.function: Any = plain
        *self.first, _ = projections
        for name, projection in projections.items():
            self.add_module(name, projection)

    def forward(
        self, x: torch.Tensor, ids: torch.Tensor, routing_weights: torch.Tensor
    ) -> torch.Tensor:
        sums = [getattr(self, name)(x, ids) for name in self.first]
        activated = _activate(self.function, _join(sums, self.function.is_concatenated, -1))
        results: torch.Tensor = self.down_proj(activated, ids)
        return (results * routing_weights[..., None].float()).sum(-2).to(x.dtype)


def _stored_scales(experts: Experts) -> dict[str, str]:
    """A checkpoint has the scale of each projection's inputs under that projection."""
    names = {f"{name}.input_scale": "input_scale" for name in experts.order}
    return names | {"down_proj.input_scale": "intermediate_scale"}


def _name_scales_as_stored(experts: Experts, state: dict[str, Any], prefix: str, _: Any) -> None:
    names = _stored_scales(experts)
    held = {name: state.pop(prefix + name, None) for name in set(names.values())}
    state |= {
        prefix + key: held[name].clone() for key, name in names.items() if held[name] is not None
    }


def _name_scales_as_held(experts: Experts, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for key, name in _stored_scales(experts).items():
        if prefix + key in state:
            state[prefix + name] = state.pop(prefix + key)


def experts_module(
    plain: Any, stored: StoredExperts, device: Device, dtype: torch.dtype, asked: Asked
) -> torch.nn.Module | None:
    """What stands in for Transformers' module. None if libbq cannot run these experts."""
    formats = stored.formats()
    if getattr(plain, "has_post_expert_norm", False) or any(
        len(each) > 1 or "plain" in each for each in formats
    ):
        return None
    projections = {name: stored.read(name) for name in stored.projections}
    down = projections["down_proj"][0].matrix
    function = _recognise(plain, down.k)
    alike = all(each == {down.format} for each in formats) and not down.format.startswith("affine")
    if function and alike and not any(map(stored.is_reordered, projections)):
        *first, last = stored.projections.values()
        form = form_of(stored.checkpoint, [name for names in first for name in names], asked)
        if form and down.format == "nvfp4":
            form["intermediate_scale"] = largest_scale(stored.checkpoint, last)
        experts: Any = (EveryPair if _takes_every_pair(plain) else Experts)(
            projections,
            stored.biases,
            top_k=getattr(getattr(plain, "config", None), "num_experts_per_tok", None) or 1,
            interleaved="gate_up_proj" in projections and not plain.is_concatenated,
            device=device,
            dtype=dtype,
            **function,
            **form,
        )
        experts.register_state_dict_post_hook(_name_scales_as_stored)
        experts.register_load_state_dict_pre_hook(_name_scales_as_held)
        return cast(Experts, experts)
    if _takes_every_pair(plain):
        return None
    gathers = {
        name: stored.gather(name)(
            tensors,
            stored.biases.get(name),
            device=device,
            dtype=dtype,
            **form_of(stored.checkpoint, stored.projections[name], asked),
        )
        for name, tensors in projections.items()
    }
    return GatheredExperts(plain, gathers)
