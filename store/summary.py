"""What a store holds."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from lookonce.store.disk import StrPath
from lookonce.store.feature_sets import FeatureSet, origin_text
from lookonce.store.index import index_is_current
from lookonce.store.reading import FORMAT_VERSION, Store


def status(store: StrPath) -> dict[str, Any]:
    """Counts, size on disk, and each feature set's coverage and provenance."""
    opened = Store.open(store)
    asked_about = opened.questions.read(["image_id"])
    return {
        "format_version": FORMAT_VERSION,
        "images": len(opened.images),
        "questions": len(asked_about),
        "questions_without_image": len(asked_about.join(opened.images.read(["image_id"]), on="image_id", how="anti")),
        "bytes": _size(opened.path),
        "index_is_current": index_is_current(opened),
        "sets": [describe_set(opened, found) for found in opened.sets],
    }


def describe_set(store: Store, found: FeatureSet) -> dict[str, Any]:
    rows = store.per_image(found, columns=["image_id"]) if found.keyed_by == "image" else found.table
    return {
        "name": found.name,
        "kind": found.kind,
        "keyed_by": found.keyed_by,
        "rows": len(rows),
        "bytes": _size(found.folder),
        "created": found.created,
        "made_by": origin_text(found.provenance),
        "provenance": found.provenance,
    }


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a writer has moved it since the listing
                total += Path(parent, name).stat().st_size
    return total
