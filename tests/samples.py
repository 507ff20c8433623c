"""Small input files."""

import json
import random

import numpy as np
from PIL import Image

COLOURS = ["red", "green", "blue", "white"]
THINGS = ["cup", "dog", "car", "hat", "sun"]


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def write_questions(path, rows):
    keys = ("question_id", "image_id", "question")
    return write_json(path, {"questions": [dict(zip(keys, row, strict=True)) for row in rows]})


def write_photo(path, seed=0, size=(64, 48)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(path)
    return path


def box(name, conf=0.5, side=10, attributes=()):
    scores = [0.9 - 0.1 * place for place in range(len(attributes))]
    return {"class": name, "conf": conf, "rect": [0, 0, side, side], "attributes": attributes, "attr_scores": scores}


def write_colour_dataset(folder, count=60):
    draw = random.Random(0)
    scenes = [(number, draw.choice(COLOURS), draw.sample(THINGS, draw.randint(1, 4))) for number in range(1, count + 1)]
    objects = [
        {"image_id": number, "objects": [box(things[0], 0.9, 50, [colour]), *map(box, things[1:])]}
        for number, colour, things in scenes
    ]
    captions = [{"image_id": number, "caption": f"a {things[0]}"} for number, _, things in scenes]
    questions = [(10 * number, number, f"what colour is the {things[0]}") for number, _, things in scenes]
    annotations = [
        {"question_id": 10 * number, "image_id": number, "answers": [colour] * 8 + [f"{colour} {things[0]}"] * 2}
        for number, colour, things in scenes
    ]
    return {
        "objects": write_lines(folder / "boxes.jsonl", objects),
        "captions": write_json(folder / "captions.json", captions),
        "questions": write_questions(folder / "questions.json", questions),
        "annotations": write_json(folder / "annotations.json", {"annotations": annotations}),
    }
