"""Times every command from the shell, and its function in a process that has imported the libraries, as a notebook has.

    python benchmarks/command_times.py FOLDER

The models are the tests' tiny ones, so that the times are Lookonce's own: the other benchmarks time the real models.
The data is drawn by seed, with 20 objects and three questions for each image. It reads peak memory from Linux's /proc.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from pathlib import Path
from threading import Thread

import common
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))

SIZES = {"small": 20, "large": 20_000}
WORDS, PHOTOS_PER_IMAGE, TESTED_PER_QUESTION = 5000, 0.05, 0.1
ANNOTATED = "--questions ../train.jsonl --annotations ../train.jsonl"
TINY = "--model ../../t5 --steps 5"
COMMANDS = {
    "download": "download okvqa data --split val --mirror {mirror}",
    "import": "import store --objects ../objects.jsonl --captions ../captions.json",
    "precompute, questions": "precompute store --questions ../train.jsonl --questions ../test.jsonl --vectors train",
    "precompute, photos": "precompute seen --images ../photos --detector ../../detr --captioner none --vectors none",
    "precompute, again": "precompute seen --images ../photos --captioner none --vectors none",
    "status": "status store",
    "show": "show store 7",
    "search": "search store 'w1 w2'",
    "verify": "verify store",
    "export": "export store --out all.parquet",
    "prompts": "prompts store --questions ../train.jsonl --model ../../t5",
    "train": f"train store {ANNOTATED} {TINY} --encoder ../../bert --holdout 0 --out run",
    "predict": "predict run --questions ../test.jsonl --out answers.json",
    "score": "score answers.json --annotations ../test.jsonl",
    "ask": "ask run 7 'w1 w2?'",
    "sweep": f"sweep store ../../grid.toml {ANNOTATED} --test-questions ../test.jsonl {TINY} --out sweep",
    "report": "report sweep --out report.html",
    "multi build": f"multi build store {ANNOTATED} --out train.jsonl",
    "multi build, hard": "multi build store --questions ../test.jsonl --out test.jsonl --distractors hard "
    "--encoder ../../bert",
    "multi train": f"multi train store --set train.jsonl {TINY} --encoder ../../bert --hints 0 --holdout 0 --out multi",
    "multi predict": "multi predict multi --set test.jsonl --out choices.json",
    "multi score": "multi score choices.json --set test.jsonl",
    "multi sweep": f"multi sweep store ../../multi.toml --set train.jsonl --test-set test.jsonl {TINY} --out several",
    "remove": "remove store captions",
}
MEASURE = """
import resource, subprocess as s, sys, time
start = time.perf_counter()
s.run(sys.argv[1:], stdout=s.DEVNULL, stderr=s.DEVNULL, check="--hlep" not in sys.argv)
print([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024])
"""


def write_inputs(count):
    import samples

    random, tested = np.random.default_rng(1), int(count * TESTED_PER_QUESTION) + 4

    def words(length):
        return " ".join(f"w{number}" for number in random.zipf(1.3, length) % WORDS)

    def question(image, number):
        row = {"question_id": 3 * image + number, "image_id": image, "question": f"{words(6)}?"}
        return row | {"answers": words(10).split()}

    images = range(count + tested)
    boxes = ([samples.box(words(1), 0.5, side, words(2).split()) for side in range(1, 21)] for _ in images)
    samples.write_lines(Path("objects.jsonl"), ({"image_id": key, "objects": row} for key, row in enumerate(boxes)))
    samples.write_json(Path("captions.json"), [{"image_id": key, "caption": words(8)} for key in images])
    for name, part in [("train", images[:count]), ("test", images[count:])]:
        samples.write_lines(Path(f"{name}.jsonl"), (question(image, number) for image in part for number in range(3)))
    for number in range(int(count * PHOTOS_PER_IMAGE)):
        samples.write_photo(Path("photos", f"{number}.jpg"), number, (160, 120))


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def serve_a_mirror():
    """Of OK-VQA's test split, with the photos as its images."""
    from lookonce.store.downloading import DATASETS

    def mirrored(address):
        (path := Path("mirror", address.removeprefix("https://"))).parent.mkdir(parents=True, exist_ok=True)
        return path

    split, photos = DATASETS["okvqa"]["val"], list(enumerate(Path("photos").iterdir()))
    for key, photo in photos:
        mirrored(f"s3.amazonaws.com/images.cocodataset.org/{split.image_name(key)}").hardlink_to(photo)
    for name, address in split.files.items():
        with zipfile.ZipFile(mirrored(address), "w") as archive:
            archive.writestr(name, json.dumps([{"image_id": key, "question": "What?"} for key, _ in photos]))
    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=Path("mirror").resolve()))
    Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def from_the_shell(line):
    """A helper process starts it, since a child's peak begins at its parent's size."""
    program = Path(sys.executable).with_name("lookonce")
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, program, *shlex.split(line)]))


def in_process(line):
    """The command's function is all that it calls. The memory is the peak's growth during the call."""
    from lookonce.cli.app import app

    def memory(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    def call():
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            assert not app(shlex.split(line), standalone_mode=False)

    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    return common.seconds(call), max(memory("VmHWM") - before, 0)


def time_all(folder, measure, mirror):
    folder.mkdir()
    with chdir(folder):
        return {name: measure(COMMANDS[name].format(mirror=mirror)) for name in options.only}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS, help="with those that they depend on")
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    os.chdir(options.folder)
    os.environ.setdefault("LANCEDB_LOG", "error")
    import tiny_models

    tiny_models.save_t5(Path("t5"))
    tiny_models.save_detector(Path("detr"))
    tiny_models.WORDS += [f"w{number}" for number in range(WORDS)]  # or every sentence would have the same vector
    tiny_models.save_bert(Path("bert"))
    Path("grid.toml").write_text('seeds = [0, 1]\noptions = { hints = 0, holdout = 0 }\ngrid = { rank = ["area"] }')
    Path("multi.toml").write_text('seeds = [0]\noptions = { hints = 0, holdout = 0, encoder = "../../bert" }')
    for line in ["--help", "train --help", "train --hlep"]:
        print(f"{line}: {np.median([from_the_shell(line)[0] for _ in range(9)]):.2f} s", flush=True)
    columns = []
    for size, count in SIZES.items():
        Path(size).mkdir()
        with chdir(size):
            write_inputs(count)
            mirror = serve_a_mirror()
        if not columns:
            time_all(Path(size, "warm-up"), in_process, mirror)
        columns += [time_all(Path(size, way.__name__), way, mirror) for way in (from_the_shell, in_process)]
    print("| Command | Small, shell | Small, Python | Large, shell | Large, Python |\n" + "| --- " * 5 + "|")
    for name in options.only:
        cells = (f"{seconds:.2f} s, {memory / 1e9:.2f} GB" for seconds, memory in (each[name] for each in columns))
        print(f"| {name} | {' | '.join(cells)} |")
