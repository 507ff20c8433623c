"""Loading the model of a recipe."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from lookonce.precompute.recipes import Recipe
from lookonce.store.feature_sets import Kind
from lookonce.store.hardware import Hardware, choose_hardware, import_torch
from lookonce.store.messages import say
from lookonce.store.records import objects_column, regions_column


@dataclass(frozen=True)
class StageFacts:
    """What is known of a stage once it has been loaded, perhaps on another machine."""

    recipe: Recipe  # with its precision
    hardware: Hardware
    region_width: int  # or a grid cell's

    @property
    def provenance(self) -> dict[str, Any]:
        return self.recipe.provenance()


@dataclass(frozen=True)
class Stage:
    """A model that reads pictures has `prepare`, which runs in a thread, and `run`, which gives a list for each kind.

    OSCAR reads objects and regions, through `caption`.
    """

    recipe: Recipe
    model: Any
    hardware: Hardware

    @property
    def facts(self) -> StageFacts:
        recipe = replace(self.recipe, precision=self.hardware.precision)
        return StageFacts(recipe, self.hardware, getattr(self.model, "region_width", 0))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Lets callers that do not import torch catch its lack of memory."""
        try:
            yield
        except import_torch().OutOfMemoryError:
            raise MemoryError from None


def as_column(kind: Kind, results: list[Any]) -> pl.Series:
    if kind == "captions":
        return pl.Series("caption", results, pl.String)
    return objects_column(results) if kind == "objects" else regions_column(results, kind)


def load_stage(recipe: Recipe, device: str | None) -> Stage:
    recipe = recipe.settled()
    say(f"Loading {recipe.model} for {recipe.kind}.")
    folder, _ = recipe.source.fetch(recipe.revision)
    # In bf16 each part of VinVL's network changes over 2% of its boxes, so that has to be asked for.
    precision = recipe.precision or ("fp32" if recipe.family == "vinvl" else None)
    hardware = choose_hardware(import_torch(), device, precision)
    # Imported one by one, because transformers takes seconds that VinVL and OSCAR need not pay.
    if recipe.family == "vinvl":
        from lookonce.precompute.vinvl import VinVL

        return Stage(recipe, VinVL(folder, recipe.settings, hardware), hardware)
    if recipe.family == "oscar":
        from lookonce.precompute.oscar import Oscar

        return Stage(recipe, Oscar(folder, recipe.settings, hardware), hardware)
    if recipe.family == "timm":
        from lookonce.precompute.grids import GridEncoder

        return Stage(recipe, GridEncoder(recipe, folder, hardware), hardware)
    from lookonce.precompute.captioners import Captioner
    from lookonce.precompute.detectors import Detector

    return Stage(recipe, (Detector if recipe.kind == "objects" else Captioner)(recipe, folder, hardware), hardware)
