"""Question, annotation and prediction files in the VQA layout."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import polars as pl

from lookonce.store.disk import StrPath, write_json
from lookonce.store.errors import LookonceError, listing
from lookonce.store.text_files import Record, read_records

Id = int | Annotated[str, msgspec.Meta(pattern=r"\S")]


class _Question(msgspec.Struct):
    question_id: Id
    image_id: Id
    question: Annotated[str, msgspec.Meta(pattern=r"\S")]


class _Answer(msgspec.Struct):
    answer: str | int


class _Annotation(msgspec.Struct):
    question_id: Id
    answers: Annotated[list[_Answer | str | int], msgspec.Meta(min_length=1)]
    image_id: Id | None = None
    question_type: str | None = None
    answer_type: str | None = None


class _Prediction(msgspec.Struct):
    question_id: Id
    answer: str | int


@dataclass(frozen=True)
class Annotation:
    answers: list[str]
    image: str | None
    question_type: str | None
    answer_type: str | None


def id_text(value: int | str) -> str:
    return str(value).strip()


def public_id(question_id: str) -> int | str:
    """Ids are kept as text. Those that are numbers are given back as numbers."""
    return int(question_id) if re.fullmatch(r"0|[1-9][0-9]{0,17}", question_id) else question_id


def _keep_once(found: dict[str, Any], question_id: Id, value: Any, record: Record) -> None:
    if found.setdefault(id_text(question_id), value) != value:
        raise LookonceError(f"{record.where}: question id {question_id} is used twice. Give each question its own id.")


def read_questions(path: StrPath) -> pl.DataFrame:
    """Columns `question_id`, `image` (the file's own key for it) and `question`, in file order."""
    found: dict[str, tuple[str, str]] = {}
    for document in read_records(Path(path)):
        for record in document.items("questions"):
            row = record.parse(_Question, "a question file, with question_id, image_id and question in each record")
            _keep_once(found, row.question_id, (id_text(row.image_id), " ".join(row.question.split())), record)
    if not found:
        raise LookonceError(f"{path} holds no questions. Check that it is the right file.")
    images, texts = zip(*found.values(), strict=True)
    return pl.DataFrame({"question_id": list(found), "image": images, "question": texts})


def read_annotations(path: StrPath) -> dict[str, Annotation]:
    """By question id. A question type is given by its full name where the file has a table of names."""
    found: dict[str, Annotation] = {}
    for document in read_records(Path(path)):
        names = document.value.get("question_types") if isinstance(document.value, dict) else None
        names = names if isinstance(names, dict) else {}
        for record in document.items("annotations"):
            row = record.parse(_Annotation, "an annotation file, with question_id and answers in each record")
            annotation = Annotation(
                [str(answer.answer if isinstance(answer, _Answer) else answer) for answer in row.answers],
                None if row.image_id is None else id_text(row.image_id),
                names.get(row.question_type, row.question_type),
                row.answer_type,
            )
            _keep_once(found, row.question_id, annotation, record)
    if not found:
        raise LookonceError(f"{path} holds no annotations. Check that it is the right file.")
    return found


def read_predictions(path: StrPath) -> dict[str, str]:
    rows = [
        record.parse(_Prediction, "predictions, with question_id and answer in each record")
        for document in read_records(Path(path))
        for record in document.items()
    ]
    counts = Counter(id_text(row.question_id) for row in rows)
    if repeated := [question_id for question_id, count in counts.items() if count > 1]:
        raise LookonceError(f"{path} has repeated question ids: {listing(repeated)}. Keep one answer for each.")
    return {id_text(row.question_id): str(row.answer) for row in rows}


def write_predictions(path: Path, answers: dict[str, str]) -> None:
    write_json(
        path, [{"question_id": public_id(key), "answer": answer} for key, answer in answers.items()], indent=None
    )
