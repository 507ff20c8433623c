"""Seeded VinVL weights of any width, and its `demo` variant written plainly in fp32 with torchvision.

It is the peer in the benchmark, and what the tests compare the fast detector with.
"""

import json
import math

import numpy as np
import torch
from torch.nn import functional as F
from torchvision.ops import nms, roi_align

RES5 = "roi_heads.box.feature_extractor.head.layer4"
STAGES = {"backbone.body.layer1": 3, "backbone.body.layer2": 8, "backbone.body.layer3": 36, RES5: 3}


def save_seeded(folder, width=256, groups=32, classes=1595, attributes=525, sharpness=6.0):
    """The defaults are the real sizes. `sharpness` scales the class logits, and so sets how many boxes are found."""
    torch.manual_seed(0)
    weights = {}

    def normed(name, norm, outputs, inputs, side, gain=1.0):
        weights[f"{name}.weight"] = torch.randn(outputs, inputs, side, side) * (2 / inputs / side**2) ** 0.5
        weights[f"{norm}.weight"], weights[f"{norm}.running_var"] = (torch.rand(2, outputs) + 0.5).unbind()
        weights[f"{norm}.weight"] = weights[f"{norm}.weight"] * gain
        weights[f"{norm}.bias"], weights[f"{norm}.running_mean"] = (0.1 * gain * torch.randn(2, outputs)).unbind()

    def linear(name, gain, *shape):
        weight = torch.randn(shape) * gain / math.prod(shape[1:]) ** 0.5
        weights[f"{name}.weight"], weights[f"{name}.bias"] = weight, 0.1 * torch.randn(shape[0])

    inputs = width // 4
    normed("backbone.body.stem.conv1", "backbone.body.stem.bn1", inputs, 3, 7, gain=0.01)
    for number, (stage, blocks) in enumerate(STAGES.items()):
        outputs = width * 2**number
        normed(f"{stage}.0.downsample.0", f"{stage}.0.downsample.1", outputs, inputs, 1, gain=0.7)
        for at in (f"{stage}.{block}" for block in range(blocks)):
            normed(f"{at}.conv1", f"{at}.bn1", outputs, inputs, 1)
            normed(f"{at}.conv2", f"{at}.bn2", outputs, outputs // groups, 3)
            normed(f"{at}.conv3", f"{at}.bn3", outputs, outputs, 1, gain=0.3 / blocks**0.5)
            inputs = outputs
    linear("rpn.head.conv", 1, 4 * width, 4 * width, 3, 3)
    linear("rpn.head.cls_logits", 1, 15, 4 * width, 1, 1)
    linear("rpn.head.bbox_pred", 0.3, 60, 4 * width, 1, 1)
    linear("roi_heads.box.predictor.cls_score", sharpness, classes, 8 * width)
    linear("roi_heads.box.predictor.bbox_pred", 0.5, 4 * classes, 8 * width)
    weights["attribute.predictor.cls_embedding.weight"] = torch.randn(classes, width)
    linear("attribute.predictor.fc_attr", 1, 2 * width, 9 * width)
    linear("attribute.predictor.attr_score", 4, attributes, 2 * width)

    folder.mkdir(parents=True, exist_ok=True)
    torch.save({"model": weights}, folder / "seeded.pth")
    counts = {"label": classes, "attribute": attributes}
    names = {f"{kind}_to_idx": {f"{kind}{n}": n for n in range(1, count)} for kind, count in counts.items()}
    (folder / "labels.json").write_text(json.dumps(names))
    return folder


class PlainVinVL:
    def __init__(self, folder, device="cpu"):
        self.weights = torch.load(folder / "seeded.pth", map_location=device, weights_only=True)["model"]
        self.device = device

    def normed(self, maps, name, norm, stride=1):
        weight = self.weights[f"{name}.weight"]
        maps = F.conv2d(maps, weight, None, stride, weight.shape[2] // 2, groups=maps.shape[1] // weight.shape[1])
        scale = self.weights[f"{norm}.weight"] * self.weights[f"{norm}.running_var"].rsqrt()
        shift = self.weights[f"{norm}.bias"] - self.weights[f"{norm}.running_mean"] * scale
        return maps * scale[:, None, None] + shift[:, None, None]

    def layer(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def stage(self, maps, stage):
        for block in range(STAGES[stage]):
            at, stride = f"{stage}.{block}", 2 if block == 0 and not stage.endswith("layer1") else 1
            inner = self.normed(maps, f"{at}.conv1", f"{at}.bn1").relu_()
            inner = self.normed(inner, f"{at}.conv2", f"{at}.bn2", stride).relu_()
            if block == 0:
                maps = self.normed(maps, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            maps = self.normed(inner, f"{at}.conv3", f"{at}.bn3").add_(maps).relu_()
        return maps

    def features(self, maps, boxes):
        return self.stage(roi_align(maps, [boxes], 14, 1 / 16, sampling_ratio=0), RES5).mean((2, 3))

    @torch.inference_mode()
    def detect(self, resized):
        """Labels, scores, boxes, features and attribute chances, for a picture that already has the input's size."""
        from lookonce.precompute.vinvl_boxes import anchors, apply_deltas

        pixels = torch.from_numpy(np.array(resized)).flip(-1) - torch.tensor([103.530, 116.280, 123.675])
        maps = pixels.permute(2, 0, 1)[None].contiguous().to(self.device)
        maps = self.normed(maps, "backbone.body.stem.conv1", "backbone.body.stem.bn1", 2).relu_()
        maps = F.max_pool2d(maps, 3, 2, 1)
        for stage in list(STAGES)[:3]:
            maps = self.stage(maps, stage)

        hidden = F.conv2d(maps, *self.layer("rpn.head.conv"), padding=1).relu_()
        logits, deltas = (
            F.conv2d(hidden, *self.layer(f"rpn.head.{name}")).permute(0, 2, 3, 1)
            for name in ("cls_logits", "bbox_pred")
        )
        scores, best = logits.flatten().sigmoid().topk(min(6000, logits.numel()))
        boxes = apply_deltas(anchors(*maps.shape[2:], maps.device)[best], deltas.reshape(-1, 4)[best], resized.size)
        proposals = boxes[nms(boxes, scores, 0.7)[:300]]

        features = self.features(maps, proposals)
        chances = F.linear(features, *self.layer("roi_heads.box.predictor.cls_score")).softmax(1)
        deltas = F.linear(features, *self.layer("roi_heads.box.predictor.bbox_pred")).view(-1, 4)
        each = proposals.repeat_interleave(chances.shape[1], 0)
        boxes = apply_deltas(each, deltas / deltas.new_tensor([10, 10, 5, 5]), resized.size).view(*chances.shape, 4)
        surviving = torch.zeros_like(chances)
        for label in range(1, chances.shape[1]):
            kept = nms(boxes[:, label], chances[:, label], 0.3)
            surviving[kept, label] = chances[kept, label]
        scores, labels = surviving.max(1)
        rows = scores.argsort(descending=True)[: min(max(int((scores >= 0.2).sum()), 10), 100)]
        rows = rows[scores[rows] > 0]
        labels, boxes = labels[rows], boxes[rows, labels[rows]]

        described = torch.cat(
            [self.features(maps, boxes), self.weights["attribute.predictor.cls_embedding.weight"][labels]], 1
        )
        hidden = F.linear(described, *self.layer("attribute.predictor.fc_attr")).relu_()
        attributes = F.linear(hidden, *self.layer("attribute.predictor.attr_score")).softmax(1)
        return [part.cpu() for part in (labels, scores[rows], boxes, features[rows], attributes)]
