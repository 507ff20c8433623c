"""Times the store at COCO's size, beside the layouts that people use now. It needs about 5 GB of disk.

    python benchmarks/store_speed.py FOLDER

The data is drawn by seed: 40 objects an image, with attributes, around one of 200 topics.
"""

import argparse
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import common
import h5py
import msgspec
import numpy as np
import polars as pl
from PIL import Image

from lookonce.store import Store, search
from lookonce.store.image_vectors import image_rows, image_vectors
from lookonce.store.searching import exactly

OBJECTS, CLASSES, ATTRIBUTES, TOPICS, LOADED = 40, 1600, 400, 200, 14_000
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="a new one")
parser.add_argument("--images", type=int, default=123_000)
options = parser.parse_args()
options.folder.mkdir(parents=True)
os.chdir(options.folder)
count, random = options.images, np.random.default_rng(0)


def draw_objects():
    topic = random.integers(TOPICS) * (CLASSES // TOPICS)
    classes = (topic + random.zipf(1.3, OBJECTS)) % CLASSES
    corners, attributes = (random.random((OBJECTS, 2)) * 300).round(2), random.zipf(1.3, (OBJECTS, 3)) % ATTRIBUTES
    rects, confs = np.hstack([corners, 2 * corners + 9]).round(2), -np.sort(-random.random(OBJECTS).round(4))
    return [
        {"class": f"thing{name}", "conf": conf, "rect": rect, "attributes": [f"look{each}" for each in looks]}
        | {"attr_scores": [0.8, 0.4, 0.1]}
        for name, conf, rect, looks in zip(
            *(part.tolist() for part in (classes, confs, rects, attributes)), strict=True
        )
    ]


def write_inputs(wanted):
    """The peers hold only the images that are loaded, which can only help them."""
    words = [f"thing{number}" for number in range(CLASSES)] + [f"look{number}" for number in range(ATTRIBUTES)]
    vectors = [f"{word} {' '.join(map(str, random.normal(size=300).round(4)))}\n" for word in words]
    Path("words.vec").write_text(f"{len(words)} 300\n{''.join(vectors)}")
    offsets = []
    with (
        Path("all.jsonl").open("wb") as whole,
        Path("tenth.jsonl").open("wb") as tenth,
        Path("labels.tsv").open("wb") as tsv,
        h5py.File("groups.h5", "w") as groups,
    ):
        for image_id in range(count):
            objects = draw_objects()
            for file in [whole, tenth][: 1 + (image_id < count // 10)]:
                file.write(msgspec.json.encode({"image_id": image_id, "objects": objects}) + b"\n")
            if image_id in wanted:
                offsets.append(tsv.tell())
                tsv.write(b"%d\t%s\n" % (image_id, msgspec.json.encode(objects)))
                for name in objects[0]:
                    values = np.array([each[name] for each in objects])
                    groups[f"{image_id}/{name}"] = values.astype("S") if values.dtype.kind == "U" else values
    return offsets


def run(*arguments):
    """Seconds and peak bytes. A fresh interpreter starts it, since a child's peak counts its parent's at the fork."""
    script = (
        "import resource as r, subprocess as s, sys, time; t = time.perf_counter()\n"
        "s.run(sys.argv[1:], check=True, capture_output=True)\n"
        "print(time.perf_counter() - t, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    )
    command = [sys.executable, "-c", script, sys.executable, *map(str, arguments)]
    return tuple(map(float, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()))


def lookonce(*arguments):
    return run("-m", "lookonce.cli", *arguments)


def time_import():
    (small, _), (large, peak) = (lookonce("import", name, "--objects", f"{name}.jsonl") for name in ("tenth", "all"))
    print(f"import: a tenth {small:.1f} s, all {large:.1f} s ({large / small:.1f}x), peak {peak / 1e9:.2f} GB")
    seconds, peak = lookonce("precompute", "all", "--vectors", "words.vec")
    print(f"word vectors and the search index: {seconds:.1f} s, peak {peak / 1e9:.2f} GB")


def time_show():
    ours = median(lookonce("show", "all", count // 2)[0] for _ in range(3))
    scan = (
        f"import json; next(row for line in open('all.jsonl') if (row := json.loads(line))['image_id'] == {count // 2})"
    )
    peer, _ = run("-c", scan)
    print(f"show: {ours:.2f} s; parsing JSON Lines as far as that image {peer:.1f} s ({peer / ours:.1f}x)")


def time_queries():
    store = Store.open("all")
    store.image(0)
    times = [common.seconds(lambda key=key: store.image(key)) for key in random.integers(count, size=2000).tolist()]
    print(f"lookup: median {1000 * median(times):.2f} ms, 99th percentile {1000 * np.percentile(times, 99):.2f} ms")

    words, ids = store.word_vectors(store.choose("vectors")), store.images.read(["image_id"])
    parts = [image_rows(store, store.view().sets, chunk["image_id"]) for chunk in ids.iter_slices(8192)]
    matrix = np.concatenate([image_vectors(rows, words) for rows in parts])
    texts = [f"thing{random.integers(CLASSES)} look{random.integers(20)}" for _ in range(50)]
    search(store, texts[0])
    for filters in [{}, {"attribute": "look1", "min_confidence": 0.9}, {"class_name": "thing9"}]:
        times = [common.seconds(lambda text=text, filters=filters: search(store, text, **filters)) for text in texts]
        print(f"search with {filters or 'no filter'}: median {1000 * median(times):.0f} ms")
    hits = 0
    for text, query in zip(texts, words.directions(pl.Series(texts)), strict=True):
        best = exactly(ids["image_id"].to_numpy(), matrix, query, 10, None)
        hits += len({row["image_id"] for row in search(store, text)} & {image_id for image_id, _ in best})
    print(f"recall@10: {hits / 10 / len(texts):.3f}")


def time_loading(wanted, offsets):
    def from_groups():
        with h5py.File("groups.h5") as groups:
            return [{name: column[()] for name, column in groups[str(key)].items()} for key in wanted]

    def from_tsv():
        with Path("labels.tsv").open() as tsv:
            return [json.loads(tsv.readline().partition("\t")[2]) for offset in offsets if tsv.seek(offset) >= 0]

    ours = median(common.seconds(lambda: Store.open("all").objects(wanted)) for _ in range(3))
    for name, peer in [("one HDF5 group per image", from_groups), ("TSV with its line index", from_tsv)]:
        seconds = common.seconds(peer)
        print(f"loading {len(wanted):,} images: {ours:.2f} s; {name} {seconds:.1f} s ({seconds / ours:.1f}x)")


def time_rerun():
    Image.new("RGB", (8, 8)).save(content := io.BytesIO(), "PNG")
    Path("photos").mkdir()
    for image_id in range(count):
        Path(f"photos/{image_id:012d}.png").write_bytes(content.getvalue())
    command = ["precompute", "all", "--images", "photos", "--captioner", "none", "--detector", "none"]
    lookonce(*command)
    seconds, peak = lookonce(*command)
    print(f"precompute over {count:,} unchanged files: {seconds:.1f} s, peak {peak / 1e9:.2f} GB")


loaded = sorted(random.choice(count, min(LOADED, count), replace=False).tolist())
line_index = write_inputs(set(loaded))
time_import()
time_show()
time_queries()
time_loading(loaded, line_index)
time_rerun()
