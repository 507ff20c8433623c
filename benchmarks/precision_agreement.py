"""How far bf16 agrees with fp32: confident boxes that match in class and overlap, and captions that are the same.

python benchmarks/precision_agreement.py PHOTOS --detector facebook/detr-resnet-50
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import torch
from torchvision.ops import box_iou

from lookonce.precompute import precompute
from lookonce.precompute.image_files import list_images
from lookonce.store import Store

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path)
parser.add_argument("--images", type=int, default=120)
parser.add_argument("--detector", default="none")
parser.add_argument("--captioner", default="none")
parser.add_argument("--confident", type=float, default=0.7)
parser.add_argument("--overlap", type=float, default=0.7, help="the least intersection over union of a match")
options = parser.parse_args()


def features(folder, precision):
    models = {"detector": options.detector, "captioner": options.captioner, "vectors": "none"}
    precompute(folder / precision, folder / "photos", **models, precision=precision)
    store = Store.open(folder / precision)
    return {found.kind: store.per_image(found).sort("image_id").to_series(1) for found in store.sets}


def has_match(wanted, found):
    rects = [each["rect"] for each in found if each["class"] == wanted["class"]]
    return bool(rects) and box_iou(torch.tensor([wanted["rect"]]), torch.tensor(rects)).max().item() >= options.overlap


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "photos").mkdir()
    for path in list(list_images(options.photos).values())[: options.images]:
        shutil.copy(path, Path(folder, "photos"))
    exact, quick = (features(Path(folder), precision) for precision in ("fp32", "bf16"))

if "objects" in exact:
    pairs = zip(exact["objects"].to_list(), quick["objects"].to_list(), strict=True)
    matches = [has_match(each, found) for boxes, found in pairs for each in boxes if each["conf"] >= options.confident]
    print(f"{sum(matches)} of {len(matches)} confident boxes match")
if "captions" in exact:
    print(f"{(exact['captions'] == quick['captions']).sum()} of {len(exact['captions'])} captions are the same")
