"""The operators have no gradient. Left to itself, PyTorch would warn and train on without it.

So each has a kernel for autograd, which only Python can give it. The backward is an operator that
traces like any other and fails when it runs, so a graph still compiles whole for its forward.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

_MESSAGE = "bqtune's layers are for inference, and have no gradient"

below_autograd = torch._C._AutoDispatchBelowAutograd


def _have_tangents(arguments: tuple[Any, ...]) -> bool:
    tensors = (each for each in arguments if isinstance(each, torch.Tensor))
    return any(forward_ad.unpack_dual(each).tangent is not None for each in tensors)


def is_wanted(arguments: tuple[Any, ...]) -> bool:
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
        return True
    return forward_ad._current_level >= 0 and _have_tangents(arguments)


@torch.library.custom_op("bqtune::_no_gradient", mutates_args=())
def _no_gradient(gradient: torch.Tensor) -> torch.Tensor:
    raise RuntimeError(_MESSAGE)


_no_gradient.register_fake(lambda gradient: gradient.new_empty(()))


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Any, *arguments: Any) -> Any:
        ctx.shapes = [getattr(each, "shape", None) for each in (operator, *arguments)]
        with below_autograd():
            return operator(*arguments)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        never = _no_gradient(gradients[0])
        inputs = zip(ctx.shapes, ctx.needs_input_grad, strict=True)
        return tuple(never.expand(shape) if needed else None for shape, needed in inputs)


def kernel_of(operator: Any) -> Callable[..., Any]:
    """It fails at once with `out`, as PyTorch's own do, in forward mode, and under torch.func."""
    has_out = operator._schema.is_mutable

    def run(*arguments: Any) -> Any:
        if not is_wanted(arguments):
            with below_autograd():
                return operator(*arguments)
        if has_out or _have_tangents(arguments) or torch._C._are_functorch_transforms_active():
            raise RuntimeError(_MESSAGE)
        return _NoGradient.apply(operator, *arguments)

    return run
