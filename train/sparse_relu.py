"""The ReLU feed-forward layer over only the units that fire, for a processor.

In a trained T5 about 3% of them do. Five of the layer's six matrix products then become short sums of rows.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lookonce.train.dropout import Noise, zero_some

# Above this share of firing units, dense products are faster.
_MOST_FIRING = 0.12


def relu_network(inputs: Tensor, widen: Tensor, narrow: Tensor, noise: Noise | None) -> Tensor:
    hidden = F.linear(inputs, widen)
    fires = ~(hidden.detach().numpy() <= 0)  # a NaN must spread, as it does in the dense layer
    if np.count_nonzero(fires) > _MOST_FIRING * fires.size:
        return F.linear(zero_some(F.relu(hidden), noise), narrow)
    cells = torch.from_numpy(np.flatnonzero(fires))
    if noise is not None:
        assert noise.threshold is not None
        cells = cells[noise.bytes.view(-1)[cells] >= noise.threshold]
    return _SparseNetwork.apply(inputs, widen, narrow, hidden.detach().view(-1)[cells], cells)


def _sum_rows(table: Tensor, picks: Tensor, weights: Tensor, owners: Tensor, count: int) -> Tensor:
    """Row i is the weighted sum of the table's rows that owner i picks. `owners` is sorted."""
    starts = torch.searchsorted(owners, torch.arange(count))
    return F.embedding_bag(picks, table.detach().contiguous(), starts, mode="sum", per_sample_weights=weights)


class _SparseNetwork(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, widen: Tensor, narrow: Tensor, values: Tensor, cells: Tensor) -> Tensor:
        tokens, units = cells // len(widen), cells % len(widen)
        ctx.save_for_backward(inputs, widen, narrow, values, tokens, units)
        return _sum_rows(narrow.T, units, values, tokens, len(inputs))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        inputs, widen, narrow, values, tokens, units = ctx.saved_tensors
        gradient, starts = gradient.contiguous(), torch.searchsorted(tokens, torch.arange(len(inputs)))
        # For each firing unit: its token's gradient, dotted with its column of `narrow`.
        slopes = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            gradient, narrow.T.contiguous(), units, starts, tokens, 0, -1
        )
        by_unit = units.argsort(stable=True)
        picks, owners = tokens[by_unit], units[by_unit]
        return (
            _sum_rows(widen, units, slopes, tokens, len(inputs)),
            _sum_rows(inputs, picks, slopes[by_unit], owners, len(widen)),
            _sum_rows(gradient, picks, values[by_unit], owners, len(widen)).T,
            None,
            None,
        )
