"""The three products of training, on contiguous BF16 tensors whose shapes have been checked.

Only the bound operations outlive a call. Packed weights and workspaces come from PyTorch's
allocator, which hands them only to later work on the same stream.
"""

import ctypes
import threading
from collections.abc import Callable

import torch

from . import native
from .canonical import Problem
from .devices import allocate, context_of, current_stream
from .invariance import as_bound
from .native import runtime
from .weight import Site

Tensor = torch.Tensor
Handle = ctypes.c_void_p

# Each operation and its layout, kept until the process ends as their contexts are.
_bound: dict[tuple[Problem, torch.device], tuple[Handle, str]] = {}
_binding = threading.Lock()


def _bind(
    problem: Problem, device: torch.device, make_weight: Callable[[], Handle]
) -> tuple[Handle, str]:
    """No call reads the weight that is bound here, so its storage need not last."""
    with _binding:
        if (problem, device) not in _bound:
            weight, operation, given = make_weight(), Handle(), context_of(device).options
            # A dependent launch could read packed weights while they are still being written.
            options = native.bq_op_options(max_tokens=given.max_tokens, strict=given.strict)
            try:
                runtime.bq_op_bind(weight, problem.struct(), options, operation)
            except native.Error:
                runtime.bq_weight_destroy(weight)
                raise
            _bound[problem, device] = operation, runtime.bq_weight_layout(weight).decode()
        return _bound[problem, device]


def _quantize(problem: Problem, master: Tensor, site: Site) -> tuple[Handle, Tensor]:
    """A weight and its storage, packed in order on the stream."""
    struct, weight = problem.struct(), Handle()
    storage = allocate(site.packed_bytes(problem), site.device)
    workspace = allocate(runtime.bq_master_workspace_bytes(struct), site.device)
    source = native.bq_master(
        values=master.data_ptr(), workspace=workspace.data_ptr(), workspace_bytes=len(workspace)
    )
    options = site.options(storage=storage.data_ptr(), storage_bytes=len(storage))
    runtime.bq_weight_quantize(context_of(site.device).handle, struct, source, options, weight)
    return weight, storage


def _launch(
    operation: Handle, tokens: int, y: Tensor, arrays: dict[str, Tensor], **members: object
) -> None:
    held = {name: array.contiguous() for name, array in arrays.items()}
    pointers = {name: array.data_ptr() for name, array in held.items()}
    args = native.bq_args(tokens=tokens, y=y.data_ptr(), **pointers, **members)
    if tokens:
        choice = native.bq_choice()
        runtime.bq_op_explain(operation, args, choice)
        if choice.workspace_bytes:
            held["workspace"] = workspace = allocate(choice.workspace_bytes, y.device)
            args.workspace, args.workspace_bytes = workspace.data_ptr(), len(workspace)
    runtime.bq_op_run(operation, args, current_stream(y.device))


def forward(x: Tensor, master: Tensor, offsets: Tensor) -> Tensor:
    experts, n, k = master.shape
    problem = as_bound(Problem("grouped", "mxfp8", n, k, experts, quantize_activations=True))
    operation, layout = _bind(
        problem, x.device, lambda: _quantize(problem, master, Site(x.device))[0]
    )
    y = x.new_zeros(len(x), n)
    weight, _storage = _quantize(problem, master, Site(x.device, layout=layout))
    try:
        _launch(operation, len(x), y, {"x": x, "offsets": offsets}, weight=weight)
    finally:
        runtime.bq_weight_destroy(weight)
    return y


def gradient(problem: Problem, dy: Tensor, saved: Tensor, offsets: Tensor, y: Tensor) -> Tensor:
    def no_weights() -> Handle:
        weight = Handle()
        runtime.bq_weight_create(context_of(y.device).handle, problem.struct(), None, None, weight)
        return weight

    operation, _ = _bind(problem, y.device, no_weights)
    _launch(operation, len(dy), y, {"x": dy, "saved": saved, "offsets": offsets})
    return y
