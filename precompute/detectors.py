"""Objects from a transformers detector."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from lookonce.precompute.recipes import Recipe
from lookonce.store.hardware import Hardware

_HEAD = re.compile(r"(bbox_predictor|class_labels_classifier|bbox_embed(\.\d+)?|class_embed(\.\d+)?)$")
_UNUSED_LABEL = "N/A"


@dataclass
class _Group:
    """Images that resize to one shape. Padding would make an image's boxes depend on its batch."""

    positions: list[int]
    sizes: list[tuple[int, int]]  # height, width
    pixels: torch.Tensor


def _in_fp32(forward: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
    def run(states: torch.Tensor) -> torch.Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return forward(states.float())

    return run


class Detector:
    def __init__(self, recipe: Recipe, folder: Path, hardware: Hardware) -> None:
        with recipe.source.loading("an object detector"):
            model = recipe.source.load_weights(AutoModelForObjectDetection, folder, dtype=torch.float32)
            self.processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        self.model = model.to(hardware.device, memory_format=torch.channels_last).eval()
        self.use_bf16 = hardware.precision == "bf16"
        self.min_confidence = recipe.settings["min_confidence"]
        # bf16 would round box corners to a grid of a few pixels, and confidences into ties.
        for name, module in self.model.named_modules():
            if _HEAD.search(name) and not isinstance(module, torch.nn.ModuleList):
                module.forward = _in_fp32(module.forward)

    def prepare(self, images: list[Image.Image]) -> list[_Group]:
        pixels = [self.processor(images=image, return_tensors="pt")["pixel_values"] for image in images]
        by_shape = defaultdict(list)
        for position, tensor in enumerate(pixels):
            # One image already fills a processor, and more only overflow its caches.
            by_shape[position if self.model.device.type == "cpu" else tensor.shape].append(position)
        return [
            _Group(
                positions,
                [images[position].size[::-1] for position in positions],
                torch.cat([pixels[position] for position in positions]).contiguous(memory_format=torch.channels_last),
            )
            for positions in by_shape.values()
        ]

    @torch.inference_mode()
    def run(self, groups: list[_Group]) -> list[list[dict[str, Any]]]:
        found, device = {}, self.model.device
        for group in groups:
            with torch.autocast(device.type, torch.bfloat16, enabled=self.use_bf16):
                outputs = self.model(pixel_values=group.pixels.to(device))
            results = self.processor.post_process_object_detection(outputs, self.min_confidence, group.sizes)
            for position, size, result in zip(group.positions, group.sizes, results, strict=True):
                found[position] = self._objects(result, *size)
        return [found[position] for position in sorted(found)]

    def _objects(self, result: dict[str, torch.Tensor], height: int, width: int) -> list[dict[str, Any]]:
        boxes = result["boxes"].cpu().clamp(min=0).minimum(torch.tensor([width, height, width, height]))
        names = [self.model.config.id2label[label] for label in result["labels"].tolist()]
        objects = [
            {"class": name, "conf": conf, "rect": rect, "attributes": [], "attr_scores": []}
            for name, conf, rect in zip(names, result["scores"].tolist(), boxes.tolist(), strict=True)
            if name != _UNUSED_LABEL
        ]
        return sorted(objects, key=lambda found: -found["conf"])
