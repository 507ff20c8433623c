"""Questions and photos as people have them."""

import csv
import io
import os
import struct
import zlib

import pytest
from PIL import Image
from samples import write_json, write_photo

from lookonce.evaluate import score
from lookonce.precompute import embed_words, precompute
from lookonce.precompute.detectors import Detector
from lookonce.store import LookonceError, Store, import_features, search, text_files
from lookonce.store.image_ids import ImageNames, id_of_name
from lookonce.store.pictures import decode
from lookonce.store.question_files import read_annotations, read_questions
from lookonce.train import predict, train

NO_MODELS = {"captioner": "none", "detector": "none", "vectors": "none"}
FORMS = {
    "plain.csv": 'image,question,answers\na.png,"Red, or blue?",red|dark red\nb.png,How many?,2\n',
    "windows.csv": '\ufeffImage;Question;Answers;\r\n\r\na.png;Red, or blue?;"red; dark red";\r\n;;;\r\n'
    "b.png;How  many? ;2;\r\nb.png;How many?;2;\r\n",
    "columns.csv": "My questions\n\nFile name,question,Answer 1,Answer 2\n"
    'a.png,"Red, or blue?",red,dark red\nb.png,How many?,2,\n',
    "ragged.csv": 'image,question,answers\na.png,"Red, or blue?",red,dark red\nb.png,How many?,2\n',
    "pandas.tsv": "\timage\tquestion\tanswers\n0\ta.png\tRed, or blue?\t['red', 'dark red']\n"
    "1\tb.png\tHow many?\t[2]\n",
    "lines.jsonl": '{"image": "a.png", "question": "Red, or blue?", "answers": ["red", "dark red"]}\n'
    '{"image": "b.png", "question": "How many?", "answer": 2}\n',
}


@pytest.mark.parametrize("name", FORMS)
def test_own_questions_read_the_same_however_they_were_saved(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    ids = ["a.png: Red, or blue?", "b.png: How many?"]
    assert read_questions(tmp_path / name).rows() == [(key, *key.split(": ")) for key in ids]
    answers = {key: truth.answers for key, truth in read_annotations(tmp_path / name).items()}
    assert answers == dict(zip(ids, [["red", "dark red"], ["2"]], strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,What?,red\n", "no header row"),
        ("image,question,answers\na.png,What?,red\na.png,What?,blue\n", "line 3: .*already given"),
        ("image,question,answers\na.png,What?,\n", "line 2: .*one or more answers"),
        ("image,answers,question\na.png,red,Red, or blue?\n", "line 2 has more cells"),
        ("image,question,answers\na.png,Red, or blue?,red\n", "line 2 .*quotes"),
        ('image,question,answers\na.png,"What?,red\nb.png,Who?,me\n', "line 3 is not CSV"),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, message):
    (tmp_path / "q.csv").write_text(text)
    with pytest.raises(LookonceError, match=f"q.csv.*{message}"):
        read_annotations(tmp_path / "q.csv")


def test_one_csv_serves_for_training_and_scoring(tmp_path, detector, t5):
    for seed, name in enumerate(["a.png", "b.png"]):
        write_photo(tmp_path / "photos" / "trip" / name, seed)
    (questions := tmp_path / "q.csv").write_text(
        FORMS["plain.csv"].replace("red|dark red", "red").replace(",2", ",cup")
    )
    precompute(tmp_path / "store", tmp_path / "photos", questions, **NO_MODELS | {"detector": detector})
    train(tmp_path / "store", questions, None, tmp_path / "run", model=t5, steps=30, lr=1e-2)
    predict(tmp_path / "run", questions, tmp_path / "p.json")
    assert score(tmp_path / "p.json", questions)["accuracy"] == 100


def test_photos_are_found_by_any_fair_spelling_of_their_name(tmp_path):
    names = [
        "trip/cafe\u0301.png",
        "a/same.png",
        "b/same.png",
        "val2014/COCO_val2014_000000000042.jpg",
        "bad\udcff.png",
    ]
    for seed, name in enumerate(names):
        write_photo(tmp_path / "photos" / name, seed)
    os.mkfifo(tmp_path / "photos" / "pipe.jpg")
    result = precompute(tmp_path / "store", tmp_path / "photos", **NO_MODELS)
    assert (result["computed"], [failure["image"] for failure in result["failed"]]) == (5, ["pipe.jpg"])
    store = Store.open(tmp_path / "store")
    for key in ["café", "café.png", "trip\\café.png", "./photos/trip/café.png", str(tmp_path / "photos" / names[0])]:
        assert store.image(key)["name"] == names[0]
    assert store.image("val2017\\000000000042.jpg")["name"] == names[3]
    for key, message in [("same.png", "could mean a/same.png, b/same.png"), ("other/café.png", "has no image")]:
        with pytest.raises(LookonceError, match=message):
            store.image(key)


def test_an_image_that_a_model_refuses_fails_alone_and_is_tried_again(tmp_path, detector, monkeypatch):
    for width in (40, 41, 42):
        write_photo(tmp_path / "photos" / f"{width}.png", size=(width, 40))
    run = Detector.run

    def refuse_one(self, groups):
        if any((41, 40) in group.sizes for group in groups):
            raise RuntimeError("no good")
        return run(self, groups)

    options = NO_MODELS | {"detector": detector, "batch_size": 3}
    with monkeypatch.context() as patch:
        patch.setattr(Detector, "run", refuse_one)
        [failure] = precompute(tmp_path / "store", tmp_path / "photos", **options)["failed"]
    assert failure["image"] == "41.png" and "no good" in failure["reason"]
    assert (
        precompute(tmp_path / "store", tmp_path / "photos", **options).items() >= {"computed": 1, "cached": 2}.items()
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    Image.new("L", (1, 1)).save(file := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + file.getvalue()[24:29]
    with pytest.raises(LookonceError, match="over 250 million pixels"):
        decode(file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:])


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_too_long_a_record_is_refused(tmp_path, monkeypatch, separator):
    monkeypatch.setattr(text_files, "MOST_CHARACTERS", 1000)
    (tmp_path / "q.json").write_text(separator.join(["[", *["1,"] * 999, "1]"]))
    with pytest.raises(LookonceError, match="over 1,000 characters"):
        read_questions(tmp_path / "q.json")


def test_an_empty_cell_is_named_and_an_id_with_a_point_is_the_id(tmp_path):
    (path := tmp_path / "q.csv").write_text("image,question\n9.0,Why?\n")
    assert read_questions(path)["image"].to_list() == ["9"]
    path.write_text("image,question\n9,\n")
    with pytest.raises(LookonceError, match=r"line 2.*`question`"):
        read_questions(path)


@pytest.mark.parametrize(("name", "delimiter"), [("answers.csv", ","), ("answers.tsv", "\t")])
def test_answers_as_a_spreadsheet_stay_text(colours, t5, tmp_path, name, delimiter):
    train(*colours, tmp_path / "run", model=t5, steps=1, hints=0)
    (tmp_path / "asked.csv").write_text('image,question\n1,"=what is the ""café"", then?"\n')
    predict(tmp_path / "run", tmp_path / "asked.csv", tmp_path / name)
    with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
        header, row = csv.reader(file, delimiter=delimiter)
    assert header == ["image", "question", "answer"] and row[:2] == ["1", """'=what is the "café", then?"""]
    with pytest.raises(LookonceError, match=r"Predict to a \.json file"):
        score(tmp_path / name, colours[2])
    (tmp_path / "asked.csv").write_text("image,question\n999,what\n")
    with pytest.raises(LookonceError, match=r"--use NAME\.$"):
        predict(tmp_path / "run", tmp_path / "asked.csv")


def test_a_name_in_another_case_is_found_unless_it_is_ambiguous():
    ids = {name: id_of_name(name) for name in ("IMG_1.JPG", "a/Cat.png", "b/CAT.png")}
    names = ImageNames(ids.values(), [(key, name, f"/photos/{name}") for name, key in ids.items()])
    assert [names.identify(key) for key in ("img_1.jpg", "Cat.png")] == [ids["IMG_1.JPG"], ids["a/Cat.png"]]
    with pytest.raises(LookonceError, match="could mean"):
        names.identify("cat.png")


def test_vectors_trained_on_a_few_captions_tell_them_apart(tmp_path):
    things = ["rocket", "coffee", "kitten", "flower", "bridge", "guitar"]
    captions = [
        {"image_id": key, "caption": f"a {thing} " + "is in the photo " * 2} for key, thing in enumerate(things * 8)
    ]
    import_features(tmp_path / "store", write_json(tmp_path / "captions.json", captions))
    precompute(tmp_path / "store", vectors="train")
    found = search(tmp_path / "store", "flowers", limit=48, embed=embed_words)
    assert "flower" in found[0]["caption"] and found[-1]["score"] < found[0]["score"] - 0.1
