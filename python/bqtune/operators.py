"""torch.ops.bqtune: what torch.compile and torch.export see of libbq.

Each operator runs on the current stream, and has no gradient. Its `_output` function checks the
operands, which libbq sees only as pointers, and is all that tracing runs.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from .canonical import Problem, activation_arrays
from .payload import weights_to_run
from .weight import Weight

Tensor = torch.Tensor


def _check(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise ValueError(f"{what} is {got}; expected {expected}")


def _columns(x: Tensor, x_scales: Tensor | None) -> tuple[int, ...]:
    """A byte that is not E4M3 holds two codes."""
    packed = x_scales is not None and x.dtype != torch.float8_e4m3fn
    return tuple(size * 2 if packed else size for size in x.shape[-1:])


def _check_x(x: Tensor, x_scales: Tensor | None, payload: Tensor, k: int) -> None:
    _check("the last dimension of x", _columns(x, x_scales), (k,))
    _check("the device of x", x.device, payload.device)


def _type_of_y(x: Tensor, x_scales: Tensor | None, dtype: torch.dtype | None) -> torch.dtype:
    if (x_scales is None) != (dtype is None):
        raise ValueError("codes need both x_scales and the dtype of y; values take neither")
    return dtype or x.dtype


def _check_array(what: str, array: Tensor | None, like: Tensor, *shape: int) -> None:
    if array is not None:
        _check(f"the shape of {what}", tuple(array.shape), shape)
        _check(f"the type of {what}", array.dtype, like.dtype)
        _check(f"the device of {what}", array.device, like.device)


def _check_ids(ids: Tensor, payload: Tensor) -> None:
    if ids.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"the ids are {ids.dtype}; expected int32 or int64")
    _check("the device of the ids", ids.device, payload.device)


def _narrow(ids: Tensor, limit: int) -> Tensor:
    """As int32. An id that is out of range stays so."""
    return ids if ids.dtype == torch.int32 else ids.clamp(-1, limit).int()


def _one_float(what: str, scale: Tensor | None, x: Tensor) -> Tensor | None:
    if scale is not None:
        _check(f"the {what}", (scale.numel(), scale.dtype), (1, torch.float32))
        _check(f"the device of the {what}", scale.device, x.device)
    return scale


def _run(
    weight: Weight,
    problem: Problem,
    y: Tensor,
    arrays: dict[str, Tensor | None],
    x: Tensor,
    input_scale: Tensor | None,
    x_scales: Tensor | None,
    **numbers: float,
) -> None:
    _one_float("input_scale", input_scale, x)
    static = problem.scaling == "static"
    if x_scales is not None:
        if not problem.quantize_activations:
            raise ValueError("x_scales needs a layer with quantized activations")
        problem = problem.in_form(True, "prequantized")
        code_type, scale_type, blocks = activation_arrays(problem)
        _check("the type of x", x.dtype, code_type)
        _check_array("x_scales", x_scales, x.new_empty(0, dtype=scale_type), *x.shape[:-1], blocks)
    arrays = arrays | {"x": x, "x_scales": x_scales}
    if not static:
        arrays["x_tensor_scale"] = input_scale
    elif x_scales is None:
        arrays["x_scales"] = input_scale
    weight.run(problem, y, arrays, **numbers)


def _linear_output(
    x: Tensor,
    payload: Tensor,
    bias: Tensor | None,
    n: int,
    k: int,
    input_scale: Tensor | None = None,
    x_scales: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    _check_x(x, x_scales, payload, k)
    y = x.new_empty((*x.shape[:-1], n), dtype=_type_of_y(x, x_scales, dtype))
    _check_array("the bias", bias, y, n)
    return y


def _linear(
    y: Tensor,
    x: Tensor,
    payload: Tensor,
    bias: Tensor | None,
    n: int,
    k: int,
    input_scale: Tensor | None = None,
    x_scales: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> None:
    weights = weights_to_run(payload)
    widths = [weight.problem.n for weight in weights]
    _check("the shape of the weight", (sum(widths), weights[0].problem.k), (n, k))
    biases = [None] * len(widths) if bias is None else bias.split(widths)
    for weight, own_y, own_bias in zip(weights, y.split(widths, -1), biases, strict=True):
        problem = weight.problem.as_op("dense")
        _run(weight, problem, own_y, {"bias": own_bias}, x, input_scale, x_scales, y_stride=n)


def _embedding_output(
    ids: Tensor, payload: Tensor, k: int, dtype: torch.dtype, shard: bool = False
) -> Tensor:
    _check_ids(ids, payload)
    return ids.new_empty((*ids.shape, k), dtype=dtype)


def _embedding(
    y: Tensor, ids: Tensor, payload: Tensor, k: int, dtype: torch.dtype, shard: bool = False
) -> None:
    weight, *others = weights_to_run(payload)
    rows = weight.problem.n
    _check("the number of products", 1 + len(others), 1)
    _check("the width of the weight", weight.problem.k, k)
    narrow = _narrow(ids, rows)
    if not shard and not ids.is_cpu:
        # PyTorch's own lookup, of a byte for each row, asserts on the device. It reads 32 bits.
        torch.embedding(payload[:rows, None], narrow)
    elif not shard and (outside := ids[(ids < 0) | (ids >= rows)]).numel():
        raise IndexError(f"an id is {int(outside[0])}; expected 0 to {rows - 1}")
    weight.run(weight.problem.as_op("embedding"), y, {"ids": narrow})


def _gather_output(
    x: Tensor,
    ids: Tensor,
    payload: Tensor,
    bias: Tensor | None,
    experts: int,
    n: int,
    k: int,
    input_scale: Tensor | None = None,
    x_scales: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    _check_x(x, x_scales, payload, k)
    _check_ids(ids, payload)
    shared = x.dim() == ids.dim()
    _check("the rows of x", tuple(x.shape[:-1]), tuple(ids.shape[:-1] if shared else ids.shape))
    y = x.new_empty((*ids.shape, n), dtype=_type_of_y(x, x_scales, dtype))
    _check_array("the bias", bias, y, experts, n)
    return y


def _gather(
    y: Tensor,
    x: Tensor,
    ids: Tensor,
    payload: Tensor,
    bias: Tensor | None,
    experts: int,
    n: int,
    k: int,
    input_scale: Tensor | None = None,
    x_scales: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> None:
    weight = weights_to_run(payload)[0]
    problem = weight.problem
    _check("the weight", problem.in_form(False), Problem("gather", problem.format, n, k, experts))
    arrays = {"bias": bias, "ids": _narrow(ids, experts)}
    slots = x.numel() // x.shape[-1]
    _run(weight, problem, y.zero_(), arrays, x, input_scale, x_scales, x_slots=slots)


def _moe_output(
    x: Tensor,
    ids: Tensor,
    routing_weights: Tensor,
    payload: Tensor,
    bias: Tensor | None,
    down_bias: Tensor | None,
    alpha: float,
    limit: float,
    input_scale: Tensor | None = None,
    intermediate_scale: Tensor | None = None,
    x_scales: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    _check_ids(ids, payload)
    _check("the rows of the ids", (ids.dim(), *ids.shape[:-1]), (x.dim(), *x.shape[:-1]))
    _check("the shape of the routing weights", tuple(routing_weights.shape), tuple(ids.shape))
    _check("the device of the routing weights", routing_weights.device, payload.device)
    shape = *x.shape[:-1], *_columns(x, x_scales)
    return x.new_empty(shape, dtype=_type_of_y(x, x_scales, dtype))


def _moe(
    y: Tensor,
    x: Tensor,
    ids: Tensor,
    routing_weights: Tensor,
    payload: Tensor,
    bias: Tensor | None,
    down_bias: Tensor | None,
    alpha: float,
    limit: float,
    input_scale: Tensor | None = None,
    intermediate_scale: Tensor | None = None,
    x_scales: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> None:
    weight = weights_to_run(payload)[0]
    problem = replace(weight.problem, top_k=ids.shape[-1])
    _check("the operation of the weight", problem.op, "moe")
    _check_x(x, x_scales, payload, problem.hidden)
    rows = problem.intermediate * (1 + (problem.gating != "none"))
    _check_array("the bias", bias, y, problem.experts, rows)
    _check_array("the bias", down_bias, y, problem.experts, problem.hidden)
    arrays = {
        "ids": _narrow(ids, problem.experts),
        "routing_weights": routing_weights.float(),
        "bias": bias,
        "down_bias": down_bias,
        "intermediate_tensor_scale": _one_float("intermediate_scale", intermediate_scale, x),
    }
    swiglu = {"swiglu_alpha": alpha, "swiglu_limit": limit}
    _run(weight, problem, y, arrays, x, input_scale, x_scales, **swiglu)


def _define(name: str, output: Callable[..., Tensor], fill: Callable[..., None]) -> Any:
    def run(*arguments: Any) -> Tensor:
        y = output(*arguments)
        fill(y, *arguments)
        return y

    schema = torch.library.infer_schema(output, mutates_args=())
    operator = torch.library.custom_op(f"bqtune::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(output)
    return operator


def _define_into(name: str, output: Callable[..., Tensor], fill: Callable[..., None]) -> Any:
    def check(out: Tensor, *arguments: Any) -> None:
        y = output(*arguments)
        _check_array("out", out, y, *y.shape)
        _check("whether out is contiguous", out.is_contiguous(), True)

    def run(out: Tensor, *arguments: Any) -> None:
        check(out, *arguments)
        fill(out, *arguments)

    schema = torch.library.infer_schema(output, mutates_args=())
    schema = "(Tensor(a!) out, " + schema[1:].replace("-> Tensor", "-> ()")
    operator = torch.library.custom_op(f"bqtune::{name}", run, mutates_args=["out"], schema=schema)
    operator.register_fake(check)
    return operator


linear = _define("linear", _linear_output, _linear)
embedding = _define("embedding", _embedding_output, _embedding)
gather = _define("gather", _gather_output, _gather)
moe = _define("moe", _moe_output, _moe)
gather_into = _define_into("gather_into", _gather_output, _gather)
moe_into = _define_into("moe_into", _moe_output, _moe)
