"""The docs' commands and Python examples, run as they are written, with tiny models under the real ones' names."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import samples
import tiny_models

from lookonce.cli.app import app
from lookonce.precompute import fasttext_files, precompute
from lookonce.store import downloading
from lookonce.train.multi import attention_network

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(sh|python|csv|toml) ?(\S*)\n(.*?)^```", re.S | re.M)
MAKE_THEIR_OWN_STORE = {"README.md", "own-photos.md", "precompute.md", "thesis-table.md"}
SPLITS = {"train": range(1, 9), "test": range(9, 17)}
reference = runpy.run_path(ROOT / "docs" / "write_commands.py")


def photo_name(number):
    return f"COCO_train2014_{number:012d}.jpg"


@pytest.fixture(scope="module")
def home(tmp_path_factory, t5, bert, detector, captioner):
    """The files that the docs take a user to have."""
    folder, models = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("models")
    fasttext_files.train_model([" ".join(tiny_models.WORDS)], models / "words.bin")
    for model, names in [
        (t5, ["google/flan-t5-small", "google/flan-t5-base", "google-t5/t5-base"]),
        (bert, ["sentence-transformers/all-MiniLM-L6-v2"]),
        (detector, ["facebook/detr-resnet-50", "michelecafagna26/vinvl_vg_x152c4"]),
        (captioner, ["HuggingFaceTB/SmolVLM-256M-Instruct"]),
        (models / "words.bin", ["facebook/fasttext-en-vectors"]),
        (tiny_models.save_timm(models / "resnet", "test_resnet"), ["timm/resnet50.a1_in1k"]),
    ]:
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).symlink_to(model)
    for seed, name in enumerate(["coffee.png", "rocket.jpg", "chelsea.png", *map(photo_name, range(1, 17))]):
        samples.write_photo(folder / "photos" / name, seed)
    for seed, name in enumerate(["garden.jpg", "breakfast.jpg"]):
        samples.write_photo(folder / "my-photos" / name, seed)
    for (split, ids), coco in zip(SPLITS.items(), ["train", "val"], strict=True):
        samples.write_questions(folder / f"{split}_questions.json", [(key, key, "what is the cup") for key in ids])
        answers = [{"question_id": key, "answers": [samples.COLOURS[key % 4]] * 10} for key in ids]
        samples.write_json(folder / f"{split}_annotations.json", {"annotations": answers})
        objects = [{"image_id": key, "objects": [samples.box("cup", attributes=["red"])]} for key in ids]
        samples.write_lines(folder / f"{coco}_objects.jsonl", objects)
    samples.write_json(folder / "captions.json", [{"image_id": key, "caption": "a cup"} for key in range(1, 17)])
    return folder


def fetch_archive(_url, names, folder):
    for name in names:
        split, part = "train" if "train" in name else "test", name.rpartition("_")[2]
        shutil.copy(f"{split}_{part}", folder / name)


def fetch_images(targets):
    for seed, path in enumerate(targets.values()):
        samples.write_photo(path, seed)
    return []


@pytest.mark.filterwarnings("ignore:.*(multi-threaded|worker processes)")
@pytest.mark.parametrize("name", [name for name, path in PAGES.items() if BLOCK.search(path.read_text())])
def test_the_examples_run(name, home, tmp_path, monkeypatch, lookonce):
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "home", symlinks=True))
    monkeypatch.setattr(downloading, "_fetch_archive", fetch_archive)
    monkeypatch.setattr(downloading, "_fetch_images", fetch_images)
    monkeypatch.setattr(attention_network, "WIDTH", 32)
    if name not in MAKE_THEIR_OWN_STORE:
        precompute("store", "photos", [f"{split}_questions.json" for split in SPLITS])
    scope, ran = {}, 0
    for language, file, code in BLOCK.findall(PAGES[name].read_text()):
        if language == "python":
            exec(code, scope)
            ran += 1
        elif language != "sh":
            Path(file).write_text(code)
        else:
            commands = [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]
            for words in (words[1:] for words in commands if words[:1] == ["lookonce"]):
                assert lookonce(*words, *["--steps", 1, "--seed", 0] * ("sweep" in words[:2] and words[0] != "report"))
                ran += 1
    assert ran


def test_the_command_reference_is_current():
    assert PAGES["commands.md"].read_text() == reference["page"](), "Run docs/write_commands.py, as its top says."


def test_each_commands_help_has_an_example_that_parses():
    for name, command in reference["leaves"](reference["get_command"](app), []):
        example = command.help.partition(f"Example: lookonce {name}")
        assert example[1] and command.make_context(name, shlex.split(example[2])).params


def test_links_lead_somewhere():
    for page in PAGES.values():
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if heading:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
                assert heading in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles], page
