"""Canonical tensors: row-major codes with plain, unswizzled scales, as PyTorch tensors."""

import ctypes
import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar

import torch

from . import native
from .native import runtime

Device = torch.device | str
Form = bool | Literal["auto"]  # whether activations are quantized
_Class = TypeVar("_Class")

ACTIVATIONS = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
_CODE_DTYPES = {b"E4M3": torch.float8_e4m3fn}  # any other is bytes
_SCALE_DTYPES = {"e8m0": torch.float8_e8m0fnu, "e4m3": torch.float8_e4m3fn}  # any other is float


def activation_name(dtype: torch.dtype) -> str:
    for name, known in ACTIVATIONS.items():
        if dtype == known:
            return name
    raise ValueError(f"activations are {dtype}; expected bfloat16, float16 or float32")


def _with_every_field(cls: type[_Class]) -> type[_Class]:
    for key, default in native.FIELD_DEFAULTS.items():
        if key != "activation" and key not in cls.__annotations__:
            cls.__annotations__[key] = type(default)
            setattr(cls, key, default)
    return cls


@dataclass(frozen=True)
@_with_every_field
class Problem:
    """A bq_problem without its activation type. It also has libbq's fields not named here."""

    op: str
    format: str
    n: int = 0
    k: int = 0
    experts: int = 0
    top_k: int = 0
    hidden: int = 0
    intermediate: int = 0
    function: str = "none"
    gating: str = "none"
    quantize_activations: Form = False
    backward_override: str = "quantized"
    scaling: str = "dynamic"
    activation_format: str = "weights"
    residual: bool = False
    starts_norm: bool = False
    finishes_norm: bool = False
    batch_invariant: bool = False

    @property
    def part_count(self) -> int:
        """Of its weights, as bq_experts.h lists them."""
        return (self.experts or 1) * (1 + (self.gating == "separate") + (self.op == "moe"))

    @property
    def outputs(self) -> int:
        """The columns of y."""
        if self.op in ("embedding", "moe"):
            return self.k or self.hidden
        return self.n if self.gating == "none" else self.n // 2

    @property
    def x_format(self) -> str:
        """Of its quantized activations."""
        return self.format if self.activation_format == "weights" else self.activation_format

    @property
    def folds_norms(self) -> bool:
        """Whether it can, and loses no speed by it on any device.

        A fixed scale would meet x before its norm. cuBLASLt, which may be all that runs activations
        that are always quantized, and some affine kernels have no epilogues.
        """
        if self.quantize_activations != "auto":
            return not (self.quantize_activations or self.format.startswith("affine"))
        return self.scaling == "dynamic" and self.x_format == self.format != "nvfp4"

    def in_form(
        self, form: Form, scaling: str = "dynamic", activation_format: str = "weights"
    ) -> Self:
        return replace(
            self, quantize_activations=form, scaling=scaling, activation_format=activation_format
        )

    def as_op(self, op: str) -> Self:
        """For a tied layer. An embedding has no activations."""
        return replace(self.in_form(False) if op == "embedding" else self, op=op)

    def keys_set(self) -> dict[str, str | int]:
        """Its JSON. Defaults are left out, so a later field changes no stored problem."""
        values = ((key, getattr(self, key)) for key in self.__dataclass_fields__)
        return {"op": self.op, "format": self.format} | {
            key: value for key, value in values if value != native.FIELD_DEFAULTS[key]
        }

    def struct(self, dtype: torch.dtype = torch.bfloat16) -> native.bq_problem:
        problem = native.bq_problem()
        text = json.dumps({**self.keys_set(), "activation": activation_name(dtype)})
        runtime.bq_problem_from_json(text.encode(), problem)
        return problem


@functools.cache
def format_row(name: str) -> native.bq_format_row:
    value = ctypes.c_int()
    runtime.bq_format_find(name.encode(), value)
    row: native.bq_format_row = runtime.bq_format_row_of(value).contents
    return row


@dataclass(frozen=True)
class Matrix:
    """The format and size of W[n, k]."""

    format: str
    n: int
    k: int

    def __post_init__(self) -> None:
        problem_of(self, "dense").struct()


def problem_of(matrix: Matrix, op: str, experts: int = 0) -> Problem:
    return Problem(op, matrix.format, matrix.n, matrix.k, experts)


def _arrays_of(matrix: Matrix) -> dict[str, tuple[torch.dtype, tuple[int, ...]]]:
    """The type and shape of the codes and of the scales."""
    row = format_row(matrix.format)
    info = row.info
    codes = matrix.n, matrix.k * info.code_bits // 8
    scales = (
        -(-matrix.n // (info.block_rows or matrix.n)),
        -(-matrix.k // (info.block_columns or matrix.k)),
    )
    scale_type = native.SCALE_TYPES[info.scale_type]
    if scale_type in ("affine", "zero_point"):
        return {"codes": (torch.uint8, codes), "scales": (torch.float32, (*scales, 2))}
    return {
        "codes": (_CODE_DTYPES.get(row.element.contents.name, torch.uint8), codes),
        "scales": (_SCALE_DTYPES.get(scale_type, torch.float32), scales),
    }


def activation_arrays(problem: Problem) -> tuple[torch.dtype, torch.dtype, int]:
    """The types of prequantized codes and of their scales, and how many scales a row has."""
    arrays = _arrays_of(Matrix(problem.x_format, 1, problem.k or problem.hidden))
    return arrays["codes"][0], arrays["scales"][0], arrays["scales"][1][1]


@dataclass(frozen=True, eq=False)
class QuantizedTensor:
    """A canonical weight. Only nvfp4 has a tensor scale."""

    matrix: Matrix
    codes: torch.Tensor
    scales: torch.Tensor
    tensor_scale: float = 1.0

    def __post_init__(self) -> None:
        for name, (dtype, shape) in _arrays_of(self.matrix).items():
            array = getattr(self, name)
            if (array.dtype, array.shape) != (dtype, shape):
                raise ValueError(
                    f"the {name} are {array.dtype} {list(array.shape)}; "
                    f"expected {dtype} {list(shape)} for {self.matrix}"
                )
            if not array.is_contiguous() or array.device != self.codes.device or array.is_meta:
                raise ValueError("the codes and scales must be contiguous, and on one real device")

    @classmethod
    def zeros(cls, matrix: Matrix) -> Self:
        arrays = _arrays_of(matrix).values()
        codes, scales = (torch.empty(shape, dtype=dtype, device="cpu") for dtype, shape in arrays)
        for array in codes, scales:
            array.view(torch.uint8).zero_()
        return cls(matrix, codes, scales)

    @classmethod
    def unstack(
        cls,
        format: str,
        codes: torch.Tensor,
        scales: torch.Tensor,
        tensor_scales: torch.Tensor | Sequence[float] | None = None,
    ) -> list[Self]:
        """Views of each expert in arrays that have one more dimension, at the front."""
        if codes.dim() != 3 or scales.shape[:1] != codes.shape[:1]:
            raise ValueError(
                f"the codes are {list(codes.shape)} and the scales {list(scales.shape)}; "
                "expected three dimensions of codes, and as many experts in both"
            )
        experts, n, width = codes.shape
        matrix = Matrix(format, n, width * 8 // format_row(format).info.code_bits)
        given = [1.0] * experts if tensor_scales is None else tensor_scales
        outer = torch.as_tensor(given, dtype=torch.float32, device="cpu").flatten().tolist()
        if len(outer) != experts:
            raise ValueError(f"there are {len(outer)} tensor scales; expected {experts}")
        arrays = zip(codes.detach(), scales.detach(), outer, strict=True)
        return [cls(matrix, *each) for each in arrays]

    def to(self, device: Device) -> Self:
        return replace(self, codes=self.codes.to(device), scales=self.scales.to(device))

    def dequantize(self) -> torch.Tensor:
        """W as float32, on the CPU."""
        host = self.to("cpu")
        values = torch.empty(self.matrix.n, self.matrix.k, dtype=torch.float32, device="cpu")
        runtime.bq_dequantize(struct_of(host), 0, self.matrix.n, values.data_ptr())
        return values


def struct_of(tensor: QuantizedTensor) -> native.bq_tensor:
    """Points into the tensor, which must outlive it."""
    return native.bq_tensor(
        format=format_row(tensor.matrix.format).format,
        on_device=not tensor.codes.is_cpu,
        n=tensor.matrix.n,
        k=tensor.matrix.k,
        codes=tensor.codes.data_ptr(),
        scales=tensor.scales.data_ptr(),
        tensor_scale=tensor.tensor_scale,
    )


def quantize(values: torch.Tensor, format: str, scale_rule: str = "rceil") -> QuantizedTensor:
    """Quantizes a matrix of finite values, on the CPU."""
    if values.dim() != 2:
        raise ValueError(f"the values have shape {list(values.shape)}; expected [n, k]")
    rule = native.value_of("the scale rule", scale_rule, native.SCALE_RULES)
    tensor = QuantizedTensor.zeros(Matrix(format, *values.shape))
    floats = values.detach().to("cpu", torch.float32).contiguous()
    struct = struct_of(tensor)
    runtime.bq_quantize(floats.data_ptr(), rule, struct)
    return replace(tensor, tensor_scale=struct.tensor_scale)
