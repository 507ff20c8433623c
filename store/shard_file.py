"""One shard: an HDF5 file of plain, contiguous arrays. docs/store.md describes the layout."""

import io
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
import pyarrow as pa

from lookonce.store.errors import LookonceError, first_line

Node = Any  # an array, or a dictionary of nodes


def encode_shard(rows: pl.DataFrame) -> memoryview:
    """Built in memory, because HDF5 does not recover from a full disk."""
    content = io.BytesIO()
    with h5py.File(content, "w", alignment_threshold=1, alignment_interval=16) as file:
        for column in rows.rechunk():
            _write(file, column.name, column.to_arrow(compat_level=pl.CompatLevel.oldest()))
    return content.getbuffer()


def _write(parent: h5py.Group, name: str, column: pa.Array) -> None:
    if pa.types.is_struct(column.type):
        group = parent.create_group(name)
        for field, child in zip(column.type, column.flatten(), strict=True):
            _write(group, field.name, child)
    elif pa.types.is_large_list(column.type):
        group, offsets = parent.create_group(name), column.offsets.to_numpy()
        group["offsets"] = offsets - offsets[0]
        _write(group, "items", column.flatten())
    elif pa.types.is_large_string(column.type):
        group, encoded = parent.create_group(name), column.dictionary_encode()
        texts = [text.encode() for text in encoded.dictionary.to_pylist()]
        group["codes"] = encoded.indices.to_numpy()
        group["bounds"] = np.cumsum([0, *map(len, texts)])
        group["utf8"] = np.frombuffer(b"".join(texts), np.uint8)
    elif pa.types.is_fixed_size_list(column.type):
        parent[name] = column.flatten().to_numpy().reshape(len(column), column.type.list_size)
    else:
        parent[name] = column.to_numpy()


class Shard:
    """Its arrays, mapped into memory. They outlive the file's name and a fork, and no HDF5 handle stays open."""

    def __init__(self, path: Path, columns: list[str]) -> None:
        self.path = path
        with path.open("rb") as file, self.reporting_damage():
            self._content = content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with h5py.File(file, "r") as tree:
                self.columns = {name: _mapped(tree[name], content) for name in columns}

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, LookupError, ValueError, OverflowError, RuntimeError, TypeError, pa.ArrowException) as error:
            raise LookonceError(
                f"{self.path} is damaged ({first_line(error)}). Run 'lookonce verify --repair' on its store."
            ) from None

    def matrix(self, column: str, row: int) -> np.ndarray:
        """A copy. The pages that it came from are let go, or a pass over a large set would count them all as ours."""
        node = self.columns[column]
        found = np.array(node["items"][slice(*node["offsets"][row : row + 2])])
        self._content.madvise(mmap.MADV_DONTNEED)
        return found

    def read(self, rows: np.ndarray | None, schema: pl.Schema) -> pl.DataFrame:
        """These rows, or all. Nothing in the result refers to the file."""
        with self.reporting_damage():
            return pl.DataFrame({name: _gather(node, schema[name], rows) for name, node in self.columns.items()})


def _mapped(node: h5py.Group | h5py.Dataset, content: mmap.mmap) -> Node:
    if isinstance(node, h5py.Group):
        return {name: _mapped(child, content) for name, child in node.items()}
    if (offset := node.id.get_offset()) is None:  # it is empty
        return node[()]
    return np.frombuffer(content, node.dtype, node.size, offset).reshape(node.shape)


def distinct_texts(node: Node) -> pa.Array:
    """What a text column's codes stand for."""
    texts = pa.LargeStringArray.from_buffers(
        len(node["bounds"]) - 1, *map(pa.py_buffer, (node["bounds"], node["utf8"]))
    )
    texts.validate(full=True)
    return texts


def gathered_items(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For some rows of a list column: their own offsets, and the positions of their items."""
    starts, lengths = offsets[rows], offsets[rows + 1] - offsets[rows]
    gathered = np.concatenate([[0], lengths.cumsum()])
    return gathered, np.arange(gathered[-1]) + np.repeat(starts - gathered[:-1], lengths)


def _gather(node: Node, dtype: Any, rows: np.ndarray | None) -> pa.Array:
    if isinstance(dtype, pl.Struct):
        children = [_gather(node[field.name], field.dtype, rows) for field in dtype.fields]
        return pa.StructArray.from_arrays(children, [field.name for field in dtype.fields])
    if isinstance(dtype, pl.List):
        offsets, items = (node["offsets"].copy(), None) if rows is None else gathered_items(node["offsets"], rows)
        return pa.LargeListArray.from_arrays(_arrow(offsets), _gather(node["items"], dtype.inner, items))
    if dtype == pl.String:
        return distinct_texts(node).take(_arrow(node["codes"] if rows is None else node["codes"].take(rows)))
    values = node.copy() if rows is None else node.take(rows, axis=0)
    return pa.FixedSizeListArray.from_arrays(_arrow(values), values.shape[1]) if values.ndim == 2 else _arrow(values)


def _arrow(values: np.ndarray) -> pa.Array:
    """`pa.array` would first import pandas, which takes longer than a query."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(values.ravel())])


def list_column(rows: list[list[int]]) -> pl.Series:
    offsets, items = np.cumsum([0, *map(len, rows)]), np.fromiter(chain.from_iterable(rows), np.int32)
    return pl.Series(pa.LargeListArray.from_arrays(_arrow(offsets), _arrow(items)))


def python_values(node: Node, start: int, stop: int) -> list[Any]:
    """A run of rows, through numpy alone: polars' threads do not survive a fork."""
    if not isinstance(node, dict):
        return node[start:stop].tolist()
    if "codes" in node:
        codes, utf8 = node["codes"][start:stop], node["utf8"].data
        spans = zip(node["bounds"][codes].tolist(), node["bounds"][codes + 1].tolist(), strict=True)
        return [str(utf8[first:last], "utf-8") for first, last in spans]
    if "items" in node:
        offsets = node["offsets"][start : stop + 1].tolist()
        items = python_values(node["items"], offsets[0], offsets[-1])
        return [items[first - offsets[0] : last - offsets[0]] for first, last in pairwise(offsets)]
    fields = [python_values(child, start, stop) for child in node.values()]
    return [dict(zip(node, row, strict=True)) for row in zip(*fields, strict=True)]
