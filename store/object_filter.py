"""Which images have an object that meets several conditions at once, straight from the shards' arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lookonce.store.shard_file import Node, distinct_texts, gathered_items
from lookonce.store.views import ImageView


@dataclass(frozen=True)
class ObjectFilter:
    """Names are compared whole and without regard to case. They never become part of a query."""

    name: str | None = None
    attribute: str | None = None
    min_confidence: float | None = None
    min_area: float | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def images(self, view: ImageView, among: np.ndarray | None = None) -> np.ndarray:
        """The ids of all that pass, or of those `among` a few, in order."""
        table, images = view.tables["objects"], view.images
        places = np.arange(len(table.ids)) if among is None else np.flatnonzero(np.isin(table.ids, among))
        passed = [places[:0]]
        for number, shard in enumerate(table.shards):
            objects, here = shard.columns["objects"], places[table.shard_of[places] == number]
            offsets, rows = objects["offsets"], table.row_of[here]
            tested = None if among is None else gathered_items(offsets, np.sort(rows))[1]
            has_one = np.zeros(len(offsets) - 1, bool)
            has_one[_owners(offsets, self._objects(objects["items"], tested))] = True
            passed.append(here[has_one[rows]])
        places = np.sort(np.concatenate(passed))
        places = places[np.isin(table.ids[places], images.ids, assume_unique=True)]
        if not view.sets["objects"].is_imported:
            places = places[table.digests[places] == images.digests[images.ids.searchsorted(table.ids[places])]]
        return table.ids[places]

    def _objects(self, items: dict[str, Any], found: np.ndarray | None) -> np.ndarray:
        """The positions of the objects that pass, of `found` or of all. Each test reads only what passed the last."""
        if self.name is not None:
            found = _positions_of(items["class"], self.name, found)
        if self.attribute is not None:
            offsets = items["attributes"]["offsets"]
            tested = None if found is None else gathered_items(offsets, found)[1]
            found = np.unique(_owners(offsets, _positions_of(items["attributes"]["items"], self.attribute, tested)))
        if self.min_confidence is not None:
            passes = (items["conf"] if found is None else items["conf"][found]) >= self.min_confidence
            found = np.flatnonzero(passes) if found is None else found[passes]
        if self.min_area is not None:
            x1, y1, x2, y2 = (items["rect"] if found is None else items["rect"][found]).T
            passes = (x2 - x1) * (y2 - y1) >= self.min_area
            found = np.flatnonzero(passes) if found is None else found[passes]
        assert found is not None
        return found


def _positions_of(column: Node, text: str, among: np.ndarray | None) -> np.ndarray:
    from pyarrow import compute  # slow to import

    is_same = compute.equal(compute.utf8_lower(distinct_texts(column)), compute.utf8_lower(text.strip()))
    codes = np.flatnonzero(is_same.to_numpy(zero_copy_only=False))
    if among is not None:
        return among[np.isin(column["codes"][among], codes)]
    return np.sort(np.concatenate([codes[:0], *(np.flatnonzero(column["codes"] == int(code)) for code in codes)]))


def _owners(offsets: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The lists that hold any of these items, which are in order."""
    if len(positions) < len(offsets):
        return offsets.searchsorted(positions, "right") - 1
    return np.flatnonzero(np.diff(positions.searchsorted(offsets)))
