"""The precompute job: find what is missing, load only the models that it needs, and fill it in."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from lookonce.precompute import word_vectors
from lookonce.precompute.image_files import list_images, scan_images
from lookonce.precompute.image_work import ImageWork
from lookonce.precompute.question_work import QuestionWork
from lookonce.precompute.recipes import GRID_MODELS, choose_recipe
from lookonce.precompute.running import LocalRunner, Runner
from lookonce.store.disk import StrPath, as_paths
from lookonce.store.errors import LookonceError, flag
from lookonce.store.hardware import Precision
from lookonce.store.question_files import read_questions
from lookonce.store.reading import Store
from lookonce.store.writing import add_questions, writing


def precompute(
    store: StrPath,
    images: StrPath | None = None,
    questions: StrPath | Sequence[StrPath] = (),
    *,
    captioner: StrPath | None = None,
    detector: StrPath | None = None,
    vectors: StrPath | None = None,
    grid: StrPath | None = None,
    caption_prompt: str | None = None,
    question_captions: bool = False,
    beams: int | None = None,
    tag_slots: int | None = None,
    variant: str | None = None,
    min_confidence: float | None = None,
    regions: bool = False,
    use: Sequence[str] = (),
    batch_size: int | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Fills a store with what it lacks. A model is a hub name, a local path or "none".

    A model that is left out is the one that the store already uses, or else the default.
    `question_captions` has the captioner write one caption for each question, not for each image.
    `grid` adds grid features: "resnet", "vgg" or a timm model. There are none by default.
    `ray` is a Ray cluster's address, or "local" to use all of this machine's GPUs.
    Returns the counts of images `computed` and `cached`, and the list of those that `failed`.
    """
    for name, count, most in [("batch_size", batch_size, 4096), ("beams", beams, 64), ("tag_slots", tag_slots, 472)]:
        if count is not None and not 1 <= count <= most:
            raise LookonceError(f"{flag(name)} must be from 1 to {most:,}.")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise LookonceError("--min-confidence must be between 0 and 1.")
    captioner, detector, vectors = (None if model is None else str(model) for model in (captioner, detector, vectors))
    question_files = [read_questions(path) for path in as_paths(questions)]
    paths = {} if images is None else list_images(Path(images))
    if not paths and not question_files:
        Store.open(store)  # with nothing to add, a missing store is a mistyped name

    with writing(store) as opened:
        scan = scan_images(paths, opened)
        captioning = detecting = gridding = None
        if paths or captioner or question_captions:
            captioning = choose_recipe(
                opened,
                "captions",
                captioner,
                use,
                precision,
                caption_prompt=caption_prompt,
                question_captions=question_captions or None,
                beams=beams,
                tag_slots=tag_slots,
            )
        if paths or detector:
            detecting = choose_recipe(
                opened, "objects", detector, use, precision, variant=variant, min_confidence=min_confidence
            )
        if grid or (paths and any(found.kind == "grids" for found in opened.sets)):
            gridding = choose_recipe(
                opened, "grids", GRID_MODELS.get(str(grid), str(grid)) if grid else None, use, precision
            )
        captioning, detecting, gridding = (recipe and recipe.settled() for recipe in (captioning, detecting, gridding))
        for recipe in (captioning, detecting, gridding):
            if recipe and recipe.family != "oscar" and not paths:
                raise LookonceError(
                    f"{recipe.source.option} {recipe.model} looks at pictures. Give them with --images DIR."
                )
        asking = captioning if captioning and captioning.family == "question-captioner" else None
        work = ImageWork.plan(opened, scan, None if asking else captioning, detecting, gridding, regions, use)
        vectors_recipe = choose_recipe(opened, "vectors", vectors, use)
        is_long = work.needs_a_model or (asking and not asking.feature_set)
        is_new = vectors_recipe and vectors and not vectors_recipe.feature_set
        # Hours of image work must not end in the news that the vectors cannot be had.
        vectors_model = word_vectors.find_model(vectors_recipe) if vectors_recipe and (is_long or is_new) else None

        with _runner(ray if work.needs_a_model else None, opened, device) as runner:
            computed, cached = work.do(runner, batch_size), work.cached
        added = sum(add_questions(opened, file) for file in question_files)
        if asking and (asked := QuestionWork.plan(opened, scan, asking)).lacking:
            cached -= asked.lacking.keys()
            with _runner(ray, opened, device) as runner:
                computed |= asked.do(runner, batch_size)
        words = word_vectors.missing_words(opened, vectors_recipe) if vectors_recipe else []
        if vectors_recipe and words:
            vectors_model = vectors_model or word_vectors.find_model(vectors_recipe)
            word_vectors.add_vectors(opened, vectors_recipe, vectors_model, words)
    return {
        "computed": len(computed),
        "cached": len(cached),
        "failed": scan.failed,
        "new_questions": added,
        "new_words": len(words),
    }


def _runner(ray: str | None, store: Store, device: str | None) -> AbstractContextManager[Runner]:
    if not ray:
        return nullcontext(LocalRunner(device))
    from lookonce.precompute.on_ray import ray_runner

    return ray_runner(ray, store, device)
