import gzip
import json

import pytest
from samples import box, write_json, write_lines, write_questions

from lookonce.precompute import precompute
from lookonce.store import LookonceError, import_features, status
from lookonce.train import show

CAPTIONS = {
    "results.json": json.dumps([{"image_id": 7, "caption": "A café."}]),
    "coco.json": json.dumps({"images": [{"id": 7}], "annotations": [{"image_id": 7, "caption": "A café."}]}, indent=1),
    "oscar.tsv": '7\t[{"caption": "Worse.", "conf": 0.1}, {"caption": "A café.", "conf": 0.9}]\n',
    "lines.jsonl": '{"image_id": 7, "caption": "A café."}\n{"image_id": 8, "caption": "A dog."}\n',
}
CUP = {"class": "cup", "conf": 0.5, "rect": [1, 2, 3, 4]}
DESCRIBED = CUP | {"attributes": ["red", "hot"], "attr_scores": [0.8, 0.3]}
OBJECTS = {
    "lines.jsonl": json.dumps({"image_id": 7, "objects": [DESCRIBED]}),
    "predictions.tsv": "7\t"
    + json.dumps({"objects": [CUP | {"attributes": ["red", "hot", "junk"], "attr_scores": [0.8, 0.3, 0]}]}),
    "label.tsv": "000000000007\t" + json.dumps([DESCRIBED]),
    "demo_000000000007.json": json.dumps([[CUP | {"attr": ["hot", "red"], "attr_conf": [0.3, 0.8]}]]),
}
SAVINGS = {
    "": str.encode,
    ".gz": lambda text: gzip.compress(text.encode()),
    ".windows": lambda text: (text + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"),
}


def saved(folder, name, text, saving):
    (folder / (name + saving)).write_bytes(SAVINGS[saving](text))
    return folder / (name + saving)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", CAPTIONS)
def test_caption_layouts(tmp_path, name, saving):
    import_features(tmp_path / "store", captions=saved(tmp_path, name, CAPTIONS[name], saving))
    assert show(tmp_path / "store", 7)["caption"] == "A café."


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", OBJECTS)
def test_object_layouts(tmp_path, name, saving):
    import_features(tmp_path / "store", objects=saved(tmp_path, name, OBJECTS[name], saving))
    assert show(tmp_path / "store", 7)["objects"] == [DESCRIBED | {"score": 0.5}]


def test_the_store_decides_what_bare_ids_mean(tmp_path):
    store, by_question = tmp_path / "store", write_json(tmp_path / "bare.json", {"70": "A cup.", "80": "A dog."})
    with pytest.raises(LookonceError, match="--caption-ids"):
        import_features(store, by_question)
    precompute(store, questions=write_questions(tmp_path / "q.json", [(70, 7, "A?"), (80, 8, "B?")]), vectors="none")
    assert import_features(store, by_question)["sets"][0]["keyed_by"] == "question"
    by_image = write_json(tmp_path / "other.json", {"7": "A cup.", "8": "A dog."})
    assert import_features(store, by_image)["sets"][0]["keyed_by"] == "image"


def test_no_objects_differs_from_not_computed(tmp_path):
    captions = write_json(tmp_path / "c.json", [{"image_id": 2, "caption": "A cup."}])
    import_features(tmp_path / "s", captions, write_lines(tmp_path / "o.jsonl", [{"image_id": 1, "objects": []}]))
    assert [show(tmp_path / "s", key)["objects"] for key in (1, 2)] == [[], None]


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ('{"image_id": 2, "objects": [{"cl', "line 2 is not valid JSON"),
        ('{"image_id": 2, "objects": [{"conf": 1}]}', "line 2: .*class"),
        ('{"image_id": 1, "objects": []}', "line 2: image 1 was already given"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_added(tmp_path, second_line, message):
    path = tmp_path / "objects.jsonl"
    path.write_text(json.dumps({"image_id": 1, "objects": [box("cup")]}) + "\n" + second_line)
    with pytest.raises(LookonceError, match=f"objects.jsonl, {message}"):
        import_features(tmp_path / "store", objects=path)
    assert status(tmp_path / "store").items() >= {"images": 0, "sets": []}.items()


def test_importing_again_adds_nothing(tmp_path):
    path = write_lines(tmp_path / "o.jsonl", [{"image_id": 1, "objects": [box("cup")]}])
    assert import_features(tmp_path / "s", objects=path) == import_features(tmp_path / "s", objects=path)


@pytest.mark.parametrize(
    ("kind", "pattern", "rows"),
    [
        ("captions", "captions/VinVL_base_val2014.tsv", 5033),
        ("captions", "aokvqa/vinvl_captions_val.tsv", 1122),
        ("objects", "objects/ram_grounded_*", 14031),
        ("objects", "objects/pica_tags_val2014_sample.tsv", 1212),
        ("objects", "vinvl/predictions.tsv", 1),
        ("objects", "vinvl/objects_attributes_*.json", 1),
        ("objects", "vinvl/mini_tsv_train.*.tsv", 3),
    ],
)
def test_published_files(shared, tmp_path, kind, pattern, rows):
    assert import_features(tmp_path, **{kind: sorted((shared / "data").glob(pattern))})["sets"][0]["rows"] == rows
