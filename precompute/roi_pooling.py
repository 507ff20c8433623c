"""ROIAlign (adaptive sampling, not aligned) as a weighted sum of a map's rows.

torchvision's operator gives the same numbers, but on a processor it uses one core and one channel at a time.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

CROP = 14
STRIDE = 16


def _axis_taps(low: Tensor, high: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each of a box's bins reads and their weights: both [boxes, CROP, taps]."""
    most = math.ceil(cells / CROP)
    step = ((high - low).clamp(min=1) / CROP)[:, None, None]
    count = step.ceil()
    bins, samples = torch.arange(CROP, device=low.device)[:, None], torch.arange(most, device=low.device)
    places = low[:, None, None] + bins * step + (samples + 0.5) * step / count
    shares = ((samples < count) & (places >= -1) & (places <= cells)) / count
    places = places.clamp(0, cells - 1)
    taps = places[..., :1].floor() + torch.arange(most + 1, device=low.device)
    nearness = (1 - (places[..., None] - taps[..., None, :]).abs()).clamp(min=0)
    return taps.long(), (nearness * shares[..., None]).sum(2)


class CropPlan:
    """For boxes that lie within the image, in its pixels."""

    def __init__(self, boxes: Tensor, height: int, width: int) -> None:
        x1, y1, x2, y2 = (boxes / STRIDE).unbind(1)
        (rows, row_weights), (columns, column_weights) = _axis_taps(y1, y2, height), _axis_taps(x1, x2, width)
        self.cells = (rows[:, :, None, :, None] * width + columns[:, None, :, None, :]).flatten(3)
        self.weights = (row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]).flatten(3)

    def pool(self, image_map: Tensor, step: int = 1) -> Tensor:
        """From [height, width, channels] to [boxes, bins, bins, channels], for every `step`th bin."""
        cells, weights = self.cells[:, ::step, ::step], self.weights[:, ::step, ::step]
        used = weights > 0
        counts = used.sum(3).flatten()
        sums = F.embedding_bag(
            cells[used],
            image_map.flatten(0, 1),
            counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=weights[used].to(image_map.dtype),
        )
        return sums.unflatten(0, cells.shape[:3])
