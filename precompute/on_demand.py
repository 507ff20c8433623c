"""Features of one new image, without touching the store."""

from pathlib import Path

import polars as pl

from lookonce.precompute.image_files import BadImageError, decode, read_bytes
from lookonce.precompute.recipes import DEFAULTS, Recipe
from lookonce.precompute.stages import load_stage
from lookonce.store.errors import LookonceError
from lookonce.store.feature_sets import FeatureSet


def look_at(image: Path, like: FeatureSet, model: str | None = None, device: str | None = None) -> pl.Series:
    """The image's caption or objects, as a column of one row, made as the set `like` was unless `model` is given."""
    if model is None and like.is_imported:
        defaults = DEFAULTS[like.kind]
        raise LookonceError(
            f"{like.name} was imported, so there is no model to make {like.kind} for {image}. "
            f"Name one to stand in, such as {defaults.option} {defaults.model}."
        )
    try:
        picture = decode(read_bytes(image))
    except BadImageError as error:
        raise LookonceError(f"{image}: {error}") from None
    stage = load_stage(Recipe(like.kind, model, DEFAULTS[like.kind].settings) if model else Recipe.of(like), device)
    return stage.column(stage.model.run(stage.model.prepare([picture])))
