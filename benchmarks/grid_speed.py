"""Times an epoch of the attention model from cached grids, beside one that runs the image encoder at each step.

python benchmarks/grid_speed.py STORE SET

It also gives the memory in use as ever more of the store's grids have been read.
"""

import argparse
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path

import common
import psutil
import torch

from lookonce.precompute.recipes import Recipe
from lookonce.precompute.stages import load_stage
from lookonce.store import Store
from lookonce.store.hardware import choose_hardware
from lookonce.store.pictures import decode
from lookonce.store.set_files import read_set
from lookonce.train import multi_train
from lookonce.train.examples import batches, total_steps
from lookonce.train.multi.attention import AttentionModel
from lookonce.train.runs import Run
from lookonce.train.stepping import make_optimizer, take_step

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store", type=Store.open)
parser.add_argument("set")
options = parser.parse_args()
store, hardware = options.store, choose_hardware(torch, None, None)
view, paths = store.view(grids=True), dict(store.images.read(["image_id", "path"]).rows())
encoder = load_stage(Recipe.of(store.choose("grids")), None).model

with tempfile.TemporaryDirectory() as folder:
    multi_train(store.path, options.set, folder, method="attention", question_encoder="lstm", steps=1, holdout=0)
    model = AttentionModel.open(run := Run.open(folder), hardware, view.image)
optimizer = make_optimizer(model)


def step(batch, cached):
    model.sight = view.image
    if not cached:
        ids, seen = [image for each in batch for image in each.images], {}
        for chunk in (ids[start : start + 8] for start in range(0, len(ids), 8)):
            grids = encoder.run(encoder.prepare([decode(Path(paths[image]).read_bytes()) for image in chunk]))["grids"]
            seen |= {image: {"grids": cells} for image, cells in zip(chunk, grids, strict=True)}
        model.sight = seen.get
    take_step(model, optimizer, batch, (0, 0))


groups, settings = model.groups(read_set(options.set)), replace(run.settings, steps=None, epochs=1)
turns = [
    [
        common.seconds(lambda batch=batch, cached=cached: step(batch, cached), hardware.device)
        for cached in (True, False)
    ]
    for batch in islice(batches(groups, settings), total_steps(len(groups), settings))
]
ours, theirs = map(sum, zip(*turns, strict=True))
print(f"{hardware}: an epoch of {len(groups):,} questions takes {ours:.1f} s from the cache")
print(f"and {theirs:.1f} s with the encoder ({theirs / ours:.1f}x)")
for count in (len(view) // 10, len(view)):
    size = sum(view[place]["grids"].nbytes for place in range(count))
    print(f"after reading {size / 1e9:.2f} GB of grids: {psutil.Process().memory_info().rss / 1e9:.2f} GB in use")
