"""The precompute job: find what is missing, load only the models that it needs, and fill it in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.precompute import word_vectors
from lookonce.precompute.image_files import Scan, list_images, scan_images
from lookonce.precompute.image_pass import Task, run_pass
from lookonce.precompute.recipes import Recipe, choose_recipe
from lookonce.precompute.stages import load_stage
from lookonce.store.disk import StrPath, as_paths, partial_path
from lookonce.store.errors import LookonceError
from lookonce.store.feature_sets import FeatureSet
from lookonce.store.hardware import Precision
from lookonce.store.messages import say
from lookonce.store.question_files import read_questions
from lookonce.store.reading import Store
from lookonce.store.records import IMAGES
from lookonce.store.writing import add_questions, add_set, writing


def precompute(
    store: StrPath,
    images: StrPath | None = None,
    questions: StrPath | Sequence[StrPath] = (),
    *,
    captioner: StrPath | None = None,
    detector: StrPath | None = None,
    vectors: StrPath | None = None,
    caption_prompt: str | None = None,
    min_confidence: float | None = None,
    use: Sequence[str] = (),
    batch_size: int | None = None,
    device: str | None = None,
    precision: Precision | None = None,
) -> dict[str, Any]:
    """Fills a store with what it lacks. A model is a hub name, a local path or "none".

    A model that is left out is the one that the store already uses, or else the default.
    Returns the counts of images `computed` and `cached`, and the list of those that `failed`.
    """
    if batch_size is not None and batch_size < 1:
        raise LookonceError("--batch-size must be at least 1.")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise LookonceError("--min-confidence must be between 0 and 1.")
    captioner, detector, vectors = (None if model is None else str(model) for model in (captioner, detector, vectors))
    question_files = [read_questions(path) for path in as_paths(questions)]
    paths = {} if images is None else list_images(Path(images))
    if not paths and not question_files:
        Store.open(store)  # with nothing to add, a missing store is a mistyped name

    with writing(store) as opened:
        scan = scan_images(paths, opened)
        recipes = [
            choose_recipe(opened, "captions", captioner, use, precision, prompt=caption_prompt),
            choose_recipe(opened, "objects", detector, use, precision, min_confidence=min_confidence),
        ] if paths else []  # fmt: skip
        gaps = [(recipe, ids) for recipe in recipes if recipe and (ids := _lacking(opened, recipe, scan))]
        vectors_recipe = choose_recipe(opened, "vectors", vectors, use)
        # Hours of image work must not end in the news that the vectors cannot be had.
        vectors_model = word_vectors.find_model(vectors_recipe) if vectors_recipe and gaps else None

        computed = _compute_images(opened, scan, gaps, batch_size, device)
        added = sum(add_questions(opened, file) for file in question_files)
        words = word_vectors.missing_words(opened, vectors_recipe) if vectors_recipe else []
        if vectors_recipe and words:
            vectors_model = vectors_model or word_vectors.find_model(vectors_recipe)
            word_vectors.add_vectors(opened, vectors_recipe, vectors_model, words)
    to_do = scan.unseen.union(*(ids for _, ids in gaps))
    return {
        "computed": computed,
        "cached": len(scan.files) - len(to_do),
        "failed": scan.failed,
        "new_questions": added,
        "new_words": len(words),
    }


def _lacking(store: Store, recipe: Recipe, scan: Scan) -> set[int]:
    ids = {file.image_id for file in scan.files}
    if recipe.feature_set is None:
        return ids
    return ids.difference(store.per_image(recipe.feature_set, columns=["image_id"])["image_id"]) | scan.unseen


def _compute_images(
    store: Store, scan: Scan, gaps: list[tuple[Recipe, set[int]]], batch_size: int | None, device: str | None
) -> int:
    stages = [load_stage(recipe, device) for recipe, _ in gaps]
    tasks = []
    for stage, (recipe, ids) in zip(stages, gaps, strict=True):
        feature_set = recipe.feature_set
        if feature_set is None:
            with partial_path(store.path / "sets") as folder:
                draft = FeatureSet.create(folder, recipe.kind, "image", stage.provenance)
                feature_set = add_set(store, draft, Path(recipe.source.address).name)
        say(f"Computing {recipe.kind} of {len(ids):,} images into {feature_set.name}, on {stage.hardware}.")
        tasks.append(Task(stage, ids, feature_set))
    store.images.append(pl.DataFrame(scan.touched, schema=IMAGES.schema))
    to_do = scan.unseen.union(*(task.image_ids for task in tasks))
    files = [file for file in scan.files if file.image_id in to_do]
    return run_pass(store, scan, files, tasks, batch_size) if files else 0
