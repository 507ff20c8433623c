"""`multi score`: the image, the answer, and both together."""

from statistics import fmean
from typing import Any

from lookonce.evaluate.scoring import require_ids, vqa_scorer
from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError, listing
from lookonce.store.set_files import read_choices, read_set
from lookonce.store.vqa_accuracy import vqa_accuracy


def multi_score(predictions: StrPath, image_set: StrPath) -> dict[str, Any]:
    """`image_accuracy`, `word_accuracy`, `both_accuracy` and the image's `chance`, from 0 to 100.

    `per_question` has each question's word score from 0 to 1, and `per_question_image` its image's.
    """
    predicted, files = read_choices(predictions), f"{predictions} against {image_set}"
    rows = {row["question_id"]: row for row in read_set(image_set).iter_rows(named=True)}
    require_ids(
        files,
        missing=[key for key in rows if key not in predicted],
        extra=[key for key in predicted if key not in rows],
    )
    if foreign := [key for key, row in rows.items() if predicted[key][0] not in row["image_ids"]]:
        raise LookonceError(
            f"{files}: the image was not offered for {listing(foreign)}. Score the set that was predicted."
        )
    images = {key: float(predicted[key][0] in row["true_image_ids"]) for key, row in rows.items()}
    words = {key: vqa_accuracy(predicted[key][1], row["answers"]) for key, row in rows.items()}
    marks = {
        "image_accuracy": list(images.values()),
        "word_accuracy": list(words.values()),
        "both_accuracy": [images[key] * words[key] for key in rows],
        "chance": [len(row["true_image_ids"]) / len(row["image_ids"]) for row in rows.values()],
    }
    return {name: round(100 * fmean(values), 2) for name, values in marks.items()} | {
        "questions": len(rows),
        "scorer": vqa_scorer(row["answers"] for row in rows.values()),
        "per_question": words,
        "per_question_image": images,
    }
