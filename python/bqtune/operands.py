"""Checks the operators' operands, which libbq sees only as pointers.

Each operator has an `_output` function, which is all that tracing runs. Its `_problems` function
checks the rest against the payload, and tells what to bind.

The compiled operators come here once for each signature. So a check may read only what
kernels/torch/bindings.c puts in a signature, or checks again itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from .canonical import Problem, activation_arrays
from .native import SQUARED_COLUMNS

Tensor = torch.Tensor


class Output(NamedTuple):
    """y, before it has memory."""

    shape: tuple[int, ...]
    dtype: torch.dtype


def _check(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise ValueError(f"{what} is {got}; expected {expected}")


def _check_array(what: str, array: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    _check(f"the shape of {what}", tuple(array.shape), shape)
    _check(f"the type of {what}", array.dtype, dtype)


def check_shared(named: dict[str, Any], y: Output) -> None:
    """The operands that have one meaning in every operator."""
    for name, array in named.items():
        if not isinstance(array, Tensor):
            continue
        _check(f"the device of {name}", array.device, named["payload"].device)
        if name.endswith("_scale"):
            _check_array(name, array, (1,) * array.dim(), torch.float32)
        elif name == "out":
            _check_array(name, array, *y)
            _check("out.is_contiguous()", array.is_contiguous(), True)


def _check_bias(what: str, bias: Tensor | None, *shape: int) -> None:
    """The operator converts it to the type of y."""
    if bias is not None:
        _check_array(what, bias, shape, bias.dtype if bias.is_floating_point() else torch.float32)


def _columns(x: Tensor, x_scales: Tensor | None) -> tuple[int, ...]:
    """A byte that is not E4M3 holds two codes."""
    packed = x_scales is not None and x.dtype != torch.float8_e4m3fn
    return tuple(size * 2 if packed else size for size in x.shape[-1:])


def _check_x(x: Tensor, x_scales: Tensor | None, k: int) -> None:
    _check("the last dimension of x", _columns(x, x_scales), (k,))


def _check_ids(ids: Tensor) -> None:
    if ids.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"the ids are {ids.dtype}; expected int32 or int64")


def _type_of_y(x: Tensor, x_scales: Tensor | None, dtype: torch.dtype | None) -> torch.dtype:
    if (x_scales is None) != (dtype is None):
        raise ValueError("codes need both x_scales and the dtype of y; values take neither")
    return dtype or x.dtype


def _in_form_of(problem: Problem, x: Tensor, x_scales: Tensor | None) -> Problem:
    if x_scales is None:
        return problem
    if not problem.quantize_activations:
        raise ValueError("x_scales needs a layer with quantized activations")
    code_type, scale_type, blocks = activation_arrays(problem)
    _check("the type of x", x.dtype, code_type)
    _check_array("x_scales", x_scales, (*x.shape[:-1], blocks), scale_type)
    return problem.in_form(True, "prequantized", problem.activation_format)


def linear_output(
    x: Tensor, n: int, k: int, x_scales: Tensor | None, dtype: torch.dtype | None, **_: object
) -> Output:
    """y[..., n] = function(x[..., k] W^T + bias). With a gate, W has 2 n rows."""
    _check_x(x, x_scales, k)
    return Output((*x.shape[:-1], n), _type_of_y(x, x_scales, dtype))


def linear_problems(
    packed: Sequence[Problem],
    x: Tensor,
    bias: Tensor | None,
    n: int,
    k: int,
    x_scales: Tensor | None,
    **_: object,
) -> list[Problem]:
    problems = [each.as_op("dense") for each in packed]
    _check("the shape of the weight", (sum(each.outputs for each in problems), packed[0].k), (n, k))
    _check_bias("the bias", bias, sum(each.n for each in packed))
    return [_in_form_of(each, x, x_scales) for each in problems]


def squares_of(rows: Output) -> Output:
    *lead, columns = rows.shape
    return Output((*lead, (columns + SQUARED_COLUMNS - 1) // SQUARED_COLUMNS), torch.float32)


def fused_linear_output(
    x: Tensor, n: int, k: int, x_squares: Tensor | None, residual: Tensor | None, **_: object
) -> Output:
    """As linear. With x_squares it finishes the norm of x, and it adds any residual."""
    y = linear_output(x, n, k, None, None)
    if x_squares is not None:
        _check_array("x_squares", x_squares, *squares_of(Output(tuple(x.shape), x.dtype)))
    if residual is not None:
        _check_array("the residual", residual, *y)
    return y


def fused_linear_problems(
    packed: Sequence[Problem], x_squares: Tensor | None, residual: Tensor | None, **named: Any
) -> list[Problem]:
    return [
        replace(each, residual=residual is not None, finishes_norm=x_squares is not None)
        for each in linear_problems(packed, x_scales=None, **named)
    ]


def fused_linear_norm_output(gain: Tensor, **named: Any) -> Output:
    """It also starts the norm of y, and so returns y, y times the gain, and sums of y's squares."""
    _check_bias("the gain", gain, named["n"])
    return fused_linear_output(**named)


def fused_linear_norm_problems(packed: Sequence[Problem], **named: Any) -> list[Problem]:
    _check("the number of products", len(packed), 1)
    return [replace(each, starts_norm=True) for each in fused_linear_problems(packed, **named)]


def embedding_output(ids: Tensor, k: int, dtype: torch.dtype, **_: object) -> Output:
    """y[..., k] = W[ids]. An id out of range fails as in PyTorch, or in a shard gives zeros."""
    _check_ids(ids)
    return Output((*ids.shape, k), dtype)


def embedding_problems(
    packed: Sequence[Problem], ids: Tensor, k: int, shard: bool, **_: object
) -> list[Problem]:
    _check("the number of products", len(packed), 1)
    _check("the width of the weight", packed[0].k, k)
    rows = packed[0].n
    if not shard and ids.is_cpu and (outside := ids[(ids < 0) | (ids >= rows)]).numel():
        raise IndexError(f"an id is {int(outside[0])}; expected 0 to {rows - 1}")
    return [packed[0].as_op("embedding")]


def gather_output(
    x: Tensor,
    ids: Tensor,
    bias: Tensor | None,
    experts: int,
    n: int,
    k: int,
    x_scales: Tensor | None,
    dtype: torch.dtype | None,
    **_: object,
) -> Output:
    """y[..., j, n] = x[..., j, k] W[ids[..., j]]^T + bias. One x[..., k] may serve all j."""
    _check_x(x, x_scales, k)
    _check_ids(ids)
    _check_bias("the bias", bias, experts, n)
    shared = x.dim() == ids.dim()
    _check("the rows of x", tuple(x.shape[:-1]), tuple(ids.shape[:-1] if shared else ids.shape))
    return Output((*ids.shape, n), _type_of_y(x, x_scales, dtype))


def gather_problems(
    packed: Sequence[Problem],
    x: Tensor,
    experts: int,
    n: int,
    k: int,
    x_scales: Tensor | None,
    **_: object,
) -> list[Problem]:
    problem = packed[0]
    _check("the weight", problem.in_form(False), Problem("gather", problem.format, n, k, experts))
    return [_in_form_of(problem, x, x_scales)]


def moe_output(
    x: Tensor,
    ids: Tensor,
    routing_weights: Tensor,
    x_scales: Tensor | None,
    dtype: torch.dtype | None,
    **_: object,
) -> Output:
    """The sum over j of routing_weights[..., j] times expert ids[..., j] of x[..., hidden]."""
    _check_ids(ids)
    _check("the rows of the ids", (ids.dim(), *ids.shape[:-1]), (x.dim(), *x.shape[:-1]))
    _check("the shape of the routing weights", tuple(routing_weights.shape), tuple(ids.shape))
    shape = *x.shape[:-1], *_columns(x, x_scales)
    return Output(shape, _type_of_y(x, x_scales, dtype))


def moe_problems(
    packed: Sequence[Problem],
    x: Tensor,
    ids: Tensor,
    bias: Tensor | None,
    down_bias: Tensor | None,
    x_scales: Tensor | None,
    **_: object,
) -> list[Problem]:
    problem = packed[0]
    _check("the operation of the weight", problem.op, "moe")
    _check_x(x, x_scales, problem.hidden)
    rows = problem.intermediate * (1 + (problem.gating != "none"))
    _check_bias("the bias", bias, problem.experts, rows)
    _check_bias("down_bias", down_bias, problem.experts, problem.hidden)
    return [_in_form_of(replace(problem, top_k=ids.shape[-1]), x, x_scales)]
