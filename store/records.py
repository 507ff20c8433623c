"""The columns of every table. Shards hold no nulls: an unknown number is NaN, 0 or -1, as noted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

NO_DIGEST = 0  # an imported row was not computed from bytes that we saw
NO_IMAGE = -1
SHARD_ROWS = 8192

OBJECT = pl.Struct(
    {
        "class": pl.String,
        "conf": pl.Float64,  # NaN if the source gives none
        "rect": pl.Array(pl.Float64, 4),  # x1, y1, x2, y2 in pixels; NaN for a tag without a box
        "attributes": pl.List(pl.String),  # most confident first
        "attr_scores": pl.List(pl.Float64),
    }
)


@dataclass(frozen=True)
class Layout:
    schema: pl.Schema
    keys: tuple[str, ...]
    shard_rows: int = SHARD_ROWS


IMAGES = Layout(
    pl.Schema(
        {
            "image_id": pl.Int64,
            "name": pl.String,
            "width": pl.Int32,  # 0 if unknown
            "height": pl.Int32,
            "digest": pl.UInt64,
            "path": pl.String,  # with the size and time, it spares a rerun from reading the file
            "bytes": pl.Int64,
            "mtime_ns": pl.Int64,
        }
    ),
    ("image_id",),
)
# Datasets reuse each other's question ids (OK-VQA and VQA v2 do), so the image is part of the key.
QUESTIONS = Layout(
    pl.Schema({"question_id": pl.String, "image_id": pl.Int64, "question": pl.String}), ("question_id", "image_id")
)
IMAGE_CAPTIONS = Layout(pl.Schema({"image_id": pl.Int64, "digest": pl.UInt64, "caption": pl.String}), ("image_id",))
QUESTION_CAPTIONS = Layout(
    pl.Schema({"question_id": pl.String, "image_id": pl.Int64, "caption": pl.String}), ("question_id", "image_id")
)
# The question's text and the image's digest tell whether a computed caption still holds.
COMPUTED_QUESTION_CAPTIONS = Layout(
    pl.Schema(
        {
            "question_id": pl.String,
            "image_id": pl.Int64,
            "question": pl.String,
            "digest": pl.UInt64,
            "caption": pl.String,
        }
    ),
    ("question_id", "image_id"),
)
OBJECTS = Layout(pl.Schema({"image_id": pl.Int64(), "digest": pl.UInt64(), "objects": pl.List(OBJECT)}), ("image_id",))


def vectors_layout(dimensions: int) -> Layout:
    """A word that the model does not know has a row of zeros, so that it is not looked up again."""
    return Layout(pl.Schema({"word": pl.String(), "vector": pl.Array(pl.Float32, dimensions)}), ("word",))


def sentences_layout(dimensions: int) -> Layout:
    return Layout(pl.Schema({"text": pl.String(), "vector": pl.Array(pl.Float16, dimensions)}), ("text",))


def arrays_layout(kind: str, dimensions: int) -> Layout:
    """A row of numbers for each of an image's `regions`, or for each cell of its `grids`."""
    rows = pl.List(pl.Array(pl.Float16 if kind == "grids" else pl.Float32, dimensions))
    columns: dict[str, Any] = {"image_id": pl.Int64, "digest": pl.UInt64, kind: rows}
    return Layout(pl.Schema(columns), ("image_id",), shard_rows=256)  # about 100 MB


def without_nan(objects: pl.Expr) -> pl.Expr:
    """An object with null for what is unknown: JSON has no NaN."""
    rect, scores = objects.struct.field("rect"), objects.struct.field("attr_scores")
    return objects.struct.with_fields(
        pl.field("conf").fill_nan(None),
        pl.when(rect.arr.first().is_not_nan()).then(rect.arr.to_list()).alias("rect"),
        pl.when(scores.list.sum().is_not_nan()).then(scores).alias("attr_scores"),
    )


def flatten_objects(per_image: pl.DataFrame) -> pl.DataFrame:
    """One row per object, in stored order."""
    return per_image.explode("objects", empty_as_null=False).unnest("objects")


def objects_column(per_image: list[list[dict[str, Any]]]) -> pl.Series:
    """Arrow converts nested Python values many times faster than polars does."""
    arrow_type = pl.Series(dtype=pl.List(OBJECT)).to_arrow(compat_level=pl.CompatLevel.oldest()).type
    return pl.Series("objects", pa.array(per_image, arrow_type))


def regions_column(per_image: Sequence[np.ndarray], name: str = "regions") -> pl.Series:
    stacked = np.concatenate(per_image)
    rows = pa.FixedSizeListArray.from_arrays(stacked.ravel(), stacked.shape[1])
    return pl.Series(name, pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, per_image)]), rows))


def region_arrays(column: pl.Series) -> list[np.ndarray]:
    """Each image's regions, as [boxes, numbers]."""
    return np.split(column.explode(empty_as_null=False).to_numpy(), column.list.len().cum_sum().to_numpy())[:-1]
