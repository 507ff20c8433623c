import json
from collections import Counter

import numpy as np
import pytest
from samples import box, write_json, write_lines, write_photo

from lookonce.evaluate import multi_score
from lookonce.precompute import precompute
from lookonce.store import LookonceError, Store, import_features
from lookonce.train import multi_build
from lookonce.train.multi.distractors import from_groups

NO_MODELS = {"captioner": "none", "detector": "none", "vectors": "none"}


def built(out, *files, **options):
    multi_build(*files, out, overwrite=True, **options)
    return [json.loads(line) for line in out.read_text().splitlines()]


def distractors(rows):
    return {image for row in rows for image in row["image_ids"] if image not in row["true_image_ids"]}


def test_the_seed_decides_and_the_slot_tells_nothing(colours, tmp_path):
    draws = [built(tmp_path / "set.jsonl", *colours, seed=seed) for seed in (0, 0, 1, 2, 3, 4, 5)]
    assert draws[0] == draws[1] != draws[2]
    rows = [row for rows in draws[1:] for row in rows]
    assert all(len(set(row["image_ids"])) == 4 and row["true_image_ids"] == [row["question_id"] // 10] for row in rows)
    slots = Counter(row["image_ids"].index(row["true_image_ids"][0]) for row in rows)
    assert all(65 < slots[slot] < 115 for slot in range(4)) and distractors(rows) <= set(range(1, 61))


def test_several_true_images_share_the_question_and_the_answer(colours, tmp_path):
    rows = built(tmp_path / "set.jsonl", *colours, size=6, true_images=2)
    facts = {row["question_id"] // 10: (row["question"], row["answers"][0]) for row in rows}
    assert {len(row["true_image_ids"]) for row in rows} == {1, 2}
    for row in rows:
        fitting = {image for image in row["image_ids"] if facts[image] == (row["question"], row["answers"][0])}
        assert fitting == set(row["true_image_ids"]) and len(row["image_ids"]) == 6


def test_hard_distractors_are_near_and_no_image_is_its_groups_centre(colours, bert, tmp_path):
    rows = built(tmp_path / "set.jsonl", *colours, distractors="hard", encoder=bert)
    assert set(Counter(frozenset(row["image_ids"]) for row in rows).values()) == {4}
    random = np.random.default_rng(0)
    vectors = np.eye(10, dtype="f").repeat(8, 0) + 0.01 * random.random((80, 10), "f")
    offers = from_groups(np.arange(80), vectors, 4, random)
    assert all({other // 8 for other in offers(image)} == {image // 8} for image in range(80))


def test_a_pool_is_split_and_detected_classes_are_avoided(tmp_path):
    for number in range(60):
        write_photo(tmp_path / "all" / "pool" / ("056.dogs-101", "007.bat")[number % 2] / f"{number}.png", number)
    write_photo(tmp_path / "all" / "mine.png", 99)
    precompute(tmp_path / "store", tmp_path / "all", **NO_MODELS)
    import_features(
        tmp_path / "store",
        objects=write_lines(tmp_path / "o.jsonl", [{"image_id": "mine.png", "objects": [box("dog")]}]),
    )
    asked = write_lines(
        tmp_path / "q.jsonl", [{"image": "mine.png", "question": f"q{n}", "answer": "a"} for n in range(99)]
    )
    files, pool = (tmp_path / "set.jsonl", tmp_path / "store", asked, None), tmp_path / "all" / "pool"
    train, test = (distractors(built(*files, pool=pool, split=split)) for split in ("train", "test"))
    assert not train & test and len(train | test) > 50
    store = Store.open(tmp_path / "store")
    others = distractors(built(*files, pool=pool, split="train", distractors="classes"))
    assert {store.image(each)["name"].split("/")[1] for each in others} == {"007.bat"}
    for options, cure in [({"pool": pool}, "--split"), ({}, "lower --size"), ({"size": 1}, "--size")]:
        with pytest.raises(LookonceError, match=cure):
            built(*files, **options)


def test_clevr_and_tiny_imagenet_are_read(shared, tmp_path):
    for folder in ("clevr/images", "tinyimagenet"):
        assert not precompute(tmp_path / "store", shared / "data" / folder, **NO_MODELS)["failed"]
    questions = shared / "data/clevr/questions/CLEVR_train_questions.json"
    rows = built(
        tmp_path / "s.jsonl", tmp_path / "store", questions, None, pool=shared / "data/tinyimagenet", split="train"
    )
    store, first = Store.open(tmp_path / "store"), json.loads(questions.read_text())["questions"][0]
    assert len(rows) == 196 and rows[0]["answers"] == [str(first["answer"])]
    assert store.image(rows[0]["true_image_ids"][0])["name"].endswith(first["image_filename"])
    assert {store.image(each)["width"] for each in distractors(rows)} == {64}


def test_scores_and_their_refusals(tmp_path):
    row = {"question": "q", "image_ids": [1, 2, 3, 4], "true_image_ids": [2], "answers": ["red"]}
    rows = [row | {"question_id": 1}, row | {"question_id": 2}, row | {"question_id": 3}]
    image_set = write_lines(tmp_path / "set.jsonl", [*rows, row | {"question_id": 4, "true_image_ids": [1, 2]}])

    def scored(*pairs):
        predicted = [
            {"question_id": key, "image_id": image, "answer": text} for key, (image, text) in enumerate(pairs, 1)
        ]
        return multi_score(write_json(tmp_path / "p.json", predicted), image_set)

    result = scored((2, "Red."), (2, "blue"), (3, "red"), (1, "blue"))
    assert [result[name] for name in ("image_accuracy", "word_accuracy", "both_accuracy", "chance")] == [
        75,
        50,
        25,
        31.25,
    ]
    with pytest.raises(LookonceError, match=r"1 missing \(4\)"):
        scored(*[(1, "a")] * 3)
    with pytest.raises(LookonceError, match="not offered"):
        scored(*[(9, "a")] * 4)
    write_lines(image_set, [*rows, row | {"question_id": 4, "true_image_ids": [9]}])
    with pytest.raises(LookonceError, match="line 4"):
        scored(*[(1, "a")] * 4)
