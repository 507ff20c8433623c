"""Finding images by meaning."""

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
_SAMPLED = 50
Found = list[tuple[int, float]]
Searcher = Callable[[np.ndarray, int, np.ndarray | None], Found]  # from a query, a limit and the ids allowed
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
    nearest = partial(_searchers[view], query)
    found = _filtered(nearest, limit, wanted, view) if wanted else nearest(limit, None)
    described = ({"score": score} | view.image(image_id) for image_id, score in found)
    return [{key: row[key] for key in ("image_id", "score", "name", "caption")} for row in described]


def _filtered(
    nearest: Callable[[int, np.ndarray | None], Found], limit: int, wanted: ObjectFilter, view: ImageView
) -> Found:
    """Where most images pass, testing the nearest few spares reading every object."""
    sample = view.images.ids[:: max(len(view) // _SAMPLED, 1)]
    if len(view) > _MOST_LISTED and 2 * len(wanted.images(view, sample)) > len(sample):
        found = nearest(3 * limit, None)
        passed = set(wanted.images(view, np.array([image_id for image_id, _ in found], np.int64)).tolist())
        if len(passed) >= limit:
            return [row for row in found if row[0] in passed][:limit]
    return nearest(limit, wanted.images(view))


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
            return partial(_through_index, table, len(view))

    say("The LanceDB index holds other sets, or is behind the shards, so every image's vector is computed now.")
    words, chunks = store.word_vectors(vectors), store.images.read(["image_id"]).iter_slices(SHARD_ROWS)
    parts = [image_vectors(image_rows(store, view.sets, chunk["image_id"]), words) for chunk in chunks]
    ids, matrix = store.images.read(["image_id"])["image_id"].to_numpy(), np.concatenate([words.matrix[:0], *parts])
    return partial(exactly, ids, matrix)


def exactly(ids: np.ndarray, matrix: np.ndarray, query: np.ndarray, limit: int, allowed: np.ndarray | None) -> Found:
    rows = np.flatnonzero(matrix.any(axis=1) & (True if allowed is None else np.isin(ids, allowed)))
    scores = (matrix @ query)[rows]
    best = np.argsort(-scores, kind="stable")[:limit]
    return list(zip(ids[rows[best]].tolist(), scores[best].tolist(), strict=True))


def _through_index(table: Any, count: int, query: np.ndarray, limit: int, allowed: np.ndarray | None) -> Found:
    def nearest(rows: int) -> Any:
        return table.search(query).distance_type("cosine").select(["image_id", "_distance"]).limit(rows)

    def among(ids: np.ndarray) -> Found:
        listed = ",".join(map(str, ids.tolist()))
        rows = nearest(limit).where(f"image_id IN ({listed})", prefilter=True).bypass_vector_index().to_arrow()
        return [(row["image_id"], 1 - row["_distance"]) for row in rows.to_pylist()]

    candidates, wanted = allowed, 5 * limit
    if allowed is None or len(allowed) > _MOST_LISTED:
        # The index holds rounded vectors, so it only draws up a short list, and the true vectors order it.
        fetched = wanted if allowed is None else 2 * wanted * count // len(allowed)
        while True:
            ids = nearest(min(fetched, max(count, 1))).nprobes(_PARTITIONS_READ).to_arrow()["image_id"].to_numpy()
            candidates = (ids if allowed is None else ids[np.isin(ids, allowed)])[:wanted]
            if len(candidates) >= wanted or len(ids) < fetched:
                break
            fetched *= 4
    return among(candidates) if candidates is not None and len(candidates) else []
