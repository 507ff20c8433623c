import base64
import json

import numpy as np
import pytest
from samples import box, write_json, write_lines

from lookonce.store import LookonceError, Store, export, import_features
from lookonce.store.records import region_arrays

REGIONS = {7: np.arange(16, dtype=np.float32).reshape(2, 8) / 3, 8: np.empty((0, 8), np.float32)}
REGIONS["trip/my café.png"] = np.ones((1, 8), np.float32)


def text(array):
    return base64.b64encode(array.tobytes()).decode()


def contents(path):
    """Everything but what made it. Through repr, so that NaN equals NaN."""
    store = Store.open(path)
    tables = {found.kind: found.table.read().sort("image_id").to_dicts() for found in store.sets}
    return repr([store.images.read().sort("image_id").to_dicts(), sorted(tables.items())])


def regions_in(path):
    store = Store.open(path)
    rows = store.per_image(store.choose("regions"))
    return region_arrays(rows["regions"])


@pytest.fixture
def store(tmp_path):
    objects = [
        {"image_id": 7, "width": 64, "height": 48, "objects": [box("cup\t\"'", 1 / 3, 0.1, ["red", "hot"]), box("☕")]},
        {"image_id": 8, "objects": []},
        {"image_id": "trip/my café.png", "objects": [{"class": "tag", "attributes": ["bare"]}]},
    ]
    captions = [{"image_id": 7, "caption": "=A cup."}, {"image_id": 9, "caption": "Only a caption."}]
    released = tmp_path / "features.tsv"
    released.write_text("".join(f"{key}\t{len(rows)}\t{text(rows)}\n" for key, rows in REGIONS.items()))
    files = (write_json(tmp_path / "c.json", captions), write_lines(tmp_path / "o.jsonl", objects), released)
    import_features(tmp_path / "store", *files)
    return tmp_path / "store"


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl", "out.jsonl.gz", "out"])
def test_export_then_import_gives_the_same_store(store, tmp_path, name):
    out = tmp_path / name
    export(store, out)
    files = [out] * 3 if out.suffix else [out / "caption.tsv", [out / "label.tsv", out / "hw.tsv"], out / "feature.tsv"]
    import_features(tmp_path / "again", *files)
    assert contents(tmp_path / "again") == contents(store)
    with pytest.raises(LookonceError, match="already exists"):
        export(store, out, overwrite=not out.suffix)
    if out.suffix:
        out.write_text("old")
        export(store, out, overwrite=True)
        assert out.stat().st_size > 100


def test_line_indexes_find_rows_that_pair_by_number(store, tmp_path):
    export(store, tmp_path / "out")
    rows = {}
    for name in ("label", "feature"):
        content = (tmp_path / "out" / f"{name}.tsv").read_bytes()
        offsets = map(int, (tmp_path / "out" / f"{name}.lineidx").read_text().split())
        rows[name] = dict(content[offset:].decode().partition("\n")[0].split("\t") for offset in offsets)
    assert list(rows["label"]) == list(rows["feature"]) == [str(key) for key in REGIONS]
    assert json.loads(rows["feature"]["7"]) == {"num_boxes": 2, "features": text(REGIONS[7])}


def test_captions_of_questions_go_to_their_own_file(tmp_path):
    rows = [
        {"question_id": 70, "image_id": 7, "caption": "A."},
        {"question_id": "x", "image_id": None, "caption": "B."},
    ]
    import_features(tmp_path / "store", write_json(tmp_path / "c.json", rows))
    import_features(tmp_path / "again", export(tmp_path / "store", tmp_path / "out.jsonl")["files"][1])
    assert contents(tmp_path / "again") == contents(tmp_path / "store")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("8\t3\tAAAAAA==", "4 bytes are not 3 rows"),
        ("8\t1\tAAAAAA==", "a region has 1 numbers"),
        ("8\t1\tAAA", "base64"),
    ],
)
def test_a_bad_row_of_regions_is_named(tmp_path, line, message):
    (tmp_path / "features.tsv").write_text(f"7\t2\t{text(REGIONS[7])}\n{line}")
    with pytest.raises(LookonceError, match=f"features.tsv, line 2: .*{message}"):
        import_features(tmp_path / "store", regions=tmp_path / "features.tsv")


def test_a_real_row_of_the_detector_gives_regions_once_its_size_is_known(shared, tmp_path):
    predictions = shared / "data" / "vinvl" / "predictions.tsv"
    with pytest.raises(LookonceError, match=r"hw\.tsv"):
        import_features(tmp_path / "store", regions=predictions)
    key, cell = predictions.read_text().split("\t")
    (tmp_path / "hw.tsv").write_text(f'{key}\t[{{"height": 1000, "width": 2000}}]\n')
    import_features(tmp_path / "store", objects=[predictions, tmp_path / "hw.tsv"], regions=predictions)
    [regions], last = regions_in(tmp_path / "store"), json.loads(cell)["objects"][-1]
    assert regions.shape == (10, 2054) and text(regions[-1, :2048]) == last["feature"]
    assert regions[-1, 2048:2052] == pytest.approx(np.divide(last["rect"], [2000, 1000, 2000, 1000]))
