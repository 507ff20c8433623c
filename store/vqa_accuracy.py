"""The official VQA accuracy of one answer (GT-Vision-Lab/VQA, March 2021).

It lives below both `train`, which scores held-out questions, and `evaluate`, which scores files.
"""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

FEWEST_OFFICIAL_ANSWERS = 4
_TABLES = json.loads(Path(__file__).with_name("vqa_tables.json").read_text())
_MARKS = frozenset(_TABLES["punctuation"])
_GROUPED_DIGITS = re.compile(r"[0-9],[0-9]")
_LOOSE_PERIOD = re.compile(r"\.(?![0-9])")
_MOST_PERIODS_REMOVED = 32  # a quirk of the official scorer


@lru_cache(maxsize=2**16)
def normalise(answer: str) -> str:
    delete_all = _GROUPED_DIGITS.search(answer)
    replacements = {
        ord(mark): "" if delete_all or f" {mark}" in answer or f"{mark} " in answer else " "
        for mark in _MARKS.intersection(answer)
    }
    text = _LOOSE_PERIOD.sub("", answer.translate(replacements), count=_MOST_PERIODS_REMOVED)
    words = (_TABLES["number_words"].get(word, word) for word in text.lower().split())
    return " ".join(_TABLES["contractions"].get(word, word) for word in words if word not in _TABLES["articles"])


def accuracy_of_matches(matches: int, answers: int) -> float:
    """Leaves each person out in turn. Three of the others must agree, or all of them if there are fewer."""
    if answers == 1:
        return float(matches)
    needed = min(3, answers - 1)
    credit = matches * min(matches - 1, needed) + (answers - matches) * min(matches, needed)
    return credit / (needed * answers)


def vqa_accuracy(prediction: str, answers: Sequence[str]) -> float:
    """From 0 to 1. Where all the answers are the same, the official scorer compares without normalising."""
    prediction, *truths = (text.replace("\n", " ").replace("\t", " ").strip() for text in [prediction, *answers])
    if len(set(truths)) > 1 or len(truths) < FEWEST_OFFICIAL_ANSWERS:
        prediction, truths = normalise(prediction), [normalise(truth) for truth in truths]
    return accuracy_of_matches(truths.count(prediction), len(truths))
