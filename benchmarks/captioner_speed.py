"""Times SmolVLM's stage beside transformers' own call on batches of 8 unsplit images, with the same prompt.

python benchmarks/captioner_speed.py PHOTOS
"""

import argparse
from pathlib import Path

import common
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from lookonce.precompute.captioners import first_sentence
from lookonce.precompute.image_files import list_images
from lookonce.precompute.recipes import DEFAULT_MODELS, Recipe
from lookonce.precompute.stages import load_stage
from lookonce.store.pictures import decode

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path)
parser.add_argument("--images", type=int, default=16)
parser.add_argument("--device")
parser.add_argument("--precision", choices=["fp32", "bf16"])
options = parser.parse_args()

name = DEFAULT_MODELS["captions"].name
stage = load_stage(Recipe("captions", name, {}, options.precision), options.device)
device, dtype = stage.hardware.device, stage.model.model.dtype
model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).to(device)
processor = AutoProcessor.from_pretrained(name, do_image_splitting=False)
pictures = [decode(path.read_bytes()) for path in list(list_images(options.photos).values())[: options.images]]
batches = [pictures[start : start + 8] for start in range(0, len(pictures), 8)]


@torch.inference_mode()
def plain(batch):
    inputs = processor(text=[stage.model.prompt()] * len(batch), images=[[each] for each in batch], return_tensors="pt")
    tokens = model.generate(**inputs.to(device, dtype), max_new_tokens=40, do_sample=False)
    texts = processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return [first_sentence("A" + text) for text in texts]


def ours(batch):
    return stage.model.run(stage.model.prepare(batch))["captions"]


def per_image(way):
    way(pictures[:1])
    return common.seconds(lambda: [way(batch) for batch in batches], device) / len(pictures)


slow, fast = per_image(plain), per_image(ours)
print(f"{stage.hardware}: transformers {slow:.2f} s an image, Lookonce {fast:.2f} s ({slow / fast:.2f}x)")


def per_image_with(questions):
    batch = pictures[:8]
    return common.seconds(lambda: asker.run(asker.prepare(batch, [questions] * len(batch))), device) / len(batch)


asker = load_stage(Recipe("captions", name, {"question_captions": True}, options.precision), options.device).model
one, two = (per_image_with(["Where could this be?", "What is it made of?"][:count]) for count in (1, 2))
print(f"Captions for questions: the first about an image {one:.2f} s, the second {two - one:.2f} s")
