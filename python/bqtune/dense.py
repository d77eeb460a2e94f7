"""Linear layers and embeddings. They are for inference, and have no gradient."""

import torch

from . import operators
from .canonical import Device, QuantizedTensor
from .module import MatrixModule


class Linear(MatrixModule):
    """y = x W^T + bias, in the type of x. `Linear(embedding)` is a head tied to the embedding."""

    bias: torch.nn.Parameter | None

    def __init__(
        self,
        source: QuantizedTensor | MatrixModule,
        bias: torch.Tensor | None = None,
        *,
        device: Device = "cpu",
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        super().__init__("dense", source, device, dtype)
        self.out_features, self.in_features = self.matrix.n, self.matrix.k
        self._add_bias("bias", bias, self.out_features)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        y: torch.Tensor = operators.linear(
            x, self.payload, bias, self.out_features, self.in_features
        )
        return y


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
    ) -> None:
        super().__init__("embedding", source, device, dtype)
        self.shard = shard
        self.num_embeddings, self.embedding_dim = self.matrix.n, self.matrix.k

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = operators.embedding(
            ids, self.payload, self.embedding_dim, self.weight.dtype, self.shard
        )
        return y
