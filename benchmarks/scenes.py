"""Draws scenes of coloured shapes, with questions that name what their scene holds, and a pool of foreign pictures.

python benchmarks/scenes.py FOLDER

Every question names two of its scene's objects, so that it fits few other scenes, and asks for something that it does
not say. The pool's pictures are smooth blobs at Tiny ImageNet's size.
"""

import argparse
import json
from itertools import permutations
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {
    "red": (220, 40, 40), "green": (40, 170, 60), "blue": (40, 70, 220), "yellow": (240, 220, 40),
    "purple": (150, 50, 190), "cyan": (50, 210, 220), "white": (250, 250, 250), "black": (15, 15, 15),
}  # fmt: skip
SHAPES = ["circle", "square", "triangle", "cross", "ring", "bar"]
SIDE, OBJECTS = 224, 3


def draw_shape(pen, shape, x, y, radius, colour):
    box, thin = (x - radius, y - radius, x + radius, y + radius), radius // 3
    if shape in ("circle", "ring"):
        pen.ellipse(box, colour if shape == "circle" else None, colour, thin)
    elif shape in ("square", "triangle"):
        pen.regular_polygon((x, y, radius * 1.2), 4 if shape == "square" else 3, fill=colour)
    else:
        pen.rectangle((x - radius, y - thin, x + radius, y + thin), colour)
        if shape == "cross":
            pen.rectangle((x - thin, y - radius, x + thin, y + radius), colour)


def draw_scene(random):
    """No two objects share a colour or a shape, so each question has one answer."""
    picture = Image.new("RGB", (SIDE, SIDE), (int(random.integers(110, 150)),) * 3)
    colours, shapes = (random.choice(list(names), OBJECTS, replace=False).tolist() for names in (COLOURS, SHAPES))
    for colour, shape, cell in zip(colours, shapes, random.choice(9, OBJECTS, replace=False), strict=True):
        x, y = (int(40 + 72 * place + random.integers(-6, 7)) for place in divmod(cell, 3))
        draw_shape(ImageDraw.Draw(picture), shape, x, y, int(random.integers(20, 27)), COLOURS[colour])
    return picture, list(zip(colours, shapes, strict=True))


def ask(objects, random, count):
    asked = []
    for (colour, shape), (other_colour, other_shape) in permutations(objects, 2):
        other = f"near the {other_colour} {other_shape}?"
        asked += [(f"What colour is the {shape} {other}", colour), (f"What shape is the {colour} thing {other}", shape)]
    return [asked[place] for place in random.choice(len(asked), count, replace=False)]


def write_scenes(folder, train=2000, test=400, pool=400):
    random = np.random.default_rng(0)
    for split, count, questions in [("train", train, 3), ("test", test, 2), ("pool", pool, 0)]:
        (folder / "images" / split).mkdir(parents=True)
        rows = []
        for name in (f"{split}/{number}.png" for number in range(count)):
            if questions:
                picture, objects = draw_scene(random)
                rows += [
                    {"image": name, "question": text, "answer": answer}
                    for text, answer in ask(objects, random, questions)
                ]
            else:
                blobs = random.integers(0, 256, (*random.integers(3, 12, 2), 3), np.uint8)
                picture = Image.fromarray(blobs).resize((64, 64), Image.Resampling.BICUBIC)
            picture.save(folder / "images" / name)
        if rows:
            (folder / f"{split}_questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one")
    write_scenes(parser.parse_args().folder)
