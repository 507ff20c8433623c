"""The official VQA metric for a file of predictions."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError, listing
from lookonce.store.question_files import read_annotations, read_predictions
from lookonce.store.vqa_accuracy import FEWEST_OFFICIAL_ANSWERS, vqa_accuracy

SCORER = "official VQA accuracy (2021), predictions not stemmed"


def score(predictions: StrPath, annotations: StrPath) -> dict[str, Any]:
    """Accuracy from 0 to 100, overall and by type, and each question's score from 0 to 1."""
    answers, truths = read_predictions(predictions), read_annotations(annotations)
    missing, extra = [key for key in truths if key not in answers], [key for key in answers if key not in truths]
    problems = [
        f"{len(ids):,} {what} ({listing(ids)})" for ids, what in [(missing, "missing"), (extra, "extra")] if ids
    ]
    if problems:
        raise LookonceError(
            f"The question ids in {predictions} are not those of {annotations}: {' and '.join(problems)}. "
            "Predict every question of the split that these annotations are for."
        )
    scores = {key: vqa_accuracy(answers[key], truth.answers) for key, truth in truths.items()}
    official = all(len(truth.answers) >= FEWEST_OFFICIAL_ANSWERS for truth in truths.values())
    return {
        "accuracy": _percent(scores.values()),
        "questions": len(scores),
        "scorer": SCORER if official else f"{SCORER}, adapted to questions with under four answers",
        "per_type": _by_type((truth.question_type, scores[key]) for key, truth in truths.items()),
        "per_answer_type": _by_type((truth.answer_type, scores[key]) for key, truth in truths.items()),
        "per_question": scores,
    }


def _percent(scores: Iterable[float]) -> float:
    return round(100 * fmean(scores), 2)


def _by_type(typed_scores: Iterable[tuple[str | None, float]]) -> dict[str, float]:
    groups = defaultdict(list)
    for name, value in typed_scores:
        if name is not None:
            groups[name].append(value)
    return {name: _percent(groups[name]) for name in sorted(groups)}
