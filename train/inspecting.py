"""`show`: one image's cache, with its objects ranked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError
from lookonce.store.reading import Store
from lookonce.store.records import OBJECT, flatten_objects, without_nan
from lookonce.store.words import Embed
from lookonce.train.features import Features, choose_sets, settle_options, with_vectors
from lookonce.train.reranking import rank_objects
from lookonce.train.settings import PromptOptions, Rank


def show(
    store: StrPath,
    image: int | str,
    *,
    question: str | None = None,
    rank: Rank | None = None,
    top_k: Any = None,
    draw: StrPath | None = None,
    overwrite: bool = False,
    use: Sequence[str] = (),
    embed: Embed | None = None,
) -> dict[str, Any]:
    """One image's size, caption and ranked objects. What has not been computed is None.

    `draw` names a picture file to make, with the boxes.
    For a `question` with words that the store has not seen, pass `embed=lookonce.precompute.embed_words`.
    """
    if draw is not None:
        from lookonce.store.drawing import require_drawable, save_drawing

        require_drawable(Path(draw), overwrite)
    opened = Store.open(store)
    image_id = opened.find_image(str(image))
    asked = pl.DataFrame({"image_id": [image_id], "question": [question or ""]})
    shown = opened.images.read(["image_id", "name", "width", "height"], pl.col("image_id") == image_id).row(
        0, named=True
    )
    shown = {key: value or None for key, value in shown.items()} | {
        "image_id": image_id,
        "caption": None,
        "objects": None,
    }

    if (found := opened.choose("captions", use)) and found.keyed_by == "image":
        shown["caption"] = next(iter(opened.per_image(found, asked["image_id"])["caption"]), None)
    elif found:
        shown["question_captions"] = opened.question_captions(found, image_id)
        shown["caption"] = shown["question_captions"].get(" ".join((question or "").split()))

    found = opened.choose("objects", use)
    if found and len(rows := opened.per_image(found, asked["image_id"])):
        rank = rank or (
            "similarity" if question and any(each.kind == "vectors" for each in opened.sets) else "confidence"
        )
        if rank in ("similarity", "mixed") and not question:
            raise LookonceError(f"--rank {rank} compares objects with a question. Give one with --question TEXT.")
        options = PromptOptions(rank, "all" if top_k is None else top_k, captions=False)
        objects = flatten_objects(rows)
        features = with_vectors(
            Features(objects=objects), opened, choose_sets(opened, options, use), asked["question"], embed
        )
        ranked = rank_objects(asked, objects, settle_options(options, features), features.vectors)
        described = without_nan(pl.struct(*OBJECT.to_schema(), pl.col("score").fill_nan(None)))
        shown |= {"rank": rank, "objects": ranked.select(described).to_series().to_list()}
    if draw is not None:
        save_drawing(opened, image_id, shown["objects"] or [], Path(draw))
    return shown
