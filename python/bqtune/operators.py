"""torch.ops.bqtune: what torch.compile and torch.export see of libbq.

Each operator runs on the current stream, and has no gradient. Its `_output` function checks the
operands, which libbq sees only as pointers, and is all that tracing runs.
"""

from dataclasses import replace

import torch

from .canonical import Problem
from .payload import weight_to_run

Tensor = torch.Tensor


def _check(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise ValueError(f"{what} is {got}; expected {expected}")


def _check_x(x: Tensor, payload: Tensor, k: int) -> None:
    _check("the last dimension of x", tuple(x.shape[-1:]), (k,))
    _check("the device of x", x.device, payload.device)


def _check_bias(bias: Tensor | None, x: Tensor, *shape: int) -> None:
    if bias is not None:
        _check("the shape of the bias", tuple(bias.shape), shape)
        _check("the type of the bias", bias.dtype, x.dtype)
        _check("the device of the bias", bias.device, x.device)


def _check_ids(ids: Tensor, payload: Tensor) -> None:
    if ids.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"the ids are {ids.dtype}; expected int32 or int64")
    _check("the device of the ids", ids.device, payload.device)


def _narrow(ids: Tensor, limit: int) -> Tensor:
    """As int32. An id that is out of range stays so."""
    return ids if ids.dtype == torch.int32 else ids.clamp(-1, limit).int()


def _linear_output(x: Tensor, payload: Tensor, bias: Tensor | None, n: int, k: int) -> Tensor:
    _check_x(x, payload, k)
    _check_bias(bias, x, n)
    return x.new_empty((*x.shape[:-1], n))


@torch.library.custom_op("bqtune::linear", mutates_args=())
def linear(x: Tensor, payload: Tensor, bias: Tensor | None, n: int, k: int) -> Tensor:
    """y[..., n] = x[..., k] W^T + bias."""
    y, weight = _linear_output(x, payload, bias, n, k), weight_to_run(payload)
    _check("the shape of the weight", (weight.problem.n, weight.problem.k), (n, k))
    weight.run(replace(weight.problem, op="dense"), y, {"x": x, "bias": bias})
    return y


def _embedding_output(
    ids: Tensor, payload: Tensor, k: int, dtype: torch.dtype, shard: bool = False
) -> Tensor:
    _check_ids(ids, payload)
    return ids.new_empty((*ids.shape, k), dtype=dtype)


@torch.library.custom_op("bqtune::embedding", mutates_args=())
def embedding(
    ids: Tensor, payload: Tensor, k: int, dtype: torch.dtype, shard: bool = False
) -> Tensor:
    """y[..., k] = W[ids]. An id out of range fails as in PyTorch, or in a shard gives zeros."""
    y, weight = _embedding_output(ids, payload, k, dtype), weight_to_run(payload)
    rows = weight.problem.n
    _check("the width of the weight", weight.problem.k, k)
    narrow = _narrow(ids, rows)
    if not shard and not ids.is_cpu:
        # PyTorch's own lookup, of a byte for each row, asserts on the device. It reads 32 bits.
        torch.embedding(payload[:rows, None], narrow)
    elif not shard and (outside := ids[(ids < 0) | (ids >= rows)]).numel():
        raise IndexError(f"an id is {int(outside[0])}; expected 0 to {rows - 1}")
    weight.run(replace(weight.problem, op="embedding"), y, {"ids": narrow})
    return y


def _gather_output(
    x: Tensor, ids: Tensor, payload: Tensor, bias: Tensor | None, experts: int, n: int, k: int
) -> Tensor:
    _check_x(x, payload, k)
    _check_ids(ids, payload)
    _check_bias(bias, x, experts, n)
    shared = x.dim() == ids.dim()
    _check("the rows of x", tuple(x.shape[:-1]), tuple(ids.shape[:-1] if shared else ids.shape))
    return x.new_zeros((*ids.shape, n))


@torch.library.custom_op("bqtune::gather", mutates_args=())
def gather(
    x: Tensor, ids: Tensor, payload: Tensor, bias: Tensor | None, experts: int, n: int, k: int
) -> Tensor:
    """y[..., j, n] = x[..., j, k] W[ids[..., j]]^T + bias. One x[..., k] may serve all j."""
    y, weight = _gather_output(x, ids, payload, bias, experts, n, k), weight_to_run(payload)
    problem = Problem("gather", weight.problem.format, n, k, experts)
    _check("the weight", weight.problem, problem)
    arrays = {"x": x, "bias": bias, "ids": _narrow(ids, experts)}
    weight.run(problem, y, arrays, x_slots=x.numel() // k)
    return y


def _moe_output(
    x: Tensor, ids: Tensor, routing_weights: Tensor, payload: Tensor, *_others: object
) -> Tensor:
    _check_ids(ids, payload)
    _check("the rows of the ids", (ids.dim(), *ids.shape[:-1]), (x.dim(), *x.shape[:-1]))
    _check("the shape of the routing weights", tuple(routing_weights.shape), tuple(ids.shape))
    _check("the device of the routing weights", routing_weights.device, payload.device)
    return x.new_empty(x.shape)


@torch.library.custom_op("bqtune::moe", mutates_args=())
def moe(
    x: Tensor,
    ids: Tensor,
    routing_weights: Tensor,
    payload: Tensor,
    bias: Tensor | None,
    down_bias: Tensor | None,
    alpha: float,
    limit: float,
) -> Tensor:
    """The sum over j of routing_weights[..., j] times expert ids[..., j] of x[..., hidden]."""
    y = _moe_output(x, ids, routing_weights, payload)
    weight = weight_to_run(payload)
    problem = replace(weight.problem, top_k=ids.shape[-1])
    _check("the operation of the weight", problem.op, "moe")
    _check_x(x, payload, problem.hidden)
    _check_bias(bias, x, problem.experts, problem.intermediate * (1 + (problem.gating != "none")))
    _check_bias(down_bias, x, problem.experts, problem.hidden)
    arrays = {
        "x": x,
        "ids": _narrow(ids, problem.experts),
        "routing_weights": routing_weights.float(),
        "bias": bias,
        "down_bias": down_bias,
    }
    weight.run(problem, y, arrays, swiglu_alpha=alpha, swiglu_limit=limit)
    return y


linear.register_fake(_linear_output)
embedding.register_fake(_embedding_output)
gather.register_fake(_gather_output)
moe.register_fake(_moe_output)
