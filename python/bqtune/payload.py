"""A payload is one tensor of bytes: a packed weight, its tensor scales, and a label.

Operators take payloads rather than handles, so that a traced graph keeps its weights alive and can
be saved. The bq_weight for a payload lives here for as long as the payload's storage does. A
payload that PyTorch has copied, loaded or overwritten gets a new one from its label.

PyTorch does not count every write: not those through `.data`, or to an inference tensor. So each
packing has a random serial in its label, which is compared whenever reading it holds nothing up.
"""

import ctypes
import json
import secrets
import struct
import threading
import weakref
from dataclasses import astuple, dataclass, field, replace

import torch

from .canonical import Matrix, Problem, QuantizedTensor
from .devices import allocate
from .native import STORAGE_ALIGNMENT
from .weight import Parts, Site, Weight

LABEL_BYTES = 512
_SCALE_BYTES = 4


@dataclass
class _Entry:
    weight: Weight
    own_storage: torch.Tensor | None = None  # where the payload is not aligned
    stamp: tuple[int, int] = (0, 0)
    label: bytes = b""
    moved: weakref.WeakValueDictionary[torch.device, torch.Tensor] = field(
        default_factory=weakref.WeakValueDictionary
    )


_entries: weakref.WeakKeyDictionary[torch.UntypedStorage, _Entry] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def _stamp(payload: torch.Tensor) -> tuple[int, int]:
    """Changes when PyTorch moves the bytes or writes to them."""
    return payload.data_ptr(), 0 if payload.is_inference() else payload._version


def _label_of(payload: torch.Tensor) -> bytes:
    if payload.dim() != 1 or payload.dtype != torch.uint8:
        return b""
    label = payload[-LABEL_BYTES:].cpu().contiguous()
    return ctypes.string_at(label.data_ptr(), len(label))


def _register(payload: torch.Tensor, entry: _Entry) -> _Entry:
    entry.stamp, entry.label = _stamp(payload), _label_of(payload)
    entry.moved.clear()
    _entries[payload.untyped_storage()] = entry
    return entry


def _trailer_bytes(parts: int) -> int:
    return parts * _SCALE_BYTES + LABEL_BYTES


def _write_trailer(payload: torch.Tensor, weight: Weight, parts: Parts) -> None:
    one_expert = weight.matrices[: len(parts) // (weight.problem.experts or 1)]
    label = {
        "problem": weight.problem.keys_set(),
        "parts": [astuple(matrix) for matrix in one_expert],
        "layout": weight.layout,
        "serial": secrets.token_hex(8),
    }
    scales = struct.pack(f"{len(parts)}f", *(part.tensor_scale for part in parts))
    trailer = bytearray(scales + json.dumps(label).ljust(LABEL_BYTES).encode())
    payload[-len(trailer) :] = torch.frombuffer(trailer, dtype=torch.uint8)


def _read_label(payload: torch.Tensor) -> tuple[Problem, list[Matrix], str]:
    try:
        label = json.loads(_label_of(payload))
        problem = Problem(**label["problem"])
        one_expert = [Matrix(*part) for part in label["parts"]]
        return problem, one_expert * (problem.experts or 1), label["layout"]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError("this tensor is not the payload of a bqtune module") from error


def _restore(payload: torch.Tensor) -> _Entry:
    """libbq takes only canonical tensors, so a blank weight reads the packed bytes back first."""
    problem, matrices, layout = _read_label(payload)
    site = Site(payload.device, layout=layout)
    packed, size = payload[: -_trailer_bytes(len(matrices))], site.packed_bytes(problem)
    if packed.shape != (size,) or not packed.is_contiguous():
        raise ValueError(f"the payload is not the {size} contiguous bytes of {problem} in {layout}")
    scratch = allocate(size, site.device)
    zeros = {matrix: QuantizedTensor.zeros(matrix) for matrix in set(matrices)}
    blank = Weight(problem, [zeros[matrix] for matrix in matrices], site, scratch)
    scratch.copy_(packed)
    scales = struct.unpack(f"{len(matrices)}f", bytes(payload[size:-LABEL_BYTES].tolist()))
    parts = [replace(part, tensor_scale=s) for part, s in zip(blank.read(), scales, strict=True)]
    own_storage = scratch if packed.data_ptr() % STORAGE_ALIGNMENT[site.device.type] else None
    weight = Weight(problem, parts, site, packed if own_storage is None else own_storage)
    if b'"serial"' not in _label_of(payload):  # it is from release 0.1.0
        with torch.inference_mode():
            _write_trailer(payload.data, weight, parts)
    return _Entry(weight, own_storage)


def _entry_of(payload: torch.Tensor, may_wait: bool = True) -> _Entry:
    with _lock:
        entry = _entries.get(payload.untyped_storage())
        if (
            entry is None
            or entry.stamp != _stamp(payload)
            or ((may_wait or payload.is_cpu) and entry.label != _label_of(payload))
        ):
            entry = _register(payload, _restore(payload))
        return entry


def weight_of(payload: torch.Tensor) -> Weight:
    return _entry_of(payload).weight


def weight_to_run(payload: torch.Tensor) -> Weight:
    """Does not wait for a GPU, whose kernels read every scale from the payload itself."""
    return _entry_of(payload, may_wait=False).weight


@torch.inference_mode(False)
def pack(problem: Problem, parts: Parts, site: Site) -> torch.Tensor:
    size = site.packed_bytes(problem)
    payload = allocate(size + _trailer_bytes(len(parts)), site.device).zero_()
    weight = Weight(problem, parts, site, payload[:size])
    _write_trailer(payload, weight, parts)
    _register(payload, _Entry(weight))
    return payload


def move(payload: torch.Tensor, site: Site) -> torch.Tensor:
    """Repacks for another device, once: modules that shared the payload share the new one."""
    entry = _entry_of(payload)
    moved = entry.moved.get(site.device)
    if moved is None:
        moved = entry.moved[site.device] = pack(entry.weight.problem, entry.weight.read(), site)
    return moved


@torch.inference_mode()
def update(payload: torch.Tensor, parts: Parts) -> None:
    """Repacks in place, so captured graphs see it. A refused tensor leaves the old values."""
    entry = _entry_of(payload)
    entry.weight.update(parts)
    if entry.own_storage is not None:
        payload[: len(entry.own_storage)] = entry.own_storage
    _write_trailer(payload, entry.weight, parts)
    _register(payload, entry)
