"""How an inference engine's loader hands weights to libbq. Nothing here knows which engine.

A loader fills plain arrays, with parts joined along n and experts stacked. Those arrays lie in the
very memory that the payload will have. So packing needs room for only one layer's copy, a reload
finds them where they were, and the engine holds nothing but payloads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from . import words
from .canonical import Matrix, QuantizedTensor, format_row
from .native import ALIGNMENT

Role = Literal["codes", "scales", "tensor_scales", "input_scales", "zero_points", "groups", "shape"]
Arrays = dict[Role, torch.Tensor]

_DUMMY_SCALE = 2.0**-14  # under which the largest code is about as large as a real weight


@dataclass(frozen=True)
class Scheme:
    """What a checkpoint declares of a layer, and what it calls the layer's arrays."""

    format: str
    activations: Literal["plain", "dynamic", "calibrated"]
    names: Mapping[Role, str]
    divides: bool = False  # whether tensor scales and input scales are stored as reciprocals
    packing: words.Packing | None = None  # of integers
    reordered: bool = False  # in activation order
    activation_format: str = "weights"  # or under W4A8, the FP8 of its inputs

    @property
    def bits(self) -> int:
        return int(format_row(self.format).info.code_bits)

    def only_checks(self, role: Role) -> bool:
        """Whether the array says nothing that the scheme does not."""
        implied = {"zero_points": self.format.startswith("int"), "groups": not self.reordered}
        return implied.get(role, role == "shape")

    def unpack(self, role: Role, loaded: torch.Tensor) -> torch.Tensor:
        """A whole tensor of a checkpoint of integers, as it is staged."""
        assert self.packing
        if role == "codes":
            return words.codes(loaded, self.packing)
        if role == "zero_points":
            return words.zero_points(loaded, self.packing, self.bits)
        return loaded.T if role == "scales" and self.packing != "rows" else loaded

    def check(self, role: Role, loaded: torch.Tensor) -> None:
        size = format_row(self.format).info.block_columns or len(loaded)
        if role == "zero_points" and (self.unpack(role, loaded) != 2 ** (self.bits - 1)).any():
            raise ValueError("its zero points are not those of sym; check its checkpoint_format")
        if (
            role == "groups"
            and (loaded != words.usual_groups(len(loaded), size, loaded.device)).any()
        ):
            raise ValueError("its g_idx is in activation order, which desc_act does not declare")

    @property
    def scaling(self) -> str:
        """What nvfp4 calibrates is a tensor scale, under which it finds its blocks' scales."""
        is_static = self.activations == "calibrated" and not format_row(self.format).tensor_scale
        return "static" if is_static else "dynamic"

    def block(self) -> tuple[int, int]:
        """The rows and columns that a split of the matrix must keep together."""
        info = format_row(self.format).info
        return info.block_rows or 1, info.block_columns or info.k_multiple


@dataclass(frozen=True)
class Projection:
    """Parts with these numbers of rows, for each of `experts` or else once."""

    scheme: Scheme
    rows: tuple[int, ...]
    k: int
    experts: int = 0

    @property
    def matrices(self) -> list[Matrix]:
        return [Matrix(self.scheme.format, n, self.k) for n in self.rows]

    @property
    def scale_rows(self) -> list[int]:
        """Each part begins a new block."""
        return [-(-n // self.scheme.block()[0]) for n in self.rows]

    def _row(self) -> QuantizedTensor:
        return QuantizedTensor.zeros(Matrix(self.scheme.format, 1, self.k))

    def outlines(self) -> Arrays:
        """The arrays to load, on the meta device. E8M0 is bytes, as most checkpoints have it."""
        row, stack = self._row(), (self.experts,) if self.experts else ()
        scale_type = torch.uint8 if row.scales.dtype == torch.float8_e8m0fnu else row.scales.dtype
        kinds = {
            "codes": ((sum(self.rows), row.codes.shape[1]), row.codes.dtype),
            "scales": ((sum(self.scale_rows), row.scales.shape[1]), scale_type),
            "zero_points": ((sum(self.rows), row.scales.shape[1]), torch.int16),
            "groups": ((len(self.rows), self.k), torch.int32),
        }
        outlines: Arrays = {}
        for role in self.scheme.names:
            shape, dtype = kinds.get(role, ((len(self.rows),), torch.float32))
            shape = (0,) if self.scheme.only_checks(role) else shape
            outlines[role] = torch.empty(*stack, *shape, dtype=dtype, device="meta")
        return outlines

    def _factors(self, stored: torch.Tensor) -> torch.Tensor:
        return 1 / stored if self.scheme.divides else stored

    def order(self, arrays: Arrays) -> torch.Tensor:
        """The input that each column of a reordered layer's tensors takes."""
        return words.order_of(arrays["groups"], self.scheme.block()[1])

    def tensors(self, arrays: Arrays) -> list[list[QuantizedTensor]]:
        """For each part, views of every expert's."""
        arrays = dict(arrays)
        if self.scheme.reordered:
            order = self.order(arrays)
            arrays["codes"] = words.take_columns(arrays["codes"], order, self.scheme.bits)
        if self.scheme.format.startswith("uint"):
            arrays["scales"] = torch.stack([arrays["scales"], arrays["zero_points"].float()], -1)
        stacks = {role: each if self.experts else each[None] for role, each in arrays.items()}
        codes = stacks["codes"].split(list(self.rows), 1)
        outer: Sequence[torch.Tensor | None] = [None] * len(self.rows)
        if "scales" not in stacks:
            scales = stacks["tensor_scales"][..., None].split(1, 1)
        else:
            scales = stacks["scales"].view(self._row().scales.dtype).split(self.scale_rows, 1)
            if "tensor_scales" in stacks:
                outer = self._factors(stacks["tensor_scales"]).unbind(1)
        parts = zip(codes, scales, outer, strict=True)
        return [QuantizedTensor.unstack(self.scheme.format, *part) for part in parts]

    def input_scale(self, arrays: Arrays) -> torch.Tensor:
        """Parts and experts share their input. The largest of their scales clips it for none."""
        scale = self._factors(arrays["input_scales"]).max()
        if not 0 < float(scale) < torch.inf:
            name = self.scheme.names["input_scales"]
            raise ValueError(f"{name} gives a scale of {float(scale)}; expected one above 0")
        return scale

    def make_valid(self, arrays: Arrays) -> None:
        """For an engine's dummy weights, whose scales may be negative or unset."""
        for role, value in ("tensor_scales", _DUMMY_SCALE), ("input_scales", 2.0**-4):
            if role in arrays:
                arrays[role].fill_(1 / value if self.scheme.divides else value)
        if self.scheme.reordered:
            groups = arrays["groups"]
            groups.copy_(words.usual_groups(self.k, self.scheme.block()[1], groups.device))
        if self.scheme.packing:
            arrays["scales"].fill_(2.0 ** -(self.scheme.bits + 4))
            if "zero_points" in arrays:
                arrays["zero_points"].fill_(2 ** (self.scheme.bits - 1))
        elif "scales" in arrays:
            scale = torch.full_like(
                self._row().scales, 1.0 if "tensor_scales" in arrays else _DUMMY_SCALE
            )
            arrays["scales"].copy_(scale.view(arrays["scales"].dtype))


def as_staged(loaded: torch.Tensor, staged: torch.Tensor) -> torch.Tensor:
    """A checkpoint's block or row scales, as a matrix that a copy by value leaves right."""
    if loaded.dtype in (torch.uint8, torch.float8_e8m0fnu):
        is_bytes = staged.element_size() == 1
        loaded = loaded.view(staged.dtype if is_bytes else torch.float8_e8m0fnu)
    if loaded.dim() == 4:  # ModelOpt's blocks
        return loaded[:, 0, :, 0]
    return loaded[:, None] if loaded.dim() == 1 else loaded


class Arena:
    """One layer's memory: first these arrays, side by side, and then their payload.

    It starts as NaN in every type of scale, so that libbq refuses what a loader has missed.
    """

    def __init__(self, outlines: Mapping[str, torch.Tensor], size: int, device: torch.device):
        self._outlines, self._starts, end = outlines, {}, 0
        for name, outline in outlines.items():
            self._starts[name] = end + -end % ALIGNMENT
            end = self._starts[name] + outline.nbytes
        self.memory = torch.full((max(size, end),), 0xFF, dtype=torch.uint8, device=device)

    def array(self, name: str) -> torch.Tensor:
        outline = self._outlines[name]
        span = self.memory[self._starts[name] :][: outline.nbytes]
        return span.view(outline.dtype).view(outline.shape)

    def stub(self, name: str) -> torch.Tensor:
        """No elements, at the array's place. One of a byte each says that it is packed bytes."""
        empty = self.array(name).flatten()[:0]
        return empty.view(torch.uint8) if empty.element_size() == 1 else empty

    def reserve(self, size: int) -> None:
        """Loses the contents."""
        if size > len(self.memory):
            self.memory = self.memory.new_empty(size)
