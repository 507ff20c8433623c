"""Finding images by meaning."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError, first_line
from lookonce.store.feature_sets import FeatureSet
from lookonce.store.image_vectors import image_rows, image_vectors
from lookonce.store.index import connect, index_is_current, indexed_sets
from lookonce.store.messages import say
from lookonce.store.object_filter import ObjectFilter
from lookonce.store.reading import Store
from lookonce.store.records import SHARD_ROWS
from lookonce.store.views import ImageView
from lookonce.store.words import Embed

# Up to this many images that pass a filter are compared one by one. Above it, the nearest are fetched and sifted.
_MOST_LISTED = 1000
# Queries are short and images' texts long, so the nearest rows lie in any partition: all of COCO's are read.
_PARTITIONS_READ = 64
_SAMPLED, _FEW_PASS = 200, 0.05
_SHORT_LIST = 5  # times the limit
Found = list[tuple[int, float]]
Sift = Callable[[np.ndarray | None], np.ndarray]  # those that pass a filter, of some images or of all
Searcher = Callable[[np.ndarray, int, Sift | None], Found]  # from a query and a limit
_searchers: WeakKeyDictionary[ImageView, Searcher] = WeakKeyDictionary()


def search(
    store: Store | StrPath,
    text: str,
    *,
    limit: int = 10,
    class_name: str | None = None,
    attribute: str | None = None,
    min_confidence: float | None = None,
    min_area: float | None = None,
    use: Sequence[str] = (),
    embed: Embed | None = None,
) -> list[dict[str, Any]]:
    """The images whose caption and objects are nearest to `text`, with the cosine as `score`. One object must pass
    all the filters. Give an open `Store` to search many times.

    For words that the store has not seen, pass `embed=lookonce.precompute.embed_words`.
    """
    if limit < 1:
        raise LookonceError("--limit must be at least 1.")
    opened = store if isinstance(store, Store) else Store.open(store)
    if not (vectors := opened.choose("vectors", use)):
        raise LookonceError(
            f"search needs word vectors, and {opened.path} has none. "
            f"Add them with: lookonce precompute {opened.path} --vectors train (or a fastText file)."
        )
    view, wanted = opened.view(use), ObjectFilter(class_name, attribute, min_confidence, min_area)
    if wanted and "objects" not in view.sets:
        raise LookonceError(f"{opened.path} has no objects to filter by. Add some with precompute or import.")
    texts = pl.Series([text])
    [query] = opened.vectors_for(vectors, texts, embed).directions(texts)
    if not query.any():
        raise LookonceError(f"{vectors.name} has a vector for no word of {text!r}. Try other words.")
    if view not in _searchers:
        _searchers[view] = _open_searcher(opened, view, vectors)
    found = _searchers[view](query, limit, partial(wanted.images, view) if wanted else None)
    described = ({"score": score} | view.image(image_id) for image_id, score in found)
    return [{key: row[key] for key in ("image_id", "score", "name", "caption")} for row in described]


def _open_searcher(store: Store, view: ImageView, vectors: FeatureSet) -> Searcher:
    if indexed_sets(store) == view.sets | {"vectors": vectors} and index_is_current(store):
        try:
            table = connect(store).open_table("images")
        except (OSError, RuntimeError, ValueError) as error:
            raise LookonceError(
                f"The index of {store.path} cannot be read ({first_line(error)}). "
                f"Rebuild it with: lookonce verify {store.path} --repair"
            ) from None
        # A job that began meanwhile may already have changed the table.
        if index_is_current(store):
            return partial(_through_index, table, view.images.ids)

    say("The LanceDB index holds other sets, or is behind the shards, so every image's vector is computed now.")
    words, chunks = store.word_vectors(vectors), store.images.read(["image_id"]).iter_slices(SHARD_ROWS)
    parts = [image_vectors(image_rows(store, view.sets, chunk["image_id"]), words) for chunk in chunks]
    ids, matrix = store.images.read(["image_id"])["image_id"].to_numpy(), np.concatenate([words.matrix[:0], *parts])
    return partial(exactly, ids, matrix)


def exactly(ids: np.ndarray, matrix: np.ndarray, query: np.ndarray, limit: int, sift: Sift | None) -> Found:
    rows = np.flatnonzero(matrix.any(axis=1) & (np.isin(ids, sift(None)) if sift else True))
    scores = (matrix @ query)[rows]
    best = np.argsort(-scores, kind="stable")[:limit]
    return list(zip(ids[rows[best]].tolist(), scores[best].tolist(), strict=True))


def _through_index(table: Any, ids: np.ndarray, query: np.ndarray, limit: int, sift: Sift | None) -> Found:
    def nearest(rows: int) -> Any:
        return table.search(query).distance_type("cosine").select(["image_id", "_distance"]).limit(rows)

    def among(listed: np.ndarray) -> Found:
        if not len(listed):
            return []
        wanted = f"image_id IN ({','.join(map(str, listed.tolist()))})"
        rows = nearest(limit).where(wanted, prefilter=True).bypass_vector_index().to_arrow()
        return [(row["image_id"], 1 - row["_distance"]) for row in rows.to_pylist()]

    # Where a sample shows that many images pass, testing the nearest few spares reading every object.
    sample = ids[:: max(len(ids) // _SAMPLED, 1)]
    share, allowed = len(sift(sample)) / max(len(sample), 1) if sift else 1, None
    if sift and share < _FEW_PASS:
        if len(allowed := sift(None)) <= _MOST_LISTED:
            return among(allowed)
        share = len(allowed) / len(ids)
    # The index holds rounded vectors, so it only draws up a short list, and the true vectors order it.
    fetched = math.ceil(_SHORT_LIST * limit / share)
    while True:
        near = nearest(min(fetched, max(len(ids), 1))).nprobes(_PARTITIONS_READ).to_arrow()["image_id"].to_numpy()
        passed = near[np.isin(near, sift(near) if allowed is None else allowed)] if sift else near
        if len(passed) >= 2 * limit or len(near) < fetched:
            return among(passed[: _SHORT_LIST * limit])
        fetched *= 8
