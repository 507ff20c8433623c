"""A stored image's boxes, or several images' weights, as a picture file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
from PIL import Image

from lookonce.store.disk import atomically, require_free
from lookonce.store.errors import LookonceError
from lookonce.store.image_ids import digest_of
from lookonce.store.messages import say
from lookonce.store.pictures import BadImageError, decode, draw_boxes, draw_weights, read_bytes
from lookonce.store.reading import Store

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def save_drawing(store: Store, image_id: int, objects: Sequence[dict[str, Any]], out: Path) -> None:
    row = _row(store, image_id)
    picture = _picture(store, row) if row["path"] else None
    if picture is None:
        say("The store has no file for this image, so the boxes are drawn on white. Add it with precompute --images.")
    corners = [found["rect"] for found in objects if found["rect"]]
    size = (
        row["width"] or max([1, *(rect[2] for rect in corners)]),
        row["height"] or max([1, *(rect[3] for rect in corners)]),
    )
    _save(draw_boxes(picture, size, objects), out)


def save_weights(store: Store, images: Sequence[Path | int], weights: Sequence[float], out: Path) -> None:
    """Files or stored images side by side, each over a bar of its weight."""

    def picture(image: Path | int) -> Image.Image | None:
        if isinstance(image, Path):
            return decode(read_bytes(image))
        return _picture(store, row) if (row := _row(store, image))["path"] else None

    names = [image.name if isinstance(image, Path) else _row(store, image)["name"] or str(image) for image in images]
    _save(draw_weights(map(picture, images), names, weights), out)


def require_drawable(out: Path, overwrite: bool) -> None:
    if out.suffix.lower() not in _FORMATS:
        raise LookonceError(f"--draw {out} must end in {', '.join(_FORMATS)}.")
    require_free("--draw", out, overwrite)


def _save(drawn: Image.Image, out: Path) -> None:
    with atomically(out) as partial:
        drawn.save(partial, _FORMATS[out.suffix.lower()])


def _row(store: Store, image_id: int) -> dict[str, Any]:
    return store.images.read(where=pl.col("image_id") == image_id).row(0, named=True)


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
