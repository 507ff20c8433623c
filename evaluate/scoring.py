"""Each dataset's official metric, for a file of predictions."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

from lookonce.evaluate.stemming import Stemmer
from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError, listing
from lookonce.store.prediction_files import Prediction, read_predictions
from lookonce.store.question_files import Annotation, read_annotations, read_stem_pairs
from lookonce.store.vqa_accuracy import FEWEST_OFFICIAL_ANSWERS, vqa_accuracy

_SAME_SPLIT = "Predict every question of the split that these annotations are for."


def score(predictions: StrPath, annotations: StrPath, *, stem: StrPath | None = None) -> dict[str, Any]:
    """Accuracy from 0 to 100, overall and by type, and each question's score from 0 to 1.

    The annotations decide the scorer: VQA's, or A-OKVQA's, which adds `multiple_choice`.
    `stem` is OK-VQA's training annotations, from which the stemming of outside predictions is learned.
    """
    predicted, truths = read_predictions(predictions), read_annotations(annotations)
    stemming = "predictions not stemmed"
    if stem is not None:
        if read_annotations(stem) == truths:
            raise LookonceError(f"--stem {stem} holds the answers being scored. Give the training annotations.")
        stemmer, stemming = Stemmer(read_stem_pairs(stem)), f"predictions stemmed as in {Path(stem).name}"
        predicted = {key: each._replace(answer=each.answer and stemmer(each.answer)) for key, each in predicted.items()}
    return score_answers(predicted, truths, f"{predictions} against {annotations}", stemming)


def score_answers(
    predicted: dict[str, Prediction],
    truths: dict[str, Annotation],
    files: str,
    stemming: str = "predictions not stemmed",
) -> dict[str, Any]:
    """`files` names the two in errors."""
    is_aokvqa = all(truth.correct_choice is not None for truth in truths.values())
    scores, facts = (_aokvqa if is_aokvqa else _vqa)(predicted, truths, files)
    digits = None if is_aokvqa else 2

    def by_type(types: Iterable[str | None]) -> dict[str, float]:
        groups = defaultdict(list)
        for name, value in zip(types, scores.values(), strict=True):
            if name is not None:
                groups[name].append(value)
        return {name: _percent(groups[name], digits) for name in sorted(groups)}

    return facts | {
        "accuracy": _percent(scores.values(), digits),
        "questions": len(scores),
        "scorer": f"{facts['scorer']}, {stemming}",
        "per_type": by_type(truths[key].question_type for key in scores),
        "per_answer_type": by_type(truths[key].answer_type for key in scores),
        "per_question": scores,
    }


def _percent(scores: Iterable[float], digits: int | None) -> float:
    return 100 * fmean(scores) if digits is None else round(100 * fmean(scores), digits)


def require_ids(files: str, **wrong: list[str]) -> None:
    if problems := [f"{len(ids):,} {what} ({listing(ids)})" for what, ids in wrong.items() if ids]:
        raise LookonceError(f"{files}: the question ids differ, with {' and '.join(problems)}. {_SAME_SPLIT}")


def vqa_scorer(answers: Iterable[list[str]]) -> str:
    is_official = all(len(each) >= FEWEST_OFFICIAL_ANSWERS for each in answers)
    return "official VQA accuracy (2021)" + ("" if is_official else ", adapted to questions with under four answers")


def _vqa(
    predicted: dict[str, Prediction], truths: dict[str, Annotation], files: str
) -> tuple[dict[str, float], dict[str, Any]]:
    answers = {key: each.answer for key, each in predicted.items() if each.answer is not None}
    require_ids(
        files,
        missing=[key for key in truths if key not in answers],
        extra=[key for key in answers if key not in truths],
    )
    scorer = vqa_scorer(truth.answers for truth in truths.values())
    return {key: vqa_accuracy(answers[key], truth.answers) for key, truth in truths.items()}, {"scorer": scorer}


def _aokvqa(
    predicted: dict[str, Prediction], truths: dict[str, Annotation], files: str
) -> tuple[dict[str, float], dict[str, Any]]:
    """As the official library does when it is strict. Answers are compared exactly, and unknown ids are ignored."""
    answers = {key: each.answer for key, each in predicted.items() if each.answer is not None}
    choices = {key: each.choice for key, each in predicted.items() if each.choice is not None}
    facts: dict[str, Any] = {}
    if choices:
        require_ids(files, missing=[key for key in truths if key not in choices])
        if foreign := [key for key, truth in truths.items() if choices[key] not in truth.choices]:
            raise LookonceError(
                f"{files}: multiple_choice is not one of the choices of {listing(foreign)}. Give a choice's text."
            )
        marks = {key: float(choices[key] == truth.correct_choice) for key, truth in truths.items()}
        facts["multiple_choice"] = _percent(marks.values(), None)
        if not answers:
            return marks, facts | {"scorer": "official A-OKVQA multiple-choice accuracy"}
    counted = {key: truth.answers for key, truth in truths.items() if not truth.is_difficult}
    require_ids(files, missing=[key for key in counted if key not in answers])
    if not counted:
        raise LookonceError(f"{files}: every question is marked as difficult, so none counts. {_SAME_SPLIT}")
    scores = {key: min(direct.count(answers[key]) / 3, 1.0) for key, direct in counted.items()}
    return scores, facts | {"scorer": "official A-OKVQA direct-answer accuracy"}
