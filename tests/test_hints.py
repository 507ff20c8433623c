import json
import shutil

import numpy as np
import polars as pl
import pytest
from samples import write_colour_dataset, write_json, write_questions

from lookonce.evaluate import sweep
from lookonce.store import LookonceError, import_features, neighbours, verify
from lookonce.train import ask, hints, predict, prompting, prompts, train
from lookonce.train.dataset import held_out
from lookonce.train.features import Features
from lookonce.train.hints import KEY, HintPool
from lookonce.train.text_encoder import TextEncoder


@pytest.fixture
def marked(tmp_path):
    """Two questions about each image. Each answer is its image's number, so a hint shows where it came from."""
    files = write_colour_dataset(tmp_path, 30)
    import_features(tmp_path / "store", files["captions"], files["objects"])
    rows = [
        (10 * image + more, image, f"what is the {thing}")
        for image in range(1, 31)
        for more, thing in enumerate(["cup", "dog"])
    ]

    def write(name, part):
        answers = [{"question_id": key, "answers": [str(image)]} for key, image, _ in part]
        return write_questions(tmp_path / f"{name}.json", part), write_json(
            tmp_path / f"{name}_a.json", {"annotations": answers}
        )

    return tmp_path / "store", write("train", rows[:40]), write("test", rows[40:])


def hinted_images(prompt):
    return {int(hint) for hint in prompt.partition("hints: ")[2].partition(" caption:")[0].split(", ")}


def trained_images(share):
    images = pl.Series(range(1, 21))
    return set(images.filter(~held_out(images, share)))


def test_hints_come_from_other_training_images_only(marked, t5, bert, tmp_path):
    store, trained, tested = marked
    options = {"model": t5, "encoder": bert, "hints": 100, "holdout": 0.25}
    train(store, *trained, tmp_path / "run", steps=1, **options)
    shown = prompts(store, trained[0], annotations=trained[1], **options)
    assert [row.pop("answers") for row in shown] == [[str(row["image_id"])] for row in shown]
    assert shown == prompts(store, trained[0], run=tmp_path / "run") and len(trained_images(0.25)) == 15
    for row in shown + prompts(store, tested[0], run=tmp_path / "run"):
        assert hinted_images(row["prompt"]) == trained_images(0.25) - {row["image_id"]}


@pytest.mark.parametrize("has_test", [False, True])
def test_a_sweep_keeps_scored_answers_out_of_the_hints(marked, t5, bert, tmp_path, has_test):
    store, trained, tested = marked
    (tmp_path / "grid.toml").write_text("seeds = [0]\n[options]\nhints = 100\nholdout = 0.2\nsteps = 1")
    files = {"test_questions": tested[0], "test_annotations": tested[1]} if has_test else {}
    assert (
        sweep(store, tmp_path / "grid.toml", *trained, tmp_path / "s", model=t5, encoder=bert, **files)["trained"] == 1
    )
    for image_id, prompt in pl.read_parquet(tmp_path / "s/prompts")["image_id", "prompt"].rows():
        assert hinted_images(prompt) == trained_images(0.2) - {image_id}


def test_vectors_are_computed_once_and_ask_shows_the_neighbours(marked, t5, bert, tmp_path, monkeypatch):
    store, trained, tested = marked
    train(store, *trained, tmp_path / "run", model=t5, encoder=bert, steps=1, hints=3)
    files = sorted(store.rglob("*"))
    result = ask(tmp_path / "run", 3, "is the sun red", neighbours=True)
    weights = [each["weight"] for each in result["neighbours"]]
    assert weights == sorted(weights, reverse=True) and sum(weights) == pytest.approx(1)
    assert hinted_images(result["prompt"]) <= {each["image_id"] for each in result["neighbours"]} - {3}
    assert sorted(store.rglob("*")) == files

    first = predict(tmp_path / "run", tested[0])
    monkeypatch.setattr(TextEncoder, "load", None)
    shutil.move(tmp_path / "run", tmp_path / "moved")
    assert predict(tmp_path / "moved", tested[0]) == first and verify(store)["ok"]


def test_the_thesis_preset_has_no_hints_and_hints_need_answers(marked, t5):
    store, trained, _ = marked
    assert "hints" not in json.dumps(prompts(store, trained[0], annotations=trained[1], preset="thesis", model=t5))
    with pytest.raises(LookonceError, match="--annotations"):
        prompts(store, trained[0], hints=3, model=t5)


def test_votes_follow_nearness_and_how_many_people_agree():
    keys = pl.Series(KEY, np.array([[1, 0], [0.9, 0], [0, 1], [1, 0]], np.float16))
    rows = pl.DataFrame({"image_id": [1, 2, 3, 4], "answers": [["a", "b", "b"], ["c"], ["d"], ["own"]]}).with_columns(
        keys
    )
    hints = HintPool(rows).hinted(rows[3], Features(), 3).hints
    assert hints["answer"].to_list() == ["b", "c", "a"] and hints["share"][0] == pytest.approx(2 * hints["share"][2])


def test_prompts_built_in_parts_are_the_same(marked, t5, bert, monkeypatch):
    options = {"annotations": marked[1][1], "model": t5, "encoder": bert, "max_tokens": 40}
    whole = prompts(marked[0], marked[1][0], **options)
    monkeypatch.setattr(prompting, "_QUESTIONS_AT_ONCE", 7)
    monkeypatch.setattr(hints, "_QUESTIONS_AT_ONCE", 9)
    assert prompts(marked[0], marked[1][0], **options) == whole
    assert "hints:" in whole[-1]["prompt"]


def test_equal_rows_are_not_all_compared(monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_COMPARED", 100)
    rows, owners = np.ones((1000, 4), "f"), np.arange(1000)
    assert max(map(len, neighbours._clusters(rows, rows)[0])) <= 100
    assert (neighbours.nearest(rows, owners, rows[:5], owners[:5], 10)[1] == 4).all()


def test_clustered_search_finds_what_exact_search_does(monkeypatch):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(40, 16))[random.integers(40, size=3000)] + 0.3 * random.normal(size=(3000, 16))).astype(
        "f"
    )
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    owners, products = np.arange(3000) // 2, rows[:200] @ rows.T
    products[owners[:200, None] == owners] = -np.inf
    exact = np.argsort(-products)[:, :10]
    for most, least_recall in [(3000, 0.999), (600, 0.95)]:
        monkeypatch.setattr(neighbours, "MOST_COMPARED", most)
        places, _ = neighbours.nearest(rows, owners, rows[:200], owners[:200], 10)
        assert (places[:, :, None] == exact[:, None]).any(2).mean() >= least_recall
        assert (owners[places] != owners[:200, None]).all()
