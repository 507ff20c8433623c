"""Every command, with each of its inputs spoiled in turn. Each gives one message, and no file changes."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest
from huggingface_hub import constants
from samples import write_json, write_photo

from lookonce.evaluate import sweep
from lookonce.store import fetching
from lookonce.store.model_files import ModelSource
from lookonce.train import multi_build, multi_predict, multi_train, predict, train

LABELLED, SMALL = "--questions questions.json --annotations annotations.json", "--model t5 --steps 1"
COMMANDS = [
    "precompute store --questions questions.json --vectors words.vec",
    "precompute store --images photos --captioner none --detector detr --vectors none",
    "import store --objects boxes.jsonl",
    "import store --captions captions.json",
    "export store --out new.parquet",
    "verify store",
    "remove store boxes",
    "status store",
    "show store 1 --draw new.png",
    "search store cup",
    f"prompts store {LABELLED} --model t5 --hints 0",
    f"train store {LABELLED} {SMALL} --hints 0 --out new",
    "predict run --questions questions.json --store store --out new.json",
    "score predictions.json --annotations annotations.json",
    "ask run 1 what --store store",
    f"sweep store grid.toml {LABELLED} {SMALL} --out new",
    "report sweep --out new.md",
    f"multi build store {LABELLED} --out new.jsonl",
    f"multi train store --set set.jsonl {SMALL} --encoder bert --hints 0 --out new",
    "multi predict chooser --set set.jsonl --store store --out new.json",
    "multi score choices.json --set set.jsonl",
    f"multi sweep store grid.toml --set set.jsonl --test-set other_set.jsonl {SMALL} --out new",
]
FOLDERS = {"store": "store.json", "run": "run.json", "chooser": "run.json", "sweep": "sweep.json"}
MODELS = {"t5", "bert", "detr"}


@pytest.fixture(scope="module")
def sound(tmp_path_factory, colours, t5, bert, detector):
    folder = shutil.copytree(colours[0].parent, tmp_path_factory.mktemp("bad") / "sound")
    for name, model in [("t5", t5), ("bert", bert), ("detr", detector)]:
        (folder / name).symlink_to(model)
    write_photo(folder / "photos" / "a.jpg")
    (folder / "words.vec").write_text("2 2\ncup 1 0\ndog 0 1\n")
    (folder / "grid.toml").write_text('title = "A grid that only turns hints off"\n[grid]\nhints = [0]\n')
    store, labelled, small = folder / "store", colours[1:], {"model": t5, "steps": 1, "hints": 0}
    train(store, *labelled, folder / "run", **small)
    predict(folder / "run", labelled[0], folder / "predictions.json")
    sweep(store, folder / "grid.toml", *labelled, folder / "sweep", seeds=[0], **small)
    asked = json.loads(labelled[0].read_text())["questions"]
    for name, rows in [("set.jsonl", asked[:31]), ("other_set.jsonl", asked[31:])]:
        multi_build(store, write_json(folder / "part.json", rows), labelled[1], folder / name)
    multi_train(store, folder / "set.jsonl", folder / "chooser", encoder=bert, **small)
    multi_predict(folder / "chooser", folder / "set.jsonl", folder / "choices.json")
    return folder


@pytest.fixture
def workplace(sound, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sound, tmp_path / "work", symlinks=True))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def spoiled(word, creates_a_store):
    """The names of bad things to put in this word's place."""

    def written(name, content):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)
        return name

    other_folder = str(Path(written("notes/notes.txt", b"mine")).parent)
    if word.startswith("new"):
        return [written(f"taken_{word}", b"mine"), *([other_folder] if word == "new" else [])]
    if word in FOLDERS:
        newer, damaged = (shutil.copytree(word, f"{name}_{word}", dirs_exist_ok=True) for name in ("newer", "damaged"))
        description = Path(word, FOLDERS[word]).read_bytes()
        write_json(Path(newer, FOLDERS[word]), json.loads(description) | {"format_version": 99})
        written(f"{damaged}/{FOLDERS[word]}", description[:-9])
        return [other_folder, newer, damaged, "words.vec", *([] if creates_a_store else ["missing"])]
    if word in MODELS:
        return [other_folder, "nobody/never-downloaded"]
    if word == "photos":
        return [other_folder, "missing"]
    if not Path(word).is_file():
        return []
    content, swapped = Path(word).read_bytes(), "questions.json" if "questions" not in word else "annotations.json"
    bad = [f"missing_{word}", written(f"empty_{word}", b""), written(f"swapped_{word}", Path(swapped).read_bytes())]
    if word == "annotations.json":
        rows = [row | {"question_id": row["question_id"] + 1} for row in json.loads(content)["annotations"]]
        bad.append(write_json(Path("other_split.json"), {"annotations": rows}).name)
    # A cut .vec is a smaller vocabulary, as users make on purpose.
    return bad + [written(f"cut_{word}", content[: len(content) // 2 - 3])] * (word != "words.vec")


def contents():
    """But for the folder that the command was to make: what is begun there is replaced by the next try."""
    files = (path for path in Path().rglob("*") if path.is_file() and path.name != ".lock" and path.parts[0] != "new")
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_spoiled_input_is_named_and_nothing_changes(command, workplace, lookonce):
    words, tried = command.split(), 0
    for place, word in list(enumerate(words))[1 + (words[0] == "multi") :]:
        for bad in spoiled(word, word == "store" and words[0] in ("precompute", "import")):
            before = contents()
            message = lookonce(*words[:place], bad, *words[place + 1 :], code=1)
            assert re.fullmatch(f"Error: .*{re.escape(bad)}.*[.:] [A-Z].*", message), (bad, message)
            assert contents() == before, bad
            tried += 1
    assert tried >= 4


def test_an_endless_hub_timeout_does_not_overflow(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(constants.HF_HUB_ETAG_TIMEOUT))
    assert int(ModelSource("some/model", "--model", "another").description().name) * 1000 < 2**31


def test_a_download_without_a_network(lookonce, tmp_path, monkeypatch):
    monkeypatch.setattr(fetching, "FIRST_WAIT_SECONDS", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        message = lookonce(
            "download", "okvqa", tmp_path, "--mirror", f"http://127.0.0.1:{closed.getsockname()[1]}", code=1
        )
    assert re.fullmatch("Error: .*Check the network.*", message)
