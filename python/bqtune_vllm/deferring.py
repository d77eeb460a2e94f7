"""The forwards of modules whose norms are folded. norms.py mixes them into vLLM's own classes.

o_proj and down_proj defer their calls to the norm that follows, which has the gain and the
residual. That hands the next projection a `Started` norm to finish. Neither is a tensor, or a tuple
that begins with one, so a hook that took it for one would fail, and not give a wrong answer.
"""

from typing import Any

import torch
from vllm.model_executor.layers.layernorm import RMSNorm

from bqtune.operands import Output, squares_of

Tensor = torch.Tensor


class Started:
    """What bqtune.Normed holds."""

    def __init__(self, values: Tensor, squares: Tensor, epsilon: float) -> None:
        self.values, self.squares, self.epsilon = values, squares, epsilon
        self.shape = values.shape  # which Transformers' attention reads


class Deferred:
    """A projection's call. vLLM's layers give the norm the residual, and Transformers' add it."""

    def __init__(self, *operands: Any, sum: Tensor | None = None) -> None:
        self.operands = operands
        self.residual: Tensor | None = None
        self.sum = sum  # once the call is made

    def __add__(self, later: "Deferred") -> "Deferred":
        if self.sum is None or not isinstance(later, Deferred):
            raise TypeError("bqtune has folded this model's norms, so its layers pass no tensors")
        later.residual = self.sum
        return later

    def start(self, norm: Any, residual: Tensor | None) -> Started:
        assert (residual is None) != (self.residual is None)
        residual = self.residual if residual is None else residual
        self.sum, gained, squares = torch.ops.bqtune.fused_linear_norm(
            *self.operands, None, 0.0, residual, norm.weight
        )
        return Started(gained, squares, norm.variance_epsilon)


def _weights_of(layer: Any) -> tuple[Any, ...]:
    return layer.payload, layer.bias, layer.quant_method.outputs, layer.quant_method.k


class DeferringLinear(torch.nn.Module):
    def forward(self, x: Tensor) -> Any:
        y = Deferred(x, *_weights_of(self))
        return (y, None) if self.return_bias else y


class FinishingLinear(torch.nn.Module):
    def forward(self, x: Started) -> Any:
        y = torch.ops.bqtune.fused_linear(x.values, *_weights_of(self), x.squares, x.epsilon, None)
        return (y, None) if self.return_bias else y


class StartingNorm(torch.nn.Module):
    def forward(self, call: Deferred, residual: Tensor | None = None) -> Any:
        normed = call.start(self, residual)
        return normed if residual is None else (normed, call.sum)


class FirstNorm(torch.nn.Module):
    """No matmul precedes it, so it is whole, and leaves the next a factor of 1."""

    def forward(self, given: Tensor | Deferred) -> Started:
        x: Any = given.sum if isinstance(given, Deferred) else given
        shape, dtype = squares_of(Output(tuple(x.shape), x.dtype))
        return Started(_whole_norm(self, x), x.new_zeros(shape, dtype=dtype), 1.0)


class FirstLayer(torch.nn.Module):
    """Of Transformers. Dynamo cannot add a Deferred to a tensor, so its input becomes one."""

    def forward(self, x: Tensor, *arguments: Any, **keywords: Any) -> Any:
        return super().forward(Deferred(sum=x), *arguments, **keywords)


class LastNorm(torch.nn.Module):
    """The head is given a tensor."""

    def forward(self, call: Deferred, residual: Tensor | None = None) -> Any:
        call.start(self, residual)
        normed = _whole_norm(self, call.sum)
        return normed if residual is None else (normed, call.sum)


def _whole_norm(norm: Any, x: Tensor | None) -> Any:
    return RMSNorm.forward(norm, x)
