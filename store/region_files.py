"""Published region features: the released features.tsv, OSCAR's feature.tsv, and the detector's predictions.tsv."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from lookonce.store.errors import LookonceError
from lookonce.store.object_files import Pixels
from lookonce.store.question_files import Id, id_text
from lookonce.store.region_features import with_geometry
from lookonce.store.text_files import Record, read_records

_EXPECTED = "region features: num_boxes and base64 features, or objects that each have a rect and a feature"


class _Packed(msgspec.Struct):
    num_boxes: Annotated[int, msgspec.Meta(ge=0)] | None
    features: bytes | None
    image_id: Id | None = None
    name: str | None = None


class _Box(msgspec.Struct):
    rect: tuple[float, float, float, float]
    feature: bytes


class _Detected(msgspec.Struct):
    objects: list[_Box]
    image_w: Pixels = 0
    image_h: Pixels = 0


@dataclass(frozen=True)
class ImageRegions:
    where: str
    key: str
    regions: np.ndarray  # with no boxes, it has no width either
    name: str | None = None


def read_regions(path: Path, size_of: Callable[[str], tuple[int, int]]) -> Iterator[ImageRegions]:
    """One line at a time. `size_of` gives a known image's size, or zeros."""
    for record in read_records(path):
        value = record.value
        if isinstance(value, tuple):
            value = dict(zip(("num_boxes", "features"), value, strict=False))
        if record.key is not None and not (isinstance(value, dict) and "features" in value):
            detected = Record(record.where, {"objects": value} if isinstance(value, list) else value)
            yield ImageRegions(record.where, record.key, _with_geometry(detected, size_of(record.key)))
            continue
        row = Record(record.where, value).parse(_Packed, _EXPECTED)
        if record.key is None and row.image_id is None:
            raise LookonceError(f"{record.where} has no image_id. Add the id of the image that the regions are in.")
        if row.features is not None:
            regions = _matrix(record, row.features, row.num_boxes or 0)
            yield ImageRegions(record.where, record.key or id_text(row.image_id), regions, row.name)


def _matrix(record: Record, content: bytes, boxes: int) -> np.ndarray:
    width = len(content) // (4 * boxes) if boxes else 0
    if len(content) != 4 * boxes * width or (boxes and not width):
        raise LookonceError(
            f"{record.where}: {len(content):,} bytes are not {boxes} rows of float32. Fetch the file again."
        )
    matrix = np.frombuffer(content, "<f4").reshape(boxes, width)
    if not np.isfinite(matrix).all():
        raise LookonceError(f"{record.where}: some features are not finite numbers. Fetch the file again.")
    return matrix


def _with_geometry(record: Record, known_size: tuple[int, int]) -> np.ndarray:
    row = record.parse(_Detected, _EXPECTED)
    features = _matrix(record, b"".join(box.feature for box in row.objects), len(row.objects))
    if not row.objects:
        return features
    size = (row.image_w or known_size[0], row.image_h or known_size[1])
    if not all(size):
        raise LookonceError(
            f"{record.where}: regions need the image's size, and neither the row nor the store has it. "
            "Give the dataset's hw.tsv too, with --objects."
        )
    return with_geometry(features, np.array([box.rect for box in row.objects]), size)
