"""What all the modules share: a payload that casts leave alone, and a canonical state_dict."""

from collections.abc import Callable
from typing import Any, Self

import torch

from . import native, payload
from .canonical import (
    Device,
    Matrix,
    Problem,
    QuantizedTensor,
    activation_name,
    format_row,
    problem_of,
)
from .weight import Choice, Parts, Site

# A field of QuantizedTensor, and its name in a state_dict. Checkpoints use the same names.
_STATE_NAMES = {"codes": "weight", "scales": "weight_scale", "tensor_scale": "weight_scale_2"}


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

    def __init__(
        self,
        problem: Problem,
        matrices: dict[str, Matrix],
        source: "Parts | QuantizedModule",
        device: Device,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        activation_name(dtype)
        self.problem, self.matrices = problem, matrices
        self.register_buffer("weight", torch.empty(0, device=device, dtype=dtype), persistent=False)
        if isinstance(source, QuantizedModule):
            self.register_buffer("payload", source._payload_for(self.weight), persistent=False)
        else:
            self._replace(source)

    def _add_bias(self, name: str, bias: torch.Tensor | None, *shape: int) -> None:
        self.register_parameter(name, None)
        if bias is None:
            return
        if bias.shape != shape:
            raise ValueError(f"the {name} is {list(bias.shape)}; expected {list(shape)}")
        setattr(
            self, name, torch.nn.Parameter(bias.to(self.weight, copy=True), requires_grad=False)
        )

    def explain(self, tokens: int) -> Choice:
        """The plan for a call with this many tokens, in the module's activation type."""
        return payload.weight_of(self.payload).explain(self.problem, tokens, self.weight.dtype)

    def read_parts(self) -> list[QuantizedTensor]:
        """The canonical weights, expert by expert, on the CPU."""
        return payload.weight_of(self.payload).read()

    def update_parts(self, parts: Parts) -> None:
        """Takes new values in place. A refused tensor leaves all the old ones."""
        payload.update(self.payload, parts)

    def _replace(self, parts: Parts) -> None:
        packed = payload.pack(self.problem, parts, Site(self.weight.device, self.weight.dtype))
        self.register_buffer("payload", packed, persistent=False)

    def _payload_for(self, like: torch.Tensor) -> torch.Tensor:
        if like.device == self.payload.device:
            return self.payload
        return payload.move(self.payload, Site(like.device, like.dtype))

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Behind to(), half() and cuda(). Only a change of device touches the payload."""
        packed = self._payload_for(fn(self.weight))
        self._buffers["payload"] = None
        try:
            torch.nn.Module._apply(self, fn, recurse)
        finally:
            self._buffers["payload"] = packed
        return self

    def _state_keys(self, prefix: str) -> dict[str, str]:
        return {
            field: prefix + name
            for field, name in _STATE_NAMES.items()
            if field != "tensor_scale" or format_row(self.problem.format).tensor_scale
        }

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        parts = self.read_parts()
        for index, name in enumerate(self.matrices):
            for field, key in self._state_keys(prefix + name).items():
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
            fields = [self._unstack(state, key) for key in self._state_keys(prefix + name).values()]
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
        keys = [key for name in self.matrices for key in self._state_keys(prefix + name).values()]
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
        given = {
            name: value for name, value in vars(self.problem).items() if value not in (0, "none")
        }
        return ", ".join(f"{name}={value}" for name, value in given.items() if name != "op")


class MatrixModule(QuantizedModule):
    """One matrix. Made from another such module, it shares that one's packed copy."""

    matrix: Matrix

    def __init__(
        self, op: str, source: "QuantizedTensor | MatrixModule", device: Device, dtype: torch.dtype
    ) -> None:
        matrix = source.matrix
        parts = source if isinstance(source, MatrixModule) else [source]
        super().__init__(problem_of(matrix, op), {"": matrix}, parts, device, dtype)
        self.matrix = matrix

    def read(self) -> QuantizedTensor:
        return self.read_parts()[0]

    def update(self, tensor: QuantizedTensor) -> None:
        self.update_parts([tensor])
