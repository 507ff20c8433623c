"""A store, a sweep and its run, as format version 1 saved them. They must open, whole, in every later version."""

import shutil
from pathlib import Path

import pytest

from lookonce.evaluate import report
from lookonce.precompute import precompute
from lookonce.store import Store, search, status, verify
from lookonce.train import predict


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "saved")


def test_the_store_reads_whole(saved):
    store = Store.open(saved / "store")
    assert verify(store.path)["ok"]
    rows = {found["name"]: found["rows"] for found in status(store.path)["sets"]}
    assert rows.items() >= {"captioner": 2, "detector": 2, "boxes": 2, "asked": 2}.items()
    image = store.image(7, ["boxes"])
    assert (image["width"], image["height"]) == (64, 48) and image["caption"]
    assert image["objects"] == [
        {
            "class": "cup",
            "conf": 0.9,
            "rect": [0, 0, 20, 20],
            "attributes": ["red", "white"],
            "attr_scores": [0.9, 0.8],
        },
        {"class": "sun", "conf": None, "rect": None, "attributes": [], "attr_scores": []},
    ]
    assert len(store.image("café", ["detector"])["objects"]) == 5
    assert search(store, "dog", use=["boxes"])[0]["name"] == "café.png"


def test_the_store_can_be_added_to(saved):
    (saved / "more.csv").write_text("image,question\n7,Is it new?\n")
    assert precompute(saved / "store", questions=saved / "more.csv", vectors="none")["new_questions"] == 1
    assert verify(saved / "store")["ok"]


def test_the_run_answers_and_the_sweep_reports(saved):
    [run] = saved.glob("sweep/runs/*")
    answers = predict(run, saved / "questions.jsonl", store=saved / "store")
    assert [row["answer"] for row in answers] == ["red", "white"]
    assert report(saved / "sweep", saved / "report.md")["settings"][0]["mean"] == 100
