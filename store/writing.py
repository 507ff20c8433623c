"""Changing a store: one writer, shards first, the index last."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.store.disk import StrPath, partial_path, publish, remove_partials, write_json
from lookonce.store.feature_sets import FeatureSet, KeyedBy, Kind, free_name
from lookonce.store.index import refresh_index
from lookonce.store.locking import is_vacant, sole_writer
from lookonce.store.reading import FORMAT_VERSION, MARKER, Store


@contextmanager
def writing(path: StrPath) -> Iterator[Store]:
    """Opens a store for writing, and makes it if it is missing."""
    path = Path(path)
    if not is_vacant(path):
        Store.open(path)  # refuses someone else's folder before a lock file is left in it
    with sole_writer(path):
        if not (path / MARKER).exists():
            write_json(path / MARKER, {"format": "lookonce-store", "format_version": FORMAT_VERSION})
        for folder in [path / "images", path / "questions", path / "index", *(path / "sets").glob("*"), path / "sets"]:
            remove_partials(folder)
        store = Store.open(path)
        yield store
        for table in store.tables:
            table.compact()
        refresh_index(store)


def add_set(store: Store, draft: FeatureSet, wanted_name: str) -> FeatureSet:
    """Makes a set that was built under a partial name visible, all at once."""
    folder = store.path / "sets" / free_name(wanted_name, {found.name for found in store.sets})
    publish(draft.folder, folder)
    store.sets.append(FeatureSet.load(folder))
    return store.sets[-1]


def find_or_add_set(
    store: Store, kind: Kind, provenance: dict[str, Any], name: str, dimensions: int = 0, keyed_by: KeyedBy = "image"
) -> FeatureSet:
    if found := store.made_as(kind, provenance, keyed_by):
        return found
    with partial_path(store.path / "sets") as folder:
        return add_set(store, FeatureSet.create(folder, kind, keyed_by, provenance, dimensions), name)


def add_questions(store: Store, questions: pl.DataFrame) -> int:
    """Adds the new and the reworded ones, and counts them."""
    known = store.questions.read()
    rows = store.identify_images(questions).select(known.columns).unique(maintain_order=True)
    new = rows.join(known, on=known.columns, how="anti", maintain_order="left")
    store.questions.append(new)
    return len(new)
