"""The layers of VinVL's X152-C4 (Zhang et al. 2021), with every norm folded into its convolution.

Maps are [images, height, width, channels].
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lookonce.precompute.checkpoint_files import Checkpoint
from lookonce.precompute.convolution import Convolution
from lookonce.precompute.roi_pooling import CropPlan

ANCHORS_PER_CELL = 15
_STAGES = {"layer1": (3, 1), "layer2": (8, 2), "layer3": (36, 2)}  # blocks, and the stride of the first
_RES5_BLOCKS = 3
# On a processor, few enough boxes for their activations to stay in its cache.
_BOXES_AT_ONCE = {"cpu": 20, "cuda": 300}


class Layer(NamedTuple):
    weight: Tensor
    bias: Tensor

    def linear(self, maps: Tensor) -> Tensor:
        return F.linear(maps, self.weight, self.bias)


@dataclass(frozen=True)
class Block:
    narrow: Convolution
    grouped: Convolution
    widen: Convolution
    shortcut: Convolution | None

    def __call__(self, maps: Tensor) -> Tensor:
        """It may overwrite `maps`."""
        return self.finish(self.narrow(maps), self.shortcut(maps, relu=False) if self.shortcut else maps)

    def finish(self, narrowed: Tensor, shortcut: Tensor) -> Tensor:
        return self.widen(self.grouped(narrowed), onto=shortcut)


def _folded(
    checkpoint: Checkpoint, name: str, norm: str, outputs: int | None, inputs: int | None, side: int
) -> tuple[Tensor, Tensor]:
    weight = checkpoint.take(f"{name}.weight", outputs, inputs, side, side)
    parts = ("weight", "bias", "running_mean", "running_var")
    gain, shift, mean, variance = (checkpoint.take(f"{norm}.{part}", len(weight)) for part in parts)
    scale = gain * variance.rsqrt()  # VinVL's norms have no epsilon
    return weight.mul_(scale[:, None, None, None]), shift - mean * scale


class Network:
    """Widths come from the weights. The layers that give scores and box corners stay in fp32."""

    def __init__(self, checkpoint: Checkpoint, device: str, dtype: torch.dtype) -> None:
        self.device, self.dtype = torch.device(device), dtype
        self.stem = self._placed(
            *_folded(checkpoint, "backbone.body.stem.conv1", "backbone.body.stem.bn1", None, 3, 7), 2
        )
        self.body: list[Block] = []
        width = len(self.stem.bias)
        for name, (count, stride) in _STAGES.items():
            self.body += self._stage(checkpoint, f"backbone.body.{name}", count, stride, width)
            width = len(self.body[-1].widen.bias)
        self.res5 = self._stage(checkpoint, "roi_heads.box.feature_extractor.head.layer4", _RES5_BLOCKS, 2, width)
        for block in self.res5:
            block.narrow.steady_batch = block.grouped.steady_batch = block.widen.steady_batch = _BOXES_AT_ONCE["cpu"]
        self.feature_width = features = len(self.res5[-1].widen.bias)

        def head(name: str, *shape: int | None) -> Layer:
            weight, bias = checkpoint.take_linear(name, *shape)
            return Layer(weight.flatten(1).to(device), bias.to(device))

        self.rpn = self._placed(*checkpoint.take_linear("rpn.head.conv", width, width, 3, 3))
        self.objectness = head("rpn.head.cls_logits", ANCHORS_PER_CELL, width, 1, 1)
        self.anchor_deltas = head("rpn.head.bbox_pred", 4 * ANCHORS_PER_CELL, width, 1, 1)
        self.classes = head("roi_heads.box.predictor.cls_score", None, features)
        self.box_deltas = head("roi_heads.box.predictor.bbox_pred", 4 * len(self.classes.bias), features)
        table = checkpoint.take("attribute.predictor.cls_embedding.weight", len(self.classes.bias), None)
        self.class_vectors = table.to(device)
        self.attribute_hidden = head("attribute.predictor.fc_attr", None, features + table.shape[1])
        self.attributes = head("attribute.predictor.attr_score", None, len(self.attribute_hidden.bias))

    def _placed(self, weight: Tensor, bias: Tensor, stride: int = 1, groups: int = 1) -> Convolution:
        return Convolution(weight.to(self.device, self.dtype), bias.to(self.device, self.dtype), stride, groups)

    def _stage(self, checkpoint: Checkpoint, stage: str, count: int, stride: int, width: int) -> list[Block]:
        blocks = []
        for number in range(count):
            at, shortcut = f"{stage}.{number}", None
            narrow = self._placed(*_folded(checkpoint, f"{at}.conv1", f"{at}.bn1", None, width, 1))
            inner = len(narrow.bias)
            weight, bias = _folded(checkpoint, f"{at}.conv2", f"{at}.bn2", inner, None, 3)
            if inner % (per_group := weight.shape[1]):
                raise checkpoint.error(f"the tensor {at}.conv2.weight has groups of {per_group} in {inner} channels")
            grouped = self._placed(weight, bias, stride if number == 0 else 1, inner // per_group)
            if number == 0:
                folded = _folded(checkpoint, f"{at}.downsample.0", f"{at}.downsample.1", None, width, 1)
                shortcut, width = self._placed(*folded, stride), len(folded[1])
            widen = self._placed(*_folded(checkpoint, f"{at}.conv3", f"{at}.bn3", width, inner, 1))
            blocks.append(Block(narrow, grouped, widen, shortcut))
        return blocks

    def backbone(self, pixels: Tensor) -> Tensor:
        maps = self.stem(pixels.to(self.dtype)).permute(0, 3, 1, 2)
        maps = F.max_pool2d(maps, 3, 2, 1).permute(0, 2, 3, 1)
        for block in self.body:
            maps = block(maps)
        return maps

    def score_anchors(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """For each image, a logit and four deltas for each anchor, in the order row, column, anchor."""
        hidden = self.rpn(maps).float()
        return self.objectness.linear(hidden).flatten(1), self.anchor_deltas.linear(hidden).reshape(len(maps), -1, 4)

    def project(self, image_map: Tensor) -> tuple[Tensor, Tensor]:
        """res5's first products commute with pooling, so they run once on the map and not on each box's crop."""
        first = self.res5[0]
        assert first.shortcut is not None
        return first.narrow.products(image_map[None])[0], first.shortcut.products(image_map[None])[0]

    def box_features(self, projected: tuple[Tensor, Tensor], boxes: Tensor) -> Tensor:
        first, features = self.res5[0], [boxes.new_empty(0, self.feature_width)]
        assert first.shortcut is not None
        for chunk in boxes.split(_BOXES_AT_ONCE["cpu" if self.device.type == "cpu" else "cuda"]) if len(boxes) else ():
            plan = CropPlan(chunk, *projected[0].shape[:2])
            narrowed = plan.pool(projected[0]).add_(first.narrow.bias).relu_()
            maps = first.finish(narrowed, plan.pool(projected[1], step=first.shortcut.stride).add_(first.shortcut.bias))
            for block in self.res5[1:]:
                maps = block(maps)
            features.append(maps.mean((1, 2), dtype=torch.float32))
        return torch.cat(features)

    def attribute_chances(self, features: Tensor, labels: Tensor) -> Tensor:
        hidden = self.attribute_hidden.linear(torch.cat([features, self.class_vectors[labels]], 1)).relu_()
        return self.attributes.linear(hidden).softmax(1)
