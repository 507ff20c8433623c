"""Batches of images that resize to one shape. Padding would make an image's boxes depend on its batch."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from PIL import Image


@dataclass(frozen=True)
class ShapeGroup:
    positions: list[int]
    sizes: list[tuple[int, int]]  # each picture's own width and height
    pixels: torch.Tensor


def group_by_shape(pixels: list[torch.Tensor], images: list[Image.Image], device: torch.device) -> list[ShapeGroup]:
    by_shape = defaultdict(list)
    for position, tensor in enumerate(pixels):
        # One image already fills a processor, and more only overflow its caches.
        by_shape[position if device.type == "cpu" else tensor.shape].append(position)
    groups = []
    for positions in by_shape.values():
        stacked = torch.stack([pixels[position] for position in positions])
        sizes = [images[position].size for position in positions]
        groups.append(ShapeGroup(positions, sizes, stacked.pin_memory() if device.type == "cuda" else stacked))
    return groups
