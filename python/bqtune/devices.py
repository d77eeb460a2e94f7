"""One libbq context for each device, kept until the process ends, and how it binds weights."""

import ctypes
import os
import threading
import warnings

import torch

from . import native
from .canonical import Device
from .native import runtime


def _name_of(device: torch.device) -> str:
    """A PyTorch for ROCm calls AMD's GPUs "cuda", and numbers them as HIP does."""
    return f"hip:{device.index}" if device.type == "cuda" and torch.version.hip else str(device)


class Context:
    def __init__(self, device: torch.device) -> None:
        self.handle = ctypes.c_void_p()
        self.options = native.bq_op_options()
        runtime.bq_context_create(_name_of(device).encode(), self.handle)
        self.id_bounds = self._constant((ctypes.c_int64 * 2)(-1, 2**31 - 1))
        self.ignored_tables = 0
        # A model passes through the CPU on its way to the GPU that BQ_TABLE is meant for.
        self.note_ignored_table(warn=device.type != "cpu" or not torch.cuda.is_available())

    def _constant(self, values: ctypes.Array[ctypes.c_int64]) -> ctypes.c_void_p:
        """Outside PyTorch's memory, which an engine may discard as it sleeps."""
        memory, size = ctypes.c_void_p(), ctypes.sizeof(values)
        runtime.bq_memory_allocate(self.handle, size, memory)
        runtime.bq_memory_copy(self.handle, memory, values, size, None)
        return memory

    def note_ignored_table(self, warn: bool = True) -> None:
        """Warns if the latest table is for another device."""
        known = self.ignored_tables
        while runtime.bq_context_ignored_table(self.handle, self.ignored_tables):
            self.ignored_tables += 1
        if warn and self.ignored_tables > known:
            reason = runtime.bq_context_ignored_table(self.handle, 0).decode(errors="replace")
            warnings.warn(f"{reason}, so it is not used", stacklevel=3)


_contexts: dict[torch.device, Context] = {}
_lock = threading.Lock()


def context_of(device: Device) -> Context:
    numbered = torch.empty(0, device=device).device
    with _lock:
        if numbered not in _contexts:
            _contexts[numbered] = Context(numbered)
        return _contexts[numbered]


def add_table(path: str | os.PathLike[str], device: Device = "cpu") -> None:
    """Loads a JSON table from `bqtune export`, for the modules that are made after it."""
    context = context_of(device)
    runtime.bq_context_load_table(context.handle, os.fsencode(path))
    context.note_ignored_table()


def set_binding(
    device: Device = "cpu",
    *,
    max_tokens: int = 0,
    strict: bool = False,
    dependent_launch: bool = False,
) -> None:
    """Sets the options of bq_op_bind. A module binds at its first call in each activation type.

    `dependent_launch` starts every call so. Otherwise a table decides, for unchanging modules.
    """
    context_of(device).options = native.bq_op_options(
        max_tokens=max_tokens, strict=strict, dependent_launch=dependent_launch
    )


def current_stream(device: torch.device) -> int | None:
    return torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None


def allocate(size: int, device: torch.device) -> torch.Tensor:
    """Bytes from PyTorch's allocator, which aligns them well enough for libbq except on the CPU.

    The tensor fills its storage, as torch.export.save expects.
    """
    if device.type != "cpu":
        return torch.empty(size, dtype=torch.uint8, device=device)
    memory = torch.empty(size + native.ALIGNMENT, dtype=torch.uint8, device=device)
    start = -memory.data_ptr() % native.ALIGNMENT
    return memory.set_(memory.untyped_storage()[start : start + size])
