"""From VinVL's scores to boxes: anchors, proposals, and the published ways of choosing detections."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms, nms

from lookonce.precompute.roi_pooling import STRIDE

BOX_DELTA_SCALE = (10, 10, 5, 5)
_MOST_GROWTH = math.log(1000 / 16)


@dataclass(frozen=True)
class Rules:
    nms_filter: int  # the reference's NMS_FILTER
    regress: bool
    legacy_nms: bool = False  # sides are one pixel longer, as they were before June 2021
    min_confidence: float = 0.2
    fewest: int = 10
    most: int = 100


VARIANTS = {
    "demo": Rules(1, regress=True),
    "extract": Rules(1, regress=False),
    "released": Rules(2, regress=False),
    "yaml": Rules(0, regress=True),
    "demo_legacy_nms": Rules(1, regress=True, legacy_nms=True),
    "released_legacy_nms": Rules(2, regress=False, legacy_nms=True),
}


class Detections(NamedTuple):
    proposals: Tensor  # the position of the proposal that each came from
    labels: Tensor
    scores: Tensor
    boxes: Tensor

    def at(self, rows: Tensor | slice) -> "Detections":
        return Detections(*(part[rows] for part in self))


BoxesOf = Callable[[Tensor, Tensor], Tensor]  # the box of each (proposal, label)


def anchors(height: int, width: int, device: torch.device) -> Tensor:
    bases = torch.tensor([(23, 12), (16, 16), (11, 22)])
    halves = ((bases[:, None] * 2 ** torch.arange(1, 6)[:, None]).flatten(0, 1) - 1).to(device) / 2
    columns, rows = torch.meshgrid(
        torch.arange(width, device=device), torch.arange(height, device=device), indexing="xy"
    )
    centres = torch.stack([columns, rows], -1).view(-1, 1, 2) * STRIDE + (STRIDE - 1) / 2
    return torch.cat([centres - halves, centres + halves], -1).view(-1, 4)


def apply_deltas(boxes: Tensor, deltas: Tensor, size: tuple[int, int]) -> Tensor:
    """Clipped to an image of this (width, height). A box's last pixel is inside it, hence the ones."""
    sides = boxes[:, 2:] - boxes[:, :2] + 1
    centres = boxes[:, :2] + sides / 2 + deltas[:, :2] * sides
    halves = sides * deltas[:, 2:].clamp(max=_MOST_GROWTH).exp() / 2
    return torch.cat([centres - halves, centres + halves - 1], 1).clamp(min=0).minimum(boxes.new_tensor(size * 2) - 1)


def _survivors(boxes: Tensor, scores: Tensor, groups: Tensor | None, overlap: float, rules: Rules) -> Tensor:
    """Best first. In float64, because torchvision keeps groups apart by adding large offsets to their corners."""
    boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + rules.legacy_nms], 1)
    if groups is None:
        return nms(boxes, scores, overlap)
    return batched_nms(boxes.double(), scores.double(), groups, overlap)


def propose(logits: Tensor, deltas: Tensor, anchor_boxes: Tensor, size: tuple[int, int], rules: Rules) -> Tensor:
    scores, best = logits.sigmoid().topk(min(6000, len(logits)))
    boxes = apply_deltas(anchor_boxes[best], deltas[best], size)
    return boxes[_survivors(boxes, scores, None, 0.7, rules)[:300]]


def choose(chances: Tensor, boxes_of: BoxesOf, rules: Rules) -> Detections:
    """`chances` is [proposals, labels], and label 0 is the background."""
    chances = chances[:, 1:]

    def suppress(pairs: Tensor, overlap: float) -> Detections:
        proposals, labels = pairs // chances.shape[1], pairs % chances.shape[1] + 1
        found = Detections(proposals, labels, chances[proposals, labels - 1], boxes_of(proposals, labels))
        return found.at(_survivors(found.boxes, found.scores, found.labels, overlap, rules))

    if rules.nms_filter == 0:
        return _any_labels(chances.flatten(), suppress, rules)
    found = (
        _best_surviving_label(chances, suppress, rules)
        if rules.nms_filter == 1
        else _best_label(chances, boxes_of, rules)
    )
    return found.at(slice(min(max(int((found.scores >= rules.min_confidence).sum()), rules.fewest), rules.most)))


def _any_labels(chances: Tensor, suppress: Callable[[Tensor, float], Detections], rules: Rules) -> Detections:
    for halvings in range(11):
        found = suppress((chances > rules.min_confidence / 2**halvings).nonzero()[:, 0], 0.5)
        if len(found.scores) >= rules.fewest:
            break
    if halvings == 0 and len(found.scores) > rules.most:
        found = found.at(found.scores >= found.scores[rules.most - 1])
    return found.at(found.labels.argsort(stable=True))


def _best_surviving_label(chances: Tensor, suppress: Callable[[Tensor, float], Detections], rules: Rules) -> Detections:
    """A lower score never suppresses a higher one, so the likeliest pairs settle it once they give enough."""
    flat, count = chances.flatten(), len(chances)
    while True:
        found = suppress(flat.topk(min(count, len(flat))).indices, 0.3)
        places = torch.arange(len(found.scores), device=flat.device)
        firsts = places.new_full((len(chances),), len(places)).scatter_reduce(0, found.proposals, places, "amin")
        found = found.at(firsts[found.proposals] == places)
        is_settled = len(found.scores) >= rules.most or (
            len(found.scores) >= rules.fewest and count >= (flat >= rules.min_confidence).sum()
        )
        if is_settled or count >= len(flat):
            return found
        count *= 4


def _best_label(chances: Tensor, boxes_of: BoxesOf, rules: Rules) -> Detections:
    scores, labels = chances.max(1)
    proposals = torch.arange(len(scores), device=scores.device)
    found = Detections(proposals, labels + 1, scores, boxes_of(proposals, labels + 1))
    found = found.at((scores > rules.min_confidence / 100) & (found.boxes[:, 2:] >= found.boxes[:, :2]).all(1))
    return found.at(_survivors(found.boxes, found.scores, None, 0.5, rules))
