"""Which model and settings each stage uses, and which feature set its work belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lookonce.store.errors import LookonceError, listing
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.hardware import Precision
from lookonce.store.model_files import ModelSource
from lookonce.store.reading import Store

SKIP = "none"
TRAIN_VECTORS = "train"


@dataclass(frozen=True)
class Defaults:
    option: str
    model: str
    alternatives: str
    settings: dict[str, Any]


DEFAULTS: dict[Kind, Defaults] = {
    "captions": Defaults(
        "--captioner",
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        "a local folder with a transformers captioner, or 'none' to skip captions",
        # A chat model whose reply is begun for it with "A" writes as COCO's annotators do.
        {"prompt": "Write a short caption for this photo, in one sentence.", "opening": "A", "max_tokens": 40},
    ),
    "objects": Defaults(
        "--detector",
        "facebook/detr-resnet-50",
        "a local folder with a transformers detector, or 'none' to skip objects",
        {"min_confidence": 0.5},
    ),
    "vectors": Defaults(
        "--vectors",
        "facebook/fasttext-en-vectors",
        "a local .bin or .vec file, 'train' to fit vectors to the store's own text, or 'none' to skip them",
        {},
    ),
}


@dataclass(frozen=True)
class Recipe:
    kind: Kind
    model: str
    settings: dict[str, Any]
    precision: Precision | None = None
    revision: str | None = None
    feature_set: FeatureSet | None = None  # None until the set exists

    @classmethod
    def of(cls, found: FeatureSet) -> "Recipe":
        made = found.provenance
        return cls(found.kind, made["model"], made["settings"], made.get("precision"), made["revision"], found)

    @property
    def source(self) -> ModelSource:
        return ModelSource(self.model, DEFAULTS[self.kind].option, DEFAULTS[self.kind].alternatives)


def choose_recipe(
    store: Store,
    kind: Kind,
    model: str | None,
    use: Sequence[str] = (),
    precision: Precision | None = None,
    **settings: Any,
) -> Recipe | None:
    """Goes on with the set that fits all that was asked for. What was not asked for follows the store."""
    if model == SKIP:
        return None
    asked = {name: value for name, value in settings.items() if value is not None}
    named = [found for found in map(store.named, use) if found.kind == kind]
    earlier = [Recipe.of(found) for found in named or store.sets if found.kind == kind and not found.is_imported]
    if model is not None:
        source = Recipe(kind, model, {}).source
        if model != TRAIN_VECTORS and source.is_local and earlier:
            revision = source.local_revision()
            fitting = [recipe for recipe in earlier if recipe.revision == revision]
            earlier = [replace(recipe, model=model) for recipe in fitting]
        else:
            earlier = [recipe for recipe in earlier if recipe.model == model]
    fitting = [
        recipe
        for recipe in earlier
        if precision in (None, recipe.precision) and asked.items() <= recipe.settings.items()
    ]
    if len(fitting) == 1:
        return fitting[0]
    if fitting or len({recipe.model for recipe in earlier}) > 1:
        names = listing(recipe.feature_set.name for recipe in fitting or earlier if recipe.feature_set)
        raise LookonceError(f"{store.path} has several sets of {kind} to go on with: {names}. Choose with --use NAME.")
    model = model or (earlier[0].model if earlier else DEFAULTS[kind].model)
    return Recipe(kind, model, DEFAULTS[kind].settings | asked, precision)
