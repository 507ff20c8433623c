import math
import random
import re
from dataclasses import replace
from pathlib import Path

import lancedb
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import box, write_json, write_lines, write_questions

from lookonce.precompute import precompute
from lookonce.store import LookonceError, Store, import_features, records, shards, status
from lookonce.store.image_ids import id_of_name
from lookonce.store.writing import writing
from lookonce.train import show


@pytest.mark.parametrize("seed", range(5))
def test_a_table_gives_back_the_latest_row_of_each_key(tmp_path, seed):
    draw, latest = random.Random(seed), {}
    table = shards.ShardTable(tmp_path, replace(records.OBJECTS, shard_rows=7))
    names = ["", "cup", "café ☕", "a'b"]
    for _ in range(4):
        rows = {
            draw.randrange(30): [
                box(draw.choice(names), draw.choice([0.25, math.nan]), 3.5, draw.sample(names, draw.randrange(3)))
                for _ in range(draw.randrange(4))
            ]
            for _ in range(draw.randrange(1, 20))
        }
        frame = pl.DataFrame({"image_id": list(rows), "objects": records.objects_column(list(rows.values()))})
        table.append(frame.with_columns(digest=0))
        latest |= rows
    wanted = sorted(draw.sample(sorted(latest), len(latest) // 2))
    found = shards.ShardTable(tmp_path, records.OBJECTS).read(["image_id", "objects"], pl.col("image_id").is_in(wanted))
    expected = pl.DataFrame({"image_id": wanted, "objects": records.objects_column([latest[key] for key in wanted])})
    assert_frame_equal(found.sort("image_id"), expected)
    assert len(table) == len(latest)


def test_the_documented_h5py_example_reads_a_shard(colours):
    page = (Path(__file__).parents[1] / "docs" / "store.md").read_text()
    scope = {}
    exec(next(code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "h5py" in code), scope)
    found = scope["read_classes"](colours[0] / "sets" / "boxes")
    assert len(found) == 60
    assert found[7] == [each["class"] for each in show(colours[0], 7)["objects"]]


def test_the_index_has_one_row_for_each_image_and_question(tmp_path):
    store = tmp_path / "store"
    for name in ["old", "new"]:
        rows = [{"image_id": key, "objects": [box(name)]} for key in (1, 2, 2)]
        import_features(store, objects=write_lines(tmp_path / f"{name}.jsonl", rows))
    questions = write_questions(tmp_path / "q.json", [(5, 1, "Is it new?"), (6, 9, "Is it old?")])
    precompute(store, questions=[questions, questions], vectors="train")
    database = lancedb.connect(store / "index")
    images = database.open_table("images").to_arrow().to_pylist()
    assert [(row["image_id"], row["objects"][0]["class"], len(row["vector"])) for row in images] == [
        (1, "new", 64),
        (2, "new", 64),
    ]
    assert database.open_table("questions").count_rows() == 2
    assert status(store).items() >= {"images": 2, "questions_without_image": 1, "index_is_current": True}.items()
    with pytest.raises(LookonceError, match=r"several sets of objects: old, new.*--use"):
        show(store, 1)
    assert show(store, 1, use=["old"])["objects"][0]["class"] == "old"


def test_both_coco_namings_give_the_id():
    assert id_of_name("val2014/COCO_val2014_000000000042.jpg") == id_of_name("000000000042.jpg") == 42
    assert id_of_name("a/42.jpg") != id_of_name("b/42.jpg")


def test_a_second_writer_is_told_who_holds_the_store(tmp_path):
    with writing(tmp_path), pytest.raises(LookonceError, match=r"being written by process \d+"), writing(tmp_path):
        pass


def test_other_folders_and_newer_stores_are_refused(tmp_path):
    captions = write_json(tmp_path / "captions.json", [{"image_id": 1, "caption": "a"}])
    with pytest.raises(LookonceError, match="not a Lookonce store"):
        import_features(tmp_path, captions)
    assert list(tmp_path.iterdir()) == [captions]
    write_json(tmp_path / "store.json", {"format_version": 99})
    with pytest.raises(LookonceError, match="Upgrade"):
        Store.open(tmp_path)
