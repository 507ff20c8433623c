"""Draws the README's picture from what `lookonce demo` leaves.

python docs/draw_picture.py lookonce-demo docs/picture.jpg
"""

import sys
import tempfile
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from lookonce.train import ask, show

PHOTO, QUESTION = "coffee.png", "What drink is in the cup?"
demo, out = map(Path, sys.argv[1:])
answered = ask(demo / "run", PHOTO, QUESTION)
with tempfile.TemporaryDirectory() as folder:
    show(demo / "store", PHOTO, rank="area", draw=Path(folder, "boxes.png"))
    boxes = Image.open(Path(folder, "boxes.png")).convert("RGB")

canvas = Image.new("RGB", (boxes.width + 520, boxes.height), "white")
canvas.paste(boxes)
pen, left, top = ImageDraw.Draw(canvas), boxes.width + 30, 30
parts = answered["prompt"]
for heading in ("hints:", "caption:", "objects:"):
    parts = parts.replace(f" {heading}", f"\n{heading}")
prompt = "\n".join(textwrap.fill(part, 44, subsequent_indent="    ") for part in parts.splitlines())
for text, size, colour in [
    ("The prompt, with objects ranked by area", 17, "gray"),
    (prompt + "\n", 21, "black"),
    ("The answer", 17, "gray"),
    (answered["answer"], 34, "seagreen"),
]:
    font = ImageFont.load_default(size)
    pen.multiline_text((left, top), text, colour, font, spacing=10)
    top = pen.multiline_textbbox((left, top), text, font, spacing=10)[3] + 14
canvas.save(out, quality=85)
