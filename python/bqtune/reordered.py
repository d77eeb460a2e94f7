"""Layers of weights in activation order.

A group's columns lie anywhere in such a row. The payload has them sorted by group, and the buffer
`order` says which input each one takes, so a call first gathers x.
"""

from typing import Any

import torch

from .dense import Linear
from .experts import Gather
from .norms import Normed


class ReorderedLinear(Linear):
    order: torch.Tensor  # [k]
    is_reordered = True

    def __init__(self, order: torch.Tensor, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register_buffer("order", order.to(self.payload.device))

    def forward(
        self, x: torch.Tensor | Normed, x_scales: torch.Tensor | None = None
    ) -> torch.Tensor:
        x = x.tensor() if isinstance(x, Normed) else x
        return super().forward(x.index_select(-1, self.order), x_scales)

    def update(self, tensor: Any) -> None:
        raise ValueError(
            "this layer's columns are in activation order; give load_state_dict the sorted "
            "weight and its order"
        )


class ReorderedGather(Gather):
    order: torch.Tensor  # [experts, k]

    def __init__(self, order: torch.Tensor, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register_buffer("order", order.to(self.payload.device))

    def forward(self, x: torch.Tensor, ids: torch.Tensor, *rest: Any, **more: Any) -> torch.Tensor:
        columns = self.order[ids.clamp(0, len(self.order) - 1)]
        each = x if x.dim() > ids.dim() else x[..., None, :].expand(columns.shape)
        return super().forward(each.gather(-1, columns), ids, *rest, **more)
