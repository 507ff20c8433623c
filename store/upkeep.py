"""Checking and repairing a store, and removing what is no longer wanted."""

import shutil
import uuid
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.store.disk import StrPath, partial_path, sha256_of_file
from lookonce.store.errors import first_line
from lookonce.store.feature_sets import TRAINED_MODEL
from lookonce.store.index import connect, forget_index, index_is_current, table_rows
from lookonce.store.messages import progress
from lookonce.store.reading import Store
from lookonce.store.shards import is_intact
from lookonce.store.summary import describe_set
from lookonce.store.writing import writing


def verify(store: StrPath, *, repair: bool = False) -> dict[str, Any]:
    """Checks every shard's checksum, and the LanceDB tables against the shards.

    `repair` moves damaged files to the store's `damaged` folder and rebuilds LanceDB. The next precompute or import
    then makes only their rows again. `ok` says whether the store is sound now.
    """
    opened = Store.open(store)
    if not repair:
        return _examine(opened)
    with writing(store) as opened:
        report = _examine(opened)
        forget_index(opened)
        for name in report["damaged"]:
            aside = opened.path / "damaged" / f"{name.replace('/', '_')}.{uuid.uuid4().hex[:8]}"
            aside.parent.mkdir(exist_ok=True)
            shutil.move(opened.path / name, aside)
        opened.refresh()
    return report | {"ok": True, "repaired": True}


def _examine(store: Store) -> dict[str, Any]:
    shards, damaged = [shard for table in store.tables for shard in table.shards], list[Path]()
    with progress("Checking", len(shards), "shards") as bar:
        for table in store.tables:
            damaged += table.steadily(lambda table=table: [shard for shard in table.shards if not is_intact(shard)])  # type: ignore[misc]
            bar.update(len(table.shards))
    for found in store.sets:
        # Without the model that they came from, trained vectors cannot be added to.
        model = found.folder / TRAINED_MODEL
        if found.provenance.get("model") == "train" and not (
            model.exists() and sha256_of_file(model) == found.provenance["revision"]
        ):
            damaged = [path for path in damaged if path.parent != found.table.folder] + [found.table.folder]
    problem = "it cannot be checked while shards are damaged" if damaged else _index_problem(store)
    return {
        "ok": not problem,
        "repaired": False,
        "images": None if damaged else len(store.images),
        "shards": len(shards),
        "damaged": [path.relative_to(store.path.absolute()).as_posix() for path in damaged],
        "index_problem": problem,
    }


def _index_problem(store: Store) -> str | None:
    if not index_is_current(store):
        return "it is behind the shards"
    for name in ("images", "questions"):
        try:
            batches = connect(store).open_table(name).search().limit(None).to_batches()
            found = sorted(value for batch in batches for value in _row_hashes(pl.DataFrame(batch)))
        except (OSError, RuntimeError, ValueError) as error:
            return f"the table {name} cannot be read ({first_line(error)})"
        if found != sorted(value for rows in table_rows(store, name) for value in _row_hashes(rows)):
            return f"the table {name} differs from the shards"
    return None


def _row_hashes(rows: pl.DataFrame) -> list[int]:
    """Vectors are left out: their last digits depend on the order of a sum."""
    return rows.drop("vector", strict=False).hash_rows().to_list()


def remove(store: StrPath, name: str) -> dict[str, Any]:
    """Deletes one feature set for good, and describes what it was."""
    Store.open(store).named(name)
    with writing(store) as opened:
        found = opened.named(name)
        described = describe_set(opened, found)
        with partial_path(opened.path / "sets") as aside:
            found.folder.rename(aside)
        opened.refresh()
    return described
