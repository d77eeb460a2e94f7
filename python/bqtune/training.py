"""MXFP8 training for grouped experts. Parameters, optimizers and checkpoints stay as they are."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import native, products
from .canonical import Problem

__all__ = ["convert", "grouped_mm"]

Tensor = torch.Tensor


def _check_override(backward_override: str) -> None:
    native.value_of("backward_override", backward_override, native.BACKWARDS)


def _check_operands(x: Tensor, weight: Tensor, ends: Tensor) -> None:
    if x.dim() != 2 or weight.dim() != 3 or x.shape[1] != weight.shape[2]:
        raise ValueError(
            f"x is {list(x.shape)} and the weight {list(weight.shape)}; "
            "expected [tokens, k] and [experts, n, k]"
        )
    if ends.shape != weight.shape[:1] or ends.dtype != torch.int32:
        raise ValueError(
            f"the ends are {ends.dtype} {list(ends.shape)}; expected int32 [{len(weight)}]"
        )
    if x.dtype != torch.bfloat16 or weight.dtype != torch.bfloat16:
        raise ValueError(
            f"x is {x.dtype} and the weight {weight.dtype}; convert both to torch.bfloat16"
        )
    if not x.device == weight.device == ends.device:
        raise ValueError("x, the weight and the ends must be on one device")


class GroupedMatmul(torch.autograd.Function):
    """Takes contiguous operands, and offsets[experts + 1]. `grouped_mm` is the way to call it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, offsets: Tensor, override: str) -> Tensor:
        ctx.save_for_backward(x, weight, offsets)
        ctx.override = override
        return products.forward(x, weight, offsets)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        if torch.is_grad_enabled():
            raise RuntimeError("grouped_mm has no second derivative; leave create_graph off")
        x, weight, offsets = ctx.saved_tensors
        experts, n, k = weight.shape
        dy = dy.contiguous()

        def run(op: str, saved: Tensor, into: Tensor) -> Tensor:
            problem = Problem(op, "mxfp8", n, k, experts, backward_override=ctx.override)
            return products.gradient(problem, dy, saved, offsets, into)

        wants_dx, wants_dw = ctx.needs_input_grad[:2]
        dx = run("input_gradient", weight, torch.zeros_like(x)) if wants_dx else None
        dw = run("weight_gradient", x, torch.empty_like(weight)) if wants_dw else None
        return dx, dw, None, None


def grouped_mm(
    x: Tensor, weight: Tensor, ends: Tensor, backward_override: str = "quantized"
) -> Tensor:
    """y[tokens, n] = x[tokens, k] weight[expert]^T, with both rounded to MXFP8.

    Rows are sorted by expert, and ends[e] is where those of expert e end. Later rows give zeros.
    """
    _check_override(backward_override)
    _check_operands(x, weight, ends)
    offsets = torch.nn.functional.pad(ends, (1, 0))
    y: Tensor = GroupedMatmul.apply(x.contiguous(), weight.contiguous(), offsets, backward_override)
    return y


class _Interception(TorchFunctionMode):
    """While it is entered, torch._grouped_mm and functional.grouped_mm run in MXFP8."""

    def __init__(self, backward_override: str) -> None:
        super().__init__()
        self.backward_override, self.calls = backward_override, 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        run = self._multiply if func is torch._grouped_mm else func
        return run(*args, **kwargs or {})

    def _multiply(
        self,
        input: Tensor,
        mat2: Tensor,
        offs: Tensor | None = None,
        bias: Tensor | None = None,
        out_dtype: torch.dtype | None = None,
    ) -> Tensor:
        if offs is None or bias is not None or out_dtype not in (None, input.dtype):
            raise ValueError("in MXFP8, grouped_mm needs offs, and takes no bias or out_dtype")
        self.calls += 1
        return grouped_mm(input, mat2.transpose(-2, -1), offs, self.backward_override)


@dataclass
class _Forward:
    """Stands in for one module's forward. It is copied and pickled with that module."""

    name: str
    original: Callable[..., Any]
    backward_override: str

    def __call__(self, *args: object, **kwargs: object) -> Any:
        interception = _Interception(self.backward_override)
        with interception:
            output = self.original(*args, **kwargs)
        if not interception.calls:
            raise RuntimeError(
                f"{self.name} never called grouped_mm, so it did not run in MXFP8; leave it out of "
                'fqns, or in Transformers load it with experts_implementation="grouped_mm"'
            )
        return output


def _holds_experts(module: torch.nn.Module) -> bool:
    convolves = isinstance(module, torch.nn.Conv1d | torch.nn.ConvTranspose1d)
    return not convolves and any(each.dim() == 3 for each in module.parameters(recurse=False))


def convert(
    model: torch.nn.Module, fqns: str | Iterable[str] = (), backward_override: str = "quantized"
) -> list[str]:
    """Makes modules with stacked weights run their grouped_mm in MXFP8, and returns their names.

    `fqns` are substrings of those names; none means all. A later call can change the mode.
    """
    _check_override(backward_override)
    parts = [fqns] if isinstance(fqns, str) else list(fqns) or [""]
    found = {name: module for name, module in model.named_modules() if _holds_experts(module)}
    for part in parts:
        if not any(part in name for name in found):
            raise ValueError(
                f"no module with stacked weights has {part!r} in its name; "
                f"the model has {', '.join(list(found)[:4]) or 'none'}"
            )
    chosen = [name for name in found if any(part in name for part in parts)]
    for name in chosen:
        forward = found[name].forward
        original = forward.original if isinstance(forward, _Forward) else forward
        found[name].forward = _Forward(name, original, backward_override)
    return chosen
