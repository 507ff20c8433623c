import gc
import json
import signal
import subprocess
import sys
import time

import pytest
import torch
from samples import box, write_lines, write_questions

from lookonce.evaluate import report, score, sweep
from lookonce.evaluate.grids import read_grid
from lookonce.evaluate.thesis_figures import published
from lookonce.precompute import precompute
from lookonce.store import LookonceError, import_features
from lookonce.train import predict, train

GRID = 'seeds = [0, 1]\n[options]\nsteps = 3\n[grid]\nformat = ["plain", "objects"]\n'


@pytest.fixture
def run_sweep(colours, t5, tmp_path):
    def run(text=GRID, **options):
        (tmp_path / "grid.toml").write_text(text)
        options = {"model": t5, "hints": 0, "test_questions": colours[1], "test_annotations": colours[2]} | options
        return sweep(colours[0], tmp_path / "grid.toml", *colours[1:], tmp_path / "sweep", **options)

    return run


def results(folder):
    return {path.parent.name: json.loads(path.read_text()) for path in folder.glob("runs/*/result.json")}


def test_a_sweeps_run_is_the_run_that_train_makes(run_sweep, colours, t5, tmp_path):
    assert run_sweep("seeds = [4]\n[options]\nsteps = 20\ntop-k = 1", keep_models=True)["trained"] == 1
    [run] = (tmp_path / "sweep").glob("runs/*")
    train(*colours, tmp_path / "alone", model=t5, steps=20, top_k=1, hints=0, seed=4)
    assert len({(each / "model" / "model.safetensors").read_bytes() for each in (run, tmp_path / "alone")}) == 1
    assert predict(run, colours[1]) == json.loads((run / "predictions.json").read_text())
    assert score(run / "predictions.json", colours[2]).items() <= results(tmp_path / "sweep")[run.name].items()


def test_only_what_is_missing_is_trained(run_sweep, tmp_path):
    assert run_sweep() == {"trained": 4, "cached": 0, "failed": []}
    assert not list(tmp_path.glob("sweep/runs/*/model")) and len(list(tmp_path.glob("sweep/prompts/*"))) == 2
    assert run_sweep(seeds=[1, 2]) == {"trained": 2, "cached": 2, "failed": []}
    assert run_sweep(seeds=[0], steps=2) == {"trained": 2, "cached": 0, "failed": []}
    assert run_sweep() == {"trained": 0, "cached": 4, "failed": []}


def test_a_finished_run_frees_its_weights_at_once(run_sweep):
    def weights():
        return sum(type(each) is torch.nn.Parameter for each in gc.get_objects())

    run_sweep(seeds=[0])  # imports leave some behind
    gc.collect()
    gc.disable()
    try:
        before = weights()
        run_sweep(seeds=[1])
        assert weights() == before
    finally:
        gc.enable()


def test_a_failed_run_costs_no_other(run_sweep, tmp_path):
    blocks = ["lr = 1e30", 'rank = "similarity"', "lr = 1e-3"]
    result = run_sweep("seeds = [0]\n[options]\nsteps = 3\n" + "".join(f"[[grid]]\n{each}\n" for each in blocks))
    assert result["trained"] == 1 and len(result["failed"]) == 2
    assert "needs word vectors" in result["failed"][0]["reason"] and "finite" in result["failed"][1]["reason"]
    report(tmp_path / "sweep", tmp_path / "r.md")
    assert "2 runs have failed" in (tmp_path / "r.md").read_text()


def test_without_test_questions_a_held_out_fifth_is_scored(run_sweep, tmp_path):
    run_sweep(test_questions=None, test_annotations=None, seeds=[0])
    for name, result in results(tmp_path / "sweep").items():
        last = json.loads((tmp_path / "sweep" / "runs" / name / "log.jsonl").read_text().splitlines()[-1])
        assert (result["questions"], result["accuracy"]) == (12, last["holdout_accuracy"])


def test_a_killed_sweep_repeats_no_finished_run(run_sweep, colours, t5, tmp_path):
    (tmp_path / "grid.toml").write_text(GRID)
    files = {"questions": colours[1], "annotations": colours[2]}
    options = (
        files | {f"test-{name}": path for name, path in files.items()} | {"model": t5, "steps": 30, "out": "sweep"}
    )
    command = [sys.executable, "-m", "lookonce.cli", "sweep", colours[0], "grid.toml", "--hints=0"]
    with subprocess.Popen([*command, *(f"--{name}={value}" for name, value in options.items())], cwd=tmp_path) as job:
        while job.poll() is None and len(results(tmp_path / "sweep")) < 2:
            time.sleep(0.01)
        job.kill()
    before = results(tmp_path / "sweep")
    assert job.returncode == -signal.SIGKILL and len(before) < 4
    assert run_sweep(steps=30) == {"trained": 4 - len(before), "cached": len(before), "failed": []}
    assert before.items() <= results(tmp_path / "sweep").items() and not list(tmp_path.glob("sweep/runs/*/model"))


def test_each_device_gets_its_own_process(run_sweep):
    result = run_sweep("seeds = [0]\n[options]\nsteps = 3\n[grid]\nlr = [1e-3, 1e30]", devices=["cpu", "cpu"])
    assert result["trained"] == 1 and "stopped being finite" in result["failed"][0]["reason"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid\n", "is not a grid"),
        ("rank = 'area'", "has rank at its top"),
        ("[grid]\nrnak = ['area']", "rnak is not an option"),
        ("[grid]\nrank = ['size']", "rank cannot be 'size'"),
        ("[options]\nsteps = 'many'", "steps cannot be 'many'"),
        ("[grid]\ntop-k = [0]", "--top-k must be"),
        ("[grid]\ntop-k = []", "empty list"),
        (f"[grid]\ntop-k = {[*range(1, 200)]}\nsteps = {[*range(1, 200)]}", "over 10,000 runs"),
    ],
)
def test_a_bad_grid_is_named(run_sweep, tmp_path, text, message):
    with pytest.raises(LookonceError, match=f"grid.toml.*{message}"):
        run_sweep(text)
    assert not (tmp_path / "sweep").exists()


def test_someone_elses_folder_is_refused(run_sweep, tmp_path):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "notes.txt").touch()
    with pytest.raises(LookonceError, match="is not a sweep"):
        run_sweep()


@pytest.mark.parametrize(
    ("name", "settings", "known"), [("answer-rules", 2, 2), ("formats", 8, 7), ("rankings", 28, 28), ("sizes", 5, 5)]
)
def test_shipped_grids_are_the_thesiss_experiments(name, settings, known):
    def figures(**overrides):
        options = [each.options for each in read_grid(name, overrides).settings]
        return [published(each | ({"rank": None} if each["format"] == "none" else {})) for each in options]

    assert read_grid(name, {}).seeds == [0, 1, 2]
    assert (len(figures()), sum(map(bool, figures()))) == (settings, known) and not any(figures(steps=100))


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    """A store with attributes, captions and word vectors, and questions of two categories."""
    folder, numbers = tmp_path_factory.mktemp("described"), range(1, 13)
    boxes = [
        [box("cup", 0.1 * size, 20 - size, ["red", "white"][: number % 3]) for size in range(8)] for number in numbers
    ]
    objects = write_lines(
        folder / "o.jsonl", [{"image_id": key, "objects": row} for key, row in zip(numbers, boxes, strict=True)]
    )
    captions = write_lines(folder / "c.jsonl", [{"image_id": key, "caption": "a cup"} for key in numbers])
    questions = write_questions(folder / "q.json", [(key, key, "what colour is the cup") for key in numbers])
    rows = [
        {"question_id": key, "question_type": "ab"[key % 2], "answers": ["red"] * 8 + ["cup"] * 2} for key in numbers
    ]
    import_features(folder / "store", captions, objects)
    precompute(folder / "store", questions=questions, vectors="train")
    return folder / "store", questions, write_lines(folder / "a.jsonl", rows)


@pytest.mark.parametrize(
    ("name", "runs", "headings"),
    [
        ("answer-rules", 2, ["Differences by category"]),
        ("formats", 8, ["Differences by category"]),
        ("rankings", 28, ["Accuracy against k", "The mixed ranking&#39;s choices"]),
        ("sizes", 1, []),
    ],
)
def test_each_shipped_grid_runs_shrunk_and_has_its_report(described, t5, tmp_path, name, runs, headings):
    store, *files = described
    tested = {"test_questions": files[0], "test_annotations": files[1]}
    result = sweep(store, name, *files, tmp_path / "sweep", **tested, model=t5, steps=1, seeds=[0])
    assert result == {"trained": runs, "cached": 0, "failed": []}
    report(tmp_path / "sweep", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    always = ["Accuracy", "Accuracy by category", "Wrong, partly right and right", "Prompt length", "Sample answers"]
    assert all(f"<h2>{heading}</h2>" in page for heading in always + headings)
    assert page.count("<img ") == 3 + (name == "rankings") and "The thesis" not in page
