"""What each method sees of a set's images: their text, or their grids and regions."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from lookonce.store.errors import LookonceError, listing
from lookonce.store.feature_sets import ARRAY_KINDS, Kind
from lookonce.store.reading import Store
from lookonce.store.records import flatten_objects
from lookonce.store.views import ImageView
from lookonce.train.features import Sets
from lookonce.train.sentences import image_texts

Sight = Callable[[int], Any]  # from an image's id to its text, or to its arrays by kind
_TEXT_KINDS: tuple[Kind, ...] = ("captions", "objects")


def text_sets(store: Store, use: Sequence[str]) -> Sets:
    """Never captions that saw a question: only the true image has one, and it often holds the answer."""
    if leaking := [found.name for found in map(store.named, use) if found.keyed_by == "question"]:
        raise LookonceError(f"The captions in {leaking[0]} saw the questions, and give the image away. Use others.")
    return {kind: found for kind in _TEXT_KINDS if (found := store.choose(kind, use, per_image=True))}


def _require_covered(store: Store, sets: Sets, ids: pl.Series) -> None:
    for found in sets.values():
        held = store.per_image(found, ids, ["image_id"])["image_id"]
        if len(missing := ids.filter(~ids.is_in(held.implode()))):
            raise LookonceError(
                f"{found.name} in {store.path} lacks {len(missing):,} of the set's images: {listing(missing)}. "
                "Add them with precompute."
            )


def read_texts(store: Store, sets: Sets, ids: pl.Series) -> pl.Series:
    sets = {kind: found for kind, found in sets.items() if kind in _TEXT_KINDS}
    _require_covered(store, sets, ids)
    rows = ids.rename("image_id").to_frame()
    captions = store.captions(sets["captions"], rows.with_columns(question_id=None)) if "captions" in sets else None
    objects = flatten_objects(store.per_image(sets["objects"], ids)) if "objects" in sets else None
    return image_texts(ids, captions, objects)


def read_arrays(store: Store, sets: Sets, ids: pl.Series) -> Sight:
    """They stay on disk until a batch needs them."""
    _require_covered(store, sets, ids)
    return ImageView(store.path, store.images, sets, store.image_names()).image if sets else lambda _: {}


def read_sight(store: Store, sets: Sets, method: str, ids: pl.Series) -> Sight:
    if method == "attention":
        return read_arrays(store, {kind: found for kind, found in sets.items() if kind in ARRAY_KINDS}, ids)
    return dict(zip(ids, read_texts(store, sets, ids), strict=True)).__getitem__
