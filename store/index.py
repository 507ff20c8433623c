"""The LanceDB tables. They are derived from the shards, and rebuilt when the shards have changed."""

import json
from collections.abc import Iterator
from datetime import timedelta
from itertools import chain

import polars as pl

from lookonce.store import records
from lookonce.store.disk import sha256_of_value, write_json
from lookonce.store.feature_sets import FeatureSet
from lookonce.store.reading import Store
from lookonce.store.records import SHARD_ROWS
from lookonce.store.words import WordVectors, objects_text

_STATE = "index/state.json"
# Long enough for a reader of the previous version to finish.
_KEEP_OLD_VERSIONS = timedelta(hours=1)


def _indexed_sets(store: Store) -> dict[str, FeatureSet]:
    """The newest set of each kind. A row never mixes two detectors."""
    return {found.kind: found for found in store.sets if found.keyed_by != "question" and found.kind != "regions"}


def _state(store: Store) -> dict[str, object]:
    sets = _indexed_sets(store)
    tables = [store.images, store.questions, *(found.table for found in sets.values())]
    return {
        "sets": {kind: found.name for kind, found in sets.items()},
        "shards": sha256_of_value([[shard.name for shard in table.shards] for table in tables]),
    }


def index_is_current(store: Store) -> bool:
    path = store.path / _STATE
    return path.exists() and json.loads(path.read_text()) == _state(store)


def refresh_index(store: Store) -> None:
    if index_is_current(store):
        return
    import lancedb  # takes a second to import, which a rerun without work need not pay

    sets = _indexed_sets(store)
    vectors = store.word_vectors(sets["vectors"]) if "vectors" in sets else None
    database = lancedb.connect(store.path / "index")
    for name, frames in [("images", _image_rows(store, sets, vectors)), ("questions", _question_rows(store, vectors))]:
        tables = (frame.to_arrow(compat_level=pl.CompatLevel.oldest()) for frame in frames)
        first = next(tables)
        batches = (batch for table in chain([first], tables) for batch in table.to_batches())
        mode = "overwrite" if name in database.list_tables().tables else "create"
        table = database.create_table(name, batches, schema=first.schema, mode=mode)
        table.optimize(cleanup_older_than=_KEEP_OLD_VERSIONS)
    write_json(store.path / _STATE, _state(store))


def _chunks(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """At least one, so that an empty table has its columns."""
    return (rows.slice(start, SHARD_ROWS) for start in range(0, max(len(rows), 1), SHARD_ROWS))


def _with_vector(rows: pl.DataFrame, texts: pl.Series, vectors: WordVectors | None) -> pl.DataFrame:
    return rows if vectors is None else rows.with_columns(vector=pl.Series(vectors.directions(texts)))


def _image_rows(store: Store, sets: dict[str, FeatureSet], vectors: WordVectors | None) -> Iterator[pl.DataFrame]:
    images = store.images.read(["image_id", "name", "width", "height"])
    for rows in _chunks(images.with_columns(pl.col("width", "height").replace(0, None))):
        for kind, layout in [("captions", records.IMAGE_CAPTIONS), ("objects", records.OBJECTS)]:
            empty = pl.DataFrame(schema=layout.schema).drop("digest")
            features = store.per_image(sets[kind], rows["image_id"]) if kind in sets else empty
            rows = rows.join(features, on="image_id", how="left", maintain_order="left")
        yield _with_vector(rows, rows["caption"].fill_null("") + " " + objects_text(rows["objects"]), vectors)


def _question_rows(store: Store, vectors: WordVectors | None) -> Iterator[pl.DataFrame]:
    return (_with_vector(rows, rows["question"], vectors) for rows in _chunks(store.questions.read()))
