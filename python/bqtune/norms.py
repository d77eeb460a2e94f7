"""RMSNorm in two halves, which the matmuls on either side of it do as they store their results."""

from typing import NamedTuple

import torch
from torch.nn import functional

from . import invariance


def _row_sums(terms: torch.Tensor) -> torch.Tensor:
    """On a GPU, the order of PyTorch's own sum depends on the number of rows."""
    while invariance.enabled and terms.shape[-1] > 1:
        terms = functional.pad(terms, (0, terms.shape[-1] % 2))
        terms = terms[..., ::2] + terms[..., 1::2]
    return terms.sum(-1, keepdim=True)


class Normed(NamedTuple):
    """RMSNorm(h), which `Linear.add_norm` gives and any `Linear` takes in place of x.

    With `squares`, the values are h times the gain, and each token's factor is still to be applied.
    """

    values: torch.Tensor
    squares: torch.Tensor | None = None
    epsilon: float = 0.0

    @property
    def shape(self) -> torch.Size:
        return self.values.shape

    def tensor(self) -> torch.Tensor:
        """The finished norm, for a layer that is not bqtune's."""
        if self.squares is None:
            return self.values
        mean = _row_sums(self.squares) / self.values.shape[-1]
        return (self.values * (mean + self.epsilon).rsqrt()).to(self.values.dtype)


def whole_norm(h: torch.Tensor, gain: torch.Tensor, epsilon: float, gain_offset: float) -> Normed:
    """By PyTorch. As in the kernels, the offset is added in float32."""
    gain = gain.to(h.dtype)
    if not gain_offset:
        return Normed(functional.rms_norm(h, h.shape[-1:], gain, epsilon))
    values = functional.rms_norm(h.float(), h.shape[-1:], gain.float() + gain_offset, epsilon)
    return Normed(values.to(h.dtype))
