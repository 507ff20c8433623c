"""Published object files: JSON Lines, VinVL's TSVs, and one JSON file per image."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from lookonce.store.errors import LookonceError
from lookonce.store.question_files import Id, id_text
from lookonce.store.text_files import Record, read_records

Pixels = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
SizeByImage = dict[str, tuple[int, int]]
_EXPECTED = "objects: for each image, a list of records with class and, where known, conf, rect and attributes"
_NO_BOX = (math.nan,) * 4


class _Object(msgspec.Struct):
    name: str = msgspec.field(name="class")
    conf: float | None = None
    rect: tuple[float, float, float, float] | None = None
    attributes: list[str] | None = None
    attr_scores: list[float] | None = None
    attr: list[str] | None = None  # the spelling of VinVL's demo code, least confident first
    attr_conf: list[float] | None = None


class _Image(msgspec.Struct):
    objects: Annotated[list[_Object], msgspec.Meta(max_length=10_000)] | None
    image_id: Id | None = None
    name: str | None = None
    width: Pixels | None = None
    height: Pixels | None = None
    image_w: Pixels | None = None
    image_h: Pixels | None = None


class _Size(msgspec.Struct):
    width: Pixels
    height: Pixels


@dataclass(frozen=True)
class ImageObjects:
    where: str
    key: str
    size: tuple[int, int]  # zeros if unknown
    objects: list[dict[str, Any]] | None  # None for a row of hw.tsv, which gives only the size
    name: str | None = None


def read_objects(path: Path) -> Iterator[ImageObjects]:
    for record in read_records(path):
        if record.key is not None:
            yield _image(record, record.key)
        elif _is_one_images_list(record.value):
            yield _image(record, _key_in_file_name(path))
        elif isinstance(record.value, dict) and all(key.strip().isdigit() for key in record.value):
            yield from (_image(entry, entry.key) for entry in record.entries())
        else:
            yield from (_image(item, None) for item in record.items())


def _is_one_images_list(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, list) or (isinstance(first, dict) and "class" in first and "image_id" not in first)


def _key_in_file_name(path: Path) -> str:
    if match := re.search(r"(?<![0-9])[0-9]{12}(?![0-9])", path.name):
        return match[0]
    raise LookonceError(f"{path} does not say which image it is about. Put the image's 12-digit id in its name.")


def _image(record: Record, key: str | None) -> ImageObjects:
    value = record.value
    if isinstance(value, list) and len(value) == 1:
        if isinstance(value[0], list):
            value = value[0]
        elif key is not None and isinstance(value[0], dict) and value[0].keys() == {"width", "height"}:
            size = Record(record.where, value[0]).parse(_Size, "a width and a height in pixels")
            return ImageObjects(record.where, key, (size.width, size.height), None)
    image = Record(record.where, {"objects": value} if isinstance(value, list) else value).parse(_Image, _EXPECTED)
    if key is None and image.image_id is None:
        raise LookonceError(f"{record.where} has no image_id. Add the id of the image that the objects are in.")
    return ImageObjects(
        record.where,
        key or id_text(image.image_id),
        (image.width or image.image_w or 0, image.height or image.image_h or 0),
        None if image.objects is None else [_object(found, record.where) for found in image.objects],
        image.name,
    )


def _object(found: _Object, where: str) -> dict[str, Any]:
    names = found.attributes or (found.attr or [])[::-1]
    scores = found.attr_scores or found.attr_conf
    if scores and not found.attributes:
        scores = scores[::-1]
    if scores and len(scores) != len(names):
        raise LookonceError(
            f"{where}: '{found.name}' has {len(names)} attributes and {len(scores)} scores. Give one score for each."
        )
    if scores:
        # VinVL fills its unused slots with score 0 and an arbitrary name.
        used = sorted(
            ((score, name) for score, name in zip(scores, names, strict=True) if score > 0), key=lambda pair: -pair[0]
        )
        scores, names = [score for score, _ in used], [name for _, name in used]
    return {
        "class": found.name.strip(),
        "conf": math.nan if found.conf is None else found.conf,
        "rect": found.rect or _NO_BOX,
        "attributes": names,
        "attr_scores": scores or [math.nan] * len(names),
    }
