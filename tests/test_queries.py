import random

import numpy as np
import pytest
from PIL import Image
from samples import box, write_json, write_lines, write_questions
from torch.utils.data import DataLoader

from lookonce.precompute import embed_words, precompute
from lookonce.store import LookonceError, Store, import_features, index, search, searching
from lookonce.train import show

CLASSES = [f"thing{number}" for number in range(30)] + ["o'clock", 'x" OR 1=1 --']
ATTRIBUTES = ["red", "old", "wet"]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("scenes"), random.Random(0)
    objects = {
        key: [
            box(draw.choice(CLASSES), draw.random(), draw.randint(1, 9), draw.sample(ATTRIBUTES, draw.randrange(3)))
            for _ in range(draw.randrange(9))
        ]
        for key in range(600)
    }
    words = [*CLASSES[:30], *ATTRIBUTES, "unseen"]
    table = dict(zip(words, np.random.default_rng(0).normal(size=(len(words), 16)), strict=True))
    (folder / "words.vec").write_text("".join(f"{word} {' '.join(map(str, row))}\n" for word, row in table.items()))
    rows = [{"image_id": key, "objects": found} for key, found in objects.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "FEWEST_INDEXED_ROWS", 500)
        import_features(folder / "store", objects=write_lines(folder / "boxes.jsonl", rows))
        precompute(folder / "store", vectors=folder / "words.vec")
    return folder / "store", objects, table


def plain_search(objects, table, word, class_name=None, attribute=None, min_confidence=0, min_area=0):
    scores = {}
    for key, found in objects.items():
        total = sum(
            (table.get(text, 0) for each in found for text in [each["class"], *each["attributes"]]), np.zeros(16)
        )
        passes = any(
            class_name in (None, each["class"])
            and attribute in (None, *each["attributes"])
            and each["conf"] >= min_confidence
            and each["rect"][2] ** 2 >= min_area
            for each in found
        )
        if passes and total.any():
            scores[key] = total @ table[word] / np.linalg.norm(total) / np.linalg.norm(table[word])
    return scores


@pytest.mark.parametrize("way", ["listed", "sifted", "without the index"])
@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"class_name": "thing3"},
        {"class_name": "thing3", "attribute": "red", "min_confidence": 0.3, "min_area": 9},
        {"attribute": "wet", "min_area": 64},
        {"min_confidence": 0.99},
        {"class_name": "o'clock"},
        {"class_name": 'x" OR 1=1 --'},
        {"class_name": "' OR ''='"},
    ],
)
def test_search_equals_comparing_every_image(scenes, filters, way, monkeypatch):
    store, objects, table = scenes
    monkeypatch.setattr(searching, "_MOST_LISTED", 5 if way == "sifted" else 1000)
    if way == "without the index":
        monkeypatch.setattr(searching, "index_is_current", lambda _: False)
    found, scores = search(store, "Thing7!", **filters), plain_search(objects, table, "thing7", **filters)
    assert [row["score"] for row in found] == pytest.approx(sorted(scores.values(), reverse=True)[:10], abs=1e-5)
    assert [row["score"] for row in found] == pytest.approx([scores[row["image_id"]] for row in found], abs=1e-5)


def test_a_large_table_has_a_vector_index_and_new_words_are_embedded(scenes):
    assert {"vector"} <= {
        found.columns[0] for found in index.connect(Store.open(scenes[0])).open_table("images").list_indices()
    }
    [best] = search(scenes[0], "unseen", limit=1, embed=embed_words)
    assert best["score"] == pytest.approx(max(plain_search(*scenes[1:], "unseen").values()), abs=1e-5)
    with pytest.raises(LookonceError, match="for no word"):
        search(scenes[0], "zzz", embed=embed_words)


def test_late_word_vectors_reach_rows_that_were_indexed_without_them(tmp_path):
    store = tmp_path / "store"
    (tmp_path / "words.vec").write_text("cup 1 0\ndog 0 1\n")
    precompute(store, questions=write_questions(tmp_path / "q.json", [(1, 1, "cup")]), vectors=tmp_path / "words.vec")
    import_features(store, write_json(tmp_path / "c.json", [{"image_id": 1, "caption": "dog"}]))
    precompute(store)
    assert search(store, "dog") == [{"image_id": 1, "score": pytest.approx(1), "name": None, "caption": "dog"}]


def test_lookups_and_frames_give_what_was_imported(scenes):
    store, objects = Store.open(scenes[0]), scenes[1]
    assert {image["image_id"]: image["objects"] for image in store.view()} == objects
    assert store.objects([599, 5, 5]).drop("image_id").to_dicts() == objects[5] + objects[599]
    assert len(store.objects()) == sum(map(len, objects.values()))
    with pytest.raises(LookonceError, match="has no image 600"):
        store.image(600)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_view_works_in_dataloader_workers(scenes, start):
    view = Store.open(scenes[0]).view()
    loader = DataLoader(
        view, 50, shuffle=True, num_workers=1, collate_fn=list, multiprocessing_context=start, timeout=90
    )
    assert {image["image_id"]: image["objects"] for batch in loader for image in batch} == scenes[1]


def test_size_and_drawing_follow_the_upright_picture(tmp_path):
    """The file is 200 x 100 with a blue left half. Turned upright, the blue is on top."""
    picture, exif, store = Image.new("RGB", (200, 100), "black"), Image.Exif(), tmp_path / "store"
    picture.paste("blue", (0, 0, 100, 100))
    exif[0x0112] = 6
    picture.save(tmp_path / "turned.jpg", exif=exif)
    precompute(store, tmp_path, captioner="none", detector="none", vectors="none")
    objects = [{"image_id": "turned.jpg", "objects": [{"class": "cup", "rect": [10, 120, 90, 190]}]}]
    import_features(store, objects=write_lines(tmp_path / "o.jsonl", objects))
    assert show(store, "turned", draw=tmp_path / "boxes.png").items() >= {"width": 100, "height": 200}.items()
    drawn = Image.open(tmp_path / "boxes.png")
    assert drawn.size == (100, 200) and drawn.getpixel((50, 50))[2] > 240
    assert [max(drawn.getpixel(at)) > 200 for at in [(50, 190), (90, 170), (50, 170)]] == [True, True, False]
    with pytest.raises(LookonceError, match="already exists"):
        show(store, "turned", draw=tmp_path / "turned.jpg")
    picture.save(tmp_path / "turned.jpg")
    with pytest.raises(LookonceError, match="moved or changed"):
        show(store, "turned", draw=tmp_path / "other.png")
