"""Reading a picture's file, and drawing boxes or weights."""

import colorsys
import io
import stat
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps, UnidentifiedImageError

from lookonce.store.errors import LookonceError, first_line

MOST_PIXELS = 250_000_000  # phones take 200 million
MOST_BYTES = 10**9
_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF"]
_LONGEST_DRAWN_SIDE = 1600
_TILE, _TILES_ACROSS, _GAP, _LINE = 320, 4, 12, 22
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


class BadImageError(LookonceError):
    """One image cannot be used. The job goes on without it."""


def read_bytes(path: Path) -> bytes:
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode) or found.st_size > MOST_BYTES:
            raise BadImageError(f"it is not an ordinary file of up to {MOST_BYTES / 1e9:.0f} GB. Replace it.")
        return path.read_bytes()
    except OSError as error:
        raise BadImageError(f"it cannot be read ({error.strerror}). Check the file.") from None


def decode(content: bytes) -> Image.Image:
    """The upright RGB picture, whatever the file's name says that it is."""
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # a plain conversion would clip it to white
            image = image.point(lambda level: level / 257)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except UnidentifiedImageError:
        raise BadImageError("it is not an image that Pillow reads. Save it as JPEG or PNG.") from None
    except Image.DecompressionBombError:
        raise BadImageError(f"it has over {MOST_PIXELS // 10**6} million pixels. Shrink it.") from None
    except Exception as error:  # a damaged file or EXIF block can raise nearly anything
        raise BadImageError(f"it cannot be decoded ({first_line(error)}). Replace the file.") from None


def draw_boxes(
    picture: Image.Image | None, size: tuple[float, float], objects: Sequence[dict[str, Any]]
) -> Image.Image:
    """Boxes are in the pixels of `size`. The first object's label is drawn last, so nothing hides it."""
    scale = min(_LONGEST_DRAWN_SIDE / max(size), 1)
    drawn_size = (max(round(size[0] * scale), 1), max(round(size[1] * scale), 1))
    canvas = picture.resize(drawn_size) if picture else Image.new("RGB", drawn_size, "white")
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(max(max(drawn_size) // 50, 10))
    boxed = []
    for found in reversed([found for found in objects if found["rect"]]):
        (x1, x2), (y1, y2) = (
            sorted(min(max(at * scale, 0), drawn_size[axis] - 1) for at in found["rect"][axis::2]) for axis in (0, 1)
        )
        hue = zlib.crc32(found["class"].encode()) / 2**32
        colour = tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.65, 1))
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=max(max(drawn_size) // 300, 1))
        boxed.append(((x1, y1), " ".join([*found["attributes"][:2], found["class"]]), colour))
    for corner, label, colour in boxed:
        pen.rectangle(pen.textbbox(corner, label, font), fill=colour)
        pen.text(corner, label, "black", font)
    return canvas


def draw_weights(pictures: Iterable[Image.Image | None], names: Sequence[str], weights: Sequence[float]) -> Image.Image:
    across, width, height = min(len(names), _TILES_ACROSS), _TILE + _GAP, _TILE + 2 * _LINE + _GAP
    canvas = Image.new("RGB", (across * width + _GAP, -(-len(names) // across) * height + _GAP), "white")
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(_LINE - 7)
    for place, (picture, name, weight) in enumerate(zip(pictures, names, weights, strict=True)):
        x, y = _GAP + place % across * width, _GAP + place // across * height
        canvas.paste(ImageOps.pad(picture or Image.new("RGB", (1, 1), "silver"), (_TILE, _TILE), color="white"), (x, y))
        colour = "seagreen" if weight == max(weights) else "gray"
        pen.rectangle((x, y + _TILE + 4, x + weight * _TILE, y + _TILE + _LINE - 4), colour)
        pen.text((x, y + _TILE + _LINE), f"{weight:.0%}  {' '.join(name.split())[-32:]}", "black", font)
    return canvas
