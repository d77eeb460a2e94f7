"""q, k and v, or gate and up, as one product, with no change to the code that calls them.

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
import functools
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.modules import module as every_module

from . import native
from .canonical import Matrix, QuantizedTensor
from .dense import Linear
from .forwards import shared_use
from .fusing import fuse
from .module import MatrixModule
from .norms import Normed
from .operators import call, linear
from .projections import Projection
from .weight import Parts

# tuner/model/engines.c has the same.
GROUPS = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("w1", "w3")
NEVER_FUSED = "cross", "encoder_attn"

# Its input, the version of that if PyTorch counts, its payload, and the columns not yet taken.
_Product = tuple[torch.Tensor, int | None, torch.Tensor | None, list[torch.Tensor | None]]
_LOADED = object()  # in a state_dict, for a weight that its parent has loaded


class _Call(threading.local):
    """This thread's call of a parent, and the product that is waiting in it."""

    def __init__(self) -> None:
        self.may_share = False
        self.product: _Product | None = None


_call = _Call()


class Sibling(Projection):
    """Some rows of a payload. `siblings` has all its matrices, and `place` is this one's.

    Sharing saves only some microseconds of host time, so `forward` spends few: it calls no helper
    on the way to a waiting product, and reads its tensors past Module.__getattr__.
    """

    is_part = True
    siblings: dict[str, Matrix]
    widths: list[int]
    place: int
    strided: bool  # its parent takes a view of the product

    def forward(
        self, x: torch.Tensor | Normed, x_scales: torch.Tensor | None = None
    ) -> torch.Tensor:
        x = x.tensor() if isinstance(x, Normed) else x
        shares = _call.may_share and not self._is_hooked() and x_scales is None
        y: Any = None
        if shares and _call.product is not None:
            given, version, payload, columns = _call.product
            if (
                given is x
                and payload is self._buffers["payload"]
                and (version is None or version == x._version)
            ):
                y, columns[self.place] = columns[self.place], None
        if y is None:
            y = self._multiply(x, x_scales, shares)
        if (bias := self._parameters["bias"]) is not None:
            return y + bias.to(y.dtype)  # type: ignore[no-any-return]
        return y if shares and self.strided else y.contiguous()  # type: ignore[no-any-return]

    def _multiply(self, x: torch.Tensor, x_scales: torch.Tensor | None, shares: bool) -> Any:
        payload, n, k = self._buffers["payload"], sum(self.widths), self.in_features
        dtype = None if x_scales is None else self.like.dtype
        whole = call(linear, x, payload, None, n, k, self.input_scale, x_scales, dtype)
        columns: list[Any] = list(whole.split_with_sizes(self.widths, -1))
        y, columns[self.place] = columns[self.place], None
        uncounted = torch.compiler.is_compiling() or x.is_inference()
        _call.product = (x, None if uncounted else x._version, payload, columns) if shares else None
        return y

    def extra_repr(self) -> str:
        return f"{self.out_features} rows from {self.first_row} of {super().extra_repr()}"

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


def split(
    whole: Linear, biases: Sequence[torch.Tensor | None], strided: Sequence[bool]
) -> Iterator[Sibling]:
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
            activation_format=whole.problem.activation_format,
            input_scale=whole.input_scale,
        )
        tied._add_bias("bias", bias, matrix.n)
        part = Sibling.adopt(tied)
        part.siblings, part.widths, part.place = whole.matrices, widths, place
        part.strided = strided[place]
        part.matrix, part.matrices = matrix, {"": matrix}
        part.first_row, part.out_features = sum(widths[:place]), matrix.n
        yield part


def _may_share(parent: Any) -> bool:
    """Whatever has replaced a sibling sees its input. peft's wrappers write to none."""
    for name in parent.fused_layers:
        child = parent._modules[name]
        if type(child) is not Sibling and (
            not type(child).__module__.startswith("peft.")
            or child._forward_hooks
            or child._forward_pre_hooks
            or "forward" in child.__dict__
        ):
            return False
    return not (every_module._global_forward_hooks or every_module._global_forward_pre_hooks)


@functools.cache
def _sharing(base: Any, judged: Any) -> Any:
    """The parent's class, with a forward that opens a call. Hooks would cost twice the time.

    `judged` is the forward whose source allows sharing, if any. The class may be patched later.
    """

    @functools.wraps(base.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        _call.product, _call.may_share = None, base.forward is judged and _may_share(self)
        try:
            return base.forward(self, *args, **kwargs)
        finally:
            _call.product, _call.may_share = None, False

    def reduce(self: Any, _protocol: int) -> Any:
        return _blank_parent, (base, self.fused_uses), self.__getstate__()

    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": base.__module__}
    return type(base.__name__, (base,), members)


def _blank_parent(base: Any, uses: dict[tuple[str, ...], frozenset[str]]) -> Any:
    """A copy may meet another forward: a patched one, or that of another release."""
    found = ((shared_use(base.forward, group), strided) for group, strided in uses.items())
    still_holds = all(use and use.strided >= strided for use, strided in found)
    return object.__new__(_sharing(base, base.forward if still_holds else None))


def _load_together(
    parent: torch.nn.Module, state: dict[str, Any], prefix: str, metadata: Any, *_others: Any
) -> None:
    """One repacking for each payload, as parts that share a tensor scale need, and one input scale.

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
        scales = [f"{key}input_scale" for key in layers if f"{key}input_scale" in state]
        state |= {key: max(map(state.__getitem__, scales)) for key in scales}


def watch(parent: Any) -> None:
    """Lets the siblings among a module's children share their products."""
    layers = {name: each for name, each in parent.named_children() if type(each) is Sibling}
    groups = {tuple(n for n in layers if layers[n].payload is e.payload) for e in layers.values()}
    parent.fused_layers = tuple(layers)
    parent.fused_uses = {g: frozenset(n for n in g if layers[n].strided) for g in groups}
    base: Any = type(parent)
    parent.__class__ = _sharing(base, base.forward)
    parent.register_load_state_dict_pre_hook(_load_together)
