"""Which images have an object that meets several conditions at once, straight from the shards' arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lookonce.store.shard_file import Node, distinct_texts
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

    def images(self, view: ImageView) -> np.ndarray:
        """Their ids, in order."""
        table, images = view.tables["objects"], view.images
        matches = np.zeros(len(table.ids), bool)
        for number, shard in enumerate(table.shards):
            objects, here = shard.columns["objects"], table.shard_of == number
            has_one = np.zeros(len(objects["offsets"]) - 1, bool)
            has_one[_owners(objects["offsets"], self._objects(objects["items"]))] = True
            matches[here] = has_one[table.row_of[here]]
        is_known = np.isin(table.ids, images.ids, assume_unique=True)
        if not view.sets["objects"].is_imported:
            is_known[is_known] = table.digests[is_known] == images.digests[images.ids.searchsorted(table.ids[is_known])]
        return table.ids[matches & is_known]

    def _objects(self, items: dict[str, Any]) -> np.ndarray:
        """The positions of the objects that pass. Each test reads only those that passed the ones before."""
        found = None
        if self.name is not None:
            found = _positions_of(items["class"], self.name)
        if self.attribute is not None:
            described = _owners(
                items["attributes"]["offsets"], _positions_of(items["attributes"]["items"], self.attribute)
            )
            found = described if found is None else found[np.isin(found, described)]
        if self.min_confidence is not None:
            passes = (items["conf"] if found is None else items["conf"][found]) >= self.min_confidence
            found = np.flatnonzero(passes) if found is None else found[passes]
        if self.min_area is not None:
            x1, y1, x2, y2 = (items["rect"] if found is None else items["rect"][found]).T
            passes = (x2 - x1) * (y2 - y1) >= self.min_area
            found = np.flatnonzero(passes) if found is None else found[passes]
        assert found is not None
        return found


def _positions_of(column: Node, text: str) -> np.ndarray:
    from pyarrow import compute  # slow to import

    is_same = compute.equal(compute.utf8_lower(distinct_texts(column)), compute.utf8_lower(text.strip()))
    codes = np.flatnonzero(is_same.to_numpy(zero_copy_only=False))
    return np.sort(np.concatenate([codes[:0], *(np.flatnonzero(column["codes"] == int(code)) for code in codes)]))


def _owners(offsets: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The lists that hold any of these items, which are in order."""
    if len(positions) < len(offsets):
        return offsets.searchsorted(positions, "right") - 1
    return np.flatnonzero(np.diff(positions.searchsorted(offsets)))
