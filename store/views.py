"""One image at a time, quickly, from any process."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lookonce.store.errors import LookonceError
from lookonce.store.feature_sets import ARRAY_KINDS, FeatureSet, Kind
from lookonce.store.image_ids import ImageNames
from lookonce.store.records import OBJECT
from lookonce.store.shard_file import Shard, python_values
from lookonce.store.shards import ShardTable

_OBJECT_FIELDS = [field.name for field in OBJECT.fields]


class MappedTable:
    """A table of images' rows, as it was at one moment."""

    def __init__(self, table: ShardTable) -> None:
        names = table.layout.schema.names()
        located, self.shards = table.steadily(lambda: (table.locations, [Shard(path, names) for path in table.shards]))
        self.ids, self.shard_of, self.row_of = (
            located.sort("image_id").select("image_id", "shard", "row").to_numpy().T.copy()
        )

    @cached_property
    def digests(self) -> np.ndarray:
        starts = np.cumsum([0, *(len(shard.columns["digest"]) for shard in self.shards)])
        stacked = np.concatenate([np.empty(0, np.uint64), *(shard.columns["digest"] for shard in self.shards)])
        return stacked[starts[self.shard_of] + self.row_of]

    def find(self, image_id: int) -> tuple[Shard, int] | None:
        """The image's shard, and its row there."""
        place = self.ids.searchsorted(image_id)
        if place == len(self.ids) or self.ids[place] != image_id:
            return None
        return self.shards[self.shard_of[place]], int(self.row_of[place])


class ImageView(Sequence[dict[str, Any]]):
    """A store's images in order of id, as a dataset that is safe in DataLoader workers, forked or spawned.

    Each is a dictionary of `image_id`, `name`, `width`, `height`, `caption` and `objects`, and `regions` and `grids`
    if they were asked for. What is unknown or not computed is None.
    """

    def __init__(self, path: Path, images: ShardTable, sets: dict[Kind, FeatureSet], names: ImageNames) -> None:
        self._made_from = (path, images, sets, names)
        self.path, self.sets, self.names = path, sets, names
        self.tables = {kind: MappedTable(found.table) for kind, found in sets.items()}
        self.images = MappedTable(images)

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageView, self._made_from

    def __len__(self) -> int:
        return len(self.images.ids)

    def __getitem__(self, position: Any) -> Any:
        ids = self.images.ids[position].tolist()
        return [*map(self.image, ids)] if isinstance(ids, list) else self.image(ids)

    def image(self, key: int | str) -> dict[str, Any]:
        """By id or file name."""
        image_id = self.names.identify(str(key))
        if (located := self.images.find(image_id)) is None:
            raise LookonceError(f"{self.path} has no image {key}. Give an id or a file name that it has, or add it.")
        columns, row = located[0].columns, located[1]
        found = {name: python_values(columns[name], row, row + 1)[0] or None for name in ("name", "width", "height")}
        found = {"image_id": image_id, **found, "caption": None, "objects": None}
        for kind, table in self.tables.items():
            found["caption" if kind == "captions" else kind] = self._feature(
                kind, table.find(image_id), columns["digest"][row]
            )
        return found

    def _feature(self, kind: Kind, located: tuple[Shard, int] | None, digest: int) -> Any:
        if located is None:
            return None
        columns, row = located[0].columns, located[1]
        if columns["digest"][row] != digest and not self.sets[kind].is_imported:
            return None
        if kind in ARRAY_KINDS:
            return located[0].matrix(kind, row)
        if kind == "captions":
            return python_values(columns["caption"], row, row + 1)[0]
        return [known_only(each) for each in python_values(columns["objects"], row, row + 1)[0]]


def known_only(found: dict[str, Any]) -> dict[str, Any]:
    """An object with None where the shards have NaN, which JSON lacks."""
    found = {name: found[name] for name in _OBJECT_FIELDS}
    for name, number in (
        ("conf", found["conf"]),
        ("rect", found["rect"][0]),
        ("attr_scores", sum(found["attr_scores"])),
    ):
        if math.isnan(number):
            found[name] = None
    return found
