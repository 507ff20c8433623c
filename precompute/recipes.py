"""Which model and settings each stage uses, and which feature set its work belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lookonce.store.errors import LookonceError, flag, listing
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.hardware import Precision
from lookonce.store.model_files import ModelSource
from lookonce.store.reading import Store

SKIP = "none"
TRAIN_VECTORS = "train"
Family = Literal["transformers-captioner", "question-captioner", "oscar", "transformers-detector", "vinvl", "timm"]
GRID_MODELS = {"resnet": "timm/resnet50.a1_in1k", "vgg": "timm/vgg19.tv_in1k"}

DEFAULT_MODELS: dict[Kind, ModelSource] = {
    "captions": ModelSource(
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        "--captioner",
        "a local folder with a transformers or OSCAR captioner, or 'none' to skip captions",
    ),
    "objects": ModelSource(
        "michelecafagna26/vinvl_vg_x152c4",
        "--detector",
        "facebook/detr-resnet-50, a local folder with VinVL's .pth and label map, or 'none' to skip objects",
    ),
    "grids": ModelSource(GRID_MODELS["resnet"], "--grid", "resnet, or a folder with a timm image classifier"),
    "vectors": ModelSource(
        "facebook/fasttext-en-vectors",
        "--vectors",
        "a local .bin or .vec file, 'train' to fit vectors to the store's own text, or 'none' to skip them",
    ),
}
DEFAULT_SETTINGS: dict[Family, dict[str, Any]] = {
    # A chat model whose reply is begun for it with "A" writes as COCO's annotators do.
    "transformers-captioner": {
        "caption_prompt": "Write a short caption for this photo, in one sentence.",
        "opening": "A",
        "max_tokens": 40,
    },
    "question-captioner": {
        "question_captions": True,
        "caption_prompt": "Write a short caption for this photo, in one sentence that helps to answer this question:",
        "opening": "The photo shows",  # after "A" it would answer as if from a list of choices
        "max_tokens": 40,
    },
    "oscar": {"beams": 5, "tag_slots": 30, "max_regions": 50},
    "transformers-detector": {"min_confidence": 0.5},
    "vinvl": {"variant": "demo", "min_confidence": 0.2},
    "timm": {"cells": 14},
}


@dataclass(frozen=True)
class Recipe:
    kind: Kind
    model: str
    settings: dict[str, Any]
    precision: Precision | None = None
    # These are None until the model's files have been seen, and the set exists.
    family: Family | None = None
    revision: str | None = None
    feature_set: FeatureSet | None = None

    @classmethod
    def of(cls, found: FeatureSet) -> "Recipe":
        made = found.provenance
        known = (made.get("precision"), made.get("family"), made["revision"])
        return cls(found.kind, made["model"], made["settings"], *known, found)

    @property
    def source(self) -> ModelSource:
        return replace(DEFAULT_MODELS[self.kind], name=self.model)

    def settled(self) -> "Recipe":
        """With the family that the model's files show, and that family's defaults. It may download the model."""
        if self.family:
            return self
        folder, revision = self.source.fetch()
        family = _family(self.kind, folder)
        if family == "transformers-captioner" and "question_captions" in self.settings:
            family = "question-captioner"
        if foreign := self.settings.keys() - DEFAULT_SETTINGS[family].keys():
            raise LookonceError(f"{listing(map(flag, sorted(foreign)))} does not apply to {self.model}. Leave it out.")
        return replace(self, settings=DEFAULT_SETTINGS[family] | self.settings, family=family, revision=revision)

    def provenance(self) -> dict[str, Any]:
        made = {"model": self.source.address, "revision": self.revision, "family": self.family}
        return made | {"settings": self.settings, "precision": self.precision}


def _family(kind: Kind, folder: Path) -> Family:
    if kind == "grids":
        return "timm"
    if kind == "objects":
        return "vinvl" if any(folder.glob("*.pth")) else "transformers-detector"
    config = folder / "config.json"
    return "oscar" if config.is_file() and b'"img_feature_dim"' in config.read_bytes() else "transformers-captioner"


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
            earlier = [replace(recipe, model=model) for recipe in earlier if recipe.revision == revision]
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
    return Recipe(kind, model or (earlier[0].model if earlier else DEFAULT_MODELS[kind].name), asked, precision)
