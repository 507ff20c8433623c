import gzip
import json

import pytest
from samples import write_json

from lookonce.evaluate import score
from lookonce.evaluate.stemming import Stemmer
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


def test_vqa_v2_is_scored_by_answer_type(shared, tmp_path):
    annotations = shared / "data/vqav2/v2_mscoco_train2014_annotations.json.gz"
    rows = json.loads(gzip.decompress(annotations.read_bytes()))["annotations"]
    predictions = write_json(
        tmp_path / "p.json", [{"question_id": row["question_id"], "answer": "yes"} for row in rows]
    )
    matches = [sum(each["answer"] == "yes" for each in row["answers"]) for row in rows]
    result = score(predictions, annotations)
    assert result["accuracy"] == pytest.approx(sum(min(30 * count, 100) for count in matches) / 2000, abs=0.01)
    assert result["per_answer_type"].keys() == {"yes/no", "number", "other"}


@pytest.fixture
def aokvqa(tmp_path):
    direct = ["taxi"] * 4 + ["cab"] * 2 + ["car"] + ["a bus"] * 3
    shared = {"image_id": 1, "choices": ["cab", "train"], "correct_choice_idx": 0, "direct_answers": direct}
    rows = [shared | {"question_id": key, "difficult_direct_answer": key == "hard"} for key in ("a", "b", "hard")]
    return lambda predicted: score(write_json(tmp_path / "p.json", predicted), write_json(tmp_path / "val.json", rows))


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("taxi", 1), ("a bus", 1), ("cab", 2 / 3), ("car", 1 / 3), ("Taxi", 0), ("taxi ", 0), ("bus", 0)],
)
def test_aokvqa_compares_direct_answers_exactly_and_leaves_out_difficult_questions(aokvqa, answer, expected):
    result = aokvqa({key: {"direct_answer": answer} for key in ("a", "b", "unknown")})
    assert result["per_question"] == {"a": expected, "b": expected} and "multiple_choice" not in result
    assert result["accuracy"] == 100 * expected


def test_aokvqa_counts_every_multiple_choice_question(aokvqa):
    choices = {"a": {"multiple_choice": "cab"}, "b": {"multiple_choice": "train"}, "hard": {"multiple_choice": "cab"}}
    assert aokvqa(choices)["accuracy"] == aokvqa(choices)["multiple_choice"] == pytest.approx(200 / 3)
    with pytest.raises(LookonceError, match="not one of the choices of b"):
        aokvqa(choices | {"b": {"multiple_choice": "taxi"}})
    with pytest.raises(LookonceError, match=r"1 missing \(hard\)"):
        aokvqa(choices | {"hard": {}})


def test_stems_are_learned_from_answers_words_and_endings():
    pairs = [
        ("Riding", "ride"),
        ("hot dogs", "hotdog"),
        ("tennis", "tennis"),
        ("cats", "cat"),
        ("hats", "hat"),
        ("bats", "bat"),
    ]
    assert list(map(Stemmer(pairs), ["Hot dogs.", "riding cats", "goats", "tennis", "zebra"])) == [
        "hotdog",
        "ride cat",
        "goat",
        "tennis",
        "zebra",
    ]


def test_stemming_what_people_typed_gives_okvqas_answers(shared, tmp_path):
    train, test = (shared / f"data/okvqa/mscoco_{split}2014_annotations.json.gz" for split in ("train", "val"))
    rows = json.loads(gzip.decompress(test.read_bytes()))["annotations"]
    typed, stems = (
        write_json(
            tmp_path / key, [{"question_id": row["question_id"], "answer": row["answers"][0][key]} for row in rows]
        )
        for key in ("raw_answer", "answer")
    )
    best, stemmed = score(stems, test)["accuracy"], score(typed, test, stem=train)
    assert score(typed, test)["accuracy"] < best - 10 < best - 2 < stemmed["accuracy"]
    assert "stemmed as in mscoco_train2014" in stemmed["scorer"]
    with pytest.raises(LookonceError, match="holds the answers being scored"):
        score(typed, test, stem=test)
