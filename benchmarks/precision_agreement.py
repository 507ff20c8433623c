"""How far bf16 agrees with fp32: confident boxes that match in class and overlap, and captions that are the same.

python benchmarks/precision_agreement.py PHOTOS --detector facebook/detr-resnet-50

As a control, it also runs fp32 on the photos with noise too faint to see. What that changes was a near tie.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import plain_vinvl
import torch
from PIL import Image
from torchvision.ops import box_iou

from lookonce.precompute import precompute
from lookonce.precompute.image_files import list_images
from lookonce.store import Store
from lookonce.store.pictures import decode

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path)
parser.add_argument("--images", type=int, default=120)
parser.add_argument("--detector", default="none", help="seeded: the full-size VinVL, with seeded weights")
parser.add_argument("--captioner", default="none")
parser.add_argument("--confident", type=float, default=0.7)
parser.add_argument("--overlap", type=float, default=0.7, help="the least intersection over union of a match")
parser.add_argument("--control-only", action="store_true", help="for a processor without bf16")
options = parser.parse_args()


def features(folder, photos, precision):
    seeded = options.detector == "seeded" and plain_vinvl.save_seeded(folder / "weights")
    models = {"detector": seeded or options.detector, "captioner": options.captioner, "vectors": "none"}
    precompute(path := folder / f"{photos}-{precision}", folder / photos, **models, precision=precision)
    store = Store.open(path)
    return {found.kind: store.per_image(found).sort("image_id").to_series(1) for found in store.sets}


def has_match(wanted, found):
    rects = [each["rect"] for each in found if each["class"] == wanted["class"]]
    return bool(rects) and box_iou(torch.tensor([wanted["rect"]]), torch.tensor(rects)).max().item() >= options.overlap


def compare(way, exact, other):
    if "objects" in exact:
        pairs = zip(exact["objects"].to_list(), other["objects"].to_list(), strict=True)
        matches = [
            has_match(each, found) for boxes, found in pairs for each in boxes if each["conf"] >= options.confident
        ]
        print(f"{way}: {sum(matches)} of {len(matches)} confident boxes match")
    if "captions" in exact:
        print(
            f"{way}: {(exact['captions'] == other['captions']).sum()} of {len(exact['captions'])} captions are the same"
        )


with tempfile.TemporaryDirectory() as temporary:
    folder, random = Path(temporary), np.random.default_rng(0)
    for number, path in enumerate(list(list_images(options.photos).values())[: options.images]):
        pixels = np.asarray(decode(path.read_bytes()))
        for name, levels in [("photos", pixels), ("noisy", pixels + random.integers(-1, 2, pixels.shape))]:
            (folder / name).mkdir(exist_ok=True)
            Image.fromarray(levels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.png")
    exact = features(folder, "photos", "fp32")
    if not options.control_only:
        compare("bf16", exact, features(folder, "photos", "bf16"))
    compare("fp32, with noise of one level in 255", exact, features(folder, "noisy", "fp32"))
