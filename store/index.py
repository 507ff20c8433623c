"""The LanceDB tables. They are derived from the shards, and brought up to date at the end of each job."""

import json
import math
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from itertools import chain
from typing import Any

import polars as pl

from lookonce.store.disk import partial_path, write_json
from lookonce.store.errors import LookonceError, first_line
from lookonce.store.feature_sets import ARRAY_KINDS, FeatureSet, Kind
from lookonce.store.image_vectors import image_rows, image_texts
from lookonce.store.reading import Store
from lookonce.store.records import SHARD_ROWS
from lookonce.store.shard_file import Shard
from lookonce.store.shards import ShardTable

# Below this, comparing every vector takes a few milliseconds.
FEWEST_INDEXED_ROWS = 10_000
# Long enough for a reader of the previous version to finish.
_KEEP_OLD_VERSIONS = timedelta(minutes=10)
_STATE = "index/state.json"
_KEYS = {"images": ["image_id"], "questions": ["question_id", "image_id"]}


@dataclass
class State:
    """What the tables were made from."""

    sets: dict[Kind, str]
    shards: dict[str, list[str]]  # by table of shards: images, questions, or a kind of set
    lacked_words: bool = False  # then more word vectors can change rows that are otherwise the same

    @classmethod
    def of(cls, store: Store) -> "State":
        sets = {kind: f"{found.name} {found.created}" for kind, found in indexed_sets(store).items()}
        return cls(sets, {name: [shard.name for shard in table.shards] for name, table in _sources(store).items()})

    @classmethod
    def saved(cls, store: Store) -> "State | None":
        try:
            return cls(**json.loads((store.path / _STATE).read_text()))
        except (FileNotFoundError, ValueError, TypeError):
            return None


def indexed_sets(store: Store) -> dict[Kind, FeatureSet]:
    """The newest set of each kind. A row never mixes two detectors."""
    return {found.kind: found for found in store.sets if found.keyed_by != "question" and found.kind not in ARRAY_KINDS}


def _sources(store: Store) -> dict[str, ShardTable]:
    sets = {str(kind): found.table for kind, found in indexed_sets(store).items()}
    return {"images": store.images, "questions": store.questions} | sets


def index_is_current(store: Store) -> bool:
    saved, now = State.saved(store), State.of(store)
    return saved is not None and (saved.sets, saved.shards) == (now.sets, now.shards)


def connect(store: Store) -> Any:
    import lancedb  # takes a second to import, which most commands need not pay

    return lancedb.connect(store.path.absolute() / "index")


def forget_index(store: Store) -> None:
    if (store.path / "index").exists():
        with partial_path(store.path) as aside:
            shutil.move(store.path / "index", aside)


def refresh_index(store: Store) -> None:
    if index_is_current(store):
        return
    saved, now = State.saved(store), State.of(store)
    if saved is None:
        forget_index(store)  # a job that died while writing it may have left anything
    elif saved.sets != now.sets or (saved.lacked_words and saved.shards.get("vectors") != now.shards.get("vectors")):
        saved = None
    now.lacked_words = bool(saved and saved.lacked_words)
    (store.path / _STATE).unlink(missing_ok=True)
    try:
        database = connect(store)
        for name in _KEYS:
            changed = _changed_images(store, saved, name) if saved else None
            _update(database, name, table_rows(store, name, changed, now), replace=changed is None)
    except (OSError, RuntimeError, ValueError) as error:
        raise LookonceError(
            f"The LanceDB index of {store.path} cannot be written ({first_line(error)}). The features are saved. "
            "If the disk is full, make room. Then repeat the command."
        ) from None
    write_json(store.path / _STATE, asdict(now))


def _changed_images(store: Store, saved: State, name: str) -> pl.Series | None:
    """The images in the shards that are new since `saved`, or None if they are so many that a new table is quicker."""
    sources, ids = _sources(store), [pl.Series("image_id", [], pl.Int64)]
    for source in ["questions"] if name == "questions" else sources.keys() - {"questions", "vectors"}:
        table, known = sources[source], set(saved.shards[source])
        new = (Shard(path, ["image_id"]) for path in table.shards if path.name not in known)
        ids += [shard.read(None, table.layout.schema).to_series() for shard in new]
    changed = pl.concat(ids).unique()
    return changed if len(changed) <= SHARD_ROWS else None


def table_rows(
    store: Store, name: str, only: pl.Series | None = None, state: State | None = None
) -> Iterator[pl.DataFrame]:
    """The rows that a table should have, in at least one chunk, so that an empty table has its columns."""
    sets, where = indexed_sets(store), None if only is None else pl.col("image_id").is_in(only.implode())
    vectors = store.word_vectors(sets["vectors"]) if "vectors" in sets else None
    keys = store.images.read(["image_id"], where) if name == "images" else store.questions.read(where=where)
    for rows in (keys.slice(start, SHARD_ROWS) for start in range(0, max(len(keys), 1), SHARD_ROWS)):
        if name == "images":
            rows = image_rows(store, sets, rows["image_id"])
        if vectors:
            texts = image_texts(rows) if name == "images" else rows.with_row_index("row").select("row", text="question")
            rows = rows.with_columns(
                vector=pl.Series(vectors.directions(texts["text"], texts["row"].to_numpy(), len(rows)))
            )
            if state and len(vectors.missing(texts["text"])):
                state.lacked_words = True
        yield rows


def _update(database: Any, name: str, frames: Iterator[pl.DataFrame], replace: bool) -> None:
    from lancedb.index import BTree, IvfSq

    tables = (frame.to_arrow(compat_level=pl.CompatLevel.oldest()) for frame in frames)
    first = next(tables)
    if replace:
        batches = (batch for table in chain([first], tables) for batch in table.to_batches())
        mode = "overwrite" if name in database.list_tables().tables else "create"
        table = database.create_table(name, batches, schema=first.schema, mode=mode)
    else:
        table = database.open_table(name)
        for rows in filter(len, chain([first], tables)):
            table.merge_insert(_KEYS[name]).when_matched_update_all().when_not_matched_insert_all().execute(rows)
    count = table.count_rows()
    if (
        name == "images"
        and "vector" in first.column_names
        and count >= FEWEST_INDEXED_ROWS
        and not table.list_indices()
    ):
        table.create_index("vector", config=IvfSq(distance_type="cosine", num_partitions=math.ceil(count / SHARD_ROWS)))
        table.create_index("image_id", config=BTree())
    if replace or table.stats()["fragment_stats"]["num_fragments"] > 16:
        table.optimize(cleanup_older_than=_KEEP_OLD_VERSIONS)
