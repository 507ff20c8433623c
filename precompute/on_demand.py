"""Features of one new image, without touching the store."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from lookonce.precompute.caption_pass import caption_regions, require_width
from lookonce.precompute.recipes import DEFAULT_MODELS, Recipe
from lookonce.precompute.stages import as_column, load_stage
from lookonce.store.errors import LookonceError
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.pictures import BadImageError, decode, read_bytes
from lookonce.store.reading import Store
from lookonce.store.records import region_arrays


def look_at(
    image: Path,
    question: str,
    store: Store,
    like: Mapping[Kind, FeatureSet],
    stand_ins: Mapping[Kind, str | None],
    device: str | None,
) -> dict[Kind, pl.Series]:
    """A column of one row for each set in `like`, made as that set was, or by the model that stands in for its kind."""
    try:
        picture = decode(read_bytes(image))
    except BadImageError as error:
        raise LookonceError(f"{image}: {error}") from None

    def recipe_for(kind: Kind, found: FeatureSet | None) -> Recipe:
        if model := stand_ins.get(kind):
            return Recipe(kind, model, {}).settled()
        if found is None or found.is_imported:
            default = DEFAULT_MODELS[kind]
            raise LookonceError(
                f"The {kind} were imported, so there is no model to make them for {image}. "
                f"Name one to stand in, such as {default.option} {default.name}."
            )
        return Recipe.of(found)

    seen: list[tuple[Recipe, dict[Kind, pl.Series]]] = []

    def look(recipe: Recipe) -> dict[Kind, pl.Series]:
        if earlier := next((columns for other, columns in seen if other == recipe), None):
            return earlier
        stage = load_stage(recipe, device)
        if recipe.family == "oscar":
            read = recipe.feature_set.provenance["reads"]["objects"] if recipe.feature_set else None
            source = next((found for found in store.sets if found.fingerprint == read), like.get("objects"))
            detected = look(detector := recipe_for("objects", source))
            require_width(
                stage.facts,
                region_arrays(detected["regions"])[0].shape[1] if "regions" in detected else 0,
                detector.model,
            )
            return {"captions": caption_regions(stage, detected["objects"], detected["regions"])}
        asked = [[[question]]] if recipe.family == "question-captioner" else []
        results = stage.model.run(stage.model.prepare([picture], *asked))
        seen.append((recipe, {kind: as_column(kind, values) for kind, values in results.items()}))
        return seen[-1][1]

    recipes = {kind: recipe_for(kind, found) for kind, found in like.items()}
    return {kind: look(recipe)[kind] for kind, recipe in recipes.items()}
