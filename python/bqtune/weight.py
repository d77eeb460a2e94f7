"""A bq_weight in PyTorch's memory, with an operation for each problem and type that it has met."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from . import native
from .canonical import Device, Problem, QuantizedTensor, struct_of
from .devices import context_of, current_stream
from .invariance import as_bound
from .native import runtime

Parts = Sequence[QuantizedTensor]  # expert by expert, as bq_experts.h lists them
_Operations = dict[tuple[Problem, torch.dtype], ctypes.c_void_p]


@dataclass(frozen=True)
class Choice:
    """The plan that a call gets, and why."""

    source: str
    family: str
    params: str
    layout: str
    reason: str
    quantized: bool = False  # whether the activations are


@dataclass(frozen=True)
class Site:
    """Where a weight goes. With no layout it gets the table's for `dtype`, or the usual one."""

    device: torch.device
    dtype: torch.dtype = torch.bfloat16
    layout: str | None = None

    def options(self, **members: object) -> native.bq_weight_options:
        layout = self.layout and self.layout.encode()
        stream = current_stream(self.device)
        return native.bq_weight_options(layout=layout, stream=stream, **members)

    def settled(self, problem: Problem) -> "Site":
        """With the layout that the problem would get. It fails if no plan could run that."""
        if self.layout:
            return self
        name, context = ctypes.c_char_p(), context_of(self.device)
        runtime.bq_weight_choose_layout(context.handle, as_bound(problem).struct(self.dtype), name)
        return replace(self, layout=(name.value or b"").decode())

    def packed_bytes(self, problem: Problem) -> int:
        size, context = ctypes.c_size_t(), context_of(self.device)
        runtime.bq_weight_bytes(context.handle, problem.struct(self.dtype), self.options(), size)
        return size.value


def why_not(
    problem: Problem, device: Device = "cpu", dtype: torch.dtype = torch.bfloat16
) -> str | None:
    """Why a layer with this problem cannot run, or None if it can. It needs no weights."""
    try:
        Site(torch.device(device), dtype).settled(problem)
    except (ValueError, native.Error) as error:
        return str(error)
    return None


def _pointers(structs: list[native.bq_tensor]) -> tuple[object, int]:
    array = ctypes.POINTER(native.bq_tensor) * len(structs)
    return array(*map(ctypes.pointer, structs)), len(structs)


def _destroy(handle: ctypes.c_void_p, operations: _Operations) -> None:
    for operation in operations.values():
        runtime.bq_op_destroy(operation)
    runtime.bq_weight_destroy(handle)


class Weight:
    """Packs tensors into `storage`, which the caller keeps alive."""

    def __init__(self, problem: Problem, parts: Parts, site: Site, storage: torch.Tensor) -> None:
        self.problem = problem
        self.matrices = [part.matrix for part in parts]
        self.device = site.device
        self.context = context_of(self.device)
        self.handle = ctypes.c_void_p()
        self._operations: _Operations = {}
        self._binding = threading.Lock()
        reachable = self._reachable(parts)
        runtime.bq_weight_create_parts(
            self.context.handle,
            problem.struct(site.dtype),
            *_pointers([struct_of(part) for part in reachable]),
            site.options(storage=storage.data_ptr(), storage_bytes=storage.numel()),
            self.handle,
        )
        weakref.finalize(self, _destroy, self.handle, self._operations).atexit = False
        self.layout: str = runtime.bq_weight_layout(self.handle).decode()

    def declare_unchanging(self, unchanging: bool) -> None:
        runtime.bq_weight_declare_unchanging(self.handle, unchanging)

    def _reachable(self, parts: Parts) -> Parts:
        """libbq takes host tensors, and stages one at a time. It cannot take another device's."""
        return [part if part.codes.is_cpu else part.to(self.device) for part in parts]

    def _give(self, function: Callable[..., None], parts: Parts) -> None:
        reachable = self._reachable(parts)
        pointers = _pointers([struct_of(part) for part in reachable])
        function(self.handle, *pointers, current_stream(self.device))

    def vet(self, parts: Parts) -> None:
        self._give(runtime.bq_weight_check_parts, parts)

    def update(self, parts: Parts) -> None:
        self._give(runtime.bq_weight_update_parts, parts)

    def read(self) -> list[QuantizedTensor]:
        """The canonical tensors, on the CPU."""
        parts = [QuantizedTensor.zeros(matrix) for matrix in self.matrices]
        structs = [struct_of(part) for part in parts]
        runtime.bq_weight_read_parts(self.handle, *_pointers(structs), current_stream(self.device))
        return [
            replace(part, tensor_scale=struct.tensor_scale)
            for part, struct in zip(parts, structs, strict=True)
        ]

    def operation(self, problem: Problem, dtype: torch.dtype) -> ctypes.c_void_p:
        problem = as_bound(problem)
        with self._binding:
            if (problem, dtype) not in self._operations:
                bound = ctypes.c_void_p()
                runtime.bq_op_bind(self.handle, problem.struct(dtype), self.context.options, bound)
                self._operations[problem, dtype] = bound
            return self._operations[problem, dtype]

    def explain(self, problem: Problem, tokens: int, dtype: torch.dtype) -> Choice:
        choice = native.bq_choice()
        runtime.bq_op_explain(self.operation(problem, dtype), native.bq_args(tokens=tokens), choice)
        texts = choice.family, choice.params, choice.layout, choice.reason
        family, params, layout, reason = (text.decode() for text in texts)
        source = native.SOURCES[choice.source]
        return Choice(source, family, params, layout, reason, choice.quantized)
