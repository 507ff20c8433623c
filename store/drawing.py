"""A stored image's boxes, as a picture file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
from PIL import Image

from lookonce.store.disk import atomically
from lookonce.store.errors import LookonceError
from lookonce.store.image_ids import digest_of
from lookonce.store.messages import say
from lookonce.store.pictures import BadImageError, decode, draw_boxes, read_bytes
from lookonce.store.reading import Store

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def save_drawing(store: Store, image_id: int, objects: Sequence[dict[str, Any]], out: Path) -> None:
    if out.suffix.lower() not in _FORMATS:
        raise LookonceError(f"--draw {out} must end in {', '.join(_FORMATS)}.")
    row = store.images.read(where=pl.col("image_id") == image_id).row(0, named=True)
    picture = _picture(store, row) if row["path"] else None
    if picture is None:
        say("The store has no file for this image, so the boxes are drawn on white. Add it with precompute --images.")
    corners = [found["rect"] for found in objects if found["rect"]]
    size = (
        row["width"] or max([1, *(rect[2] for rect in corners)]),
        row["height"] or max([1, *(rect[3] for rect in corners)]),
    )
    with atomically(out) as partial:
        draw_boxes(picture, size, objects).save(partial, _FORMATS[out.suffix.lower()])


def _picture(store: Store, row: dict[str, Any]) -> Image.Image:
    try:
        content = read_bytes(Path(row["path"]))
    except BadImageError:
        content = b""
    if digest_of(content) != row["digest"]:
        raise LookonceError(
            f"{row['path']} has moved or changed since it was looked at. "
            f"Run: lookonce precompute {store.path} --images DIR"
        )
    return decode(content)
