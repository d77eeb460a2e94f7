"""torch.ops.bqtune: what torch.compile and torch.export see of libbq.

The kernels are compiled, in kernels/torch. When one meets a call that it has no binding for, it
passes the arguments to its binder here. Each runs on the current stream, and has no gradient.
"""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from . import gradients, native, operands
from .canonical import Problem, activation_name
from .native import compiled
from .operands import Output, Tensor
from .payload import weights_to_run

_SCALING = "Tensor? x_scales=None, ScalarType? dtype=None"
_MATRIX = f"SymInt n, SymInt k, Tensor? input_scale=None, {_SCALING}"
_FUSED = (
    "Tensor x, Tensor payload, Tensor? bias, SymInt n, SymInt k, Tensor? x_squares, "
    "float epsilon, Tensor? residual"
)

# kernels/torch/operators.c has the same order. Saved programs need new ones last, with defaults.
_PARAMETERS = {
    "linear": f"Tensor x, Tensor payload, Tensor? bias, {_MATRIX}",
    "embedding": "Tensor ids, Tensor payload, SymInt k, ScalarType dtype, bool shard=False",
    "gather": f"Tensor x, Tensor ids, Tensor payload, Tensor? bias, SymInt experts, {_MATRIX}",
    "moe": "Tensor x, Tensor ids, Tensor routing_weights, Tensor payload, Tensor? bias, "
    "Tensor? down_bias, float alpha, float limit, Tensor? input_scale=None, "
    f"Tensor? intermediate_scale=None, {_SCALING}",
    "fused_linear": _FUSED,
    "fused_linear_norm": f"{_FUSED}, Tensor gain, float gain_offset=0.0",
}

_library = torch.library.Library("bqtune", "DEF")
_thread = threading.local()  # its `refusal` is what a binder last raised


@dataclass(frozen=True)
class _Operator:
    name: str
    output: Callable[..., Output]
    problems: Callable[..., list[Problem]]

    @property
    def overload(self) -> Any:
        return getattr(torch.ops.bqtune, self.name).default

    def named(self, arguments: tuple[Any, ...]) -> dict[str, Any]:
        """PyTorch leaves out the last arguments, where they are at their defaults."""
        parameters = self.overload._schema.arguments
        given = zip((each.name for each in parameters), arguments, strict=False)
        return {each.name: each.default_value for each in parameters} | dict(given)

    def check(self, named: dict[str, Any]) -> Output:
        y = self.output(**named)
        operands.check_shared(named, y)
        return y

    def trace(self, *arguments: Any) -> Any:
        named = self.named(arguments)
        y = self.check(named)
        outputs = (y, y, operands.squares_of(y)) if "gain" in named else (y,)
        made = tuple(named["payload"].new_empty(each.shape, dtype=each.dtype) for each in outputs)
        return None if "out" in named else made if made[1:] else made[0]

    def _accept(self, named: dict[str, Any]) -> None:
        dtype = self.check(named).dtype
        with weights_to_run(named["payload"]) as (weights, provisional):
            problems = self.problems([weight.problem for weight in weights], **named)
            products = [
                native.bq_torch_product(weight.operation(problem, dtype), problem.outputs)
                for weight, problem in zip(weights, problems, strict=True)
            ]
            binding = native.bq_torch_binding(
                owner=weights[0].handle,
                products=(native.bq_torch_product * len(products))(*products),
                product_count=len(products),
                dtype=native.DTYPES.index(activation_name(dtype)),
                static_scale=weights[0].problem.scaling == "static",
                provisional=provisional,
                id_limit=0 if named.get("shard", True) else problems[0].n,
                id_bounds=weights[0].context.id_bounds,
            )
            compiled.bq_torch_accept(binding)

    def bind(self, *arguments: Any) -> None:
        """The stable ABI would only log an exception. The copy keeps no frame's tensors alive."""
        try:
            self._accept(self.named(arguments))
        except BaseException as error:
            _thread.refusal = copy.copy(error)
            compiled.bq_torch_refuse(_summary(error).encode())

    def autocast(self, device_type: str) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            named, dtype = self.named(arguments), torch.get_autocast_dtype(device_type)
            with torch.autocast(device_type, enabled=False):
                if named["dtype"] is not None:
                    named["dtype"] = dtype
                elif named["x"].is_floating_point() and named["x"].dtype != torch.float64:
                    named["x"] = named["x"].to(dtype)
                return self.overload(*named.values())

        return run


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _define(name: str) -> Any:
    base, into = name.removesuffix("_into"), name.endswith("_into")
    functions = (getattr(operands, f"{base}_{kind}") for kind in ("output", "problems"))
    operator, parameters = _Operator(name, *functions), _PARAMETERS[base]
    results = "(Tensor, Tensor, Tensor)" if "Tensor gain" in parameters else "Tensor"
    schema = f"(Tensor(a!) out, {parameters}) -> ()" if into else f"({parameters}) -> {results}"
    _library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.register_fake(f"bqtune::{name}", operator.trace, lib=_library)
    _library.define(f"_bind_{name}({'Tensor out, ' if into else ''}{parameters}) -> ()")
    _library.impl(f"_bind_{name}", operator.bind, "CompositeExplicitAutograd")
    if name != "embedding":
        _library.impl(name, gradients.kernel_of(operator.overload), "Autograd")
    if not into and _SCALING in parameters:
        _library.impl(name, operator.autocast("cpu"), "AutocastCPU")
        _library.impl(name, operator.autocast("cuda"), "AutocastCUDA")
    return operator.overload


linear, embedding, gather, moe, fused_linear, fused_linear_norm = map(_define, _PARAMETERS)
gather_into, moe_into = map(_define, ("gather_into", "moe_into"))
compiled.bq_torch_register(torch.backends.cuda.is_built())


def _cause_of(error: RuntimeError) -> BaseException:
    """A compiled operator raises only RuntimeError."""
    message = native.runtime.bq_last_error().decode(errors="replace")
    status = native.STATUSES[compiled.bq_torch_failure()]
    refusal: BaseException | None = vars(_thread).pop("refusal", None)
    if status == "ok" or message not in str(error):
        return error
    if refusal is not None and _summary(refusal).startswith(message):
        return refusal
    return torch.OutOfMemoryError(message) if status == "memory" else native.Error(message, status)


def results_of(operator: Any, *arguments: Any) -> Any:
    """For the modules: its results, or a failure of its own type. It spares autograd's kernel."""
    try:
        if torch.compiler.is_compiling() or gradients.is_wanted(arguments):
            y = operator(*arguments)
        else:
            with gradients.below_autograd():
                y = operator(*arguments)
    except RuntimeError as error:
        raise _cause_of(error) from None
    return arguments[0] if y is None else y


call: Callable[..., Tensor] = results_of  # of an operator with one result, or with `out`
