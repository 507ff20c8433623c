import json

import pytest
from samples import write_json

from lookonce.evaluate import score
from lookonce.store import LookonceError
from lookonce.store.vqa_accuracy import vqa_accuracy


@pytest.mark.parametrize(("matches", "expected"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (9, 1)])
def test_each_person_is_left_out_in_turn(matches, expected):
    assert vqa_accuracy("The two dogs!", ["2 dogs"] * matches + ["cat"] * (10 - matches)) == pytest.approx(expected)


def test_unanimous_answers_are_compared_as_written():
    assert [vqa_accuracy(answer, ["dog"] * 10) for answer in ("dog", "Dog")] == [1, 0]


@pytest.fixture
def annotations(tmp_path):
    rows = [{"question_id": key, "question_type": kind, "answers": ["a b"] * 10} for key, kind in enumerate("xxy")]
    return write_json(tmp_path / "a.json", {"annotations": rows, "question_types": {"x": "Plants", "y": "Sport"}})


def test_scores_by_type(tmp_path, annotations):
    rows = [{"question_id": key, "answer": answer} for key, answer in enumerate(["a b", "c", "a b"])]
    result = score(write_json(tmp_path / "p.json", rows), annotations)
    assert (result["accuracy"], result["per_type"]) == (66.67, {"Plants": 50, "Sport": 100})
    assert result["per_question"] == {"0": 1, "1": 0, "2": 1}


@pytest.mark.parametrize(
    ("ids", "message"),
    [([0, 1], r"1 missing \(2\)"), ([0, 1, 2, 7], r"1 extra \(7\)"), ([0, 1, 1, 2], "repeated.*: 1")],
)
def test_wrong_ids_are_named(tmp_path, annotations, ids, message):
    with pytest.raises(LookonceError, match=message):
        score(write_json(tmp_path / "p.json", [{"question_id": key, "answer": "c"} for key in ids]), annotations)


def test_the_official_scorers_vectors(shared):
    vectors = json.loads((shared / "scoring" / "vqa_vectors.json").read_text())
    assert len(vectors) == 300
    for vector in vectors:
        assert vqa_accuracy(vector["prediction"], vector["answers"]) == pytest.approx(vector["score"]), vector


@pytest.mark.parametrize(("name", "expected"), [("pica_gt_*", 53.30), ("pica_vinvl_*", 48.03)])
def test_published_predictions(shared, name, expected):
    [path] = (shared / "data" / "predictions").glob(name)
    assert score(path, shared / "data/okvqa/mscoco_val2014_annotations.json.gz")["accuracy"] == expected
