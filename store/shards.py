"""A table kept as a folder of immutable HDF5 files. docs/store.md describes the layout."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pyarrow as pa

from lookonce.store.disk import partial_path, publish, sha256_of_file
from lookonce.store.errors import LookonceError, first_line
from lookonce.store.records import Layout


def _write_column(parent: h5py.Group, name: str, column: pa.Array) -> None:
    if pa.types.is_struct(column.type):
        group = parent.create_group(name)
        for field, child in zip(column.type, column.flatten(), strict=True):
            _write_column(group, field.name, child)
    elif pa.types.is_large_list(column.type):
        group, offsets = parent.create_group(name), column.offsets.to_numpy()
        group["offsets"] = offsets - offsets[0]
        _write_column(group, "items", column.flatten())
    elif pa.types.is_large_string(column.type):
        group, encoded = parent.create_group(name), column.dictionary_encode()
        group["codes"] = encoded.indices.to_numpy()
        # HDF5 strings end at a NUL.
        values = [value.replace("\0", " ") for value in encoded.dictionary.to_pylist()]
        group.create_dataset("values", data=values, shape=len(values), dtype=h5py.string_dtype())
    elif pa.types.is_fixed_size_list(column.type):
        parent[name] = column.flatten().to_numpy().reshape(len(column), column.type.list_size)
    else:
        parent[name] = column.to_numpy()


def _read_column(node: h5py.Group | h5py.Dataset, dtype: pl.DataType | type, start: int, stop: int | None) -> pa.Array:
    if isinstance(dtype, pl.Struct):
        children = [_read_column(node[field.name], field.dtype, start, stop) for field in dtype.fields]
        return pa.StructArray.from_arrays(children, [field.name for field in dtype.fields])
    if isinstance(dtype, pl.List):
        offsets = node["offsets"][start : None if stop is None else stop + 1]
        items = _read_column(node["items"], dtype.inner, offsets[0], offsets[-1])
        return pa.LargeListArray.from_arrays(offsets - offsets[0], items)
    if dtype == pl.String:
        codes = node["codes"][start:stop]
        first, last = (codes.min(), codes.max()) if len(codes) else (0, -1)
        return pa.array(node["values"][first : last + 1], pa.large_string()).take(codes - first)
    values = node[start:stop]
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) if values.ndim == 2 else pa.array(values)


class ShardTable:
    """Rows are only ever added. Where a key repeats, the latest row is the true one."""

    def __init__(self, folder: Path, layout: Layout) -> None:
        self.folder = folder
        self.layout = layout
        self.shards = sorted(folder.glob("[0-9]*.h5"))

    def append(self, rows: pl.DataFrame) -> None:
        rows = rows.select(self.layout.schema.names()).cast(self.layout.schema)
        for chunk in rows.iter_slices(self.layout.shard_rows):
            with partial_path(self.folder) as partial:
                with h5py.File(partial, "w") as file:
                    for column in chunk.rechunk():
                        _write_column(file, column.name, column.to_arrow(compat_level=pl.CompatLevel.oldest()))
                number = int(self.shards[-1].name.partition("-")[0]) + 1 if self.shards else 0
                shard = self.folder / f"{number:08d}-{sha256_of_file(partial)[:16]}.h5"
                publish(partial, shard)
            self.shards.append(shard)
            self.__dict__.pop("_locations", None)

    def read(self, columns: Sequence[str] | None = None, where: pl.Expr | None = None) -> pl.DataFrame:
        """The current rows, oldest first. `where` may test the key columns, and spares reading other rows."""
        schema = {name: self.layout.schema[name] for name in columns or self.layout.schema}
        locations = self._locations if where is None else self._locations.filter(where)
        parts = [pl.DataFrame(schema=schema)]
        for group in locations.partition_by("shard"):
            rows = group["row"].to_numpy()
            span = self._read_shard(self.shards[group["shard"][0]], list(schema), int(rows[0]), int(rows[-1]) + 1)
            parts.append(span if len(span) == len(rows) else span[rows - rows[0]])
        return pl.concat(parts)

    def __len__(self) -> int:
        return len(self._locations)

    @cached_property
    def _locations(self) -> pl.DataFrame:
        keys = list(self.layout.keys)
        parts = [pl.DataFrame(schema={key: self.layout.schema[key] for key in keys} | {"shard": int, "row": int})]
        for number, shard in enumerate(self.shards):
            part = self._read_shard(shard, keys, 0, None)
            parts.append(part.with_columns(shard=pl.lit(number, pl.Int64), row=np.arange(len(part))))
        return pl.concat(parts).unique(keys, keep="last", maintain_order=True)

    def _read_shard(self, shard: Path, columns: Sequence[str], start: int, stop: int | None) -> pl.DataFrame:
        try:
            # Shards never change, and HDF5's own locks fail on many network file systems.
            with h5py.File(shard, "r", locking=False) as file:
                arrays = {name: _read_column(file[name], self.layout.schema[name], start, stop) for name in columns}
        except (OSError, KeyError, pa.ArrowException) as error:
            raise LookonceError(
                f"{shard} cannot be read ({first_line(error)}). Restore it from a backup, "
                "or move it out of the store and rerun precompute to compute its rows again."
            ) from None
        return pl.DataFrame(arrays)
