"""Question and annotation files: VQA's, A-OKVQA's, CLEVR's, and a user's own rows of image, question and answers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import polars as pl

from lookonce.store.csv_files import IMAGE_COLUMNS, is_csv, read_csv
from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError, listing
from lookonce.store.text_files import Record, read_records

Id = int | Annotated[str, msgspec.Meta(pattern=r"\S")]


Text = Annotated[str, msgspec.Meta(max_length=100_000)]


class _Question(msgspec.Struct):
    image_id: Id
    question: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=100_000)]
    question_id: Id  # after those that it can be made from, so that an error names the one that is missing
    choices: tuple[Text, ...] = ()


class _Answer(msgspec.Struct):
    answer: Text | int | float
    raw_answer: Text | None = None


class _Annotation(msgspec.Struct):
    question_id: Id
    answers: Annotated[list[_Answer | Text | int | float], msgspec.Meta(min_length=1)]
    image_id: Id | None = None
    question_type: str | None = None
    answer_type: str | None = None
    choices: tuple[Text, ...] = ()
    correct_choice_idx: int | None = None
    difficult_direct_answer: bool = False


@dataclass(frozen=True)
class Annotation:
    answers: list[str]
    image: str | None
    question_type: str | None
    answer_type: str | None
    choices: tuple[str, ...] = ()
    correct_choice: str | None = None
    is_difficult: bool = False


def id_text(value: int | str) -> str:
    """pandas saves whole numbers as 12.0 once their column has had a gap."""
    text = str(value).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def public_id(question_id: str) -> int | str:
    """Ids are kept as text. Those that are numbers are given back as numbers."""
    return int(question_id) if re.fullmatch(r"0|[1-9][0-9]{0,17}", question_id) else question_id


def _keep_once(found: dict[str, Any], question_id: Id, value: Any, record: Record) -> None:
    if found.setdefault(id_text(question_id), value) != value:
        raise LookonceError(
            f"{record.where}: question id {question_id} was already given, with other content. "
            "Keep one row for it, with all its answers."
        )


def _documents(path: Path) -> Iterator[Record]:
    return read_csv(path) if is_csv(path) else read_records(path)


def _in_vqa_layout(record: Record) -> Record:
    """A row without a question id is known by its image and text, so the same file serves as its annotations."""
    if not isinstance(row := record.value, dict):
        return record
    if (image := next((row[name] for name in IMAGE_COLUMNS if name in row), None)) is not None:
        row = row | {"image_id": image}
        if "question_index" in row:  # CLEVR's
            row.setdefault("question_id", row["question_index"])
        if "question_id" not in row and isinstance(row.get("question"), str):
            row["question_id"] = f"{id_text(image)}: {' '.join(row['question'].split())}"
    answers, choices = row.get("answers", row.get("direct_answers", row.get("answer", []))), row.get("choices")
    lists = {
        "answers": answers if isinstance(answers, list) else [answers],
        "choices": choices if isinstance(choices, list) else [],
    }
    return Record(record.where, row | lists)


def read_questions(path: StrPath) -> pl.DataFrame:
    """Columns `question_id`, `image` (the file's own key for it) and `question`, in file order, and any `choices`."""
    found: dict[str, tuple[str, str, tuple[str, ...]]] = {}
    for document in _documents(Path(path)):
        for record in map(_in_vqa_layout, document.items("questions")):
            row = record.parse(_Question, "a question file, with an image and a question in each record")
            content = (id_text(row.image_id), " ".join(row.question.split()), row.choices)
            _keep_once(found, row.question_id, content, record)
    if not found:
        raise LookonceError(f"{path} holds no questions. Check that it is the right file.")
    images, texts, choices = zip(*found.values(), strict=True)
    questions = pl.DataFrame({"question_id": list(found), "image": images, "question": texts})
    if any(choices) and (bare := [key for key, offered in zip(found, choices, strict=True) if not offered]):
        raise LookonceError(f"{path} has choices for some questions, but not for {listing(bare)}. Split it in two.")
    return questions.with_columns(choices=pl.Series(list(map(list, choices)))) if any(choices) else questions


def _annotation_rows(path: StrPath) -> Iterator[tuple[Record, _Annotation]]:
    """A question type is given by its full name where the file has a table of names."""
    for document in _documents(Path(path)):
        names = document.value.get("question_types") if isinstance(document.value, dict) else None
        names = names if isinstance(names, dict) else {}
        is_clevr = isinstance(document.value, dict) and "annotations" not in document.value
        for record in map(_in_vqa_layout, document.items("questions" if is_clevr else "annotations")):
            row = record.parse(_Annotation, "annotations, with one or more answers in each record")
            row.question_type = names.get(row.question_type, row.question_type)
            yield record, row


def read_annotations(path: StrPath) -> dict[str, Annotation]:
    """By question id."""
    found: dict[str, Annotation] = {}
    for record, row in _annotation_rows(path):
        if row.correct_choice_idx not in (None, *range(len(row.choices))):
            raise LookonceError(f"{record.where}: correct_choice_idx is not a position in choices. Count from 0.")
        annotation = Annotation(
            [str(answer.answer if isinstance(answer, _Answer) else answer) for answer in row.answers],
            None if row.image_id is None else id_text(row.image_id),
            row.question_type,
            row.answer_type,
            row.choices,
            None if row.correct_choice_idx is None else row.choices[row.correct_choice_idx],
            row.difficult_direct_answer,
        )
        _keep_once(found, row.question_id, annotation, record)
    if not found:
        raise LookonceError(f"{path} holds no annotations. Check that it is the right file.")
    return found


def read_stem_pairs(path: StrPath) -> list[tuple[str, str]]:
    """What each person typed, and the stem that OK-VQA made of it."""
    answers = (answer for _, row in _annotation_rows(path) for answer in row.answers if isinstance(answer, _Answer))
    if not (pairs := [(answer.raw_answer, str(answer.answer)) for answer in answers if answer.raw_answer]):
        raise LookonceError(f"{path} has no raw_answer to learn stems from. Give OK-VQA's training annotations.")
    return pairs
