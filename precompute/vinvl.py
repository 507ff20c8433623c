"""VinVL's detector: pictures in; objects, attributes and region features out."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lookonce.precompute import vinvl_boxes
from lookonce.precompute.checkpoint_files import Checkpoint
from lookonce.precompute.shape_groups import ShapeGroup, group_by_shape
from lookonce.precompute.vinvl_network import Network
from lookonce.store.errors import LookonceError, require_choice
from lookonce.store.hardware import Hardware
from lookonce.store.region_features import with_geometry

_SHORT_SIDE, _LONG_SIDE = 600, 1000
_BGR_MEAN = (103.530, 116.280, 123.675)
_LEAST_ATTRIBUTE, _MOST_ATTRIBUTES = 0.05, 16
_LEAST_COMMON_ATTRIBUTE = 0.1
_COMMON_ATTRIBUTES = frozenset(
    {"black", "blue", "brown", "dark", "gray", "green", "grey", "large", "long", "metal", "orange"}
    | {"pink", "purple", "red", "silver", "small", "tall", "white", "wood", "wooden", "yellow"}
)


def resize(image: Image.Image) -> Image.Image:
    short, long = sorted(image.size)
    side = round(_LONG_SIDE * short / long) if long / short * _SHORT_SIDE > _LONG_SIDE else _SHORT_SIDE
    size = (side, int(side * long / short))
    return image.resize(size if image.width < image.height else size[::-1], Image.Resampling.BILINEAR)


def tidy_attributes(scores: dict[str, float]) -> dict[str, float]:
    """The clean-up of VinVL's demo, but with the most confident first."""
    kept: dict[str, float] = {}
    for name, score in scores.items():
        if score >= _LEAST_COMMON_ATTRIBUTE or name not in _COMMON_ATTRIBUTES:
            spelling = "blond" if name == "blonde" else name
            kept[spelling] = kept.get(spelling, 0) + score
    return dict(sorted(kept.items(), key=lambda pair: -pair[1]))


def _read_label_map(folder: Path, counts: tuple[int, int]) -> list[dict[int, str]]:
    keys = ("label_to_idx", "attribute_to_idx")
    paths = [path for path in sorted(folder.glob("[!.]*.json")) if b'"attribute_to_idx"' in path.read_bytes()]
    if len(paths) != 1:
        raise LookonceError(f"{folder} must hold one .json with {' and '.join(keys)}, and has {len(paths)}.")
    try:
        saved = json.loads(paths[0].read_bytes())
        tables = [{int(number): name for name, number in saved[key].items()} for key in keys]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise LookonceError(f"{paths[0]} is not a whole label map. Fetch it again.") from None
    for key, table, count in zip(keys, tables, counts, strict=True):
        if table.keys() - {0} != set(range(1, count)):
            raise LookonceError(
                f"{paths[0]}: {key} does not name the {count - 1:,} outputs of the weights. Use their own label map."
            )
    return tables


class VinVL:
    def __init__(self, folder: Path, settings: dict[str, Any], hardware: Hardware) -> None:
        require_choice("--variant", settings["variant"], vinvl_boxes.VARIANTS)
        self.rules = replace(vinvl_boxes.VARIANTS[settings["variant"]], min_confidence=settings["min_confidence"])
        self.tidy = tidy_attributes if settings["variant"].startswith("demo") else dict
        if len(paths := list(folder.glob("[!.]*.pth"))) != 1:
            raise LookonceError(f"{folder} must hold one .pth file, and has {len(paths)}.")
        dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
        self.network = network = Network(Checkpoint(paths[0]), hardware.device, dtype)
        counts = (len(network.classes.bias), len(network.attributes.bias))
        self.class_names, self.attribute_names = _read_label_map(folder, counts)
        self.region_width = network.feature_width + 6

    def prepare(self, images: list[Image.Image]) -> list[ShapeGroup]:
        pixels = [torch.from_numpy(np.array(resize(image))) for image in images]
        return group_by_shape(pixels, images, self.network.device)

    @torch.inference_mode()
    def run(self, groups: list[ShapeGroup]) -> dict[str, list[Any]]:
        found, device = {}, self.network.device
        for group in groups:
            pixels = group.pixels.to(device, non_blocking=True).flip(-1) - torch.tensor(_BGR_MEAN, device=device)
            maps = self.network.backbone(pixels)
            anchors, size = (
                vinvl_boxes.anchors(maps.shape[1], maps.shape[2], device),
                (pixels.shape[2], pixels.shape[1]),
            )
            for row, (logits, deltas) in enumerate(zip(*self.network.score_anchors(maps), strict=True)):
                proposals = vinvl_boxes.propose(logits, deltas, anchors, size, self.rules)
                found[group.positions[row]] = self._describe(
                    *self._detect(maps[row], proposals, size), size, group.sizes[row]
                )
        objects, regions = zip(*(found[position] for position in sorted(found)), strict=True)
        return {"objects": list(objects), "regions": list(regions)}

    def _detect(
        self, image_map: Tensor, proposals: Tensor, size: tuple[int, int]
    ) -> tuple[vinvl_boxes.Detections, Tensor, Tensor]:
        network, projected = self.network, self.network.project(image_map)
        features = network.box_features(projected, proposals)
        deltas = network.box_deltas.linear(features).unflatten(1, (-1, 4)) if self.rules.regress else None

        def boxes_of(rows: Tensor, labels: Tensor) -> Tensor:
            if deltas is None:
                return proposals[rows]
            scaled = deltas[rows, labels] / deltas.new_tensor(vinvl_boxes.BOX_DELTA_SCALE)
            return vinvl_boxes.apply_deltas(proposals[rows], scaled, size)

        found = vinvl_boxes.choose(network.classes.linear(features).softmax(1), boxes_of, self.rules)
        features = features[found.proposals]
        # Attributes are read from the final box, which without regression is the proposal.
        final = network.box_features(projected, found.boxes) if self.rules.regress else features
        return found, features, network.attribute_chances(final, found.labels)

    def _describe(
        self,
        found: vinvl_boxes.Detections,
        features: Tensor,
        attributes: Tensor,
        resized: tuple[int, int],
        original: tuple[int, int],
    ) -> tuple[list[dict[str, Any]], np.ndarray]:
        boxes = found.boxes.cpu().numpy() * np.tile(np.divide(original, resized, dtype=np.float32), 2)
        best = attributes[:, 1:].topk(min(_MOST_ATTRIBUTES, attributes.shape[1] - 1))
        columns = (found.labels, found.scores, boxes, best.indices + 1, best.values)
        objects = []
        for label, conf, rect, numbers, scores in zip(*(column.tolist() for column in columns), strict=True):
            pairs = zip(numbers, scores, strict=True)
            kept = self.tidy(
                {self.attribute_names[number]: score for number, score in pairs if score > _LEAST_ATTRIBUTE}
            )
            described = {"attributes": list(kept), "attr_scores": list(kept.values())}
            objects.append({"class": self.class_names[label], "conf": conf, "rect": rect} | described)
        return objects, with_geometry(features.cpu().numpy(), boxes, original)
