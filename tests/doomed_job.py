"""A job that touches every way of writing to a store, with a stand-in detector, and ways to make it fail."""

import errno
import itertools
import os
import random
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from unittest.mock import patch

import lancedb
from samples import box, write_json, write_photo, write_questions

from lookonce.precompute import precompute, running
from lookonce.precompute.stages import Stage
from lookonce.store import LookonceError, Store, import_features, shards, verify
from lookonce.store.hardware import Hardware

PHOTOS = 3


class ReadsOnePixel:
    def prepare(self, images):
        return [image.getpixel((0, 0)) for image in images]

    def run(self, pixels):
        return {"objects": [[box("cup", red / 255, green + 1)] for red, green, _ in pixels]}


def write_inputs(folder):
    for number in range(PHOTOS):
        write_photo(folder / "photos" / f"{number:012d}.png", number, (8, 8))
    (folder / "detector").mkdir()
    write_json(folder / "detector" / "config.json", {})
    write_json(folder / "captions.json", [{"image_id": number, "caption": "a cup"} for number in (0, 9)])
    write_questions(folder / "questions.json", [(1, 0, "a cup")])
    (folder / "words.vec").write_text("a 1 0\ncup 0 1\n")
    return folder


def job(inputs, store, vectors=None):
    """It saves after every image, and has enough shards to compact."""
    with (
        patch.object(running, "load_stage", lambda recipe, _: Stage(recipe, ReadsOnePixel(), Hardware("cpu", "fp32"))),
        patch.object(running, "SAVE_EVERY_SECONDS", 0),
        patch.object(shards, "_MOST_SMALL_SHARDS", PHOTOS - 1),
    ):
        models = {"detector": inputs / "detector", "captioner": "none", "vectors": vectors or inputs / "words.vec"}
        result = precompute(store, inputs / "photos", inputs / "questions.json", **models)
        import_features(store, inputs / "captions.json")
    return result


def contents(path):
    store = Store.open(path)
    tables = {table.folder.name: table.read().sort(table.layout.keys).rows() for table in store.tables}
    if any(found.provenance.get("model") == "train" for found in store.sets):  # fastText's threads make it vary
        tables["trained-vectors"] = [word for word, _ in tables["trained-vectors"]]
    index = lancedb.connect(path / "index").open_table("images").to_arrow().drop_columns("vector").sort_by("image_id")
    return tables, index.to_pylist(), sorted(path.glob(".partial*")) + sorted(path.glob("*/**/.partial*"))


def resume_and_compare(inputs, store, expected, vectors=None):
    """Whatever was there opens, is kept, and is not computed again."""
    saved = 0
    if (store / "store.json").exists():
        opened = Store.open(store)
        saved = sum(image["objects"] is not None for image in opened.view())
    assert job(inputs, store, vectors)["computed"] == PHOTOS - saved
    assert contents(store) == expected and verify(store)["ok"]


def fail_at_step(inputs, store, step, how):
    """Just before the `step`th change that Python makes on disk. It exits with 0 if the job has fewer."""
    steps, struck = itertools.count(), []

    def watch(event, arguments):
        writes = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(arguments[0]).startswith(str(store)) and next(steps) == step:
            struck.append(event)
            if how == "full disk":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            signal.raise_signal(signal.SIGKILL if how == "kill" else signal.SIGINT)

    sys.addaudithook(watch)
    try:
        job(inputs, store)
    except (OSError, LookonceError, KeyboardInterrupt):
        os._exit(1)
    os._exit(len(struck))


def kill_at_random(inputs, store, seed):
    """It times a whole job first, so that the kill can land anywhere in one, LanceDB's own writes included."""
    started = time.perf_counter()
    job(inputs, store.with_name(f"{store.name}-timed"))
    delay = random.Random(seed).uniform(0, 0.8 * (time.perf_counter() - started))
    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
    job(inputs, store)
    time.sleep(60)


def fill_a_real_disk(inputs, disk):
    """`disk` is a small file system of its own. A ballast file leaves the job more room each time."""
    failures = 0
    for vectors, rooms in [(None, range(0, 400_000, 16_384)), ("train", [6_000_000, 12_900_000])]:
        job(inputs, disk / "clean", vectors)
        expected = contents(disk / "clean")
        shutil.rmtree(disk / "clean")
        for room in rooms:
            (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - room))
            try:
                job(inputs, disk / "store", vectors)
            except (OSError, LookonceError):
                failures += 1
            (disk / "ballast").unlink()
            resume_and_compare(inputs, disk / "store", expected, vectors)
            shutil.rmtree(disk / "store")
    print(failures)


if __name__ == "__main__":
    fill_a_real_disk(*map(Path, sys.argv[1:]))
