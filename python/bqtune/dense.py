"""Linear layers and embeddings. They are for inference, and have no gradient."""

from collections.abc import Sequence
from typing import Any

import torch

from .canonical import Device, Form, QuantizedTensor
from .module import MatrixModule, Scale
from .norms import Normed, whole_norm
from .operators import call, embedding, fused_linear, fused_linear_norm, linear, results_of


class Linear(MatrixModule):
    """y = function(x W^T + bias), in the type of x. `Linear(embedding)` is a tied head.

    Several tensors are joined along n, exactly. With `gating`, half of the rows are a gate, and y
    is function(gate) * up. With `x_scales`, x holds codes, and y has the module's type.
    """

    bias: torch.nn.Parameter | None

    def __init__(
        self,
        source: QuantizedTensor | Sequence[QuantizedTensor] | MatrixModule,
        bias: torch.Tensor | None = None,
        *,
        device: Device = "cpu",
        dtype: torch.dtype = torch.bfloat16,
        quantize_activations: Form = False,
        scaling: str = "dynamic",
        activation_format: str = "weights",
        input_scale: Scale = None,
        function: str = "none",
        gating: str = "none",
        storage: torch.Tensor | None = None,
    ) -> None:
        form = {
            "quantize_activations": quantize_activations,
            "scaling": scaling,
            "activation_format": activation_format,
        }
        epilogue = {"function": function, "gating": gating}
        super().__init__("dense", source, device, dtype, storage, input_scale, **form, **epilogue)
        self.out_features, self.in_features = self.problem.outputs, self.matrix.k
        self._add_bias("bias", bias, self.matrix.n)

    def forward(
        self, x: torch.Tensor | Normed, x_scales: torch.Tensor | None = None
    ) -> torch.Tensor:
        if isinstance(x, Normed):
            if x.squares is not None and self._fuses(x.values):
                return call(fused_linear, *self._fused_arguments(x, None))
            x = x.tensor()
        dtype = None if x_scales is None else self.weight.dtype
        payload, n, k = self._buffers["payload"], self.out_features, self.in_features
        return call(linear, x, payload, self.bias, n, k, self.input_scale, x_scales, dtype)

    def add(self, x: torch.Tensor | Normed, residual: torch.Tensor) -> torch.Tensor:
        """residual + self(x), in one kernel where it can be."""
        x = x if isinstance(x, Normed) else Normed(x)
        if self._ends_block(x.values, residual):
            return call(fused_linear, *self._fused_arguments(x, residual))
        y: torch.Tensor = self(x.tensor())
        return residual + y

    def add_norm(
        self,
        x: torch.Tensor | Normed,
        residual: torch.Tensor,
        gain: torch.Tensor,
        epsilon: float,
        gain_offset: float = 0.0,
    ) -> tuple[torch.Tensor, Normed]:
        """h = residual + self(x), and its RMSNorm with the weight gain + gain_offset."""
        if not epsilon > 0:
            raise ValueError(f"epsilon is {epsilon}; expected a number above 0")
        x = x if isinstance(x, Normed) else Normed(x)
        has_range, is_whole = residual.dtype != torch.float16, len(self.matrices) == 1
        if not (has_range and is_whole and self._ends_block(x.values, residual)):
            h = self.add(x, residual)
            return h, whole_norm(h, gain, epsilon, gain_offset)
        arguments = *self._fused_arguments(x, residual), gain, gain_offset
        h, gained, squares = results_of(fused_linear_norm, *arguments)
        return h, Normed(gained, squares, epsilon)

    def _is_hooked(self) -> bool:
        """Whether others' code must see its own x and y, as an adapter's or an observer's does."""
        return bool(self._forward_hooks or self._forward_pre_hooks or "forward" in self.__dict__)

    def _fuses(self, x: torch.Tensor) -> bool:
        is_cast = torch.is_autocast_enabled(x.device.type)
        return self.problem.folds_norms and not (self.is_part or self.is_reordered or is_cast)

    def _ends_block(self, x: torch.Tensor, residual: torch.Tensor) -> bool:
        has_own_forward = self._is_hooked() or type(self).forward is not Linear.forward
        is_plain = self.problem.function == "none" and not has_own_forward
        return is_plain and residual.dtype == x.dtype and self._fuses(x)

    def _fused_arguments(self, x: Normed, residual: torch.Tensor | None) -> tuple[Any, ...]:
        payload, n, k = self._buffers["payload"], self.out_features, self.in_features
        return x.values, payload, self.bias, n, k, x.squares, x.epsilon, residual


class Embedding(MatrixModule):
    """Rows of W, exactly as `dequantize` gives them, rounded to the module's activation type.

    An id out of range fails as in PyTorch. In a `shard` of a split vocabulary it gives zeros.
    """

    shard = False

    def __init__(
        self,
        source: QuantizedTensor | MatrixModule,
        *,
        device: Device = "cpu",
        dtype: torch.dtype = torch.bfloat16,
        shard: bool = False,
        storage: torch.Tensor | None = None,
    ) -> None:
        super().__init__("embedding", source, device, dtype, storage=storage)
        self.shard = shard
        self.num_embeddings, self.embedding_dim = self.matrix.n, self.matrix.k

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return call(embedding, ids, self.payload, self.embedding_dim, self.weight.dtype, self.shard)
