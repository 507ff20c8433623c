"""The classifier, several candidates, and multiple choice."""

import json

import pytest
import transformers
from samples import COLOURS, write_json

from lookonce.evaluate import score
from lookonce.store import LookonceError
from lookonce.train import ask, classes, predict, prompts, train
from lookonce.train.decoding import select

RECIPE = {"steps": 150, "lr": 5e-3, "holdout": 0, "top_k": 1, "captions": False, "hints": 0}


@pytest.fixture(scope="module", params=["t5", "bert"])
def run(request, colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(*colours, folder, model=request.getfixturevalue(request.param), **RECIPE, precision="fp32")
    return folder


def test_it_learns_and_its_candidates_have_the_answers_frequencies(run, colours, tmp_path):
    greedy, listed = (predict(run, colours[1], tmp_path / f"{count}.json", candidates=count) for count in (1, 3))
    assert all(score(tmp_path / f"{count}.json", colours[2])["accuracy"] >= 95 for count in (1, 3))
    assert "candidates" not in greedy[0] and all(len(row["candidates"]) == 3 for row in listed)
    assert all(sum(each["chance"] for each in row["candidates"]) <= 1.001 for row in listed)
    assert sum(row["candidates"][0]["chance"] for row in listed) / 60 > 0.6
    assert ask(run, 1, "what colour is the cup", candidates=2).keys() == {"answer", "prompt", "candidates"}


@pytest.mark.parametrize(("preset", "count"), [(None, 5), ("thesis", 1)])
def test_a_run_selects_among_five_answers_unless_it_is_the_thesis(preset, count, t5, colours, tmp_path):
    train(*colours, tmp_path, preset=preset, model=t5, **RECIPE | {"steps": 2})
    default, five, one = (predict(tmp_path, colours[1], candidates=each) for each in (None, 5, 1))
    answers = {5: [row["answer"] for row in five], 1: [row["answer"] for row in one]}
    assert answers[5] != answers[1] and [row["answer"] for row in default] == answers[count]
    assert default[0].keys() == {"question_id", "answer"}


def test_choices_are_ranked_and_written_in_aokvqas_format(run, colours, tmp_path):
    truths = json.loads(colours[2].read_text())["annotations"]
    offered = ["never seen", *COLOURS]
    rows = [
        asked
        | {
            "choices": offered,
            "correct_choice_idx": offered.index(truth["answers"][0]),
            "direct_answers": truth["answers"],
        }
        for asked, truth in zip(json.loads(colours[1].read_text())["questions"], truths, strict=True)
    ]
    predict(run, write_json(tmp_path / "val.json", rows), tmp_path / "p.json")
    assert json.loads((tmp_path / "p.json").read_text())["10"].keys() == {"multiple_choice", "direct_answer"}
    result = score(tmp_path / "p.json", tmp_path / "val.json")
    assert "A-OKVQA" in result["scorer"] and min(result["accuracy"], result["multiple_choice"]) >= 95


def test_a_classifier_loads_in_plain_transformers(bert, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(classes, "MOST_CLASSES", 6)
    train(*colours, tmp_path, model=bert, steps=20, hints=0, lr=5e-3, answers="sample", precision="fp32")
    plain = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "model")
    names, tokenizer = plain.config.answer_classes, transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    assert len(names) == 6 and set(COLOURS) <= set(names)
    texts = [f"[MASK] {row['prompt']}" for row in prompts(colours[0], colours[1], model=bert)]
    best = plain(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 1, -6:].softmax(1).max(1)
    ours = predict(tmp_path, colours[1], candidates=2, precision="fp32")
    assert [row["answer"] for row in ours] == [names[number] for number in best.indices]
    assert [row["candidates"][0]["chance"] for row in ours] == pytest.approx(best.values.tolist(), rel=1e-3)


@pytest.mark.parametrize(("options", "message"), [({"lora": 4}, "is an encoder"), ({"max_tokens": 600}, "at most 511")])
def test_what_a_classifier_cannot_do_is_refused(bert, colours, tmp_path, options, message):
    with pytest.raises(LookonceError, match=message):
        train(*colours, tmp_path, model=bert, **options)


def test_spellings_of_one_answer_pool_their_chances():
    assert select([("dog", 0.3), ("two", 0.25), ("2", 0.2), ("cat", 0.1)]) == "two"
    assert select([("", 0.3), ("cat", 0.1)]) == "cat"
