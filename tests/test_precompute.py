import os
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from samples import write_photo, write_questions

from lookonce.precompute import job, precompute, running
from lookonce.precompute.captioners import first_sentence
from lookonce.precompute.detectors import Detector, fold_frozen_norms
from lookonce.store import LookonceError, Store, status
from lookonce.store.pictures import decode
from lookonce.train import show


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(["COCO_val2014_000000000042.jpg", "000000000043.jpg", "trip/my cat.png"]):
        write_photo(tmp_path / "photos" / name, seed, (64 - 8 * seed, 48))
    (tmp_path / "photos" / "notes.txt").touch()
    (tmp_path / "photos" / "._hidden.jpg").touch()
    return tmp_path / "photos"


@pytest.fixture
def fill(tmp_path, photos, captioner, detector):
    def run(store="store", **options):
        defaults = {"captioner": captioner, "detector": detector, "vectors": "none", "min_confidence": 0.0}
        result = precompute(tmp_path / store, photos, **defaults | {"precision": "fp32"} | options)
        return result["computed"], result["cached"], [failure["image"] for failure in result["failed"]]

    return run


def test_a_rerun_computes_nothing_and_loads_no_model(fill, photos, tmp_path, monkeypatch):
    assert fill(vectors="train") == (3, 0, [])
    shown = show(tmp_path / "store", "my cat")
    assert (shown["width"], shown["height"], len(shown["objects"])) == (48, 48, 5) and shown["caption"]
    monkeypatch.delattr(running, "load_stage")
    monkeypatch.delattr(job.word_vectors, "find_model")
    os.utime(photos / "000000000043.jpg", (1, 1))
    assert fill(vectors="train") == (0, 3, [])
    assert precompute(tmp_path / "store", photos)["cached"] == 3


def test_only_changed_new_and_failed_images_are_computed(fill, photos, tmp_path):
    (photos / "broken.jpg").write_bytes((photos / "000000000043.jpg").read_bytes()[:900])
    assert fill() == (3, 0, ["broken.jpg"])
    write_photo(photos / "000000000043.jpg", 9, (40, 50))
    write_photo(photos / "broken.jpg", 10)
    assert fill() == (2, 2, [])
    assert show(tmp_path / "store", 43)["height"] == 50


def test_features_of_replaced_bytes_are_never_served(fill, photos, tmp_path):
    fill()
    write_photo(photos / "000000000043.jpg", 9)
    fill(captioner="none")
    assert show(tmp_path / "store", 43)["caption"] is None
    assert fill() == (1, 2, [])


def test_results_do_not_depend_on_the_batch(fill, tmp_path):
    fill("one", batch_size=1)
    fill("all", batch_size=3)
    for image in (42, 43, "my cat"):
        alone, together = (show(tmp_path / name, image) for name in ("one", "all"))
        assert alone["caption"] == together["caption"]
        np.testing.assert_allclose(*([each["rect"] for each in shown["objects"]] for shown in (alone, together)), 1e-3)


def test_another_setting_makes_a_set_beside_the_first(fill, tmp_path):
    fill(captioner="none")
    fill(captioner="none", min_confidence=0.99)
    sets = status(tmp_path / "store")["sets"]
    assert [(found["provenance"]["settings"]["min_confidence"], found["rows"]) for found in sets] == [(0, 3), (0.99, 3)]


def test_two_different_files_never_share_an_id(fill, photos):
    shutil.copy(photos / "000000000043.jpg", photos / "COCO_train2014_000000000043.jpg")
    write_photo(photos / "trip" / "000000000042.jpg", 5)
    assert fill(captioner="none") == (3, 0, ["trip/000000000042.jpg"])


@pytest.mark.parametrize("stage", ["captioner", "detector", "vectors"])
def test_a_missing_model_is_reported_before_any_work(fill, tmp_path, stage):
    with pytest.raises(LookonceError, match=f"--{stage} .*no such file.*Use another"):
        fill(**{stage: tmp_path / "absent"})
    assert status(tmp_path / "store")["images"] == 0


def test_vectors_are_stored_once_for_each_word(tmp_path):
    (tmp_path / "words.vec").write_text("999 2\nred 1 0\ncup 0 2\nunused 5 5\n")
    questions = write_questions(tmp_path / "q.json", [(1, 1, "Red cup?"), (2, 1, "A red, red cup!")])
    assert precompute(tmp_path / "s", questions=questions, vectors=tmp_path / "words.vec")["new_words"] == 3
    store = Store.open(tmp_path / "s")
    vectors = store.word_vectors(store.choose("vectors"))
    assert dict(zip(vectors.words, vectors.matrix.tolist(), strict=True)) == {"a": [0, 0], "cup": [0, 2], "red": [1, 0]}


@pytest.mark.parametrize("name", ["toy-model.bin", "toy-model.vec", "wiki.en.excerpt.vec"])
def test_real_fasttext_files(shared, tmp_path, name):
    questions = write_questions(tmp_path / "q.json", [(1, 1, "The")])
    precompute(tmp_path / "s", questions=questions, vectors=shared / "data" / "fasttext" / name)
    store = Store.open(tmp_path / "s")
    assert store.word_vectors(store.choose("vectors")).matrix.any()


def test_pictures_are_upright_rgb_whatever_they_are_named(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (30, 20), 99).save(tmp_path / "turned.jpg", "PNG", exif=exif)
    picture = decode((tmp_path / "turned.jpg").read_bytes())
    assert (picture.size, picture.getpixel((0, 0))) == ((20, 30), (99, 99, 99))


@pytest.mark.parametrize(
    "sentence", ["A dog.", "A sign for St. Paul.", 'A sign says "Stop. Look" in red.', "A 3.5 inch disk."]
)
def test_a_caption_is_one_sentence(sentence):
    assert first_sentence(f" {sentence} It is nice.\nMore") == sentence


def test_running_out_of_memory_shrinks_the_batch(fill, monkeypatch):
    run = Detector.run

    def run_small(self, groups):
        if sum(len(group.positions) for group in groups) > 1:
            raise torch.OutOfMemoryError
        return run(self, groups)

    monkeypatch.setattr(Detector, "run", run_small)
    assert [fill(), fill()] == [(3, 0, []), (0, 3, [])]


def test_folding_the_detectors_norms_changes_nothing(detector):
    model = transformers.AutoModelForObjectDetection.from_pretrained(detector)
    torch.manual_seed(0)
    for values in model.model.backbone.buffers():
        values.uniform_(0.5, 1.5)
    pixels = torch.randn(1, 3, 32, 32)
    expected = model(pixels).logits
    fold_frozen_norms(model)
    assert not list(model.model.backbone.buffers())
    torch.testing.assert_close(model(pixels).logits, expected, atol=1e-3, rtol=1e-3)
