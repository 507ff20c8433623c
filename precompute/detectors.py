"""Objects from a transformers detector."""

import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.nn.utils import fuse_conv_bn_weights
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from lookonce.precompute.recipes import Recipe
from lookonce.precompute.shape_groups import ShapeGroup, group_by_shape
from lookonce.store.hardware import Hardware

_HEAD = re.compile(r"(bbox_predictor|class_labels_classifier|bbox_embed(\.\d+)?|class_embed(\.\d+)?)$")
_UNUSED_LABEL = "N/A"
_NORM_EPSILON = 1e-5


def _in_fp32(forward: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
    def run(states: torch.Tensor) -> torch.Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return forward(states.float())

    return run


@torch.no_grad()
def fold_frozen_norms(model: torch.nn.Module) -> None:
    """Into the convolutions before them. Under bf16 each would turn its whole map into fp32, and back."""
    for parent in list(model.modules()):
        for (_, layer), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(layer, torch.nn.Conv2d) and type(norm).__name__.endswith("FrozenBatchNorm2d"):
                statistics = (norm.running_mean, norm.running_var, _NORM_EPSILON, norm.weight, norm.bias)
                layer.weight, layer.bias = fuse_conv_bn_weights(layer.weight, layer.bias, *statistics)  # type: ignore[arg-type]
                setattr(parent, name, torch.nn.Identity())


class Detector:
    def __init__(self, recipe: Recipe, folder: Path, hardware: Hardware) -> None:
        with recipe.source.loading("an object detector"):
            model = recipe.source.load_weights(AutoModelForObjectDetection, folder, dtype=torch.float32)
            self.processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        fold_frozen_norms(model)
        self.model = model.to(hardware.device, memory_format=torch.channels_last).eval()
        self.use_bf16 = hardware.precision == "bf16"
        self.min_confidence = recipe.settings["min_confidence"]
        # bf16 would round box corners to a grid of a few pixels, and confidences into ties.
        for name, module in self.model.named_modules():
            if _HEAD.search(name) and not isinstance(module, torch.nn.ModuleList):
                module.forward = _in_fp32(module.forward)

    def prepare(self, images: list[Image.Image]) -> list[ShapeGroup]:
        pixels = [self.processor(images=image, return_tensors="pt")["pixel_values"][0] for image in images]
        return group_by_shape(pixels, images, self.model.device)

    @torch.inference_mode()
    def run(self, groups: list[ShapeGroup]) -> dict[str, list[Any]]:
        found, device = {}, self.model.device
        for group in groups:
            pixels = group.pixels.to(device, non_blocking=True, memory_format=torch.channels_last)
            with torch.autocast(device.type, torch.bfloat16, enabled=self.use_bf16):
                outputs = self.model(pixel_values=pixels)
            sizes = [size[::-1] for size in group.sizes]
            results = self.processor.post_process_object_detection(outputs, self.min_confidence, sizes)
            for position, size, result in zip(group.positions, sizes, results, strict=True):
                found[position] = self._objects(result, *size)
        return {"objects": [found[position] for position in sorted(found)]}

    def _objects(self, result: dict[str, torch.Tensor], height: int, width: int) -> list[dict[str, Any]]:
        boxes = result["boxes"].cpu().clamp(min=0).minimum(torch.tensor([width, height, width, height]))
        names = [self.model.config.id2label[label] for label in result["labels"].tolist()]
        objects = [
            {"class": name, "conf": conf, "rect": rect, "attributes": [], "attr_scores": []}
            for name, conf, rect in zip(names, result["scores"].tolist(), boxes.tolist(), strict=True)
            if name != _UNUSED_LABEL
        ]
        return sorted(objects, key=lambda found: -found["conf"])
