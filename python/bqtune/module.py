"""What all the modules share: a payload that casts leave alone, and a canonical state_dict."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import torch

from . import fusing, native, payload
from .canonical import Device, Matrix, Problem, QuantizedTensor, format_row, problem_of
from .payload import Products
from .weight import Choice, Parts, Site

# A field of QuantizedTensor, and its name in a state_dict. Checkpoints use the same names.
_STATE_NAMES = {"codes": "weight", "scales": "weight_scale", "tensor_scale": "weight_scale_2"}
# Scales of activations. Each is a float32 buffer, or else None.
_SCALE_NAMES = "input_scale", "intermediate_scale"

Scale = float | torch.Tensor | None


def _array_of(tensor: QuantizedTensor, field: str) -> torch.Tensor:
    if field == "tensor_scale":
        return torch.tensor(tensor.tensor_scale, dtype=torch.float32, device="cpu")
    array: torch.Tensor = getattr(tensor, field)
    return array


def _stack(arrays: list[torch.Tensor]) -> torch.Tensor:
    """As bytes, since PyTorch cannot stack every 8-bit float."""
    if arrays[0].element_size() > 1:
        return torch.stack(arrays)
    return torch.stack([array.view(torch.uint8) for array in arrays]).view(arrays[0].dtype)


def _tensor_of(
    matrix: Matrix, codes: torch.Tensor, scales: torch.Tensor, tensor_scale: Any = 1.0
) -> QuantizedTensor:
    return QuantizedTensor(matrix, codes.contiguous(), scales.contiguous(), float(tensor_scale))


class QuantizedModule(torch.nn.Module):
    """Its only copy of the weights is libbq's packed one, in `payload`.

    `weight` is empty. It has the module's activation type and device, which models look up.
    `matrices` are one expert's parts, under their prefixes in a state_dict.
    """

    weight: torch.Tensor
    payload: torch.Tensor
    input_scale: torch.Tensor | None
    intermediate_scale: torch.Tensor | None

    def __init__(
        self,
        problem: Problem,
        matrices: dict[str, Matrix],
        source: "Parts | QuantizedModule",
        device: Device,
        dtype: torch.dtype,
        storage: torch.Tensor | None = None,
        input_scale: Scale = None,
        intermediate_scale: Scale = None,
    ) -> None:
        super().__init__()
        problem.struct(dtype)
        self.problem, self.matrices = problem, matrices
        self.register_buffer("weight", torch.empty(0, device=device, dtype=dtype), persistent=False)
        self._add_scales(input_scale, intermediate_scale)
        if isinstance(source, QuantizedModule):
            self.register_buffer("payload", source._payload_for(self.weight), persistent=False)
        else:
            self._replace(source, storage)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1.0's layers had no scales."""
        absent = {name: None for name in _SCALE_NAMES if name not in state["_buffers"]}
        torch.nn.Module.__setstate__(self, absent | state)

    def _add_scales(self, input_scale: Scale, intermediate_scale: Scale) -> None:
        problem, static = self.problem, self.problem.scaling == "static"
        two_level = problem.quantize_activations and format_row(problem.x_format).tensor_scale
        if static and input_scale is None:
            raise ValueError("static scaling needs an input_scale")
        if input_scale is not None and not (static or two_level):
            raise ValueError("an input_scale needs static scaling, or activations in nvfp4")
        if intermediate_scale is not None and not two_level:
            raise ValueError("an intermediate_scale needs activations in nvfp4")
        for name, given in zip(_SCALE_NAMES, (input_scale, intermediate_scale), strict=True):
            if given is None:
                setattr(self, name, None)
                continue
            scale = torch.as_tensor(given, dtype=torch.float32, device=self.weight.device).detach()
            if scale.numel() != 1 or not 0 < float(scale) < torch.inf:
                raise ValueError(f"the {name} is {given}; expected one finite number above 0")
            self.register_buffer(name, scale.reshape(()).clone())

    def _add_bias(self, name: str, bias: torch.Tensor | None, *shape: int) -> None:
        self.register_parameter(name, None)
        if bias is None:
            return
        if bias.shape != shape:
            raise ValueError(f"the {name} is {list(bias.shape)}; expected {list(shape)}")
        setattr(
            self, name, torch.nn.Parameter(bias.to(self.weight, copy=True), requires_grad=False)
        )

    @property
    def problems(self) -> list[Problem]:
        """One for each product. Only a Linear of several parts can have more than one."""
        return [each.as_op(self.problem.op) for each in payload.problems_of(self.payload)]

    def explain(self, tokens: int, product: int = 0, **fields: Any) -> Choice:
        """The plan for a call with this many tokens, in the module's activation type.

        `fields` are those that the call adds to the problem, such as `residual=True`.
        """
        weight = payload.weights_of(self.payload)[product]
        problem = replace(weight.problem.as_op(self.problem.op), **fields)
        return weight.explain(problem, tokens, self.weight.dtype)

    def declare_unchanging(self, unchanging: bool = True) -> None:
        """Promises that only updates write the payload, so that calls may read it early.

        No call could check that: PyTorch counts neither a write through `.data` nor a collective's.
        """
        for weight in payload.weights_of(self.payload):
            weight.declare_unchanging(unchanging)

    def read_parts(self) -> list[QuantizedTensor]:
        """The canonical weights, expert by expert, on the CPU."""
        return [part for weight in payload.weights_of(self.payload) for part in weight.read()]

    def update_parts(self, parts: Parts) -> None:
        """Takes new values in place. A refused tensor leaves all the old ones."""
        payload.update(self.payload, [parts])

    def _products(self, parts: Parts) -> Products:
        return [(self.problem, parts)]

    def _replace(self, parts: Parts, storage: torch.Tensor | None = None) -> None:
        site = Site(self.weight.device, self.weight.dtype)
        packed = payload.pack(self._products(parts), site, storage)
        self.register_buffer("payload", packed, persistent=False)

    def _scaling(self, x_scales: torch.Tensor | None) -> tuple[Any, ...]:
        """The last two arguments of an operator."""
        return x_scales, None if x_scales is None else self.weight.dtype

    def _payload_for(self, like: torch.Tensor) -> torch.Tensor:
        if like.device == self.payload.device:
            return self.payload
        return payload.move(self.payload, Site(like.device, like.dtype))

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Behind to(), half() and cuda(). Only a change of device touches payload and scales."""
        like = fn(self.weight)
        kept = {
            name: scale.to(like.device)
            for name in _SCALE_NAMES
            if (scale := self._buffers.get(name)) is not None
        } | {"payload": self._payload_for(like)}
        self._buffers.update(dict.fromkeys(kept))
        try:
            torch.nn.Module._apply(self, fn, recurse)
        finally:
            self._buffers.update(kept)
        return self

    def _state_keys(self, prefix: str, name: str) -> dict[str, str]:
        return {
            field: prefix + name + key
            for field, key in _STATE_NAMES.items()
            if field != "tensor_scale" or format_row(self.matrices[name].format).tensor_scale
        }

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        parts = self.read_parts()
        for index, (name, matrix) in enumerate(self.matrices.items()):
            if parts[index].matrix != matrix:
                raise ValueError(f"the payload now holds {parts[index].matrix}; expected {matrix}")
            for field, key in self._state_keys(prefix, name).items():
                arrays = [_array_of(part, field) for part in parts[index :: len(self.matrices)]]
                destination[key] = _stack(arrays) if self.problem.experts else arrays[0]
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _unstack(self, state: dict[str, Any], key: str) -> list[torch.Tensor]:
        if not self.problem.experts:
            return [state[key]]
        if state[key].shape[:1] != (self.problem.experts,):
            raise ValueError(
                f"{key} is {list(state[key].shape)}; expected {self.problem.experts} experts"
            )
        return list(state[key])

    def _parts_of_state(self, state: dict[str, Any], prefix: str) -> Parts:
        projections = []
        for name, matrix in self.matrices.items():
            fields = [self._unstack(state, key) for key in self._state_keys(prefix, name).values()]
            projections.append([_tensor_of(matrix, *each) for each in zip(*fields, strict=True)])
        return [part for expert in zip(*projections, strict=True) for part in expert]

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = [key for name in self.matrices for key in self._state_keys(prefix, name).values()]
        missing = [key for key in keys if key not in state_dict]
        missing_keys += missing
        assigns = local_metadata.get("assign_to_params_buffers")
        load = self._replace if assigns else self.update_parts
        try:
            if not missing:
                load(self._parts_of_state(state_dict, prefix))
            elif len(missing) < len(keys):
                raise ValueError(f"it cannot be loaded without {', '.join(missing)}")
        except (ValueError, native.Error) as error:
            error_msgs.append(f"{keys[0]}: {error}")
            return
        rest = {key: value for key, value in state_dict.items() if key not in keys}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def extra_repr(self) -> str:
        given = self.problem.keys_set()
        return ", ".join(f"{name}={value}" for name, value in given.items() if name != "op")


class MatrixModule(QuantizedModule):
    """One matrix, perhaps in parts. Made from another such module, it shares that one's payload."""

    matrix: Matrix
    is_part = False  # of its payload's rows
    is_reordered = False  # its payload's columns

    def __init__(
        self,
        op: str,
        source: "QuantizedTensor | Sequence[QuantizedTensor] | MatrixModule",
        device: Device,
        dtype: torch.dtype,
        storage: torch.Tensor | None = None,
        input_scale: Scale = None,
        **fields: Any,
    ) -> None:
        """`fields` are those of a dense problem."""
        if isinstance(source, MatrixModule):
            theirs = {key: getattr(source.problem, key) for key in fields or ("function",)}
            if storage is not None or theirs != (fields or {"function": "none"}):
                needs = " and ".join(f"{key}={value!r}" for key, value in theirs.items())
                raise ValueError(
                    "a tied layer shares its source's payload, so it takes no storage, and needs "
                    + needs
                )
            matrices, matrix = source.matrices, source.matrix
            if source.is_reordered and not self.is_reordered:
                raise ValueError("a layer in activation order cannot be tied to another")
            if source.is_part:
                raise ValueError(
                    "a layer cannot be tied to one that is fused with others; give it that one's "
                    "read(), or load the model with fuse=False"
                )
        else:
            source = [source] if isinstance(source, QuantizedTensor) else list(source)
            first, *_ = fusing.linear_problems(source, **fields)
            matrix = Matrix(first.format, sum(part.matrix.n for part in source), first.k)
            names = [f"{place}." for place in range(len(source))] if source[1:] else [""]
            matrices = {name: part.matrix for name, part in zip(names, source, strict=True)}
        problem = replace(problem_of(matrix, op), **fields)
        super().__init__(problem, matrices, source, device, dtype, storage, input_scale)
        self.matrix = matrix

    def _products(self, parts: Parts) -> Products:
        runs = [parts] if self.problem.gating != "none" else fusing.runs_of(parts)
        return [
            (replace(self.problem, format=whole.matrix.format, n=whole.matrix.n), [whole])
            for whole in map(fusing.fuse, runs)
        ]

    def read_parts(self) -> list[QuantizedTensor]:
        """The parts that it was made of, on the CPU."""
        runs = fusing.regroup(list(self.matrices.values()), self.problems)
        wholes = zip(super().read_parts(), runs, strict=True)
        return [part for whole, run in wholes for part in fusing.split(whole, run)]

    def update_parts(self, parts: Parts) -> None:
        given, expected = [part.matrix for part in parts], list(self.matrices.values())
        if len(given) != len(expected) or (given[1:] and given != expected):
            raise ValueError(f"the parts are {given}; expected {expected}")
        runs = fusing.regroup(parts, self.problems) if given[1:] else [list(parts)]
        payload.update(self.payload, [[fusing.fuse(run)] for run in runs])

    def read(self) -> QuantizedTensor:
        return fusing.fuse(self.read_parts())

    def update(self, tensor: QuantizedTensor | Sequence[QuantizedTensor]) -> None:
        self.update_parts([tensor] if isinstance(tensor, QuantizedTensor) else tensor)
