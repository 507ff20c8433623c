"""Question, annotation and prediction files: VQA's, and a user's own rows of image, question and answers."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import polars as pl

from lookonce.store.csv_files import IMAGE_COLUMNS, is_csv, read_csv
from lookonce.store.disk import StrPath, write_json
from lookonce.store.errors import LookonceError, listing
from lookonce.store.text_files import Record, read_records

Id = int | Annotated[str, msgspec.Meta(pattern=r"\S")]


Text = Annotated[str, msgspec.Meta(max_length=100_000)]


class _Question(msgspec.Struct):
    question_id: Id
    image_id: Id
    question: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=100_000)]


class _Answer(msgspec.Struct):
    answer: Text | int | float


class _Annotation(msgspec.Struct):
    question_id: Id
    answers: Annotated[list[_Answer | Text | int | float], msgspec.Meta(min_length=1)]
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
        if "question_id" not in row and isinstance(row.get("question"), str):
            row["question_id"] = f"{id_text(image)}: {' '.join(row['question'].split())}"
    answers = row.get("answers", row.get("answer", []))
    return Record(record.where, row | {"answers": answers if isinstance(answers, list) else [answers]})


def read_questions(path: StrPath) -> pl.DataFrame:
    """Columns `question_id`, `image` (the file's own key for it) and `question`, in file order."""
    found: dict[str, tuple[str, str]] = {}
    for document in _documents(Path(path)):
        for record in map(_in_vqa_layout, document.items("questions")):
            row = record.parse(_Question, "a question file, with an image and a question in each record")
            _keep_once(found, row.question_id, (id_text(row.image_id), " ".join(row.question.split())), record)
    if not found:
        raise LookonceError(f"{path} holds no questions. Check that it is the right file.")
    images, texts = zip(*found.values(), strict=True)
    return pl.DataFrame({"question_id": list(found), "image": images, "question": texts})


def read_annotations(path: StrPath) -> dict[str, Annotation]:
    """By question id. A question type is given by its full name where the file has a table of names."""
    found: dict[str, Annotation] = {}
    for document in _documents(Path(path)):
        names = document.value.get("question_types") if isinstance(document.value, dict) else None
        names = names if isinstance(names, dict) else {}
        for record in map(_in_vqa_layout, document.items("annotations")):
            row = record.parse(_Annotation, "annotations, with one or more answers in each record")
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
