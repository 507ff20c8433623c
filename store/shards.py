"""A table kept as a folder of immutable shards."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from lookonce.store.disk import partial_path, publish, sha256_of_file
from lookonce.store.errors import LookonceError
from lookonce.store.records import Layout
from lookonce.store.shard_file import Shard, encode_shard

_CHECKSUM_DIGITS = 16
_MOST_SMALL_SHARDS = 8


def is_intact(shard: Path) -> bool:
    """A shard's name ends in its checksum."""
    return shard.stem.endswith(sha256_of_file(shard)[:_CHECKSUM_DIGITS])


class ShardTable:
    """Rows are only ever added. Where a key repeats, the latest row is the true one.

    It sees the shards that were there when it was made, and those that it adds.
    """

    def __init__(self, folder: Path, layout: Layout) -> None:
        self.folder = folder.absolute()
        self.layout = layout
        self.shards: list[Path] = []
        self.refresh()

    def refresh(self) -> None:
        # A listing that overlaps a compaction can miss both the old shards and the new, so two must agree.
        earlier, now = None, self.shards
        while now != earlier:
            earlier, now = now, sorted(self.folder.glob("[0-9]*.h5"))
        self._set_shards(now)

    def _set_shards(self, shards: list[Path]) -> None:
        self.shards = shards
        self.__dict__.pop("locations", None)

    def append(self, rows: pl.DataFrame) -> None:
        rows = rows.select(self.layout.schema.names()).cast(self.layout.schema)
        for content in map(encode_shard, rows.iter_slices(self.layout.shard_rows)):
            with partial_path(self.folder) as partial:
                partial.write_bytes(content)
                self.adopt(partial, hashlib.sha256(content).hexdigest()[:_CHECKSUM_DIGITS])

    def adopt(self, file: Path, checksum: str) -> None:
        """Moves a finished shard in, as the latest."""
        number = int(self.shards[-1].name.partition("-")[0]) + 1 if self.shards else 0
        self.folder.mkdir(exist_ok=True)
        publish(file, shard := self.folder / f"{number:08d}-{checksum}.h5")
        self._set_shards([*self.shards, shard])

    def compact(self) -> None:
        """Adds the current rows of the small shards again, in large ones, and only then deletes the small."""
        if len(self.shards) <= _MOST_SMALL_SHARDS:
            return
        current = np.bincount(self.locations["shard"], minlength=len(self.shards))
        small = np.flatnonzero(current < self.layout.shard_rows / 2).tolist()
        if len(small) <= _MOST_SMALL_SHARDS:
            return
        for locations in self.locations.filter(pl.col("shard").is_in(small)).iter_slices(self.layout.shard_rows):
            self.append(self._read_at(locations, self.layout.schema.names()))
        for number in small:
            self.shards[number].unlink()
        self.refresh()

    def read(self, columns: Sequence[str] | None = None, where: pl.Expr | None = None) -> pl.DataFrame:
        """The current rows, oldest first. `where` may test the key columns, and spares reading other rows."""
        names = list(columns or self.layout.schema)
        return self.steadily(
            lambda: self._read_at(self.locations if where is None else self.locations.filter(where), names)
        )

    def chunks(self) -> Iterator[pl.DataFrame]:
        """The current rows, a shard's worth at a time. For the writer only."""
        slices = self.locations.iter_slices(self.layout.shard_rows)
        return (self._read_at(locations, self.layout.schema.names()) for locations in slices)

    def steadily[Result](self, read: Callable[[], Result]) -> Result:
        """If a compaction has replaced a shard since it was listed, it reads the shards that are there now."""
        while True:
            try:
                return read()
            except FileNotFoundError as error:
                listed = self.shards
                self.refresh()
                if not self.folder.is_dir() or self.shards == listed:
                    raise LookonceError(f"{error.filename} has been removed. Open the store again.") from None

    def __len__(self) -> int:
        return self.steadily(lambda: len(self.locations))

    @cached_property
    def locations(self) -> pl.DataFrame:
        """For each key, the `shard` (a position in `shards`) and the `row` that hold its current value."""
        keys = list(self.layout.keys)
        parts = [pl.DataFrame(schema={key: self.layout.schema[key] for key in keys} | {"shard": int, "row": int})]
        for number, shard in enumerate(self.shards):
            part = Shard(shard, keys).read(None, self.layout.schema)
            parts.append(part.with_columns(shard=pl.lit(number, pl.Int64), row=np.arange(len(part))))
        return pl.concat(parts).unique(keys, keep="last", maintain_order=True)

    def _read_at(self, locations: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
        if set(columns) <= set(self.layout.keys):
            return locations.select(columns)
        parts = [pl.DataFrame(schema={name: self.layout.schema[name] for name in columns})]
        for group in locations.partition_by("shard"):
            parts.append(
                Shard(self.shards[group["shard"][0]], columns).read(group["row"].to_numpy(), self.layout.schema)
            )
        return pl.concat(parts)
