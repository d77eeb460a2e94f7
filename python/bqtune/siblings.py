"""q, k and v, or gate and up, as one product, with no change to the module that calls them.

Each stays a layer under its own name, so hooks, adapters and a state_dict find it. All hold one
payload, and any can compute the whole product and take its columns. That alone is right for every
input and order of calls. To be fast, the first leaves the other columns for its siblings, who take
them only if all of this holds:

- They are on the same thread, and within the same call of their parent.
- They are given the very same tensor, and have the same payload.
- Nothing can have written to that tensor. The parent's source shows that it does not (forwards.py),
  no hook or unknown wrapper has run, and PyTorch has counted no write, where it counts.
"""

import copy
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.modules import module as every_module

from . import native, operators
from .canonical import Matrix, QuantizedTensor
from .dense import Linear
from .forwards import Use
from .fusing import fuse
from .module import MatrixModule
from .projections import Projection
from .weight import Parts

# tuner/model/engines.c has the same.
GROUPS = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("w1", "w3")
NEVER_FUSED = "cross", "encoder_attn"

_LOADED = object()  # in a state_dict, for a weight that its parent has loaded


class _Call(threading.local):
    """This thread's call of a parent, and the product that is waiting in it."""

    def __init__(self) -> None:
        self.may_share = False
        self.product: _Product | None = None


class _Product:
    def __init__(self, x: torch.Tensor, payload: torch.Tensor, columns: Any) -> None:
        self.x, self.version, self.payload = x, _version(x), payload
        self.columns: list[torch.Tensor | None] = list(columns)


_call = _Call()


def _version(x: torch.Tensor) -> int:
    return 0 if torch.compiler.is_compiling() or x.is_inference() else x._version


def _has_hooks(module: Any) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


class Sibling(Projection):
    """Some rows of a payload. `siblings` has all its matrices, and `place` is this one's."""

    siblings: dict[str, Matrix]
    widths: list[int]
    place: int
    use: Use

    def forward(self, x: torch.Tensor, x_scales: torch.Tensor | None = None) -> torch.Tensor:
        shares = _call.may_share and x_scales is None and not _has_hooks(self)
        product, payload = _call.product if shares else None, self.payload
        if (
            product is None
            or product.x is not x
            or product.payload is not payload
            or product.version != _version(x)
            or product.columns[self.place] is None
        ):
            sizes, scales = (sum(self.widths), self.in_features), self._scaling(x_scales)
            arguments = x, payload, None, *sizes, self.input_scale, *scales
            whole = operators.call(operators.linear, *arguments)
            product = _Product(x, payload, whole.split_with_sizes(self.widths, -1))
            _call.product = product if shares else None
        y: Any = product.columns[self.place]
        product.columns[self.place] = None
        if (bias := self.bias) is not None:
            y = y + bias.to(y.dtype)
        elif not (shares and self.use.elementwise):
            y = y.contiguous()
        return y  # type: ignore[no-any-return]

    def _scaling(self, x_scales: torch.Tensor | None) -> tuple[Any, ...]:
        return x_scales, None if x_scales is None else self.like.dtype

    def extra_repr(self) -> str:
        return f"rows {self.first_row} to {self.first_row + self.out_features - 1} of {super().extra_repr()}"

    def whole(self) -> MatrixModule:
        """All the siblings as one layer, with this one's very buffers."""
        whole = copy.copy(self)
        whole.matrices = self.siblings
        object.__setattr__(whole, "__class__", Linear)
        return whole

    def _among_siblings(self, parts: Parts) -> Parts:
        (own,) = parts
        every = self.whole().read_parts()
        every[self.place] = own
        return every

    def read_parts(self) -> list[QuantizedTensor]:
        own = self.whole().read_parts()[self.place]
        return [
            QuantizedTensor(own.matrix, own.codes.clone(), own.scales.clone(), own.tensor_scale)
        ]

    def update_parts(self, parts: Parts) -> None:
        self.whole().update_parts(self._among_siblings(parts))

    def _replace(self, parts: Parts, storage: torch.Tensor | None = None) -> None:
        _assign(self.whole(), self._among_siblings(parts))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        if state_dict.get(f"{prefix}weight") is not _LOADED:
            return super()._load_from_state_dict(state_dict, prefix, *others)
        keys = self._state_keys(prefix, "").values()
        rest = {key: value for key, value in state_dict.items() if key not in keys}
        return torch.nn.Module._load_from_state_dict(self, rest, prefix, *others)


def _assign(whole: MatrixModule, parts: Parts) -> None:
    """As a new payload. It is refused as an update would be, where that is not one product."""
    fuse(parts)
    whole._replace(parts)


def split(whole: Linear, biases: Sequence[torch.Tensor | None], use: Use) -> Iterator[Sibling]:
    """A layer for each part of one product."""
    matrices = list(whole.matrices.values())
    widths = [matrix.n for matrix in matrices]
    for place, (matrix, bias) in enumerate(zip(matrices, biases, strict=True)):
        tied = Linear(
            whole,
            device=whole.weight.device,
            dtype=whole.weight.dtype,
            quantize_activations=whole.problem.quantize_activations,
            scaling=whole.problem.scaling,
            input_scale=whole.input_scale,
        )
        tied._add_bias("bias", bias, matrix.n)
        part = Sibling.adopt(tied)
        part.siblings, part.widths, part.place, part.use = whole.matrices, widths, place, use
        part.matrix, part.matrices = matrix, {"": matrix}
        part.first_row, part.out_features = sum(widths[:place]), matrix.n
        yield part


def _is_harmless(child: Any, name: str, names: tuple[str, ...]) -> bool:
    """peft's wrappers write to no input."""
    kind = type(child)
    known = name not in names or kind is Sibling or kind.__module__.startswith("peft.")
    return child is None or (known and not _has_hooks(child))


def _enter(parent: Any, _args: Any) -> None:
    _call.product = None
    _call.may_share = not (
        every_module._global_forward_hooks or every_module._global_forward_pre_hooks
    ) and all(
        _is_harmless(child, name, parent.fused_layers) for name, child in parent._modules.items()
    )


def _leave(_parent: Any, _args: Any, _result: Any) -> None:
    _call.product, _call.may_share = None, False


def _load_together(
    parent: torch.nn.Module, state: dict[str, Any], prefix: str, metadata: Any, *_others: Any
) -> None:
    """One repacking for each payload, as parts that share a tensor scale need.

    Whatever is missing or wrong is left for each layer to report.
    """
    groups: dict[int, dict[str, Sibling]] = defaultdict(dict)
    for name, layer in parent.named_modules():
        if isinstance(layer, Sibling):
            groups[id(layer.payload)][f"{prefix}{name}."] = layer
    for group in groups.values():
        layers = dict(sorted(group.items(), key=lambda item: item[1].place))
        first = next(iter(layers.values()))
        try:
            parts = [layer._parts_of_state(state, key)[0] for key, layer in layers.items()]
            if metadata.get("assign_to_params_buffers") and len(parts) == len(first.widths):
                _assign(first.whole(), parts)
            else:
                first.whole().update_parts(parts)
        except (AttributeError, KeyError, ValueError, native.Error):
            continue
        for key, layer in layers.items():
            layer.payload, state[f"{key}weight"] = first.payload, _LOADED


def watch(parent: Any) -> None:
    """Lets the siblings among a module's children share their products."""
    parent.fused_layers = tuple(n for n, each in parent.named_children() if type(each) is Sibling)
    parent.register_forward_pre_hook(_enter)
    parent.register_forward_hook(_leave, always_call=True)
    parent.register_load_state_dict_pre_hook(_load_together)
