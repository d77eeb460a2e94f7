"""A checkpoint in any dialect, read by libbq_checkpoint. Whatever it returns is a copy."""

import ctypes
import functools
import itertools
import math
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from . import native
from .canonical import Matrix, QuantizedTensor, _arrays_of
from .native import checkpoints, runtime

_matrix = functools.cache(Matrix)  # making one checks it, and a model may have 50,000
_ACTIVATION_SCHEMES = "plain", "dynamic", "calibrated"
_ARRAY_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F64": torch.float64,
}


@dataclass(frozen=True)
class StoredWeight:
    """A matrix, or a stack of them. `format` is one of libbq's, or "plain"."""

    format: str
    matrices: int
    n: int
    k: int
    stacked: bool
    transposed: bool  # its n rows are the inputs
    activations: str = "plain"  # as declared: or "dynamic", or "calibrated"
    reordered: bool = False  # in activation order
    activation_format: str = "weights"  # or, where it declares W4A8, the FP8 of its inputs

    @property
    def matrix(self) -> Matrix:
        return _matrix(self.format, self.n, self.k)

    @property
    def bytes(self) -> int:
        """In canonical form. A plain one counts as 16-bit floats."""
        plain = [(torch.float16, (self.n, self.k))]
        arrays = plain if self.format == "plain" else list(_arrays_of(self.matrix).values())
        return self.matrices * sum(dtype.itemsize * math.prod(shape) for dtype, shape in arrays)


def _is_quantized(module: native.bq_module) -> bool:
    return bool(native.STORAGES[module.scheme.contents.storage] != "plain")


def _describe(module: native.bq_module) -> StoredWeight:
    name = runtime.bq_format_row_of(module.scheme.contents.format).contents.name.decode()
    format = name if _is_quantized(module) else "plain"
    scheme = module.scheme.contents
    activations = _ACTIVATION_SCHEMES[scheme.activations]
    x_format = ("weights", *native.FORMATS)[scheme.activation_format]
    shape = module.matrices, module.n, module.k, module.stacked, module.transposed
    return StoredWeight(format, *shape, activations, scheme.reordered, x_format)


class _Rows:
    """Owns the arrays of a bq_tensor, for as long as a PyTorch tensor views one."""

    def __init__(self, module: native.bq_module, matrix: int, rows: int) -> None:
        self.tensor = native.bq_tensor()
        checkpoints.bq_module_read_sorted(module, matrix, 0, rows, self.tensor)
        weakref.finalize(self, runtime.bq_tensor_free, self.tensor).atexit = False

    def view(self, address: int, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
        memory: Any = (ctypes.c_uint8 * math.prod(shape) * dtype.itemsize).from_address(address)
        memory.owner = self
        return torch.frombuffer(memory, dtype=dtype).view(shape)


class Checkpoint:
    """`path` is a model's folder or one safetensors file. Opening reads only headers."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._handle = ctypes.c_void_p()
        checkpoints.bq_checkpoint_open(os.fsencode(path), self._handle)
        weakref.finalize(self, checkpoints.bq_checkpoint_close, self._handle)
        self.folder = Path(os.fsdecode(checkpoints.bq_checkpoint_folder(self._handle)))
        modules = self._each(checkpoints.bq_checkpoint_module)
        self._modules = {module.name.decode(): module for module in modules}
        self.weights = {name: _describe(module) for name, module in self._modules.items()}
        self.quantized = {name: w for name, w in self.weights.items() if w.format != "plain"}

    def _each(self, item_at: Callable[[ctypes.c_void_p, int], Any]) -> Iterator[Any]:
        pointers = (item_at(self._handle, index) for index in itertools.count())
        return (pointer.contents for pointer in itertools.takewhile(bool, pointers))

    def read(self, name: str, matrix: int = 0) -> QuantizedTensor:
        """A quantized module's weight, or one matrix of its stack."""
        if self.quantized[name].reordered:
            raise ValueError(f'"{name}" is in activation order; use read_sorted and order')
        return self.read_sorted(name, matrix)

    def order(self, name: str) -> torch.Tensor:
        """The input that each column of `read_sorted(name)` takes."""
        order = torch.empty(self.weights[name].k, dtype=torch.int32, device="cpu")
        checkpoints.bq_module_order(self._modules[name], order.data_ptr())
        return order.long()

    def read_sorted(self, name: str, matrix: int = 0) -> QuantizedTensor:
        """With its columns sorted by group, if it is in activation order."""
        stored = self.quantized[name]
        rows, arrays = _Rows(self._modules[name], matrix, stored.n), _arrays_of(stored.matrix)
        codes, scales = (rows.view(getattr(rows.tensor, key), *arrays[key]) for key in arrays)
        return QuantizedTensor(stored.matrix, codes, scales, rows.tensor.tensor_scale)

    def tensor_scale(self, name: str) -> float:
        """That of `read(name)`, with no more than a row read."""
        return float(_Rows(self._modules[name], 0, 1).tensor.tensor_scale)

    def input_scale(self, name: str, matrix: int = 0) -> float:
        """The calibrated scale of a module's inputs, as a factor; or 0 if it has none."""
        scale = ctypes.c_float()
        checkpoints.bq_module_input_scale(self._modules[name], matrix, scale)
        return scale.value

    def decode(self, name: str, matrix: int = 0) -> torch.Tensor:
        """The same as float32, for any of `weights`."""
        stored = self.weights[name]
        values = torch.empty(stored.n, stored.k, dtype=torch.float32, device="cpu")
        checkpoints.bq_module_decode(self._modules[name], matrix, 0, stored.n, values.data_ptr())
        return values

    def plain_tensors(self, map: Callable[..., Any] = map) -> Iterator[tuple[str, torch.Tensor]]:
        """Every tensor that is no part of a quantized weight, with its name.

        With an executor's `map`, they are read on its threads.
        """
        arrays = [
            array
            for array in self._each(checkpoints.bq_checkpoint_array)
            if not (array.module and _is_quantized(native.bq_module.from_address(array.module)))
        ]
        for array, tensor in zip(arrays, map(_read_array, arrays), strict=True):
            yield array.name.decode(), tensor


def _read_array(array: native.bq_array) -> torch.Tensor:
    dtype = array.dtype.decode()
    if dtype not in _ARRAY_DTYPES:
        raise ValueError(
            f'{os.fsdecode(array.file)}: tensor "{array.name.decode()}" is {dtype}; '
            f"expected one of {', '.join(_ARRAY_DTYPES)}"
        )
    tensor = torch.empty(array.shape[: array.rank], dtype=_ARRAY_DTYPES[dtype], device="cpu")
    if array.bytes:
        checkpoints.bq_array_read(array, 0, array.bytes, tensor.data_ptr())
    return tensor
