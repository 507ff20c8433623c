"""Loading the models that look at images."""

from dataclasses import dataclass
from typing import Any, Protocol

import polars as pl
from PIL import Image

from lookonce.precompute.recipes import Recipe
from lookonce.store.feature_sets import Kind
from lookonce.store.hardware import Hardware, choose_hardware, import_torch
from lookonce.store.messages import say
from lookonce.store.records import objects_column


class ImageModel(Protocol):
    def prepare(self, images: list[Image.Image]) -> Any:
        """Turns pictures into the model's input. It runs in a thread, beside `run` on an earlier batch."""

    def run(self, inputs: Any) -> list[Any]:
        """One result for each picture."""


@dataclass(frozen=True)
class Stage:
    kind: Kind
    model: ImageModel
    hardware: Hardware
    provenance: dict[str, Any]

    def column(self, results: list[Any]) -> pl.Series:
        return objects_column(results) if self.kind == "objects" else pl.Series("caption", results, pl.String)


def load_stage(recipe: Recipe, device: str | None) -> Stage:
    say(f"Loading {recipe.model} for {recipe.kind}.")
    folder, revision = recipe.source.fetch(recipe.revision)

    torch = import_torch()
    from lookonce.precompute.captioners import Captioner
    from lookonce.precompute.detectors import Detector

    hardware = choose_hardware(torch, device, recipe.precision)
    model: ImageModel = (Detector if recipe.kind == "objects" else Captioner)(recipe, folder, hardware)
    provenance = {
        "model": recipe.source.address,
        "revision": revision,
        "settings": recipe.settings,
        "precision": hardware.precision,
    }
    return Stage(recipe.kind, model, hardware, provenance)
