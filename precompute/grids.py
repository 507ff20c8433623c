"""Grid features: what an image classifier sees in each of 14 x 14 cells."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

from lookonce.precompute.recipes import Recipe
from lookonce.store.hardware import Hardware

_STRIDE = 16


class GridEncoder:
    def __init__(self, recipe: Recipe, folder: Path, hardware: Hardware) -> None:
        with recipe.source.loading("a timm image classifier"):
            architecture = json.loads((folder / "config.json").read_bytes())["architecture"]
            with torch.device("meta"):
                outline: Any = timm.create_model(architecture, features_only=True)
            strides = outline.feature_info.reduction()
            # The last map of this stride: ResNet's third stage, or VGG's last convolution.
            stage = max(place for place, stride in enumerate(strides) if stride == _STRIDE)
            model: Any = timm.create_model(f"local-dir:{folder}", True, features_only=True, out_indices=[stage])
        self.side, self.region_width = recipe.settings["cells"] * _STRIDE, model.feature_info.channels()[0]
        self.device, self.dtype = hardware.device, torch.bfloat16 if hardware.precision == "bf16" else torch.float32
        self.mean, self.deviation = (
            torch.tensor(model.pretrained_cfg[name], device=self.device) for name in ("mean", "std")
        )
        self.model = model.to(self.device, memory_format=torch.channels_last).eval()

    def prepare(self, images: list[Image.Image]) -> torch.Tensor:
        """Squeezed, not cropped, so that nothing at an edge is lost."""
        squares = [image.resize((self.side, self.side), Image.Resampling.BICUBIC) for image in images]
        return torch.from_numpy(np.stack([np.asarray(square) for square in squares]))

    @torch.inference_mode()
    def run(self, pixels: torch.Tensor) -> dict[str, list[Any]]:
        pixels = (pixels.to(self.device) / 255 - self.mean) / self.deviation
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            [maps] = self.model(pixels.permute(0, 3, 1, 2))
        return {"grids": list(maps.permute(0, 2, 3, 1).flatten(1, 2).half().cpu().numpy())}
