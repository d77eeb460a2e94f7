"""A payload is one tensor of bytes: packed weights, their tensor scales, and labels.

    | product 0 | product 1 | ... | slack | a float for each part | a label for each product |

Operators take payloads rather than handles, so that a traced graph keeps its weights alive and can
be saved. The bq_weights for a payload live here for as long as its storage does. A payload that
PyTorch has copied, loaded or overwritten gets new ones from its labels.

PyTorch does not count every write: not those through `.data`, or to an inference tensor. So each
packing has a random serial in its labels, which is compared whenever reading it holds nothing up.
A GPU's calls and graphs cannot read it. For them, the slack makes the length depend on the problems
and layouts, so that PyTorch refuses to copy a payload of another kind over this one.
"""

import contextlib
import ctypes
import json
import secrets
import struct
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace

import torch

from . import invariance
from .canonical import Device, Matrix, Problem, QuantizedTensor
from .devices import allocate
from .native import ALIGNMENT, STORAGE_ALIGNMENT, compiled
from .weight import Parts, Site, Weight

Products = Sequence[tuple[Problem, Parts]]

LABEL_BYTES = 512
_SCALE_BYTES = 4
_KINDS = 1021  # of lengths


@dataclass(frozen=True)
class _Plot:
    """Where each product lies in a payload, and in what layout."""

    problems: tuple[Problem, ...]
    sites: tuple[Site, ...]
    spans: tuple[slice, ...]

    @property
    def trailer_bytes(self) -> int:
        return sum(each.part_count * _SCALE_BYTES + LABEL_BYTES for each in self.problems)

    @property
    def least_bytes(self) -> int:
        """With no slack, as release 0.1.0 packed them."""
        return int(self.spans[-1].stop) + self.trailer_bytes

    @property
    def kind(self) -> str:
        keys = [each.keys_set() for each in self.problems]
        return json.dumps([keys, [each.layout for each in self.sites]], sort_keys=True)

    @property
    def size(self) -> int:
        return self.least_bytes + (zlib.crc32(self.kind.encode()) - self.least_bytes) % _KINDS


def _plot(problems: Sequence[Problem], sites: Sequence[Site]) -> _Plot:
    sites = [site.settled(problem) for problem, site in zip(problems, sites, strict=True)]
    spans, end = [], 0
    for problem, site in zip(problems, sites, strict=True):
        start = end + -end % ALIGNMENT
        end = start + site.packed_bytes(problem)
        spans.append(slice(start, end))
    return _Plot(tuple(problems), tuple(sites), tuple(spans))


def storage_bytes(
    problems: Problem | Sequence[Problem],
    device: Device = "cpu",
    dtype: torch.dtype = torch.bfloat16,
) -> int:
    """The length of the payload of a layer with these products, under today's tables."""
    problems = [problems] if isinstance(problems, Problem) else problems
    return _plot(problems, [Site(torch.device(device), dtype)] * len(problems)).size


@dataclass
class _Entry:
    plot: _Plot
    weights: list[Weight]
    own_storage: torch.Tensor | None = None  # where the payload is not aligned
    version: int = 0
    label: bytes = b""
    moved: weakref.WeakValueDictionary[torch.device, torch.Tensor] = field(
        default_factory=weakref.WeakValueDictionary
    )


_Shelf = dict[tuple[int, int], _Entry]  # one storage's, by address and length
_entries: weakref.WeakKeyDictionary[torch.UntypedStorage, _Shelf] = weakref.WeakKeyDictionary()
_lock = threading.RLock()


def _version(payload: torch.Tensor) -> int:
    return 0 if payload.is_inference() else payload._version


def _label_of(payload: torch.Tensor, from_end: int = 1) -> bytes:
    if payload.dim() != 1 or payload.dtype != torch.uint8:
        return b""
    label = payload[-from_end * LABEL_BYTES :][:LABEL_BYTES].cpu().contiguous()
    return ctypes.string_at(label.data_ptr(), len(label))


def _known(payload: torch.Tensor) -> _Entry | None:
    return _entries.get(payload.untyped_storage(), {}).get((payload.data_ptr(), payload.nbytes))


def _drop(shelf: _Shelf, doomed: Callable[[int, int], bool] = lambda *_: True) -> None:
    """The compiled operators must let go of an entry's bq_ops before those are destroyed."""
    for address, length in list(shelf):
        if doomed(address, length):
            compiled.bq_torch_forget(address, shelf[address, length].weights[0].handle)
            del shelf[address, length]


def set_batch_invariant(enabled: bool = True) -> None:
    """From the next call on, gives each token the same bits whatever else is in its batch.

    Set it before making layers, so that they get the layouts of a table that was tuned for it.
    """
    with _lock:
        invariance.enabled = enabled
        for shelf in _entries.values():
            for address, _ in shelf:
                compiled.bq_torch_forget(address, None)


def _vacate(payload: torch.Tensor) -> _Shelf:
    """Drops the entries that it overlaps, and any that its storage has moved away from."""
    storage, start, size = payload.untyped_storage(), payload.data_ptr(), payload.nbytes
    if storage not in _entries:
        _entries[storage] = {}
        weakref.finalize(storage, _drop, _entries[storage]).atexit = False
    held = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
    _drop(_entries[storage], lambda at, length: -length < at - start < size or at not in held)
    compiled.bq_torch_forget(start, None)  # another storage may have been here, and been resized
    return _entries[storage]


def _register(payload: torch.Tensor, entry: _Entry) -> _Entry:
    entry.version, entry.label = _version(payload), _label_of(payload)
    entry.moved.clear()
    _vacate(payload)[payload.data_ptr(), payload.nbytes] = entry
    return entry


def _write_trailer(payload: torch.Tensor, weights: list[Weight], parts: list[Parts]) -> None:
    scales = [part.tensor_scale for own in parts for part in own]
    trailer, serial = bytearray(struct.pack(f"{len(scales)}f", *scales)), secrets.token_hex(8)
    for weight in weights:
        one_expert = weight.matrices[: len(weight.matrices) // (weight.problem.experts or 1)]
        label = {
            "problem": weight.problem.keys_set(),
            "parts": [astuple(matrix) for matrix in one_expert],
            "layout": weight.layout,
            **({"products": len(weights)} if len(weights) > 1 else {}),
            "serial": serial,
        }
        trailer += json.dumps(label).ljust(LABEL_BYTES).encode()
    payload[-len(trailer) :] = torch.frombuffer(trailer, dtype=torch.uint8)


def _read_labels(payload: torch.Tensor) -> tuple[_Plot, list[list[Matrix]]]:
    try:
        count = json.loads(_label_of(payload)).get("products", 1)
        labels = [json.loads(_label_of(payload, place)) for place in range(count, 0, -1)]
        problems = [Problem(**label["problem"]) for label in labels]
        sites = [Site(payload.device, layout=label["layout"]) for label in labels]
        matrices = [
            [Matrix(*part) for part in label["parts"]] * (problem.experts or 1)
            for label, problem in zip(labels, problems, strict=True)
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError("this tensor is not the payload of a bqtune module") from error
    plot = _plot(problems, sites)
    if len(payload) not in (plot.size, plot.least_bytes) or not payload.is_contiguous():
        raise ValueError(f"the payload is not the {plot.size} contiguous bytes of {plot.kind}")
    return plot, matrices


def _read_back(problem: Problem, matrices: list[Matrix], site: Site, packed: torch.Tensor) -> Parts:
    """libbq takes only canonical tensors, so a blank weight reads the packed bytes."""
    scratch = allocate(len(packed), site.device)
    zeros = {matrix: QuantizedTensor.zeros(matrix) for matrix in set(matrices)}
    blank = Weight(problem, [zeros[matrix] for matrix in matrices], site, scratch)
    scratch.copy_(packed)
    return blank.read()


def _pack_into(memory: torch.Tensor, plot: _Plot, parts: list[Parts]) -> list[Weight]:
    products = zip(plot.problems, parts, plot.sites, plot.spans, strict=True)
    return [Weight(problem, own, site, memory[span]) for problem, own, site, span in products]


@torch.inference_mode()
def _restore(payload: torch.Tensor) -> _Entry:
    plot, matrices = _read_labels(payload)
    floats = bytes(payload[-plot.trailer_bytes : -len(matrices) * LABEL_BYTES].tolist())
    scales = (scale for (scale,) in struct.iter_unpack("f", floats))
    read = map(_read_back, plot.problems, matrices, plot.sites, (payload[s] for s in plot.spans))
    parts: list[Parts] = [[replace(p, tensor_scale=next(scales)) for p in own] for own in read]
    aligned = payload.data_ptr() % STORAGE_ALIGNMENT[payload.device.type] == 0
    own_storage = None if aligned else allocate(plot.spans[-1].stop, payload.device)
    weights = _pack_into(payload if own_storage is None else own_storage, plot, parts)
    if b'"serial"' not in _label_of(payload):  # it is from release 0.1.0
        _write_trailer(payload.data, weights, parts)
    return _Entry(plot, weights, own_storage)


def _is_unwritten(entry: _Entry, payload: torch.Tensor) -> bool:
    """As far as a GPU's call needs to know, since its kernels read the payload's own scales."""
    return entry.version == _version(payload) and entry.own_storage is None


def _is_current(entry: _Entry, payload: torch.Tensor, to_run: bool) -> bool:
    """A GPU's call waits for the label only after a counted write, and never in a capture."""
    trusts = to_run and payload.is_cuda
    if trusts and (_is_unwritten(entry, payload) or torch.cuda.is_current_stream_capturing()):
        return True
    if entry.label != _label_of(payload):
        return False
    entry.version = _version(payload)
    return True


def _entry_of(payload: torch.Tensor, to_run: bool = False) -> _Entry:
    with _lock:
        entry = _known(payload)
        if entry is None or not _is_current(entry, payload, to_run):
            entry = _register(payload, _restore(payload))
        return entry


def weights_of(payload: torch.Tensor) -> list[Weight]:
    return _entry_of(payload).weights


@contextlib.contextmanager
def weights_to_run(payload: torch.Tensor) -> Iterator[tuple[list[Weight], bool]]:
    """They are the payload's until the block ends. With them comes whether that is only assumed."""
    with _lock:
        entry = _entry_of(payload, to_run=True)
        yield entry.weights, payload.is_cuda and not _is_unwritten(entry, payload)


def _check_storage(
    storage: torch.Tensor, device: torch.device, plot: _Plot, parts: list[Parts]
) -> None:
    if (storage.dtype, storage.dim(), storage.device) != (torch.uint8, 1, device):
        raise ValueError(
            f"the storage is {storage.dtype} {list(storage.shape)} on {storage.device}; "
            f"expected one dimension of torch.uint8 on {device}"
        )
    if len(storage) < plot.size or not storage.is_contiguous():
        raise ValueError(f"the storage has {len(storage)} bytes; expected {plot.size}, contiguous")
    if storage.data_ptr() % (alignment := STORAGE_ALIGNMENT[device.type]):
        raise ValueError(f"the storage is not aligned to {alignment} bytes")
    for array in (a for own in parts for part in own for a in (part.codes, part.scales)):
        if -array.nbytes < array.data_ptr() - storage.data_ptr() < plot.size:
            raise ValueError("the storage overlaps the tensors that are to be packed")


def _plot_within(storage: torch.Tensor, plot: _Plot) -> _Plot:
    """A storage that is itself a payload keeps its layouts, since graphs may have captured them."""
    entry = _known(storage)
    if entry is None:
        return plot
    if entry.plot.problems != plot.problems:
        raise ValueError(f"the storage is a payload of {entry.plot.kind}; expected {plot.kind}")
    return entry.plot


def pack(products: Products, site: Site, storage: torch.Tensor | None = None) -> torch.Tensor:
    """Into a storage that holds a payload of these problems, it is an update."""
    plot = _plot([problem for problem, _ in products], [site] * len(products))
    parts = [own for _, own in products]
    if storage is None:
        with torch.inference_mode(False):
            payload = allocate(plot.size, site.device)
    else:
        plot = _plot_within(storage, plot)
        _check_storage(storage, torch.empty(0, device=site.device).device, plot, parts)
        payload = storage.detach()[: plot.size]
    with _lock, torch.inference_mode():
        entry = _known(payload)
        if entry is not None and entry.plot.kind == plot.kind:
            _update(payload, entry, parts)
            return payload
        _vacate(payload)
    with torch.inference_mode():  # and not under the lock, so that threads can pack at once
        weights = _pack_into(payload.zero_(), plot, parts)
        _write_trailer(payload, weights, parts)
        with _lock:
            _register(payload, _Entry(plot, weights))
    return payload


def move(payload: torch.Tensor, site: Site) -> torch.Tensor:
    """Repacks for another device, once: modules that shared the payload share the new one."""
    entry = _entry_of(payload)
    moved = entry.moved.get(site.device)
    if moved is None:
        products = [(weight.problem, weight.read()) for weight in entry.weights]
        moved = entry.moved[site.device] = pack(products, site)
    return moved


def _update(payload: torch.Tensor, entry: _Entry, parts: list[Parts]) -> None:
    for weight, own in zip(entry.weights[1:], parts[1:], strict=True):  # before any has changed
        weight.vet(own)
    for weight, own in zip(entry.weights, parts, strict=True):
        weight.update(own)
    if entry.own_storage is not None:
        payload[: len(entry.own_storage)] = entry.own_storage
    _write_trailer(payload, entry.weights, parts)
    _register(payload, entry)


def _entry_to_overwrite(payload: torch.Tensor) -> _Entry:
    """Its bytes may be lost, as when an engine's memory has slept."""
    entry = _known(payload)
    if entry is None:
        return _entry_of(payload)
    try:
        is_like = _read_labels(payload)[0].kind == entry.plot.kind
    except ValueError:
        return entry
    return entry if is_like else _entry_of(payload)


def problems_of(payload: torch.Tensor) -> tuple[Problem, ...]:
    with _lock:
        return _entry_to_overwrite(payload).plot.problems


@torch.inference_mode()
def update(payload: torch.Tensor, parts: list[Parts]) -> None:
    """Repacks each product in place, so captured graphs see it. A refusal leaves the old values."""
    with _lock:
        _update(payload, _entry_to_overwrite(payload), parts)
